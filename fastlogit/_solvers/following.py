"""Follows an optimum from strength to strength, by proximal Newton steps from a Hessian that serves several of them.

This is only the short way for the ordinary case. A strength that does not settle soon is left to `solve`.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastlogit._designs.design import Point
from fastlogit._designs.gram import GramPlan
from fastlogit._designs.local import LocalDesign
from fastlogit._solvers import factors
from fastlogit._solvers.newton import SAFETY
from fastlogit._solvers.objective import ROUNDING, Objective
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import ROUNDING_GAP, Progress, Solution, Status
from fastlogit._solvers.reused import ReusedHessian, ReusedQuadratic
from fastlogit._solvers.solve import solve, symmetric
from fastlogit._solvers.stopping import Referee
from fastlogit._solvers.trail import Fit, NewProgress, Trail
from fastlogit._types import Floats

MOST_STEPS = 20  # at one strength
MOST_DOUBTS = 3  # small gaps that could not be believed
SLOW_RATE = 0.1  # of the gap, in one step
START_TOL = 0.01
SAFE_REACH = 6  # up to this change of a margin, a row's loss exceeds its quadratic model at most 22-fold


class Follower:
    """What one design carries from a strength to the next."""

    def __init__(self, design: LocalDesign, point: Point) -> None:
        self.design, self.point = design, point
        self.before: Point | None = None  # where the last step began
        self.hessian: ReusedHessian | None = None

    def jump(self, coef: Floats) -> None:
        self.point, self.before = self.design.evaluate(coef), None


class _Descent:
    """A follower's steps at one strength."""

    def __init__(self, whole: LocalDesign, follower: Follower, penalty: Penalty, progress: Progress) -> None:
        self.whole, self.follower, self.progress = whole, follower, progress
        self.objective = Objective(follower.design, penalty, whole.moments)
        self.referee, self.at = Referee(self.objective, progress.target), self.objective.of(follower.point)
        self.gap = self.last_gap = np.inf
        self.n_doubts, self.is_over = 0, not progress.next_iteration() or self.objective.is_separated(self.at)
        self.solution: Solution | None = None
        if not penalty.is_smooth:
            # A weaker L1 term can free a column that an outlier's curvature holds still, which only a new step shows.
            follower.before = None

    def aim(self) -> Floats | None:
        """The coefficients to evaluate next; None if the descent is over, or has dropped its Hessian as stale."""
        at, hessian, target = self.at, self.follower.hessian, self.progress.target
        assert hessian is not None
        model = ReusedQuadratic(self.objective, at, hessian)
        fall, solved = model.minimise(0.01, 0.03 * target * at.value / hessian.scale)
        self.gap, aim = fall * hessian.scale / at.value, model.x.reshape(at.coef.shape)
        is_stale = self.gap > max(SLOW_RATE * self.last_gap, target, ROUNDING_GAP)
        if self.referee.is_small(self.gap) and solved and self.follower.before is not None:
            staleness = hessian.staleness(self.objective, at)
            if staleness * self.gap <= SAFETY * max(target, self.gap) and self.referee.is_steady(
                self.objective.of(self.follower.before), at, staleness
            ):
                self.solution = self._finish(aim - at.coef)
            self.n_doubts += 1
            is_stale = self.n_doubts == 2
        self.is_over = self.solution is not None or self.n_doubts > MOST_DOUBTS or not np.isfinite(self.gap)
        if is_stale and not self.is_over:
            self._drop_hessian()
        return None if self.is_over or is_stale else aim

    def arrive(self, point: Point) -> None:
        objective, start, hessian = self.objective, self.at, self.follower.hessian
        assert hessian is not None
        reached = objective.of(point)
        if reached.value <= start.value * (1 + 10 * ROUNDING):
            if self.gap > ROUNDING_GAP:
                hessian.rescale(start, reached)
            self.follower.before, self.last_gap = start.point, self.gap
        elif shorter := objective.search(start, 0.5 * (point.coef - start.coef)):
            reached, self.follower.before = shorter, None
            self._drop_hessian()
        else:
            reached, self.is_over = start, True
        self.at, self.follower.point = reached, reached.point
        self.progress.record(reached.value, self.gap)
        self.is_over |= objective.is_separated(reached)

    def _drop_hessian(self) -> None:
        self.follower.hessian, self.last_gap = None, np.inf
        self.is_over = not self.progress.next_iteration()

    def _finish(self, step: Floats) -> Solution:
        """Take the step in hand, which tells weak penalties apart, as far as it needs no pass to check it."""
        whole, point = self.whole, self.at.point
        largest_entries = np.sqrt(np.append(whole.moments.squares / whole.least_weight, 1))
        reach = (largest_entries @ np.abs(factors.without_common_part(step.copy()))).max()
        step *= SAFE_REACH / max(reach, SAFE_REACH)
        loss = point.loss + float(np.vdot(point.gradient, step))
        return Solution(self.objective.penalty.feasible(point.coef + step), loss, Status.CONVERGED)


