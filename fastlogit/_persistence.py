"""`save` and `load`: between users' estimators and pipelines, and the plain data that a file holds."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from fastlogit import _saving
from fastlogit._discretizer import Discretizer
from fastlogit._estimators.cross_validated import LogisticRegressionCV
from fastlogit._estimators.logistic import LogisticRegression
from fastlogit._saving import discretizer as bins
from fastlogit._saving import models
from fastlogit._saving.container import MOST_TEXT_BYTES, Reader, Writer, check_known, check_size, newer
from fastlogit._saving.pickles import default_parameters

_ESTIMATORS: dict[str, Any] = {"LogisticRegression": LogisticRegression, "LogisticRegressionCV": LogisticRegressionCV}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to a file that `load` opens, in this and every later release.

    The file appears whole or not at all: if this raises an error, an older file at `path` is as it was.

    Parameters
    ----------
    model : LogisticRegression, LogisticRegressionCV, Discretizer, or a Pipeline of these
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
    LogisticRegression, LogisticRegressionCV, Discretizer or Pipeline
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
    _saving.check_savable(model)
    if type(model) is Discretizer:
        output = getattr(model, "_sklearn_output_config", {}).get("transform")
        return {"kind": "Discretizer", "state": discretizer_to_state(model), "output": output}
    return model._to_json(writer)


def _from_json(item: dict[str, Any], reader: Reader) -> Any:
    kind = item["kind"]
    if kind in _ESTIMATORS:
        estimator, model = _ESTIMATORS[kind], models.model_from_json(item, reader)
        check_known("parameter", model.parameters, default_parameters(estimator))
        if taken := [name for name in model.attributes if hasattr(estimator, name)]:
            raise ValueError(f"{taken[0]!r} is not a fitted attribute")
        return estimator(**model.parameters)._adopt(model)
    if kind == "Discretizer":
        check_known("field", item, ["kind", "state", "output"])
        state = item["state"]
        lengths = [len(str(name)) for name in state["names"]]
        crossed = sum(lengths[at] for cross in state["crosses"] for at in cross)
        check_size("crossed columns' names", crossed, MOST_TEXT_BYTES)
        return discretizer_from_state(state).set_output(transform=item["output"])
    if kind == "Pipeline":
        check_known("field", item, ["kind", "steps", "parameters"])
        check_known("parameter", item["parameters"], ["verbose"])
        steps = [(name, step if _is_skipped(step) else _from_json(step, reader)) for name, step in item["steps"]]
        if not steps or not all(isinstance(name, str) for name, _ in steps):
            raise ValueError("a pipeline needs named steps")
        return Pipeline(steps, verbose=item["parameters"]["verbose"])
    raise newer(f"the estimator {kind!r:.80}")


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
