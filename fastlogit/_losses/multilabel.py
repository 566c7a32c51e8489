"""A binomial loss for each of several labels: y has a byte for each row and label."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit import _native
from fastlogit._losses.binomial import Binomial
from fastlogit._losses.links import LOGIT
from fastlogit._losses.loss import Loss
from fastlogit._types import Floats


class Multilabel(Loss):
    """`factors` weigh each label's negative and positive rows. The classes are those two of each label in turn."""

    kernel: _native.Multilabel
    link, is_multilabel = LOGIT, True
    ascent = _native.LabelAscent

    def __init__(self, factors: Floats) -> None:
        self.factors, self.n_margins, self.n_classes = factors, len(factors), factors.size
        self.kernel = _native.Multilabel(factors)

    def __reduce__(self) -> tuple[Any, ...]:
        return Multilabel, (self.factors,)

    def class_totals(self, y: Floats, weights: Floats | None) -> Floats:
        """The labels share each row's weight, so that these add up to that of the rows. `factors` are left out."""
        if weights is None:
            positive = y.sum(axis=0, dtype=np.uint32)
            return np.column_stack([len(y) - positive, positive]).ravel() / self.n_margins
        return np.column_stack([np.einsum("i,ik->k", weights, side) for side in (1 - y, y)]).ravel() / self.n_margins

    def label_totals(self, totals: Floats) -> Floats:
        """For each label, the whole weight of its negative and of its positive rows."""
        return self.n_margins * totals.reshape(-1, 2) * self.factors

    def null_intercepts(self, totals: Floats) -> Floats:
        return np.concatenate([Binomial().null_intercepts(own) for own in self.label_totals(totals)])

    def null_value(self, totals: Floats) -> float:
        return sum(map(Binomial().null_value, self.label_totals(totals)))

    def shares(self, y: Floats) -> Floats:
        return y

    def against_rest(self, y: np.ndarray, weights: Floats | None, k: int) -> tuple[Floats, Floats | None]:
        if (self.factors[k] != 1).any():
            weights = self.factors[k, y[:, k]] * (1.0 if weights is None else weights)
        return y[:, k].astype(float), weights
