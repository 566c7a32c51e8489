"""What the models share that have an effect for each level of some factors, whether absorbed or random."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastlogit._cached import cached_property
from fastlogit._frames.levels import family, sort_levels
from fastlogit._inference import groupings
from fastlogit._inference.model import Model
from fastlogit._inference.report import Report, level_text
from fastlogit._types import Floats, Indices


class LevelEffects(Report, Mapping[Any, float]):
    """A mapping from each level to its effect. It is a table too, with `names`, `estimate` and any `std_err`."""

    def __init__(self, labels: Sequence[Any], columns: dict[str, Floats], title: str) -> None:
        super().__init__(labels, columns, [title])

    @cached_property
    def _by_level(self) -> dict[Any, float]:
        return dict(zip(self.names, vars(self)["estimate"].tolist(), strict=True))

    def __getitem__(self, level: Any) -> Any:
        return self._by_level[groupings.as_level(level)]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(vars(self)["estimate"], dtype)


def label_text(label: Any) -> str:
    return ":".join(map(level_text, label)) if isinstance(label, tuple) else level_text(label)


@dataclass(frozen=True)
class GroupedModel(Model):
    lookups: dict[str, tuple[list[Any], Indices]] = field(default_factory=dict)  # as from `Factors`
    effects: Floats = field(default_factory=lambda: np.empty(0))  # by the levels' numbers

    def sorted_levels(self, name: str) -> tuple[list[Any], Indices]:
        """Those that have an effect, and their numbers."""
        labels, numbers = self.lookups[name]
        known = {label: number for label, number in zip(labels, numbers.tolist(), strict=True) if number >= 0}
        try:
            ordered = list(sort_levels(known))
        except TypeError:  # pairs of mixed types
            ordered = list(known)
        return ordered, np.array([known[label] for label in ordered], np.intp)

    def read_groups(self, X: Any, given: Any) -> tuple[Any, Indices]:
        """X without the columns of groups; and factors x rows: each label's place among the fit's, or -1."""
        rest, names = self.terms.without(X, self.lookups), list(self.lookups)
        if given is False and self.argument == "random":
            return rest, np.full((len(names), 1), -1)
        try:
            found = groupings.read(self.argument, names if given is None else given, X)
        except ValueError as error:
            advice = f"Give new rows' groups as {self.argument}="
            advice += ", or random=False if all are new" * (self.argument == "random")
            raise ValueError(f"{error} {advice}.") from None
        if len(found) != len(names):
            raise ValueError(f"{self.argument} must have {len(names)} columns, for {names!r:.200}; got {len(found)}.")
        if {each.name for each in found} == set(names):
            found.sort(key=lambda each: names.index(each.name))
        rest = self.terms.without(rest, [name for each in found for name in each.columns])
        return rest, np.array([self._places(name, each) for name, each in zip(names, found, strict=True)])

    @cached_property
    def _indexes(self) -> dict[str, tuple[dict[Any, int], set[Any]]]:
        return {
            name: ({label: at for at, label in enumerate(labels)}, set(map(_kind, labels)))
            for name, (labels, _) in self.lookups.items()
        }

    def _places(self, name: str, given: groupings.Grouping) -> Indices:
        (places, kinds), given = self._indexes[name], given.complete(self.argument, None, len(given.codes))
        found = np.array([places.get(label, -1) for label in given.labels], np.intp)[given.codes]
        for code in np.unique(given.codes[found < 0]).tolist():
            if _kind(label := given.labels[code]) not in kinds:  # or every group would pass for a new one
                example = next(iter(places))
                raise ValueError(f"{name!r} had labels such as {example!r:.80} in the fit, but now has {label!r:.80}.")
        return found

    def numbers(self, places: Indices) -> Indices:
        return np.array([np.append(own, -1)[at] for (_, own), at in zip(self.lookups.values(), places, strict=True)])

    def row_effects(self, places: Indices) -> Floats:
        return np.append(self.effects, 0)[self.numbers(places)].sum(axis=0)


def _kind(label: Any) -> Any:
    return tuple(map(_kind, label)) if isinstance(label, tuple) else (family(label), hasattr(label, "hour"))
