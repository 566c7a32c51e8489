"""The ways in which people hold a matrix. Each keeps the values, if float32 can."""

import warnings

import numpy as np
import scipy.sparse as sp


def unaligned(array):
    copy = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def read_only(array):
    copy = array.copy()
    copy.flags.writeable = False
    return copy


def within(array, order, step=1):
    """A view into a larger array, whose other values would spoil any result."""
    outer = np.full([step * size + 3 for size in array.shape], np.nan, array.dtype, order)
    view = outer[tuple(slice(1, 1 + step * size, step) for size in array.shape)]
    view[...] = array
    return view


def record_field(array):
    records = np.zeros(len(array), [("flag", np.int32), ("values", array.dtype, array.shape[1:])])
    records["values"] = array
    return records["values"]


def csr_of(X, change):
    csr = sp.csr_array(X)
    csr.data, csr.indices, csr.indptr = map(change, (csr.data, csr.indices, csr.indptr))
    return csr


def with_index_types(X, indices, indptr):
    csr = sp.csr_array(X)
    csr.indices, csr.indptr = csr.indices.astype(indices), csr.indptr.astype(indptr)
    return csr


def unsorted(X):
    csr = sp.csr_array(X[:, ::-1])
    return sp.csr_array((csr.data, X.shape[1] - 1 - csr.indices, csr.indptr), X.shape)


def duplicated(X):
    csr = sp.csr_array(np.hstack([2 * X, -X]))
    return sp.csr_array((csr.data, csr.indices % X.shape[1], csr.indptr), X.shape)


def with_stored_zeros(X):
    csr = sp.csr_array(np.ones(X.shape))
    csr.data[:] = X.ravel()
    return csr


def with_spare_room(X):
    csr = sp.csr_array(X)
    csr.data, csr.indices = np.append(csr.data, np.nan), np.append(csr.indices, np.int32(-9))
    return csr


def diagonals(X):
    with warnings.catch_warnings(action="ignore"):  # SciPy finds it inefficient
        return sp.dia_array(X)


DENSE_LAYOUTS = {
    "C": np.ascontiguousarray,
    "F": np.asfortranarray,
    "C32": lambda X: np.array(X, np.float32, order="C"),
    "F32": lambda X: np.array(X, np.float32, order="F"),
    "C_slice": lambda X: within(X, "C"),
    "F_slice": lambda X: within(X, "F"),
    "C32_slice": lambda X: within(X.astype(np.float32), "C"),
    "strided": lambda X: within(X, "C", 2),
    "reversed_rows": lambda X: X[::-1].copy()[::-1],
    "reversed_columns": lambda X: X[:, ::-1].copy()[:, ::-1],
    "unaligned": unaligned,
    "record_field": record_field,
    "swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    "swapped32": lambda X: X.astype(np.dtype(np.float32).newbyteorder()),
    "read_only": read_only,
    "long_double": lambda X: X.astype(np.longdouble),
    "unmasked": np.ma.array,
    "lists": np.ndarray.tolist,
}
SPARSE_LAYOUTS = {
    "csr": sp.csr_array,
    "csr32": lambda X: sp.csr_array(X, dtype=np.float32),
    "csr_matrix": sp.csr_matrix,
    "csr_wide_indices": lambda X: with_index_types(X, np.int64, np.int64),
    "csr_mixed_indices": lambda X: with_index_types(X, np.int32, np.int64),
    "csr_unsigned_indices": lambda X: with_index_types(X, np.uint16, np.uint64),
    "csr_read_only": lambda X: csr_of(X, read_only),
    "csr_unaligned": lambda X: csr_of(X, unaligned),
    "csr_swapped": lambda X: csr_of(X, lambda array: array.astype(array.dtype.newbyteorder())),
    "csr_strided": lambda X: csr_of(X, lambda array: array.repeat(2)[::2]),
    "csr_unsorted": unsorted,
    "csr_duplicated": duplicated,
    "csr_stored_zeros": with_stored_zeros,
    "csr_spare_room": with_spare_room,
    "csc": sp.csc_array,
    "csc_duplicated": lambda X: duplicated(X.T).T,
    "coo": sp.coo_array,
    "coo_duplicated": lambda X: duplicated(X).tocoo(),
    "bsr": lambda X: sp.bsr_array(X, blocksize=(1, X.shape[1])),
    "lil": sp.lil_array,
    "dok": sp.dok_array,
    "dia": diagonals,
}
LAYOUTS = DENSE_LAYOUTS | SPARSE_LAYOUTS
