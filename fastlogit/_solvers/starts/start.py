"""What a start hands to the outer loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from fastlogit._designs.design import Design, Moments
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers.directions.direction import Direction
from fastlogit._solvers.progress import Progress, Solution
from fastlogit._types import Floats

Solve = Callable[[Design, Penalty, Progress], Solution]


@dataclass
class Start:
    coef: Floats | None = None
    lower_bound: float = -math.inf
    direction: Direction | None = None  # with a model of the Hessian at `coef`
    is_near: bool = False  # whether `coef` may well be optimal as it is
    is_reusable: bool = True  # whether the direction serves another strength of the penalty too
    moments: Moments | None = None  # estimates that spare a pass, and show that no column needs conditioning
