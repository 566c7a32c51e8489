"""The one description that every export walks: margins as sums of slopes and looked-up values of the raw columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from fastlogit._cached import cached_property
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
    fills: dict[int, float]  # by column, what stands for a missing number; without an entry, it has no prediction
    indicators: dict[int, Floats]  # what it adds beside that

    @cached_property
    def if_missing(self) -> dict[int, Floats]:
        rows = zip(self.columns, self.values, strict=True)
        return {at: self.fills[at] * row + self.indicators.get(at, 0.0) for at, row in rows if at in self.fills}


@dataclass(frozen=True)
class Formula:
    names: list[str]  # of X's columns, and then of the offset's, which have slopes of 1
    n_features: int
    has_names: bool  # or else X's are x0, x1, ...
    intercept: Floats
    slopes: Slopes
    lookups: list[Lookup]
    classes: np.ndarray
    one_versus_rest: bool
    is_multilabel: bool  # whether each margin has a sigmoid of its own
    refuses_unseen: bool
    scale: tuple[float, float] | None = None  # a card's points: for a term of 0, and lost for each unit of a term

    @property
    def factors(self) -> list[Factor]:
        return [factor for lookup in self.lookups for factor in lookup.factors]


def formula_of(model: FittedModel, plan: Plan | None = None, offset: Any = None) -> Formula:
    """Raises ValueError if the model cannot be exported."""
    schema, (rows, intercept) = model.schema, model.coef_rows()
    if schema.hashing is not None:
        raise ValueError("A model with hash_bits cannot be exported: it keeps only the hashes of its levels.")
    if len(rows) != (1 if len(model.classes) == 2 and not model.is_multilabel else len(model.classes)):
        raise ValueError(f"coef_ has {len(rows)} rows, which does not fit {len(model.classes)} classes.")
    if not (np.isfinite(rows).all() and np.isfinite(intercept).all()):
        raise ValueError("The coefficients contain NaN or infinity.")
    own_names = schema.column_names or tuple(range(schema.n_given))
    levels: Sequence[Any] = (None,) * len(own_names) if schema.encoding is None else schema.encoding.levels
    if plan is None:
        plan = Plan(own_names if all_strings(own_names) else tuple(range(len(own_names))), {}, {}, [], False)
    elif not _follows(own_names, levels, plan):
        raise ValueError("The estimator was not fitted on the columns that the Discretizer before it makes.")

    numeric, lookups, start = {}, [], 0  # for each column of numbers, that of `coef_`
    for at, own_levels in enumerate(levels):
        if own_levels is None:
            numeric[at] = start
        elif own_levels:
            lookups.append(_lookup(plan, at, own_levels, rows[:, start : start + len(own_levels)].T))
        start += 1 if own_levels is None else len(own_levels)
    refuses_unseen, fills = model.parameters.get("handle_unknown") == "error", {}
    indicated = dict(zip(schema.indicated or (), rows.T[schema.n_given :], strict=True))
    indicators = {at: indicated[own] for at, own in numeric.items() if own in indicated}
    if schema.indicated is not None:
        means = schema.fill_values.tolist()
        fills = {at: means[own] for at, own in numeric.items() if own in indicated or not refuses_unseen}
    names = column_labels(plan.names)
    offsets, constant = _offset(model, offset, names, len(rows))
    values = np.vstack([rows.T[list(numeric.values())], np.eye(len(offsets), len(rows))])
    slopes = Slopes([*numeric, *range(len(names), len(names) + len(offsets))], values, fills, indicators)
    kind = model.classes, model.one_versus_rest, model.is_multilabel, refuses_unseen
    return Formula(names + offsets, len(names), all_strings(plan.names), intercept + constant, slopes, lookups, *kind)


def _offset(model: FittedModel, offset: Any, names: list[str], n_margins: int) -> tuple[list[str], float]:
    """The offset's columns, and its constant."""
    if (offset is None and not model.has_offset) or (isinstance(offset, Real) and math.isfinite(offset)):
        return [], float(offset or 0)
    own = list(offset) if isinstance(offset, list | tuple) else [offset]
    if not (all(isinstance(name, str) for name in own) and len(own) == len(set(own) - set(names)) == n_margins):
        wanted = "the name of its column" if n_margins == 1 else f"the names of its {n_margins} columns"
        cause = "The model was fitted with an offset" if offset is None else f"Got offset={offset!r:.80}"
        raise ValueError(f"{cause}. As offset, give {wanted}, apart from X's, or 0 to export without one.")
    return own, 0.0


def _follows(names: tuple[Any, ...], levels: Sequence[Any], plan: Plan) -> bool:
    made = [*plan.bins, *range(len(plan.names), len(names))]
    return list(names) == plan.output_names() and all(levels[at] is not None for at in made)


def _lookup(plan: Plan, output: int, levels: Sequence[Level], values: Floats) -> Lookup:
    """The term of the Discretizer's column `output`, which has a row of `values` for each of `levels`."""
    if output < len(plan.names) and output not in plan.bins:
        factor = _levels(plan, output, levels, range(len(levels)), len(levels))
        return Lookup((factor,), [(code,) for code in range(len(levels))], values)
    columns = (output,) if output in plan.bins else plan.crosses[output - len(plan.names)]
    coders = [plan.bins[at] if at in plan.bins else plan.categories[at] for at in columns]
    codes_by_label = [{label: code for code, label in enumerate(coder.labels)} for coder in coders]
    cells = [uncross(str(level), codes_by_label) for level in levels]
    found = [cell is not None for cell in cells]  # a level that the Discretizer cannot make is never looked up
    factors = tuple(_factor(plan, at, coder) for at, coder in zip(columns, coders, strict=True))
    return Lookup(factors, [cell for cell in cells if cell is not None], values[found])


def _factor(plan: Plan, column: int, coder: Bins | Groups | Categories) -> Factor:
    if isinstance(coder, Bins):
        return Intervals(column, coder)
    levels = coder.column.levels or ()
    codes = coder.group_of[:-1].tolist() if isinstance(coder, Groups) else range(len(levels))
    return _levels(plan, column, levels, codes, len(coder.labels) - 1)


def _levels(plan: Plan, column: int, levels: Sequence[Level], codes: Sequence[int], unseen: int) -> Levels:
    known = dict(zip(levels, codes, strict=True))
    missing, types = known.pop(None, unseen), set(map(type, known))
    if types <= {str} or types == {bool} or (types <= {int, float, Decimal} and all(map(math.isfinite, known))):
        return Levels(column, known, missing, unseen)
    raise ValueError(
        f"Column {plan.names[column]!r} has levels of type {' and '.join(sorted(cls.__name__ for cls in types))}, but "
        "an export can match only all strings, all booleans or all finite numbers. Fit on the column as strings."
    )
