"""A fitted model as JSON. The field names here are the format's, and stay when the code's change."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._frames.levels import level_from_json, level_to_json
from fastlogit._frames.names import name_from_json, name_to_json
from fastlogit._model import DEFAULT_ATTRIBUTES, FITTED_NAME, FittedModel
from fastlogit._saving.code_parameters import parameter_from_json, parameter_to_json
from fastlogit._saving.container import Reader, Writer, check_known
from fastlogit._saving.fits import FIELDS, Codec, fit_from_state, fit_to_state
from fastlogit._saving.values import from_json, thinned_to_json


def model_to_json(model: FittedModel, writer: Writer) -> dict[str, Any]:
    def saved(name: str, value: Any) -> Any:
        try:
            return thinned_to_json(value, writer) if name == "coef_" else parameter_to_json(name, value, writer)
        except TypeError as error:
            raise TypeError(f"{name} cannot be saved without pickle: {error}.") from None

    return {
        "kind": model.kind,
        "parameters": {name: saved(name, value) for name, value in model.parameters.items()},
        "attributes": {name: saved(name, value) for name, value in model.attributes.items()},
    } | fit_to_state(model, Codec(name_to_json, level_to_json, writer.add))


def model_from_json(item: dict[str, Any], reader: Reader) -> FittedModel:
    check_known("field", item, ["kind", "parameters", "attributes", *FIELDS])
    parameters = {name: parameter_from_json(name, value, reader) for name, value in item["parameters"].items()}
    attributes = dict(DEFAULT_ATTRIBUTES)
    for name, value in item["attributes"].items():
        if not FITTED_NAME.fullmatch(name):
            raise ValueError(f"{name!r:.80} is not a fitted attribute")
        attributes[name] = from_json(value, reader)
    arrays = attributes["coef_"], attributes["intercept_"], attributes["classes_"]
    n_margins, n_columns = _checked_shape(*arrays, least_classes=1 if item.get("multilabel") is True else 2)
    fit = fit_from_state(item, Codec(name_from_json, level_from_json, reader.array), n_columns, n_margins)
    return replace(fit, kind=item["kind"], parameters=parameters, attributes=attributes)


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
