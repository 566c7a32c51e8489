"""The three ways to hold X in memory, each with its kernel matrix and its row and column subsets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit import _native
from fastlogit._cached import cached_property
from fastlogit._errors import ColumnError
from fastlogit._table import NO_ENTRY, NUMERIC, Table
from fastlogit._types import Floats, Indices, Mask

_SCAN_ELEMENTS = 1 << 20


class Storage(ABC):
    """A checked matrix. Only the finiteness of its values is left open: the first pass over them shows it."""

    matrix: _native.Matrix
    item_size = 8
    predict: Any = None  # a method, if the kernels cannot read it

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.n_rows, self.matrix.n_columns

    @abstractmethod
    def rows(self, rows: Indices) -> Storage:
        """A copy of X[rows]."""

    @abstractmethod
    def columns(self, columns: Indices) -> Storage:
        """A copy of X[:, columns], for rising `columns`."""

    @abstractmethod
    def to_array(self) -> Any:
        """X as a NumPy array or a SciPy CSR array, which must not be written to."""

    @abstractmethod
    def find_non_finite(self) -> tuple[int, int, float] | None:
        """The row, column and value of the first NaN or infinity."""

    def subset(self, columns: Indices) -> Storage:
        """As `columns`, which may also be all or none."""
        if len(columns) == self.shape[1]:
            return self
        return self.columns(columns) if len(columns) else DenseStorage(np.empty((self.shape[0], 0)))

    def shifted(self, shift: Floats) -> Storage:
        return ShiftedStorage(self, shift)

    def check_finite(self) -> None:
        if found := self.find_non_finite():
            row, column, value = found
            kind = "NaN" if np.isnan(value) else "infinity"
            raise ColumnError(f"Input X contains {kind} in row {row}, column {{column}}.", column)


class DenseStorage(Storage):
    """An aligned, native float32 or float64 array whose rows or columns are contiguous, or float16 by rows."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.matrix = array, _native.Half(array) if array.itemsize == 2 else _native.Dense(array)
        self.item_size = array.itemsize

    def __reduce__(self) -> tuple[Any, ...]:
        return DenseStorage, (self.array,)

    def rows(self, rows: Indices) -> Storage:
        return self._take(rows, None)

    def columns(self, columns: Indices) -> Storage:
        return self._take(None, columns)

    def _take(self, rows: Indices | None, columns: Indices | None) -> Storage:
        if self.array.itemsize == 2:
            return DenseStorage((self.array[rows] if columns is None else self.array[:, columns]).astype(np.float32))
        by_rows = self.array.strides[1] == self.array.itemsize
        source, chosen, positions = (self.array, rows, columns) if by_rows else (self.array.T, columns, rows)
        lines = np.arange(len(source)) if chosen is None else chosen
        out = np.empty((len(lines), source.shape[1] if positions is None else len(positions)), source.dtype)
        if out.size:
            _native.take(source, lines, positions, out)
        return DenseStorage(out if by_rows else out.T)

    def to_array(self) -> np.ndarray:
        return self.array

    def find_non_finite(self) -> tuple[int, int, float] | None:
        step = max(1, _SCAN_ELEMENTS // max(1, self.shape[1]))
        for start in range(0, len(self.array), step):
            bad = ~np.isfinite(self.array[start : start + step])
            if bad.any():
                row, column = divmod(int(bad.argmax()), self.shape[1])
                return start + row, column, self.array[start + row, column]
        return None


class SparseStorage(Storage):
    """A sound CSR matrix without duplicates, whose arrays are contiguous and whose two index arrays share a type."""

    def __init__(self, csr: Any, longest_row: int | None = None) -> None:
        if longest_row is None:
            longest_row = int(np.diff(csr.indptr).max(initial=0))
        self.csr, self.matrix = csr, _native.Csr(csr.data, csr.indices, csr.indptr, csr.shape[1], longest_row)

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseStorage, (self.csr,)

    def rows(self, rows: Indices) -> Storage:
        return SparseStorage(self.csr[rows])

    def columns(self, columns: Indices) -> Storage:
        return SparseStorage(self.csr[:, columns])

    def to_array(self) -> Any:
        return sp.csr_array(self.csr)

    def find_non_finite(self) -> tuple[int, int, float] | None:
        bad = ~np.isfinite(self.csr.data[: self.matrix.n_entries])
        if not bad.any():
            return None
        entry = bad.argmax()
        row = np.searchsorted(self.csr.indptr, entry, side="right") - 1
        return int(row), int(self.csr.indices[entry]), self.csr.data[entry]


class TableStorage(Storage):
    def __init__(self, table: Table) -> None:
        self.table, self.matrix = table, _native.Coded(table.numbers, table.codes, table.level_counts)

    @cached_property
    def is_numeric(self) -> Mask:
        return self.table.level_counts == NUMERIC

    @cached_property
    def starts(self) -> Indices:
        return self.table.starts

    def __reduce__(self) -> tuple[Any, ...]:
        return TableStorage, (self.table,)

    def rows(self, rows: Indices) -> Storage:
        return TableStorage(self.table[rows])

    def columns(self, columns: Indices) -> Storage:
        table, kept = self.table, np.zeros(self.shape[1], bool)
        kept[columns] = True
        counts = table.level_counts.copy()
        codes = np.empty_like(table.codes)
        for source, at in enumerate(np.flatnonzero(~self.is_numeric)):
            levels = kept[self.starts[at] : self.starts[at] + counts[at]]
            # The appended entry is the one that NO_ENTRY itself looks up.
            renumbered = np.append(np.where(levels, np.cumsum(levels) - 1, NO_ENTRY), NO_ENTRY).astype(np.int32)
            codes[:, source], counts[at] = renumbered[table.codes[:, source]], levels.sum()
        kept_numbers = kept[self.starts[self.is_numeric]]
        counts = np.delete(counts, np.flatnonzero(self.is_numeric)[~kept_numbers])
        return TableStorage(Table(np.asfortranarray(table.numbers[:, kept_numbers]), codes, counts))

    def shifted(self, shift: Floats) -> Storage:
        """A copy of the numbers keeps the quick passes over the codes."""
        if np.count_nonzero(own := shift[self.starts[self.is_numeric]]) < np.count_nonzero(shift):
            return super().shifted(shift)
        return TableStorage(
            Table(np.asfortranarray(self.table.numbers - own), self.table.codes, self.table.level_counts)
        )

    def to_array(self) -> Any:
        shape = (self.shape[0], len(self.starts))
        values, codes = np.ones(shape), np.zeros(shape, np.int32)
        values[:, self.is_numeric], codes[:, ~self.is_numeric] = self.table.numbers, self.table.codes
        present = codes != NO_ENTRY
        starts = np.append(0, np.cumsum(present.sum(axis=1)))
        return sp.csr_array((values[present], (codes + self.starts)[present], starts), self.shape)

    def find_non_finite(self) -> tuple[int, int, float] | None:
        found = DenseStorage(self.table.numbers).find_non_finite()
        return found and (found[0], int(self.starts[self.is_numeric][found[1]]), found[2])


class ShiftedStorage(Storage):
    """X - shift, without a copy."""

    def __init__(self, inner: Storage, shift: Floats) -> None:
        self.inner, self.shift, self.matrix = inner, shift, _native.Shifted(inner.matrix, shift)
        self.item_size = inner.item_size

    def __reduce__(self) -> tuple[Any, ...]:
        return ShiftedStorage, (self.inner, self.shift)

    def rows(self, rows: Indices) -> Storage:
        return ShiftedStorage(self.inner.rows(rows), self.shift)

    def columns(self, columns: Indices) -> Storage:
        inner, shift = self.inner.columns(columns), self.shift[columns]
        return ShiftedStorage(inner, shift) if shift.any() else inner

    def to_array(self) -> Any:
        array = self.inner.to_array()
        if not sp.issparse(array):
            return array - self.shift
        return array - sp.csr_array(np.ones((self.shape[0], 1))) @ sp.csr_array(self.shift[None])

    def find_non_finite(self) -> tuple[int, int, float] | None:
        return self.inner.find_non_finite()
