"""The stopping rule: the estimate of the gap must be small, and a duality gap must confirm it.

The estimate is the decrease that a step promises. It can be far too small: the model of the Hessian may be rough, and
a row with a huge entry can dominate even the true one while its loss vanishes.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from fastlogit._solvers import costs, separation
from fastlogit._solvers.directions.direction import Direction, Step
from fastlogit._solvers.duality import Certificate, Dual
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.progress import PROMISED_GAP, Progress, Status
from fastlogit._types import Floats

ROUNDING_GAP = 1e-12  # from here down, an estimate that stops falling has met rounding error
TAIL_GAP = 1e-3  # a step that promises less, and yet goes further than it aimed, is on an exponential tail
TAIL_DROP = 0.5  # as is one that takes this share of a probability
WITHIN_REACH, MOST_WAITS = 300, 6  # a gradient whose gap is within this factor of the goal may take a few more steps
MOST_IDLE_PROOFS = 8


class StoppingRule:
    most_stuck_steps = 12

    def __init__(
        self, objective: Objective, progress: Progress, lower_bound: float = -math.inf, may_separate: bool = True
    ) -> None:
        self.objective, self.progress, self.lower_bound, self.may_sample = objective, progress, lower_bound, True
        self.dual, self.has_free_columns = Dual(objective), may_separate and bool(objective.penalty.unpenalised.any())
        self.takes_last_step = costs.one_pass(objective.design) < 10 * costs.CALL  # it doubles the correct digits
        self.ray: Floats | None = None
        self.is_too_slow: Callable[[], bool] | None = None  # tells when another method should take over
        self.estimates = [math.inf] * 3
        self.n_waits, self.n_failures, self.n_stuck, self.n_idle = 0, 0, 0, 0.0
        self.best = math.inf, math.inf  # the least objective and gap that a failed proof has met
        self.vanishing_loss = separation.VANISHED_LOSS * objective.design.least_weight * self.has_free_columns

    @property
    def estimate(self) -> float:
        return self.estimates[-1] if len(self.estimates) > 3 else 0.0

    def has_no_loss(self, at: Iterate) -> bool:
        return at.point.loss <= self.vanishing_loss or at.value < 1e-290

    def try_gradient(self, at: Iterate) -> None:
        """Take the lower bound that needs no step, if it is good enough to end the fit."""
        if self.dual.forecast(at) <= 0.7 * (goal := self.progress.proof_target * at.value):
            self.lower_bound = max(self.lower_bound, at.value - self.dual.certify(at, None, goal).gap)

    def check_point(self, at: Iterate, direction: Direction) -> Status | None:
        """Whether the fit has ended without a further step."""
        if self.has_no_loss(at):
            self.ray = separation.find_ray(self.objective, at.coef)
            if self.ray is not None or at.value < 1e-290:
                return Status.SEPARATED
            self.vanishing_loss = 1e-3 * at.point.loss
        if inner := direction.inner_solution(self.objective, at):
            self.lower_bound, self.ray = inner.lower_bound, inner.ray
            return inner.status
        if self.lower_bound >= (1 - self.progress.proof_target) * at.value:
            return Status.CONVERGED
        return Status.STALLED if self.is_too_slow and self.is_too_slow() else None

    def check_step(self, at: Iterate, step: Step, direction: Direction) -> tuple[Status | None, Step]:
        """Whether the fit has ended, and the step to take, which may be a better one."""
        if not math.isfinite(estimate := step.decrease / at.value):
            raise OverflowError
        self.estimates.append(estimate)
        is_rounding = 0.5 * self.estimates[-4] < estimate < ROUNDING_GAP
        if step.is_final or (
            estimate > max(self.progress.target, TAIL_GAP**3 * (self.ray is not None)) and not is_rounding
        ):
            return None, step
        if self.ray is not None:
            return Status.QUASI_SEPARATED, step
        if self.progress.target > PROMISED_GAP and not self.progress.wants_proof:
            return Status.CONVERGED, step
        goal = self.progress.proof_target * at.value
        is_direct = step.is_exact and not self.n_failures
        forecast = math.inf if is_direct or self.n_failures else self.dual.forecast(at) / goal
        if forecast > 0.7 and self.may_sample and not (is_direct or self.n_failures) and self.progress.wants_proof:
            if (columns := self.dual.stiffest_columns) is not None and (
                left := self.dual.forecast(at, columns) / goal
            ) < 0.5:
                self.may_sample, certificate = False, self.dual.certify_on_sample(at, goal)
                if certificate.is_proof and certificate.gap <= goal and not self._is_on_tail(certificate):
                    self.lower_bound = at.value - certificate.gap
                    return Status.CONVERGED, step
            elif columns is not None and left < WITHIN_REACH:
                forecast = max(left, 1)
        if 0.7 < forecast < WITHIN_REACH and self.n_waits < MOST_WAITS and not is_rounding:
            self.n_waits += 1
            return None, step
        if not self.progress.wants_proof:
            return Status.CONVERGED, step
        if forecast <= 0.7 and not self.has_free_columns:
            certificate = self.dual.certify(at, None, goal)
        else:
            if not is_direct:
                step = direction.exact_step(self.objective, at, self.dual.test(at, goal, strict=self.n_failures > 0))
            certificate = self.dual.certify(at, step, goal)
        return self._verdict(at, certificate, goal, direction), step

    def _is_on_tail(self, certificate: Certificate) -> bool:
        return self.has_free_columns and certificate.largest_drop > TAIL_DROP

    def _verdict(self, at: Iterate, certificate: Certificate, goal: float, direction: Direction) -> Status | None:
        if certificate.is_proof:
            self.lower_bound = max(self.lower_bound, at.value - certificate.gap)
        if is_on_tail := self._is_on_tail(certificate):
            self.ray = separation.find_ray(self.objective, certificate.step)
            if self.ray is not None:
                return Status.QUASI_SEPARATED
        if certificate.gap <= goal and not (is_on_tail and self.n_failures < 3):
            return Status.CONVERGED
        value, gap = self.best
        is_idle = at.value > value * (1 - 1e-3 * PROMISED_GAP) and not certificate.gap < 0.5 * gap
        self.n_failures, self.n_idle = (
            self.n_failures + 1,
            (self.n_idle + (0.2 if certificate.largest_drop > TAIL_DROP else 1)) * is_idle,
        )
        self.best = at.value, min(gap, certificate.gap)
        direction.distrust()
        if self.n_idle and self._last_word(at) is Status.CONVERGED:
            return Status.CONVERGED
        return Status.STALLED if self.n_idle >= MOST_IDLE_PROOFS else None

    def _last_word(self, at: Iterate) -> Status:
        """Rounding error may keep a fit from a target that is tighter than the promise."""
        if self.ray is not None:
            return Status.QUASI_SEPARATED
        return Status.CONVERGED if self.lower_bound >= (1 - PROMISED_GAP) * at.value else Status.STALLED

    def check_move(self, start: Iterate, at: Iterate, step: Step, length: float, has_more: bool) -> Status | None:
        """Whether the fit has ended with a line search. `has_more` tells whether a failed one can be helped."""
        is_on_tail = length > 2 and step.decrease < TAIL_GAP * start.value
        # A sample may miss all the rows of a tail. Its step then has no limit, and jumps to the tail's end.
        has_jumped = length > 0 and step.decrease > start.value / TAIL_GAP
        if self.has_free_columns and self.ray is None and (is_on_tail or has_jumped):
            self.ray = separation.find_ray(self.objective, step.change)  # before rounding error hides these rows
        self.n_stuck = (self.n_stuck + 1) * (length < 1e-3 and at.value > (1 - ROUNDING_GAP) * start.value)
        if self.n_stuck >= self.most_stuck_steps:
            return self._last_word(at)
        return None if length or has_more or self.estimate < ROUNDING_GAP else self._last_word(at)
