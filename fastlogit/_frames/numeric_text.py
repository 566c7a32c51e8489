"""Text columns that were meant as numbers. One odd cell is enough for a CSV reader to leave a column as text."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from fastlogit._frames.frame import Frame
from fastlogit._frames.levels import Level

LEAST_LEVELS = 10  # fewer are taken for a scale such as "1", "2", "3+"
LEAST_SHARE = 0.8  # of the levels, that look like numbers
SAMPLE_SIZE = 100

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_FORMATTED = re.compile(r"\s*[-+(]?[$€£¥]?\s?-?(\d{1,3}([,.' \xa0]\d{3})+|\d+)([.,]\d+)?\s?[%$€£¥]?\)?\s*")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")


def numeric_text_warning(frame: Frame, position: int, levels: Sequence[Level]) -> str | None:
    """What to tell the user, if a column with these levels is text that mostly holds numbers."""
    sample = [level for level in levels[:: len(levels) // SAMPLE_SIZE + 1] if isinstance(level, str)]
    n_numbers = sum(bool(_NUMBER.fullmatch(level) or _FORMATTED.fullmatch(level)) for level in sample)
    n_errors = sum(bool(_SPREADSHEET_ERROR.fullmatch(level)) for level in sample)
    if n_numbers < (2 if n_errors else LEAST_LEVELS) or n_numbers + n_errors < LEAST_SHARE * len(sample):
        return None
    if frame.has_category_dtype(position):
        return None
    codes, values = frame.coded(position)
    is_odd = np.array([isinstance(value, str) and not _NUMBER.fullmatch(value) for value in [*values, None]])[codes]
    if is_odd.any():
        cause = f"{values[codes[is_odd.argmax()]]!r:.80} in row {is_odd.argmax()} is the first cell that is no number"
    elif any("." in level for level in sample):
        cause = "all its cells are numbers"
    else:
        return None  # whole numbers are made text on purpose, as postcodes are
    return (
        f"Column {frame.names[position]!r} is text, so each of its values becomes a level, but it looks numeric: "
        f"{cause}. Convert it to numbers, or to a categorical dtype if levels are meant."
    )
