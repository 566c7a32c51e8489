"""Models by key as JSON: one model with every class and column, and arrays whose first axis follows the keys.

A pickle holds the same arrays, so their names here are the format's.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._model import FittedModel
from fastlogit._saving import values
from fastlogit._saving.container import Reader, Writer, check_known
from fastlogit._saving.models import model_from_json

KIND = "ModelsByKey"
STATUSES = ("not converged", "converged", "one class", "separated")  # by their numbers


def to_json(whole: dict[str, Any], by: Any, arrays: dict[str, Any], writer: Writer) -> dict[str, Any]:
    saved = {name: values.thinned_to_json(array, writer) for name, array in arrays.items()}
    return {"kind": KIND, "whole": whole, "by": values.to_json(by, writer), "arrays": saved}


def from_json(item: dict[str, Any], reader: Reader) -> tuple[FittedModel, Any, dict[str, Any]]:
    check_known("field", item, ["kind", "whole", "by", "arrays"])
    whole = model_from_json(item["whole"], reader)
    arrays = {name: values.from_json(array, reader) for name, array in item["arrays"].items()}
    (n_margins, n_columns), keys = whole.attributes["coef_"].shape, arrays["keys"]
    forms: dict[str, tuple[Any, ...]] = {
        "keys": (keys.dtype,),
        "coef": (float, n_margins, n_columns),
        "intercept": (float, n_margins),
        "status": (np.int8,),
        "n_iter": (np.int32,),
        "gap": (float,),
        "has_class": (bool, len(whole.classes)),
        "weight": (float,),  # of the key's rows
        "means": (float, n_columns),  # 0 for a level or an indicator that the key lacks
    }
    if whole.schema.indicated is not None:
        forms |= dict.fromkeys(["fills", "fill_weights"], (float, whole.schema.n_given))
    check_known("field", arrays, forms)
    for name, (dtype, *shape) in forms.items():
        if arrays[name].dtype != dtype or arrays[name].shape != (len(keys), *shape):
            raise ValueError(f"{name} does not match the keys, classes and columns")
    return whole, values.from_json(item["by"], reader), arrays
