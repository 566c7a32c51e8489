"""Starting points. They only propose: the exact objective decides whether to take them."""

from __future__ import annotations

import numpy as np
from scipy.special import xlogy

from fastlogit import _native
from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._solvers import costs
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.penalty import Penalty
from fastlogit._types import Floats

SAMPLE_SHARE = 1 / 16
LEAST_ROWS_PER_COEFFICIENT = 20  # in each class of a sample
MOST_DUAL_EPOCHS = 40


def null_coef(design: Design, penalty: Penalty) -> Floats:
    """The best model without columns, if it has no offset."""
    coef = np.zeros((design.n_columns + 1, design.n_margins))
    if penalty.has_free_intercept:
        logs = np.log(np.maximum(design.class_totals, 1e-300))
        coef[-1] = logs[1] - logs[0] if design.n_margins == 1 else logs - logs.max()
    return coef if penalty.bounds is None else penalty.feasible(coef)


def best_start(objective: Objective, proposal: Floats | None) -> tuple[Iterate, bool]:
    """The proposal, unless the null model is better; and whether it was taken."""
    design, penalty = objective.design, objective.penalty
    if proposal is None:
        return _checked(objective, null_coef(design, penalty)), False
    proposed, totals = objective.at(penalty.feasible(proposal)), design.class_totals
    if not design.has_offset and proposed.value < -xlogy(totals, totals / totals.sum()).sum():
        return proposed, True
    null = _checked(objective, null_coef(design, penalty))
    return (proposed, True) if proposed.value <= null.value else (null, False)


def _checked(objective: Objective, coef: Floats) -> Iterate:
    at = objective.at(coef)
    if not np.isfinite(at.value):
        raise OverflowError
    return at


def stratified_sample(design: Design) -> LocalDesign | None:
    """A reweighted sample with about as many rows of each class, if the design is tall enough for one to help."""
    if not isinstance(design, LocalDesign) or costs.one_pass(design) < 50 * costs.CALL:
        return None
    quota = SAMPLE_SHARE * design.n_rows / design.n_classes
    counts = design.class_totals * (design.n_rows / design.class_totals.sum())
    if quota < LEAST_ROWS_PER_COEFFICIENT * design.n_columns or counts.min() < 2 * design.n_columns:
        return None
    if design.weights is None:
        class_chances = np.minimum(quota / counts, 1)
        candidates = _bernoulli(design.n_rows, class_chances.max())
        chances = class_chances[design.y[candidates].astype(np.intp)]
        kept = np.random.default_rng(1).random(len(candidates)) * class_chances.max() < chances
        return design.rows(candidates[kept], 1 / chances[kept])
    chances = np.minimum(design.weights * (quota / design.class_totals)[design.y.astype(np.intp)], 1)
    rows = np.flatnonzero(np.random.default_rng(1).random(design.n_rows) < chances)
    return design.rows(rows, 1 / chances[rows])


def _bernoulli(n_rows: int, chance: float) -> np.ndarray:
    """Rows that are each drawn with one chance."""
    draws = np.random.default_rng(0).integers(0, 1 << 16, n_rows, np.uint16)
    return np.flatnonzero(draws <= max(round(chance * (1 << 16)) - 1, 0))


def dual_ascent(design: Design, penalty: Penalty, target: float) -> Floats | None:
    """Epochs of dual coordinate ascent, while they converge quickly. It suits wide, sparse rows of similar length."""
    alpha = penalty.l2[0, 0]
    if not isinstance(design, LocalDesign) or design.n_margins > 1 or not design.is_sparse or alpha == 0:
        return None
    if (penalty.l2[:-1] != alpha).any():
        return None
    rows = np.zeros((design.n_rows, 4))
    rows[:, 0], rows[:, 1] = np.where(design.y > 0.5, 20.0, -20.0), design.y
    rows[:, 2] = 1 / alpha if design.weights is None else design.weights / alpha
    if design.offset is not None:
        rows[:, 3] = design.offset[0]
    coef = null_coef(design, penalty)[:, 0]
    if penalty.has_free_intercept:
        rate = 0.02 * design.moments.squares.sum() / design.moments.total[0]
    else:
        rate = alpha / penalty.stiffness[-1, 0]
    order, anchor, total, gains = np.flatnonzero(rows[:, 2]), coef[-1], 0.0, [np.inf, np.inf]
    for epoch in range(MOST_DUAL_EPOCHS):
        _native.shuffle(order, epoch + 1)
        gains.append(_native.dual_epoch(design.matrix, order, rows, coef, rate))
        total += gains[-1]
        if not gains[-1] < 0.5 * gains[-3] or gains[-1] < 0.2 * target * total:
            break
        if penalty.has_free_intercept:
            # The epochs penalise the intercept's distance from an anchor. Moving that along frees it in the end.
            anchor, coef[-1] = coef[-1], 2 * coef[-1] - anchor
    return coef[:, None] if np.isfinite(total) else None
