"""Fits of one design at a falling sequence of strengths. `unit` is the penalty at strength 1."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage
from fastlogit._solvers import columns
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.screening import screened_path
from fastlogit._solvers.solve import ABSENT_MARGIN, solve, symmetric
from fastlogit._solvers.starts import null_coef
from fastlogit._solvers.trail import Fit, Trail
from fastlogit._types import Floats


def solve_path(
    design: Design, unit: Penalty, alphas: Floats, tol: float, max_iter: int, start: Floats | None = None
) -> Iterator[Fit]:
    """Solve at each strength in turn."""
    if unit.has_free_intercept and np.count_nonzero(design.class_totals) < 2:
        yield from [(_one_class_solution(design, unit), 0)] * len(alphas)
        return
    if unit.l1 is not None and isinstance(design, LocalDesign) and design.class_totals.all() and alphas.any():
        for solution, n_iter in _sparse_path(design, unit, alphas[alphas > 0], tol, max_iter, start):
            start = solution.coef
            yield solution, n_iter
        alphas = alphas[alphas == 0]
    trail = None if start is None else Trail(start)
    for alpha in alphas:
        progress, penalty = Progress(tol, max_iter), unit.scaled(alpha)
        solution = solve(design, penalty, progress, None if trail is None else trail.guess(alpha, penalty))
        trail = trail or Trail(solution.coef)
        trail.add(alpha, solution.coef)
        yield solution, progress.n_iter


def _sparse_path(
    design: Design, unit: Penalty, alphas: Floats, tol: float, max_iter: int, start: Floats | None
) -> Iterator[Fit]:
    with np.errstate(all="ignore"):
        design, shift = columns.conditioned(design, unit.scaled(alphas[-1]))
    assert isinstance(design, LocalDesign)
    start = null_coef(design, unit) if start is None else columns.with_intercept_moved(start, shift, 1)
    fits = screened_path(design, unit, alphas, tol, max_iter, start)
    for _ in alphas:
        with np.errstate(all="ignore"):
            solution, n_iter = next(fits)
        coef = symmetric(solution.coef, unit) if design.n_margins > 1 else solution.coef
        runaway = None if solution.runaway is None else columns.with_intercept_moved(solution.runaway, shift, -1)
        yield Solution(columns.with_intercept_moved(coef, shift, -1), solution.loss, solution.status, runaway), n_iter


def _one_class_solution(design: Design, unit: Penalty) -> Solution:
    """The intercepts alone give the only class probability one."""
    coef = unit.feasible(np.zeros((design.n_columns + 1, design.n_margins)))
    margins = np.where(design.class_totals > 0, 0, ABSENT_MARGIN)
    coef[-1] = np.diff(margins) if design.n_margins == 1 else margins
    return Solution(coef, 0.0, Status.CONVERGED)


def strongest_fit(design: Design, unit: Penalty, max_iter: int) -> Solution:
    """The limit as the strength grows: each penalised coefficient is as near to zero as its bounds allow."""
    coef = unit.feasible(np.zeros((design.n_columns + 1, design.n_margins)))
    kept = np.flatnonzero(unit.unpenalised | coef[:-1].any(axis=1))
    rows, penalty = np.append(kept, -1), unit.columns(kept)
    if not penalty.unpenalised.all():
        bounds = penalty.limits(design.n_margins)[1:]
        pinned = np.flatnonzero(~penalty.unpenalised)
        bounds[:, pinned] = coef[rows][pinned]
        penalty = Penalty(penalty.l2, None, (bounds[0], bounds[1]), unit.fit_intercept)
    solution = _solve_fully(design, kept, penalty.scaled(0), max_iter)
    coef[rows] = solution.coef
    runaway = None
    if solution.runaway is not None:
        runaway = np.zeros_like(coef)
        runaway[rows] = solution.runaway
    return Solution(coef, solution.loss, solution.status, runaway)


def null_loss(design: Design, fit_intercept: bool) -> float:
    """The least loss of the intercepts and the offset alone."""
    return _solve_fully(design, np.empty(0, np.intp), Penalty.none(0, fit_intercept), 100).loss


def _solve_fully(design: Design, kept: np.ndarray, penalty: Penalty, max_iter: int) -> Solution:
    if len(kept):
        return solve(design.columns(kept), penalty, Progress(0.0, max_iter))
    # The solvers need a column, so they get one that does nothing.
    blank = design.derived(
        lambda part: part.with_storage(DenseStorage(np.zeros((part.n_rows, 1)))), n_columns=1, n_entries=design.n_rows
    )
    solution = solve(blank, Penalty(np.array([[1.0], [0.0]]), fit_intercept=penalty.fit_intercept), Progress(0.0))
    return Solution(solution.coef[1:], solution.loss, solution.status)


def entry_strength(design: Design, unit: Penalty, strongest: Floats) -> float:
    """The strength below which `strongest`, the result of `strongest_fit`, is no longer the optimum."""
    with np.errstate(all="ignore"):
        design, shift = columns.conditioned(design, unit)
        gradient = design.evaluate(columns.with_intercept_moved(strongest, shift, 1)).gradient[:-1]
    (l1, lower, upper), coef = unit.limits(design.n_margins)[:, :-1], strongest[:-1]
    pull = np.maximum(
        np.where((coef < upper) & (coef >= 0), -gradient, 0), np.where((coef > lower) & (coef <= 0), gradient, 0)
    )
    restraint = l1 + unit.l2[:-1] * np.abs(coef)
    return float(np.divide(pull, restraint, out=np.zeros_like(pull), where=restraint > 0).max())
