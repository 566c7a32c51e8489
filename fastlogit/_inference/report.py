"""Tables of numbers for a terminal, a notebook or pandas."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import islice
from typing import Any

import numpy as np

from fastlogit._frames.levels import MISSING_LABEL

MOST_ROWS = 200  # shown; `to_frame` has all
MOST_NAMES = 10  # in a note


class Report:
    """Named rows of numbers. Each column is an array attribute, and `report[heading]` too."""

    def __init__(
        self, names: Sequence[Any], columns: Mapping[str, np.ndarray], title: Sequence[str], notes: Sequence[str] = ()
    ) -> None:
        self.names, self._headings, self._title, self._notes = list(names), list(columns), title, notes
        vars(self).update(columns)

    def __getitem__(self, heading: str) -> np.ndarray:
        return vars(self)[heading]

    def to_frame(self) -> Any:
        """A pandas data frame, indexed by name."""
        import pandas as pd

        return pd.DataFrame({heading: vars(self)[heading] for heading in self._headings}, self.names)

    def extended(self, columns: Mapping[str, np.ndarray], notes: Sequence[str]) -> Report:
        own = {heading: vars(self)[heading] for heading in self._headings}
        return Report(self.names, {**own, **columns}, self._title, [*self._notes, *notes])

    def _lines(self) -> Iterator[tuple[Any, ...]]:
        return zip(self.names, *(vars(self)[heading] for heading in self._headings), strict=True)

    def _cells(self) -> list[list[str]]:
        lines = [["", *self._headings]]
        for name, *values in islice(self._lines(), MOST_ROWS):
            lines.append([_printable(str(name)), *map(_number, self._headings, values)])
        if len(self.names) > MOST_ROWS:
            lines.append([f"... {len(self.names) - MOST_ROWS:,} more", *[""] * len(self._headings)])
        return lines

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip() for name, *rest in cells
        ]
        blocks = [map(_printable, self._title), lines, map(_printable, self._notes)]
        return "\n\n".join(filter(None, map("\n".join, blocks)))

    def _repr_html_(self) -> str:
        headings, *lines = ([escape(cell) for cell in line] for line in self._cells())
        head = "".join(f"<th>{heading}</th>" for heading in headings)
        body = "".join(
            f'<tr><th style="text-align: left">{name}</th>{"".join(f"<td>{cell}</td>" for cell in rest)}</tr>'
            for name, *rest in lines
        )
        title, notes = ("<br>".join(escape(_printable(line)) for line in text) for text in (self._title, self._notes))
        # The classes keep MathJax from reading dollar signs in names as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p>{title}</p>'
            f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table><p>{notes}</p></div>"
        )


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(map(repr, names[:MOST_NAMES])) + more


def level_text(level: Any) -> str:
    """Without the point that a column of floats gives a whole number."""
    return MISSING_LABEL if level is None else f"{level:.15g}" if isinstance(level, float) else str(level)


def p_value_text(value: float) -> str:
    if np.isnan(value):
        return "-"
    return "<1e-300" if value < 1e-300 else f"{value:.1e}" if value < 1e-3 else f"{value:.4f}"


def _number(heading: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if np.isnan(value):
        return "-"
    if heading == "p_value":
        return p_value_text(value)
    if heading == "n_obs":
        return f"{value:,.10g}"
    if heading in ("z", "statistic", "df"):
        return f"{value:.0f}" if heading == "df" else f"{value:.2f}"
    return f"{value:.4f}" if 1e-3 <= abs(value) < 1e5 or value == 0 else f"{value:.3e}"


def _printable(text: str) -> str:
    """Line breaks and terminal escapes in a name are spelt out."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
