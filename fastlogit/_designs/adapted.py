"""Any design, as the compiled solvers' adapter calls it. `src/designs/design.pyx` describes the methods."""

from __future__ import annotations

import math

import numpy as np

from fastlogit._designs.design import Design, Plan, Point
from fastlogit._types import Floats, Indices

# Costs, in passes. An announced Hessian comes with each evaluation, and so needs no reading of its own.
MOST_ANNOUNCED, ANNOUNCED_SAMPLE, OTHER_SAMPLE = 2, 0.2, 2
MOST_EXACT = 12  # about what a lasso's proof would spend on making up for a sampled Hessian
NEAR = 1e-4  # of the loss: after a step that changes it by less, the proof is about due


class Adapted:
    """It keeps no sample, so its dual points are by the exact H. With `ends_exactly`, so are the last steps."""

    point: Point
    curved: Point  # where H is taken

    def __init__(self, design: Design, is_rough: bool = False, ends_exactly: bool = False) -> None:
        self.is_rough, self.ends_exactly, self.n_sampled = is_rough, ends_exactly, math.inf
        self.sample_passes = ANNOUNCED_SAMPLE if design.takes_announcements else OTHER_SAMPLE
        self._take(design)

    def _take(self, design: Design) -> None:
        self.exact, self.design = design, design.in_single_precision() if self.is_rough else design
        self.n_rows, self.n_columns, self.n_margins = design.n_rows, design.n_columns, design.n_margins
        self.pass_cost, self.roughness, self.least_weight = design.pass_cost, design.roughness, design.least_weight
        self.is_coupled, self.has_free_hessian = design.loss.is_coupled, design.has_free_hessian
        self.last_loss, self.may_sample = math.inf, True
        self.announced = Plan.whole(design) if self.has_free_hessian else None
        self._announce(Plan(np.full(self.n_margins, self.n_columns), np.arange(self.n_margins)), 1)  # for the proof

    def _announce(self, plan: Plan, n_rows: int) -> None:
        if self.design.takes_announcements and not self.has_free_hessian:
            cost = self.hessian_cost(len(plan.rows), n_rows, self.n_margins, plan.single)
            is_cheap = cost * min(plan.n_sampled / self.n_rows, 1) < MOST_ANNOUNCED * self.pass_cost
            self.announced = plan if is_cheap else None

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
        if self.ends_exactly and abs(self.last_loss - self.point.loss) < NEAR * self.point.loss:
            self.may_sample = self.design.hessian_cost() > MOST_EXACT * self.pass_cost
        self.last_loss = self.point.loss

    def thin(self, n_sampled: float, margin: int) -> float:
        self.n_sampled = n_sampled if self.may_sample else math.inf
        return max(self.n_rows / self.n_sampled, 1.0) + 1e-9 * (self.n_sampled < math.inf)

    def multiply(self, direction: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.design.hessian_product(self.curved, direction)

    def diagonal(self) -> tuple[Floats, Floats]:
        moments = self.design.curvature_moments(self.curved)
        return np.vstack([moments.sums, moments.total]), np.vstack([moments.squares, moments.total])

    def hessian(self, rows: Indices, margins: Indices, n_diagonal: int, single: bool) -> Floats:
        plan, width = Plan(rows, margins, n_diagonal, self.n_sampled, single and self.may_sample), self.n_columns + 1
        if 2 * len(rows) > width * self.n_margins:
            whole = Plan.whole(self.design)._replace(n_sampled=plan.n_sampled, single=plan.single)
            self._announce(plan if n_diagonal else whole, width)
        with np.errstate(all="ignore"):
            return self.design.hessian(self.curved, plan)

    def hessian_cost(self, count: int, n_rows: int, n_margins: int, single: bool) -> float:
        if self.has_free_hessian:
            return 0.0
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
        super().__init__(source, ends_exactly=True)
        self.source = source

    def select(self, columns: Indices) -> None:
        self.rows = np.append(columns, -1)
        self._take(self.source.columns(columns))

    def _widened(self, coef: Floats) -> Floats:
        whole = np.zeros((self.source.n_columns + 1, self.n_margins))
        whole[self.rows] = coef
        return whole

    def widen(self, of_dual: bool) -> Floats:
        if of_dual:
            return self.source.dual_gradient(*map(self._widened, self.kept))
        return self.source.evaluate(self._widened(self.point.coef)).gradient
