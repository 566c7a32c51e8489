"""The training rows' column means, as files and pickles hold them: "values", for all columns or for "columns"."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastlogit import _native
from fastlogit._saving.container import check_known
from fastlogit._types import Floats

Means = dict[str, np.ndarray]


def needed_means(values: Floats, coef: Floats) -> Means:
    """For a solver's coefficients. A model that uses few columns keeps only theirs, so that it stays small."""
    used = _native.used_columns(coef)
    return {"values": values} if used is None else {"columns": used, "values": values.take(used)}


def means_to_state(means: Means | None, add: Callable[[np.ndarray], Any]) -> dict[str, Any]:
    return {} if means is None else {"means": {name: add(values) for name, values in means.items()}}


def means_from_state(state: dict[str, Any], read: Callable[[Any], np.ndarray], n_columns: int) -> Means | None:
    if (item := state.get("means")) is None:
        return None
    check_known("field", item, ["columns", "values"])
    means = {name: read(values) for name, values in item.items()}
    values, columns = means["values"], means.get("columns")
    is_sound = columns is None or (
        columns.dtype == np.int32 and columns.ndim == 1 and (np.diff(columns, prepend=-1, append=n_columns) > 0).all()
    )
    if not is_sound or values.dtype != np.float64 or values.shape != (n_columns if columns is None else len(columns),):
        raise ValueError("the columns' means do not match coef_")
    return means
