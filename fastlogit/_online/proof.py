"""How far a first-order fit is from the optimum. A small change of the objective says nothing of that."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from fastlogit._designs.design import Design
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress, Solution, Status

PROMISED_GAP = 0.0099  # of the objective, and so under 1% of the optimum
WITNESS_TOL = 0.02  # its square is the slack of the bound


class Proof:
    """The dual point comes from a loose Newton fit. That of SGD's own probabilities is no bound on unscaled columns."""

    def __init__(self, design: Design, penalty: Penalty, newton: Callable[[Problem, Progress], Solution]) -> None:
        self.design, self.penalty, self.newton = design, penalty, newton
        self._witness: Solution | None = None

    @property
    def witness(self) -> Solution:
        self._witness = self._witness or self.newton(Problem(self.design, self.penalty), Progress(WITNESS_TOL))
        return self._witness

    def status_at(self, value: float) -> Status:
        """Of a fit whose objective has settled at this value. It goes on if it is `OUT_OF_ITERATIONS`."""
        if not self.witness.lower_bound > 0:
            return Status.STALLED
        return Status.CONVERGED if self.witness.lower_bound >= (1 - PROMISED_GAP) * value else Status.OUT_OF_ITERATIONS

    def attached_to(self, solution: Solution) -> Solution:
        if self.witness.ray is not None:
            return replace(solution, status=self.witness.status, ray=self.witness.ray, culprits=self.witness.culprits)
        return replace(
            solution, value=solution.loss + self.penalty.value(solution.coef), lower_bound=self.witness.lower_bound
        )
