"""Parts that Dask holds. Work goes to the data, and only its results travel, up a tree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler, named_schedulers
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.sizeof import sizeof

from fastlogit import _threads
from fastlogit._designs.local import LocalDesign
from fastlogit._partitioned.aligned import AlignedCall, KeepsAlignment
from fastlogit._partitioned.parts import Change, Combine, Numbered, Parts, composed

FAN_IN = 4  # results that one task holds at once
MOST_LOCAL_BYTES = 2**31  # a cluster spills to disk, but the local scheduler cannot


class Result(KeepsAlignment, Numbered):
    """Travels between processes."""


class Partition(Result):
    """Knows its size, by which Dask decides what to spill and what is too heavy to move."""

    def __sizeof__(self) -> int:
        if isinstance(part := self.value, LocalDesign):
            return (12 if part.is_sparse else 8) * part.n_entries + 16 * part.n_rows
        return sizeof(list(vars(part).values())) if part is not None else 0


def new_name(purpose: str) -> str:
    """Tasks get random names, since naming them by their content would hash the data."""
    return f"fastlogit_{purpose}-{uuid4().hex}"


def collection(purpose: str, tasks: Sequence[Any], inputs: Sequence[Any], chunks: Any, dtype: Any) -> da.Array:
    """The array with one task for each chunk of rows."""
    name, zeros = new_name(purpose), (0,) * (len(chunks) - 1)
    layer: Any = {(name, number, *zeros): task for number, task in enumerate(tasks)}
    graph = HighLevelGraph.from_collections(name, layer, inputs)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


@dataclass(frozen=True)
class DaskParts(Parts):
    partitions: da.Array  # each chunk is a `Partition`
    change: Change | None = None
    is_kept: bool = False
    name = "partition"

    @classmethod
    def of(cls, purpose: str, tasks: Sequence[Any], inputs: Sequence[Any]) -> DaskParts:
        return cls(collection(purpose, tasks, inputs, ((1,) * len(tasks),), object))

    @property
    def is_on_cluster(self) -> bool:  # type: ignore[override]
        client = getattr(get_scheduler(collections=[self.partitions]), "__self__", None)
        return hasattr(client, "scheduler_info")

    def mapped(self, change: Change) -> DaskParts:
        return replace(self, change=composed(self.change, change))

    def can_keep(self, n_bytes: float) -> bool:
        return n_bytes <= MOST_LOCAL_BYTES or self.is_on_cluster

    def kept(self) -> DaskParts:
        parts = self if self.change is None else DaskParts.of("part", self.tasks(self.change), [self.partitions])
        return DaskParts(parts.partitions.persist(**self._options()), is_kept=True)

    def tasks(self, work: Change, step: Any = None) -> list[Any]:
        """For each partition, the task that applies `work`. Dask gives a task one core, unless some would idle."""
        n_threads = 1 if self.is_on_cluster else max(1, self._n_local_threads() // self.partitions.npartitions)
        run = AlignedCall(partial(step or _changed, work, n_threads))
        return [(run, key) for key in self.partitions.__dask_keys__()]

    def total(self, work: Change, combine: Combine) -> Any:
        name, join = new_name("sum"), partial(_joined, combine)
        tasks = self.tasks(composed(self.change, work), _result)
        layer: Any = {(name, 0, number): task for number, task in enumerate(tasks)}
        keys, depth = list(layer), 0
        while len(keys) > 1:
            depth += 1
            level = {(name, depth, at): (join, *keys[at : at + FAN_IN]) for at in range(0, len(keys), FAN_IN)}
            layer, keys = layer | level, list(level)
        inputs: Any = [self.partitions]
        graph = HighLevelGraph.from_collections(name, layer, inputs)
        return Delayed(keys[0], graph, layer=name).compute(**self._options()).value

    def _n_local_threads(self) -> int:
        return dask.config.get("num_workers", None) or _threads.thread_count()

    def _options(self) -> dict[str, Any]:
        """Only Dask's own pools take a number of workers: an executor or a cluster has its own."""
        is_own = get_scheduler(collections=[self.partitions]) in named_schedulers.values()
        return {"num_workers": self._n_local_threads()} if is_own else {}


def _result(work: Change, n_threads: int, partition: Numbered) -> Result:
    with _threads.using(n_threads), np.errstate(all="ignore"):
        return Result(**vars(partition.changed(work)))


def _changed(change: Change, n_threads: int, partition: Numbered) -> Partition:
    return Partition(partition.name, partition.number, _result(change, n_threads, partition).value)


def _joined(combine: Combine, *results: Numbered) -> Result:
    with np.errstate(all="ignore"):
        return Result(**vars(reduce(lambda first, second: first.joined(second, combine), results)))
