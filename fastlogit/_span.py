"""A wide ridge in fewer columns. The optimum is a combination of the rows, so a root of their products poses the same
problem. Columns that are free, or so large that they would swamp those products, stay as they are.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage
from fastlogit._losses import loss_for
from fastlogit._penalty import Penalty
from fastlogit._types import Floats

SWAMPING = 1e5  # times the squared length of the n-th longest column, for n rows


def squared_lengths(design: LocalDesign, penalty: Penalty) -> Floats:
    """Of the columns, over their ridge."""
    ridge = penalty.l2[:-1, 0]
    return np.divide(design.moments.squares[:, 0], ridge, out=np.full(len(ridge), np.inf), where=ridge > 0)


class Span:
    """`storage` and `penalty` pose the smaller problem."""

    def __init__(self, design: LocalDesign, penalty: Penalty) -> None:
        X, lengths = design.storage.to_array(), squared_lengths(design, penalty)
        is_kept = lengths > SWAMPING * np.partition(lengths, -design.n_rows)[-design.n_rows]
        self.design, self.kept = design, np.append(np.flatnonzero(is_kept), -1)
        self.softness = 1 / np.where(is_kept, np.inf, penalty.l2[:-1, 0])
        columns = DenseStorage(X.astype(np.promote_types(X.dtype, np.float32), copy=False).T)
        products = LocalDesign(columns, np.zeros(design.n_columns), loss_for(2)).weighted_gram(self.softness)
        factor, order, rank, _ = dpstrf(products[:-1, :-1], lower=True)
        reduced = np.empty((design.n_rows, rank + is_kept.sum()))
        reduced[order - 1, :rank], reduced[:, rank:] = np.tril(factor[:, :rank]), X[:, is_kept]
        self.storage, self.basis = DenseStorage(reduced), order[:rank] - 1  # these rows span the others
        self.penalty = Penalty(
            np.vstack([np.ones((rank, 1)), penalty.l2[self.kept]]), fit_intercept=penalty.fit_intercept
        )

    def expanded(self, coef: Floats) -> Floats:
        rank, shares = len(self.basis), np.zeros((coef.shape[1], self.design.n_rows))
        shares[:, self.basis] = solve_triangular(
            self.storage.array[self.basis, :rank].T, coef[:rank], check_finite=False
        ).T
        full = self.design.transposed_product(shares)
        full[:-1] *= self.softness[:, None]
        full[self.kept] = coef[rank:]
        return full
