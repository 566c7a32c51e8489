"""Proportional odds: P(class <= k) = sigmoid(threshold[k] - margin).

A class between two thresholds has the probability sigmoid(upper - margin) sigmoid(margin - lower) (1 - exp(-gap)),
where gap = upper - lower. So the loss is a binomial one at each of them, plus a term in the gaps alone.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import expit, log_expit

from fastlogit._losses.binomial import Binomial
from fastlogit._types import Floats


class Ordinal(Binomial):
    """y holds class numbers."""

    def __init__(self, n_classes: int) -> None:
        self.n_classes = n_classes

    def __reduce__(self) -> tuple[Any, ...]:
        return Ordinal, (self.n_classes,)

    def class_totals(self, y: Floats, weights: Floats | None) -> Floats:
        return np.bincount(y.astype(np.intp), weights, self.n_classes).astype(float)

    def null_intercepts(self, totals: Floats) -> Floats:
        """The thresholds."""
        return np.log(totals.cumsum()[:-1] / totals[::-1].cumsum()[-2::-1])


def gap_losses(gaps: Floats) -> Floats:
    """Infinite where the thresholds are out of order."""
    with np.errstate(all="ignore"):
        return np.where(gaps > 1, -np.log1p(-np.exp(-gaps)), -np.log(-np.expm1(-np.maximum(gaps, 0))))


def gap_odds(gaps: Floats) -> Floats:
    """r, for which a gap's loss has the derivatives -r and r (1 + r)."""
    return np.exp(-gaps) / -np.expm1(-gaps)


def log_probabilities(margins: Floats, thresholds: Floats) -> Floats:
    """Rows x classes."""
    cuts = _cuts(thresholds)
    return log_expit(cuts[1:] - margins[:, None]) + log_expit(margins[:, None] - cuts[:-1]) - gap_losses(np.diff(cuts))


def cumulative_probabilities(margins: Floats, thresholds: Floats) -> tuple[Floats, Floats]:
    """Rows x classes: the probabilities of a lower class, and of a higher one."""
    cuts = _cuts(thresholds)
    return expit(cuts[:-1] - margins[:, None]), expit(margins[:, None] - cuts[1:])


def log_probability_slopes(margins: Floats, thresholds: Floats) -> tuple[Floats, Floats]:
    """The derivatives by each class's lower threshold and by its upper one. That by the margin is minus their sum."""
    (lower, higher), odds = cumulative_probabilities(margins, thresholds), gap_odds(np.diff(_cuts(thresholds)))
    return -lower - odds, higher + odds


def _cuts(thresholds: Floats) -> Floats:
    return np.concatenate([[-np.inf], thresholds, [np.inf]])
