"""A start for wide, dense data under an L2 penalty.

The optimum is a combination of the rows. So a square matrix with the same products between its rows, their Cholesky
factor, poses the same problem in far fewer columns.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

from fastlogit._designs.design import Design
from fastlogit._designs.gram import row_products
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage
from fastlogit._solvers import costs
from fastlogit._solvers.factors import DAMPING
from fastlogit._solvers.penalty import Penalty
from fastlogit._types import Floats

LEAST_WIDTH = 3  # columns for each row
MOST_PASSES = 25  # that the products may cost: an easy problem takes about as many without them


def suits(design: Design, penalty: Penalty) -> bool:
    if not isinstance(design, LocalDesign) or not isinstance(design.storage, DenseStorage):
        return False
    if design.n_columns < LEAST_WIDTH * design.n_rows or penalty.unpenalised.any():
        return False
    return costs.row_products(design) <= MOST_PASSES * costs.one_pass(design)


def start(design: LocalDesign, penalty: Penalty, solve: Callable[[Design, Penalty], Floats]) -> Floats | None:
    """The coefficients that `solve` finds in the rows' span, or None if the products cannot be factored."""
    X, l2 = design.storage.to_array(), penalty.l2[:-1, 0]
    # A free intercept takes up any shift, and this one keeps the digits of columns far from zero.
    shift = X[0].astype(float) if penalty.has_free_intercept else np.zeros(design.n_columns)
    products = row_products(X, shift, l2**-0.5)
    np.fill_diagonal(products, products.diagonal() + DAMPING * products.trace())
    lower, failed = lapack.dpotrf(products, lower=True, overwrite_a=True)
    if failed or not np.isfinite(lower.trace()):
        return None
    unit = Penalty(np.append(np.ones(design.n_rows), penalty.l2[-1])[:, None], fit_intercept=penalty.fit_intercept)
    reduced = solve(design.with_storage(DenseStorage(np.ascontiguousarray(lower))), unit)
    shares = blas.dtrsm(1.0, lower, reduced[:-1], lower=True, trans_a=True)
    if penalty.has_free_intercept:
        shares[0] -= shares.sum(axis=0)  # the shift is the first row
    coef = design.transposed_product(np.ascontiguousarray(shares.T))
    coef[:-1] /= l2[:, None]
    coef[-1] = reduced[-1] - shift @ coef[:-1]
    return coef
