"""The choice among models of the Hessian, for a smooth penalty.

A fit moves on to a better model once that costs no more than the passes that are likely to remain without it. So an
easy problem never builds a large factor, and a hard one never waits long for it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._designs.gram import GramPlan
from fastlogit._solvers import costs
from fastlogit._solvers.hessians import principal
from fastlogit._solvers.hessians.diagonal import CentredDiagonal
from fastlogit._solvers.hessians.held import HeldHessian, MarginBlocks
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._types import Floats

FIRST_BUDGET = 12  # passes: a cheaper model is not worth trying before one of this cost
TELLING_PASSES = 6  # from here on, the pace so far shows how many are left
ROWS_PER_COLUMN = 8  # the least sample that gives a useful Hessian
SAMPLE_PASSES = 2  # a sampled Hessian may cost this much
ANNOUNCED_PASSES = 1 / 8  # or this, where a new one comes with every pass
MOST_NOISE = 0.02
DIAGONAL, PRINCIPAL, BLOCKS, WHOLE = range(4)  # ranks
_NAMES = ("a diagonal", "principal components", "class blocks", "a Hessian")


class Inverse(Protocol):
    def solve(self, gradient: Floats) -> Floats: ...


@dataclass
class Model:
    inverse: Inverse
    rank: int
    cost: float  # of another like it, in passes
    is_exact: bool = False
    is_sampled: bool = False  # or in float32

    @property
    def name(self) -> str:
        return "a sampled Hessian" if self.rank == WHOLE and self.is_sampled else _NAMES[self.rank]


def first_plan(design: Design, single: bool) -> GramPlan:
    """All rows in full precision where that costs little, and else a sample of them."""
    plan, one_pass = costs.exact_plan(design), costs.one_pass(design)
    if plan.sparse_block is not None or costs.held_hessian(design, plan) < max(20 * costs.CALL, one_pass):
        return plan
    row = costs.dense_gram_row(design.n_columns, single) * design.n_margins
    passes = SAMPLE_PASSES if design.in_memory else ANNOUNCED_PASSES
    n_sampled = int(max(passes * one_pass / row, ROWS_PER_COLUMN * design.n_columns, 2000))
    return GramPlan(None, n_sampled, single)


def improved(plan: GramPlan, design: Design) -> GramPlan:
    n_sampled = 4 * (plan.n_sampled or design.n_rows)
    return replace(plan, n_sampled=n_sampled) if n_sampled < design.n_rows else GramPlan(plan.sparse_block)


def whole_plan(plan: GramPlan, design: Design) -> GramPlan:
    """All margins share the rows of a whole Hessian, so it needs more of them than a block does."""
    n_sampled = (plan.n_sampled or design.n_rows) * design.n_margins
    return GramPlan(
        plan.sparse_block, n_sampled if n_sampled < design.n_rows / 2 else None, plan.single and design.n_margins == 1
    )


class Choice:
    def __init__(self, design: Design) -> None:
        self.design, self.pass_cost, self.plan = design, costs.one_pass(design), first_plan(design, single=True)
        self.distances: list[tuple[int, float]] = []  # passes so far, and the logarithm of the gap over its target
        self.rank = DIAGONAL
        self.components: principal.Components | None = None
        self.has_looked_for_block = False

    def note_gap(self, n_passes: int, over_target: float) -> None:
        self.distances.append((n_passes, math.log(max(over_target, 1))))

    def budget(self, n_passes: int) -> float:
        """The passes that a model may cost."""
        spent = FIRST_BUDGET + 1.5 * n_passes
        if self.rank == WHOLE:
            return math.inf
        if n_passes < TELLING_PASSES or len(self.distances) < 2:
            return FIRST_BUDGET
        (then, far), (now, near) = self.distances[(len(self.distances) - 1) // 2], self.distances[-1]
        remaining = (now - then) * near / (far - near) if far > near > 0 else math.inf
        return min(max(remaining, 0.4 * spent), 1.3 * spent)

    def best_rank(self, n_passes: int) -> int:
        budget = self.budget(n_passes) * self.pass_cost
        self._look_for_block(budget)
        prices = self._prices()
        # The two levels do nearly as well as the blocks, and so only a hard problem goes beyond them.
        worth = 4 if prices[PRINCIPAL] <= budget and self.design.n_margins > 1 else 1
        return max(
            self.rank,
            *(rank for rank, price in enumerate(prices) if price * (worth if rank > PRINCIPAL else 1) <= budget),
        )

    def _prices(self) -> list[float]:
        design, local = self.design, self.design.in_memory
        whole = costs.held_hessian(design, whole_plan(self.plan, design))
        blocks = design.n_margins * (costs.gram(design, self.plan) + costs.factor(design.n_columns + 1))
        if design.n_margins * design.n_columns**2 > costs.MOST_FACTOR_SIZE**2 or design.n_margins == 1:
            blocks = math.inf
        first, later = principal.cost(local) if local and not design.is_sparse else (math.inf, math.inf)
        return [0, later if self.components else first, blocks, whole]

    def _look_for_block(self, budget: float) -> None:
        """A one-hot variable's part of the Hessian is diagonal, and needs no factor."""
        design, local = self.design, self.design.in_memory
        if self.plan.sparse_block is None or self.has_looked_for_block or costs.sparse_gram(design) > budget:
            return
        self.has_looked_for_block, n_outside = True, 0
        if local:  # each of a few rows has one column at most inside any block
            rows = np.arange(0, design.n_rows, design.n_rows // 300 + 1)
            n_outside = len(np.unique(local.storage.rows(rows).to_array().indices)) - len(rows)
        if n_outside * design.n_columns <= costs.MOST_FACTOR_SIZE**2:
            self.plan = costs.exact_plan(design, with_block=True)

    @property
    def announced_plan(self) -> GramPlan | None:
        """The plan of a Hessian that is worth having with every pass, since it then needs none of its own."""
        if self.design.in_memory or self.best_rank(0) < WHOLE or self._prices()[WHOLE] > 2 * self.pass_cost:
            return None
        return whole_plan(self.plan, self.design)

    def improve(self) -> bool:
        """Use more rows and digits from now on, if there are any."""
        before, self.plan = self.plan, improved(self.plan, self.design)
        return self.plan != before

    def build(self, objective: Objective, at: Iterate) -> Model:
        self.rank = rank = self.best_rank(objective.n_passes)
        builders: list[Callable[[Objective, Iterate], Inverse]] = [
            self._diagonal,
            self._principal,
            self._blocks,
            self._whole,
        ]
        objective.work.n_hessians += rank > DIAGONAL
        inverse, plan = builders[rank](objective, at), whole_plan(self.plan, self.design)
        cost = (
            0
            if self.announced_plan
            else self._prices()[rank] / self.pass_cost + (not self.design.in_memory or not rank)
        )
        is_sampled = plan != GramPlan(plan.sparse_block)
        return Model(inverse, rank, cost, rank == WHOLE and not is_sampled, is_sampled)

    def _diagonal(self, objective: Objective, at: Iterate) -> Inverse:
        objective.count_pass()
        return CentredDiagonal(self.design.curvature_moments(at.point), objective.penalty.stiffness)

    def _principal(self, objective: Objective, at: Iterate) -> Inverse:
        assert self.design.in_memory
        if self.components is None:
            self.components = principal.Components(self.design.in_memory, objective.penalty.stiffness)
        self.components.set_stiffness(objective.penalty.stiffness)
        return principal.PrincipalBlocks(self.components, at.point)

    def _blocks(self, objective: Objective, at: Iterate) -> Inverse:
        stiffness = objective.penalty.stiffness
        return self._precise(lambda: MarginBlocks(self.design.margin_blocks(at.point, self.plan), stiffness))

    def _whole(self, objective: Objective, at: Iterate) -> Inverse:
        design, stiffness = self.design, objective.penalty.stiffness
        return self._precise(lambda: HeldHessian(design.hessian(at.point, whole_plan(self.plan, design)), stiffness))

    def _precise(self, build: Callable[[], HeldHessian | MarginBlocks]) -> Inverse:
        """Leave float32 for good once its rounding error shows in a factor."""
        if self.plan.single:
            with suppress(OverflowError):
                if (inverse := build()).noise_share <= MOST_NOISE:
                    return inverse
            self.plan = replace(self.plan, single=False)
        return build()
