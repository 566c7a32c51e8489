"""What an encoding knows about one column."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlogit import _native
from fastlogit._cached import cached_property
from fastlogit._frames.frame import Coded, Frame
from fastlogit._frames.levels import (
    Level,
    family,
    is_integer_text,
    level_from_json,
    level_to_json,
    other_spellings,
    sort_levels,
)


@dataclass(frozen=True)
class Column:
    levels: tuple[Level, ...] | None = None  # None for a numeric column
    order: tuple[Level, ...] | None = None  # every declared level, seen or not, unless their order is the sorted one
    # A column that has shown no value yet gives way when merged; this is then the levels that it would have.
    blank: tuple[None, ...] | None = None

    @classmethod
    def of_numbers(cls, values: NDArray[Any]) -> Column:
        if not len(values):
            return cls(blank=())
        return cls(blank=(None,)) if math.isnan(values.item(0)) and np.isnan(values).all() else NUMERIC_COLUMN

    @classmethod
    def of_levels(cls, seen: Iterable[Level], order: Sequence[Level] | None) -> Column:
        values = dict.fromkeys(seen)
        missing = (None,) if None in values else ()
        values.pop(None, None)
        if not values:
            return cls(missing, blank=missing)
        if order is None or tuple(order) == sort_levels(order):
            return cls(sort_levels(values) + missing)
        return cls(tuple(level for level in order if level in values) + missing, tuple(order))

    @classmethod
    def merge(cls, name: Hashable, parts: Sequence[Column]) -> Column:
        decided = [part for part in parts if part.blank is None]
        if not decided:  # an empty part gives way to an all-null one, and numbers to categories
            return max(parts, key=lambda part: (bool(part.blank), part.levels is not None))
        if all(part.levels is None for part in decided):
            return NUMERIC_COLUMN
        if any(part.levels is None for part in decided):
            raise changed_kind(name)
        orders = {part.order for part in decided}
        seen = [level for part in parts for level in part.levels or part.blank or ()]
        seen.sort(key=lambda level: type(level) is not int)  # of 1 and 1.0, keep the same one whichever came first
        return cls.of_levels(seen, orders.pop() if len(orders) == 1 else None)

    @cached_property
    def code_of(self) -> dict[Level, int]:
        levels = self.levels or ()
        codes = {spelling: code for code, level in enumerate(levels) for spelling in other_spellings(level)}
        return codes | {level: code for code, level in enumerate(levels)}

    @cached_property
    def _families(self) -> tuple[set[str], set[str]]:
        """Those of the levels, and those in which every level has a spelling."""
        levels = [level for level in self.levels or () if level is not None]
        own, spellings = set(map(family, levels)), [{*map(family, other_spellings(level))} for level in levels]
        return own, set.intersection(*spellings) if spellings else set()

    def check_types(self, name: Hashable, values: Iterable[Level]) -> None:
        """Refuse a value that is no level because of its type, such as 3 for "03", or True for "True"."""
        for value in values:
            if value is None or value in self.code_of:
                continue
            own, spelled = self._families
            is_spelled = family(value) in spelled and (not isinstance(value, str) or is_integer_text(value))
            if own and family(value) not in own and not is_spelled:
                level = (self.levels or ())[0]
                raise ValueError(
                    f"Column {name!r} holds {value!r:.80}, which is {family(value)}, but in fit it held levels such as "
                    f"{level!r:.80}, which is {family(level)}. Give it the type that it had in fit."
                )

    def write_codes(self, name: Hashable, coded: Coded, out: NDArray[np.int32]) -> None:
        """Each row's position among the levels, or NO_ENTRY."""
        if _native.translate(coded.codes, coded.values, self.code_of, out):
            self.check_types(name, _native.used_values(*coded))

    def __reduce__(self) -> tuple[Any, ...]:
        return Column, (self.levels, self.order, self.blank)  # without the cache

    def to_state(self, write: Callable[[Level], Any] = level_to_json) -> dict[str, Any]:
        return {
            "levels": _written(self.levels, write),
            "order": _written(self.order, write),
            "missing": None in (self.levels or self.blank or ()),
            "blank": self.blank is not None,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], read: Callable[[Any], Level] = level_from_json) -> Column:
        values, order = _read(state["levels"], read), _read(state["order"], read)
        if not (isinstance(state["missing"], bool) and isinstance(state["blank"], bool)):
            raise ValueError("a column's flags must be booleans")
        if order is not None and not set(values or ()) <= set(order):
            raise ValueError("a column has levels outside its declared order")
        if state["blank"] and values:
            raise ValueError("a blank column has levels")
        missing = (None,) if state["missing"] else ()
        return cls(None if values is None else values + missing, order, missing if state["blank"] else None)


NUMERIC_COLUMN = Column()


def changed_kind(name: Hashable) -> ValueError:
    return ValueError(
        f"Column {name!r} is numeric in one part of the data and categorical in another: give it one dtype."
    )


def learn_levels(frame: Frame, position: int, out: NDArray[np.int32], rows: NDArray[np.bool_] | None = None) -> Column:
    """Find the levels that a column holds in `rows`, and write every row's code to `out`."""
    codes, values = frame.coded(position)
    seen = _native.used_values(codes if rows is None else codes[rows], values)
    column = Column.of_levels(seen, frame.declared_order(position))
    _native.translate(codes, values, dict(zip(column.levels or (), itertools.count())), out)
    return column


def _written(levels: tuple[Level, ...] | None, write: Callable[[Level], Any]) -> list[Any] | None:
    return None if levels is None else [write(level) for level in levels if level is not None]


def _read(items: Any, read: Callable[[Any], Level]) -> tuple[Level, ...] | None:
    if items is None:
        return None
    if not isinstance(items, list):
        raise ValueError("levels must be a list")
    levels = tuple(map(read, items))
    if len(set(levels)) < len(levels):
        raise ValueError("a column repeats a level")
    return levels
