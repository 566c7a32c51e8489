"""A fit of two classes in the form from which the kernels refit it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastlogit import _native
from fastlogit._designs.local import LocalDesign
from fastlogit._inference import rows
from fastlogit._inference.information import inverse_information
from fastlogit._inference.layout import Layout
from fastlogit._types import Floats, Indices

MOST_VALUES = 1 << 28  # rows x coefficients, which are held dense: 2 GB
_LANES = 8  # of the widest vector


class KnownFit(NamedTuple):
    rows: Indices  # those with weight, and then the first again, without any, to fill a vector
    root: Floats  # of the inverse information
    columns: Floats  # (X @ root).T
    y: Floats
    weights: Floats
    margins: Floats

    @classmethod
    def of(cls, design: LocalDesign, layout: Layout, parameters: Floats) -> KnownFit:
        weights, coef = rows.weights_of(design), layout.to_coef(parameters)
        used = np.flatnonzero(weights)
        padded = np.append(used, np.full(-len(used) % _LANES, used[0]))
        root = inverse_information(design, layout, design.evaluate(coef)).root
        directions = np.zeros((design.n_columns + 1, layout.size))
        directions[layout.rows] = root
        columns = np.ascontiguousarray(rows.margins(design.storage, directions).take(padded, axis=1))
        margins = rows.margins(design.storage, coef)[0] + (0 if design.offset is None else design.offset[0])
        weights = weights[padded] * (np.arange(len(padded)) < len(used))
        return cls(padded, root, columns, design.y[padded], weights, margins[padded])

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.columns, self.y, self.weights, self.margins


def recalibrated(log_odds: Floats, y: Floats, weights: Floats) -> Floats:
    """For each row of weights, the slope and the intercept of y on the log odds, or NaN in a case that is not plain."""
    n_rows, mean, deviation = len(y), log_odds.mean(), log_odds.std()
    if not deviation > 1e-9:
        return np.full((len(weights), 2), np.nan)
    unit, padded = 2 / np.sqrt(weights[0].sum()), np.zeros((4 + len(weights), n_rows + -n_rows % _LANES))
    padded[0], padded[1, :n_rows] = unit, (log_odds - mean) * (unit / deviation)
    padded[2, :n_rows], padded[3, :n_rows], padded[4:, :n_rows] = y, log_odds, weights
    shifts, turns = unit * _native.Refit(padded[:2], padded[2], padded[4], padded[3], False).reweighted(padded[4:]).T
    return np.column_stack([1 + turns / deviation, shifts - turns * mean / deviation])
