"""A CSV file's cells as numbers, booleans or text, by Arrow's casts."""

from __future__ import annotations

import functools
import re
import unicodedata
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastlogit._files.chunk import Chunk, Origin, Request, whole_if_possible
from fastlogit._frames.text import are_quantities

MARKS = (*csv.ConvertOptions().null_values, "<NA>", "\\N")  # of a missing value
NUMBER_MARKS = ("None", "none", "NONE", "Null", "na")  # which in text are words
MOST_STRAY = 0.05  # of the cells among whole numbers; with more that are none, it is a scale such as 1, 2, 3+
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
_WITH_COMMA, _THOUSANDS = r"^[-+]?\d*,\d+([eE][-+]?\d+)?$", r"^[-+]?[1-9]\d{0,2},\d{3}$"
_CODE = r"^0\d+$"


class Typing:
    """One pass over some files. A column's first batch with a value decides its kind for all."""

    def __init__(self, request: Request) -> None:
        self.request, self.marks = request, (*MARKS, *request.na_values)
        self.kinds: dict[str, type | None] = request.types | ({} if request.weight is None else {request.weight: float})
        self.missing_numbers = [float(mark) for mark in request.na_values if re.match(_NUMBER, mark)]
        self.spellings: dict[str, str] = {}

    def start_file(self, separator: str) -> None:
        self.allows_commas, self.has_commas = separator != ",", False

    def chunk(self, columns: dict[str, Any], features: list[str], origin: Origin) -> Chunk:
        if self.allows_commas and not self.has_commas:
            doubtful = (cells for name, cells in columns.items() if self.kinds.get(name) is not str)
            self.has_commas = any(map(self._shows_decimal_commas, doubtful))
        table = pa.table({name: self._typed(name, cells, origin) for name, cells in columns.items()})
        labels = columns[target := str(self.request.target)]
        if all(column.null_count for column in table.columns):  # a spreadsheet writes empty rows as separators
            rows = np.flatnonzero(np.any([column.is_valid().to_numpy() for column in table.columns], axis=0))
            table, labels, origin = table.take(rows), labels.take(rows), replace(origin, records=origin.records[rows])
        chunk = Chunk.of_table(table, features, self.request, origin)
        if self.kinds[target] is str and target not in self.request.types:
            self._check_labels(table, origin)
        if chunk.y.dtype.kind == "f" and np.isfinite(chunk.y).all() and (np.abs(chunk.y) >= 2**53).any():
            whole = [int(Decimal(label.replace(",", "."))) for label in labels.to_pylist()]  # floats would merge them
            return replace(chunk, y=np.array(whole, np.int64 if max(map(abs, whole)) < 2**63 else object))
        return replace(chunk, y=whole_if_possible(chunk.y))

    def _shows_decimal_commas(self, cells: Any) -> bool:
        if not (_bytes(cells)[0] == ord(",")).any():
            return False
        cells = tidied(cells, (*self.marks, *NUMBER_MARKS)).drop_null()
        has_comma = _matches(cells, _WITH_COMMA)
        return bool((has_comma | _matches(cells, _NUMBER)).all() and (has_comma & ~_matches(cells, _THOUSANDS)).any())

    def _typed(self, name: str, cells: Any, origin: Origin) -> Any:
        if self.request.types.get(name) is str:
            return tidied(cells, ("", *self.request.na_values)).dictionary_encode()  # which declares its levels
        if (kind := self.kinds.setdefault(name, None)) is float and not (self.has_commas or self.request.na_values):
            with suppress(pa.ArrowInvalid):
                return self._as_numbers(cells)
        if kind is str:
            return tidied(cells, self.marks)
        values = tidied(cells, (*self.marks, *NUMBER_MARKS))
        if kind is None and values.null_count == len(values):
            return values
        written = values
        if self.has_commas:  # a point is then for thousands, or a slip, and must fail
            values = pc.replace_substring(pc.replace_substring(values, ".", "·"), ",", ".")
        kind = self.kinds[name] = kind or _kind(written.drop_null(), values.drop_null())
        if kind is str:
            return tidied(cells, self.marks)
        try:
            return self._as_numbers(values) if kind is float else values.cast(pa.bool_())
        except pa.ArrowInvalid:
            row = int(_matches(values.fill_null("0"), _NUMBER if kind is float else "(?i)^(true|false|0|1)$").argmin())
            raise ValueError(
                f"In {origin(row)}: column {name!r} holds {'numbers' if kind is float else 'booleans'}, but "
                f"{written[row].as_py()!r:.80} is not one{' with a decimal comma' * self.has_commas}. If it marks a "
                f"missing value, list it in na_values. If the column is text, give columns={{{name!r}: str, ...}}."
            ) from None

    def _as_numbers(self, cells: Any) -> Any:
        numbers = cells.cast(pa.float64())
        is_missing = pc.is_nan(numbers)
        if self.missing_numbers:
            is_missing = pc.or_(is_missing, pc.is_in(numbers, pa.array(self.missing_numbers)))
        return pc.if_else(is_missing, None, numbers) if is_missing.true_count else numbers

    def _check_labels(self, table: Any, origin: Origin) -> None:
        labels = table[self.request.target]
        if (row := labels.index(self.request.target).as_py()) >= 0 and all(
            table[name][row].as_py() == name for name in table.column_names
        ):
            raise ValueError(f"In {origin(row)}: the header is repeated. Give the files that were joined one by one.")
        for label in filter(None, labels.unique().to_pylist()):
            if (other := self.spellings.setdefault(label.casefold().rstrip("."), label)) != label:
                raise ValueError(
                    f"In {origin(labels.index(label).as_py())}: the label {label!r:.80} looks like {other!r:.80}. "
                    f"Spell them alike or, for two classes, give columns={{{self.request.target!r}: str, ...}}."
                )


