"""From `penalty_groups` to a group number for each row of the coefficients."""

from __future__ import annotations

from collections.abc import Mapping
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
    elif isinstance(given, Mapping) or (schema.feature_names is not None and _has_names(given)):
        numbers = _by_name(dict(given), schema)
    else:
        numbers = _by_position(given, schema)
    alone = numbers.max() + 1 + np.arange(schema.n_columns + 1)
    return np.unique(np.append(np.where(is_penalised, numbers, alone[:-1]), alone[-1]), return_inverse=True)[1]


def _has_names(given: Any) -> bool:
    """Whether it is a pandas Series that is indexed by name."""
    return hasattr(given, "keys") and all(isinstance(key, str) for key in dict(given))


def _by_name(given: dict[Any, Any], schema: Schema) -> Indices:
    """What is not named is grouped by its input column."""
    coef_names, features = schema.coef_names(), schema.features.tolist()
    names = coef_names if schema.encoding is None else schema.encoding.term_names
    if unknown := given.keys() - {*coef_names, *names}:
        raise ParameterError(f"penalty_groups names {unknown.pop()!r}, which is no column of X.")
    named = dict(zip(given, (_numbered(list(given.values())) + schema.n_features).tolist(), strict=True))
    return np.array([named.get(own, named.get(names[at], at)) for own, at in zip(coef_names, features, strict=True)])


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
