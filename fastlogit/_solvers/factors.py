"""Approximations M of the objective's Hessian that are quick to solve with."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from itertools import combinations
from typing import Protocol

import numpy as np
from scipy.linalg import blas, lapack

from fastlogit import _native
from fastlogit._designs.design import Moments
from fastlogit._designs.gram import Gram
from fastlogit._types import Floats, Mask

DAMPING = 1e-13  # relative to the diagonal: just above a Gram matrix's rounding error
TINY = 1e-250


class Factor(Protocol):
    def solve(self, gradient: Floats) -> Floats:
        """M⁻¹ @ gradient"""


class Cholesky:
    """A damped factor of a symmetric matrix, which it overwrites.

    `diagonal` sets each coordinate's scale and damping, and `extra` adds to the matrix's diagonal. A coordinate with
    an infinite `diagonal` is held still.
    """

    def __init__(self, matrix: Floats, diagonal: Floats, extra: Floats | float = 0.0, damping: float = DAMPING) -> None:
        self.scale = 1 / np.sqrt(np.maximum(diagonal, TINY))
        moves = (self.scale > 0) & (diagonal > TINY)
        pivots = np.where(moves, (matrix.diagonal() + extra) * self.scale**2, 1.0)
        matrix *= self.scale
        matrix *= self.scale[:, None]
        if not np.isfinite(pivots).all():
            raise OverflowError
        while True:
            np.fill_diagonal(matrix, pivots + damping)
            # LAPACK leaves the other triangle alone, from which a failed attempt is undone.
            self.lower, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
            if not failed:
                return
            if damping > 1:
                raise OverflowError
            matrix = np.tril(matrix, -1)
            matrix += matrix.T
            damping *= 100

    def solve(self, gradient: Floats) -> Floats:
        half = blas.dtrsv(self.lower, gradient.ravel() * self.scale, lower=True, overwrite_x=True)
        full = blas.dtrsv(self.lower, half, lower=True, trans=True, overwrite_x=True)
        return (full * self.scale).reshape(gradient.shape)


class Arrow:
    """A Gram matrix plus a diagonal, with the diagonal block eliminated first. It overwrites the Gram matrix."""

    def __init__(self, gram: Gram, stiffness: Floats) -> None:
        self.block, self.others, self.cross = gram.block, gram.others, gram.cross
        self.inverse = 1 / np.maximum((gram.diagonal + stiffness[self.block]) * (1 + DAMPING), TINY)
        extra = stiffness[self.others] + gram.noise
        diagonal, schur = gram.rest.diagonal() + extra, gram.rest
        if len(self.inverse):
            weighted = gram.cross * np.sqrt(self.inverse)[:, None]
            if len(weighted) == 1:
                schur = blas.dger(-1.0, weighted[0], weighted[0], a=schur.T, overwrite_a=True).T
            else:
                schur -= weighted.T @ weighted
        self.rest = Cholesky(schur, diagonal, extra)
        # How far the rounding error of float32 is from mattering: under 1 if it is.
        pivots = self.rest.lower.diagonal() ** 2
        self.noise_share = float(np.max(gram.noise * self.rest.scale**2 / pivots))

    def solve(self, gradient: Floats) -> Floats:
        flat, step = gradient.ravel(), np.empty(gradient.size)
        inside = flat[self.block]
        step[self.others] = outside = self.rest.solve(flat[self.others] - (inside * self.inverse) @ self.cross)
        step[self.block] = (inside - self.cross @ outside) * self.inverse
        return step.reshape(gradient.shape)


def class_pairs(n_margins: int) -> list[tuple[int, int]]:
    return [(0, 0)] if n_margins == 1 else list(combinations(range(n_margins), 2))


def full_hessian(grams: Sequence[Gram], n_margins: int) -> Floats:
    """The loss's Hessian over the flattened coefficients, from the Gram matrices of `class_pairs`."""
    if n_margins == 1:
        return grams[0].to_array()
    size = len(grams[0].rest) + len(grams[0].diagonal)
    hessian = np.zeros((size, n_margins, size, n_margins))
    for (first, second), gram in zip(class_pairs(n_margins), grams, strict=True):
        block = gram.to_array()
        hessian[:, first, :, second] = hessian[:, second, :, first] = -block
        hessian[:, first, :, first] += block
        hessian[:, second, :, second] += block
    return hessian.reshape(size * n_margins, -1)


