"""Many small fits of one design's rows, in one compiled call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastlogit import _native
from fastlogit._designs.local import LocalDesign
from fastlogit._penalty import Penalty
from fastlogit._problem import Progress, Status
from fastlogit._types import Floats, Indices

REFIT_TOL = 3e-5
MOST_REFIT_VALUES = 1 << 25  # rows x coefficients, of which each thread holds a copy


class Fits(NamedTuple):
    """The first axis follows the fits."""

    coefs: Floats
    means: Floats  # of the columns
    statuses: Floats  # RUNNING for a fit that is left to `solve`: it is too large, or no ordinary case
    n_iter: Floats
    values: Floats  # of the objective
    lower_bounds: Floats

    @classmethod
    def starting_at(cls, coefs: Floats) -> Fits:
        return cls(coefs, np.zeros((len(coefs), coefs.shape[1] - 1)), *np.zeros((4, len(coefs))))


def solve_many(
    design: LocalDesign,
    penalty: Penalty,
    new_progress: Callable[[], _native.Progress],
    starts: Floats,
    most_work: float,
    *,
    rows: Indices | None = None,
    ranges: Indices | None = None,
    weights: Floats | None = None,
    standardize: bool = False,
    wants_unique: bool = False,
) -> Fits:
    """Each fit takes a pair of `ranges` within `rows` or all, or else has a row of `weights`. It overwrites its start.

    `most_work` limits the multiplications of a Hessian. With `wants_unique`, aliased columns are no ordinary case.
    """
    kernels = design.kernel(), _native.DenseCopy, penalty.kernel(design.n_margins)
    job = _native.Many(*kernels, new_progress, starts, standardize, wants_unique, most_work)
    means = Fits.starting_at(starts).means
    return Fits(starts, means, *job.solve(rows, ranges, weights, means).T)


def refit_many(design: LocalDesign, fit_intercept: bool, start: Floats, n_fits: int, **rows: Any) -> Floats:
    """The unpenalised coefficients for `ranges` or `weights`, or NaN where they are not plainly finite and unique."""
    penalty, starts = Penalty.none(design.n_columns, fit_intercept), np.tile(start, (n_fits, 1, 1))
    new_progress = partial(Progress, REFIT_TOL, wants_proof=False, leaps=True)
    fits = solve_many(design, penalty, new_progress, starts, MOST_REFIT_VALUES * start.size, wants_unique=True, **rows)
    fits.coefs[fits.statuses != Status.CONVERGED] = np.nan
    return fits.coefs
