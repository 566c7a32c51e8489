"""Finds the classifier, the fitted estimator or the names of its coefficients in whatever was passed."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted, column_or_1d

from fastlogit._inference.result import InferenceResult
from fastlogit._inputs.pairing import check_row_order
from fastlogit._inputs.vectors import as_array
from fastlogit._types import Mask


class _ResultAsClassifier:
    def __init__(self, result: InferenceResult) -> None:
        self.result, self.classes_ = result, result.classes

    def predict_proba(self, X: Any, offset: Any = None) -> np.ndarray:
        chances = self.result.predict(X, offset).probability
        return np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances


def as_classifier(model: Any) -> Any:
    if isinstance(model, InferenceResult):
        if model._model.needs_strata:
            raise ValueError("A conditional model has probabilities only within strata. plot.coefficients can draw it.")
        return _ResultAsClassifier(model)
    check_is_fitted(final := model)
    while isinstance(final, Pipeline):
        final = final[-1]
    if getattr(final, "labels", None) == "multilabel":
        raise ValueError("This plot needs one class for each row. plot.coefficients can draw a multilabel model.")
    return model


def probabilities(model: Any, X: Any, offset: Any) -> np.ndarray:
    return model.predict_proba(X) if offset is None else model.predict_proba(X, offset=offset)


def class_matches(model: Any, X: Any, y: ArrayLike, n_rows: int) -> Mask:
    """Classes x rows: whether y has that class."""
    check_row_order({"X": X, "y": y})
    labels = column_or_1d(as_array("y", y))
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but y has {len(labels)}.")
    matches = np.array([labels == label for label in model.classes_])
    if not (known := matches.any(axis=0)).all():
        raise ValueError(f"y has {labels[known.argmin()]!r:.80} in row {known.argmin()}, which is not a class.")
    return matches


def final_step(model: Any, attribute: str, expected: str) -> Any:
    while isinstance(model, Pipeline):
        model = model[-1]
    if hasattr(model, "fit"):
        check_is_fitted(model)
    if not hasattr(model, attribute):
        raise TypeError(f"{expected}, got {type(model).__name__}.")
    return model


def coef_names(model: Any) -> list[str]:
    final = final_step(model, "coef_names_", "Expected a fastlogit estimator")
    names = list(final.coef_names_)
    if isinstance(model, Pipeline) and len(model) > 1 and names == [f"x{at}" for at in range(len(names))]:
        # The last step saw a bare array, but the steps before it may know the names.
        steps = [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
        if steps and all(hasattr(step, "get_feature_names_out") for step in steps):
            return list(model[:-1].get_feature_names_out())
    return names
