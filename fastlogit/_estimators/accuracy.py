"""Accuracy for every kind of label that a fit takes; scikit-learn's metric knows only text and numbers."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from fastlogit._inputs.batch import Batch, class_positions
from fastlogit._inputs.targets import as_indicators, as_shares
from fastlogit._types import Floats

MOST_STRAY_ROWS = 5  # of a class so rare that a split may have kept it from the fit


def count_right(predicted: np.ndarray, batch: Batch, classes: np.ndarray, is_soft: bool = False) -> Floats:
    """The weight of the rows whose label is predicted, and of all rows. If `is_soft`, y may hold shares."""
    if predicted.ndim == 2:
        flags = as_indicators(batch.y, batch.n_rows)
        _check_width(flags.shape[1], predicted.shape[1])
        right = (flags == predicted).all(axis=1)
    elif is_soft and (len(classes) == 2 or np.shape(batch.y)[1:] not in ((), (1,))):
        right = _shares_right(predicted, as_shares(batch.y, batch.n_rows), classes)
    else:
        right = predicted == scored_labels(batch, classes)
    weights = batch.weights()
    return np.array([right.sum(), len(right)] if weights is None else [(weights * right).sum(), weights.sum()])


def share_right(counts: Floats) -> float:
    if not counts[1]:
        raise ValueError("There is no row with weight to score.")
    return float(counts[0] / counts[1])


def _check_width(given: int, expected: int) -> None:
    if given != expected:
        raise ValueError(f"y has {given} columns, but the model was fitted with {expected}.")


def _shares_right(predicted: np.ndarray, shares: Floats, classes: np.ndarray) -> Floats:
    shares = np.column_stack([1 - shares, shares]) if shares.ndim == 1 else shares
    _check_width(shares.shape[1], len(classes))
    return shares[predicted[:, None] == np.asarray(classes)]


def scored_labels(batch: Batch, classes: np.ndarray) -> np.ndarray:
    """y as an array. It may hold a few rows of a class that the fit never saw, but no other name for a class."""
    (own, floats), classes, weights = batch.labels(), np.asarray(classes), batch.weights()
    numbers = floats.astype(np.intp)
    if (is_new := class_positions(own, classes) < 0).any():
        if isinstance(own[0], str) != isinstance(classes[0], str):
            raise ValueError(f"Mix of label input types: y holds {own[0]!r:.80}, and the classes {classes[0]!r:.80}.")
        counts = np.bincount(numbers if weights is None else numbers[weights > 0], minlength=len(own))
        known, is_most = set(map(_spelling, classes.tolist())), 2 * counts[is_new].sum() >= counts.sum()
        for at in np.flatnonzero(is_new & (counts > 0)):
            if is_most or counts[at] > MOST_STRAY_ROWS or _spelling(own[at]) in known:
                raise ValueError(
                    f"y has the label {own[at : at + 1].tolist()[0]!r:.80} in row {(numbers == at).argmax()}, which "
                    f"the fit never saw: its classes are {classes.tolist()!r:.200}."
                )
    return own[numbers]


def _spelling(label: Any) -> Any:
    return re.sub(r"[\W_]", "", label).casefold() if isinstance(label, str) else label
