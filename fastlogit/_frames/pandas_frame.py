"""Reading and building pandas frames."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastlogit._frames.frame import Coded, Frame, Kind, Numbers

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

    def column(self, position: int) -> pd.Series:
        return self.native.iloc[:, position]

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

    def cells(self) -> list[list[Any]]:
        # Boxing each column in a Series would cost more than all the rest of a one-row prediction.
        unboxed = getattr(self.native, "_iter_column_arrays", None)
        arrays = unboxed() if unboxed else (column.array for _, column in self.native.items())
        rows = range(self.n_rows)
        return [array.tolist() if type(array) is np.ndarray else [array[row] for row in rows] for array in arrays]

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
        return f"objects of type {' and '.join(sorted(cls.__name__ for cls in _types_in(column)))}"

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


def _as_arrow(column: pd.Series) -> Frame:
    import pyarrow as pa

    from fastlogit._frames.arrow_frame import ArrowFrame

    return ArrowFrame(pa.table({str(column.name): pa.array(column.array)}))
