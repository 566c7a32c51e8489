"""Firth's penalised likelihood, L |H|^½, and its profiles.

Firth, Bias reduction of maximum likelihood estimates, Biometrika 1993; Heinze and Schemper, A solution to the problem
of separation in logistic regression, Statistics in Medicine 2002.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlogit._designs.design import Design, Point
from fastlogit._designs.gram import GramPlan
from fastlogit._designs.local import LocalDesign
from fastlogit._inference import rows
from fastlogit._inference.information import Whitening, inverse_information
from fastlogit._inference.layout import Layout
from fastlogit._inference.likelihood import Estimate
from fastlogit._penalties.elastic_net import ElasticNet
from fastlogit._solvers.directions.direction import Direction, Step
from fastlogit._solvers.directions.secants import MEMORY, Secants
from fastlogit._solvers.loop import minimise
from fastlogit._solvers.objective import Iterate, Objective, inner
from fastlogit._solvers.progress import Progress, Status
from fastlogit._solvers.solve import solve
from fastlogit._solvers.stopping import StoppingRule
from fastlogit._types import Floats

MOST_PROFILE_WORK = 10**10
MOST_STEPS = 300
FIT_TOL = 1e-9  # in standard errors, as is the next
PROFILE_TOL = 1e-4  # a minimum's value is off by its square
LEAST_SIZE = 1000.0  # of the objective: log |H| has the rounding error of a sum so large


@dataclass
class _Trial(Iterate):
    parameters: Floats
    inverse: Whitening


class _Penalised(Objective):
    """The loss less half the log determinant, plus a constant that keeps it positive, as the solver expects."""

    def __init__(self, design: Design, layout: Layout) -> None:
        super().__init__(design, ElasticNet.none(design.n_columns, layout.fit_intercept))
        self.layout = layout
        # By Hadamard's inequality, and as no row's curvature is over a quarter of its weight.
        squares = np.append(design.moments.squares, design.moments.total)[layout.rows]
        self.constant = LEAST_SIZE + 0.5 * layout.n_logits * float(np.log(squares).sum())

    def at(self, coef: Floats, plan: GramPlan | None = None) -> _Trial:
        design, layout = self.design, self.layout
        point: Point = design.evaluate(coef)
        inverse = inverse_information(design, layout, point)
        pull = design.total(partial(_log_determinant_gradient, layout=layout, coef=coef, root=inverse.root))
        gradient = layout.to_coef(layout.pick(point.gradient) - layout.stack(pull) / 2)
        return _Trial(
            point, point.loss - inverse.log_determinant / 2 + self.constant, gradient, layout.pick(coef), inverse
        )

    def minimum(self, parameters: Floats, fixed: Floats | None, tol: float) -> tuple[_Trial, bool]:
        """A local one, with `fixed @ parameters` kept as it is; and whether it was reached."""
        start = self.at(self.layout.to_coef(parameters))
        progress = Progress(tol / np.sqrt(2 * start.value), MOST_STEPS, wants_proof=False)
        rule = StoppingRule(self, progress, may_separate=False)
        solution, reached = minimise(self, _Scoring(self.layout, fixed), start, progress, rule)
        assert isinstance(reached, _Trial)
        return reached, solution.status is Status.CONVERGED or rule.estimate * reached.value < 1e-9


class _Scoring(Direction):
    """L-BFGS, seeded with the current inverse information."""

    def __init__(self, layout: Layout, fixed: Floats | None) -> None:
        self.layout, self.fixed, self.is_near = layout, fixed, False
        self.secants: Secants | None = None

    def is_spent(self, objective: Objective, at: Iterate) -> bool:
        return True

    def renew(self, objective: Objective, at: Iterate) -> None:
        assert isinstance(at, _Trial)
        layout, root, older = self.layout, _free_root(at.inverse.root, self.fixed), self.secants
        self.secants = Secants(lambda gradient: layout.to_coef(root @ (layout.pick(gradient) @ root)), at.coef.size)
        if older and self.is_near:  # far from the minimum, the information changes too fast for old steps to help
            self.secants.inherit(older, at, MEMORY // 2)

    def step(self, objective: Objective, at: Iterate) -> Step:
        assert self.secants is not None
        change = self.secants.step_at(at)
        decrease = -0.5 * inner(at.gradient, change)
        self.is_near = decrease < 0.5
        return Step(change * min(1.0, 3 * np.sqrt((at.point.loss + self.layout.size) / (abs(decrease) or 1))), decrease)


def _log_determinant_gradient(part: LocalDesign, layout: Layout, coef: Floats, root: Floats) -> Floats:
    """Σ w x ∂tr(Q V) / ∂logits, with V = diag(p) - p p.T and Q the logits' covariance. For two classes: h (1 - 2p)."""
    chances = rows.probabilities(part, coef).T
    slopes = np.empty(chances.shape)
    for block, covariance in rows.logit_covariances(part.storage, layout, root):
        p = chances[block]
        own = np.einsum("ikk->ik", covariance) - 2 * np.einsum("ikl,il->ik", covariance, p)
        slopes[block] = p * (own - (p * own).sum(axis=1, keepdims=True))
    return rows.column_sums(part, slopes.T * rows.weights_of(part))


