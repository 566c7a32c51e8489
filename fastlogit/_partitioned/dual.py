"""Dual coordinate ascent for a binary elastic net on wide, sparse rows that lie in a temporary file.

A pass visits each row once and its slow rows again, so it gains far more than one product with the Hessian. The rows'
probabilities go to a temporary file too, so that memory holds only a part and the model. Each pass makes its
parts of other pieces: rows that always came together could hardly change their total, as they share common columns.

The method needs a ridge. Where that is weak or absent, a coefficient is penalised for its distance from an anchor,
which follows it after each pass: the proximal point method (Rockafellar, 1976).
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import cast

import numpy as np
from scipy.special import entr

from fastlogit import _native
from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._partitioned.design import PartitionedDesign
from fastlogit._partitioned.joining import SpooledParts
from fastlogit._partitioned.spool import Spool
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress, Solution, Status
from fastlogit._starts import Solve
from fastlogit._types import Floats

MOST_EPOCHS = 200
PATIENCE, LEAST_PROGRESS = 15, 0.5  # if so many epochs leave more of the gap, Newton's method is quicker
INTERCEPT_SHARE = 0.02  # of a row's squared length: the squared height of a free intercept's column
SLOW_FACTOR, N_REVISITS = 2, 2  # a row with this much of the mean gap is visited so many times more
# A row's reach is how far its own residual moves its probability. Anchors bring the mean down to this.
MOST_REACH = 2.5
COUNT_POWER = 0.3  # a column's anchor is stiffer by this power of its number of rows
IDLE_SHARE = 0.1


def suits(problem: Problem) -> bool:
    design, penalty = problem.design, problem.penalty
    if not (isinstance(design, PartitionedDesign) and isinstance(design.parts, SpooledParts)):
        return False
    is_plain = penalty.groups is None and penalty.bounds is None and not penalty.unpenalised.any()
    return is_plain and design.is_sparse and design.n_margins == 1 and bool(design.class_totals.all())


@np.errstate(all="ignore")
def start(problem: Problem, progress: Progress, solve: Solve) -> Solution | None:
    design, penalty = problem.design, problem.penalty
    if not progress.next_iteration():
        return None
    progress.note("dual coordinate ascent")
    ascent, gaps = _Ascent(design, penalty, progress), [math.inf] * PATIENCE
    value, hope, inner_gap = design.loss.null_value(design.class_totals), 1.0, 0.0
    for epoch in range(1, MOST_EPOCHS + 1):
        last, inner_gap = inner_gap, ascent.sweep()
        if not (math.isfinite(inner_gap) and ascent.residuals.is_whole):
            return None
        expected = ascent.forecast(value, inner_gap * (inner_gap / last if inner_gap < last else 1))
        gaps.append(min(expected, gaps[-1]))
        is_slow = not gaps[-1] < LEAST_PROGRESS * gaps[-1 - PATIENCE] or epoch == MOST_EPOCHS
        if is_slow or hope * expected < progress.proof_target * value:
            solution = ascent.solution()
            if solution.gap <= progress.proof_target:
                progress.record(solution.value, solution.gap)
                return solution
            if is_slow or not math.isfinite(solution.gap) or not expected:
                break
            value, hope = solution.value, 2 * solution.gap * solution.value / expected
        ascent.move_anchors()
    return replace(solution, status=Status.RUNNING) if math.isfinite(solution.value) else None


class _Ascent:
    """`table` is the kernel's. Of each coefficient's stiffness, `anchored` is the share that its anchor gives."""

    def __init__(self, design: Design, penalty: Penalty, progress: Progress) -> None:
        self.parts = cast(SpooledParts, cast(PartitionedDesign, design).parts)
        self.penalty, self.progress, self.residuals = penalty, progress, Spool()
        self.rng, self.anchors = np.random.default_rng(0), np.zeros(design.n_columns + 1)
        self.order: list[int] = []  # of the pieces in the last sweep, and so of their residuals
        self.sums = np.zeros(2)  # of the weighted residuals above zero, and of those below
        ridge, first = penalty.stiffness[:, 0], next(self.parts.groups([0]))[1].moments
        squares = first.squares[:, 0] / (first.total[0] or 1)
        variance = design.class_totals.prod() / design.class_totals.sum() / design.n_rows  # of a row, with its weight
        stiffness = ridge.copy()
        if not variance * (squares / ridge[:-1]).sum() < MOST_REACH:
            stiffness = np.maximum(ridge, self._anchor_stiffness(design, variance))
        if penalty.has_free_intercept or not stiffness[-1]:
            stiffness[-1] = 1 / (INTERCEPT_SHARE * ((squares / stiffness[:-1]).sum() or 1))
        if penalty.has_free_intercept:
            self.anchors[-1] = design.loss.null_intercepts(design.class_totals)[0]
        self.anchored = np.where(stiffness > ridge, 1 - ridge / stiffness, 0)
        lasso = 0 if penalty.l1 is None else penalty.l1[:, 0]
        self.table = np.column_stack([self.anchors, 1 / stiffness, lasso / stiffness])

    def _anchor_stiffness(self, design: Design, variance: float) -> Floats:
        self.progress.n_passes += 1
        squares, counts = design.total(lambda part: np.array([part.moments.squares[:, 0], part.nonzero_weights()]))
        shape = np.where(squares > 0, squares * counts ** (COUNT_POWER - 1), np.inf)
        reach = variance * (squares / shape).sum() / design.class_totals.sum()
        return np.append(np.where(squares > 0, shape * reach / MOST_REACH, 1), 0)

    @property
    def coef(self) -> Floats:
        aims, thresholds = self.table[:, [0]], self.table[:, [2]]
        return aims - aims.clip(-thresholds, thresholds)

    def sweep(self) -> float:
        """Returns about the duality gap during it."""
        old, places, gap = self.residuals, np.argsort(self.order), 0.0
        self.residuals, self.sums = Spool(), np.zeros(2)
        self.progress.n_passes += 1
        self.order = self.rng.permutation(len(self.parts.sizes)).tolist()
        for numbers, part in self.parts.groups(self.order):
            residuals = np.concatenate([old[places[at]] for at in numbers]) if len(old) else np.zeros(part.n_rows)
            state = part.y, part.weights, part.flat_offset, residuals, self.table, IDLE_SHARE
            rows = np.arange(part.n_rows) if part.weights is None else np.flatnonzero(part.weights)
            _native.shuffle(rows, int(self.rng.integers(2**62)))
            gains = _native.ascend_rows(part.matrix, rows, *state)
            slow = rows[gains * len(rows) > SLOW_FACTOR * gains.sum()]
            for again in range(N_REVISITS * bool(len(old))):
                _native.shuffle(slow, again)
                _native.ascend_rows(part.matrix, slow, *state)
            for piece in np.split(residuals, np.cumsum([self.parts.sizes[at] for at in numbers[:-1]], dtype=np.intp)):
                self.residuals.append(piece)
            weighted, gap = _weighted(part, residuals), gap + float(gains.sum())
            self.sums += weighted.clip(min=0).sum(), -weighted.clip(max=0).sum()
        return gap

    def move_anchors(self) -> None:
        coef = self.coef[:, 0]
        self.table[:, 0] += self.anchored * (coef - self.anchors)
        self.anchors = coef

    def forecast(self, loss: float, divergence: float) -> float:
        """About the duality gap, without a pass: the table holds the residuals' gradient."""
        gradient = (self.anchored * self.anchors - self.table[:, 0]) / self.table[:, 1]
        return self._gap(self.coef, gradient[:, None], loss, divergence)

    def _gap(self, coef: Floats, gradient: Floats, loss: float, divergence: float) -> float:
        if self.penalty.has_free_intercept or not self.penalty.fit_intercept:
            gradient[-1] = 0
        return self.penalty.kernel(1).gap_at(coef, gradient, None, 0, loss, divergence)

    def solution(self) -> Solution:
        """One pass for the objective and its dual. A free intercept needs residuals that add up to zero."""
        coef = self.coef
        self.progress.n_passes += 1
        above, below = self.sums.min() / self.sums if self.penalty.has_free_intercept else (1, 1)
        loss, dual, gradient = 0.0, 0.0, np.zeros_like(coef)
        pieces = iter(self.residuals)
        for numbers, part in self.parts.groups(self.order):
            residuals = np.concatenate([next(pieces) for _ in numbers])
            chances = np.clip(part.y + residuals * np.where(residuals > 0, above, below), 0, 1)
            terms = entr(chances) + entr(1 - chances)
            if part.flat_offset is not None:
                terms += (chances - part.y) * part.flat_offset
            loss, dual = loss + part.value(coef), dual + float(_weighted(part, terms).sum())
            gradient += part.transposed_product(_weighted(part, chances - part.y)[None])
        value = loss + self.penalty.value(coef)
        gap = self._gap(coef, gradient, loss, loss - dual - _native.inner(gradient, coef))
        return Solution(coef, loss, Status.CONVERGED, value, value - gap)


def _weighted(part: LocalDesign, values: Floats) -> Floats:
    return values if part.weights is None else part.weights * values
