"""A start for tall data: the fit of a sample of the rows."""

from __future__ import annotations

from fastlogit._designs.gram import GramPlan
from fastlogit._designs.local import LocalDesign
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers import conditioning, costs
from fastlogit._solvers.directions.direction import Direction
from fastlogit._solvers.directions.proximal import ProximalNewton
from fastlogit._solvers.directions.smooth import SmoothNewton
from fastlogit._solvers.hessians.choice import WHOLE, Choice
from fastlogit._solvers.hessians.held import HeldHessian
from fastlogit._solvers.objective import Objective
from fastlogit._solvers.progress import Progress, Status
from fastlogit._solvers.starts.start import Solve, Start

SHARE = 1 / 16
LEAST_ROWS_PER_COLUMN = 20  # in each class of the sample
TOL = 0.01


def suits(design: LocalDesign, penalty: Penalty) -> bool:
    counts = design.class_totals * (design.n_rows / design.class_totals.sum())
    is_tall = SHARE * design.n_rows / len(counts) >= LEAST_ROWS_PER_COLUMN * design.n_columns > 0
    return is_tall and counts.min() >= 2 * design.n_columns and costs.one_pass(design) >= 8 * costs.CALL


def start(design: LocalDesign, penalty: Penalty, progress: Progress, solve: Solve) -> Start:
    rows, chances = design.draw_by_class(SHARE * design.n_rows)
    sample = design.rows(rows, 1 / chances)
    if not (sample.class_totals.all() and conditioning.are_ordinary(sample.moments, penalty)):
        return Start()
    found = solve(sample, penalty, Progress(TOL, max_iter=15, wants_proof=False))
    if found.status is not Status.CONVERGED:
        return Start()
    progress.work.note("a sample's fit")
    objective, choice = Objective(sample, penalty, progress.work), Choice(sample)
    at = objective.of(sample.evaluate(found.coef))
    choice.plan = GramPlan(choice.plan.sparse_block, None, choice.plan.single)
    direction: Direction | None = None
    if not penalty.is_smooth and penalty.kernel:
        hessian = sample.hessian(at.point, costs.exact_plan(sample))
        direction = ProximalNewton(design, HeldHessian(hessian, penalty.stiffness))
    elif penalty.is_smooth and choice.best_rank(30) == WHOLE:
        choice.rank = WHOLE
        model = choice.build(objective, at)
        model.cost = 3
        direction = SmoothNewton(design, model=model)
    if direction:
        direction.restart(objective, progress.target)
    design.wants_means = True
    return Start(found.coef, direction=direction, moments=sample.moments)
