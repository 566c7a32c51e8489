"""Text columns that cannot be meant as levels: numbers that a reader left as text, and values that never repeat."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from fastlogit._frames.detect import open_frame
from fastlogit._frames.frame import Frame, Kind
from fastlogit._frames.levels import Level

LEAST_NUMBERS = 10  # fewer are taken for a scale such as "1", "2", "3+"
NUMERIC_SHARE = 0.8  # of the levels
LEAST_CODE_WIDTH = 4
SAMPLED_LEVELS = 100
LEAST_UNIQUE = 200
UNIQUE_SHARE = 0.99  # of the rows with a value
SAMPLED_ROWS = 1000

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_WHOLE = re.compile(r"\s*-?(\d+)(\.0)?\s*")  # a column of floats writes its postcodes as 10115.0
_WRITTEN = re.compile(
    r"\s*[-+−(<>]?[$€£¥]?\s?-?(\d{1,3}([,.' \xa0\u202f]\d{3})+|\d+)([.,]\d+)?(\s?[%$€£¥]|\s[a-zA-Zµ°/]{1,5})?[-)]?\s*"
)
_ZERO_PADDED = re.compile(r"\s*0\d")
_GAP = re.compile(r"\s*(n/?a|n\.a\.|nan|<na>|null|none|missing|unknown|[-?.]*)\s*", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_DECLARE = "If levels are meant, declare them with a categorical dtype"


def check_text(frame: Frame, position: int, levels: Sequence[Level] | None = None) -> None:
    """Both refusals, for a column with all its rows. It may be of any kind. `levels` saves a look at its cells."""
    check_not_numbers(frame, position, levels)
    if (levels is None or len(levels) >= LEAST_UNIQUE) and (n_rows := count_unique_rows(frame, position)):
        check_repeats(frame.names[position], n_rows, n_rows)


def check_not_numbers(frame: Frame, position: int, levels: Sequence[Level] | None = None) -> None:
    """Refuse undeclared text that holds quantities, and name the cell that made it text."""
    if levels is None:
        levels = head(frame).coded(position).values if is_undeclared(frame, position) else ()
    if not are_quantities(levels) or not is_undeclared(frame, position):
        return
    codes, values = frame.coded(position)
    is_odd = np.array([*map(_is_odd, values), False])[codes]
    row = int(is_odd.argmax())
    cause = f"{values[codes[row]]!r:.80} in row {row} is the first cell that is no number"
    raise numbers_as_text(frame.names[position], cause if is_odd[row] else "all its cells are numbers")


def numbers_as_text(name: object, cause: str) -> ValueError:
    return ValueError(
        f"Column {name!r} is text, so each of its values would become a level, but it looks numeric: {cause}. "
        f"Convert it to numbers. {_DECLARE}."
    )


def are_quantities(levels: Sequence[Level]) -> bool:
    """Whether text is mostly numbers, and those are no codes such as postcodes."""
    sample = [level for level in levels[:: len(levels) // SAMPLED_LEVELS + 1] if isinstance(level, str)]
    numbers = [level for level in sample if not level[:1].isalpha() and _is_written_number(level)]
    if len(numbers) < 2 or any(map(_ZERO_PADDED.match, numbers)):
        return False
    n_gaps = sum(bool(_GAP.fullmatch(level)) for level in sample)
    n_errors = sum(bool(_SPREADSHEET_ERROR.fullmatch(level)) for level in sample)
    if len(numbers) + n_gaps + n_errors < NUMERIC_SHARE * len(sample):
        return False
    is_many = len(numbers) >= LEAST_NUMBERS or n_errors > 0
    widths = [len(whole[1]) for level in numbers if (whole := _WHOLE.fullmatch(level))]
    if len(widths) < len(numbers):
        return is_many or (n_gaps > 0 and any("." in level for level in numbers))
    # Whole numbers alone were made text on purpose.
    return is_many and not LEAST_CODE_WIDTH <= min(widths) == max(widths) and any(map(_is_odd, levels))


def count_unique_rows(frame: Frame, position: int) -> int | None:
    """The rows with a value, if a column is undeclared text that hardly ever repeats one."""
    if not is_undeclared(frame, position):
        return None
    for part in [head(frame), frame] if frame.n_rows > SAMPLED_ROWS else [frame]:
        codes, values = part.coded(position)
        counts = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
        gaps = [at for at in np.flatnonzero(counts > 1)[:SAMPLED_ROWS] if _GAP.fullmatch(str(values[at]))]
        counts[gaps] = 0
        if np.count_nonzero(counts) < UNIQUE_SHARE * counts.sum():
            return None
    return int(counts.sum())


def check_repeats(name: object, n_levels: int, n_rows: int) -> None:
    """`n_rows` is from `count_unique_rows`, or its sum over the parts of the data."""
    if n_rows >= LEAST_UNIQUE and n_levels >= UNIQUE_SHARE * n_rows:
        raise ValueError(
            f"Column {name!r} is text in which almost no value repeats over {n_rows:,} rows, so nothing learnt from it "
            f"would hold for other rows. Drop a row identifier, and turn sentences into counts of words. {_DECLARE}."
        )


def is_undeclared(frame: Frame, position: int) -> bool:
    return frame.kind(position) is Kind.CATEGORY and not frame.has_category_dtype(position)


def _is_written_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text) or _WRITTEN.fullmatch(text))


def _is_odd(level: Level) -> bool:
    return isinstance(level, str) and not _NUMBER.fullmatch(level)


def head(frame: Frame) -> Frame:
    return frame if frame.n_rows <= SAMPLED_ROWS else open_frame(frame.native[:SAMPLED_ROWS])
