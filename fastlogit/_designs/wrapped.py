"""What the designs share whose loss is not a sum over rows, and which leave their passes to a design of two classes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastlogit._designs.design import Design, Moments, Plan, Point, Sum
from fastlogit._designs.local import LocalDesign
from fastlogit._losses import Loss
from fastlogit._types import Floats, Indices


class Scores(NamedTuple):
    """Of the independent observations."""

    gradients: Any  # of their losses, without weights: an array or a sparse one, with a row for each
    weights: Floats
    rows: Indices  # one of each observation's, in the data as it was given


class WrappedDesign(Design):
    """It has no intercept."""

    def __init__(self, inner: LocalDesign, loss: Loss) -> None:
        self.inner, self.loss = inner, loss
        self.n_rows, self.n_columns, self.n_entries = inner.n_rows, inner.n_columns, inner.n_entries
        self.is_sparse, self.has_offset = inner.is_sparse, inner.has_offset
        self.class_totals, self.least_weight = inner.class_totals, inner.least_weight

    @abstractmethod
    def scores(self, coef: Floats) -> Scores: ...

    def start(self) -> Floats:
        """Coefficients at which the loss is finite."""
        return np.zeros((self.n_columns + 1, 1))

    def total(self, work: Callable[[LocalDesign], Sum], combine: Callable[[Sum, Sum], Sum] | None = None) -> Sum:
        """Only for work on the columns: the inner design has another loss."""
        return work(self.inner)

    def curvature_moments(self, point: Point) -> Moments:
        diagonal = self.hessian(point, Plan.whole(self)).diagonal()[:-1, None]
        return Moments(np.zeros(1), np.zeros_like(diagonal), diagonal)
