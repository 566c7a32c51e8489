"""Linear combinations of a result's coefficients: their intervals and tests, by Wald's method or by profiles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr

from fastlogit._inference.delta import ChiSquaredTest, p_values
from fastlogit._inference.model import Model
from fastlogit._inference.profile import Profile
from fastlogit._types import Floats


@dataclass(frozen=True)
class Combinations:
    """`matrix` has a column for each coefficient that users see. An aliased one counts as zero."""

    model: Model
    matrix: Any
    profile: Profile | None = None

    def __call__(self, values: Floats) -> Floats:
        """From the parameters, or a root of their covariance."""
        return self.matrix[:, self.model.reported] @ self.model.unshifted(values)

    def _of_parameters(self) -> Floats:
        return self(np.eye(self.model.layout.size))

    def limits(self, level: float) -> Floats:
        uncertainty = self.model.uncertainty.through(self)
        quantiles = uncertainty.quantiles(level)
        if self.profile is None:
            return self(self.model.parameters)[:, None] + uncertainty.errors()[:, None] * quantiles
        stretches = zip(self._of_parameters(), uncertainty.stretches(), strict=True)
        limits = [
            [self.profile.limit(row, side * stretch) if stretch > 0 and row.any() else np.nan for side in quantiles]
            for row, stretch in stretches
        ]
        return np.reshape(limits, (-1, 2))

    def p_values(self) -> Floats:
        uncertainty = self.model.uncertainty.through(self)
        if self.profile is None:
            return p_values(self(self.model.parameters) / uncertainty.errors(), uncertainty.df)
        statistics = [self.profile.statistic(row[None]) if row.any() else np.nan for row in self._of_parameters()]
        return p_values(np.sqrt(statistics) / uncertainty.stretches(), uncertainty.df)

    def test(self, targets: Floats | None = None) -> ChiSquaredTest:
        """That all equal their targets, or zero. Those that follow from the others count for nothing."""
        own = sp.csr_array(self.matrix)[:, self.model.reported]
        own, targets = own[:, np.unique(own.indices)].toarray(), np.zeros(own.shape[0]) if targets is None else targets
        rows = _independent(own)
        if len(_independent(np.column_stack([own, targets]))) > len(rows):
            raise ValueError("The hypotheses contradict each other.")
        tested = Combinations(self.model, self.matrix[rows])
        uncertainty = self.model.uncertainty.through(tested)
        if self.profile is None or not len(rows):
            return uncertainty.wald_test(tested(self.model.parameters) - targets[rows])
        return uncertainty.ratio_test(self.profile.statistic(tested._of_parameters(), targets[rows]))


def _independent(matrix: Floats) -> np.ndarray:
    """As many of its rows as its rank."""
    if not matrix.size:
        return np.arange(0)
    for axis in 0, 1:
        matrix = matrix / np.maximum(np.abs(matrix).max(axis, keepdims=True), 1e-300)
    triangle, order = qr(matrix.T, mode="r", pivoting=True)
    return np.sort(order[: np.count_nonzero(np.abs(triangle.diagonal()) > 1e-10)])
