"""CSV files and their kin, through DuckDB, which finds the separator, the header's line and the columns' types."""

from __future__ import annotations

import csv
import glob
import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastlogit import _threads
from fastlogit._files.chunk import Chunk, Origin, Request, extra, opened, rows_per_batch, whole_if_possible

SAMPLE_ROWS = 2048
BUFFER_BYTES = 1 << 21  # just over the longest line that DuckDB takes
MOST_THREADS = 2  # one parses, and the caller's makes Arrow tables; more would each need buffers
READING_BYTES, COLUMN_BYTES = 1 << 25, 1 << 18  # DuckDB keeps what it has read, up to a limit that these set
_SETTINGS = {"temp_directory": "", "autoinstall_known_extensions": False}
# No guess may drop a row as a comment, or round a late 1.5 in a column of whole numbers.
_FIXED = """header = true, quote = '"', escape = '"', comment = '', compression = $compression"""
_SNIFF = f"""SELECT Delimiter, SkipRows, Columns FROM sniff_csv($path, {_FIXED}, sample_size = {SAMPLE_ROWS},
    auto_type_candidates = ['BOOLEAN', 'DOUBLE', 'VARCHAR'], ignore_errors = $lenient, buffer_size = {BUFFER_BYTES})"""
_ADVICE = " Check the name, that the file is UTF-8, and that no title or second header row stands above the data."


@dataclass(frozen=True)
class Layout:
    separator: str
    skip: int  # lines above the header
    types: dict[str, str]


def chunks(paths: list[str], request: Request) -> Iterator[Chunk]:
    duckdb, pa = extra("duckdb"), extra("pyarrow")
    types = {name: "VARCHAR" if kind is str else "DOUBLE" for name, kind in request.types.items()}
    if request.weight is not None:
        types[request.weight] = "DOUBLE"
    with duckdb.connect(config=_SETTINGS | {"threads": min(_threads.thread_count(), MOST_THREADS)}) as database:
        for path in filter(os.path.getsize, paths):
            try:
                database.execute("RESET memory_limit")
                layout = _layout(database, path, request, types)
                database.execute(f"SET memory_limit = '{READING_BYTES + COLUMN_BYTES * len(layout.types)}B'")
                features, done = request.features(path, list(layout.types), _ADVICE), 0
                names, place = request.names(features), partial(_place, path, layout)
                rows = _rows(database, path, layout, names)
                for batch in rows.to_arrow_reader(rows_per_batch(len(names))):
                    origin = Origin(path, done + np.arange(len(batch)), place)
                    chunk = _without_empty_rows(pa.Table.from_batches([batch]), features, request, origin)
                    yield replace(chunk, y=whole_if_possible(chunk.y))
                    done += len(batch)
                types = layout.types | types if done else types  # the first file with rows decides for all
            except (duckdb.Error, OSError, pa.ArrowException) as error:
                if isinstance(error, MemoryError) or "Out of Memory Error" in str(error):  # as Arrow passes it on
                    raise MemoryError(_worded(path, str(error))) from error
                raise ValueError(_worded(path, str(error))) from error


def _file(path: str) -> dict[str, str]:
    return {
        "path": glob.escape(os.path.abspath(path)),
        "compression": "gzip" if path.lower().endswith(".gz") else "none",
    }


def _sniffed(database: Any, path: str, given: dict[str, str], lenient: bool) -> Layout:
    [(separator, skip, columns)] = database.execute(_SNIFF, _file(path) | {"lenient": lenient}).fetchall()
    return Layout(separator, skip, {each["name"]: given.get(each["name"], each["type"]) for each in columns})


def _layout(database: Any, path: str, request: Request, given: dict[str, str]) -> Layout:
    # A row of the wrong length hides the true layout from a strict look. Reading with that layout then names the row.
    layout = None
    with suppress(extra("duckdb").InvalidInputException):
        layout = _sniffed(database, path, given, lenient=False)
    if layout is None or request.target not in layout.types:
        layout = _sniffed(database, path, given, lenient=True)
    # To DuckDB "yes" and "f" are booleans too, but they are text in a data frame that the model will get.
    if doubtful := [name for name, kind in layout.types.items() if kind == "BOOLEAN" and name not in given]:
        as_text = replace(layout, types=dict.fromkeys(layout.types, "VARCHAR"))
        sample = _rows(database, path, as_text, doubtful).limit(SAMPLE_ROWS).fetchall()
        for name, cells in zip(doubtful, zip(*sample, strict=True), strict=False):
            if not {cell.lower() for cell in cells if cell} <= {"true", "false"}:
                layout.types[name] = "VARCHAR"
    return layout


def _rows(database: Any, path: str, layout: Layout, names: list[str]) -> Any:
    options = {"delimiter": layout.separator, "skiprows": layout.skip, "columns": layout.types}
    file = _file(path)
    whole = database.read_csv(
        file["path"],
        **options,
        header=True,
        quotechar='"',
        escapechar='"',
        compression=file["compression"],
        auto_detect=False,
        hive_partitioning=False,
        buffer_size=BUFFER_BYTES,
    )
    return whole.project(", ".join('"{}"'.format(name.replace('"', '""')) for name in names))


def _without_empty_rows(table: Any, features: list[str], request: Request, origin: Origin) -> Chunk:
    """A spreadsheet writes them as separators alone."""
    if all(column.null_count for column in table.columns):
        rows = np.flatnonzero(np.any([column.is_valid().to_numpy() for column in table.columns], axis=0))
        table, origin = table.take(rows), replace(origin, records=origin.records[rows])
    return Chunk.of_table(table, features, request, origin)


def _place(path: str, layout: Layout, record: int) -> str:
    """Rows and lines differ by blank lines, and by line breaks in quotes."""
    with opened(path, "rt", encoding="utf-8", errors="replace", newline="") as file:
        reader = csv.reader(itertools.islice(file, layout.skip, None), delimiter=layout.separator)
        try:
            next(itertools.islice(filter(None, reader), record + 1, None))
        except (csv.Error, StopIteration):
            return f"row {record}"
        return f"line {layout.skip + reader.line_num}"


def _worded(path: str, message: str) -> str:
    """DuckDB's message, without its advice on options that are not the user's to set."""
    message = " ".join(re.split(r"\n\s*(?:Possible|Column \S.* is being|The search space)", message)[0].split())
    if len(message) > 500:  # the cause follows the line that it quotes
        message = f"{message[:200]} … {message[-250:]}"
    if not (found := re.search(r"CSV Error on Line: (\d+) (.*)", message)):
        advice = " Check that it is UTF-8, that its lines all end alike, and that its quotes are closed."
        return f"{path!r} cannot be read as CSV: {message.rstrip('.')}.{advice * ('Memory' not in message)}"
    advice = " If the column is text, say so with columns={name: str, ...}." if "to 'DOUBLE'" in message else ""
    return f"In {path!r}, line {found[1]}: {found[2].rstrip('.')}.{advice}"
