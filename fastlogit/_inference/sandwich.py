"""Robust covariances, H⁻¹ (Σ s s.T) H⁻¹, where s is the score of an observation or of a cluster."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from fastlogit._designs.design import Design
from fastlogit._designs.gram import GramPlan
from fastlogit._designs.local import LocalDesign
from fastlogit._inference import rows
from fastlogit._inference.information import Whitening
from fastlogit._inference.layout import Layout
from fastlogit._solvers.costs import exact_plan
from fastlogit._types import Floats, Indices


def robust_root(
    design: Design, layout: Layout, coef: Floats, inverse: Whitening, trials: Floats | None, clusters: Indices | None
) -> Floats:
    """A root of the sandwich, without a small-sample factor. `trials` and `clusters` need a design in memory."""
    root, weak = inverse.root, inverse.weak
    sums = design.total(_Meat(layout, coef, exact_plan(design), root[:, weak], trials, clusters))
    meat = root.T @ sums[:, : layout.size] @ root
    measured = root.T @ sums[:, layout.size :]
    meat[:, weak], meat[weak] = measured, measured.T
    # With few clusters the meat is singular, which a pivoted factor allows.
    lower, pivots, rank, _ = lapack.dpstrf(meat, lower=True)
    return root[:, pivots - 1] @ np.tril(lower)[:, : max(rank, 1)]


@dataclass(frozen=True)
class _Meat:
    """Gives a part's Σ s s.T, and beside it that matrix's products with the weak directions, through the data."""

    layout: Layout
    coef: Floats
    plan: GramPlan
    weak: Floats
    trials: Floats | None
    clusters: Indices | None

    def __call__(self, part: LocalDesign) -> Floats:
        scores = self._scores(part)
        meat = self._by_row(part, scores) if self.clusters is None else self._by_cluster(part, scores, self.clusters)
        return np.column_stack([meat, *(self._product(part, scores, direction) for direction in self.weak.T)])

    def _scores(self, part: LocalDesign) -> Floats:
        """Logits x rows; a row's score is its entry here times x."""
        observed = part.y if part.n_margins == 1 else part.y == np.arange(1, part.n_margins)[:, None]
        residuals, weights = observed - rows.probabilities(part, self.coef), rows.weights_of(part)
        if self.clusters is not None:
            return residuals * weights
        # A weight counts independent copies of a row, whereas a row's trials make one observation.
        return residuals * np.sqrt(weights if self.trials is None else weights * self.trials)

    def _by_row(self, part: LocalDesign, scores: Floats) -> Floats:
        order = self.layout.rows
        meat = np.empty((len(scores), len(order)) * 2)
        for first, second in combinations_with_replacement(range(len(scores)), 2):
            weights = scores[first] * scores[second]
            gram = part.weighted_gram(np.maximum(weights, 0), self.plan).to_array()
            if first != second:
                gram = gram - part.weighted_gram(np.maximum(-weights, 0), self.plan).to_array()
            meat[first, :, second] = meat[second, :, first] = gram[np.ix_(order, order)]
        return meat.reshape(self.layout.size, -1)

    def _by_cluster(self, part: LocalDesign, scores: Floats, clusters: Indices) -> Floats:
        matrix = part.storage.to_array()
        blocks: list[Any] = []
        for own in scores:
            adder = sp.csc_array((own, clusters, np.arange(part.n_rows + 1)), (clusters.max() + 1, part.n_rows))
            blocks += [adder.sum(axis=1)[:, None]] * self.layout.fit_intercept + [adder @ matrix]
        if not sp.issparse(matrix):
            sums = np.hstack(blocks)
            return sums.T @ sums
        sums = sp.hstack([sp.csr_array(block) for block in blocks], format="csr")
        if sums.nnz > 0.05 * sums.shape[0] * sums.shape[1]:
            sums = sums.toarray()
            return sums.T @ sums
        return (sums.T @ sums).toarray()

    def _product(self, part: LocalDesign, scores: Floats, direction: Floats) -> Floats:
        along = (scores * rows.margins(part.storage, self.layout.to_coef(direction))[-len(scores) :]).sum(axis=0)
        if self.clusters is not None:
            along = np.bincount(self.clusters, along)[self.clusters]
        return self.layout.stack(rows.column_sums(part, scores * along))
