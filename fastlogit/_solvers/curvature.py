"""The choice among models of the Hessian.

The models form a ladder from cheap to dear. A fit climbs to a rung once the passes that it has spent would have paid
for it, so an easy problem never builds a large factor and a hard one never waits long for it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._designs.gram import GramPlan
from fastlogit._designs.local import LocalDesign
from fastlogit._solvers import costs, factors
from fastlogit._solvers.objective import Iterate, Objective

FIRST_BUDGET = 12  # passes: a cheaper model is not worth trying before one of this cost
TELLING_PASSES = 6  # from here on, the pace so far shows how many are left
ROWS_PER_COLUMN = 8  # the least sample that gives a useful Hessian
SAMPLE_PASSES = 2  # a sampled Hessian may cost this much
MOST_NOISE = 0.02
MOST_PAIRED_CLASSES = 40


@dataclass
class Model:
    factor: factors.Factor
    built_at: Iterate
    cost: float  # in passes
    is_whole: bool  # it approximates the entire Hessian, so its estimate of the gap can be trusted
    is_exact: bool = False

    @property
    def is_diagonal(self) -> bool:
        return isinstance(self.factor, factors.CentredDiagonal)


def sample_size(design: Design, single: bool) -> int | None:
    """How many rows to draw for a dense Hessian, or None for all."""
    affordable = SAMPLE_PASSES * costs.one_pass(design) / costs.dense_gram_row(design, single) / design.n_margins
    n_sampled = int(max(affordable, ROWS_PER_COLUMN * design.n_columns, 2000))
    # With many classes most rows are sure about each one, so even a large sample leaves out a good deal.
    return n_sampled if n_sampled < design.n_rows / 2 or design.n_margins > 3 else None


class Ladder:
    def __init__(self, objective: Objective) -> None:
        self.objective, self.design = objective, objective.design
        self.stiffness = objective.penalty.stiffness[:, 0]
        self.pass_cost = costs.one_pass(self.design)
        self.plan = self._first_plan()
        self.distances: list[tuple[int, float]] = []  # passes so far, and the logarithm of the gap over its target
        self.has_climbed = False

    def _first_plan(self) -> GramPlan:
        design = self.design
        if costs.prefers_sparse_gram(design):
            return GramPlan(sparse_block=slice(0, 0))
        if design.gram_is_free or costs.gram(design, GramPlan()) < 20 * costs.CALL:
            return GramPlan()
        return GramPlan(None, sample_size(design, single=True), True)

    def be_exact(self) -> None:
        """From now on, use every row and full precision."""
        self.plan = GramPlan(self.plan.sparse_block)

    def use_all_rows(self) -> None:
        self.plan = replace(self.plan, n_sampled=None)

    def use_more_rows(self) -> None:
        n_sampled = 4 * (self.plan.n_sampled or self.design.n_rows)
        self.plan = replace(self.plan, n_sampled=n_sampled if n_sampled < self.design.n_rows / 2 else None)

    def starts_whole(self) -> bool:
        """Whether a binary fit can afford a factor from the start."""
        return any(cost <= self.budget for cost, _ in self._rungs())

    @property
    def budget(self) -> float:
        """The passes that a model may cost: as many as are likely to remain without it."""
        spent = FIRST_BUDGET + 1.5 * self.objective.n_passes
        if self.has_climbed:
            return spent
        if self.objective.n_passes < TELLING_PASSES or len(self.distances) < 2:
            return FIRST_BUDGET
        (then, far), (now, near) = self.distances[(len(self.distances) - 1) // 2], self.distances[-1]
        remaining = (now - then) * near / (far - near) if far > near else math.inf
        return min(max(remaining, 0.4 * spent), 1.3 * spent)

    def note_gap(self, over_target: float) -> None:
        self.distances.append((self.objective.n_passes, math.log(max(over_target, 1))))

    def _rungs(self) -> list[tuple[float, Callable[[Iterate, float], Model]]]:
        """The models that fit in memory, best first, with their costs in passes."""
        size, n_margins = self.design.n_columns + 1, self.design.n_margins
        self._look_for_block()
        block = self.plan.sparse_block or slice(0, 0)
        n_others = size - (block.stop - block.start)
        gram = costs.gram(self.design, self.plan)
        arrow = gram + costs.factor(n_others, size - n_others)
        rungs: list[tuple[float, Callable[[Iterate, float], Model]]] = []
        if 1 < n_margins <= MOST_PAIRED_CLASSES and size * n_margins <= costs.MOST_FACTOR_SIZE:
            rungs.append((gram * n_margins * (n_margins - 1) / 2 + costs.factor(size * n_margins), self._multinomial))
        if size * n_others * n_margins <= costs.MOST_FACTOR_ELEMENTS:
            rungs.append((arrow * n_margins, self._binary if n_margins == 1 else self._class_blocks))
        return [(cost / self.pass_cost, build) for cost, build in rungs]

    def _look_for_block(self) -> None:
        design, size = self.design, self.design.n_columns + 1
        if self.plan.sparse_block != slice(0, 0) or costs.factor(size) < self.pass_cost:
            return
        if (
            costs.sparse_gram(design) < self.budget * self.pass_cost
            and self._least_others * size <= costs.MOST_FACTOR_ELEMENTS
        ):
            self.plan = GramPlan(design.diagonal_block)

    @cached_property
    def _least_others(self) -> int:
        """How many columns must lie outside any block, judged by a few rows, each of which has one at most inside."""
        if not isinstance(self.design, LocalDesign):
            return 0
        rows = np.arange(0, self.design.n_rows, self.design.n_rows // 300 + 1)
        return len(np.unique(self.design.storage.rows(rows).to_array().indices)) - len(rows)

    def build(self, at: Iterate) -> Model:
        for cost, build in self._rungs():
            if cost <= self.budget:
                self.has_climbed = True
                return build(at, cost)
        return Model(self.diagonal(at), at, 1, is_whole=False)

    def has_better(self, model: Model) -> bool:
        """Whether a higher rung than this model's has become affordable."""
        return not model.is_whole and any(model.cost * 1.01 < cost <= self.budget for cost, _ in self._rungs())

    def diagonal(self, at: Iterate) -> factors.CentredDiagonal:
        return factors.CentredDiagonal(self.design.curvature_moments(at.point), self.objective.penalty.stiffness)

    def _binary(self, at: Iterate, cost: float) -> Model:
        try:
            factor = factors.Arrow(self.design.grams(at.point, self.plan)[0], self.stiffness)
        except OverflowError:
            if not self.plan.single:
                raise
        else:
            if factor.noise_share <= MOST_NOISE:
                return self._whole(factor, at, cost)
        self.plan = replace(self.plan, single=False)
        return self._binary(at, cost)

    def _multinomial(self, at: Iterate, cost: float) -> Model:
        n_margins = self.design.n_margins
        grams = self.design.grams(at.point, replace(self.plan, single=False), factors.class_pairs(n_margins))
        return self._whole(factors.multinomial_factor(grams, self.stiffness, n_margins), at, cost)

    def _whole(self, factor: factors.Factor, at: Iterate, cost: float) -> Model:
        is_exact = self.plan.n_sampled is None and not self.plan.single
        return Model(factor, at, 0 if self.design.gram_is_free else cost, True, is_exact)

    def _class_blocks(self, at: Iterate, cost: float) -> Model:
        pairs = [(k, k) for k in range(self.design.n_margins)]
        try:
            factor = factors.ClassBlocks(self.design.grams(at.point, self.plan, pairs), self.stiffness)
        except OverflowError:
            if not self.plan.single:
                raise
            self.plan = replace(self.plan, single=False)
            return self._class_blocks(at, cost)
        return Model(factor, at, cost, is_whole=False)
