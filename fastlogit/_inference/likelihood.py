"""Maximum likelihood: the solver's fit, finished and proven by Newton's steps with the exact information."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastlogit._designs.adapted import Adapted
from fastlogit._designs.design import Design, Point
from fastlogit._designs.joint import JointDesign
from fastlogit._inference.information import Whitening, inverse_information, plan_of
from fastlogit._inference.layout import Layout
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress, Solution, Status
from fastlogit._solvers import separation
from fastlogit._solvers.solve import culprits, descend, solve
from fastlogit._types import Floats, Indices

TOL = 5e-8  # near enough that one exact Hessian is usually all it takes
JOINT_TOL = 3e-4
CHEAP_HESSIAN = 2e7  # as a cost: one that is worth taking again after the last step, for the last digits
SETTLED, LAST_DIGITS = 3e-6, 1e-9  # the share by which any row's curvature may be off
ESCAPED_LOSS = 1e-11  # of all the separated rows, in the rows' mean weight
MOST_ESCAPES = 12
VANISHED = 1e13  # a variance times its column's sum of squares


@dataclass
class Estimate:
    parameters: Floats
    loss: float
    inverse: Whitening  # of the information
    status: Status
    ray: Floats | None = None  # as in a `Solution`


def maximise(design: Design, layout: Layout) -> Estimate:
    """Under separation, it goes on until the loss is at its limit."""
    if not layout.size:
        loss = design.evaluate(layout.to_coef(np.zeros(0))).loss
        return Estimate(np.zeros(0), loss, Whitening(np.eye(0), 0, np.arange(0), np.zeros(0), False), Status.CONVERGED)
    found = _quickly(design, layout)
    if found is None or (found.ray is None and _has_vanished(design, layout, found)):
        # Long steps can cross a tail before its ray shows. Newton's own add 1 to its margins.
        start = design.start() if isinstance(design, JointDesign) else layout.to_coef(np.zeros(layout.size))
        solution = _descent(design, layout, Progress(TOL), start, may_expand=False)[0]
        if found is None or solution.ray is not None:
            found = replace(standing_at(design, layout, layout.from_coef(solution.coef))[0], status=solution.status)
            found.ray = solution.ray
    return found if found.ray is None or found.status is Status.SEPARATED else _escaped(design, layout, found)


def _has_vanished(design: Design, layout: Layout, estimate: Estimate) -> bool:
    squares = np.append(design.moments.spread if layout.fit_intercept else design.moments.squares, 0)[layout.rows]
    return not (np.square(estimate.inverse.root).sum(axis=1) * np.tile(squares, layout.n_logits)).max() < VANISHED


def _quickly(design: Design, layout: Layout) -> Estimate | None:
    """None if a design's own proposal is on a tail."""
    is_cheap = design.hessian_cost() <= CHEAP_HESSIAN + design.reading_cost
    proposed = design.proposal() if isinstance(design, JointDesign) else None
    if proposed is not None:
        solution = Solution(proposed, np.nan, Status.CONVERGED)
    elif isinstance(design, JointDesign):  # its steps are Newton's own, so the last leaves about its square
        solution = _descent(design, layout, Progress(JOINT_TOL, wants_proof=False, leaps=True), design.start())[0]
    else:
        penalty = Penalty.none(design.n_columns, layout.fit_intercept)
        # Where its cheap steps crawl, as after a separated level, Newton's take over.
        most_steps = 12 + int(2 * design.hessian_cost() / design.pass_cost)
        solution = solve(Problem(design, penalty), Progress(TOL, most_steps, wants_proof=False, leaps=True))
    start = layout.from_coef(solution.coef)
    if solution.status is Status.SEPARATED:
        return replace(standing_at(design, layout, start)[0], status=solution.status, ray=solution.ray)
    if solution.status is Status.CONVERGED:
        # A Newton step that moves no probability by more than a small share proves the optimum. The information is
        # then off by that share, and at the step's end by its square.
        estimate, point = _stepped(design, layout, start)
        drop = design.dual_change(point, layout.to_coef(estimate.parameters - start)).largest_drop
        if proposed is not None and (not drop < 0.1 or _has_vanished(design, layout, estimate)):
            return None
        if drop**2 < (settled := LAST_DIGITS if is_cheap else SETTLED):
            return estimate if drop < settled else _stepped(design, layout, estimate.parameters)[0]
    solution, inverse = _descent(design, layout, Progress(TOL), layout.to_coef(start), solution.ray)
    found = Estimate(layout.from_coef(solution.coef), solution.loss, inverse, solution.status, solution.ray)
    if is_cheap or solution.status is not Status.CONVERGED:
        found.inverse = standing_at(design, layout, found.parameters)[0].inverse
    return found


