"""The columns of data in several parts, from those of each."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from fastlogit._frames import Encoding
from fastlogit._frames.hashing import Hashing
from fastlogit._frames.names import match_columns
from fastlogit._inputs.schema import Schema
from fastlogit._types import Indices


def merged_schema(schemas: Sequence[Schema]) -> Schema:
    """The columns of all, with the levels and indicators of any."""
    merged = _merged_columns(schemas)
    if schemas[0].fills is None:
        return merged
    fills = [
        each.fills[list(match_columns(names, each.column_names or (), any_order=True))]
        if (names := merged.column_names)
        else each.fills
        for each in schemas
        if each.fills is not None
    ]
    return replace(merged, fills=reduce(operator.add, fills))


def _merged_columns(schemas: Sequence[Schema]) -> Schema:
    first = schemas[0]
    if all(schema == first for schema in schemas[1:]):
        return first
    if first.hashing is not None:
        return replace(first, hashing=reduce(Hashing.merged, [each.hashing for each in schemas if each.hashing]))
    encodings = [schema.encoding for schema in schemas if schema.encoding is not None]
    if 0 < len(encodings) < len(schemas):
        raise ValueError("X is a table in some parts of the data and a matrix in others.")
    if not encodings and (others := {schema.n_given for schema in schemas} - {first.n_given}):
        raise ValueError(f"X has {others.pop()} features, but the rows before it have {first.n_given}.")
    encoding = Encoding.merge(encodings) if encodings else None
    merged = Schema(first.n_given if encoding is None else int(encoding.starts[-1]), encoding)
    if first.indicated is None:
        return merged
    indicated = tuple(sorted({column for schema in schemas for column in _missing_numbers(schema, merged)}))
    return Schema(merged.n_columns + len(indicated), encoding, indicated)


def _missing_numbers(schema: Schema, merged: Schema) -> list[int]:
    """The columns of `merged` that have a missing number in the part that `schema` describes."""
    if schema.encoding is None or merged.encoding is None:
        return list(schema.indicated or ())
    starts, own_starts, indicated = merged.encoding.starts, schema.encoding.starts, set(schema.indicated or ())
    found = []
    for own, at in enumerate(schema.encoding.matched_in(merged.encoding)):
        levels = schema.encoding.levels[own]
        # A part of nothing but nulls may have taken a numeric column for a categorical one, or the reverse.
        if merged.encoding.levels[at] is None and (own_starts[own] in indicated if levels is None else levels):
            found.append(int(starts[at]))
    return found


def check_mergeable(first: Schema, second: Schema) -> None:
    """Raise what `merged_schema` would, at a cost that does not depend on the number of levels."""
    merged_schema([Schema(each.n_given, each.encoding and each.encoding.outline()) for each in (first, second)])


def positions_in(wider: Schema, schema: Schema) -> Indices:
    """For each of a schema's columns, its position in one that it was merged into."""
    if schema.encoding is None or wider.encoding is None:
        given = np.arange(schema.n_given)
    else:
        given = schema.encoding.positions_in(wider.encoding)
    if not schema.indicated:
        return given
    return np.append(given, wider.n_given + np.searchsorted(wider.indicated or (), given[list(schema.indicated)]))
