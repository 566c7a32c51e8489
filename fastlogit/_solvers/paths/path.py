"""The fits along a path, and where it begins."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress, Solution, Status
from fastlogit._solvers.paths.extrapolation import Extrapolation, Fit, NewProgress
from fastlogit._solvers.solve import Solver, solve, widened
from fastlogit._types import Floats


def solve_path(
    design: Design, unit: Penalty, alphas: Floats, new_progress: NewProgress, start: Floats | None = None
) -> Iterator[Fit]:
    if unit.has_free_intercept and np.count_nonzero(design.class_totals) < 2:
        yield from [(Solution(Problem(design, unit).null_coef(), 0.0, Status.CONVERGED), 0)] * len(alphas)
        return
    positive, path = alphas[alphas > 0], Extrapolation(start)
    for part in (positive, alphas[len(positive) :]):  # a strength of zero is another kind of penalty
        if len(part):
            solver = Solver(Problem(design, unit.scaled(part[-1])))
            for alpha in part:
                yield path.fit(solver, unit, alpha, new_progress())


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
