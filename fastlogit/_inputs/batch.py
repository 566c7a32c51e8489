"""Some rows of a larger data set, read with the columns and classes of the whole."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import Storage
from fastlogit._frames.record_frame import is_records
from fastlogit._inputs import vectors
from fastlogit._inputs.pairing import check_row_order
from fastlogit._losses import loss_for
from fastlogit._types import Floats, Indices

FEW_LABELS = 32  # up to here, looking each up beats NumPy's fixed costs


@dataclass(frozen=True, repr=False)
class Batch:
    """The arguments of `fit`, checked so far only for the order of their rows."""

    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None

    def __post_init__(self) -> None:
        check_row_order(vars(self))

    @property
    def n_rows(self) -> int:
        if is_records(self.X):
            return len(self.X) if isinstance(self.X, list | tuple) else 1
        shape = self.X.shape if hasattr(self.X, "shape") else np.shape(self.X)
        if not shape:
            raise TypeError(f"X must be an array, a sparse matrix or a table, not {type(self.X).__name__}.")
        return shape[0]

    def labels(self) -> tuple[np.ndarray, Floats]:
        """The classes that occur here, and each row's number among them."""
        return vectors.encode_labels(vectors.as_labels(self.y, self.n_rows))

    def weights(self) -> Floats | None:
        return vectors.as_weights(self.sample_weight, self.n_rows)

    def class_numbers(self, classes: np.ndarray) -> Floats:
        """Each row's number among the classes of the whole."""
        labels = vectors.as_labels(self.y, self.n_rows)
        if len(labels) <= FEW_LABELS and labels.dtype.kind in "biufU" and len(classes) <= FEW_LABELS:
            with suppress(ValueError):  # which is worded below
                return np.array([*map(classes.tolist().index, labels.tolist())], float)
        own, numbers = vectors.encode_labels(labels)
        if not np.array_equal(positions := class_positions(own, classes), np.arange(len(own))):
            if (positions < 0).any():
                row = int((positions[numbers.astype(np.intp)] < 0).argmax())
                label = own.tolist()[int(numbers[row])]
                raise ValueError(f"y has the label {label!r:.80} in row {row}, which is not among {classes!r:.200}.")
            numbers = positions.astype(float)[numbers.astype(np.intp)]
        return numbers

    def design(self, storage: Storage, classes: np.ndarray) -> LocalDesign:
        numbers, loss = self.class_numbers(classes), loss_for(len(classes))
        offset = vectors.as_offset(self.offset, self.n_rows, loss.n_margins)
        return LocalDesign(storage, numbers, loss, self.weights(), offset)


def as_classes(classes: Any) -> np.ndarray:
    """A user's list of classes, sorted."""
    if (given := vectors.as_array("classes", classes)).ndim != 1 or not len(given):
        raise ValueError(f"classes must be a list of all the labels that y can hold, got {classes!r:.80}.")
    distinct = vectors.encode_labels(given)[0]
    vectors.check_classes(distinct, 0)
    return distinct


def class_positions(some: np.ndarray, classes: np.ndarray) -> Indices:
    """The position of each of `some` in `classes`, or -1."""
    if some.dtype.kind == classes.dtype.kind and some.dtype.kind in "mM":
        some = some.astype(classes.dtype)
    position_of = {label: position for position, label in enumerate(classes.tolist())}
    return np.array([position_of.get(label, -1) for label in some.tolist()], np.intp)


def merged_classes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if (class_positions(second, first) >= 0).all():
        return first
    kinds = {first.dtype.kind, second.dtype.kind}
    # NumPy would join numbers and text by turning the numbers into text.
    dtype = None if len(kinds) == 1 or kinds <= set("biuf") else object
    classes = vectors.encode_labels(np.concatenate([first, second], dtype=dtype))[0]
    if len(classes) > 2:
        vectors.check_classes(classes, 0)
    return classes
