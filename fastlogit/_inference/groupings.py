"""Which group each row belongs to: of clusters, strata, absorbed effects or random ones."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import narwhals as nw
import numpy as np

from fastlogit import _native
from fastlogit._errors import ParameterError
from fastlogit._frames.detect import is_frame, open_column, open_frame
from fastlogit._frames.frame import Frame
from fastlogit._frames.levels import plain
from fastlogit._inputs import vectors
from fastlogit._inputs.pairing import check_row_order
from fastlogit._losses.levels import Levels
from fastlogit._types import Indices, Mask

MOST_NAMES = 16  # a longer list is of labels, even if each is a column's name too


@dataclass(frozen=True)
class Grouping:
    name: str
    labels: list[Any]  # distinct. No row need have some
    codes: Indices  # each row's place among them, or -1 if it is missing
    columns: tuple[str, ...] = ()  # that it was read from by name

    @classmethod
    def of(cls, name: str, values: Any) -> Grouping:
        labels: Any
        codes: Any
        column, dtype = open_column(values), getattr(values, "dtype", None)
        if column and not (isinstance(dtype, np.dtype) and dtype.kind in "iuO"):
            codes, labels = column.coded(0)
            if None not in (distinct := set(labels)) and len(distinct) == len(labels):
                return cls(name, labels, codes.astype(np.intp))
        elif (array := _as_vector(name, values)).dtype.kind in "iu":
            labels, codes = renumbered(array)
            return cls(name, labels.tolist(), codes)
        elif array.dtype.kind in "OUS":
            cells = array.tolist()
            places: dict[Any, int] = {label: at for at, label in enumerate(dict.fromkeys(cells))}
            labels, codes = list(places), np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
        else:
            labels, codes = np.unique(array, return_inverse=True)
        places = {}
        new = [-1 if label is None else places.setdefault(label, len(places)) for label in map(as_level, labels)]
        return cls(name, list(places), np.array([*new, -1])[codes])

    def crossed(self, other: Grouping) -> Grouping:
        """By their pairs."""
        known, codes = (self.codes >= 0) & (other.codes >= 0), np.full(len(self.codes), -1)
        cells, codes[known] = renumbered((self.codes * len(other.labels) + other.codes)[known])
        heads = self.labels if len(self.columns) > 1 else [(label,) for label in self.labels]
        pairs = zip(*(each.tolist() for each in np.divmod(cells, max(len(other.labels), 1))), strict=True)
        labels = [(*heads[first], other.labels[second]) for first, second in pairs]
        return Grouping(f"{self.name}:{other.name}", labels, codes, self.columns + other.columns)

    def complete(self, argument: str, rows: Mask | None, n_rows: int) -> Grouping:
        """In the rows that are fitted, of which none may lack a label."""
        codes, subject = self.codes if rows is None else self.codes[rows], argument
        subject += f" {self.name!r}" * (not self.name.startswith(argument))
        vectors.check_length(subject, len(codes), n_rows)
        if codes.min(initial=0) < 0:
            raise ValueError(f"{subject} has a missing label in row {codes.argmin()}.")
        return replace(self, codes=codes)


def as_level(label: Any) -> Any:
    """A value that is equal whichever library boxed it, and None for a missing one."""
    try:
        return plain(label)
    except TypeError:
        return label


def _as_vector(name: str, values: Any) -> np.ndarray:
    if (array := vectors.as_array(name, values)).ndim != 1:
        raise ValueError(f"{name} must have one label for each row; got shape {array.shape}.")
    if np.ma.is_masked(values):
        return np.where(values.mask, np.array(None), array.astype(object))
    return np.array(values, object) if array.dtype.kind in "Uf" and isinstance(values, Sequence) else array


def renumbered(numbers: np.ndarray) -> tuple[np.ndarray, Indices]:
    """The distinct whole numbers in order, and each one's place among them."""
    if not len(numbers) or (high := int(numbers.max())) - (low := int(numbers.min())) > 4 * len(numbers) or high >> 62:
        return np.unique(numbers, return_inverse=True)
    is_used = np.bincount(codes := np.subtract(numbers, low, dtype=np.intp)) > 0
    return np.flatnonzero(is_used) + low, codes if is_used.all() else (is_used.cumsum() - 1)[codes]


def counting_order(codes: np.ndarray) -> np.ndarray:
    """The stable order of small whole numbers."""
    counts = np.bincount(codes)
    return _native.rows_by_number(np.ascontiguousarray(codes, np.intp), counts.cumsum() - counts)


