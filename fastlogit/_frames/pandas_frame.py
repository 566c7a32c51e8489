"""Reading and building pandas frames."""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fastlogit import _native
from fastlogit._cached import cached_property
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
_LEVEL_DTYPES = (pd.CategoricalDtype, pd.StringDtype, pd.IntervalDtype)
_FEW_VALUES = 24  # up to here, asking for each beats pandas' fixed cost of giving all


class PandasFrame(Frame):
    def __init__(self, native: pd.DataFrame) -> None:
        super().__init__(native, _to_list(native.columns), len(native))

    @classmethod
    def of_column(cls, column: Any) -> PandasFrame:
        return cls(column.to_frame() if isinstance(column, pd.Series) else pd.DataFrame({0: column}))

    def column(self, position: int) -> pd.Series:
        return self.native.iloc[:, position]

    @cached_property
    def _arrays(self) -> list[Any]:
        """NumPy's or pandas' array for each column: to box one in a Series costs more than to read hundreds of rows."""
        if unboxed := getattr(self.native, "_iter_column_arrays", None):
            return list(unboxed())
        return [
            column.to_numpy() if _is_numpy(column.dtype, "fiubO") else column.array for _, column in self.native.items()
        ]

    def _as_arrow(self, position: int) -> ArrowFrame | None:
        array = self._arrays[position]
        return _as_arrow(array, self.names[position]) if type(array.dtype) is pd.ArrowDtype else None

    def kind(self, position: int) -> Kind:
        dtype = (array := self._arrays[position]).dtype
        if not isinstance(dtype, np.dtype):
            if isinstance(dtype, _LEVEL_DTYPES):
                return Kind.CATEGORY
            if arrow := self._as_arrow(position):
                return arrow.kind(0)
        if dtype.kind != "O":
            return _KIND_OF_DTYPE.get(dtype.kind, Kind.OTHER)
        if kind := _KIND_OF_OBJECTS.get(pd.api.types.infer_dtype(array, skipna=True)):
            return kind
        types = _types_in(self.column(position))
        if all(issubclass(cls, str) for cls in types):
            return Kind.CATEGORY
        real = all(issubclass(cls, _NUMBER_TYPES) for cls in types) and np.timedelta64 not in types  # an np.integer
        return Kind.NUMBER if real else Kind.OTHER

    def rows(self, are_numbers: bool) -> list[Any]:
        if are_numbers:
            block = self.native.to_numpy()
            return block.tolist() if block.dtype.kind in "fiubO" else []
        return [[array[row] for array in self._arrays] for row in range(self.n_rows)]

    @staticmethod
    def take(native: Any, rows: NDArray[np.intp]) -> Any:
        if isinstance(native, pd.Series) and isinstance(native.dtype, pd.ArrowDtype):
            arrow = _as_arrow(native.array, native.name)
            picked = pd.arrays.ArrowExtensionArray(arrow.take(arrow.column(0), rows))
            return pd.Series(picked, native.index[rows], name=native.name)
        if isinstance(native, pd.DataFrame) and any(isinstance(dtype, pd.ArrowDtype) for dtype in native.dtypes):
            return pd.concat([PandasFrame.take(column, rows) for _, column in native.items()], axis=1)
        return native.take(rows)

    def copied(self) -> pd.DataFrame:
        copy = self.native.copy()
        for at in range(len(self.names)):
            if arrow := self._as_arrow(at):  # which pandas takes to be immutable
                copy.isetitem(at, pd.arrays.ArrowExtensionArray(arrow.copied().column(0)))
        return copy

    def has_category_dtype(self, position: int) -> bool:
        if arrow := self._as_arrow(position):
            return arrow.has_category_dtype(0)
        return isinstance(self._arrays[position], pd.Categorical)

    def values(self, position: int) -> NDArray[Any]:
        if (arrow := self._as_arrow(position)) and arrow.kind(0) is Kind.CATEGORY:
            return arrow.values(0)
        return np.asarray(self._arrays[position])

    def arrow_text(self, position: int) -> Any:
        if arrow := self._as_arrow(position):
            return arrow.arrow_text(0)
        return _arrow_strings(self._arrays[position])

    def is_blank(self, position: int) -> bool:
        array = self._arrays[position]
        return not self.n_rows or bool(pd.isna(array[:1])[0] and pd.isna(array).all())

    def sparse_columns(self) -> dict[int, Numbers]:
        found = {
            at: Numbers(array.sp_values, rows=array.sp_index.to_int_index().indices)
            for at, array in enumerate(self._arrays)
            if type(array) is not np.ndarray and isinstance(array, pd.arrays.SparseArray)
            if array.sp_values.dtype.kind in "fiub"
            if array.fill_value is not pd.NA and array.fill_value == 0
        }
        return found if self.n_rows and 2 * len(found) >= len(self.names) else {}

    def block(self) -> NDArray[np.floating] | None:
        is_narrow = len(self.names) <= _FEW_VALUES
        dtypes = [array.dtype for array in self._arrays] if is_narrow else self.native.dtypes.tolist()
        if not all(_is_numpy(dtype, "fiub") for dtype in dtypes):
            return None
        return self.native.to_numpy(np.float32 if set(dtypes) == {np.dtype(np.float32)} else np.float64)

    def _numbers(self, position: int) -> Numbers:
        if _is_numpy((array := self._arrays[position]).dtype, "fiub"):
            return Numbers(array)
        if arrow := self._as_arrow(position):
            return arrow.numbers(0)
        single = getattr(array.dtype, "numpy_dtype", None) == np.float32
        array = self.column(position) if type(array) is np.ndarray else array
        return Numbers(array.to_numpy(np.float32 if single else np.float64, na_value=np.nan), has_nulls=True)

    def _factorize(self, position: int) -> Coded:
        if arrow := self._as_arrow(position):
            return arrow.coded(0)
        if (strings := _arrow_strings(array := self._arrays[position])) is not None:
            return Coded(*_native.factorize_text(strings, self.n_rows))
        if isinstance(array, pd.Categorical) and len(array.categories) <= self.n_rows:
            return Coded(array.codes, _to_list(array.categories))
        if type(array.dtype) is not pd.StringDtype and not _is_numpy(array.dtype, "O"):
            codes, distinct = self.column(position).factorize()
            return Coded(codes, _to_list(distinct))
        codes, values = _native.factorize_objects(np.asarray(array).tolist(), pd.NA)
        if {str} != set(map(type, values)) and {np.timedelta64} < _types_in(self.column(position)):
            raise TypeError("older NumPy takes a timedelta64 for the integer that it equals")
        return Coded(codes, values)

    def _declared_order(self, position: int) -> list[Any] | None:
        if arrow := self._as_arrow(position):
            return arrow.declared_order(0)
        return _to_list(array.categories) if isinstance(array := self._arrays[position], pd.Categorical) else None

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


def _is_numpy(dtype: Any, kinds: str) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in kinds


def _arrow_strings(array: Any) -> Any:
    is_arrow = type(array.dtype) is pd.StringDtype and array.dtype.storage != "python"
    return array.__arrow_array__() if is_arrow else None


def _to_list(values: pd.Index) -> list[Any]:
    if len(values) < _FEW_VALUES and type(values) is pd.Index and (strings := _arrow_strings(values.array)) is not None:
        return strings.to_pylist()
    return np.asarray(values, object).tolist()  # Arrow-backed strings are ten times slower to iterate


def _types_in(column: pd.Series) -> set[type]:
    return set(map(type, column.dropna()))


def _as_arrow(array: Any, name: Any) -> ArrowFrame:
    import pyarrow as pa

    from fastlogit._frames.arrow_frame import ArrowFrame

    return ArrowFrame.of_column(pa.array(array), str(name))
