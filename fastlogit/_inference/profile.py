"""Profile likelihoods, with Firth's penalty or without."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlogit._designs.design import Design
from fastlogit._designs.gram import GramPlan
from fastlogit._errors import warn
from fastlogit._inference.information import Whitening, inverse_information
from fastlogit._inference.layout import Layout
from fastlogit._penalties.elastic_net import ElasticNet
from fastlogit._solvers.directions.direction import Direction, Step
from fastlogit._solvers.directions.secants import MEMORY, Secants
from fastlogit._solvers.loop import minimise
from fastlogit._solvers.objective import Iterate, Objective, inner
from fastlogit._solvers.progress import Progress, Status
from fastlogit._solvers.stopping import StoppingRule
from fastlogit._types import Floats

MOST_STEPS = 300
MOST_MINIMA = 20  # that one limit may move on to
PROFILE_TOL = 1e-4  # in standard errors: a minimum's value is off by its square


@dataclass
class Trial(Iterate):
    parameters: Floats
    inverse: Whitening


class Likelihood(Objective):
    """The loss, with the inverse of the information at each point."""

    def __init__(self, design: Design, layout: Layout) -> None:
        super().__init__(design, ElasticNet.none(design.n_columns, layout.fit_intercept))
        self.layout = layout

    def at(self, coef: Floats, plan: GramPlan | None = None) -> Trial:
        point, layout = self.design.evaluate(coef), self.layout
        gradient, inverse = layout.to_coef(layout.pick(point.gradient)), inverse_information(self.design, layout, point)
        return Trial(point, point.loss, gradient, layout.pick(coef), inverse)

    def minimum(self, parameters: Floats, fixed: Floats | None, tol: float) -> tuple[Trial, bool]:
        """A local one, with `fixed @ parameters` kept as it is; and whether it was reached."""
        start = self.at(self.layout.to_coef(parameters))
        progress = Progress(tol / np.sqrt(2 * start.value), MOST_STEPS, wants_proof=False)
        rule = StoppingRule(self, progress, may_separate=False)
        solution, reached = minimise(self, _Scoring(self.layout, fixed), start, progress, rule)
        assert isinstance(reached, Trial)
        return reached, solution.status is Status.CONVERGED or rule.estimate * reached.value < 1e-9

    def lower_minimum(self, at: Trial, fixed: Floats | None) -> Trial | None:
        """Another local minimum that is better, if one can be found. A convex loss has none."""
        return None


class _Scoring(Direction):
    """L-BFGS, seeded with the current inverse information."""

    def __init__(self, layout: Layout, fixed: Floats | None) -> None:
        self.layout, self.fixed, self.is_near = layout, fixed, False
        self.secants: Secants | None = None

    def is_spent(self, objective: Objective, at: Iterate) -> bool:
        return True

    def renew(self, objective: Objective, at: Iterate) -> None:
        assert isinstance(at, Trial)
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


def _free_root(root: Floats, fixed: Floats | None) -> Floats:
    if fixed is None:
        return root
    held = np.linalg.qr((fixed @ root).T)[0]
    return root - (root @ held) @ held.T


class Profile:
    """The best likelihood with some combinations of the parameters held. Firth's penalty stays the full one."""

    def __init__(self, objective: Likelihood, parameters: Floats) -> None:
        self.objective, self.design, self.layout = objective, objective.design, objective.layout
        self.best = objective.at(self.layout.to_coef(parameters))

    def statistic(self, fixed: Floats, values: Floats | None = None) -> float:
        """The likelihood ratio statistic for `fixed @ parameters = values`, which are zero by default."""
        at = self._moved(self.best, fixed, np.zeros(len(fixed)) if values is None else values)
        return max(2 * ((self.objective.lower_minimum(at, fixed) or at).value - self.best.value), 0.0)

    def limit(self, combination: Floats, quantile: float) -> float:
        """The value of `combination @ parameters` at which the statistic's signed root is `quantile`."""
        limit, at = self._crossing(combination, quantile, self.best)
        for _ in range(MOST_MINIMA):
            if not (lower := self.objective.lower_minimum(at, combination[None])):
                break
            limit, at = self._crossing(combination, quantile, lower)
        return limit

    def _crossing(self, combination: Floats, quantile: float, at: Trial) -> tuple[float, Trial]:
        """The limit along the local minima that go on from `at`, and the last of them."""
        centre = combination @ self.best.parameters
        unit = np.copysign(np.linalg.norm(combination @ self.best.inverse.root), quantile)
        inside, outside = 0.0, np.inf
        distance = abs(quantile) if at is self.best else (combination @ at.parameters - centre) / unit
        for _ in range(100):
            at = self._moved(at, combination[None], np.array([centre + unit * distance]))
            height = np.sqrt(max(2 * (at.value - self.best.value), 1e-300))
            inside, outside = (distance, outside) if height < abs(quantile) else (inside, distance)
            # At a constrained minimum the gradient is the profile's slope times the combination.
            spread = combination @ at.inverse.root
            slope = unit * (self.layout.pick(at.gradient) @ at.inverse.root @ spread) / (spread @ spread) / height
            change = (abs(quantile) - height) / slope
            if abs(change) <= 1e-5 * distance:
                return float(centre + unit * (distance + change)), at
            if outside - inside <= 1e-9 * distance:
                break
            highest = min(outside, 3 * distance)
            distance = distance + change if inside < distance + change < highest else (inside + highest) / 2
        return float(centre + unit * distance), at

    def _moved(self, start: Trial, fixed: Floats, values: Floats) -> Trial:
        """The minimum where `fixed @ parameters = values`."""
        proposals = [self._projected(start.parameters, each.inverse.root, fixed, values) for each in (start, self.best)]
        losses = [self.design.evaluate(self.layout.to_coef(proposal)).loss for proposal in proposals]
        if min(losses) == np.inf:  # thresholds have crossed
            return self._moved(self._moved(start, fixed, (values + fixed @ start.parameters) / 2), fixed, values)
        at, converged = self.objective.minimum(proposals[np.argmin(losses)], fixed, PROFILE_TOL)
        if not converged:
            message = "A profile of the likelihood failed to converge, so its interval or test is inexact."
            warn(message, ConvergenceWarning)
        return at

    @staticmethod
    def _projected(parameters: Floats, root: Floats, fixed: Floats, values: Floats) -> Floats:
        held, triangle = np.linalg.qr((fixed @ root).T)
        return parameters + root @ (held @ np.linalg.solve(triangle.T, values - fixed @ parameters))
