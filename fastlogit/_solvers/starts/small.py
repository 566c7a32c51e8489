"""Small problems, whole, in one compiled call."""

from __future__ import annotations

import numpy as np

from fastlogit import _native
from fastlogit._designs.local import LocalDesign
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers.objective import null_coef
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._types import Floats

SMOOTH_WORK = 12_000_000  # rows x padded coefficients²: beyond it, a fit gains by building fewer Hessians
SPARSE_WORK = 1_500_000_000  # the same for the coefficients that an L1 term lets be in use
MOST_ENTRIES = 1 << 21  # times the margins: X is copied, and read once more for each step
# On the entries, and its root on the work, for a lasso of several classes: only here does a Hessian leave out the zeros
# within a column.
CLASS_ALLOWANCE = 16
MOST_STEPS = 40


def capacity(design: LocalDesign, penalty: Penalty) -> int:
    """How many coefficients may be away from zero; none if the problem is not small."""
    size, n_rows = (design.n_columns + 1) * design.n_margins, design.n_rows
    allowance = CLASS_ALLOWANCE if penalty.makes_zeros and design.n_margins > 1 else 1
    if penalty.kernel is None or not design.n_columns or n_rows * size > allowance * MOST_ENTRIES:
        return 0
    if (n_rows + size) * (size + 12) ** 2 <= SMOOTH_WORK:
        return size
    if not penalty.makes_zeros or (design.is_sparse and 10 * design.n_entries < n_rows * design.n_columns):
        return 0
    most = min(int((allowance**0.5 * SPARSE_WORK / (n_rows + 500)) ** 0.5), size)
    return most if n_rows < 100 * size and most >= min(size, 200) else 0


def prepare(design: LocalDesign, penalty: Penalty) -> _native.SmallFit | None:
    if not (room := capacity(design, penalty)):
        return None
    fit = _native.SmallFit(design.matrix, design.new_curvature(), design.flat_offset, penalty.has_free_intercept, room)
    if not fit.is_usable:
        return None
    if design.weights is None:
        design.column_means = fit.means
    return fit


def solve(
    fit: _native.SmallFit, design: LocalDesign, penalty: Penalty, progress: Progress, start: Floats | None
) -> Solution | Floats | None:
    """The solution, or else the best point to go on from."""
    if not (most_steps := min(progress.max_iter - progress.n_iter, MOST_STEPS)):
        return start
    coef, history = null_coef(design, penalty) if start is None else penalty.feasible(start), np.empty((most_steps, 3))
    proven = progress.proof_target if progress.wants_proof else np.inf
    n_steps, loss, is_better = fit.fit(penalty.kernel, coef, max(progress.target, 1e-20), proven, history)
    progress.work.n_passes += fit.n_passes
    progress.work.n_hessians += fit.n_hessians
    if not n_steps:
        return coef if is_better else start
    progress.work.note("compiled Newton")
    for value, gap, clock in history[:n_steps].tolist():
        progress.n_iter += 1
        progress.record(value, gap, clock)
    return Solution(coef, loss, Status.CONVERGED, value, fit.lower_bound)
