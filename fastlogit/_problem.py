"""What a solver is given, and what it returns."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastlogit import _native
from fastlogit._designs.design import Design
from fastlogit._designs.sparsity import sparse_form
from fastlogit._errors import ColumnError
from fastlogit._penalty import Penalty
from fastlogit._types import Floats, Indices

Progress = _native.Progress
Status = _native.Status

FAR_IN_SINGLE = 100  # as `FAR_FROM_ZERO`, where passes are in float32
ALMOST_CONSTANT = 1e10  # likewise, where the mean's rounding error may be a good part of the spread
LARGEST_TERMS = 1e13  # of a typical margin: its rounding error then adds 1e-6 to the loss


@dataclass(slots=True)
class Solution:
    coef: Floats
    loss: float
    status: _native.Status
    value: float = math.nan  # of the objective
    lower_bound: float = -math.inf  # proven, for the objective anywhere
    ray: Floats | None = None  # under separation, a direction in which the loss falls for ever
    culprits: Callable[[], Indices] | None = None  # finds the columns to blame for that

    @property
    def gap(self) -> float:
        """The proven relative gap, or NaN."""
        return max(1 - self.lower_bound / self.value, 0.0) if self.lower_bound > 0 and self.value else math.nan


@dataclass(slots=True)
class Problem:
    """Minimise the design's loss plus the penalty.

    The design may be the caller's less a `shift`, which a free intercept takes up. Coefficients then pass through
    `inward` and `outward`.
    """

    design: Design
    penalty: Penalty
    shift: Floats | None = None
    is_conditioned: bool = False

    def under(self, penalty: Penalty) -> Problem:
        return self if penalty is self.penalty else Problem(self.design, penalty, self.shift, self.is_conditioned)

    def shifted(self, shift: Floats) -> Problem:
        return Problem(
            self.design.shifted(shift), self.penalty, shift + (0 if self.shift is None else self.shift), True
        )

    def compressed(self) -> Problem:
        """With a sparse copy of a dense X, if few of its entries differ from their columns' usual values."""
        design = self.design.in_memory
        if design is None or self.is_conditioned:
            return self
        form = sparse_form(design.storage, self.penalty.has_free_intercept)
        return self if form is None else Problem(design.with_storage(form[0]), self.penalty, form[1])

    def inward(self, coef: Floats) -> Floats:
        return coef if self.shift is None else _moved(coef, self.shift)

    def outward(self, coef: Floats) -> Floats:
        return coef if self.shift is None else _moved(coef, -self.shift)

    def is_swamped(self, coef: Floats) -> bool:
        """Whether the columns, as they were given, must cancel in more digits than a prediction could keep."""
        return self.shift is not None and bool((abs(self.shift[:, None] * coef[:-1]).sum(axis=0) > LARGEST_TERMS).any())

    def null_coef(self) -> Floats:
        """The best model without columns, if it has no offset."""
        design, penalty = self.design, self.penalty
        intercepts = design.loss.null_intercepts(design.class_totals) if penalty.has_free_intercept else None
        coef = _native.without_slopes(design.n_columns, design.n_margins, intercepts)
        return coef if penalty.bounds is None else penalty.feasible(coef)

    def better_start(self, guess: Floats) -> Floats:
        """The guess, unless the null model is better."""
        starts = [self.penalty.feasible(self.inward(guess)), self.null_coef()]
        values = [self.design.evaluate(start).loss + self.penalty.value(start) for start in starts]
        return starts[0] if values[0] <= values[1] else starts[1]

    def check_range(self) -> None:
        """Refuse columns that are not finite, or that float64 cannot square."""
        design, squares = self.design, self.design.moments.squares[:, 0]
        if not squares.max(initial=0) < _native.LARGEST_SQUARES:
            design.check_finite()
            message = "The values in column {column} are too large to square in float64. Rescale it."
            raise ColumnError(message, int((~(squares < _native.LARGEST_SQUARES)).argmax()))
        tiny = (squares < _native.SMALLEST_SQUARES) & self.penalty.unpenalised
        if tiny.any() and (tiny := tiny & (design.nonzero_weights() > 0)).any():
            message = "The values in column {column} are too small to fit without a penalty in float64. Rescale it."
            raise ColumnError(message, int(tiny.argmax()))

    def conditioned(self) -> Problem:
        """Check the columns' range, and centre those that are almost multiples of the intercept, as timestamps are."""
        if self.is_conditioned:
            return self
        with np.errstate(all="ignore"):
            self.check_range()
            design, moments = self.design, self.design.moments
            limit = _native.FAR_FROM_ZERO if design.roughness == 1 else FAR_IN_SINGLE
            far = (moments.squares > limit * (moments.spread + self.penalty.l2[:-1]))[:, 0]
            if not (self.penalty.has_free_intercept and far.any()):
                return Problem(design, self.penalty, self.shift, True)
            shift = np.where(far, moments.mean[:, 0], 0)
            if design.roughness > 1 or (moments.squares[far] > ALMOST_CONSTANT * moments.spread[far]).any():
                # The second mean corrects the first one's rounding, so that a constant column becomes exactly zero.
                shift += np.where(far, design.shifted(shift).moments.mean[:, 0], 0)
            return self.shifted(shift)


def _moved(coef: Floats, shift: Floats) -> Floats:
    return np.vstack([coef[:-1], coef[-1] + (shift[:, None] * coef[:-1]).sum(axis=0)])
