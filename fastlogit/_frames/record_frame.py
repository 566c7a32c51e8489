"""A dict as one row, and a list of dicts as several."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fastlogit import _native
from fastlogit._frames.array_frame import ArrayFrame, BinnedArray
from fastlogit._frames.frame import Coded, Kind
from fastlogit._frames.levels import family, plain_list
from fastlogit._frames.names import Names, name_problems

_REALS = (int, float, np.int64, np.float32, np.bool_)


def is_records(X: Any) -> bool:
    row = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(row, Mapping) and not hasattr(row, "shape")  # as one of SciPy's sparse formats has


class RecordFrame(ArrayFrame):
    """The columns `names`, which must be the keys of each record, in any order. Each takes its kind from its cells."""

    def __init__(self, X: Any, names: Names) -> None:
        self.records: Sequence[Any] = [X] if isinstance(X, Mapping) else X
        expected = set(names)
        for row, record in enumerate(self.records):
            if not isinstance(record, Mapping):
                raise TypeError(f"X is a list of dicts, but row {row} is a {type(record).__name__}.")
            if record.keys() != expected:
                problems = name_problems(names, tuple(record))
                raise ValueError(f"The keys of row {row} should match the names of the columns in fit.\n{problems}")
        super().__init__(BinnedArray({name: self._read(name) for name in names}, len(self.records)))

    def _read(self, name: Any) -> Any:
        cells = [record[name] for record in self.records]
        types = set(map(type, cells))
        if types - {type(None)} and all(issubclass(cls, _REALS) for cls in types - {type(None)}):
            with suppress(OverflowError):  # which is worded where the column is read
                return np.array(cells, np.int64 if types <= {int, np.int64} else np.float64)
        try:
            codes, values = _native.factorize_objects(cells)
            values = plain_list(values)
        except TypeError:
            row = next(row for row, cell in enumerate(cells) if not _is_value(cell))
            raise ValueError(
                f"Column {name!r} holds a {type(cells[row]).__name__} in row {row}, which is not supported. A dict is "
                "one row, with a number, boolean, string or None for each column, and a list of dicts is several."
            ) from None
        return Coded(codes, values)

    def kind(self, position: int) -> Kind:
        families = self._families(position)
        if families == {family(0)}:
            return Kind.NUMBER
        return Kind.CATEGORY if len(families) < 2 else Kind.OTHER

    def _families(self, position: int) -> set[str]:
        column = self.column(position)
        values = column.values if isinstance(column, Coded) else [] if self.is_blank(position) else [0]
        return {family(value) for value in values if value is not None}

    def is_blank(self, position: int) -> bool:
        column = self.column(position)
        return all(value is None for value in column.values) if isinstance(column, Coded) else np.isnan(column).all()

    def describe_dtype(self, position: int) -> str:
        return " and ".join(f"a cell that is {each}" for each in sorted(self._families(position)))


def _is_value(cell: Any) -> bool:
    try:
        return plain_list([cell]) is not None and hash(cell) is not None
    except TypeError:
        return False
