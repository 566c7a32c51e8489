"""Proportional odds: P(class <= k) = sigmoid(threshold[k] - margin).

A class between two thresholds has the probability sigmoid(upper - margin) sigmoid(margin - lower) (1 - exp(-gap)),
where gap = upper - lower. So the loss is a binomial one at each of them, plus a term in the gaps alone.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._losses.binomial import Binomial
from fastlogit._losses.joint import Expansion, JointLoss
from fastlogit._losses.links import LOGIT
from fastlogit._types import Floats, Indices

_BEYOND = 1e300  # stands for the outer classes' missing thresholds


class Ranked(Binomial):
    """Describes rows whose y holds class numbers, and which have one margin, until `Ordinal` takes them."""

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.n_classes = n_classes

    def __reduce__(self) -> tuple[Any, ...]:
        return Ranked, (self.n_classes,)

    def class_totals(self, y: Floats, weights: Floats | None) -> Floats:
        return np.bincount(y.astype(np.intp), weights, self.n_classes).astype(float)


class Ordinal(JointLoss):
    """Its own parameters are the thresholds. Arrays of two rows have each row's lower one, and then its upper one."""

    link = LOGIT

    def __init__(self, y: Floats, weights: Floats | None, totals: Floats) -> None:
        self.totals, self.n_own = totals, len(totals) - 1
        self.cuts = y.astype(np.intp) + np.arange(2)[:, None]  # among the thresholds with the two that are missing
        self.weights = np.ones(len(y)) if weights is None else weights
        self.rows = np.repeat([1.0, 0.0], len(y)), None if weights is None else np.tile(weights, 2)
        self.gaps = np.diff(np.eye(self.n_own), axis=0)  # times the thresholds

    def start(self, offset: Floats | None) -> Floats:
        log_odds = np.log(self.totals.cumsum()[:-1] / self.totals[::-1].cumsum()[-2::-1])
        return log_odds if offset is None else log_odds + np.median(offset)

    def at(self, margins: Floats, own: Floats) -> _Ordinal:
        return _Ordinal(self, margins, own)

    def beside(self, thresholds: Floats, missing: float) -> Floats:
        return np.concatenate([[-missing], thresholds, [missing]])[self.cuts]

    def by_threshold(self, values: Floats) -> Any:
        """From two rows to a sparse one for each threshold."""
        entries = values.T.ravel(), self.cuts.T.ravel(), np.arange(0, values.size + 1, 2)
        return sp.csc_array(entries, (self.n_own + 2, values.shape[1]))[1:-1]

    def even_curvature(self, weights: Floats) -> tuple[Any, Floats]:
        cross = self.by_threshold(np.array([weights, weights]) / 2)
        return -cross, np.diag(cross.sum(axis=1))

    def leads(self, changes: Floats, sizes: Floats, own: Floats) -> tuple[Floats, Floats, Floats]:
        cuts, counts = self.beside(own, np.nan), self.weights > 0
        leads, counts = (changes - cuts) * [[1], [-1]], counts & ~np.isnan(cuts)
        return leads[counts], leads[counts], (sizes + np.abs(cuts))[counts]


class _Ordinal(Expansion):
    def __init__(self, loss: Ordinal, margins: Floats, thresholds: Floats) -> None:
        found = LOGIT.kernel.derivatives((margins - loss.beside(thresholds, _BEYOND)).ravel(), *loss.rows, 3)
        self.loss, (values, self.firsts, self.seconds) = loss, found.reshape(3, 2, -1)
        gaps, between = np.diff(thresholds), loss.totals[1:-1]
        self.odds = 1 / np.expm1(gaps)  # a gap's loss is log(1 + odds), with the derivatives -odds and odds (1 + odds)
        self.value = float(values.sum() + between @ np.log1p(self.odds)) if (gaps > 0).all() else np.inf
        self.residuals, self.diagonal = self.firsts.sum(axis=0), self.seconds.sum(axis=0)
        self.own_gradient = -self._sums(self.firsts) - (between * self.odds) @ loss.gaps

    def _sums(self, values: Floats) -> np.ndarray:
        return np.bincount(self.loss.cuts.ravel(), values.ravel())[1:-1]

    def own_curvature(self) -> tuple[Any, Floats]:
        gaps, of_gaps = self.loss.gaps, self.loss.totals[1:-1] * self.odds * (1 + self.odds)
        return self.loss.by_threshold(-self.seconds), np.diag(self._sums(self.seconds)) + (gaps.T * of_gaps) @ gaps

    def largest_drop(self, changes: Floats, own: Floats) -> float:
        of_rows = np.abs(changes - self.loss.beside(own, 0)).max(where=self.seconds > 1e-200, initial=0)
        return float(np.max((1 + self.odds) * np.abs(np.diff(own)), where=self.odds > 0, initial=of_rows))

    def scores(self, X: Any) -> tuple[Any, Indices]:
        loss = self.loss
        of_gaps = np.pad(self.odds, 1)[loss.cuts[0]] * loss.weights * [[-1], [1]]
        parts = sp.diags_array(self.residuals) @ X, -loss.by_threshold(self.firsts + of_gaps).T
        return sp.hstack(list(map(sp.csr_array, parts)), format="csr"), np.arange(X.shape[0])
