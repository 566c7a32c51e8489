"""Rows in which a few columns vary and the rest stay at a typical value, in the form that the data came in."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.sparsefuncs import csc_median_axis_0
from sklearn.utils.validation import check_array

from fastlogit._frames.detect import is_frame, open_frame
from fastlogit._frames.frame import Frame, Kind
from fastlogit._frames.names import all_strings
from fastlogit._inputs.dask_detect import is_dask


class TypicalRows:
    """Typical is a number's lower median (the usual median, if sparse) and any other column's commonest value."""

    def __init__(self, X: Any) -> None:
        if is_dask(X):
            raise TypeError("A plot needs X in memory: pass a computed sample of the Dask collection.")
        self._frame = frame = open_frame(X) if is_frame(X) else None
        if frame is not None:
            self.shape = (frame.n_rows, len(frame.names))
            if not frame.n_rows:
                raise ValueError("X has no rows.")
            self._rows = [_typical_row(frame, at) for at in range(len(frame.names))]
        else:
            self._array = array = check_array(X, accept_sparse="csc", ensure_all_finite=False, input_name="X")
            self.shape = array.shape
            if sparse.issparse(array):
                self._values = csc_median_axis_0(array.astype(np.float64))
            else:
                self._values = np.array([column[_median_row(column)] for column in array.T], np.float64)
        named = frame is not None and all_strings(frame.names)
        self.names = [str(frame.names[at]) if frame and named else f"x{at}" for at in range(self.shape[1])]

    def position(self, key: object) -> int:
        if isinstance(key, str) and key in self.names:
            return self.names.index(key)
        if isinstance(key, Integral) and 0 <= int(key) < len(self.names):
            return int(key)
        raise ValueError(f"The feature {key!r:.80} is neither the name nor the position of a column of X.")

    def numbers(self, position: int) -> NDArray[np.float64]:
        if self._frame is not None:
            return self._frame.numbers(position).values.astype(np.float64)
        column = self._array[:, [position]]
        return (column.toarray() if sparse.issparse(column) else column).ravel().astype(np.float64)

    def varying(self, columns: dict[int, NDArray[np.float64]]) -> Any:
        """Rows with these values at these column positions."""
        n_rows = len(next(iter(columns.values())))
        if (frame := self._frame) is None:
            rows = np.tile(self._values, (n_rows, 1))
            rows[:, list(columns)] = np.column_stack(list(columns.values()))
            return sparse.csr_array(rows) if sparse.issparse(self._array) else rows
        parts: dict[Any, Any] = {
            name: columns[at] if at in columns else frame.take(frame.column(at), np.full(n_rows, self._rows[at]))
            for at, name in enumerate(frame.names)
        }
        return frame.assemble(parts, open_frame(frame.take(frame.native, np.zeros(n_rows, np.intp))))


def _typical_row(frame: Frame, position: int) -> int:
    kind = frame.kind(position)
    if kind is Kind.NUMBER:
        return _median_row(frame.numbers(position, kind).values)
    if kind is Kind.OTHER:  # a pipeline may still make something of it
        return 0
    codes = frame.coded(position).codes + 1
    return int((codes == np.bincount(codes).argmax()).argmax())


def _median_row(values: NDArray[Any]) -> int:
    middle = max(int(np.count_nonzero(~np.isnan(values))) - 1, 0) // 2  # NaN sorts last
    return int(values.argpartition(middle)[middle])
