"""A Discretizer's parameters and plan as JSON, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fastlogit._frames.bins import Bins, Categories, given_edges
from fastlogit._frames.column import Column
from fastlogit._frames.names import all_strings
from fastlogit._frames.plan import Plan, is_cross


def parameters_to_state(n_bins: Any, strategy: str, edges: Any, crosses: Any) -> dict[str, Any]:
    """Dicts go as pairs, since their keys may be integers."""
    return {
        "n_bins": [[_key(k), int(n)] for k, n in n_bins.items()] if isinstance(n_bins, Mapping) else int(n_bins),
        "strategy": strategy,
        "edges": None if edges is None else [[_key(k), given_edges(k, cuts)] for k, cuts in edges.items()],
        "crosses": None if crosses is None else [list(map(_key, keys)) for keys in crosses],
    }


def parameters_from_state(state: dict[str, Any]) -> dict[str, Any]:
    n_bins, edges, crosses = state["n_bins"], state["edges"], state["crosses"]
    return {
        "n_bins": dict(n_bins) if isinstance(n_bins, list) else n_bins,
        "strategy": state["strategy"],
        "edges": None if edges is None else dict(edges),
        "crosses": None if crosses is None else list(map(tuple, crosses)),
    }


def plan_to_state(plan: Plan) -> dict[str, Any]:
    return {
        "names": list(plan.names),
        "edges": [[at, bins.edges.tolist()] for at, bins in plan.bins.items()],
        "categories": [[at, categories.column.to_state()] for at, categories in plan.categories.items()],
        "crosses": list(map(list, plan.crosses)),
        "any_order": plan.any_order,
    }


def plan_from_state(state: dict[str, Any]) -> Plan:
    if not all(isinstance(state[part], list) for part in ("names", "edges", "categories", "crosses")):
        raise ValueError("names, edges, categories and crosses must be lists")
    names = tuple(state["names"])
    if not (all_strings(names) or (names and names == tuple(range(len(names))))):
        raise ValueError("the columns must have names or positions")
    bins = {at: Bins(given_edges(at, edges)) for at, edges in state["edges"]}
    categories = {at: Categories(Column.from_state(column)) for at, column in state["categories"]}
    crosses = list(map(tuple, state["crosses"]))
    crossed = [at for positions in crosses for at in positions]
    if not all(type(at) is int and 0 <= at < len(names) for at in [*bins, *categories, *crossed]):
        raise ValueError("a column's position is out of range")
    if not all(map(is_cross, crosses)) or set(crossed) - bins.keys() != categories.keys():
        raise ValueError("the crosses do not fit the columns")
    if not isinstance(state["any_order"], bool):
        raise ValueError("any_order must be a boolean")
    return Plan(names, bins, categories, crosses, state["any_order"])


def _key(column: Any) -> str | int:
    return str(column) if isinstance(column, str) else int(column)
