"""Cutting numbers into labelled intervals, and crossing coded columns."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlogit._frames.column import Column, translate
from fastlogit._frames.frame import Coded, Frame
from fastlogit._frames.levels import MISSING_LABEL, label_levels

MAX_BINS = 10_000
UNSEEN_LABEL = "<unseen>"
_FEW_EDGES, _MANY_VALUES = 64, 2_000  # here a SIMD comparison for each edge beats a binary search for each value
_MOST_LISTED_CELLS = 4_096  # a larger cross lists only the cells that occur
_UNIFORM_SLACK = 1e-3  # of a bin's width: how far an edge may move to get a short label


class Bins:
    """The intervals between increasing edges, closed on the left, and a last bin for missing values."""

    def __init__(self, edges: Sequence[float]) -> None:
        self.edges = np.array(edges, np.float64)
        ends = ["-inf", *(repr(edge).removesuffix(".0") for edge in self.edges.tolist()), "inf"]
        self.labels = [f"{'(' if low == '-inf' else '['}{low}, {high})" for low, high in itertools.pairwise(ends)]
        self.labels.append(MISSING_LABEL)

    def cut(self, values: NDArray[Any]) -> Coded:
        values = np.ascontiguousarray(values, np.float64)
        codes: NDArray[np.integer]
        if len(self.edges) <= _FEW_EDGES and len(values) >= _MANY_VALUES:
            codes = np.zeros(len(values), np.int8)
            for edge in self.edges:
                codes += (values >= edge).view(np.int8)
        else:
            codes = self.edges.searchsorted(values, side="right").astype(np.int16)
        codes[np.isnan(values)] = len(self.labels) - 1
        return Coded(codes, self.labels)


def quantile_edges(values: NDArray[np.float64], n_bins: int) -> list[float]:
    """Edges that share finite values out as equally as ties allow, each well inside a gap between two of them."""
    ordered = np.sort(values)
    starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1  # the ranks at which a bin can start
    if len(starts) >= n_bins:
        targets = np.arange(1, n_bins) * len(ordered) / n_bins
        after = starts.searchsorted(targets).clip(1, len(starts) - 1)
        nearest = after - (targets - starts[after - 1] < starts[after] - targets)
        starts = starts[np.unique(nearest)]
    edges = []
    for below, above in zip(ordered[starts - 1].tolist(), ordered[starts].tolist(), strict=True):
        edge = _shortest_decimal(below / 2 + above / 2, above / 4 - below / 4)
        edges.append(edge if below < edge <= above else above)  # neighbouring floats have nothing between them
    return edges


def uniform_edges(values: NDArray[np.float64], n_bins: int) -> list[float]:
    """Edges that divide the range of finite values equally."""
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    slack = (high / n_bins - low / n_bins) * _UNIFORM_SLACK
    # Weighting the ends, as their difference can overflow.
    exact = (low * (1 - step / n_bins) + high * (step / n_bins) for step in range(1, n_bins))
    return sorted({edge for centre in exact if low < (edge := _shortest_decimal(centre, slack)) <= high})


def given_edges(name: object, edges: Any) -> list[float]:
    """Check the edges for a column. Infinite ends are dropped, since the outer bins are open anyway."""
    problem = f"The edges for column {name!r} must be a list of fewer than {MAX_BINS} strictly increasing numbers"
    array = np.asarray(edges)
    if array.ndim != 1 or array.dtype.kind not in "fiu" or len(array) >= MAX_BINS:
        raise ValueError(f"{problem}, got {edges!r:.80}.")
    array = array.astype(np.float64)
    if np.isnan(array).any() or (array[1:] <= array[:-1]).any():
        raise ValueError(f"{problem}, got {edges!r:.80}.")
    return array[np.isfinite(array)].tolist()


def _shortest_decimal(centre: float, slack: float) -> float:
    """The number with the fewest digits within `slack` of `centre`."""
    rounded = itertools.chain([0.0], (float(f"{centre:.{digits}e}") for digits in range(16)))
    return next((number for number in rounded if math.fabs(number - centre) <= slack), centre)


class Categories:
    """The levels of a categorical column, labelled so that they stay distinct when crossed."""

    def __init__(self, column: Column) -> None:
        self.column = column
        self.labels = [
            repr(label) if "&" in label or label.startswith(("'", '"')) or label == UNSEEN_LABEL else label
            for label in label_levels(column.levels or ())
        ]
        self.labels.append(UNSEEN_LABEL)

    def match(self, frame: Frame, position: int) -> Coded:
        own_codes, values = frame.coded(position)
        codes = np.empty(frame.n_rows, np.int32)
        translate(own_codes, [*values, None], self.column.code_of, codes)
        return Coded(codes % len(self.labels), self.labels)  # NO_ENTRY wraps round to the last label


def cross(left: Coded, right: Coded) -> Coded:
    """A level for each pair of levels."""
    width = len(right.values)
    codes = left.codes.astype(np.int64) * width + right.codes
    cells = np.arange(min(len(left.values) * width, _MOST_LISTED_CELLS + 1))
    if len(cells) > _MOST_LISTED_CELLS:
        cells, codes = np.unique(codes, return_inverse=True)
    return Coded(codes, [f"{left.values[cell // width]} & {right.values[cell % width]}" for cell in cells.tolist()])
