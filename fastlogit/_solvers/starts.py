"""Starting points. They only propose: the exact objective decides whether to take them."""

from __future__ import annotations

import numpy as np
from scipy.special import xlogy

from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._solvers import costs
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.penalty import Penalty
from fastlogit._types import Floats

SAMPLE_SHARE = 1 / 16
LEAST_ROWS_PER_COEFFICIENT = 20  # in each class of a sample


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
    if not isinstance(design, LocalDesign) or costs.one_pass(design) < 8 * costs.CALL:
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
