"""A model of the Hessian for many dense columns and margins, in two levels. Its solves are a few large products.

In the span of X's leading principal components, each margin has its own Hessian. That is where the margins differ,
since their rows of high curvature lie in different places. In the other directions they share X's covariance, times
their total curvature, as in a Kronecker product. Each margin has its own centre, which takes its intercept out of both.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastlogit import _native, _threads
from fastlogit._designs.local import LocalDesign
from fastlogit._types import Floats

RANK = 48  # twice as many save a tenth of the passes on pixels and on embeddings, and cost as much
ROWS_PER_COMPONENT, ROWS_PER_COLUMN = 20, 4  # in the samples for the two levels
LEVEL_RATIO = 8.0  # margins whose total curvatures are this close share a factor
TINY = 1e-250
_product, _factor = _native.product, _native.Cholesky.of


def suits(design: LocalDesign) -> bool:
    return design.n_margins > 2 and not design.is_sparse and min(design.n_columns / 3, design.n_rows / 20) > RANK


class Principal:
    basis: Floats | None = None
    unit = 0.0  # of the levels

    def __init__(self, design: LocalDesign, kernel: _native.Rows, fit_intercept: bool) -> None:
        self.design, self.kernel, self.fit_intercept = design, kernel, fit_intercept

    def model(self) -> _native.Model:
        design, width = self.design, self.design.n_columns
        each = self.kernel.pass_cost / 2 + design.n_margins * (
            1e5 + 10 * design.n_rows + ROWS_PER_COMPONENT * RANK**3 / 30
        )
        first = ROWS_PER_COLUMN * width**3 / 60 + 2 * _native.factor_cost(width) + design.n_entries * RANK / 20
        return _native.AdaptedModel(self._build, "principal components", each, first_cost=first)

    def _find_components(self, ridge: Floats) -> None:
        design, is_centred = self.design, self.fit_intercept and not ridge[-1, 0]
        weights = np.ones(design.n_rows) if design.weights is None else design.weights
        gram = design.weighted_gram(weights, ROWS_PER_COLUMN * design.n_columns, True)
        mean = gram[-1, :-1] / gram[-1, -1] * is_centred
        self.covariance = covariance = gram[:-1, :-1] / gram[-1, -1] - mean * mean[:, None]
        # Columns that the sample misses must not seem to have no variance.
        squares = (design.moments.spread if is_centred else design.moments.squares)[:, 0]
        np.fill_diagonal(covariance, np.maximum(covariance.diagonal(), 0.3 * squares / design.moments.total))
        # Subspace iteration, on columns scaled as a typical Hessian's diagonal would scale them.
        scales = np.maximum(0.2 * squares[:, None] / design.n_margins + ridge[:-1], TINY)
        basis = np.random.default_rng(0).standard_normal((design.n_columns, RANK)) / np.sqrt(scales)
        for _ in range(2):
            basis = _product(covariance, basis) / scales
            lengths = _product(basis.T, basis * scales)
            lengths[np.diag_indices(RANK)] *= 1 + 1e-10
            basis = _product(basis, np.linalg.inv(np.linalg.cholesky(lengths + TINY * np.eye(RANK))).T)
        self.basis, self.inner_covariance = basis, _product(basis.T, _product(covariance, basis))
        self.projected = design.with_array(
            design.margins(np.vstack([basis, -_product(mean[None], basis)]), single=True)
        )
        self.ridge = np.empty(0)

    def _shared(self, level: float) -> tuple[_native.Cholesky, Floats]:
        """For a total curvature, the shared model's factor in all directions, and its inverse in the components."""
        if level not in self.levels:
            inner = _factor(self.inner_covariance + self.inner_ridge / level, np.zeros(RANK))
            self.levels[level] = _factor(self.covariance, self.ridge[:-1, 0] / level), inner.solve(np.eye(RANK))
        return self.levels[level]

    def _own_inverse(self, curvature: Floats) -> Floats:
        gram = self.projected.weighted_gram(curvature, ROWS_PER_COMPONENT * RANK)
        total = gram[-1, -1] + self.ridge[-1, 0] + TINY
        centred = gram[:-1, :-1] - gram[-1, :-1] * gram[:-1, -1:] / total * self.fit_intercept
        return _factor(centred + self.inner_ridge, 1e-6 * gram.diagonal()[:-1]).solve(np.eye(RANK))

    def _build(self, ridge: Floats, precision: float) -> Callable[[Floats], Floats]:
        if self.basis is None:
            self._find_components(ridge)
        basis = self.basis
        assert basis is not None
        if not np.array_equal(ridge, self.ridge):
            self.ridge, self.inner_ridge = ridge, _product(basis.T, basis * ridge[:-1])
            self.levels: dict[float, tuple[_native.Cholesky, Floats]] = {}
        curvatures = np.array([self.kernel.coupling(k, k) for k in range(self.design.n_margins)])
        inverses = np.array(_threads.run(lambda k: self._own_inverse(curvatures[k]), len(curvatures)))
        sums = self.kernel.ask("transpose", curvatures)
        totals = np.maximum(sums[-1], 1e-3 * sums[-1].max() + TINY)
        self.unit = self.unit or totals.mean() / 2  # curvatures fall as a fit goes on
        levels = self.unit * LEVEL_RATIO ** np.round(np.log(totals / self.unit) / np.log(LEVEL_RATIO))
        scales, groups = (totals * levels) ** -0.5, [(level, levels == level) for level in np.unique(levels).tolist()]
        for level, margins in groups:
            inverses[margins] -= self._shared(level)[1] * scales[margins, None, None]
        of_intercepts = self.fit_intercept / (sums[-1] + ridge[-1] + TINY)
        means = sums[:-1] * of_intercepts

        def solve(gradient: Floats) -> Floats:
            centred, step = gradient[:-1] - means * gradient[-1], np.empty(gradient.shape)
            step[:-1] = _product(basis, np.einsum("kab,bk->ak", inverses, _product(basis.T, centred)))
            for level, margins in groups:
                step[:-1, margins] += self.levels[level][0].solve(centred[:, margins]) * scales[margins]
            step[-1] = gradient[-1] * of_intercepts - (means * step[:-1]).sum(axis=0)
            return step

        return solve
