"""Plain (proximal) gradient descent: SGD whose batch is all the rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._online.proof import Proof
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress, Solution, Status
from fastlogit._solvers import separation
from fastlogit._types import Floats

DIVERGED_LOSS = 1e12  # for a unit of weight


@dataclass(frozen=True)
class Settings:
    batch_size: int | None = 1  # None for all rows
    learning_rate: float | None = None  # a constant step on the mean objective, in X's own units
    seed: int = 0


class Iterate(NamedTuple):
    coef: Floats
    loss: float
    value: float
    gradient: Floats  # of the loss and the ridge


def check_stable(value: float, total_weight: float = np.inf) -> None:
    """Refuse an objective that shows margins beyond any use, or any other sum that is not finite."""
    if not abs(value) < DIVERGED_LOSS * total_weight:
        raise ValueError("Gradient descent diverged. Lower learning_rate, or leave it 'auto'.")


def gradient_descent(
    design: Design, penalty: Penalty, progress: Progress, settings: Settings, start: Floats | None, proof: Proof
) -> Solution:
    """The automatic rate works on standardised columns, and is as long as keeps the descent sure."""
    problem = Problem(design, penalty)
    problem.check_range()
    moments, rate, squares = design.moments, settings.learning_rate, design.moments.squares
    if rate is None and penalty.has_free_intercept:
        centred = (moments.squares > 2 * moments.spread) | (not design.is_sparse)
        shift, squares = (centred * moments.mean)[:, 0], np.where(centred, moments.spread, squares)
        problem = problem.shifted(shift)

    def evaluated(coef: Floats) -> Iterate:
        progress.n_passes += 1
        point = problem.design.evaluate(coef)
        return Iterate(coef, point.loss, point.loss + penalty.value(coef), point.gradient + penalty.l2 * coef)

    progress.note("gradient descent")
    at = evaluated(
        penalty.feasible(problem.null_coef() * (rate is None)) if start is None else problem.better_start(start)
    )
    diagonal = 0.25 * np.vstack([squares, moments.total]) + penalty.stiffness
    steps = np.where(diagonal > 0, 1 / diagonal, 0) if rate is None else np.full_like(diagonal, rate / moments.total[0])

    def stepped(length: float) -> Iterate:
        aim, threshold = (
            at.coef - length * steps * at.gradient,
            0 if penalty.l1 is None else length * steps * penalty.l1,
        )
        return evaluated(penalty.feasible(aim - np.clip(aim, -threshold, threshold)))

    status, length = Status.OUT_OF_ITERATIONS, 1.0
    while status is Status.OUT_OF_ITERATIONS and progress.next_iteration():
        trial = stepped(length)
        while rate is None and length > 1e-12 and not _is_sure(at, trial, diagonal / length):
            length /= 2
            trial = stepped(length)
        check_stable(trial.value, moments.total[0])
        if abs(at.value - trial.value) < progress.tol * trial.value:
            status = proof.status_at(trial.value)
        if separation.is_complete(design, penalty, trial.loss):
            status = Status.SEPARATED
        at, length = trial, min(1.5 * length, 1e12) if rate is None else 1.0
        progress.record(at.value)
    coef = problem.outward(at.coef)
    if status is Status.SEPARATED:
        return separation.completely_separated(design, penalty, coef, at.loss)
    return proof.attached_to(Solution(coef, at.loss, status))


def _is_sure(start: Iterate, trial: Iterate, stiffness: Floats) -> bool:
    """Whether the objective fell by what a short enough step guarantees."""
    promised = 0.5 * float(np.nansum(stiffness * (trial.coef - start.coef) ** 2))
    return trial.value <= start.value * (1 + 1e-14) - promised
