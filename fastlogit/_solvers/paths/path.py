"""The fits along a path, and where it begins."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress, Solution, Status
from fastlogit._solvers.paths.extrapolation import Extrapolation, Fit, NewProgress
from fastlogit._solvers.paths.stretches import N_SHARING, Stretches
from fastlogit._solvers.solve import Solver, solve, widened
from fastlogit._types import Floats

LEAST_FINE, FINE_STRIDE = 10, 1.5  # a path is fine with so many strengths, each within this factor of the last
LEAST_STRETCHED_PASS = 3e4  # below this cost, a set of columns saves less than choosing it takes


def solve_path(
    design: Design, unit: Penalty, alphas: Floats, new_progress: NewProgress, start: Floats | None = None
) -> Iterator[Fit]:
    if unit.has_free_intercept and np.count_nonzero(design.class_totals) < 2:
        yield from [(Solution(Problem(design, unit).null_coef(), 0.0, Status.CONVERGED), 0)] * len(alphas)
        return
    positive, done = alphas[alphas > 0], 0
    is_fine = len(positive) >= LEAST_FINE and (positive[:-1] < FINE_STRIDE * positive[1:]).all()
    if is_fine and unit.l1 is not None and design.in_memory and design.pass_cost > LEAST_STRETCHED_PASS:
        for solution, n_iter in Stretches(Problem(design, unit), start).fits(positive.tolist(), new_progress):
            yield solution, n_iter
            start, done = solution.coef, done + 1
    path = Extrapolation(start)
    for part in (positive[done:], alphas[len(positive) :]):  # a strength of zero is another kind of penalty
        if len(part):
            solver = Solver(Problem(design, unit.scaled(part[-1])), min(len(part), N_SHARING))
            for alpha in part.tolist():
                penalty, progress = unit.scaled(alpha), new_progress()
                solution = solver.solve(penalty, progress, path.guess(alpha, penalty))
                path.add(alpha, solution.coef)
                yield solution, progress.n_iter


def strongest_fit(design: Design, unit: Penalty, max_iter: int) -> Solution:
    """The limit as the strength grows: each penalised coefficient is as near to zero as its bounds allow."""
    coef = unit.feasible(np.zeros((design.n_columns + 1, design.n_margins)))
    kept = np.flatnonzero(unit.unpenalised | coef[:-1].any(axis=1))
    penalty = unit.columns(kept).pinned(coef[np.append(kept, -1)])
    return widened(solve(Problem(design.columns(kept), penalty), Progress(0.0, max_iter)), kept, design.n_columns)


def entry_strength(design: Design, unit: Penalty, strongest: Solution) -> float:
    """The strength below which `strongest`, the result of `strongest_fit`, is no longer the optimum."""
    if strongest.status is Status.SEPARATED:
        return 0.0
    problem = Problem(design, unit).conditioned()
    with np.errstate(all="ignore"):
        return unit.entry_strength(strongest.coef, problem.design.evaluate(problem.inward(strongest.coef)).gradient)
