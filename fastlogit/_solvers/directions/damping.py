"""Levenberg and Marquardt's damping of a model, after a step that had to be cut.

A rare column whose rows have lost their curvature would else take a huge step, and the cut stalls all the others.
"""

from __future__ import annotations

import numpy as np

from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._types import Floats

FIRST, MOST, LEAST = 0.05, 1000, 1e-7


class Damping:
    """`level` counts in the curvature of one more typical row for each column."""

    def __init__(self, first: float = FIRST, most: float = MOST) -> None:
        self.first, self.most, self.level = first, most, 0.0
        self._typical: Floats | None = None

    def __bool__(self) -> bool:
        return self.level > 0

    @property
    def can_increase(self) -> bool:
        return self.level <= self.most

    def increase(self) -> None:
        self.level = 10 * self.level or self.first

    def decrease(self, is_near: bool) -> None:
        self.level = 0.0 if is_near or self.level < LEAST else self.level / 4

    def diagonal(self, objective: Objective, at: Iterate) -> Floats | float:
        if not self.level:
            return 0.0
        design = objective.design
        if self._typical is None:
            moments = objective.moments
            squares = moments.spread[:, 0] / (design.nonzero_weights() + 1e-300 if design.is_sparse else moments.total)
            self._typical = np.append(squares, 1)[:, None]
        return self.level * at.point.loss / design.n_rows * self._typical  # a row's curvature is about its loss
