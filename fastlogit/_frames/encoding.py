"""The map from a frame's columns and levels to a matrix's columns."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray

from fastlogit import _threads
from fastlogit._cached import cached_property
from fastlogit._frames.column import NUMERIC_COLUMN, Column, learn_levels
from fastlogit._frames.detect import open_frame
from fastlogit._frames.frame import Kind, Numbers
from fastlogit._frames.levels import Level, label_levels, level_from_json, level_to_json, plain
from fastlogit._frames.names import Names, all_strings, check_unique, match_columns, name_from_json, name_to_json
from fastlogit._table import NO_ENTRY, NUMERIC, Table

MANY_ROWS = 50_000  # from here, a column is worth a thread

Convert = Callable[[Any], Any]
Matrix: TypeAlias = Table | NDArray[np.floating] | sp.csr_array


@dataclass(frozen=True)
class Encoding:
    """Column names and levels, learnt from one frame and applied to others.

    A frame with a categorical column encodes to a `Table`, any other to an array, which may be a read-only view.
    One whose columns are mostly sparse encodes to a CSR array.
    """

    column_names: Names
    _columns: tuple[Column, ...]

    @classmethod
    def learn(
        cls, frame: Any, rows: ArrayLike | None = None, *, allows_missing: bool = False
    ) -> tuple[Encoding, Matrix]:
        """Learn the levels that occur in the boolean mask `rows` (by default, anywhere), and encode every row.

        A numeric column of nothing but nulls comes back as NaN, not as an error: other parts may prove it categorical.
        """
        source = open_frame(frame)
        check_unique(source.names)
        mask = None if rows is None else np.asarray(rows, bool)
        if (block := source.block()) is not None:
            is_whole = len(block) and not any(map(math.isnan, block[0].tolist()))
            found = (NUMERIC_COLUMN,) * block.shape[1] if is_whole else tuple(map(Column.of_numbers, block.T))
            return cls(source.names, found), block

        sparse, numbers, categorical, columns = source.sparse_columns(), [], [], [NUMERIC_COLUMN] * len(source.names)
        for at, name in enumerate(source.names):
            if at in sparse:
                numbers.append(sparse[at])
            elif (kind := source.kind(at)) is Kind.CATEGORY:
                categorical.append(at)
            elif kind is Kind.OTHER:
                raise source.unsupported(at)
            else:
                numbers.append(column := source.numbers(at, kind))
                columns[at] = Column.of_numbers(column.values)
                if column.has_nulls and columns[at].blank is None and not allows_missing:
                    check_no_nulls(name, column)

        def learn(at: int, out: NDArray[np.int32]) -> None:
            columns[at] = learn_levels(source, at, out, mask)

        codes = _code_columns(learn, categorical, source.n_rows)
        encoding = cls(source.names, tuple(columns))
        return encoding, encoding._matrix(numbers, codes)

    def encode(self, frame: Any, unseen: str = "ignore", *, allows_missing: bool = False) -> Matrix:
        """Encode a frame. A level that was not learnt sets no entry, or raises if `unseen` is "error"."""
        if unseen not in ("ignore", "error"):
            raise ValueError(f"unseen must be 'ignore' or 'error', got {unseen!r}.")
        source = open_frame(frame)
        positions = match_columns(self.column_names, source.names, any_order=self.has_categories)
        if not self.has_categories and (block := source.block()) is not None:
            return block

        sparse = source.sparse_columns()
        numbers = [sparse.get(positions[index]) or source.numbers(positions[index]) for index in self._numeric]
        for index, column in zip(self._numeric, numbers, strict=True):
            if not allows_missing:
                check_no_nulls(self.column_names[index], column)

        def encode_levels(index: int, out: NDArray[np.int32]) -> None:
            self._columns[index].write_codes(self.column_names[index], coded := source.coded(positions[index]), out)
            if unseen == "error" and len(out) and out[row := out.argmin()] == NO_ENTRY:
                level = [*coded.values, None][coded.codes[row]]
                found = "a missing value" if level is None else f"the level {level!r:.80}"
                raise ValueError(f"Column {self.column_names[index]!r} has {found} in row {row}, unseen in fit.")

        return self._matrix(numbers, _code_columns(encode_levels, self._categorical, source.n_rows))

    def find_code(self, index: int, cell: Any) -> int | None:
        """That of one cell of a categorical column: NO_ENTRY for a new level, and None if it can be no level."""
        try:
            level, column = plain(cell), self._columns[index]
        except TypeError:
            return None
        if (code := column.code_of.get(level)) is None:
            column.check_types(self.column_names[index], [level])
        return NO_ENTRY if code is None else code

    def _matrix(self, columns: list[Numbers], codes: NDArray[np.int32]) -> Matrix:
        values = [column.values for column in columns if column.rows is None]
        if len(values) < len(columns):
            return self._sparse_matrix(columns, codes)
        if codes.shape[1]:
            return Table(np.array(values, np.float64).reshape(len(values), len(codes)).T, codes, self.level_counts)
        dtype = np.float32 if all(each.dtype == np.float32 for each in values) else np.float64
        return np.array(values, dtype).reshape(len(values), len(codes)).T

    def _sparse_matrix(self, columns: list[Numbers], codes: NDArray[np.int32]) -> sp.csr_array:
        starts, every_row = self.starts.tolist(), np.arange(len(codes), dtype=np.int32)
        entries = [
            (values, every_row if rows is None else rows, np.full(len(values), starts[index], np.int32))
            for index, (values, _, rows) in zip(self._numeric, columns, strict=True)
        ]
        for index, own in zip(self._categorical, codes.T, strict=True):
            rows = every_row[own != NO_ENTRY]
            entries.append((np.ones(len(rows)), rows, starts[index] + own[rows]))
        values, *places = map(np.concatenate, zip(*entries, strict=True))
        return sp.csr_array((values.astype(np.float64, copy=False), tuple(places)), (len(codes), starts[-1]))

    @property
    def starts(self) -> NDArray[np.intp]:
        """The first matrix column of each frame column, and then the number of matrix columns."""
        return np.cumsum([0, *(1 if levels is None else len(levels) for levels in self.levels)])

    @cached_property
    def levels(self) -> tuple[tuple[Level, ...] | None, ...]:
        """For each frame column, None if it is numeric, else its levels; the missing level is None and comes last."""
        return tuple(column.levels for column in self._columns)

    @cached_property
    def level_counts(self) -> NDArray[np.intp]:
        """As in `Table`."""
        return np.array([NUMERIC if levels is None else len(levels) for levels in self.levels], np.intp)

    @cached_property
    def _numeric(self) -> list[int]:
        return [index for index, levels in enumerate(self.levels) if levels is None]

    @cached_property
    def _categorical(self) -> list[int]:
        return [index for index, levels in enumerate(self.levels) if levels is not None]

    @property
    def has_categories(self) -> bool:
        return bool(self._categorical)

    @cached_property
    def has_string_names(self) -> bool:
        return all_strings(self.column_names)

    @property
    def term_names(self) -> list[str]:
        """A name for each frame column; pandas' default labels 0, 1, ... become x0, x1, ..., as for an array."""
        unnamed = self.column_names == tuple(range(len(self.column_names)))
        return [f"x{name}" if unnamed else str(name) for name in self.column_names]

    @property
    def coef_names(self) -> list[str]:
        """A name for each matrix column."""
        names: list[str] = []
        for term, levels in zip(self.term_names, self.levels, strict=True):
            names += [term] if levels is None else [f"{term}[{label}]" for label in label_levels(levels)]
        return names

    @classmethod
    def merge(cls, encodings: Iterable[Encoding]) -> Encoding:
        """The encoding of the parts' concatenation. Its columns are in the first part's order."""
        parts = list(encodings)
        if not parts:
            raise ValueError("There are no encodings to merge.")
        names = parts[0].column_names
        aligned = [
            [part._columns[at] for at in match_columns(names, part.column_names, any_order=True)] for part in parts
        ]
        return cls(names, tuple(map(Column.merge, names, zip(*aligned, strict=True))))

    def outline(self) -> Encoding:
        """With no more levels than show each column's kind."""
        return Encoding(
            self.column_names, tuple(Column(c.levels and c.levels[:1], None, c.blank) for c in self._columns)
        )

    def matched_in(self, other: Encoding) -> Sequence[int]:
        """For each frame column, its position among another encoding's."""
        return match_columns(self.column_names, other.column_names, any_order=True)

    def places_in(self, other: Encoding, matched: Iterable[int | None]) -> NDArray[np.intp]:
        """For each matrix column, its position in another's matrix, or -1. `matched` is as from `matched_in`."""
        starts, places = other.starts.tolist(), []
        for levels, at in zip(self.levels, matched, strict=True):
            if at is None or (levels is None) != (other.levels[at] is None):
                places += [-1] * (1 if levels is None else len(levels))
            elif levels is None or levels == other.levels[at]:
                places += range(starts[at], starts[at + 1])
            else:
                code_of = other._columns[at].code_of
                places += [starts[at] + code_of[level] if level in code_of else -1 for level in levels]
        return np.array(places, np.intp)

    def positions_in(self, wider: Encoding) -> NDArray[np.intp]:
        """As `places_in`, for an encoding that this one was merged into."""
        if (is_lost := (places := self.places_in(wider, self.matched_in(wider))) < 0).any():
            name = self.column_names[self.starts.searchsorted(is_lost.argmax(), "right") - 1]
            raise ValueError(f"Column {name!r} has changed between numeric and categorical, or has lost levels.")
        return places

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoding, (self.column_names, self._columns)  # without the caches

    def to_state(self, write_name: Convert = name_to_json, write_level: Convert = level_to_json) -> dict[str, Any]:
        """Everything; by default, as strict JSON can hold it."""
        return {
            "names": list(map(write_name, self.column_names)),
            "columns": [column.to_state(write_level) for column in self._columns],
        }

    @classmethod
    def from_state(
        cls, state: Any, read_name: Convert = name_from_json, read_level: Convert = level_from_json
    ) -> Encoding:
        """The inverse of `to_state`. Raises ValueError on anything that it could not have written."""
        try:
            names, columns = state["names"], state["columns"]
            if not (isinstance(names, list | tuple) and isinstance(columns, list) and len(names) == len(columns)):
                raise ValueError("names and columns must be lists of one length")
            encoding = cls(tuple(map(read_name, names)), tuple(Column.from_state(each, read_level) for each in columns))
            check_unique(encoding.column_names)
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"The saved column encoding is invalid ({type(error).__name__}: {error}).") from error
        return encoding


def check_no_nulls(name: Any, column: Numbers) -> None:
    if column.has_nulls and (missing := np.isnan(column.values)).any():
        raise ValueError(
            f"Input X contains NaN: column {name!r} has a missing number in row {missing.argmax()}. "
            "Fill it in, drop the row, set handle_missing='indicator', or give missing values a bin with Discretizer."
        )


def _code_columns(
    write: Callable[[int, NDArray[np.int32]], None], indices: list[int], n_rows: int
) -> NDArray[np.int32]:
    """Call `write` with each index and its column of the result. Strings are hashed without the GIL."""
    codes = np.empty((len(indices), n_rows), np.int32)
    _threads.for_each(lambda at: write(indices[at], codes[at]), len(indices), n_rows >= MANY_ROWS)
    return codes.T
