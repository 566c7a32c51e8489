"""A table's columns as a formula sees them: plain pandas ones, whatever their library and dtype.

formulaic alone would take nullable text for numbers and boxed numbers for levels, multiply small integers until they
wrap round, and take a level that no row has for the reference.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from itertools import compress
from numbers import Number
from typing import Any

import numpy as np

from fastlogit._frames.frame import Frame, Kind

_CATEGORY_CALL = re.compile(r"C\(`?([^`,()]+)`?[,)]")


def column_of(expr: str, table: Any) -> str | None:
    """The column that a factor is, bare or in C()."""
    name = call[1] if (call := _CATEGORY_CALL.match(expr)) else expr
    return name if name in table.columns else None


def mentioned_kinds(frame: Frame, text: str) -> dict[str, Kind]:
    """The kind of each column whose name occurs in `text`."""
    return {
        name: frame.kind(at)
        for at, name in enumerate(frame.names)
        if isinstance(name, str) and name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)
    }


def plain_table(frame: Frame, kinds: Mapping[str, Kind], like: Any = None, types: Any = None) -> Any:
    """Those of `kinds` that the frame has, each read as that kind.

    New rows come with the fit's plain table `like`, for the order of levels, and their `level_types`.
    """
    import pandas as pd  # which formulaic brings

    columns = {}
    for at, name in enumerate(frame.names):
        if not isinstance(name, str) or name not in kinds:
            continue
        if kinds[name] is Kind.CATEGORY:
            codes, values = frame.coded(at)
            if types:
                _check_types(name, values, codes, types[name])
            order = frame.declared_order(at) if like is None else getattr(like[name].dtype, "categories", None)
            if order is None:
                column: Any = np.array([*values, None], object)[codes]
            else:
                used = [value for value in compress(values, np.bincount(codes + 1)[1:]) if value is not None]
                known = set(used if like is None else order)
                places = {
                    level: at for at, level in enumerate(dict.fromkeys([*filter(known.__contains__, order), *used]))
                }
                codes = np.array([places.get(value, -1) for value in [*values, None]])[codes]
                column = pd.Categorical.from_codes(codes, list(places), ordered=True)
        elif kinds[name] is Kind.OTHER:  # such as dates, of which an expression may make numbers
            column = frame.column(at).array if isinstance(frame.native, pd.DataFrame) else frame.values(at)
        elif (column := frame.values(at)).dtype.kind in "iub":
            column = column.astype(np.int64) if column.dtype.kind != "b" and column.itemsize < 8 else column
        else:
            column = frame.numbers(at).values.astype(np.float64)
        is_number = kinds[name] in (Kind.NUMBER, Kind.BOOLEAN)
        if like is not None and is_number and (column.dtype == bool) != (like[name].dtype == bool):
            column = _as_number_or_flag(name, column)
        columns[name] = column
    # The caller's own series may join in an expression, and align by the index.
    return pd.DataFrame(columns, frame.native.index if isinstance(frame.native, pd.DataFrame) else range(frame.n_rows))


def level_types(table: Any, kinds: Mapping[str, Kind]) -> dict[str, set[str]]:
    return {name: set(map(_type_of, levels_in(table[name]))) for name, kind in kinds.items() if kind is Kind.CATEGORY}


def levels_in(column: Any) -> Any:
    """A plain table's categories all occur."""
    return column.dtype.categories if column.dtype.name == "category" else column.dropna().unique()


def _type_of(level: Any) -> str:
    if isinstance(level, bool | np.bool_):
        return "booleans"
    return "text" if isinstance(level, str) else "numbers" if isinstance(level, Number) else "other values"


def _check_types(name: str, values: list[Any], codes: np.ndarray, types: set[str]) -> None:
    """An expression such as code == "03" would be false for 3, without a word."""
    is_other = np.array([value is not None and _type_of(value) not in types for value in [*values, None]])[codes]
    if is_other.any():
        row, held = is_other.argmax(), " and ".join(sorted(types))
        raise ValueError(f"Column {name!r} held {held} in the fit, but row {row} holds {values[codes[row]]!r:.80}.")


def _as_number_or_flag(name: str, column: Any) -> Any:
    """~ and + mean other things for booleans."""
    if column.dtype == bool:
        return column.astype(np.int64)
    if (is_other := (column != 0) & (column != 1) & (column == column)).any():
        raise ValueError(f"Column {name!r} was boolean in the fit, but row {is_other.argmax()} holds another number.")
    return column if (column != column).any() else column.astype(bool)
