"""A fitted model as JSON. The field names here are the format's, and stay when the code's change."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._designs.design import Moments
from fastlogit._frames import Encoding
from fastlogit._inputs.schema import Schema
from fastlogit._model import DEFAULT_ATTRIBUTES, FITTED_NAME, FittedModel
from fastlogit._saving.code_parameters import CODE_PARAMETERS, code_from_json, code_to_json
from fastlogit._saving.container import Reader, Writer, check_known
from fastlogit._saving.values import from_json, to_json
from fastlogit._solvers.online.sgd import Memory, Seen

_FIELDS = ("kind", "parameters", "attributes", "one_versus_rest", "table", "online", "offset")


def model_to_json(model: FittedModel, writer: Writer) -> dict[str, Any]:
    def saved(name: str, value: Any) -> Any:
        try:
            return code_to_json(name, value, writer) if name in CODE_PARAMETERS else to_json(value, writer)
        except TypeError as error:
            raise TypeError(f"{name} cannot be saved without pickle: {error}.") from None

    return {
        "kind": model.kind,
        "parameters": {name: saved(name, value) for name, value in model.parameters.items()},
        "attributes": {name: saved(name, value) for name, value in model.attributes.items()},
        "one_versus_rest": model.one_versus_rest,
        "table": model.schema.encoding and model.schema.encoding.to_state(),
        "online": model.memory and memory_to_state(model.memory, writer.add),
    } | ({"offset": True} if model.has_offset else {})


def model_from_json(item: dict[str, Any], reader: Reader) -> FittedModel:
    check_known("field", item, _FIELDS)
    parameters = {
        name: code_from_json(name, value, reader) if name in CODE_PARAMETERS else from_json(value, reader)
        for name, value in item["parameters"].items()
    }
    attributes = dict(DEFAULT_ATTRIBUTES)
    for name, value in item["attributes"].items():
        if not FITTED_NAME.fullmatch(name):
            raise ValueError(f"{name!r:.80} is not a fitted attribute")
        attributes[name] = from_json(value, reader)
    n_margins, n_columns = _checked_shape(attributes["coef_"], attributes["intercept_"], attributes["classes_"])

    encoding = None if item["table"] is None else Encoding.from_state(item["table"])
    if encoding is not None and n_columns != encoding.starts[-1]:
        raise ValueError("coef_ does not match the table's columns and levels")
    if not isinstance(item["one_versus_rest"], bool):
        raise ValueError("one_versus_rest must be true or false")
    lengths = {"weight": 1, "class_weights": max(n_margins, 2), "l1_credits": 2 * (n_columns + 1) * n_margins}

    def vector(source: Mapping[str, Any], name: str) -> np.ndarray:
        values = reader.array(source[name])
        if values.shape != (lengths.get(name, n_columns),) or values.dtype != np.float64:  # the kernel trusts these
            raise ValueError(f"partial_fit's {name} do not match coef_")
        return values

    memory = None if item["online"] is None else memory_from_state(item["online"], vector)
    private = Schema(n_columns, encoding), item["one_versus_rest"], item.get("offset") is True, memory
    return FittedModel(*private, item["kind"], parameters, attributes)


def _checked_shape(coef: Any, intercept: Any, classes: Any) -> tuple[int, int]:
    """The rows and columns of `coef_`, if `intercept_` and `classes_` go with it."""

    def as_array(value: Any, dtype: type) -> np.ndarray:
        # Left to choose, NumPy would pad each string of a list to the longest.
        return value if isinstance(value, np.ndarray) else np.asarray(value, dtype)

    coef = coef if sp.issparse(coef) else np.atleast_2d(as_array(coef, float))
    intercept, classes = as_array(intercept, float), as_array(classes, object)
    if coef.ndim != 2 or 0 in coef.shape or not {coef.dtype.kind, intercept.dtype.kind} <= set("fiub"):
        raise ValueError("coef_ must be a matrix of numbers, and intercept_ a vector of them")
    if intercept.shape not in ((), (1,), coef.shape[:1]) or classes.shape != (max(coef.shape[0], 2),):
        raise ValueError(f"coef_, intercept_ and classes_ have shapes {coef.shape}, {intercept.shape}, {classes.shape}")
    return coef.shape


def memory_to_state(memory: Memory, add: Callable[[np.ndarray], Any]) -> dict[str, Any]:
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


def memory_from_state(item: dict[str, Any], vector: Callable[[Mapping[str, Any], str], np.ndarray]) -> Memory:
    seen = None
    if (sums := item["seen"]) is not None:
        by_column = (vector(sums, name)[:, None] for name in ("column_sums", "column_squares"))
        moments = Moments(vector(sums, "weight"), *by_column)
        seen = Seen(int(sums["n_rows"]), moments, vector(sums, "column_nonzero_weights"), vector(sums, "class_weights"))
    credits = None if item["l1_credits"] is None else vector(item, "l1_credits")
    return Memory(float(item["fitted_weight"]), seen, credits)
