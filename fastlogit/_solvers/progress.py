"""The limits of a fit, its record, and its result."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from time import perf_counter

import numpy as np

from fastlogit._types import Floats, Indices

SMALLEST_TARGET = 1e-24  # no gradient is accurate enough to show less
SMALLEST_PROOF = 1e-12  # nor any difference of objectives
PROMISED_GAP = 1e-6


class Status(Enum):
    CONVERGED = auto()
    OUT_OF_ITERATIONS = auto()
    STALLED = auto()  # no step lowers the objective, yet the gap is not shown to be small
    SEPARATED = auto()  # the loss tends to zero
    QUASI_SEPARATED = auto()  # the loss of some rows tends to zero


@dataclass
class Work:
    """What a fit has done."""

    methods: list[str] = field(default_factory=list)
    n_passes: int = 0
    n_hessians: int = 0
    n_sweeps: int = 0  # of coordinate descent
    n_cuts: int = 0  # steps that the line search had to halve at least

    def note(self, method: str) -> None:
        if method not in self.methods:
            self.methods.append(method)

    def __add__(self, other: Work) -> Work:
        methods = list(dict.fromkeys(self.methods + other.methods))
        return Work(
            methods, self.n_passes + other.n_passes, self.n_hessians + other.n_hessians, self.n_sweeps + other.n_sweeps
        )

    def __str__(self) -> str:
        counts = [f"{self.n_passes} pass{'es' * (self.n_passes != 1)}"]
        counts += [
            f"{n} {kind}{'s' * (n != 1)}" for n, kind in ((self.n_hessians, "Hessian"), (self.n_sweeps, "sweep")) if n
        ]
        return f"{', '.join(self.methods) or 'no step'}: {', '.join(counts)}"


@dataclass
class Progress:
    """An iteration takes several steps if they share a model of the Hessian."""

    tol: float = 1e-4
    max_iter: int = 100
    report: Callable[[int, float, float], None] | None = None  # gets each step's iteration, objective and gap
    wants_proof: bool = True  # without it the estimate of the gap decides, which is enough for a start
    n_iter: int = 0
    steps: list[tuple[int, float, float, float]] = field(default_factory=list)
    work: Work = field(default_factory=Work)
    started: float = field(default_factory=perf_counter)
    watch: Callable[[Floats], None] | None = None  # gets each step's coefficients, so the fit takes no start's route

    @property
    def target(self) -> float:
        """The estimate of the relative gap at which to stop."""
        return max(self.tol * self.tol, SMALLEST_TARGET)

    @property
    def proof_target(self) -> float:
        """The duality gap that must confirm it. A bound is looser than an estimate."""
        return max(self.target, min(100 * self.target, PROMISED_GAP), SMALLEST_PROOF)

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

    def __add__(self, later: Progress) -> Progress:
        return replace(self, steps=self.steps + later.steps, work=self.work + later.work)

    def history(self) -> dict[str, np.ndarray]:
        iteration, objective, time, gap = np.array(self.steps).reshape(-1, 4).T
        return {"iteration": iteration.astype(np.intp), "objective": objective, "time": time, "gap": gap}


@dataclass
class Solution:
    coef: Floats
    loss: float
    status: Status
    value: float = math.nan  # of the objective
    lower_bound: float = -math.inf  # proven, for the objective anywhere
    ray: Floats | None = None  # under separation, a direction in which the loss falls for ever
    culprits: Callable[[], Indices] | None = None  # finds the columns to blame for that

    @property
    def gap(self) -> float:
        """The proven relative gap, or NaN."""
        return max(1 - self.lower_bound / self.value, 0.0) if self.lower_bound > 0 and self.value else math.nan
