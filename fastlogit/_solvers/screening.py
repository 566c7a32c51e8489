"""An L1 path of a design in memory, on three nested sets of columns.

Each strength is solved on a working set, whose Hessian serves several strengths, and checked against a pool of the
likeliest other columns. One pass over X then checks the optimality conditions of many strengths for all the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from fastlogit import _native, _threads
from fastlogit._designs import prediction
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage
from fastlogit._solvers.following import Team
from fastlogit._solvers.objective import Objective
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import Solution, Status
from fastlogit._solvers.quadratic import explicit_plan
from fastlogit._solvers.solve import solve
from fastlogit._solvers.trail import Fit, NewProgress, Trail
from fastlogit._types import Floats, Indices

MOST_UNCHECKED = 16  # strengths
MOST_RESIDUALS = 1 << 22  # that wait for one check
LEAST_POOL, POOL_PER_ACTIVE = 400, 2.5
LEAST_SPARE, SPARE_PER_ACTIVE = 20, 0.12  # the working set's columns that are not yet in use
STALE_STEPS = 3  # a strength that takes so many has outgrown its working set and Hessian
NEARBY = 0.45  # of a strength: down to there, its likeliest columns may be expected to stay so
SLICE_COLUMNS = 600
WHOLE_SHARE = 0.6  # a subset larger than this is not worth its copy


@dataclass
class Subset:
    """Some columns of a parent design."""

    columns: Indices
    design: LocalDesign
    unit: Penalty

    @classmethod
    def likeliest(cls, design: LocalDesign, unit: Penalty, pulls: Floats, n_spare: float) -> Subset:
        """The columns whose pull is infinite, and the `n_spare` that pull hardest after them."""
        size = int(np.count_nonzero(pulls == np.inf) + n_spare)
        if size > WHOLE_SHARE * design.n_columns:
            return cls(np.arange(design.n_columns), design, unit)
        columns = np.sort(np.argpartition(pulls, -size)[-size:])
        part = design.columns(columns)
        assert isinstance(part, LocalDesign)
        return cls(columns, part, unit.columns(columns))

    def __post_init__(self) -> None:
        self.rows = np.append(self.columns, -1)

    def widened(self, coef: Floats, n_columns: int) -> Floats:
        full = np.zeros((n_columns + 1, coef.shape[1]))
        full[self.rows] = coef
        return full

    def widened_solution(self, solution: Solution, n_columns: int) -> Solution:
        runaway = None if solution.runaway is None else self.widened(solution.runaway, n_columns)
        return replace(solution, coef=self.widened(solution.coef, n_columns), runaway=runaway)

    def misses(self, pulls: Floats, alpha: float) -> bool:
        """Whether a column outside would leave zero at this strength."""
        leaving = pulls > alpha
        leaving[self.columns] = False
        return bool(leaving.any())


def outward_pull(gradient: Floats, coef: Floats, lower: Floats, upper: Floats) -> Floats:
    """How hard the loss pulls each coefficient away from zero, in the directions that its bounds leave open."""
    return np.maximum(-gradient * ((coef >= 0) & (coef < upper)), gradient * ((coef <= 0) & (coef > lower)))


def _pulls(gradient: Floats, coef: Floats, unit: Penalty) -> Floats:
    """For each column, the strength below which this gradient moves it from zero; infinite if it is in use."""
    assert unit.l1 is not None
    pull = np.abs(gradient) if unit.bounds is None else outward_pull(gradient, coef, *unit.bounds)
    return np.where((coef != 0) | (unit.l1 == 0), np.inf, pull / unit.l1)[:-1].max(axis=1)


def _residuals(design: LocalDesign, coef: Floats) -> Floats:
    """The loss's derivatives by the margins, with a row for each margin."""
    chances = prediction.predict(design.storage, coef, prediction.Output.PROBABILITIES, design.offset).T
    if design.n_margins == 1:
        residuals = (chances[1] * (1 - design.y) - chances[0] * design.y)[None]
    else:
        residuals = np.ascontiguousarray(chances - (design.y == np.arange(design.n_margins)[:, None]))
    return residuals if design.weights is None else residuals * design.weights


