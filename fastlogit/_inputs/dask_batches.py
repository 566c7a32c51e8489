"""Pairs each partition of a Dask array or data frame with its rows of y, the weights and the offset."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse as sp

from fastlogit._cached import cached_property
from fastlogit._frames.detect import is_pandas
from fastlogit._inputs.batch import Batch
from fastlogit._inputs.dask_detect import check_same_order, is_dask, unwrapped
from fastlogit._inputs.pairing import check_row_order
from fastlogit._inputs.vectors import as_array, check_length
from fastlogit._partitioned.dask_parts import DaskParts, Partition, collection


def dask_batches(X: Any, **vectors: Any) -> DaskParts:
    """Parts that are each a `Batch`, of which `vectors` are the other fields. They may be in memory, or in Dask."""
    X, vectors = unwrapped(X), {"y": None} | {name: unwrapped(vector) for name, vector in vectors.items()}
    if not (isinstance(X, da.Array) or _is_dask_frame(X)):
        raise TypeError(f"X must be a Dask array or data frame, not a {type(X).__name__}.")
    if X.ndim != 2:
        raise ValueError(f"Expected 2D array, got a {X.ndim}D Dask collection instead. Reshape your data.")
    together = {name: v for name, v in vectors.items() if _are_like_frames(X, v)}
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
            continue
        own = _vector_rows(name, vector) if is_dask(vector) else None
        check_same_order(rows.inputs[0], name, own and own.inputs[0])
        if _is_dask_frame(X) and (is_pandas(vector) or _is_dask_frame(vector)):
            check_row_order({"X": rows.index, name: own.index if own else vector})
        inputs += own.inputs if own else []
        # If neither side knows its sizes, reading them will show whether they match.
        if own and np.array_equal(rows.chunks, own.chunks, equal_nan=True):
            fields[name] = own.tasks
        else:
            fields[name] = _recut(name, own, rows.lengths) if own else _sliced(name, vector, rows.lengths)
    tasks = [
        (partial(_partition, number, constants, list(fields)), *blocks)
        for number, blocks in enumerate(zip(rows.tasks, *fields.values(), strict=True))
    ]
    return DaskParts.of("batch", tasks, inputs)


def row_chunks(X: Any, batches: DaskParts) -> tuple[float, ...]:
    """The rows of each batch's predictions, NaN where unknown. A frame may have fewer partitions than it declares."""
    check_same_order(X, "its predictions", None)
    return X.chunks[0] if isinstance(unwrapped(X), da.Array) else (np.nan,) * batches.partitions.npartitions


def _is_dask_frame(X: Any) -> bool:
    return is_dask(X) and hasattr(X, "divisions") and getattr(X, "ndim", 0) > 0


def _are_like_frames(X: Any, vector: Any) -> bool:
    """Whether Dask will cut both alike. It fuses the small files of each source in its own way."""
    if not (_is_dask_frame(X) and _is_dask_frame(vector) and X.npartitions == vector.npartitions):
        return False
    own, others = ({step._name for step in each.expr.walk() if not step.dependencies()} for each in (X, vector))
    return not own.isdisjoint(others)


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

    @cached_property
    def lengths(self) -> list[int]:
        if not np.isnan(self.chunks).any():
            return [int(length) for length in self.chunks]
        tasks = [(_length, task) for task in self.tasks]
        return collection("length", tasks, self.inputs, ((1,) * len(tasks),), np.intp).compute().tolist()

    @cached_property
    def index(self) -> Any:
        """A frame's whole index, as a pandas frame of no columns. `from_pandas` sorts it, across the partitions."""
        tasks = [(_index, task) for task in self.tasks]
        first, *others = collection("index", tasks, self.inputs, ((1,) * len(tasks),), object).compute()
        self.lengths = [len(index) for index in (first, *others)]
        return sys.modules["pandas"].DataFrame(index=first.append(others))


def _vector_rows(name: str, vector: Any) -> _Rows:
    if not (_is_dask_frame(vector) or (isinstance(vector, da.Array) and vector.ndim in (1, 2))):
        raise TypeError(f"{name} must have one entry for each row, but is a Dask {type(vector).__name__} without rows.")
    return _Rows(vector)


def _sliced(name: str, vector: Any, lengths: list[int]) -> list[Any]:
    """Tasks that give a vector in memory in pieces of these lengths."""
    values = vector if np.ma.isMaskedArray(vector) else as_array(name, vector)
    check_length(name, len(values), sum(lengths))
    return [(partial(np.asanyarray, piece),) for piece in np.split(values, np.cumsum(lengths[:-1], dtype=np.intp))]


def _recut(name: str, rows: _Rows, lengths: list[int]) -> list[Any]:
    """Tasks that give a Dask vector in pieces of these lengths."""
    starts = np.cumsum([0, *rows.lengths])
    check_length(name, int(starts[-1]), sum(lengths))
    tasks = []
    for start, stop in pairwise(accumulate(lengths, initial=0)):
        first = min(int(np.searchsorted(starts, start, "right")) - 1, len(rows.tasks) - 1)
        last = max(int(np.searchsorted(starts, stop)), first + 1)
        tasks.append((partial(_cut, name, start - starts[first], stop - starts[first]), *rows.tasks[first:last]))
    return tasks


def _cut(name: str, start: int, stop: int, *blocks: Any) -> np.ndarray:
    arrays = [block if isinstance(block, np.ndarray) else as_array(name, block) for block in blocks]
    return (arrays[0] if len(arrays) == 1 else _joined(arrays, 0))[start:stop]


def _length(block: Any) -> np.ndarray:
    return np.array([block.n_rows if isinstance(block, Batch) else block.shape[0]])


def _index(block: Any) -> np.ndarray:
    return np.fromiter([(block.X if isinstance(block, Batch) else block).index], object)


def _side_by_side(*blocks: Any) -> Any:
    # The arrays of the `sparse` package convert themselves to SciPy's.
    matrices = [block.tocsr() if hasattr(block, "tocsr") and not sp.issparse(block) else block for block in blocks]
    if len(matrices) == 1:
        return matrices[0]
    return sp.hstack(matrices, "csr") if any(map(sp.issparse, matrices)) else _joined(matrices, 1)


def _joined(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    return (np.ma if any(map(np.ma.is_masked, arrays)) else np).concatenate(arrays, axis)


def _packed(names: Sequence[str], X: Any, *vectors: Any) -> Batch:
    return replace(Batch(X, None), **dict(zip(names, vectors, strict=True)))


def _partition(number: int, constants: dict[str, Any], names: Sequence[str], X: Any, *vectors: Any) -> Partition:
    batch = X if isinstance(X, Batch) else Batch(X, None)
    return Partition(DaskParts.name, number, replace(batch, **constants, **dict(zip(names, vectors, strict=True))))
