"""The interface of a penalty: a ridge, plus a convex term that need not be smooth.

Coefficients have a row for each column of X and a last for the intercepts, and a column for each margin.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

from fastlogit import _native
from fastlogit._types import Floats, Indices, Mask


class TermHessian(Protocol):
    """The second derivatives of a term that is curved on its face."""

    damping: (
        float  # from zero to under one: the share of the curvature across the face that its flat directions get too
    )

    def add_times(self, product: Floats, direction: Floats) -> Floats:
        """Add its Hessian times `direction` to `product`, and return that."""

    def add_to(self, matrix: Floats, members: Indices) -> None:
        """Add its Hessian to one among some coefficients, given by their places when they go margin by margin."""

    def inverse(self, diagonal: Floats, centre: Floats) -> Callable[[Floats], Floats]:
        """On the face, that of its Hessian plus a diagonal one of columns less their `centre`."""

    def projected(self, step: Floats) -> Floats:
        """The step, except that what would leave the face stops at its edge."""

    def room(self, step: Floats) -> float:
        """The share of a step, up to one, that stays on the face."""


class Face(NamedTuple):
    """The region around a point in which the term is smooth."""

    mask: Mask  # the coefficients that can move in it
    slope: Floats  # of the term
    lower: Floats
    upper: Floats
    hessian: TermHessian | None = None  # unless the term is linear there


class Penalty(ABC):
    fit_intercept: bool  # if not, the intercepts stay at zero
    has_free_intercept: bool
    is_smooth: bool  # whether the ridge is all
    makes_zeros: bool
    is_curved = False  # whether its faces have a `hessian`
    unpenalised: Mask  # the columns that nothing but a bound restrains
    unrestrained: Mask  # the rows of the coefficients that nothing at all does
    stiffness: Floats  # the ridge's curvature, in one column; infinite for an intercept that may not move
    kernel: _native.ElasticNet | None = None  # for the compiled methods, which go one coefficient at a time
    group_kernel: _native.GroupNorms | None = None  # for the one that goes a group at a time

    @abstractmethod
    def value(self, coef: Floats) -> float: ...

    @abstractmethod
    def ridge_gradient(self, coef: Floats) -> Floats:
        """As a new array. It is also the ridge's Hessian times `coef`."""

    @abstractmethod
    def term_change(self, coef: Floats, step: Floats) -> float:
        """How much the other term grows over a step."""

    @abstractmethod
    def term_slope(self, coef: Floats, direction: Floats) -> float:
        """Its derivative along `direction`, on arriving at `coef`."""

    @abstractmethod
    def proximal(self, aim: Floats, steps: Floats) -> Floats:
        """Minimise the term plus Σ (coef - aim)² / (2 steps)."""

    @abstractmethod
    def face(self, coef: Floats) -> Face: ...

    @abstractmethod
    def feasible(self, coef: Floats) -> Floats:
        """The nearest coefficients that are allowed, as a new array."""

    @abstractmethod
    def recession(self, direction: Floats) -> Floats:
        """The part of a direction that can be followed for ever at no cost."""

    @abstractmethod
    def violations(self, coef: Floats, gradient: Floats) -> Floats:
        """For each column at zero, how far the loss's gradient exceeds what holds it there; infinite for the others."""

    def sensitivities(self, lengths: Floats) -> Floats:
        """For columns of these lengths, the most that their violations grow as the residuals move a unit distance."""
        return lengths

    @abstractmethod
    def entry_strength(self, coef: Floats, gradient: Floats) -> float:
        """The least multiple of the penalty that keeps the penalised coefficients where they are."""

    @abstractmethod
    def gap(self, coef: Floats, gradient: Floats, tolerance: Floats, loss: float, divergence: float) -> float:
        """The duality gap at `coef`, by the penalty's conjugate.

        The dual point has this gradient, give or take `tolerance`, and this divergence from `coef`'s probabilities.
        """

    def box(self, n_margins: int) -> Floats | None:
        """For stochastic steps: the lower and upper bound of each coefficient, or None if the penalty is smooth."""
        raise NotImplementedError

    def write_shrinkage(self, rates: Floats, out: Floats) -> None:
        """For stochastic steps at these rates: the share that each column decays by, and any threshold."""
        raise NotImplementedError

    @abstractmethod
    def scaled(self, factor: float) -> Penalty: ...

    @abstractmethod
    def pinned(self, coef: Floats) -> Penalty:
        """No penalty, but bounds that hold the penalised coefficients as they are in `coef`."""

    @abstractmethod
    def columns(self, columns: Indices) -> Self:
        """The penalty of some columns and the intercepts."""

    @abstractmethod
    def margins(self, kept: Indices) -> Self: ...
