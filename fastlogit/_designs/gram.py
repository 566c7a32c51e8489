"""Hessians as weighted Gram matrices of [X, 1], from the dense or the sparse kernel."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fastlogit import _native
from fastlogit._types import Floats, Indices

SINGLE_NOISE = 2e-7  # of a float32 Gram matrix's eigenvalues, relative to its diagonal


@dataclass(frozen=True)
class GramPlan:
    """How to compute a Gram matrix. The default is exact, by the dense kernel."""

    sparse_block: slice | None = None  # use the sparse kernel; these columns, perhaps none, never share a row
    n_sampled: int | None = None  # draw about this many rows, by their influence
    single: bool = False  # multiply in float32


@dataclass(frozen=True)
class Gram:
    """A symmetric matrix that is diagonal within `block`."""

    rest: Floats  # among the others
    block: slice
    cross: Floats  # block x others
    diagonal: Floats  # of the block
    noise: Floats | float = 0.0  # for each of the others, the rounding error beyond float64's

    @classmethod
    def of(cls, matrix: Floats, noise: Floats | float = 0.0) -> Gram:
        return cls(matrix, slice(0, 0), matrix[:0], matrix[:0, 0], noise)

    def __add__(self, other: Gram) -> Gram:
        sums = self.cross + other.cross, self.diagonal + other.diagonal, self.noise + other.noise
        return Gram(self.rest + other.rest, self.block, *sums)

    @property
    def others(self) -> Indices:
        return np.r_[: self.block.start, self.block.stop : len(self.rest) + len(self.diagonal)]

    def to_array(self) -> Floats:
        if not len(self.diagonal):
            return self.rest
        others, block = self.others, np.r_[self.block]
        full = np.zeros((len(others) + len(block),) * 2)
        full[np.ix_(others, others)] = self.rest
        full[self.block, others], full[others, self.block] = self.cross, self.cross.T
        full[block, block] = self.diagonal
        return full


def sparse_gram(matrix: _native.Matrix, weights: Floats, block: slice) -> Gram:
    out = _native.sparse_gram(matrix, weights, block.start, block.stop)
    n_others = out.shape[1] - 1
    half = out[:n_others, :-1]
    return Gram(half + half.T, block, out[n_others:, :-1].copy(), out[n_others:, -1])


def dense_gram(matrix: _native.Matrix, weights: Floats, standard: tuple[Floats, Floats] | None = None) -> Gram:
    """Given the columns' centres and scales, it multiplies in float32."""
    if standard is None:
        return Gram.of(_native.dense_hessian(matrix, _native.given_curvature(weights)))
    unit = weights.max(initial=0) or 1.0
    gram = _native.dense_hessian(matrix, _native.given_curvature(weights / unit), *standard)
    centre, factors = np.append(standard[0], 0), np.sqrt(unit) / np.append(standard[1], 1)
    noise, sums = SINGLE_NOISE * gram.diagonal() * factors**2, gram[-1] * factors * factors[-1]
    # Undoing the centring is a symmetric update of rank two.
    _native.rescale_gram(gram, factors, centre, sums + 0.5 * sums[-1] * centre)
    return Gram.of(gram, noise)


def from_pairs(grams: Iterable[Gram], pairs: list[tuple[int, int]], size: int, n_margins: int) -> Gram:
    """The Hessian of several margins, from the Gram matrix of each pair's coupling."""
    hessian = np.zeros((n_margins, size, n_margins, size))
    for (first, second), gram in zip(pairs, grams, strict=True):
        block = gram.to_array()
        hessian[first, :, second] = hessian[second, :, first] = -block
        hessian[first, :, first] += block
        hessian[second, :, second] += block
    return Gram.of(hessian.reshape(size * n_margins, -1))
