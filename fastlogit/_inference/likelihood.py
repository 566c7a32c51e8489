"""Maximum likelihood: the solver's fit, finished and checked by exact Newton steps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from fastlogit._designs.design import Design, Point
from fastlogit._inference.information import Whitening, exact_plan, inverse_information
from fastlogit._inference.layout import Layout
from fastlogit._inference.subsets import solve_smooth, with_columns
from fastlogit._solvers import costs
from fastlogit._solvers.objective import SEPARATED_LOSS
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import Solution, Status
from fastlogit._types import Floats, Indices

LOOSE_TOL = 1e-4
TIGHT_TOL = 5e-8  # near enough that one exact Hessian is usually all it takes
STALE_HESSIAN = 1e-6  # the most that any row's curvature may change in the last step
CHEAP_HESSIAN = 1e7  # in the unit of `costs`: one that is worth taking again after that step, for the last digits
MOST_STEPS = 100
NO_GAIN = 1e-9  # of a loss
RUNAWAY_DRIFT = 2.0  # Newton's step down an exponential tail divides a row's curvature by e
RUNAWAY_STEPS = 5
LOST_INFORMATION = 1e10  # a variance, over that of an independent column whose rows all have curvature 1
ROUNDING = 1e-12  # of a loss


@dataclass
class Estimate:
    parameters: Floats
    loss: float
    inverse: Whitening  # of the information
    status: Status
    runaway: Floats | None = None  # as in a `Solution`


def maximise(design: Design, layout: Layout) -> Estimate:
    solution = _solve(design, layout.fit_intercept, TIGHT_TOL)
    parameters = layout.from_coef(solution.coef)
    if solution.runaway is not None:
        inverse = inverse_information(design, layout, design.evaluate(layout.to_coef(parameters)))
        return Estimate(parameters, solution.loss, inverse, solution.status, solution.runaway)
    estimate = _newton(design, layout, parameters)
    is_sound = estimate.status is Status.CONVERGED and not len(estimate.inverse.weak) and not estimate.inverse.vanishes
    if is_sound and not _fits_every_row(design, estimate.loss):
        return estimate
    # The solver may have leapt so far that rounding hides the separated rows. Plain steps from zero keep them in sight.
    plain = _newton(design, layout, np.zeros(layout.size))
    is_as_good = plain.status is Status.SEPARATED or plain.loss <= estimate.loss * (1 + NO_GAIN)
    return plain if is_as_good and plain.status is not Status.STALLED else estimate


def _newton(design: Design, layout: Layout, parameters: Floats) -> Estimate:
    """A full step that changes no row's curvature proves a finite optimum. Separated rows lose theirs at every step."""
    point, n_runaway = design.evaluate(layout.to_coef(parameters)), 0
    for _ in range(MOST_STEPS):
        inverse = inverse_information(design, layout, point)
        step = -inverse.root @ (layout.pick(point.gradient) @ inverse.root)
        length, reached = _descend(design, point, layout.to_coef(step))
        if not length:
            break
        parameters, drift = parameters + length * step, design.drift(point, reached, 0.0)
        if length == 1 and drift <= 1 + STALE_HESSIAN and design.drift(reached, point, 0.0) <= 1 + STALE_HESSIAN:
            if design.gram_is_free or design.n_margins**2 * _hessian_cost(design) <= CHEAP_HESSIAN:
                inverse = inverse_information(design, layout, reached)
            return Estimate(parameters, reached.loss, inverse, Status.CONVERGED)
        is_complete = _fits_every_row(design, reached.loss)
        is_spent = is_complete or reached.loss > point.loss * (1 - NO_GAIN)
        n_runaway = n_runaway + 1 if is_spent and drift > RUNAWAY_DRIFT else 0
        if n_runaway == RUNAWAY_STEPS:
            status = Status.SEPARATED if is_complete else Status.QUASI_SEPARATED
            return Estimate(parameters, reached.loss, inverse, status, layout.to_coef(step))
        point = reached
    return Estimate(parameters, point.loss, inverse, Status.STALLED)


def _hessian_cost(design: Design) -> float:
    return costs.gram(design, exact_plan(design)) + costs.factor(design.n_columns)


def _fits_every_row(design: Design, loss: float) -> bool:
    return loss <= SEPARATED_LOSS * design.least_weight


def _solve(design: Design, fit_intercept: bool, tol: float) -> Solution:
    return solve_smooth(design, Penalty.none(design.n_columns, fit_intercept), tol)


def _descend(design: Design, start: Point, step: Floats) -> tuple[float, Point]:
    """The longest of the step's halvings that does not raise the loss, or zero."""
    for length in 0.5 ** np.arange(30):
        reached = design.evaluate(start.coef + length * step)
        # The loss is convex, so a slope that is still downward shows a fall that rounding hides.
        if reached.loss <= start.loss * (1 + ROUNDING) or np.vdot(reached.gradient, step) <= 0:
            return length, reached
    return 0.0, start


def null_loss(design: Design, fit_intercept: bool) -> float:
    """The loss with the offset and the intercept alone."""
    if not fit_intercept:
        return design.evaluate(np.zeros((design.n_columns + 1, design.n_margins))).loss
    if design.has_offset:
        return _solve(with_columns(design, np.arange(0)), True, TIGHT_TOL).loss
    return float(-xlogy(design.class_totals, design.class_totals / design.class_totals.sum()).sum())


def separating_columns(design: Design, layout: Layout, estimate: Estimate) -> Indices:
    """The columns that carry the direction of escape, the strongest first."""
    if estimate.runaway is None:
        return np.arange(0)
    runaway = estimate.runaway
    lengths = design.moments.spread if layout.fit_intercept else design.moments.squares
    moves = (np.ptp(runaway, axis=1) if layout.n_margins > 1 else np.abs(runaway[:, 0]))[:-1] * np.sqrt(lengths[:, 0])
    # Rare levels move little beside common ones, but their lost information gives them away.
    root = estimate.inverse.root
    variances = np.einsum("ij,ij->i", root, root)[layout.slopes].reshape(layout.n_logits, -1).max(axis=0)
    involved = (moves > 1e-3 * moves.max(initial=0)) | (variances * lengths[:, 0] > LOST_INFORMATION)
    ranked = np.argsort(-moves, kind="stable")
    ranked = ranked[involved[ranked]]
    if estimate.status is not Status.SEPARATED:
        return ranked
    # Once every row is on its own side, any column may join in. Find how few of the strongest are enough.
    too_few, enough = 0, len(ranked)
    while enough - too_few > 1:
        count = min(2 * too_few + 1, (too_few + enough) // 2)
        if _fits_every_row(
            design, _solve(design.columns(np.sort(ranked[:count])), layout.fit_intercept, LOOSE_TOL).loss
        ):
            enough = count
        else:
            too_few = count
    return ranked[:enough]
