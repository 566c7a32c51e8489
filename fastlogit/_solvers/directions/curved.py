"""Proximal Newton's step for a penalty whose term is curved where it is smooth, such as the group lasso.

It needs only the design's products. A proximal gradient step brings in what wants to leave zero, and Newton's steps on
the face, by conjugate gradients, do the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._solvers.directions.conjugate import conjugate_gradients
from fastlogit._solvers.directions.damping import Damping
from fastlogit._solvers.directions.direction import Direction, Step, Test
from fastlogit._solvers.directions.subproblem import MOST_PRODUCTS, MOST_ROUNDS, Subproblem
from fastlogit._solvers.duality import Dual
from fastlogit._solvers.hessians.faces import FaceModel
from fastlogit._solvers.objective import Iterate, Objective, inner
from fastlogit._solvers.progress import PROMISED_GAP, Progress
from fastlogit._types import Floats

FIRST_DAMPING, MOST_DAMPING = 1e-4, 100.0  # of the curvature that each column has at the null model
CRAMPED, FIRST_TERM_DAMPING = 0.3, 0.01  # of a step; see `TermHessian.damping`
LEAST_GAIN = 0.1  # of what the quadratic model promises


class CurvedSubproblem(Subproblem):
    model: FaceModel
    n_products = 0
    term_damping = 0.0  # among more groups than the data can tell apart, an undamped step soon leaves the face

    def minimise(
        self,
        accuracy: float,
        enough: float,
        most_products: int,
        excess: Callable[[Floats, Floats], float] | None = None,
        largest_tested: float = math.inf,
    ) -> None:
        """`excess` counts only while the decrease is under `largest_tested`."""
        self.largest_tested = largest_tested
        first_pass, is_stuck = self._n_passes, False
        for _ in range(MOST_ROUNDS):
            before = self.decrease
            aim = self.model.sweep(self.x, self.gradient, 0, 0)[0]
            self._move_toward(aim if is_stuck else np.where(self.penalty.face(self.x).mask, self.x, aim))
            share = self._solve_curved_face(accuracy, enough, excess)
            self.n_products = self._n_passes - first_pass
            gain, allowed = self.decrease - before, max(accuracy * self.decrease, enough)
            excess = excess if self.decrease <= largest_tested else None
            if excess(self.step, self.gradient) <= 1 if excess else abs(1 - share) * gain <= allowed:
                return
            if self.n_products > most_products or (is_stuck and not gain > 0):
                return
            is_stuck = share < 0.5

    def _solve_curved_face(
        self, accuracy: float, enough: float, excess: Callable[[Floats, Floats], float] | None
    ) -> float:
        """Returns the share of its promise that Newton's step has kept."""
        face, x = self.penalty.face(self.x), self.x
        hessian, slope = face.hessian, self.gradient + face.slope
        assert hessian is not None
        hessian.damping = self.term_damping
        precondition = self.model.on_face(face)

        def is_accurate(step: Floats, left: Floats) -> bool:
            assert excess is not None
            if self.decrease - 0.5 * inner(step, slope) > self.largest_tested or hessian.room(step) < 1:
                return True
            return excess(self.step + step, left * face.mask - self.penalty.face(x + step).slope) <= 0.5

        step, promise, left = conjugate_gradients(
            lambda direction: hessian.add_times(self.multiply(direction), direction),
            lambda gradient: self.objective.identified(precondition(gradient)),
            slope,
            accuracy,
            max(enough, accuracy * self.decrease),
            MOST_PRODUCTS,
            is_accurate if excess else None,
        )
        if not promise > 0:
            return 1.0
        product, room = hessian.add_times(left - slope, -step), hessian.room(step)
        if room < CRAMPED:
            self.term_damping = min(max(4 * hessian.damping, FIRST_TERM_DAMPING), 0.5)
        else:
            self.term_damping = hessian.damping / 4 if hessian.damping > 1e-6 else 0.0
        lengths = [1.0] if room == 1 else np.geomspace(1, room, 2 if room > 0.3 else 3).tolist()
        for length in lengths + [room * 0.5**count for count in range(1, 12)]:
            change = hessian.projected(length * (1 + 1e-12) * step) if length >= room < 1 else length * step
            own = self.multiply(change) if length >= room < 1 else length * product
            gain = -inner(change, self.gradient + 0.5 * own) - self.penalty.term_change(x, change)
            # A tiny gain is lost in the rounding of those two terms, but there the model is exact.
            if room == 1 and promise < 1e-13 * inner(abs(step), abs(face.slope)):
                gain = promise
            if gain > LEAST_GAIN * length * promise:
                self._move(x + change, change, own, gain)
                return gain / promise if room == 1 and not hessian.damping else min(gain / promise, 0.9)
        return 0.0


class CurvedNewton(Direction):
    """As in `ProximalNewton`, the model is damped after a step that had to be cut."""

    def __init__(self, design: Design) -> None:
        self.model, self.n_passes = FaceModel(design), 0
        self.gap, self.target, self.damping, self.n_doubts = 1.0, 0.0, Damping(FIRST_DAMPING, MOST_DAMPING), 0

    def restart(self, objective: Objective, target: float) -> None:
        self.gap, self.target, self.damping.level, self.n_doubts = 1.0, target, 0.0, 0

    def is_spent(self, objective: Objective, at: Iterate) -> bool:
        return True

    def renew(self, objective: Objective, at: Iterate) -> None:
        self.model.renew(objective, at, self.damping.level, self.n_passes)
        self.n_passes = 0

    def step(self, objective: Objective, at: Iterate) -> Step:
        subproblem = CurvedSubproblem(objective, at, self.model)
        # A step that may end the fit goes on until it can serve in the proof, since a restart would cost more.
        if is_last := self.target <= PROMISED_GAP and not self.damping:
            goal = Progress(math.sqrt(self.target)).proof_target * at.value
            excess = Dual(objective).test(at, goal).excess
            subproblem.minimise(0.01, 0.1 * self.target * at.value, 300, excess, self.target * at.value)
        else:
            subproblem.minimise(0.01, 0.1 * self.target * at.value, 300)
        self.gap = subproblem.decrease / at.value
        if is_last and self.gap <= self.target:
            return Step(self._change(subproblem, at), subproblem.decrease, True, True, subproblem.gradient)
        return Step(self._change(subproblem, at), subproblem.decrease, may_expand=self.gap > 0.01)

    def exact_step(self, objective: Objective, at: Iterate, test: Test) -> Step:
        if self.damping:
            self.damping.level = 0.0
            self.renew(objective, at)
        subproblem = CurvedSubproblem(objective, at, self.model)
        subproblem.minimise(0.01, 0.1 * test.goal, 300, test.excess)
        return Step(self._change(subproblem, at), subproblem.decrease, True, True, subproblem.gradient)

    def _change(self, subproblem: CurvedSubproblem, at: Iterate) -> Floats:
        """What has reached zero must get there exactly."""
        self.n_passes += subproblem.n_products
        return np.where(subproblem.x == 0, -at.coef, subproblem.step)

    def observe(self, length: float) -> bool:
        if length < 0.5 and self.gap > 1e-7 and not self.n_doubts:
            self.damping.increase()
        else:
            self.damping.decrease(is_near=self.gap < 100 * self.target)
        return bool(self.damping) and self.damping.can_increase

    def distrust(self) -> None:
        self.n_doubts, self.damping.level = self.n_doubts + 1, 0.0
