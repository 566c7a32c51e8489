"""Choosing each column's bins from its values, and from a label if there is one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastlogit import _native, _threads
from fastlogit._frames.bins import Bins, Groups, edges_within, quantile_edges, quantile_gaps, uniform_edges
from fastlogit._frames.column import learn_levels
from fastlogit._frames.encoding import MANY_ROWS
from fastlogit._frames.frame import Frame
from fastlogit._frames.levels import Level
from fastlogit._types import Floats, Mask

STRATEGIES = ("quantile", "uniform", "optimal")
DIRECTIONS = {None: (0,), "increasing": (1,), "decreasing": (-1,), "auto": (1, -1)}
N_CELLS = 100  # the fine quantiles between which an optimal cut may fall
RARE_SHARE = 0.2  # of `min_share`
_ROUNDING = 1e-12  # lets a bin of exactly `min_share` pass


@dataclass(frozen=True)
class Rule:
    """What is asked for one column."""

    groups_levels: bool  # or else cuts numbers
    n_bins: int
    edges: list[float] | None
    monotone: str | None
    special: list[Level]


class Learner:
    def __init__(
        self, frame: Frame, strategy: str, min_share: float, events: Floats | None, weights: Floats | None
    ) -> None:
        self.frame, self.strategy, self.events = frame, strategy, events
        self.rows: Mask | None = None if weights is None else weights > 0
        # A power of two changes no rounding, and keeps the sums far from overflow.
        self.weights = None if weights is None else np.ldexp(weights, -np.frexp(weights.max())[1])
        total = frame.n_rows if self.weights is None else self.weights.sum()
        self.least_weight = min_share * total * (1 - _ROUNDING)

    def learn(self, rules: dict[int, Rule]) -> dict[int, Bins | Groups]:
        positions = list(rules)

        def learn_one(part: int) -> Bins | Groups:
            rule = rules[at := positions[part]]
            return self._group(at, rule) if rule.groups_levels else self._cut(at, rule)

        learnt = _threads.for_each(learn_one, len(positions), self.frame.n_rows >= MANY_ROWS)
        return dict(zip(positions, learnt, strict=True))

    def _cut(self, position: int, rule: Rule) -> Bins:
        values = np.ascontiguousarray(given := self.frame.numbers(position).values, np.float64)
        # A float32 column holds 999.9 as another number.
        held = np.float32 if given.dtype == np.float32 else float
        special = list(dict.fromkeys(float(held(code)) for code in rule.special if not isinstance(code, str)))
        if rule.edges is not None:
            return Bins(rule.edges, special)
        ordinary = ~np.isnan(values) if self.rows is None else ~np.isnan(values) & self.rows
        for code in special:
            ordinary &= values != code
        finite = ordinary & np.isfinite(values)
        if self.strategy == "uniform":
            return Bins(uniform_edges(values[finite], rule.n_bins), special)
        if self.events is None:
            return Bins(quantile_edges(values[finite], rule.n_bins, self._weights_of(finite)), special)
        gaps = quantile_gaps(values[finite], N_CELLS, self._weights_of(finite))
        totals = _native.cell_totals(values[ordinary], self.events[ordinary], self._weights_of(ordinary), gaps[1])
        return Bins(edges_within(gaps[:, self._starts(totals, rule.n_bins, rule.monotone) - 1]), special)

    def _group(self, position: int, rule: Rule) -> Groups:
        """Levels in order of rate are cut as numbers are. The rare ones move as one, as their own rates are noise."""
        assert self.events is not None
        codes = np.empty(self.frame.n_rows, np.int32)
        column = learn_levels(self.frame, position, codes, self.rows)
        levels = [level for level in column.levels or () if level is not None]
        totals = class_totals(codes, len(column.levels or ()), self.events, self.weights)[: len(levels)]
        special = list(dict.fromkeys(column.code_of[code] for code in rule.special if code in column.code_of))
        ordinary = np.setdiff1d(np.arange(len(levels)), special)
        is_rare = totals[ordinary].sum(axis=1) < RARE_SHARE * self.least_weight
        rare = ordinary[is_rare] if is_rare.sum() > 1 else ordinary[:0]

        rate_of = np.divide(totals[:, 1], totals.sum(axis=1), out=np.zeros(len(levels)), where=totals.any(axis=1))
        if totals[rare].any():
            rate_of[rare] = totals[rare, 1].sum() / totals[rare].sum()
        rates = rate_of[ordinary]
        cuts = quantile_gaps(rates, N_CELLS + 1, totals[ordinary].sum(axis=1))[1]
        cells = cuts.searchsorted(rates, side="right")
        cell_totals = np.column_stack([np.bincount(cells, own, len(cuts) + 1) for own in totals[ordinary].T])
        starts = self._starts(cell_totals.astype(np.float64), rule.n_bins, None)
        group_of = starts.searchsorted(cells, side="right")
        members = [ordinary[group_of == group].tolist() for group in np.unique(group_of)] + [[at] for at in special]
        return Groups([[levels[at] for at in group] for group in members], [levels[at] for at in rare.tolist()])

    def _starts(self, totals: Floats, n_bins: int, monotone: str | None) -> NDArray[np.intp]:
        """The cells that start the second and later bins."""
        found = [_native.likeliest_partition(totals, n_bins, self.least_weight, way) for way in DIRECTIONS[monotone]]
        return max(found, key=lambda partition: partition[1])[0]

    def _weights_of(self, rows: Mask) -> Floats | None:
        return None if self.weights is None else self.weights[rows]


def class_totals(codes: NDArray[np.integer], n_codes: int, events: Floats, weights: Floats | None) -> Floats:
    """The weight of the two classes for each code. A negative code counts nowhere."""
    cells = 2 * (codes.astype(np.intp) + 1) + events.astype(np.intp)
    return np.bincount(cells, weights, 2 * n_codes + 2)[2:].reshape(-1, 2).astype(np.float64)
