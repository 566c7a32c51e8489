"""Average marginal effects, from sums over the rows that are taken at the fit so that X need not be kept."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import permutations

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._inference import rows
from fastlogit._inference.layout import Layout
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
    def of(cls, design: Design, coef: Floats) -> Sensitivity:
        return design.total(partial(_sensitivity, coef=coef))

    def __add__(self, other: Sensitivity) -> Sensitivity:
        return Sensitivity(self.first + other.first, self.second + other.second, self.weight + other.weight)

    def effects(self, layout: Layout, parameters: Floats, root: Floats) -> tuple[Floats, Floats]:
        """The mean of ∂p[k] / ∂x[j] and its standard error by the delta method, as classes x columns."""
        n_logits, n_columns = layout.n_logits, layout.n_columns - layout.n_thresholds
        slopes = parameters[layout.slopes].reshape(n_logits, n_columns)
        slope_roots = root[layout.slopes].reshape(n_logits, n_columns, root.shape[1])
        first, second = self.first / self.weight, self.second[..., layout.rows] / self.weight
        second = second.reshape(*first.shape, -1) @ root
        if n_logits > 1:  # the probabilities add up to one
            first, second = (np.concatenate([-sums.sum(axis=0, keepdims=True), sums]) for sums in (first, second))
        errors = [
            np.linalg.norm(np.tensordot(direct, slope_roots, 1) + slopes.T @ indirect, axis=1)
            for direct, indirect in zip(first, second, strict=True)
        ]
        return first @ slopes, np.array(errors)


def _sensitivity(part: LocalDesign, coef: Floats) -> Sensitivity:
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
