"""One Hessian, and one factor of it, for the subproblems of several neighbouring strengths."""

from __future__ import annotations

import numpy as np
from scipy.linalg import blas, lapack

from fastlogit import _native
from fastlogit._designs.design import Point
from fastlogit._designs.gram import Gram
from fastlogit._solvers import factors
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.quadratic import Quadratic
from fastlogit._types import Floats, Mask

RIDGE_SLACK = 1.25  # by which the L2 term may weaken before it is worth a new factor


class FaceFactor:
    """Solves with a principal submatrix, from the factor of a nearby one bordered by the coordinates that differ."""

    def __init__(self, hessian: Floats, face: Mask) -> None:
        self.hessian, self.face, self.base = hessian, face, np.flatnonzero(face)
        block = np.empty((len(self.base), len(self.base)))
        _native.take(hessian, self.base, self.base, block)
        self.factor = factors.Cholesky(block, block.diagonal().copy())
        self.borders: dict[int, Floats] = {}

    def solve(self, face: Mask, slope: Floats) -> Floats | None:
        """The inverse of `face`'s submatrix times `slope`, or None if a new factor would serve better."""
        base, lower, scale = self.base, self.factor.lower, self.factor.scale
        changed, step = np.flatnonzero(face != self.face), np.zeros(len(face))
        if len(changed) > len(base) // 5:
            return None
        half = blas.dtrsv(lower, slope[base] * scale, lower=True)
        if len(changed):
            # A coordinate that joined brings its row of the Hessian; one that left, the constraint that it stay still.
            if new := [j for j in changed.tolist() if j not in self.borders]:
                rows = np.array([base == j if self.face[j] else self.hessian[j, base] for j in new], float) * scale
                self.borders.update(zip(new, blas.dtrsm(1.0, lower, rows.T, lower=True).T, strict=True))
            border, joined = np.array([self.borders[j] for j in changed.tolist()]), face[changed]
            schur = self.hessian[changed[:, None], changed] * np.outer(joined, joined) - border @ border.T
            *_, outside, singular = lapack.dgesv(schur, slope[changed] - border @ half)
            if singular:
                return None
            step[changed], half = outside, half - outside @ border
        step[base] = blas.dtrsv(lower, half, lower=True, trans=True) * scale
        step *= face
        # Bordering is unstable where a face is nearly singular.
        if len(changed) and not abs(step @ _product(self.hessian, step) - step @ slope) <= 1e-4 * (step @ slope):
            return None
        return step


class ReusedHessian:
    """`scale` times `matrix` stands for the objective's Hessian."""

    def __init__(self, grams: list[Gram], built_at: Point) -> None:
        self.matrix, self.built_at = factors.full_hessian(grams, built_at.coef.shape[1]), built_at
        self.loss_diagonal, self.scale = self.matrix.diagonal().copy(), 1.0
        self.l2 = np.full(len(self.matrix), np.inf)
        self.factor: FaceFactor | None = None

    def set_ridge(self, l2: Floats) -> None:
        """`l2` is no stronger than the last."""
        if (self.l2 > RIDGE_SLACK * l2).any():
            self.l2, self.factor = l2, None
            np.fill_diagonal(self.matrix, np.maximum(self.loss_diagonal + l2, factors.TINY) * (1 + factors.DAMPING))

    def rescale(self, before: Iterate, after: Iterate) -> None:
        """Match the curvature that a step met: it falls along a path, and more or less evenly."""
        step, change = (after.coef - before.coef).ravel(), (after.gradient - before.gradient).ravel()
        if (modelled := step @ _product(self.matrix, step)) > 0:
            self.scale = min(max(float(step @ change / modelled), 0.25), 4.0)

    def staleness(self, objective: Objective, at: Iterate) -> float:
        """The most by which it can overstate the curvature, and so understate the gap."""
        return max(self.scale * max(objective.drift(objective.of(self.built_at), at), RIDGE_SLACK), 1)


class ReusedQuadratic(Quadratic):
    """The subproblem divided by the Hessian's scale, which leaves the matrix as it is."""

    def __init__(self, objective: Objective, at: Iterate, hessian: ReusedHessian) -> None:
        super().__init__(objective, at, objective.penalty.limits(objective.design.n_margins).reshape(3, -1))
        self.limits[0] /= hessian.scale
        self.gradient /= hessian.scale
        self.reused = hessian
        hessian.set_ridge(self.l2)

    def multiply(self, step: Floats) -> Floats:
        return _product(self.reused.matrix, step)

    def sweep(self) -> float:
        return _native.gram_sweeps(self.reused.matrix, self.limits, self.x, self.gradient, 2)

    def solve_face(self, face: Mask, slope: Floats, accuracy: float, enough: float) -> tuple[Floats, float]:
        reused = self.reused
        while reused.factor is None or (step := reused.factor.solve(face, slope)) is None:
            reused.factor = FaceFactor(reused.matrix, face)
        return -step, 0.5 * float(slope @ step)


def _product(symmetric: Floats, vector: Floats) -> Floats:
    return blas.dsymv(1.0, symmetric.T, vector)
