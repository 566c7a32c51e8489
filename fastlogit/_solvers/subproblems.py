"""Which quadratic model each step of proximal Newton gets."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastlogit._designs.gram import GramPlan
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import Storage
from fastlogit._solvers import costs
from fastlogit._solvers.curvature import sample_size
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.quadratic import (
    ColumnQuadratic,
    ExplicitQuadratic,
    ImplicitQuadratic,
    LossHessian,
    Quadratic,
    explicit_plan,
)
from fastlogit._types import Floats

FIRST_DAMPING = 0.02
MOST_DAMPING = 100
EXPLICIT_BUDGET = 20  # passes that an easy implicit subproblem takes
SWEEP_SHARE = 0.5  # of those, where coordinate descent can read the columns


class Subproblems:
    """Builds the subproblems, damped after a step that had to be cut (Levenberg and Marquardt).

    A rare column whose rows have lost their curvature would else take a huge step, and the cut stalls all others.
    `damping` is the curvature of one more typical row in each column. A dear Hessian comes from a sample of the rows,
    and serves until `renew`.
    """

    def __init__(self, objective: Objective, limits: Floats) -> None:
        self.objective, self.design, self.limits, self.damping = objective, objective.design, limits, 0.0
        self.hessian: LossHessian | None = None
        self.is_dear = not self.design.gram_is_free and costs.gram(self.design, GramPlan()) > 10 * costs.CALL
        self.n_sampled = sample_size(self.design, single=False) if self.is_dear else None
        self.is_sampled = False

    def staleness(self, at: Iterate) -> float:
        """The most by which the last model can have overstated the curvature."""
        if self.hessian is None or self.hessian.built_at is at:
            return 1.0
        return self.objective.drift(self.hessian.built_at, at)

    def is_inexact(self, at: Iterate) -> bool:
        return self.hessian is not None and (self.is_sampled or self.hessian.built_at is not at)

    def renew(self, exactly: bool) -> None:
        self.hessian = None
        if exactly:
            self.n_sampled = None

    def adapt(self, was_cut: bool, is_near: bool) -> None:
        if was_cut:
            self.damping = max(10 * self.damping, FIRST_DAMPING)
        else:
            self.damping = 0.0 if is_near or self.damping < 1e-5 else self.damping / 4

    @cached_property
    def _typical_squares(self) -> Floats:
        design, moments = self.design, self.objective.moments
        squares = moments.spread[:, 0] / (design.nonzero_weights() + 1e-300 if design.is_sparse else moments.total)
        return np.repeat(np.append(squares, 1) * (moments.total / design.n_rows), design.n_margins)

    @cached_property
    def _columns(self) -> Storage | None:
        return self.design.storage.transposed_with_ones() if isinstance(self.design, LocalDesign) else None

    def around(self, at: Iterate) -> Quadratic:
        objective, damping = self.objective, self.damping and self.damping * self._typical_squares
        is_local = isinstance(self.design, LocalDesign)
        # The passes spent on implicit models show how hard they are.
        budget = (EXPLICIT_BUDGET + objective.n_passes) * (SWEEP_SHARE if self.is_dear and is_local else 1)
        if plan := explicit_plan(objective, budget, self.n_sampled):
            if self.hessian is None or not self.is_dear:
                self.is_sampled = plan.n_sampled is not None
                self.hessian = LossHessian(self.design, at, plan)
            return ExplicitQuadratic(objective, at, self.limits, self.hessian, damping)
        self.hessian = None
        if self._columns is None:
            return ImplicitQuadratic(objective, at, self.limits, damping)
        return ColumnQuadratic(objective, at, self.limits, damping, self._columns)
