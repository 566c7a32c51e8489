"""Input that can be fitted, but is probably not what the caller meant."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from fastlogit._errors import warn
from fastlogit._frames.detect import is_pandas, open_frame
from fastlogit._frames.frame import Frame, Kind
from fastlogit._frames.numeric_text import SAMPLE_SIZE, numeric_text_warning
from fastlogit._inputs.schema import Schema

Suspicions = dict[Hashable, str]  # warnings by their subject, so that data in many parts gives each once


def text_columns(X: Any, schema: Schema) -> Suspicions:
    """X's text columns that look numeric. `schema` was learnt from X."""
    if schema.hashing is None and (schema.encoding is None or not schema.encoding.has_categories):
        return {}
    frame, found = open_frame(X), Suspicions()
    for at, levels in enumerate(schema.encoding.levels if schema.encoding else _first_levels(frame)):
        if levels and (message := numeric_text_warning(frame, at, levels)):
            found["column", frame.names[at]] = message
    return found


def _first_levels(frame: Frame) -> list[list[Any]]:
    """For a hashed table, whose levels are never listed."""
    first = open_frame(frame.native[:SAMPLE_SIZE])
    return [first.coded(at).values if frame.kind(at) is Kind.CATEGORY else [] for at in range(len(frame.names))]


def reordered(arguments: Mapping[str, Any]) -> Suspicions:
    """The pandas arguments whose index is that of the first one, in another order."""
    found: Suspicions = {}
    first, rows = "", None
    for name, values in arguments.items():
        if values is None or type(values) is np.ndarray or not is_pandas(values):
            continue
        if rows is None:
            first, rows = name, values.index
        elif _is_permutation(values.index, rows):
            found["index", name] = (
                f"The indexes of {first} and {name} hold the same labels in different orders. Rows are paired by "
                f"position: pass {name}.loc[{first}.index] to pair them by label, or an array if this is meant."
            )
    return found


def _is_permutation(index: Any, other: Any) -> bool:
    if index.equals(other) or len(index) != len(other) or index.nlevels != other.nlevels:
        return False
    return bool(index.isin(other).all() and other.isin(index).all())


def warn_of(suspicions: Suspicions) -> None:
    for message in suspicions.values():
        warn(message)
