"""The walk along a ridge's strengths to where the held-out loss turns.

A strength is known by its depth: the number of long strides from the strongest. Some folds scout at whole depths, by
rough fits that only place the strengths. All folds then fit those, a short stride apart, as the model would.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fastlogit import _native, _routes, _starts, _threads
from fastlogit._estimators.estimator import Estimator
from fastlogit._estimators.grid import Scales
from fastlogit._estimators.scoring import HeldOut
from fastlogit._estimators.splits import RowDesign, Split, training_part
from fastlogit._inputs.data import Data
from fastlogit._problem import Problem, Progress, Solution, Status
from fastlogit._solvers.solve import Solver
from fastlogit._types import Floats

STRIDE = 5.0
SHORT, AROUND = math.log(2, STRIDE), (-1, 0, 1)
ROUGH_TOL, ROUGH_DUAL_TOL = 0.03, 0.05
FLAT, FLAT_NEARBY = 1e-4, 1e-3  # a smaller relative gain is no reason for another stride, long or short
SCOUTS, ENOUGH_ROWS = 0.4, 1000  # of the folds; but one that holds out so many rows scouts alone
SIDE_BY_SIDE_PASSES = 2e4, 2e7  # between these costs, a fold each keeps the threads busiest
SEPARABLE_DEPTH = 2  # past the usual weakest, where the loss of separable classes still falls
MOST_HELD_FOLDS = 2  # whose solvers, with their copies and Hessians, wait for the next strength


def suits_dual(problem: Problem) -> bool:
    route = _routes.DUAL if problem.design.is_sparse else _routes.DENSE_DUAL
    return problem.design.hessian_cost() > _routes.SMALL_COST and route.suits(problem)


class Fits:
    """Of one fold, by depth."""

    def __init__(self) -> None:
        self.solutions: dict[float, Solution] = {}
        self.n_iter: dict[float, int] = {}
        self.losses: dict[float, float] = {}  # held out

    def nearest(self, depth: float, count: int) -> list[float]:
        return sorted(self.solutions, key=lambda other: abs(other - depth))[:count]


class Fold:
    def __init__(self, problem: Problem, held_out: HeldOut, strongest: float, model: Estimator) -> None:
        self.problem, self.held_out, self.strongest, self.model = problem, held_out, strongest, model
        self.rough, self.exact, self.is_dual = Fits(), Fits(), suits_dual(problem)
        self.is_alone = False  # whether it always has all the threads
        self.rest()

    def rest(self) -> None:
        """Free the solvers' copies and Hessians."""
        self.solver: Solver | None = None
        self.ascent: _native.DualAscent | None = None

    def visit(self, depths: Sequence[float], guide: Fits | None, is_beside: bool) -> None:
        """Fit roughly, or else with the help of a scout's fits; perhaps beside other folds."""
        fits = self.exact if guide else self.rough
        if self.is_dual and self.ascent is None:
            self.ascent = _starts.dual_ascent(self.problem)
            if is_beside:
                self.ascent.shard(1)
        for depth in depths:
            fits.solutions[depth], progress = self._fit(depth, guide)
            fits.n_iter[depth] = progress.n_iter
        losses = self.held_out.losses([fits.solutions[depth].coef for depth in depths])
        fits.losses.update(zip(depths, losses.tolist(), strict=True))

    def _fit(self, depth: float, guide: Fits | None) -> tuple[Solution, _native.Progress]:
        penalty, model = self.problem.penalty.scaled(self.strongest / STRIDE**depth), self.model
        problem, found = self.problem.under(penalty), None
        progress = Progress(model.tol if guide else ROUGH_DUAL_TOL, model.max_iter, leaps=True)
        if penalty.has_free_intercept and np.count_nonzero(problem.design.class_totals) < 2:
            return Solution(problem.null_coef(), 0.0, Status.CONVERGED), progress
        if self.is_dual and self.ascent:
            found = _starts.ascend(self.ascent, problem, progress)
            if found and (found.status is Status.CONVERGED or not guide):
                return found, progress
            self.is_dual = found is not None
        if not guide:
            progress = Progress(ROUGH_TOL, model.max_iter, wants_proof=False, leaps=True)
        self.solver = self.solver or Solver(problem)
        self.solver.n_fits = len(AROUND) if guide else 1
        return self.solver.solve(penalty, progress, found.coef if found else self._start(depth, guide)), progress

    def _start(self, depth: float, guide: Fits | None) -> Floats | None:
        """On the guide's curve, moved as far as this fold's last fits lie from it."""
        if not guide:
            return self.rough.solutions[self.rough.nearest(depth, 1)[0]].coef if self.rough.solutions else None
        knots, own = guide.nearest(depth, 3), self.exact.nearest(depth, 2)
        shares = _lagrange(own, depth)
        lent = np.subtract(_lagrange(knots, depth), np.dot(shares, [_lagrange(knots, other) for other in own]))
        solutions = [self.exact.solutions[at] for at in own] + [guide.solutions[at] for at in knots]
        return np.einsum("i,ijk->jk", [*shares, *lent], [solution.coef for solution in solutions])


