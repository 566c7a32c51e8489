"""The rule for separation: there is no optimum if an unpenalised direction helps some rows and harms none."""

from __future__ import annotations

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers.objective import Objective
from fastlogit._solvers.progress import Solution, Status
from fastlogit._types import Floats, Indices

VANISHED_LOSS = 1e-6  # times the least weight; anything under log 2 shows that every row is classified rightly
HARM = 1e-5  # a row may lose this share of its own terms, and of the largest gain, to the direction's inaccuracy
LEAST_MOVE = 1e-5  # of the largest, for a column to be named
NOISE_LEVELS = (1e-2, 1e-4, 1e-6, 0)  # of the largest move: what a column's must exceed to count


def moves(design: Design, direction: Floats) -> Floats:
    """How far the direction moves the margins, by each column and by the intercepts."""
    sizes = np.append(np.sqrt(design.moments.squares / design.moments.total), 1)
    return np.abs(design.loss.identified(direction.copy())).max(axis=1) * sizes


def find_ray(objective: Objective, direction: Floats) -> Floats | None:
    """A part of `direction` that separates, with as few columns as may be."""
    direction, n_tried = objective.penalty.recession(direction), 0
    sizes = moves(objective.design, direction)
    for level in NOISE_LEVELS:
        if (kept := sizes > level * sizes.max()).sum() > n_tried:
            ray, n_tried = direction * kept[:, None], kept.sum()
            objective.count_pass()
            relative_harm, harm, gain = objective.design.advantages(ray)
            if gain > 0 and relative_harm <= HARM and harm <= HARM * gain:
                return ray
    return None


def is_complete(design: Design, penalty: Penalty, loss: float) -> bool:
    """The case that needs no ray: without a penalty or an offset, so small a loss has every row on its own side."""
    return loss < 0.1 * design.least_weight and bool(penalty.unrestrained[:-1].all()) and not design.has_offset


def completely_separated(design: Design, penalty: Penalty, coef: Floats, loss: float) -> Solution:
    return Solution(coef, loss, Status.SEPARATED, ray=coef, culprits=lambda: strongest_columns(design, penalty, coef))


def strongest_columns(design: Design, penalty: Penalty, ray: Floats) -> Indices:
    """The columns that carry a ray, the strongest first."""
    sizes = design.moments.spread if penalty.has_free_intercept else design.moments.squares
    with np.errstate(all="ignore"):
        moves = np.abs(design.loss.identified(ray.copy()))[:-1].max(axis=1) * np.sqrt(sizes[:, 0])
    return np.argsort(-moves, kind="stable")[: np.count_nonzero(moves > LEAST_MOVE * moves.max(initial=0))]
