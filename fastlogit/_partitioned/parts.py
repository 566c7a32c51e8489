"""Data in pieces that are visited one by one: the batches of a stream, or the partitions of a Dask collection."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastlogit._errors import ColumnError

Change = Callable[[Any], Any]
Combine = Callable[[Any, Any], Any]

_ROW = re.compile(r"\brow (\d+)\b")


class Parts(ABC):
    name: str  # of one part, in messages
    is_kept = False  # whether a pass finds them in memory
    is_stream = False  # whether a pass brings them all through this process, in order
    is_on_cluster = False  # whether they lie in other processes, where they should stay
    is_parsed = False  # whether they come from files that `read_batches` reads

    @abstractmethod
    def total(self, work: Change, combine: Combine) -> Any:
        """One pass: `combine`, in order, what `work` makes of each part. None if there is no part."""

    @abstractmethod
    def mapped(self, change: Change) -> Parts:
        """The parts as `change` will make them when they are visited. It drops a part by returning None."""

    def can_keep(self, n_bytes: float) -> bool:
        """Whether `kept` has room for parts of this size in all."""
        return False

    def kept(self) -> Parts:
        """The same parts, made once and held where they are."""
        return self


@dataclass(frozen=True, repr=False)
class Numbered:
    """A part, or a result for the parts from this one on. Errors that arise from it say which it is."""

    name: str
    number: int
    value: Any
    origin: Callable[[int | None], str] | None = None  # names the file and line of a row

    def __repr__(self) -> str:
        return f"{self.name} {self.number}"

    def changed(self, change: Change) -> Numbered:
        if self.value is None:
            return self
        with self.named_in_errors():
            return Numbered(self.name, self.number, change(self.value), self.origin)

    def joined(self, later: Numbered, combine: Combine) -> Numbered:
        if self.value is None or later.value is None:
            return later if self.value is None else self
        with later.named_in_errors():
            return Numbered(self.name, self.number, combine(self.value, later.value))

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except ColumnError as error:
            raise ColumnError(self._located(error.template, is_template=True), error.column) from None
        except (ValueError, TypeError) as error:
            raise (ValueError if isinstance(error, ValueError) else TypeError)(self._located(str(error))) from error

    def _located(self, message: str, is_template: bool = False) -> str:
        if self.origin is None:
            return f"In {self}: {message}"
        row = _ROW.search(message)
        place = self.origin(row and int(row[1]))
        place = place.replace("{", "{{").replace("}", "}}") if is_template else place
        return f"In {place}: {_ROW.sub('this row', message, count=1)}"


def composed(first: Change | None, second: Change) -> Change:
    return second if first is None else partial(_in_turn, first, second)


def _in_turn(first: Change, second: Change, part: Any) -> Any:
    return None if (changed := first(part)) is None else second(changed)
