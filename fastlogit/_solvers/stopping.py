"""When a small Newton decrement really means a small gap.

The decrement measures the gap of the quadratic model, which is the objective's only while the curvature holds. A row
with a huge entry, or one that a free column separates, can dominate the Hessian as its loss vanishes. The decrement
is then tiny, though much may be gained once that row is out of the way. The sign of it is that each step, however
little it gains, still cuts some row's curvature to a fraction.
"""

from __future__ import annotations

import math

from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.progress import ROUNDING_GAP, Solution, Status

STEADY_DRIFT = 1.5  # Newton's step down an exponential tail gives e
MOST_RUNAWAY_STEPS = 12


class Referee:
    """Watches the iterates whose decrement is small."""

    def __init__(self, objective: Objective, target: float) -> None:
        self.objective, self.target = objective, target
        self.first_small: Iterate | None = None  # since when the decrement has been small
        self.n_small = 0
        self._gaps: list[float] = []

    def is_small(self, gap: float) -> bool:
        """Whether a relative gap has met the target, or rounding error."""
        self._gaps.append(gap)
        return gap <= self.target or (gap <= ROUNDING_GAP and len(self._gaps) > 3 and gap > 0.5 * self._gaps[-4])

    def is_steady(self, before: Iterate, after: Iterate, shortened: float = 1.0) -> bool:
        """Whether a step left all curvature about as it was. It may be `shortened` times less than Newton's own."""
        return math.log(self.objective.drift(before, after)) * shortened <= math.log(STEADY_DRIFT)

    def gives_up(self, after: Iterate) -> bool:
        """Note a step that promised little and was not steady. True once so many have gained nothing that none will."""
        if self.first_small is None or after.value < self.first_small.value * (1 - 100 * max(self.target, 1e-12)):
            self.first_small, self.n_small = after, 0
        self.n_small += 1
        return self.n_small > MOST_RUNAWAY_STEPS

    @property
    def suspects_runaway(self) -> bool:
        """Ordinary convergence settles within a step or two."""
        return self.n_small > 2

    def solution(self, at: Iterate) -> Solution:
        first, free = self.first_small, self.objective.penalty.unpenalised
        if first is None or not self.suspects_runaway or at.value < first.value * (1 - 100 * max(self.target, 1e-12)):
            return Solution(at.coef, at.point.loss, Status.CONVERGED)
        if not free.any() or self.objective.drift(first, at) < 1e3:
            return Solution(at.coef, at.point.loss, Status.CONVERGED)
        # The long way gained nothing, so the first, moderate coefficients are as good.
        return Solution(first.coef, first.point.loss, Status.QUASI_SEPARATED, at.coef - first.coef)
