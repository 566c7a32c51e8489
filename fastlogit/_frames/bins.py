"""Cutting numbers into labelled intervals, grouping levels, and crossing coded columns."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlogit._frames.column import Column
from fastlogit._frames.frame import Coded, Frame
from fastlogit._frames.levels import MISSING_LABEL, Level, label_levels, plain, sort_levels
from fastlogit._types import Floats

MAX_BINS = 10_000
UNSEEN_LABEL = "<unseen>"
RARE_LABEL = "<rare>"
_MOST_SPECIAL = 1_000
_AND = " & "
_MOST_NAMED_LEVELS = 100  # in a group's label
_FEW_EDGES, _MANY_VALUES = 64, 2_000  # here a SIMD comparison for each edge beats a binary search for each value
_MOST_LISTED_CELLS = 4_096  # a larger cross lists only the cells that occur
_UNIFORM_SLACK = 1e-3  # of a bin's width: how far an edge may move to get a short label


class Bins:
    """The intervals between increasing edges, closed on the left, then a bin for each special code and for missing."""

    special: tuple[float, ...] = ()  # for pickles that lack it

    def __init__(self, edges: Sequence[float], special: Sequence[float] = ()) -> None:
        self.edges, self.special = np.array(edges, np.float64), tuple(special)
        ends = ["-inf", *map(_number_label, self.edges.tolist()), "inf"]
        self.labels = [f"{'(' if low == '-inf' else '['}{low}, {high})" for low, high in itertools.pairwise(ends)]
        self.labels += [*map(_number_label, self.special), MISSING_LABEL]

    def match(self, frame: Frame, position: int) -> Coded:
        return self.cut(frame.numbers(position).values)

    def cut(self, values: NDArray[Any]) -> Coded:
        values = np.ascontiguousarray(values, np.float64)
        codes: NDArray[np.integer]
        if len(self.labels) <= _FEW_EDGES and len(values) >= _MANY_VALUES:
            codes = np.zeros(len(values), np.int8)
            for edge in self.edges:
                codes += (values >= edge).view(np.int8)
        else:
            codes = self.edges.searchsorted(values, side="right").astype(np.int16)
        for code, value in enumerate(self.special, len(self.edges) + 1):
            codes[values == value] = code
        codes[np.isnan(values)] = len(self.labels) - 1
        return Coded(codes, self.labels)


def _number_label(number: float) -> str:
    return repr(number).removesuffix(".0")


def quantile_edges(values: Floats, n_bins: int, weights: Floats | None = None) -> list[float]:
    """Edges that share finite values out as equally as ties allow, each well inside a gap between two of them."""
    return edges_within(quantile_gaps(values, n_bins, weights))


def quantile_gaps(values: Floats, n_bins: int, weights: Floats | None = None) -> Floats:
    """The values below and above each quantile, as two rows. With at most `n_bins` distinct values, every gap."""
    ordered = np.sort(values) if weights is None else values[order := values.argsort()]
    starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1  # the ranks at which a bin can start
    if len(starts) >= n_bins:
        cumulative = None if weights is None else weights[order].cumsum()
        before, total = (starts, len(values)) if cumulative is None else (cumulative[starts - 1], cumulative[-1])
        targets = np.arange(1, n_bins) * total / n_bins
        after = before.searchsorted(targets).clip(1, len(starts) - 1)
        nearest = after - (targets - before[after - 1] < before[after] - targets)
        starts = starts[np.unique(nearest)]
    return np.array([ordered[starts - 1], ordered[starts]])


def edges_within(gaps: Floats) -> list[float]:
    """A short decimal near the middle of each gap."""
    edges = []
    for below, above in gaps.T.tolist():
        edge = _shortest_decimal(below / 2 + above / 2, above / 4 - below / 4)
        edges.append(edge if below < edge <= above else above)  # neighbouring floats have nothing between them
    return edges


def uniform_edges(values: Floats, n_bins: int) -> list[float]:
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


def given_special(codes: Any) -> list[Level]:
    """Check special codes, and drop repeats and missing values, which have a bin anyway."""
    if codes is None:
        return []
    if isinstance(codes, Collection) and not isinstance(codes, str | bytes | Mapping):
        with contextlib.suppress(TypeError, OverflowError):
            levels = [level for level in dict.fromkeys(map(plain, codes)) if level is not None]
            if len(levels) <= _MOST_SPECIAL and all(isinstance(each, str) or math.isfinite(each) for each in levels):
                return list(sort_levels(levels)) if isinstance(codes, Set) else levels
    raise ValueError(
        f"special must be a list of at most {_MOST_SPECIAL} finite numbers or strings, or a dict of such lists, "
        f"got {codes!r:.80}."
    )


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
        codes = level_codes(frame.names[position], frame.coded(position), self.column)
        return Coded(codes % len(self.labels), self.labels)  # NO_ENTRY wraps round to the last label


class Groups:
    """Sets of a categorical column's levels, then a bin for missing values and one for levels not seen in fit."""

    def __init__(self, members: Sequence[Sequence[Level]], rare: Sequence[Level] = ()) -> None:
        self.members, self.rare = list(map(list, members)), list(rare)
        self.column = Column((*itertools.chain(*members), None))
        # For each of the column's levels, and last for any other.
        self.group_of = np.repeat(np.arange(len(members) + 2), [*map(len, members), 1, 1])
        pooled = set(rare)
        named = [level for level in itertools.chain(*members) if level not in pooled]
        label_of = {
            level: repr(label) if "&" in label or ", " in label or label[:1] in "'\"<" else label
            for level, label in zip(named, label_levels(named), strict=True)
        }
        self.labels = [*(_group_label(group, label_of) for group in members), MISSING_LABEL, UNSEEN_LABEL]

    def match(self, frame: Frame, position: int) -> Coded:
        return Coded(self.group_of[level_codes(frame.names[position], frame.coded(position), self.column)], self.labels)


