"""The scorecard estimator."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fastlogit import _threads
from fastlogit._discretizer import Discretizer, find_columns, open_table, read_events, read_weights
from fastlogit._errors import ParameterError
from fastlogit._estimators.accuracy import count_right, share_right
from fastlogit._estimators.estimator import Estimator
from fastlogit._estimators.logistic import LogisticRegression
from fastlogit._estimators.parameters import check_parameters
from fastlogit._export import as_onnx, as_sql
from fastlogit._export.formula import Formula, formula_of
from fastlogit._frames import Encoding
from fastlogit._frames.array_frame import ArrayFrame, BinnedArray
from fastlogit._frames.bins import UNSEEN_LABEL, Bins, level_codes
from fastlogit._frames.column import Column, learn_levels
from fastlogit._frames.evidence import Characteristic, weights_of_evidence
from fastlogit._frames.frame import Coded, Frame, Kind
from fastlogit._frames.learning import class_totals
from fastlogit._frames.levels import label_levels
from fastlogit._frames.plan import Plan
from fastlogit._frames.text import check_text
from fastlogit._inputs.batch import Batch
from fastlogit._inputs.pairing import check_row_order
from fastlogit._inputs.schema import Schema
from fastlogit._model import FittedModel
from fastlogit._saving import pickles
from fastlogit._scorecard.table import CardTable
from fastlogit._types import Floats, Mask


class _MethodAndParameter:
    """A method whose name is also a parameter's. Assigning sets the parameter, which `get_params` reads."""

    def __init__(self, method: Callable[..., Floats]) -> None:
        self.method = method

    def __get__(self, instance: Any, owner: type | None = None) -> Callable[..., Floats]:
        return self.method.__get__(instance, owner)

    def __set__(self, instance: Any, value: float) -> None:
        vars(instance)[self.method.__name__] = value


