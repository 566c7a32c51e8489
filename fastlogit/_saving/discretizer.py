"""A Discretizer's parameters and plan as JSON, and back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from fastlogit._frames.bins import Bins, Categories, Groups, given_edges, given_special
from fastlogit._frames.column import Column
from fastlogit._frames.levels import level_from_json, level_to_json
from fastlogit._frames.names import all_strings
from fastlogit._frames.plan import Plan, is_cross

LATER_FIELDS = ("special", "groups")  # written only if a fit has them, as the first release would overlook them


def parameters_to_state(
    n_bins: Any, strategy: str, edges: Any, crosses: Any, monotone: Any, min_share: float, special: Any
) -> dict[str, Any]:
    """Dicts go as pairs, since their keys may be integers."""
    return {
        "n_bins": [[_key(k), int(n)] for k, n in n_bins.items()] if isinstance(n_bins, Mapping) else int(n_bins),
        "strategy": strategy,
        "edges": None if edges is None else [[_key(k), given_edges(k, cuts)] for k, cuts in edges.items()],
        "crosses": None if crosses is None else [list(map(_key, keys)) for keys in crosses],
        "monotone": [[_key(k), each] for k, each in monotone.items()] if isinstance(monotone, Mapping) else monotone,
        "min_share": float(min_share),
        "special": _special_to_state(special),
    }


def parameters_from_state(state: dict[str, Any]) -> dict[str, Any]:
    n_bins, edges, crosses = state["n_bins"], state["edges"], state["crosses"]
    monotone, special = state.get("monotone"), state.get("special")
    return {
        "n_bins": dict(n_bins) if isinstance(n_bins, list) else n_bins,
        "strategy": state["strategy"],
        "edges": None if edges is None else dict(edges),
        "crosses": None if crosses is None else list(map(tuple, crosses)),
        "monotone": dict(monotone) if isinstance(monotone, list) else monotone,
        "special": _special_from_state(special),
    } | ({"min_share": state["min_share"]} if "min_share" in state else {})


def _special_to_state(special: Any) -> Any:
    if isinstance(special, Mapping):
        return {"dict": [[_key(key), _special_to_state(codes)] for key, codes in special.items()]}
    return None if special is None else _each(level_to_json, given_special(special))


def _special_from_state(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _special_from_state(codes) for key, codes in item["dict"]}
    return None if item is None else _each(level_from_json, item)


def plan_to_state(plan: Plan) -> dict[str, Any]:
    cut = {at: bins for at, bins in plan.bins.items() if isinstance(bins, Bins)}
    special = [[at, list(bins.special)] for at, bins in cut.items() if bins.special]
    groups = [
        [at, [_each(level_to_json, levels) for levels in bins.members], _each(level_to_json, bins.rare)]
        for at, bins in plan.bins.items()
        if isinstance(bins, Groups)
    ]
    return {
        "names": list(plan.names),
        "edges": [[at, bins.edges.tolist()] for at, bins in cut.items()],
        "categories": [[at, categories.column.to_state()] for at, categories in plan.categories.items()],
        "crosses": list(map(list, plan.crosses)),
        "any_order": plan.any_order,
    } | {field: items for field, items in zip(LATER_FIELDS, (special, groups), strict=True) if items}


def plan_from_state(state: dict[str, Any]) -> Plan:
    if not all(isinstance(state[part], list) for part in ("names", "edges", "categories", "crosses")):
        raise ValueError("names, edges, categories and crosses must be lists")
    names = tuple(state["names"])
    if not (all_strings(names) or (names and names == tuple(range(len(names))))):
        raise ValueError("the columns must have names or positions")
    special = {at: list(map(float, given_special(codes))) for at, codes in state.get("special", ())}
    bins: dict[int, Bins | Groups] = {
        at: Bins(given_edges(at, edges), special.pop(at, ())) for at, edges in state["edges"]
    }
    groups = {at: _groups_from_state(members, rare) for at, members, rare in state.get("groups", ())}
    if special or bins.keys() & groups.keys():
        raise ValueError("only a column with edges has special codes, and only one without has groups")
    bins = dict(sorted((bins | groups).items()))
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


def _groups_from_state(members: Any, rare: Any) -> Groups:
    groups = Groups([_each(level_from_json, levels) for levels in members], _each(level_from_json, rare))
    if any(len(set(items)) < len(items) for items in (groups.column.levels or (), groups.labels)):
        raise ValueError("a column's groups repeat a level")
    return groups


def _each(convert: Callable[[Any], Any], items: Any) -> list[Any]:
    if not isinstance(items, list):
        raise ValueError("levels must be a list")
    return list(map(convert, items))


def _key(column: Any) -> str | int:
    return str(column) if isinstance(column, str) else int(column)
