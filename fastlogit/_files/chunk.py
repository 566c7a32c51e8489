"""What every format's reader takes and yields."""

from __future__ import annotations

import gzip
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from fastlogit._inputs.vectors import as_array
from fastlogit._types import Indices

MOST_ROWS, MOST_CELLS = 1 << 15, 1 << 20  # of a batch


@dataclass(frozen=True)
class Request:
    """The arguments of `read_batches` that say what to read."""

    target: str | None
    columns: Any
    weight: str | None

    def features(self, path: str, names: Sequence[str], advice: str = "") -> list[str]:
        """The columns of X, of a file with these names."""
        others = [self.target] + ([] if self.weight is None else [self.weight])
        features = [name for name in names if name not in others] if self.columns is None else list(self.columns)
        if absent := [name for name in [*others, *features] if name not in names]:
            raise ValueError(f"{path!r} has no column {absent[0]!r}: its columns are {list(names)!r:.300}.{advice}")
        if not features:
            raise ValueError(f"{path!r} has no column to learn from.")
        return features

    def names(self, features: list[str]) -> list[Any]:
        """All that must be read."""
        return list(dict.fromkeys([*features, self.target] + ([] if self.weight is None else [self.weight])))

    @property
    def types(self) -> dict[str, type]:
        return {name: kind for name, kind in self.columns.items() if kind} if isinstance(self.columns, Mapping) else {}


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


def opened(path: str, mode: str = "rb", **options: Any) -> IO[Any]:
    opener: Any = gzip.open if path.lower().endswith(".gz") else open
    return opener(path, mode, **options)


def extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f"Reading this format needs {error.name}: pip install 'fastlogit[files]'.") from error