def read(argument: str, given: Any, table: Any) -> list[Grouping]:
    """From a name in the table, a label for each row, or a list, dict, table or matrix of several of those."""
    if given is None:
        return []
    if is_frame(given):
        given = {str(name): open_frame(given).column(at) for at, name in enumerate(open_frame(given).names)}
    elif isinstance(given, np.ndarray) and given.ndim == 2:
        given = list(given.T) if given.shape[1] <= MOST_NAMES else [given]
    elif not isinstance(given, Mapping) and not _lists_several(given, table):
        given = [given]
    if len(given) > MOST_NAMES:
        raise ParameterError(f"{argument} takes at most {MOST_NAMES} columns; got {len(given):,}.")
    found = []
    for name, values in given.items() if isinstance(given, Mapping) else ((None, each) for each in given):
        if isinstance(values, str):
            found += _named(argument, values, table)
        else:
            check_row_order({"X": table, argument: values})
            name = name or getattr(values, "name", None) or argument + str(len(found)) * (len(given) > 1)
            found.append(Grouping.of(str(name), values))
    if len({each.name for each in found}) < len(found):
        raise ParameterError(f"{argument} has a name twice: {[each.name for each in found]!r:.200}.")
    return found


def read_labels(argument: str, given: Any, n_rows: int) -> Indices:
    """Each row's number among the labels that occur."""
    return renumbered(Grouping.of(argument, given).complete(argument, None, n_rows).codes)[1]


def _lists_several(given: Any, table: Any) -> bool:
    """Or else it has a label for each row."""
    n_rows = table.shape[0] if hasattr(table, "shape") else len(table)
    if not isinstance(given, list | tuple) or len(given) > MOST_NAMES:
        return False
    if all(isinstance(each, str) for each in given) and len(given) == n_rows:
        return is_frame(table) and set(given) <= set(open_frame(table).names)
    return all(hasattr(each, "__len__") for each in given)


def _named(argument: str, name: str, table: Any) -> list[Grouping]:
    """a:b stands for the pairs of two columns' values, and a/b for both a and a:b."""
    frame: Frame | None = open_frame(table) if is_frame(table) else None
    names, found, outer = frame.names if frame else (), [], []
    for nested in [name] if name in names else name.split("/"):
        for part in [nested] if nested in names else [each.strip().strip("`") for each in nested.split(":")]:
            if frame is None or part not in names:
                raise ValueError(f"{argument}={part!r:.80} is not a column of data, or of X.")
            outer.append(replace(Grouping.of(part, frame.column(names.index(part))), columns=(part,)))
        found.append(reduce(Grouping.crossed, outer))
    return found


def without(table: Any, names: Iterable[str]) -> Any:
    """A table without those of the columns that it has."""
    dropped = [name for name in dict.fromkeys(names) if is_frame(table) and name in open_frame(table).names]
    return nw.from_native(table).drop(dropped).to_native() if dropped else table


@dataclass(frozen=True)
class Factors:
    """Some groupings in the rows that have weight, numbered and ordered as `Levels` takes them."""

    groupings: list[Grouping]
    order: list[int]  # of the groupings, from the most levels to the fewest
    used: list[Indices]  # each grouping's labels that occur
    origins: Indices  # the rows
    codes: np.ndarray
    firsts: Indices

    @classmethod
    def of(cls, groupings: list[Grouping], weighs: Mask) -> Factors:
        rows = np.flatnonzero(weighs)
        codes = [each.codes if len(rows) == len(weighs) else each.codes[rows] for each in groupings]
        counts = [np.bincount(own) for own in codes]
        used = [np.flatnonzero(own) for own in counts]
        order = sorted(range(len(used)), key=lambda at: -len(used[at]))
        firsts, lengths = np.cumsum([0, *(len(used[at]) for at in order)]), counts[order[0]]
        places = counting_order(codes[order[0]])
        ordered = np.empty((len(order), len(rows)), np.intc)
        ordered[0] = np.arange(firsts[1], dtype=np.intc).repeat(lengths[used[order[0]]])
        for at, first, out in zip(order[1:], firsts[1:], ordered[1:], strict=False):
            out[:] = ((counts[at] > 0).cumsum() + first - 1).astype(np.intc).take(codes[at]).take(places)
        return cls(groupings, order, used, rows.take(places), ordered, firsts)

    def levels(self, part: Any) -> Levels:
        return Levels(self.codes, self.firsts, part.y, part.weights, part.loss.link)

    def lookups(self) -> dict[str, tuple[list[Any], Indices]]:
        """By name: the labels, and each one's number, or -1."""
        found = {}
        for at, (grouping, used) in enumerate(zip(self.groupings, self.used, strict=True)):
            found[grouping.name] = grouping.labels, (numbers := np.full(len(grouping.labels), -1))
            numbers[used] = self.firsts[self.order.index(at)] + np.arange(len(used))
        return found
