"""Lower bounds on the objective, by duality.

Any probabilities q for the rows give a linear function under the loss, with the gradient X.T (w (q - y)). Its least sum
with the penalty is a lower bound. The q used here are the current probabilities, moved linearly by a step. After
Newton's step, the gap is about the decrease that the step promises, unless a probability would have turned negative.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastlogit._solvers import costs
from fastlogit._solvers.directions.direction import Step, Test
from fastlogit._solvers.hessians.held import HeldHessian
from fastlogit._solvers.objective import Iterate, Objective, inner
from fastlogit._types import Floats, Indices, Mask

GRADIENT_ERROR = 1e-14  # of the sum of its terms' sizes; as in src/small.pyx
MARGIN_ERROR = 4e-16  # likewise
WITNESS_SHARE, LEAST_WITNESS = 1 / 16, 1500  # of the rows; in rows
MOST_CORRECTIONS = 5
EXACT_PASSES, EXACT_COST = 100, 2e8  # what the free columns' Hessian may cost, in passes or else in all


@dataclass(frozen=True)
class Certificate:
    gap: float
    step: Floats
    largest_drop: float  # of any probability, as a share of it
    is_proof: bool  # if not, the gap leaves out the free coefficients, whose Hessian costs too much


class Dual:
    def __init__(self, objective: Objective) -> None:
        self.objective, self.design, self.penalty = objective, objective.design, objective.penalty
        self._magnitudes: tuple[Iterate, Floats] | None = None
        self._error = GRADIENT_ERROR * self.design.roughness

    @cached_property
    def _free_columns(self) -> np.ndarray:
        return np.flatnonzero(self.penalty.unpenalised)

    @cached_property
    def _free_rows(self) -> np.ndarray:
        return np.append(self._free_columns, np.full(int(self.penalty.has_free_intercept), -1))

    def tolerance(self, at: Iterate, of_columns: bool) -> Floats:
        """The gradient's rounding error. That of the columns takes a pass, and matters only under a weak penalty."""
        if not of_columns:
            tolerance = np.zeros((len(at.coef), 1))
            tolerance[-1] = 2 * self._error * at.point.loss  # no residual is over twice its row's loss
            return tolerance
        if self._magnitudes is None or self._magnitudes[0] is not at:
            self.objective.count_pass()
            self._magnitudes = at, self._error * self.design.gradient_magnitudes(at.coef)
            self.objective.noise = MARGIN_ERROR / GRADIENT_ERROR * inner(self._magnitudes[1], abs(at.coef))
        return self._magnitudes[1]

    def _gap(self, at: Iterate, gradient: Floats, tolerance: Floats, divergence: float = 0.0) -> float:
        return self.penalty.gap(at.coef, gradient, tolerance, at.point.loss, divergence)

    def _lenient(self, tolerance: Floats) -> Floats:
        """Overlooks the free coefficients, whose gradient a correction will remove."""
        tolerance = tolerance.copy()
        tolerance[self._free_rows] = np.inf
        return tolerance

    def forecast(self, at: Iterate, corrected: Indices | None = None) -> float:
        """About the gap that `certify` would find without a step, or with one that settles some columns."""
        gradient, tolerance = at.point.gradient, self._lenient(self.tolerance(at, False))
        if corrected is not None:
            tolerance[corrected] = np.inf
        elif self.penalty.unpenalised.any():
            return math.inf
        elif self.penalty.has_free_intercept and self.penalty.is_smooth:
            gradient = gradient - np.vstack([self.objective.moments.mean, 0]) * gradient[-1]
        return self._gap(at, gradient, tolerance)

    @cached_property
    def stiffest_columns(self) -> Indices | None:
        """Those whose gradient weighs most in the gap, as many as a sample's Hessian can afford; None if it cannot."""
        design, n_rows = self.design, WITNESS_SHARE * self.design.n_rows
        if not design.in_memory or n_rows < LEAST_WITNESS:
            return None
        count = min(design.n_columns, int(n_rows / design.loss.n_classes / 20))
        while count and costs.exact_hessian(design, count, WITNESS_SHARE) > 2 * costs.one_pass(design):
            count = count * 3 // 4
        softness = self.penalty.stiffness[:-1, 0] / self.objective.moments.squares[:, 0]
        is_enough = count == design.n_columns or (self.penalty.is_smooth and count > len(self._free_columns))
        return np.sort(np.argsort(softness, kind="stable")[:count]) if is_enough else None

    def certify_on_sample(self, at: Iterate, goal: float) -> Certificate:
        """As `certify`, but only a sample's probabilities move, by its Newton step on the `stiffest_columns`."""
        design, columns = self.design.in_memory, self.stiffest_columns
        assert design is not None
        assert columns is not None
        witness = design.rows(design.draw_by_class(WITNESS_SHARE * design.n_rows)[0])
        point = replace(at.point, curvature=witness.evaluate(at.coef).curvature)
        rows, face, change = np.append(columns, -1), self.penalty.face(at.coef), np.zeros_like(at.coef)
        stiffness = np.where(face.mask[rows], self.penalty.stiffness[rows], np.inf)
        hessian = HeldHessian(witness.hessian(point, costs.exact_plan(witness), columns), stiffness)
        change[rows] = -hessian.solve((at.gradient + face.slope)[rows])
        return Dual(Objective(witness, self.penalty)).certify(replace(at, point=point), Step(change, 0.0), goal)

    def test(self, at: Iterate, goal: float, strict: bool = False) -> Test:
        """Tells a step when it is accurate enough for a proof."""
        tolerance = self.tolerance(at, True) if strict else self._lenient(self.tolerance(at, False))

        def excess(step: Floats, gradient: Floats) -> float:
            aim = self.penalty.feasible(at.coef + step)
            loss_gradient = gradient - self.penalty.ridge_gradient(aim)
            return self.penalty.gap(aim, loss_gradient, tolerance, at.point.loss, 0) / (0.5 * goal)

        return Test(excess, goal)

    def certify(self, at: Iterate, step: Step | None, goal: float) -> Certificate:
        """The gap at `at`, for the step with a correction that makes the free coefficients' gradient vanish."""
        change, gradient = (np.zeros_like(at.coef), at.gradient) if step is None else (step.change, step.gradient)
        tolerance = self.tolerance(at, bool(len(self._free_columns)) or self._has_magnitudes(at))
        correct: Callable[[Floats], Floats] | None = None
        for _ in range(MOST_CORRECTIONS):
            if gradient is not None and (abs(gradient[self._free_rows]) > tolerance[self._free_rows]).any():
                correct = correct or self._corrector(at, self.penalty.face(at.coef + change).mask)
                change = change + correct(gradient) if correct else change
            self.objective.count_pass()
            moved = self.design.dual_change(at.point, change)
            gradient = at.point.gradient + moved.gradient
            gap = self._gap(at, gradient, tolerance, moved.divergence)
            if gap <= goal:
                break
            lenient_gap = self._gap(at, gradient, self._lenient(tolerance), moved.divergence)
            if not self._can_correct:
                return Certificate(lenient_gap, change, moved.largest_drop, False)
            if not lenient_gap <= goal:
                break
        return Certificate(gap, change, moved.largest_drop, True)

    def _has_magnitudes(self, at: Iterate) -> bool:
        return self._magnitudes is not None and self._magnitudes[0] is at

    @cached_property
    def _can_correct(self) -> bool:
        cost = costs.exact_hessian(self.design, len(self._free_columns))
        return not len(self._free_columns) or cost <= max(EXACT_PASSES * costs.one_pass(self.design), EXACT_COST)

    def _corrector(self, at: Iterate, movable: Mask) -> Callable[[Floats], Floats] | None:
        """Newton's step on the free coefficients alone, by their exact Hessian."""
        if not self._can_correct:
            return None
        columns, rows = self._free_columns, np.append(self._free_columns, -1)
        self.objective.work.n_hessians += bool(len(columns))
        stiffness = np.where(movable[rows], 0.0, np.inf)
        if not self.penalty.has_free_intercept:
            stiffness[-1] = np.inf
        plan = costs.exact_plan(self.design, with_block=len(columns) == self.design.n_columns)
        hessian = HeldHessian(self.design.hessian(at.point, plan, columns), stiffness)

        def correct(gradient: Floats) -> Floats:
            correction = np.zeros_like(gradient)
            correction[rows] = -hessian.solve(gradient[rows])
            return correction

        return correct
