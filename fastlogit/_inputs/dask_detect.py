"""Recognises Dask collections, and those whose row order is not fixed, without importing Dask."""

import re
import sys
from typing import Any

import numpy as np

_REORDERING_TASK = re.compile(r"((disk|simple|task|p2p)shuffle|broadcastjoin|hashjoinp2p)-")


def is_dask(X: Any) -> bool:
    """An xarray has Dask's methods even in memory, and then no chunks. To ask for the graph would build a frame's."""
    if type(X) is np.ndarray or "dask" not in sys.modules or not hasattr(type(X), "__dask_graph__"):
        return False
    return not hasattr(type(X), "chunks") or X.chunks not in (None, {})


def unwrapped(X: Any) -> Any:
    """The Dask array under an xarray."""
    return X.data if hasattr(type(X), "dims") and hasattr(type(X), "data") and is_dask(X) else X


def check_same_order(X: Any, name: str, vector: Any) -> None:
    """Refuse to pair rows by position unless both sides come out of the very same shuffles, or out of none.

    Dask plans a shuffle anew for each selection of columns, and the order of its rows differs by plan and by run.
    """
    if _shuffles(X) != _shuffles(vector):
        raise ValueError(
            f"X and {name} cannot be paired row by row: after set_index, a shuffle, a sort or a merge, Dask may give "
            "their rows in different orders. Call persist() on the data frame first or, to fit or score, pass both as "
            "columns of that one frame, without .values or .compute()."
        )


def _shuffles(source: Any) -> set[str]:
    keys = source.__dask_graph__() if is_dask(source) else ()
    names = {key[0] for key in keys if isinstance(key, tuple)}
    return {name for name in names if isinstance(name, str) and _REORDERING_TASK.match(name)}
