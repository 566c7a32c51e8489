"""Plain (proximal) gradient descent: SGD whose batch is all the rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers import conditioning, separation
from fastlogit._solvers.objective import Iterate, Objective, null_coef
from fastlogit._solvers.online.proof import Proof
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._types import Floats

DIVERGED_LOSS = 1e12  # for a unit of weight


@dataclass(frozen=True)
class Settings:
    batch_size: int | None = 1  # None for all rows
    learning_rate: float | None = None  # a constant step on the mean objective, in X's own units
    seed: int = 0


def check_stable(value: float, total_weight: float = np.inf) -> None:
    """Refuse an objective that shows margins beyond any use, or any other sum that is not finite."""
    if not abs(value) < DIVERGED_LOSS * total_weight:
        raise ValueError("Gradient descent diverged. Lower learning_rate, or leave it 'auto'.")


def gradient_descent(
    design: Design, penalty: Penalty, progress: Progress, settings: Settings, start: Floats | None, proof: Proof
) -> Solution:
    """The automatic rate works on standardised columns, and is as long as keeps the descent sure."""
    conditioning.check_range(design, penalty)
    moments, rate, shift = design.moments, settings.learning_rate, None
    squares = moments.squares
    if rate is None and penalty.has_free_intercept:
        centred = (moments.squares > 2 * moments.spread) | (not design.is_sparse)
        shift, squares = (centred * moments.mean)[:, 0], np.where(centred, moments.spread, squares)
        design = design.shifted(shift)
    objective = Objective(design, penalty, progress.work, moments)
    progress.work.note("gradient descent")
    if start is None:
        at = objective.at(penalty.feasible(null_coef(design, penalty) * (rate is None)))
    else:
        at = objective.start_at(conditioning.with_intercept_moved(start, shift, 1))[0]
    diagonal = 0.25 * np.vstack([squares, moments.total]) + penalty.stiffness
    steps = np.where(diagonal > 0, 1 / diagonal, 0) if rate is None else np.full_like(diagonal, rate / moments.total[0])

    def stepped(length: float) -> Iterate:
        return objective.at(penalty.proximal(at.coef - length * steps * at.gradient, length * steps))

    status, length = Status.OUT_OF_ITERATIONS, 1.0
    while status is Status.OUT_OF_ITERATIONS and progress.next_iteration():
        trial = stepped(length)
        while rate is None and length > 1e-12 and not _is_sure(at, trial, diagonal / length):
            length /= 2
            trial = stepped(length)
        check_stable(trial.value, moments.total[0])
        if abs(at.value - trial.value) < progress.tol * trial.value:
            status = proof.status_at(trial.value)
        if separation.is_complete(design, penalty, trial.point.loss):
            status = Status.SEPARATED
        at, length = trial, min(1.5 * length, 1e12) if rate is None else 1.0
        progress.record(at.value)
    coef = conditioning.with_intercept_moved(at.coef, shift, -1)
    if status is Status.SEPARATED:
        return separation.completely_separated(design, penalty, coef, at.point.loss)
    return proof.attached_to(Solution(coef, at.point.loss, status))


def _is_sure(start: Iterate, trial: Iterate, stiffness: Floats) -> bool:
    """Whether the objective fell by what a short enough step guarantees."""
    promised = 0.5 * float(np.nansum(stiffness * (trial.coef - start.coef) ** 2))
    return trial.value <= start.value * (1 + 1e-14) - promised
