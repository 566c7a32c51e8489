"""A penalty as arrays. Its mathematics is in a kernel, which `kernel` chooses.

Coefficients have a row for each column of X and a last for the intercepts, and a column for each margin.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fastlogit import _native
from fastlogit._types import Floats, Indices, Mask


@dataclass(slots=True)
class Penalty:
    """Σ l2 / 2 coef², plus Σ l1 |coef| within `bounds`, or else with `groups` the group lasso whose scales are `l1`.

    `l2` and `l1` have one column, and bounds the shape of the coefficients.
    """

    l2: Floats
    l1: Floats | None = None
    bounds: tuple[Floats, Floats] | None = None
    fit_intercept: bool = True  # if not, the intercepts stay at zero
    groups: Indices | None = None  # a number for each row

    @classmethod
    def none(cls, n_columns: int, fit_intercept: bool = True) -> Penalty:
        return cls(np.zeros((n_columns + 1, 1)), fit_intercept=fit_intercept)

    @property
    def kind(self) -> type[_native.Penalty]:
        if self.is_smooth:
            return _native.Penalty
        return _native.ElasticNet if self.l1 is None or self.groups is None else _native.GroupLasso

    def kernel(self, n_margins: int) -> _native.Penalty:
        groups = None if self.l1 is None else self.groups
        return self.kind(n_margins, self.l2, self.l1, self.bounds, groups, self.fit_intercept)

    @property
    def is_smooth(self) -> bool:
        """Whether the ridge is all."""
        return self.l1 is None and self.bounds is None

    @property
    def has_free_intercept(self) -> bool:
        return self.fit_intercept and not self.l2.item(-1) and (self.l1 is None or not self.l1.item(-1))

    @property
    def unpenalised(self) -> Mask:
        """The columns that nothing but a bound restrains."""
        return _native.free_rows(self.l2, self.l1)[:-1]

    @property
    def unrestrained(self) -> Mask:
        """The rows of the coefficients that nothing at all does."""
        free = _native.free_rows(self.l2, self.l1)
        if not self.fit_intercept:
            free[-1] = False
        return free if self.bounds is None else free & np.isinf(self.bounds).all(axis=(0, 2))

    @property
    def stiffness(self) -> Floats:
        """The ridge's curvature; infinite for an intercept that may not move."""
        return self.l2 if self.fit_intercept else np.vstack([self.l2[:-1], [np.inf]])

    def value(self, coef: Floats) -> float:
        return self.kernel(coef.shape[1]).value_at(np.ascontiguousarray(coef))

    def feasible(self, coef: Floats) -> Floats:
        """The nearest coefficients that are allowed, as a new array."""
        coef = coef.copy() if self.bounds is None else np.clip(coef, *self.bounds)
        if not self.fit_intercept:
            coef[-1] = 0
        return coef

    def entry_strength(self, coef: Floats, gradient: Floats) -> float:
        """The least multiple of the penalty that keeps the penalised coefficients where they are."""
        kernel = self.kernel(coef.shape[1])
        outward = kernel.violations_at(coef, gradient, 1e-100)  # without any term, nothing is held at zero
        restraint = outward - kernel.violations_at(coef, gradient, 1)
        if coef.any():  # a bound may hold a coefficient away from zero
            outward = np.where(coef == 0, outward, np.maximum(-gradient * np.sign(coef), 0))
            restraint = np.where(coef == 0, restraint, self.l2 * abs(coef) + (0 if self.l1 is None else self.l1))
            outward *= self.bounds is None or self.bounds[0] < self.bounds[1]
        return float(np.divide(outward, restraint, out=np.zeros_like(outward), where=restraint > 0)[:-1].max(initial=0))

    def scaled(self, factor: float) -> Penalty:
        l1 = None if self.l1 is None or factor == 0 else factor * self.l1
        return Penalty(factor * self.l2, l1, self.bounds, self.fit_intercept, self.groups)

    def pinned(self, coef: Floats) -> Penalty:
        """No penalty, but bounds that hold the penalised coefficients as they are in `coef`."""
        held = np.append(~self.unpenalised, False)[:, None]
        lower, upper = (np.where(held, coef, bound) for bound in self.bounds or (-np.inf, np.inf))
        return Penalty(0 * self.l2, None, (lower, upper) if held.any() else self.bounds, self.fit_intercept)

    def columns(self, columns: Indices) -> Penalty:
        """The penalty of some columns and the intercepts."""
        rows = np.append(columns, -1)
        l1, bounds = None if self.l1 is None else self.l1[rows], self.bounds
        groups = None if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1]
        return Penalty(self.l2[rows], l1, bounds and (bounds[0][rows], bounds[1][rows]), self.fit_intercept, groups)

    def margin(self, k: int) -> Penalty:
        return replace(self, bounds=self.bounds and (self.bounds[0][:, [k]], self.bounds[1][:, [k]]))
