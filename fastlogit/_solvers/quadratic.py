"""The subproblem of proximal Newton: a quadratic plus an L1 penalty, within bounds.

Coordinate descent finds which coefficients are zero or at a bound, but converges slowly among correlated columns.
So it alternates with Newton steps on the others, the face, projected back as in Lin and Moré's TRON (1999).
Vectors here are flattened coefficients.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from fastlogit import _native
from fastlogit._designs.gram import GramPlan
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import Storage
from fastlogit._solvers import costs, factors
from fastlogit._solvers.conjugate import conjugate_gradients
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.penalty import proximal
from fastlogit._types import Floats, Mask

MOST_ROUNDS = 30
MOST_FACES = 4  # projected steps between two sweeps
MOST_CG_STEPS = 100


class Quadratic(ABC):
    """The model around an iterate. `x` is the best point so far, and `gradient` that of the smooth part there."""

    def __init__(self, objective: Objective, at: Iterate, limits: Floats) -> None:
        self.objective, self.at, self.limits = objective, at, limits
        self.l2 = np.repeat(objective.penalty.l2[:, 0], objective.design.n_margins)
        self.x, self.gradient = at.coef.flatten(), at.gradient.flatten()

    @abstractmethod
    def multiply(self, step: Floats) -> Floats:
        """H @ step"""

    @abstractmethod
    def sweep(self) -> float:
        """Move every coordinate toward its own best value; return the fall."""

    @abstractmethod
    def solve_face(self, face: Mask, slope: Floats, accuracy: float, enough: float) -> tuple[Floats, float]:
        """The Newton step that moves only `face`, and the fall that it promises."""

    def minimise(self, accuracy: float, enough: float) -> tuple[float, bool]:
        """Return the fall, and whether what is left is under `accuracy` times that, or under `enough`."""
        total = 0.0
        for count in range(MOST_ROUNDS):
            gain = self.sweep()
            total += gain
            promised, missed = 0.0, 0.0
            for _ in range(MOST_FACES):
                promise, fall, is_whole = self._face_step(accuracy, max(enough, 0.3 * accuracy * total))
                total, promised, missed = total + fall, promised + fall, promise - fall
                if is_whole or promise <= accuracy * total:
                    break
            if gain + promised + missed <= max(accuracy * total, enough) or (
                # The face is solved, so only coordinates outside it could still gain.
                is_whole and count and gain <= 0.3 * max(accuracy * total, enough)
            ):
                return total, True
        return total, False

    def _face_step(self, accuracy: float, enough: float) -> tuple[float, float, bool]:
        """Return the fall promised, the fall achieved, and whether no coordinate met a limit."""
        (l1, lower, upper), x = self.limits, self.x
        face = ((x != 0) | (l1 == 0)) & (lower < x) & (x < upper)
        if not face.any():
            return 0.0, 0.0, True
        slope = np.where(face, self.gradient + l1 * np.sign(x), 0)
        step, promise = self.solve_face(face, slope, accuracy, enough)
        low = np.where((l1 > 0) & (x > 0), np.maximum(lower, 0), lower)
        high = np.where((l1 > 0) & (x < 0), np.minimum(upper, 0), upper)
        room = np.min((np.where(step > 0, high, low) - x) / step, where=step != 0, initial=1.0)
        # Up to `room` nothing is projected, and the model is sure to fall.
        lengths = [1.0] if room >= 1 else np.geomspace(1, max(room, 1e-300), 3 if room > 0.1 else 6) * (1 + 1e-12)
        for length in lengths:
            moved = np.clip(x + length * step, low, high)
            product = self.multiply(moved - x)
            fall = -float((moved - x) @ (slope + 0.5 * product))
            if fall > 0:
                self.x, self.gradient = moved, self.gradient + product
                return promise, fall, room >= 1
        return 0.0, 0.0, True


class ExplicitQuadratic(Quadratic):
    """With the Hessian in memory."""

    def __init__(self, objective: Objective, at: Iterate, limits: Floats, plan: GramPlan) -> None:
        super().__init__(objective, at, limits)
        n_margins = objective.design.n_margins
        self.hessian = factors.full_hessian(
            objective.design.grams(at.point, plan, factors.class_pairs(n_margins)), n_margins
        )
        diagonal = np.maximum(self.hessian.diagonal() + self.l2, factors.TINY)
        if not np.isfinite(diagonal).all():
            raise OverflowError
        np.fill_diagonal(self.hessian, diagonal * (1 + factors.DAMPING))

    def multiply(self, step: Floats) -> Floats:
        return self.hessian @ step

    def sweep(self) -> float:
        return _native.gram_sweeps(self.hessian, self.limits, self.x, self.gradient, 4 + len(self.x) // 40)

    def solve_face(self, face: Mask, slope: Floats, accuracy: float, enough: float) -> tuple[Floats, float]:
        chosen, step = np.flatnonzero(face), np.zeros(len(face))
        block = np.empty((len(chosen), len(chosen)))
        _native.take(self.hessian, chosen, chosen, block)
        step[chosen] = -factors.Cholesky(block, block.diagonal().copy()).solve(slope[chosen])
        return step, -0.5 * float(slope @ step)


class ImplicitQuadratic(Quadratic):
    """With products by the Hessian. Sweeps need `columns`, [X, 1].T; without them a proximal gradient step serves."""

    def __init__(self, objective: Objective, at: Iterate, limits: Floats, columns: Storage | None) -> None:
        super().__init__(objective, at, limits)
        self.columns, moments = columns, objective.design.curvature_moments(at.point)
        self.diagonal = np.maximum(np.vstack([moments.squares, moments.total]).ravel() + self.l2, factors.TINY)
        self.preconditioner = factors.CentredDiagonal(moments, objective.penalty.stiffness, symmetric=False)
        self.order, self.n_sweeps = np.arange(len(self.x)), 0

    def multiply(self, step: Floats) -> Floats:
        return self.objective.hessian_product(self.at, step.reshape(self.at.coef.shape)).ravel()

    def sweep(self) -> float:
        start, design = self.x.copy(), self.objective.design
        if self.columns is None or not isinstance(design, LocalDesign):
            return self._proximal_gradient()
        self.n_sweeps += 1
        _native.shuffle(self.order, self.n_sweeps)
        gain = _native.column_sweeps(
            self.columns.matrix,
            self.at.point.curvature,
            design.weights,
            self.diagonal,
            self.l2,
            self.limits,
            start,
            self.gradient,
            self.x,
            np.tile(self.order, 3),
        )
        self.gradient += self.multiply(self.x - start)
        return gain

    def _proximal_gradient(self) -> float:
        l1, x, length = self.limits[0], self.x, 1.0
        for _ in range(30):
            steps = length / self.diagonal
            moved = proximal(x - steps * self.gradient, steps, self.limits)
            product = self.multiply(moved - x)
            linear, bend = (
                -float((moved - x) @ self.gradient + l1 @ (abs(moved) - abs(x))),
                float((moved - x) @ product),
            )
            if linear >= bend:
                self.x, self.gradient = moved, self.gradient + product
                return linear - 0.5 * bend
            length *= min(0.5, max(linear, 0) / bend) if linear > 0 else 0
        return 0.0

    def solve_face(self, face: Mask, slope: Floats, accuracy: float, enough: float) -> tuple[Floats, float]:
        shape = self.at.coef.shape
        # Duplicate columns make the face singular, and the L1 term may then fall along a direction without curvature.
        damping = 1e-6 * self.diagonal

        def multiply(step: Floats) -> Floats:
            return (self.multiply(step) + damping * step) * face

        preconditioner = self.preconditioner.restricted(face.reshape(shape))
        step, fall, _ = conjugate_gradients(
            multiply, lambda r: preconditioner.solve(r.reshape(shape)).ravel(), slope, 0.3, MOST_CG_STEPS, enough
        )
        return step, fall


def explicit_plan(objective: Objective, budget: float) -> GramPlan | None:
    """How to compute the whole Hessian, if that costs at most `budget` passes."""
    design = objective.design
    plan = GramPlan(slice(0, 0) if costs.prefers_sparse_gram(design) else None)
    size = (design.n_columns + 1) * design.n_margins
    if size > costs.MOST_FACTOR_SIZE // 2:
        return None
    cost = costs.gram(design, plan) * max(1, design.n_margins * (design.n_margins - 1) / 2) + 2 * costs.factor(size)
    return plan if cost <= budget * costs.one_pass(design) else None
