"""A primal-dual interior-point method (Nocedal and Wright, chapter 14), for fits that Newton's method finds hard.

Under a weak penalty most rows lose their curvature. Newton's model then overlooks them, and they cut each of its steps
short. This method's model sees them all, and it takes some tens of Hessians however weak the penalty is.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastlogit._designs.design import Design, Point
from fastlogit._designs.local import LocalDesign
from fastlogit._losses.barrier import RowBarrier, is_softmax
from fastlogit._penalties.barrier import CoefficientBarrier
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers import costs
from fastlogit._solvers.duality import Dual
from fastlogit._solvers.hessians.held import HeldHessian
from fastlogit._solvers.objective import Iterate, Objective, null_coef
from fastlogit._solvers.progress import Progress, Solution
from fastlogit._solvers.starts.start import Start
from fastlogit._types import Floats

MOST_CHANCES = 1 << 22  # rows x classes: it holds some twenty arrays of them
MOST_ITERATIONS = 70
MOST_CORRECTIONS = 3  # of centrality, in an iteration (Gondzio, 1996)
TO_BOUNDARY = 0.99
FEW_CUTS, MANY_PASSES, MANY_ITERATIONS = 6, 400, 80  # an ordinary fit has fewer of each
# In this method's iterations. A lasso's subproblems take long on a singular Hessian, and no count shows that.
PATIENCE, LASSO_PATIENCE = 20, 1.5
SINGULAR_FACTORS = 200  # that such a subproblem may take, which on tall data is still less than a Hessian

Changes = list[tuple[Floats, Floats]]  # of each barrier's slacks and duals


def iteration_cost(design: Design, penalty: Penalty) -> float:
    """Infinite if the method does not suit. Free columns might separate, and the barrier would then have no minimum."""
    n_chances = design.n_rows * design.loss.n_classes
    if not (design.in_memory and penalty.kernel and is_softmax(design.loss)) or n_chances > MOST_CHANCES:
        return math.inf
    if penalty.unpenalised.any() or not design.class_totals.all():
        return math.inf
    hessian = costs.held_hessian(design, costs.exact_plan(design))
    return hessian + 12 * costs.one_pass(design) + 100 * n_chances + 60 * costs.CALL


def patience(objective: Objective, progress: Progress) -> Callable[[], bool]:
    """A test of whether Newton's method, from now on, has had so much trouble that this one is likely to be quicker."""
    design, work = objective.design, progress.work
    first, first_iteration = replace(work), progress.n_iter

    def is_too_slow() -> bool:
        n_cuts, n_iter = work.n_cuts - first.n_cuts, progress.n_iter - first_iteration
        n_passes = work.n_passes - first.n_passes + 2 * costs.THREADS * (work.n_sweeps - first.n_sweeps)
        if n_cuts < FEW_CUTS and n_passes < MANY_PASSES and n_iter < MANY_ITERATIONS:
            return False
        cost = iteration_cost(design, objective.penalty)
        n_spent = (
            n_passes * costs.one_pass(design) / cost + (work.n_hessians - first.n_hessians) * (cost < math.inf) / 2
        )
        subproblem = SINGULAR_FACTORS * costs.factor((design.n_columns + 1) * design.n_margins)
        is_weak = objective.penalty.makes_zeros and n_cuts and subproblem > cost
        return n_spent > (LASSO_PATIENCE if is_weak else PATIENCE) or (n_iter >= MANY_ITERATIONS and cost < math.inf)

    return is_too_slow


