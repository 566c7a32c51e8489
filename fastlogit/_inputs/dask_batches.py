"""Pairs each partition of a Dask array or data frame with its rows of y, the weights and the offset."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse as sp

from fastlogit._designs.dask_parts import DaskParts, Partition, collection
from fastlogit._inputs.batch import Batch
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.vectors import check_length


def dask_batches(X: Any, **vectors: Any) -> DaskParts:
    """Parts that are each a `Batch`, of which `vectors` are the other fields. They may be in memory, or in Dask."""
    if not (isinstance(X, da.Array) or _is_dask_frame(X)):
        raise TypeError(f"X must be a Dask array or data frame, not a {type(X).__name__}.")
    if X.ndim != 2:
        raise ValueError(f"Expected 2D array, got a {X.ndim}D Dask collection instead. Reshape your data.")
    vectors = {"y": None} | vectors
    together = {name: v for name, v in vectors.items() if _is_dask_frame(X) and _is_paired(X, v) and _is_dask_frame(v)}
    if _is_dask_frame(X):
        # In one expression they share their reads and shuffles. Two runs of a shuffle may order the rows differently.
        pack = partial(_packed, list(together))
        rows = _Rows(X.map_partitions(pack, *together.values(), meta=(None, object), enforce_metadata=False))
    else:
        rows = _Rows(X)
    inputs, fields, constants = list(rows.inputs), {}, {}
    for name, vector in vectors.items():
        if name in together:
            continue
        if not is_dask(vector) and (vector is None or np.isscalar(vector) or getattr(vector, "shape", None) == ()):
            constants[name] = vector
        elif _is_paired(X, vector):
            fields[name] = (paired := _Rows(vector)).tasks
            inputs += paired.inputs
        else:
            fields[name], sources = _recut(name, vector, rows.lengths())
            inputs += sources
    tasks = [
        (partial(_partition, number, constants, list(fields)), *blocks)
        for number, blocks in enumerate(zip(rows.tasks, *fields.values(), strict=True))
    ]
    return DaskParts.of("batch", tasks, inputs)


def row_chunks(X: Any) -> tuple[float, ...]:
    """The rows of each partition, NaN where unknown."""
    return X.chunks[0] if isinstance(X, da.Array) else (np.nan,) * X.npartitions


def _is_dask_frame(X: Any) -> bool:
    return is_dask(X) and hasattr(X, "divisions") and getattr(X, "ndim", 0) > 0


def _is_paired(X: Any, vector: Any) -> bool:
    """Whether the partitions match. If neither side knows its sizes, reading them will show."""
    if not (_is_dask_frame(vector) or (isinstance(vector, da.Array) and vector.ndim)):
        return False
    return np.array_equal(row_chunks(X), row_chunks(vector), equal_nan=True)


class _Rows:
    """A collection's partitions as tasks, with the collections that those depend on."""

    def __init__(self, source: Any) -> None:
        if isinstance(source, da.Array):
            self.inputs, self.chunks = [source], source.chunks[0]
            keys: Any = source.__dask_keys__()
            self.tasks = keys if source.ndim == 1 else [(_side_by_side, *row) for row in keys]
        else:
            delayed = source.to_delayed()
            self.inputs, self.chunks = delayed[:1], (np.nan,) * len(delayed)  # they all hold the same graph
            self.tasks = [partition.key for partition in delayed]

    def lengths(self) -> list[int]:
        if np.isnan(self.chunks).any():
            tasks = [(_length, task) for task in self.tasks]
            self.chunks = collection("length", tasks, self.inputs, ((1,) * len(tasks),), np.intp).compute()
        return [int(length) for length in self.chunks]


def _recut(name: str, vector: Any, lengths: list[int]) -> tuple[list[Any], list[Any]]:
    """Tasks that give the vector in pieces of these lengths, and their inputs."""
    ends = np.cumsum(lengths).tolist()
    ranges = list(zip([0, *ends], ends, strict=False))
    if not is_dask(vector):
        values = np.asanyarray(vector)
        check_length(name, len(values), ends[-1])
        return [(partial(np.asanyarray, values[start:stop]),) for start, stop in ranges], []
    if not (_is_dask_frame(vector) or (isinstance(vector, da.Array) and vector.ndim in (1, 2))):
        raise TypeError(f"{name} must have one entry for each row, but is a Dask {type(vector).__name__} without rows.")
    rows = _Rows(vector)
    starts = np.cumsum([0, *rows.lengths()])
    check_length(name, int(starts[-1]), ends[-1])
    tasks = []
    for start, stop in ranges:
        first = min(int(np.searchsorted(starts, start, "right")) - 1, len(rows.tasks) - 1)
        last = max(int(np.searchsorted(starts, stop)), first + 1)
        tasks.append((partial(_cut, start - starts[first], stop - starts[first]), *rows.tasks[first:last]))
    return tasks, rows.inputs


def _cut(start: int, stop: int, *blocks: Any) -> np.ndarray:
    arrays = [np.asanyarray(block) for block in blocks]
    return (arrays[0] if len(arrays) == 1 else np.concatenate(arrays))[start:stop]


def _length(block: Any) -> np.ndarray:
    return np.array([block.n_rows if isinstance(block, Batch) else block.shape[0]])


def _side_by_side(*blocks: Any) -> Any:
    # The arrays of the `sparse` package convert themselves to SciPy's.
    matrices = [block.tocsr() if hasattr(block, "tocsr") and not sp.issparse(block) else block for block in blocks]
    if len(matrices) == 1:
        return matrices[0]
    return sp.hstack(matrices, "csr") if any(map(sp.issparse, matrices)) else np.hstack(matrices)


def _packed(names: Sequence[str], X: Any, *vectors: Any) -> Batch:
    return replace(Batch(X, None), **dict(zip(names, vectors, strict=True)))


def _partition(number: int, constants: dict[str, Any], names: Sequence[str], X: Any, *vectors: Any) -> Partition:
    batch = X if isinstance(X, Batch) else Batch(X, None)
    return Partition(DaskParts.name, number, replace(batch, **constants, **dict(zip(names, vectors, strict=True))))
