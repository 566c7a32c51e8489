"""Block coordinate descent for the group lasso, where the columns in use can be held densely."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from fastlogit import _native
from fastlogit._designs.design import Point
from fastlogit._designs.local import LocalDesign
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers.directions.working_set import distances
from fastlogit._solvers.duality import Dual
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.starts.start import Solve, Start
from fastlogit._types import Mask

LARGEST_GROUP = 128  # columns: each visit factors their Hessian
CACHED_MARGINS, MOST_ROWS_PER_COLUMN = 1 << 15, 20  # beyond both, Newton's threaded passes are quicker
SMALL_ENTRIES, LEAST_DENSITY = 1 << 20, 0.2
NEARLY, SOON = 0.97, 0.75  # of the penalty: a group that would enter under these shares of it is swept, or copied
FIRST_SET, GROWTH = 100, 3  # columns; of those in use
MOST_SWEEPS = 300


def suits(design: LocalDesign, penalty: Penalty) -> bool:
    if not penalty.group_kernel or penalty.group_kernel.largest > LARGEST_GROUP or not design.class_totals.all():
        return False
    n_rows, n_columns = design.n_rows, design.n_columns
    is_dense = n_rows * n_columns <= max(SMALL_ENTRIES, design.n_entries / LEAST_DENSITY)
    is_cached = n_rows * design.n_margins <= CACHED_MARGINS or n_rows <= MOST_ROWS_PER_COLUMN * n_columns
    return is_dense and is_cached and n_columns > 0 and penalty.has_free_intercept == penalty.fit_intercept


class Descent:
    """The kernel with its copies of columns, which serve every strength along a path."""

    def __init__(self, design: LocalDesign, penalty: Penalty) -> None:
        assert penalty.group_kernel
        self.kernel = _native.GroupDescent(
            penalty.group_kernel, design.new_curvature(), penalty.fit_intercept, design.flat_offset
        )
        self.is_copied, self.is_slow = np.zeros(design.n_columns, bool), False
        self.end: Point | None = None  # of the last descent

    def choose(self, design: LocalDesign, penalty: Penalty, at: Iterate) -> tuple[Mask, bool]:
        """Copy the columns to sweep, and return them; and whether they are all that want to leave zero."""
        assert penalty.group_kernel
        nearness = distances(design, penalty.scaled(NEARLY), at.coef, at.point.gradient)
        wanted, size = nearness < 0, max(GROWTH * int(np.sum(nearness == -np.inf)), FIRST_SET)
        if not (is_all := int(wanted.sum()) <= size):
            wanted = nearness <= np.partition(nearness, size - 1)[size - 1]
        if (wanted > self.is_copied).any():
            soon = penalty.scaled(SOON).violations(at.coef, at.point.gradient) > 0
            new = np.flatnonzero((wanted | soon if np.count_nonzero(soon) <= size else wanted) > self.is_copied)
            centre = design.moments.mean[new, 0] * penalty.fit_intercept
            self.kernel.copy(penalty.group_kernel, design.with_columns(new).matrix, new, centre)
            self.is_copied[new] = True
        return wanted, is_all


_descents: WeakKeyDictionary[LocalDesign, Descent] = WeakKeyDictionary()


def start(
    design: LocalDesign, penalty: Penalty, progress: Progress, solve: Solve, guess: np.ndarray | None = None
) -> Start | Solution:
    assert penalty.group_kernel
    if (descent := _descents.get(design)) is None:
        descent = _descents[design] = Descent(design, penalty)
    if descent.is_slow:
        return Start(guess)
    objective, n_sweeps, excess = Objective(design, penalty, progress.work), 0, 0.5 * progress.proof_target
    # Along a path, the last solution has a gradient that is as good an anchor as the guess's, and spares a pass.
    if guess is None or descent.end is None or (guess[:-1].any(axis=1) > descent.end.coef[:-1].any(axis=1)).any():
        at, guess = objective.start_at(guess)[0], None
    else:
        at = objective.of(descent.end)
    dual, enough = Dual(objective), 0.5 * progress.target
    progress.work.note("block coordinate descent")
    while 2 * progress.n_iter < progress.max_iter and progress.next_iteration():
        (wanted, is_all), before = descent.choose(design, penalty, at), at
        limits = (excess, enough * at.value) if is_all else (0.02, 1e-4 * at.value)
        coef, is_settled = descent.kernel.descend(
            penalty.group_kernel,
            wanted.view(np.uint8),
            at.coef if guess is None else guess,
            at.coef,
            at.point.gradient,
            at.point is descent.end,
            *limits,
            MOST_SWEEPS - n_sweeps,
        )
        at, guess, n_sweeps = objective.at(coef), None, n_sweeps + descent.kernel.n_sweeps
        descent.end = at.point
        progress.work.n_sweeps += descent.kernel.n_sweeps
        if not at.value <= before.value * (1 + 1e-12):
            return Start(before.coef)
        progress.record(at.value, max(1 - at.value / before.value, 0))
        descent.is_slow, goal = not is_settled, progress.proof_target * at.value
        if descent.is_slow or (is_all and penalty.unpenalised.any()):  # Newton's method watches for separation
            break
        if is_all and dual.forecast(at) <= 0.95 * goal and (gap := dual.certify(at, None, goal).gap) <= goal:
            return Solution(at.coef, at.point.loss, Status.CONVERGED, at.value, at.value - gap)
        if is_all and at.value > (1 - progress.target) * before.value:
            excess *= 0.3
            if excess < 1e-3 * progress.proof_target:
                break
    return Start(at.coef)
