"""A model for many dense columns and margins, in two levels.

In the span of X's leading principal components, each margin has its own Hessian. That is where the margins differ,
since their rows of high curvature lie in different places. In the other directions they share X's covariance, times
their total curvature, as in a Kronecker product. Each margin has its own centre, which takes its intercept out of both.
"""

from __future__ import annotations

import math

import numpy as np

from fastlogit import _native
from fastlogit._designs.design import Point
from fastlogit._designs.gram import Gram, GramPlan
from fastlogit._designs.local import LocalDesign
from fastlogit._solvers import costs
from fastlogit._solvers.hessians.held import TINY, MarginBlocks
from fastlogit._types import Floats

RANK = 96  # twice as many save a tenth of the passes on pixels and on embeddings, and cost as much
ROWS_PER_COMPONENT, ROWS_PER_COLUMN = 12, 4  # in the samples for the two levels
LEVEL_RATIO = 8.0  # margins whose total curvatures are this close share a factor
_product = _native.product


def cost(design: LocalDesign) -> tuple[float, float]:
    """Of the first model, and of each later one."""
    if design.n_columns < 1.5 * RANK or design.n_rows < ROWS_PER_COMPONENT * RANK:  # else its solves outweigh a pass
        return math.inf, math.inf
    each = design.n_margins * (
        6 * costs.CALL + 2 * design.n_rows + ROWS_PER_COMPONENT * RANK * costs.dense_gram_row(RANK, False)
    )
    covariance = costs.gram(design, GramPlan(None, ROWS_PER_COLUMN * design.n_columns, True))
    projection = design.n_entries * RANK * 0.03 / costs.THREADS
    return each + covariance + projection + 2 * costs.factor(design.n_columns), each


class Components:
    """What all the models of one design share."""

    def __init__(self, design: LocalDesign, stiffness: Floats) -> None:
        weights = np.ones(design.n_rows) if design.weights is None else design.weights
        gram = design.weighted_gram(weights, GramPlan(None, ROWS_PER_COLUMN * design.n_columns, True))
        total, self.design = gram.rest[-1, -1], design
        self.mean = gram.rest[-1, :-1] / total * (stiffness[-1, 0] == 0)
        self.covariance = gram.rest[:-1, :-1] / total - self.mean * self.mean[:, None]
        noise = np.broadcast_to(gram.noise, len(gram.rest))[:-1]
        # Columns that the sample misses, or that float32 blurs, must not seem to have no variance.
        variance = (design.moments.spread if stiffness[-1, 0] == 0 else design.moments.squares)[
            :, 0
        ] / design.moments.total
        np.fill_diagonal(self.covariance, np.maximum(self.covariance.diagonal(), 0.3 * variance) + 10 * noise / total)
        # Subspace iteration, on columns scaled as a typical Hessian's diagonal would scale them.
        scales = np.maximum(self.covariance.diagonal() * 0.2 * total / design.n_margins + stiffness[:-1, 0], TINY)[
            :, None
        ]
        basis = np.random.default_rng(0).standard_normal((design.n_columns, RANK)) / np.sqrt(scales)
        for _ in range(2):
            basis = _product(self.covariance, basis) / scales
            lengths = _native.Cholesky.of(_product(basis.T, basis * scales), np.zeros(RANK))
            basis = np.ascontiguousarray(lengths.solve(basis.T, half=True).T)
        self.basis, self.projected = basis, design.projected(basis, self.mean)
        self.inner_covariance = _product(basis.T, _product(self.covariance, basis))
        self.ridge, self.stiffness = np.zeros((RANK + 1, RANK + 1)), np.empty(0)
        self._factors: dict[float, tuple[_native.Cholesky, _native.Cholesky]] = {}

    def set_stiffness(self, stiffness: Floats) -> None:
        if stiffness is not self.stiffness:
            self.stiffness, self._factors = stiffness, {}
            self.ridge[:-1, :-1] = _product(self.basis.T, self.basis * stiffness[:-1])

    def shared_factors(self, totals: list[float]) -> list[tuple[_native.Cholesky, _native.Cholesky]]:
        """For each total curvature, the shared model's factors in all directions and in the components."""
        self._factors = {
            total: self._factors.get(total)
            or (
                _native.Cholesky.of(self.covariance, self.stiffness[:-1, 0] / total),
                _native.Cholesky.of(self.inner_covariance + self.ridge[:-1, :-1] / total, np.zeros(RANK)),
            )
            for total in totals
        }
        return list(self._factors.values())


class PrincipalBlocks:
    def __init__(self, components: Components, point: Point) -> None:
        self.components, extra = components, np.append(np.zeros(RANK), components.stiffness[-1])
        grams = components.projected.margin_blocks(point, GramPlan(None, ROWS_PER_COMPONENT * RANK))
        self.blocks = MarginBlocks([Gram.of(gram.rest + components.ridge) for gram in grams], extra[:, None])
        totals = np.array([gram.rest[-1, -1] for gram in grams])
        totals = np.maximum(totals, 1e-3 * totals.max() + TINY)
        levels = np.round(np.log(totals) / np.log(LEVEL_RATIO))
        self.groups = [(LEVEL_RATIO**level, np.flatnonzero(levels == level)) for level in np.unique(levels).tolist()]
        self.factors = components.shared_factors([total for total, _ in self.groups])
        self.scales = (totals * LEVEL_RATIO**levels) ** -0.5
        sums = components.design.curvature_sums(point)
        self.totals = sums[-1] + components.stiffness[-1] + TINY
        self.means = sums[:-1] / self.totals

    def solve(self, gradient: Floats) -> Floats:
        basis = self.components.basis
        centred, step = gradient[:-1] - self.means * gradient[-1], np.empty(gradient.shape)
        projected = _product(basis.T, centred)
        own = self.blocks.solve(np.vstack([projected, 0 * gradient[-1]]))[:-1]
        for (_, margins), (outer, inner) in zip(self.groups, self.factors, strict=True):
            step[:-1, margins] = outer.solve(centred[:, margins]) * self.scales[margins]
            own[:, margins] -= inner.solve(projected[:, margins]) * self.scales[margins]
        step[:-1] += _product(basis, own)
        step[-1] = gradient[-1] / self.totals - (self.means * step[:-1]).sum(axis=0)
        return step
