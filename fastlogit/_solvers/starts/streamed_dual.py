"""Dual coordinate ascent for a binary ridge on wide, sparse rows that lie in a temporary file.

A pass visits each row once and its slow rows again, so it gains far more than one product with the Hessian. The rows'
probabilities go to a temporary file too, so that memory holds only a part and the model. Each pass makes its
parts of other pieces: rows that always came together could hardly change their total, as they share common columns.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.special import entr

from fastlogit import _native
from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.spool import Spool
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers.hessians.choice import WHOLE, Choice
from fastlogit._solvers.objective import inner
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.starts.start import Solve, Start
from fastlogit._types import Floats

MOST_EPOCHS = 100
SLOWEST_RATE = 0.7  # of the gap, over three epochs; beyond it Newton's method is quicker
INTERCEPT_SHARE = 0.02  # of a row's squared length: the squared height of a free intercept's column
SLOW_FACTOR, N_REVISITS = 2, 2  # a row with this much of the mean gap is visited so many times more


def suits(design: Design, penalty: Penalty) -> bool:
    if not (design.spooled is not None and design.is_sparse and design.n_margins == 1 and design.class_totals.all()):
        return False
    return penalty.is_smooth and not penalty.unpenalised.any() and Choice(design).best_rank(0) < WHOLE


def start(design: Design, penalty: Penalty, progress: Progress, solve: Solve) -> Start | Solution:
    if not progress.next_iteration():
        return Start()
    progress.work.note("dual coordinate ascent")
    ascent, gaps = _Ascent(design, penalty), [math.inf] * 3
    value, hope = design.loss.null_value(design.class_totals), 1.0
    for epoch in range(1, MOST_EPOCHS + 1):
        gaps.append(ascent.sweep())
        progress.work.n_passes += 1
        if not (math.isfinite(gaps[-1]) and ascent.residuals.is_whole):
            return Start()
        is_slow = not gaps[-1] < SLOWEST_RATE * gaps[-4] or epoch == MOST_EPOCHS
        expected = gaps[-1] * min(gaps[-1] / gaps[-2], 1) if epoch > 1 else math.inf
        if is_slow or hope * expected < progress.proof_target * value:
            solution = ascent.solution()
            progress.work.n_passes += 1
            if solution.gap <= progress.proof_target:
                progress.record(solution.value, solution.gap)
                return solution
            if is_slow or not math.isfinite(solution.gap):
                break
            value, hope = solution.value, 2 * solution.gap * solution.value / expected
        ascent.move_anchor()
    return Start(solution.coef, solution.lower_bound) if math.isfinite(solution.value) else Start()


class _Ascent:
    """A free intercept is penalised for its distance from an anchor, which follows it."""

    def __init__(self, design: Design, penalty: Penalty) -> None:
        assert design.spooled is not None
        self.parts, self.penalty, self.residuals = design.spooled, penalty, Spool()
        self.rng, self.anchor = np.random.default_rng(0), 0.0
        self.table = np.zeros((design.n_columns + 1, 2))
        self.table[:, 1] = 1 / penalty.stiffness[:, 0]
        self.order: list[int] = []  # of the pieces in the last sweep, and so of their residuals
        self.sums = np.zeros(2)  # of the weighted residuals above zero, and of those below
        if penalty.has_free_intercept:
            moments = next(self.parts.groups([0]))[1].moments
            reach = inner(moments.squares, self.table[:-1, [1]]) / (moments.total[0] or 1)
            self.anchor = float(design.loss.null_intercepts(design.class_totals)[0])
            self.table[-1] = self.anchor, INTERCEPT_SHARE * (reach or 1)

    def sweep(self) -> float:
        """Returns about the duality gap during it."""
        old, places, gap = self.residuals, np.argsort(self.order), 0.0
        self.residuals, self.sums = Spool(), np.zeros(2)
        self.order = self.rng.permutation(len(self.parts.sizes)).tolist()
        for numbers, part in self.parts.groups(self.order):
            residuals = np.concatenate([old[places[at]] for at in numbers]) if len(old) else np.zeros(part.n_rows)
            state = part.y, part.weights, part.flat_offset, residuals, self.table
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

    def move_anchor(self) -> None:
        if self.penalty.has_free_intercept:
            self.table[-1, 0], self.anchor = 2 * self.table[-1, 0] - self.anchor, self.table[-1, 0]

    def solution(self) -> Solution:
        """One pass for the objective and its dual. A free intercept needs residuals that add up to zero."""
        coef, inverse = self.table[:, [0]], self.table[:, [1]]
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
        dual -= 0.5 * inner(gradient, inverse * gradient)
        return Solution(coef, loss, Status.CONVERGED, loss + self.penalty.value(coef), dual)


def _weighted(part: LocalDesign, values: Floats) -> Floats:
    return values if part.weights is None else part.weights * values