def _group_label(levels: Sequence[Level], label_of: Mapping[Level, str]) -> str:
    named = [label_of[level] for level in levels if level in label_of]
    more = [f"<{len(named) - _MOST_NAMED_LEVELS} more>"] * (len(named) > _MOST_NAMED_LEVELS)
    return ", ".join(named[:_MOST_NAMED_LEVELS] + more + [RARE_LABEL] * (len(named) < len(levels)))


def level_codes(name: object, coded: Coded, column: Column) -> NDArray[np.int32]:
    """Each row's position among a column's levels, or NO_ENTRY."""
    codes = np.empty(len(coded.codes), np.int32)
    column.write_codes(name, coded, codes)
    return codes


def cross(left: Coded, right: Coded) -> Coded:
    """A level for each pair of levels."""
    width = len(right.values)
    codes = left.codes.astype(np.int64) * width + right.codes
    cells = np.arange(min(len(left.values) * width, _MOST_LISTED_CELLS + 1))
    if len(cells) > _MOST_LISTED_CELLS:
        cells, codes = np.unique(codes, return_inverse=True)
    return Coded(codes, [left.values[cell // width] + _AND + right.values[cell % width] for cell in cells.tolist()])


def uncross(label: str, codes_by_label: Sequence[Mapping[str, int]]) -> tuple[int, ...] | None:
    """The code in each column that a cross's label stands for, if it is one. Only quoted labels hold an "&"."""
    codes: list[int] = []
    pieces: list[str] = []
    for piece in label.split(_AND):
        pieces.append(piece)
        if len(codes) < len(codes_by_label) and (code := codes_by_label[len(codes)].get(_AND.join(pieces))) is not None:
            codes.append(code)
            pieces.clear()
    return tuple(codes) if len(codes) == len(codes_by_label) and not pieces else None
