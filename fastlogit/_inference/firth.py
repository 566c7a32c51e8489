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

from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._inference import rows
from fastlogit._inference.information import Whitening, inverse_information
from fastlogit._inference.layout import Layout
from fastlogit._inference.likelihood import LOOSE_TOL, ROUNDING, Estimate
from fastlogit._inference.subsets import solve_smooth
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import Status
from fastlogit._types import Floats

MOST_PROFILE_WORK = 10**10
MOST_STEPS = 300
FIT_TOL = 1e-9  # in standard errors, as is the next
PROFILE_TOL = 1e-4  # a minimum's value is off by its square


@dataclass
class _Trial:
    parameters: Floats
    value: float  # the loss less half the log determinant
    loss: float
    gradient: Floats
    inverse: Whitening


def _evaluate(design: Design, layout: Layout, parameters: Floats) -> _Trial:
    point = design.evaluate(layout.to_coef(parameters))
    inverse = inverse_information(design, layout, point)
    pull = design.total(partial(_log_determinant_gradient, layout=layout, coef=point.coef, root=inverse.root))
    gradient = layout.pick(point.gradient) - layout.stack(pull) / 2
    return _Trial(parameters, point.loss - inverse.log_determinant / 2, point.loss, gradient, inverse)


def _log_determinant_gradient(part: LocalDesign, layout: Layout, coef: Floats, root: Floats) -> Floats:
    """Σ w x ∂tr(Q V) / ∂logits, with V = diag(p) - p p.T and Q the logits' covariance. For two classes: h (1 - 2p)."""
    chances = rows.probabilities(part, coef).T
    slopes = np.empty(chances.shape)
    for block, covariance in rows.logit_covariances(part.storage, layout, root):
        p = chances[block]
        own = np.einsum("ikk->ik", covariance) - 2 * np.einsum("ikl,il->ik", covariance, p)
        slopes[block] = p * (own - (p * own).sum(axis=1, keepdims=True))
    return rows.column_sums(part, slopes.T * rows.weights_of(part))


def _minimise(design: Design, layout: Layout, at: _Trial, fixed: Floats | None, tol: float) -> tuple[_Trial, bool]:
    """Keep `fixed @ parameters` as it is. The steps are L-BFGS's, seeded with the current inverse information."""
    pairs: list[tuple[Floats, Floats]] = []
    for _ in range(MOST_STEPS):
        direction = -_quasi_newton(at.gradient, _free_root(at.inverse.root, fixed), pairs[-20:])
        slope = float(at.gradient @ direction)
        if abs(slope) <= tol**2:
            return at, True
        noise = ROUNDING * (at.loss + abs(at.inverse.log_determinant) + 1) + 1e-9
        for length in min(1.0, 4 * np.sqrt((at.loss + layout.size) / abs(slope))) * 0.5 ** np.arange(40):
            trial = _evaluate(design, layout, at.parameters + length * direction)
            rise = trial.value - at.value
            if rise <= 1e-4 * length * slope or (rise <= noise and trial.gradient @ direction <= -0.8 * slope):
                break
        else:
            return at, abs(slope) <= noise
        step, change = trial.parameters - at.parameters, trial.gradient - at.gradient
        if -slope <= 1e-3 * noise and abs(trial.gradient @ direction) > -0.9 * slope:
            return at, True  # the gradient is down to its rounding error
        # Far from the minimum the information changes too fast for old steps to help.
        pairs = [*pairs, (step, change)] if step @ change > 0 and -slope < 1 else []
        at = trial
    return at, False


def _free_root(root: Floats, fixed: Floats | None) -> Floats:
    if fixed is None:
        return root
    held = np.linalg.qr((fixed @ root).T)[0]
    return root - (root @ held) @ held.T


def _quasi_newton(gradient: Floats, root: Floats, pairs: list[tuple[Floats, Floats]]) -> Floats:
    if not pairs:
        return root @ (gradient @ root)
    step, change = pairs[-1]
    share = step @ gradient / (step @ change)
    inner = _quasi_newton(gradient - share * change, root, pairs[:-1])
    return inner + (share - change @ inner / (step @ change)) * step


def maximise(design: Design, layout: Layout) -> Estimate:
    # A weak ridge gives a finite start near the estimate, whatever the offset and the columns' units.
    lengths = design.moments.spread if layout.fit_intercept else design.moments.squares
    ridge = Penalty(np.vstack([lengths / design.moments.total, [0.0]]), fit_intercept=layout.fit_intercept)
    start = layout.from_coef(solve_smooth(design, ridge, LOOSE_TOL).coef)
    best, converged = _minimise(design, layout, _evaluate(design, layout, start), None, FIT_TOL)
    return Estimate(best.parameters, best.loss, best.inverse, Status.CONVERGED if converged else Status.STALLED)


def can_profile(design: Design, layout: Layout) -> bool:
    return layout.size**2 * (design.n_entries * layout.n_logits + layout.size**2) <= MOST_PROFILE_WORK


class Profile:
    """The best penalised likelihood with some combinations of the parameters held. The penalty stays the full one."""

    def __init__(self, design: Design, layout: Layout, parameters: Floats) -> None:
        self.design, self.layout = design, layout
        self.best = _evaluate(design, layout, parameters)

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
            slope = unit * (at.gradient @ at.inverse.root @ spread) / (spread @ spread) / height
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
        at = _evaluate(self.design, self.layout, parameters)
        at, converged = _minimise(self.design, self.layout, at, fixed, PROFILE_TOL)
        if not converged:
            message = "A profile of the penalised likelihood failed to converge, so its interval or test is inexact."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return at

    @staticmethod
    def _projected(parameters: Floats, root: Floats, fixed: Floats, values: Floats) -> Floats:
        held, triangle = np.linalg.qr((fixed @ root).T)
        return parameters + root @ (held @ np.linalg.solve(triangle.T, values - fixed @ parameters))
