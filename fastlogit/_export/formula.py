"""What a model and its Discretizer compute from the raw columns: a sum of slopes and of looked-up values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from fastlogit._errors import warn
from fastlogit._frames.bins import Bins, Categories, Groups, uncross
from fastlogit._frames.levels import Level
from fastlogit._frames.names import all_strings
from fastlogit._frames.plan import Plan, column_labels
from fastlogit._model import FittedModel
from fastlogit._types import Floats


@dataclass(frozen=True)
class Intervals:
    """A column of numbers, with the codes that `bins` gives."""

    column: int
    bins: Bins

    @property
    def n_codes(self) -> int:
        return len(self.bins.labels)


@dataclass(frozen=True)
class Levels:
    """A column of text, numbers or booleans, with a code for each value."""

    column: int
    code_of: dict[Level, int]
    missing: int
    unseen: int  # the highest code

    @property
    def n_codes(self) -> int:
        return self.unseen + 1

    @cached_property
    def members(self) -> dict[int, list[Level]]:
        """The levels that have each code."""
        members: dict[int, list[Level]] = {}
        for level, code in self.code_of.items():
            members.setdefault(code, []).append(level)
        return members

    @cached_property
    def is_text(self) -> bool:
        return all(isinstance(level, str) for level in self.code_of)


Factor = Intervals | Levels


@dataclass(frozen=True)
class Lookup:
    """A term of the margins that depends on the codes of one column, or of several crossed ones."""

    factors: tuple[Factor, ...]
    cells: list[tuple[int, ...]]  # a code of each factor; any other combination adds nothing
    values: Floats  # cells x margins


@dataclass(frozen=True)
class Slopes:
    columns: list[int]
    values: Floats  # columns x margins
    if_missing: dict[int, Floats]  # by column, what a missing number adds; without an entry, it has no prediction


@dataclass(frozen=True)
class Formula:
    names: list[str]  # of the input columns
    has_names: bool  # or else they are x0, x1, ...
    intercept: Floats
    slopes: Slopes
    lookups: list[Lookup]
    classes: list[Any]
    one_versus_rest: bool = False
    refuses_unseen: bool = False
    scale: tuple[float, float] | None = None  # a card's points: for a term of 0, and lost for each unit of a term
    is_multilabel: bool = False  # whether each margin has a sigmoid of its own


def formula_of(model: FittedModel, plan: Plan | None = None) -> Formula:
    """Raises ValueError if the model cannot be exported."""
    if model.schema.hashing is not None:
        raise ValueError(
            "A model with hash_bits cannot be exported: it keeps no levels, only their hashes, which neither SQL nor "
            "ONNX can compute. Fit it without hash_bits."
        )
    rows, intercept = model.coef_rows()
    if len(rows) != (1 if len(model.classes) == 2 and not model.is_multilabel else len(model.classes)):
        raise ValueError(f"coef_ has {len(rows)} rows, which does not fit {len(model.classes)} classes.")
    if not (np.isfinite(rows).all() and np.isfinite(intercept).all()):
        raise ValueError("The coefficients contain NaN or infinity.")
    encoding = model.schema.encoding
    own_names = tuple(range(model.schema.n_given)) if encoding is None else encoding.column_names
    levels: Sequence[Any] = (None,) * len(own_names) if encoding is None else encoding.levels
    if plan is None:
        plan = Plan(own_names if all_strings(own_names) else tuple(range(len(own_names))), {}, {}, [], False)
    elif not _follows(own_names, levels, plan):
        raise ValueError("The estimator was not fitted on the columns that the Discretizer before it makes.")
    names = column_labels(plan.names)

    numeric, slopes, lookups, start = [], [], [], 0
    for at, own_levels in enumerate(levels):
        if own_levels is None:
            numeric.append(at)
            slopes.append(start)
        elif own_levels:
            lookups.append(_lookup(plan, at, own_levels, rows[:, start : start + len(own_levels)].T))
        start += 1 if own_levels is None else len(own_levels)
    for lookup in lookups:
        for factor in lookup.factors:
            if isinstance(factor, Levels):
                _check_levels(names[factor.column], list(factor.code_of))
    refuses_unseen = model.parameters.get("handle_unknown") == "error"
    if_missing = {}
    if (indicated := model.schema.indicated) is not None:
        indicators, nothing = dict(zip(indicated, rows.T[model.schema.n_given :], strict=True)), np.zeros(len(rows))
        fills = model.schema.fill_values
        if_missing = {
            at: indicators.get(slope, nothing) + rows[:, slope] * fills[slope]
            for at, slope in zip(numeric, slopes, strict=True)
            if slope in indicators or not refuses_unseen
        }
    if model.has_offset:
        warn("The model was fitted with an offset, but its export takes none: it predicts as with an offset of 0.")
    return Formula(
        names,
        all_strings(plan.names),
        intercept,
        Slopes(numeric, rows.T[slopes], if_missing),
        lookups,
        model.classes.tolist(),
        model.one_versus_rest,
        refuses_unseen,
        is_multilabel=model.is_multilabel,
    )


def _follows(names: tuple[Any, ...], levels: Sequence[Any], plan: Plan) -> bool:
    made = [*plan.bins, *range(len(plan.names), len(names))]
    return list(names) == plan.output_names() and all(levels[at] is not None for at in made)


def _lookup(plan: Plan, output: int, levels: Sequence[Level], values: Floats) -> Lookup:
    """The term of the Discretizer's column `output`, which has a row of `values` for each of `levels`."""
    if output < len(plan.names) and output not in plan.bins:
        known = {level: code for code, level in enumerate(levels)}
        missing = known.pop(None, len(levels))
        return Lookup((Levels(output, known, missing, len(levels)),), [(code,) for code in range(len(levels))], values)
    columns = (output,) if output in plan.bins else plan.crosses[output - len(plan.names)]
    coders = [plan.bins[at] if at in plan.bins else plan.categories[at] for at in columns]
    codes_by_label = [{label: code for code, label in enumerate(coder.labels)} for coder in coders]
    cells = [uncross(str(level), codes_by_label) for level in levels]
    found = [cell is not None for cell in cells]  # a level that the Discretizer cannot make is never looked up
    return Lookup(tuple(map(_factor, columns, coders)), [cell for cell in cells if cell is not None], values[found])


def _factor(column: int, coder: Bins | Groups | Categories) -> Factor:
    if isinstance(coder, Bins):
        return Intervals(column, coder)
    levels, unseen = coder.column.levels or (), len(coder.labels) - 1
    codes = coder.group_of[:-1].tolist() if isinstance(coder, Groups) else range(len(levels))
    known = dict(zip(levels, codes, strict=True))
    missing = known.pop(None, unseen)
    return Levels(column, known, missing, unseen)


def _check_levels(name: str, levels: list[Level]) -> None:
    types = set(map(type, levels))
    if types <= {str} or types == {bool} or (types <= {int, float, Decimal} and all(map(math.isfinite, levels))):
        return
    raise ValueError(
        f"Column {name!r} has levels of type {' and '.join(sorted(cls.__name__ for cls in types))}, but an export can "
        "match only those that are all strings, all booleans or all finite numbers. Fit on the column as strings."
    )
