"""Fixed effects that are absorbed: fitted, but left out of the coefficients and their covariance."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from fastlogit import _native
from fastlogit._cached import cached_property
from fastlogit._designs.absorbed import Absorbed, AbsorbedDesign
from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage, Storage
from fastlogit._inference import aliasing, rows
from fastlogit._inference.delta import Uncertainty
from fastlogit._inference.effects import Sensitivity
from fastlogit._inference.families import Family, Problem
from fastlogit._inference.grouped import GroupedModel, LevelEffects
from fastlogit._inference.groupings import Factors, Grouping, renumbered
from fastlogit._inference.information import Whitening
from fastlogit._inference.layout import Layout
from fastlogit._inference.likelihood import standing_at
from fastlogit._inference.model import Model
from fastlogit._inference.report import Report, listed
from fastlogit._inference.result import InferenceResult
from fastlogit._losses.levels import within
from fastlogit._losses.links import LOGIT, TINY
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem as Minimisation
from fastlogit._types import Floats, Indices, Mask

MOST_VALUES = 1 << 28  # rows x columns, which are held dense: 2 GB
SHORT_PANEL = 50  # observations for each level, on average


def informative_rows(design: LocalDesign, groupings: list[Grouping]) -> tuple[Mask, dict[Any, Any]]:
    """The rows whose outcome the effects alone cannot predict; and for each pair of factors, their levels' components.

    Let a success be an edge from its level of one factor to that of another, and a failure an edge back. Effects can
    send just the edges between strong components to their outcomes, which include all of a level that never varies.
    """
    kept, components = rows.weights_of(design) > 0, {}
    factors = [(each.codes, len(each.labels)) for each in groupings]
    factors += [(np.zeros(design.n_rows, np.intp), 1)] * (len(factors) == 1)
    edges = (design.y > 0).view(np.uint8) | (design.y < 1).view(np.uint8) << 1
    waiting = (pairs := list(combinations(range(len(factors)), 2))).copy()
    while waiting:
        pair = waiting.pop(0)
        (first, size), (second, other_size) = factors[pair[0]], factors[pair[1]]
        parts, open_rows = _strong_components(first, second, edges * kept, size, other_size)
        components[pair] = parts[:size], parts[size:]
        if len(open_rows):
            kept[open_rows], waiting = False, [each for each in pairs if each != pair]
    if not kept.any():
        names = listed([each.name for each in groupings])
        raise ValueError(f"The effects of {names} alone predict every row, as when no level has both outcomes.")
    return kept, components if len(groupings) > 1 else {}


def _strong_components(first: Indices, second: Indices, edges: np.ndarray, size: int, other_size: int) -> Any:
    """Each level's component, and the rows between two. The edges are as in `spread_marks`."""
    marks, first, second = np.zeros(size + other_size, np.uint8), *map(np.ascontiguousarray, (first, second))
    row = (edges[len(edges) // 2 :] > 0).argmax() + len(edges) // 2
    marks[pivot := first[row] if size < other_size else size + second[row]] = 3
    for _ in range(3):  # most levels both reach a common one and are reached from it, and so need no search
        _native.spread_marks(first, second, edges, marks, size)
    parts = np.where(is_joined := marks == 3, pivot, np.arange(len(marks)))
    rest = np.flatnonzero((edges > 0) & ~(is_joined[first] & is_joined[size:][second]))
    ends, edges = np.array([parts[first[rest]], parts[size:][second[rest]]]), edges[rest]
    arcs = np.hstack([ends[:, edges & 1 > 0], ends[::-1, edges > 1]])
    graph = sp.csr_array((np.ones(arcs.shape[1]), tuple(arcs)), (len(parts),) * 2)
    graph.sum_duplicates()  # SciPy 1.13.0 leaves them, and then its search never ends
    found = connected_components(graph, connection="strong")[1]
    return found[parts], rest[found[ends[0]] != found[ends[1]]]


@dataclass(frozen=True)
class AbsorbedModel(GroupedModel):
    components: dict[Any, Any] = field(default_factory=dict)
    limits: tuple[Floats, ...] = ()  # by label: zero, or for a level that was dropped its infinite effect or NaN
    relations: Any = None  # levels x unknown directions: what the effects add to a row's moves
    argument = "absorb"
    not_estimable = "a level of it is new or was dropped, or no rows connect its levels, or it breaks an aliasing"

    def row_effects(self, places: Indices) -> Floats:
        limits = sum(np.append(own, np.nan)[at] for own, at in zip(self.limits, places, strict=True))
        is_apart = np.zeros(places.shape[1], bool)
        for (first, second), (own, other) in self.components.items():
            is_apart |= own[places[first]] != other[places[second]]
        return np.where(limits == 0, np.where(is_apart, np.nan, super().row_effects(places)), limits)

    def are_unknown(self, storage: Storage, groups: Indices | None = None) -> Mask:
        assert groups is not None
        effects, is_unknown = self.row_effects(groups), np.zeros(storage.shape[0], bool)
        if self.unknown is not None:
            moves = rows.margins(storage, self.unknown).T + self.relations[self.numbers(groups)].sum(axis=0)
            is_unknown = (np.abs(moves).max(axis=1) > 1) & np.isfinite(effects)
        return is_unknown | np.isnan(effects)

    def _scaled(self, storage: Storage, offset: Floats | None, groups: Indices | None) -> tuple[Floats, Floats]:
        """The effects' own covariance is never formed, so there are no errors."""
        assert groups is not None
        values = self.predictors(storage, offset) + self.row_effects(groups)[:, None]
        return values, np.full(values.shape, np.nan)


class _Problem(Problem):
    shifts: Floats  # columns x levels: the effects that were taken from them


@dataclass(frozen=True)
class Absorbing(Family):
    factors: Factors
    components: dict[Any, Any]
    dropped: Floats  # each row's weight, if it was dropped
    model = AbsorbedModel

    @property
    def groupings(self) -> list[Grouping]:  # type: ignore[override]
        return self.factors.groupings

    def n_redundant(self, at: int) -> int:
        """Of a factor's effects, those that any one factor with more levels can stand in for."""
        pairs = (tuple(sorted((at, other))) for other in self.factors.order[: self.factors.order.index(at)])
        parts = (self.components[pair][pair.index(at)][self.factors.used[at]] for pair in pairs)
        return max((len(renumbered(each)[0]) for each in parts), default=0)

    @cached_property
    def n_absorbed(self) -> int:  # type: ignore[override]
        return int(self.factors.firsts[-1]) - sum(map(self.n_redundant, self.factors.order))

    def problem(self, design: Design) -> Problem:
        """Of what the effects leave of the columns. That changes no likelihood, and shows which they absorb."""
        assert isinstance(design, LocalDesign)
        if len(self.factors.origins) * design.n_columns > MOST_VALUES:
            raise ValueError(f"absorb holds the columns dense, and its limit is {MOST_VALUES:,} rows x columns.")
        Minimisation(design, Penalty.none(design.n_columns)).check_range()
        part = design.rows(self.factors.origins)
        levels, weights, means = self.factors.levels(part), rows.weights_of(part), design.column_means
        centred = np.subtract(rows.dense(part.storage.to_array()).T, means[:, None], order="C")
        spread = np.einsum("ji,ji,i->j", centred, centred, weights)
        left, shifts = within(system := levels.system(weights), weights, centred, 1e-6)
        gram = part.with_array(left.T).weighted_gram(weights)[:-1, :-1] if len(left) else np.empty((0, 0))
        if len(left) and not (spread * np.square(Whitening.of(gram).root).sum(axis=1)).max() < 1e3:
            for _ in range(2):  # little is left of some combination, and that must be exact
                left, more = within(system, weights, left, 1e-11)
                shifts += more
        least = np.maximum(aliasing.ALIASED**2 * spread, aliasing.ROUNDING**2 * design.moments.squares[:, 0])
        left[np.einsum("ji,ji,i->j", left, left, weights) <= least] = 0
        shifts[:, : levels.firsts[1]] += means[:, None]
        sizes = np.sqrt(spread / weights.sum()) + aliasing.ROUNDING / aliasing.ALIASED * np.abs(means)
        columns = aliasing.identified(part.with_array(left.T), False)._replace(sizes=sizes)
        source, guess = columns.full_rank, np.zeros(levels.size)
        assert isinstance(source, LocalDesign)
        guess[: levels.firsts[1]] = part.loss.null_intercepts(part.class_totals)
        if part.offset is not None:
            guess[: levels.firsts[1]] -= np.add.reduceat(part.offset[0], levels.starts[:-1]) / np.diff(levels.starts)
        joint = AbsorbedDesign(source, Absorbed(levels, guess), design, self.factors.origins)
        if source.n_columns:
            joint.inverse = (root := aliasing.even_root(source, np.arange(source.n_columns))) @ root.T
        problem = _Problem(joint, Layout(len(columns.kept), 1, False), columns)
        problem.shifts = shifts
        return problem

    def completed(self, model: Model, problem: Any) -> Model:
        effects, lookups = problem.design.effects_near(model.layout.to_coef(model.parameters)), self.factors.lookups()
        y, places, limits = problem.design.given.y, np.flatnonzero(self.dropped), []
        for grouping, (_, numbers) in zip(self.groupings, lookups.values(), strict=True):
            ups, downs = (
                np.bincount(grouping.codes[places], each, len(numbers)) for each in (y[places], 1 - y[places])
            )
            limits.append(np.where(numbers >= 0, 0, np.sign(ups - downs) * (ups * downs == 0) * np.inf))
        facts: dict[str, Any] = {"lookups": lookups, "components": self.components, "limits": tuple(limits)}
        facts["effects"] = effects - np.einsum("j,jl->l", model.parameters, problem.shifts[model.kept])
        facts["relations"] = None if model.unknown is None else -problem.shifts.T @ model.unknown[:-1]
        return replace(model, **facts)

    def sensitivity(self, model: Model, design: Any, covariance: Any) -> Sensitivity:
        """The mean slope leans on just one combination of the effects, which joins the fit as one more column."""
        near = (point := design.evaluate(model.layout.to_coef(model.parameters))).curvature
        plain, bends = design.columns_at(point), model.link.bend(near.margins, *model.link.tails(near.margins))
        column = design.loss.levels.system(near.weights).solve(rows.weights_of(plain) * bends, None, 0)[1]
        left, layout = plain.storage.to_array(), Layout(design.n_columns + 1, 1, False)
        offset = (near.margins - left @ model.parameters)[None]
        wider = LocalDesign(DenseStorage(np.column_stack([left, column])), plain.y, plain.loss, plain.weights, offset)
        estimate = standing_at(wider, layout, np.append(model.parameters, 0))[0]
        covariance = replace(covariance.in_rows(design.origins), n_absorbed=self.n_absorbed - 1)
        uncertainty = covariance.uncertainty(wider, layout, estimate)
        sums = Sensitivity.of(wider, layout.to_coef(estimate.parameters), model.link)
        return _Widened(sums.first, sums.second, sums.weight, layout, replace(uncertainty, even=None, blind=None))


@dataclass(frozen=True)
class _Widened(Sensitivity):
    layout: Layout
    uncertainty: Uncertainty

    def effects(self, layout: Layout, parameters: Floats, uncertainty: Uncertainty) -> tuple[Floats, Floats]:
        values, errors = np.array(super().effects(self.layout, np.append(parameters, 0), self.uncertainty))[..., :-1]
        return np.where(uncertainty.are_lost(), np.nan, values), errors + 0 * uncertainty.errors()


class AbsorbedResult(InferenceResult):
    """With `absorb`, `coef` has the slopes alone, and the null model has the effects.

    Attributes
    ----------
    fixed_effects : dict
        For each factor, a mapping from its levels to their effects. The first factor's hold the intercept.
    corrected_coef : ndarray of shape (len(names),)
        The slopes less their bias in short panels.
    dropped_levels : dict
        For each factor, how many levels were dropped since the effects alone predict their rows.
    """

    _model: AbsorbedModel
    _deferred = (*InferenceResult._deferred, "_corrected")
    _refused = dict.fromkeys(
        ["margins", "contrast", "effect", "marginal_effects(by='variable')"],
        "absorb, as its errors would need the effects' covariance. Use marginal_effects(), or make the factors columns",
    ) | dict.fromkeys(["influence", "bootstrap", "scan", "validate"], "absorb")

    def _describe(self, problem: Problem, family: Any) -> None:
        kept, given = np.zeros(len(family.dropped), bool), problem.design.given  # type: ignore[attr-defined]
        kept[family.factors.origins], places = True, np.flatnonzero(family.dropped)
        self._fitted, self.dropped_levels, texts = kept if len(places) else None, {}, []
        for grouping, (_, numbers) in zip(family.groupings, self._model.lookups.values(), strict=True):
            count = self.dropped_levels[grouping.name] = int((numbers[renumbered(grouping.codes[places])[0]] < 0).sum())
            texts.append(
                f"{grouping.name!r} ({(numbers >= 0).sum():,} levels" + f", {count:,} dropped" * bool(count) + ")"
            )
        self._grouping_notes = [f"Absorbed: {', '.join(texts)}"]
        if len(places):
            self._grouping_notes += [f"Dropped, as the effects alone predict their outcome: {len(places):,} rows"]
        is_absorbed = problem.columns.centred.moments.squares[:, 0] == 0
        self._absorbed = np.array(self._model.terms.names, object)[is_absorbed].tolist()
        self._per_level = given.class_totals.sum() / family.factors.firsts[1]

    @cached_property
    def fixed_effects(self) -> dict[str, LevelEffects]:
        """As with dummies, each later factor's first level is zero, in each set of levels that rows connect."""
        model, effects, (first, *others) = self._model, self._model.effects.copy(), self._model.lookups
        levels = {name: model.sorted_levels(name) for name in model.lookups}
        for at, name in enumerate(others, 1):
            parts = np.zeros(len(effects), np.intp)
            for each, own in zip((first, name), model.components[0, at], strict=True):
                numbers = model.lookups[each][1]
                parts[numbers[numbers >= 0]] = own[numbers >= 0]
            (_, heads), (_, numbers), shifts = levels[first], levels[name], np.zeros(parts.max() + 1)
            present, references = np.unique(parts[numbers], return_index=True)
            shifts[present] = effects[numbers[references]]
            effects[heads] += shifts[parts[heads]]
            effects[numbers] -= shifts[parts[numbers]]
        return {
            name: LevelEffects(labels, {"estimate": effects[numbers]}, f"Fixed effects of {name}")
            for name, (labels, numbers) in levels.items()
        }

    @property
    def corrected_coef(self) -> Floats:
        if self._corrected is None:
            raise ValueError("corrected_coef needs a fit that converged, without sampling weights.")
        return self._corrected

    @cached_property
    def _corrected(self) -> Floats | None:
        """Fernández-Val and Weidner, Individual and time effects in nonlinear panel models with large N, T, 2016."""
        sample, model = self._rows_for("corrected_coef"), self._model
        if sample.request.covariance.is_sampled or not self.converged:
            return None
        design: Any = sample.problem.design
        family: Any = sample.request.family
        margins, levels = design.evaluate(sample.coef).curvature.margins, design.loss.levels
        slopes = model.link.slope(margins, *(tails := model.link.tails(margins)))
        rates = rows.weights_of(design.source) * slopes / np.maximum(tails[0] * tails[1], TINY)
        expected, skews, shares = rates * slopes, rates * model.link.bend(margins, *tails), np.zeros(len(margins))
        for at, codes in zip(family.factors.order, levels.codes, strict=True):
            if family.n_redundant(at) < len(family.factors.used[at]):
                shares += 1 / np.maximum(np.bincount(codes, expected), TINY)[codes]
        left = design.source.with_array(within(levels.system(expected), expected, design.array.T, 1e-9)[0].T)
        root = aliasing.even_root(left.with_weights(expected), model.layout.rows)
        return model.padded(
            model.parameters + root @ (rows.column_sums(left, (skews * shares)[None])[:-1, 0] @ root) / 2
        )

    def _summary(self) -> Report:
        report = super()._summary()
        if not (self._per_level < SHORT_PANEL and self._corrected is not None):
            return report
        note = (
            f"With {self._per_level:.3g} observations a level, coef is biased away from zero; corrected is less so."
            + " For one factor, strata= has no such bias." * (self._model.link is LOGIT)
        )
        return report.extended({"corrected": self._corrected}, [note])
