"""A start for X on a device: the fit of a sample if X is tall, and then that of all rows in float32."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from fastlogit._designs.design import Design
from fastlogit._designs.device.design import DeviceDesign
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers import costs
from fastlogit._solvers.directions.smooth import SmoothNewton
from fastlogit._solvers.hessians.device import DeviceChoice
from fastlogit._solvers.loop import minimise
from fastlogit._solvers.objective import Objective
from fastlogit._solvers.progress import Progress, Status
from fastlogit._solvers.starts.start import Solve, Start

SHARE, LEAST_ROWS_PER_COLUMN = 1 / 16, 20  # of the sample, and in each of its classes
SAMPLE_TOL, SINGLE_TOL = 0.01, 1e-4  # float32 shows no smaller gap
LEAST_MARGINS = 6  # for fewer, rounding a float64 X costs more than it saves


def suits(design: Design, penalty: Penalty) -> bool:
    return bool(design.on_device) and design.roughness == 1 and costs.one_pass(design) > 1.1 * design.reading_cost


def start(design: DeviceDesign, penalty: Penalty, progress: Progress, solve: Solve) -> Start:
    squares = design.moments.squares / design.moments.total
    is_in_range = ((squares < 1e20) & ((squares > 1e-20) | (squares == 0))).all() and 1e-10 < design.least_weight < 1e10
    if not (is_in_range and design.device.has_true_single):
        return Start()
    rough, found = design.in_single_precision(), Start()
    with suppress(OverflowError):
        if SHARE * design.n_rows / design.n_classes >= LEAST_ROWS_PER_COLUMN * design.n_columns:
            sample = rough.sample(int(SHARE * design.n_rows))
            sample.moments = design.moments
            fit = solve(sample, penalty, Progress(SAMPLE_TOL, max_iter=15, wants_proof=False))
            if fit.status is Status.CONVERGED:
                progress.work.note("a sample's fit")
                found = Start(fit.coef)
        if design.storage.item_size < 8 or design.n_margins >= LEAST_MARGINS:
            found = _in_single_precision(design, rough, penalty, progress, solve, found)
    return found


def _in_single_precision(
    design: DeviceDesign, rough: DeviceDesign, penalty: Penalty, progress: Progress, solve: Solve, given: Start
) -> Start:
    progress.work.note("float32 passes")
    limits = replace(progress, tol=max(progress.tol, SINGLE_TOL), max_iter=progress.max_iter // 2, wants_proof=False)
    direction = None
    if penalty.is_smooth:  # whose model of the Hessian then serves on
        objective, direction = Objective(rough, penalty, progress.work), SmoothNewton(design, DeviceChoice(design))
        direction.restart(objective, limits.target)
        solution = minimise(objective, direction, objective.start_at(given.coef)[0], limits)[0]
        direction.target = progress.target
    else:
        solution = solve(rough, penalty, limits, given.coef)  # type: ignore[call-arg]
    progress.n_iter = limits.n_iter
    return Start(solution.coef, direction=direction, is_near=True) if solution.ray is None else given
