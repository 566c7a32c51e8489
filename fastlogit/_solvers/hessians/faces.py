"""Models of the Hessian on the faces of a curved penalty: a diagonal, or a factor once that repays its cost."""

from __future__ import annotations

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._penalties.penalty import Face
from fastlogit._solvers.directions.conjugate import Operator
from fastlogit._solvers.hessians.diagonal import CentredDiagonal
from fastlogit._solvers.hessians.held import TINY
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._types import Floats


class FaceModel:
    def __init__(self, design: Design) -> None:
        self.design = design
        self.damping: Floats | float = 0.0

    def renew(self, objective: Objective, at: Iterate, damping: float) -> None:
        self.penalty = objective.penalty
        objective.count_pass()
        moments, whole = self.design.curvature_moments(at.point), objective.moments
        self.damping = damping and damping * 0.25 * np.vstack([whole.spread, whole.total])
        extra = self.penalty.ridge_gradient(np.ones_like(at.coef)) + self.damping
        centred = CentredDiagonal(moments, self.penalty.stiffness + np.zeros_like(at.coef) + self.damping)
        self.diagonal = 1 / np.maximum(np.vstack([centred.inverse, centred.intercept]), TINY)
        self.centre, self.steps = centred.centre, 1 / np.maximum(np.vstack([moments.squares, moments.total]) + extra, TINY)
        objective.work.note("proximal Newton-CG")

    def sweep(self, x: Floats, gradient: Floats, accuracy: float, enough: float) -> tuple[Floats, bool]:
        return self.penalty.proximal(x - gradient * self.steps, self.steps), False

    def on_bent_face(self, face: Face) -> Operator:
        assert face.bend is not None
        return face.bend.inverse(self.diagonal, self.centre)
