"""Accuracy for every kind of label that a fit takes; scikit-learn's metric knows only text and numbers."""

from __future__ import annotations

import numpy as np

from fastlogit._inputs.batch import Batch
from fastlogit._types import Floats


def count_right(predicted: np.ndarray, batch: Batch) -> Floats:
    """The weight of the rows whose label is predicted, and of all rows."""
    (own, numbers), weights = batch.labels(), batch.weights()
    if len(own) and isinstance(own[0], str) != isinstance(predicted[0], str):
        raise ValueError(f"Mix of label input types: y holds {own[0]!r:.80}, and the classes {predicted[0]!r:.80}.")
    right = predicted == own[numbers.astype(np.intp)]
    return np.array([right.sum(), len(right)] if weights is None else [weights[right].sum(), weights.sum()])
