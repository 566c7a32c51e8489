"""The first pass over data in parts: it finds the columns, levels and classes, and the sums that a fit starts from."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastlogit._designs.design import Moments
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.partitioned import PartitionedDesign
from fastlogit._designs.parts import Parts
from fastlogit._errors import NamingColumns
from fastlogit._inputs import vectors
from fastlogit._inputs.batch import Batch, class_positions, merged_classes, merged_schema, widened
from fastlogit._inputs.schema import Schema
from fastlogit._inputs.steady import Record, SteadyParts, class_marks, marked_moments
from fastlogit._inputs.suspicions import Suspicions, reordered, text_columns, warn_of
from fastlogit._types import Floats


@dataclass(frozen=True)
class Columns:
    schema: Schema
    moments: Moments | None  # None if a column of nothing but nulls has left its type open
    marked: Moments | None  # as `Record` has them

    def __add__(self, other: Columns) -> Columns:
        schema = merged_schema(self.schema, other.schema)

        def added(own: Moments | None, others: Moments | None) -> Moments | None:
            first, second = self._moments_in(schema, own), other._moments_in(schema, others)
            return first and second and first + second

        return Columns(schema, added(self.moments, other.moments), added(self.marked, other.marked))

    def _moments_in(self, wider: Schema, moments: Moments | None) -> Moments | None:
        if moments is None:
            return None
        try:
            return Moments(moments.total, *(widened(v, self.schema, wider) for v in (moments.sums, moments.squares)))
        except ValueError:
            return None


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
    columns: Columns | None  # None if no row has weight
    suspicions: Suspicions

    @classmethod
    def of(cls, batch: Batch, classes: np.ndarray | None = None) -> Survey | None:
        """None if the batch is empty."""
        (own, numbers), weights = batch.labels(), batch.weights()
        if not len(numbers):
            return None
        counts = weights is None or bool(weights.any())
        schema, storage = Schema.learn(batch.X, weights > 0 if weights is not None and counts else None)
        if classes is not None:
            own, numbers = classes, batch.design(storage, classes).y
        design = LocalDesign(storage, numbers, max(len(own), 2), weights)
        moments: Moments | None = design.moments
        if not (counts and np.isfinite(design.moments.squares).all()) and (found := storage.find_non_finite()):
            # A table's column that starts with NaN may be all nulls, which other parts can show to be a level.
            if schema.encoding is None or found[0] > 0:
                with NamingColumns(schema.given_names):
                    storage.check_finite()
            moments = None
        totals = np.bincount(numbers.astype(np.intp), weights, len(own)).astype(float)
        facts = design.n_entries, design.is_sparse, batch.offset is not None, design.least_weight
        columns = Columns(schema, moments, moments and marked_moments(design, class_marks(own))) if counts else None
        found_here = text_columns(batch.X, schema) | reordered(vars(batch))
        return cls(len(numbers), len(numbers), *facts, own, totals, columns, found_here)

    def __add__(self, other: Survey) -> Survey:
        classes = merged_classes(self.classes, other.classes)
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
            self.columns + other.columns if self.columns and other.columns else self.columns or other.columns,
            other.suspicions | self.suspicions,
        )


def read_parts(batches: Parts, classes: np.ndarray | None = None) -> tuple[PartitionedDesign, np.ndarray, Schema]:
    """The design, classes and schema of parts that are each a `Batch`."""
    with np.errstate(all="ignore"):
        survey: Survey | None = batches.total(partial(Survey.of, classes=classes), operator.add)
    if survey is None:
        raise ValueError(f"Found 0 sample(s) while a minimum of 1 is required: no {batches.name} has any rows.")
    vectors.check_classes(survey.classes, survey.most_rows, survey.columns.schema.n_columns if survey.columns else 0)
    if survey.columns is None:
        raise ValueError("Sample weights must contain at least one non-zero number.")
    warn_of({subject: f"In a {batches.name}: {text}" for subject, text in survey.suspicions.items()})
    schema = survey.columns.schema
    record = Record(survey.n_rows, survey.class_totals, class_marks(survey.classes), survey.columns.marked)
    parts = batches.mapped(partial(_read, schema, survey.classes))
    if parts.can_keep((12 if survey.is_sparse else 8) * survey.n_entries + 16 * survey.n_rows):
        parts = parts.kept()
    with np.errstate(all="ignore"), NamingColumns(schema.given_names):
        parts = SteadyParts.of(parts, record)
    design = PartitionedDesign(
        parts,
        n_rows=survey.n_rows,
        n_columns=schema.n_columns,
        n_margins=1 if len(survey.classes) == 2 else len(survey.classes),
        n_entries=survey.n_entries,
        is_sparse=survey.is_sparse,
        has_offset=survey.has_offset,
        class_totals=survey.class_totals,
        least_weight=survey.least_weight,
    )
    if survey.columns.moments is not None:
        design.moments = survey.columns.moments
    return design, survey.classes, schema


def _read(schema: Schema, classes: np.ndarray, batch: Batch) -> LocalDesign | None:
    return batch.design(schema.read(batch.X, "the fit"), classes) if batch.n_rows else None
