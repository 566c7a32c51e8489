"""When to stop, and the record of a fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from time import perf_counter

import numpy as np

from fastlogit._types import Floats

SMALLEST_GAP = 1e-24  # no gradient is accurate enough to show less
ROUNDING_GAP = 1e-13  # from here down, an estimate that stops falling has met rounding error


class Status(Enum):
    CONVERGED = auto()
    OUT_OF_ITERATIONS = auto()
    STALLED = auto()  # no step lowers the objective, yet the gap is not shown to be small
    SEPARATED = auto()  # the loss tends to zero
    QUASI_SEPARATED = auto()  # the loss of some rows tends to zero


@dataclass
class Progress:
    """The limits of one fit, and its steps so far. An iteration takes several steps if they share a Hessian."""

    tol: float = 1e-4
    max_iter: int = 100
    report: Callable[[int, float, float], None] | None = None  # gets each step's iteration, objective and gap
    n_iter: int = 0
    steps: list[tuple[int, float, float, float]] = field(default_factory=list)
    started: float = field(default_factory=perf_counter)

    @property
    def target(self) -> float:
        """The relative gap at which to stop."""
        return max(self.tol * self.tol, SMALLEST_GAP)

    def next_iteration(self) -> bool:
        """Begin another iteration, if one is left."""
        allowed = self.n_iter < self.max_iter
        self.n_iter += allowed
        return allowed

    def record(self, objective: float, gap: float = np.nan, clock: float | None = None) -> None:
        """Note a step, with the relative gap that was estimated before it."""
        self.steps.append((self.n_iter, objective, (clock or perf_counter()) - self.started, gap))
        if self.report:
            self.report(self.n_iter, objective, gap)

    def history(self) -> dict[str, np.ndarray]:
        iteration, objective, time, gap = np.array(self.steps).reshape(-1, 4).T
        return {"iteration": iteration.astype(np.intp), "objective": objective, "time": time, "gap": gap}


@dataclass
class Solution:
    coef: Floats
    loss: float
    status: Status
    runaway: Floats | None = None  # under separation, a direction in which the loss falls for ever
