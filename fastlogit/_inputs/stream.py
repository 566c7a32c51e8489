"""What `fit_batches` is given, as passes over batches."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import scipy.sparse as sp
from tqdm import tqdm

from fastlogit._frames.detect import is_frame, is_pandas, open_frame
from fastlogit._inputs.batch import Batch
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.vectors import as_array
from fastlogit._partitioned.parts import Numbered
from fastlogit._partitioned.spool import Spool
from fastlogit._partitioned.stream import StreamParts

_END = object()


class Located(tuple[Any, ...]):
    """A batch that can name the file and line of each row."""

    origin: Callable[[int | None], str]


@dataclass(frozen=True, repr=False)
class LocatedBatch(Batch):
    origin: Any = None


class ParsedSource:
    """A source of `Located` batches that own their buffers, and are worth keeping for a second pass."""


class Stream:
    """Each call is a pass over `source`, which is an iterable or a function that returns one."""

    def __init__(self, source: Any, show_progress: bool = False) -> None:
        self.is_iterable = hasattr(source, "__iter__") or hasattr(source, "__getitem__")
        if not (self.is_iterable or callable(source)):
            raise TypeError(f"batches must be an iterable or a function that returns one, got {type(source).__name__}.")
        self.source, self.show_progress = source, show_progress
        self.n_passes, self.n_rows = 0, 0
        self._spool: Spool | None = None
        self.has_offset: bool | None = None
        self.remark = ""  # for the progress bar

    @property
    def is_one_shot(self) -> bool:
        return isinstance(self.source, Iterator)

    def parts(self) -> StreamParts:
        """For several passes."""
        is_parsed = isinstance(self.source, ParsedSource) or self.is_one_shot
        return StreamParts(self._parsed_once if is_parsed else self, is_parsed=is_parsed)

    def _parsed_once(self) -> Iterator[Batch]:
        if self._spool is not None:
            yield from self._spool if self._spool.is_whole else self()
            if not self.is_one_shot:
                self._spool = None  # the encoded rows take its place
        elif self.n_passes:
            yield from self()
        else:
            spool = Spool()
            for batch in self():
                spool.append(batch)
                if self.is_one_shot and not spool.is_whole:
                    raise OSError(
                        f"batches can be read only once, and {tempfile.gettempdir()} has no room to keep them. Set "
                        "TMPDIR, give a function that returns a new iterator, or make one pass with solver='sgd'."
                    )
                yield batch
            self._spool = spool

    def __call__(self) -> Iterator[Batch]:
        self.n_passes += 1
        items, n_rows = iter(self.source if self.is_iterable else self.source()), 0
        style = {"unit": " rows", "unit_scale": True, "leave": False, "disable": not self.show_progress}
        with tqdm(desc=f"pass {self.n_passes}", total=self.n_rows or None, **style) as bar:
            for number in count():
                try:
                    item = next(items, _END)
                except Exception as error:
                    error.add_note(f"This happened while reading batch {number}.")
                    raise
                if item is _END:
                    break
                with Numbered(StreamParts.name, number, None).named_in_errors():
                    batch = self._as_batch(item)
                    size = batch.n_rows
                del item
                yield batch
                n_rows += size
                bar.set_postfix_str(self.remark, refresh=False)
                bar.update(size)
        self.n_rows = n_rows

    def _as_batch(self, item: Any) -> Batch:
        if not isinstance(item, tuple | list) or len(item) not in (2, 3, 4):
            length = f" of length {len(item)}" if isinstance(item, tuple | list) else ""
            raise ValueError(
                f"Expected (X, y) or (X, y, sample_weight) or (X, y, sample_weight, offset), "
                f"got a {type(item).__name__}{length}."
            )
        if isinstance(item, Located):
            return LocatedBatch(item[0], item[1], item[2] if len(item) > 2 else None, None, item.origin)
        batch = Batch(*(item if isinstance(self.source, list | tuple) else map(_detached, item)))
        if batch.n_rows:
            if self.has_offset is (batch.offset is None):
                raise ValueError("Some batches have an offset and others none. Give 0 where that is meant.")
            self.has_offset = batch.offset is not None
        return batch


def _detached(values: Any) -> Any:
    """A source may refill its buffers while the last batch is still in use, those under an Arrow table too."""
    if isinstance(values, np.ndarray):
        return values.copy("K")
    if is_frame(values):
        return open_frame(values).copied()
    if is_pandas(values):
        return _detached(values.to_frame()).iloc[:, 0]
    if sp.issparse(values) or isinstance(values, list | tuple):
        return copy.deepcopy(values)
    return values if is_dask(values) or not (array := as_array("batch", values)).ndim else array.copy()
