"""A fit of two classes in the form from which the kernels refit it by Firth's likelihood, or with more columns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage
from fastlogit._inference import rows
from fastlogit._inference.information import inverse_information
from fastlogit._inference.layout import Layout
from fastlogit._losses import loss_for
from fastlogit._solvers.many import refit_many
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
    """For each row of log odds and of weights, the slope and the intercept of y, or NaN in a case that is not plain."""
    design = LocalDesign(DenseStorage(log_odds.reshape(-1, 1)), np.tile(y, len(weights)), loss_for(2), weights.ravel())
    ranges = len(y) * (np.arange(len(weights))[:, None] + [0, 1])
    lines = refit_many(design, True, np.array([[1.0], [0.0]]), len(weights), ranges=ranges)[:, :, 0]
    return np.where(np.ptp(log_odds, axis=1, keepdims=True) > 1e-9, lines, np.nan)
