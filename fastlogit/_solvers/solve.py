"""The way in to the Newton family: it conditions the design, takes a route, and runs the outer loop."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from fastlogit._designs.design import Design, Point
from fastlogit._errors import NamingColumns
from fastlogit._penalties.elastic_net import ElasticNet
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers import conditioning, routes, separation
from fastlogit._solvers.directions.working_set import WorkingSet, widened
from fastlogit._solvers.loop import minimise
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.starts import interior, small
from fastlogit._solvers.starts.start import Start
from fastlogit._solvers.stopping import StoppingRule
from fastlogit._types import Floats, Indices

FEW_ENTRIES = 4  # for each column: with more, a pass costs more than the vectors do
MOST_USED = 0.5  # of the columns, if a copy without the others is to repay its cost


class Solver:
    """Fits of one design, which share their work. Their penalties may differ only in strength, from `weakest` up.

    `point`, for a working set, is its start, already evaluated. Its columns need no conditioning.
    """

    def __init__(self, design: Design, weakest: Penalty, point: Point | None = None) -> None:
        self.given, self.design, self.weakest, self.point, self.is_subset = design, design, weakest, point, bool(point)
        self.shift: Floats | None = None
        self.is_conditioned, self.kept = self.is_subset, Start()
        self.small = small.prepare(design.in_memory, weakest) if design.in_memory else None
        self._last_coef = point.coef if point else None  # what the caller has of `point`'s coefficients

    def solve(self, penalty: Penalty, progress: Progress, start: Floats | None = None) -> Solution:
        """Minimise the design's loss plus the penalty. `start` is left as it is, and dropped if it is poor."""
        found: Solution | Floats | None = start
        if self.small and self.given.in_memory and not progress.watch:
            found = small.solve(self.small, self.given.in_memory, penalty, progress, start)
        if not isinstance(found, Solution):
            with np.errstate(all="ignore"):
                try:
                    found = self._solve_in_general(penalty, progress, found)
                except OverflowError as error:
                    if hasattr(error, "__notes__"):  # a stream has noted it as its source's own
                        raise
                    conditioning.check_range(self.given, penalty)
                    raise ValueError("The fit overflows float64. Rescale X, the weights or the offset.") from None
        found.coef = self.given.loss.canonical(found.coef, penalty.unrestrained, self.given.class_totals)
        if found.status is Status.CONVERGED and conditioning.is_swamped(found.coef, self.shift):
            found.status, found.lower_bound = Status.STALLED, -np.inf
        if self.given.roughness > 1 and progress.wants_proof:  # the proof assumes float64
            found.lower_bound = -np.inf
            progress.work.note("a duality gap in float32, which is no proof")
        if found.ray is not None:
            found.culprits = partial(culprits, self.given, penalty, found.ray, found.status)
        return found

    def _condition(self) -> None:
        if not self.is_conditioned:
            self.is_conditioned, (self.design, self.shift) = True, conditioning.conditioned(self.given, self.weakest)

    def _start(self, penalty: Penalty, progress: Progress, coef: Floats | None) -> Start | Solution:
        route = None if self.is_subset or progress.watch else routes.start_for(self.given, penalty, coef is not None)
        if route is None or route.needs_conditioning:
            if self.kept.moments is None:
                self._condition()
            coef = None if coef is None else conditioning.with_intercept_moved(coef, self.shift, 1)
        if route is None:
            if coef is not None and penalty.is_smooth:
                coef = self.design.loss.identified(coef.copy())
            return replace(self.kept, coef=coef, lower_bound=-np.inf)
        start = route.start(
            self.design.in_memory or self.design, penalty, progress, solve, *([] if coef is None else [coef])
        )
        if isinstance(start, Solution):
            start.coef = conditioning.with_intercept_moved(start.coef, self.shift, -1)
        elif start.moments is None and not self.is_conditioned:
            self._condition()
            start.coef = None if start.coef is None else conditioning.with_intercept_moved(start.coef, self.shift, 1)
        return start

    def _solve_in_general(self, penalty: Penalty, progress: Progress, coef: Floats | None) -> Solution:
        was_last = coef is not None and self._last_coef is not None and np.array_equal(coef, self._last_coef)
        start = self._start(penalty, progress, coef)
        is_evaluated = was_last and not progress.n_iter
        if isinstance(start, Solution):
            return start
        objective = Objective(self.design, penalty, progress.work, start.moments)
        direction = start.direction or routes.direction_for(
            self.design, penalty, progress, None if self.is_subset else _solve_subset
        )
        if start.direction is None or start.direction is self.kept.direction:
            direction.restart(objective, progress.target)
        at = (
            objective.of(self.point)
            if self.point and is_evaluated
            else objective.start_at(start.coef, direction.plan)[0]
        )
        self.point = None
        rule = StoppingRule(objective, progress, start.lower_bound)
        if start.is_near:
            rule.try_gradient(at)

        def watch(at: Iterate) -> None:
            if progress.watch:
                progress.watch(conditioning.with_intercept_moved(at.coef.copy(), self.shift, -1))

        rule.is_too_slow = None if isinstance(direction, WorkingSet) else interior.patience(objective, progress)
        solution, at = minimise(objective, direction, at, progress, rule, watch)
        local = self.design.in_memory if solution.status is Status.STALLED and rule.is_too_slow else None
        if local and interior.iteration_cost(local, penalty) < np.inf:
            found = interior.start(local, penalty, progress, solution)
            rule, at = StoppingRule(objective, progress, found.lower_bound), objective.start_at(found.coef)[0]
            direction.restart(objective, progress.target)
            solution, at = minimise(objective, direction, at, progress, rule, watch)
        is_reusable = start.is_reusable and not isinstance(direction, WorkingSet)
        self.kept, self.point = (
            replace(start, direction=direction if is_reusable else None, is_reusable=True, is_near=False),
            at.point,
        )
        if solution.ray is not None:
            solution.ray = conditioning.with_intercept_moved(solution.ray, self.shift, -1)
        solution.coef = self._last_coef = conditioning.with_intercept_moved(solution.coef.copy(), self.shift, -1)
        return solution


