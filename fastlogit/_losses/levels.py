"""The levels of some factors, each with an effect on its rows' margins."""

from __future__ import annotations

import math

import numpy as np

from fastlogit import _native
from fastlogit._losses.links import Link
from fastlogit._table import NUMERIC
from fastlogit._types import Floats, Indices

LAST_GAIN = 1e-9  # a Newton step that promises less is the last, and leaves about its square
JOINT_GAIN = 1e-3  # the same where the slopes are fitted too, which only proposes
MOST_STEPS, MOST_JOINT_STEPS = 500, 30
_PART_ROWS, _MOST_PARTS = 1 << 14, 64


class Levels:
    """`codes` has a row for each factor, and numbers the levels of one after the other, from `firsts` on.

    The rows go by the first factor, which should have the most levels. Each level has a row with weight.
    """

    def __init__(self, codes: np.ndarray, firsts: Indices, y: Floats, weights: Floats | None, link: Link) -> None:
        self.codes, self.firsts, self.size = codes, firsts, firsts[-1]
        self.y, self.weights, self.link = y, weights, link
        self.starts = codes[0].searchsorted(np.arange(firsts[1] + 1, dtype=codes.dtype))
        self.parts = self.split(min(len(y) // _PART_ROWS, max(len(y) // (16 * (self.size - firsts[1]) + 1), 2)))
        self.own_codes, self.no_columns = codes.T - firsts[:-1].astype(np.intc), np.empty((0, len(y)))
        self.matrix = self._matrix(self.no_columns)
        totals, lengths = np.zeros(self.size + 1), np.diff(self.starts)
        totals[: firsts[1]] = lengths if weights is None else np.add.reduceat(weights, self.starts[:-1])
        totals[-1] = totals.sum()
        for own in codes[1:]:
            totals += np.bincount(own, weights, self.size + 1)
        self.moments = totals[:, None].repeat(3, axis=1)

    def split(self, n_parts: int) -> Indices:
        """The first factor's levels at which about so many parts of the rows begin, and the end."""
        n_parts = 1 << (int(np.clip(n_parts, 1, _MOST_PARTS)).bit_length() - 1)
        return np.unique(self.starts.searchsorted(np.linspace(0, len(self.y), n_parts + 1)))

    def _matrix(self, columns: Floats) -> _native.Coded:
        counts = np.append(np.diff(self.firsts), np.full(len(columns), NUMERIC))
        return _native.Coded(columns.T, self.own_codes, counts)

    def _system(self, columns: Floats, evenly: Floats) -> _native.LevelSystem:
        return _native.LevelSystem(self.codes, self.starts, self.parts, self.size, columns, evenly)

    def system(self, weights: Floats, ridge: Floats | None = None) -> _native.LevelSystem:
        return self._system(self.no_columns, np.eye(0)).weigh(weights, np.zeros(self.size) if ridge is None else ridge)

    def spread(self, effects: Floats) -> Floats:
        """Each row's sum of them."""
        out = np.empty((len(self.y), 1))
        _native.predict(self.matrix, np.append(effects, 0), None, _native.Output.MARGINS, out)
        return out[:, 0]

    def fit(self, margins: Floats, ridge: Floats, guess: Floats) -> Floats | None:
        """The effects that minimise the loss plus the ridge, if they can be found."""
        status, effects = self._fit(self.no_columns, np.eye(0), margins, ridge, guess)
        return None if status is _native.Status.OVERFLOWED else effects

    def fit_with(self, columns: Floats, inverse: Floats, offset: Floats | None, guess: Floats) -> Floats | None:
        """The effects and then the slopes of some columns, given as rows with the inverse of their Gram matrix."""
        guess, evenly = np.append(guess, np.zeros(len(columns))), inverse * self.moments[-1, 0]
        status, found = self._fit(np.ascontiguousarray(columns), evenly, offset, np.zeros_like(guess), guess)
        return found if status is _native.Status.CONVERGED else None

    def _fit(
        self, columns: Floats, evenly: Floats, margins: Floats | None, ridge: Floats, guess: Floats
    ) -> tuple[_native.Status, Floats]:
        matrix, total = self._matrix(columns) if len(columns) else self.matrix, self.moments[-1, 0]
        rows = _native.Rows(matrix, self.link.kernel, self.y, self.weights, margins)
        rows.know_moments(np.pad(self.moments, ((0, len(columns)), (0, 0)), "edge") if len(columns) else self.moments)
        method = _native.Newton(rows, _native.Smooth(_native.LevelModel(self._system(columns, evenly))))
        method.may_separate, method.may_expand = False, not len(columns)
        penalty = _native.Penalty(1, np.append(ridge, 0)[:, None], None, None, None, False)
        gain, most_steps = (JOINT_GAIN, MOST_JOINT_STEPS) if len(columns) else (LAST_GAIN, MOST_STEPS)
        progress = _native.Progress(math.sqrt(gain / max(total, 1e3)), most_steps, wants_proof=False, leaps=True)
        status, found, *_ = method.solve(penalty, progress, np.append(guess, 0), np.zeros(len(guess) + 1), total, True)
        return status, found[:-1, 0]

    def derivatives(self, margins: Floats, n_orders: int) -> Floats:
        return self.link.kernel.derivatives(margins, self.y, self.weights, n_orders)


def within(system: _native.LevelSystem, weights: Floats, columns: Floats, tol: float) -> tuple[Floats, Floats]:
    """What the effects leave of some columns, given as rows, to a share `tol` of their lengths; and those effects."""
    left, effects = np.empty(columns.shape), []
    for column, out in zip(columns, left, strict=True):
        own, fitted = system.solve(np.multiply(weights, column, out=out), None, tol**2 * _native.inner(out, column))
        np.subtract(column, fitted, out=out)
        effects.append(own)
    return left, np.reshape(effects, (len(columns), system.size))
