"""A stream's encoded batches, joined and kept, so that a pass need not read and encode them again."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._designs.filled import FilledStorage
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.parts import Parts
from fastlogit._designs.spool import Spool
from fastlogit._designs.storage import DenseStorage, SparseStorage, Storage, TableStorage
from fastlogit._designs.stream import StreamParts

MOST_HELD_BYTES = 1 << 26  # up to here, all rows become one design in memory
PART_BYTES = 1 << 23
COLUMN_BYTES = 32  # a part is also large beside the sums that each pass makes of it


def n_bytes(design: Any) -> int:
    """About what a design's rows take, or those that a survey has counted."""
    return 8 * design.n_entries + 16 * design.n_rows


def kept(parts: Parts, is_small: bool) -> LocalDesign | Parts:
    """One pass. It gives one design, or parts in a temporary file, or if that has no room, the same parts."""
    spool, waiting = Spool(), list[LocalDesign]()

    def take(part: LocalDesign) -> bool:
        waiting.append(part)
        if not is_small and sum(map(n_bytes, waiting)) >= max(PART_BYTES, COLUMN_BYTES * part.n_columns):
            spool.append(_joined(waiting))
        return True

    parts.total(take, max)
    if is_small:
        return _joined(waiting)
    if waiting:
        spool.append(_joined(waiting))
    return StreamParts(spool.__iter__, spool=spool) if spool.is_whole else parts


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
