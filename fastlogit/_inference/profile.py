"""Profile likelihoods, with Firth's penalty or without."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlogit._cached import cached_property
from fastlogit._designs.adapted import Adapted
from fastlogit._designs.design import Design, Point
from fastlogit._errors import warn
from fastlogit._inference.information import Whitening, inverse_information
from fastlogit._inference.layout import Layout
from fastlogit._problem import Progress, Status
from fastlogit._solvers.solve import descend
from fastlogit._types import Floats

MOST_STEPS = 300
MOST_MINIMA = 20  # that one limit may move on to
PROFILE_TOL = 5e-4  # in standard errors: a minimum's value is off by its square


@dataclass
class Trial:
    point: Point
    value: float
    gradient: Floats
    parameters: Floats
    invert: Callable[[], Whitening]

    @cached_property
    def inverse(self) -> Whitening:
        return self.invert()


class Likelihood(Adapted):
    """The loss, with the inverse of the information at each point."""

    def __init__(self, design: Design, layout: Layout) -> None:
        super().__init__(design)
        self.layout, self.is_coupled = layout, False  # the baseline class stays at zero

    def at(self, coef: Floats) -> Trial:
        point, layout = self.design.evaluate(coef), self.layout
        invert = partial(inverse_information, self.design, layout, point)
        return Trial(point, point.loss, layout.to_coef(layout.pick(point.gradient)), layout.pick(coef), invert)

    def evaluate(self, coef: Floats, is_rough: bool) -> tuple[float, Floats]:
        with np.errstate(all="ignore"):
            self.trial = self.at(coef)
        self.point = self.trial.point
        return self.trial.value, self.trial.gradient

    def minimum(self, parameters: Floats, fixed: Floats | None, tol: float) -> tuple[Trial, bool]:
        """A local one, with `fixed @ parameters` kept as it is; and whether it was reached."""
        layout, start = self.layout, self.layout.to_coef(parameters)

        def invert() -> Callable[[Floats], Floats]:
            root = _free_root(self.model_root(), fixed)
            return lambda gradient: layout.to_coef(root @ (layout.pick(gradient) @ root))

        progress = Progress(tol / np.sqrt(2 * self.at(start).value), MOST_STEPS, wants_proof=False)
        solution = descend(self, progress, start, layout.fit_intercept, invert, False)
        left = progress.history()["gap"][-1:].sum() * solution.value
        return self.trial, solution.status is Status.CONVERGED or left < 1e-9

    def model_root(self) -> Floats:
        """Of the inverse Hessian, or a model of it, at the last trial."""
        return self.trial.inverse.root

    def lower_minimum(self, at: Trial, fixed: Floats | None) -> Trial | None:
        """Another local minimum that is better, if one can be found. A convex loss has none."""
        return None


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

    def limit(self, combination: Floats, quantile: float, farthest: float = np.inf) -> float:
        """The value of `combination @ parameters` at which the statistic's signed root is `quantile`."""
        limit, at = self._crossing(combination, quantile, farthest, self.best)
        for _ in range(MOST_MINIMA):
            if not (lower := self.objective.lower_minimum(at, combination[None])):
                break
            limit, at = self._crossing(combination, quantile, farthest, lower)
        return limit

    def _crossing(self, combination: Floats, quantile: float, farthest: float, at: Trial) -> tuple[float, Trial]:
        """The limit along the local minima that go on from `at`, and the last of them."""
        centre = combination @ self.best.parameters
        unit = np.copysign(np.linalg.norm(combination @ self.best.inverse.root), quantile)
        inside, outside = 0.0, farthest / abs(unit)
        distance = (
            min(abs(quantile), 0.9 * outside) if at is self.best else (combination @ at.parameters - centre) / unit
        )
        for _ in range(100):
            at = self._moved(at, combination[None], np.array([centre + unit * distance]))
            height = np.sqrt(max(2 * (at.value - self.best.value), 1e-300))
            inside, outside = (distance, outside) if height < abs(quantile) else (inside, distance)
            # At a constrained minimum the gradient is the profile's slope times the combination.
            spread = combination @ at.inverse.root
            slope = unit * (self.layout.pick(at.gradient) @ at.inverse.root @ spread) / (spread @ spread) / height
            change = (abs(quantile) - height) / slope
            if abs(change) <= 1e-3 * distance:  # which leaves about its square
                return float(centre + unit * (distance + change)), at
            if outside - inside <= 1e-9 * distance:
                break
            highest = min(outside, 3 * distance)
            distance = distance + change if inside < distance + change < highest else (inside + highest) / 2
        return float(centre + unit * distance), at

    def _moved(self, start: Trial, fixed: Floats, values: Floats) -> Trial:
        """The minimum where `fixed @ parameters = values`."""
        proposals: dict[float, Floats] = {}
        for near in start, self.best:
            proposal = self._projected(near.parameters, near.inverse.root, fixed, values)
            proposals[loss := self.design.evaluate(self.layout.to_coef(proposal)).loss] = proposal
            if loss < start.point.loss + 1:
                break
        if min(proposals) == np.inf:  # thresholds have crossed
            return self._moved(self._moved(start, fixed, (values + fixed @ start.parameters) / 2), fixed, values)
        at, converged = self.objective.minimum(proposals[min(proposals)], fixed, PROFILE_TOL)
        if not converged:
            message = "A profile of the likelihood failed to converge, so its interval or test is inexact."
            warn(message, ConvergenceWarning)
        return at

    @staticmethod
    def _projected(parameters: Floats, root: Floats, fixed: Floats, values: Floats) -> Floats:
        held, triangle = np.linalg.qr((fixed @ root).T)
        return parameters + root @ (held @ np.linalg.solve(triangle.T, values - fixed @ parameters))
