"""Proximal Newton (Lee, Sun and Saunders, 2014) on a growing working set of columns, for L1 penalties and bounds."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastlogit._designs.design import Point
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import Storage
from fastlogit._solvers.newton import STALLED_GAP
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.quadratic import ColumnQuadratic, ExplicitQuadratic, ImplicitQuadratic, Quadratic, explicit_plan
from fastlogit._solvers.stopping import Referee
from fastlogit._types import Floats, Indices

FIRST_SET = 100  # columns
LEAST_SHARE = 1 / 64  # of all columns: a smaller set would be solved sooner than the others are checked
FIRST_DAMPING = 0.02
MOST_DAMPING = 100
MOST_STEPS = 50  # in one iteration, which has one working set
EXPLICIT_BUDGET = 20  # passes that an easy implicit subproblem takes


def working_set_newton(objective: Objective, at: Iterate, progress: Progress) -> Solution:
    """Each iteration solves on some columns, then checks the optimality conditions of all the others."""
    design, penalty = objective.design, objective.penalty
    limits, chosen = penalty.limits(design.n_margins)[:, :-1], np.empty(0, np.intp)
    # The curvature that each column would have if all rows were alike, up to a factor.
    sizes = objective.moments.spread if penalty.has_free_intercept else objective.moments.squares
    solution, finished = Solution(at.coef, at.point.loss, Status.OUT_OF_ITERATIONS), False
    while True:
        scores = _scores(at, limits, sizes)
        outside = np.maximum(scores, 0)
        outside[chosen], outside[np.isinf(scores)] = 0, 0
        # A guess at the relative gain from the columns outside: one row's curvature is about its loss.
        missing = float(outside @ outside) * objective.moments.total[0] / max(at.point.loss, 1e-300) / at.value
        if finished and missing <= 1e-4 * progress.target:
            return solution
        if not progress.next_iteration():
            return Solution(at.coef, at.point.loss, Status.OUT_OF_ITERATIONS)
        chosen, has_all = _choose(scores, chosen if finished else chosen[:0])
        if len(chosen) > 0.7 * design.n_columns:
            return proximal_newton(objective, at, progress, progress.target, count_steps=True)[0]
        target = progress.target if has_all else max(progress.target, min(1e-3 * missing, 1e-2))
        rows = np.append(chosen, -1)
        part = Objective(design.columns(chosen), penalty.columns(chosen), objective.moments[chosen])
        part.least_loss = objective.least_loss
        point = at.point
        start = part.of(Point(point.coef[rows], point.loss, point.gradient[rows], point.curvature))
        found, finished = proximal_newton(part, start, progress, target)
        finished &= target == progress.target
        at = objective.at(_spread(found.coef, rows, at.coef))
        runaway = None if found.runaway is None else _spread(found.runaway, rows, at.coef)
        solution = Solution(at.coef, at.point.loss, found.status, runaway)
        if found.status in (Status.SEPARATED, Status.STALLED):
            return solution


def _spread(coef: Floats, rows: Indices, like: Floats) -> Floats:
    full = np.zeros_like(like)
    full[rows] = coef
    return full


def _scores(at: Iterate, limits: Floats, sizes: Floats) -> Floats:
    """How hard each column pulls away from zero: negative if its penalty holds it there, infinite if it has left."""
    (l1, lower, upper), gradient = limits, at.gradient[:-1]
    pull = np.maximum(np.where(upper > 0, -gradient, -np.inf), np.where(lower < 0, gradient, -np.inf))
    scores = (pull - l1) / np.sqrt(sizes + 1e-300)
    scores[at.coef[:-1] != 0] = np.inf
    return scores.max(axis=1)


def _choose(scores: Floats, kept: Indices) -> tuple[Indices, bool]:
    """The columns in use, those `kept` and the likeliest others; and whether that is all that pull away."""
    scores = scores.copy()
    scores[kept] = np.inf
    n_active, n_pulling = np.count_nonzero(scores == np.inf), np.count_nonzero(scores > 0)
    size = min(max(2 * n_active, FIRST_SET, int(LEAST_SHARE * len(scores))), int(1.15 * n_pulling) + 20, len(scores))
    return np.sort(np.argpartition(scores, -size)[-size:]), size >= n_pulling and n_pulling <= 1.1 * n_active + 5


def proximal_newton(
    objective: Objective, at: Iterate, progress: Progress, target: float, count_steps: bool = False
) -> tuple[Solution, bool]:
    """Solve on all of the objective's columns. Returns the solution, and whether it is the end of this problem."""
    design, referee = objective.design, Referee(objective, target)
    limits = objective.penalty.limits(design.n_margins).reshape(3, -1)
    models, before, gap, n_steps = _Models(objective, limits), None, 1.0, 0
    while n_steps == 0 or (progress.next_iteration() if count_steps else n_steps < MOST_STEPS):
        n_steps += 1
        if objective.is_separated(at):
            return Solution(at.coef, at.point.loss, Status.SEPARATED, at.coef), True
        model = models.around(at)
        fall, solved = model.minimise(min(0.1, max(gap**0.5, 0.03)), 0.1 * target * at.value)
        if not np.isfinite(fall):
            raise OverflowError
        gap, direction = fall / at.value, model.x.reshape(at.coef.shape) - at.coef
        is_rough = target > progress.target
        small = referee.is_small(gap) and (is_rough or (not models.damping and (solved or gap < 0.01 * target)))
        reached = objective.search(at, direction, expand=gap > 0.01) if direction.any() else at
        if reached is None and gap <= STALLED_GAP and not models.damping:
            return referee.solution(at), True
        if reached is None and models.damping > MOST_DAMPING:
            return Solution(at.coef, at.point.loss, Status.STALLED), True
        models.adapt(gap > STALLED_GAP and (reached is None or objective.last_length < 0.5), gap <= target)
        if reached is None:
            continue
        if small and referee.suspects_runaway:
            reached = objective.coast(reached, direction)
        before, at = at, reached
        progress.record(at.value, gap)
        if small and (is_rough or referee.is_steady(before, at) or referee.gives_up(before)):
            return referee.solution(at), True
    return Solution(at.coef, at.point.loss, Status.OUT_OF_ITERATIONS), False


