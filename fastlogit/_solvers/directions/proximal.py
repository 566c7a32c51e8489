"""Proximal Newton's step (Lee, Sun and Saunders, 2014), for a penalty that is not smooth."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._designs.gram import GramPlan
from fastlogit._designs.storage import Storage
from fastlogit._solvers import costs
from fastlogit._solvers.directions.damping import Damping
from fastlogit._solvers.directions.direction import Age, Direction, Step, Test
from fastlogit._solvers.directions.subproblem import Subproblem, Sweeper
from fastlogit._solvers.hessians.choice import first_plan, improved, whole_plan
from fastlogit._solvers.hessians.held import HeldHessian
from fastlogit._solvers.hessians.sweepers import ColumnSweeper, DiagonalSweeper, HeldSweeper
from fastlogit._solvers.objective import Iterate, Objective

HELD_BUDGET = 15  # passes that an easy subproblem takes without a Hessian in memory
GOOD_RATE = 0.05  # of the gap in one step: a Hessian that achieves it serves again
MOST_PRODUCTS = 300


class ProximalNewton(Direction):
    age: Age
    sweeper: Sweeper

    def __init__(self, design: Design, hessian: HeldHessian | None = None) -> None:
        self.design, self.hessian, self.own_plan = design, hessian, first_plan(design, single=False)
        self.is_new, self.is_exact, self.n_doubts, self.target, self.gap = True, False, 0, 0.0, 1.0
        self.damping = Damping()
        self._announce()

    def restart(self, objective: Objective, target: float) -> None:
        self.is_new, self.n_doubts, self.damping.level, self.target = True, 0, 0.0, target

    @property
    def _cost(self) -> float:
        """Of a Hessian in memory and a few factors of it, in passes."""
        design, plan = self.design, whole_plan(self.own_plan, self.design)
        size = (design.n_columns + 1) * design.n_margins
        return (costs.held_hessian(design, plan) + costs.factor(size)) / costs.one_pass(design)

    def _announce(self) -> None:
        self.plan = whole_plan(self.own_plan, self.design) if not self.design.in_memory and self._cost < 2 else None

    @cached_property
    def _columns(self) -> Storage | None:
        return self.design.in_memory.storage.transposed_with_ones if self.design.in_memory else None

    def is_spent(self, objective: Objective, at: Iterate) -> bool:
        if self.is_new or self.hessian is None or self.n_doubts or self.age.is_spent(at):
            return True
        gaps = self.age.gaps
        return self.age.length < 0.5 or (
            len(gaps) > 1 and gaps[-1] > GOOD_RATE ** (1 / max(self.age.cost / 3, 1)) * gaps[-2]
        )

    def renew(self, objective: Objective, at: Iterate) -> None:
        cost, plan = self._cost, whole_plan(self.own_plan, self.design)
        is_cheap = bool(self.plan) or cost * costs.one_pass(self.design) < 60 * costs.CALL
        is_kept = self.is_new and self.hessian is not None and not is_cheap
        spent = objective.work.n_passes + 2 * costs.THREADS * objective.work.n_sweeps  # a sweep takes one thread
        # The passes spent on subproblems without a Hessian show how hard they are.
        if not is_kept and objective.penalty.kernel and (self.hessian or cost <= HELD_BUDGET + spent):
            self.hessian = None  # frees the old one first
            self.hessian = HeldHessian(self.design.hessian(at.point, plan), objective.penalty.stiffness)
            objective.work.n_hessians += 1
        self.is_exact = not is_kept and plan == GramPlan(plan.sparse_block)
        self.age, self.is_new = Age(at, 0 if is_cheap else cost / 2, self.target), False

    def _build_sweeper(self, objective: Objective, at: Iterate) -> None:
        damping = self.damping.diagonal(objective, at) * np.ones_like(at.coef) if self.damping else 0.0
        if self.hessian is not None:
            self.sweeper = HeldSweeper(objective, self.hessian, damping)
            objective.work.note("proximal Newton" + " on a sampled Hessian" * (self.own_plan.n_sampled is not None))
        elif objective.penalty.kernel and self._columns:
            self.sweeper = ColumnSweeper(objective, at, damping, self._columns)
            objective.work.note("proximal Newton by coordinate descent")
        else:
            self.sweeper = DiagonalSweeper(objective, at, damping)
            objective.work.note("proximal Newton-CG")

    def step(self, objective: Objective, at: Iterate) -> Step:
        self._build_sweeper(objective, at)
        accuracy, enough = min(0.1, max(self.gap**0.5, 0.03)), 0.1 * self.target * at.value
        is_exact = self.is_exact and not self.age.gaps and not self.damping and self.gap < 1e-3
        if isinstance(self.sweeper, HeldSweeper) and self.n_doubts < 2:
            aim = self.sweeper.sweep(at.coef, at.gradient, *((0, 0) if is_exact else (0.1 * accuracy, enough)))[0]
            change, decrease = aim - at.coef, self.sweeper.gain
        else:
            subproblem, is_exact = Subproblem(objective, at, self.sweeper), False
            subproblem.minimise(accuracy, enough, MOST_PRODUCTS)
            change, decrease = subproblem.step, subproblem.decrease
        if not math.isfinite(decrease) and self.damping.can_increase:  # a coefficient has lost all its curvature
            self.damping.increase()
            return self.step(objective, at)
        self.gap = max(decrease / at.value, 0.0)
        self.age.gaps.append(self.gap)
        return Step(
            change, decrease, may_expand=len(self.age.gaps) == 1 and (self.gap > 0.01 or is_exact), is_exact=is_exact
        )

    def exact_step(self, objective: Objective, at: Iterate, test: Test) -> Step:
        if self.damping:
            self.damping.level = 0.0
            self._build_sweeper(objective, at)
        subproblem = Subproblem(objective, at, self.sweeper)
        subproblem.minimise(0.01, 0.1 * test.goal, MOST_PRODUCTS, test.excess)
        return Step(subproblem.step, subproblem.decrease, may_expand=True, is_exact=True, gradient=subproblem.gradient)

    def observe(self, length: float) -> bool:
        self.age.length, was_rough = length, len(self.age.gaps) > 1 or not self.is_exact
        self.n_doubts += self.n_doubts == 1 and length < 1e-6  # from two on, steps take the true Hessian
        if length < 0.5 and self.hessian is not None and len(self.age.gaps) == 1:
            self._improve()
        if length < 0.5 and self.gap > 1e-7 and not self.n_doubts:
            self.damping.increase()
        else:
            self.damping.decrease(is_near=self.gap < 100 * self.target)
        return (bool(self.damping) and self.damping.can_increase) or (was_rough and self.hessian is not None)

    def _improve(self) -> None:
        self.own_plan = improved(self.own_plan, self.design)
        self._announce()

    def distrust(self) -> None:
        self.n_doubts, self.damping.level = self.n_doubts + 1, 0.0
        if self.n_doubts > 1:
            self._improve()
