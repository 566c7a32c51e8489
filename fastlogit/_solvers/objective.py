"""A design's loss plus a penalty, and searches along a line of it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastlogit._designs.design import Design, Moments, Point
from fastlogit._solvers.penalty import Penalty
from fastlogit._types import Floats

SEPARATED_LOSS = 1e-6  # times the least weight; anything under log 2 proves that every row is classified rightly
ROUNDING = 1e-14
MOST_TRIALS = 60
_ARMIJO = 1e-4
_FLATTENED = 0.7  # of the first slope
_STILL_STEEP = 0.25  # of the first slope; Newton's step down an exponential tail leaves 1 / e


@dataclass
class Iterate:
    point: Point
    value: float
    gradient: Floats  # of the loss and the L2 term

    @property
    def coef(self) -> Floats:
        return self.point.coef


class _Knot(NamedTuple):
    """A point on a line."""

    length: float
    rise: float
    slope: float


def _between(low: _Knot, high: _Knot) -> float:
    """A guess at a convex function's minimum between a point where it falls and one where it is too high."""
    width, turn = high.length - low.length, high.slope - low.slope
    if not (np.isfinite(high.rise) and 0 < turn < np.inf):
        return low.length + 0.1 * width
    # The tangents meet halfway on a parabola, and at the corner where a row with a huge entry starts to be wrong.
    corner = (high.slope - (high.rise - low.rise) / width) / turn
    share = min(max(-low.slope / turn, 0.1), 0.9) if abs(corner - 0.5) < 0.15 else min(max(corner, 1e-8), 1 - 1e-6)
    return low.length + share * width


class Objective:
    """`moments`, if given, stand in for the design's own."""

    def __init__(self, design: Design, penalty: Penalty, moments: Moments | None = None) -> None:
        self.design, self.penalty, self._moments = design, penalty, moments
        self.n_passes = 0
        self.last_length = 1.0  # the share of its direction that the last search took, at most 1
        self.least_loss = least_loss(design, penalty)

    @property
    def moments(self) -> Moments:
        return self._moments or self.design.moments

    def at(self, coef: Floats) -> Iterate:
        self.n_passes += 1
        return self.of(self.design.evaluate(coef))

    def of(self, point: Point) -> Iterate:
        gradient = self.penalty.l2 * point.coef
        value = point.loss + 0.5 * float(np.vdot(gradient, point.coef)) + self._lasso(point.coef)
        gradient += point.gradient
        if not self.penalty.fit_intercept:
            gradient[-1] = 0
        return Iterate(point, value, gradient)

    def _lasso(self, coef: Floats) -> float:
        return 0.0 if self.penalty.l1 is None else float((self.penalty.l1 * np.abs(coef)).sum())

    def hessian_product(self, at: Iterate, direction: Floats) -> Floats:
        self.n_passes += 1
        product = self.design.hessian_product(at.point, direction)
        product += self.penalty.l2 * direction
        if not self.penalty.fit_intercept:
            product[-1] = 0
        return product

    def is_separated(self, at: Iterate) -> bool:
        return at.point.loss <= self.least_loss or at.value < 1e-290 or self._free_columns_separate(at)

    def _free_columns_separate(self, at: Iterate) -> bool:
        """Whether the loss has vanished, and the unpenalised columns alone classify every row rightly."""
        design, penalty = self.design, self.penalty
        if at.point.loss > SEPARATED_LOSS * design.least_weight or penalty.bounds is not None or design.has_offset:
            return False
        free = np.append(penalty.unpenalised, penalty.has_free_intercept)[:, None]
        return bool(free[:-1].any()) and design.evaluate(at.coef * free).loss < 0.5 * design.least_weight

    def drift(self, before: Iterate, after: Iterate) -> float:
        """A factor by which the Hessian has shrunk at most between two iterates."""
        return self.design.drift(before.point, after.point, self._negligible_curvature)

    @cached_property
    def _negligible_curvature(self) -> float:
        """Even if every row had this much, the L2 term would outweigh it."""
        squares = self.moments.squares[:, 0]
        return float(1 / (1 + np.sum(squares / self.penalty.l2[:-1, 0], where=squares > 0)))

    def slope(self, at: Iterate, direction: Floats) -> float:
        """The derivative along `direction` on arriving at `at`."""
        slope = float(np.vdot(at.gradient, direction))
        if self.penalty.l1 is not None:
            slope += float((self.penalty.l1 * np.where(at.coef, np.sign(at.coef) * direction, -abs(direction))).sum())
        return slope

    def search(self, start: Iterate, direction: Floats, expand: bool = False) -> Iterate | None:
        """A clearly lower point along `direction`, or None. With `expand`, it may lie beyond the full step."""
        slope = float(np.vdot(start.gradient, direction))
        if self.penalty.l1 is not None:
            slope += float((self.penalty.l1 * (np.abs(start.coef + direction) - np.abs(start.coef))).sum())
        # The objective is not negative, so a step that promises several times all of it is too long.
        length = min(1.0, 4 * start.value / -slope) if slope < 0 else 1.0
        low, high, best, n_high = _Knot(0.0, 0.0, slope), None, None, 0
        for attempt in range(MOST_TRIALS):
            trial = self.at(self._moved(start, direction, length))
            knot = _Knot(length, trial.value - start.value, self.slope(trial, direction))
            # Where rounding hides the fall, the slopes still show it.
            hidden = knot.rise <= (1e3 if knot.slope <= -0.8 * slope else 1) * ROUNDING * start.value
            if knot.rise <= _ARMIJO * length * slope or hidden:
                self.last_length = length
                if high is None:
                    return self._expand(start, trial, direction, length, slope) if expand else trial
                # After an overshoot, go on to where the rows that stop the step show in the Hessian.
                if knot.slope >= _FLATTENED * slope or high.length - length < 1e-13 * length:
                    return trial
                low, best, n_high = knot, trial, 0
            else:
                high, n_high = knot, n_high + 1
            if -slope < ROUNDING * start.value and attempt >= 2:
                break
            length = _between(low, high)
            if n_high > 1:  # tangents only creep down an exponential wall
                length = min(length, 0.5 * (low.length + high.length))
        return best

    def _expand(self, start: Iterate, best: Iterate, direction: Floats, length: float, slope: float) -> Iterate:
        steep = _STILL_STEEP * slope
        while self.slope(best, direction) < steep and not self.is_separated(best):
            length *= 2
            trial = self.at(self._moved(start, direction, length))
            if not trial.value < best.value:
                break
            # A loss that is vanishing flattens as fast as it falls.
            best, steep = trial, _STILL_STEEP * slope * trial.value / start.value
        return best

    def coast(self, start: Iterate, direction: Floats) -> Iterate:
        """Go far along `direction`, as long as the objective does not rise: past the rows whose loss is vanishing."""
        best = start
        for length in 4.0 ** np.arange(1, 6):
            trial = self.at(self._moved(start, direction, length))
            if not trial.value <= best.value * (1 + ROUNDING):
                break
            best = trial
        return best

    def _moved(self, start: Iterate, direction: Floats, length: float) -> Floats:
        coef = start.coef + (direction if length == 1 else length * direction)
        return coef if self.penalty.bounds is None else np.clip(coef, *self.penalty.bounds)


def least_loss(design: Design, penalty: Penalty) -> float:
    """The loss at which a fit stops as separated."""
    if penalty.bounds is not None or design.has_offset or not penalty.unpenalised.all():
        return 0.0
    return SEPARATED_LOSS * design.least_weight
