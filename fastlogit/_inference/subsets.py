"""Some of a matrix's columns: perhaps all, which needs no copy, or none, which the solver cannot take as it is."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import SparseStorage, Storage
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import Progress, Solution
from fastlogit._solvers.solve import solve
from fastlogit._types import Indices


def with_columns(design: Design, columns: Indices) -> Design:
    if not len(columns):
        return _emptied(design, 0)
    return design if len(columns) == design.n_columns else design.columns(columns)


def storage_with_columns(storage: Storage, columns: Indices) -> Storage:
    if not len(columns):
        return SparseStorage(sp.csr_array((storage.shape[0], 0)))
    return storage if len(columns) == storage.shape[1] else storage.columns(columns)


def solve_smooth(design: Design, penalty: Penalty, tol: float) -> Solution:
    """The solver needs a column, so a design with only intercepts gets an empty one."""
    if design.n_columns:
        return solve(design, penalty, Progress(tol))
    solution = solve(_emptied(design, 1), Penalty(np.array([[1.0], [0.0]])), Progress(tol))
    return Solution(solution.coef[1:], solution.loss, solution.status)


def _emptied(design: Design, n_columns: int) -> Design:
    def empty(part: LocalDesign) -> LocalDesign:
        return part.with_storage(SparseStorage(sp.csr_array((part.n_rows, n_columns))))

    return design.derived(empty, n_columns=n_columns, n_entries=0, is_sparse=True)
