"""Estimators and pipelines as JSON. The field names here are the format's, and stay when the code's change."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.pipeline import Pipeline

from fastlogit._designs.design import Moments
from fastlogit._discretizer import Discretizer
from fastlogit._estimators.cross_validated import LogisticRegressionCV
from fastlogit._estimators.logistic import LogisticRegression
from fastlogit._estimators.model import LogisticModel
from fastlogit._frames import Encoding
from fastlogit._inputs.schema import Schema
from fastlogit._saving.code_parameters import CODE_PARAMETERS, code_from_json, code_to_json
from fastlogit._saving.container import MOST_TEXT_BYTES, Reader, Writer, check_size, newer
from fastlogit._saving.discretizer import discretizer_from_state, discretizer_to_state
from fastlogit._saving.values import from_json, to_json
from fastlogit._solvers.sgd import Memory, Seen
from fastlogit._types import Floats

_ESTIMATORS: dict[str, Any] = {"LogisticRegression": LogisticRegression, "LogisticRegressionCV": LogisticRegressionCV}
_FITTED_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*_")


def model_to_json(model: Any, writer: Writer) -> dict[str, Any]:
    # Exact types, as a subclass may predict differently from the class that would come back.
    for kind, estimator in _ESTIMATORS.items():
        if type(model) is estimator:
            return {"kind": kind, **_estimator_to_json(model, writer)}
    if type(model) is Discretizer:
        output = getattr(model, "_sklearn_output_config", {}).get("transform")
        return {"kind": "Discretizer", "state": discretizer_to_state(model), "output": output}
    if type(model) is Pipeline:
        steps = [[name, step if _is_skipped(step) else model_to_json(step, writer)] for name, step in model.steps]
        # Not `memory`: a refit would unpickle from whatever folder the file named.
        return {"kind": "Pipeline", "steps": steps, "parameters": {"verbose": bool(model.verbose)}}
    raise TypeError(
        "save takes fastlogit's LogisticRegression, LogisticRegressionCV or Discretizer, or a Pipeline of these, "
        f"not a {type(model).__module__}.{type(model).__qualname__}. Use pickle for that."
    )


def model_from_json(item: dict[str, Any], reader: Reader) -> Any:
    kind = item["kind"]
    if kind in _ESTIMATORS:
        _check_known(
            "field", item, ["kind", "parameters", "attributes", "one_versus_rest", "table", "online", "offset"]
        )
        return _estimator_from_json(_ESTIMATORS[kind], item, reader)
    if kind == "Discretizer":
        _check_known("field", item, ["kind", "state", "output"])
        state = item["state"]
        lengths = [len(str(name)) for name in state["names"]]
        crossed = sum(lengths[at] for cross in state["crosses"] for at in cross)
        check_size("crossed columns' names", crossed, MOST_TEXT_BYTES)
        return discretizer_from_state(state).set_output(transform=item["output"])
    if kind == "Pipeline":
        _check_known("field", item, ["kind", "steps", "parameters"])
        _check_known("parameter", item["parameters"], ["verbose"])
        steps = [(name, step if _is_skipped(step) else model_from_json(step, reader)) for name, step in item["steps"]]
        if not steps or not all(isinstance(name, str) for name, _ in steps):
            raise ValueError("a pipeline needs named steps")
        return Pipeline(steps, verbose=item["parameters"]["verbose"])
    raise newer(f"the estimator {kind!r:.80}")


def _is_skipped(step: Any) -> bool:
    return step is None or step == "passthrough"


def _check_known(what: str, given: Iterable[str], known: Iterable[str]) -> None:
    if unknown := set(given) - set(known):
        raise newer(f"the {what} {min(unknown)!r:.80}")


def _estimator_to_json(model: LogisticModel, writer: Writer) -> dict[str, Any]:
    def saved(name: str, value: Any) -> Any:
        try:
            return code_to_json(name, value, writer) if name in CODE_PARAMETERS else to_json(value, writer)
        except TypeError as error:
            raise TypeError(f"{name} cannot be saved without pickle: {error}.") from None

    encoding = model._current_schema().encoding
    memory = getattr(model, "_memory", None)
    return {
        "parameters": {name: saved(name, value) for name, value in model.get_params(deep=False).items()},
        "attributes": {name: saved(name, value) for name, value in vars(model).items() if _FITTED_NAME.fullmatch(name)},
        "one_versus_rest": model._one_versus_rest,
        "table": None if encoding is None else encoding.to_state(),
        "online": None if memory is None else _memory_to_json(memory, writer.add),
    } | ({"offset": True} if model._has_offset else {})


def _estimator_from_json(estimator: Any, item: dict[str, Any], reader: Reader) -> LogisticModel:
    _check_known("parameter", item["parameters"], inspect.signature(estimator).parameters)
    model = estimator(
        **{
            name: code_from_json(name, value, reader) if name in CODE_PARAMETERS else from_json(value, reader)
            for name, value in item["parameters"].items()
        }
    )
    for name, value in item["attributes"].items():
        if not _FITTED_NAME.fullmatch(name) or hasattr(estimator, name):
            raise ValueError(f"{name!r:.80} is not a fitted attribute")
        setattr(model, name, from_json(value, reader))
    n_margins, n_columns = _checked_shape(model)

    encoding = None if item["table"] is None else Encoding.from_state(item["table"])
    if encoding is not None and n_columns != encoding.starts[-1]:
        raise ValueError("coef_ does not match the table's columns and levels")
    if not isinstance(item["one_versus_rest"], bool):
        raise ValueError("one_versus_rest must be true or false")
    model._set_columns(Schema(n_columns, encoding), item["one_versus_rest"])
    model._has_offset = item.get("offset") is True
    if item["online"] is not None:
        model._memory = _memory_from_json(item["online"], reader, n_columns, n_margins)
    return model


def _checked_shape(model: LogisticModel) -> tuple[int, int]:
    """The rows and columns of `coef_`, if `intercept_` and `classes_` go with it."""

    def as_array(value: Any, dtype: type) -> np.ndarray:
        # Left to choose, NumPy would pad each string of a list to the longest.
        return value if isinstance(value, np.ndarray) else np.asarray(value, dtype)

    coef = model.coef_ if sp.issparse(model.coef_) else np.atleast_2d(as_array(model.coef_, float))
    intercept, classes = as_array(model.intercept_, float), as_array(model.classes_, object)
    if coef.ndim != 2 or 0 in coef.shape or not {coef.dtype.kind, intercept.dtype.kind} <= set("fiub"):
        raise ValueError("coef_ must be a matrix of numbers, and intercept_ a vector of them")
    if intercept.shape not in ((), (1,), coef.shape[:1]) or classes.shape != (max(coef.shape[0], 2),):
        raise ValueError(f"coef_, intercept_ and classes_ have shapes {coef.shape}, {intercept.shape}, {classes.shape}")
    return coef.shape


def _memory_to_json(memory: Memory, add: Callable[[np.ndarray], Any]) -> dict[str, Any]:
    sums = None
    if (seen := memory.seen) is not None:
        sums = {
            "n_rows": int(seen.n_rows),
            "weight": add(seen.moments.total),
            "column_sums": add(seen.moments.sums[:, 0]),
            "column_squares": add(seen.moments.squares[:, 0]),
            "column_nonzero_weights": add(seen.nonzero),
            "class_weights": add(seen.class_totals),
        }
    credits = None if memory.credits is None else add(memory.credits)
    return {"fitted_weight": float(memory.fitted_weight), "seen": sums, "l1_credits": credits}


def _memory_from_json(item: dict[str, Any], reader: Reader, n_columns: int, n_margins: int) -> Memory:
    def vector(source: Mapping[str, Any], name: str, length: int) -> Floats:
        values = reader.array(source[name])
        if values.shape != (length,) or values.dtype != np.float64:  # the kernel trusts these
            raise ValueError(f"partial_fit's {name} do not match coef_")
        return values

    seen = None
    if (sums := item["seen"]) is not None:
        by_column = (vector(sums, name, n_columns)[:, None] for name in ("column_sums", "column_squares"))
        moments = Moments(vector(sums, "weight", 1), *by_column)
        nonzero = vector(sums, "column_nonzero_weights", n_columns)
        seen = Seen(int(sums["n_rows"]), moments, nonzero, vector(sums, "class_weights", max(n_margins, 2)))
    credits = None if item["l1_credits"] is None else vector(item, "l1_credits", 2 * (n_columns + 1) * n_margins)
    return Memory(float(item["fitted_weight"]), seen, credits)
