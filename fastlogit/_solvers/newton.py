"""Newton's method for smooth penalties: exact, quasi-Newton or truncated, by the model that the ladder gives.

An iteration builds a model of the Hessian. Its steps are those of L-BFGS seeded with that model (Nocedal and Wright,
Numerical Optimization, chapter 7), until a new model would pay for itself. Where L-BFGS gets nowhere from a mere
diagonal, or its vectors cost more than the data, an iteration is one step by conjugate gradients.
"""

from __future__ import annotations

import math

import numpy as np

from fastlogit._solvers import costs
from fastlogit._solvers.conjugate import conjugate_gradients
from fastlogit._solvers.curvature import Ladder, Model
from fastlogit._solvers.factors import CentredDiagonal, Factor
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.progress import ROUNDING_GAP, Progress, Solution, Status
from fastlogit._solvers.secants import MEMORY, QuasiNewton
from fastlogit._solvers.stopping import Referee
from fastlogit._types import Floats

SECANT_PASSES = 40
SAFETY = 50  # how far a bound on the gap may exceed the target
MOST_CG_STEPS = 1000
MOST_STALENESS = 1000
BADLY_CUT = 0.3  # of a step
AT_WALL = 1e-3  # of a step: a row that the model could not see has stopped it
STALLED_GAP = 1e-10  # a failed search below it has met rounding error


class Newton:
    def __init__(self, objective: Objective, start: Iterate, progress: Progress) -> None:
        self.objective, self.progress, self.target = objective, progress, progress.target
        self.ladder, self.referee = Ladder(objective), Referee(objective, self.target)
        self.at = start
        self.before: Iterate | None = None
        self.model: Model | None = None
        self.gap = self.previous_gap = 1.0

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
        is_truncated = model.is_diagonal and not self._secants_pay()
        quasi_newton = QuasiNewton(model.factor, 0 if is_truncated else self.at.coef.size)
        gaps: list[float] = []
        while not self.objective.is_separated(self.at):
            fresh = not gaps
            if is_truncated:
                direction = -model.factor.solve(self.at.gradient)
                fall = -0.5 * float(np.vdot(self.at.gradient, direction))
            else:
                direction, fall = quasi_newton.direction(self.at)
            if not math.isfinite(fall):
                raise OverflowError
            small = fall <= max(self.target, ROUNDING_GAP) * self.at.value
            staleness = (
                1.0 if fresh or not (small and model.is_whole) else self.objective.drift(model.built_at, self.at)
            )
            if fall <= self.target * self.at.value and self._is_proven(model, staleness):
                self.gap = fall / self.at.value
                return self._finish(model, direction)
            if is_truncated or (small and not model.is_whole):
                direction, fall, solved = self._conjugate(model.factor, small)
                fresh = True
            else:
                solved = model.is_whole
            self.previous_gap, self.gap = self.gap, fall / self.at.value
            small = self.referee.is_small(self.gap) and solved
            if small and staleness > MOST_STALENESS:
                return None
            start = self.at
            if not self._step(direction, small, fresh):
                return self._after_failure(model, fresh)
            if small and self._is_believed(model, start, staleness):
                return self.referee.solution(self.at)
            if small and fresh and self.referee.gives_up(start):
                return self.referee.solution(self.at)
            gaps.append(self.gap)
            self.ladder.note_gap(self.gap / self.target)
            if self.objective.last_length < BADLY_CUT and self.ladder.plan.n_sampled and model.is_whole and fresh:
                self.ladder.use_more_rows()  # the sample missed rows that matter
                return None
            if is_truncated or small or self._wants_new_model(model, gaps):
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

    def _conjugate(self, factor: Factor, seems_small: bool) -> tuple[Floats, float, bool]:
        """Newton's step, its fall, and whether that is accurate."""

        def multiply(direction: Floats) -> Floats:
            return self.objective.hessian_product(self.at, direction)

        goal, gradient = self.target * self.at.value, self.at.gradient
        if not seems_small:
            # The farther the optimum, the less a precise step is worth.
            accuracy, most_steps = min(0.3, max(self.gap**0.5, 1e-3)), 30 + 2 * self.objective.n_passes
            step, fall, _ = conjugate_gradients(
                multiply, factor.solve, gradient, accuracy, min(most_steps, MOST_CG_STEPS), 0.1 * goal
            )
            return step, fall, False
        return conjugate_gradients(multiply, factor.solve, gradient, 0.01, MOST_CG_STEPS)

    def _is_proven(self, model: Model, staleness: float) -> bool:
        """Whether a small estimate of the gap needs no further step to confirm it."""
        # The last step tells as much as a further one, if it was a whole step of this model.
        telling = model.is_whole and self.at is not model.built_at and self.objective.last_length == 1
        if telling and self.before is not None and self._is_believed(model, self.before, staleness):
            return True
        if self.objective.penalty.unpenalised.any():
            return False
        # The L2 term alone may bound the gap.
        if not isinstance(factor := model.factor, CentredDiagonal) or model.built_at is not self.at:
            if (
                np.vdot(self.at.gradient[:-1] / self.objective.penalty.l2[:-1], self.at.gradient[:-1])
                > 1e3 * self._safe
            ):
                return False
            factor = self.ladder.diagonal(self.at)
        return factor.gap_bound(self.at.gradient) <= self._safe

    @property
    def _safe(self) -> float:
        return SAFETY * self.target * self.at.value

    def _is_believed(self, model: Model, start: Iterate, staleness: float) -> bool:
        """Whether the step from `start` shows a small estimate to be right, from a model that is so much too stiff."""
        if not self.referee.is_steady(start, self.at, staleness):
            return False
        if staleness == 1:
            return True
        plain = 0.5 * np.vdot(self.at.gradient, model.factor.solve(self.at.gradient))
        return plain * staleness <= max(self._safe, ROUNDING_GAP * self.at.value)

    def _wants_new_model(self, model: Model, gaps: list[float]) -> bool:
        if self.ladder.has_better(model) or self.objective.last_length < AT_WALL:
            return True
        if model.is_diagonal:
            return not self._secants_pay()
        if model.is_exact and model.cost < 6 and self._is_cheap():
            # If the curvature has held and progress is still slow, damping is the cause, which secants make up for.
            is_slow = len(gaps) < MEMORY and self.gap > 0.01 * self.previous_gap
            return not is_slow or self.objective.drift(model.built_at, self.at) > 1.5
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

    def _secants_pay(self) -> bool:
        """On an easy problem they take about half the passes of conjugate gradients, which wait for each step."""
        is_light = costs.secant_update(self.objective.design, MEMORY // 2) < 0.5 * self.ladder.pass_cost
        return is_light and self.objective.n_passes < SECANT_PASSES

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

    def _finish(self, model: Model, direction: Floats) -> Solution:
        # Where a pass costs next to nothing, the step in hand doubles the correct digits.
        if self._is_cheap() and model.is_whole and not self.referee.suspects_runaway:
            self._step(direction, small=False, fresh=False)
        if not self.progress.steps:
            self.progress.record(self.at.value, self.gap)
        return self.referee.solution(self.at)
