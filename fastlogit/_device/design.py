"""The design of a dense X on a device. A pass sends coefficients there, and brings sums back.

Nothing is kept for each row and margin, as that may be larger than X: each question works its point's margins out anew.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastlogit import _native
from fastlogit._cached import cached_property
from fastlogit._designs.design import Design, DualChange, Moments, Plan, Point, Sum
from fastlogit._device.arrays import Array
from fastlogit._device.losses import ARRAYS_PER_MARGIN, Linear, MultinomialRows, Rows, rows_of, softened
from fastlogit._device.storage import DeviceStorage
from fastlogit._losses import Loss, loss_for
from fastlogit._types import Floats, Indices

SINGLE_ROUGHNESS = 2.0**29  # float32's rounding error over float64's
SINGLE_NOISE = 2e-7  # of a float32 Gram matrix's eigenvalues, relative to its diagonal
LEAST_SINGLE_MARGINS = 6  # for fewer, rounding a float64 X costs more than it saves

Combine = Callable[[Array, Array], Array]


class Block(NamedTuple):
    X: Array
    y: Array
    weights: Array  # a column
    offset: Array  # or None


def weighted_grams(xp: Any, values: Array, weights: Array) -> Array:
    """values.T @ diag(w) @ values, for each column w of `weights`. It takes `gram_width` more values a row."""
    (n_rows, size), n_grams = values.shape, weights.shape[1]
    if n_grams > size:
        grams = weights.T @ xp.reshape(values[:, :, None] * values[:, None, :], (n_rows, size * size))
    else:
        grams = xp.reshape(weights[:, :, None] * values[:, None, :], (n_rows, n_grams * size)).T @ values
    return xp.reshape(grams, (n_grams, size, size))


def gram_width(size: int, n_grams: int) -> int:
    return size * min(size, n_grams)


class DeviceDesign(Design):
    """`y`, `weights` and `offset` are on the host, as a local design has them. Each goes to the device once."""

    is_sparse = False
    can_sample = True
    reading_cost = 4e6  # to start a pass's operations and wait for them

    def __init__(
        self, storage: DeviceStorage, y: Floats, loss: Loss, weights: Floats | None = None, offset: Floats | None = None
    ) -> None:
        self.storage, self.y, self.loss, self.weights, self.offset = storage, y, loss, weights, offset
        self.device, self.dtype, self.has_offset = storage.device, storage.device.widest, offset is not None
        self.n_rows, self.n_columns = storage.shape
        self.n_entries = self.n_rows * self.n_columns
        self._sent: dict[str, Array] = {}

    @property
    def on_device(self) -> DeviceDesign:  # type: ignore[override]
        return self

    @property
    def roughness(self) -> float:  # type: ignore[override]
        return SINGLE_ROUGHNESS if self.dtype == self.device.xp.float32 else 1.0

    @property
    def n_classes(self) -> int:
        return self.loss.n_classes

    @property
    def can_share_labels(self) -> bool:
        """Labels that share their passes need float64 for their proofs, and room to sum a Gram matrix."""
        return self.roughness == 1 and 4 * 8 * self.n_columns**2 <= self.storage.room

    @cached_property
    def class_totals(self) -> Floats:  # type: ignore[override]
        return self.loss.class_totals(self.y, self.weights)

    @cached_property
    def least_weight(self) -> float:  # type: ignore[override]
        return 1.0 if self.weights is None else float(self.weights.min(where=self.weights > 0, initial=np.inf))

    def total(self, work: Callable[[Any], Sum], combine: Callable[[Sum, Sum], Sum] | None = None) -> Sum:
        self.storage.refuse()  # no part is in the host's memory

    def check_finite(self) -> None:
        self.storage.check_finite()

    def derived(self, change: Callable[[Any], Any], **facts: Any) -> DeviceDesign:
        return change(self)

    def _with(self, **changes: Any) -> DeviceDesign:
        names = ("storage", "y", "loss", "weights", "offset")
        other = DeviceDesign(**{name: getattr(self, name) for name in names} | changes)
        other.dtype = self.dtype
        shared = (name for name in ("y", "weights", "offset") if getattr(other, name) is getattr(self, name))
        other._sent = {name: self._on_device(name) for name in shared}
        return other

    def with_columns(self, columns: Indices) -> DeviceDesign:
        return self._with(storage=self.storage.subset(columns))

    def with_shift(self, shift: Floats, scale: Floats | None = None) -> DeviceDesign:
        return self._with(storage=self.storage.standardised(shift, scale))

    def with_weights(self, weights: Floats) -> DeviceDesign:
        return self._with(weights=weights)

    def fits_single(self) -> bool:
        is_quicker = self.storage.item_size < 8 or self.n_margins >= LEAST_SINGLE_MARGINS
        return is_quicker and self.roughness == 1 and self.device.has_true_single and self.is_in_single_range()

    def in_single_precision(self) -> DeviceDesign:
        rough = self._with()
        rough.dtype = self.device.xp.float32
        if "moments" in vars(self):
            rough.moments = self.moments
        return rough

    def against_rest(self, k: int) -> DeviceDesign:
        offset = None if self.offset is None else self.offset[k : k + 1]
        y, weights = self.loss.against_rest(self.y, self.weights, k)
        binary = self._with(y=y, loss=loss_for(2), weights=weights, offset=offset)
        if weights is self.weights:
            binary.moments = self.moments
        return binary

    def rows(self, rows: Indices, factors: Floats | None = None) -> DeviceDesign:
        """Some rows, with their weights multiplied by `factors`. X is not copied."""
        weights = factors if self.weights is None else self.weights[rows] * (1.0 if factors is None else factors)
        offset = None if self.offset is None else self.offset.take(rows, axis=1)
        return self._with(storage=self.storage.rows(rows), y=self.y[rows], weights=weights, offset=offset)

    def sample(self, n_rows: float) -> DeviceDesign:
        """About so many rows, with as many of each class as may be, weighted to stand for all."""
        if 2 * n_rows > self.n_rows:
            return self
        if vars(self).get("_n_drawn") != n_rows:
            rates = n_rows / self.n_classes / np.maximum(self.class_totals, 1e-300)
            rows, chances = _native.draw_by_class(self.loss.likeliest(self.y), self.weights, rates)
            self._n_drawn, self._drawn = n_rows, self.rows(rows, 1 / chances)
        return self._drawn

    def _on_device(self, name: str) -> Array:
        if (values := getattr(self, name)) is not None and name not in self._sent:
            by_row = values.T if name == "offset" else values[:, None] if values.ndim == 1 else values
            self._sent[name] = self.device.put(by_row, self.device.xp.uint8 if values.dtype == np.uint8 else None)
        return self._sent.get(name)

    def _block(self, span: slice) -> Block:
        y, weights, offset = (
            None if values is None else self.device.cast(values[span, :], self.dtype)
            for values in map(self._on_device, ("y", "weights", "offset"))
        )
        X = self.storage.read(span, self.dtype)
        if weights is None:
            weights = self.device.xp.ones((X.shape[0], 1), dtype=self.dtype, device=self.device.place)
        return Block(X, y, weights, offset)

    def reduce(
        self, work: Callable[[Block], Sequence[Array]], width: int = 0, combines: Sequence[Combine] = ()
    ) -> list[Array]:
        """One pass: the sums of what `work` makes of each block, for which it takes `width` more values a row."""
        totals: list[Array] = []
        for span in self.storage.spans(self.dtype, width + ARRAYS_PER_MARGIN * self.n_margins):
            parts = [self.device.cast(part, self.device.widest) for part in work(self._block(span))]
            joined = zip(combines or [operator.iadd] * len(parts), totals, parts, strict=False)
            totals = [combine(total, part) for combine, total, part in joined] or parts
            del parts, joined  # before the next block's are made
        return totals

    def _fetch(
        self, work: Callable[[Block], Sequence[Array]], width: int = 0, combines: Sequence[Combine] = ()
    ) -> list[Floats]:
        return [self.device.get(total) for total in self.reduce(work, width, combines)]

    def linear(self, coef: Floats) -> Linear:
        return Linear(self.device, coef, self.dtype)

    def shares(self, block: Block) -> Array:
        """As `Loss.shares`."""
        if block.y.shape[1] == self.n_margins:
            return block.y
        cast = self.device.cast
        return cast(cast(block.y, self.device.index) == self.device.numbers(self.n_margins), self.dtype)

    def loss_at(self, coef: Floats, softness: float = 0.0) -> Callable[[Block], Rows]:
        assert not self.loss.is_multilabel, "labels are fitted one by one"
        margins = self.linear(coef)
        return lambda block: rows_of(
            self.device, softened(self.device.xp, margins(block.X, block.offset), softness), self.shares(block)
        )

    def _transposed_product(self, X: Array, values: Array) -> Array:
        xp = self.device.xp
        return xp.concat([X.T @ values, xp.sum(values, axis=0, keepdims=True)])

    def _balanced(self, gradient: Floats) -> Floats:
        """Without the slope that float32's rounding gives to directions in which the loss is flat."""
        return gradient if self.roughness == 1 else self.loss.identified(gradient)

    def _weighted_sum(self, block: Block, values: Array) -> Array:
        return self.device.xp.sum(block.weights * values, dtype=self.device.widest)

    def evaluate(self, coef: Floats, plan: Plan | None = None) -> Point:
        loss_at = self.loss_at(coef)

        def work(block: Block) -> list[Array]:
            rows = loss_at(block)
            gradient = self._transposed_product(block.X, block.weights * rows.residuals())
            return [self._weighted_sum(block, rows.losses()), gradient]

        loss, gradient = self._fetch(work)
        return Point(coef, float(loss), self._balanced(gradient))

    def hessian_product(self, point: Point, direction: Floats) -> Floats:
        loss_at, changes = self.loss_at(point.coef, point.softness), self.linear(direction)

        def work(block: Block) -> list[Array]:
            return [self._transposed_product(block.X, block.weights * loss_at(block).curve(changes(block.X)))]

        return self._balanced(self._fetch(work)[0])

    def dual_change(self, point: Point, step: Floats) -> DualChange:
        xp, loss_at, changes = self.device.xp, self.loss_at(point.coef), self.linear(step)

        def work(block: Block) -> list[Array]:
            moves, divergences, drops = loss_at(block).move_dual(changes(block.X), block.weights > 0)
            gradient = self._transposed_product(block.X, block.weights * moves)
            return [gradient, self._weighted_sum(block, divergences), xp.max(drops)]

        gradient, divergence, drop = self._fetch(work, 4 * self.n_margins, [operator.iadd, operator.add, xp.maximum])
        return DualChange(self._balanced(gradient), float(divergence), max(float(drop), 0.0))

    def gradient_magnitudes(self, coef: Floats) -> Floats:
        xp, loss_at = self.device.xp, self.loss_at(coef)

        def work(block: Block) -> list[Array]:
            rows = loss_at(block)
            sizes = xp.abs(rows.residuals()) + xp.minimum(rows.shares, 1 - rows.shares)  # with what cancels in p - y
            return [self._transposed_product(xp.abs(block.X), block.weights * sizes)]

        return self._fetch(work, self.n_columns)[0]

    def advantages(self, direction: Floats) -> Floats:
        xp, margins, sizes = self.device.xp, self.linear(direction), self.linear(abs(direction).sum(1, keepdims=True))

        def work(block: Block) -> list[Array]:
            least, most = rows_of(self.device, margins(block.X), self.shares(block)).advantages()
            size = sizes(xp.abs(block.X)) + xp.finfo(self.dtype).smallest_normal
            values = xp.concat([-least / size, -least, most], axis=1)
            return [xp.max(xp.where(block.weights > 0, values, xp.full_like(values, -xp.inf)), axis=0)]

        return self._fetch(work, self.n_columns + 10, [xp.maximum])[0]

    def _moments(self, weigh: Callable[[Block], Array]) -> Moments:
        def work(block: Block) -> list[Array]:
            weights = weigh(block)
            return [self._transposed_product(block.X, weights), (block.X * block.X).T @ weights]

        sums, squares = self._fetch(work, self.n_columns)
        return Moments(sums[-1], sums[:-1], squares)

    @cached_property
    def moments(self) -> Moments:
        rough = self._moments(lambda block: block.weights)
        if self.roughness == 1 or not np.isfinite(rough.squares).all():
            return rough
        # In float32, only the squares about the mean keep the spread of a column that is far from zero.
        mean, total = rough.mean, self.class_totals.sum(keepdims=True)
        about = self.with_shift(mean[:, 0])._moments(lambda block: block.weights)
        return Moments(total, about.sums + total * mean, about.squares + mean * (2 * about.sums + total * mean))

    def curvature_moments(self, point: Point) -> Moments:
        loss_at = self.loss_at(point.coef, point.softness)
        return self._moments(lambda block: block.weights * loss_at(block).variances())

    def nonzero_weights(self) -> Floats:
        def work(block: Block) -> list[Array]:
            return [self.device.cast(block.X != 0, self.dtype).T @ block.weights]

        return self._fetch(work, 2 * self.n_columns)[0][:, 0]

    def hessian_on_device(
        self, coef: Floats, columns: Indices | None = None, whole: bool = True, softness: float = 0.0
    ) -> Array:
        """The Hessian, or each margin's own block of it."""
        xp, loss_at, n_margins = self.device.xp, self.loss_at(coef, softness), self.n_margins
        chosen = None if columns is None else self.device.put(columns, self.device.index)
        size, is_coupled = 1 + (self.n_columns if columns is None else len(columns)), whole and n_margins > 1

        def work(block: Block) -> list[Array]:
            rows, X = loss_at(block), block.X if chosen is None else xp.take(block.X, chosen, axis=1)
            X = xp.concat([X, xp.ones_like(block.weights)], axis=1)
            own = weighted_grams(xp, X, block.weights * rows.variances())
            if not (is_coupled and isinstance(rows, MultinomialRows)):
                return [own]
            spread = (xp.sqrt(block.weights) * rows.chances)[:, :, None] * X[:, None, :]
            spread = xp.reshape(spread, (X.shape[0], n_margins * size))
            return [own, spread.T @ spread]

        own, *products = self.reduce(work, 2 * size + max(gram_width(size, n_margins), is_coupled * n_margins * size))
        if not is_coupled:
            return own[0, ...] if whole else own
        couplings = xp.reshape(-products.pop(), (n_margins, size, n_margins, size))
        hessian = xp.where(self.device.eye(n_margins)[:, None, :, None], own[:, :, None, :], couplings)
        return xp.reshape(hessian, (n_margins * size, n_margins * size))

    def hessian(self, point: Point, plan: Plan) -> Floats:
        columns = np.setdiff1d(plan.rows, self.n_columns)
        chosen = None if len(columns) == self.n_columns else columns
        matrix = self.device.get(
            self.sample(plan.n_sampled).hessian_on_device(point.coef, chosen, True, point.softness)
        )
        if self.roughness > 1:  # rounding must not leave it indefinite, least of all where the loss is flat
            matrix[np.diag_indices_from(matrix)] *= 1 + 5 * SINGLE_NOISE
        places = plan.margins * (len(columns) + 1) + columns.searchsorted(plan.rows)
        return matrix[np.ix_(places, places)]
