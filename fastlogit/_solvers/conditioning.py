"""Columns that float64 cannot take as they are: those far from zero, too large or too small."""

from __future__ import annotations

import numpy as np

from fastlogit._designs.design import Design, Moments
from fastlogit._errors import ColumnError
from fastlogit._penalties.penalty import Penalty
from fastlogit._types import Floats, Mask

FAR_FROM_ZERO = 1e6  # squared mean over variance: the share of a Hessian's digits that may be lost
FAR_IN_SINGLE = 100  # the same where passes are in float32
LARGEST_TERMS = 1e13  # of a typical margin: its rounding error then adds 1e-6 to the loss; as in src/small.pyx
SMALLEST_SQUARES = 1e-200
LARGEST_SQUARES = 1e290


def far_from_zero(moments: Moments, penalty: Penalty, limit: float = FAR_FROM_ZERO) -> Mask:
    """The columns, such as timestamps and constants, that are almost multiples of the intercept."""
    return (moments.squares > limit * (moments.spread + penalty.stiffness[:-1]))[:, 0]


def are_ordinary(moments: Moments, penalty: Penalty) -> bool:
    """Whether `conditioned` would have nothing to do for columns with these moments."""
    squares = moments.squares[:, 0]
    in_range = (squares < LARGEST_SQUARES) & ((squares > SMALLEST_SQUARES) | ~penalty.unpenalised)
    return bool(in_range.all()) and not far_from_zero(moments, penalty).any()


def check_range(design: Design, penalty: Penalty) -> None:
    squares = design.moments.squares[:, 0]
    if not squares.max(initial=0) < LARGEST_SQUARES:
        design.check_finite()
        message = "The values in column {column} are too large to square in float64. Rescale it."
        raise ColumnError(message, int((~(squares < LARGEST_SQUARES)).argmax()))
    if not penalty.unpenalised.any():
        return
    tiny = (squares < SMALLEST_SQUARES) & penalty.unpenalised
    if tiny.any() and (tiny := tiny & (design.nonzero_weights() > 0)).any():
        message = "The values in column {column} are too small to fit without a penalty in float64. Rescale it."
        raise ColumnError(message, int(tiny.argmax()))


def conditioned(design: Design, penalty: Penalty) -> tuple[Design, Floats | None]:
    """Check the columns' range, and subtract a shift from those far from zero, which a free intercept takes up."""
    check_range(design, penalty)
    limit = FAR_FROM_ZERO if design.roughness == 1 else FAR_IN_SINGLE
    if not penalty.has_free_intercept or not (far := far_from_zero(design.moments, penalty, limit)).any():
        return design, None
    shift = np.where(far, design.moments.mean[:, 0], 0)
    # The second mean corrects the first one's rounding, so that a constant column becomes exactly zero.
    shift += np.where(far, design.shifted(shift).moments.mean[:, 0], 0)
    return design.shifted(shift), shift


def is_swamped(coef: Floats, shift: Floats | None) -> bool:
    """Whether the columns, as they were given, must cancel in more digits than a prediction could keep."""
    return shift is not None and bool((abs(shift[:, None] * coef[:-1]).sum(axis=0) > LARGEST_TERMS).any())


def with_intercept_moved(coef: Floats, shift: Floats | None, sign: int) -> Floats:
    """Coefficients for X - shift from those for X if `sign` is 1, and back if it is -1."""
    if shift is None:
        return coef
    return np.vstack([coef[:-1], coef[-1] + sign * (shift[:, None] * coef[:-1]).sum(axis=0)])
