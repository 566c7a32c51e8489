"""The likelihood of two classes given each stratum's number of cases, which no stratum's intercept enters."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastlogit import _native
from fastlogit._losses.binomial import Binomial
from fastlogit._types import Floats, Indices

MOST_STATES = 1 << 25  # rows x the rarer class, in one stratum: a thread keeps 16 bytes for each


class Terms(NamedTuple):
    """All without weights."""

    losses: Floats  # of the strata
    residuals: Floats  # of the rows
    products: Floats  # of the second derivative with some directions of the margins


class Conditional(Binomial):
    """Stratum s has the rows from starts[s] to starts[s + 1], with cases and controls among them."""

    def __init__(self, y: Floats, starts: Indices) -> None:
        self.y, self.starts, self.sizes = y, starts, np.diff(starts)
        self.n_cases = self.sums(y).astype(np.intp)

    def __reduce__(self) -> tuple[Any, ...]:
        return Conditional, (self.y, self.starts)

    def sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts[:-1])

    def terms(self, margins: Floats, directions: Floats | None = None) -> Terms:
        directions = np.empty((0, len(margins))) if directions is None else np.ascontiguousarray(directions)
        return Terms(*_native.conditional_terms(margins, self.y, self.starts, self.n_cases, directions))

    def largest_drop(self, residuals: Floats, changes: Floats) -> float:
        """The largest share of its probability that any choice of cases loses, to first order in these changes."""
        strata = np.repeat(np.arange(len(self.sizes)), self.sizes)
        is_lowest = np.arange(len(changes)) < (self.starts[:-1] + self.n_cases)[strata]
        least = self.sums(changes[np.lexsort((changes, strata))] * is_lowest)
        return float((self.sums((self.y + residuals) * changes) - least).max())

    def leads(self, changes: Floats) -> tuple[Floats, Floats]:
        """For each stratum, the least and the most by which a case gains on a control."""

        def highest(values: Floats, label: int) -> Floats:
            return np.maximum.reduceat(np.where(self.y == label, values, -np.inf), self.starts[:-1])

        return -highest(-changes, 1) - highest(changes, 0), highest(changes, 1) + highest(-changes, 0)
