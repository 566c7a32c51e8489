"""Everything that a fit needs from its arguments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import Storage
from fastlogit._device.design import DeviceDesign
from fastlogit._device.storage import DeviceStorage
from fastlogit._errors import ParameterError
from fastlogit._frames.detect import is_frame, open_frame
from fastlogit._inputs import vectors
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.pairing import check_row_order
from fastlogit._inputs.placement import check_on_host, placed
from fastlogit._inputs.schema import AS_IT_IS, Reading, Schema
from fastlogit._inputs.survey import read_parts
from fastlogit._inputs.targets import read_matrix_targets
from fastlogit._inputs.text_columns import check_text_columns
from fastlogit._losses import Multilabel, loss_for
from fastlogit._partitioned.parts import Parts


@dataclass
class Data:
    design: Design
    classes: np.ndarray
    schema: Schema

    @property
    def has_one_class(self) -> bool:
        """Whether all the weight lies in one class."""
        totals = self.design.class_totals.tolist()
        return totals.count(0) == len(totals) - 1 and not self.design.loss.is_multilabel


def read_data(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    offset: Any = None,
    *,
    allow_one_class: bool = False,
    allow_device: bool = False,
    reading: Reading = AS_IT_IS,
    labels: str = "class",
) -> Data:
    """Check the data. A row of weight zero brings no level, though its class stays, with probability zero.

    With `allow_one_class`, all the weight may lie in one of y's classes, as it can in a resample.
    `allow_device` says that only a solver will read X, which may then stay on its device, or in float16.
    """
    if not (type(X) is type(y) is np.ndarray and sample_weight is offset is None):  # which leave nothing to pair
        check_row_order({"X": X, "y": y, "sample_weight": sample_weight, "offset": offset})
        offset = offset if vectors.is_offset(offset) else None
        if is_dask(X):
            check_classes_only(labels, "A Dask collection")
            batches = _dask_batches(X, y, sample_weight, offset)
            return read_batches(batches, allow_one_class=allow_one_class, reading=reading)
        X = open_frame(X) if is_frame(X) else X
    schema, storage = Schema.learn(X, sample_weight, keep_half=allow_device, reading=reading)
    n_rows, n_columns = storage.shape
    if labels == "class":
        classes, targets, counts = vectors.count_labels(vectors.as_labels(y, n_rows))
        vectors.check_classes(classes, n_rows, n_columns)
        loss = loss_for(len(classes))
    else:
        classes, targets, loss = read_matrix_targets(y, n_rows, n_columns, labels)
    weights = None if sample_weight is None else vectors.as_weights(sample_weight, n_rows)
    offsets = None if offset is None else vectors.as_offset(offset, n_rows, loss.n_margins)
    if reading.device is not None:
        storage = placed(X, storage, reading.device)
    design = (_design_for(storage) if allow_device else LocalDesign)(storage, targets, loss, weights, offsets)
    if weights is not None or labels == "soft":
        check_weighted_classes(design, classes, allow_one_class)
    elif labels == "class":
        design.class_totals = counts
    if schema.encoding or schema.hashing:
        check_text_columns(X, schema)
    return Data(design, classes, schema)


def _design_for(storage: Storage) -> Any:
    return DeviceDesign if type(storage) is DeviceStorage else LocalDesign


def check_classes_only(labels: str, subject: str) -> None:
    if labels != "class":
        raise ParameterError(
            f"{subject} cannot be used with labels={labels!r}, which needs fit, X in memory, and Newton's method."
        )


def _dask_batches(X: Any, y: Any, sample_weight: Any, offset: Any) -> Parts:
    from fastlogit._inputs.dask_batches import dask_batches  # Dask is optional

    if y is None:
        vectors.as_labels(y, 0)
    batches = dask_batches(X, y=y, sample_weight=sample_weight, offset=offset)
    return batches.kept() if batches.is_on_cluster else batches


def read_batches(
    batches: Parts, classes: np.ndarray | None = None, *, allow_one_class: bool = False, reading: Reading = AS_IT_IS
) -> Data:
    """As `read_data`, for parts that are each a `Batch`. `classes` may hold more than occur."""
    check_on_host(reading.device, "Data in batches or partitions")
    data = Data(*read_parts(batches, classes, reading))
    check_weighted_classes(data.design, data.classes, allow_one_class)
    return data


def with_class_weight(data: Data, class_weight: Any, *, allow_one_class: bool = False) -> Data:
    """Fold `class_weight` into the rows' weights."""
    if class_weight is None:
        return data
    design = data.design
    if design.loss.is_multilabel:
        return Data(_with_outcomes_weighed(design, class_weight), data.classes, data.schema)
    factors = vectors.class_factors(class_weight, data.classes, design.class_totals)

    def reweigh(part: LocalDesign) -> LocalDesign:
        y, weights = part.loss.class_weighted(part.y, factors)
        weights = weights if part.weights is None else weights * part.weights
        return _design_for(part.storage)(part.storage, y, part.loss, weights, part.offset)

    least = design.least_weight * factors.min(where=factors > 0, initial=np.inf)
    weighted = design.derived(reweigh, class_totals=design.class_totals * factors, least_weight=least)
    check_weighted_classes(weighted, data.classes, allow_one_class)
    return Data(weighted, data.classes, data.schema)


def _with_outcomes_weighed(design: Design, class_weight: Any) -> Design:
    """Each label is a problem of its own, with the classes 0 and 1."""
    totals = design.class_totals.reshape(-1, 2)
    loss = Multilabel(np.array([vectors.class_factors(class_weight, np.arange(2), own) for own in totals]))
    if not (loss.factors > 0).all(where=totals > 0):
        raise ValueError("With labels='multilabel', class_weight must be positive for both 0 and 1.")
    return design.derived(
        lambda part: _design_for(part.storage)(part.storage, part.y, loss, part.weights, part.offset), loss=loss
    )


def check_weighted_classes(design: Design, classes: np.ndarray, allow_one_class: bool = False) -> None:
    if not np.isfinite(design.class_totals.sum()):
        raise ValueError("The weights are so large that their sum overflows.")
    if not design.class_totals.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    if not (allow_one_class or design.loss.is_multilabel):
        vectors.check_classes(classes[design.class_totals > 0], 0)
