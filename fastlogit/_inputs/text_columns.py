"""The refusals of `_frames/text.py`, for a whole table or one that comes in parts."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from fastlogit._frames import text
from fastlogit._frames.detect import open_frame
from fastlogit._inputs.schema import Schema


def check_text_columns(X: Any, schema: Schema) -> None:
    """`schema` was learnt from X, which is all the rows."""
    if columns := _categorical(schema):
        frame = open_frame(X)
        for at, levels in columns:
            text.check_text(frame, at, levels)


@dataclass(frozen=True)
class TextTally:
    """For each column of undeclared text: its rows with a value, or None once a part has repeated some."""

    unique_rows: dict[Hashable, int | None] = field(default_factory=dict)

    @classmethod
    def of(cls, X: Any, schema: Schema) -> TextTally:
        """For one part, from which `schema` was learnt. It refuses what shows in this part alone."""
        tally = cls()
        for at, levels in _categorical(schema):
            if text.is_undeclared(frame := open_frame(X), at):
                text.check_not_numbers(frame, at, levels)
                tally.unique_rows[frame.names[at]] = text.count_unique_rows(frame, at) if levels else None
        return tally

    def __add__(self, other: TextTally) -> TextTally:
        counts = dict(self.unique_rows)
        for name, count in other.unique_rows.items():
            before = counts.get(name, 0)
            counts[name] = None if before is None or count is None else before + count
        return TextTally(counts)

    def check(self, schema: Schema) -> None:
        """`schema` has the levels of all the parts."""
        for at, levels in _categorical(schema):
            if levels and (name := (schema.column_names or ())[at]) in self.unique_rows:
                if text.are_quantities(levels):
                    raise text.numbers_as_text(name, f"it holds {levels[0]!r:.80} to {levels[-1]!r:.80}")
                text.check_repeats(name, len(levels), self.unique_rows[name] or 0)


def _categorical(schema: Schema) -> list[tuple[int, Any]]:
    """Positions, with their levels, which a hashed table does not list."""
    if schema.hashing is not None:
        return [(at, None) for at, is_numeric in enumerate(schema.hashing.is_numeric) if is_numeric is False]
    return [(at, levels) for at, levels in enumerate(schema.encoding.levels if schema.encoding else ()) if levels]
