"""Some rows of a larger data set, read with the columns and classes of the whole."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import Storage
from fastlogit._frames import Encoding
from fastlogit._inputs import vectors
from fastlogit._inputs.schema import Schema
from fastlogit._types import Floats, Indices


@dataclass(frozen=True, repr=False)
class Batch:
    """The arguments of `fit`, not yet checked."""

    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None

    @property
    def n_rows(self) -> int:
        shape = self.X.shape if hasattr(self.X, "shape") else np.shape(self.X)
        if not shape:
            raise TypeError(f"X must be an array, a sparse matrix or a table, not {type(self.X).__name__}.")
        return shape[0]

    def labels(self) -> tuple[np.ndarray, Floats]:
        """The classes that occur here, and each row's number among them."""
        return vectors.encode_labels(vectors.as_labels(self.y, self.n_rows))

    def weights(self) -> Floats | None:
        return vectors.as_weights(self.sample_weight, self.n_rows)

    def design(self, storage: Storage, classes: np.ndarray) -> LocalDesign:
        own, numbers = self.labels()
        if not np.array_equal(positions := class_positions(own, classes), np.arange(len(own))):
            if (positions < 0).any():
                row = int((positions[numbers.astype(np.intp)] < 0).argmax())
                label = own.tolist()[int(numbers[row])]
                raise ValueError(f"y has the label {label!r:.80} in row {row}, which is not among {classes!r:.200}.")
            numbers = positions.astype(float)[numbers.astype(np.intp)]
        n_classes = max(len(classes), 2)
        offset = vectors.as_offset(self.offset, self.n_rows, 1 if n_classes == 2 else n_classes)
        return LocalDesign(storage, numbers, n_classes, self.weights(), offset)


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


def merged_schema(first: Schema, second: Schema) -> Schema:
    """The columns of both, with the levels of either."""
    if first == second:
        return first
    if first.encoding is None and second.encoding is None:
        raise ValueError(f"X has {second.n_columns} features, but the rows before it have {first.n_columns}.")
    if first.encoding is None or second.encoding is None:
        raise ValueError("X is a table in some parts of the data and a matrix in others.")
    encoding = Encoding.merge([first.encoding, second.encoding])
    return Schema(int(encoding.starts[-1]), encoding)


def widened(values: Floats, schema: Schema, wider: Schema) -> Floats:
    """Move an array's rows, one for each column and perhaps one for the intercept, and give new levels zeros."""
    if schema == wider:
        return values
    assert schema.encoding is not None
    assert wider.encoding is not None
    out = np.zeros((len(values) + wider.n_columns - schema.n_columns, *values.shape[1:]))
    out[schema.encoding.positions_in(wider.encoding)] = values[: schema.n_columns]
    out[wider.n_columns :] = values[schema.n_columns :]
    return out
