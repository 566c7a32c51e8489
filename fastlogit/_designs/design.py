"""The interface between solvers and data.

Coefficients are (n_columns + 1) x n_margins arrays with the intercepts in the last row. A binary problem has one
margin a row, and a multinomial one has one for each class. Below, X includes its column of ones.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fastlogit._designs.gram import Gram, GramPlan
from fastlogit._types import Floats, Indices, Mask

if TYPE_CHECKING:
    from fastlogit._designs.local import LocalDesign

Sum = TypeVar("Sum")
ClassPairs = Sequence[tuple[int, int]]


@dataclass
class Point:
    """The loss at some coefficients."""

    coef: Floats
    loss: float
    gradient: Floats
    curvature: Any = None  # whatever the design keeps to answer second-order questions here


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
        return self.sums / np.maximum(self.total, np.finfo(float).tiny)

    @cached_property
    def spread(self) -> Floats:
        """Σw(x - mean)², kept above the rounding error of its own subtraction."""
        return np.maximum(self.squares - self.sums * self.mean, 1e-15 * self.squares)


class Design(ABC):
    n_rows: int
    n_columns: int
    n_margins: int
    n_entries: int  # stored values of X
    is_sparse: bool
    has_offset: bool
    class_totals: Floats  # the weight in each class
    least_weight: float  # of the rows that have any
    gram_is_free = False  # whether `grams` needs no pass of its own after its first call

    @abstractmethod
    def total(self, work: Callable[[LocalDesign], Sum], combine: Callable[[Sum, Sum], Sum] | None = None) -> Sum:
        """Apply `work` to each part that is in some memory, and add the results, or `combine` them."""

    @abstractmethod
    def derived(self, change: Callable[[LocalDesign], LocalDesign], **facts: Any) -> Design:
        """The design whose parts are changed so. `facts` are the attributes that this alters."""

    @abstractmethod
    def evaluate(self, coef: Floats) -> Point:
        """Σ w loss(X @ coef + offset) and its gradient, in one pass."""

    @abstractmethod
    def hessian_product(self, point: Point, direction: Floats) -> Floats:
        """H @ direction, for the Hessian of the loss at `point`."""

    @abstractmethod
    def grams(self, point: Point, plan: GramPlan, pairs: ClassPairs = ((0, 0),)) -> list[Gram]:
        """X.T @ diag(h) @ X for each pair (k, l): h = w p[k] (1 - p[k]) if k = l, else w p[k] p[l]."""

    @abstractmethod
    def curvature_moments(self, point: Point) -> Moments:
        """The columns' moments under the weights w p[k] (1 - p[k]): the Hessian's diagonal and intercept rows."""

    @abstractmethod
    def drift(self, before: Point, after: Point, floor: float) -> float:
        """The largest factor by which any row's curvature, plus `floor` times its weight, fell between two points."""

    @cached_property
    def moments(self) -> Moments:
        """The columns' moments under the rows' weights."""
        return self.total(lambda part: part.moments)

    def nonzero_weights(self) -> Floats:
        """For each column, the weight of the rows where it is not zero."""
        return self.total(lambda part: part.nonzero_weights())

    def check_finite(self) -> None:
        """Raise an error that names the first NaN or infinity in X. Slow: call it once a sum shows one."""
        self.total(lambda part: part.storage.check_finite(), lambda *_: None)

    @cached_property
    def diagonal_block(self) -> slice:
        """The longest range of a sparse design's columns of which no two share a row, such as a one-hot variable."""
        nearer: Callable[[np.ndarray, np.ndarray], np.ndarray] = np.minimum
        neighbours = self.total(lambda part: part.next_neighbours(), nearer)
        stops = np.minimum.accumulate(neighbours[::-1])[::-1]
        start = int((stops - np.arange(self.n_columns, dtype=stops.dtype)).argmax())
        return slice(start, int(stops[start]))

    def columns(self, columns: Indices) -> Design:
        """The design of some columns, in rising order."""
        subset = self.derived(
            lambda part: part.with_storage(part.storage.columns(columns)),
            n_columns=len(columns),
            n_entries=self.n_entries * len(columns) // self.n_columns,
        )
        if "moments" in vars(self):
            subset.moments = self.moments[columns]
        return subset

    def shifted(self, shift: Floats) -> Design:
        """The design of X - shift."""
        return self.derived(lambda part: part.with_shift(shift))

    def one_versus_rest(self, k: int) -> Design:
        """The binary design of class k against the others."""
        totals = np.array([np.delete(self.class_totals, k).sum(), self.class_totals[k]])
        return self.derived(lambda part: part.against_rest(k), n_margins=1, class_totals=totals)

    def classes(self, kept: Mask) -> Design:
        """The design of two or more classes. The others must have no weight."""
        n_margins = 1 if kept.sum() == 2 else int(kept.sum())
        totals = self.class_totals[kept]
        return self.derived(lambda part: part.with_classes(kept), n_margins=n_margins, class_totals=totals)