class InteriorPoint:
    def __init__(self, objective: Objective, design: LocalDesign) -> None:
        self.objective, self.design, self.penalty = objective, design, objective.penalty
        weights = np.ones(design.n_rows) if design.weights is None else design.weights
        self.coef, self.rows = null_coef(design, self.penalty), RowBarrier(design.loss, design.y, weights)
        sizes = 0.1 * np.sqrt(np.vstack([design.moments.squares, design.moments.total]) * weights.mean())
        level = float(np.mean(weights * self.rows.slack * self.rows.dual))
        self.terms = CoefficientBarrier(self.penalty, self.coef, sizes, level)
        self.barriers: list[RowBarrier | CoefficientBarrier] = [self.rows, self.terms]
        self._linearise()

    def _linearise(self) -> None:
        margins = self.design.margins(self.coef).T
        self.curvature = self.rows.linearise(margins if self.design.offset is None else margins + self.design.offset)
        self.complementarity = self._total([own.slack * own.dual for own in self.barriers])

    def _direction(self, hessian: HeldHessian, products: list[Floats]) -> tuple[Floats, Changes]:
        unmoved = self.rows.changes(np.zeros((0, self.design.n_rows)), products[0])[1]
        gradient = self.objective.with_ridge(self.design.transposed_product(self.rows.residuals(unmoved)), self.coef)
        step = self.objective.identified(-hessian.solve(gradient + self.terms.gradient(products[1])))
        self.objective.work.n_passes += 2
        return step, [
            self.rows.changes(self.design.margins(step).T, products[0]),
            self.terms.changes(step, products[1]),
        ]

    def _lengths(self, changes: Changes) -> Floats:
        """The primal and the dual length that keep all positive."""
        falls = [
            [np.max(-slack / own.slack, initial=0), np.max(-dual / own.dual, initial=0)]
            for own, (slack, dual) in zip(self.barriers, changes, strict=True)
        ]
        return TO_BOUNDARY / np.maximum(np.max(falls, axis=0), TO_BOUNDARY)

    def _products(self, changes: Changes, lengths: Floats) -> list[Floats]:
        pairs = zip(self.barriers, changes, strict=True)
        return [(own.slack + lengths[0] * slack) * (own.dual + lengths[1] * dual) for own, (slack, dual) in pairs]

    def _total(self, products: list[Floats]) -> float:
        return sum(float(np.sum(own.weights * values)) for own, values in zip(self.barriers, products, strict=True))

    def advance(self) -> None:
        """Mehrotra's predictor and corrector."""
        point, n_pairs = (
            Point(self.coef, math.nan, self.coef, self.curvature),
            self.rows.dual.size + self.terms.dual.size,
        )
        gram = self.design.hessian(point, costs.exact_plan(self.design))
        hessian = HeldHessian(gram, self.penalty.stiffness + self.terms.linearise(self.coef))
        self.objective.work.n_hessians += 1
        level = self.complementarity / n_pairs
        _, changes = self._direction(hessian, [np.zeros_like(own.dual) for own in self.barriers])
        lengths = self._lengths(changes)
        level *= min(max((self._total(self._products(changes, lengths)) / self.complementarity) ** 3, 0.02), 0.5)
        aims, trust = [level * own.levels for own in self.barriers], math.sqrt(lengths.prod())
        products = [aim - trust * slack * dual for aim, (slack, dual) in zip(aims, changes, strict=True)]
        step, changes = self._direction(hessian, products)
        for _ in range(MOST_CORRECTIONS):
            if (lengths := self._lengths(changes)).min() > 0.8:
                break
            farther = self._products(changes, np.minimum(1.5 * lengths + 0.1, 1))
            products = [
                own + np.maximum(np.clip(far, 0.1 * aim, 10 * aim) - far, -10 * aim)
                for own, far, aim in zip(products, farther, aims, strict=True)
            ]
            corrected = self._direction(hessian, products)
            if self._lengths(corrected[1]).sum() < 1.02 * lengths.sum():
                break
            step, changes = corrected
        primal, dual = self._lengths(changes)
        self.coef = self.coef + primal * step
        for own, change in zip(self.barriers, changes, strict=True):
            own.slack, own.dual = own.slack + primal * change[0], own.dual + dual * change[1]
        self._linearise()

    def lower_bound(self, at: Iterate) -> float:
        """For the iterate at its coefficients, if they are feasible."""
        gradient = self.design.transposed_product(self.rows.residuals())
        tolerance = Dual(self.objective).tolerance(at, of_columns=True)
        return at.value - self.penalty.gap(at.coef, gradient, tolerance, at.point.loss, self.rows.divergence())


def start(given: LocalDesign, penalty: Penalty, progress: Progress, best: Solution) -> Start:
    """A better point than Newton's method has reached, and a lower bound."""
    design = given if given.weights is None or given.weights.all() else given.rows(np.flatnonzero(given.weights))
    objective, found, least = Objective(design, penalty, progress.work), Start(best.coef, best.lower_bound), best.value
    share = 1 - 0.9 * (progress.proof_target if progress.wants_proof else progress.target)
    method, n_roundings = InteriorPoint(objective, design), 0
    progress.work.note("interior points")
    for _ in range(MOST_ITERATIONS):
        before = method.terms.slack, method.terms.dual
        try:
            method.advance()
        except OverflowError:
            break
        at = objective.at(penalty.feasible(method.coef))
        if np.array_equal(at.coef, method.coef):
            found.lower_bound = max(found.lower_bound, method.lower_bound(at))
        rounded = objective.at(method.terms.rounded(at.coef, *before))
        if rounded.value < least:
            found.coef, least = rounded.coef, rounded.value
        progress.record(least, 1 - max(found.lower_bound / least, 0))
        n_roundings += method.complementarity < 1e-7 * (1 - share) * at.value
        if found.lower_bound >= share * least or n_roundings > 1 or not math.isfinite(at.value):
            break
    return found
