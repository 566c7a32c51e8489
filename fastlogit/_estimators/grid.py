"""The strengths that a cross-validation tries, from one that leaves almost no model to one that hardly restrains it."""

from __future__ import annotations

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._estimators.penalties import PenaltyShape, spreads
from fastlogit._types import Floats

RIDGE_RANGE, RIDGE_SHARE = 1e-7, 1e-2  # the weakest ridge over the strongest, and over a small column's curvature
LASSO_RANGE, LASSO_SHARE = 1e-4, 1e-3  # likewise, over a small column's largest gradient
SMALL_COLUMNS = 0.01  # a quantile
WIDEST_RANGE = 1e-24


def strength_range(design: Design, shape: PenaltyShape, l1_ratios: Floats) -> tuple[float, float] | None:
    """The strongest and the weakest, which follow the units of X and of the weights. None if no strength matters."""
    totals = design.class_totals.reshape(-1, 2) if design.loss.is_multilabel else design.class_totals[None]
    shares = totals / (total := totals[0].sum())
    variance, squares = np.mean(shares * (1 - shares)), spreads(design, shape.fit_intercept)[:, 0]
    l1, l2 = shape.l1_factors[:-1, 0], shape.l2_factors[:-1, 0]
    if not (counts := (squares * variance > 0) & (l2 > 0) & ~shape.excluded).any():
        return None
    # At the null model: the Hessian's diagonal, and a bound on the gradient.
    curvatures = variance * squares[counts] / l2[counts]
    gradients = np.sqrt(variance * total) * np.sqrt(squares[counts]) / l1[counts]
    ridge = _ends(curvatures.sum(), curvatures, RIDGE_RANGE, RIDGE_SHARE)  # over the trace, under one degree of freedom
    lasso = _ends(gradients.max(), gradients, LASSO_RANGE, LASSO_SHARE)
    with np.errstate(divide="ignore"):
        strongest, weakest = np.minimum(ridge / (1 - l1_ratios), lasso / l1_ratios)
    return strongest.max(), weakest.min()


def _ends(strongest: float, sizes: Floats, span: float, share: float) -> Floats:
    weakest = min(span * strongest, share * np.quantile(sizes, SMALL_COLUMNS, method="lower"))
    return np.array([[strongest], [max(weakest, WIDEST_RANGE * strongest)]])
