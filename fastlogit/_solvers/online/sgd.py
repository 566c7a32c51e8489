"""Stochastic gradient descent: epochs over data in memory, and single passes over the batches of a stream.

With an automatic rate, each column has its own step, 1 / (a + b t). The first term keeps one row's move stable, and
the second is a share of the curvature seen so far. Columns that are mostly not zero are centred.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fastlogit import _native
from fastlogit._designs.design import Design, Moments
from fastlogit._designs.local import LocalDesign
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers import conditioning, separation
from fastlogit._solvers.objective import Objective, null_coef
from fastlogit._solvers.online.descent import Settings, check_stable, gradient_descent
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._types import Floats

ROW_STIFFNESS = 0.1  # times a row's squared length: the first term
BATCH_STIFFNESS = 0.13  # for each further row of a batch; over 1 / 8 is stable even if all rows are alike
CURVATURE_SHARE = 0.03  # of the Hessian's diagonal: correlated columns have far less in some directions
RIDGE_SHARE = 0.5
FITTED_AGE = 20  # epochs: a whole fit has solved the weak directions too, so most of its rows' curvature counts
LONGEST_MOVE = 4.0
_CALL_WORK = 1 << 26  # multiplications in one kernel call, so that Ctrl-C is heard


@dataclass(frozen=True)
class Seen:
    """What the steps are worked out from: sums over the rows seen."""

    n_rows: int
    moments: Moments
    nonzero: Floats  # for each column, the weight of the rows where it is not zero
    class_totals: Floats

    @classmethod
    def of(cls, design: LocalDesign) -> Seen:
        n_rows = design.n_rows if design.weights is None else int(np.count_nonzero(design.weights))
        nonzero = design.nonzero_weights()
        return cls(n_rows, design.moments, nonzero, design.class_totals)

    def __add__(self, other: Seen) -> Seen:
        totals = self.class_totals + other.class_totals
        return Seen(self.n_rows + other.n_rows, self.moments + other.moments, self.nonzero + other.nonzero, totals)


@dataclass(frozen=True)
class Memory:
    """What online learning carries from batch to batch, beside the coefficients."""

    fitted_weight: float = 0.0  # of the rows that an earlier whole fit learnt from
    seen: Seen | None = None
    credits: Floats | None = None  # of the L1 penalty, two for each coefficient


class Stepper:
    """Runs the kernel on a design. `stretch` is the weight that the penalty is shared by, over that `seen`."""

    def __init__(
        self, design: LocalDesign, penalty: Penalty, settings: Settings, seen: Seen, stretch: float = 1.0
    ) -> None:
        moments, total = seen.moments, float(seen.moments.total[0])
        self.penalty, self.settings, self.row_weight = penalty, settings, total / seen.n_rows
        self.rows = np.arange(design.n_rows) if design.weights is None else np.flatnonzero(design.weights)
        self.batch_size = min(settings.batch_size or design.n_rows, design.n_rows)
        centred = (seen.nonzero > 0.5 * total) | (not design.is_sparse)
        centred &= penalty.has_free_intercept and settings.learning_rate is None
        self.shift = np.where(centred, moments.mean[:, 0], 0) if centred.any() else None
        self.design = design if self.shift is None else design.with_shift(self.shift)

        squares, present = np.append(moments.squares, total), np.append(seen.nonzero, total)
        if self.shift is not None:
            # A few rows can show far too small a variance.
            squares[:-1][centred] = (moments.spread + np.exp(-seen.n_rows / 3) * moments.squares)[centred, 0]
            present[:-1][centred & (seen.nonzero > 0)] = total
        stiffness = (ROW_STIFFNESS + BATCH_STIFFNESS * (self.batch_size - 1)) * self.row_weight * present.sum() / total
        self.absent = present == 0
        present[self.absent] = np.inf
        shares = (seen.class_totals + self.row_weight) / (total + len(seen.class_totals) * self.row_weight)
        self.base = np.where(self.absent, np.inf, squares / present * stiffness)
        self.growth = (CURVATURE_SHARE * stretch * np.mean(shares * (1 - shares))) * squares
        self.growth += RIDGE_SHARE * penalty.ridge_gradient(np.ones((len(squares), 1)))[:, 0]
        self.share = 1 / (stretch * (present if design.is_sparse else np.full(len(present), total)))
        self.bounds = penalty.box(design.n_margins)
        size, n_margins, n_steps = len(squares), design.n_margins, 2 if penalty.is_smooth else 3
        if design.is_sparse:
            table = np.zeros((size, n_margins + n_steps))
            self._coef, self._steps = table[:, :n_margins], table[:, n_margins:].T
        else:
            self._coef, self._steps = np.zeros((size, n_margins)), np.zeros((n_steps, size))

    @property
    def coef(self) -> Floats:
        return conditioning.with_intercept_moved(self._coef.copy(), self.shift, -1)

    @coef.setter
    def coef(self, coef: Floats) -> None:
        self._coef[:] = conditioning.with_intercept_moved(self.penalty.feasible(coef), self.shift, 1)

    def descend(self, credits: Floats | None, seed: int, times: tuple[float, float], end: float = np.inf) -> None:
        """Visit each row once. Time counts epochs, and the steps shrink to 0 at `end`."""
        order = _native.shuffled_nearby(self.rows, seed)
        design, n_batches = self.design, -(-len(order) // self.batch_size)
        # The steps are renewed as often as that costs little beside the rows.
        n_chunks = min(design.n_entries // (20 * design.n_columns + 2000), 32)
        n_chunks = max(min(max(n_chunks, design.n_entries * design.n_margins // _CALL_WORK), n_batches), 1)
        offset = None if design.offset is None else design.offset.ravel()
        longest_move = LONGEST_MOVE if self.settings.learning_rate is None else np.inf
        for chunk in range(n_chunks):
            time = times[0] + (times[1] - times[0]) * (chunk + 0.5) / n_chunks
            rows = order[slice(*(n_batches * at // n_chunks * self.batch_size for at in (chunk, chunk + 1)))]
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
        self.penalty.write_shrinkage(rates, self._steps[1:])


def fit(design: Design, penalty: Penalty, progress: Progress, settings: Settings, start: Floats | None) -> Solution:
    """Run epochs until two in a row change the objective by less than `tol`, relatively."""
    with np.errstate(all="ignore"):
        if not design.in_memory or (settings.batch_size or design.n_rows) >= design.n_rows:
            return gradient_descent(design, penalty, progress, settings, start)
        design = design.in_memory
        progress.work.note("SGD")
        seen = Seen.of(design)
        conditioning.check_range(design, penalty)
        stepper = Stepper(design, penalty, settings, seen)
        objective = Objective(design, penalty, progress.work)
        coef = null_coef(design, penalty) if start is None else objective.start_at(start)[0].coef
        stepper.coef = coef * ~stepper.absent[:, None]
        credits, value, n_quiet = None if penalty.is_smooth else np.zeros(2 * coef.size), np.inf, 0
        solution = None
        while n_quiet < 2 and progress.next_iteration():
            epoch = progress.n_iter
            stepper.descend(credits, settings.seed + epoch, (epoch - 1, epoch), progress.max_iter)
            coef = stepper.coef
            solution = Solution(coef, design.value(coef), Status.OUT_OF_ITERATIONS)
            before, value = value, solution.loss + penalty.value(coef)
            check_stable(value, design.class_totals.sum())
            progress.record(value)
            objective.count_pass()
            n_quiet = n_quiet + 1 if abs(before - value) < progress.tol * value else 0
            if separation.is_complete(design, penalty, solution.loss):
                return separation.completely_separated(design, penalty, coef, solution.loss)
        solution = solution or Solution(coef, design.value(coef), Status.OUT_OF_ITERATIONS)
        return replace(solution, status=Status.CONVERGED) if n_quiet == 2 else solution


def learn_batch(
    design: LocalDesign, penalty: Penalty, settings: Settings, coef: Floats, memory: Memory
) -> tuple[Floats, Memory]:
    """One pass over a batch, toward the optimum of all rows so far. Returns new coefficients and a new memory."""
    with np.errstate(all="ignore"):
        batch = Seen.of(design)
        conditioning.check_range(design, penalty)
        if not batch.n_rows:
            return coef, memory
        seen = batch if memory.seen is None else memory.seen + batch
        total = seen.moments.total[0] + memory.fitted_weight
        stepper = Stepper(design, penalty, settings, seen, total / seen.moments.total[0])
        stepper.coef, credits = coef, None
        if not penalty.is_smooth:
            credits = np.zeros(2 * coef.size) if memory.credits is None else memory.credits.copy()
        age = 1 + FITTED_AGE * memory.fitted_weight / total
        stepper.descend(credits, settings.seed + seen.n_rows, (age - batch.moments.total[0] / total, age))
        coef = stepper.coef
        check_stable(coef.sum())
        return coef, Memory(memory.fitted_weight, seen, credits)
