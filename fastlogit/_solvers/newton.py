"""Newton's method for smooth penalties: exact, quasi-Newton or truncated, by the model that the ladder gives.

An iteration builds a model of the Hessian. Its steps are those of L-BFGS seeded with that model (Nocedal and Wright,
Numerical Optimization, chapter 7), until a new model would pay for itself. With only a diagonal, an iteration is one
step by conjugate gradients.
"""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from fastlogit._solvers import costs
from fastlogit._solvers.conjugate import conjugate_gradients
from fastlogit._solvers.curvature import Ladder, Model
from fastlogit._solvers.factors import CentredDiagonal, Factor
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.stopping import Referee
from fastlogit._types import Floats

MEMORY = 20
SAFETY = 50  # how far a bound on the gap may exceed the target
MOST_CG_STEPS = 1000
STALLED_GAP = 1e-10  # a failed search below it has met rounding error


class QuasiNewton:
    """The inverse of a factor, corrected by the latest steps."""

    def __init__(self, factor: Factor, rescale: bool) -> None:
        self.factor, self.rescale, self.scale = factor, rescale, 1.0
        # A step, its change of gradient, the factor's solution for that change, and 1 / (step @ change).
        self.pairs: deque[tuple[Floats, Floats, Floats, float]] = deque(maxlen=MEMORY)
        self.last: tuple[Iterate, Floats] | None = None

    def direction(self, at: Iterate) -> tuple[Floats, float]:
        """The next step, and the fall that it promises."""
        plain = self.factor.solve(at.gradient)
        if self.last is not None:
            step, change = at.coef - self.last[0].coef, at.gradient - self.last[0].gradient
            solved = plain - self.last[1]
            bend, modelled = float(np.vdot(step, change)), float(np.vdot(change, solved))
            if bend > 0 and modelled > 0:
                self.pairs.append((step, change, solved, 1 / bend))
                self.scale = bend / modelled if self.rescale else 1.0
        self.last = at, plain
        # The factor is linear, so its solutions for the changes spare a second solve.
        residual, direction, shares = at.gradient.copy(), plain.copy(), []
        for step, change, solved, inverse in reversed(self.pairs):
            shares.append(inverse * np.vdot(step, residual))
            residual -= shares[-1] * change
            direction -= shares[-1] * solved
        direction *= self.scale
        for step, change, _, inverse in self.pairs:
            direction += (shares.pop() - inverse * np.vdot(change, direction)) * step
        return -direction, 0.5 * float(np.vdot(at.gradient, direction))


