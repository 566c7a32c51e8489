"""A fitted model: its attributes and its predictions, whichever estimator fitted it."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from fastlogit import _native, _threads
from fastlogit._designs import prediction
from fastlogit._designs.prediction import Output
from fastlogit._designs.storage import Storage
from fastlogit._errors import NamingColumns
from fastlogit._inputs.schema import Schema
from fastlogit._inputs.vectors import as_offset
from fastlogit._types import Floats

_CSR_TYPES = (sp.csr_matrix, sp.csr_array)
_MARGINS, _PROBABILITIES, _LOG_PROBABILITIES = Output.MARGINS, Output.PROBABILITIES, Output.LOG_PROBABILITIES
_predict_few = _native.predict_few


class LogisticModel(ClassifierMixin, BaseEstimator):
    """Predictions read `coef_` and `intercept_` each time, so users may change them or set them by hand."""

    coef_: Any
    intercept_: Any
    classes_: np.ndarray
    n_jobs: int | None
    handle_unknown: str

    _schema: Schema | None = None
    _one_versus_rest = False  # whether three or more classes each have a binary model
    _is_plain = False  # whether an array can go straight to the kernel

    def _set_model(self, coef: Floats, classes: np.ndarray, schema: Schema, one_versus_rest: bool = False) -> None:
        """Take a solver's coefficients."""
        self.coef_, self.intercept_, self.classes_ = np.array(coef[:-1].T, order="C"), coef[-1].copy(), classes
        self._schema, self._one_versus_rest, self.n_features_in_ = schema, one_versus_rest, schema.n_features
        self._is_plain = schema.encoding is None and not one_versus_rest
        if (names := schema.feature_names) is not None:
            self.feature_names_in_ = names
        else:
            vars(self).pop("feature_names_in_", None)

    def _check_fitted(self) -> None:
        if "coef_" not in vars(self):
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self)

    def _stacked_coef(self) -> Floats:
        """The coefficients as solvers and designs take them."""
        self._check_fitted()
        rows = np.atleast_2d(self.coef_.toarray() if sp.issparse(self.coef_) else self.coef_)
        coef = np.empty((rows.shape[1] + 1, len(rows)))
        coef[:-1], coef[-1] = rows.T, self.intercept_
        return coef

    def _current_schema(self) -> Schema:
        self._check_fitted()
        n_columns = np.shape(self.coef_)[-1]
        return self._schema if self._schema and self._schema.n_columns == n_columns else Schema(n_columns)

    @property
    def coef_names_(self) -> np.ndarray:
        """A name for each column of `coef_`: `column[level]` for a category, and x0, x1, ... for an array."""
        return np.array(self._current_schema().coef_names(), object)

    def _predict(self, X: Any, offset: Any, output: Output) -> Any:
        coef, schema = self._stacked_coef(), self._current_schema()
        with _threads.using(self.n_jobs), NamingColumns(schema.given_names):
            storage = schema.read(X, type(self).__name__, self.handle_unknown)
            offsets = as_offset(offset, storage.shape[0], coef.shape[1])
            return predict_rows(storage, coef, output, offsets, self._one_versus_rest)

    def decision_function(self, X: Any, offset: Any = None) -> Any:
        """The margins, X @ coef_.T + intercept_ + offset: the log odds of `classes_[1]`, or one column a class."""
        if self._is_plain and offset is None:
            out = _predict_few(X, self.coef_, self.intercept_, _MARGINS, _CSR_TYPES)
            if out is not None:
                return out
        return self._predict(X, offset, _MARGINS)

    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """The probability of each of `classes_`, in an array of shape (n_rows, n_classes)."""
        if self._is_plain and offset is None:
            out = _predict_few(X, self.coef_, self.intercept_, _PROBABILITIES, _CSR_TYPES)
            if out is not None:
                return out
        return self._predict(X, offset, _PROBABILITIES)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Any:
        """The logarithm of `predict_proba`, exact even where that rounds to 0 or 1."""
        return self._predict(X, offset, _LOG_PROBABILITIES)

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The likeliest class of each row."""
        return likeliest(self.decision_function(X, offset), self.classes_)

    def sparsify(self) -> Self:
        """Hold `coef_` as a sparse matrix, which is smaller after an L1 fit."""
        self._check_fitted()
        self.coef_ = sp.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array again."""
        self._check_fitted()
        if sp.issparse(self.coef_):
            self.coef_ = self.coef_.toarray()
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def predict_rows(
    storage: Storage, coef: Floats, output: Output, offset: Floats | None, one_versus_rest: bool
) -> Floats:
    if output == _MARGINS or not one_versus_rest:
        return prediction.predict(storage, coef, output, offset)
    logs = -np.logaddexp(0, -prediction.predict(storage, coef, _MARGINS, offset))
    logs -= logsumexp(logs, axis=1, keepdims=True)
    return logs if output == _LOG_PROBABILITIES else np.exp(logs)


def likeliest(margins: Floats, classes: np.ndarray) -> np.ndarray:
    return np.asarray(classes).take((margins > 0).view(np.int8) if margins.ndim == 1 else margins.argmax(axis=1))
