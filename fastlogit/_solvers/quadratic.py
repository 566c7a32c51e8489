"""The subproblem of proximal Newton: a quadratic plus an L1 penalty, within bounds.

Coordinate descent finds which coefficients are zero or at a bound, but converges slowly among correlated columns.
So it alternates with Newton steps on the others, the face, projected back as in Lin and Moré's TRON (1999).
Vectors here are flattened coefficients.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import chain

import numpy as np

from fastlogit import _native
from fastlogit._designs.design import Design
from fastlogit._designs.gram import GramPlan
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import Storage
from fastlogit._solvers import costs, factors
from fastlogit._solvers.conjugate import conjugate_gradients
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.penalty import proximal
from fastlogit._types import Floats, Indices, Mask

MOST_ROUNDS = 30
MOST_FACES = 4  # projected steps between two sweeps
MOST_CG_STEPS = 100
MOST_PINS = 200
VISIT_ENTRIES = 10  # a visit to a coordinate costs as much as this many entries
FOCUS_LEVELS = 3
MOST_FOCUSED_SWEEPS = 200
SWEEPS_PER_FACE = 6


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
        best, best_fall = (x, self.gradient), 0.0
        whole = np.clip(x + step, low, high)
        is_whole = np.array_equal(whole, x + step)
        for moved in chain([whole], () if is_whole else self.within_face(face, step, low, high)):
            product = self.multiply(moved - x)
            fall = -float((moved - x) @ (slope + 0.5 * product))
            if fall > best_fall:
                best, best_fall = (moved, self.gradient + product), fall
            if fall > (0.5 * promise if moved is whole else 0):
                break
        self.x, self.gradient = best
        return (promise, best_fall, is_whole) if best_fall else (0.0, 0.0, True)

    def within_face(self, face: Mask, step: Floats, low: Floats, high: Floats) -> Iterator[Floats]:
        """Points to try, the boldest first, when the whole step leaves the limits."""
        room = np.min((np.where(step > 0, high, low) - self.x) / step, where=step != 0, initial=1.0)
        # Up to `room` nothing is projected, and the model is sure to fall.
        lengths = np.geomspace(1, max(room, 1e-300), 3 if room > 0.1 else 6)[1:] * (1 + 1e-12)
        for length in lengths:
            yield np.clip(self.x + length * step, low, high)


class LossHessian:
    """The loss's whole Hessian. Those who use `matrix` write their own diagonal into it."""

    def __init__(self, design: Design, at: Iterate, plan: GramPlan) -> None:
        grams = design.grams(at.point, plan, factors.class_pairs(design.n_margins))
        self.matrix, self.built_at = factors.full_hessian(grams, design.n_margins), at
        self.diagonal = self.matrix.diagonal().copy()


class ExplicitQuadratic(Quadratic):
    """With the Hessian in memory."""

    def __init__(
        self, objective: Objective, at: Iterate, limits: Floats, hessian: LossHessian, damping: Floats | float = 0.0
    ) -> None:
        super().__init__(objective, at, limits)
        self.hessian = hessian.matrix
        diagonal = np.maximum(hessian.diagonal + self.l2 + damping, factors.TINY)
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
        self.factor = factors.Cholesky(block, block.diagonal().copy())
        step[chosen] = -self.factor.solve(slope[chosen])
        return step, -0.5 * float(slope @ step)

    def within_face(self, face: Mask, step: Floats, low: Floats, high: Floats) -> Iterator[Floats]:
        """Follow the step to its first limit, pin that coordinate, correct the step, and so on: all from one factor."""
        chosen = np.flatnonzero(face)
        x, step, low, high = self.x[chosen], step[chosen], low[chosen], high[chosen]
        pins = np.empty((min(len(chosen), MOST_PINS), len(chosen)))
        free, points = np.ones(len(chosen), bool), []
        for count in range(len(pins)):
            aim = np.where(step > 0, high, low)
            rooms = np.where(step != 0, (aim - x) / step, np.inf)
            at = int(rooms.argmin())
            x = np.clip(x + min(rooms[at], 1) * step, low, high)
            if rooms[at] >= 1:
                break
            x[at], free[at] = aim[at], False
            if count & (count + 1) == 0:
                points.append(x)
            # A column of the inverse of what is left of the face.
            column = self.factor.solve(np.eye(1, len(chosen), at)[0]) - pins[:count, at] @ pins[:count]
            if not column[at] > 0:
                break
            pins[count] = column / np.sqrt(column[at])
            step = (1 - rooms[at]) * (step - column * (step[at] / column[at])) * free
        # A singular face can spoil the later points with rounding error.
        candidates = np.tile(self.x, (len(points) + 1, 1))
        candidates[:, chosen] = [x, *points[::-1]]
        yield from candidates


