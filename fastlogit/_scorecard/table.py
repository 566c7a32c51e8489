"""A scorecard's bins as a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastlogit._inference.report import Report, _printable

_FORMATS = {
    "count": ",.8g",
    "events": ",.8g",
    "rate": ".4f",
    "weight_of_evidence": "z.4f",
    "information_value": "z.4f",
    "points": "z.1f",
}
_LONGEST_LABEL, _MOST_ROWS = 40, 1000  # shown; `to_frame` has everything


class CardTable(Report):
    """A row for each bin. Each of its columns is an array attribute, and `table[heading]` too."""

    def __init__(self, columns: dict[str, np.ndarray], title: Sequence[str]) -> None:
        super().__init__(columns["column"].tolist(), columns, title)

    def to_frame(self) -> Any:
        """A pandas data frame."""
        return super().to_frame().reset_index(drop=True)

    def _cells(self) -> list[list[str]]:
        lines = [["", "count", "events", "rate", "WoE", "IV", "points"]]
        for row, name in enumerate(self.names[:_MOST_ROWS]):
            if not row or name != self.names[row - 1]:
                information = self["information_value"][self["column"] == name].sum()
                lines.append([_printable(name), "", "", "", "", f"{information:z.4f}", ""])
            label = _printable(self["bin"][row])
            label = label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 3]}..."
            numbers = [
                "-" if np.isnan(self[key][row]) else format(self[key][row], form) for key, form in _FORMATS.items()
            ]
            lines.append([f"\N{NO-BREAK SPACE}\N{NO-BREAK SPACE}{label}", *numbers])
        if len(self.names) > _MOST_ROWS:
            lines.append([f"... {len(self.names) - _MOST_ROWS:,} more", *[""] * len(_FORMATS)])
        return lines
