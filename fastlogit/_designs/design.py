"""The interface between solvers and data.

Coefficients are (n_columns + 1) x n_margins arrays with the intercepts in the last row. A Hessian lists them margin by
margin. Below, X includes its column of ones.
"""

from __future__ import annotations

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from fastlogit import _native
from fastlogit._cached import cached_property
from fastlogit._losses import Loss, loss_for
from fastlogit._types import Floats, Indices

if TYPE_CHECKING:
    from fastlogit._designs.local import LocalDesign
    from fastlogit._device.design import DeviceDesign

Sum = TypeVar("Sum")

MOST_BORDER = 2e7  # values in the part of a Hessian that lies outside a diagonal block


@dataclass
class Point:
    """The loss at some coefficients."""

    coef: Floats
    loss: float
    gradient: Floats
    curvature: Any = None  # whatever the design keeps to answer second-order questions here
    softness: float = 0.0  # of that curvature: see the losses' kernels


class Plan(NamedTuple):
    """Of a Hessian among the coefficients in some rows and margins, in pairs. `src/designs/design.pyx` has the rest."""

    rows: Indices
    margins: Indices
    n_diagonal: int = 0
    n_sampled: float = math.inf
    single: bool = False

    @classmethod
    def whole(cls, design: Design) -> Plan:
        margins, rows = np.divmod(np.arange((design.n_columns + 1) * design.n_margins), design.n_columns + 1)
        return cls(rows, margins)


@dataclass(frozen=True)
class Moments:
    """Weighted sums over the rows, with one column for each margin: Σw, Σwx and Σwx²."""

    total: Floats
    sums: Floats
    squares: Floats

    def __add__(self, other: Moments) -> Moments:
        return Moments(self.total + other.total, self.sums + other.sums, self.squares + other.squares)

    def __getitem__(self, columns: Indices) -> Moments:
        return Moments(self.total, self.sums[columns], self.squares[columns])

    @cached_property
    def mean(self) -> Floats:
        return self.sums / np.maximum(self.total, sys.float_info.min)

    @cached_property
    def spread(self) -> Floats:
        """Σw(x - mean)², kept above the rounding error of its own subtraction."""
        return np.maximum(self.squares - self.sums * self.mean, 1e-15 * self.squares)


@dataclass(frozen=True)
class DualChange:
    """What a step does to the rows' probabilities, to first order and within [0, 1], as sums over the rows."""

    gradient: Floats  # the change of X.T @ (w (p - y))
    divergence: float  # at least Σ w KL(new, old)
    largest_drop: float  # the largest share that any probability was asked to lose

    def __add__(self, other: DualChange) -> DualChange:
        drop = max(self.largest_drop, other.largest_drop)
        return DualChange(self.gradient + other.gradient, self.divergence + other.divergence, drop)


