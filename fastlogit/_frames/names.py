"""Matching a frame's columns to those seen in fit, in scikit-learn's words, and saving their names."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from fastlogit._frames.levels import level_from_json, level_to_json, plain

_MOST_NAMES_SHOWN = 10

Names = tuple[Hashable, ...]


def all_strings(names: Names) -> bool:
    return bool(names) and all(isinstance(name, str) for name in names)


def check_unique(names: Names) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"Column names must be unique, but these are duplicated:\n{_bullets(repeated)}")


def match_columns(fitted: Names, given: Names, *, any_order: bool) -> Sequence[int]:
    """The position among `given` of each fitted column: by name, unless names that are not strings differ."""
    if given == fitted:
        return range(len(fitted))
    check_unique(given)
    if not (all_strings(fitted) and all_strings(given)) and set(given) != set(fitted):
        if len(given) != len(fitted):
            raise ValueError(
                f"X has {len(given)} features, but the model is expecting {len(fitted)} features as input."
            )
        if all_strings(fitted):
            warnings.warn("X does not have valid feature names, but the model was fitted with them", stacklevel=2)
        elif all_strings(given):
            warnings.warn("X has feature names, but the model was fitted without feature names", stacklevel=2)
        return range(len(fitted))

    problems = name_problems(fitted, given)
    if not problems and not any_order:
        moved = [f"{new} in place of {old}" for new, old in zip(given, fitted, strict=True) if new != old]
        problems = f"Feature names must be in the same order as they were in fit.\n{_bullets(moved)}"
    if problems:
        raise ValueError(f"The feature names should match those that were passed during fit.\n{problems}")
    position_of = {name: position for position, name in enumerate(given)}
    return [position_of[name] for name in fitted]


def name_problems(fitted: Names, given: Names) -> str:
    problems = ""
    if unseen := set(given) - set(fitted):
        problems += f"Feature names unseen at fit time:\n{_bullets(sorted(unseen, key=str))}"
    if missing := set(fitted) - set(given):
        problems += f"Feature names seen at fit time, yet now missing:\n{_bullets(sorted(missing, key=str))}"
    return problems


def _bullets(names: Sequence[Hashable]) -> str:
    shown = [*names[:_MOST_NAMES_SHOWN], "..."] if len(names) > _MOST_NAMES_SHOWN else names
    return "".join(f"- {name}\n" for name in shown)


def name_to_json(name: Any) -> Any:
    """pandas allows any label. Those that are not strings only match by position, so their text will do."""
    if isinstance(name, tuple):
        return [str(part) for part in name]
    try:
        level = plain(name)
    except TypeError:
        return [str(name)]
    return level_to_json(level) if isinstance(level, str) == isinstance(name, str) else [level]


def name_from_json(item: Any) -> Any:
    if isinstance(item, list):
        return tuple(map(level_from_json, item))
    return None if item is None else level_from_json(item)
