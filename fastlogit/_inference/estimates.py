"""The table of margins or contrasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.special import expit

from fastlogit._inference.delta import wald_columns
from fastlogit._inference.grid import Axis
from fastlogit._inference.report import Report, level_text
from fastlogit._types import Floats

CLASS, COMPARISON = "class", "comparison"


@dataclass(frozen=True)
class Scaled:
    """Estimates on the scale where their intervals are symmetric."""

    scale: str  # "probability", or a contrast's
    values: Floats
    errors: Floats
    df: Any
    family: int = 1  # how many rows in turn share Holm's adjustment

    def columns(self, level: float) -> dict[str, Floats]:
        wald = wald_columns(self.values, self.errors, self.df, level)
        back: Any = {"probability": expit, "difference": np.asarray}.get(self.scale, np.exp)
        with np.errstate(all="ignore"):
            estimate, limits = back(self.values), {side: back(wald[side]) for side in ("lower", "upper")}
            slopes = {"probability": estimate * expit(-self.values), "difference": 1}.get(self.scale, estimate)
            found = {"estimate": estimate, "std_err": slopes * self.errors}
        tests = {} if self.scale == "probability" else {"z": wald["z"], "p_value": _holm(wald["p_value"], self.family)}
        return found | tests | limits


class Estimates(Report):
    """It has `estimate`, `std_err`, `lower` and `upper`, and for contrasts `z` and `p_value`."""

    def __init__(self, axes: list[Axis], scaled: Scaled, level: float, title: str, notes: Sequence[str]) -> None:
        self._axes, self._scaled, self._subject = axes, scaled, title
        titles = [f"{title}, with {100 * level:g}% intervals"]
        super().__init__(labels_of(axes), scaled.columns(level), titles, notes)

    def to_frame(self) -> Any:
        """A pandas data frame. Its index has a level for each variable of `by` and `at`."""
        import pandas as pd

        frame, names = super().to_frame(), [name for axis in self._axes for name in axis.names]
        keys = [sum(points, ()) for points in product(*(axis.points for axis in self._axes))]
        if len(names) > 1:
            return frame.set_axis(pd.MultiIndex.from_tuples(keys, names=names))
        return frame.set_axis(pd.Index([key[0] for key in keys], name=names[0])) if names else frame


def labels_of(axes: list[Axis]) -> list[str]:
    def label(name: str, value: Any) -> str:
        return value if name == COMPARISON else f"{name}={level_text(value)}"

    texts = [[", ".join(map(label, axis.names, point)) for point in axis.points] for axis in axes if axis.names]
    return [", ".join(parts) or "all rows" for parts in product(*texts)]


def _holm(p_values: Floats, family: int) -> Floats:
    """A test that has no p-value does not count."""
    rows = p_values.reshape(-1, family)
    order, counts, adjusted = rows.argsort(axis=1), np.isfinite(rows).sum(axis=1, keepdims=True), np.empty(rows.shape)
    steps = np.take_along_axis(rows, order, 1) * (counts - np.arange(family))
    np.put_along_axis(adjusted, order, np.minimum(np.maximum.accumulate(steps, axis=1), 1), 1)
    return adjusted.ravel()
