"""Robust covariances, H⁻¹ (Σ s s.T) H⁻¹, where s is the score of an observation or of a cluster."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from fastlogit._designs.design import Design
from fastlogit._designs.gram import GramPlan
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.wrapped import Scores, WrappedDesign
from fastlogit._inference import rows
from fastlogit._inference.layout import Layout
from fastlogit._inference.likelihood import Estimate
from fastlogit._inference.observations import read_labels
from fastlogit._inputs.matrix import as_storage
from fastlogit._solvers.costs import exact_plan
from fastlogit._types import Floats, Indices


@dataclass(frozen=True)
class Covariance:
    """The kind that was asked for. `trials` and `clusters` need a design in memory."""

    kind: str
    n_units: float  # the independent observations, if there are no clusters
    trials: Floats | None = None
    clusters: Indices | None = None
    n_clusters: int = 0

    def clustered(self, groups: Any, design: LocalDesign) -> Covariance:
        clusters = read_labels("groups", groups, design.n_rows)
        if (count := int(np.count_nonzero(np.bincount(clusters, design.weights)))) < 2:
            raise ValueError("A cluster-robust covariance needs at least 2 groups.")
        return replace(self, clusters=clusters, n_clusters=count)

    @property
    def is_robust(self) -> bool:
        return self.kind != "model"

    @property
    def description(self) -> str:
        names = {"model": "model-based", "cluster": f"cluster-robust ({self.n_clusters:,} groups)"}
        return f"{names.get(self.kind, self.kind)} standard errors"

    def factor(self, size: int) -> float:
        """The correction for a small sample."""
        count, n_clusters = self.n_units, self.n_clusters
        if self.kind in ("model", "HC0"):
            return 1.0
        if count <= size:
            raise ValueError(
                f"cov_type={self.kind!r} needs more observations than coefficients, but there are {count:g} and "
                f"{size}. Weights count as observations."
            )
        return (count if self.kind == "HC1" else (count - 1) * n_clusters / (n_clusters - 1)) / (count - size)

    def by_row(self, design: LocalDesign) -> tuple[Indices, Floats]:
        """Each row's cluster, and the factor that makes its weighted residual its part in that cluster's score."""
        if self.clusters is not None:
            return self.clusters, np.ones(design.n_rows)
        copies = rows.copies_of(design, self.trials)
        return np.arange(design.n_rows), 1 / np.sqrt(np.where(copies > 0, copies, 1))

    def unadjusted_root(self, design: Design, layout: Layout, estimate: Estimate) -> Floats:
        """A root of the covariance, without `factor`."""
        coef, root, weak = layout.to_coef(estimate.parameters), estimate.inverse.root, estimate.inverse.weak
        if not self.is_robust:
            return root
        if isinstance(design, WrappedDesign):
            meat = self._whitened_meat(design.scores(coef), root)
        else:
            sums = design.total(_Meat(layout, coef, exact_plan(design), root[:, weak], self.trials, self.clusters))
            meat = root.T @ sums[:, : layout.size] @ root
            measured = root.T @ sums[:, layout.size :]
            meat[:, weak], meat[weak] = measured, measured.T
        # With few clusters the meat is singular, which a pivoted factor allows.
        lower, pivots, rank, _ = lapack.dpstrf(meat, lower=True)
        return root[:, pivots - 1] @ np.tril(lower)[:, : max(rank, 1)]

    def _whitened_meat(self, scores: Scores, root: Floats) -> Floats:
        if self.clusters is None:
            adder = sp.diags_array(np.sqrt(scores.weights), format="csr")
        else:
            adder = sp.csr_array((scores.weights, (self.clusters[scores.rows], np.arange(len(scores.rows)))))
        meat = np.zeros_like(root)
        for _, sums in rows.blocks(as_storage(adder @ scores.gradients), len(root)):
            whitened = sums @ root
            meat += whitened.T @ whitened
        return meat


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
