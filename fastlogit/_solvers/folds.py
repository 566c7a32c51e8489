"""Ridge paths of several folds of a tall design, in step, so that they share each pass over X.

A pass is bound by memory, so evaluating a block of rows for every fold while it is in cache costs little more than for
one. The Hessians share a pass too: rows that train the same folds are summed once.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Literal

import numpy as np

from fastlogit import _native, _threads
from fastlogit._designs.design import Point
from fastlogit._designs.gram import Gram, GramPlan
from fastlogit._designs.local import LocalDesign
from fastlogit._solvers import columns, costs, factors
from fastlogit._solvers.curvature import MOST_NOISE
from fastlogit._solvers.newton import SAFETY, QuasiNewton
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import ROUNDING_GAP, Progress, Solution, Status
from fastlogit._solvers.solve import solve
from fastlogit._solvers.stopping import STEADY_DRIFT
from fastlogit._solvers.trail import Fit
from fastlogit._types import Floats

MOST_TOGETHER = 5  # folds; each holds a few values a row
LEAST_PASS_COST = 20 * costs.CALL
MOST_GRAM_PASSES = 12
MOST_STEPS = 12  # at one strength, after which a fold is solved alone
BLOCK_ENTRIES = 1 << 18
START_TOL = 0.01
STALE_DRIFT = 4
LEAST_GAP = 1e-20  # that a gradient over many rows can show


def suit(design: LocalDesign, parts: list[LocalDesign], units: list[Penalty], max_iter: int) -> bool:
    """Whether `solve_folds` can take these folds, and would be quicker than taking each alone."""
    one_pass = costs.one_pass(design)
    if design.n_margins > 1 or design.is_sparse or len(parts) < 2 or not units[0].is_smooth or max_iter < MOST_STEPS:
        return False
    if one_pass < LEAST_PASS_COST or costs.gram(design, GramPlan(single=True)) > MOST_GRAM_PASSES * one_pass:
        return False
    if design.n_rows < 20 * design.n_columns or not all(part.class_totals.all() for part in parts):
        return False
    with np.errstate(all="ignore"):
        return columns.are_ordinary(design.moments, Penalty.none(design.n_columns))


def solve_folds(
    design: LocalDesign, parts: list[LocalDesign], units: list[Penalty], alphas: Floats, tol: float, max_iter: int
) -> Iterator[list[Fit]]:
    """For each strength, every fold's fit. Each of `parts` is `design` with other weights."""
    start = solve(design, units[0].scaled(alphas[0]), Progress(START_TOL)).coef
    together = _Together(design, parts, start)
    for alpha in alphas:
        with np.errstate(all="ignore"):
            fits = together.solve([unit.scaled(alpha) for unit in units], tol, max_iter)
        yield fits


class _Fold:
    def __init__(self, design: LocalDesign, point: Point) -> None:
        self.design, self.point = design, point
        self.before: Point | None = None  # where the last step began
        self.gram: Gram
        self.built_at: Point  # whose curvature is that of `gram`
        self._drifts: dict[str, float] = {}

    def move(self, point: Point, by_step: bool) -> None:
        self.before, self.point, self._drifts = self.point if by_step else None, point, {}

    def set_gram(self, gram: Gram, curvature: Floats) -> None:
        self.gram, self.built_at = gram, replace(self.point, curvature=curvature * (_weights(self.design) > 0))
        self._drifts.pop("built_at", None)

    def drift(self, since: Literal["before", "built_at"], objective: Objective) -> float:
        """Remembered, since a point may serve several strengths."""
        if since not in self._drifts:
            then = getattr(self, since)
            self._drifts[since] = (
                np.inf if then is None else objective.drift(objective.of(then), objective.of(self.point))
            )
        return self._drifts[since]

    def has_settled(self, objective: Objective) -> bool:
        """`Referee.is_steady` from the remembered drifts: a stale Hessian shortens a step by at most its own."""
        return math.log(self.drift("before", objective)) * self.drift("built_at", objective) <= math.log(STEADY_DRIFT)


