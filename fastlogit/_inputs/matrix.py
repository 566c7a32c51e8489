"""X as a storage. Arrays and CSR matrices that the kernels can read are never copied."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array

from fastlogit import _native
from fastlogit._designs.storage import DenseStorage, SparseStorage, Storage, TableStorage
from fastlogit._device.arrays import is_foreign, is_on_host, to_host
from fastlogit._device.storage import DeviceStorage
from fastlogit._table import Table

MOST_COLUMNS = 2**31 - 2  # the kernels number columns with C ints
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_CSR_STATE = vars(sp.csr_array((1, 1)))


def as_storage(X: Any, *, allow_empty: bool = False, keep_half: bool = False) -> Storage:
    """Check an array, a sparse matrix or an encoded table. `allow_empty` admits a matrix without rows.

    `keep_half` leaves float16 rows as they are, for a caller that reads them only through the kernels.
    """
    if type(X) is not np.ndarray:
        if isinstance(X, Table):
            check_shape(X.shape, allow_empty)
            return TableStorage(X)
        if sp.issparse(X):
            check_shape(X.shape, allow_empty)
            return _sparse_storage(X)
        if is_foreign(X):
            check_shape(tuple(X.shape), allow_empty)
            if not is_on_host(X):
                return DeviceStorage(X)
            X = to_host(X)
        elif np.ma.is_masked(X):
            X = X.astype(float).filled(np.nan)
        elif isinstance(X, list | tuple) and (real := real_matrix(X)) is not None:
            X = real
    if not isinstance(X, np.ndarray) or X.ndim != 2 or X.dtype.kind not in "fiubO":
        # Not for the usual types, since it swaps the process's warning filters, which is not safe on a thread.
        X = check_array(X, dtype="numeric", ensure_all_finite=False, ensure_min_samples=0, input_name="X")
    array = X if type(X) is np.ndarray else np.asarray(X)
    check_shape(array.shape, allow_empty)
    if array.dtype not in _FLOATS and not (keep_half and array.dtype == np.float16 and _is_plain(array)):
        array = array.astype(_holding_type(array.dtype))
    if not ((flags := array.flags).aligned and (flags.forc or _has_contiguous_lines(array))):
        array = np.array(array, order="K")
    return DenseStorage(array)


def _is_plain(array: np.ndarray) -> bool:
    return array.flags.c_contiguous and array.flags.aligned


def real_matrix(values: Any) -> np.ndarray | None:
    """Nested sequences as an array, if they are a matrix of real numbers."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError):
        return None
    return array if array.ndim == 2 and array.dtype.kind in "fiub" else None


def _holding_type(dtype: np.dtype) -> type:
    if dtype.kind in "mM":
        raise TypeError(f"X holds {dtype}; convert dates and durations to numbers first.")
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def _has_contiguous_lines(array: np.ndarray) -> bool:
    step, stride = sorted(array.strides)
    return step == array.itemsize and stride > step and stride % step == 0


def check_shape(shape: tuple[int, ...], allow_empty: bool) -> None:
    if len(shape) != 2:
        raise ValueError(f"Expected a 2D matrix, got one of shape {shape}. Reshape your data.")
    if shape[1] == 0 or (shape[0] == 0 and not allow_empty):
        kind = "feature" if shape[0] else "sample"
        raise ValueError(f"Found array with 0 {kind}(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[1] > MOST_COLUMNS:
        raise ValueError(f"X has {shape[1]:,} columns; the limit is {MOST_COLUMNS:,}.")


def _sparse_storage(X: Any) -> Storage:
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    try:
        csr, longest, rising = _checked_compressed(X if X.format == "csr" else _to_csr(X), X.shape, "row")
    except (ValueError, OverflowError) as error:
        raise ValueError(f"X is a broken {X.format.upper()} matrix: {error}.") from None
    if not rising and _native.has_duplicates(csr.indices, csr.indptr, csr.shape[1]):
        csr = csr.astype(np.float64)
        csr.sum_duplicates()
    if X.dtype == bool:  # SciPy adds duplicates by "or"; these values are our own copy
        np.minimum(csr.data, 1, out=csr.data)
    return SparseStorage(csr, longest)


def _to_csr(X: Any) -> Any:
    """SciPy's conversions trust the indices as much as the kernels do, so each format is checked before it is read."""
    if X.format == "csc":
        return _checked_compressed(X, X.shape[::-1], "column")[0].T.tocsr()
    if X.format == "bsr":
        if X.data.ndim != 3 or 0 in X.blocksize or np.remainder(X.shape, X.blocksize).any():
            raise ValueError(f"blocks of shape {X.data.shape[1:]} do not tile it")
        blocks = (X.shape[0] // X.blocksize[0], X.shape[1] // X.blocksize[1])
        indices, indptr, *_ = _checked_structure(X, len(X.data), blocks, "block row")
        return sp.bsr_array((_values(X.data), indices, indptr), X.shape).tocsr()
    if X.format == "coo":
        _check_integers(X.row, X.col)
        return sp.coo_array((_values(X.data), (X.row, X.col)), X.shape).tocsr()
    if X.format == "dia":
        return sp.dia_array((_values(X.data), X.offsets), X.shape).tocsr()
    if X.format == "lil" and (len(X.rows) != X.shape[0] or list(map(len, X.rows)) != list(map(len, X.data))):
        raise ValueError("its rows, indices and values differ in number")
    return X.tocsr()


def _check_integers(*indices: np.ndarray) -> None:
    if any(array.dtype.kind not in "iu" for array in indices):
        raise ValueError("its indices must be integers")


def _values(data: np.ndarray) -> np.ndarray:
    return _plain(data, data.dtype if data.dtype in _FLOATS else _holding_type(data.dtype))


def _plain(array: np.ndarray, dtype: Any) -> np.ndarray:
    """Contiguous and aligned, as by `np.require`, which is slow beside the learning of a row."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.aligned else array.copy()


def _checked_compressed(X: Any, shape: tuple[int, int], line: str) -> tuple[Any, int, bool]:
    """X's arrays as a new CSR array, its longest line, and whether every line's indices rise."""
    if X.data.ndim != 1:
        raise ValueError("its values are not a vector")
    indices, indptr, longest, rising = _checked_structure(X, len(X.data), shape, line)
    csr = object.__new__(sp.csr_array)
    vars(csr).update(_CSR_STATE)
    # Set directly: the constructor would scan the indices again, and copy wide ones.
    csr._shape, csr.data, csr.indices, csr.indptr = shape, _values(X.data[: indptr[-1]]), indices[: indptr[-1]], indptr
    return csr, longest, rising


def _checked_structure(X: Any, n_values: int, shape: tuple[int, int], line: str) -> tuple[Any, Any, int, bool]:
    indices, indptr = np.asarray(X.indices), np.asarray(X.indptr)
    _check_integers(indices, indptr)
    if indptr.shape != (shape[0] + 1,) or indices.shape != (n_values,):
        raise ValueError(
            f"it has {shape[0]} {line}s and {n_values} values, "
            f"but indptr has shape {indptr.shape} and indices {indices.shape}"
        )
    dtype = np.int32 if indices.dtype == indptr.dtype == np.int32 else np.int64
    indices, indptr = _plain(indices, dtype), _plain(indptr, dtype)
    bad, longest, rising = _native.inspect_compressed(indices, indptr, shape[1])
    if bad >= 0:
        raise ValueError(f"{line} {bad} has an index outside [0, {shape[1]}) or an indptr out of order")
    return indices, indptr, longest, rising