class Design(ABC):
    loss: Loss
    n_rows: int
    n_columns: int
    n_entries: int  # stored values of X
    is_sparse: bool
    has_offset: bool
    class_totals: Floats  # the weight in each class
    least_weight: float  # of the rows that have any
    reading_cost = 0.0  # what a pass costs beside its arithmetic, in nanoseconds
    in_memory: LocalDesign | None = None  # the design with random access to its rows, if there is such a thing
    on_device: DeviceDesign | None = None  # the design, if X is an array on a device
    roughness = 1.0  # the rounding error of its passes, over that of float64
    can_sample = False
    is_noisy = False  # whether an inner fit's error would hide the gradient far down a tail
    takes_announcements = False  # whether a Hessian that `evaluate` is told of spares a pass
    has_free_hessian = False  # whether the whole of it then adds little to a pass
    _hessian_cost: float | None = None

    @property
    def n_margins(self) -> int:
        return self.loss.n_margins

    @cached_property
    def shape(self) -> _native.Design:
        """Knows what work on these rows would cost in memory."""
        shape = _native.Shape(self.n_rows, self.n_columns, self.n_entries, self.is_sparse)
        return _native.Rows(shape, _native.Given(self.n_margins), None, None, None)

    @property
    def pass_cost(self) -> float:
        return self.shape.pass_cost + self.reading_cost

    def hessian_cost(self) -> float:
        """Of the whole Hessian from all rows, with its factor."""
        if self._hessian_cost is None:
            shape = _native.Shape(self.n_rows, self.n_columns, self.n_entries, self.is_sparse)
            self._hessian_cost = _native.whole_hessian_cost(shape, self.n_margins)
        return self._hessian_cost

    def fits_single(self) -> bool:
        """Whether passes in float32 are quicker, and can hold these columns and weights."""
        return False

    def in_single_precision(self) -> Design:
        raise NotImplementedError

    def sample(self, n_rows: float) -> Design:
        """About so many rows, with as many of each class as may be, weighted to stand for all."""
        raise NotImplementedError

    def is_in_single_range(self) -> bool:
        squares = self.moments.squares / self.moments.total
        return (
            bool(((squares < 1e20) & ((squares > 1e-20) | (squares == 0))).all()) and 1e-10 < self.least_weight < 1e10
        )

    @abstractmethod
    def total(self, work: Callable[[LocalDesign], Sum], combine: Callable[[Sum, Sum], Sum] | None = None) -> Sum:
        """Apply `work` to each part that is in some memory, and add the results, or `combine` them."""

    @abstractmethod
    def derived(self, change: Callable[[LocalDesign], LocalDesign], **facts: Any) -> Design:
        """The design whose parts are changed so. `facts` are the attributes that this alters."""

    @abstractmethod
    def evaluate(self, coef: Floats, plan: Plan | None = None) -> Point:
        """Σ w loss(X @ coef + offset) and its gradient, in one pass. `plan` announces a call of `hessian` there."""

    @abstractmethod
    def hessian_product(self, point: Point, direction: Floats) -> Floats:
        """H @ direction, for the Hessian of the loss at `point`."""

    @abstractmethod
    def hessian(self, point: Point, plan: Plan) -> Floats:
        """H itself. It must not be written to."""

    def softened(self, point: Point, softness: float) -> Point:
        return replace(point, softness=softness)

    @abstractmethod
    def curvature_moments(self, point: Point) -> Moments:
        """The columns' moments under each margin's curvature: H's diagonal, and its blocks' intercept rows."""

    @abstractmethod
    def dual_change(self, point: Point, step: Floats) -> DualChange: ...

    def dual_gradient(self, coef: Floats, step: Floats) -> Floats:
        """The gradient at the probabilities that a step from `coef` leads to."""
        point = self.evaluate(coef)
        return point.gradient + self.dual_change(point, step).gradient

    def gradient_magnitudes(self, coef: Floats) -> Floats:
        """The gradient with each row's term taken as positive."""
        return self.total(lambda part: part.gradient_magnitudes(coef))

    def advantages(self, direction: Floats) -> Floats:
        """How far a direction moves the rows toward their own classes: see the kernel of this name."""
        larger: Callable[[Floats, Floats], Floats] = np.maximum
        return self.total(lambda part: part.advantages(direction), larger)

    @cached_property
    def moments(self) -> Moments:
        """The columns' moments under the rows' weights."""
        return self.total(lambda part: part.moments)

    @property
    def column_means(self) -> Floats:
        """Under the rows' weights."""
        return self.moments.mean[:, 0]

    def nonzero_weights(self) -> Floats:
        """For each column, the weight of the rows where it is not zero."""
        return self.total(lambda part: part.nonzero_weights())

    def check_finite(self) -> None:
        """Raise an error that names the first NaN or infinity in X. Slow: call it once a sum shows one."""
        self.total(lambda part: part.storage.check_finite(), lambda *_: None)

    def repays_diagonal_block(self) -> bool:
        """Whether `diagonal_block` might bring a large factor within reach."""
        cost, width = self.pass_cost, self.n_columns + 1
        if not (self.is_sparse and _native.factor_cost(width) > 3 * cost and self.n_entries < 60 * self.n_rows):
            return False
        if width * width <= MOST_BORDER or not self.in_memory:
            return True
        # Each of a few rows has one column at most inside any block.
        rows = np.arange(0, self.n_rows, self.n_rows // 300 + 1)
        n_outside = len(np.unique(self.in_memory.storage.rows(rows).to_array().indices)) - len(rows)
        return n_outside * width <= MOST_BORDER

    @cached_property
    def diagonal_block(self) -> slice:
        """The longest range of a sparse design's columns of which no two share a row, such as a one-hot variable."""
        nearer: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.minimum
        neighbours = self.total(lambda part: _native.next_neighbours(part.matrix), nearer)
        stops = np.minimum.accumulate(neighbours[::-1])[::-1]
        start = int((stops - np.arange(self.n_columns, dtype=stops.dtype)).argmax())
        stop = int(stops[start])
        return slice(start, stop) if (self.n_columns - stop + start) * self.n_columns <= MOST_BORDER else slice(0, 0)

    def columns(self, columns: Indices) -> Design:
        """The design of some columns, in rising order. There may be none."""
        if len(columns) == self.n_columns:
            return self
        subset = self.derived(
            lambda part: part.with_columns(columns),
            n_columns=len(columns),
            n_entries=self.n_entries * len(columns) // self.n_columns,
        )
        if "moments" in vars(self):
            subset.moments = self.moments[columns]
        return subset

    def shifted(self, shift: Floats) -> Design:
        """The design of X - shift."""
        design = self.derived(lambda part: part.with_shift(shift))
        if "diagonal_block" in vars(self) and not shift[self.diagonal_block].any():
            design.diagonal_block = self.diagonal_block
        return design

    def one_versus_rest(self, k: int) -> Design:
        """The binary design of class k against the others."""
        totals = np.array([np.delete(self.class_totals, k).sum(), self.class_totals[k]])
        return self.derived(lambda part: part.against_rest(k), loss=loss_for(2), class_totals=totals)