class Scorecard(ClassifierMixin, BaseEstimator):
    """A classifier of two classes that gives points for each column's bin. More points make the event less likely.

    It bins each column, replaces each bin by its weight of evidence, and fits a logistic regression whose bounds keep
    any column from counting against its own evidence.

    Parameters
    ----------
    discretizer : Discretizer, optional
        By default ``Discretizer(strategy="optimal", monotone="auto")``. It must bin every numeric column.
    estimator : LogisticRegression or LogisticRegressionCV, optional
        By default ``LogisticRegression()``. The card sets its `upper_bounds`.
    points : float, default=600
        The score at `odds`. Read it with `get_params`, as ``card.points`` is the method.
    odds : float, default=50
        To one against the event.
    double_every : float, default=20
        The points for each doubling of those odds.
    event : label, optional
        The label that loses points. It is needed unless the labels are 0 and 1, -1 and 1, or booleans.

    Attributes
    ----------
    discretizer_ : Discretizer
    estimator_ : LogisticRegression or LogisticRegressionCV
        Fitted on the weights of evidence against `classes_[1]`, so no coefficient is positive.
    classes_ : ndarray of shape (2,)
    event_ : label
    information_values_ : dict of str to float
        For each column.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X was a table whose column names are strings.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fastlogit import Scorecard
    >>> X, benign = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> card = Scorecard().fit(X[["worst radius", "worst texture"]], benign == 0)
    >>> card.reasons(X[["worst radius", "worst texture"]][:1], top=1).tolist()
    [['worst radius']]
    """

    def __init__(
        self,
        discretizer: Discretizer | None = None,
        estimator: Estimator | None = None,
        points: float = 600,
        odds: float = 50,
        double_every: float = 20,
        event: Any = None,
    ) -> None:
        self.discretizer = discretizer
        self.estimator = estimator
        self.points = points
        self.odds = odds
        self.double_every = double_every
        self.event = event

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn the bins and their points. If this raises an error, the card stays as it was.

        Parameters
        ----------
        X : table or array-like of shape (n_rows, n_features)
            A pandas, polars or Arrow table, or a dense array of numbers. Any value may be missing.
        y : array-like of shape (n_rows,)
            Labels of two classes.
        sample_weight : array-like of shape (n_rows,), optional
            A weight of k counts as k copies of the row.
        """
        self._check_parameters()
        discretizer = (
            Discretizer(strategy="optimal", monotone="auto") if self.discretizer is None else clone(self.discretizer)
        )
        estimator = LogisticRegression() if self.estimator is None else clone(self.estimator)
        frame = open_table(X, self)
        weights = read_weights(sample_weight, frame.n_rows)
        classes, events = read_events(y, weights, frame.n_rows)
        check_row_order({"X": X, "y": y, "sample_weight": sample_weight})
        is_second = _event_position(self.event, classes) == 1
        check_parameters(type(estimator).__name__, {"n_jobs": estimator.n_jobs})
        with _threads.using(estimator.n_jobs):
            plan = discretizer.fit(X, events if is_second else 1 - events, weights)._plan

        rows = None if weights is None else weights > 0
        row_weight = 1.0 if weights is None else min(1.0, float(weights[rows].mean()))
        characteristics, evidence = [], {}
        for at, (name, coded) in enumerate(
            zip(plan.output_names(), plan.apply(frame, range(len(plan.names))), strict=True)
        ):
            column, codes = _learn_bins(plan, frame, at, coded, rows)
            totals = class_totals(codes, len(column.levels or ()) + 1, events, weights)
            n_intervals = len(bins.edges) + 1 if isinstance(bins := plan.bins.get(at), Bins) else 0
            characteristics.append(Characteristic(column, totals, weights_of_evidence(totals, n_intervals, row_weight)))
            evidence[name] = characteristics[-1].evidence[codes]
        estimator.set_params(upper_bounds=0.0)
        estimator.fit(BinnedArray(evidence, frame.n_rows), classes[events.astype(np.intp)], sample_weight=weights)
        factor = float(self.double_every) / math.log(2)
        at_even_odds = float(vars(self)["points"]) - factor * math.log(self.odds)
        return self._adopt(discretizer, estimator, characteristics, (at_even_odds, factor if is_second else -factor))

    @property
    def event_(self) -> Any:
        """The label that loses points."""
        return self.classes_[int(self._scale[1] > 0)]

    def decision_function(self, X: Any) -> Floats:
        """The log odds of `classes_[1]`."""
        return self._predict("decision_function", X)

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`, in an array of shape (n_rows, 2)."""
        return self._predict("predict_proba", X)

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        return self._predict("predict_log_proba", X)

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class of each row."""
        return self._predict("predict", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows, or of their weight, whose label `predict` gets right."""
        batch = Batch(X, y, sample_weight)
        return share_right(count_right(self.predict(X), batch, self.classes_))

    @_MethodAndParameter
    def points(self, X: Any) -> Floats:
        """Each row's score: the sum of its bins' points in `table`, not rounded."""
        return np.sum([points[codes] for codes, points in zip(self._codes(X), self._bin_points(), strict=True)], axis=0)

    def reasons(self, X: Any, top: int = 4) -> NDArray[np.object_]:
        """The columns in which each row falls furthest short of the best bin's points, the costliest first.

        Parameters
        ----------
        X : table or array-like of shape (n_rows, n_features)
        top : int, default=4

        Returns
        -------
        ndarray of shape (n_rows, min(top, n_columns))
            Names of columns, and None once no other column costs the row anything.
        """
        if not (isinstance(top, Integral) and top >= 1):
            raise ValueError(f"top must be a positive integer, got {top!r:.80}.")
        bins = zip(self._codes(X), self._bin_points(), strict=True)
        costs = np.column_stack([(points.max() - points)[codes] for codes, points in bins])
        order = np.argsort(-costs, axis=1, kind="stable")[:, :top]
        names = np.array([*self._plan.output_names(), None], object)
        return names[np.where(np.take_along_axis(costs, order, axis=1) > 0, order, -1)]

    def table(self) -> CardTable:
        """A row for each bin. It prints as text and as HTML, and `to_frame` gives it to pandas.

        Returns
        -------
        table
            With the arrays `column`, `bin`, `count`, `events`, `rate`, `weight_of_evidence`, `information_value` and
            `points`. Counts are sums of weights, and an event is a row of `event_`.
        """
        plan, parts, (at_even_odds, factor) = self._plan, [], self._scale
        for at, (name, each, points) in enumerate(
            zip(plan.output_names(), self._characteristics, self._bin_points(), strict=True)
        ):
            labels = label_levels(each.column.levels or ()) + [UNSEEN_LABEL] * (at not in plan.bins)
            counts, events = each.totals.sum(axis=1), each.totals[:, int(factor > 0)]
            part = {
                "column": np.full(len(labels), name, object),
                "bin": np.array(labels, object),
                "count": counts,
                "events": events,
                "rate": np.divide(events, counts, out=np.full(len(counts), np.nan), where=counts > 0),
                "weight_of_evidence": each.evidence if factor > 0 else 0 - each.evidence,
                "information_value": each.information,
                "points": points,
            }
            parts.append({heading: values[: len(labels)] for heading, values in part.items()})
        title = f"Points = {at_even_odds:.2f} + {abs(factor):.2f} × log(odds against {self.event_})"
        return CardTable({heading: np.concatenate([part[heading] for part in parts]) for heading in parts[0]}, [title])

    def to_sql(self, dialect: str = "sqlite") -> str:
        """`points` as one SQL expression over the input columns.

        Parameters
        ----------
        dialect : str, default="sqlite"
            "sqlite", "duckdb", "postgres", "spark", or another that sqlglot writes.
        """
        return str(as_sql(self._formula(), dialect))

    def to_onnx(self) -> Any:
        """`predict_proba` as an `onnx.ModelProto`, with inputs and an output as for `LogisticRegression`."""
        return as_onnx(self._formula())

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | {"points": vars(self)["points"]}

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_class = False
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_characteristics" in state:
            state[pickles.FIT] = list(map(Characteristic.to_state, state.pop("_characteristics")))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = pickles.completed(type(self), state)
        if pickles.FIT in state:
            state["_characteristics"] = list(map(Characteristic.from_state, state.pop(pickles.FIT)))
        super().__setstate__(state)

    def _check_parameters(self) -> None:
        if not isinstance(self.discretizer, Discretizer | None):
            raise ParameterError(f"discretizer must be a fastlogit Discretizer, got {self.discretizer!r:.80}.")
        if not isinstance(self.estimator, Estimator | None):
            raise ParameterError(
                f"estimator must be fastlogit's LogisticRegression or LogisticRegressionCV, got {self.estimator!r:.80}."
            )
        if self.estimator is not None and self.estimator.upper_bounds is not None:
            raise ParameterError("estimator must leave upper_bounds unset, as the card keeps coefficients at most 0.")
        if getattr(self.estimator, "hash_bits", None) is not None:
            raise ParameterError("estimator must leave hash_bits unset, as each column of a card has one coefficient.")
        if getattr(self.estimator, "labels", "class") != "class":
            raise ParameterError("estimator must leave labels at 'class', as a card counts the rows of two classes.")
        for name, low in {"points": -math.inf, "odds": 0, "double_every": 0}.items():
            if not (isinstance(value := vars(self)[name], Real) and low < float(value) < math.inf):
                raise ParameterError(f"{name} must be a finite{' positive' * (low == 0)} number, got {value!r:.80}.")

    def _adopt(
        self,
        discretizer: Discretizer,
        estimator: Estimator,
        characteristics: list[Characteristic],
        scale: tuple[float, float],
    ) -> Self:
        """`scale` has the points at even odds, and for each unit of log odds against `classes_[1]`."""
        self.discretizer_, self.estimator_, self.classes_ = discretizer, estimator, estimator.classes_
        self._characteristics, self._scale = characteristics, scale
        named = zip(self._plan.output_names(), characteristics, strict=True)
        self.information_values_ = {name: float(each.information.sum()) for name, each in named}
        self.n_features_in_ = discretizer.n_features_in_
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(discretizer, "feature_names_in_"):
            self.feature_names_in_ = discretizer.feature_names_in_
        return self

    @property
    def _plan(self) -> Plan:
        check_is_fitted(self)
        return self.discretizer_._plan

    def _codes(self, X: Any) -> list[NDArray[np.int32]]:
        """Each row's bin in each column, where NO_ENTRY picks a characteristic's last row."""
        frame = open_table(X, self, plan := self._plan)
        positions, names = find_columns(plan, frame, self), plan.output_names()
        return [
            level_codes(names[at], coded or frame.coded(positions[at]), self._characteristics[at].column)
            for at, coded in enumerate(plan.apply(frame, positions))
        ]

    def _predict(self, method: str, X: Any) -> Any:
        bins = zip(self._codes(X), self._characteristics, strict=True)
        evidence = [each.evidence[codes] for codes, each in bins]
        table = BinnedArray(dict(zip(self._plan.output_names(), evidence, strict=True)), len(evidence[0]))
        return getattr(self.estimator_, method)(table)

    def _terms(self) -> list[Floats]:
        """What each bin adds to the log odds."""
        [coef], _ = self.estimator_._coef_rows()
        return [slope * each.evidence for slope, each in zip(coef, self._characteristics, strict=True)]

    def _neutral_points(self) -> float:
        """Those of a bin without evidence: an equal share of the intercept's."""
        at_even_odds, factor = self._scale
        return (at_even_odds - factor * float(self.estimator_._coef_rows()[1][0])) / len(self._characteristics)

    def _bin_points(self) -> list[Floats]:
        neutral = self._neutral_points()
        return [neutral - self._scale[1] * term for term in self._terms()]

    def _formula(self) -> Formula:
        """That of a model with a coefficient for each bin."""
        plan, coef = self._plan, np.concatenate([term[:-1] for term in self._terms()])
        encoding = Encoding(tuple(plan.output_names()), tuple(each.column for each in self._characteristics))
        attributes = {"coef_": coef, "intercept_": self.estimator_.intercept_, "classes_": self.classes_}
        formula = formula_of(FittedModel(Schema(len(coef), encoding), attributes=attributes), plan)
        return replace(formula, scale=(self._neutral_points(), self._scale[1]))