class Newton:
    def __init__(self, objective: Objective, start: Iterate, progress: Progress) -> None:
        self.objective, self.progress, self.target = objective, progress, progress.target
        self.ladder, self.referee = Ladder(objective), Referee(objective, self.target)
        self.at = start
        self.before: Iterate | None = None
        self.model: Model | None = None
        self.gap = 1.0

    def run(self, factor: Factor | None = None) -> Solution:
        """`factor`, if given, stands in for the whole Hessian at the start."""
        while self.progress.next_iteration():
            self.model = None  # frees the old factor first
            self.model = self.ladder.build(self.at) if factor is None else Model(factor, self.at, 3, is_whole=True)
            factor = None
            if solution := self._iterate(self.model):
                return solution
        return Solution(self.at.coef, self.at.point.loss, Status.OUT_OF_ITERATIONS)

    def _iterate(self, model: Model) -> Solution | None:
        """Take the steps that one model is good for. Returns the solution if the fit has ended."""
        quasi_newton, gaps = QuasiNewton(model.factor, rescale=True), []
        while not self.objective.is_separated(self.at):
            fresh = not gaps
            direction, fall, sure = (
                self._truncated(model) if model.is_diagonal else (*quasi_newton.direction(self.at), 0)
            )
            if not math.isfinite(fall):
                raise OverflowError
            self.gap = fall / self.at.value
            small = self.referee.is_small(self.gap)
            if small and not sure and not (sure := self._is_sure(model, fresh)):
                if model.is_whole:
                    return None
                direction, fall, sure = self._conjugate(model.factor, 0.1, 0.1 * self.target * self.at.value)
                self.gap = max(self.gap, fall / self.at.value)
                small = self.referee.is_small(self.gap)
            if small and sure and self.referee.has_settled(self.before, self.at):
                return self._finish(direction)
            gaps.append(self.gap)
            if not self._step(direction, small, fresh):
                return self._after_failure(model, fresh)
            if model.is_diagonal or (small and self.referee.n_small > 1) or self._wants_new_model(model, gaps):
                return None
        return Solution(self.at.coef, self.at.point.loss, Status.SEPARATED, self.at.coef)

    def _step(self, direction: Floats, small: bool, fresh: bool) -> bool:
        reached = self.objective.search(self.at, direction, expand=fresh)
        if reached is None:
            return False
        if small and self.referee.suspects_runaway:
            self.ladder.be_exact()
            reached = self.objective.coast(reached, direction)
        self.before, self.at = self.at, reached
        self.progress.record(reached.value, self.gap)
        return True

    def _truncated(self, model: Model) -> tuple[Floats, float, bool]:
        assert isinstance(model.factor, CentredDiagonal)
        goal = self.target * self.at.value
        if self.before is not None and (bound := model.factor.gap_bound(self.at.gradient)) <= goal:
            return np.zeros_like(self.at.coef), bound, True
        # The farther the optimum, the less a precise step is worth.
        return self._conjugate(model.factor, min(0.3, max(self.gap**0.5, 1e-3)), 0.2 * goal)

    def _conjugate(self, factor: Factor, accuracy: float, enough: float) -> tuple[Floats, float, bool]:
        def multiply(direction: Floats) -> Floats:
            return self.objective.hessian_product(self.at, direction)

        most_steps = min(MOST_CG_STEPS, 30 + 2 * self.objective.n_passes)
        step, fall, solved = conjugate_gradients(multiply, factor.solve, self.at.gradient, accuracy, most_steps, enough)
        if solved and fall <= self.target * self.at.value and not self._is_bounded(factor):
            # This would end the fit, and nothing else vouches for it.
            return conjugate_gradients(multiply, factor.solve, self.at.gradient, 0.01, MOST_CG_STEPS)
        return step, fall, solved

    def _is_bounded(self, factor: Factor) -> bool:
        """Whether the L2 term alone proves the gap small."""
        if self.objective.penalty.unpenalised.any():
            return False
        diagonal = factor if isinstance(factor, CentredDiagonal) else self.ladder.diagonal(self.at)
        return diagonal.gap_bound(self.at.gradient) <= SAFETY * self.target * self.at.value

    def _is_sure(self, model: Model, fresh: bool) -> bool:
        """Whether the model's small estimate of the gap can be believed."""
        if not model.is_whole:
            return self._is_bounded(model.factor)
        if fresh:
            return True
        plain = 0.5 * np.vdot(self.at.gradient, model.factor.solve(self.at.gradient)) / self.at.value
        bound = plain * self.objective.drift(model.built_at, self.at)
        return bound <= SAFETY * max(self.target, self.gap) or self._is_bounded(model.factor)

    def _wants_new_model(self, model: Model, gaps: list[float]) -> bool:
        if self.ladder.has_better(model) or (model.is_exact and model.cost < 6 and self._is_cheap()):
            return True
        if len(gaps) < model.cost:
            return False
        if len(gaps) > 1 and 0 < (rate := (gaps[-1] / gaps[-min(len(gaps), 4)]) ** (1 / min(len(gaps) - 1, 3))) < 1:
            steps_left = math.log(self.target / gaps[-1]) / math.log(rate) - 1
            if steps_left <= model.cost + 2:
                return False
        if len(gaps) > 3 * model.cost + 10 and model.is_whole and self.objective.drift(model.built_at, self.at) < 4:
            self.ladder.be_exact()  # the model is not stale, so it must be poor
            return True
        return model.cost == 0 or len(gaps) > 3 * model.cost + 10 or self.objective.drift(model.built_at, self.at) > 2

    def _is_cheap(self) -> bool:
        return self.ladder.pass_cost < 10 * costs.CALL

    def _after_failure(self, model: Model, fresh: bool) -> Solution | None:
        if self.gap <= STALLED_GAP and fresh:
            return self.referee.solution(self.at)
        if fresh and (model.is_exact or not model.is_whole):
            return Solution(self.at.coef, self.at.point.loss, Status.STALLED)
        if fresh:
            self.ladder.be_exact()
        return None

    def _finish(self, direction: Floats) -> Solution:
        # Where a pass costs next to nothing, the step in hand doubles the correct digits.
        if self._is_cheap() and not self.referee.suspects_runaway and direction.any():
            self._step(direction, small=False, fresh=False)
        return self.referee.solution(self.at)
