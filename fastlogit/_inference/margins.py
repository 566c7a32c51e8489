"""Tables of what is averaged over a fit's rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from fastlogit._errors import ParameterError
from fastlogit._frames.levels import label_levels
from fastlogit._inference import averages, grid
from fastlogit._inference.delta import wald_columns
from fastlogit._inference.effects import Sensitivity
from fastlogit._inference.estimates import CLASS, COMPARISON, Estimates, Scaled
from fastlogit._inference.grid import Axis
from fastlogit._inference.model import NOT_ESTIMABLE, Model, for_each
from fastlogit._inference.report import Report, level_text, listed
from fastlogit._inference.sample import Sample
from fastlogit._inference.variables import Variables
from fastlogit._types import Floats

TITLES = {"difference": "Differences", "ratio": "Ratios", "odds_ratio": "Odds ratios"}


class Margins:
    """Tables have the axes classes, subgroups, settings and comparisons, of which the last changes fastest."""

    def __init__(self, sample: Sample, model: Model, classes: np.ndarray, method: str, at: Any, by: Any) -> None:
        if model.needs_strata:
            raise ValueError(f"A conditional model has no intercepts, so it has no probabilities for {method}.")
        self.model, self.variables = model.averaged(), sample.variables(method)
        self.subject = f"the probability of {classes[1]}" if len(classes) == 2 else "each class's probability"
        self.subject += " over all groups' random intercepts" * (self.model is not model)
        self.settings = grid.settings(self.variables, at, averages.most_figures(model))
        subgroups, self.groups = grid.subgroups(sample, self.variables, by)
        labels = Axis([], [()]) if len(classes) == 2 else Axis([CLASS], [(label,) for label in classes.tolist()])
        self.axes = [labels, subgroups, self.settings]

    def _averages(self, last: list[dict[str, Any]], n_figures: int) -> averages.Averages:
        averages.check_size(math.prod(len(axis.points) for axis in self.axes) * n_figures, self.model)
        names = self.settings.names
        settings = [dict(zip(names, point, strict=True)) | each for point in self.settings.points for each in last]
        return averages.probabilities(self.model, self.variables, settings, self.groups)

    def _table(self, axes: list[Axis], scaled: Scaled, level: float, title: str, notes: list[str]) -> Estimates:
        if np.isnan(scaled.values).any():
            notes = [f"Where there is no estimate, {NOT_ESTIMABLE}.", *notes]
        if (np.isnan(scaled.errors) & ~np.isnan(scaled.values)).any():
            notes = ["Where there is no error, the estimate leans on a separated column or on a single group.", *notes]
        return Estimates(axes, scaled, level, title, notes)

    def levels(self, level: float) -> Estimates:
        found = self._averages([{}], 1)
        values, errors = found.rounded(), found.uncertainty.errors(found.uncertainty.are_blind(averages.BLIND_SHARE))
        errors = errors / (values * (1 - values))
        scaled = Scaled("probability", logit(values).T.ravel(), errors.T.ravel(), found.uncertainty.df)
        return self._table(self.axes, scaled, level, f"Averages of {self.subject}", [])

    def contrasts(self, variable: Any, scale: str, pairwise: bool, level: float) -> Estimates:
        if not isinstance(scale, str) or scale not in TITLES:
            raise ParameterError(f"scale must be one of {tuple(TITLES)}; got {scale!r:.80}.")
        name, values = self._compared(variable)
        firsts, seconds = np.triu_indices(len(values), 1) if pairwise else np.mgrid[:1, 1 : len(values)][:, 0]
        found = self._averages([{name: value} for value in values], max(len(firsts), len(values)))
        starts = len(values) * np.arange(len(self.settings.points))[:, None]
        changes, errors = found.compared((starts + firsts).ravel(), (starts + seconds).ravel(), scale)
        scaled = Scaled(
            scale, changes.T.ravel(), errors.T.ravel(), found.uncertainty.df, len(firsts) if pairwise else 1
        )
        texts = list(map(level_text, values))
        pairs = Axis(
            [COMPARISON], [(f"{name}: {texts[b]} vs {texts[a]}",) for a, b in zip(firsts, seconds, strict=True)]
        )
        notes = [f"Holm's adjustment is made to the p-values of each {len(firsts)} pairs."] * (scaled.family > 1)
        return self._table(
            [*self.axes, pairs], scaled, level, f"{TITLES[scale]} of the averages of {self.subject}", notes
        )

    def _compared(self, variable: Any) -> tuple[str, list[Any]]:
        variables = self.variables
        if isinstance(variable, Mapping) and len(variable) == 1:
            ((name, given),) = variable.items()
        elif isinstance(name := variable, str):
            given = (name in variables.uses and variables.choices(name)) or 0
        else:
            raise ParameterError(
                f"contrast takes a variable's name, or a dict such as {{'age': (40, 60)}}; got {variable!r:.80}."
            )
        if len(values := grid.values_of(variables, name, given)) < 2:
            raise ValueError(f"Give two values of {name!r} to compare, as in contrast({{{name!r}: (40, 60)}}).")
        if name in self.settings.names:
            raise ValueError(f"{name!r} is being compared, so at cannot set it too.")
        return name, values


def effects(
    model: Model, sensitivity: Sensitivity, variables: Variables | None, classes: np.ndarray, level: float
) -> tuple[Report, list[str] | None]:
    """By column, or else by the `variables`, whose reference levels then come too."""
    found, names = sensitivity.effects(model.layout, model.parameters, model.uncertainty), model.terms.names
    values, references, notes = np.full((2, len(found[0]), len(names)), np.nan), None, []
    values[..., model.kept] = found
    if variables is not None:
        own = list(_variable_effects(model.averaged(), variables, found))
        names, values = [each.name for each in own], np.empty((2, len(found[0]), len(own)))
        for at, each in enumerate(own):
            values[..., at] = each.values, each.errors
        references = list(dict.fromkeys(each.reference for each in own if each.reference))
        if lacking := [each.name for each in own if np.isnan(each.values).any()]:
            notes = [f"Not estimable, as the effect is not finite or {NOT_ESTIMABLE}: {listed(lacking)}"]
    effect, errors = values.reshape(2, values[0].size)
    columns = {"effect": effect} | wald_columns(effect, errors, model.uncertainty.df, level)
    title = [f"Average marginal effects, with {100 * level:g}% intervals"]
    return Report(names if len(classes) == 2 else for_each(classes, names), columns, title, notes), references


class Effect(NamedTuple):
    name: str
    values: Floats  # for the classes
    errors: Floats
    reference: str | None = None


def _variable_effects(model: Model, variables: Variables, by_column: tuple[Floats, Floats]) -> Iterator[Effect]:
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
