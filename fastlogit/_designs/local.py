"""The design of data in this process's memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastlogit import _native, _threads
from fastlogit._designs.design import ClassPairs, Design, Moments, Point, Sum
from fastlogit._designs.gram import Gram, GramPlan, dense_gram, sparse_gram
from fastlogit._designs.storage import ShiftedStorage, Storage
from fastlogit._types import Floats, Indices, Mask

_ROW_WORK = 8  # the loss of one margin, in multiplications


class LocalDesign(Design):
    """X with its targets. All vectors are contiguous float64.

    `y` holds class numbers, or for two classes any share in [0, 1]. `offset` is n_margins x n_rows.
    """

    def __init__(
        self, storage: Storage, y: Floats, n_classes: int, weights: Floats | None = None, offset: Floats | None = None
    ) -> None:
        self.storage, self.y, self.n_classes, self.weights, self.offset = storage, y, n_classes, weights, offset
        self.matrix = matrix = storage.matrix
        self.n_rows, self.n_columns, self.n_entries = matrix.n_rows, matrix.n_columns, matrix.n_entries
        self.n_margins = 1 if n_classes == 2 else n_classes
        self.is_sparse, self.has_offset = matrix.is_sparse, offset is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalDesign, (self.storage, self.y, self.n_classes, self.weights, self.offset)

    @cached_property
    def class_totals(self) -> Floats:  # type: ignore[override]
        if self.n_classes > 2:
            return np.bincount(self.y.astype(np.intp), self.weights, self.n_classes).astype(float)
        if self.weights is None:
            positive = self.y.sum()
            return np.array([self.n_rows - positive, positive])
        return np.array([(self.weights * (1 - self.y)).sum(), (self.weights * self.y).sum()])

    @cached_property
    def least_weight(self) -> float:  # type: ignore[override]
        return 1.0 if self.weights is None else float(self.weights.min(where=self.weights > 0, initial=np.inf))

    def total(self, work: Callable[[LocalDesign], Sum], combine: Callable[[Sum, Sum], Sum] | None = None) -> Sum:
        return work(self)

    def derived(self, change: Callable[[LocalDesign], LocalDesign], **facts: Any) -> LocalDesign:
        return change(self)

    def with_storage(self, storage: Storage) -> LocalDesign:
        return LocalDesign(storage, self.y, self.n_classes, self.weights, self.offset)

    def with_shift(self, shift: Floats) -> LocalDesign:
        return self.with_storage(ShiftedStorage(self.storage, shift))

    def with_weights(self, weights: Floats) -> LocalDesign:
        return LocalDesign(self.storage, self.y, self.n_classes, weights, self.offset)

    def against_rest(self, k: int) -> LocalDesign:
        offset = None if self.offset is None else self.offset[k : k + 1]
        return LocalDesign(self.storage, (self.y == k).astype(float), 2, self.weights, offset)

    def with_classes(self, kept: Mask) -> LocalDesign:
        y = np.maximum(np.cumsum(kept) - 1.0, 0)[self.y.astype(np.intp)]
        offset = None if self.offset is None else self.offset[kept]
        if offset is not None and len(offset) == 2:
            offset = np.diff(offset, axis=0)
        return LocalDesign(self.storage, y, int(kept.sum()), self.weights, offset)

    def rows(self, rows: Indices, factors: Floats | None = None) -> LocalDesign:
        """A copy of some rows, with their weights multiplied by `factors`."""
        weights = factors if self.weights is None else self.weights[rows] * (1.0 if factors is None else factors)
        offset = None if self.offset is None else self.offset.take(rows, axis=1)
        return LocalDesign(self.storage.rows(rows), self.y[rows], self.n_classes, weights, offset)

    def _summed(self, kernel: Callable[..., None], size: int, n_margins: int) -> Floats:
        """Add up `kernel(total, start, stop)` over the rows."""

        def add(start: int, stop: int) -> Floats:
            total = np.zeros(size)
            kernel(total, start, stop)
            return total

        work = (self.n_entries * (4 if self.is_sparse else 1) + _ROW_WORK * self.n_rows) * n_margins
        n_parts = _threads.count_parts(self.n_rows // max(self.matrix.least_rows, 1), work, size)
        return _threads.sum_over_rows(add, self.n_rows, n_parts)

    def _flat(self, coef: Floats) -> Floats:
        return coef.ravel(self.matrix.order)

    def _shaped(self, flat: Floats) -> Floats:
        return np.ascontiguousarray(flat.reshape((self.n_columns + 1, -1), order=self.matrix.order))

    def _pass(self, coef: Floats, n_slopes: int) -> tuple[Floats, Floats]:
        curvature = np.empty((self.n_margins, self.n_rows))
        offset = None if self.offset is None else self.offset.ravel()
        kernel = partial(
            _native.loss_and_gradient, self.matrix, self._flat(coef), self.y, self.weights, offset, curvature
        )
        return self._summed(kernel, n_slopes + 1, self.n_margins), curvature

    def evaluate(self, coef: Floats) -> Point:
        total, curvature = self._pass(coef, coef.size)
        return Point(coef, float(total[-1]), self._shaped(total[:-1]), curvature)

    def loss(self, coef: Floats) -> float:
        return float(self._pass(coef, 0)[0][0])

    def hessian_product(self, point: Point, direction: Floats) -> Floats:
        arguments = self.matrix, self._flat(direction), self.weights, point.curvature
        return self._shaped(
            self._summed(lambda *part: _native.hessian_product(*arguments, *part), direction.size, self.n_margins)
        )

    def transposed_product(self, values: Floats) -> Floats:
        """[X, 1].T @ values.T, for C-ordered values with one column a row."""
        size = (self.n_columns + 1) * len(values)
        return self._shaped(
            self._summed(lambda *part: _native.transposed_product(self.matrix, values, *part), size, len(values))
        )

    def row_curvature(self, point: Point, first: int = 0, second: int = 0) -> Floats:
        """The weights h of `grams`."""
        if self.n_margins == 1:
            return point.curvature[0]
        chance = point.curvature[first]
        product = chance * (1 - chance if first == second else point.curvature[second])
        return product if self.weights is None else product * self.weights

    def grams(self, point: Point, plan: GramPlan, pairs: ClassPairs = ((0, 0),)) -> list[Gram]:
        return [self.weighted_gram(self.row_curvature(point, *pair), plan) for pair in pairs]

    def weighted_gram(self, weights: Floats, plan: GramPlan) -> Gram:
        """[X, 1].T @ diag(weights) @ [X, 1], for weights that are not negative."""
        if plan.sparse_block is not None:
            return sparse_gram(self.matrix, weights, plan.sparse_block)
        if plan.n_sampled is None:
            rows = np.flatnonzero(weights)
            weights = weights[rows]
        else:
            influence = weights * self._row_norms
            chances = np.minimum(influence * (plan.n_sampled / (influence.sum() or 1)), 1, out=influence)
            rows = np.flatnonzero(self._draws < chances)
            weights = weights[rows] / chances[rows]
        return dense_gram(self.matrix, rows, weights, self._standard if plan.single else None)

    @cached_property
    def _standard(self) -> tuple[Floats, Floats]:
        """Each column's mean and reciprocal standard deviation."""
        deviation = np.sqrt(self.moments.spread[:, 0] / (self.moments.total or 1))
        return self.moments.mean[:, 0], 1 / np.where(deviation > 1e-140, deviation, 1)

    @cached_property
    def _row_norms(self) -> Floats:
        """Squared lengths of the standardised rows, the intercept included."""
        (centre, scale), norms = self._standard, np.empty(self.n_rows)
        factors = scale**2
        _threads.over_rows(
            lambda start, stop: _native.row_norms(self.matrix, centre, factors, norms, start, stop),
            self.n_rows,
            _threads.count_parts(self.n_rows, self.n_entries),
        )
        return np.minimum(norms, 1e100, out=norms) + 1

    @cached_property
    def _draws(self) -> np.ndarray:
        return np.random.default_rng(0).random(self.n_rows, np.float32) + np.float32(2**-25)

    def _column_sums(self, weights: Floats | None, n_sums: int = 2) -> Floats:
        n_margins = 1 if weights is None else len(weights)
        if self.n_columns == 0 or self.n_rows == 0:
            return np.zeros((n_sums, self.n_columns, n_margins))
        size = (self.n_columns + 1) * n_margins * n_sums
        flat = self._summed(lambda *part: _native.column_sums(self.matrix, weights, *part), size, n_margins)
        sums = flat.reshape((-1, n_margins, n_sums), order=self.matrix.order)[:-1]
        return np.ascontiguousarray(sums.transpose(2, 0, 1))

    @cached_property
    def moments(self) -> Moments:
        sums = self._column_sums(None if self.weights is None else self.weights[None])
        return Moments(self.class_totals.sum(keepdims=True), *sums)

    def nonzero_weights(self) -> Floats:
        sums = self._column_sums(None if self.weights is None else self.weights[None], 3)
        self.moments = Moments(self.class_totals.sum(keepdims=True), *sums[:2])  # they come with the same pass
        return sums[2, :, 0]

    def curvature_moments(self, point: Point) -> Moments:
        weights = point.curvature
        if self.n_margins > 1:
            weights = 1 - weights
            weights *= point.curvature
            if self.weights is not None:
                weights *= self.weights
        return Moments(weights.sum(axis=1), *self._column_sums(weights))

    def drift(self, before: Point, after: Point, floor: float) -> float:
        if self.n_margins == 1:
            floor *= self.class_totals.sum() / max(self.n_rows, 1)
        rows = slice(None) if self.n_margins == 1 or self.weights is None else self.weights > 0
        return _native.largest_ratio(
            before.curvature[:, rows].ravel(), after.curvature[:, rows].ravel(), max(floor, 1e-300)
        )

    def next_neighbours(self) -> np.ndarray:
        """For each column, the nearest later one that shares a row with it, or n_columns."""

        def search(start: int, stop: int) -> np.ndarray:
            neighbours = np.full(self.n_columns, self.n_columns, np.intc)
            _native.next_neighbours(self.matrix, neighbours, start, stop)
            return neighbours

        n_parts = _threads.count_parts(self.n_rows, self.n_entries, self.n_columns)
        return np.minimum.reduce(_threads.over_rows(search, self.n_rows, n_parts))
