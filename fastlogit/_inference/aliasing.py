"""Makes a design fit for inference: columns far from zero are centred, and aliased ones are dropped."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._designs.joint import JointDesign
from fastlogit._designs.local import LocalDesign
from fastlogit._inference import rows
from fastlogit._inference.information import Whitening
from fastlogit._inference.layout import Layout
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem
from fastlogit._types import Floats, Indices, Mask

ALIASED = 1e-7  # the share of a column's length that the earlier columns must leave unexplained
ROUNDING = 1e-14  # the same before centring: any less is rounding error in the values themselves
FAR_FROM_ZERO = 1e3  # squared mean over variance; a covariance needs more digits than a solver's steps
UNMEASURABLE = 1e-7  # a weak direction's squared length, as `Whitening` scales it, that rounding error could explain
_DIRECTIONS_A_PASS = 16


class Columns(NamedTuple):
    centred: Design  # of X - shift, with the aliased columns
    shift: Floats
    kept: Indices
    has_intercept: bool
    sizes: Floats | None = None  # of the columns' values, if more than a shift has been taken from them

    @property
    def full_rank(self) -> Design:
        return self.centred.columns(self.kept)


def identified(design: Design, fit_intercept: bool) -> Columns:
    shift, penalty = np.zeros(design.n_columns), Penalty.none(design.n_columns, fit_intercept)
    if not design.n_columns or _sample_is_sound(design):
        return Columns(design, shift, np.arange(design.n_columns), fit_intercept)
    Problem(design, penalty).check_range()
    if fit_intercept and (far := _far_from_zero(design)).any():
        shift[far] = design.moments.mean[far, 0]
        shift[far] += design.shifted(shift).moments.mean[far, 0]  # so that a constant becomes exactly zero
        design = design.shifted(shift)
    kept = np.flatnonzero(~_aliased(design, Layout(design.n_columns, 1, fit_intercept), shift))
    return Columns(design, shift, kept, fit_intercept)


def unknown_directions(columns: Columns) -> Floats | None:
    """Two random changes of the coefficients of [X, 1] that move no row of the fit by as much as 1.

    A row that they move further breaks a relation between the columns, so its prediction is not estimable.
    """
    design, shift, kept, has_intercept, sizes = columns
    if not len(aliased := np.delete(np.arange(design.n_columns), kept)):
        return None
    sizes = np.sqrt(design.moments.squares[:, 0] / design.moments.total) if sizes is None else sizes
    sizes = np.append(sizes, 1)[:, None]
    units = np.maximum(np.maximum(ALIASED * sizes[aliased, 0], ROUNDING * np.abs(shift[aliased])), 1e-30)
    directions = np.zeros((design.n_columns + 1, 2))
    directions[aliased] = np.random.default_rng(0).normal(size=(len(aliased), 2)) / units[:, None]
    if len(others := np.append(kept, np.full(int(has_intercept), design.n_columns))):
        root = even_root(design, others)
        for _ in range(3):  # least squares on the other columns, refined
            directions[others] -= root @ (root.T @ design.total(partial(_gram_product, directions=directions))[others])
        directions[others] *= np.abs(directions[others]) * sizes[others] > 1  # the rest is rounding error
    left = np.sqrt(design.total(partial(_squared_moves, directions)))
    directions[-1] -= shift @ directions[:-1]
    return directions / np.maximum(2 * left + ROUNDING * (np.abs(shift) @ np.abs(directions[:-1])), 4)


def gram(design: Design, columns: Indices, factors: Floats | None = None) -> Floats:
    """Among some columns of [X, 1], under the weights, which any `factors` multiply in a design in memory."""
    if isinstance(design, JointDesign):
        whole = design.weighted_gram(rows.weights_of(design.source) * (1 if factors is None else factors))
    else:
        whole = design.total(partial(_gram, factors=factors))
    return whole[np.ix_(columns, columns)]


def even_root(design: Design, columns: Indices) -> Floats:
    """Of the inverse of the `gram`."""
    if len((inverse := Whitening.of(gram(design, columns))).weak) and not isinstance(design, JointDesign):
        inverse.refine(partial(_product, design, columns))
    return inverse.root


def _far_from_zero(design: Design) -> Mask:
    return (design.moments.squares > FAR_FROM_ZERO * design.moments.spread)[:, 0]


def _sample_is_sound(design: Design) -> bool:
    """Columns that are independent in some rows are so in all, which spares a tall design a Gram matrix."""
    stride = design.n_rows // (20 * design.n_columns + 2000)
    if stride < 4 or design.is_sparse or not design.in_memory:
        return False
    sample = design.in_memory.rows(np.arange(0, design.n_rows, stride))
    if not sample.is_in_single_range() or _far_from_zero(sample).any():
        return False
    return not len(Whitening.of(_gram(sample), damped=True).weak)


def _aliased(design: Design, layout: Layout, shift: Floats) -> Mask:
    """The columns that are combinations of the intercept and the columns before them."""
    squares = (matrix := gram(design, layout.rows)).diagonal()
    aliased, basis = squares == 0, Whitening.of(matrix, damped=True)
    least = np.maximum(
        ALIASED**2 * squares, (ROUNDING * np.append(shift, 0)[layout.rows]) ** 2 * design.class_totals.sum()
    )
    # A triangular direction is its own column less the best fit by the earlier ones, times its diagonal entry.
    least *= basis.root.diagonal() ** 2
    aliased |= least >= 1
    if len(basis.weak):
        left = basis.measure_weak(partial(_product, design, layout.rows))
        for at, column in enumerate(basis.weak):
            aliased[column] |= left[at, at] <= max(least[column], UNMEASURABLE)
            if not aliased[column]:
                left[at + 1 :, at + 1 :] -= np.outer(left[at + 1 :, at], left[at, at + 1 :] / left[at, at])
    return aliased[layout.slopes]


def _product(design: Design, columns: Indices, directions: Floats) -> Floats:
    """The `gram` times the directions, through the data."""
    padded = np.zeros((design.n_columns + 1, directions.shape[1]))
    padded[columns] = directions
    return design.total(partial(_gram_product, directions=padded))[columns]


def _squared_moves(directions: Floats, part: LocalDesign) -> Floats:
    return (rows.margins(part.storage, directions) ** 2).sum(axis=1, where=rows.weights_of(part) > 0)


def _gram(part: LocalDesign, factors: Floats | None = None) -> Floats:
    return part.weighted_gram(rows.weights_of(part) * (1 if factors is None else factors))


def _gram_product(part: LocalDesign, directions: Floats) -> Floats:
    batches = np.array_split(directions, -(-directions.shape[1] // _DIRECTIONS_A_PASS), axis=1)
    weights = rows.weights_of(part)
    return np.hstack([rows.column_sums(part, weights * rows.margins(part.storage, batch)) for batch in batches])
