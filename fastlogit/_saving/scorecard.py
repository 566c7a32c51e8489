"""A scorecard's bins as JSON, and back."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._frames.column import Column
from fastlogit._frames.evidence import Characteristic


def characteristic_to_state(characteristic: Characteristic) -> dict[str, Any]:
    return {
        "bins": characteristic.column.to_state(),
        "totals": characteristic.totals[:-1].tolist(),
        "evidence": characteristic.evidence[:-1].tolist(),
    }


def characteristic_from_state(state: dict[str, Any]) -> Characteristic:
    column = Column.from_state(state["bins"])
    totals, evidence = np.array([*state["totals"], [0, 0]], np.float64), np.array([*state["evidence"], 0], np.float64)
    if not column.levels or totals.shape != (len(column.levels) + 1, 2) or evidence.shape != (len(totals),):
        raise ValueError("a card's counts and weights of evidence do not match its bins")
    if not (np.isfinite(evidence).all() and np.isfinite(totals).all() and totals.min() >= 0 and totals.sum(0).all()):
        raise ValueError("a card's counts or weights of evidence are out of range")
    return Characteristic(column, totals, evidence)
