"""A whole fit by a first-order method, and how far from the optimum it ends.

A small change of the objective says nothing of that. The dual point comes from a loose Newton fit, since that of the
method's own probabilities is no bound on unscaled columns.
"""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from fastlogit import _routes
from fastlogit._designs.design import Design
from fastlogit._online.descent import Settings, check_stable, gradient_steps
from fastlogit._online.sgd import epochs
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress, Solution, Status
from fastlogit._solvers import separation
from fastlogit._solvers.solve import solve
from fastlogit._types import Floats

PROMISED_GAP = 0.0099  # of the objective, and so under 1% of the optimum
WITNESS_TOL = 0.02  # its square is the slack of the bound
# With a `tol` of zero nothing needs the proof, which takes as long as several epochs. It is left out under so many.
LEAST_PROVEN_EPOCHS = 20


@np.errstate(all="ignore")
def fit(design: Design, penalty: Penalty, progress: Progress, settings: Settings, start: Floats | None) -> Solution:
    """Iterate until the objective changes by less than `tol` of itself, for SGD twice running, and is proven near."""
    witness = functools.cache(lambda: solve(Problem(design, penalty), Progress(WITNESS_TOL)))
    if (rows := _routes.rows_for_sgd(design)) and (settings.batch_size or design.n_rows) < design.n_rows:
        iterates, least_quiet = epochs(rows, penalty, progress, settings, start), 2
    else:
        iterates, least_quiet = gradient_steps(design, penalty, progress, settings, start), 1
    status, before, n_quiet = Status.OUT_OF_ITERATIONS, math.inf, 0
    for at in iterates:
        if not progress.next_iteration():
            break
        check_stable(at.value, design.class_totals.sum())
        progress.record(at.value)
        if separation.is_complete(design, penalty, at.loss):
            return separation.completely_separated(design, penalty, at.coef, at.loss)
        before, n_quiet = at.value, n_quiet + 1 if abs(before - at.value) < progress.tol * at.value else 0
        if n_quiet >= least_quiet and not 0 < witness().lower_bound < (1 - PROMISED_GAP) * at.value:
            status = Status.CONVERGED if witness().lower_bound > 0 else Status.STALLED
            break
    solution = Solution(at.coef, at.loss, status, at.value)
    if not progress.tol and progress.max_iter < LEAST_PROVEN_EPOCHS and design.pass_cost > _routes.SMALL_COST:
        return solution
    if witness().ray is not None:
        return replace(solution, status=witness().status, ray=witness().ray, culprits=witness().culprits)
    return replace(solution, lower_bound=witness().lower_bound)
