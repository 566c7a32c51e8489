"""The strengths that matter, from one that leaves almost no model to one that hardly restrains it."""

from __future__ import annotations

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._estimators.penalties import PenaltyShape, spreads
from fastlogit._types import Floats

RIDGE_RANGE, RIDGE_SHARE = 1e-7, 1e-2  # the weakest ridge over the strongest, and over a small column's curvature
LASSO_RANGE, LASSO_SHARE = 1e-4, 1e-3  # likewise, over a small column's largest gradient
SMALL_COLUMNS = 0.01  # a quantile
WIDEST_RANGE = 1e-24


class Scales:
    """Of the penalised columns at the null model. They follow the units of X and of the weights."""

    def __init__(self, design: Design, shape: PenaltyShape) -> None:
        totals = design.class_totals.reshape(-1, 2) if design.loss.is_multilabel else design.class_totals[None]
        shares, self.total, self.shape = totals / totals[0].sum(), totals[0].sum(), shape
        self.variance, squares = np.mean(shares * (1 - shares)), spreads(design, shape.fit_intercept)[:, 0]
        self.columns = np.flatnonzero((squares * self.variance > 0) & (shape.l2_factors[:-1, 0] > 0) & ~shape.excluded)
        self.squares = squares[self.columns]
        self.curvatures = self.variance * self.squares / shape.l2_factors[self.columns, 0]  # the Hessian's diagonal

    def ridge_range(self) -> Floats:
        """A ridge over the trace leaves under one degree of freedom."""
        return _ends(self.curvatures.sum(), self.curvatures, RIDGE_RANGE, RIDGE_SHARE)

    def strength_range(self, l1_ratios: Floats) -> tuple[float, float]:
        """The strongest and the weakest."""
        if not len(self.columns):
            return 1e4, 1e-4
        gradients = np.sqrt(self.variance * self.total) * np.sqrt(self.squares) / self.shape.l1_factors[self.columns, 0]
        lasso = _ends(gradients.max(), gradients, LASSO_RANGE, LASSO_SHARE)  # over this bound, no column enters
        with np.errstate(divide="ignore"):
            strongest, weakest = np.minimum(self.ridge_range()[:, None] / (1 - l1_ratios), lasso[:, None] / l1_ratios)
        return strongest.max(), weakest.min()


def _ends(strongest: float, sizes: Floats, span: float, share: float) -> Floats:
    small = int(SMALL_COLUMNS * (len(sizes) - 1))
    weakest = min(span * strongest, share * np.partition(sizes, small)[small])
    return np.array([strongest, max(weakest, WIDEST_RANGE * strongest)])
