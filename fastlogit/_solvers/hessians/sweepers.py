"""Models of the Hessian for a penalty that is not smooth: each can sweep a subproblem and precondition its faces."""

from __future__ import annotations

import numpy as np

from fastlogit import _native
from fastlogit._designs.storage import Storage
from fastlogit._penalties.penalty import Face
from fastlogit._solvers.directions.conjugate import Operator
from fastlogit._solvers.hessians.diagonal import CentredDiagonal
from fastlogit._solvers.hessians.held import TINY, HeldHessian
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._types import Floats, Indices

SWEEPS_PER_FACE = 6
NEARLY = 0.8  # of its L1 term: a coefficient at zero with a smaller gradient is left to a later sweep
VISIT_ENTRIES = 10  # a visit to a coordinate costs as much as this many entries
FOCUS_LEVELS, MOST_FOCUSED_SWEEPS = 3, 200


def _shaped(flat: Floats, like: Floats) -> Floats:
    return np.ascontiguousarray(flat.reshape(like.shape, order="F"))


class HeldSweeper:
    """Solves the subproblem of a Hessian in memory outright."""

    def __init__(self, objective: Objective, hessian: HeldHessian, damping: Floats | float) -> None:
        assert objective.penalty.kernel is not None
        self.quadratic, self.damping, self.identified = hessian.quadratic, damping, objective.identified
        self.terms = objective.penalty.kernel.table(objective.design.n_margins)
        self.ridge = self.terms[:, 0] + np.ravel(damping, "F")
        self.gain = 0.0  # of the last sweep

    def sweep(self, x: Floats, gradient: Floats, accuracy: float, enough: float) -> tuple[Floats, bool]:
        aim = x.flatten("F")
        self.gain = self.quadratic.minimise(self.terms, self.ridge, aim, gradient.flatten("F"), accuracy, enough)
        return _shaped(aim, x), False

    def on_face(self, face: Face) -> Operator:
        marks, identified = face.mask.ravel("F").view(np.uint8), self.identified
        return lambda slope: identified(_shaped(self.quadratic.solve(marks, identified(slope).ravel("F")), slope))


class DiagonalSweeper:
    """For any design and penalty: a sweep is a proximal gradient step."""

    def __init__(self, objective: Objective, at: Iterate, damping: Floats | float) -> None:
        objective.count_pass()
        moments, self.objective, self.damping = objective.design.curvature_moments(at.point), objective, damping
        self.extra = objective.penalty.ridge_gradient(np.ones_like(at.coef)) + damping
        self.diagonal = np.maximum(np.vstack([moments.squares, moments.total]) + self.extra, TINY)
        self.preconditioner = CentredDiagonal(moments, objective.penalty.stiffness + np.zeros_like(at.coef) + damping)

    def sweep(self, x: Floats, gradient: Floats, accuracy: float, enough: float) -> tuple[Floats, bool]:
        return self.objective.penalty.proximal(x - gradient / self.diagonal, 1 / self.diagonal), False

    def on_face(self, face: Face) -> Operator:
        return self.preconditioner.restricted(face.mask).solve


class ColumnSweeper(DiagonalSweeper):
    """Coordinate descent on `columns`, a copy of [X, 1].T.

    In sparse data most of what converges slowly is rare columns that share their rows. They are cheap to visit, so a
    sweep returns again and again to those that gain most for their length.
    """

    def __init__(self, objective: Objective, at: Iterate, damping: Floats | float, columns: Storage) -> None:
        super().__init__(objective, at, damping)
        design, kernel = objective.design, objective.penalty.kernel
        assert kernel is not None
        self.columns, self.terms = columns.matrix, kernel.table(design.n_margins)
        self.curvature = design.loss.coordinate_curvature(at.point.curvature)
        self.lengths = np.tile(columns.row_lengths() + VISIT_ENTRIES, design.n_margins)

    def sweep(self, x: Floats, gradient: Floats, accuracy: float, enough: float) -> tuple[Floats, bool]:
        (n_margins, n_rows), aim, gains = self.curvature[0].shape, x.flatten("F"), np.zeros(x.size)
        model = np.array([values.ravel("F") for values in (x, gradient, self.diagonal, self.extra)])
        moved = np.zeros((n_margins + (n_margins > 1), n_rows))

        def visit(order: Indices, n_sweeps: int) -> float:
            return _native.column_sweeps(
                self.columns, *self.curvature, moved, model, self.terms, aim, order, n_sweeps, gains
            )

        awake = np.flatnonzero((aim != 0) | (abs(model[1]) >= NEARLY * self.terms[:, 1]))
        history: list[float] = []
        while len(history) % SWEEPS_PER_FACE or not history or (history[-1] < 0.5 * history[-3] and accuracy):
            order = awake
            gain, budget = visit(order, 1), self.lengths[awake].sum() / 2
            for _ in range(FOCUS_LEVELS):
                order = order[gains[order] * self.lengths[order].sum() > self.lengths[order] * gains[order].sum()]
                if length := self.lengths[order].sum():
                    gain += visit(order, int(min(budget / length, MOST_FOCUSED_SWEEPS)))
            history.append(gain)
            self.objective.work.n_sweeps += 1
            if len(history) > 1 and not len(history) * gain > max(accuracy * sum(history), enough):
                return _shaped(aim, x), True
        return _shaped(aim, x), False
