"""Dual coordinate ascent, which suits wide, sparse rows of similar length under a plain L2 penalty."""

from __future__ import annotations

import numpy as np

from fastlogit import _native
from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._solvers.factors import ridge_bound
from fastlogit._solvers.newton import SAFETY
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.starts import null_coef
from fastlogit._types import Floats

MOST_EPOCHS = 40
SLOWEST_RATE = 0.5  # of the gain, over two epochs; beyond it Newton's method is quicker
INTERCEPT_SHARE = 0.02  # of a row's squared length


def dual_ascent(design: Design, penalty: Penalty, progress: Progress) -> Solution | Floats | None:
    """The solution, if the epochs reach it and the primal gradient proves so; else a start, if the method applies."""
    alpha = penalty.l2[0, 0]
    if not isinstance(design, LocalDesign) or design.n_margins > 1 or alpha == 0 or (penalty.l2[:-1] != alpha).any():
        return None
    coef, left = _epochs(design, penalty, progress.target)
    if not np.isfinite(coef.sum()):
        return None
    if left > progress.target or progress.n_iter >= progress.max_iter:
        return coef
    point = design.evaluate(coef)
    value, gradient = point.loss + penalty.value(coef), point.gradient + penalty.l2 * coef
    sums = design.transposed_product(point.curvature)
    intercept = 1 / (sums[-1] + penalty.stiffness[-1])
    if not ridge_bound(gradient, sums[:-1] * intercept, intercept, penalty.l2) <= SAFETY * progress.target * value:
        return coef
    progress.next_iteration()
    progress.record(value, left)
    return Solution(coef, point.loss, Status.CONVERGED)


def _epochs(design: LocalDesign, penalty: Penalty, target: float) -> tuple[Floats, float]:
    """Run while convergence is quick. Returns the coefficients and an estimate of their relative gap."""
    alpha, rows = penalty.l2[0, 0], np.zeros((design.n_rows, 4))
    rows[:, 0], rows[:, 1] = np.where(design.y > 0.5, 20.0, -20.0), design.y
    rows[:, 2] = 1 / alpha if design.weights is None else design.weights / alpha
    if design.offset is not None:
        rows[:, 3] = design.offset[0]
    coef, order = null_coef(design, penalty)[:, 0], np.flatnonzero(rows[:, 2])
    rate = alpha / penalty.stiffness[-1, 0]
    if penalty.has_free_intercept:
        some = design.storage.rows(order[:: len(order) // 500 + 1])
        rate = INTERCEPT_SHARE * (some.to_array().power(2).sum() / some.shape[0] or 1)
    anchor, gains, by_visit, left = coef[-1], [np.inf, np.inf], np.empty(len(order)), np.inf
    for epoch in range(1, MOST_EPOCHS + 1):
        _native.shuffle(order, epoch)
        gains.append(np.float64(_native.dual_epoch(design.matrix, order, rows, coef, rate, by_visit)))
        if not gains[-1] < SLOWEST_RATE * gains[-3]:
            break
        if epoch > 1:
            # Most of what is left lies in a few rows, such as near duplicates.
            slow = order[by_visit > 2 * by_visit.mean()]
            for again in range(2):
                _native.shuffle(slow, epoch + again)
                _native.dual_epoch(design.matrix, slow, rows, coef, rate, by_visit)
            # The gains fall geometrically, and the objective is at least the penalty.
            left = float(min(gains[-1] / gains[-2], 0.5) * gains[-1] / (0.5 * (coef[:-1] @ coef[:-1])))
            if left <= target:
                break
        if penalty.has_free_intercept:
            # The epochs penalise the intercept's distance from an anchor. Moving that along frees it in the end.
            anchor, coef[-1] = coef[-1], 2 * coef[-1] - anchor
    return coef[:, None], left
