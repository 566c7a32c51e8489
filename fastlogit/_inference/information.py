"""The inverse of the exact Hessian, as accurate as from a QR factorisation of X.

A Gram matrix squares the condition number, so its Cholesky factor is wrong in the weak directions: those in which
columns almost cancel. Multiplying each of these by X and then by X.T measures it again without that loss.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import lapack

from fastlogit._designs.design import Design, Plan, Point
from fastlogit._designs.joint import JointDesign
from fastlogit._inference.layout import Layout
from fastlogit._types import Floats, Indices

TINY = 1e-250
WEAK = 1e6  # the factor by which a direction may magnify a Gram matrix's rounding error
LEAST = 1e-20  # of the diagonal: a weaker direction would spread its rounding error to the other coefficients
_DAMPINGS = 10.0 ** np.arange(-14, 1)

Product = Callable[[Floats], Floats]  # multiplies each column by a matrix, through the data


@dataclass
class Whitening:
    """Directions in which a matrix M is the identity: root @ root.T is its inverse."""

    root: Floats
    log_determinant: float  # of M
    weak: Indices  # columns of root
    magnified: Floats  # the factor by which each of those magnifies
    vanishes: bool  # whether M's diagonal has a zero

    @classmethod
    def of(cls, matrix: Floats, damped: bool = False) -> Whitening:
        """The upper triangular root. If the matrix is singular, or `damped`, that of a slightly larger one."""
        scale = 1 / np.sqrt(np.maximum(matrix.diagonal(), TINY))
        for damping in _DAMPINGS[1:] if damped else [0, *_DAMPINGS]:
            scaled = matrix * scale
            scaled *= scale[:, None]
            np.fill_diagonal(scaled, 1 + damping)
            lower, failed = lapack.dpotrf(scaled.T, lower=True, overwrite_a=True)
            if not failed:
                break
        log_determinant = 2 * np.log(lower.diagonal() / scale).sum()
        root = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0].T
        weak = np.flatnonzero((magnified := np.einsum("ij,ij->j", root, root)) > WEAK)
        root *= scale[:, None]
        return cls(root, float(log_determinant), weak, magnified[weak], bool((matrix.diagonal() <= TINY).any()))

    def measure_weak(self, product: Product) -> Floats:
        """Make the weak directions orthogonal to the others under M, and return M among them."""
        cross = self.root.T @ product(self.root[:, self.weak])
        among = cross[self.weak]
        cross[self.weak] = 0
        self.root[:, self.weak] -= self.root @ cross
        return (among + among.T) / 2 - cross.T @ cross

    def refine(self, product: Product) -> None:
        units = 1 / np.sqrt(self.magnified)
        sizes, turn = np.linalg.eigh(self.measure_weak(product) * units * units[:, None])
        sizes = np.maximum(sizes, LEAST)  # M may be singular, as under separation
        self.root[:, self.weak] = self.root[:, self.weak] * units @ turn / np.sqrt(sizes)
        self.log_determinant += np.log(sizes * self.magnified).sum()


def plan_of(design: Design, layout: Layout) -> Plan:
    margins, rows = np.divmod(layout.positions, design.n_columns + 1)
    return Plan(rows, margins)


def inverse_information(design: Design, layout: Layout, point: Point) -> Whitening:
    hessian = design.hessian(point, plan_of(design, layout))
    inverse = Whitening.of(hessian)
    if len(inverse.weak):

        def product(directions: Floats) -> Floats:
            if isinstance(design, JointDesign):
                return _hessian_products(layout, point, directions, design)
            return design.total(partial(_hessian_products, layout, point.coef, directions))

        inverse.refine(product)
    return inverse


def _hessian_products(layout: Layout, at: Point | Floats, directions: Floats, part: Design) -> Floats:
    """Part by part, so that all directions share one pass."""
    point = at if isinstance(at, Point) else part.evaluate(at)
    return np.column_stack([layout.pick(part.hessian_product(point, layout.to_coef(d))) for d in directions.T])