def tidied(cells: Any, marks: tuple[str, ...]) -> Any:
    """Without the spaces around them, in one Unicode form, and null for a mark."""
    characters, starts = _bytes(cells)
    if characters.view(np.int8).min(initial=127) <= ord(" "):  # or above ASCII
        cells = pc.utf8_trim_whitespace(cells)
        if characters.max() > 127:  # Arrow's own function composes only in recent releases
            coded = cells.dictionary_encode()
            texts = [unicodedata.normalize("NFC", text) for text in coded.dictionary.to_pylist()]
            cells = pa.array(texts, cells.type).take(coded.indices)
    elif len(characters):  # few cells even start as a mark does, and to look all up would cost more than parsing them
        may_be_mark = _initials(marks).take(characters.take(starts[:-1], mode="clip")) | (starts[1:] == starts[:-1])
        if not pc.is_in(cells.take(np.flatnonzero(may_be_mark)), pa.array(marks, cells.type)).true_count:
            return cells
    is_missing = pc.is_in(cells, pa.array(marks, cells.type))
    return pc.if_else(is_missing, None, cells) if is_missing.true_count else cells


@functools.lru_cache(8)
def _initials(marks: tuple[str, ...]) -> np.ndarray:
    return np.isin(np.arange(256), [mark.encode()[0] for mark in marks if mark])


def cast_if_possible(values: Any) -> Any:
    """As numbers or booleans, unless they are codes with leading zeros."""
    for arrow_type in () if _matches(values, _CODE).any() else (pa.float64(), pa.bool_()):
        with suppress(pa.ArrowInvalid):
            values[:100].cast(arrow_type)  # each cell that fails costs much
            return values.cast(arrow_type)
    return values


def _kind(written: Any, values: Any) -> type:
    """Text that is mostly numbers counts as numbers, so that its first other cell is refused."""
    for each in values, written:
        if (cast := cast_if_possible(each)) is not each:
            return bool if cast.type == pa.bool_() else float
    if _matches(values, _CODE).any():
        return str
    odd = values.filter(pa.array(~_matches(values, _NUMBER)))
    most_odd = 0.5 if _matches(values, r"^[-+]?\d*\.\d+$").any() else MOST_STRAY
    is_stray = len(odd) <= most_odd * len(values) or (len(odd) < len(values) and not _matches(odd, r"[\pL\pN]").any())
    if is_stray and len(odd.unique()) <= 2:
        return float
    return float if are_quantities(written.unique()[:1000].to_pylist()) else str


def _matches(cells: Any, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def _bytes(cells: Any) -> tuple[np.ndarray, np.ndarray]:
    """Those of all the cells, and where each starts and the last ends."""
    _, offsets, characters = cells.buffers()
    starts = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return np.frombuffer(characters or b"", np.uint8)[starts[0] : starts[-1]], starts - starts[0]
