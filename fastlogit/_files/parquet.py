"""Parquet files, through Arrow."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from fastlogit._files.cells import cast_if_possible
from fastlogit._files.chunk import Chunk, Origin, Request, opened, rows_per_batch, spelt_as, whole_if_possible


def chunks(paths: list[str], request: Request) -> Iterator[Chunk]:
    names, types = request.names(list(request.columns or ())), dict(request.types)
    for path, keys in zip(paths, _partition_keys(paths, request), strict=True):
        with _opened(path) as file:
            index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
            stored = [name for name in file.schema_arrow.names if name not in index or name in names]
            stored_as = dict(zip(spelt_as(names, stored), stored, strict=True))
            features, done = request.features(path, list(stored_as | keys)), 0
            names = request.names(features)
            for name, own in stored_as.items():
                if name in names and name not in types and pa.types.is_null(file.schema_arrow.field(own).type):
                    types[name] = _kind_elsewhere(paths, name)
            logical = {column.path: column.logical_type.type for column in file.schema}
            wanted = {name: stored_as[name] for name in names if name in stored_as}
            for batch in file.iter_batches(rows_per_batch(len(names)), columns=[*wanted.values()], use_threads=False):
                columns = {name: pa.repeat(value, len(batch)) for name, value in keys.items()}
                columns |= {name: _plain(batch[own], logical.get(own)) for name, own in wanted.items()}
                table = pa.table({name: _declared(columns[name], types.get(name)) for name in names})
                yield Chunk.of_table(table, features, request, Origin(path, done + np.arange(len(table)), _place))
                done += len(table)


def _partition_keys(paths: list[str], request: Request) -> list[dict[str, Any]]:
    """Each file's, in one type for all files."""
    found, columns = list(map(request.keys, paths)), {}
    for name in {name for keys in found for name in keys}:
        texts = pa.array([keys.get(name) for keys in found], pa.string())
        columns[name] = texts if request.types.get(name) is str else cast_if_possible(texts)
        if name == request.target and columns[name].type == pa.float64():
            columns[name] = pa.array(whole_if_possible(columns[name].to_numpy(zero_copy_only=False)))
    return [{name: columns[name][at] for name in keys} for at, keys in enumerate(found)]


def _kind_elsewhere(paths: list[str], name: str) -> type | None:
    """float if a column of nothing but nulls has numbers in the first file that gives it a type."""
    for path in paths:
        with _opened(path) as file:
            schema = file.schema_arrow
        if name in schema.names and not pa.types.is_null(kind := schema.field(name).type):
            checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
            return float if any(check(kind) for check in checks) else None
    return None


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    with open(path, "rb") as file:
        is_plain = file.read(4) == b"PAR1"  # as pandas' a.parquet.gz is, whose compression lies inside
    with open(path, "rb") if is_plain else opened(path) as raw:
        try:  # without these options, Arrow would hold whole row groups
            yield parquet.ParquetFile(raw, buffer_size=1 << 16, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError):
                raise
            raise ValueError(f"{path!r} cannot be read as Parquet: {error}") from error


def _plain(column: Any, logical_type: str | None) -> Any:
    """Arrow gives these as bytes, or as types of their own."""
    column = getattr(column, "storage", column)
    if logical_type == "UUID":
        return pa.array([each and str(UUID(bytes=each)) for each in column.to_pylist()], pa.string())
    return column.cast(pa.string()) if logical_type in ("ENUM", "JSON") else column


def _declared(column: Any, kind: type | None) -> Any:
    if kind is None:
        return column
    return column.cast(pa.string()).dictionary_encode() if kind is str else column.cast(pa.float64(), safe=False)


def _place(record: int) -> str:
    return f"row {record}"
