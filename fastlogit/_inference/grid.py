"""The settings and the subgroups that margins are asked for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastlogit._errors import ParameterError
from fastlogit._frames.detect import open_column, open_frame
from fastlogit._frames.levels import plain, sort_levels
from fastlogit._inference import rows
from fastlogit._inference.groupings import Grouping, renumbered
from fastlogit._inference.report import listed
from fastlogit._inference.sample import Sample
from fastlogit._inference.variables import Variables
from fastlogit._types import Indices


class Axis(NamedTuple):
    """One axis of a table of estimates."""

    names: list[str]
    points: list[tuple[Any, ...]]  # a value for each name


def values_of(variables: Variables, name: Any, given: Any) -> list[Any]:
    """What a variable is to be set to, checked."""
    if not isinstance(name, str) or name not in variables.uses:
        raise ValueError(f"{name!r:.80} is not a variable of the model, which has {listed(list(variables.uses))}.")
    values, levels = [plain(each) for each in ([given] if np.ndim(given) == 0 else given)], variables.levels(name)
    if not values:
        raise ValueError(f"There is no value to set {name!r} to.")
    for value in values:
        if levels is not None and value not in levels:
            raise ValueError(f"{name!r} has no level {value!r:.80}; it has {levels!r:.200}.")
        if variables.is_number(name) and not (isinstance(value, Real) and math.isfinite(value)):
            raise ValueError(f"{name!r} is a number, and cannot be set to {value!r:.80}.")
    return values


def settings(variables: Variables, at: Any, most: int) -> Axis:
    if not isinstance(at, Mapping | None):
        raise ParameterError(f"at must map variables to their values, as in {{'age': [40, 60]}}; got {at!r:.80}.")
    values = {name: values_of(variables, name, given) for name, given in (at or {}).items()}
    if (size := math.prod(map(len, values.values()))) > most:
        raise ValueError(f"at makes a grid of {size:,} points, and the limit for this model is {most:,}.")
    return Axis(list(values), list(product(*values.values())))


def subgroups(sample: Sample, variables: Variables, by: Any) -> tuple[Axis, Indices | None]:
    """The combinations that rows with weight have, in order, and each row's."""
    keys = [] if by is None else list(by) if _are_keys(by, sample, variables) else [by]
    if not keys:
        return Axis([], [()]), None
    weighs, groups, points = rows.weights_of(variables.design) > 0, np.zeros(1, np.intp), [()]
    for values, codes in (_coded(sample, variables, key) for key in keys):
        if (is_missing := (codes < 0) & weighs).any():
            raise ValueError(f"by has a missing value in row {sample.positions[is_missing.argmax()]}.")
        cells = groups * len(values) + codes
        used, groups = renumbered(cells if weighs.all() else np.where(weighs, cells, cells[weighs.argmax()]))
        points = [(*points[cell // len(values)], values[cell % len(values)]) for cell in used.tolist()]
    names = [key if isinstance(key, str) else str(getattr(key, "name", None) or "by") for key in keys]
    return Axis(names, points), groups


def _are_keys(by: Any, sample: Sample, variables: Variables) -> bool:
    """Whether it lists names or columns, and not a label for each row."""
    if not isinstance(by, list | tuple) or not all(hasattr(each, "__len__") for each in by):
        return False
    is_by_row = len(by) in (sample.n_given, sample.design.n_rows)
    return not is_by_row or all(not isinstance(each, str) or each in variables.uses for each in by)


def _coded(sample: Sample, variables: Variables, key: Any) -> tuple[list[Any], Indices]:
    """The distinct values in their order, and each fitted row's, or -1 where it is missing."""
    if isinstance(given := key, str):
        if key in variables.uses:
            values, codes = variables.coded(key)
            return values.tolist(), codes
        source = sample.request.formula_rows
        if source is None or key not in (frame := open_frame(source.data)).names:
            raise ValueError(f"by={key!r:.80} is no column of the model's data. Pass the values themselves.")
        key = frame.column(frame.names.index(key))
    elif not hasattr(key, "__len__") or isinstance(key, Mapping) or len(getattr(key, "shape", [0])) != 1:
        raise ParameterError(f"by must be a column's name, a list of those, or a label for each row; got {key!r:.80}.")
    grouping, column = Grouping.of("by", key), open_column(key)
    levels = (column and column.declared_order(0)) or list(sort_levels(grouping.labels))
    place_of = {level: place for place, level in enumerate(levels)}
    codes = np.array([*(place_of[label] for label in grouping.labels), -1], np.intp)[grouping.codes]
    return levels, codes[sample.rows_among("by", given, len(codes))]
