"""Stochastic gradient descent: epochs over data in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from fastlogit import _native, _threads
from fastlogit._designs.local import LocalDesign
from fastlogit._online.descent import Iterate, Settings
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress
from fastlogit._types import Floats

LEAST_OVERLAPPED = 1e6  # the cost of a pass, from which on an epoch's objective is found during the next


def bounds_of(penalty: Penalty, n_margins: int) -> Floats:
    """For each column and the intercept: its coefficients' lower bounds, and their upper bounds."""
    limits = np.empty((len(penalty.l2), 2, n_margins))
    limits[:, 0], limits[:, 1] = penalty.bounds or (-np.inf, np.inf)
    if not penalty.fit_intercept:
        limits[-1] = 0
    return limits.reshape(len(limits), -1)


def _at_once(*jobs: Callable[[], Any]) -> list[Any]:
    return _threads.run(lambda part: jobs[part](), len(jobs))


def epochs(
    design: LocalDesign, penalty: Penalty, progress: Progress, settings: Settings, start: Floats | None
) -> Iterator[Iterate]:
    """The end of each epoch up to `max_iter`, or if that is zero, the start."""
    progress.note("SGD")
    rows = np.arange(design.n_rows) if design.weights is None else np.flatnonzero(design.weights)
    sums, problem = np.empty((design.n_columns + 1, 3)), Problem(design, penalty)
    sums[:-1, 2], moments = design.nonzero_weights(), design.moments  # which come with the same pass
    sums[:-1, :1], sums[:-1, 1:2], sums[-1] = moments.sums, moments.squares, moments.total
    problem.check_range()
    coef = problem.null_coef() if start is None else penalty.feasible(problem.better_start(start) * (sums[:, 2:] > 0))
    lasso = np.zeros(len(coef)) if penalty.l1 is None else penalty.l1[:, 0]
    descent = _native.Descent(
        *(design.matrix, design.y, design.weights, design.offset, np.ascontiguousarray(coef), sums, penalty.l2[:, 0]),
        *((None, None) if penalty.is_smooth else (lasso, bounds_of(penalty, design.n_margins))),
        *(len(rows), settings.batch_size, settings.learning_rate or 0, penalty.fit_intercept),
        design.class_totals.tolist(),
    )
    kernel = design.kernel()

    def descended(epoch: int) -> Floats:
        descent.run_epoch(_native.shuffled_nearby(rows, settings.seed + epoch), epoch - 1, progress.max_iter)
        descent.write(coef := np.empty((len(sums), design.n_margins)))
        return coef

    def evaluated(coef: Floats) -> Iterate:
        progress.n_passes += 1
        loss = kernel.stand_at(coef, False)[0]
        return Iterate(coef, loss, loss + penalty.value(coef))

    if not progress.max_iter:
        yield evaluated(np.ascontiguousarray(coef))
    coef = descended(1)
    for epoch in range(2, progress.max_iter + 1):
        if design.pass_cost > LEAST_OVERLAPPED and _threads.thread_count() > 1:
            coef, at = _at_once(partial(descended, epoch), partial(evaluated, coef))
            yield at
        else:
            yield evaluated(coef)
            coef = descended(epoch)
    yield evaluated(coef)
