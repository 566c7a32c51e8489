"""Steps that solve the problem on a growing set of columns, for a penalty that keeps most columns at zero."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastlogit._designs.design import Design, Point
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers.directions.direction import Direction, Step
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._types import Floats, Indices

FIRST_SET = 100  # columns
GROWTH = 4  # of the columns in use
LEAST_SHARE = 1 / 64  # of all columns: a smaller set would be solved sooner than the others are checked
WHOLE_SHARE = 0.7  # a larger set is not worth its copy
MOST_UNSAFE, TIGHTER = 1.05, 0.1  # if a proof would enlarge the set so much, a tighter one, of this `tol`, costs less
INNER_ITERATIONS = 100  # or `max_iter`, if that is more

InnerSolver = Callable[[Design, Penalty, Progress, Point], Solution]


def distances(design: Design, penalty: Penalty, coef: Floats, gradient: Floats) -> Floats:
    """For each column at zero, how far the residuals must move before it could leave; negative if it should now."""
    sizes = design.moments.spread if penalty.has_free_intercept else design.moments.squares
    return -penalty.violations(coef, gradient) / penalty.sensitivities(np.sqrt(sizes[:, 0] + 1e-300))


def safe_distance(solution: Solution) -> float:
    """How far the dual point of a proof lies from the residuals, at most, by Pinsker's inequality."""
    return math.sqrt(0.5 * solution.gap * solution.value) if solution.gap > 0 else 0.0


def nearest(values: Floats, count: int) -> Indices:
    if count > WHOLE_SHARE * len(values):
        return np.arange(len(values))
    near = np.flatnonzero(values <= np.partition(values, count - 1)[count - 1])
    return near if len(near) <= 2 * count else np.sort(np.argpartition(values, count - 1)[:count])


def widened(solution: Solution, columns: Indices, n_columns: int) -> Solution:
    def widen(coef: Floats) -> Floats:
        full = np.zeros((n_columns + 1, coef.shape[1]))
        full[columns], full[-1] = coef[:-1], coef[-1]
        return full

    ray, culprits = None if solution.ray is None else widen(solution.ray), solution.culprits
    return replace(solution, coef=widen(solution.coef), ray=ray, culprits=culprits and (lambda: columns[culprits()]))


class WorkingSet(Direction):
    """A proof on the set holds for all columns if the others are safely at zero (Fercoq, Gramfort and Salmon, 2015)."""

    def __init__(self, solve: InnerSolver, progress: Progress) -> None:
        self.solve, self.progress, self.columns = solve, progress, np.empty(0, np.intp)
        self.solution: Solution | None = None  # of the last set, if that was solved in full

    def inner_solution(self, objective: Objective, at: Iterate) -> Solution | None:
        self.distances = distances(objective.design, objective.penalty, at.coef, at.point.gradient)
        if self.solution is None or self.solution.status is Status.SEPARATED:
            return self.solution
        is_near = self.distances < safe_distance(self.solution)
        is_near[self.columns] = False
        return None if is_near.any() else self.solution

    def is_spent(self, objective: Objective, at: Iterate) -> bool:
        return True

    def renew(self, objective: Objective, at: Iterate) -> None:
        values, target = self.distances, self.progress.target
        violated = np.minimum(values[np.isfinite(values)], 0)
        # A guess at the relative gain from the columns at zero: one row's curvature is about its loss.
        missing = (
            float((violated * violated).sum()) * objective.moments.total[0] / max(at.point.loss, 1e-300) / at.value
        )
        if self.solution is not None:  # so that the sets cannot cycle
            values[self.columns] = -np.inf
        n_active, n_wanted = int(np.count_nonzero(values == -np.inf)), int(np.count_nonzero(values < 0))
        size = min(max(GROWTH * n_active, FIRST_SET, int(LEAST_SHARE * len(values))), int(1.15 * n_wanted) + 20)
        is_last = size >= n_wanted and (n_wanted <= 1.1 * n_active + 5 or missing < 100 * target)
        self.tol = self.progress.tol
        if is_last:
            radius = math.sqrt(0.5 * self.progress.proof_target * at.value)
            if np.count_nonzero(values < radius) > MOST_UNSAFE * size:
                self.tol, radius = TIGHTER * self.tol, TIGHTER * radius
            size = max(size, int(np.count_nonzero(values < radius)))
        self.columns = nearest(values, size)
        is_last |= len(self.columns) == len(values)
        self.target = target if is_last else max(target, min(1e-2 * missing, 1e-2))
        objective.work.note("working sets")

    def step(self, objective: Objective, at: Iterate) -> Step:
        design, rows, outer = objective.design, np.append(self.columns, -1), self.progress
        is_last = self.target <= outer.target
        inner = Progress(
            self.tol if is_last else math.sqrt(self.target),
            max(INNER_ITERATIONS, outer.max_iter),
            outer.report and (lambda _, value, gap: outer.report and outer.report(outer.n_iter, value, gap)),
            wants_proof=is_last and outer.wants_proof,
            work=outer.work,
        )
        point = Point(at.coef[rows], at.point.loss, at.point.gradient[rows], at.point.curvature)
        found = self.solve(design.columns(self.columns), objective.penalty.columns(self.columns), inner, point)
        found = widened(found, self.columns, design.n_columns)
        self.solution = found if is_last or found.status is Status.SEPARATED else None
        return Step(found.coef - at.coef, max(at.value - found.value, 0.0), is_final=True)

    def observe(self, length: float) -> bool:
        return True