class ImplicitQuadratic(Quadratic):
    """With products by the Hessian alone, and a proximal gradient step for a sweep."""

    def __init__(self, objective: Objective, at: Iterate, limits: Floats, damping: Floats | float = 0.0) -> None:
        super().__init__(objective, at, limits)
        moments, self.damping = objective.design.curvature_moments(at.point), damping
        self.diagonal = np.vstack([moments.squares, moments.total]).ravel() + self.l2 + damping
        np.maximum(self.diagonal, factors.TINY, out=self.diagonal)
        stiffness = objective.penalty.stiffness + np.broadcast_to(damping, self.x.shape).reshape(at.coef.shape)
        self.preconditioner = factors.CentredDiagonal(moments, stiffness, symmetric=False)

    def multiply(self, step: Floats) -> Floats:
        return self.objective.hessian_product(self.at, step.reshape(self.at.coef.shape)).ravel() + self.damping * step

    def sweep(self) -> float:
        l1, x, length = self.limits[0], self.x, 1.0
        for _ in range(30):
            steps = length / self.diagonal
            moved = proximal(x - steps * self.gradient, steps, self.limits)
            product = self.multiply(moved - x)
            linear = -float((moved - x) @ self.gradient + l1 @ (abs(moved) - abs(x)))
            if linear >= (bend := float((moved - x) @ product)):
                self.x, self.gradient = moved, self.gradient + product
                return linear - 0.5 * bend
            length *= min(0.5, linear / bend) if linear > 0 else 0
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


class ColumnQuadratic(ImplicitQuadratic):
    """With `columns`, a copy of [X, 1].T, for true coordinate descent.

    In sparse data most of what converges slowly is rare columns that share their rows. They are cheap to visit, so a
    sweep returns again and again to those that gain most for their length.
    """

    def __init__(
        self, objective: Objective, at: Iterate, limits: Floats, damping: Floats | float, columns: Storage
    ) -> None:
        super().__init__(objective, at, limits, damping)
        design = objective.design
        assert isinstance(design, LocalDesign)
        self.data = columns.matrix, at.point.curvature, design.weights
        self.lengths = np.repeat(columns.row_lengths() + VISIT_ENTRIES, design.n_margins)
        self.gains = np.zeros(len(self.x))
        self._restart()

    def _restart(self) -> None:
        n_margins, n_rows = self.at.point.curvature.shape
        self.model = np.array([self.x, self.gradient, self.diagonal, self.l2 + self.damping])
        self.moved = np.zeros((n_margins + (n_margins > 1), n_rows))

    def _visit(self, order: Indices, n_sweeps: int) -> float:
        return _native.column_sweeps(
            *self.data, self.moved, self.model, self.limits, self.x, order, n_sweeps, self.gains
        )

    def _focused_sweep(self) -> float:
        order = np.arange(len(self.x))
        gain, budget = self._visit(order, 1), self.lengths.sum() / 2
        for _ in range(FOCUS_LEVELS):
            gains, lengths = self.gains[order], self.lengths[order]
            order = order[gains * lengths.sum() > lengths * gains.sum()]
            if not (length := self.lengths[order].sum()):
                break
            gain += self._visit(order, int(min(budget / length, MOST_FOCUSED_SWEEPS)))
        return gain

    def minimise(self, accuracy: float, enough: float) -> tuple[float, bool]:
        total, gains = 0.0, []
        for count in range(1, MOST_ROUNDS + 1):
            gains.append(self._focused_sweep())
            self.objective.n_passes += 2
            total += gains[-1]
            if count > 1 and count * gains[-1] <= max(accuracy * total, enough):
                return total, True
            if count % SWEEPS_PER_FACE == 0 and gains[-1] > 0.5 * gains[-3]:
                self.gradient = self.model[1] + self.multiply(self.x - self.model[0])
                total += self._face_step(accuracy, enough)[1]
                self._restart()
        return total, False


def explicit_plan(objective: Objective, budget: float, n_sampled: int | None = None) -> GramPlan | None:
    """How to compute the whole Hessian, if that costs at most `budget` passes."""
    design = objective.design
    plan = GramPlan(slice(0, 0)) if costs.prefers_sparse_gram(design) else GramPlan(n_sampled=n_sampled)
    size = (design.n_columns + 1) * design.n_margins
    if size > costs.MOST_FACTOR_SIZE // 2:
        return None
    cost = costs.gram(design, plan) * max(1, design.n_margins * (design.n_margins - 1) / 2) + 2 * costs.factor(size)
    return plan if cost <= budget * costs.one_pass(design) else None
