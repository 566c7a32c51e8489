"""A path of wide data in memory, under a penalty that keeps most columns at zero.

Several strengths are solved on a pool of the likeliest columns. One pass over X then checks the other columns.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastlogit._designs.local import LocalDesign
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers import conditioning
from fastlogit._solvers.directions.working_set import distances, nearest, safe_distance, widened
from fastlogit._solvers.paths.extrapolation import Extrapolation, Fit, NewProgress
from fastlogit._solvers.progress import Status
from fastlogit._solvers.solve import Solver
from fastlogit._types import Floats

MOST_UNCHECKED = 16  # strengths
MOST_RESIDUALS = 1 << 22  # that wait for one check
LEAST_POOL, POOL_PER_ACTIVE = 300, 2
NEARBY = 0.45  # of a strength: down to there, its likeliest columns may be expected to stay so
LEAST_PER_HALVING = 4  # strengths: between fewer, the likeliest columns change too much


def suits(design: LocalDesign, unit: Penalty, alphas: Floats) -> bool:
    if not unit.makes_zeros or design.n_columns < 4 * LEAST_POOL or len(alphas) < 2 or not alphas[-1]:
        return False
    return len(alphas) - 1 >= LEAST_PER_HALVING * np.log2(alphas[0] / alphas[-1])


def pooled_path(
    given: LocalDesign, unit: Penalty, alphas: Floats, new_progress: NewProgress, start: Floats
) -> Iterator[Fit]:
    with np.errstate(all="ignore"):
        conditioned, shift = conditioning.conditioned(given, unit.scaled(alphas[-1]))
    design, coef = conditioned.in_memory, conditioning.with_intercept_moved(start, shift, 1)
    assert design is not None
    most = min(MOST_UNCHECKED, max(1, MOST_RESIDUALS // (max(design.n_rows, design.n_columns) * design.n_margins)))
    path, stride, n_failures = Extrapolation(coef), most, 0
    nearness = distances(design, unit.scaled(alphas[0]), coef, design.evaluate(coef).gradient)
    while len(alphas):
        size = (LEAST_POOL + POOL_PER_ACTIVE * np.count_nonzero(nearness == -np.inf)) * 2**n_failures
        columns = nearest(nearness, int(size))
        pool, own_unit, own_path = (
            design.with_columns(columns),
            unit.columns(columns),
            path.of_rows(np.append(columns, -1)),
        )
        batch = alphas[: min(stride, np.count_nonzero(alphas >= NEARBY * alphas[0]))]
        solver = Solver(pool, own_unit.scaled(batch[-1]))
        fits = [own_path.fit(solver, own_unit, alpha, new_progress()) for alpha in batch]
        residuals = np.vstack([pool.residuals(solution.coef) for solution, _ in fits])
        gradients = np.hsplit(design.transposed_product(residuals), len(batch))
        n_failures, stride = n_failures + 1, min(2 * stride, most)
        for n_good, (alpha, (solution, n_iter), gradient) in enumerate(zip(batch, fits, gradients, strict=True)):
            solution = widened(solution, columns, design.n_columns)
            here = distances(design, unit.scaled(alpha), solution.coef, gradient)
            if solution.status is Status.CONVERGED and (np.delete(here, columns) < safe_distance(solution)).any():
                nearness, stride = np.minimum(nearness, here), max(n_good, 1)
                break
            path.add(alpha, solution.coef)
            nearness, alphas, n_failures = here, alphas[1:], 0
            ray = None if solution.ray is None else conditioning.with_intercept_moved(solution.ray, shift, -1)
            yield replace(solution, coef=conditioning.with_intercept_moved(solution.coef, shift, -1), ray=ray), n_iter
