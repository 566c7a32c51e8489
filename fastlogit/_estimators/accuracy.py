"""Accuracy for every kind of label that a fit takes; scikit-learn's metric knows only text and numbers."""

from __future__ import annotations

import numpy as np

from fastlogit._inputs.batch import Batch
from fastlogit._inputs.targets import as_indicators, as_shares
from fastlogit._types import Floats


def count_right(predicted: np.ndarray, batch: Batch, soft_classes: np.ndarray | None = None) -> Floats:
    """The weight of the rows whose label is predicted, and of all rows. With `soft_classes`, y may hold shares."""
    if predicted.ndim == 2:
        flags = as_indicators(batch.y, batch.n_rows)
        _check_width(flags.shape[1], predicted.shape[1])
        right = (flags == predicted).all(axis=1)
    elif soft_classes is not None and (len(soft_classes) == 2 or np.shape(batch.y)[1:] not in ((), (1,))):
        right = _shares_right(predicted, as_shares(batch.y, batch.n_rows), soft_classes)
    else:
        right = _labels_right(predicted, *batch.labels())
    weights = batch.weights()
    return np.array([right.sum(), len(right)] if weights is None else [(weights * right).sum(), weights.sum()])


def _check_width(given: int, expected: int) -> None:
    if given != expected:
        raise ValueError(f"y has {given} columns, but the model was fitted with {expected}.")


def _shares_right(predicted: np.ndarray, shares: Floats, classes: np.ndarray) -> Floats:
    shares = np.column_stack([1 - shares, shares]) if shares.ndim == 1 else shares
    _check_width(shares.shape[1], len(classes))
    return shares[predicted[:, None] == np.asarray(classes)]


def _labels_right(predicted: np.ndarray, own: np.ndarray, numbers: Floats) -> np.ndarray:
    if len(own) and isinstance(own[0], str) != isinstance(predicted[0], str):
        raise ValueError(f"Mix of label input types: y holds {own[0]!r:.80}, and the classes {predicted[0]!r:.80}.")
    return predicted == own[numbers.astype(np.intp)]
