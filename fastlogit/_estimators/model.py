"""What every fitted estimator has: its attributes, its predictions, and its state as plain data."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from fastlogit import _native, _saving, _threads
from fastlogit._designs import prediction
from fastlogit._designs.device.arrays import is_foreign, is_on_host, like, to_host
from fastlogit._designs.prediction import Output
from fastlogit._errors import NamingColumns
from fastlogit._estimators.accuracy import count_right, share_right
from fastlogit._estimators.lazy import count_right_in_place, predict_lazily
from fastlogit._estimators.online_state import State
from fastlogit._frames import is_frame
from fastlogit._inputs.batch import Batch
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.pairing import check_row_order
from fastlogit._inputs.schema import Schema
from fastlogit._inputs.vectors import as_array, as_offset, is_offset
from fastlogit._model import DEFAULT_ATTRIBUTES, FITTED_NAME, FittedModel, coef_rows
from fastlogit._saving import models, pickles
from fastlogit._saving.container import Writer
from fastlogit._saving.means import Means
from fastlogit._table import Table
from fastlogit._types import Floats

_SPARSE_TYPES = (sp.csr_matrix, sp.csr_array, sp.coo_matrix, sp.coo_array, sp.csc_matrix, sp.csc_array)
_MARGINS, _PROBABILITIES, _LOG_PROBABILITIES = Output.MARGINS, Output.PROBABILITIES, Output.LOG_PROBABILITIES
_PRIVATE_STATE = ("_schema", "_one_versus_rest", "_is_multilabel", "_is_plain", "_has_offset", "_memory", "_means")
_predict_few = _native.predict_few


class _Coefficients:
    """`coef_`, which lies in the model's `__dict__`, unless `partial_fit` keeps new levels in order of arrival."""

    def __get__(self, model: LogisticModel | None, owner: type) -> Any:
        if model is None or not model.__sklearn_is_fitted__():
            raise AttributeError(f"{owner.__name__!r} object has no attribute 'coef_'")
        model._sort_levels()
        # scikit-learn's selectors take coef_ to have a column for each of X's, and ask for nothing else by default.
        if sys._getframe(1).f_globals.get("__name__") == "sklearn.feature_selection._base":
            schema = model._current_schema()
            if schema.hashing is not None:
                raise ValueError("A hashed model cannot select columns: they share their coefficients.")
            if schema.indicated or (schema.encoding and schema.encoding.has_categories):
                return model.column_importances_
        return model.__dict__["coef_"]

    def __set__(self, model: LogisticModel, value: Any) -> None:
        model.__dict__["coef_"] = value

    def __delete__(self, model: LogisticModel) -> None:
        del model.__dict__["coef_"]


