"""What Python makes of separation. The rule itself is in `src/solvers/separation.pyx`."""

from __future__ import annotations

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._penalty import Penalty
from fastlogit._problem import Solution, Status
from fastlogit._types import Floats, Indices

LEAST_MOVE = 1e-5  # of the largest, for a column to be named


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
