"""Weights of evidence: how far each bin of a column moves the log odds against the second class."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlogit._frames.column import Column
from fastlogit._types import Floats


@dataclass(frozen=True)
class Characteristic:
    """One column of a scorecard. The arrays have a last row for values outside `column`, whose evidence is 0."""

    column: Column  # its levels are the bins
    totals: Floats  # the weight of the two classes in each bin
    evidence: Floats

    @property
    def information(self) -> Floats:
        shares = self.totals / self.totals.sum(axis=0)
        return (shares[:, 0] - shares[:, 1]) * self.evidence

    def to_state(self) -> dict[str, Any]:
        return {
            "bins": self.column.to_state(),
            "totals": self.totals[:-1].tolist(),
            "evidence": self.evidence[:-1].tolist(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Characteristic:
        column = Column.from_state(state["bins"])
        totals, evidence = np.array([*state["totals"], [0, 0]], float), np.array([*state["evidence"], 0], float)
        if not column.levels or totals.shape != (len(column.levels) + 1, 2) or evidence.shape != (len(totals),):
            raise ValueError("a card's counts and weights of evidence do not match its bins")
        if not (np.isfinite(np.append(evidence, totals)).all() and totals.min() >= 0 and totals.sum(0).all()):
            raise ValueError("a card's counts or weights of evidence are out of range")
        return cls(column, totals, evidence)


def weights_of_evidence(totals: Floats, n_intervals: int, row_weight: float) -> Floats:
    """log(share of the first class / share of the second) for each bin, of which the first `n_intervals` are ordered.

    A bin that lacks a class counts half a row of it, but never looks more like that class than the average does, or
    than the intervals beside it: a monotone column stays monotone. A bin with no rows has no evidence.
    """
    is_held = totals > 0
    logs = np.log(np.where(is_held, totals, row_weight / 2)) - np.log(totals.sum(axis=0))
    evidence = np.where(is_held.any(axis=1), logs[:, 0] - logs[:, 1], 0.0)
    is_mixed = is_held.all(axis=1)
    floor, ceiling = np.zeros((2, len(totals)))
    beside = np.pad(np.where(is_mixed, evidence, 0)[:n_intervals], 1)
    floor[:n_intervals] = np.maximum(beside[:-2], beside[2:]).clip(min=0)
    ceiling[:n_intervals] = np.minimum(beside[:-2], beside[2:]).clip(max=0)
    evidence = np.where(is_held[:, 0] & ~is_mixed, np.maximum(evidence, floor), evidence)
    return np.where(is_held[:, 1] & ~is_mixed, np.minimum(evidence, ceiling), evidence)
