"""The interface between the outer loop and a way to find steps."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from fastlogit._designs.gram import GramPlan
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.progress import Solution
from fastlogit._types import Floats

BLOCKED = 1e-3  # of a step: a row that the model could not see has stopped it
STALE_DECREASE = 0.02  # of the objective: after so much progress, a new model is a different one


@dataclass
class Step:
    change: Floats
    decrease: float  # that the model promises
    may_expand: bool = False
    is_exact: bool = False  # whether it minimises the model with the true Hessian
    gradient: Floats | None = None  # of that model's smooth part at its end, where that is known
    is_final: bool = False  # whether it comes from an inner fit, which has had its own stopping rule


class Test(NamedTuple):
    """When an exact step is accurate enough."""

    excess: Callable[[Floats, Floats], float]  # of a step with its `Step.gradient`: it must be under 1
    goal: float  # for the gap


class Direction(ABC):
    plan: GramPlan | None = None  # of the Hessian that it will want at the next point

    @abstractmethod
    def is_spent(self, objective: Objective, at: Iterate) -> bool:
        """Whether the next step needs `renew`, which begins an iteration."""

    @abstractmethod
    def renew(self, objective: Objective, at: Iterate) -> None: ...

    @abstractmethod
    def step(self, objective: Objective, at: Iterate) -> Step: ...

    def exact_step(self, objective: Objective, at: Iterate, test: Test) -> Step:
        """The step by the true Hessian."""
        return self.step(objective, at)

    def observe(self, length: float) -> bool:
        """Learn how far the last step went. Returns whether there is something else to try, had it failed."""
        return False

    def distrust(self) -> None:  # noqa: B027
        """Learn that a small estimate of the gap was not confirmed."""

    def inner_solution(self, objective: Objective, at: Iterate) -> Solution | None:
        """The solution that an inner fit reached, if it holds for the whole problem."""
        return None

    def restart(self, objective: Objective, target: float) -> None:  # noqa: B027
        """Begin a fit of the same design, perhaps with another strength of the penalty."""


class Age:
    """The steps that one model of the Hessian has served, which show when another would repay its cost."""

    def __init__(self, at: Iterate, cost: float, target: float) -> None:
        self.built_at, self.cost, self.target = at, cost, target
        self.gaps: list[float] = []
        self.length = 1.0  # of the last step

    @property
    def is_old(self) -> bool:
        return len(self.gaps) > 3 * self.cost + 10

    def is_stale(self, at: Iterate) -> bool:
        return self.built_at.value > (1 + STALE_DECREASE) * at.value

    def is_spent(self, at: Iterate) -> bool:
        gaps = self.gaps
        if self.length < BLOCKED or self.is_old or (gaps and self.cost == 0):
            return True
        if not gaps or len(gaps) < self.cost:
            return False
        n_recent = min(len(gaps) - 1, 3)
        rate = (gaps[-1] / gaps[-1 - n_recent]) ** (1 / n_recent) if n_recent and gaps[-1 - n_recent] > 0 else 0.0
        if 0 < rate < 1 and math.log(self.target / gaps[-1]) / math.log(rate) <= self.cost + 3:
            return False  # the end is nearer than that
        return self.is_stale(at) or self.length != 1
