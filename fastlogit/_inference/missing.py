"""Finds the rows that lack a value, and takes the others."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._frames.detect import is_frame, open_column, open_frame
from fastlogit._frames.frame import Frame, Kind
from fastlogit._inputs import vectors
from fastlogit._inputs.matrix import as_storage
from fastlogit._types import Mask


def complete_rows(X: Any, y: Any, others: dict[str, Any]) -> tuple[Any, Any, Mask]:
    """X and y in the rows where neither they nor the `others` lack a value, and those rows."""
    matrix, complete = _complete_in_matrix(X)
    complete &= complete_in_vectors({"y": y, **others}, len(complete))
    if complete.all():
        return X, y, complete
    check_any(complete)
    rows = np.flatnonzero(complete)
    X = (frame := open_frame(X)).take(frame.native, rows) if is_frame(X) else matrix[rows]
    return X, taken("y", y, complete), complete


def _complete_in_matrix(X: Any) -> tuple[Any, Mask]:
    if is_frame(X):
        frame = open_frame(X)
        complete = np.ones(frame.n_rows, bool)
        for at in range(len(frame.names)):
            complete &= ~_missing_in_column(frame, at)
        return X, complete
    array = as_storage(X).to_array()
    if not sp.issparse(array):
        return array, ~np.isnan(array).any(axis=1)
    entries = np.flatnonzero(np.isnan(array.data))
    return array, ~np.isin(np.arange(array.shape[0]), np.searchsorted(array.indptr, entries, side="right") - 1)


def _missing_in_column(frame: Frame, at: int) -> Mask:
    if frame.kind(at) in (Kind.NUMBER, Kind.BOOLEAN):
        return np.isnan(frame.numbers(at).values)
    codes, values = frame.coded(at)
    return np.array([value is None for value in [*values, None]])[codes]


def complete_in_vectors(given: dict[str, Any], n_rows: int) -> Mask:
    """Each of `given` is None, one value for all rows, or has an entry or several for each row."""
    complete = np.ones(n_rows, bool)
    for name, values in given.items():
        if not (array := vectors.as_array(name, values)).ndim:
            continue
        vectors.check_length(name, len(array), n_rows)
        if array.dtype.kind == "O" or (array.dtype.kind == "U" and isinstance(values, list | tuple)):
            missing = np.vectorize(_is_missing, [bool])(np.array(values if array.dtype.kind == "U" else array, object))
        else:
            missing = array != array
        missing |= np.ma.getmask(values) if np.ma.isMaskedArray(values) else False
        complete &= ~missing.any(axis=tuple(range(1, missing.ndim)))
    return complete


def _is_missing(value: Any) -> bool:
    return bool(np.isnan(value)) if isinstance(value, float | np.floating) else not vectors._is_label(value)


def check_any(complete: Mask) -> None:
    if not complete.any():
        raise ValueError("Every row has a missing value, so missing='drop' leaves none.")


def taken(name: str, values: Any, complete: Mask | None) -> Any:
    if complete is None:
        return values
    if column := open_column(values):  # whose nulls would turn whole numbers and booleans into other types
        return vectors.as_array(name, column.take(column.column(0), np.flatnonzero(complete)))
    array = vectors.as_array(name, values)
    return array[complete] if array.ndim else values
