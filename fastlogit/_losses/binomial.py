"""Two classes, with one margin a row. A target may be any share in [0, 1]."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit import _native
from fastlogit._losses.links import LOGIT, Link
from fastlogit._losses.loss import ABSENT_MARGIN, Loss
from fastlogit._types import Floats


class Binomial(Loss):
    n_classes, n_margins = 2, 1
    kernel: _native.Binomial

    def __init__(self, link: Link = LOGIT) -> None:
        self.link, self.kernel = link, link.kernel
        self.ascent: Any = _native.BinomialAscent if link is LOGIT else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Binomial, (self.link,)

    def class_totals(self, y: Floats, weights: Floats | None) -> Floats:
        if weights is None:
            positive = y.sum()
            return np.array([len(y) - positive, positive])
        return np.array([_native.inner(weights, 1 - y), _native.inner(weights, y)])

    def likeliest(self, y: Floats) -> Floats:
        return y.round()

    def class_weighted(self, y: Floats, factors: Floats) -> tuple[Floats, Floats]:
        positive = factors[1] * y
        sums = factors[0] * (1 - y) + positive
        return np.divide(positive, sums, out=y.copy(), where=sums > 0), sums

    def null_intercepts(self, totals: Floats) -> Floats:
        negative, positive = totals.tolist()
        if not (negative and positive):
            return np.array([-ABSENT_MARGIN if positive else ABSENT_MARGIN])
        return np.array([self.link.margin(positive, negative)])
