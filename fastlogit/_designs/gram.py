"""Weighted Gram matrices of [X, 1], from the dense or the sparse kernel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastlogit import _native, _threads
from fastlogit._types import Floats, Indices

PANEL_BYTES = 1 << 21
SINGLE_NOISE = 2e-7  # of a float32 Gram matrix's eigenvalues, relative to its diagonal


@dataclass(frozen=True)
class GramPlan:
    """How to compute a Gram matrix. The default is exact, by the dense kernel."""

    sparse_block: slice | None = None  # use the sparse kernel; these columns, perhaps none, never share a row
    n_sampled: int | None = None  # draw about this many rows, by their influence
    single: bool = False  # multiply in float32


@dataclass(frozen=True)
class Gram:
    """A symmetric matrix over the columns and the intercept, which is diagonal within `block`."""

    block: slice
    rest: Floats  # among the others
    cross: Floats  # block x others
    diagonal: Floats  # of the block
    noise: Floats | float = 0.0  # for each of the others, the rounding error beyond float64's

    def __add__(self, other: Gram) -> Gram:
        sums = self.rest + other.rest, self.cross + other.cross, self.diagonal + other.diagonal
        return Gram(self.block, *sums, self.noise + other.noise)

    @property
    def others(self) -> Indices:
        return np.r_[: self.block.start, self.block.stop : len(self.rest) + len(self.diagonal)]

    def to_array(self) -> Floats:
        if not len(self.diagonal):
            return self.rest
        others, block = self.others, np.r_[self.block]
        full = np.zeros((len(others) + len(block),) * 2)
        if self.block.start == len(others):
            full[: len(others), : len(others)] = self.rest
        else:
            full[np.ix_(others, others)] = self.rest
        full[self.block, others], full[others, self.block] = self.cross, self.cross.T
        full[block, block] = self.diagonal
        return full


def sparse_gram(matrix: _native.Matrix, weights: Floats, block: slice) -> Gram:
    n_others = matrix.n_columns + 1 - (block.stop - block.start)
    shape = (matrix.n_columns + 1, n_others + 1)

    def add(start: int, stop: int) -> Floats:
        out = np.zeros(shape)
        _native.sparse_gram(matrix, weights, block.start, block.stop, out, start, stop)
        return out

    work = matrix.n_entries * (1 + matrix.n_entries / max(matrix.n_rows, 1))
    out = _threads.sum_over_rows(add, matrix.n_rows, _threads.count_parts(matrix.n_rows, work, shape[0] * shape[1]))
    half = out[:n_others, :-1]
    return Gram(block, half + half.T, out[n_others:, :-1], out[n_others:, -1])


def dense_gram(
    matrix: _native.Matrix, rows: Indices, weights: Floats, standard: tuple[Floats, Floats] | None = None
) -> Gram:
    """The Gram matrix of some rows, each with its weight. Given the columns' centres and scales, it uses float32."""
    size = matrix.n_columns
    centre, scale = standard or (np.zeros(size), np.ones(size))
    unit = weights.max(initial=0) or 1.0
    lower = _lower_triangle(matrix, rows, weights / unit, centre, scale, standard is not None)
    rest, cross, total = lower[:size, :size], lower[size, :size] * (unit / scale), lower[size, size] * unit
    # Undoing the centring is a symmetric update of rank two.
    noise = SINGLE_NOISE * unit * rest.diagonal() / scale**2 if standard else 0.0
    out = np.empty((size, size))
    _native.unpack_gram(lower, np.sqrt(unit) / scale, centre, cross + 0.5 * total * centre, out)
    return Gram(slice(size, size + 1), out, (cross + total * centre)[None], np.array([total]), noise)


def _lower_triangle(
    matrix: _native.Matrix, rows: Indices, weights: Floats, centre: Floats, scale: Floats, single: bool
) -> Floats:
    width, dtype = _native.strip_width(single), np.dtype(np.float32 if single else np.float64)
    size = matrix.n_columns + 1
    n_strips = -(-size // width)
    padded = n_strips * width

    def accumulate(start: int, stop: int, shared: bool) -> Floats:
        depth = min(stop - start, max(256, (PANEL_BYTES if shared else PANEL_BYTES // 8) // (padded * dtype.itemsize)))
        out, panel = np.zeros((padded, padded)), _aligned((n_strips, depth, width), dtype)
        n_parts = _threads.thread_count() if shared else 1

        def add_panel(chosen: Indices, factors: Floats) -> None:
            _threads.over_rows(
                lambda a, b: _native.pack_panel(matrix, chosen, factors, centre, scale, panel, a, b),
                len(chosen),
                n_parts,
            )
            _threads.run(lambda part: _native.panel_gram(panel, len(chosen), size, out, part, n_parts), n_parts)

        for first in range(start, stop, max(depth, 1)):
            last = min(first + depth, stop)
            add_panel(rows[first:last], weights[first:last])
        return out

    # Narrow matrices split by rows. Wide ones share each panel and one result, which no split changes.
    work = len(rows) * padded * (1 + padded / 64)
    if n_strips > 5:
        return accumulate(0, len(rows), work > _threads.PART_WORK)
    n_parts = _threads.count_parts(len(rows), work, 4 * padded**2)
    return _threads.sum_over_rows(lambda start, stop: accumulate(start, stop, False), len(rows), n_parts)


def _aligned(shape: tuple[int, int, int], dtype: np.dtype) -> np.ndarray:
    """An empty array that starts on a cache line."""
    size = shape[0] * shape[1] * shape[2] * dtype.itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)
