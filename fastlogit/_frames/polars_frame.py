"""Reading and building polars frames."""

from __future__ import annotations

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fastlogit import _native
from fastlogit._cached import cached_property
from fastlogit._frames.frame import MISSING_CODE, Coded, Frame, Kind, Numbers

_FLOATS, _TEXTS, _DECLARED = {pl.Float32, pl.Float64}, {pl.String, pl.Binary}, {pl.Categorical, pl.Enum}
_KINDS = {pl.Boolean: Kind.BOOLEAN} | dict.fromkeys([*_TEXTS, *_DECLARED, pl.Null], Kind.CATEGORY)


class PolarsFrame(Frame):
    def __init__(self, native: pl.DataFrame) -> None:
        super().__init__(native, native.columns, native.height)

    @classmethod
    def of_column(cls, column: pl.Series) -> PolarsFrame:
        return cls(column.to_frame())

    def column(self, position: int) -> pl.Series:
        return self.native.to_series(position)

    @cached_property
    def _dtypes(self) -> list[Any]:
        return self.native.dtypes

    def kind(self, position: int) -> Kind:
        dtype = self._dtypes[position]
        return _KINDS.get(type(dtype)) or (Kind.NUMBER if dtype.is_numeric() else Kind.OTHER)

    def rows(self, are_numbers: bool) -> list[Any]:
        return self.native.rows()

    @staticmethod
    def take(native: Any, rows: NDArray[np.intp]) -> Any:
        return native[rows]

    def copied(self) -> pl.DataFrame:
        return self.native[np.arange(self.n_rows)]  # `clone` shares the buffers

    def has_category_dtype(self, position: int) -> bool:
        return type(self._dtypes[position]) in _DECLARED

    def values(self, position: int) -> NDArray[Any]:
        column = self.column(position)
        if isinstance(column.dtype, pl.Int128 | pl.UInt128):  # which NumPy lacks
            narrow = column.cast(pl.Int64, strict=False)
            fits = narrow.null_count() == column.null_count()
            return narrow.to_numpy() if fits else np.array(column.to_list(), object)
        return np.asarray(column)

    def arrow_text(self, position: int) -> pl.Series | None:
        column, dtype = self.column(position), self._dtypes[position]
        if type(dtype) in _TEXTS:
            return column
        return column.cast(pl.String) if type(dtype) in _DECLARED or dtype.is_integer() else None

    def is_blank(self, position: int) -> bool:
        return self.column(position).null_count() == self.n_rows

    def block(self) -> NDArray[np.floating] | None:
        if not (self.names and _FLOATS.issuperset(map(type, self._dtypes))):
            return None
        return None if any(map(pl.Series.has_nulls, self.native.get_columns())) else self.native.to_numpy()

    def _numbers(self, position: int) -> Numbers:
        column = self.column(position)
        if type(self._dtypes[position]) not in _FLOATS:
            column = column.cast(pl.Float64)
        return Numbers(column.to_numpy(), column.has_nulls())

    def _factorize(self, position: int) -> Coded:
        column, dtype = self.column(position), self._dtypes[position]
        if type(dtype) in _TEXTS or type(dtype) in _DECLARED:
            return Coded(*_native.factorize_text(self.arrow_text(position), self.n_rows))
        if dtype.is_nested() or isinstance(dtype, pl.Object):
            raise TypeError(f"{dtype} values cannot be levels")
        if column.null_count() == self.n_rows:
            return Coded(np.full(self.n_rows, MISSING_CODE), [])
        values = column.unique().drop_nulls()
        codes = column.replace_strict(values, pl.Series(np.arange(len(values))), default=MISSING_CODE)
        return Coded(codes.to_numpy(), values.to_list())

    def _declared_order(self, position: int) -> list[Any] | None:
        dtype = self._dtypes[position]
        return dtype.categories.to_list() if type(dtype) is pl.Enum else None

    @staticmethod
    def assemble(columns: dict[str, Any], source: Frame) -> pl.DataFrame:
        def build(column: Any) -> Any:
            if isinstance(column, Coded):
                return pl.Series([*column.values, None], dtype=pl.Enum(column.values)).gather(column.codes)
            return column

        return pl.DataFrame({name: build(column) for name, column in columns.items()})