def _event_position(event: Any, classes: np.ndarray) -> int:
    labels = classes.tolist()
    if event is None:
        if labels not in ([0, 1], [-1, 1]):
            raise ParameterError(
                f"The labels {labels!r:.160} do not tell which outcome loses points. Name it, as in "
                f"Scorecard(event={labels[0]!r:.80})."
            )
        return 1
    if np.ndim(event) or not (found := [at for at, label in enumerate(labels) if label == event]):
        raise ParameterError(f"event must be one of y's labels, {labels!r:.160}. Got {event!r:.80}.")
    return found[0]


def _learn_bins(
    plan: Plan, frame: Frame, at: int, coded: Coded | None, rows: Mask | None
) -> tuple[Column, NDArray[np.integer]]:
    """The bins of the Discretizer's column `at`, and each row's. Where it has made none, each level is one."""
    if at in plan.bins and coded is not None:
        return Column(tuple(coded.values)), coded.codes
    codes = np.empty(frame.n_rows, np.int32)
    if coded is not None:
        return learn_levels(ArrayFrame(BinnedArray({"": coded}, frame.n_rows)), 0, codes, rows), codes
    if frame.kind(at) is Kind.OTHER:
        raise frame.unsupported(at)
    if frame.kind(at) is Kind.NUMBER:
        raise ValueError(f"Column {frame.names[at]!r} needs bins to be on a card: list it in n_bins or edges.")
    levels: Sequence[Any] = learn_levels(frame, at, codes, rows).levels or ()
    check_text(frame, at, levels)
    return Column(tuple(dict.fromkeys([*levels, None]))), codes
