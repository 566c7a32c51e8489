"""A model while it learns online, and the changes of its shape."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastlogit._designs import prediction
from fastlogit._inputs.batch import class_positions
from fastlogit._inputs.fills import Fills
from fastlogit._inputs.matrix import check_shape
from fastlogit._inputs.schema import Schema
from fastlogit._inputs.vectors import as_offset
from fastlogit._inputs.vocabulary import Vocabulary
from fastlogit._losses import ABSENT_MARGIN
from fastlogit._online.memory import N_SUMS, Memory, Records
from fastlogit._types import Floats, Indices


@dataclass
class State:
    """Learning changes `rows`, `memory` and `vocabulary` in place. The methods here change nothing."""

    rows: Floats  # as `coef_`; with a vocabulary, in its order and with room to spare
    intercept: Floats
    classes: np.ndarray  # while only one is known, it is the first of a binary model
    schema: Schema
    one_versus_rest: bool
    memory: Memory
    vocabulary: Vocabulary | None = None  # if `schema` lacks some levels
    has_offset: bool = False

    @classmethod
    def blank(cls, schema: Schema, classes: np.ndarray, one_versus_rest: bool) -> State:
        n_margins = len(classes) if len(classes) > 2 else 1
        return cls(
            np.zeros((n_margins, schema.n_columns)), np.zeros(n_margins), classes, schema, one_versus_rest, Memory()
        )

    @property
    def n_columns(self) -> int:
        return (self.vocabulary or self.schema).n_columns

    def predict(self, X: Any, intercept: Any, offset: Any, output: prediction.Output) -> Floats:
        """For a table, without sorting the levels first."""
        assert self.vocabulary is not None
        storage = self.vocabulary.read_known(X, self.rows.shape[1])
        check_shape(storage.shape, allow_empty=False)
        offset = as_offset(offset, storage.shape[0], len(self.rows))
        return prediction.predict_by_class(
            storage, *prediction.coef_rows(self.rows, intercept), output, offset, self.one_versus_rest
        )

    def sorted(self) -> State:
        """With every level in the schema, and so `rows` as `coef_`."""
        return self if self.vocabulary is None else self.moved(*self.vocabulary.sorted())

    def copied(self) -> State:
        return self.moved(self.schema, np.arange(self.n_columns)) if self.vocabulary is None else self.sorted()

    def moved(self, wider: Schema, positions: Indices) -> State:
        """With each column at its position in another schema, whose other columns are new."""
        rows, memory = np.zeros((len(self.rows), wider.n_columns)), replace(self.memory)
        rows[:, positions[: self.n_columns]] = self.rows[:, : self.n_columns]
        if self.memory.records is not None:
            columns, values = self.memory.records.listed()
            memory.records = Records(wider.n_columns, positions[columns], values)
        return replace(self, rows=rows, schema=wider, memory=memory, vocabulary=None)

    def with_fills(self, fills: Fills | None) -> State:
        schema = replace(self.schema, fills=fills)
        return replace(self, schema=schema, vocabulary=self.vocabulary and Vocabulary(schema, self.vocabulary.added))

    def with_method(self, method: str) -> State:
        """With the sums alone in its records, for a method to start on."""
        memory = replace(self.memory, method=method)
        if self.memory.records is not None:
            columns, old = self.memory.records.listed()
            values = np.zeros((len(old), N_SUMS + 2 * len(self.rows)))
            values[:, :N_SUMS] = old[:, :N_SUMS]
            memory.records = Records(self.n_columns, columns, values)
        return replace(self, memory=memory)

    def with_classes(self, classes: np.ndarray, one_versus_rest: bool) -> State:
        """New classes start as absent."""
        old, known = np.column_stack([self.rows, self.intercept]), class_positions(self.classes, classes)
        if len(classes) == 2:
            coef = old * (1 if known[0] == 0 else -1)
        else:
            old = np.vstack([-old, old]) / (1 if one_versus_rest else 2) if len(old) == 1 else old
            coef = np.zeros((len(classes), old.shape[1]))
            coef[:, -1], coef[known] = ABSENT_MARGIN, old[: len(known)]
        changed = replace(self, rows=coef[:, :-1].copy(), intercept=coef[:, -1].copy(), classes=classes)
        changed = replace(changed, one_versus_rest=one_versus_rest).with_method(self.memory.method)
        if self.memory.class_totals is not None:
            changed.memory.class_totals = np.zeros(len(classes))
            changed.memory.class_totals[known] = self.memory.class_totals[: len(known)]
        return changed
