"""Stochastic gradient descent: epochs over data in memory.

With an automatic rate, each column has its own step, 1 / (a + b t). The first term keeps one row's move stable, and
the second is a share of the curvature seen so far. Columns that are mostly not zero are centred.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

import numpy as np

from fastlogit import _native
from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._online.descent import Settings, check_stable, gradient_descent
from fastlogit._online.memory import Seen
from fastlogit._online.proof import Proof
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress, Solution, Status
from fastlogit._solvers import separation
from fastlogit._types import Floats, Indices

ROW_STIFFNESS = 0.1  # times a row's squared length: the first term
BATCH_STIFFNESS = 0.13  # for each further row of a batch; over 1 / 8 is stable even if all rows are alike
CURVATURE_SHARE = 0.03  # of the Hessian's diagonal: correlated columns have far less in some directions
RIDGE_SHARE = 0.5
LONGEST_MOVE = 4.0
_CALL_WORK = 1 << 26  # multiplications in one kernel call, so that Ctrl-C is heard


def coef_and_steps(size: int, n_margins: int, n_steps: int, is_sparse: bool) -> tuple[Floats, Floats]:
    """Zeros, laid out as the kernel likes them."""
    if not is_sparse:
        return np.zeros((size, n_margins)), np.zeros((n_steps, size))
    table = np.zeros((size, n_margins + n_steps))
    return table[:, :n_margins], table[:, n_margins:].T


def box(penalty: Penalty, n_margins: int) -> Floats:
    """The lower and the upper bound of each coefficient."""
    limits = np.empty((2, len(penalty.l2), n_margins))
    limits[0], limits[1] = penalty.bounds or (-np.inf, np.inf)
    if not penalty.fit_intercept:
        limits[:, -1] = 0
    return limits


def chunks(
    order: Indices, batch_size: int, matrix: _native.Matrix, n_margins: int, entries_per_step: int
) -> Iterator[tuple[float, Indices]]:
    """Runs of whole batches that keep the same steps, each after the share of the rows that precede its middle."""
    n_batches = -(-len(order) // batch_size)
    # The steps are renewed as often as that costs little beside the rows.
    n_chunks = min(matrix.n_entries // (entries_per_step * matrix.n_columns + 2000), 32)
    n_chunks = max(min(max(n_chunks, matrix.n_entries * n_margins // _CALL_WORK), n_batches), 1)
    for chunk in range(n_chunks):
        start, stop = n_batches * chunk // n_chunks, n_batches * (chunk + 1) // n_chunks
        yield (chunk + 0.5) / n_chunks, order[start * batch_size : stop * batch_size]


class Stepper:
    """Runs the kernel on a design."""

    def __init__(self, design: LocalDesign, penalty: Penalty, settings: Settings, seen: Seen) -> None:
        moments, total = seen.moments, float(seen.moments.total[0])
        self.penalty, self.settings, self.row_weight = penalty, settings, total / seen.n_rows
        self.rows = np.arange(design.n_rows) if design.weights is None else np.flatnonzero(design.weights)
        self.batch_size = min(settings.batch_size or design.n_rows, design.n_rows)
        centred = (seen.nonzero > 0.5 * total) | (not design.is_sparse)
        centred &= penalty.has_free_intercept and settings.learning_rate is None
        self.problem = Problem(design, penalty)
        if centred.any():
            self.problem = self.problem.shifted(np.where(centred, moments.mean[:, 0], 0))
        self.design = cast(LocalDesign, self.problem.design)

        squares, present = np.append(moments.squares, total), np.append(seen.nonzero, total)
        if centred.any():
            # A few rows can show far too small a variance.
            squares[:-1][centred] = (moments.spread + np.exp(-seen.n_rows / 3) * moments.squares)[centred, 0]
            present[:-1][centred & (seen.nonzero > 0)] = total
        stiffness = (ROW_STIFFNESS + BATCH_STIFFNESS * (self.batch_size - 1)) * self.row_weight * present.sum() / total
        self.absent = present == 0
        present[self.absent] = np.inf
        shares = (seen.class_totals + self.row_weight) / (total + len(seen.class_totals) * self.row_weight)
        self.base = np.where(self.absent, np.inf, squares / present * stiffness)
        self.growth = (CURVATURE_SHARE * np.mean(shares * (1 - shares))) * squares
        self.growth += RIDGE_SHARE * penalty.l2[:, 0]
        self.share = 1 / (present if design.is_sparse else np.full(len(present), total))
        self.bounds = None if penalty.is_smooth else box(penalty, design.n_margins).reshape(2, -1)
        n_steps = 2 if penalty.is_smooth else 3
        self._coef, self._steps = coef_and_steps(len(squares), design.n_margins, n_steps, design.is_sparse)

    @property
    def coef(self) -> Floats:
        return self.problem.outward(self._coef.copy())

    @coef.setter
    def coef(self, coef: Floats) -> None:
        self._coef[:] = self.problem.inward(self.penalty.feasible(coef))

    def descend(self, credits: Floats | None, seed: int, epoch: int, end: int) -> None:
        """Visit each row once. Time counts epochs, and the steps shrink to 0 at `end`."""
        design, order = self.design, _native.shuffled_nearby(self.rows, seed)
        offset = None if design.offset is None else design.offset.ravel()
        longest_move = LONGEST_MOVE if self.settings.learning_rate is None else np.inf
        for done, rows in chunks(order, self.batch_size, design.matrix, design.n_margins, entries_per_step=20):
            time = epoch - 1 + done
            data = design.matrix, rows, design.y, design.weights, offset
            self._set_steps(time, min(1.0, 2 - 2 * time / end))
            _native.sgd_rows(*data, self._coef, self._steps, self.bounds, credits, self.batch_size, longest_move)

    def _set_steps(self, time: float, cooling: float) -> None:
        if self.settings.learning_rate is None:
            rates = time * self.growth
            rates += self.base
            np.divide(cooling, rates, out=rates)
        else:
            rates = np.full(len(self.base), self.settings.learning_rate / (self.batch_size * self.row_weight))
        rates[-1] *= self.penalty.fit_intercept
        self._steps[0] = rates
        rates *= self.share
        np.multiply(rates, self.penalty.l2[:, 0], out=self._steps[1])
        if self.penalty.l1 is not None:
            np.multiply(rates, self.penalty.l1[:, 0], out=self._steps[2])


def fit(
    design: Design, penalty: Penalty, progress: Progress, settings: Settings, start: Floats | None, proof: Proof
) -> Solution:
    """Run epochs until two in a row change the objective by less than `tol`, relatively, and it is proven near."""
    with np.errstate(all="ignore"):
        if not design.in_memory or (settings.batch_size or design.n_rows) >= design.n_rows:
            return gradient_descent(design, penalty, progress, settings, start, proof)
        design = design.in_memory
        progress.note("SGD")
        n_rows = design.n_rows if design.weights is None else int(np.count_nonzero(design.weights))
        nonzero = design.nonzero_weights()  # whose pass brings the moments too
        seen = Seen(n_rows, design.moments, nonzero, design.class_totals)
        (problem := Problem(design, penalty)).check_range()
        stepper = Stepper(design, penalty, settings, seen)
        coef = problem.null_coef() if start is None else problem.better_start(start)
        stepper.coef = coef * ~stepper.absent[:, None]
        credits, value, n_quiet = None if penalty.is_smooth else np.zeros(2 * coef.size), np.inf, 0
        loss, status = None, Status.OUT_OF_ITERATIONS
        while status is Status.OUT_OF_ITERATIONS and progress.next_iteration():
            epoch = progress.n_iter
            stepper.descend(credits, settings.seed + epoch, epoch, progress.max_iter)
            coef = stepper.coef
            loss = design.value(coef)
            before, value = value, loss + penalty.value(coef)
            check_stable(value, design.class_totals.sum())
            progress.record(value)
            progress.n_passes += 1
            n_quiet = n_quiet + 1 if abs(before - value) < progress.tol * value else 0
            if separation.is_complete(design, penalty, loss):
                return separation.completely_separated(design, penalty, coef, loss)
            if n_quiet >= 2:
                status = proof.status_at(value)
        return proof.attached_to(Solution(coef, design.value(coef) if loss is None else loss, status))
