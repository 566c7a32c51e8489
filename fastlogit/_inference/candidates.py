"""The columns of a scan, read a block at a time."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._frames.detect import is_frame, open_frame
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.matrix import as_storage

_READ_AS_THEY_ARE = (np.dtype(np.int8), np.dtype(np.float32), np.dtype(np.float64))


class Candidates:
    def __init__(self, given: Any) -> None:
        if is_dask(given):
            raise TypeError("scan takes candidates in memory or memory-mapped. Call it on each chunk of a Dask array.")
        self.frame = open_frame(given) if is_frame(given) else None
        if self.frame is not None:
            self.n_rows, self.names = self.frame.n_rows, list(map(str, self.frame.names))
            return
        self.array = as_storage(given).to_array().tocsc() if sp.issparse(given) else np.asanyarray(given)
        if self.array.ndim != 2 or self.array.dtype.kind not in "biuf":
            raise ValueError(
                f"candidates must be a matrix of real numbers, with a column for each; got shape {self.array.shape} "
                f"and dtype {self.array.dtype}."
            )
        self.n_rows, self.names = self.array.shape[0], [f"x{at}" for at in range(self.array.shape[1])]

    def block(self, start: int, stop: int) -> np.ndarray:
        """Some columns in a form that the kernel reads, with NaN where they are missing."""
        if self.frame is not None:
            return np.array([self.frame.numbers(at).values for at in range(start, stop)], np.float64).T
        block = self.array[:, start:stop]
        if sp.issparse(block):
            return block.toarray(order="F")
        block = np.asarray(block.astype(np.float64).filled(np.nan) if np.ma.is_masked(block) else block)
        if block.dtype in _READ_AS_THEY_ARE and block.flags.aligned:
            return block
        return block.astype(np.float32 if np.can_cast(block.dtype, np.float32) else np.float64)
