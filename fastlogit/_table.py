"""The in-memory form of a data frame: numbers beside integer codes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

NUMERIC = -1  # whose size is the column's width
NO_ENTRY = -1


@dataclass
class Table:
    """A matrix whose one-hot blocks are held as codes.

    The matrix columns follow the frame's: one for a numeric column, one for each level of a categorical column.
    """

    numbers: NDArray[np.float64]  # rows x numeric columns, Fortran order
    codes: NDArray[np.int32]  # rows x categorical columns, Fortran order; NO_ENTRY sets no level
    level_counts: NDArray[np.intp]  # for each frame column, its number of levels, or NUMERIC

    @property
    def widths(self) -> NDArray[np.intp]:
        """The number of matrix columns that each frame column takes."""
        return abs(self.level_counts)

    @property
    def starts(self) -> NDArray[np.intp]:
        """The first matrix column of each frame column."""
        return np.cumsum(self.widths) - self.widths

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.numbers), sum(map(abs, self.level_counts.tolist()))

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> Table:
        return Table(np.asfortranarray(self.numbers[rows]), np.asfortranarray(self.codes[rows]), self.level_counts)