def solve(design: Design, penalty: Penalty, progress: Progress, start: Floats | None = None) -> Solution:
    if progress.watch or (used := _used_columns(design, penalty)) is None:
        return Solver(design, penalty).solve(penalty, progress, start)
    penalty, start = penalty.columns(used), None if start is None else start[np.append(used, -1)]
    with NamingColumns(lambda: used):
        return widened(Solver(design.columns(used), penalty).solve(penalty, progress, start), used, design.n_columns)


def _used_columns(design: Design, penalty: Penalty) -> Indices | None:
    """Those that hold entries, if most hold none, as with hashed words. The others' coefficients are zero."""
    local = design.in_memory
    if not (local and local.is_sparse and penalty.kernel and local.n_entries < FEW_ENTRIES * local.n_columns):
        return None
    # A bound may keep an empty column from zero.
    is_used = np.logical_or.reduce(penalty.feasible(np.zeros((local.n_columns + 1, 1)))[:-1], axis=1)
    is_used[local.storage.to_array().indices] = True
    return np.flatnonzero(is_used) if 0 < np.count_nonzero(is_used) < MOST_USED * local.n_columns else None


def _solve_subset(design: Design, penalty: Penalty, progress: Progress, point: Point) -> Solution:
    return Solver(design, penalty, point).solve(penalty, progress, point.coef)


def null_loss(design: Design, fit_intercept: bool) -> float:
    """The least loss of the intercepts and the offset alone."""
    if fit_intercept and not design.has_offset:
        return design.loss.null_value(design.class_totals)
    return solve(design.columns(np.arange(0)), ElasticNet.none(0, fit_intercept), Progress(0.0)).loss


def culprits(design: Design, penalty: Penalty, ray: Floats, status: Status) -> Indices:
    """Once every row is on its own side, any column may join the ray. Find how few of its strongest are enough."""
    ranked = separation.strongest_columns(design, penalty, ray)
    too_few, enough = 0, len(ranked)
    while status is Status.SEPARATED and enough - too_few > 1:
        count = min(2 * too_few + 1, (too_few + enough) // 2)
        columns = np.sort(ranked[:count])
        fit = solve(design.columns(columns), penalty.columns(columns), Progress(wants_proof=False))
        too_few, enough = (too_few, count) if fit.status is Status.SEPARATED else (count, enough)
    return ranked[:enough]
