"""Dense arrays of dummies, plain or standardised, which are fitted many times sooner from a sparse copy."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from fastlogit import _native, _threads
from fastlogit._designs.storage import DenseStorage, SparseStorage, Storage
from fastlogit._types import Floats

MOST_DENSITY = 0.07
LEAST_ENTRIES, LEAST_COLUMNS = 2e5, 64  # with fewer, a dense fit is as quick
LARGEST_SHIFT = 10  # a larger one, such as a code for a missing value, could round the other entries away
N_SAMPLED = 33  # rows
PART_ENTRIES = 1 << 18


def sparse_form(storage: Storage, may_shift: bool) -> tuple[SparseStorage, Floats | None] | None:
    """X less each column's usual value, and those values unless all are zero; or None, if too much would be left."""
    if not isinstance(storage, DenseStorage) or (X := storage.array).size < LEAST_ENTRIES or X.shape[1] < LEAST_COLUMNS:
        return None
    if X.itemsize < 4 or np.count_nonzero(X[0] != X[-1]) > 4 * MOST_DENSITY * X.shape[1]:
        return None
    sample = X[np.linspace(0, len(X) - 1, N_SAMPLED, dtype=int)]
    usual = np.sort(sample, axis=0)[N_SAMPLED // 2]
    usual[~(may_shift & (abs(usual) < LARGEST_SHIFT) & ((sample == usual).mean(axis=0) > 0.5))] = 0
    if (sample != usual).mean() > MOST_DENSITY:
        return None
    lines, common = X, np.broadcast_to(usual, X.shape)
    if by_columns := X.strides[1] != X.itemsize:
        lines, common = lines.T, common.T
    if lines.shape[1] >= 2**31 or (csr := _compressed(lines, common)).nnz > 2 * MOST_DENSITY * X.size:
        return None
    return SparseStorage(csr.T.tocsr() if by_columns else csr), usual.astype(np.float64) if usual.any() else None


def _compressed(X: np.ndarray, usual: np.ndarray) -> sp.csr_array:
    n_parts, starts = min(len(X), 1 + X.size // PART_ENTRIES), np.zeros(len(X) + 1, np.int64)

    def compress(part: int) -> tuple[Floats, np.ndarray]:
        rows = slice(len(X) * part // n_parts, len(X) * (part + 1) // n_parts)
        values, places = np.empty(X[rows].size), np.empty(X[rows].size, np.int32)
        count = _native.compress(X[rows], usual[rows], values, places, starts[1:][rows])
        return values[:count].copy(), places[:count].copy()

    values, places = map(np.concatenate, zip(*_threads.run(compress, n_parts), strict=True))
    return sp.csr_array((values, places, starts.cumsum()), X.shape)
