"""What online learning carries from batch to batch, beside the coefficients. It grows with the columns seen."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlogit import _native
from fastlogit._designs.design import Moments
from fastlogit._types import Floats, Indices

SUM, SQUARES, NONZERO, N_SUMS = range(4)  # a record's fields, as in src/online/; two for each margin follow


@dataclass(frozen=True)
class Seen:
    """Sums over some rows, for every column."""

    n_rows: int
    moments: Moments
    nonzero: Floats  # for each column, the weight of the rows where it is not zero
    class_totals: Floats


class Records:
    """A record for each column that has had a value, and one for the intercept. All others are zeros."""

    def __init__(self, n_columns: int, columns: Indices, values: Floats) -> None:
        """`values` has a row for each of `columns`, and then the intercept's."""
        self.n_columns, self._size = n_columns, len(columns) + 2
        self._values = np.vstack([0 * values[-1], values[-1], values[:-1]], dtype=float)  # the first is for the unseen
        self._places = np.zeros(n_columns, np.int32)  # only the pages that are written to take memory
        self._places[columns] = np.arange(2, self._size)

    @classmethod
    def empty(cls, n_columns: int, n_margins: int) -> Records:
        return cls(n_columns, np.arange(0), np.zeros((1, N_SUMS + 2 * n_margins)))

    @property
    def shape(self) -> tuple[int, int]:
        """That of `coef_`."""
        return (self._values.shape[1] - N_SUMS) // 2, self.n_columns

    def reserve(self, n_columns: int) -> None:
        """Make room for columns at the end."""
        self._places = with_room(self._places, n_columns)

    def take(self, columns: Indices) -> tuple[Indices, Floats]:
        """Where the records of these columns and the intercept lie, and a copy of them."""
        places = np.empty(len(columns) + 1, np.intp)
        places[:-1], places[-1] = self._places.take(columns), 1
        values = np.empty((len(places), self._values.shape[1]))
        _native.copy_rows(self._values, places, values, True)
        return places, values

    def put(self, columns: Indices, places: Indices, values: Floats) -> None:
        """The inverse of `take`."""
        if np.count_nonzero(places) < len(places):
            new = (places == 0).nonzero()[0]
            self._values = with_room(self._values, size := self._size + len(new))
            places[new] = self._places[columns[new]] = np.arange(self._size, size)
            self._size = size
        _native.copy_rows(self._values, places, values, False)

    def listed(self) -> tuple[Indices, Floats]:
        """The constructor's arguments, with the columns rising."""
        columns = np.flatnonzero(self._places)
        return columns, self.take(columns)[1]


def with_room(array: np.ndarray, length: int, axis: int = 0) -> np.ndarray:
    """The array, or a copy with zeros after it. Doubling makes the copies cost no more than the items."""
    if length <= array.shape[axis]:
        return array
    shape = list(array.shape)
    shape[axis] = max(length, 2 * shape[axis])
    larger = np.zeros(shape, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger


@dataclass
class Memory:
    fitted_weight: float = 0.0  # of the rows that an earlier whole fit learnt from
    n_rows: int = 0  # that were learnt online
    class_totals: Floats | None = None  # of those
    method: str = "sgd"  # whose numbers follow the sums in each record: the L1 credits, or FTRL's state
    loss: float = 0.0  # of the rows before they were learnt
    scored_weight: float = 0.0  # of the rows in that loss

    def __post_init__(self) -> None:
        self.records: Records | None = None

    @classmethod
    def of_sums(cls, fitted_weight: float, seen: Seen | None, credits: Floats | None) -> Memory:
        """From `seen` and `credits`."""
        if seen is None:
            return cls(fitted_weight)
        n_columns, total = len(seen.nonzero), seen.moments.total[0]
        values = np.zeros((n_columns + 1, N_SUMS + 2 * (len(seen.class_totals) if len(seen.class_totals) > 2 else 1)))
        values[:-1, :N_SUMS] = np.column_stack([seen.moments.sums, seen.moments.squares, seen.nonzero])
        values[-1, :N_SUMS], values[:, N_SUMS:] = total, 0 if credits is None else credits.reshape(len(values), -1)
        memory, columns = cls(fitted_weight, seen.n_rows, seen.class_totals), np.flatnonzero(seen.nonzero)
        memory.records = Records(n_columns, columns, values[np.append(columns, -1)])
        return memory

    @property
    def mean_loss(self) -> float:
        return self.loss / self.scored_weight if self.scored_weight else np.nan

    def _every_record(self) -> Floats:
        assert self.records is not None
        return self.records.take(np.arange(self.records.n_columns))[1]

    @property
    def seen(self) -> Seen | None:
        if self.records is None or self.class_totals is None:
            return None
        values = self._every_record()
        moments = Moments(values[-1, [NONZERO]], values[:-1, [SUM]], values[:-1, [SQUARES]])
        return Seen(self.n_rows, moments, values[:-1, NONZERO].copy(), self.class_totals)

    @property
    def credits(self) -> Floats | None:
        """How far SGD's L1 term may still pull each coefficient down, and up."""
        if self.records is None or self.method != "sgd":
            return None
        credits = self._every_record()[:, N_SUMS:].ravel()
        return credits if credits.any() else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.of_sums(**state)) if "seen" in state else state)  # as earlier releases pickled it
