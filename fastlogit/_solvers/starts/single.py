"""A start for dense data with many margins, whose passes are bound by arithmetic: the same fit in float32."""

from __future__ import annotations

from dataclasses import replace

from fastlogit._designs.local import LocalDesign
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers import costs
from fastlogit._solvers.directions.smooth import SmoothNewton
from fastlogit._solvers.loop import minimise
from fastlogit._solvers.objective import Objective
from fastlogit._solvers.progress import Progress
from fastlogit._solvers.starts.start import Solve, Start
from fastlogit._solvers.stopping import StoppingRule

LEAST_MARGINS = 6
TOL = 1e-4  # float32 shows no smaller gap
VALUE_ERROR = 1e-7  # of the objective; within it, the line search goes by the slopes


def suits(design: LocalDesign, penalty: Penalty) -> bool:
    is_large = costs.one_pass(design) > 30 * costs.CALL and design.n_columns >= 32
    return penalty.is_smooth and not design.is_sparse and design.n_margins >= LEAST_MARGINS and is_large


def start(design: LocalDesign, penalty: Penalty, progress: Progress, solve: Solve) -> Start:
    squares = design.moments.squares / design.moments.total
    if not ((squares < 1e20) & ((squares > 1e-20) | (squares == 0))).all() or not 1e-10 < design.least_weight < 1e10:
        return Start()
    objective = Objective(design.in_single_precision, penalty, progress.work, design.moments)
    direction = SmoothNewton(design)
    progress.work.note("float32 passes")
    rough = replace(progress, tol=max(progress.tol, TOL), max_iter=progress.max_iter // 2, wants_proof=False)
    direction.restart(objective, rough.target)
    at, rule = objective.start_at(None)[0], StoppingRule(objective, rough)
    objective.noise, rule.most_stuck_steps = VALUE_ERROR * at.value, 1  # float64 passes go on from there
    solution, _ = minimise(objective, direction, at, rough, rule)
    progress.n_iter, direction.target = rough.n_iter, progress.target
    return Start(solution.coef, direction=direction) if solution.ray is None else Start()
