"""`save` and `load`: between users' estimators and pipelines, and the plain data that a file holds."""

from __future__ import annotations

import math
import os
from functools import partial
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from fastlogit import _saving
from fastlogit._discretizer import Discretizer
from fastlogit._estimators.by_key import ModelsByKey
from fastlogit._estimators.cross_validated import LogisticRegressionCV
from fastlogit._estimators.logistic import LogisticRegression
from fastlogit._frames.evidence import Characteristic
from fastlogit._saving import by_key, models
from fastlogit._saving import discretizer as bins
from fastlogit._saving.code_parameters import parameter_from_json, parameter_to_json
from fastlogit._saving.container import MOST_TEXT_BYTES, Reader, Writer, check_known, check_size, newer
from fastlogit._saving.pickles import default_parameters, renamed
from fastlogit._scorecard import Scorecard

_ESTIMATORS: dict[str, Any] = {"LogisticRegression": LogisticRegression, "LogisticRegressionCV": LogisticRegressionCV}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file that `load` opens, in this and every later release.

    The file appears whole or not at all: if this raises an error, an older file at `path` is as it was.

    Parameters
    ----------
    model : LogisticRegression, LogisticRegressionCV, Scorecard, Discretizer, a Pipeline of these, or ModelsByKey
        It must be fitted.
    path : str or path-like
        Exactly this path is written; no suffix is added.

    Raises
    ------
    TypeError
        If a step, label or parameter is of a type that only pickle could save.
    PermissionError
        If the file at `path` is read-only.

    Examples
    --------
    >>> import tempfile
    >>> import fastlogit
    >>> model = fastlogit.LogisticRegression().fit([[0.0], [1.0]], ["no", "yes"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fastlogit.save(model, f"{folder}/churn.fastlogit")
    ...     fastlogit.load(f"{folder}/churn.fastlogit").predict([[2.0]]).tolist()
    ['yes']
    """
    _saving.write(path, partial(_to_json, model), _from_json)


def load(path: str | os.PathLike[str]) -> Any:
    """Read what `save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    LogisticRegression, LogisticRegressionCV, Scorecard, Discretizer, Pipeline or ModelsByKey
        With the same parameters, attributes and predictions as the one saved.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, not a fastlogit model, from a newer release, or past a size limit.

    Examples
    --------
    >>> import tempfile
    >>> import fastlogit
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fastlogit.LogisticRegression(C=3).fit([[0.0], [1.0]], [0, 1]).save(f"{folder}/model")
    ...     fastlogit.load(f"{folder}/model")
    LogisticRegression(C=3)
    """
    return _saving.read(path, _from_json)


def _to_json(model: Any, writer: Writer) -> dict[str, Any]:
    if type(model) is Pipeline:
        steps = [[name, step if _is_skipped(step) else _to_json(step, writer)] for name, step in model.steps]
        # Not `memory`: a refit would unpickle from whatever folder the file named.
        return {"kind": "Pipeline", "steps": steps, "parameters": {"verbose": bool(model.verbose)}}
    if type(model) is not ModelsByKey:
        _saving.check_savable(model)
    if type(model) is Discretizer:
        output = getattr(model, "_sklearn_output_config", {}).get("transform")
        state = discretizer_to_state(model)
        # A release refuses a field that it does not know here, but not within the state.
        flags = dict.fromkeys(sorted(state.keys() & bins.LATER_FIELDS), True)
        return {"kind": "Discretizer", "state": state, "output": output} | flags
    if type(model) is Scorecard:
        return _card_to_json(model, writer)
    return model._to_json(writer)


def _from_json(item: dict[str, Any], reader: Reader) -> Any:
    kind = item["kind"]
    if kind in _ESTIMATORS:
        estimator, model = _ESTIMATORS[kind], models.model_from_json(item, reader)
        check_known("parameter", model.parameters, default_parameters(estimator))
        if taken := [name for name in model.attributes if hasattr(estimator, name)]:
            raise ValueError(f"{taken[0]!r} is not a fitted attribute")
        return estimator(**renamed(model.parameters))._adopt(model)
    if kind == "Discretizer":
        check_known("field", item, ["kind", "state", "output", *bins.LATER_FIELDS])
        state = item["state"]
        lengths = [len(str(name)) for name in state["names"]]
        crossed = sum(lengths[at] for cross in state["crosses"] for at in cross)
        check_size("crossed columns' names", crossed, MOST_TEXT_BYTES)
        return discretizer_from_state(state).set_output(transform=item["output"])
    if kind == by_key.KIND:
        whole, by, arrays = by_key.from_json(item, reader)
        check_known("parameter", whole.parameters, default_parameters(LogisticRegression))
        return ModelsByKey(LogisticRegression(**whole.parameters)._adopt(whole), by, arrays)
    if kind == "Scorecard":
        return _card_from_json(item, reader)
    if kind == "Pipeline":
        check_known("field", item, ["kind", "steps", "parameters"])
        check_known("parameter", item["parameters"], ["verbose"])
        steps = [(name, step if _is_skipped(step) else _from_json(step, reader)) for name, step in item["steps"]]
        if not steps or not all(isinstance(name, str) for name, _ in steps):
            raise ValueError("a pipeline needs named steps")
        return Pipeline(steps, verbose=item["parameters"]["verbose"])
    raise newer(f"the estimator {kind!r:.80}")


def _card_to_json(card: Scorecard, writer: Writer) -> dict[str, Any]:
    check_is_fitted(card)
    card._check_parameters()
    return {
        "kind": "Scorecard",
        "parameters": _parameters_to_json(card, writer),
        "discretizer": _to_json(card.discretizer_, writer),
        "estimator": _to_json(card.estimator_, writer),
        "columns": list(map(Characteristic.to_state, card._characteristics)),
        "scale": list(card._scale),
    }


def _card_from_json(item: dict[str, Any], reader: Reader) -> Scorecard:
    check_known("field", item, ["kind", "parameters", "discretizer", "estimator", "columns", "scale"])
    if item["discretizer"]["kind"] != "Discretizer" or item["estimator"]["kind"] not in _ESTIMATORS:
        raise ValueError("a card needs a Discretizer and an estimator")
    card = _from_parameters(Scorecard, item["parameters"], reader)
    card._check_parameters()
    discretizer, estimator = _from_json(item["discretizer"], reader), _from_json(item["estimator"], reader)
    characteristics = list(map(Characteristic.from_state, item["columns"]))
    at_even_odds, factor = map(float, item["scale"])
    if estimator._coef_rows()[0].shape != (1, len(characteristics)) or not math.isfinite(at_even_odds + factor):
        raise ValueError("a card's coefficients or scale do not fit its columns")
    return card._adopt(discretizer, estimator, characteristics, (at_even_odds, factor))


def _parameters_to_json(model: Any, writer: Writer) -> dict[str, Any]:
    """Those of a card, or of one of the unfitted models among them."""

    def saved(name: str, value: Any) -> Any:
        if not isinstance(value, BaseEstimator):
            return parameter_to_json(name, value, writer)
        _saving.check_savable(value)
        return {"unfitted": {"kind": type(value).__name__, "parameters": _parameters_to_json(value, writer)}}

    if type(model) is Discretizer:
        model._check_parameters()
        return bins.parameters_to_state(**model.get_params())
    return {name: saved(name, value) for name, value in model.get_params(deep=False).items()}


def _from_parameters(cls: Any, items: dict[str, Any], reader: Reader) -> Any:
    def loaded(name: str, item: Any) -> Any:
        if not (isinstance(item, dict) and "unfitted" in item):
            return parameter_from_json(name, item, reader)
        kinds, kind = _ESTIMATORS | {"Discretizer": Discretizer}, item["unfitted"]["kind"]
        if kind not in kinds:
            raise newer(f"the estimator {kind!r:.80}")
        return _from_parameters(kinds[kind], item["unfitted"]["parameters"], reader)

    check_known("parameter", items, default_parameters(cls))
    if cls is Discretizer:
        return Discretizer(**bins.parameters_from_state(items))
    return cls(**{name: loaded(name, item) for name, item in items.items()})


def _is_skipped(step: Any) -> bool:
    return step is None or step == "passthrough"


def discretizer_to_state(discretizer: Discretizer) -> dict[str, Any]:
    """The parameters and the fit, as strict JSON can hold them."""
    check_is_fitted(discretizer)
    discretizer._check_parameters()
    return {"parameters": bins.parameters_to_state(**discretizer.get_params()), **bins.plan_to_state(discretizer._plan)}


def discretizer_from_state(state: Any) -> Discretizer:
    """The inverse of `discretizer_to_state`. Raises ValueError on a damaged state."""
    try:
        discretizer = Discretizer(**bins.parameters_from_state(state["parameters"]))
        discretizer._check_parameters()
        discretizer_to_state(discretizer._adopt(bins.plan_from_state(state)))  # refuses columns that are no names
        return discretizer
    except (LookupError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"The saved Discretizer is invalid ({type(error).__name__}: {error}).") from error
