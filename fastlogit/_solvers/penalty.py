"""The elastic net with bounds, coordinate by coordinate."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastlogit._types import Floats, Indices, Mask


@dataclass(frozen=True)
class Penalty:
    """Σ l2 / 2 coef² + l1 |coef|, within bounds. Each array has a row for each column and a last for the intercept."""

    l2: Floats  # one column
    l1: Floats | None = None  # one column; None if all zero
    bounds: tuple[Floats, Floats] | None = None  # one column, or one for each margin
    fit_intercept: bool = True  # if not, the intercept stays at zero

    @classmethod
    def none(cls, n_columns: int, fit_intercept: bool = True) -> Penalty:
        return cls(np.zeros((n_columns + 1, 1)), fit_intercept=fit_intercept)

    @property
    def is_smooth(self) -> bool:
        return self.l1 is None and self.bounds is None

    @property
    def has_free_intercept(self) -> bool:
        return self.fit_intercept and not self.l2[-1, 0] and (self.l1 is None or not self.l1[-1, 0])

    @cached_property
    def unpenalised(self) -> Mask:
        """The columns that neither norm restrains."""
        free = self.l2[:-1, 0] == 0
        return free if self.l1 is None else free & (self.l1[:-1, 0] == 0)

    @cached_property
    def stiffness(self) -> Floats:
        """The penalty's curvature, which is infinite for an intercept that may not move."""
        return self.l2 if self.fit_intercept else np.vstack([self.l2[:-1], [np.inf]])

    def value(self, coef: Floats) -> float:
        ridge = 0.5 * np.vdot(self.l2 * coef, coef)
        return float(ridge if self.l1 is None else ridge + (self.l1 * np.abs(coef)).sum())

    def limits(self, n_margins: int) -> Floats:
        """The L1 strength, lower bound and upper bound of each coefficient, stacked."""
        limits = np.empty((3, len(self.l2), n_margins))
        limits[0] = 0 if self.l1 is None else self.l1
        limits[1], limits[2] = self.bounds or (-np.inf, np.inf)
        if not self.fit_intercept:
            limits[1:, -1] = 0
        return limits

    def feasible(self, coef: Floats) -> Floats:
        """The nearest coefficients that are allowed, as a new array."""
        coef = coef.copy() if self.bounds is None else np.clip(coef, *self.bounds)
        if not self.fit_intercept:
            coef[-1] = 0
        return coef

    def scaled(self, factor: float) -> Penalty:
        l1 = None if self.l1 is None or factor == 0 else factor * self.l1
        return Penalty(factor * self.l2, l1, self.bounds, self.fit_intercept)

    def columns(self, columns: Indices) -> Penalty:
        rows = np.append(columns, -1)
        bounds = self.bounds and (self.bounds[0][rows], self.bounds[1][rows])
        return Penalty(self.l2[rows], None if self.l1 is None else self.l1[rows], bounds, self.fit_intercept)

    def margins(self, kept: Indices) -> Penalty:
        """The penalty of some of the margins."""
        if self.bounds is None or self.bounds[0].shape[1] == 1:
            return self
        return Penalty(self.l2, self.l1, (self.bounds[0][:, kept], self.bounds[1][:, kept]), self.fit_intercept)


def proximal(aim: Floats, steps: Floats, limits: Floats) -> Floats:
    """Soft-threshold by `steps` times the L1 strengths, then clip to the bounds. See `Penalty.limits`."""
    threshold = steps * limits[0]
    return np.clip(aim - np.clip(aim, -threshold, threshold), limits[1], limits[2])
