"""The elastic net with bounds, which treats each coefficient by itself."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Self

import numpy as np

from fastlogit import _native
from fastlogit._penalties.penalty import Face, Penalty
from fastlogit._types import Floats, Indices, Mask

_ZERO, _OPEN = np.zeros((1, 1)), (np.full((1, 1), -np.inf), np.full((1, 1), np.inf))


class ElasticNet(Penalty):
    """Σ l2 / 2 coef² + l1 |coef|, within bounds. `l2` and `l1` have one column; bounds may have one for each margin."""

    kernel: _native.ElasticNet

    def __init__(
        self,
        l2: Floats,
        l1: Floats | None = None,
        bounds: tuple[Floats, Floats] | None = None,
        fit_intercept: bool = True,
    ) -> None:
        self._l2, self._l1, self._bounds, self.fit_intercept = l2, l1, bounds, fit_intercept
        lower, upper = bounds or _OPEN
        self.kernel = _native.ElasticNet(l2, _ZERO if l1 is None else l1, lower, upper, fit_intercept)
        self.is_smooth, self.makes_zeros = l1 is None and bounds is None, l1 is not None
        self.has_free_intercept = fit_intercept and not l2[-1, 0] and (l1 is None or not l1[-1, 0])

    def __reduce__(self) -> tuple[Any, ...]:
        return ElasticNet, (self._l2, self._l1, self._bounds, self.fit_intercept)

    @classmethod
    def none(cls, n_columns: int, fit_intercept: bool = True) -> Self:
        return cls(np.zeros((n_columns + 1, 1)), fit_intercept=fit_intercept)

    @cached_property
    def unpenalised(self) -> Mask:  # type: ignore[override]
        free = self._l2[:-1, 0] == 0
        return free if self._l1 is None else free & (self._l1[:-1, 0] == 0)

    @cached_property
    def unrestrained(self) -> Mask:  # type: ignore[override]
        free = np.empty(len(self._l2), bool)
        free[:-1], free[-1] = self.unpenalised, self.has_free_intercept
        return free if self._bounds is None else free & np.isinf(self._bounds).all(axis=(0, 2))

    @cached_property
    def stiffness(self) -> Floats:  # type: ignore[override]
        return self._l2 if self.fit_intercept else np.vstack([self._l2[:-1], [np.inf]])

    def value(self, coef: Floats) -> float:
        return self.kernel.value(coef)

    def ridge_gradient(self, coef: Floats) -> Floats:
        return self._l2 * coef

    def term_change(self, coef: Floats, step: Floats) -> float:
        return 0.0 if self._l1 is None else float((self._l1 * (np.abs(coef + step) - np.abs(coef))).sum())

    def term_slope(self, coef: Floats, direction: Floats) -> float:
        if self._l1 is None:
            return 0.0
        return float((self._l1 * np.where(coef, np.sign(coef) * direction, -abs(direction))).sum())

    def proximal(self, aim: Floats, steps: Floats) -> Floats:
        if self._l1 is not None:
            threshold = steps * self._l1
            aim = aim - np.clip(aim, -threshold, threshold)
        return self.feasible(aim)

    def face(self, coef: Floats) -> Face:
        lower, upper = self._bounds or _OPEN
        slope = (_ZERO if self._l1 is None else self._l1) * np.sign(coef)
        mask = (lower < coef) & (coef < upper)
        if self._l1 is not None:
            mask &= (coef != 0) | (self._l1 == 0)
        mask[-1] &= self.fit_intercept
        lower, upper = (
            np.where(slope > 0, np.maximum(lower, 0), lower),
            np.where(slope < 0, np.minimum(upper, 0), upper),
        )
        return Face(mask, slope, lower, upper)

    def feasible(self, coef: Floats) -> Floats:
        coef = coef.copy() if self._bounds is None else np.clip(coef, *self._bounds)
        if not self.fit_intercept:
            coef[-1] = 0
        return coef

    def recession(self, direction: Floats) -> Floats:
        lower, upper = self._bounds or _OPEN
        is_open = np.where(direction > 0, upper == np.inf, lower == -np.inf)
        return direction * (is_open & np.append(self.unpenalised, self.has_free_intercept)[:, None])

    def violations(self, coef: Floats, gradient: Floats) -> Floats:
        return self.kernel.violations(coef, gradient)

    def entry_strength(self, coef: Floats, gradient: Floats) -> float:
        lower, upper = self._bounds or _OPEN
        outward = np.maximum(-gradient * ((coef >= 0) & (coef < upper)), gradient * ((coef <= 0) & (coef > lower)))
        restraint = self._l2 * np.abs(coef) + (0 if self._l1 is None else self._l1)
        return float(np.divide(outward, restraint, out=np.zeros_like(outward), where=restraint > 0)[:-1].max())

    def gap(self, coef: Floats, gradient: Floats, tolerance: Floats, loss: float, divergence: float) -> float:
        return self.kernel.gap(coef, gradient, tolerance, loss, divergence)

    def box(self, n_margins: int) -> Floats | None:
        if self.is_smooth:
            return None
        box = np.empty((2, len(self._l2), n_margins))
        box[0], box[1] = self._bounds or _OPEN
        if not self.fit_intercept:
            box[:, -1] = 0
        return box.reshape(2, -1)

    def write_shrinkage(self, rates: Floats, out: Floats) -> None:
        np.multiply(rates, self._l2[:, 0], out=out[0])
        if self._l1 is not None:
            np.multiply(rates, self._l1[:, 0], out=out[1])

    def scaled(self, factor: float) -> Self:
        l1 = None if self._l1 is None or factor == 0 else factor * self._l1
        return type(self)(factor * self._l2, l1, self._bounds, self.fit_intercept)

    def pinned(self, coef: Floats) -> Penalty:
        held = np.append(~self.unpenalised, False)[:, None]
        lower, upper = (np.where(held, coef, bound) for bound in self._bounds or _OPEN)
        return ElasticNet(0 * self._l2, None, (lower, upper) if held.any() else self._bounds, self.fit_intercept)

    def columns(self, columns: Indices) -> Self:
        rows = np.append(columns, -1)
        bounds = self._bounds and (self._bounds[0][rows], self._bounds[1][rows])
        return type(self)(self._l2[rows], None if self._l1 is None else self._l1[rows], bounds, self.fit_intercept)

    def margins(self, kept: Indices) -> Self:
        if self._bounds is None or self._bounds[0].shape[1] == 1:
            return self
        return type(self)(self._l2, self._l1, (self._bounds[0][:, kept], self._bounds[1][:, kept]), self.fit_intercept)
