"""The way in to Newton's method: any start that suits, and then one compiled call."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fastlogit import _native, _routes, _starts
from fastlogit._cached import cached_property
from fastlogit._designs.adapted import Adapted
from fastlogit._designs.design import Design
from fastlogit._errors import NamingColumns
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress, Solution, Status
from fastlogit._solvers import separation
from fastlogit._types import Floats, Indices

MOST_USED = 0.5  # entries for each column, if a copy without the empty columns is to repay its cost


class Solver:
    """Fits of one design, which share their work. Their penalties may differ only in strength, from the problem's up.

    `n_fits` is about how many will share a model of the Hessian.
    """

    def __init__(self, problem: Problem, n_fits: float = 1) -> None:
        self.problem = problem = _routes.joined(problem).compressed()
        self.design, self.n_fits = problem.design, n_fits
        self.method: _native.Method | None = None

    def solve(self, penalty: Penalty, progress: _native.Progress, start: Floats | None = None) -> Solution:
        """`start` is left as it is, and dropped if it is poor."""
        design, found = self.design, None
        if start is None and not progress.watch:
            found = _routes.start_for(self.problem.under(penalty), progress, solve)
        if found is None or found.status is not Status.CONVERGED:
            found = self._minimise(penalty, progress, found.coef if found else start, found)
        if design.n_margins > 1:
            found.coef = design.loss.canonical(found.coef, penalty.unrestrained, design.class_totals)
        if design.roughness > 1 and progress.proof_target < math.inf:  # the proof assumes float64
            found.lower_bound = -np.inf
            progress.note("a duality gap in float32, which is no proof")
        if found.ray is not None:
            found.culprits = partial(culprits, design, penalty, found.ray, found.status)
        return found

    @cached_property
    def _null_value(self) -> float:
        return self.design.loss.null_value(self.design.class_totals)

    def _minimise(
        self, penalty: Penalty, progress: _native.Progress, guess: Floats | None, known: Solution | None
    ) -> Solution:
        if self.method is None:
            is_started = known is not None or (guess is not None and _starts.is_tall(self.design))
            self.problem, self.method = _routes.method_for(self.problem, progress, is_started)
            self.null_coef = self.problem.null_coef()
        self.method.expect(self.n_fits)
        problem, design, watch = self.problem.under(penalty), self.design, progress.watch
        null_value = -math.inf if guess is None or design.has_offset else self._null_value
        if watch and problem.shift is not None:
            progress.watch = lambda coef: watch(problem.outward(coef))
        status, coef, loss, value, lower_bound, ray = self.method.solve(
            penalty.kernel(design.n_margins),
            progress,
            None if guess is None else np.ascontiguousarray(problem.inward(guess)),
            self.null_coef,
            null_value,
            problem.is_conditioned,
            known.lower_bound if known else -math.inf,
        )
        if status is Status.UNCONDITIONED:
            self.problem, self.method = self.problem.conditioned(), None
            return self._minimise(penalty, progress, guess, known)
        if status is Status.OVERFLOWED:
            raise ValueError("The fit overflows float64. Rescale X, the weights or the offset.")
        self.problem.is_conditioned = True
        if status is Status.CONVERGED and problem.is_swamped(coef):
            status, lower_bound = Status.STALLED, -math.inf
        return Solution(
            problem.outward(coef), loss, status, value, lower_bound, ray if ray is None else problem.outward(ray)
        )


def solve(problem: Problem, progress: _native.Progress, start: Floats | None = None) -> Solution:
    design, penalty = problem.design, problem.penalty
    if not design.is_sparse or progress.watch or (used := _used_columns(design, penalty)) is None:
        return Solver(problem).solve(penalty, progress, start)
    penalty, start = penalty.columns(used), None if start is None else start[np.append(used, -1)]
    with NamingColumns(lambda: used):
        found = Solver(Problem(design.columns(used), penalty)).solve(penalty, progress, start)
    return widened(found, used, design.n_columns)


def descend(
    target: Adapted,
    progress: _native.Progress,
    start: Floats,
    fit_intercept: bool,
    invert: Callable[[], Callable[[Floats], Floats]],
    is_exact: bool,
    ray: Floats | None = None,
    may_expand: bool = True,
) -> Solution:
    """Without a penalty, by a model of the Hessian that `invert` supplies afresh at each of the target's points.

    Only an exact one is watched for separation, and so the target of any other need not be convex.
    """
    model = _native.AdaptedModel(lambda *_: invert(), "the information", 0, is_exact)
    method = _native.Newton(_native.Adapter(target), _native.Smooth(model))
    method.may_separate = method.takes_last_step = is_exact
    method.may_expand = may_expand and not target.design.is_noisy
    penalty = Penalty.none(target.n_columns, fit_intercept).kernel(target.n_margins)
    start = np.ascontiguousarray(start)
    status, coef, loss, value, bound, ray = method.solve(penalty, progress, None, start, 0, True, -math.inf, ray)
    return Solution(coef, loss, Status.STALLED if status is Status.OVERFLOWED else status, value, bound, ray)


def _used_columns(design: Design, penalty: Penalty) -> Indices | None:
    """Those that hold entries, if most hold none, as with hashed words. The others' coefficients are zero."""
    if not (design.n_entries < MOST_USED * design.n_columns and design.in_memory):
        return None
    if penalty.groups is not None or penalty.bounds is not None:
        return None
    is_used = np.zeros(design.n_columns, bool)
    is_used[design.in_memory.storage.to_array().indices] = True
    return np.flatnonzero(is_used) if is_used.any() else None


def widened_coef(coef: Floats, columns: Indices, n_columns: int) -> Floats:
    full = np.zeros((n_columns + 1, coef.shape[1]))
    full[columns], full[-1] = coef[:-1], coef[-1]
    return full


def widened(solution: Solution, columns: Indices, n_columns: int) -> Solution:
    widen = partial(widened_coef, columns=columns, n_columns=n_columns)
    ray, culprits = None if solution.ray is None else widen(solution.ray), solution.culprits
    return replace(solution, coef=widen(solution.coef), ray=ray, culprits=culprits and (lambda: columns[culprits()]))


def null_loss(design: Design, fit_intercept: bool) -> float:
    """The least loss of the intercepts and the offset alone."""
    if fit_intercept and not design.has_offset:
        return design.loss.null_value(design.class_totals)
    return solve(Problem(design.columns(np.arange(0)), Penalty.none(0, fit_intercept)), Progress(0.0)).loss


def culprits(design: Design, penalty: Penalty, ray: Floats, status: _native.Status) -> Indices:
    """Once every row is on its own side, any column may join the ray. Find how few of its strongest are enough."""
    ranked = separation.strongest_columns(design, penalty, ray)
    too_few, enough = 0, len(ranked)
    while status is Status.SEPARATED and enough - too_few > 1:
        count = min(2 * too_few + 1, (too_few + enough) // 2)
        columns = np.sort(ranked[:count])
        fit = solve(Problem(design.columns(columns), penalty.columns(columns)), Progress(wants_proof=False))
        too_few, enough = (too_few, count) if fit.status is Status.SEPARATED else (count, enough)
    return ranked[:enough]
