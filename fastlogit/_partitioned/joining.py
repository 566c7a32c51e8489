"""A stream's encoded batches, joined and kept, so that a pass need not read and encode them again."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._designs.filled import FilledStorage
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage, SparseStorage, Storage, TableStorage
from fastlogit._partitioned.design import PartitionedDesign
from fastlogit._partitioned.parts import Parts
from fastlogit._partitioned.spool import Spool
from fastlogit._partitioned.stream import StreamParts

MOST_HELD_BYTES = 1 << 26  # up to here, all rows become one design in memory
MOST_EASY_BYTES = 1 << 23  # or only up to here, if each pass over the parts would be a Newton step
PIECE_BYTES = 1 << 21
COLUMN_BYTES = 4  # a part is also large beside the sums that each pass makes of it
PIECES = 8  # in a part


def n_bytes(design: Any) -> int:
    """About what a design's rows take, or those that a survey has counted."""
    return 8 * design.n_entries + 16 * design.n_rows


def is_small(design: PartitionedDesign) -> bool:
    most = min(MOST_EASY_BYTES, MOST_HELD_BYTES) if design.has_free_hessian else MOST_HELD_BYTES
    return n_bytes(design) <= most and not design.parts.is_on_cluster


def joined(design: PartitionedDesign) -> LocalDesign:
    return _joined(design.total(lambda part: [part], operator.iadd))


@dataclass(frozen=True)
class SpooledParts(StreamParts):
    """They lie in a temporary file, as pieces that can be read in any order."""

    pieces: Spool = field(kw_only=True)
    sizes: list[int] = field(kw_only=True)  # their rows

    def groups(self, order: Sequence[int]) -> Iterator[tuple[Sequence[int], LocalDesign]]:
        """Parts that are made of the pieces in this order, each after its pieces' numbers."""
        for numbers, part in _groups(self.pieces, order):
            yield numbers, part if self.change is None else self.change(part)


def _groups(pieces: Spool, order: Sequence[int]) -> Iterator[tuple[Sequence[int], LocalDesign]]:
    for start in range(0, len(order), PIECES):
        yield order[start : start + PIECES], _joined([pieces[number] for number in order[start : start + PIECES]])


def kept(parts: Parts, is_small: bool) -> LocalDesign | Parts:
    """One pass. It gives one design, or parts in a temporary file, or if that has no room, the same parts."""
    pieces, sizes, waiting = Spool(), list[int](), list[LocalDesign]()

    def write(whole: LocalDesign, n_pieces: int) -> None:
        for rows in np.array_split(np.arange(whole.n_rows), min(n_pieces, whole.n_rows)):
            pieces.append(whole if n_pieces == 1 else whole.rows(rows))
            sizes.append(len(rows))

    def take(part: LocalDesign) -> bool:
        waiting.append(part)
        piece_bytes = max(PIECE_BYTES, COLUMN_BYTES * part.n_columns)
        if not is_small and (n_pieces := sum(map(n_bytes, waiting)) // piece_bytes):
            write(_joined(waiting), n_pieces)
        return True

    parts.total(take, max)
    if is_small:
        return _joined(waiting)
    if waiting:
        write(_joined(waiting), 1)
    if not pieces.is_whole:
        return parts
    return SpooledParts(lambda: (part for _, part in _groups(pieces, range(len(pieces)))), pieces=pieces, sizes=sizes)


def _joined(parts: list[LocalDesign]) -> LocalDesign:
    """It empties the list."""
    weights = offset = None
    if any(part.weights is not None for part in parts):
        weights = np.concatenate([np.ones(part.n_rows) if part.weights is None else part.weights for part in parts])
    if offsets := [part.offset for part in parts if part.offset is not None]:
        offset = np.hstack(offsets)
    y = np.concatenate([part.y for part in parts])
    whole = LocalDesign(_stacked([part.storage for part in parts]), y, parts[0].loss, weights, offset)
    parts.clear()
    return whole


def _stacked(storages: list[Any]) -> Storage:
    first = storages[0]
    if isinstance(first, FilledStorage):
        return FilledStorage(_stacked([storage.inner for storage in storages]), first.indicated)
    if all(isinstance(storage, TableStorage) for storage in storages):
        numbers = np.asfortranarray(np.concatenate([storage.table.numbers for storage in storages]))
        codes = np.asfortranarray(np.concatenate([storage.table.codes for storage in storages]))
        return TableStorage(replace(first.table, numbers=numbers, codes=codes))
    arrays = [storage.to_array() for storage in storages]
    if any(map(sp.issparse, arrays)):
        return SparseStorage(sp.vstack(list(map(sp.csr_array, arrays)), format="csr"))
    return DenseStorage(np.concatenate(arrays))