class _Models:
    """Builds the subproblems, damped after a step that had to be cut (Levenberg and Marquardt).

    A rare column whose rows have lost their curvature would else take a huge step, and the cut stalls all others.
    `damping` is the curvature of one more typical row in each column.
    """

    def __init__(self, objective: Objective, limits: Floats) -> None:
        self.objective, self.design, self.limits, self.damping = objective, objective.design, limits, 0.0

    def adapt(self, was_cut: bool, is_near: bool) -> None:
        if was_cut:
            self.damping = max(10 * self.damping, FIRST_DAMPING)
        else:
            self.damping = 0.0 if is_near or self.damping < 1e-5 else self.damping / 4

    @cached_property
    def _typical_squares(self) -> Floats:
        design, moments = self.design, self.objective.moments
        squares = moments.spread[:, 0] / (design.nonzero_weights() + 1e-300 if design.is_sparse else moments.total)
        return np.repeat(np.append(squares, 1) * (moments.total / design.n_rows), design.n_margins)

    @cached_property
    def _columns(self) -> Storage | None:
        return self.design.storage.transposed_with_ones() if isinstance(self.design, LocalDesign) else None

    def around(self, at: Iterate) -> Quadratic:
        objective, damping = self.objective, self.damping and self.damping * self._typical_squares
        # The passes spent on implicit models show how hard they are.
        if plan := explicit_plan(objective, EXPLICIT_BUDGET + objective.n_passes):
            return ExplicitQuadratic(objective, at, self.limits, plan, damping)
        if self._columns is None:
            return ImplicitQuadratic(objective, at, self.limits, damping)
        return ColumnQuadratic(objective, at, self.limits, damping, self._columns)
