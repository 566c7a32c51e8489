"""Reading and building Arrow tables."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from fastlogit import _native
from fastlogit._frames.frame import MISSING_CODE, Coded, Frame, Kind, Numbers

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())
_PLAIN_TYPE_OF_VIEW = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


class ArrowFrame(Frame):
    """A Table or a RecordBatch."""

    def __init__(self, native: pa.Table | pa.RecordBatch) -> None:
        super().__init__(native, native.schema.names, native.num_rows)

    @classmethod
    def of_column(cls, column: pa.Array | pa.ChunkedArray, name: str = "") -> ArrowFrame:
        return cls(pa.table({name: column}))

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

    def rows(self, are_numbers: bool) -> list[Any]:
        columns = self.native.columns
        return [[column[row].as_py() for column in columns] for row in range(self.n_rows)]

    @staticmethod
    def take(native: Any, rows: NDArray[np.intp]) -> Any:
        if isinstance(native, pa.Table | pa.RecordBatch):
            return native.from_arrays([ArrowFrame.take(each, rows) for each in native.columns], native.schema.names)
        return (_decoded(native) if native.type in _PLAIN_TYPE_OF_VIEW else native).take(rows)

    def copied(self) -> pa.Table:
        return pa.table([_copied(self.column(at)) for at in range(len(self.names))], list(self.names))

    def has_category_dtype(self, position: int) -> bool:
        return types.is_dictionary(self.column(position).type)

    def values(self, position: int) -> NDArray[Any]:
        return _decoded(self.column(position)).to_numpy()  # which would give a dictionary's nulls its first value

    def arrow_text(self, position: int) -> pa.ChunkedArray | None:
        column = self.column(position)
        column = _decoded(column) if types.is_dictionary(column.type) else column
        if types.is_integer(column.type):
            return column.cast(pa.large_string())
        return column if column.type in _TEXT_TYPES else None

    def is_blank(self, position: int) -> bool:
        return self.column(position).null_count == self.n_rows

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
        if column.type in _TEXT_TYPES:
            return Coded(*_native.factorize_text(column, self.n_rows))
        try:
            if types.is_dictionary(column.type) and not _has_one_small_dictionary(column):
                column = _decoded(column)
            column = (column.cast(pa.float32()) if types.is_float16(column.type) else column).dictionary_encode()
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


def _copied(column: Any) -> Any:
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array(map(_copied, column.chunks), column.type)
    if types.is_dictionary(column.type):
        parts = map(_copied, (column.indices, column.dictionary))
        return pa.DictionaryArray.from_arrays(*parts, ordered=column.type.ordered, safe=False)
    return pa.concat_arrays([column])


def _decoded(column: Any) -> Any:
    """The same values without a dictionary, or the views that most of Arrow's functions refuse."""
    if not (types.is_dictionary(column.type) or column.type in _PLAIN_TYPE_OF_VIEW):
        return column
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array(map(_decoded, column.chunks or [pa.array([], column.type)]))
    encoded = column.dictionary_encode()
    if (values := encoded.dictionary).type in _PLAIN_TYPE_OF_VIEW:
        values = pa.array(values.to_pylist(), _PLAIN_TYPE_OF_VIEW[values.type])
    return values.take(encoded.indices)


def _has_one_small_dictionary(column: pa.ChunkedArray) -> bool:
    first, *others = (chunk.dictionary for chunk in column.chunks)
    return len(first) <= len(column) and all(first.equals(other) for other in others)