class LogisticModel(ClassifierMixin, BaseEstimator):
    """Predictions read `coef_` and `intercept_` each time, so users may change them or set them by hand."""

    __metadata_request__score: ClassVar = {"offset": True}  # a score without it is wrong

    coef_: Any = _Coefficients()
    intercept_: Any
    classes_: np.ndarray
    n_jobs: int | None
    handle_unknown: str
    labels = "class"

    _schema: Schema | None = None
    _one_versus_rest = False  # whether three or more classes each have a binary model
    _is_multilabel = False
    _is_plain = False  # whether an array can go straight to the kernel
    _has_offset = False  # whether the fit had one
    _memory: Any = None
    _means: Means | None = None  # of the columns, in the rows of the last fit
    _unsorted: State | None = None

    def _set_model(self, coef: Floats, classes: np.ndarray, schema: Schema, one_versus_rest: bool = False) -> None:
        """Take a solver's coefficients."""
        self.coef_, self.intercept_, self.classes_ = np.array(coef[:-1].T, order="C"), coef[-1].copy(), classes
        self._describe(schema, one_versus_rest)

    def _describe(self, schema: Schema, one_versus_rest: bool) -> None:
        """Set what follows from the columns, and drop what an earlier fit has left."""
        self.__dict__.pop("_unsorted", None)
        self.__dict__.pop("progressive_loss_", None)
        self.__dict__.update(DEFAULT_ATTRIBUTES, _is_multilabel=self.labels == "multilabel", _means=None)
        self._name_columns(schema, one_versus_rest)

    def _name_columns(self, schema: Schema, one_versus_rest: bool) -> None:
        self._set_columns(schema, one_versus_rest)
        self.n_features_in_ = schema.n_features
        if (names := schema.feature_names) is not None:
            self.feature_names_in_ = names
        else:
            self.__dict__.pop("feature_names_in_", None)

    def _set_columns(self, schema: Schema, one_versus_rest: bool) -> None:
        self._schema, self._one_versus_rest = schema, one_versus_rest
        self._is_plain = schema.column_names is None and not schema.indicated

    def _sort_levels(self) -> None:
        if (unsorted := self._unsorted) is not None:
            state = unsorted.sorted()
            self._schema, self._memory = state.schema, state.memory
            self.__dict__.setdefault("coef_", state.rows)  # unless it has been set by hand
            self.__dict__.pop("_unsorted", None)

    def _kept_means(self) -> Means | None:
        """None if `coef_` has been given another shape by hand."""
        is_known = self._means is not None and self._schema and np.shape(self.coef_)[-1:] == (self._schema.n_columns,)
        return self._means if is_known else None

    def _as_data(self) -> FittedModel:
        self._sort_levels()
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        attributes = {name: public.pop(name) for name in list(public) if FITTED_NAME.fullmatch(name)}
        private = self._current_schema(), self._one_versus_rest, self._has_offset, self._memory
        return FittedModel(*private, type(self).__name__, public, attributes, self._is_multilabel, self._kept_means())

    def _adopt(self, model: FittedModel) -> Self:
        """Take the fitted state of a model with these parameters."""
        self.__dict__.update(model.attributes)
        self._set_columns(model.schema, model.one_versus_rest)
        self._has_offset, self._memory, self._is_multilabel = model.has_offset, model.memory, model.is_multilabel
        self._means = model.means
        return self

    def _to_json(self, writer: Writer) -> dict[str, Any]:
        _saving.check_savable(self)
        return models.model_to_json(replace(self._as_data(), parameters=self.get_params(deep=False)), writer)

    def __getstate__(self) -> dict[str, Any]:
        self._sort_levels()
        state = pickles.without_stand_ins(super().__getstate__())
        if self._schema is not None:
            for name in _PRIVATE_STATE:
                state.pop(name, None)
            private = self._schema, self._one_versus_rest, self._has_offset, self._memory
            model = FittedModel(*private, is_multilabel=self._is_multilabel, means=self._kept_means())
            state[pickles.FIT] = pickles.model_to_state(model)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = pickles.completed(type(self), state)
        if (fit := state.pop(pickles.FIT, None)) is not None:
            self._adopt(pickles.model_from_state(fit))
        super().__setstate__(DEFAULT_ATTRIBUTES | state if "coef_" in state else state)

    def _check_fitted(self) -> None:
        if "coef_" not in vars(self) and self._unsorted is None:
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self) or self._unsorted is not None

    def _coef_rows(self) -> tuple[Floats, Floats]:
        self._check_fitted()
        return coef_rows(self.coef_, self.intercept_)

    def _stacked_coef(self) -> Floats:
        """The coefficients as solvers and designs take them."""
        return prediction.stacked(*self._coef_rows())

    def _current_schema(self) -> Schema:
        self._check_fitted()
        self._sort_levels()
        n_columns = (np.shape(vars(self)["coef_"]) or (1,))[-1]
        schema = self._schema if self._schema and self._schema.n_columns == n_columns else Schema(n_columns)
        names = vars(self).get("feature_names_in_")
        return schema if names is None else schema.named(names)

    @property
    def coef_names_(self) -> np.ndarray:
        """A name for each column of `coef_`: `column[level]` for a category, and x0, x1, ... for an array."""
        return np.array(self._current_schema().coef_names(), object)

    @property
    def column_importances_(self) -> Floats:
        """For each input column, the size of its coefficient or the range of its levels', summed over the classes."""
        rows, schema = self._coef_rows()[0], self._current_schema()
        if schema.hashing is not None:
            raise AttributeError("A hashed model has no column_importances_: its columns share their coefficients.")
        sizes, encoding = np.zeros(schema.n_features), schema.encoding
        np.add.at(sizes, schema.features, np.abs(rows).sum(axis=0))
        for at, levels in enumerate(encoding.levels if encoding else ()):
            if levels and encoding:
                sizes[at] = np.ptp(rows[:, slice(*encoding.starts[at : at + 2])], axis=1).sum()
        return sizes

    def _checked_offset(self, offset: Any) -> Any:
        if offset is None and self._has_offset:
            raise ValueError(
                "The model was fitted with an offset, so it needs one here too: pass offset, or offset=0 for none. "
                "scikit-learn's searches pass it to score only with set_config(enable_metadata_routing=True)."
            )
        return offset if is_offset(offset) else None

    def _predict(self, X: Any, offset: Any, output: Output) -> Any:
        if offset is not None or self._has_offset:
            offset = self._checked_offset(offset)
        one_versus_rest = self._one_versus_rest
        if self._is_plain and offset is None:
            out = _predict_few(X, self.__dict__.get("coef_"), self.intercept_, output, _SPARSE_TYPES, one_versus_rest)
            if out is not None:
                return out
        if is_dask(X):
            return predict_lazily(self._as_data(), X, offset, output)
        if is_foreign(X) and is_on_host(X):
            return like(X, LogisticModel._predict(self, to_host(X), 0 if offset is None else offset, output))
        if offset is not None:
            check_row_order({"X": X, "offset": offset})
        if self._unsorted and "coef_" not in vars(self) and self.handle_unknown == "ignore" and is_frame(X):
            with _threads.using(self.n_jobs), suppress(ValueError):  # which the usual way words better
                return self._unsorted.predict(X, self.intercept_, offset, output)
        schema, owner = self._current_schema(), type(self).__name__
        may_be_few = offset is None and not schema.indicated
        with _threads.using(self.n_jobs):
            X = schema.encode(X, owner, self.handle_unknown)
            if may_be_few:
                out = _predict_few(
                    X, vars(self)["coef_"], self.intercept_, output, _SPARSE_TYPES, one_versus_rest, Table
                )
                if out is not None:
                    return out
            rows, intercept = self._coef_rows()
            if may_be_few:  # again, so that the rounding does not depend on the form of coef_
                out = _predict_few(X, rows, intercept, output, _SPARSE_TYPES, one_versus_rest, Table)
                if out is not None:
                    return out
            with NamingColumns(schema.given_names):
                storage = schema.store(X, owner, self.handle_unknown)
                offsets = as_offset(offset, storage.shape[0], len(rows))
                return prediction.predict_by_class(storage, rows, intercept, output, offsets, one_versus_rest)

    def _predict_labels(self, X: Any, offset: Any, output: Output | None) -> Any:
        if is_dask(X):
            return predict_lazily(self._as_data(), X, self._checked_offset(offset), output)
        with _threads.using(self.n_jobs):
            return prediction.for_each_label(self._predict(X, offset, _MARGINS), output)

    def decision_function(self, X: Any, offset: Any = None) -> Any:
        """The margins, X @ coef_.T + intercept_ + offset: the log odds of `classes_[1]`, or one column a class."""
        return (self._predict_labels if self._is_multilabel else self._predict)(X, offset, _MARGINS)

    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """The probability of each of `classes_`, in an array of shape (n_rows, n_classes)."""
        return (self._predict_labels if self._is_multilabel else self._predict)(X, offset, _PROBABILITIES)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Any:
        """The logarithm of `predict_proba`, exact even where that rounds to 0 or 1."""
        return (self._predict_labels if self._is_multilabel else self._predict)(X, offset, _LOG_PROBABILITIES)

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The likeliest class of each row; for a multilabel model, 0 or 1 for each row and label."""
        if self._is_multilabel:
            return self._predict_labels(X, offset, None)
        if type(X) is not np.ndarray and is_dask(X):
            return predict_lazily(self._as_data(), X, self._checked_offset(offset), None)
        return prediction.likeliest(self._predict(X, offset, _MARGINS), self.classes_)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The share of the rows, or of their weight, whose label `predict` gets right.

        Soft labels count as repeated, weighted rows. A row of several labels is right only if all are.
        """
        batch = Batch(X, y, sample_weight, self._checked_offset(offset))
        if is_dask(X):
            return share_right(count_right_in_place(self._as_data(), batch))
        # A subclass's `predict` need not take an offset.
        predicted = as_array("y", self.predict(X) if offset is None else self.predict(X, offset))
        return share_right(count_right(predicted, batch, self.classes_, self.labels == "soft"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly this path, atomically and without pickle, for `fastlogit.load`.

        Parameters
        ----------
        path : str or path-like

        Examples
        --------
        >>> import tempfile
        >>> from fastlogit import LogisticRegression, load
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     LogisticRegression().fit([[0.0], [1.0]], ["no", "yes"]).save(f"{folder}/model")
        ...     load(f"{folder}/model").classes_.tolist()
        ['no', 'yes']
        """
        _saving.write(path, self._to_json, models.model_from_json)

    def to_sklearn(self) -> Any:
        """A fitted scikit-learn estimator with the same predictions, which shares no memory with this one.

        Returns
        -------
        LogisticRegression, OneVsRestClassifier or Pipeline
            For a table with categorical columns, a pipeline that starts with a one-hot encoder.

        Examples
        --------
        >>> from fastlogit import LogisticRegression
        >>> exported = LogisticRegression().fit([[0.0], [1.0]], ["no", "yes"]).to_sklearn()
        >>> type(exported).__module__.split(".")[0], exported.predict([[2.0]]).tolist()
        ('sklearn', ['yes'])
        """
        from fastlogit._estimators.export import to_sklearn  # its imports are slow

        schema = self._current_schema()
        if schema.hashing is not None or schema.indicated:
            raise ValueError("to_sklearn cannot export a model with hash_bits, or with indicators of missing numbers.")
        return to_sklearn(self._as_data())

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
        tags.input_tags.allow_nan = getattr(self, "handle_missing", None) == "indicator"
        return tags
