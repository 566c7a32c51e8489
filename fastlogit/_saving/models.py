"""A fitted model as JSON. The field names here are the format's, and stay when the code's change."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._frames import Encoding
from fastlogit._frames.encoding import name_from_json, name_to_json
from fastlogit._frames.hashing import MOST_BITS, Hashing
from fastlogit._inputs.fills import Fills
from fastlogit._inputs.schema import Schema
from fastlogit._model import DEFAULT_ATTRIBUTES, FITTED_NAME, FittedModel
from fastlogit._saving.code_parameters import CODE_PARAMETERS, code_from_json, code_to_json
from fastlogit._saving.container import Reader, Writer, check_known
from fastlogit._saving.means import means_from_state, means_to_state
from fastlogit._saving.memory import memory_from_state, memory_to_state
from fastlogit._saving.values import from_json, is_mostly_zero, nonzeros_to_json, to_json

_FIELDS = ("kind", "parameters", "attributes", "one_versus_rest", "table", "online")
_LATER_FIELDS = ("offset", "indicated", "hashed", "multilabel", "means", "fills")  # which only some models have


def model_to_json(model: FittedModel, writer: Writer) -> dict[str, Any]:
    def saved(name: str, value: Any) -> Any:
        try:
            if name == "coef_" and is_mostly_zero(value):
                return nonzeros_to_json(value, writer)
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
        **schema_to_state(model.schema, name_to_json, writer.add),
        **means_to_state(model.means, writer.add),
    } | {name: True for name, is_set in [("offset", model.has_offset), ("multilabel", model.is_multilabel)] if is_set}


def model_from_json(item: dict[str, Any], reader: Reader) -> FittedModel:
    check_known("field", item, _FIELDS + _LATER_FIELDS)
    parameters = {
        name: code_from_json(name, value, reader) if name in CODE_PARAMETERS else from_json(value, reader)
        for name, value in item["parameters"].items()
    }
    attributes = dict(DEFAULT_ATTRIBUTES)
    for name, value in item["attributes"].items():
        if not FITTED_NAME.fullmatch(name):
            raise ValueError(f"{name!r:.80} is not a fitted attribute")
        attributes[name] = from_json(value, reader)
    is_multilabel = item.get("multilabel") is True
    arrays = attributes["coef_"], attributes["intercept_"], attributes["classes_"]
    n_margins, n_columns = _checked_shape(*arrays, least_classes=1 if is_multilabel else 2)

    encoding = None if item["table"] is None else Encoding.from_state(item["table"])
    schema = schema_from_state(n_columns, encoding, item, name_from_json, reader.array)
    if not isinstance(item["one_versus_rest"], bool):
        raise ValueError("one_versus_rest must be true or false")
    online = item["online"]
    memory = None if online is None else memory_from_state(online, reader.array, n_columns, n_margins)
    private = schema, item["one_versus_rest"], item.get("offset") is True, memory
    means = means_from_state(item, reader.array, n_columns)
    return FittedModel(*private, item["kind"], parameters, attributes, is_multilabel, means)


def _checked_shape(coef: Any, intercept: Any, classes: Any, least_classes: int) -> tuple[int, int]:
    """The rows and columns of `coef_`, if `intercept_` and `classes_` go with it."""

    def as_array(value: Any, dtype: type) -> np.ndarray:
        # Left to choose, NumPy would pad each string of a list to the longest.
        return value if isinstance(value, np.ndarray) else np.asarray(value, dtype)

    coef = coef if sp.issparse(coef) else np.atleast_2d(as_array(coef, float))
    intercept, classes = as_array(intercept, float), as_array(classes, object)
    if coef.ndim != 2 or 0 in coef.shape or not {coef.dtype.kind, intercept.dtype.kind} <= set("fiub"):
        raise ValueError("coef_ must be a matrix of numbers, and intercept_ a vector of them")
    if intercept.shape not in ((), (1,), coef.shape[:1]) or classes.shape != (max(coef.shape[0], least_classes),):
        raise ValueError(f"coef_, intercept_ and classes_ have shapes {coef.shape}, {intercept.shape}, {classes.shape}")
    return coef.shape


def schema_to_state(
    schema: Schema, write_name: Callable[[Any], Any], add: Callable[[np.ndarray], Any]
) -> dict[str, Any]:
    """The fields that only some models have."""
    state: dict[str, Any] = {} if schema.indicated is None else {"indicated": list(schema.indicated)}
    if schema.fills is not None:
        state["fills"] = add(np.array([schema.fills.means, schema.fills.weights]))
    if (hashing := schema.hashing) is not None:
        state["hashed"] = {
            "names": list(map(write_name, hashing.column_names)),
            "numeric": list(hashing.is_numeric),
            "crosses": list(map(list, hashing.crosses)),
            "bits": hashing.bits,
            "text": list(hashing.wants_text),
        }
    return state


def schema_from_state(
    n_columns: int,
    encoding: Encoding | None,
    item: dict[str, Any],
    read_name: Callable[[Any], Any],
    read: Callable[[Any], np.ndarray],
) -> Schema:
    hashing = None
    if (hashed := item.get("hashed")) is not None:
        check_known("field", hashed, ["names", "numeric", "crosses", "bits", "text"])
        names, crosses = tuple(map(read_name, hashed["names"])), tuple(map(tuple, hashed["crosses"]))
        hashing = Hashing(names, tuple(hashed["numeric"]), crosses, hashed["bits"], tuple(hashed.get("text", ())))
        if encoding or item.get("indicated") or not _are_among([hashing.bits], MOST_BITS + 1):
            raise ValueError("the hashing is invalid")
        if n_columns != 1 << hashing.bits or not len(set(names)) == len(hashing.is_numeric) == len(names) > 0:
            raise ValueError("coef_ does not match the hashed columns")
        if not all(_are_among(cross, len(names)) for cross in (*crosses, hashing.wants_text)):
            raise ValueError("a cross names no column")
    schema = Schema(n_columns, encoding, tuple(item["indicated"]) if "indicated" in item else None, hashing)
    indicated = list(schema.indicated or ())
    if not _are_among(indicated, schema.n_given) or indicated != sorted(set(indicated)):
        raise ValueError("coef_ does not match the indicators of missing numbers")
    if encoding is not None and schema.n_given != encoding.starts[-1]:
        raise ValueError("coef_ does not match the table's columns and levels")
    if "fills" not in item:
        return schema
    fills = read(item["fills"])
    if fills.shape != (2, schema.n_features) or fills.dtype != np.float64 or not np.isfinite(fills).all():
        raise ValueError("the means that fill missing numbers do not match the columns")
    return replace(schema, fills=Fills(*fills))


def _are_among(numbers: Iterable[Any], stop: int) -> bool:
    return all(type(number) is int and 0 <= number < stop for number in numbers)