def _free_root(root: Floats, fixed: Floats | None) -> Floats:
    if fixed is None:
        return root
    held = np.linalg.qr((fixed @ root).T)[0]
    return root - (root @ held) @ held.T


def maximise(design: Design, layout: Layout) -> Estimate:
    # A weak ridge gives a finite start near the estimate, whatever the offset and the columns' units.
    lengths = design.moments.spread if layout.fit_intercept else design.moments.squares
    ridge = ElasticNet(np.vstack([lengths / design.moments.total, [0.0]]), fit_intercept=layout.fit_intercept)
    start = layout.from_coef(solve(design, ridge, Progress(wants_proof=False)).coef)
    best, converged = _Penalised(design, layout).minimum(start, None, FIT_TOL)
    return Estimate(best.parameters, best.point.loss, best.inverse, Status.CONVERGED if converged else Status.STALLED)


def can_profile(design: Design, layout: Layout) -> bool:
    return layout.size**2 * (design.n_entries * layout.n_logits + layout.size**2) <= MOST_PROFILE_WORK


class Profile:
    """The best penalised likelihood with some combinations of the parameters held. The penalty stays the full one."""

    def __init__(self, design: Design, layout: Layout, parameters: Floats) -> None:
        self.design, self.layout, self.objective = design, layout, _Penalised(design, layout)
        self.best = self.objective.at(layout.to_coef(parameters))

    def statistic(self, fixed: Floats) -> float:
        """The penalised likelihood ratio statistic for `fixed @ parameters = 0`."""
        return max(2 * (self._moved(self.best, fixed, np.zeros(len(fixed))).value - self.best.value), 0.0)

    def limit(self, combination: Floats, quantile: float) -> float:
        """The value of `combination @ parameters` at which the statistic's signed root is `quantile`."""
        centre, at = combination @ self.best.parameters, self.best
        unit = np.copysign(np.linalg.norm(combination @ at.inverse.root), quantile)
        inside, outside, distance = 0.0, np.inf, abs(quantile)
        for _ in range(100):
            at = self._moved(at, combination[None], np.array([centre + unit * distance]))
            height = np.sqrt(max(2 * (at.value - self.best.value), 1e-300))
            inside, outside = (distance, outside) if height < abs(quantile) else (inside, distance)
            # At a constrained minimum the gradient is the profile's slope times the combination.
            spread = combination @ at.inverse.root
            slope = unit * (self.layout.pick(at.gradient) @ at.inverse.root @ spread) / (spread @ spread) / height
            change = (abs(quantile) - height) / slope
            if abs(change) <= 1e-5 * distance:
                return float(centre + unit * (distance + change))
            if outside - inside <= 1e-9 * distance:
                break
            highest = min(outside, 3 * distance)
            distance = distance + change if inside < distance + change < highest else (inside + highest) / 2
        return float(centre + unit * distance)

    def _moved(self, start: _Trial, fixed: Floats, values: Floats) -> _Trial:
        """The minimum where `fixed @ parameters = values`."""
        parameters = min(
            (self._projected(start.parameters, trial.inverse.root, fixed, values) for trial in (start, self.best)),
            key=lambda proposal: self.design.evaluate(self.layout.to_coef(proposal)).loss,
        )
        at, converged = self.objective.minimum(parameters, fixed, PROFILE_TOL)
        if not converged:
            message = "A profile of the penalised likelihood failed to converge, so its interval or test is inexact."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return at

    @staticmethod
    def _projected(parameters: Floats, root: Floats, fixed: Floats, values: Floats) -> Floats:
        held, triangle = np.linalg.qr((fixed @ root).T)
        return parameters + root @ (held @ np.linalg.solve(triangle.T, values - fixed @ parameters))
