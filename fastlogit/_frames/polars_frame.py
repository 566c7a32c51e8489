"""Reading and building polars frames."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from fastlogit._frames.frame import MISSING_CODE, Coded, Frame, Kind, Numbers


class PolarsFrame(Frame):
    def __init__(self, native: pl.DataFrame) -> None:
        super().__init__(native, native.columns, native.height)

    @classmethod
    def of_column(cls, column: pl.Series) -> PolarsFrame:
        return cls(column.to_frame())

    def column(self, position: int) -> pl.Series:
        return self.native.to_series(position)

    def kind(self, position: int) -> Kind:
        dtype = self.column(position).dtype
        if isinstance(dtype, pl.String | pl.Binary | pl.Categorical | pl.Enum | pl.Null):
            return Kind.CATEGORY
        if isinstance(dtype, pl.Boolean):
            return Kind.BOOLEAN
        return Kind.NUMBER if dtype.is_numeric() else Kind.OTHER

    def cells(self) -> Sequence[Sequence[Any]]:
        return list(zip(*self.native.rows(), strict=True))

    @staticmethod
    def take(native: Any, rows: NDArray[np.intp]) -> Any:
        return native[rows]

    def copied(self) -> pl.DataFrame:
        return self.native[np.arange(self.n_rows)]  # `clone` shares the buffers

    def has_category_dtype(self, position: int) -> bool:
        return isinstance(self.column(position).dtype, pl.Categorical | pl.Enum)

    def values(self, position: int) -> NDArray[Any]:
        column = self.column(position)
        if isinstance(column.dtype, pl.Int128 | pl.UInt128):  # which NumPy lacks
            narrow = column.cast(pl.Int64, strict=False)
            fits = narrow.null_count() == column.null_count()
            return narrow.to_numpy() if fits else np.array(column.to_list(), object)
        return np.asarray(column)

    def arrow_text(self, position: int) -> pl.Series | None:
        column = self.column(position)
        if isinstance(column.dtype, pl.Categorical | pl.Enum) or column.dtype.is_integer():
            return column.cast(pl.String)
        return column if isinstance(column.dtype, pl.String | pl.Binary) else None

    def is_blank(self, position: int) -> bool:
        return self.column(position).null_count() == self.n_rows

    def block(self) -> NDArray[np.floating] | None:
        dtypes = set(map(type, self.native.dtypes))
        if not dtypes or not dtypes <= {pl.Float32, pl.Float64} or any(self.native.null_count().row(0)):
            return None
        return self.native.to_numpy()

    def _numbers(self, position: int) -> Numbers:
        column = self.column(position)
        if not isinstance(column.dtype, pl.Float32 | pl.Float64):
            column = column.cast(pl.Float64)
        return Numbers(column.to_numpy(), column.has_nulls())

    def _factorize(self, position: int) -> Coded:
        column = self.column(position)
        dtype = column.dtype
        if dtype.is_nested() or isinstance(dtype, pl.Object):
            raise TypeError(f"{dtype} values cannot be levels")
        if column.null_count() == self.n_rows:
            return Coded(np.full(self.n_rows, MISSING_CODE), [])
        if isinstance(dtype, pl.String):
            # Since polars 1.32 categoricals share one pool of strings by default; keep ours out of the user's.
            pool = [pl.Categories.random()] if hasattr(pl, "Categories") else []
            column = column.cast(pl.Categorical(*pool))
        elif not isinstance(dtype, pl.Categorical | pl.Enum):
            values = column.unique().drop_nulls()
            codes = column.replace_strict(values, pl.Series(np.arange(len(values))), default=MISSING_CODE)
            return Coded(codes.to_numpy(), values.to_list())
        return _compact(column)

    def _declared_order(self, position: int) -> list[Any] | None:
        dtype = self.column(position).dtype
        return dtype.categories.to_list() if isinstance(dtype, pl.Enum) else None

    @staticmethod
    def assemble(columns: dict[str, Any], source: Frame) -> pl.DataFrame:
        def build(column: Any) -> Any:
            if isinstance(column, Coded):
                return pl.Series(column.values, dtype=pl.Enum(column.values)).gather(column.codes)
            return column

        return pl.DataFrame({name: build(column) for name, column in columns.items()})


def _compact(column: pl.Series) -> Coded:
    """Code a categorical column, whose own codes point into a pool that may be far larger than its levels."""
    pooled = column.to_physical().cast(pl.Int64).fill_null(MISSING_CODE).to_numpy()
    a_row_of = np.full(pooled.max() + 2, -1)
    a_row_of[pooled] = np.arange(len(pooled))
    used = np.flatnonzero(a_row_of[:-1] >= 0)
    lookup = np.full(len(a_row_of), MISSING_CODE)
    lookup[used] = np.arange(len(used))
    return Coded(lookup[pooled], column.gather(a_row_of[used]).to_list())
