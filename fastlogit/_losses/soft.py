"""Three or more classes, whose targets are probabilities: y has a row of shares for each row of X."""

from __future__ import annotations

import numpy as np

from fastlogit import _native
from fastlogit._losses.multinomial import Multinomial
from fastlogit._types import Floats


class SoftMultinomial(Multinomial):
    ascent = None

    def __init__(self, n_classes: int) -> None:
        self.n_classes = self.n_margins = n_classes
        self.kernel = _native.SoftMultinomial(n_classes)

    def class_totals(self, y: Floats, weights: Floats | None) -> Floats:
        return y.sum(axis=0) if weights is None else np.einsum("i,ik->k", weights, y)

    def shares(self, y: Floats) -> Floats:
        return y

    def likeliest(self, y: Floats) -> Floats:
        return y.argmax(axis=1).astype(float)

    def against_rest(self, y: Floats, weights: Floats | None, k: int) -> tuple[Floats, Floats | None]:
        return y[:, k].copy(), weights

    def class_weighted(self, y: Floats, factors: Floats) -> tuple[Floats, Floats]:
        sums = np.einsum("ik,k->i", y, factors)
        return np.divide(y * factors, sums[:, None], out=y.copy(), where=sums[:, None] > 0), sums
