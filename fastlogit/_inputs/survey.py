"""The first pass over data in parts: it finds the columns, levels and classes, and the sums that a fit starts from."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastlogit._designs.design import Design, Moments
from fastlogit._designs.local import LocalDesign
from fastlogit._errors import NamingColumns
from fastlogit._inputs import vectors
from fastlogit._inputs.batch import Batch, class_positions, merged_classes
from fastlogit._inputs.merging import check_mergeable, merged_schema, positions_in
from fastlogit._inputs.schema import Reading, Schema
from fastlogit._inputs.text_columns import TextTally
from fastlogit._losses import loss_for
from fastlogit._partitioned import joining
from fastlogit._partitioned.design import PartitionedDesign
from fastlogit._partitioned.parts import Parts
from fastlogit._partitioned.steady import Record, SteadyParts, class_marks, marked_moments
from fastlogit._types import Floats

FEW_COLUMNS = 1000


@dataclass(frozen=True)
class Columns:
    schema: Schema
    moments: Moments | None  # None if a column of nothing but nulls has left its type open, or has gaps to fill
    marked: Moments | None  # as `Record` has them

    @classmethod
    def joined(cls, parts: Sequence[Columns]) -> Columns:
        schema = merged_schema([part.schema for part in parts])
        try:
            places = [slice(None) if part.schema == schema else positions_in(schema, part.schema) for part in parts]
        except ValueError:
            return cls(schema, None, None)

        def added(terms: list[Moments | None]) -> Moments | None:
            total, sums, squares = np.zeros(1), np.zeros((schema.n_columns, 1)), np.zeros((schema.n_columns, 1))
            for term, at in zip(terms, places, strict=True):
                if term is None:
                    return None
                total += term.total
                sums[at] += term.sums
                squares[at] += term.squares
            return Moments(total, sums, squares)

        return cls(schema, added([part.moments for part in parts]), added([part.marked for part in parts]))


def _piled(first: tuple[Columns, ...], second: tuple[Columns, ...]) -> tuple[Columns, ...]:
    """Later parts wait until they have as many columns as the first, so that no batch pays for all levels so far."""
    parts = first + second
    if len(parts) < 2:
        return parts
    if sum(part.schema.n_columns for part in parts[1:]) + FEW_COLUMNS >= parts[0].schema.n_columns:
        return (Columns.joined(parts),)
    check_mergeable(parts[0].schema, parts[-1].schema)
    return parts


@dataclass(frozen=True)
class Survey:
    n_rows: int
    most_rows: int  # of one part
    n_entries: int
    is_sparse: bool
    has_offset: bool
    least_weight: float
    classes: np.ndarray
    class_totals: Floats
    columns: tuple[Columns, ...]  # empty if no row has weight
    text: TextTally

    @classmethod
    def of(cls, batch: Batch, classes: np.ndarray | None, reading: Reading, wants_moments: bool) -> Survey | None:
        """None if the batch is empty."""
        (own, numbers), weights = batch.labels(), batch.weights()
        if not len(numbers):
            return None
        counts = weights is None or bool(weights.any())
        schema, storage = Schema.learn(batch.X, weights if counts else None, reading=reading)
        if classes is not None:
            own, numbers = classes, batch.class_numbers(classes)
        design = LocalDesign(storage, numbers, loss_for(len(own)), weights)
        moments = design.moments if wants_moments else None
        if not (counts and moments and np.isfinite(moments.squares).all()) and (found := storage.find_non_finite()):
            # A table's column that starts with NaN may be all nulls, which other parts can show to be a level.
            if schema.encoding is None or found[0] > 0:
                with NamingColumns(schema.given_names):
                    storage.check_finite()
            moments = None
        if schema.indicated or (schema.hashing and schema.fills):
            moments = None  # the whole will fill with other means
        totals = np.bincount(numbers.astype(np.intp), weights, len(own)).astype(float)
        facts = design.n_entries, design.is_sparse, batch.offset is not None, design.least_weight
        columns = (Columns(schema, moments, moments and marked_moments(design, class_marks(own))),) if counts else ()
        return cls(len(numbers), len(numbers), *facts, own, totals, columns, TextTally.of(batch.X, schema))

    def __add__(self, other: Survey) -> Survey:
        classes = merged_classes(self.classes, other.classes)
        vectors.check_rows_per_class(len(classes), self.n_rows + other.n_rows)  # an iterator may never end
        totals = np.zeros(len(classes))
        for survey in (self, other):
            totals[class_positions(survey.classes, classes)] += survey.class_totals
        return Survey(
            self.n_rows + other.n_rows,
            max(self.most_rows, other.most_rows),
            self.n_entries + other.n_entries,
            self.is_sparse and other.is_sparse,
            self.has_offset,
            min(self.least_weight, other.least_weight),
            classes,
            totals,
            _piled(self.columns, other.columns),
            self.text + other.text,
        )


def read_parts(batches: Parts, classes: np.ndarray | None, reading: Reading) -> tuple[Design, np.ndarray, Schema]:
    """The design, classes and schema of parts that are each a `Batch`."""
    with np.errstate(all="ignore"):
        # Moments cost each batch the model's width. Files are read only once, and so need no check by them.
        survey_of = partial(Survey.of, classes=classes, reading=reading, wants_moments=not batches.is_parsed)
        survey: Survey | None = batches.total(survey_of, operator.add)
    if survey is None:
        raise ValueError(f"Found 0 sample(s) while a minimum of 1 is required: no {batches.name} has any rows.")
    columns = Columns.joined(survey.columns) if len(survey.columns) > 1 else next(iter(survey.columns), None)
    vectors.check_classes(survey.classes, survey.most_rows, columns.schema.n_columns if columns else 0)
    if columns is None:
        raise ValueError("Sample weights must contain at least one non-zero number.")
    survey.text.check(schema := columns.schema)
    record = Record(survey.n_rows, survey.class_totals, class_marks(survey.classes), columns.marked)
    parts = batches.mapped(partial(_read, schema, survey.classes, batches.is_parsed))
    if parts.can_keep((12 if survey.is_sparse else 8) * survey.n_entries + 16 * survey.n_rows):
        parts = parts.kept()
    with np.errstate(all="ignore"), NamingColumns(schema.given_names):
        steady = parts if batches.is_parsed else SteadyParts.of(parts, record)
        # Dense rows cost their source little more than they would a temporary file, and need few passes.
        if batches.is_parsed or (batches.is_stream and survey.is_sparse):
            held = joining.kept(steady, joining.n_bytes(survey) <= joining.MOST_HELD_BYTES)
            if isinstance(held, LocalDesign):
                return held, survey.classes, schema
            steady = SteadyParts.of(parts, record) if held is parts else held
    design = PartitionedDesign(
        steady,
        n_rows=survey.n_rows,
        n_columns=schema.n_columns,
        loss=loss_for(len(survey.classes)),
        n_entries=survey.n_entries,
        is_sparse=survey.is_sparse,
        has_offset=survey.has_offset,
        class_totals=survey.class_totals,
        least_weight=survey.least_weight,
    )
    if columns.moments is not None:
        design.moments = columns.moments
    return design, survey.classes, schema


def _read(schema: Schema, classes: np.ndarray, is_checked: bool, batch: Batch) -> LocalDesign | None:
    if not batch.n_rows:
        return None
    storage = schema.read(batch.X, "the fit")
    if is_checked:
        storage.check_finite()
    return batch.design(storage, classes)