def _gradients(design: LocalDesign, residuals: Floats) -> Floats:
    """`design.transposed_product`. Wide, dense X is split by columns, so that the sums stay in cache."""
    storage, n_parts = design.storage, _threads.count_parts(design.n_columns // SLICE_COLUMNS, design.n_entries)
    if n_parts == 1 or not isinstance(storage, DenseStorage):
        return design.transposed_product(residuals)

    def of_slice(start: int, stop: int) -> Floats:
        total = np.zeros((len(residuals), stop - start + 1))
        _native.transposed_product(
            _native.Dense(storage.array[:, start:stop]), residuals, total.ravel(), 0, design.n_rows
        )
        return total[:, :-1].T

    return np.vstack([*_threads.over_rows(of_slice, design.n_columns, n_parts), residuals.sum(axis=1)])


class _Pool:
    """Solves strength after strength on one design, with a working set that follows the solutions."""

    def __init__(self, design: LocalDesign, unit: Penalty, pulls: Floats, trail: Trail, budget: float) -> None:
        self.design, self.unit, self.pulls, self.trail, self.budget = design, unit, pulls, trail, budget
        self.working: Subset
        self.team: Team | None = None

    def fit(self, alpha: float, new_progress: NewProgress) -> tuple[Fit, Floats]:
        """The fit and its residuals."""
        penalty = self.unit.scaled(alpha)
        coef = self.trail.guess(alpha, penalty)
        for n_misses in count():
            if team := self._team_at(coef, alpha):
                ((solution, n_iter),) = team.fit([self.working.unit.scaled(alpha)], new_progress)
                residuals = _residuals(self.working.design, solution.coef)
                solution = self.working.widened_solution(solution, self.design.n_columns)
            else:
                solution = solve(self.design, penalty, progress := new_progress(), coef)
                residuals, n_iter = _residuals(self.design, solution.coef), progress.n_iter
            coef = solution.coef
            self.pulls = _pulls(_gradients(self.design, residuals), coef, self.unit)
            if not team or solution.status is not Status.CONVERGED or not self.working.misses(self.pulls, alpha):
                break
            self.team = None
            if n_misses:
                self.pulls[self.working.columns] = np.inf  # so that the set cannot cycle
        self.trail.add(alpha, coef)
        return (solution, n_iter), residuals

    def _team_at(self, coef: Floats, alpha: float) -> Team | None:
        """The last working set's team if it still serves, or else a new one's; None if its Hessian is too dear."""
        if self.team and self.team.n_steps < STALE_STEPS:
            self.team.followers[0].jump(coef[self.working.rows])
            return self.team
        n_active, n_pulling = int((self.pulls == np.inf).sum()), int((self.pulls > alpha).sum())
        n_spare = LEAST_SPARE + SPARE_PER_ACTIVE * n_active
        n_spare = max(n_spare, min(n_pulling - n_active, 4 * n_spare))
        self.working = working = Subset.likeliest(self.design, self.unit, self.pulls, n_spare)
        plan = explicit_plan(Objective(working.design, working.unit), self.budget)
        self.team = Team(working.design, [working.design], coef[working.rows], plan) if plan else None
        return self.team


def screened_path(
    design: LocalDesign, unit: Penalty, alphas: Floats, new_progress: NewProgress, start: Floats, budget: float
) -> Iterator[Fit]:
    """`alphas` are positive and fall. The design's columns must be conditioned. A Hessian may cost `budget` passes."""
    most = min(MOST_UNCHECKED, max(1, MOST_RESIDUALS // (max(design.n_rows, design.n_columns) * design.n_margins)))
    trail, pulls = Trail(start), _pulls(design.evaluate(start).gradient, start, unit)
    stride, n_failures = most, 0
    while len(alphas):
        n_spare = (LEAST_POOL + POOL_PER_ACTIVE * np.count_nonzero(pulls == np.inf)) * 2**n_failures
        subset = Subset.likeliest(design, unit, pulls, n_spare)
        pool = _Pool(subset.design, subset.unit, pulls[subset.columns], trail.of_rows(subset.rows), budget)
        if subset.design is design:
            yield from (pool.fit(alpha, new_progress)[0] for alpha in alphas)
            return
        batch = alphas[: min(stride, np.count_nonzero(alphas >= NEARBY * alphas[0]))]
        fits, residuals = zip(*(pool.fit(alpha, new_progress) for alpha in batch), strict=True)
        gradients = np.hsplit(_gradients(design, np.vstack(residuals)), len(batch))
        n_failures, stride = n_failures + 1, min(2 * stride, most)
        for n_good, (alpha, (solution, n_iter), gradient) in enumerate(zip(batch, fits, gradients, strict=True)):
            solution = subset.widened_solution(solution, design.n_columns)
            here = _pulls(gradient, solution.coef, unit)
            if solution.status is Status.CONVERGED and subset.misses(here, alpha):
                pulls, stride = np.maximum(pulls, here), max(n_good, 1)
                break
            trail.add(alpha, solution.coef)
            pulls, alphas, n_failures = here, alphas[1:], 0
            yield solution, n_iter
