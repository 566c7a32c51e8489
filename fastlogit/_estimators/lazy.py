"""Predictions for a Dask collection, as a Dask array that is computed when it is asked for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlogit import _threads
from fastlogit._designs.prediction import Output, for_each_label, likeliest, predict
from fastlogit._errors import NamingColumns
from fastlogit._estimators.accuracy import count_right
from fastlogit._frames.names import match_columns
from fastlogit._inputs.batch import Batch
from fastlogit._inputs.schema import Schema
from fastlogit._inputs.vectors import as_offset
from fastlogit._model import FittedModel
from fastlogit._partitioned.parts import Change, Numbered
from fastlogit._types import Floats


@dataclass(frozen=True, repr=False)
class Predictor:
    """A copy of what predictions need, so that a later fit does not change those that are pending."""

    coef: Floats
    schema: Schema
    classes: np.ndarray
    one_versus_rest: bool
    is_multilabel: bool
    is_soft: bool
    owner: str
    unseen: str
    output: str | None  # the name of an `Output`, which cannot be pickled, or None for labels

    def __call__(self, batch: Batch) -> np.ndarray:
        if not batch.n_rows:
            return np.empty((0, *self.row_shape), self.dtype)
        with NamingColumns(self.schema.given_names):
            storage = self.schema.read(batch.X, self.owner, self.unseen)
            offset = as_offset(batch.offset, batch.n_rows, self.coef.shape[1])
            output = None if self.output is None else getattr(Output, self.output)
            if self.is_multilabel:
                return for_each_label(predict(storage, self.coef, Output.MARGINS, offset), output)
            out = predict(storage, self.coef, output or Output.MARGINS, offset, self.one_versus_rest)
        return likeliest(out, self.classes) if self.output is None else out

    @classmethod
    def of(cls, model: FittedModel, output: Output | None) -> Predictor:
        fitted = model.stacked_coef(), model.schema, model.classes, model.one_versus_rest
        labels, unseen = (model.is_multilabel, model.parameters["labels"] == "soft"), model.parameters["handle_unknown"]
        return cls(*fitted, *labels, model.kind, unseen, None if output is None else output.name)

    def count_right(self, batch: Batch) -> Floats:
        return count_right(self(batch), batch, self.classes, self.is_soft)

    @property
    def row_shape(self) -> tuple[int, ...]:
        n_margins = self.coef.shape[1]
        if self.is_multilabel:
            return (n_margins,)
        return () if self.output is None or (self.output == "MARGINS" and n_margins == 1) else (max(n_margins, 2),)

    @property
    def dtype(self) -> np.dtype:
        return self.classes.dtype if self.output is None else np.dtype(float)


def predict_lazily(model: FittedModel, X: Any, offset: Any, output: Output | None) -> Any:
    from fastlogit._inputs.dask_batches import dask_batches, row_chunks
    from fastlogit._partitioned.dask_parts import collection  # Dask is optional

    predictor = Predictor.of(model, output)
    schema, owner, batches = predictor.schema, predictor.owner, dask_batches(X, offset=offset)
    # Wrong columns show without reading any row.
    if not hasattr(X, "columns"):
        if not np.isnan(X.shape[1]):
            schema.read(np.empty((0, X.shape[1])), owner, allow_empty=True)
    elif schema.encoding is not None:
        match_columns(schema.encoding.column_names, tuple(X.columns), any_order=schema.encoding.has_categories)
    with _threads.using(model.parameters["n_jobs"]):
        tasks = batches.tasks(predictor, _predict)
    chunks = (row_chunks(X, batches), *((size,) for size in predictor.row_shape))
    return collection("predict", tasks, [batches.partitions], chunks, predictor.dtype)


def count_right_in_place(model: FittedModel, batch: Batch) -> Floats:
    """As `count_right`, for a Dask collection, whose rows are counted where they lie."""
    from fastlogit._inputs.dask_batches import dask_batches

    count = Predictor.of(model, None).count_right
    with _threads.using(model.parameters["n_jobs"]):
        return dask_batches(**vars(batch)).total(count, np.add)


def _predict(predictor: Change, n_threads: int, partition: Numbered) -> np.ndarray:
    with _threads.using(n_threads):
        return partition.changed(predictor).value
