"""The one entry to the Newton family: it prepares the design, finds a start and picks the method."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastlogit import _native, _threads
from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._solvers import columns, row_space, starts
from fastlogit._solvers.curvature import Ladder
from fastlogit._solvers.dual import dual_ascent
from fastlogit._solvers.factors import Factor, without_common_part
from fastlogit._solvers.newton import Newton
from fastlogit._solvers.objective import Objective, least_loss
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.proximal import working_set_newton
from fastlogit._types import Floats

SMALL_WORK = 6_000_000  # rows x padded columns²: up to here, one compiled call beats the general solver
SAMPLE_WORK = 25_000_000  # for a rough fit it does so further, as it then takes only a few steps
MOST_SMALL_STEPS = 30
ABSENT_MARGIN = -1000.0  # the intercept of a class that has no rows
SAMPLE_TOL = 0.01
DUAL_WIDTH = 1 / 3  # columns for each row: with fewer, the rows overlap too much to be solved one by one


def solve(design: Design, penalty: Penalty, progress: Progress, start: Floats | None = None) -> Solution:
    """Minimise the design's loss plus the penalty. `start` is left as it is, and dropped if it is poor."""
    if solution := _solve_small(design, penalty, progress, start):
        return solution
    with np.errstate(all="ignore"), _threads.serial_blas():
        try:
            if design.n_margins > 1 and penalty.has_free_intercept and not design.class_totals.all():
                return _solve_without_absent_classes(design, penalty, progress, start)
            return _solve_general(design, penalty, progress, start)
        except OverflowError:
            columns.check_range(design, penalty)
            raise ValueError("The fit overflows float64. Rescale X, the weights or the offset.") from None


def _solve_small(
    design: Design, penalty: Penalty, progress: Progress, start: Floats | None, most_work: int = SMALL_WORK
) -> Solution | None:
    if design.n_margins > 1 or not penalty.is_smooth or not isinstance(design, LocalDesign):
        return None
    if (design.n_rows + design.n_columns) * (design.n_columns + 12) ** 2 > most_work or not design.n_columns:
        return None
    coef = np.zeros((design.n_columns + 1, 1)) if start is None else penalty.feasible(start)
    history = np.empty((min(progress.max_iter - progress.n_iter, MOST_SMALL_STEPS), 4))
    n_steps = _native.small_newton(
        design.matrix,
        design.y,
        design.weights,
        None if design.offset is None else design.offset[0],
        penalty.l2[:, 0],
        coef[: design.n_columns + penalty.fit_intercept, 0],
        max(progress.target, 1e-20),
        0.0 if penalty.l2[0, 0] else least_loss(design, penalty),
        history,
    )
    loss = 0.0
    for objective, gap, clock, loss in history[:n_steps].tolist():  # noqa: B007
        progress.n_iter += 1
        progress.record(objective, gap, clock)
    return Solution(coef, loss, Status.CONVERGED) if n_steps else None


def _solve_general(design: Design, penalty: Penalty, progress: Progress, start: Floats | None) -> Solution:
    if start is not None and design.n_margins > 1 and penalty.is_smooth:
        start = without_common_part(start.copy())
    if start is None and penalty.is_smooth:
        if isinstance(found := _solve_wide(design, penalty, progress), Solution):
            return found
        start = found
    sample = starts.stratified_sample(design) if start is None and penalty.is_smooth else None
    if sample is not None and sample.class_totals.all() and columns.are_ordinary(sample.moments, penalty):
        # The sample's moments spare a pass over all rows.
        shift, objective = None, Objective(design, penalty, sample.moments)
        start, factor = _fit_sample(sample, penalty)
    else:
        design, shift = columns.conditioned(design, penalty)
        objective, factor = Objective(design, penalty, design.moments), None
        if start is not None:
            start = columns.with_intercept_moved(start, shift, 1)
    del sample
    at, taken = starts.best_start(objective, start)
    if penalty.is_smooth:
        solution = Newton(objective, at, progress).run(factor if taken else None)
    else:
        solution = working_set_newton(objective, at, progress)
    if design.n_margins > 1:
        solution.coef = symmetric(solution.coef, penalty)
    if solution.runaway is not None:
        solution.runaway = columns.with_intercept_moved(solution.runaway, shift, -1)
    return replace(solution, coef=columns.with_intercept_moved(solution.coef, shift, -1))


def _solve_wide(design: Design, penalty: Penalty, progress: Progress) -> Solution | Floats | None:
    """The solution or a start, by a method that works on the rows, if there are few enough for one to pay."""
    if not isinstance(design, LocalDesign):
        return None
    if row_space.suits(design, penalty):
        tight = Progress(0.1 * progress.tol)
        return row_space.start(design, penalty, lambda square, unit: solve(square, unit, tight).coef)
    is_wide = design.is_sparse and design.n_columns >= DUAL_WIDTH * design.n_rows
    if is_wide and not Ladder(Objective(design, penalty)).starts_whole():
        return dual_ascent(design, penalty, progress)
    return None


def _fit_sample(sample: LocalDesign, penalty: Penalty) -> tuple[Floats | None, Factor | None]:
    """The sample's optimum, and its Hessian there."""
    objective = Objective(sample, penalty, sample.moments)
    progress = Progress(SAMPLE_TOL, max_iter=15)
    compiled = _solve_small(sample, penalty, progress, None, SAMPLE_WORK)
    newton = Newton(objective, starts.best_start(objective, compiled.coef if compiled else None)[0], progress)
    if not compiled and newton.run().status is not Status.CONVERGED:
        return None, None
    newton.ladder.use_all_rows()
    model = newton.ladder.build(newton.at)
    return newton.at.coef, model.factor if model.is_whole else None


def symmetric(coef: Floats, penalty: Penalty) -> Floats:
    """Where nothing decides the part that all classes share, make it zero, as scikit-learn does."""
    free = np.append(penalty.unpenalised, penalty.has_free_intercept)
    if penalty.bounds is not None:
        free &= np.isinf(penalty.bounds).all(axis=(0, 2))
    return coef - free[:, None] * coef.mean(axis=1, keepdims=True)


def _solve_without_absent_classes(
    design: Design, penalty: Penalty, progress: Progress, start: Floats | None
) -> Solution:
    """A class without weight has probability zero, which its intercept would only approach."""
    present = design.class_totals > 0
    if not penalty.is_smooth:
        lower, upper = penalty.limits(design.n_margins)[1:]
        lower[-1, ~present] = upper[-1, ~present] = ABSENT_MARGIN
        return _solve_general(design, replace(penalty, bounds=(lower, upper)), progress, start)
    coef = np.zeros((design.n_columns + 1, design.n_margins))
    coef[-1] = ABSENT_MARGIN
    if present.sum() > 2:
        solution = solve(design.classes(present), penalty, progress, None if start is None else start[:, present])
        coef[:, present] = solution.coef
    else:
        # Two classes share one margin, the difference of theirs, and each takes half of it.
        solution = solve(design.classes(present), penalty.scaled(0.5), progress)
        coef[:, present] = solution.coef * [-0.5, 0.5]
    return Solution(coef, solution.loss, solution.status)
