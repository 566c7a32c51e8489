"""A fit of two classes in the form from which the kernels refit it by Firth's likelihood, or with more columns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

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
