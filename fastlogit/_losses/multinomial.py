"""Three or more classes, with a margin for each. Adding the same to all of a row's margins changes nothing."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit import _native
from fastlogit._losses.links import LOGIT
from fastlogit._losses.loss import ABSENT_MARGIN, Loss
from fastlogit._types import Floats, Mask


class Multinomial(Loss):
    link, is_coupled = LOGIT, True
    ascent: Any = _native.MultinomialAscent

    def __init__(self, n_classes: int) -> None:
        self.n_classes = self.n_margins = n_classes
        self.kernel = _native.Multinomial(n_classes)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.n_classes,)

    def class_totals(self, y: Floats, weights: Floats | None) -> Floats:
        return np.bincount(y.astype(np.intp), weights, self.n_classes).astype(float)

    def null_intercepts(self, totals: Floats) -> Floats:
        return np.log(totals / totals.max(), out=np.full(len(totals), ABSENT_MARGIN), where=totals > 0)

    def identified(self, step: Floats) -> Floats:
        step -= step.mean(axis=1, keepdims=True)
        return step

    def canonical(self, coef: Floats, free: Mask, totals: Floats) -> Floats:
        """Each free row sums to zero, as in scikit-learn. A class without weight has probability zero."""
        rows = coef[free]
        if (present := totals > 0).all():
            coef[free] = self.identified(rows)
        else:
            coef[free] = (rows - rows[:, present].mean(axis=1, keepdims=True)) * present
            coef[-1, ~present & free[-1]] = ABSENT_MARGIN
        return coef
