"""Tables of what is averaged over a fit's rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastlogit._frames.levels import label_levels
from fastlogit._inference import averages
from fastlogit._inference.model import Model
from fastlogit._inference.variables import Variables
from fastlogit._types import Floats


class Effect(NamedTuple):
    name: str
    values: Floats  # for the classes
    errors: Floats
    reference: str | None = None


def variable_effects(model: Model, variables: Variables, by_column: tuple[Floats, Floats]) -> Iterator[Effect]:
    """`by_column` has the slopes in the fitted columns and their errors, as classes x columns."""
    for name, uses in variables.uses.items():
        if (levels := variables.levels(name)) is not None:
            yield from _changes(model, variables, name, levels)
        elif variables.is_indicator(name):
            yield from _changes(model, variables, name, None)
        elif not variables.is_number(name):
            continue
        elif len(uses) == 1 and model.unknown is None and variables.products[uses[0]].is_bare:
            at = variables.starts[uses[0]]
            yield Effect(name, by_column[0][:, at], by_column[1][:, at])
        else:
            yield from _slopes(model, variables, name)


def _slopes(model: Model, variables: Variables, name: str) -> Iterator[Effect]:
    """A factor that only steps with a number, such as I(age > 65), is no part of its slope but a variable itself."""
    tangent, steps = variables.tangent(name)
    if tangent is not None:
        found = averages.slopes(model, variables, tangent)
        values = np.where(found.uncertainty.are_lost(), np.nan, found.values)
        yield Effect(name, values[0, 0], found.uncertainty.errors(averages.are_blind(found.linear))[0, 0])
    for step in steps:
        if name != next(
            each for each in step.variables if variables.is_number(each) and not variables.is_indicator(each)
        ):
            continue
        if step.levels is not None:
            yield from _changes(model, variables, step.name, step.reference_first())
        elif step.is_indicator:
            yield from _changes(model, variables, step.name, None)
        elif step.width == 1:
            yield from _slopes(model, variables, step.name)
        else:
            raise ValueError(f"`{step.name}` has no slope in {name}. Compare two of its values with contrast.")


def _changes(model: Model, variables: Variables, name: str, levels: Sequence[Any] | None) -> Iterator[Effect]:
    """From the first level to each other one, or else from 0 to 1."""
    found = averages.probabilities(model, variables, [{name: level} for level in levels or (0, 1)], None)
    names = [name] * 2 if levels is None else [f"{name}[{label}]" for label in label_levels(levels)]
    others = np.arange(1, len(names))
    for own, values, errors in zip(names[1:], *found.compared(0 * others, others, "difference"), strict=True):
        yield Effect(own, values[0], errors[0], None if levels is None else names[0])
