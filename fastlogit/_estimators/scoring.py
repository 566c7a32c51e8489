"""Scores of many models on the rows that a fold holds out."""

from __future__ import annotations

import inspect
import math
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing

from fastlogit import _native, _threads
from fastlogit._designs import prediction
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.prediction import Output
from fastlogit._device.arrays import Array, is_foreign
from fastlogit._device.design import ARRAYS_PER_MARGIN, Block, DeviceDesign
from fastlogit._estimators.estimator import Estimator
from fastlogit._estimators.logistic import LogisticRegression
from fastlogit._estimators.splits import RowDesign, weights_on
from fastlogit._frames.detect import is_frame, open_column, open_frame
from fastlogit._frames.frame import Frame
from fastlogit._inputs.batch import Batch
from fastlogit._inputs.data import Data
from fastlogit._inputs.schema import given_array
from fastlogit._inputs.targets import as_indicators, as_shares
from fastlogit._inputs.vectors import as_array
from fastlogit._types import Floats, Indices

BUILT_IN = ("accuracy", "neg_log_loss")
BLOCK_ELEMENTS = 1 << 18
LARGEST_LOSS = -math.log(np.finfo(float).eps)  # scikit-learn's log_loss clips probabilities there


def built_in_scores(name: str, design: RowDesign, rows: Indices, coefs: Floats, one_versus_rest: bool) -> Floats:
    """The weighted accuracy or negated log loss of each of a stack of coefficients, in one pass over the rows."""
    if isinstance(design, DeviceDesign):
        return _scores_on_device(name, design.rows(rows), coefs, one_versus_rest)
    n_models, _, n_margins = coefs.shape
    side_by_side = np.asarray(np.hstack(list(coefs)), order=design.matrix.order)
    row_size = design.n_entries // design.n_rows + n_models * n_margins

    def of_block(start: int, stop: int) -> Floats:
        part = design.rows(rows[start:stop])
        margins = prediction.predict(part.storage, side_by_side, Output.MARGINS).reshape(-1, n_models, n_margins)
        if part.offset is not None:
            margins += part.offset.T[:, None]
        weights = np.ones(part.n_rows) if part.weights is None else part.weights
        shares, is_binary = part.loss.shares(part.y)[:, None], n_margins == 1 or part.loss.is_multilabel
        values = row_scores(np, name, margins, shares, is_binary, one_versus_rest)
        return np.append(np.einsum("i,ij->j", weights, values), weights.sum())  # unlike BLAS, einsum keeps ties tied

    def on_one_thread(start: int, stop: int) -> Floats:
        with _threads.using(1):
            return of_block(start, stop)

    totals = _threads.sum_over_rows(on_one_thread, len(rows), -(-len(rows) // max(BLOCK_ELEMENTS // row_size, 256)))
    return totals[:-1] / totals[-1]


class HeldOut:
    """The mean log loss on some rows, by the logit or the softmax."""

    def __init__(self, design: RowDesign, rows: Indices) -> None:
        self.design, self.rows, weights = design, rows, weights_on(design, rows)
        self.weight, self.kernel = weights.sum(), None
        if isinstance(design, LocalDesign):
            self.kernel = _native.HeldOutLoss(design.matrix, design.n_margins, design.y, weights, design.offset)

    def losses(self, coefs: list[Floats]) -> Floats:
        if not self.weight:
            return np.full(len(coefs), np.nan)
        if self.kernel is None:
            return -built_in_scores("neg_log_loss", self.design, self.rows, np.array(coefs), False)
        return self.kernel.totals(coefs) / self.weight


def _scores_on_device(name: str, part: DeviceDesign, coefs: Floats, one_versus_rest: bool) -> Floats:
    (n_models, _, n_margins), xp, linear = coefs.shape, part.device.xp, part.linear(np.hstack(list(coefs)))

    def of_block(block: Block) -> list[Array]:
        margins = xp.reshape(linear(block.X), (-1, n_models, n_margins))
        margins = margins if block.offset is None else margins + block.offset[:, None, :]
        shares, is_binary = part.shares(block)[:, None, :], n_margins == 1 or part.loss.is_multilabel
        return [xp.sum(block.weights * row_scores(xp, name, margins, shares, is_binary, one_versus_rest), axis=0)]

    (totals,) = part.reduce(of_block, ARRAYS_PER_MARGIN * n_models * n_margins)
    return part.device.get(totals) / (part.n_rows if part.weights is None else part.weights.sum())


def row_scores(xp: Any, name: str, margins: Array, shares: Array, is_binary: bool, one_versus_rest: bool) -> Array:
    """For rows x models x margins. `is_binary` tells whether each margin has an outcome of its own."""
    if name == "accuracy" and is_binary:
        return xp.prod(xp.where(margins > 0, shares, 1 - shares), axis=2)
    if name == "accuracy":
        return xp.take_along_axis(shares, xp.argmax(margins, axis=2, keepdims=True), axis=2)[..., 0]
    if is_binary:
        sizes = xp.clip(abs(margins), None, LARGEST_LOSS)
        return -xp.mean(xp.log1p(xp.exp(-sizes)) + sizes * xp.where(margins > 0, 1 - shares, shares), axis=2)
    if one_versus_rest:
        margins = -xp.logaddexp(xp.zeros_like(margins), -margins)
    margins = margins - xp.max(margins, axis=2, keepdims=True)
    losses = xp.log(xp.sum(xp.exp(margins), axis=2, keepdims=True)) - margins
    return -xp.sum(shares * xp.clip(losses, None, LARGEST_LOSS), axis=2)


def neg_log_loss(model: Estimator, X: Any, y: Any, weights: Floats | None) -> float:
    """The built-in score of a fitted model, for soft labels or several."""
    margins = as_array("margins", model.decision_function(X))
    margins = margins.reshape(len(margins), 1, -1)
    has_labels = model.labels == "soft" and margins.shape[2] > 1 and np.ndim(y) == 1
    if has_labels:
        shares = np.eye(margins.shape[2])[Batch(X, y).class_numbers(model.classes_).astype(np.intp)]
    else:
        shares = (as_indicators if model._is_multilabel else as_shares)(y, len(margins)).reshape(len(margins), -1)
    if shares.shape[1] != margins.shape[2]:
        raise ValueError(f"y has shape {np.shape(y)}, but the model has {len(model.classes_)} classes or labels.")
    is_binary = margins.shape[2] == 1 or model._is_multilabel
    scores = row_scores(np, "neg_log_loss", margins, shares[:, None], is_binary, model._one_versus_rest)
    return float(np.average(scores[:, 0], weights=weights))


def knowing_classes(scorer: Any, classes: np.ndarray) -> Any:
    """Tell a scikit-learn scorer which of two classes is positive, and which classes the probabilities are of."""
    if not hasattr(scorer, "_score_func"):
        return scorer
    accepted = inspect.signature(scorer._score_func).parameters
    known = {"pos_label": classes[1]} if len(classes) == 2 else {}
    if scorer._response_method != "predict":  # a metric of predicted labels would average in the absent classes
        known["labels"] = classes
    scorer = copy(scorer)
    scorer._kwargs = {name: value for name, value in known.items() if name in accepted} | scorer._kwargs
    return scorer


def takes_weights(scorer: Any) -> bool:
    accepted = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters
    return "sample_weight" in accepted or any(each.kind is each.VAR_KEYWORD for each in accepted.values())


def plain_columns(arguments: dict[str, Any]) -> dict[str, Any]:
    """A splitter's or scorer's arguments, with arrays for the columns that scikit-learn would misread or refuse."""
    return {name: as_array(name, value) if _is_extension_column(value) else value for name, value in arguments.items()}


def _is_extension_column(value: Any) -> bool:
    return not isinstance(getattr(value, "dtype", None), np.dtype) and open_column(value) is not None


class _Scored(LogisticRegression):
    """Scorers know nothing of offsets or devices, so this model brings the offset of their rows, and gives NumPy."""

    _offset: Any

    def _predict(self, X: Any, offset: Any, output: Output) -> Any:
        return as_array("y", super()._predict(X, self._offset if offset is None else offset, output))


def model_to_score(coef: Floats, like: Estimator, X: Any, offset: Any, **parameters: Any) -> LogisticRegression:
    """A plain model with the classes and columns of `like`."""
    model = (_Scored if offset is not None or is_foreign(X) else LogisticRegression)(labels=like.labels, **parameters)
    model._set_model(coef, like.classes_, like._current_schema(), like._one_versus_rest)
    if isinstance(model, _Scored):
        model._offset, model._is_plain = offset, False
    return model


@dataclass(frozen=True)
class FoldScorer:
    """Scores a fold's models. `scorer` is one of `BUILT_IN`, or a callable that gets `arguments` for its rows."""

    X: Any
    data: Data
    scorer: Any
    arguments: dict[str, Any]
    one_versus_rest: bool
    labels: str

    def scores(self, rows: Indices, coefs: Floats, alphas: Floats, l1_ratio: float) -> Floats:
        design, classes = self.data.design, self.data.classes
        assert isinstance(design, RowDesign)
        if not len(rows) or (design.weights is not None and not design.weights[rows].any()):
            return np.full(len(coefs), np.nan)
        if isinstance(self.scorer, str):
            return built_in_scores(self.scorer, design, rows, coefs, self.one_versus_rest)
        if is_frame(self.X):
            X = _table_rows(open_frame(self.X), rows)
        elif isinstance(design, DeviceDesign):
            X = design.storage.rows(rows).read(slice(0, len(rows)), design.storage.array.dtype)
        else:
            X = given_array(design.storage.rows(rows))
        # Labels held as objects become numbers or strings, the only kinds that scikit-learn's metrics know.
        classes = np.array(classes.tolist()) if classes.dtype == object else classes
        y = classes[design.y[rows].astype(np.intp)] if self.labels == "class" else design.y[rows]
        scorer = self.scorer if design.loss.is_multilabel else knowing_classes(self.scorer, classes)
        offset = None if design.offset is None else design.offset[:, rows].T
        arguments = {name: _of_rows(value, rows, design.n_rows) for name, value in self.arguments.items()}
        like = LogisticRegression(labels=self.labels)
        like._set_model(coefs[0], classes, self.data.schema, self.one_versus_rest)
        models = (
            model_to_score(coef, like, X, offset, alpha=alpha, l1_ratio=l1_ratio)
            for coef, alpha in zip(coefs, alphas.tolist(), strict=True)
        )
        return np.array([float(scorer(model, X, y, **arguments)) for model in models])

    def losses(self, rows: Indices, coefs: Floats) -> Floats:
        """The mean log loss of each model on some rows that have weight."""
        assert isinstance(self.data.design, RowDesign)
        return -built_in_scores("neg_log_loss", self.data.design, rows, coefs, self.one_versus_rest)


def _table_rows(frame: Frame, rows: Indices) -> Any:
    return frame.take(frame.native, rows)


def _of_rows(value: Any, rows: Indices, n_rows: int) -> Any:
    has_rows = not isinstance(value, str | dict) and np.shape(value)[:1] == (n_rows,)
    return _safe_indexing(value, rows) if has_rows else value
