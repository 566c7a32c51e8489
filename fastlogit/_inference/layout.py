"""The map between a design's coefficient array and the vector of parameters that are estimated."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlogit._cached import cached_property
from fastlogit._types import Floats, Indices


@dataclass(frozen=True)
class Layout:
    """Parameters go class by class, each with its intercept first. The first class is the reference, and has none.

    An ordinal model's thresholds are the last of its columns, as are a mixed model's standard deviations.
    """

    n_columns: int
    n_margins: int
    fit_intercept: bool
    n_thresholds: int = 0
    n_deviations: int = 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).pop("positions", None)  # 0.1.0 cached them in another order

    @property
    def n_logits(self) -> int:
        return max(self.n_margins - 1, 1)

    @property
    def n_own(self) -> int:
        return self.n_thresholds + self.n_deviations

    @cached_property
    def rows(self) -> Indices:
        """The rows of a coefficient array that are estimated, in the parameters' order."""
        return np.append(np.full(int(self.fit_intercept), self.n_columns), np.arange(self.n_columns))

    @cached_property
    def positions(self) -> Indices:
        """Each parameter's place among the coefficients, margin by margin."""
        margins = np.arange(self.n_margins)[-self.n_logits :]
        return (margins[:, None] * (self.n_columns + 1) + self.rows).ravel()

    @property
    def size(self) -> int:
        return len(self.positions)

    @property
    def n_shown(self) -> int:
        """The parameters that users see as coefficients, which come first."""
        return self.size - self.n_deviations

    @property
    def slopes(self) -> Indices:
        """The parameters that are not intercepts or the loss's own."""
        return np.flatnonzero(np.tile(self.rows < self.n_columns - self.n_own, self.n_logits))

    def to_coef(self, parameters: Floats) -> Floats:
        coef = np.zeros((self.n_columns + 1) * self.n_margins)
        coef[self.positions] = parameters
        return np.ascontiguousarray(coef.reshape(self.n_margins, -1).T)

    def from_coef(self, coef: Floats) -> Floats:
        return self.pick(coef if self.n_margins == 1 else coef - coef[:, :1])

    def pick(self, gradient: Floats) -> Floats:
        """The parameters' entries of an array with a column for each margin."""
        return gradient.ravel("F")[self.positions]

    def stack(self, sums: Floats) -> Floats:
        """The parameters' entries of an array with a column for each class but the reference."""
        return sums[self.rows].T.ravel()

    def unshifted(self, values: Floats, shift: Floats | None) -> Floats:
        """Turn the parameters for X - shift, or each column of a matrix of them, into those for X."""
        if shift is None:
            return values
        blocks = values.reshape(self.n_logits, len(self.rows), -1).copy()
        if self.n_thresholds:
            blocks[0, len(shift) :] += shift @ blocks[0, : len(shift)]
        else:
            blocks[:, 0] -= shift @ blocks[:, 1 : 1 + len(shift)]
        return blocks.reshape(values.shape)
