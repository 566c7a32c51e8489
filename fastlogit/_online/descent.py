"""Plain (proximal) gradient descent: SGD whose batch is all the rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress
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


def check_stable(value: float, total_weight: float = np.inf) -> None:
    """Refuse an objective that shows margins beyond any use, or any other sum that is not finite."""
    if not abs(value) < DIVERGED_LOSS * total_weight:
        raise ValueError("Gradient descent diverged. Lower learning_rate, or leave it 'auto'.")


def gradient_steps(
    design: Design, penalty: Penalty, progress: Progress, settings: Settings, start: Floats | None
) -> Iterator[Iterate]:
    """As `sgd.epochs`. The automatic rate works on standardised columns, and is as long as keeps the descent sure."""
    problem = Problem(design, penalty)
    problem.check_range()
    moments, rate, squares = design.moments, settings.learning_rate, design.moments.squares
    if rate is None and penalty.has_free_intercept:
        centred = (moments.squares > 2 * moments.spread) | (not design.is_sparse)
        shift, squares = (centred * moments.mean)[:, 0], np.where(centred, moments.spread, squares)
        problem = problem.shifted(shift)

    def evaluated(coef: Floats) -> tuple[Iterate, Floats]:
        progress.n_passes += 1
        point = problem.design.evaluate(coef)
        return Iterate(coef, point.loss, point.loss + penalty.value(coef)), point.gradient + penalty.l2 * coef

    progress.note("gradient descent")
    first = penalty.feasible(problem.null_coef() * (rate is None)) if start is None else problem.better_start(start)
    (at, gradient), length = evaluated(first), 1.0
    diagonal = 0.25 * np.vstack([squares, moments.total]) + penalty.stiffness
    steps = np.where(diagonal > 0, 1 / diagonal, 0) if rate is None else np.full_like(diagonal, rate / moments.total[0])
    for _ in range(progress.max_iter):
        while True:
            aim, pull = at.coef - length * steps * gradient, 0 if penalty.l1 is None else length * steps * penalty.l1
            trial, slopes = evaluated(penalty.feasible(aim - np.clip(aim, -pull, pull)))
            promised = 0.5 * float(np.nansum(diagonal / length * (trial.coef - at.coef) ** 2))  # by a short enough step
            if rate is not None or length <= 1e-12 or trial.value <= at.value * (1 + 1e-14) - promised:
                break
            length /= 2
        at, gradient, length = trial, slopes, min(1.5 * length, 1e12) if rate is None else 1.0
        yield at._replace(coef=problem.outward(at.coef))
    yield at._replace(coef=problem.outward(at.coef))
