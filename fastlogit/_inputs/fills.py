"""What a missing number reads as: its column's mean, so that shifting the column changes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlogit._designs.filled import FilledStorage, Gaps, column_moments
from fastlogit._designs.storage import Storage
from fastlogit._frames.frame import Frame
from fastlogit._types import Floats, Indices


@dataclass(frozen=True, eq=False)
class Fills:
    """For each input column. Both are 0 for one that is categorical, or has shown no number."""

    means: Floats
    weights: Floats  # of the rows with a number

    @classmethod
    def of_sums(cls, sums: Floats, weights: Floats) -> Fills:
        # Infinity is refused later, by its row.
        return cls(np.divide(sums, weights, out=np.zeros(len(sums)), where=(weights > 0) & np.isfinite(sums)), weights)

    @classmethod
    def of_matrix(cls, storage: Storage, indicated: Indices, weights: Floats | None) -> Fills:
        """`indicated` are the columns that hold NaN."""
        width = storage.shape[1]
        zeroed = FilledStorage(storage, Gaps(indicated, np.zeros(width))) if len(indicated) else storage
        moments = column_moments(zeroed, weights)
        present = np.full(width, moments.total[0])
        present[indicated] -= moments.sums[width:, 0]
        return cls.of_sums(moments.sums[:width, 0], present * (present > 1e-12 * moments.total[0]))

    @classmethod
    def of_frame(cls, frame: Frame, positions: Sequence[int | None], weights: Floats | None) -> Fills:
        """`positions` has each numeric column's place in the frame, and None for the others."""
        sums, present = np.zeros((2, len(positions)))
        for at, position in enumerate(positions):
            if position is not None:
                values = frame.numbers(position).values
                counted = np.isfinite(values) * (1.0 if weights is None else weights)
                sums[at], present[at] = (np.where(counted, values, 0) * counted).sum(), counted.sum()
        return cls.of_sums(sums, present)

    def __getitem__(self, columns: Any) -> Fills:
        return Fills(self.means[columns], self.weights[columns])

    def __add__(self, other: Fills) -> Fills:
        weights = self.weights + other.weights
        share = np.divide(other.weights, weights, out=np.zeros(len(weights)), where=weights > 0)
        return Fills(self.means + share * (other.means - self.means), weights)