class _Together:
    def __init__(self, design: LocalDesign, parts: list[LocalDesign], start: Floats) -> None:
        self.design, self.plan = design, GramPlan(single=True)
        self.folds = list(map(_Fold, parts, _evaluate(parts, [start] * len(parts))))
        # Bit k says whether a row trains fold k.
        patterns = sum((_weights(part) > 0).view(np.uint8) << k for k, part in enumerate(parts))
        self.cells = {pattern: patterns == pattern for pattern in np.flatnonzero(np.bincount(patterns)) if pattern}
        self._build()

    def _build(self) -> None:
        curvature = reduce(np.maximum, [fold.point.curvature for fold in self.folds])
        grams = {bits: self.design.weighted_gram(curvature[0] * rows, self.plan) for bits, rows in self.cells.items()}
        for k, fold in enumerate(self.folds):
            fold.set_gram(reduce(add, [gram for bits, gram in grams.items() if bits >> k & 1]), curvature)

    def _models(self, objectives: dict[int, Objective]) -> dict[int, QuasiNewton]:
        arrows = {
            k: factors.Arrow(deepcopy(self.folds[k].gram), objective.penalty.stiffness[:, 0])
            for k, objective in objectives.items()
        }
        if self.plan.single and any(arrow.noise_share > MOST_NOISE for arrow in arrows.values()):
            self.plan = GramPlan()
            self._build()
            return self._models(objectives)
        return {k: QuasiNewton(arrow, rescale=True) for k, arrow in arrows.items()}

    def solve(self, penalties: list[Penalty], tol: float, max_iter: int) -> list[Fit]:
        target, fits = Progress(tol).target, {}
        active = {
            k: Objective(fold.design, penalty, self.design.moments)
            for k, (fold, penalty) in enumerate(zip(self.folds, penalties, strict=True))
        }
        models, n_iter, is_fresh = self._models(active), 1, False
        for _ in range(MOST_STEPS):
            steps: dict[int, tuple[Iterate, Floats]] = {}
            is_stale = False
            for k, objective in active.items():
                fold = self.folds[k]
                at = objective.of(fold.point)
                direction, fall = models[k].direction(at)
                plain = 0.5 * float(np.vdot(at.gradient, models[k].factor.solve(at.gradient)))
                goal = max(target, LEAST_GAP) * at.value
                if (
                    fall <= goal
                    and fold.has_settled(objective)
                    and plain * fold.drift("built_at", objective) <= SAFETY * goal
                ):
                    # The step in hand is too short to need checking, and tells weak penalties apart.
                    fits[k] = Solution(at.coef + direction, at.point.loss, Status.CONVERGED), n_iter
                else:
                    # The folds drift alike, so the first speaks for all.
                    if fall <= goal or not steps:
                        is_stale |= fold.drift("built_at", objective) > STALE_DRIFT
                    steps[k] = at, direction
            active = {k: active[k] for k in steps}
            if not active:
                break
            if is_stale and not is_fresh:
                self._build()
                models, n_iter, is_fresh = self._models(active), n_iter + 1, True
                continue
            is_fresh = False
            points = _evaluate([self.folds[k].design for k in steps], [at.coef + step for at, step in steps.values()])
            for (k, (at, _)), point in zip(steps.items(), points, strict=True):
                reached = active[k].of(point)
                if reached.value <= at.value * (1 + ROUNDING_GAP) and not active[k].is_separated(reached):
                    self.folds[k].move(point, by_step=True)
                else:
                    del active[k]
        return [
            fits.get(k) or self._solve_alone(k, penalties[k], Progress(tol, max_iter)) for k in range(len(penalties))
        ]

    def _solve_alone(self, k: int, penalty: Penalty, progress: Progress) -> Fit:
        fold = self.folds[k]
        solution = solve(fold.design, penalty, progress, fold.point.coef)
        fold.move(fold.design.evaluate(solution.coef), by_step=False)
        return solution, progress.n_iter


def _weights(part: LocalDesign) -> Floats:
    assert part.weights is not None
    return part.weights


def _evaluate(parts: list[LocalDesign], coefs: list[Floats]) -> list[Point]:
    """`evaluate` for binary designs that differ only in their weights, in one pass."""
    design = parts[0]
    offset = None if design.offset is None else design.offset.ravel()
    curvatures, block = [np.zeros((1, design.n_rows)) for _ in parts], max(BLOCK_ENTRIES // design.n_columns, 512)
    members = list(zip([coef.ravel() for coef in coefs], map(_weights, parts), curvatures, strict=True))

    def add_rows(start: int, stop: int) -> Floats:
        totals = np.zeros((len(parts), design.n_columns + 2))
        for first in range(start, stop, block):
            last = min(first + block, stop)
            for (coef, weights, curvature), total in zip(members, totals, strict=True):
                if weights[first] or weights[first:last].any():
                    _native.loss_and_gradient(
                        design.matrix, coef, design.y, weights, offset, curvature, total, first, last
                    )
        return totals

    n_parts = _threads.count_parts(design.n_rows, design.n_entries / 4)
    totals = _threads.sum_over_rows(add_rows, design.n_rows, n_parts)
    return [
        Point(coef, float(total[-1]), total[:-1, None], curvature)
        for coef, total, curvature in zip(coefs, totals, curvatures, strict=True)
    ]
