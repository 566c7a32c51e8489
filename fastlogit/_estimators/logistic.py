"""The main estimator."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from fastlogit import _native, _threads
from fastlogit._errors import NamingColumns, ParameterError
from fastlogit._estimators import online, penalties
from fastlogit._estimators.callbacks import CallbackSupportMixin, Task, fit_task
from fastlogit._estimators.estimator import Estimator, Solver
from fastlogit._estimators.parameters import check_parameters
from fastlogit._estimators.warm_start import warm_start
from fastlogit._inputs.batch import Batch, as_classes
from fastlogit._inputs.data import Data, check_classes_only, read_batches, read_data, with_class_weight
from fastlogit._inputs.schema import Reading, Schema
from fastlogit._inputs.stream import Stream
from fastlogit._model import coef_rows
from fastlogit._online.memory import Memory
from fastlogit._online.state import State
from fastlogit._penalty import Penalty
from fastlogit._problem import Progress
from fastlogit._saving.pickles import default_parameters
from fastlogit._solvers.paths.path import solve_path
from fastlogit._types import Indices


class LogisticRegression(CallbackSupportMixin, Estimator):
    """Binary and multinomial logistic regression, with scikit-learn's interface.

    It minimises, with a free intercept::

        sum(weight * loss) + alpha * ((1 - l1_ratio) / 2 * |w|² + l1_ratio * |w|₁)

    Columns need no scaling. X may be an array, a sparse matrix, a pandas, polars or Arrow table with categorical
    columns, a Dask array or data frame, or a PyTorch or CuPy array on any device.

    Parameters
    ----------
    penalty : {"auto", "l2", "l1", "elasticnet", None}, default="auto"
        "auto" and "elasticnet" follow `l1_ratio`. None turns the penalty off.
    C : float, optional
        1 / alpha. `inf` turns the penalty off. Give `C` or `alpha`; scikit-learn's default, 1.0, yields to `C`.
    alpha : float, optional
        The penalty's strength: 1 unless `C` or `alpha` is given.
    l1_ratio : float, default=0.0
        The share of the L1 norm, from 0 (ridge) to 1 (lasso).
    dual : bool, default=False
        Accepted for scikit-learn's sake. It names the same optimum, so it changes nothing.
    tol : float, default=1e-4
        Newton stops when its estimate of (objective - optimum) / objective is under `tol`². SGD stops when the
        objective's relative change is under `tol`, and it is proven within 1%; with 0 it runs `max_iter` epochs.
    fit_intercept : bool, default=True
        Whether the margin has a constant term.
    intercept_scaling : float, default=1.0
        With `solver="liblinear"`, the intercept is penalised as the coefficient of a column of this value.
    class_weight : dict or "balanced", optional
        Factors on each class's sample weights. "balanced" gives all classes the same total weight.
    random_state : int or RandomState, optional
        Seeds the shuffling of SGD and FTRL. Newton always gives the same result.
    solver : {"auto", "newton", "sgd", "ftrl"}, default="auto"
        Auto is Newton. scikit-learn's solver names mean auto, except that
        "liblinear" also penalises the intercept and goes one-versus-rest. "ftrl" makes one pass of FTRL-Proximal.
    max_iter : int, default=100
        The most Newton iterations (models of the Hessian, or working sets) or SGD epochs.
    multi_class : {"auto", "multinomial", "ovr"}, default="auto"
        With three or more classes, "ovr" fits one binary model for each.
    verbose : int, default=0
        If positive, show a progress bar with the objective and the gap.
    warm_start : bool, default=False
        Start from the last fit, whose columns, levels and classes are matched by name. The optimum is the same.
    n_jobs : int, optional
        The number of threads; by default, the cores that the process may use. The result does not depend on it.
    batch_size : int or None, default=1
        SGD's rows for each step. None, or as many as there are rows, is plain gradient descent.
    learning_rate : float or "auto", default="auto"
        "auto" gives each column its own decaying step. A number is a constant step on the mean objective, in X's units.
        For FTRL, a number is the α of McMahan and others, with their β at 1.
    penalty_factor : array-like or dict, optional
        A factor on each column's penalty; 0 frees it, and inf leaves it out. A dict goes by column or coefficient name.
    lower_bounds, upper_bounds : float, array-like or dict, optional
        Bounds on the coefficients: for all, for each column (as `penalty_factor`), or in the shape of `coef_`.
    standardize : bool, default=False
        Penalise the coefficients that standardised columns would have. `coef_` stays in X's units.
    handle_unknown : {"ignore", "error"}, default="ignore"
        At prediction, whether a level that `fit` did not see adds nothing to the margin, or raises an error.
    handle_missing : {"error", "indicator"}, default="error"
        With "indicator", a missing number counts as its column's mean, and each column that has any gets a coefficient
        for them, at the end of `coef_`. One in a column that had none in `fit` raises under `handle_unknown="error"`.
    hash_bits : int, optional
        Hash a table's columns and levels to 2 ** `hash_bits` coefficients, and keep no list of the levels.
    crosses : list of tuples of column names, optional
        With `hash_bits`, each tuple adds a feature for each combination of its columns' values.
    labels : {"class", "soft", "multilabel"}, default="class"
        What y holds. "soft": the probability of class 1, or a row of probabilities that sum to one. "multilabel": a
        dense or sparse matrix of 0 and 1, with a binary model for each column. `classes_` then counts from 0.
    penalty_groups : "columns", array-like or dict, optional
        Makes the L1 term a group lasso: the sum of each group's norm times the root of its size. "columns" groups each
        input column's coefficients; or give each column's group, as for `penalty_factor`. A group spans all classes.
        It needs an `l1_ratio` above 0.
    device : str, optional
        Where to fit, by PyTorch's name, such as "cuda". By default the fit runs where X lies.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_columns) or (n_classes, n_columns)
        A categorical column has one coefficient for each level.
    intercept_ : ndarray of shape (1,) or (n_classes,)
    classes_ : ndarray of shape (n_classes,)
    coef_names_ : ndarray of shape (n_columns,)
    column_importances_ : ndarray of shape (n_features_in_,)
        The size of each input column's coefficient, or the range of its levels', summed over the classes.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X was a table whose column names are strings.
    n_iter_ : ndarray of shape (1,), or (n_classes,) for one-versus-rest
    solver_ : {"newton", "sgd", "ftrl"}
    progressive_loss_ : float
        After online learning only: the mean loss of the rows, each taken before it was learnt.
    converged_ : bool
    gap_ : float
        A proven bound on (objective - optimum) / objective; NaN where none is proven.
    route_ : str
        The methods that ran, and their passes over X.
    history_ : dict of ndarray
        For each step: its "iteration", the "objective" after it, the "time" in seconds, and the estimated relative
        "gap" before it (NaN for SGD). One-versus-rest lists the classes' fits in turn.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fastlogit import LogisticRegression
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = LogisticRegression().fit(X, y)
    >>> model.converged_, round(model.score(X, y), 3)
    (True, 0.958)
    """

    def __init__(
        self,
        penalty: str | None = "auto",
        *,
        C: float | None = None,
        alpha: float | None = None,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 100,
        multi_class: str = "auto",
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        batch_size: int | None = 1,
        learning_rate: float | str = "auto",
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        standardize: bool = False,
        handle_unknown: str = "ignore",
        handle_missing: str = "error",
        hash_bits: int | None = None,
        crosses: Any = None,
        labels: str = "class",
        penalty_groups: Any = None,
        device: str | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.multi_class = multi_class
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.standardize = standardize
        self.handle_unknown = handle_unknown
        self.handle_missing = handle_missing
        self.hash_bits = hash_bits
        self.crosses = crosses
        self.labels = labels
        self.penalty_groups = penalty_groups
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, **params: Any) -> Self:
        """Fit the model. If this raises an error, the estimator stays as it was.

        Parameters
        ----------
        X : array, sparse matrix, table or Dask collection of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
            Labels of any one type; or a matrix, as `labels` says.
        sample_weight : array-like of shape (n_rows,), optional
            A weight of k counts as k copies of the row.
        offset : array-like of shape (n_rows,), or (n_rows, n_classes) for three or more classes, or labels, optional
            A known term of the margin. The model then needs one to predict, where 0 means none.
        **params
            With metadata routing, whatever the callbacks request.
        """
        self._check_parameters()
        with _threads.using(self.n_jobs), fit_task(self, X, y, sample_weight, params) as task:
            if self.solver == "ftrl":
                self._set_state(online.fit_in_one_pass(self._single_pass, Batch(X, y, sample_weight, offset)))
            else:
                data = read_data(
                    X,
                    y,
                    sample_weight,
                    offset,
                    allow_one_class=True,
                    allow_device=True,
                    reading=self._reading(),
                    labels=self.labels,
                )
                self._fit_data(data, task)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, offset: Any = None) -> Self:
        """Learn from one more batch by a pass of SGD, or of FTRL with `solver="ftrl"`.

        The model moves toward the optimum of all rows so far, those of an earlier `fit` included. A table's new
        levels get new coefficients. If this raises an error, the estimator stays as it was.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `fit`. A batch may be empty, or lack some classes.
        classes : array-like, optional
            Every label that y will ever hold. The first call needs it.

        Examples
        --------
        >>> import numpy as np
        >>> from fastlogit import LogisticRegression
        >>> rng, model = np.random.default_rng(0), LogisticRegression(random_state=0)
        >>> for _ in range(20):
        ...     X = rng.normal(size=(100, 2))
        ...     model = model.partial_fit(X, X[:, 0] > X[:, 1], classes=[False, True])
        >>> model.predict([[2, 0], [0, 2]]).tolist()
        [True, False]
        """
        self._check_parameters()
        self._check_stochastic("partial_fit")
        classes = self._continued_classes(classes)
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        learner = online.Learner(self, self._online_state() if self.__sklearn_is_fitted__() else None, classes)
        with _threads.using(self.n_jobs):
            learner.learn(Batch(X, y, sample_weight, offset))
        if learner.state is None:
            self.classes_ = classes  # nothing else is known yet
        else:
            learner.text.check(learner.state.schema)
            self._set_state(learner.state, is_continued=True)
        return self

    def fit_batches(self, batches: Any, classes: Any = None) -> Self:
        """Fit the model to data that comes in batches. If this raises an error, the estimator stays as it was.

        Parameters
        ----------
        batches : iterable, or a function that returns one
            It yields `(X, y)`, `(X, y, sample_weight)` or `(X, y, sample_weight, offset)`, each as in `fit`, and gives
            the optimum that `fit` would. A collection or a function must yield the same rows each time that it is read.
            An iterator is kept in a temporary file, unless `solver` is "sgd" or "ftrl", which make one pass over it.
        classes : array-like, optional
            Every label that y can hold; by default, those that occur.

        Examples
        --------
        >>> from sklearn.datasets import load_breast_cancer
        >>> from fastlogit import LogisticRegression
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> def batches():
        ...     for start in range(0, len(y), 100):
        ...         yield X[start : start + 100], y[start : start + 100]
        >>> round(LogisticRegression().fit_batches(batches).score(X, y), 3)
        0.958
        """
        self._check_parameters()
        check_classes_only(self.labels, "fit_batches")
        stream = Stream(batches, bool(self.verbose))
        with _threads.using(self.n_jobs), fit_task(self, None, None, None, {}) as task:
            if self.solver == "ftrl" or (self.solver == "sgd" and stream.is_one_shot):
                self._set_state(self._single_pass(classes).learn_stream(stream))
            else:
                listed = None if classes is None else as_classes(classes)
                self._fit_data(
                    read_batches(stream.parts(), listed, allow_one_class=True, reading=self._reading()), task
                )
        return self

    def _single_pass(self, classes: Any) -> online.Learner:
        if self.warm_start and self.__sklearn_is_fitted__():
            return online.Learner(self, self._online_state().copied(), self._continued_classes(classes))
        return online.Learner(self, None, None if classes is None else as_classes(classes))

    def _continued_classes(self, classes: Any) -> np.ndarray | None:
        """The classes so far, which `classes` must repeat if it is given."""
        known = getattr(self, "classes_", None)
        if classes is None:
            return known
        if type(known) is np.ndarray and _as_list(classes) == known.tolist():
            return known
        given = as_classes(classes)
        if known is not None and given.tolist() != np.asarray(known).tolist():
            raise ValueError(f"`classes={classes!r}` is not the same as on last call to partial_fit, was: {known!r}")
        return given

    def _online_state(self) -> State:
        """The model, for learning to change in place."""
        if self._is_multilabel:
            raise ValueError("The model was fitted with labels='multilabel', so it cannot go on learning classes.")
        if self._unsorted is not None and "coef_" not in vars(self):
            return replace(self._unsorted, intercept=coef_rows(self._unsorted.rows, self.intercept_)[1])
        schema = self._current_schema()
        is_shared = sys.getrefcount(vars(self)["coef_"]) > 2  # whoever has kept it must not see it change
        rows, intercept = self._coef_rows()
        rows = rows.copy() if is_shared or not (rows.flags.owndata and rows.flags.writeable) else rows
        memory = self._memory
        if memory is None or (memory.records and memory.records.shape != rows.shape):  # it was set by hand
            memory = Memory()
        return State(
            rows,
            intercept,
            np.asarray(self.classes_),
            schema,
            self._one_versus_rest,
            memory,
            has_offset=self._has_offset,
        )

    def _set_state(self, state: State, is_continued: bool = False) -> None:
        memory = state.memory
        if not (is_continued and state.schema is self._schema and "progressive_loss_" in vars(self)):
            self._describe(state.schema, state.one_versus_rest)
            self.converged_, self.history_ = False, Progress().history()
            self.n_iter_ = np.ones(len(state.classes) if state.one_versus_rest else 1, np.int32)
        self.intercept_, self.classes_, self._memory = state.intercept, state.classes, memory
        self.solver_, self.progressive_loss_, self._has_offset = memory.method, memory.mean_loss, state.has_offset
        self.route_ = f"{memory.method.upper()}: 1 pass"
        if state.vocabulary is None:
            self.coef_ = state.rows
        else:
            self._unsorted = state
            self.__dict__.pop("coef_", None)

    def _reading(self) -> Reading:
        return Reading(self.handle_missing, self.hash_bits, self.crosses, self.device)

    def _check_parameters(self) -> None:
        if not (given := _native.changed_values(self.__dict__, _DEFAULTS)):
            return
        check_parameters(type(self).__name__, given)
        self._check_solver(penalties.l1_share(self.penalty, self.l1_ratio))
        if self.hash_bits is None and self.crosses:
            raise ParameterError("crosses are hashed, so they need hash_bits. Discretizer crosses columns by name.")
        if self.hash_bits is not None and self.penalty_groups is not None:
            raise ParameterError("penalty_groups cannot be used with hash_bits, whose columns share coefficients.")
        if self.hash_bits is not None and self.handle_unknown == "error":
            raise ParameterError("handle_unknown='error' needs a list of the levels, which hash_bits does not keep.")

    def _strength_and_mix(self) -> tuple[float, float]:
        return penalties.strength(self.penalty, self.C, self.alpha), penalties.l1_share(self.penalty, self.l1_ratio)

    def _penalty(self, data: Data) -> Penalty:
        return self._penalty_shape(data).at(*self._strength_and_mix())

    def _fit_data(self, data: Data, task: Task | None) -> None:
        with NamingColumns(data.schema.given_names):
            if self.class_weight is not None:
                data = with_class_weight(data, self.class_weight, allow_one_class=True)
            penalty, start = self._penalty(data), None
            if self.warm_start and self.__sklearn_is_fitted__():
                start = warm_start(self._as_data(), data)  # which the solver drops if it is poor
            if data.has_one_class and penalty.has_free_intercept:
                ((solution, _),) = solve_path(data.design, penalty, np.ones(1), Progress)
                return self._set_fit(solution.coef, data)
            if data.schema.hashing is None or (used := self._used_columns(data)) is None:
                return self._fit_penalty(data, penalty, start, self.verbose, self._watched(task, data))
        narrow = Data(data.design.columns(used), data.classes, Schema(len(used)))
        start = None if start is None else start[np.append(used, -1)]
        with NamingColumns(lambda: used):
            self._fit_penalty(narrow, self._penalty(narrow), start, self.verbose, self._watched(task, narrow))
        rows, self.coef_ = self.coef_, np.zeros((len(self.coef_), data.schema.n_columns))
        self.coef_[:, used], kept = rows, (self.gap_, self.route_)
        self._describe(data.schema, self._one_versus_rest)
        self.gap_, self.route_ = kept

    def _watched(self, task: Task | None, data: Data) -> Solver | None:
        return None if task is None or self.solver == "sgd" else partial(task.solve, data)

    def _used_columns(self, data: Data) -> Indices | None:
        """Those of a hashed table, if most are empty. Their coefficients are 0, and the solver need not carry them."""
        by_column = self.penalty_factor, self.lower_bounds, self.upper_bounds
        if any(each is not None for each in by_column):
            return None
        used = np.flatnonzero(data.design.nonzero_weights())
        # Parts that are not in memory would be narrowed again on each pass.
        return used if 0 < len(used) < data.schema.n_columns / (2 if data.design.in_memory else 32) else None


_DEFAULTS = default_parameters(LogisticRegression)


def _as_list(classes: Any) -> list[Any] | None:
    if type(classes) is np.ndarray:
        return classes.tolist()
    return list(classes) if isinstance(classes, list | tuple | range) and all(map(np.isscalar, classes)) else None
