"""CSV files and their kin. DuckDB finds the separator and cuts the lines into cells, and `cells` gives those types."""

from __future__ import annotations

import csv
import glob
import itertools
import os
import re
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from fastlogit import _threads
from fastlogit._files.cells import Typing, tidied
from fastlogit._files.chunk import Chunk, Origin, Request, compression_of, opened, rows_per_batch, spelt_as

HEAD_BYTES = 1 << 16  # in which the header must start
BUFFER_BYTES = 1 << 21  # just over the longest line that DuckDB takes
MOST_THREADS = 2  # one parses, and the caller's makes Arrow tables; more would each need buffers
READING_BYTES, COLUMN_BYTES = 1 << 25, 1 << 18  # DuckDB keeps what it has read, up to a limit that these set
_SETTINGS: dict[str, Any] = {"temp_directory": "", "autoinstall_known_extensions": False}
_SNIFF = """SELECT Delimiter, Escape FROM sniff_csv(?, header = false, comment = '', all_varchar = true,
    buffer_size = ?, quote = ?, ignore_errors = ?)"""
_UNNAMED = re.compile(r"(Unnamed: \d+)?")  # the second is what pandas makes of the first


@dataclass(frozen=True)
class Layout:
    separator: str
    escape: str
    skip: int  # the records above the data
    names: list[str]
    has_rows: bool


def chunks(paths: list[str], request: Request) -> Iterator[Chunk]:
    typing = Typing(request)
    for chunk in (found := _one_pass(paths, request, typing)):
        if None in typing.kinds.values():  # read on until each column has shown a value, and then start again
            any(None not in typing.kinds.values() for _ in found)
            typing.kinds = {name: kind or str for name, kind in typing.kinds.items()}
            found.close()
            yield from _one_pass(paths, request, typing)
        else:
            yield chunk


def _one_pass(paths: list[str], request: Request, typing: Typing) -> Generator[Chunk]:
    threads = min(_threads.thread_count(), MOST_THREADS)
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=_SETTINGS | {"threads": threads}) as database:
        for path in paths:
            try:
                yield from _chunks(database, path, os.path.join(folder, "plain.csv"), request, typing)
            except (duckdb.Error, pa.ArrowException, csv.Error, OSError) as error:
                if isinstance(error, MemoryError) or "Out of Memory Error" in str(error):  # as Arrow passes it on
                    raise MemoryError(_worded(path, str(error))) from error
                raise ValueError(_worded(path, str(error))) from error


def _chunks(database: Any, path: str, copy: str, request: Request, typing: Typing) -> Iterator[Chunk]:
    database.execute("RESET memory_limit")
    if not (layout := _layout(database, path, copy, request)):
        return
    database.execute(f"SET memory_limit = '{READING_BYTES + COLUMN_BYTES * len(layout.names)}B'")
    known, keys = [*request.names(list(request.columns or ())), *typing.kinds], request.keys(path)
    header = spelt_as(known, layout.names)
    features = request.features(
        path, [name for name in dict.fromkeys([*header, *keys]) if not _UNNAMED.fullmatch(name)]
    )
    names, done = [name for name in request.names(features) if name in header], 0
    keys = {name: keys[name] for name in request.names(features) if name not in header}
    if repeated := [name for name in names if header.count(name) > 1]:
        raise ValueError(f"{path!r} has several columns called {repeated[0]!r}.")
    # Columns without a name are the row labels of pandas and R if they come first. Others may only be empty.
    unnamed = [at for at, name in enumerate(header) if request.columns is None and _UNNAMED.fullmatch(name)]
    unnamed = [at for n_before, at in enumerate(unnamed) if at > n_before]
    typing.start_file(layout.separator)
    for batch in _batches(database, path, copy, layout, [*map(header.index, names), *unnamed]):
        origin = Origin(path, done + np.arange(len(batch)), partial(_place, path, layout))
        for at, cells in zip(unnamed, batch.columns[len(names) :], strict=True):
            if rows := np.flatnonzero(tidied(cells, typing.marks).is_valid()).tolist():
                raise ValueError(f"In {origin(rows[0])}: column {at + 1} has a value, but no name in the header.")
        columns = {name: pa.repeat(pa.scalar(text, pa.string()), len(batch)) for name, text in keys.items()}
        yield typing.chunk(columns | dict(zip(names, batch.columns, strict=False)), features, origin)
        done += len(batch)
    if layout.has_rows and not done:
        raise ValueError(f"{path!r} cannot be read as CSV: a quote in or above its header does not end its cell.")
    if compression_of(path) == ".gz":  # DuckDB leaves the checksum unchecked
        with opened(path) as file:
            while file.read(BUFFER_BYTES):
                pass


