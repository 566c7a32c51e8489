"""Any design, as the compiled solvers' adapter calls it. `src/designs/design.pyx` describes the methods."""

from __future__ import annotations

import math

import numpy as np

from fastlogit._designs.design import Design, Plan, Point
from fastlogit._types import Floats, Indices

ANNOUNCED_PASSES = 0.2  # that a Hessian may cost which comes with every pass, and so needs no reading of its own


class Adapted:
    point: Point
    curved: Point  # where H is taken

    def __init__(self, design: Design, is_rough: bool = False) -> None:
        self.is_rough, self.n_sampled = is_rough, math.inf
        self.sample_passes = ANNOUNCED_PASSES if design.takes_announcements else 2
        self._take(design)

    def _take(self, design: Design) -> None:
        self.exact = self.design = design
        self.n_rows, self.n_columns, self.n_margins = design.n_rows, design.n_columns, design.n_margins
        self.pass_cost, self.roughness, self.least_weight = design.pass_cost, design.roughness, design.least_weight
        self.is_coupled = design.loss.is_coupled
        self.announced: Plan | None = None
        if self.is_rough:
            self.design = design.in_single_precision()

    def moments(self) -> Floats:
        moments = self.exact.moments
        total = np.broadcast_to(moments.total, moments.sums.shape)
        return np.vstack([np.hstack([moments.sums, moments.squares, total]), moments.total.repeat(3)])

    def evaluate(self, coef: Floats, is_rough: bool) -> tuple[float, Floats]:
        self.design = self.design if is_rough else self.exact
        with np.errstate(all="ignore"):
            self.point = self.design.evaluate(coef, self.announced)
        return self.point.loss, self.point.gradient

    def linearise(self, softness: float) -> None:
        self.curved, self.n_sampled = self.design.softened(self.point, softness), math.inf

    def thin(self, n_sampled: float, margin: int) -> float:
        self.n_sampled = n_sampled
        return max(self.n_rows / n_sampled, 1.0) + 1e-9 * (n_sampled < math.inf)

    def multiply(self, direction: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.design.hessian_product(self.curved, direction)

    def diagonal(self) -> tuple[Floats, Floats]:
        moments = self.design.curvature_moments(self.curved)
        return np.vstack([moments.sums, moments.total]), np.vstack([moments.squares, moments.total])

    def hessian(self, rows: Indices, margins: Indices, n_diagonal: int, single: bool) -> Floats:
        plan, width = Plan(rows, margins, n_diagonal, self.n_sampled, single), self.n_columns + 1
        cost = self.hessian_cost(len(rows), width, self.n_margins, single) * min(self.n_sampled / self.n_rows, 1)
        if self.design.takes_announcements and len(rows) >= self.n_columns * self.n_margins:
            self.announced = plan if cost < 2 * self.pass_cost else None
        with np.errstate(all="ignore"):
            return self.design.hessian(self.curved, plan)

    def hessian_cost(self, count: int, n_rows: int, n_margins: int, single: bool) -> float:
        reading = self.design.reading_cost * (n_margins < self.n_margins)
        return reading + self.design.shape.cost_of_hessian(count, n_rows, n_margins, single)

    def move_dual(self, step: Floats) -> tuple[Floats, float, float]:
        self.moved = self.point.coef, step
        with np.errstate(all="ignore"):
            change = self.design.dual_change(self.point, step)
        return change.gradient, change.divergence, change.largest_drop

    def magnitudes(self, coef: Floats) -> Floats:
        return self.design.gradient_magnitudes(coef)

    def advantages(self, direction: Floats) -> Floats:
        return self.exact.advantages(direction)

    def keep_dual(self) -> None:
        self.kept = self.moved


class AdaptedSubset(Adapted):
    def __init__(self, source: Design) -> None:
        super().__init__(source)
        self.source = source

    def select(self, columns: Indices) -> None:
        self.rows = np.append(columns, -1)
        self._take(self.source.columns(columns))

    def _widened(self, coef: Floats) -> Floats:
        whole = np.zeros((self.source.n_columns + 1, self.n_margins))
        whole[self.rows] = coef
        return whole

    def widen(self, of_dual: bool) -> Floats:
        point = self.source.evaluate(self._widened(self.kept[0] if of_dual else self.point.coef))
        if not of_dual:
            return point.gradient
        return point.gradient + self.source.dual_change(point, self._widened(self.kept[1])).gradient
