"""Labels, weights and offsets: the inputs with one value a row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.exceptions import DataConversionWarning

from fastlogit import _native
from fastlogit._device.arrays import is_foreign, to_host
from fastlogit._errors import warn
from fastlogit._frames.detect import is_frame, is_pandas, open_column, open_frame
from fastlogit._inputs.dask_detect import check_same_order, is_dask
from fastlogit._types import Floats, Indices

MOST_CLASSES = 100_000
MOST_MARGINS = 2**31  # rows x classes: a fit keeps a few float64 arrays of this size
MOST_COEFFICIENTS = 2**28  # columns x classes: a fit keeps dozens of these
MOST_LONE_CLASSES = 4096  # with under two rows each, so that the margins grow as the rows squared


def check_length(name: str, length: int, n_rows: int) -> None:
    if length != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows and {name} has {length}."
        )


def as_array(name: str, values: Any) -> np.ndarray:
    """As `np.asarray`, which would refuse some of the frame libraries' types, and misread the nulls of others."""
    if type(values) is np.ndarray:
        return values
    if is_pandas(values) and values.ndim == 1 and isinstance(values.dtype, np.dtype):
        return values.to_numpy()  # in a sixth of the time
    if is_foreign(values):
        return to_host(values)
    if is_dask(values):
        check_same_order(None, name, values)
        values = values.compute()
        if np.ma.is_masked(values):
            raise ValueError(f"Input {name} has a missing value in row {np.argwhere(values.mask)[0, 0]}.")
    if not isinstance(getattr(values, "dtype", None), np.dtype):
        if column := open_column(values):
            return column.values(0)
        if is_frame(values) and (frame := open_frame(values)).names:
            return np.column_stack([frame.values(at) for at in range(len(frame.names))])
    return np.asarray(values)


def as_labels(y: Any, n_rows: int) -> np.ndarray:
    """y as a vector of the right length."""
    if type(y) is not np.ndarray or y.ndim != 1:
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        if isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y):
            raise ValueError(f"Input y has a missing label in row {np.ma.getmaskarray(y).argmax()}.")
        labels = as_array("y", y)
        is_text = labels.dtype.kind == "U" and isinstance(y, list | tuple) and labels.ndim == 1
        if is_text and not all(map(_is_label, set(y))):  # NumPy has turned any NaN into the text "nan"
            raise _no_label(y)
        if labels.shape[1:] == (1,):
            message = "A column-vector y was passed when a 1d array was expected. Change its shape, as with ravel()."
            warn(message, DataConversionWarning)
        elif labels.ndim != 1:
            raise ValueError(f"y should be a 1d array, got an array of shape {labels.shape} instead.")
        y = labels.ravel()
    check_length("y", len(y), n_rows)
    return y


def encode_labels(y: np.ndarray) -> tuple[np.ndarray, Floats]:
    """The sorted classes, and each row's class number."""
    return count_labels(y)[:2]


def count_labels(y: np.ndarray) -> tuple[np.ndarray, Floats, Floats]:
    """As `encode_labels`, with the rows in each class."""
    kind = y.dtype.kind
    if kind in "biuf" and y.itemsize <= 8 and (found := _native.small_classes(y)):
        return found
    if kind == "O":
        codes, classes, places = _sort_objects(y.tolist())
    else:
        codes, values = _native.factorize_items(y)
        if kind in "fmM" and not np.isfinite(values).all():
            row = int((~np.isfinite(y)).argmax())
            raise ValueError(f"Input y contains {'NaN' if np.isnan(y[row]) else 'infinity'} in row {row}.")
        if kind in "fc":
            _check_discrete(values)
        classes = np.unique(values)
        places = classes.searchsorted(values)
    counts: Any = np.bincount(places, np.bincount(codes), len(classes))
    return classes, places.astype(float).take(codes), counts


def _sort_objects(labels: list[Any]) -> tuple[Indices, np.ndarray, Indices]:
    """Each row's code, the classes, and each code's place among them."""
    try:
        codes, values = _native.factorize_objects(labels)
    except TypeError:
        raise _no_label(labels) from None
    if codes.min(initial=0) < 0 or not all(map(_is_label, values)):
        raise _no_label(labels)
    try:
        order = sorted(range(len(values)), key=values.__getitem__)
    except TypeError:
        kinds = sorted({type(label).__name__ for label in values})
        raise ValueError(f"Unknown label type: y mixes {' and '.join(kinds)}, which have no order.") from None
    if any(isinstance(label, float | np.floating) for label in values):
        _check_discrete(np.array(values, float))
    return codes, np.fromiter(map(values.__getitem__, order), object), np.array(order, np.intp).argsort()


def _no_label(labels: Sequence[Any]) -> ValueError:
    row = next((row for row, label in enumerate(labels) if not _is_label(label)), 0)
    return ValueError(f"Input y contains NaN, a missing value or no label at all in row {row}: {labels[row]!r:.80}.")


def _is_label(label: Any) -> bool:
    if isinstance(label, float | np.floating):
        return bool(np.isfinite(label))
    try:
        return label is not None and bool(label == label) and hash(label) is not None
    except (TypeError, ValueError):
        return False


def _check_discrete(classes: np.ndarray) -> None:
    """In scikit-learn's words. Its own check swaps the process's warning filters, which is not safe on a thread."""
    if classes.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    if (continuous := (classes % 1 != 0) | (np.abs(classes) >= np.float64(2**63))).any():
        raise ValueError(
            f"Unknown label type: continuous. y holds {classes[continuous.argmax()]}, but a classifier expects "
            "discrete classes."
        )


