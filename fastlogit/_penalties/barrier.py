"""The coefficients' part of an interior-point method, for an elastic net with bounds.

A coefficient under an L1 term is the difference of two slacks, and its distance to a bound is another.
"""

from __future__ import annotations

import numpy as np

from fastlogit._penalties.penalty import Penalty
from fastlogit._types import Floats

SIGNS = np.array([[1.0], [-1.0]])


class CoefficientBarrier:
    """It starts at `coef`, with each product of a slack and its dual at `level`. `sizes` are typical gradients."""

    weights = levels = 1.0

    def __init__(self, penalty: Penalty, coef: Floats, sizes: Floats, level: float) -> None:
        assert penalty.kernel is not None
        _, l1, lower, upper = penalty.kernel.table(coef.shape[1]).reshape(*coef.shape[::-1], 4).T.reshape(4, -1)
        self.shape, self.is_fixed, sizes = coef.shape, lower == upper, np.broadcast_to(sizes, coef.shape).ravel()
        self.kinked = np.flatnonzero((l1 > 0) & ~self.is_fixed)
        sides, self.bounded = np.nonzero(np.isfinite([lower, upper]) & ~self.is_fixed)
        self.l1, self.signs, self.bounds = (
            l1[self.kinked],
            SIGNS[sides, 0],
            np.array([lower, upper])[sides, self.bounded],
        )
        self.dual = np.concatenate([*[self.l1 + sizes[self.kinked]] * 2, sizes[self.bounded] + 1e-100])
        self.slack = level / self.dual
        self._split(self.slack)[0][:] += np.maximum(SIGNS * coef.ravel()[self.kinked], 0)

    def _split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return values[: 2 * len(self.kinked)].reshape(2, -1), values[2 * len(self.kinked) :]

    def _summed(self, of_kinks: Floats, of_bounds: Floats) -> Floats:
        total = np.bincount(np.append(self.kinked, self.bounded), np.append(of_kinks, of_bounds), len(self.is_fixed))
        return total.reshape(self.shape).astype(float)

    def linearise(self, coef: Floats) -> Floats:
        """The curvature that it adds to each coefficient."""
        self.flexibility, of_bounds = self._split(self.slack / self.dual)
        self.distances = self.signs * (coef.ravel()[self.bounded] - self.bounds)
        curvature = self._summed(1 / self.flexibility.sum(axis=0), 1 / of_bounds)
        return np.where(self.is_fixed.reshape(self.shape), np.inf, curvature)

    def _respond(self, step: Floats, products: Floats) -> tuple[Floats, Floats, Floats]:
        """The L1 term's new slopes, the changes of all slacks, and the new duals."""
        (pulls, _), step = self._split(products / self.slack), step.ravel()
        unmoved = self.flexibility * (pulls - self.l1)
        slopes = (step[self.kinked] - unmoved[0] + unmoved[1]) / self.flexibility.sum(axis=0)
        of_bounds = self.distances + self.signs * step[self.bounded] - self._split(self.slack)[1]
        slack = np.append(unmoved + SIGNS * self.flexibility * slopes, of_bounds)
        dual = (products - self.dual * slack) / self.slack
        self._split(dual)[0][:] = self.l1 - SIGNS * slopes
        return slopes, slack, dual

    def gradient(self, products: Floats) -> Floats:
        """What it adds to the gradient, on the way toward these products."""
        slopes, _, dual = self._respond(np.zeros(self.shape), products)
        return self._summed(slopes, -self.signs * self._split(dual)[1])

    def changes(self, step: Floats, products: Floats) -> tuple[Floats, Floats]:
        """Newton's changes of the slacks and their duals."""
        _, slack, dual = self._respond(step, products)
        return slack, dual - self.dual

    def rounded(self, coef: Floats, slack_before: Floats, dual_before: Floats) -> Floats:
        """With the slacks at zero that fall faster than their duals (Tapia's indicator)."""
        at_kink, at_bound = self._split(self.slack / slack_before < self.dual / dual_before)
        rounded = coef.flatten()
        rounded[self.kinked[at_kink.all(axis=0)]], rounded[self.bounded[at_bound]] = 0, self.bounds[at_bound]
        return rounded.reshape(self.shape)
