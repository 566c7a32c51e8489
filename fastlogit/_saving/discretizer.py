"""A fitted Discretizer as JSON, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sklearn.utils.validation import check_is_fitted

from fastlogit._discretizer import Discretizer, Plan, is_cross
from fastlogit._frames.bins import Bins, Categories, given_edges
from fastlogit._frames.column import Column
from fastlogit._frames.names import all_strings


def discretizer_to_state(discretizer: Discretizer) -> dict[str, Any]:
    """The parameters and the fit, as strict JSON can hold them. Dicts go as pairs, since keys may be integers."""
    check_is_fitted(discretizer)
    discretizer._check_parameters()
    plan, n_bins, edges, crosses = discretizer._plan, discretizer.n_bins, discretizer.edges, discretizer.crosses
    return {
        "parameters": {
            "n_bins": [[_key(k), int(n)] for k, n in n_bins.items()] if isinstance(n_bins, Mapping) else int(n_bins),
            "strategy": discretizer.strategy,
            "edges": None if edges is None else [[_key(k), given_edges(k, cuts)] for k, cuts in edges.items()],
            "crosses": None if crosses is None else [list(map(_key, keys)) for keys in crosses],
        },
        "names": list(plan.names),
        "edges": [[at, bins.edges.tolist()] for at, bins in plan.bins.items()],
        "categories": [[at, categories.column.to_state()] for at, categories in plan.categories.items()],
        "crosses": list(map(list, plan.crosses)),
        "any_order": plan.any_order,
    }


def discretizer_from_state(state: Any) -> Discretizer:
    """The inverse of `discretizer_to_state`. Raises ValueError on a damaged state."""
    try:
        n_bins, strategy, edges, crosses = (
            state["parameters"][name] for name in ("n_bins", "strategy", "edges", "crosses")
        )
        discretizer = Discretizer(
            dict(n_bins) if isinstance(n_bins, list) else n_bins,
            strategy=strategy,
            edges=None if edges is None else dict(edges),
            crosses=None if crosses is None else list(map(tuple, crosses)),
        )
        discretizer._check_parameters()
        discretizer_to_state(discretizer._adopt(_plan_from_state(state)))  # refuses columns that are no names
        return discretizer
    except (LookupError, OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"The saved Discretizer is invalid ({type(error).__name__}: {error}).") from error


def _plan_from_state(state: dict[str, Any]) -> Plan:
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
