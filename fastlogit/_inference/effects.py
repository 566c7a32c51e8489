"""Marginal effects by column, from sums over the rows that are taken at the fit so that X need not be kept."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import permutations

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._designs.joint import JointDesign
from fastlogit._designs.local import LocalDesign
from fastlogit._inference import rows
from fastlogit._inference.delta import Uncertainty
from fastlogit._inference.layout import Layout
from fastlogit._losses.links import Link
from fastlogit._types import Floats


@dataclass(frozen=True)
class Sensitivity:
    """Σ w ∂p[k] / ∂logit[l], and its derivative in the coefficients of logit m.

    A nominal model's reference class is left out.
    """

    first: Floats  # k x l
    second: Floats  # k x l x m x (columns + 1)
    weight: float

    @classmethod
    def of(cls, design: Design, coef: Floats, link: Link) -> Sensitivity:
        return design.total(partial(_of_two, coef, link) if design.n_margins == 1 else partial(_of_several, coef))

    @classmethod
    def of_ordinal(cls, design: JointDesign, coef: Floats, link: Link) -> Sensitivity:
        """A class lies between the probabilities above two thresholds."""
        margins, source = design.margins(coef), design.source
        above = [_at_predictors(margins[None] - threshold, link, source) for threshold in coef[design.own, 0]]
        slopes, sums = np.array([each.first[0] for each in above]), np.array([each.second[0, 0, 0] for each in above])
        by_threshold = np.hstack([sums[:, :-1], -np.diag(sums[:, -1]), 0 * slopes])
        first, second = (-np.diff(each, axis=0, prepend=0, append=0) for each in (slopes, by_threshold))
        return cls(first, second[:, None, None], above[0].weight)

    def __add__(self, other: Sensitivity) -> Sensitivity:
        return Sensitivity(self.first + other.first, self.second + other.second, self.weight + other.weight)

    def effects(self, layout: Layout, parameters: Floats, uncertainty: Uncertainty) -> tuple[Floats, Floats]:
        """The mean of ∂p[k] / ∂x[j] and its standard error, as classes x columns. Of two, only the second class."""
        shape = layout.n_logits, layout.n_columns - layout.n_own
        slopes, first = parameters[layout.slopes].reshape(shape), self.first / self.weight
        second = self.second[..., layout.rows].reshape(*first.shape, -1) / self.weight
        if layout.n_logits > 1:  # the probabilities add up to one
            first, second = (np.concatenate([-sums.sum(axis=0, keepdims=True), sums]) for sums in (first, second))
        elif len(first) == 2:
            first, second = first[1:], second[1:]

        def derivative(root: Floats) -> Floats:
            return np.tensordot(first, root[layout.slopes].reshape(*shape, root.shape[1]), 1) + slopes.T @ (
                second @ root
            )

        own = uncertainty[layout.slopes]
        are_lost, are_blind = (each.reshape(shape).any(axis=0) for each in (own.are_lost(), own.are_blind()))
        errors = uncertainty.through(derivative).errors(np.asarray(are_blind | are_lost))
        return np.where(are_lost, np.nan, first @ slopes), errors


def _of_two(coef: Floats, link: Link, part: LocalDesign) -> Sensitivity:
    return _at_predictors(rows.margins(part.storage, coef) + (0 if part.offset is None else part.offset), link, part)


def _at_predictors(predictors: Floats, link: Link, part: LocalDesign) -> Sensitivity:
    weights, tails = rows.weights_of(part), link.tails(predictors)
    second = rows.column_sums(part, weights * link.bend(predictors, *tails)).T[None, None]
    return Sensitivity((weights * link.slope(predictors, *tails)).sum(keepdims=True), second, float(weights.sum()))


def _of_several(coef: Floats, part: LocalDesign) -> Sensitivity:
    chances, weights = np.ascontiguousarray(rows.probabilities(part, coef)), rows.weights_of(part)
    size = len(chances)
    first, second = np.empty((size, size)), np.empty((size, size, size, part.n_columns + 1))
    for k in range(size):
        weighted = weights * chances[k]
        for j in range(k + 1):
            slope = weighted * ((j == k) - chances[j])
            first[k, j] = first[j, k] = slope.sum()
            # The derivative is symmetric in its three classes, so those up to j are enough.
            both = weighted * chances[j]
            bends = chances[: j + 1] * (both - slope)
            bends[j] -= both - slope if j == k else both
            for m, sums in enumerate(rows.column_sums(part, bends).T):
                for classes in permutations((k, j, m)):
                    second[classes] = sums
    return Sensitivity(first, second, float(weights.sum()))
