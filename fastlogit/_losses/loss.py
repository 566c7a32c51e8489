"""The interface of a loss. Its value, derivatives and conjugate on blocks of rows are in its kernel."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy.special import xlogy

from fastlogit import _native
from fastlogit._losses.links import Link
from fastlogit._types import Floats, Mask

ABSENT_MARGIN = -1000.0  # the intercept of a class that has no rows


class Loss(ABC):
    n_classes: int
    n_margins: int  # of each row
    kernel: _native.Loss
    link: Link  # it has no default, so that no new loss predicts with the sigmoid by accident
    is_multilabel = False  # whether each margin has an outcome of its own
    is_coupled = False  # whether only the differences of a row's margins matter
    ascent: Callable[[_native.Rows], _native.DualAscent] | None = None  # its kernel for dual coordinate ascent

    @abstractmethod
    def class_totals(self, y: Floats, weights: Floats | None) -> Floats:
        """The weight in each class."""

    def shares(self, y: Floats) -> Floats:
        """The value that each margin's probability aims at, with a row for each row."""
        return y[:, None] if self.n_margins == 1 else y[:, None] == np.arange(self.n_margins)

    def likeliest(self, y: Floats) -> Floats:
        """A class number for each row, by which to stratify."""
        return y

    def against_rest(self, y: Floats, weights: Floats | None, k: int) -> tuple[Floats, Floats | None]:
        """The targets and weights of margin k's binary problem."""
        return (y == k).astype(float), weights

    def class_weighted(self, y: Floats, factors: Floats) -> tuple[Floats, Floats]:
        """The targets, and a factor on each row's weight, that multiply each class's loss by its factor."""
        return y, factors[y.astype(np.intp)]

    @abstractmethod
    def null_intercepts(self, totals: Floats) -> Floats:
        """The best intercepts, for no columns and no offset."""

    def null_value(self, totals: Floats) -> float:
        """The loss there."""
        return float(-xlogy(totals, totals / totals.sum()).sum())

    def identified(self, step: Floats) -> Floats:
        """Remove, in place, any part of a step that changes no probability."""
        return step

    def canonical(self, coef: Floats, free: Mask, totals: Floats) -> Floats:
        """Of the coefficients that are as good, the usual ones. `free` marks the rows that no penalty decides."""
        return coef