def standing_at(design: Design, layout: Layout, parameters: Floats) -> tuple[Estimate, Point]:
    point = design.evaluate(layout.to_coef(parameters), plan_of(design, layout))
    return Estimate(parameters, point.loss, inverse_information(design, layout, point), Status.CONVERGED), point


def _stepped(design: Design, layout: Layout, start: Floats) -> tuple[Estimate, Point]:
    estimate, point = standing_at(design, layout, start)
    step = -estimate.inverse.root @ (whitened := layout.pick(point.gradient) @ estimate.inverse.root)
    return replace(estimate, parameters=start + step, loss=point.loss - float(whitened @ whitened) / 2), point


def _descent(
    design: Design, layout: Layout, progress: Any, start: Floats, ray: Floats | None = None, may_expand: bool = True
) -> tuple[Solution, Any]:
    """By the exact information, whose last inverse comes back too."""
    target, inverses = Adapted(design), list[Whitening | None]([None])
    target.announced = plan_of(design, layout) if design.takes_announcements else None

    def invert() -> Callable[[Floats], Floats]:
        inverses[:] = [inverse := inverse_information(design, layout, target.point)]
        return lambda gradient: layout.to_coef(inverse.root @ (layout.pick(gradient) @ inverse.root))

    return descend(target, progress, start, layout.fit_intercept, invert, True, ray, may_expand), inverses[0]


def _escaped(design: Design, layout: Layout, estimate: Estimate) -> Estimate:
    """A fit with some separated rows, taken on until they hold no information beside the others'."""
    goal, length = ESCAPED_LOSS * design.class_totals.sum() / design.n_rows, 1.0
    point = design.evaluate(layout.to_coef(estimate.parameters))
    for _ in range(MOST_ESCAPES):
        whitened = layout.pick(point.gradient) @ estimate.inverse.root
        if length == 1 and not whitened @ whitened > goal:
            break
        # Newton's step adds 1 to these rows' margins. A longer one upsets the others, which the next step mends.
        length = float(np.clip(np.log(whitened @ whitened / goal), 1, 8)) if length == 1 else 1
        parameters = estimate.parameters - length * estimate.inverse.root @ whitened
        if (moved := design.evaluate(layout.to_coef(parameters))).loss <= estimate.loss * (1 + 1e-6):
            point, inverse = moved, inverse_information(design, layout, moved)
            estimate = replace(estimate, parameters=parameters, loss=point.loss, inverse=inverse)
    return estimate


def separating_columns(design: Design, layout: Layout, estimate: Estimate) -> Indices:
    """The columns that carry the direction of escape, the strongest first."""
    assert estimate.ray is not None
    penalty, n_slopes = Penalty.none(design.n_columns, layout.fit_intercept), layout.n_columns - layout.n_own
    if not isinstance(design, JointDesign):
        return culprits(design, penalty, estimate.ray, estimate.status)

    def separate(columns: Indices) -> bool:
        smaller = design.derived(lambda part: part.with_columns(np.sort(columns)))
        return maximise(smaller, replace(layout, n_columns=smaller.n_columns)).status is Status.SEPARATED

    ranked = separation.strongest_columns(design, penalty, estimate.ray)
    ranked = ranked[ranked < n_slopes]
    if estimate.status is not Status.SEPARATED:
        return ranked
    return ranked[: bisect_left(range(len(ranked)), True, 1, key=lambda count: separate(ranked[:count]))]
