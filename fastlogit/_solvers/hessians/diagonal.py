"""The Hessian's diagonal once each column is centred, which takes the intercept out of the conditioning."""

from __future__ import annotations

from copy import copy

import numpy as np

from fastlogit import _native
from fastlogit._designs.design import Moments
from fastlogit._solvers.hessians.held import DAMPING, TINY
from fastlogit._types import Floats, Mask


class CentredDiagonal:
    def __init__(self, curvature: Moments, stiffness: Floats) -> None:
        self.intercept = 1 / np.maximum(curvature.total + stiffness[-1], TINY)
        self.centre = np.multiply(curvature.sums, self.intercept, order="C")
        spread = np.multiply(self.centre, curvature.sums, order="C")
        np.maximum(np.subtract(curvature.squares, spread, out=spread), DAMPING * curvature.squares, out=spread)
        spread += stiffness[:-1]
        self.inverse = np.divide(1, np.maximum(spread, TINY, out=spread), out=spread)

    def solve(self, gradient: Floats) -> Floats:
        step = np.empty(gradient.shape)
        step[-1] = gradient[-1] * self.intercept
        _native.solve_centred(np.ascontiguousarray(gradient), self.centre, self.inverse, step)
        return step

    def restricted(self, face: Mask) -> CentredDiagonal:
        """The model that moves only some coefficients."""
        part = copy(self)
        part.inverse, part.intercept = self.inverse * face[:-1], self.intercept * face[-1]
        part.centre = self.centre * face[-1]
        return part
