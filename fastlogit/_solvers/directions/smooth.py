"""Newton's step for a smooth penalty: exact, quasi-Newton or truncated (Nocedal and Wright, chapter 7).

The steps are those of L-BFGS seeded with a model of the Hessian. Where L-BFGS gets nowhere from a mere diagonal, or its
vectors cost more than the data, the model preconditions conjugate gradients instead.
"""

from __future__ import annotations

import math

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._penalties.elastic_net import ElasticNet
from fastlogit._solvers import costs
from fastlogit._solvers.directions.conjugate import Operator, conjugate_gradients
from fastlogit._solvers.directions.damping import Damping
from fastlogit._solvers.directions.direction import Age, Direction, Step, Test
from fastlogit._solvers.directions.secants import MEMORY, Secants
from fastlogit._solvers.hessians.choice import DIAGONAL, WHOLE, Choice, Model
from fastlogit._solvers.hessians.held import HeldHessian
from fastlogit._solvers.objective import Iterate, Objective, inner
from fastlogit._types import Floats

SECANT_PASSES = 40  # on an easy problem, L-BFGS takes about half the passes of conjugate gradients
INHERITED_STEPS = 4  # these teach a new model of separate margins how the margins interact
BADLY_CUT = 0.3  # of a step
UNDAMPED_CUTS = 2  # of fresh steps: an ordinary fit may have these at its start
MOST_PRODUCTS = 1000
# Of the diagonal. Without it, a step among collinear free columns can be so long that rounding swamps the margins.
LEAST_CURVATURE = 1e-22


