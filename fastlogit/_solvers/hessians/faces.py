"""Models of the Hessian on the faces of a curved penalty: a diagonal, or a factor once that repays its cost."""

from __future__ import annotations

import numpy as np

from fastlogit import _native
from fastlogit._designs.design import Design
from fastlogit._penalties.penalty import Face
from fastlogit._solvers import costs
from fastlogit._solvers.directions.conjugate import Operator
from fastlogit._solvers.hessians.diagonal import CentredDiagonal
from fastlogit._solvers.hessians.held import TINY
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._types import Floats

EASY_PASSES = 4  # that a step takes even with a fresh Hessian
CHEAP_FACTOR = 10  # passes: such a factor serves well from the first step on


def has_cheap_factor(design: Design) -> bool:
    return costs.factor((design.n_columns + 1) * design.n_margins) <= CHEAP_FACTOR * costs.one_pass(design)


class FaceModel:
    """A Hessian is built, and built again, when the passes that it might have spared have cost as much."""

    def __init__(self, design: Design) -> None:
        self.design, self.plan = design, costs.exact_plan(design)
        self.cost = costs.held_hessian(design, self.plan) / costs.one_pass(design)
        self.n_wasted = EASY_PASSES * CHEAP_FACTOR * has_cheap_factor(design)
        self.damping: Floats | float = 0.0
        self.hessian: Floats | None = None

    def renew(self, objective: Objective, at: Iterate, damping: float, n_passes: int) -> None:
        """`n_passes` were taken by the last step."""
        self.penalty, whole = objective.penalty, objective.moments
        self.damping = damping and damping * 0.25 * np.vstack([whole.spread, whole.total])
        self.stiffness = self.penalty.stiffness + np.zeros_like(at.coef) + self.damping
        self.n_wasted += max(n_passes - EASY_PASSES, 0)
        if self.n_wasted >= self.cost:
            self.hessian = None  # frees the old one first
            self.hessian, self.n_wasted = self.design.hessian(at.point, self.plan).to_array(), 0
            objective.work.n_hessians += 1
        if self.hessian is None:
            objective.count_pass()
            moments = self.design.curvature_moments(at.point)
            centred, diagonal = CentredDiagonal(moments, self.stiffness), np.vstack([moments.squares, moments.total])
            self.centred = 1 / np.maximum(np.vstack([centred.inverse, centred.intercept]), TINY), centred.centre
        else:
            diagonal = self.hessian.diagonal().reshape(at.coef.shape, order="F")
        self.steps = 1 / np.maximum(diagonal + self.penalty.ridge_gradient(np.ones_like(at.coef)) + self.damping, TINY)
        objective.work.note("proximal Newton-CG" + " on a Hessian" * (self.hessian is not None))

    def sweep(self, x: Floats, gradient: Floats, accuracy: float, enough: float) -> tuple[Floats, bool]:
        return self.penalty.proximal(x - gradient * self.steps, self.steps), False

    def on_face(self, face: Face) -> Operator:
        assert face.hessian is not None
        if self.hessian is None:
            return face.hessian.inverse(*self.centred)
        members = np.flatnonzero(face.mask.ravel("F"))
        matrix = self.hessian.copy() if face.mask.all() else self.hessian[members].take(members, axis=1)
        face.hessian.add_to(matrix, members)
        factor = _native.Cholesky.of(matrix, self.stiffness.ravel("F")[members])

        def solve(gradient: Floats) -> Floats:
            step = np.zeros(gradient.size)
            step[members] = factor.solve(gradient.ravel("F")[members])
            return np.ascontiguousarray(step.reshape(gradient.shape, order="F"))

        return solve
