"""A frame that needs only NumPy, so that an array can be discretised with no frame library installed."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastlogit._frames.frame import Coded, Frame, Kind, Numbers


class BinnedArray:
    """Named columns of numbers or labels. Index it to pick rows; ``numpy.asarray`` gives the labels."""

    ndim = 2

    def __init__(self, columns: dict[Any, Coded | NDArray[np.floating]], n_rows: int) -> None:
        self._columns = columns
        self.shape = (n_rows, len(columns))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        rows, *rest = key if isinstance(key, tuple) else (key,)
        if isinstance(rows, int | np.integer):
            return np.asarray(self[[rows]])[0, *rest]
        picked = {name: ArrayFrame.take(column, rows) for name, column in self._columns.items()}
        subset = BinnedArray(picked, len(np.broadcast_to(0, len(self))[rows]))
        return subset if all(index is Ellipsis for index in rest) else np.asarray(subset)[:, *rest]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        # Labels, not codes: another estimator would silently take codes for quantities.
        cells = np.empty(self.shape, object)
        for position, column in enumerate(self._columns.values()):
            cells[:, position] = (
                np.array([*column.values, None], object)[column.codes] if isinstance(column, Coded) else column
            )
        return cells if dtype is None else cells.astype(dtype)

    def __repr__(self) -> str:
        return f"BinnedArray of {len(self)} rows, columns {list(self._columns)}, starting\n{np.asarray(self[:5])}"


class ArrayFrame(Frame):
    def __init__(self, native: BinnedArray) -> None:
        super().__init__(native, list(native._columns), len(native))
        self._columns = list(native._columns.values())

    def column(self, position: int) -> Any:
        return self._columns[position]

    def kind(self, position: int) -> Kind:
        return Kind.CATEGORY if isinstance(self.column(position), Coded) else Kind.NUMBER

    def rows(self, are_numbers: bool) -> list[Any]:
        columns = (
            [None if code < 0 else column.values[code] for code in column.codes.tolist()]
            if isinstance(column, Coded)
            else column.tolist()
            for column in self._columns
        )
        return list(zip(*columns, strict=True))

    @staticmethod
    def take(native: Any, rows: NDArray[np.intp]) -> Any:
        return Coded(native.codes[rows], native.values) if isinstance(native, Coded) else native[rows]

    def copied(self) -> BinnedArray:
        return self.native  # which owns its columns

    def has_category_dtype(self, position: int) -> bool:
        return isinstance(self.column(position), Coded)

    def _numbers(self, position: int) -> Numbers:
        column = self.column(position)
        return self._numbers_from_levels(position) if isinstance(column, Coded) else Numbers(column)

    def _factorize(self, position: int) -> Coded:
        column = self.column(position)
        if isinstance(column, Coded):
            return column
        values, codes = np.unique(column, return_inverse=True)
        return Coded(codes, values.tolist())

    def _declared_order(self, position: int) -> list[Any] | None:
        column = self.column(position)
        return column.values if isinstance(column, Coded) else None

    @staticmethod
    def assemble(columns: dict[str, Any], source: Frame) -> BinnedArray:
        owned = {name: column if isinstance(column, Coded) else column.copy() for name, column in columns.items()}
        return BinnedArray(owned, source.n_rows)