def check_classes(classes: np.ndarray, n_rows: int, n_columns: int = 0) -> None:
    """Refuse too few classes, or so many that y cannot be labels. `n_rows` counts those in memory at once."""
    if len(classes) < 2:
        raise ValueError(
            "This solver needs samples of at least 2 classes in the data, but the data contains only one class: "
            f"{classes[0]}"
        )
    if len(classes) == 2:
        return
    if len(classes) > MOST_CLASSES or len(classes) * n_rows > MOST_MARGINS:
        raise ValueError(
            f"y has {len(classes):,} classes in {n_rows:,} rows, which would not fit in memory: the limits are "
            f"{MOST_CLASSES:,} classes and {MOST_MARGINS:,} rows x classes. Is y an identifier or a quantity?"
        )
    if n_rows:
        check_rows_per_class(len(classes), n_rows)
    check_model_size(len(classes), n_columns)


def check_rows_per_class(n_classes: int, n_rows: int) -> None:
    if n_classes > max(MOST_LONE_CLASSES, n_rows / 2):
        raise ValueError(
            f"y has {n_classes:,} classes in {n_rows:,} rows, so the cost would grow as the rows squared: the limit "
            f"is {MOST_LONE_CLASSES:,} classes when they average under two rows. Is y an identifier or a quantity?"
        )


def check_model_size(n_classes: int, n_columns: int) -> None:
    if n_classes > 2 and n_classes * n_columns > MOST_COEFFICIENTS:
        raise ValueError(
            f"A model of {n_classes:,} classes and {n_columns:,} columns would not fit in memory: the limit is "
            f"{MOST_COEFFICIENTS:,} classes x columns."
        )


def as_finite(name: str, values: Any) -> Floats:
    """Values as a contiguous float64 array, which may be the caller's own."""
    try:
        array = values.astype(float).filled(np.nan) if np.ma.is_masked(values) else as_array(name, values)
        if array.dtype.kind in "cmM":
            raise TypeError("Complex data not supported." if array.dtype.kind == "c" else f"it has type {array.dtype}.")
        array = np.asarray(array, np.float64, order="C")
        array = array if array.flags.aligned else array.copy()
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
    if not np.isfinite(array).all():
        where = f" in row {np.argwhere(~np.isfinite(array))[0, 0]}" if array.ndim else ""
        raise ValueError(f"Input {name} contains NaN or infinity{where}.")
    return array


def as_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    weights = as_finite("sample_weight", sample_weight)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.ndim != 1:
        raise ValueError(f"Sample weights must be 1D array or scalar, got shape {weights.shape}.")
    check_length("sample_weight", len(weights), n_rows)
    if weights.min(initial=0) < 0:
        row = int((weights < 0).argmax())
        raise ValueError(f"Negative values in data passed to `sample_weight`: row {row} has {weights[row]}.")
    return weights


def as_offset(offset: Any, n_rows: int, n_margins: int) -> Floats | None:
    """The offset with one row for each margin, as designs take it."""
    if offset is None:
        return None
    values = as_finite("offset", offset)
    if values.ndim:
        check_length("offset", len(values), n_rows)
    else:
        return np.full((n_margins, n_rows), values)
    if n_margins == 1 and values.shape[1:] in ((), (1,)):
        return values.reshape(1, n_rows)
    if values.shape != (n_rows, n_margins):
        wanted = f"({n_rows},)" if n_margins == 1 else f"({n_rows}, {n_margins}), one column for each class"
        raise ValueError(f"offset must have shape {wanted}; got {values.shape}.")
    return np.ascontiguousarray(values.T)


def as_groups(groups: Any, n_rows: int) -> Indices:
    """A number for each row's group, in order of appearance."""
    labels = as_array("groups", groups)
    check_length("groups", len(labels) if labels.ndim else 1, n_rows)
    if labels.size != n_rows:
        raise ValueError(f"groups must have one label for each row, but has shape {labels.shape}.")
    numbers: dict[Any, int] = {}
    codes = np.array([numbers.setdefault(label, len(numbers)) for label in labels.ravel().tolist()], np.intp)
    if missing := [number for label, number in numbers.items() if not _is_label(label)]:
        raise ValueError(f"groups has a missing value in row {(codes == missing[0]).argmax()}.")
    return codes


def is_offset(offset: Any) -> bool:
    """Whether one is given: the number 0 asks for none."""
    return offset is not None and not (isinstance(offset, int | float | np.number) and offset == 0)


def class_factors(class_weight: Any, classes: np.ndarray, totals: Floats) -> Floats:
    """The weight of each class, given the sample weight that each holds."""
    if isinstance(class_weight, str):
        return np.divide(totals.sum() / np.count_nonzero(totals), totals, out=np.zeros(len(totals)), where=totals > 0)
    unnamed = [label for label in classes.tolist() if label not in class_weight]
    if unnamed and len(classes) - len(unnamed) != len(class_weight):
        raise ValueError(f"The classes, {unnamed}, are not in class_weight")
    factors = as_finite("class_weight", [class_weight.get(label, 1.0) for label in classes.tolist()])
    if factors.min() < 0:
        raise ValueError(f"class_weight is negative for class {classes[factors.argmin()]}.")
    return factors
