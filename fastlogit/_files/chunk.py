"""What every format's reader takes and yields."""

from __future__ import annotations

import importlib
import os
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import numpy as np

from fastlogit._inputs.vectors import as_array
from fastlogit._types import Indices

MOST_ROWS, MOST_CELLS = 1 << 15, 1 << 20  # of a batch
_DECOMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}


@dataclass(frozen=True)
class Request:
    """The arguments of `read_batches` that say what to read."""

    target: str | None
    columns: Any
    weight: str | None = None
    types: dict[str, Any] = field(default_factory=dict)  # those that were declared
    header: list[str] | None = None
    na_values: tuple[str, ...] = ()
    root: str = ""  # the folder that holds all that was asked for

    def keys(self, path: str) -> dict[str, str | None]:
        """The columns that a partitioned folder keeps in its subfolders' names."""
        pairs = [part.split("=", 1) for part in Path(os.path.relpath(path, self.root)).parent.parts if "=" in part]
        return {unquote(name): None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text) for name, text in pairs}

    def features(self, path: str, names: Sequence[str]) -> list[str]:
        """The columns of X, of a file with these names."""
        others = [self.target] + ([] if self.weight is None else [self.weight])
        features = [name for name in names if name not in others] if self.columns is None else list(self.columns)
        if absent := [name for name in [*others, *features] if name not in names]:
            raise ValueError(f"{path!r} has no column {absent[0]!r}: its columns are {list(names)!r:.300}.")
        if not features:
            raise ValueError(f"{path!r} has no column to learn from.")
        return features

    def names(self, features: list[str]) -> list[Any]:
        """All that must be read."""
        return list(dict.fromkeys([*features, self.target] + ([] if self.weight is None else [self.weight])))


@dataclass(frozen=True)
class Origin:
    """Says where a batch's row is in its file. Only an error asks, so the answer may take a while."""

    path: str
    records: Indices  # for each row, the number that `place` takes
    place: Callable[[int], str]

    def __call__(self, row: int | None) -> str:
        if row is None or row >= len(self.records):
            return repr(self.path)
        return f"{self.path!r}, {self.place(int(self.records[row]))}"


@dataclass(frozen=True)
class Chunk:
    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    origin: Origin

    @classmethod
    def of_table(cls, table: Any, features: list[str], request: Request, origin: Origin) -> Chunk:
        weights = None if request.weight is None else as_array("weight", table[request.weight])
        return cls(table.select(features), as_array("y", table[request.target]), weights, origin)

    def rows(self, rows: Indices) -> Chunk:
        X = self.X.take(rows) if hasattr(self.X, "schema") else self.X[rows]
        weights = None if self.weights is None else self.weights[rows]
        return Chunk(X, self.y[rows], weights, replace(self.origin, records=self.origin.records[rows]))


def rows_per_batch(n_columns: int) -> int:
    return min(MOST_ROWS, MOST_CELLS // n_columns + 1)


def whole_if_possible(labels: np.ndarray) -> np.ndarray:
    """Text does not tell 1 from 1.0, and a label is more often the first."""
    is_whole = labels.dtype.kind == "f" and (np.abs(labels) < 2**53).all() and not (labels % 1).any()
    return labels.astype(np.int64) if is_whole else labels


def spelt_as(known: Iterable[str], names: Sequence[str]) -> list[str]:
    """A file's names, with each that differs from a known one only in case, or Unicode form, as that one."""
    absent = {_folded(name): name for name in known if name not in names}
    return [absent.get(_folded(name), name) for name in names]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def compression_of(path: str) -> str:
    return suffix if (suffix := Path(path).suffix.lower()) in _DECOMPRESSORS else ""


@contextmanager
def opened(path: str, mode: str = "rb", **options: Any) -> Iterator[IO[Any]]:
    """Decompressed, if its name says so. The modules are imported late, as a Python may be built without them."""
    module = importlib.import_module(_DECOMPRESSORS.get(compression_of(path), "io"))
    with module.open(path, mode, **options) as file:
        try:
            yield file
        except UnicodeDecodeError as error:
            raise ValueError(f"{path!r} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
        except (OSError, EOFError, zlib.error, getattr(module, "LZMAError", EOFError)) as error:
            raise ValueError(f"{path!r} cannot be read to its end: {error}") from error
