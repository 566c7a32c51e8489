"""Dual coordinate ascent, which suits wide, sparse rows under a ridge. Its own dual point is the proof."""

from __future__ import annotations

import math

import numpy as np

from fastlogit import _native
from fastlogit._designs.local import LocalDesign
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers.duality import GRADIENT_ERROR
from fastlogit._solvers.hessians.choice import WHOLE, Choice
from fastlogit._solvers.objective import inner
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.starts.start import Solve, Start

LEAST_WIDTH = 1 / 10  # columns for each row: with fewer, the rows overlap too much to be solved one by one
MOST_EPOCHS = 100
SLOWEST_RATE = 0.7  # of the gap, over three epochs; beyond it Newton's method is quicker
# Where frequent columns tie the rows together, each visit is far too cautious, and Newton's method has an easy task.
LEAST_LEVERAGE, MOST_CAUTION = 0.3, 10
USEFUL_GAP = 0.5  # a point with a larger one is a worse start than the null model
LEAST_GAP = 2e-8  # that float32 reaches
N_SHARDS, N_ROUNDS = 2, 8


def suits(design: LocalDesign, penalty: Penalty) -> bool:
    is_wide = design.is_sparse and design.n_columns >= LEAST_WIDTH * design.n_rows
    if not (is_wide and penalty.is_smooth and design.class_totals.all()) or penalty.unpenalised.any():
        return False
    return design.loss.dual_ascent is not None and Choice(design).best_rank(0) < WHOLE


def start(design: LocalDesign, penalty: Penalty, progress: Progress, solve: Solve) -> Start | Solution:
    curvature, goal = design.new_curvature(), max(progress.proof_target, LEAST_GAP)
    assert design.loss.dual_ascent is not None
    ascent = design.loss.dual_ascent(
        design.matrix, curvature, design.flat_offset, penalty.stiffness[:, 0], N_SHARDS, N_ROUNDS
    )
    if _is_too_cautious(ascent, design.n_margins) or not progress.next_iteration():
        return Start()
    progress.work.note("dual coordinate ascent")
    if penalty.has_free_intercept:
        ascent.move_anchor(design.loss.null_intercepts(design.class_totals))
    order = np.arange(design.n_rows) if design.weights is None else np.flatnonzero(design.weights)
    gaps, value, hope = [math.inf] * 3, 0.0, 1.0
    for epoch in range(1, MOST_EPOCHS + 1):
        _native.shuffle(order, epoch)
        gains = ascent.sweep(order)
        gaps.append(gains.sum())
        progress.work.n_passes += 1
        if not math.isfinite(gaps[-1]):
            return Start()
        if epoch > 1:
            # Most of what is left lies in a few rows, such as near duplicates.
            slow = order[gains > 2 * gaps[-1] / len(order)]
            for again in range(2):
                _native.shuffle(slow, epoch + again)
                ascent.sweep(slow)
        value = ascent.least_objective() if epoch <= 3 else value
        is_slow = not gaps[-1] < SLOWEST_RATE * gaps[-4] or epoch == MOST_EPOCHS
        if is_slow or (epoch > 2 and hope * gaps[-1] ** 2 / gaps[-2] < goal * value):
            solution = _exact_solution(design, penalty, ascent, curvature)
            progress.work.n_passes += 1
            if solution.gap <= progress.proof_target:
                progress.record(solution.value, gaps[-1] / solution.value)
                return solution
            if is_slow or hope > 1 or not solution.gap > goal:
                break
            hope = 2 * solution.gap * value * gaps[-2] / gaps[-1] ** 2
        if penalty.has_free_intercept:
            ascent.move_anchor()
    return Start(solution.coef, solution.lower_bound) if solution.gap < USEFUL_GAP else Start()


def _is_too_cautious(ascent: _native.DualAscent, n_margins: int) -> bool:
    """More margins make Newton's passes slower, while a visit takes them all in a few vectors."""
    return ascent.mean_leverage < min(LEAST_LEVERAGE, ascent.mean_reach / (MOST_CAUTION + n_margins))


def _exact_solution(
    design: LocalDesign, penalty: Penalty, ascent: _native.DualAscent, curvature: _native.Curvature
) -> Solution:
    ascent.write_state()
    correction = np.zeros(design.n_margins)
    if penalty.has_free_intercept:  # whose gradient must vanish
        excess = design.with_columns(np.arange(0)).minorant(curvature, correction)[0][0]
        if not np.isfinite(excess).all():
            return Solution(correction, math.nan, Status.STALLED)
        correction = _native.Cholesky.of(design.loss.intercept_hessian(curvature), correction).solve(-excess)
    gradient, intercept = design.minorant(curvature, correction)
    coef = design.loss.identified(ascent.coefficients(gradient))
    loss, tolerance = design.value(coef), np.zeros((len(coef), 1))
    tolerance[-1], divergence = 2 * GRADIENT_ERROR * loss, loss - intercept - inner(gradient, coef)
    value = loss + penalty.value(coef)
    return Solution(
        coef, loss, Status.CONVERGED, value, value - penalty.gap(coef, gradient, tolerance, loss, divergence)
    )
