"""A table's columns as a formula sees them: plain pandas ones, whatever their library and dtype.

formulaic alone would take nullable text for numbers and boxed numbers for levels, multiply small integers until they
wrap round, and take a level that no row has for the reference.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastlogit._frames.frame import Frame, Kind


def mentioned_kinds(frame: Frame, text: str) -> dict[str, Kind]:
    """The kind of each column whose name occurs in `text`."""
    return {
        name: frame.kind(at)
        for at, name in enumerate(frame.names)
        if isinstance(name, str) and name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)
    }


def plain_table(frame: Frame, kinds: Mapping[str, Kind], like: Any = None) -> Any:
    """Those of `kinds` that the frame has, each read as that kind. Levels are ordered as in the plain table `like`."""
    import pandas as pd  # which formulaic brings

    columns = {}
    for at, name in enumerate(frame.names):
        if not isinstance(name, str) or name not in kinds:
            continue
        if kinds[name] is Kind.CATEGORY:
            codes, values = frame.coded(at)
            column: Any = np.array([*values, None], object)[codes]
            if like is None and (order := frame.declared_order(at)) is not None:
                column = pd.Categorical(column, order, ordered=True).remove_unused_categories()
            elif like is not None and isinstance(like[name].dtype, pd.CategoricalDtype):
                levels = dict.fromkeys([*like[name].dtype.categories, *column[pd.notna(column)]])
                column = pd.Categorical(column, list(levels), ordered=True)
        elif kinds[name] is Kind.OTHER:  # such as dates, of which an expression may make numbers
            column = frame.column(at).array if isinstance(frame.native, pd.DataFrame) else frame.values(at)
        elif (column := frame.values(at)).dtype.kind in "iub":
            column = column.astype(np.int64) if column.dtype.kind != "b" and column.itemsize < 8 else column
        else:
            column = frame.numbers(at).values.astype(np.float64)
        columns[name] = column
    # The caller's own series may join in an expression, and align by the index.
    return pd.DataFrame(columns, frame.native.index if isinstance(frame.native, pd.DataFrame) else range(frame.n_rows))
