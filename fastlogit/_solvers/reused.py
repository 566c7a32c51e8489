"""Proximal quasi-Newton steps from one Hessian, and one factor of it, over several neighbouring strengths."""

from __future__ import annotations

import numpy as np
from scipy.linalg import blas, lapack

from fastlogit import _native
from fastlogit._designs.gram import GramPlan
from fastlogit._solvers import factors
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import ROUNDING_GAP, Progress
from fastlogit._solvers.quadratic import Quadratic, explicit_plan
from fastlogit._solvers.stopping import Referee
from fastlogit._types import Floats, Mask

BUDGET = 300  # passes that a Hessian may cost, since it is shared
MOST_STEPS = 20
STALE_STEPS = 4  # a strength that takes so many has outgrown its Hessian
SLOW_RATE = 0.1  # of the gap, in one step
SAFETY = 10  # how far a bound on the gap may exceed the target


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
        if len(changed) and not abs(step @ self.multiply(step) - step @ slope) <= 1e-4 * (step @ slope):
            return None
        return step

    def multiply(self, step: Floats) -> Floats:
        return blas.dsymv(1.0, self.hessian.T, step)


class ReusedHessian:
    def __init__(self, objective: Objective, plan: GramPlan) -> None:
        self.design, self.moments, self.plan = objective.design, objective.moments, plan
        self.built_at: Iterate | None = None
        self.is_stale = False

    @classmethod
    def if_affordable(cls, objective: Objective) -> ReusedHessian | None:
        plan = explicit_plan(objective, BUDGET)
        return None if plan is None else cls(objective, plan)

    def _build(self, objective: Objective, at: Iterate) -> None:
        n_margins = self.design.n_margins
        grams = self.design.grams(at.point, self.plan, factors.class_pairs(n_margins))
        self.matrix, self.l2 = factors.full_hessian(grams, n_margins), objective.penalty.l2
        diagonal = np.maximum(self.matrix.diagonal() + np.repeat(self.l2, n_margins), factors.TINY)
        np.fill_diagonal(self.matrix, diagonal * (1 + factors.DAMPING))
        self.built_at, self.scale, self.is_stale = at, 1.0, False
        self.factor: FaceFactor | None = None

    def solve(self, penalty: Penalty, start: Floats, progress: Progress) -> Iterate | None:
        """The optimum, or None if it is not reached in the ordinary way. The last Hessian's penalty was no weaker."""
        objective, target = Objective(self.design, penalty, self.moments), progress.target
        limits = penalty.limits(self.design.n_margins).reshape(3, -1)
        at, gap, referee = objective.at(start), np.inf, Referee(objective, target)
        for n_steps in range(1, MOST_STEPS + 1):
            if self.built_at is None:
                self._build(objective, at)
            model = _Model(self, objective, at, limits)
            fall, solved = model.minimise(0.01, 0.03 * target * at.value / self.scale)
            gap, last_gap = fall * self.scale / at.value, gap
            direction = model.x.reshape(start.shape) - at.coef
            if not np.isfinite(gap):
                return None
            small = solved and (gap <= target or (gap <= ROUNDING_GAP and gap > 0.5 * last_gap))
            reached = objective.search(at, direction) if direction.any() else at
            if reached is None:
                return None
            if small:
                # A stale Hessian understates the gap, and shortens the step whose drift should betray a runaway.
                bound = self._bound(objective, at)
                if referee.is_steady(at, reached, bound) and bound * gap <= SAFETY * max(target, gap):
                    self.is_stale = n_steps >= STALE_STEPS
                    return reached
                if self.built_at is at:
                    return None
            if small or gap > SLOW_RATE * last_gap:
                self.built_at = None
                gap = gap if gap <= ROUNDING_GAP else np.inf
            else:
                # The curvature falls along a path, and more or less evenly.
                step, change = (reached.coef - at.coef).ravel(), (reached.gradient - at.gradient).ravel()
                if (modelled := step @ self.multiply(step)) > 0:
                    self.scale = min(max(float(step @ change / modelled), 0.25), 4.0)
            at = reached
        return None

    def _bound(self, objective: Objective, at: Iterate) -> float:
        """The most by which the model can overstate the curvature, and so understate the gap."""
        assert self.built_at is not None
        ridge = self.l2.max() / objective.penalty.l2.max() if self.l2.any() else 1.0
        return max(self.scale * max(objective.drift(self.built_at, at), ridge), 1)

    def multiply(self, step: Floats) -> Floats:
        return blas.dsymv(1.0, self.matrix.T, step)


class _Model(Quadratic):
    """The subproblem divided by the Hessian's scale, which leaves the matrix as it is."""

    def __init__(self, hessian: ReusedHessian, objective: Objective, at: Iterate, limits: Floats) -> None:
        super().__init__(objective, at, np.vstack([limits[0] / hessian.scale, limits[1:]]))
        self.hessian, self.gradient = hessian, self.gradient / hessian.scale

    def multiply(self, step: Floats) -> Floats:
        return self.hessian.multiply(step)

    def sweep(self) -> float:
        return _native.gram_sweeps(self.hessian.matrix, self.limits, self.x, self.gradient, 2)

    def solve_face(self, face: Mask, slope: Floats, accuracy: float, enough: float) -> tuple[Floats, float]:
        hessian = self.hessian
        while hessian.factor is None or (step := hessian.factor.solve(face, slope)) is None:
            hessian.factor = FaceFactor(hessian.matrix, face)
        return -step, 0.5 * float(slope @ step)
