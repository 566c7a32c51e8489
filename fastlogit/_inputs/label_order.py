"""Rows that come sorted by label, of which one pass would remember only the last."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np

from fastlogit._inputs.batch import Batch
from fastlogit._types import Floats

LEAST_ROWS = 20
LEAST_STREAM_MIXING = 0.4


def are_ordered(y: Floats) -> bool:
    """Whether the class number changes from row to row clearly less often than it would in a random order."""
    if len(y) < LEAST_ROWS:
        return False
    counts, n_changes = np.bincount(y.astype(np.intp)), int(np.count_nonzero(y[1:] != y[:-1]))
    return bool(0 < n_changes < np.count_nonzero(counts)) or _are_few(n_changes, _random_changes(counts), 0.9)


class StreamOrder:
    """Counts the changes of label in a stream whose batches are each learnt in a random order."""

    def __init__(self) -> None:
        self.counts, self.n_changes, self.last = Counter[Any](), 0.0, dict[Any, int]()

    def add(self, batch: Batch) -> None:
        classes, numbers = batch.labels()
        if len(numbers):
            counts = np.bincount(numbers.astype(np.intp))
            own = dict(zip(classes.tolist(), counts.tolist(), strict=True))
            self.n_changes += _random_changes(counts) + (len(own) == 1 and own.keys() != self.last.keys())
            self.counts.update(own)
            self.last = own

    def check(self) -> None:
        if self.counts and _are_few(
            self.n_changes, _random_changes(np.array([*self.counts.values()])), LEAST_STREAM_MIXING
        ):
            raise ValueError(
                "The batches are sorted by label, so one pass would remember only the last. Shuffle the rows, or leave "
                "solver at 'auto', which reaches the optimum in any order."
            )


def _random_changes(counts: np.ndarray) -> float:
    return float(counts.sum() - counts @ (counts / counts.sum()))


def _are_few(n_changes: float, expected: float, share: float) -> bool:
    return n_changes < share * expected - 4 * math.sqrt(max(expected, 0))
