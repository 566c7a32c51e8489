"""Proximal Newton (Lee, Sun and Saunders, 2014) on a growing working set of columns, for L1 penalties and bounds."""

from __future__ import annotations

import numpy as np

from fastlogit._designs.design import Point
from fastlogit._solvers.newton import STALLED_GAP
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.progress import ROUNDING_GAP, Progress, Solution, Status
from fastlogit._solvers.stopping import Referee
from fastlogit._solvers.subproblems import MOST_DAMPING, Subproblems
from fastlogit._types import Floats, Indices

FIRST_SET = 100  # columns
GROWTH = 4  # of the columns in use
LEAST_SHARE = 1 / 64  # of all columns: a smaller set would be solved sooner than the others are checked
MOST_STEPS = 50  # in one iteration, which has one working set
NEAR_GAP = 1e-2
GOOD_RATE = 0.05  # of the gap in one step: a Hessian that achieves it serves again
MOST_STALENESS = 4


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
        target = progress.target if has_all else max(progress.target, min(1e-2 * missing, 1e-2))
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
    n_active, n_pulling = int(np.count_nonzero(scores == np.inf)), int(np.count_nonzero(scores > 0))
    size = min(
        max(GROWTH * n_active, FIRST_SET, int(LEAST_SHARE * len(scores))), int(1.15 * n_pulling) + 20, len(scores)
    )
    return np.sort(np.argpartition(scores, -size)[-size:]), size >= n_pulling and n_pulling <= 1.1 * n_active + 5


def proximal_newton(
    objective: Objective, at: Iterate, progress: Progress, target: float, count_steps: bool = False
) -> tuple[Solution, bool]:
    """Solve on all of the objective's columns. Returns the solution, and whether it is the end of this problem."""
    design, referee = objective.design, Referee(objective, target)
    limits = objective.penalty.limits(design.n_margins).reshape(3, -1)
    models, is_rough, gap, n_steps = Subproblems(objective, limits), target > progress.target, 1.0, 0
    before: Iterate | None = None
    while n_steps == 0 or (progress.next_iteration() if count_steps else n_steps < MOST_STEPS):
        n_steps += 1
        if objective.is_separated(at):
            return Solution(at.coef, at.point.loss, Status.SEPARATED, at.coef), True
        model = models.around(at)
        fall, solved = model.minimise(min(0.1, max(gap**0.5, 0.03)), 0.1 * target * at.value)
        if not np.isfinite(fall):  # a coordinate has lost all its curvature
            if models.damping > MOST_DAMPING:
                raise OverflowError
            models.adapt(was_cut=True, is_near=False)
            continue
        previous_gap, gap, direction = gap, fall / at.value, model.x.reshape(at.coef.shape) - at.coef
        staleness = models.staleness(at) if gap <= max(target, ROUNDING_GAP) else 1.0
        is_trusted = (solved and staleness <= MOST_STALENESS) or gap * staleness < 0.01 * target
        small = referee.is_small(gap) and (is_rough or (is_trusted and not models.damping))
        reached = objective.search(at, direction, expand=gap > 0.01) if direction.any() else at
        was_inexact, was_cut = models.is_inexact(at), reached is None or objective.last_length < 0.5
        if was_cut or gap >= min(NEAR_GAP, GOOD_RATE * previous_gap) or staleness > MOST_STALENESS:
            models.renew(exactly=was_cut or gap <= target)
        if reached is None and was_inexact:
            continue
        if (reached is None or reached is at) and referee.n_small and before is not None:
            # The last step was down an exponential tail, and the curvature left there may hide any gain beyond.
            at, before = objective.coast(at, at.coef - before.coef), None
            continue
        if reached is None and gap <= STALLED_GAP and not models.damping:
            return referee.solution(at), True
        if reached is None and models.damping > MOST_DAMPING:
            return Solution(at.coef, at.point.loss, Status.STALLED), True
        models.adapt(was_cut and gap > STALLED_GAP, gap <= target)
        if reached is None:
            continue
        if small and referee.suspects_runaway:
            reached = objective.coast(reached, direction)
        before, at = at, reached
        progress.record(at.value, gap)
        if small and (is_rough or referee.is_steady(before, at, staleness) or referee.gives_up(before)):
            return referee.solution(at), True
    return Solution(at.coef, at.point.loss, Status.OUT_OF_ITERATIONS), False
