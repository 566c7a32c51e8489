"""A fitted Discretizer as plain data."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from fastlogit._frames.bins import Bins, Categories, Groups, cross
from fastlogit._frames.frame import Coded, Frame
from fastlogit._frames.names import Names

MOST_CROSSED = 8  # columns in one cross


@dataclass(frozen=True)
class Plan:
    """What a fit learns. Columns go by their position in fit."""

    names: Names  # positions, unless the columns had string names
    bins: dict[int, Bins | Groups]
    categories: dict[int, Categories]  # of the crossed columns that have no bins
    crosses: list[tuple[int, ...]]
    any_order: bool  # as for the estimators, only a table with categories may come in another column order

    def output_names(self, inputs: Sequence[str] | None = None) -> list[str]:
        inputs = column_labels(self.names) if inputs is None else inputs
        return [*inputs, *(":".join(inputs[at] for at in crossed) for crossed in self.crosses)]

    def apply(self, frame: Frame, positions: Sequence[int]) -> list[Coded | None]:
        """Each output column, or None if it passes through. `positions` has each input column's place in `frame`."""
        coded = {at: bins.match(frame, positions[at]) for at, bins in self.bins.items()}
        columns = [coded.get(at) for at in range(len(positions))]
        coded |= {at: categories.match(frame, positions[at]) for at, categories in self.categories.items()}
        return columns + [functools.reduce(cross, (coded[at] for at in crossed)) for crossed in self.crosses]


def column_labels(names: Names) -> list[str]:
    return [name if isinstance(name, str) else f"x{name}" for name in names]


def is_cross(keys: object) -> bool:
    return isinstance(keys, list | tuple) and 2 <= len(keys) <= MOST_CROSSED