def _layout(database: Any, path: str, copy: str, request: Request) -> Layout | None:
    """The header is the first row that names the target. None for a file of no rows."""
    with opened(path, "rt", encoding="utf-8-sig") as file:
        head = file.readlines(HEAD_BYTES) + list(itertools.islice(file, 4))
    if not (lines := [line for line in head if line.strip()]):
        return None
    _write_plainly(lines, copy)
    first = [lines[0].strip()]
    # A row of the wrong length, or a stray quote, hides the true separator from a strict look.
    for look in ('"', False), ('"', True), ("", True):
        with suppress(duckdb.InvalidInputException):
            [(separator, escape)] = database.execute(_SNIFF, [glob.escape(copy), BUFFER_BYTES, *look]).fetchall()
            if separator == "," and lines[-1].count(";") + 1 == len(request.header or ()):
                separator = ";"  # without a header, decimal commas can be just as many
            escape = escape if escape == "\\" else '"'
            rows = [[cell.strip() for cell in row] for row in _records(head, separator, escape)]
            if found := _header(rows, request, request.target in request.keys(path)):
                skip, names = found
                width = next((len(row) for row in rows[skip:] if any(row)), 0)
                names = names[:width] if width and not any(names[width:]) else names
                return Layout(separator, escape, skip, names, width > 0)
            first = max(rows[:20], key=len)
    if request.header:
        raise ValueError(f"{path!r} has rows such as {first!r:.200}, but names has {len(request.header)} columns.")
    raise ValueError(
        f"{path!r} has no column {request.target!r}: its columns seem to be {first!r:.300}. Cells must be parted by "
        "commas, semicolons, tabs or bars. If the file has no header, give names=."
    )


def _header(rows: list[list[str]], request: Request, is_target_elsewhere: bool) -> tuple[int, list[str]] | None:
    """The number of rows above the data, and the columns' names."""
    for at, row in enumerate(rows):
        if request.header is None:
            if is_target_elsewhere or (len(row) > 1 and request.target in spelt_as([str(request.target)], row)):
                return at + 1, row
        elif any(row[1:]) or (any(row) and len(row) == len(request.header)):  # so it is no title
            is_as_wide = len(row) >= len(request.header) and not any(row[len(request.header) :])
            return (at + (spelt_as(request.header, row) == request.header), request.header) if is_as_wide else None
    return None


def _batches(database: Any, path: str, copy: str, layout: Layout, columns: list[int]) -> Iterator[Any]:
    """Only DuckDB's strict mode notices a lost quote or a cell too many, but it also refuses mixed line ends, lines of
    spaces, and Spark's escapes if the head showed none. Reading then goes on from a plain copy.
    """
    attempts = [(path, layout.escape)] * (compression_of(path) in ("", ".gz")) + [(copy, layout.escape), (copy, "\\")]
    done, errors = 0, []
    for source, escape in dict.fromkeys(attempts):
        if (source, escape) == (copy, layout.escape):
            with opened(path, "rt", encoding="utf-8-sig") as lines:
                _write_plainly(lines, copy)
        rows = database.read_csv(
            glob.escape(os.path.abspath(source)),
            delimiter=layout.separator,
            skiprows=layout.skip,
            columns={f"c{at}": "VARCHAR" for at in range(len(layout.names))},
            na_values=["", " "],
            header=False,
            quotechar='"',
            escapechar=escape,
            compression="gzip" if compression_of(source) else "none",
            auto_detect=False,
            hive_partitioning=False,
            buffer_size=BUFFER_BYTES,
        ).project(", ".join(f"c{at}" for at in columns))
        try:
            n_read = 0
            for batch in rows.to_arrow_reader(rows_per_batch(len(columns))):
                if (n_read := n_read + len(batch)) > done:
                    yield batch[len(batch) - (n_read - done) :]
                    done = n_read
            return
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if not re.search(r"invalid state|unterminated quote|Original Line:\s*\nExpected", str(error)):
                raise
            errors += [error] * (source == copy)
    raise errors[0]


def _write_plainly(lines: Iterable[str], path: str) -> None:
    """With one kind of line end, and lines of spaces left empty."""
    with open(path, "w", encoding="utf-8", newline="") as file:
        file.writelines("\n" if line.isspace() else line for line in lines)


def _records(lines: Iterable[str], separator: str, escape: str) -> Any:
    return csv.reader(lines, delimiter=separator, escapechar=escape.strip('"') or None, skipinitialspace=True)


def _place(path: str, layout: Layout, record: int) -> str:
    """Rows and lines differ by blank lines, and by line breaks in quotes."""
    with opened(path, "rt", encoding="utf-8", errors="replace") as file:
        reader = _records(file, layout.separator, layout.escape)
        rows = (row for row in itertools.islice(reader, layout.skip, None) if len(row) > 1)
        try:
            next(itertools.islice(rows, record, None))
        except (csv.Error, StopIteration):
            return f"row {record}"
        return f"line {reader.line_num}"


def _worded(path: str, message: str) -> str:
    """DuckDB's message, without its advice on options that are not the user's to set."""
    message = " ".join(re.split(r"\n\s*(?:Possible|Column \S.* is being|The search space)", message)[0].split())
    if len(message) > 500:  # the cause follows the line that it quotes
        message = f"{message[:200]} … {message[-250:]}"
    if found := re.search(r"CSV Error on Line: (\d+) (.*)", message):
        return f"In {path!r}, line {found[1]}: {found[2].rstrip('.')}."
    return f"{path!r} cannot be read as CSV: {message.rstrip('.')}."
