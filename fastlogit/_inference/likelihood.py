"""Maximum likelihood: the solver's fit, finished and proven by Newton's steps with the exact information."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlogit._designs.design import Design
from fastlogit._designs.ordinal import OrdinalDesign
from fastlogit._designs.wrapped import WrappedDesign
from fastlogit._errors import warn
from fastlogit._inference.information import InformationNewton, Whitening, inverse_information
from fastlogit._inference.layout import Layout
from fastlogit._penalties.elastic_net import ElasticNet
from fastlogit._solvers import costs
from fastlogit._solvers.loop import minimise
from fastlogit._solvers.objective import Objective
from fastlogit._solvers.progress import Progress, Status
from fastlogit._solvers.solve import culprits, solve
from fastlogit._solvers.stopping import StoppingRule
from fastlogit._types import Floats, Indices

TOL = 5e-8  # near enough that one exact Hessian is usually all it takes
CHEAP_HESSIAN = 5e6  # in the unit of `costs`: one that is worth taking again after the last step, for the last digits
LOST_INFORMATION = 1e10  # a variance, over that of an independent column whose rows all have curvature 1


@dataclass
class Estimate:
    parameters: Floats
    loss: float
    inverse: Whitening  # of the information
    status: Status
    ray: Floats | None = None  # as in a `Solution`


def maximise(design: Design, layout: Layout) -> Estimate:
    penalty = ElasticNet.none(design.n_columns, layout.fit_intercept)
    is_cheap = costs.exact_hessian(design, design.n_columns) <= CHEAP_HESSIAN + design.reading_cost
    objective, direction, solution = Objective(design, penalty), InformationNewton(design, layout), None
    if isinstance(design, WrappedDesign):
        at = objective.at(design.start())
    else:
        solution = solve(design, penalty, Progress(TOL, wants_proof=is_cheap and bool(design.in_memory)))
        at = objective.at(layout.to_coef(layout.from_coef(solution.coef)), direction.plan)
    if solution is None or solution.status is not Status.SEPARATED:
        rule = StoppingRule(objective, progress := Progress(TOL))
        rule.takes_last_step, rule.ray = True, solution.ray if solution else None
        solution, at = minimise(objective, direction, at, progress, rule)
    is_stale = is_cheap or solution.status is not Status.CONVERGED
    inverse = inverse_information(design, layout, at.point) if is_stale else direction.inverse
    return Estimate(layout.from_coef(at.coef), solution.loss, inverse, solution.status, solution.ray)


def least_loss(design: Design, layout: Layout) -> float:
    """Under separation, its limit."""
    if not layout.size:
        return design.evaluate(layout.to_coef(np.zeros(0))).loss
    estimate = maximise(design, layout)
    if estimate.status is not Status.CONVERGED and estimate.ray is None:
        warn("The fit of a smaller model failed to converge, so its test is inexact.", ConvergenceWarning)
    return estimate.loss


def separating_columns(design: Design, layout: Layout, estimate: Estimate) -> Indices:
    """The columns that carry the direction of escape, the strongest first."""
    if estimate.ray is None:
        return np.arange(0)
    # Thresholds separate the classes just if they separate the rows below each from those above.
    searched, n_slopes = (
        design.inner if isinstance(design, OrdinalDesign) else design,
        layout.n_columns - layout.n_thresholds,
    )
    found = culprits(searched, ElasticNet.none(design.n_columns, layout.fit_intercept), estimate.ray, estimate.status)
    found = found[found < n_slopes]
    if estimate.status is Status.SEPARATED:
        return found
    # One ray may leave out a rare level that separates too, but its lost information gives it away.
    lengths, root = design.moments.spread if layout.fit_intercept else design.moments.squares, estimate.inverse.root
    variances = np.einsum("ij,ij->i", root, root)[layout.slopes].reshape(layout.n_logits, -1).max(axis=0)
    return np.append(found, np.setdiff1d(np.flatnonzero(variances * lengths[:n_slopes, 0] > LOST_INFORMATION), found))
