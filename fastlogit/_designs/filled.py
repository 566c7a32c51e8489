"""The storage of a matrix with missing numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit import _native
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage, SparseStorage, Storage
from fastlogit._losses import loss_for
from fastlogit._types import Indices

_SCAN_ROWS = 4096


def columns_with_nan(storage: Storage) -> Indices:
    """One pass, and no copy: a sum of squares is NaN only if a term is."""
    squares = LocalDesign(storage, np.zeros(storage.shape[0]), loss_for(2)).moments.squares
    return np.flatnonzero(np.isnan(squares[:, 0]))


class FilledStorage(Storage):
    """X with 0 for NaN, and then an indicator of NaN for each of the rising columns `indicated`, without a copy."""

    def __init__(self, inner: Storage, indicated: Indices) -> None:
        self.inner, self.indicated, self.matrix = inner, indicated, _native.Filled(inner.matrix, indicated)

    def __reduce__(self) -> tuple[Any, ...]:
        return FilledStorage, (self.inner, self.indicated)

    def rows(self, rows: Indices) -> Storage:
        return FilledStorage(self.inner.rows(rows), self.indicated)

    def columns(self, columns: Indices) -> Storage:
        is_given = columns < self.inner.shape[1]
        given, indicated = columns[is_given], self.indicated[columns[~is_given] - self.inner.shape[1]]
        needed = np.union1d(given, indicated)
        filled = FilledStorage(self.inner.subset(needed), needed.searchsorted(indicated))
        if len(needed) == len(given):
            return filled
        # Some indicator is wanted without its column.
        kept = np.r_[needed.searchsorted(given), len(needed) : filled.shape[1]]
        return (SparseStorage if self.matrix.is_sparse else DenseStorage)(filled.to_array()).columns(kept)

    def row_lengths(self) -> Indices:
        return self.inner.row_lengths() if self.matrix.is_sparse else super().row_lengths()

    def to_array(self) -> Any:
        array = self.inner.to_array()
        if not sp.issparse(array):
            return np.hstack([np.where(np.isnan(array), 0, array), np.isnan(array[:, self.indicated])])
        missing, entries = np.isnan(array.data), (array.indices, array.indptr)
        values = sp.csr_array((np.where(missing, 0, array.data), *entries), array.shape)
        indicators = sp.csr_array((missing.astype(array.dtype), *entries), array.shape)[:, self.indicated]
        whole = sp.hstack([values, indicators], format="csr")
        whole.eliminate_zeros()
        return whole

    def find_non_finite(self) -> tuple[int, int, float] | None:
        for start in range(0, self.shape[0], _SCAN_ROWS):
            array = self.rows(np.arange(start, min(start + _SCAN_ROWS, self.shape[0]))).to_array()
            if found := (SparseStorage if sp.issparse(array) else DenseStorage)(array).find_non_finite():
                return start + found[0], found[1], found[2]
        return None
