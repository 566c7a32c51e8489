"""The likelihood of two classes given each stratum's number of cases, which no stratum's intercept enters."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit import _native, _threads
from fastlogit._losses.joint import Expansion, JointLoss
from fastlogit._losses.links import LOGIT
from fastlogit._types import Floats, Indices

MOST_STATES = 1 << 25  # rows x the rarer class, in one stratum: a thread keeps 16 bytes for each
_PART_STATES, _MOST_PARTS = 1 << 13, 64


class Conditional(JointLoss):
    """Stratum s has the rows from starts[s] to starts[s + 1], with cases and controls, and each with its weight."""

    link = LOGIT

    def __init__(self, y: Floats, weights: Floats | None, starts: Indices) -> None:
        self.y, self.starts, self.sizes = y, starts, np.diff(starts)
        self.weights, self.n_cases = np.ones(len(y)) if weights is None else weights, self.sums(y).astype(np.intp)
        work = np.append(0, np.cumsum(self.sizes * np.minimum(self.n_cases, self.sizes - self.n_cases + 1)))
        n_parts = min(work[-1] // _PART_STATES + 1, _MOST_PARTS)
        self.parts = np.unique(work.searchsorted(np.linspace(0, work[-1], n_parts + 1)))

    def sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.starts[:-1])

    def terms(self, margins: Floats, directions: Floats) -> tuple[Floats, Floats, Floats]:
        """Without weights: each stratum's loss, each row's residual, and the second derivative times the directions."""
        found = np.empty(len(self.sizes)), np.empty(len(margins)), np.empty(directions.shape)
        given: Any = margins, self.y, self.starts, self.n_cases, np.ascontiguousarray(directions), *found
        _threads.run(lambda part: _native.conditional_terms(*self.parts[part : part + 2], *given), len(self.parts) - 1)
        return found

    def at(self, margins: Floats, own: Floats) -> _Conditional:
        return _Conditional(self, margins)

    def leads(self, changes: Floats, sizes: Floats, own: Floats) -> tuple[Floats, Floats, Floats]:
        def highest(values: Floats, label: int) -> Floats:
            return np.maximum.reduceat(np.where(self.y == label, values, -np.inf), self.starts[:-1])

        least, most = -highest(-changes, 1) - highest(changes, 0), highest(changes, 1) + highest(-changes, 0)
        return least, most, np.maximum.reduceat(sizes, self.starts[:-1])


class _Conditional(Expansion):
    def __init__(self, loss: Conditional, margins: Floats) -> None:
        losses, self.errors, _ = loss.terms(margins, np.empty((0, len(margins))))
        self.loss, self.margins, self.residuals = loss, margins, self.errors * loss.weights
        self.value = float((losses * loss.weights[loss.starts[:-1]]).sum())

    def curve(self, changes: Floats) -> Floats:
        return self.loss.terms(self.margins, changes)[2] * self.loss.weights

    def largest_drop(self, changes: Floats, own: Floats) -> float:
        """The probabilities are those of a stratum's choices of cases."""
        loss = self.loss
        if (bound := 2 * np.abs(changes).max() * loss.sizes.max()) < 1e-3:  # which spares a sort
            return float(bound)
        strata = np.repeat(np.arange(len(loss.sizes)), loss.sizes)
        is_lowest = np.arange(len(changes)) < (loss.starts[:-1] + loss.n_cases)[strata]
        least = loss.sums(changes[np.lexsort((changes, strata))] * is_lowest)
        return float((loss.sums((loss.y + self.errors) * changes) - least).max())

    def scores(self, X: Any) -> tuple[Any, Indices]:
        return sp.csr_array((self.residuals, np.arange(X.shape[0]), self.loss.starts)) @ X, self.loss.starts[:-1]
