"""Parameters that go by column: matching their names, and numbering `penalty_groups`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastlogit._errors import ParameterError
from fastlogit._inputs.schema import Schema
from fastlogit._inputs.vectors import as_array
from fastlogit._types import Indices, Mask

_WANTED = "penalty_groups must be 'columns', a label for each column, or a dict of them by name"


def group_numbers(given: Any, schema: Schema, is_penalised: Mask) -> Indices:
    """The intercepts, and any column that is not penalised, are each a group of their own."""
    if isinstance(given, str) and given == "columns":
        numbers = schema.features
    elif is_by_name(given, schema):  # what is not named is grouped by its input column
        given = dict(given)
        named = dict(zip(given, _numbered(list(given.values())) + schema.n_features, strict=True))
        numbers = np.array(by_name("penalty_groups", named, schema, schema.features))
    else:
        numbers = _by_position(given, schema)
    alone = numbers.max() + 1 + np.arange(schema.n_columns + 1)
    return np.unique(np.append(np.where(is_penalised, numbers, alone[:-1]), alone[-1]), return_inverse=True)[1]


def is_by_name(given: Any, schema: Schema) -> bool:
    """A pandas Series that is indexed by name goes by name too, if X has names."""
    if isinstance(given, Mapping) or schema.feature_names is None or not hasattr(given, "keys"):
        return isinstance(given, Mapping)
    return all(isinstance(key, str) for key in dict(given))


def by_name(parameter: str, given: dict[Any, Any], schema: Schema, defaults: Iterable[Any]) -> list[Any]:
    """For each matrix column, what is given under its own name, or else under its input column's, or its default."""
    coef_names = schema.coef_names()
    names = coef_names if schema.encoding is None else schema.encoding.term_names
    if unknown := given.keys() - {*coef_names, *names}:
        raise ParameterError(f"{parameter} names {unknown.pop()!r}, which is no column of X.")
    columns = zip(coef_names, schema.features.tolist(), defaults, strict=False)
    return [given.get(own, given.get(names[at], default)) for own, at, default in columns]


def _by_position(given: Any, schema: Schema) -> Indices:
    labels = list(given) if isinstance(given, list | tuple) else as_array("penalty_groups", given)
    if isinstance(labels, np.ndarray) and labels.ndim != 1:
        raise ParameterError(f"{_WANTED}. Got {given!r:.80}.")
    if len(labels) not in (schema.n_features, schema.n_columns):
        raise ParameterError(f"penalty_groups has {len(labels)} labels, but X has {schema.n_features} columns.")
    is_plain = isinstance(labels, np.ndarray) and labels.dtype.kind in "iub"
    numbers = np.unique(labels, return_inverse=True)[1] if is_plain else _numbered(list(labels))
    return numbers if len(numbers) == schema.n_columns else numbers[schema.features]


def _numbered(labels: list[Any]) -> Indices:
    numbers: dict[Any, int] = {}
    for label in labels:
        if not isinstance(label, str | int | float | np.number | np.bool_) or label != label:
            raise ParameterError(f"{_WANTED}. A label is a string or a number, but one is {label!r:.80}.")
        numbers.setdefault(label, len(numbers))
    return np.array([numbers[label] for label in labels], np.intp)
