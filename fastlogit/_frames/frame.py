"""What the rest of the package needs from a data frame, whichever library holds it."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastlogit._frames.levels import Level, plain_list

MISSING_CODE = -1  # so that it picks the last entry of a lookup array


class Kind(enum.Enum):
    NUMBER = enum.auto()
    BOOLEAN = enum.auto()
    CATEGORY = enum.auto()
    OTHER = enum.auto()


NUMERIC_KINDS = (Kind.NUMBER, Kind.BOOLEAN)


class Numbers(NamedTuple):
    values: NDArray[Any]  # of any real dtype, with NaN for null
    has_nulls: bool = False  # a float column's own NaNs need not count
    rows: NDArray[np.integer] | None = None  # of a sparse column's values; the other rows hold 0


class Coded(NamedTuple):
    codes: NDArray[np.integer]  # positions in values, or MISSING_CODE
    values: list[Any]  # may hold values that no row uses


class Frame(ABC):
    """A frame of one library, read by column position. It may stand wherever the library's own frame is read."""

    def __init__(self, native: Any, names: Sequence[Hashable], n_rows: int) -> None:
        self.native = native
        self.names = tuple(names)
        self.n_rows = n_rows

    @abstractmethod
    def column(self, position: int) -> Any:
        """The library's own column."""

    @abstractmethod
    def kind(self, position: int) -> Kind: ...

    @abstractmethod
    def rows(self, are_numbers: bool) -> list[Any]:
        """Each row as Python objects, at a cost that does not depend on the number of levels.

        If only numbers are wanted, integers may come as floats, and anything else as no rows.
        """

    @abstractmethod
    def _numbers(self, position: int) -> Numbers:
        """Read a column of kind NUMBER or BOOLEAN."""

    @abstractmethod
    def _factorize(self, position: int) -> Coded:
        """Code a column of any kind. Raises TypeError if its values cannot be levels."""

    @abstractmethod
    def _declared_order(self, position: int) -> list[Any] | None:
        """The levels that the column's dtype lists, if someone chose their order."""

    @staticmethod
    @abstractmethod
    def assemble(columns: dict[str, Any], source: Frame) -> Any:
        """A native frame with the rows of `source`, of Coded columns, arrays and this library's own columns."""

    @staticmethod
    @abstractmethod
    def take(native: Any, rows: NDArray[np.intp]) -> Any:
        """Pick rows from one of this library's frames or columns."""

    @abstractmethod
    def copied(self) -> Any:
        """A native frame that shares no buffer with this one, which may be a view of a NumPy array."""

    @abstractmethod
    def has_category_dtype(self, position: int) -> bool:
        """Whether a column was declared categorical, and is not plain text."""

    def values(self, position: int) -> NDArray[Any]:
        """A column in the dtype that suits it, with None or NaN for null."""
        return np.asarray(self.column(position))

    def arrow_text(self, position: int) -> Any:
        """A column of text or integers as text that exports an Arrow stream, or None if the library has no such."""
        return None

    def is_blank(self, position: int) -> bool:
        """Whether a column has no value, so that its dtype may be an accident."""
        return not self.n_rows

    def sparse_columns(self) -> dict[int, Numbers]:
        """The sparse columns by position, if there are enough for the matrix to be sparse."""
        return {}

    def block(self) -> NDArray[np.floating] | None:
        """The whole frame as floats, if it is plainly numeric and the library has a quicker way than by column."""
        return None

    def coded(self, position: int) -> Coded:
        """A column of any dtype as codes of plain values, which may repeat and include None."""
        try:
            codes, values = self._factorize(position)
            return Coded(codes.astype(np.intp, copy=False), plain_list(values))
        except TypeError as error:
            raise self.unsupported(position) from error

    def declared_order(self, position: int) -> list[Level] | None:
        order = self._declared_order(position)
        return None if order is None else [level for level in dict.fromkeys(plain_list(order)) if level is not None]

    def numbers(self, position: int, kind: Kind | None = None) -> Numbers:
        """A column of any dtype as numbers; `kind` saves working it out again."""
        try:
            if (kind or self.kind(position)) in NUMERIC_KINDS:
                return self._numbers(position)
            return self._numbers_from_levels(position)
        except OverflowError as error:
            raise ValueError(f"Column {self.names[position]!r} holds a number too large for float64.") from error

    def _numbers_from_levels(self, position: int) -> Numbers:
        codes, values = self.coded(position)
        is_number = np.array([isinstance(value, int | float | Decimal | None) for value in [*values, None]])
        if not is_number[codes].all():
            row = is_number[codes].argmin()
            raise ValueError(
                f"Column {self.names[position]!r} must hold numbers, but row {row} holds {values[codes[row]]!r:.80}."
            )
        lookup = np.array([value if ok else None for value, ok in zip([*values, None], is_number, strict=True)], float)
        return Numbers(lookup[codes], has_nulls=True)

    def describe_dtype(self, position: int) -> str:
        return f"dtype {self.column(position).dtype}"

    def unsupported(self, position: int) -> ValueError:
        return ValueError(
            f"Column {self.names[position]!r} has {self.describe_dtype(position)}, which is not supported. A column "
            "must hold real numbers, booleans, strings or categories of simple values: convert it or drop it."
        )
