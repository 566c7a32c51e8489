"""Levels as plain Python values: how they are compared, ordered, named and saved."""

from __future__ import annotations

import enum
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

Level = Any  # str, bytes, bool, int, float, Decimal, date, datetime, time or timedelta; None is the missing level

MISSING_LABEL = "<missing>"
_ALWAYS_PLAIN = frozenset({str, bytes, bool, int, type(None), date, datetime, time, timedelta})
_MICROSECOND = timedelta(microseconds=1)

# For each type that JSON cannot hold: its tag, and how to write it as text and read it back.
_CODECS: dict[type, tuple[str, Callable[[Any], str], Callable[[str], Level]]] = {
    float: ("float", repr, float),
    bytes: ("bytes", bytes.hex, bytes.fromhex),
    Decimal: ("decimal", str, Decimal),
    date: ("date", date.isoformat, date.fromisoformat),
    datetime: ("datetime", datetime.isoformat, datetime.fromisoformat),
    time: ("time", time.isoformat, time.fromisoformat),
    timedelta: ("microseconds", lambda span: str(span // _MICROSECOND), lambda text: int(text) * _MICROSECOND),
}
_PARSERS = {tag: parse for tag, _, parse in _CODECS.values()}


def plain(value: Any) -> Level:
    """The level that a cell stands for, whichever library boxed it. Raises TypeError if it can be none."""
    if type(value) in _ALWAYS_PLAIN:
        return value
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, float | np.floating):
        return None if math.isnan(value) else float(value)
    if isinstance(value, Decimal):
        return None if value.is_nan() else value
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    if isinstance(value, np.generic) and not isinstance(value, np.complexfloating):
        return plain(value.item())
    if isinstance(value, str):
        return str(value)
    if pd := sys.modules.get("pandas"):
        if value is pd.NA or value is pd.NaT:
            return None
        if isinstance(value, pd.Timestamp):
            return value.isoformat() if value.nanosecond else value.to_pydatetime()
        if isinstance(value, pd.Timedelta):
            return value.isoformat() if value.nanoseconds else value.to_pytimedelta()
        if isinstance(value, pd.Interval | pd.Period):
            return str(value)
    raise TypeError(f"a {type(value).__name__} cannot be a level")


def plain_list(values: list[Any]) -> list[Level]:
    return values if _ALWAYS_PLAIN.issuperset(map(type, values)) else list(map(plain, values))


def sort_levels(levels: Iterable[Level]) -> tuple[Level, ...]:
    """Sort by value; types that do not compare go in groups, numbers first."""
    levels = list(levels)
    try:
        return tuple(sorted(levels))
    except TypeError:
        return tuple(sorted(levels, key=_group_then_value))


def _group_then_value(level: Level) -> tuple[str, bool, Level]:
    group = "" if isinstance(level, int | float | Decimal) else type(level).__name__
    return group, getattr(level, "tzinfo", None) is not None, level


def other_spellings(level: Level) -> Iterator[Level]:
    """What a level turns into on the way through another library or a file, where that no longer equals it."""
    if type(level) is int:
        yield str(level)  # polars has categoricals of strings only
    elif type(level) is str:
        if is_integer_text(level):
            yield int(level)
    elif type(level) is Decimal:
        yield float(level)
    elif type(level) is date:
        yield datetime.combine(level, time())
    elif type(level) is datetime and level.timetz() == time():
        yield level.date()


def is_integer_text(text: str) -> bool:
    return len(text) < 20 and text.removeprefix("-").isdecimal() and str(int(text)) == text


def family(level: Level) -> str:
    """Levels of different families are never equal."""
    if isinstance(level, int | float | Decimal):
        return "a number or boolean"
    if isinstance(level, date):
        return "a date" if getattr(level, "tzinfo", None) is None else "a date with a time zone"
    return "text" if isinstance(level, str) else f"of type {type(level).__name__}"


def label_levels(levels: Sequence[Level]) -> list[str]:
    """Distinct, readable names."""
    labels = [MISSING_LABEL if level is None else str(level) for level in levels]
    if len(set(labels)) < len(labels):  # 1 beside "1"
        return [MISSING_LABEL if level is None else repr(level) for level in levels]
    return labels


def level_to_json(level: Level) -> Any:
    if type(level) not in _CODECS or (type(level) is float and math.isfinite(level)):
        return level
    tag, write, _ = _CODECS[type(level)]
    return {tag: write(level)}


def level_from_json(item: Any) -> Level:
    """The inverse of `level_to_json`, for any level but the missing one. Raises ValueError on anything else."""
    level = None
    if isinstance(item, str | int | float):
        level = plain(item)
    elif isinstance(item, dict) and len(item) == 1:
        ((tag, text),) = item.items()
        if tag in _PARSERS and isinstance(text, str):
            try:
                level = plain(_PARSERS[tag](text))
            except ArithmeticError as error:
                raise ValueError(f"{item!r:.80} is not a level") from error
    if level is None:
        raise ValueError(f"{item!r:.80} is not a level")
    return level
