"""Rows are paired by position, so pandas arguments whose indexes pair them otherwise are refused."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastlogit._frames.detect import is_pandas
from fastlogit._inputs.dask_detect import check_same_order, is_dask


def check_row_order(arguments: Mapping[str, Any]) -> None:
    """`arguments` has whatever came with a value for each row, by name. A Dask X is checked where it is cut."""
    indexes = {}
    for name, values in arguments.items():
        if values is None or type(values) is np.ndarray:
            continue
        if is_pandas(values) or (is_dask(values) and hasattr(values, "index") and not is_dask(arguments.get("X"))):
            if is_dask(values):
                check_same_order(None, name, values)
            indexes[name] = values.index
    if len(indexes) < 2:
        return
    (first, rows), *others = ((name, index.compute() if is_dask(index) else index) for name, index in indexes.items())
    for name, index in others:
        if _is_reordered(index, rows):
            raise ValueError(
                f"The indexes of {first} and {name} hold the same labels in different orders, so it is not clear which "
                f"rows belong together. Pass {name}.loc[{first}.index] to pair them by label, or {name}.to_numpy() to "
                "pair them by position."
            )


def _is_reordered(index: Any, other: Any) -> bool:
    if len(index) != len(other) or index.nlevels != other.nlevels or index.equals(other):
        return False
    shared, others_shared = index[index.isin(other)], other[other.isin(index)]
    if shared.equals(others_shared):  # as when y is a later stretch of X's time series
        return False
    if len(shared) == len(others_shared) == len(index):
        return True
    # Row numbers, which a transformer or reset_index leaves, meet other labels by chance.
    return 2 * len(shared) > len(index) and not any(np.array_equal(each, range(len(each))) for each in (index, other))