class Walk:
    """The scouts find `depth`. With `is_thorough`, all folds are scouts."""

    def __init__(
        self,
        model: Estimator,
        data: Data,
        splits: list[Split],
        scales: Scales,
        is_thorough: bool,
        advance: Callable[[int], object],
    ) -> None:
        design = data.design
        assert isinstance(design, RowDesign)
        self.design, self.scales, self.advance, unit = design, scales, advance, scales.shape.at(1, 0)
        self.strongest, weakest = scales.ridge_range()
        self.last, self.folds = self._depth_of(weakest) + SEPARABLE_DEPTH, []
        for number, (train, test) in enumerate(splits):
            part = training_part(design, train, number)
            own = model._penalty_shape(replace(data, design=part)).at(1, 0) if model.standardize else unit
            self.folds.append(Fold(Problem(part, own).compressed(), HeldOut(design, test), self.strongest, model))
        self.scored = [fold for fold in self.folds if fold.held_out.weight] or self.folds
        n_scouts = math.ceil((1 if is_thorough else SCOUTS) * len(self.scored))
        n_scouts = 1 if len(splits[0][1]) >= ENOUGH_ROWS and not is_thorough else n_scouts
        self.scouts = [self.scored[len(self.scored) * (2 * at + 1) // (2 * n_scouts)] for at in range(n_scouts)]
        self.scouts[0].is_alone = n_scouts == 1
        # The first guess is the prior under which the margins vary by one, were all columns as large as the median.
        typical = len(scales.curvatures) * np.median(scales.curvatures[:: len(scales.curvatures) // 1000 + 1])
        best = self._scout(self._depth_of(min(self.strongest, typical) / (scales.variance * design.n_rows)))
        while (other := self._depth_of_hidden_gain(best)) is not None:
            if not self._rough_loss(other := self._scout(other)) < (1 - FLAT) * self._rough_loss(best):
                break
            best = other
        stronger, least, weaker = (self._rough_loss(best + step) for step in (-1, 0, 1))
        bend = stronger - 2 * least + weaker
        self.depth = best + (min(max(0.5 * (stronger - weaker) / bend, -0.5), 0.5) if bend > 0 else 0)

    def alphas(self, depths: Floats) -> Floats:
        return self.strongest / STRIDE**depths

    def finish(self) -> list[float]:
        """Fit all folds around the scouts' best, and further while that gains. Returns the depths."""
        depths = new = [self.depth + step * SHORT for step in AROUND]
        while True:
            self._visit(sorted(self.folds, key=lambda fold: fold.is_alone), new, False)
            losses = [sum(fold.exact.losses[depth] for fold in self.scored) for depth in depths]
            side = 1 if losses[-1] < losses[0] else -1
            far, near, end = losses[::side][-3:]
            gain = near - end - max(far - 2 * near + end, 0)  # of the next stride, along a parabola
            new = [depths[::side][-1] + side * SHORT]
            if not (gain > FLAT_NEARBY * end and end == min(losses) and -1 < new[0] < self.last + 1):
                return depths
            depths = sorted(depths + new)

    def _depth_of(self, alpha: float) -> int:
        return round(math.log(self.strongest / alpha, STRIDE))

    def _rough_loss(self, depth: int) -> float:
        return sum(fold.rough.losses[depth] for fold in self.scouts)

    def _visit(self, folds: list[Fold], depths: Sequence[float], is_rough: bool) -> None:
        least, most = SIDE_BY_SIDE_PASSES

        def visit(at: int) -> None:
            fold = folds[at]
            guide = None if is_rough else (fold if fold in self.scouts else self.scouts[0]).rough
            fold.visit(depths, guide, at < n_together)
            if self.design.pass_cost > least and not (is_rough and at < MOST_HELD_FOLDS):
                fold.rest()
            self.advance(len(depths))

        is_side_by_side = least < self.design.pass_cost < most or (folds[0].is_dual and self.design.is_sparse)
        n_together = (len(folds) - folds[-1].is_alone) * is_side_by_side
        _threads.run(visit, n_together)
        for at in range(n_together, len(folds)):
            visit(at)

    def _scout(self, depth: int) -> int:
        """From this depth, walk to one that its neighbours do not beat."""
        depth = min(max(depth, 0), self.last)
        self._visit_roughly(depth, depth + 1)
        depth += depth < self.last and self._rough_loss(depth + 1) < (1 - FLAT) * self._rough_loss(depth)
        while True:
            self._visit_roughly(depth - 1, depth, depth + 1)
            other = min(depth - 1, depth + 1, key=self._rough_loss)
            if not (self._rough_loss(other) < (1 - FLAT) * self._rough_loss(depth) and 0 <= other <= self.last):
                return depth
            depth = other

    def _visit_roughly(self, *depths: int) -> None:
        if new := [depth for depth in depths if depth not in self.scouts[0].rough.losses]:
            self._visit(self.scouts, new, True)

    def _depth_of_hidden_gain(self, depth: int) -> int | None:
        """Where small columns come free, if their gradient promises more than chance: the loss may then turn again."""
        scales, fold, alpha = self.scales, self.scouts[0], self.strongest / STRIDE**depth
        fit, total = fold.rough.solutions[depth], fold.problem.design.class_totals.sum()
        small = np.flatnonzero(scales.curvatures < alpha / STRIDE)
        columns, weight = scales.columns[small], scales.total / self.design.n_rows
        if not (len(small) and fit.loss):
            return None
        gradients = alpha * fold.problem.penalty.l2[columns] * fit.coef[columns]
        # Rao's statistic for each, as a row's squared residuals add up to at most about 0.4 of its loss.
        statistics = np.einsum("jk,jk->j", gradients, gradients) / (0.4 * fit.loss / total * scales.squares[small])
        depths = np.ceil(np.log(self.strongest / scales.curvatures[small]) / math.log(STRIDE)).astype(np.intp)
        gains = np.bincount(depths, 0.5 * statistics - weight).cumsum() * max(self.design.n_margins - 1, 1)  # Akaike's
        return int(gains.argmax()) + 1 if gains.max() > 3 * weight + 10 * FLAT * fit.loss else None


def _lagrange(knots: list[float], at: float) -> list[float]:
    """The weights of the values at the knots, in their polynomial's value."""
    return [math.prod((at - other) / (knot - other) for other in knots if other != knot) for knot in knots]
