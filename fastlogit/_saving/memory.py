"""The state of online learning, as files and pickles hold it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastlogit._designs.design import Moments
from fastlogit._online.memory import N_SUMS, Memory, Records, Seen
from fastlogit._saving.container import check_known


def memory_to_state(memory: Memory, add: Callable[[np.ndarray], Any]) -> dict[str, Any]:
    state: dict[str, Any] = {"fitted_weight": float(memory.fitted_weight), "seen": None, "l1_credits": None}
    if memory.records is None or memory.class_totals is None:
        return state
    state["progressive"] = add(np.array([memory.loss, memory.scored_weight]))
    counts = {"n_rows": int(memory.n_rows), "class_weights": add(memory.class_totals)}
    columns, values = memory.records.listed()
    if memory.method != "sgd" or 2 * len(columns) < memory.records.n_columns:
        listed = {"method": memory.method, "columns": add(columns.astype(np.int32)), "records": add(values)}
        return state | {"listed": counts | listed}
    seen, credits = memory.seen, memory.credits
    assert seen is not None
    sums = {
        "weight": add(seen.moments.total),
        "column_sums": add(seen.moments.sums[:, 0]),
        "column_squares": add(seen.moments.squares[:, 0]),
        "column_nonzero_weights": add(seen.nonzero),
    }
    return state | {"seen": counts | sums, "l1_credits": None if credits is None else add(credits)}


def memory_from_state(
    item: dict[str, Any], read: Callable[[Any], np.ndarray], n_columns: int, n_margins: int
) -> Memory:
    def floats(source: dict[str, Any], name: str, *shape: int) -> np.ndarray:
        values = read(source[name])
        if values.shape != shape or values.dtype != np.float64:  # the kernels trust these
            raise ValueError(f"partial_fit's {name} do not match coef_")
        return values

    check_known("field", item, ["fitted_weight", "seen", "l1_credits", "progressive", "listed"])
    memory = Memory(float(item["fitted_weight"]))
    if (sums := item["seen"]) is not None:
        by_column = (floats(sums, name, n_columns)[:, None] for name in ("column_sums", "column_squares"))
        moments, nonzero = (
            Moments(floats(sums, "weight", 1), *by_column),
            floats(sums, "column_nonzero_weights", n_columns),
        )
        seen = Seen(int(sums["n_rows"]), moments, nonzero, floats(sums, "class_weights", max(n_margins, 2)))
        credits = None if item["l1_credits"] is None else floats(item, "l1_credits", 2 * (n_columns + 1) * n_margins)
        memory = Memory.of_sums(memory.fitted_weight, seen, credits)
    elif (listed := item.get("listed")) is not None:
        check_known("method", [listed["method"]], ["sgd", "ftrl"])
        columns = read(listed["columns"])
        if columns.dtype != np.int32 or (np.diff(columns, prepend=-1, append=n_columns) <= 0).any():
            raise ValueError("partial_fit's columns do not match coef_")
        totals = floats(listed, "class_weights", max(n_margins, 2))
        memory = Memory(memory.fitted_weight, int(listed["n_rows"]), totals, listed["method"])
        memory.records = Records(
            n_columns, columns, floats(listed, "records", len(columns) + 1, N_SUMS + 2 * n_margins)
        )
    if "progressive" in item:
        memory.loss, memory.scored_weight = floats(item, "progressive", 2).tolist()
    return memory