class SmoothNewton(Direction):
    """`model`, if given, serves first."""

    age: Age

    def __init__(self, design: Design, choice: Choice | None = None, model: Model | None = None) -> None:
        self.choice, self.model, self.loss = choice or Choice(design), model, design.loss
        self.secants: Secants | None = None
        self.is_new, self.is_distrusted, self.target, self.gap = True, False, 0.0, 1.0
        self.plan, self.damping, self.n_cuts = self.choice.announced_plan, Damping(), 0

    def restart(self, objective: Objective, target: float) -> None:
        self.is_new, self.is_distrusted, self.target, self.secants = True, False, target, None
        self.damping.level, self.n_cuts = 0.0, 0
        self.choice.distances.clear()

    @property
    def _precondition(self) -> Operator:
        assert self.model is not None
        loss, inverse = self.loss, self.model.inverse  # not `self`, or the secants would close a cycle that holds X
        return lambda gradient: loss.identified(inverse.solve(gradient))

    def _uses_secants(self, objective: Objective, rank: int) -> bool:
        is_light = (
            0.75 * MEMORY * objective.design.n_columns * self.loss.n_margins < costs.THREADS * self.choice.pass_cost / 2
        )
        return rank > DIAGONAL or (is_light and objective.n_passes < SECANT_PASSES and not self.damping)

    def _damped(self, objective: Objective, at: Iterate) -> Objective:
        """The objective whose Hessian the steps take."""
        if not self.damping:
            return objective
        ridge = objective.penalty.ridge_gradient(np.ones((len(at.coef), 1))) + self.damping.diagonal(objective, at)
        return objective.with_penalty(ElasticNet(ridge, fit_intercept=objective.penalty.fit_intercept))

    def is_spent(self, objective: Objective, at: Iterate) -> bool:
        model = self.model
        if (
            self.is_new
            or model is None
            or self.secants is None
            or self.choice.best_rank(objective.n_passes) > model.rank
        ):
            return True
        if model.rank == DIAGONAL:
            return self.age.length < 1e-3 or not self._uses_secants(objective, DIAGONAL)
        if model.rank == WHOLE and self.age.is_old and not self.age.is_stale(at):
            self.choice.improve()  # the model is not stale, so it must be poor
        return self.age.is_spent(at)

    def renew(self, objective: Objective, at: Iterate) -> None:
        model, older = self.model, self.secants
        if self.is_new and model is not None and model.cost > 1 and isinstance(model.inverse, HeldHessian):
            model.inverse.set_stiffness(objective.penalty.stiffness)
            model.is_exact = False
        elif not (self.is_new and model is not None and model.cost == math.inf):
            self.model = model = None  # frees the old factor first
            self.model = model = self.choice.build(self._damped(objective, at), at)
            model.is_exact &= not self.damping
        is_cheap = model.is_exact and model.cost * self.choice.pass_cost < 60 * costs.CALL
        self.age, self.is_new = Age(at, 0 if is_cheap else min(model.cost, 100), self.target), False
        self.plan, self.secants = self.choice.announced_plan, None
        if self._uses_secants(objective, model.rank) and not self.is_distrusted:
            self.secants = Secants(self._precondition, at.coef.size)
            if older and DIAGONAL < model.rank < WHOLE:
                self.secants.inherit(older, at, INHERITED_STEPS)
        method = (
            "Newton-CG" if self.secants is None else "Newton" if self.age.cost == 0 and model.is_exact else "L-BFGS"
        )
        objective.work.note(method if method == "Newton" else f"{method} on {model.name}")

    def step(self, objective: Objective, at: Iterate) -> Step:
        assert self.model is not None
        is_fresh = not self.age.gaps
        if self.secants is None:
            # The farther the optimum, the less a precise step is worth.
            accuracy, most = min(0.3, max(self.gap**0.5, 1e-3)), min(30 + 2 * objective.n_passes, MOST_PRODUCTS)
            damped = self._damped(objective, at)
            change, decrease, _ = conjugate_gradients(
                lambda direction: damped.hessian_product(at, direction),
                self._precondition,
                at.gradient,
                accuracy,
                0.1 * self.target * at.value,
                most,
            )
        else:
            change = self.secants.step_at(at)
            decrease = -0.5 * inner(at.gradient, change)
        self.gap = max(decrease / at.value, 0.0)
        self.age.gaps.append(self.gap)
        self.choice.note_gap(objective.n_passes, self.gap / self.target)
        return Step(change, decrease, is_fresh, is_exact=is_fresh and self.model.is_exact and self.secants is not None)

    def exact_step(self, objective: Objective, at: Iterate, test: Test) -> Step:
        precondition = self._precondition
        floor: Floats | float = 0.0
        if self.is_distrusted and objective.penalty.unpenalised.any():
            objective.count_pass()
            moments = objective.design.curvature_moments(at.point)
            floor = LEAST_CURVATURE * np.vstack([moments.squares, moments.total])
        change, decrease, gradient = conjugate_gradients(
            lambda direction: objective.hessian_product(at, direction) + floor * direction,
            lambda gradient: precondition(self.loss.identified(gradient.copy())),
            at.gradient,
            0.01,
            0.1 * test.goal,
            min(MOST_PRODUCTS, 50 + 2 * objective.n_passes),
            lambda step, gradient: test.excess(step, gradient) <= 1,
        )
        return Step(change, decrease, may_expand=True, is_exact=True, gradient=gradient)

    def observe(self, length: float) -> bool:
        assert self.model is not None
        self.age.length, was_fresh = length, len(self.age.gaps) == 1
        if length < BADLY_CUT and was_fresh and self.model.rank == WHOLE and self.choice.improve():
            self.age.length = 0  # the sample missed rows that matter
            return True
        self.n_cuts += was_fresh and length < BADLY_CUT
        if was_fresh and length < BADLY_CUT and self.n_cuts > UNDAMPED_CUTS and self.damping.can_increase:
            self.damping.increase()
            self.age.length = 0
            return True
        self.damping.decrease(is_near=False)
        return not was_fresh

    def distrust(self) -> None:
        if self.is_distrusted:
            self.choice.improve()
        self.is_distrusted, self.secants = True, None
