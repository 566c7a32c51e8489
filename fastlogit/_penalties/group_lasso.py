"""The group lasso (Yuan and Lin, 2006) with a ridge. A group holds its columns' coefficients for all margins."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastlogit import _native
from fastlogit._penalties.elastic_net import ElasticNet
from fastlogit._penalties.penalty import Face, Penalty
from fastlogit._types import Floats, Indices, Mask

_OPEN = np.full((1, 1), -np.inf), np.full((1, 1), np.inf)


class GroupLasso(Penalty):
    """Σ l2 / 2 coef², plus for each group the norm of scales * coef, times the root of the number of margins.

    `l2` and `scales` have one column. A row whose scale is zero is a group of its own.
    """

    is_smooth, makes_zeros, is_curved = False, True, True

    def __init__(self, l2: Floats, scales: Floats, groups: Indices, fit_intercept: bool = True) -> None:
        self._l2, self._scales, self._groups, self.fit_intercept = l2, scales, groups, fit_intercept
        self._ridge, self._is_free = ElasticNet(l2, fit_intercept=fit_intercept), (l2 == 0) & (scales == 0)
        self.has_free_intercept = fit_intercept and bool(self._is_free[-1, 0])
        self.unpenalised, self.stiffness = self._is_free[:-1, 0], self._ridge.stiffness
        self.group_kernel = self._norms = _native.GroupNorms(groups, scales[:, 0], self.stiffness[:, 0])

    def __reduce__(self) -> tuple[Any, ...]:
        return GroupLasso, (self._l2, self._scales, self._groups, self.fit_intercept)

    @cached_property
    def unrestrained(self) -> Mask:  # type: ignore[override]
        return np.append(self.unpenalised, self.has_free_intercept)

    def _term(self, coef: Floats) -> Floats:
        """Each group's part of it."""
        return math.sqrt(coef.shape[1]) * np.sqrt(self._norms.products(coef, coef))

    def value(self, coef: Floats) -> float:
        return self._ridge.value(coef) + float(self._term(coef).sum())

    def ridge_gradient(self, coef: Floats) -> Floats:
        return self._l2 * coef

    def term_change(self, coef: Floats, step: Floats) -> float:
        return self._norms.change(coef, step)

    def term_slope(self, coef: Floats, direction: Floats) -> float:
        sizes = self._term(coef)
        along = coef.shape[1] * self._norms.products(coef, direction)
        return float(np.divide(along, sizes, out=-self._term(direction), where=sizes > 0).sum())

    def proximal(self, aim: Floats, steps: Floats) -> Floats:
        return self.feasible(self._norms.proximal(aim, steps))

    def face(self, coef: Floats) -> Face:
        hessian = _native.GroupHessian(self._norms, coef, self.fit_intercept)
        return Face(hessian.mask, hessian.slope, *_OPEN, hessian)

    def feasible(self, coef: Floats) -> Floats:
        return self._ridge.feasible(coef)

    def recession(self, direction: Floats) -> Floats:
        return direction * self.unrestrained[:, None]

    def violations(self, coef: Floats, gradient: Floats) -> Floats:
        """In the units of the gradient over the scales, and the same for all of a group's columns."""
        excess = np.where(self._term(coef) > 0, np.inf, self._norms.dual(gradient) - math.sqrt(coef.shape[1]))
        return np.where(self.unpenalised, np.inf, excess[self._groups[:-1]])

    def sensitivities(self, lengths: Floats) -> Floats:
        reach = math.sqrt(2) * self._norms.dual(np.append(lengths, 0)[:, None])  # what one margin gains, others lose
        return reach[self._groups[:-1]] + 1e-150

    def entry_strength(self, coef: Floats, gradient: Floats) -> float:
        return float(self._norms.dual(gradient)[self._groups[:-1]].max()) / math.sqrt(coef.shape[1])

    def gap(self, coef: Floats, gradient: Floats, tolerance: Floats, loss: float, divergence: float) -> float:
        return self._norms.gap(coef, gradient, tolerance, loss, divergence)

    def scaled(self, factor: float) -> Penalty:
        if factor == 0:
            return self._ridge.scaled(0)
        return GroupLasso(factor * self._l2, factor * self._scales, self._groups, self.fit_intercept)

    def pinned(self, coef: Floats) -> Penalty:
        return ElasticNet(self._l2, self._scales, None, self.fit_intercept).pinned(coef)

    def columns(self, columns: Indices) -> Self:
        rows = np.append(columns, -1)
        groups = np.unique(self._groups[rows], return_inverse=True)[1]
        return type(self)(self._l2[rows], self._scales[rows], groups, self.fit_intercept)

    def margins(self, kept: Indices) -> Self:
        return self
