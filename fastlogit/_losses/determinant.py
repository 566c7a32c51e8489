"""The determinant of the levels' system, and the entries of its inverse between levels that share a row."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from fastlogit import _native
from fastlogit._types import Floats, Indices

MOST_DENSE = 8_000  # levels that are left tied to each other once the others are eliminated: 512 MB
_MOST_TIES, _MOST_WORK = 2e7, 2e10  # among more levels than that; multiplications of one round
_SMALL_SQUARE = 128  # dpotri wakes BLAS's threads whatever the size, and they then fight the pool's
_DENSE_SHARE = 1 / 8  # of the levels that are left: one that is tied to more is quicker in the dense square


class Determinant:
    """The order is by minimum degree, in rounds that take each level with fewer ties than all its neighbours."""

    def __init__(self, codes: np.ndarray, size: int) -> None:
        rows = sp.csr_array((np.ones(codes.size, bool), codes.T.ravel(), np.arange(0, codes.size + 1, len(codes))))
        ties, left, ranks = sp.csr_array(rows.T @ rows), np.arange(size), np.empty(size, np.intp)
        columns, members, random = [left[:0]], [left[:0]], np.random.default_rng(0)
        while len(left) > 32:
            keys = (degrees := np.diff(ties.indptr)) + random.random(len(left))
            is_taken = keys == np.minimum.reduceat(keys[ties.indices], ties.indptr[:-1])
            is_taken &= degrees <= _DENSE_SHARE * len(left)
            if not is_taken.any() or np.sum(np.square(degrees[is_taken], dtype=float)) > _MOST_WORK:
                break
            taken, n_done = ties[is_taken], size - len(left)
            ranks[left[is_taken]] = np.arange(n_done, n_done + taken.shape[0])
            columns.append(np.repeat(ranks[left[is_taken]], degrees[is_taken]))
            members.append(left[taken.indices])
            border, left = taken[:, ~is_taken], left[~is_taken]
            ties = sp.csr_array(ties[~is_taken][:, ~is_taken] + border.T @ border)
            if len(left) > MOST_DENSE and ties.nnz > max(_MOST_TIES, 2 * len(codes) * codes.size):
                break
        if len(left) > MOST_DENSE:
            raise ValueError(
                f"The random factors cross too much: {len(left):,} levels stay tied to each other once the rest are "
                f"eliminated, and the limit is {MOST_DENSE:,}. absorb has no such limit."
            )
        self.n_dense, self.n_sparse, self.ranks = len(left), size - len(left), ranks
        ranks[left] = np.arange(self.n_sparse, size)
        self.keys = np.sort(np.concatenate(columns) * size + ranks[np.concatenate(members)])
        starts = self.keys.searchsorted(np.arange(self.n_sparse + 1) * size)
        self.pattern = _native.Pattern(starts, (self.keys % size).astype(np.intc), self.n_dense)
        self.diagonal = self._places(np.arange(size), np.arange(size))
        self.codes, self.pairs = codes, np.triu_indices(len(codes))
        self.places = np.array([self._places(codes[k], codes[m]) for k, m in zip(*self.pairs, strict=True)])

    def _places(self, levels: Indices, others: Indices) -> Indices:
        low, high = (
            np.minimum(self.ranks[levels], self.ranks[others]),
            np.maximum(self.ranks[levels], self.ranks[others]),
        )
        in_square = len(self.keys) + (low - self.n_sparse) * self.n_dense + high - self.n_sparse
        return np.where(low < self.n_sparse, self.keys.searchsorted(low * len(self.ranks) + high), in_square)

    def at(self, weights: Floats, ridge: Floats) -> tuple[float, Floats]:
        """Its logarithm, and the inverse's entries, for `places` and `diagonal` to pick from."""
        size = len(self.keys) + self.n_dense**2
        values: Any = np.bincount(self.places.ravel(), np.tile(weights, len(self.places)), size)
        values[self.diagonal] += ridge
        logarithm = self.pattern.eliminate(values)
        if self.n_dense:
            square = values[len(self.keys) :].reshape(self.n_dense, -1).T
            if lapack.dpotrf(square, lower=True, overwrite_a=True, clean=False)[1]:
                return np.inf, values
            logarithm += 2 * np.log(square.diagonal()).sum()
            if self.n_dense > _SMALL_SQUARE:
                lapack.dpotri(square, lower=True, overwrite_c=True)
            else:
                root = np.tril(lapack.dtrtri(square, lower=True)[0])
                square[:] = _native.product(root.T, root)
        self.pattern.invert(values)
        return logarithm, values

    def inverse(self, weights: Floats, ridge: Floats) -> sp.csr_array:
        """Those entries, as a matrix."""
        (places, firsts), size = np.unique(self.places, return_index=True), len(self.ranks)
        levels, others = (self.codes[each].ravel()[firsts] for each in self.pairs)
        half = sp.csr_array(
            (self.at(weights, ridge)[1][places] / (1 + (levels == others)), (levels, others)), (size, size)
        )
        return sp.csr_array(half + half.T)