def multinomial_factor(grams: Sequence[Gram], stiffness: Floats, n_margins: int) -> Cholesky:
    hessian, size = full_hessian(grams, n_margins), len(stiffness)
    # Adding a constant to all classes changes no probability. Steps never do it, so it can be given any curvature.
    blocks, columns = hessian.reshape(size, n_margins, size, n_margins), np.arange(size)
    shared = hessian.diagonal().reshape(size, n_margins).min(axis=1) / n_margins
    blocks[columns, :, columns, :] += shared[:, None, None]
    extra = np.repeat(stiffness, n_margins)
    return Cholesky(hessian, hessian.diagonal() + extra, extra)


def without_common_part(step: Floats) -> Floats:
    """Remove, in place, what a multinomial step adds to every class alike."""
    if step.shape[1] > 1:
        step -= (step @ np.full(step.shape[1], 1 / step.shape[1]))[:, None]
    return step


class ClassBlocks:
    """Each class's own block of a multinomial Hessian."""

    def __init__(self, grams: Sequence[Gram], stiffness: Floats) -> None:
        self.blocks = [Arrow(gram, stiffness) for gram in grams]

    def solve(self, gradient: Floats) -> Floats:
        steps = [block.solve(column) for block, column in zip(self.blocks, gradient.T, strict=True)]
        return without_common_part(np.column_stack(steps))


class CentredDiagonal:
    """The Hessian's diagonal once each column is centred, which takes the intercept out of the conditioning.

    `symmetric` keeps multinomial steps from adding the same to every class.
    """

    def __init__(self, curvature: Moments, stiffness: Floats, symmetric: bool = True) -> None:
        self.stiffness, self.symmetric = stiffness, symmetric
        self.intercept = 1 / np.maximum(curvature.total + stiffness[-1], TINY)
        self.centre = np.multiply(curvature.sums, self.intercept, order="C")
        spread = np.multiply(self.centre, curvature.sums, order="C")
        np.maximum(np.subtract(curvature.squares, spread, out=spread), DAMPING * curvature.squares, out=spread)
        spread += stiffness[:-1]
        self.inverse = np.divide(1, np.maximum(spread, TINY, out=spread), out=spread)

    def solve(self, gradient: Floats) -> Floats:
        step, symmetric = np.empty(gradient.shape), self.symmetric and gradient.shape[1] > 1
        step[-1] = gradient[-1] * self.intercept
        _native.solve_centred(np.ascontiguousarray(gradient), self.centre, self.inverse, symmetric, step)
        if symmetric:
            without_common_part(step[-1:])
        return step

    def restricted(self, face: Mask) -> CentredDiagonal:
        """The factor that moves only some coefficients."""
        part = copy(self)
        part.inverse, part.intercept = self.inverse * face[:-1], self.intercept * face[-1]
        part.centre = self.centre * face[-1]
        return part

    def gap_bound(self, gradient: Floats) -> float:
        return ridge_bound(gradient, self.centre, self.intercept, self.stiffness)


def ridge_bound(gradient: Floats, centre: Floats, intercept: Floats, l2: Floats) -> float:
    """The most that a Newton step can gain, from the L2 term alone. `intercept` is the inverse of its curvature."""
    centred = gradient[:-1] - centre * gradient[-1]
    return 0.5 * float(np.vdot(centred, centred / l2[:-1]) + gradient[-1] ** 2 @ intercept)
