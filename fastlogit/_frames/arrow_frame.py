"""Reading and building Arrow tables."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from fastlogit._frames.frame import MISSING_CODE, Coded, Frame, Kind, Numbers

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


class ArrowFrame(Frame):
    """A Table or a RecordBatch."""

    def __init__(self, native: pa.Table | pa.RecordBatch) -> None:
        super().__init__(native, native.schema.names, native.num_rows)

    def column(self, position: int) -> pa.ChunkedArray:
        column = self.native.column(position)
        return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])

    def kind(self, position: int) -> Kind:
        dtype = self.native.column(position).type
        if types.is_floating(dtype) or types.is_integer(dtype) or types.is_decimal(dtype):
            return Kind.NUMBER
        if types.is_dictionary(dtype) or types.is_null(dtype) or types.is_fixed_size_binary(dtype):
            return Kind.CATEGORY
        if types.is_boolean(dtype):
            return Kind.BOOLEAN
        return Kind.CATEGORY if dtype in _TEXT_TYPES else Kind.OTHER

    def cells(self) -> list[list[Any]]:
        rows = range(self.n_rows)
        return [[column[row].as_py() for row in rows] for column in self.native.columns]

    def _numbers(self, position: int) -> Numbers:
        column = self.column(position)
        if types.is_decimal(column.type):
            column = column.cast(pa.string()).cast(pa.float64())  # the direct cast is not correctly rounded
        elif types.is_boolean(column.type):
            column = column.cast(pa.uint8())
        return Numbers(column.to_numpy(), column.null_count > 0)

    def _factorize(self, position: int) -> Coded:
        column = self.column(position)
        if column.null_count == self.n_rows:
            return Coded(np.full(self.n_rows, MISSING_CODE), [])
        try:
            if types.is_dictionary(column.type) and not _has_one_small_dictionary(column):
                column = pa.chunked_array([chunk.dictionary_decode() for chunk in column.chunks])
            column = column.dictionary_encode()
        except pa.ArrowNotImplementedError as error:
            raise TypeError(f"{column.type} values cannot be levels") from error
        codes = pa.chunked_array([chunk.indices for chunk in column.chunks]).cast(pa.int64())
        return Coded(codes.fill_null(MISSING_CODE).to_numpy(), column.chunks[-1].dictionary.to_pylist())

    def _declared_order(self, position: int) -> list[Any] | None:
        column = self.column(position)
        if not (types.is_dictionary(column.type) and column.type.ordered and column.num_chunks):
            return None  # an unordered dictionary lists its values as they happened to appear
        return pa.chunked_array([chunk.dictionary for chunk in column.chunks]).unique().to_pylist()

    def describe_dtype(self, position: int) -> str:
        return f"type {self.column(position).type}"

    @staticmethod
    def assemble(columns: dict[str, Any], source: Frame) -> pa.Table | pa.RecordBatch:
        def build(column: Any) -> Any:
            if isinstance(column, Coded):
                labels = pa.array(column.values, pa.string())
                return pa.DictionaryArray.from_arrays(column.codes.astype(np.int32), labels, ordered=True)
            in_batch = isinstance(source.native, pa.RecordBatch) and isinstance(column, pa.ChunkedArray)
            return column.combine_chunks() if in_batch else column

        return type(source.native).from_pydict({name: build(column) for name, column in columns.items()})


def _has_one_small_dictionary(column: pa.ChunkedArray) -> bool:
    first, *others = (chunk.dictionary for chunk in column.chunks)
    return len(first) <= len(column) and all(first.equals(other) for other in others)
