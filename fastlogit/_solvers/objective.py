"""A design's loss plus a penalty, and the search along a line of it."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass

import numpy as np

from fastlogit import _native
from fastlogit._designs.design import Design, Moments, Point
from fastlogit._designs.gram import GramPlan
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers.progress import Work
from fastlogit._types import Floats

inner = _native.inner


@dataclass
class Iterate:
    point: Point
    value: float
    gradient: Floats  # of the loss and the ridge

    @property
    def coef(self) -> Floats:
        return self.point.coef


class Objective:
    """`moments`, if given, are estimates that stand in for the design's own."""

    def __init__(
        self, design: Design, penalty: Penalty, work: Work | None = None, moments: Moments | None = None
    ) -> None:
        self.design, self.penalty, self.work, self._moments = design, penalty, work or Work(), moments
        self.noise = 0.0  # the value's rounding error, once that has been measured
        self._first_pass = self.work.n_passes

    @property
    def moments(self) -> Moments:
        return self._moments or self.design.moments

    @property
    def n_passes(self) -> int:
        """Since this objective was made."""
        return self.work.n_passes - self._first_pass

    def with_penalty(self, penalty: Penalty, design: Design | None = None) -> Objective:
        """Another objective, whose passes count as this one's."""
        other = copy(self)
        other.penalty, other.design = penalty, design or self.design
        return other

    def count_pass(self) -> None:
        self.work.n_passes += 1

    def at(self, coef: Floats, plan: GramPlan | None = None) -> Iterate:
        self.count_pass()
        return self.of(self.design.evaluate(coef, plan))

    def of(self, point: Point) -> Iterate:
        return Iterate(point, point.loss + self.penalty.value(point.coef), self.with_ridge(point.gradient, point.coef))

    def with_ridge(self, gradient: Floats, coef: Floats) -> Floats:
        total = self.penalty.ridge_gradient(coef)
        total += gradient
        if not self.penalty.fit_intercept:
            total[-1] = 0
        return total

    def hessian_product(self, at: Iterate, direction: Floats) -> Floats:
        self.count_pass()
        return self.with_ridge(self.design.hessian_product(at.point, direction), direction)

    def identified(self, step: Floats) -> Floats:
        """Without the part that changes neither loss nor penalty, which rounding error could make huge."""
        step, free = step.copy(), self.penalty.unrestrained
        step[free] = self.design.loss.identified(step[free])
        return step

    def start_at(self, proposal: Floats | None, plan: GramPlan | None = None) -> tuple[Iterate, bool]:
        """The proposal, unless the null model is better; and whether it was taken."""
        design, proposed = self.design, None if proposal is None else self.at(self.penalty.feasible(proposal), plan)
        if proposed and not design.has_offset and proposed.value < design.loss.null_value(design.class_totals):
            return proposed, True
        null = self.at(null_coef(design, self.penalty), plan)
        if not math.isfinite(null.value):
            raise OverflowError
        return (proposed, True) if proposed and proposed.value <= null.value else (null, False)

    def search(
        self,
        start: Iterate,
        step: Floats,
        may_expand: bool,
        plan: GramPlan | None,
        is_enough: Callable[[Iterate], bool],
    ) -> tuple[Iterate, float]:
        """A clearly lower point along the step and its length, or else `start` and zero."""
        penalty, best = self.penalty, (start, 0.0)
        step = step if penalty.is_smooth else self.identified(step)
        slope = inner(start.gradient, step) + penalty.term_change(start.coef, step)
        noise = max(self.noise, 4e-16 * self.design.roughness * start.value)
        search = _native.LineSearch(start.value, slope, may_expand, noise)
        while not search.is_over:
            length = search.length
            coef = start.coef + (step if length == 1 else length * step)
            if not penalty.is_smooth:
                aim, coef = coef, penalty.feasible(coef)
            trial, moving = self.at(coef, plan), step if penalty.is_smooth or length <= 1 else step * (aim == coef)
            if search.accepts(trial.value, inner(trial.gradient, moving) + penalty.term_slope(coef, moving)):
                best = trial, length
                if is_enough(trial):
                    break
        self.work.n_cuts += best[1] < 0.5
        return best


def null_coef(design: Design, penalty: Penalty) -> Floats:
    """The best model without columns, if it has no offset."""
    coef = np.zeros((design.n_columns + 1, design.n_margins))
    if penalty.has_free_intercept:
        coef[-1] = design.loss.null_intercepts(design.class_totals)
    return coef if penalty.is_smooth else penalty.feasible(coef)
