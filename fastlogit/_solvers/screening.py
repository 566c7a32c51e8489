"""An L1 path of a design in memory, on three nested sets of columns.

Each strength is solved on a working set, whose Hessian serves several strengths, and checked against a pool of the
likeliest other columns. One pass over X then checks the optimality conditions of many strengths for all the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fastlogit import _native, _threads
from fastlogit._designs import prediction
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage
from fastlogit._solvers.objective import Objective
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.reused import ReusedHessian
from fastlogit._solvers.solve import solve
from fastlogit._solvers.trail import Fit, Trail
from fastlogit._types import Floats, Indices

MOST_UNCHECKED = 16  # strengths
MOST_RESIDUALS = 1 << 22  # that wait for one check
LEAST_POOL, POOL_PER_ACTIVE = 400, 2.5
LEAST_SPARE, SPARE_PER_ACTIVE = 20, 0.12  # the working set's columns that are not yet in use
SLICE_COLUMNS = 600
WHOLE_SHARE = 0.6  # a subset larger than this is not worth its copy


@dataclass
class Subset:
    """Some columns of a parent design."""

    columns: Indices
    design: LocalDesign
    unit: Penalty
    is_whole: bool

    @classmethod
    def likeliest(cls, design: LocalDesign, unit: Penalty, pulls: Floats, n_spare: float) -> Subset:
        """The columns whose pull is infinite, and the `n_spare` that pull hardest after them."""
        size = int(np.count_nonzero(pulls == np.inf) + n_spare)
        if size > WHOLE_SHARE * design.n_columns:
            return cls(np.arange(design.n_columns), design, unit, True)
        columns = np.sort(np.argpartition(pulls, -size)[-size:])
        part = design.columns(columns)
        assert isinstance(part, LocalDesign)
        return cls(columns, part, unit.columns(columns), False)

    def __post_init__(self) -> None:
        self.rows = np.append(self.columns, -1)

    def widened(self, coef: Floats, n_columns: int) -> Floats:
        full = np.zeros((n_columns + 1, coef.shape[1]))
        full[self.rows] = coef
        return full

    def misses(self, pulls: Floats, alpha: float) -> bool:
        """Whether a column outside would leave zero at this strength."""
        leaving = pulls > alpha
        leaving[self.columns] = False
        return bool(leaving.any())


def _pulls(gradient: Floats, coef: Floats, unit: Penalty) -> Floats:
    """For each column, the strength below which this gradient moves it from zero; infinite if it is in use."""
    assert unit.l1 is not None
    pull = np.abs(gradient)
    if unit.bounds is not None:
        pull = np.maximum(-gradient * (unit.bounds[1] > 0), gradient * (unit.bounds[0] < 0))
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

    def __init__(self, design: LocalDesign, unit: Penalty, pulls: Floats, trail: Trail) -> None:
        self.design, self.unit, self.pulls, self.trail = design, unit, pulls, trail
        self.working: Subset | None = None
        self.hessian: ReusedHessian | None = None

    def fit(self, alpha: float, progress: Progress) -> tuple[Solution, Floats | None]:
        """The solution, and its residuals if they have been computed."""
        penalty = self.unit.scaled(alpha)
        coef = self.trail.guess(alpha, penalty)
        solution, residuals = self._fit_working_set(alpha, coef, progress)
        if solution is None:
            progress.n_iter, self.hessian = 0, None
            solution = solve(self.design, penalty, progress, coef)
            self.pulls = _pulls(self.design.evaluate(solution.coef).gradient, solution.coef, self.unit)
        self.trail.add(alpha, solution.coef)
        return solution, residuals

    def _fit_working_set(self, alpha: float, coef: Floats, progress: Progress) -> tuple[Solution | None, Floats | None]:
        while progress.next_iteration():
            if self.working is None or self.hessian is None or self.hessian.is_stale:
                self._choose(alpha)
            working, hessian = self.working, self.hessian
            assert working is not None
            if (
                hessian is None
                or (found := hessian.solve(working.unit.scaled(alpha), coef[working.rows], progress)) is None
            ):
                break
            coef = working.widened(found.coef, self.design.n_columns)
            solution = Solution(coef, found.point.loss, Status.CONVERGED)
            if working.is_whole:
                return solution, None
            residuals = _residuals(working.design, found.coef)
            self.pulls = _pulls(_gradients(self.design, residuals), coef, self.unit)
            if not working.misses(self.pulls, alpha):
                return solution, residuals
            self.hessian = None
            if progress.n_iter > 1:
                self.pulls[working.columns] = np.inf  # so that the set cannot cycle
        return None, None

    def _choose(self, alpha: float) -> None:
        n_active, n_pulling = int((self.pulls == np.inf).sum()), int((self.pulls > alpha).sum())
        n_spare = LEAST_SPARE + SPARE_PER_ACTIVE * n_active
        n_spare = max(n_spare, min(n_pulling - n_active, 4 * n_spare))
        if self.working is None or not self.working.is_whole:
            self.working = Subset.likeliest(self.design, self.unit, self.pulls, n_spare)
        design = self.working.design
        self.hessian = ReusedHessian.if_affordable(Objective(design, self.working.unit, design.moments))


def screened_path(
    design: LocalDesign, unit: Penalty, alphas: Floats, tol: float, max_iter: int, start: Floats
) -> Iterator[Fit]:
    """`alphas` are positive and fall. The design's columns must be conditioned."""
    trail, n_done, stride = Trail(start), 0, MOST_UNCHECKED
    most = min(MOST_UNCHECKED, max(1, MOST_RESIDUALS // (max(design.n_rows, design.n_columns) * design.n_margins)))
    pulls, n_failures = _pulls(design.evaluate(start).gradient, start, unit), 0
    while n_done < len(alphas):
        n_spare = (LEAST_POOL + POOL_PER_ACTIVE * np.count_nonzero(pulls == np.inf)) * 2**n_failures
        subset = Subset.likeliest(design, unit, pulls, n_spare)
        pool = _Pool(subset.design, subset.unit, pulls[subset.columns], trail.of_rows(subset.rows))
        if subset.is_whole:
            for alpha in alphas[n_done:]:
                progress = Progress(tol, max_iter)
                yield pool.fit(alpha, progress)[0], progress.n_iter
            return
        batch, fits, residuals = _batch(alphas[n_done:], min(stride, most)), [], []
        for alpha in batch:
            progress = Progress(tol, max_iter)
            solution, known = pool.fit(alpha, progress)
            fits.append((solution, progress.n_iter))
            residuals.append(_residuals(subset.design, solution.coef) if known is None else known)
        gradients = np.hsplit(_gradients(design, np.vstack(residuals)), len(batch))
        n_failures, stride = n_failures + 1, 2 * stride
        for n_good, (alpha, (solution, n_iter), gradient) in enumerate(zip(batch, fits, gradients, strict=True)):
            coef = subset.widened(solution.coef, design.n_columns)
            here = _pulls(gradient, coef, unit)
            if solution.status is Status.CONVERGED and subset.misses(here, alpha):
                pulls, stride = np.maximum(pulls, here), max(n_good, 1)
                break
            runaway = None if solution.runaway is None else subset.widened(solution.runaway, design.n_columns)
            trail.add(alpha, coef)
            pulls, n_done, n_failures = here, n_done + 1, 0
            yield replace(solution, coef=coef, runaway=runaway), n_iter
        stride = min(stride, most)


def _batch(alphas: Floats, most: int) -> Floats:
    """The next strengths, for as long as the first one's likeliest columns may be expected to stay so."""
    return alphas[: min(most, np.count_nonzero(alphas >= 0.45 * alphas[0]))]
