"""Levels that arrive batch by batch. They are numbered as they come, so that a batch does not pay for the others."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._designs.storage import SparseStorage, Storage
from fastlogit._frames import Encoding
from fastlogit._frames.column import Column, changed_kind
from fastlogit._frames.detect import open_frame
from fastlogit._frames.encoding import check_no_nulls
from fastlogit._frames.frame import Frame, Kind
from fastlogit._frames.levels import Level
from fastlogit._frames.names import match_columns
from fastlogit._inputs.merging import positions_in
from fastlogit._inputs.schema import Schema
from fastlogit._table import NO_ENTRY
from fastlogit._types import Indices, Mask

Key = tuple[int, Level]  # a column of X and a level; None is the missing level, or a number's indicator


@dataclass
class Vocabulary:
    """The matrix columns of a table with categories: those of `schema`, and then those that were `added`."""

    schema: Schema
    added: dict[Key, int] = field(default_factory=dict)

    @property
    def encoding(self) -> Encoding:
        assert self.schema.encoding is not None
        return self.schema.encoding

    @property
    def n_columns(self) -> int:
        return self.schema.n_columns + len(self.added)

    def read(self, X: Any, rows: Mask | None) -> tuple[Storage, dict[Key, int]]:
        """X, and what its `rows` would add. Nothing is added yet."""
        source, encoding, new = open_frame(X), self.encoding, dict[Key, int]()
        positions = match_columns(encoding.column_names, source.names, any_order=True)
        columns = np.empty((len(positions), source.n_rows), np.int32)
        values, gaps = np.ones(columns.shape), []
        for at, start in enumerate(encoding.starts[:-1].tolist()):
            if encoding.levels[at] is not None:
                columns[at] = self._levels(source, positions[at], at, start, rows, new)
                continue
            numbers = source.numbers(positions[at])
            columns[at], values[at] = start, numbers.values
            if self.schema.indicated is None:
                check_no_nulls(encoding.column_names[at], numbers)
            elif (missing := np.isnan(values[at])).any():
                values[at, missing] = 0 if self.schema.fills is None else self.schema.fills.means[at]
                gaps.append(np.where(missing, self._indicator(at, start, new), NO_ENTRY))
        if gaps:
            columns, values = np.vstack([columns, *gaps], dtype=np.int32), np.vstack([values, np.ones(np.shape(gaps))])
        present = (columns != NO_ENTRY).T
        starts = np.append(0, present.sum(axis=1).cumsum())
        shape = source.n_rows, self.n_columns + len(new)
        return SparseStorage(sp.csr_array((values.T[present], columns.T[present], starts), shape), len(columns)), new

    def read_known(self, X: Any, width: int) -> Storage:
        """X as a matrix of this width, in which anything new sets no entry."""
        matrix = self.read(X, None)[0].to_array()
        unknown = matrix.indices >= self.n_columns
        matrix.data[unknown], matrix.indices[unknown] = 0, 0
        matrix.eliminate_zeros()
        return SparseStorage(sp.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], width)))

    def _levels(
        self, source: Frame, position: int, at: int, start: int, rows: Mask | None, new: dict[Key, int]
    ) -> Indices:
        codes, levels = source.coded(position)
        levels, code_of, added = [*levels, None], self.encoding._columns[at].code_of, self.added
        used = np.zeros(len(levels), bool)
        used[codes if rows is None else codes[rows]] = True
        lookup, n_known, is_text = np.full(len(levels), NO_ENTRY), self.n_columns, None
        for own in np.flatnonzero(used).tolist():
            if (level := levels[own]) in code_of:
                lookup[own] = start + code_of[level]
            elif (column := added.get((at, level))) is not None:
                lookup[own] = column
            elif level is None or (is_text := is_text or source.kind(position) is Kind.CATEGORY):
                self.encoding._columns[at].check_types(source.names[position], [level])
                lookup[own] = new.setdefault((at, level), n_known + len(new))
            else:
                raise changed_kind(source.names[position])
        return lookup[codes]

    def _indicator(self, at: int, start: int, new: dict[Key, int]) -> int:
        if self.schema.indicated and start in self.schema.indicated:
            return self.schema.n_given + self.schema.indicated.index(start)
        return ChainMap(new, self.added).setdefault((at, None), self.n_columns + len(new))

    def sorted(self) -> tuple[Schema, Indices]:
        """The schema of all the columns, and the position of each in it."""
        old, levels = self.encoding, [list(column.levels or ()) for column in self.encoding._columns]
        for at, level in self.added:
            levels[at].append(level)
        columns = tuple(
            column if column.levels is None or len(own) == len(column.levels) else _with_levels(column, own)
            for column, own in zip(old._columns, levels, strict=True)
        )
        encoding = Encoding(old.column_names, columns)
        starts, indicated = encoding.starts.tolist(), None
        if self.schema.indicated is not None:
            had = {at for at, start in enumerate(old.starts.tolist()) if start in self.schema.indicated}
            numeric = [at for at, column in enumerate(columns) if column.levels is None]
            indicated = tuple(starts[at] for at in numeric if at in had or levels[at])
        schema = Schema(starts[-1] + len(indicated or ()), encoding, indicated, None, self.schema.fills)
        indicators = {start: schema.n_given + rank for rank, start in enumerate(indicated or ())}
        added = [
            indicators[starts[at]] if columns[at].levels is None else starts[at] + columns[at].code_of[level]
            for at, level in self.added
        ]
        return schema, np.append(positions_in(schema, self.schema), np.array(added, np.intp))


def _with_levels(column: Column, levels: list[Level]) -> Column:
    is_declared = column.order is not None and set(levels) <= {*column.order, None}
    return Column.of_levels(levels, column.order if is_declared else None)
