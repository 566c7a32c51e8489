"""The fits along a path, and where it begins."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers import conditioning
from fastlogit._solvers.directions.working_set import widened
from fastlogit._solvers.objective import null_coef
from fastlogit._solvers.paths import pool
from fastlogit._solvers.paths.extrapolation import Extrapolation, Fit, NewProgress
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.solve import Solver, solve
from fastlogit._types import Floats


def solve_path(
    design: Design, unit: Penalty, alphas: Floats, new_progress: NewProgress, start: Floats | None = None
) -> Iterator[Fit]:
    if not len(alphas):
        return
    if unit.has_free_intercept and np.count_nonzero(design.class_totals) < 2:
        yield from [(Solution(null_coef(design, unit), 0.0, Status.CONVERGED), 0)] * len(alphas)
    elif design.in_memory and pool.suits(design.in_memory, unit, alphas):
        start = null_coef(design, unit) if start is None else start
        yield from pool.pooled_path(design.in_memory, unit, alphas, new_progress, start)
    else:
        positive, path = alphas[alphas > 0], Extrapolation(start)
        for part in (positive, alphas[len(positive) :]):  # a strength of zero is another kind of penalty
            solver = Solver(design, unit.scaled(part[-1])) if len(part) else None
            for alpha in part:
                assert solver is not None
                yield path.fit(solver, unit, alpha, new_progress())


def strongest_fit(design: Design, unit: Penalty, max_iter: int) -> Solution:
    """The limit as the strength grows: each penalised coefficient is as near to zero as its bounds allow."""
    coef = unit.feasible(np.zeros((design.n_columns + 1, design.n_margins)))
    kept = np.flatnonzero(unit.unpenalised | coef[:-1].any(axis=1))
    penalty = unit.columns(kept).pinned(coef[np.append(kept, -1)])
    return widened(solve(design.columns(kept), penalty, Progress(0.0, max_iter)), kept, design.n_columns)


def entry_strength(design: Design, unit: Penalty, strongest: Solution) -> float:
    """The strength below which `strongest`, the result of `strongest_fit`, is no longer the optimum."""
    if strongest.status is Status.SEPARATED:
        return 0.0
    with np.errstate(all="ignore"):
        design, shift = conditioning.conditioned(design, unit)
        gradient = design.evaluate(conditioning.with_intercept_moved(strongest.coef, shift, 1)).gradient
    return unit.entry_strength(strongest.coef, gradient)
