"""All that `LogisticRegression` and `LogisticRegressionCV` share: the last fit, its attributes, and their uses."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from fastlogit import _native, _saving, _threads
from fastlogit._designs import prediction
from fastlogit._designs.design import Design
from fastlogit._designs.prediction import Output
from fastlogit._device.arrays import is_foreign, is_on_host, like, to_host
from fastlogit._device.prediction import for_each_label, likeliest
from fastlogit._errors import NamingColumns, ParameterError
from fastlogit._estimators import penalties, reporting
from fastlogit._estimators.accuracy import count_right, share_right
from fastlogit._estimators.contributions import contributions
from fastlogit._estimators.lazy import count_right_in_place, predict_lazily
from fastlogit._export import as_onnx, as_sklearn, as_sql
from fastlogit._export.formula import formula_of
from fastlogit._frames import is_frame
from fastlogit._frames.record_frame import is_records
from fastlogit._inputs.batch import Batch
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.data import Data, check_classes_only
from fastlogit._inputs.matrix import as_storage
from fastlogit._inputs.pairing import check_row_order
from fastlogit._inputs.placement import check_on_host
from fastlogit._inputs.schema import FEW_ROWS, Schema
from fastlogit._inputs.vectors import as_array, as_offset, is_offset
from fastlogit._model import DEFAULT_ATTRIBUTES, FITTED_NAME, FittedModel, Means, coef_rows, needed_means
from fastlogit._online.descent import Settings
from fastlogit._online.fit import fit as fit_by_descent
from fastlogit._online.memory import Memory
from fastlogit._online.state import State
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress, Solution, Status
from fastlogit._saving import models, pickles
from fastlogit._saving.container import Writer
from fastlogit._solvers.multilabel import solve_labels
from fastlogit._solvers.one_versus_rest import fit_each_class
from fastlogit._solvers.paths.extrapolation import Fit
from fastlogit._solvers.solve import solve
from fastlogit._table import Table
from fastlogit._types import Floats

_SPARSE_TYPES = (sp.csr_matrix, sp.csr_array, sp.coo_matrix, sp.coo_array, sp.csc_matrix, sp.csc_array)
_MARGINS, _PROBABILITIES, _LOG_PROBABILITIES = Output.MARGINS, Output.PROBABILITIES, Output.LOG_PROBABILITIES
_PRIVATE_STATE = ("_schema", "_one_versus_rest", "_is_multilabel", "_is_plain", "_has_offset", "_memory", "_means")
_predict_few = _native.predict_few
_NO_BAR = nullcontext()

Solver = Callable[[Design, Penalty, Progress, Floats | None], Solution]


class _Coefficients:
    """`coef_`, which lies in the model's `__dict__`, unless `partial_fit` keeps new levels in order of arrival."""

    def __get__(self, model: Estimator | None, owner: type) -> Any:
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

    def __set__(self, model: Estimator, value: Any) -> None:
        model.__dict__["coef_"] = value

    def __delete__(self, model: Estimator) -> None:
        del model.__dict__["coef_"]


