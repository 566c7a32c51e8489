"""Reading and building pandas frames."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastlogit._frames.frame import Coded, Frame, Kind, Numbers

if TYPE_CHECKING:
    from fastlogit._frames.arrow_frame import ArrowFrame

_KIND_OF_DTYPE = {"f": Kind.NUMBER, "i": Kind.NUMBER, "u": Kind.NUMBER, "b": Kind.BOOLEAN, "S": Kind.CATEGORY}
_KIND_OF_OBJECTS = {
    **dict.fromkeys(["string", "bytes", "interval", "empty"], Kind.CATEGORY),
    **dict.fromkeys(["integer", "floating", "mixed-integer-float", "decimal"], Kind.NUMBER),
    "boolean": Kind.BOOLEAN,
}
_NUMBER_TYPES = (int, float, Decimal, np.integer, np.floating, np.bool_)


class PandasFrame(Frame):
    def __init__(self, native: pd.DataFrame) -> None:
        super().__init__(native, native.columns.tolist(), len(native))
        self._columns: dict[int, pd.Series] = {}  # picking one costs more than reading a few rows

    @classmethod
    def of_column(cls, column: Any) -> PandasFrame:
        return cls(column.to_frame() if isinstance(column, pd.Series) else pd.DataFrame({0: column}))

    def column(self, position: int) -> pd.Series:
        if position not in self._columns:
            self._columns[position] = self.native.iloc[:, position]
        return self._columns[position]

    def kind(self, position: int) -> Kind:
        column = self.column(position)
        if isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype | pd.IntervalDtype):
            return Kind.CATEGORY
        if isinstance(column.dtype, pd.ArrowDtype):
            return _as_arrow(column).kind(0)
        if column.dtype.kind != "O":
            return _KIND_OF_DTYPE.get(column.dtype.kind, Kind.OTHER)
        if kind := _KIND_OF_OBJECTS.get(pd.api.types.infer_dtype(column, skipna=True)):
            return kind
        types = _types_in(column)
        if all(issubclass(cls, str) for cls in types):
            return Kind.CATEGORY
        real = all(issubclass(cls, _NUMBER_TYPES) for cls in types) and np.timedelta64 not in types  # an np.integer
        return Kind.NUMBER if real else Kind.OTHER

    def _arrays(self) -> Iterator[Any]:
        # Boxing each column in a Series would cost more than all the rest of a one-row prediction.
        unboxed = getattr(self.native, "_iter_column_arrays", None)
        return unboxed() if unboxed else (column.array for _, column in self.native.items())

    def cells(self) -> list[list[Any]]:
        rows = range(self.n_rows)
        return [each.tolist() if type(each) is np.ndarray else [each[row] for row in rows] for each in self._arrays()]

    @staticmethod
    def take(native: Any, rows: NDArray[np.intp]) -> Any:
        if isinstance(native, pd.Series) and isinstance(native.dtype, pd.ArrowDtype):
            arrow = _as_arrow(native)
            picked = pd.arrays.ArrowExtensionArray(arrow.take(arrow.column(0), rows))
            return pd.Series(picked, native.index[rows], name=native.name)
        if isinstance(native, pd.DataFrame) and any(isinstance(dtype, pd.ArrowDtype) for dtype in native.dtypes):
            return pd.concat([PandasFrame.take(column, rows) for _, column in native.items()], axis=1)
        return native.take(rows)

    def copied(self) -> pd.DataFrame:
        copy = self.native.copy()
        for at, dtype in enumerate(copy.dtypes):
            if isinstance(dtype, pd.ArrowDtype):  # which pandas takes to be immutable
                copy.isetitem(at, pd.arrays.ArrowExtensionArray(_as_arrow(self.column(at)).copied().column(0)))
        return copy

    def has_category_dtype(self, position: int) -> bool:
        column = self.column(position)
        if isinstance(column.dtype, pd.ArrowDtype):
            return _as_arrow(column).has_category_dtype(0)
        return isinstance(column.dtype, pd.CategoricalDtype)

    def values(self, position: int) -> NDArray[Any]:
        column = self.column(position)
        if isinstance(column.dtype, pd.ArrowDtype) and self.kind(position) is Kind.CATEGORY:
            return _as_arrow(column).values(0)
        return np.asarray(column)

    def arrow_text(self, position: int) -> Any:
        column = self.column(position)
        return _as_arrow(column).arrow_text(0) if isinstance(column.array, pd.arrays.ArrowExtensionArray) else None

    def is_blank(self, position: int) -> bool:
        column = self.column(position)
        return not self.n_rows or bool(pd.isna(column.iloc[0]) and column.isna().all())

    def sparse_columns(self) -> dict[int, Numbers]:
        found = {
            at: Numbers(array.sp_values, rows=array.sp_index.to_int_index().indices)
            for at, array in enumerate(self._arrays())
            if isinstance(array, pd.arrays.SparseArray) and array.sp_values.dtype.kind in "fiub"
            if array.fill_value is not pd.NA and array.fill_value == 0
        }
        return found if self.n_rows and 2 * len(found) >= len(self.names) else {}

    def block(self) -> NDArray[np.floating] | None:
        dtypes = self.native.dtypes.tolist()
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes):
            return None
        return self.native.to_numpy(np.float32 if set(dtypes) == {np.dtype(np.float32)} else np.float64)

    def _numbers(self, position: int) -> Numbers:
        column = self.column(position)
        if isinstance(column.dtype, pd.ArrowDtype):
            return _as_arrow(column).numbers(0)
        if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
            return Numbers(column.to_numpy())
        single = getattr(column.dtype, "numpy_dtype", None) == np.float32
        return Numbers(column.to_numpy(np.float32 if single else np.float64, na_value=np.nan), has_nulls=True)

    def _factorize(self, position: int) -> Coded:
        column = self.column(position)
        if isinstance(column.dtype, pd.ArrowDtype):
            return _as_arrow(column).coded(0)
        if isinstance(column.dtype, pd.CategoricalDtype) and len(column.dtype.categories) <= self.n_rows:
            return Coded(column.array.codes, _to_list(column.dtype.categories))
        codes, values = column.factorize()
        is_boxed = column.dtype == object and pd.api.types.infer_dtype(values) != "string"
        if is_boxed and {np.timedelta64} < _types_in(column):
            raise TypeError("older NumPy takes a timedelta64 for the integer that it equals")
        return Coded(codes, _to_list(values))

    def _declared_order(self, position: int) -> list[Any] | None:
        column = self.column(position)
        if isinstance(column.dtype, pd.ArrowDtype):
            return _as_arrow(column).declared_order(0)
        if isinstance(column.dtype, pd.CategoricalDtype):
            return _to_list(column.dtype.categories)
        return None

    def describe_dtype(self, position: int) -> str:
        column = self.column(position)
        if column.dtype != object:
            return super().describe_dtype(position)
        types = f"objects of type {' and '.join(sorted(cls.__name__ for cls in _types_in(column)))}"
        texts = ((row, cell) for row, cell in enumerate(column) if isinstance(cell, str))
        return next((f"{types} (such as {cell!r:.80} in row {row})" for row, cell in texts), types)

    @staticmethod
    def assemble(columns: dict[str, Any], source: Frame) -> pd.DataFrame:
        def build(column: Any) -> Any:
            if isinstance(column, Coded):
                return pd.Categorical.from_codes(column.codes, column.values, ordered=True)
            return column.reset_index(drop=True) if isinstance(column, pd.Series) else column

        frame = pd.DataFrame({name: build(column) for name, column in columns.items()})
        if isinstance(source, PandasFrame):
            frame.index = source.native.index
        return frame


def _to_list(values: pd.Index) -> list[Any]:
    return values.astype(object).tolist()  # Arrow-backed strings are ten times slower to iterate


def _types_in(column: pd.Series) -> set[type]:
    return set(map(type, column.dropna()))


def _as_arrow(column: pd.Series) -> ArrowFrame:
    import pyarrow as pa

    from fastlogit._frames.arrow_frame import ArrowFrame

    return ArrowFrame.of_column(pa.array(column.array), str(column.name))
