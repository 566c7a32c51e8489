"""The rows' part of an interior-point method, for a loss that is a softmax over classes.

The dual variables are probabilities q, with slacks s. On the central path, log q - s is the margin less a constant, and
q s is small. So a row's curvature falls as a power of its margin, not exponentially, and no step overlooks it.
"""

from __future__ import annotations

import numpy as np

from fastlogit import _native
from fastlogit._losses.binomial import Binomial
from fastlogit._losses.loss import Loss
from fastlogit._losses.multinomial import Multinomial
from fastlogit._types import Floats

FIRST_SLACK = 1e4  # in margins: the method is quickest from beyond the largest that the optimum has


def is_softmax(loss: Loss) -> bool:
    return isinstance(loss, Binomial | Multinomial)


class RowBarrier:
    """Arrays have a row for each class. `weights` are positive."""

    def __init__(self, loss: Loss, y: Floats, weights: Floats) -> None:
        self.loss, self.y, self.weights = loss, y, weights
        self.targets = self._by_class(loss.shares(y).T)
        self.targets[0] += 1 - self.targets.sum(axis=0)
        # Heavy rows take a part of their share of the gap, which suits both even and very uneven weights.
        self.levels = weights**-0.5 / np.mean(weights**0.5)
        self.dual = np.full(self.targets.shape, 1 / loss.n_classes)
        self.slack = FIRST_SLACK * weights.mean() * self.levels * np.ones_like(self.dual)

    def _by_class(self, margins: Floats) -> Floats:
        """A class without a margin has zero."""
        return np.vstack([np.zeros((self.loss.n_classes - len(margins), margins.shape[1])), margins])

    def _less_likeliest(self, values: Floats) -> Floats:
        return values - np.take_along_axis(values, self.likeliest, axis=0)

    def linearise(self, margins: Floats) -> _native.Curvature:
        self.dual /= self.dual.sum(axis=0)
        self.likeliest = self.dual.argmax(axis=0, keepdims=True)
        self.scores = self._less_likeliest(self._by_class(margins))
        self.mismatch = self.scores - np.log(self.dual)
        self.flexibility = self.dual / (1 + self.slack)
        totals = self.flexibility.sum(axis=0)
        self.shares = self.flexibility / totals
        state = self.shares if len(margins) > 1 else self.shares.min(axis=0, keepdims=True)
        return _native.Curvature(self.loss.kernel, self.y, self.weights * totals, state)

    def changes(self, margins: Floats, products: Floats) -> tuple[Floats, Floats]:
        """Newton's changes of the slacks and the probabilities, for a change of the margins, toward these q s."""
        moves = self._less_likeliest(self.mismatch + products / self.dual + self._by_class(margins))
        dual = self.flexibility * (moves - (self.shares * moves).sum(axis=0))
        return (products - self.slack * dual) / self.dual - self.slack, dual

    def residuals(self, change: Floats | float = 0.0) -> Floats:
        residuals = self.dual - self.targets + change
        np.put_along_axis(residuals, self.likeliest, 0, axis=0)  # 1 - q has lost its digits
        np.put_along_axis(residuals, self.likeliest, -residuals.sum(axis=0), axis=0)
        return self.weights * residuals[-self.loss.n_margins :]

    def divergence(self) -> float:
        """Of the probabilities from those of the margins."""
        others = np.arange(len(self.dual))[:, None] != self.likeliest
        odds = self.dual / self.dual.max(axis=0)
        normalisers = np.logaddexp.reduce(self.scores, axis=0) - np.log1p((odds * others).sum(axis=0))
        return _native.inner(self.weights, (self.dual * (np.log(odds) - self.scores)).sum(axis=0) + normalisers)
