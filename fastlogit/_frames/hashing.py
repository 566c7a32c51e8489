"""The map from a frame's cells to a matrix's columns by a hash, which needs no vocabulary. See docs/guide.md."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from fastlogit import _native, _threads
from fastlogit._errors import ParameterError
from fastlogit._frames.column import changed_kind
from fastlogit._frames.detect import open_frame
from fastlogit._frames.encoding import check_no_nulls
from fastlogit._frames.frame import Frame, Kind, Numbers
from fastlogit._frames.levels import Level, is_integer_text
from fastlogit._frames.names import Names, check_unique, match_columns
from fastlogit._frames.text import head
from fastlogit._types import Floats

MOST_BITS = 28
MISSING_TEXT = b"\xff"  # which no UTF-8 holds
_THREADED_ROWS = 10_000

Hashes = NDArray[np.uint32]


@dataclass(frozen=True)
class Hashing:
    column_names: Names
    is_numeric: tuple[bool | None, ...]  # None for a column that has shown no value, and so goes by its dtype
    crosses: tuple[tuple[int, ...], ...]  # by position
    bits: int
    wants_text: tuple[int, ...] = ()  # the columns that showed text which no number is hashed as

    @classmethod
    def learn(cls, frame: Any, bits: int, crosses: Sequence[Sequence[Any]] | None) -> Hashing:
        source = open_frame(frame)
        check_unique(source.names)
        if unknown := [name for cross in crosses or () for name in cross if name not in source.names]:
            raise ParameterError(f"crosses names {unknown[0]!r}, which is no column of X.")
        positions = tuple(tuple(map(source.names.index, cross)) for cross in crosses or ())
        kinds, first = tuple(_is_numeric(source, at) for at in range(len(source.names))), head(source)
        wants_text = (
            at for at, kind in enumerate(kinds) if kind is False and any(map(_is_word, first.coded(at).values))
        )
        return cls(source.names, kinds, positions, bits, tuple(wants_text))

    def merged(self, other: Hashing) -> Hashing:
        """The hashing of the concatenation of two parts."""
        positions, kinds = match_columns(self.column_names, other.column_names, any_order=True), []
        for name, own, at in zip(self.column_names, self.is_numeric, positions, strict=True):
            if {own, other.is_numeric[at]} == {True, False}:
                raise changed_kind(name)
            kinds.append(other.is_numeric[at] if own is None else own)
        wants_text = (at for at, own in enumerate(positions) if at in self.wants_text or own in other.wants_text)
        return replace(self, is_numeric=tuple(kinds), wants_text=tuple(wants_text))

    def numeric_columns(self, source: Frame, positions: Sequence[int]) -> list[int]:
        kinds = zip(self.is_numeric, positions, strict=True)
        return [at for at, (kind, own) in enumerate(kinds) if (_is_numeric(source, own) if kind is None else kind)]

    def encode(self, frame: Any, allows_missing: bool, fills: Floats | None = None) -> sp.csr_array:
        source, names = open_frame(frame), self.column_names
        positions = match_columns(names, source.names, any_order=True)
        numeric = self.numeric_columns(source, positions)
        categorical = sorted(set(range(len(names))) - set(numeric))
        seeds = [_native.hash_bytes(level_text(str(name))) for name in names]
        for at in self.wants_text:
            if source.kind(positions[at]) is not Kind.CATEGORY and not source.is_blank(positions[at]):
                raise ValueError(
                    f"Column {names[at]!r} held text in fit, but now has {source.describe_dtype(positions[at])}, "
                    "so its values would match no level. Give it the type that it had in fit."
                )

        terms: list[tuple[int, Any]] = []  # the hash and values of each number, and of each indicator
        for at in numeric:
            values = source.numbers(positions[at]).values
            if not np.isfinite(values).all():
                missing = _missing_rows(names[at], values, allows_missing)
                terms.append((_native.hash_bytes(MISSING_TEXT, seeds[at]), missing))
                values = np.where(missing, np.float64(0) if fills is None else fills[at], values)
            terms.append((seeds[at], values))
        hashes = np.empty((len(terms) + len(categorical) + len(self.crosses), source.n_rows), np.uint32)
        numbers = np.empty((len(terms), source.n_rows))
        for at, term in enumerate(terms):
            hashes[at], numbers[at] = term

        cells = dict(zip(categorical, hashes[len(terms) :], strict=False))
        cells |= {at: np.empty_like(hashes[0]) for cross in self.crosses for at in cross if at not in cells}
        hashed = list(cells.items())

        def hash_column(part: int) -> None:
            at, out = hashed[part]
            _hash_cells(source, positions[at], seeds[at], out)

        _threads.for_each(hash_column, len(hashed), source.n_rows >= _THREADED_ROWS)
        for cross, out in zip(self.crosses, hashes[len(terms) + len(categorical) :], strict=True):
            _native.hash_cross([cells[at] for at in cross], out)
        return _matrix(hashes, numbers, self.bits)


def level_text(level: Level) -> bytes:
    """What is hashed. Levels that are equal have one text, and so have 7 and "7"."""
    if isinstance(level, str):
        return level.encode(errors="surrogatepass")
    if level is None or isinstance(level, bytes):
        return MISSING_TEXT if level is None else level
    if isinstance(level, date | time):
        return level.isoformat().removesuffix("T00:00:00").encode()
    number = level.total_seconds() if isinstance(level, timedelta) else level
    is_whole = isinstance(number, int) or (Decimal(number).is_finite() and number == int(number))
    return repr(int(number) if is_whole else float(number)).encode()


def _is_word(level: Level) -> bool:
    try:
        return isinstance(level, str) and level_text(float(level)) != level_text(level) and not is_integer_text(level)
    except ValueError:
        return True


def _is_numeric(frame: Frame, position: int) -> bool | None:
    kind = frame.kind(position)
    if kind is Kind.OTHER:
        raise frame.unsupported(position)
    return None if frame.is_blank(position) else kind is not Kind.CATEGORY


def _missing_rows(name: Any, values: Floats, allows_missing: bool) -> NDArray[np.bool_]:
    if (infinite := np.isinf(values)).any():
        raise ValueError(f"Input X contains infinity in row {infinite.argmax()}, column {name!r}.")
    if not allows_missing:
        check_no_nulls(name, Numbers(values, has_nulls=True))
    return np.isnan(values)


def _hash_cells(frame: Frame, position: int, seed: int, out: Hashes) -> None:
    if (text := frame.arrow_text(position)) is not None:
        _native.hash_text(text, seed, _native.hash_bytes(MISSING_TEXT, seed), out)
        return
    codes, levels = frame.coded(position)
    hashes = [_native.hash_bytes(level_text(level), seed) for level in [*levels, None]]
    np.array(hashes, np.uint32).take(codes, out=out, mode="wrap")


def _matrix(hashes: Hashes, numbers: Floats, bits: int) -> sp.csr_array:
    index_type, n_rows = np.int32 if hashes.size < 2**31 else np.int64, hashes.shape[1]
    values = np.empty(hashes.size, np.float64 if len(numbers) else np.float32)
    indices, starts = np.empty(hashes.size, index_type), np.zeros(n_rows + 1, index_type)
    if hashes.size:
        _native.hashed_rows(hashes, numbers if len(numbers) else None, (1 << bits) - 1, values, indices, starts)
    return sp.csr_array((values[: starts[-1]], indices[: starts[-1]], starts), (n_rows, 1 << bits))
