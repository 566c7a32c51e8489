"""Weighted Gram matrices of [X, 1], from the dense or the sparse kernel."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from fastlogit import _native, _threads
from fastlogit._types import Floats, Indices

PANEL_BYTES = 1 << 21  # of a panel that threads share
OWN_DEPTH = 128  # the rows of one thread's own panel
MOST_OWN_STRIPS = 5
SLAB_COLUMNS = 512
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
    centre, scale = np.append(centre, 0), np.append(scale, 0)

    def room(n_rows: int, depth: int) -> tuple[np.ndarray, Floats]:
        return _aligned((n_strips, max(min(n_rows, depth), 1), width), dtype), np.zeros((padded, padded))

    def of_rows(start: int, stop: int) -> Floats:
        panel, out = room(stop - start, OWN_DEPTH)
        _native.rows_gram(matrix, rows[start:stop], weights[start:stop], centre, scale, panel, out)
        return out

    def add_panel(chosen: Indices, factors: Floats) -> None:
        pack = partial(_native.pack_panel, matrix, chosen, factors, centre, scale, panel)
        _threads.over_rows(pack, len(chosen), n_parts)
        _threads.run(lambda part: _native.panel_gram(panel, len(chosen), size, out, part, n_parts), n_parts)

    # Narrow matrices split by rows. Wide ones share each panel and one result, which no split changes.
    work = len(rows) * padded * (1 + padded / 64)
    if n_strips <= MOST_OWN_STRIPS or work < _threads.PART_WORK:
        return _threads.sum_over_rows(of_rows, len(rows), _threads.count_parts(len(rows), work, 4 * padded**2))
    panel, out = room(len(rows), max(256, PANEL_BYTES // (padded * dtype.itemsize)))
    depth, n_parts = panel.shape[1], _threads.thread_count()
    for first in range(0, len(rows), depth):
        add_panel(rows[first : first + depth], weights[first : first + depth])
    return out


def row_products(X: np.ndarray, shift: Floats, scale: Floats) -> Floats:
    """Z @ Z.T for Z = (X - shift) * scale: the Gram matrix of a dense array's rows."""

    def add(start: int, stop: int) -> Floats:
        total = np.zeros((len(X), len(X)))
        for first in range(start, stop, SLAB_COLUMNS):
            columns = slice(first, min(first + SLAB_COLUMNS, stop))
            slab = X[:, columns] - shift[columns]
            slab *= scale[columns]
            total += slab @ slab.T
        return total

    n_parts = _threads.count_parts(X.shape[1] // SLAB_COLUMNS, X.size * len(X) / 16, 4 * len(X) ** 2)
    return _threads.sum_over_rows(add, X.shape[1], n_parts)


def _aligned(shape: tuple[int, int, int], dtype: np.dtype) -> np.ndarray:
    """Zeros that start on a cache line."""
    size = shape[0] * shape[1] * shape[2] * dtype.itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)
