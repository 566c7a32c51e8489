"""The keys that say which of many models a row belongs to."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import narwhals as nw
import numpy as np

from fastlogit import _native
from fastlogit._frames.detect import is_frame, open_column, open_frame
from fastlogit._frames.frame import Kind
from fastlogit._frames.levels import plain, sort_levels
from fastlogit._inputs.vectors import _is_label, as_array, check_length
from fastlogit._types import Indices


def is_name(by: Any) -> bool:
    return isinstance(by, str | int | np.integer)


def without_column(X: Any, name: Any) -> tuple[Any, Any]:
    """A table less one column, and that column."""
    if not is_frame(X):
        raise ValueError(f"by={name!r} names a column, but X is no table. Give a key for each row.")
    frame = open_frame(X)
    if frame.names.count(name) != 1:
        raise ValueError(f"by={name!r} must name one column of X, but names {frame.names.count(name)}.")
    return nw.from_native(frame.native).drop([name]).to_native(), frame.column(frame.names.index(name))


def read_keys(by: Any, n_rows: int) -> tuple[np.ndarray, Indices]:
    """The sorted keys, and each row's place among them."""
    distinct, numbers = _distinct(by)
    check_length("by", len(numbers), n_rows)
    is_key = np.array(list(map(_is_label, distinct)), bool) if distinct.dtype == object else distinct == distinct
    if not is_key.all():
        row = (~is_key)[numbers].argmax()
        raise ValueError(f"by has a missing value, or no key at all, in row {row}: {distinct[numbers[row]]!r:.80}.")
    if distinct.dtype != object:
        keys, places = np.unique(distinct, return_inverse=True)
        return keys, places.take(numbers)
    place_of = {key: place for place, key in enumerate(sort_levels(dict.fromkeys(distinct)))}
    return np.fromiter(place_of, object), np.array([place_of[key] for key in distinct], np.intp).take(numbers)


def _distinct(by: Any) -> tuple[np.ndarray, Indices]:
    """Values, of which some may be equal, and a number for each row."""
    if (column := open_column(by)) and column.kind(0) is Kind.CATEGORY:
        with suppress(ValueError):  # a tuple, say, is a key but no level
            codes, values = column.coded(0)
            numbers, firsts = _native.number_items(np.ascontiguousarray(codes))
            return np.fromiter([*values, None], object)[codes[firsts]], numbers
    keys = np.fromiter(by, object) if isinstance(by, list | tuple) else as_array("by", by)
    if keys.ndim != 1:
        raise ValueError(f"by must be a column's name, or have one key for each row, but has shape {keys.shape}.")
    if np.ma.is_masked(by):
        raise ValueError(f"by has a missing value in row {by.mask.argmax()}.")
    keys = np.ascontiguousarray(keys, object if keys.dtype.kind in "TV" else None)
    numbers, firsts = _native.number_items(keys)
    return keys[firsts], numbers


def comparable(key: Any) -> Any:
    """The key as a plain value, whichever library boxed it, unless that would lose nanoseconds."""
    if isinstance(key, np.datetime64 | np.timedelta64) and key != key.astype(f"{key.dtype.kind}8[us]"):
        return key
    with suppress(TypeError):
        return plain(key)
    return key
