"""Fits of one design at a falling sequence of strengths. `unit` is the penalty at strength 1."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage
from fastlogit._solvers import columns, costs
from fastlogit._solvers.following import followed_path, rough_fit
from fastlogit._solvers.objective import Objective
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.quadratic import explicit_plan
from fastlogit._solvers.screening import outward_pull, screened_path
from fastlogit._solvers.solve import ABSENT_MARGIN, solve
from fastlogit._solvers.trail import Fit, NewProgress, Trail
from fastlogit._types import Floats

HESSIAN_PASSES = 20  # that a Hessian may cost, for each strength that it serves
MOST_SERVED = 15  # strengths, by one Hessian
LEAST_SCREENED = 4  # strengths to a halving: between fewer, the likeliest columns change too much


def solve_path(
    design: Design, unit: Penalty, alphas: Floats, new_progress: NewProgress, start: Floats | None = None
) -> Iterator[Fit]:
    """Solve at each strength in turn."""
    if unit.has_free_intercept and np.count_nonzero(design.class_totals) < 2:
        yield from [(_one_class_solution(design, unit), 0)] * len(alphas)
        return
    if isinstance(design, LocalDesign) and design.class_totals.all() and np.count_nonzero(alphas) > 1:
        fits = _quick_path(design, unit, alphas[alphas > 0], new_progress, start)
        while fit := _next_quietly(fits):
            start, alphas = fit[0].coef, alphas[1:]
            yield fit
    trail = None if start is None else Trail(start)
    for alpha in alphas:
        progress, penalty = new_progress(), unit.scaled(alpha)
        solution = solve(design, penalty, progress, None if trail is None else trail.guess(alpha, penalty))
        trail = trail or Trail(solution.coef)
        trail.add(alpha, solution.coef)
        yield solution, progress.n_iter


def _quick_path(
    design: LocalDesign, unit: Penalty, alphas: Floats, new_progress: NewProgress, start: Floats | None
) -> Iterator[Fit]:
    """The fits by a way that shares work among the strengths, or none if no such way would pay."""
    if unit.is_smooth and design.n_margins == 1 and costs.one_pass(design) < 3 * costs.CALL:
        return  # one compiled call fits it
    per_halving = (len(alphas) - 1) / np.log2(alphas[0] / alphas[-1])
    # Sparse columns are often collinear, and then a factor serves few steps.
    budget = HESSIAN_PASSES * (1 if design.is_sparse else np.clip(per_halving, 1, MOST_SERVED))
    is_screened = unit.l1 is not None and per_halving >= LEAST_SCREENED
    plan = explicit_plan(Objective(design, unit), HESSIAN_PASSES if is_screened else budget)
    if plan is None and not is_screened:
        return
    shifted, shift = columns.conditioned(design, unit.scaled(alphas[-1]))
    assert isinstance(shifted, LocalDesign)
    start = rough_fit(design, unit.scaled(alphas[0])) if start is None else start
    problem = shifted, unit, alphas, new_progress, columns.with_intercept_moved(start, shift, 1)
    for solution, n_iter in followed_path(*problem, plan) if plan else screened_path(*problem, budget):
        runaway = None if solution.runaway is None else columns.with_intercept_moved(solution.runaway, shift, -1)
        yield replace(solution, coef=columns.with_intercept_moved(solution.coef, shift, -1), runaway=runaway), n_iter


def _next_quietly(fits: Iterator[Fit]) -> Fit | None:
    """NumPy's error state must not stay changed while a generator is suspended."""
    with np.errstate(all="ignore"):
        return next(fits, None)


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


def entry_strength(design: Design, unit: Penalty, strongest: Solution) -> float:
    """The strength below which `strongest`, the result of `strongest_fit`, is no longer the optimum."""
    if strongest.status is Status.SEPARATED:
        return 0.0
    with np.errstate(all="ignore"):
        design, shift = columns.conditioned(design, unit)
        gradient = design.evaluate(columns.with_intercept_moved(strongest.coef, shift, 1)).gradient[:-1]
    limits, coef = unit.limits(design.n_margins)[:, :-1], strongest.coef[:-1]
    l1, pull = limits[0], outward_pull(gradient, coef, limits[1], limits[2])
    restraint = l1 + unit.l2[:-1] * np.abs(coef)
    return float(np.divide(pull, restraint, out=np.zeros_like(pull), where=restraint > 0).max())
