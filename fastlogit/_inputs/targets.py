"""y as the probabilities of classes, or as an indicator matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._inputs import vectors
from fastlogit._inputs.matrix import as_storage
from fastlogit._losses import Loss, Multilabel, SoftMultinomial, loss_for
from fastlogit._types import Floats

SUM_TOLERANCE = 2e-3  # probabilities may have passed through float16, or through text


def read_matrix_targets(y: Any, n_rows: int, n_columns: int, labels: str) -> tuple[np.ndarray, np.ndarray, Loss]:
    """The classes, which number y's columns; y as the loss takes it; and the loss."""
    targets = as_shares(y, n_rows) if labels == "soft" else as_indicators(y, n_rows)
    vectors.check_model_size(count := 2 if targets.ndim == 1 else targets.shape[1], n_columns)
    if labels == "multilabel":
        return np.arange(count), targets, Multilabel(np.ones((count, 2)))
    return np.arange(count), targets, loss_for(2) if count == 2 else SoftMultinomial(count)


def as_shares(y: Any, n_rows: int) -> Floats:
    """The second class's probabilities, or for more classes, rows that sum to one."""
    shares = vectors.as_finite("y", _dense(_sized(y, n_rows)))
    if shares.min(initial=0) < 0 or shares.max(initial=0) > 1 + SUM_TOLERANCE:
        at = tuple(np.argwhere((shares < 0) | (shares > 1 + SUM_TOLERANCE))[0])
        raise ValueError(f"labels='soft' needs probabilities, but y has {shares[at]} in row {at[0]}.")
    if shares.shape[1:] in ((), (1,)):
        return np.minimum(shares.ravel(), 1)
    sums = shares.sum(axis=1)
    if (is_off := abs(sums - 1) > SUM_TOLERANCE).any():
        row = is_off.argmax()
        raise ValueError(
            f"labels='soft' needs rows that sum to one, but row {row} of y sums to {sums[row]}. "
            "If they are counts, divide each row by its sum, and pass the sums as sample_weight."
        )
    return shares[:, 1] / sums if shares.shape[1] == 2 else shares / sums[:, None]


def as_indicators(y: Any, n_rows: int) -> np.ndarray:
    """A byte for each row and label."""
    y = _sized(y, n_rows)
    if y.ndim != 2:
        raise ValueError(f"labels='multilabel' needs a matrix with a column for each label, but y has shape {y.shape}.")
    if not sp.issparse(y) and (y.dtype.kind not in "biuf" or np.ma.isMaskedArray(y)):
        y = vectors.as_finite("y", y)
    flags = y != 0
    if (flags.nnz if sp.issparse(y) else np.count_nonzero(flags)) != _count_ones(y):
        row, column = np.argwhere(_dense(flags != (y == 1)))[0]
        raise ValueError(f"labels='multilabel' needs 0 or 1, but y has {y[row, column]} in row {row}, column {column}.")
    return np.ascontiguousarray(_dense(flags)).view(np.uint8)


def _count_ones(y: Any) -> int:
    return int(np.count_nonzero((y.data if sp.issparse(y) else y) == 1))


def _dense(y: Any) -> np.ndarray:
    return y.toarray() if sp.issparse(y) else y


def _sized(y: Any, n_rows: int) -> Any:
    """y as an array or a CSR matrix, of the right length and within the limits."""
    if y is None:
        vectors.as_labels(y, n_rows)
    try:
        if sp.issparse(y):
            y = as_storage(y, allow_empty=True).to_array() if y.ndim == 2 else y.toarray()
        elif not np.ma.is_masked(y):
            y = vectors.as_array("y", y)
    except ValueError as error:
        raise ValueError(f"y is not a matrix of numbers: {str(error).removeprefix('X is ')}") from None
    if y.ndim not in (1, 2) or 0 in y.shape[1:]:
        raise ValueError(f"y must be a vector or a matrix with at least one column, but has shape {y.shape}.")
    vectors.check_length("y", y.shape[0], n_rows)
    if y.ndim == 2 and (y.shape[1] > vectors.MOST_CLASSES or n_rows * y.shape[1] > vectors.MOST_MARGINS):
        raise ValueError(
            f"y has {y.shape[1]:,} columns in {n_rows:,} rows, which would not fit in memory: the limits are "
            f"{vectors.MOST_CLASSES:,} columns and {vectors.MOST_MARGINS:,} rows x columns."
        )
    return y
