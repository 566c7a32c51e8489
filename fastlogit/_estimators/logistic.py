"""The main estimator."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from fastlogit import _threads
from fastlogit._designs.stream import StreamParts
from fastlogit._errors import NamingColumns, ParameterError
from fastlogit._estimators import online, penalties
from fastlogit._estimators.base import Estimator
from fastlogit._estimators.parameters import check_parameters, given_alpha
from fastlogit._inputs import vectors
from fastlogit._inputs.batch import Batch, as_classes
from fastlogit._inputs.data import Data, read_batches, read_data, with_class_weight
from fastlogit._inputs.stream import Stream
from fastlogit._inputs.suspicions import warn_of
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers.paths.path import solve_path
from fastlogit._solvers.progress import Progress
from fastlogit._types import Floats


class LogisticRegression(Estimator):
    """Binary and multinomial logistic regression, with scikit-learn's interface.

    It minimises, with a free intercept::

        sum(weight * loss) + alpha * ((1 - l1_ratio) / 2 * |w|² + l1_ratio * |w|₁)

    Columns need no scaling. X may be an array, a sparse matrix, a pandas, polars or Arrow table with categorical
    columns, or a Dask array or data frame.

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
        objective's relative change is under `tol`; with 0 it runs `max_iter` epochs.
    fit_intercept : bool, default=True
        Whether the margin has a constant term.
    intercept_scaling : float, default=1.0
        With `solver="liblinear"`, the intercept is penalised as the coefficient of a column of this value.
    class_weight : dict or "balanced", optional
        Factors on each class's sample weights. "balanced" gives all classes the same total weight.
    random_state : int or RandomState, optional
        Seeds SGD's shuffling. Newton always gives the same result.
    solver : {"auto", "newton", "sgd"}, default="auto"
        Auto takes Newton whenever the data can be read again. scikit-learn's solver names mean auto, except that
        "liblinear" also penalises the intercept and goes one-versus-rest.
    max_iter : int, default=100
        The most Newton iterations (models of the Hessian, or working sets) or SGD epochs.
    multi_class : {"auto", "multinomial", "ovr"}, default="auto"
        With three or more classes, "ovr" fits one binary model for each.
    verbose : int, default=0
        If positive, show a progress bar with the objective and the gap.
    warm_start : bool, default=False
        Start from the last fit. The optimum is the same.
    n_jobs : int, optional
        The number of threads; by default, the cores that the process may use. The result does not depend on it.
    batch_size : int or None, default=1
        SGD's rows for each step. None, or as many as there are rows, is plain gradient descent.
    learning_rate : float or "auto", default="auto"
        "auto" gives each column its own decaying step. A number is a constant step on the mean objective, in X's units.
    penalty_factor : array-like or dict, optional
        A factor on each column's penalty; 0 leaves it free. A dict goes by column or coefficient name.
    lower_bounds, upper_bounds : float, array-like or dict, optional
        Bounds on the coefficients: for all, for each column (as `penalty_factor`), or in the shape of `coef_`.
    standardize : bool, default=False
        Penalise the coefficients that standardised columns would have. `coef_` stays in X's units.
    handle_unknown : {"ignore", "error"}, default="ignore"
        At prediction, whether a level that `fit` did not see adds nothing to the margin, or raises an error.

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
    solver_ : {"newton", "sgd"}
    converged_ : bool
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

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the model. If this raises an error, the estimator stays as it was.

        Parameters
        ----------
        X : array, sparse matrix, table or Dask collection of shape (n_rows, n_features)
        y : array-like of shape (n_rows,)
            Labels of any one type.
        sample_weight : array-like of shape (n_rows,), optional
            A weight of k counts as k copies of the row.
        offset : array-like of shape (n_rows,), or (n_rows, n_classes) for three or more classes, optional
            A known term of the margin. Pass it again when predicting.
        """
        self._check_parameters()
        with _threads.using(self.n_jobs):
            self._fit_data(read_data(X, y, sample_weight, offset, allow_one_class=True))
        self._has_offset = offset is not None
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, offset: Any = None) -> Self:
        """Learn from one more batch by a pass of SGD, whatever `solver` is.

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
        classes = self._continued_classes(classes)
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        learner = online.Learner(self, online.State.of(self) if self.__sklearn_is_fitted__() else None, classes)
        with _threads.using(self.n_jobs):
            learner.learn(Batch(X, y, sample_weight, offset))
        warn_of(learner.suspicions)
        if learner.state is None:
            self.classes_ = classes  # nothing else is known yet
        else:
            self._set_state(learner.state)
            self._has_offset = offset is not None
        return self

    def fit_batches(self, batches: Any, classes: Any = None) -> Self:
        """Fit the model to data that comes in batches. If this raises an error, the estimator stays as it was.

        Parameters
        ----------
        batches : iterable, or a function that returns one
            It yields `(X, y)` or `(X, y, sample_weight)`, each as in `fit`. A collection or a function is read several
            times, must yield the same rows each time, and gives the optimum that `fit` would. An iterator can be read
            only once, and gives one pass of SGD.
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
        stream = Stream(batches, bool(self.verbose))
        with _threads.using(self.n_jobs):
            if stream.is_one_shot:
                self._set_state(self._learn_once(stream, classes))
            else:
                listed = None if classes is None else as_classes(classes)
                self._fit_data(read_batches(StreamParts(stream), listed, allow_one_class=True))
        self._has_offset = False
        return self

    def _learn_once(self, stream: Stream, classes: Any) -> online.State:
        if self.solver == "newton":
            raise ParameterError(
                "solver='newton' reads the data several times, but batches is an iterator, which can be read once. "
                "Give a function that returns a new iterator."
            )
        if self.warm_start and self.__sklearn_is_fitted__():
            learner = online.Learner(self, online.State.of(self), self._continued_classes(classes))
        else:
            learner = online.Learner(self, None, None if classes is None else as_classes(classes))
        StreamParts(stream).total(learner.learn, lambda *_: None)
        warn_of(learner.suspicions)
        if (state := learner.state) is None:
            raise ValueError("Found 0 sample(s) while a minimum of 1 is required: no batch has a row with weight.")
        vectors.check_classes(state.classes, 0)
        if self.class_weight is not None:  # only now can it be checked against all the classes
            vectors.class_factors(self.class_weight, state.classes, np.ones(len(state.classes)))
        return state

    def _continued_classes(self, classes: Any) -> np.ndarray | None:
        """The classes so far, which `classes` must repeat if it is given."""
        known = getattr(self, "classes_", None)
        if classes is None:
            return known
        given = as_classes(classes)
        if known is not None and given.tolist() != np.asarray(known).tolist():
            raise ValueError(f"`classes={classes!r}` is not the same as on last call to partial_fit, was: {known!r}")
        return given

    def _set_state(self, state: online.State) -> None:
        self._set_model(state.coef, state.classes, state.schema, state.one_versus_rest)
        self.solver_, self.converged_, self.history_ = "sgd", False, Progress().history()
        self.n_iter_ = np.ones(len(state.classes) if state.one_versus_rest else 1, np.int32)
        self._memory = state.memory

    def _check_parameters(self) -> None:
        check_parameters(type(self).__name__, vars(self))

    def _penalty(self, data: Data) -> Penalty:
        alpha = penalties.strength(self.penalty, self.C, given_alpha(self.alpha))
        return self._penalty_shape(data).at(alpha, penalties.l1_share(self.penalty, self.l1_ratio))

    def _fit_data(self, data: Data) -> None:
        with NamingColumns(data.schema.given_names):
            data = with_class_weight(data, self.class_weight, allow_one_class=True)
            penalty = self._penalty(data)
            if penalty.has_free_intercept and data.has_one_class:
                ((solution, _),) = solve_path(data.design, penalty, np.ones(1), Progress)
                self._set_without_solving(solution.coef, data)
            else:
                self._fit_penalty(data, penalty, self._warm_coef(data))

    def _warm_coef(self, data: Data) -> Floats | None:
        """The last coefficients, if they have the right shape. The solver drops them if they are a poor start."""
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        coef = self._stacked_coef()
        fits = coef.shape == (data.design.n_columns + 1, data.design.n_margins) and np.isfinite(coef).all()
        return coef if fits else None
