"""The storage of a matrix with missing numbers."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastlogit import _native
from fastlogit._designs.design import Moments
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage, SparseStorage, Storage, TableStorage
from fastlogit._losses import loss_for
from fastlogit._table import NUMERIC, Table
from fastlogit._types import Floats, Indices

_SCAN_ROWS = 4096


def column_moments(storage: Storage, weights: Floats | None = None) -> Moments:
    return LocalDesign(storage, np.zeros(storage.shape[0]), loss_for(2), weights).moments


def columns_with_nan(storage: Storage) -> Indices:
    """One pass, and no copy: a sum of squares is NaN only if a term is."""
    return np.flatnonzero(np.isnan(column_moments(storage).squares[:, 0]))


class Gaps(NamedTuple):
    columns: Indices  # that have an indicator, rising
    fills: Floats  # what NaN reads as, in every column


class FilledStorage(Storage):
    """X with its NaNs filled, and then their indicators. A dense X is not copied."""

    def __init__(self, inner: Storage, indicated: Gaps) -> None:
        self.inner, self.indicated, (columns, fills) = inner, indicated, indicated
        self._copy: Storage | None = None
        if inner.matrix.is_sparse:
            self._copy = _filled_copy(inner, indicated)
            self.matrix = self._copy.matrix
        else:
            self.matrix = _native.Filled(inner.matrix, columns, np.ascontiguousarray(fills))

    def __reduce__(self) -> tuple[Any, ...]:
        return FilledStorage, (self.inner, self.indicated)

    def rows(self, rows: Indices) -> Storage:
        return FilledStorage(self.inner.rows(rows), self.indicated)

    def columns(self, columns: Indices) -> Storage:
        if self._copy is not None:
            return self._copy.columns(columns)
        is_given = columns < self.inner.shape[1]
        given, indicated = columns[is_given], self.indicated.columns[columns[~is_given] - self.inner.shape[1]]
        needed = np.union1d(given, indicated)
        filled = FilledStorage(
            self.inner.subset(needed), Gaps(needed.searchsorted(indicated), self.indicated.fills[needed])
        )
        if len(needed) == len(given):
            return filled
        # Some indicator is wanted without its column.
        kept = np.r_[needed.searchsorted(given), len(needed) : filled.shape[1]]
        return DenseStorage(filled.to_array()).columns(kept)

    def to_array(self) -> Any:
        if self._copy is not None:
            return self._copy.to_array()
        return _filled(self.inner.to_array(), self.indicated)

    def find_non_finite(self) -> tuple[int, int, float] | None:
        if self._copy is not None:
            return self._copy.find_non_finite()
        for start in range(0, self.shape[0], _SCAN_ROWS):
            array = _filled(self.inner.to_array()[start : start + _SCAN_ROWS], self.indicated)
            if found := DenseStorage(array).find_non_finite():
                return start + found[0], found[1], found[2]
        return None


def _filled(array: np.ndarray, gaps: Gaps) -> Floats:
    missing = np.isnan(array)
    return np.hstack([np.where(missing, gaps.fills, array), missing[:, gaps.columns]])


def _filled_copy(storage: Storage, gaps: Gaps) -> Storage:
    if isinstance(storage, TableStorage):
        table, numeric = storage.table, storage.starts[storage.is_numeric]
        numbers = _filled(table.numbers, Gaps(numeric.searchsorted(gaps.columns), gaps.fills[numeric]))
        counts = np.append(table.level_counts, np.full(len(gaps.columns), NUMERIC))
        return TableStorage(Table(np.asfortranarray(numbers), table.codes, counts))
    array = storage.to_array()
    size = array.indptr[-1]
    values, entries = array.data[:size], (array.indices[:size], array.indptr)
    missing = np.isnan(values)
    filled = sp.csr_array((np.where(missing, gaps.fills[entries[0]], values), *entries), array.shape)
    indicators = sp.csr_array((missing.astype(float), *entries), array.shape)[:, gaps.columns]
    whole = sp.hstack([filled, indicators], format="csr")
    whole.eliminate_zeros()
    return SparseStorage(whole)
