"""Parquet files, through Arrow."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastlogit._files.chunk import Chunk, Origin, Request, extra, opened, rows_per_batch


def chunks(paths: list[str], request: Request) -> Iterator[Chunk]:
    pa, parquet = extra("pyarrow"), extra("pyarrow.parquet")
    for path in paths:
        try:
            # Without these options, Arrow would hold whole row groups.
            with opened(path) as raw, parquet.ParquetFile(raw, buffer_size=1 << 16, pre_buffer=False) as file:
                index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
                names = [name for name in file.schema_arrow.names if name not in index or request.columns is not None]
                features, done = request.features(path, names), 0
                names = request.names(features)
                for batch in file.iter_batches(rows_per_batch(len(names)), columns=names, use_threads=False):
                    table = pa.Table.from_batches([batch])
                    for name, kind in request.types.items():
                        column = table[name].cast(pa.string() if kind is str else pa.float64())
                        table = table.set_column(table.schema.get_field_index(name), name, column)
                    yield Chunk.of_table(table, features, request, Origin(path, done + np.arange(len(table)), _place))
                    done += len(table)
        except (pa.ArrowException, OSError, EOFError) as error:
            if isinstance(error, MemoryError | PermissionError | FileNotFoundError):
                raise
            raise ValueError(f"{path!r} cannot be read as Parquet: {error}") from error


def _place(record: int) -> str:
    return f"row {record}"