class Team:
    """A follower for each of `parts`, which are `design` with any weights. A subclass can share their passes."""

    def __init__(self, design: LocalDesign, parts: list[LocalDesign], start: Floats, plan: GramPlan) -> None:
        self.design, self.plan = design, plan
        self.followers = list(map(Follower, parts, self.evaluate(parts, [start] * len(parts))))
        self.n_steps = 0  # that the last strength took

    def evaluate(self, designs: list[LocalDesign], coefs: list[Floats]) -> list[Point]:
        return [design.evaluate(coef) for design, coef in zip(designs, coefs, strict=True)]

    def renew_hessians(self) -> None:
        for follower in self.followers:
            design, point = follower.design, follower.point
            follower.hessian = ReusedHessian(
                design.grams(point, self.plan, factors.class_pairs(design.n_margins)), point
            )

    def fit(self, penalties: list[Penalty], new_progress: NewProgress) -> list[Fit]:
        """Each follower's optimum under its penalty, which is no stronger than its last."""
        descents = [
            _Descent(self.design, follower, penalty, new_progress())
            for follower, penalty in zip(self.followers, penalties, strict=True)
        ]
        self.n_steps = 0
        while (active := [descent for descent in descents if not descent.is_over]) and self.n_steps < MOST_STEPS:
            if any(descent.follower.hessian is None for descent in active):
                self.renew_hessians()
                for descent in active:
                    descent.last_gap = np.inf
            aims = {descent: aim for descent in active if (aim := descent.aim()) is not None}
            if aims and all(descent.follower.hessian for descent in active):
                points = self.evaluate([descent.follower.design for descent in aims], list(aims.values()))
                for descent, point in zip(aims, points, strict=True):
                    descent.arrive(point)
                self.n_steps += 1
        return [_outcome(descent, new_progress()) for descent in descents]


def rough_fit(design: LocalDesign, penalty: Penalty) -> Floats:
    """A start for a path."""
    return solve(design, penalty, Progress(START_TOL)).coef


def followed_path(
    design: LocalDesign, unit: Penalty, alphas: Floats, new_progress: NewProgress, start: Floats, plan: GramPlan
) -> Iterator[Fit]:
    """`alphas` fall. The design's columns must be conditioned."""
    team, trail = Team(design, [design], start, plan), Trail(start)
    for alpha in alphas:
        penalty = unit.scaled(alpha)
        if (guess := trail.guess(alpha, penalty)) is not trail.coefs[-1]:
            team.followers[0].jump(guess)
        (fit,) = team.fit([penalty], new_progress)
        trail.add(alpha, fit[0].coef)
        yield fit


def _outcome(descent: _Descent, progress: Progress) -> Fit:
    follower, penalty, solution = descent.follower, descent.objective.penalty, descent.solution
    if solution is None:
        solution = solve(follower.design, penalty, progress, follower.point.coef)
        follower.jump(solution.coef)
        follower.hessian = None
        return solution, progress.n_iter
    if follower.design.n_margins > 1:
        solution.coef = symmetric(solution.coef, penalty)
    return solution, descent.progress.n_iter