class Estimator(ClassifierMixin, BaseEstimator):
    """Predictions read `coef_` and `intercept_` each time, so users may change them or set them by hand."""

    __metadata_request__score: ClassVar = {"offset": True}  # a score without it is wrong

    coef_: Any = _Coefficients()
    intercept_: Any
    classes_: np.ndarray

    # The subclasses' parameters that are read here.
    penalty: str | None
    tol: float
    max_iter: int
    solver: str
    multi_class: str
    verbose: int
    n_jobs: int | None
    fit_intercept: bool
    intercept_scaling: Any
    random_state: Any
    penalty_factor: Any
    penalty_groups: Any
    lower_bounds: Any
    upper_bounds: Any
    standardize: bool
    handle_unknown: str
    device: str | None
    labels = "class"
    hash_bits: int | None = None
    batch_size: int | None = 1
    learning_rate: float | str = "auto"

    _schema: Schema | None = None
    _one_versus_rest = False  # whether three or more classes each have a binary model
    _is_multilabel = False
    _is_plain = False  # whether an array can go straight to the kernel
    _has_offset = False  # whether the fit had one
    _memory: Any = None
    _means: Means | None = None  # of the columns, in the rows of the last fit
    _unsorted: State | None = None

    # Fitting

    def _check_solver(self, largest_l1_ratio: float) -> None:
        if self.solver in ("sgd", "ftrl"):
            self._check_stochastic(f"solver={self.solver!r}")
        if self.penalty_groups is not None and not largest_l1_ratio and self.penalty not in ("l2", None, "none"):
            name = "l1_ratios=[1]" if hasattr(self, "l1_ratios") else "l1_ratio=1"
            raise ParameterError(
                f"penalty_groups shapes the L1 term, but the l1_ratio is 0. Set {name} for a group lasso, or "
                "penalty='l2' for a ridge, which has no groups."
            )

    def _check_stochastic(self, subject: str) -> None:
        """Refuse what only Newton's method can fit."""
        check_classes_only(self.labels, subject)
        if self.penalty_groups is not None:
            raise ParameterError(f"{subject} cannot be used with penalty_groups, which needs Newton's method.")
        check_on_host(self.device, subject)

    def _strength_and_mix(self) -> tuple[float, float]:
        """alpha and l1_ratio, as cross-validation chose them."""
        return float(np.ravel(vars(self)["alpha_"])[0]), float(np.ravel(vars(self)["l1_ratio_"])[0])

    def _intercept_scaling(self) -> float | None:
        """None if the intercept is free."""
        if self.solver != "liblinear":
            return None
        return 1.0 if isinstance(self.intercept_scaling, str) else self.intercept_scaling

    def _penalty_shape(self, data: Data) -> penalties.PenaltyShape:
        return penalties.PenaltyShape.of(
            data,
            fit_intercept=self.fit_intercept,
            penalty_factor=self.penalty_factor,
            penalty_groups=self.penalty_groups,
            lower_bounds=self.lower_bounds,
            upper_bounds=self.upper_bounds,
            standardize=self.standardize,
            intercept_scaling=self._intercept_scaling(),
        )

    def _goes_one_versus_rest(self, n_classes: int) -> bool:
        by_solver = self.solver == "liblinear" and self.multi_class != "multinomial"
        return n_classes > 2 and (self.multi_class == "ovr" or by_solver) and self.labels != "multilabel"

    def _solve(self, design: Design, penalty: Penalty, progress: Progress, start: Floats | None) -> Solution:
        if self.solver != "sgd":
            return solve(Problem(design, penalty), progress, start)
        rate = None if isinstance(self.learning_rate, str) else self.learning_rate
        settings = Settings(self.batch_size, rate, int(check_random_state(self.random_state).randint(2**31)) << 31)
        return fit_by_descent(design, penalty, progress, settings, start)

    def _has_failed(self, solution: Solution) -> bool:
        # SGD with tol=0 asks for a number of epochs, and has had them.
        counted = self.solver == "sgd" and self.tol == 0 and solution.status is Status.OUT_OF_ITERATIONS
        return solution.status is not Status.CONVERGED and not (counted or isinstance(solution, reporting.Stopped))

    def _fit_penalty(
        self, data: Data, penalty: Penalty, start: Floats | None, verbose: int = 0, watched: Solver | None = None
    ) -> None:
        """Fit, warn if need be, and only then set the attributes. `watched` solves where each step is a whole model."""
        with reporting.progress_bar() if verbose else _NO_BAR as report:
            if data.design.loss.is_multilabel or self._goes_one_versus_rest(len(data.classes)):
                solution, progresses = self._solve_each_margin(data.design, penalty, start, report)
            else:
                progresses = [Progress(self.tol, self.max_iter, report)]
                solution = (watched or self._solve)(data.design, penalty, progresses[0], start)
        if not (converged := solution.status is Status.CONVERGED) and self._has_failed(solution):
            reporting.warn_unless_converged(solution, data, self.max_iter)
        self._set_fit(solution.coef, data, progresses)
        self.converged_, self.gap_ = converged, solution.gap

    def _solve_each_margin(
        self, design: Design, penalty: Penalty, start: Floats | None, report: Any
    ) -> tuple[Solution, list[Progress]]:
        progresses: list[Progress] = []

        def new_progress(tol_factor: float = 1.0) -> Progress:
            progresses.append(Progress(tol_factor * self.tol, self.max_iter, report))
            return progresses[-1]

        def fit(design: Design, penalty: Penalty, start: Floats | None) -> list[Fit]:
            return [(self._solve(design, penalty, progress := new_progress(), start), progress.n_iter)]

        if design.loss.is_multilabel:
            return solve_labels(design, penalty, new_progress, start), progresses
        return fit_each_class(fit, design, penalty, start)[0][0], progresses

    # The fitted state

    def _set_fit(self, coef: Floats, data: Data, progresses: list[Progress] | None = None) -> None:
        """Without `progresses`, the coefficients needed no last fit: an average, or those of data with one class."""
        design, one_versus_rest = data.design, self._goes_one_versus_rest(len(data.classes))
        means = None if self.hash_bits else needed_means(design.column_means, coef)
        self._set_model(coef, data.classes, data.schema, one_versus_rest)
        self._means, self._has_offset = means, design.has_offset
        self._memory = Memory(sum(design.class_totals.tolist()))
        whole, *later = progresses or [Progress() for _ in data.classes]
        n_iters = [whole.n_iter]
        for progress in later:
            n_iters.append(progress.n_iter)
            whole.extend(progress)
        self.n_iter_ = _native.as_counts(n_iters if one_versus_rest or not later else [max(n_iters)])
        self.solver_, self.converged_ = "sgd" if self.solver == "sgd" else "newton", True
        self.history_, self.route_ = whole.history(), "" if progresses is None else str(whole)

    def _set_model(self, coef: Floats, classes: np.ndarray, schema: Schema, one_versus_rest: bool = False) -> None:
        """Take a solver's coefficients."""
        (self.__dict__["coef_"], self.intercept_), self.classes_ = _native.unstack(coef), classes
        self._describe(schema, one_versus_rest)

    def _describe(self, schema: Schema, one_versus_rest: bool) -> None:
        """Set what follows from the columns, and drop what an earlier fit has left."""
        state = self.__dict__
        for name in "_unsorted", "progressive_loss_", "feature_names_in_":
            state.pop(name, None)
        state |= DEFAULT_ATTRIBUTES
        self._is_multilabel, self._means = self.labels == "multilabel", None
        self._set_columns(schema, one_versus_rest)
        self.n_features_in_ = schema.n_columns if self._is_plain else schema.n_features
        if not self._is_plain and (names := schema.feature_names) is not None:
            self.feature_names_in_ = names

    def _set_columns(self, schema: Schema, one_versus_rest: bool) -> None:
        self._schema, self._one_versus_rest = schema, one_versus_rest
        self._is_plain = not (schema.encoding or schema.hashing or schema.indicated)

    def _sort_levels(self) -> None:
        if (unsorted := self._unsorted) is not None:
            state = unsorted.sorted()
            self._schema, self._memory = state.schema, state.memory
            self.__dict__.setdefault("coef_", state.rows)  # unless it has been set by hand
            self.__dict__.pop("_unsorted", None)

    def _described(self, schema: Schema, *public: Any) -> FittedModel:
        """The means are lost if `coef_` has been given another shape by hand."""
        has_means = self._means is not None and self._schema and np.shape(self.coef_)[-1:] == (self._schema.n_columns,)
        flags = self._one_versus_rest, self._is_multilabel, self._has_offset
        return FittedModel(schema, *flags, self._memory, self._means if has_means else None, *public)

    def _as_data(self) -> FittedModel:
        self._sort_levels()
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        attributes = {name: public.pop(name) for name in list(public) if FITTED_NAME.fullmatch(name)}
        return self._described(self._current_schema(), type(self).__name__, public, attributes)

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
            state[pickles.FIT] = pickles.model_to_state(self._described(self._schema))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = pickles.completed(type(self), state)
        if (fit := state.pop(pickles.FIT, None)) is not None:
            self._adopt(pickles.model_from_state(fit))
        super().__setstate__(DEFAULT_ATTRIBUTES | state if "coef_" in state else state)

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self) or self._unsorted is not None

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")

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

    # Predicting

    def _checked_offset(self, offset: Any) -> Any:
        if offset is None and self._has_offset:
            raise ValueError(
                "The model was fitted with an offset, so it needs one here too: pass offset, or offset=0 for none. "
                "scikit-learn's searches pass it to score only with set_config(enable_metadata_routing=True)."
            )
        return offset if is_offset(offset) else None

    def _predict(self, X: Any, offset: Any, output: Output) -> Any:
        """First the quickest way, for a plain array or dicts; then those for X that is elsewhere; then any."""
        if offset is not None or self._has_offset:
            offset = self._checked_offset(offset)
        few = self._read_request(X) if type(X) is dict or type(X) is list else None
        if offset is None and (few is not None or self._is_plain):
            matrix, coef = X if few is None else few, self.__dict__.get("coef_")
            out = _predict_few(matrix, coef, self.intercept_, output, _SPARSE_TYPES, self._one_versus_rest, Table)
            if out is not None:
                return out
        if is_dask(X):
            return predict_lazily(self._as_data(), X, offset, output)
        if is_foreign(X) and is_on_host(X):
            return like(X, Estimator._predict(self, to_host(X), 0 if offset is None else offset, output))
        if offset is not None:
            check_row_order({"X": X, "offset": offset})
        if few is not None and few.shape[1] != self._current_schema().n_columns:  # coef_ was set by hand
            few = None
        if few is None and is_records(X):
            X = (self._unsorted.schema if self._unsorted else self._current_schema()).frame_of(X)
        with _threads.using(self.n_jobs):
            if self._unsorted and "coef_" not in vars(self) and self.handle_unknown == "ignore" and is_frame(X):
                with suppress(ValueError):  # which the usual way words better
                    return self._unsorted.predict(X, self.intercept_, offset, output)
            return self._predict_in_memory(X, few, offset, output)

    def _predict_in_memory(self, X: Any, few: Any, offset: Any, output: Output) -> Any:
        """`few` is X as the schema's `cell_reader` has read it, if it has."""
        schema, owner, unseen = self._current_schema(), type(self).__name__, self.handle_unknown
        few = schema.read_few(X, unseen) if few is None else few
        X = schema.encode(X, owner, unseen) if few is None else few
        may_be_few = offset is None and not (schema.indicated and few is None)
        rest = output, _SPARSE_TYPES, self._one_versus_rest, Table
        if may_be_few and (out := _predict_few(X, vars(self)["coef_"], self.intercept_, *rest)) is not None:
            return out
        rows, intercept = self._coef_rows()
        # Again, so that the rounding does not depend on the form of coef_.
        if may_be_few and (out := _predict_few(X, rows, intercept, *rest)) is not None:
            return out
        with NamingColumns(schema.given_names):
            storage = schema.store(X, owner, unseen) if few is None else as_storage(few)
            offsets = as_offset(offset, storage.shape[0], len(rows))
            return prediction.predict_by_class(storage, rows, intercept, output, offsets, self._one_versus_rest)

    def _read_request(self, X: Any) -> Any:
        """The matrix of plain dicts, or None. The indicators of many rows would round unlike a frame's."""
        if (schema := self._schema) is None or self._unsorted or (reader := schema.cell_reader) is None:
            return None
        if schema.indicated and type(X) is list and len(X) > FEW_ROWS:
            return None
        return reader.read_records(X, self.__dict__.get("feature_names_in_"), self.handle_unknown == "error")

    def _predict_labels(self, X: Any, offset: Any, output: Output | None) -> Any:
        if is_dask(X):
            return predict_lazily(self._as_data(), X, self._checked_offset(offset), output)
        with _threads.using(self.n_jobs):
            return for_each_label(self._predict(X, offset, _MARGINS), output)

    def decision_function(self, X: Any, offset: Any = None) -> Any:
        """The margins, X @ coef_.T + intercept_ + offset: the log odds of `classes_[1]`, or one column a class."""
        return (self._predict_labels if self._is_multilabel else self._predict)(X, offset, _MARGINS)

    def predict_proba(self, X: Any, offset: Any = None) -> Any:
        """The probability of each of `classes_`, in an array of shape (n_rows, n_classes).

        Here and in the other predictions, X may also be a dict by column name, for one row, or a list of dicts.
        """
        return (self._predict_labels if self._is_multilabel else self._predict)(X, offset, _PROBABILITIES)

    def predict_log_proba(self, X: Any, offset: Any = None) -> Any:
        """The logarithm of `predict_proba`, exact even where that rounds to 0 or 1."""
        return (self._predict_labels if self._is_multilabel else self._predict)(X, offset, _LOG_PROBABILITIES)

    def predict(self, X: Any, offset: Any = None) -> Any:
        """The likeliest class of each row; for a multilabel model, 0 or 1 for each row and label."""
        if self._is_multilabel:
            return self._predict_labels(X, offset, None)
        if is_dask(X):
            return predict_lazily(self._as_data(), X, self._checked_offset(offset), None)
        return likeliest(self._predict(X, offset, _MARGINS), self.classes_)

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

    def contributions(self, X: Any, background: Any = None) -> Floats:
        """Each input column's share of the margin, against the mean of the training rows.

        A row's shares add up to its margin less the training rows' mean margin, both without an offset. They are its
        SHAP values if the columns are taken as independent. A categorical column has one share for all its levels.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (n_rows, n_features)
        background : array, sparse matrix or table, optional
            Rows whose mean stands in for that of the training rows. A model needs them if it was saved by a release
            without this method, was set by hand, or has gone on from `fit` by `partial_fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_features), or (n_rows, n_features, n_classes) for three or more classes, or labels

        Examples
        --------
        >>> import pandas as pd
        >>> from fastlogit import LogisticRegression
        >>> X = pd.DataFrame({"age": [20, 30, 40, 50], "plan": ["a", "b", "a", "b"]})
        >>> model = LogisticRegression().fit(X, [0, 1, 0, 1])
        >>> shares, margins = model.contributions(X), model.decision_function(X)
        >>> shares.shape, bool(abs(shares.sum(axis=1) - (margins - margins.mean())).max() < 1e-12)
        ((4, 2), True)
        """
        with _threads.using(self.n_jobs):
            return contributions(self._as_data(), X, background)

    # Saving and exporting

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

    def to_sql(self, dialect: str = "sqlite", *, offset: Any = None) -> Any:
        """The probabilities as SQL over the input columns. An array's are called x0, x1, ...

        Parameters
        ----------
        dialect : str, default="sqlite"
            "sqlite", "duckdb", "postgres", "mysql", "spark", or another that sqlglot writes.
        offset : str, list of str or float, optional
            The name of the offset's column (one for each margin), or 0 for none. Needed if the fit had an offset.

        Returns
        -------
        str or dict
            One expression for the probability of `classes_[1]`, or for more classes, or labels, one for each.

        Examples
        --------
        >>> import sqlite3
        >>> from fastlogit import LogisticRegression
        >>> sql = LogisticRegression().fit([[0.0], [1.0]], ["no", "yes"]).to_sql()
        >>> sqlite3.connect(":memory:").execute(f"SELECT ROUND({sql}, 3) FROM (SELECT 2 AS x0)").fetchall()
        [(0.661,)]
        """
        return as_sql(formula_of(self._as_data(), offset=offset), dialect)

    def to_onnx(self, *, offset: Any = None) -> Any:
        """`predict_proba` as an ONNX model that computes in float64. `offset` is as for `to_sql`, and names an input.

        Returns
        -------
        onnx.ModelProto
            Its output is "probabilities". Its input is "X", or for a table, one of shape [None, 1] for each column.

        Examples
        --------
        >>> from fastlogit import LogisticRegression
        >>> graph = LogisticRegression().fit([[0.0], [1.0]], ["no", "yes"]).to_onnx().graph
        >>> graph.input[0].name, graph.output[0].name
        ('X', 'probabilities')
        """
        return as_onnx(formula_of(self._as_data(), offset=offset))

    def to_sklearn(self, *, offset: float | None = None) -> Any:
        """A fitted scikit-learn estimator with the same predictions. If the fit had an offset, give 0 to drop it.

        Returns
        -------
        LogisticRegression, OneVsRestClassifier or Pipeline
            With categorical columns or `handle_missing="indicator"`, a pipeline that starts with their encoder.

        Examples
        --------
        >>> from fastlogit import LogisticRegression
        >>> exported = LogisticRegression().fit([[0.0], [1.0]], ["no", "yes"]).to_sklearn()
        >>> type(exported).__module__.split(".")[0], exported.predict([[2.0]]).tolist()
        ('sklearn', ['yes'])
        """
        model, (alpha, l1_ratio) = self._as_data(), self._strength_and_mix()
        settings = {"alpha": alpha, "l1_ratio": l1_ratio, "n_iter": np.max(model.attributes.get("n_iter_", 0))}
        return as_sklearn(formula_of(model, offset=offset), model.parameters | settings)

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
