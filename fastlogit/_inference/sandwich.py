"""Robust covariances, H⁻¹ (Σ s s.T) H⁻¹, where s is the score of an observation or of a cluster."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement, compress
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import lapack

from fastlogit._designs.design import Design
from fastlogit._designs.joint import JointDesign
from fastlogit._designs.local import LocalDesign
from fastlogit._inference import aliasing, rows
from fastlogit._inference.delta import Uncertainty
from fastlogit._inference.groupings import renumbered
from fastlogit._inference.layout import Layout
from fastlogit._inference.likelihood import Estimate
from fastlogit._inference.observations import Observations, check_weight_type
from fastlogit._inputs.matrix import as_storage
from fastlogit._problem import Status
from fastlogit._types import Floats, Indices

LEAST_MEAT = 1e-8  # where the information is 1: a direction with less may have none by construction
LOST_RATIO = 3e4  # the rows behind a finite estimate would need a billion trials for each event


@dataclass(frozen=True)
class Covariance:
    """The kind that was asked for. `trials` and `clusters` need a design in memory."""

    kind: str
    n_units: float  # the independent observations, if there are no clusters
    trials: Floats | None = None
    is_sampled: bool = False  # whether a weighted row is one observation, and not so many
    clusters: Indices | None = None
    n_clusters: int = 0
    strata: Indices | None = None
    second: Covariance | None = None  # of a second way of clustering
    n_absorbed: int = 0

    @classmethod
    def of(
        cls, kind: str, observations: Observations, weight_type: Any, groups: Sequence[Indices] = ()
    ) -> tuple[Observations, Covariance]:
        """The observations come back with any sampling weights scaled."""
        is_open = observations.is_weighted and weight_type is None
        check_weight_type(weight_type, is_open and (kind != "model" or not observations.has_whole_weights()))
        observations = observations.with_mean_weight_of_one() if weight_type == "sampling" else observations
        self = cls(kind, observations.count, observations.trials, weight_type == "sampling")
        if not groups:
            return observations, self
        first, *others = (self._clustered(codes, observations.data.design) for codes in groups)
        return observations, replace(first, second=others[0]) if others else first

    def _clustered(self, codes: Indices, design: Any) -> Covariance:
        clusters = renumbered(codes)[1]
        if (count := int(np.count_nonzero(np.bincount(clusters, design.weights)))) < 2:
            raise ValueError("A cluster-robust covariance needs at least 2 groups.")
        return replace(self, clusters=clusters, n_clusters=count)

    def in_rows(self, rows: Indices) -> Covariance:
        own: Any = {name: each[rows] for name in ("trials", "clusters") if (each := getattr(self, name)) is not None}
        return replace(self, **own, second=self.second and self.second.in_rows(rows))

    @property
    def ways(self) -> list[Indices]:
        """Of clustering."""
        return [] if self.clusters is None else [self.clusters, *(self.second.ways if self.second else ())]

    @property
    def is_robust(self) -> bool:
        return self.kind != "model"

    @property
    def description(self) -> str:
        counts = " and ".join(f"{each.n_clusters:,}" for each in (self, self.second) if each)
        names = {"model": "model-based", "cluster": f"cluster-robust ({counts} groups)"}
        return f"{names.get(self.kind, self.kind)} standard errors"

    @property
    def df(self) -> float:
        return np.inf if self.clusters is None else min(self.n_clusters, (self.second or self).n_clusters) - 1

    def factor(self, size: int) -> float:
        """The correction for a small sample."""
        size += self.n_absorbed
        if self.kind in ("HC1", "cluster") and self.n_units <= size:
            raise ValueError(
                f"cov_type={self.kind!r} needs more observations than coefficients, but there are {self.n_units:g} and "
                f"{size}. Frequency weights count as observations."
            )
        return self.factors(size, self.n_units, self.n_clusters)

    def factors(self, size: int, count: Any, n_clusters: Any) -> Any:
        if self.kind in ("model", "HC0"):
            return 1.0
        return (count if self.kind == "HC1" else (count - 1) * n_clusters / (n_clusters - 1)) / (count - size)

    def copies(self, part: LocalDesign) -> Floats:
        """How many observations each row is. Its trials make only one."""
        copies = rows.copies_of(part, self.trials)
        return np.sign(copies) if self.is_sampled else copies

    def factors_by_row(self, part: LocalDesign) -> Floats:
        """What makes a row's weighted residual its part in the score of its cluster, or of itself."""
        if self.clusters is not None:
            return np.ones(part.n_rows)
        return 1 / np.sqrt(np.where((copies := self.copies(part)) > 0, copies, 1))

    def uncertainty(self, design: Design, layout: Layout, estimate: Estimate) -> Uncertainty:
        found, singular = Uncertainty(estimate.inverse.root), []
        if self.is_robust:
            ways = [self]
            if self.second:  # Cameron, Gelbach and Miller (2011): add both, and take off what lies in their cells
                (first, second), given = self.ways, getattr(design, "given", design)
                ways += [self._clustered(codes, given) for codes in (second, first * (second.max() + 1) + second)]
            roots, are_singular = zip(*(way._root(design, layout, estimate) for way in ways), strict=True)
            found = Uncertainty(np.hstack(roots[:2]), self.df, found.root, overlap=roots[2] if self.second else None)
            singular = list(compress(ways[:2], are_singular))
        if estimate.ray is None and not singular:
            return found
        coef = layout.to_coef(estimate.parameters)[design.others if isinstance(design, JointDesign) else slice(None)]
        even = aliasing.even_root(design if singular else design.derived(partial(_tamed, coef)), layout.rows)
        blind: Any = np.hstack([even[:, :0], *(way._blind_directions(design, layout, even) for way in singular)])
        blind = blind if blind.size else None
        if blind is None and estimate.ray is None:
            return found
        by_logit: Any = partial(np.kron, np.eye(layout.n_logits))
        found = replace(found, even=by_logit(even), blind=None if blind is None else by_logit(blind))
        found = found if estimate.ray is None else replace(found, lost_ratio=LOST_RATIO)
        is_all_lost = estimate.ray is not None and (estimate.status is Status.SEPARATED or not found.are_lost().any())
        return replace(found, lost_ratio=0.0) if is_all_lost else found

    def _root(self, design: Design, layout: Layout, estimate: Estimate) -> tuple[Floats, bool]:
        """Of one sandwich; and whether that is singular, as with few clusters, which a pivoted factor allows."""
        lower, pivots, rank, _ = lapack.dpstrf(self._meat(design, layout, estimate), lower=True)
        meat = np.tril(lower)[:, : max(rank, 1)] * np.sqrt(self.factor(layout.size))
        return estimate.inverse.root[:, pivots - 1] @ meat, rank < layout.size or lower[-1, -1] ** 2 < LEAST_MEAT

    def _blind_directions(self, design: Design, layout: Layout, even: Floats) -> Floats:
        """Those that move the rows of only one cluster, whose score the fit then makes zero.

        Each cluster gets a number. Such a direction is one among whose moved rows that number does not vary.
        """
        if not isinstance(design, LocalDesign | JointDesign):
            return even[:, :0]
        units = getattr(design, "origins", np.arange(design.n_rows))
        if (labels := self.strata if self.clusters is None else self.clusters) is not None:
            units = labels[units]
        numbers = (1 + np.random.default_rng(0).permutation(units.max() + 1))[units] / (units.max() + 1)
        first, second = (even.T @ aliasing.gram(design, layout.rows, numbers**power) @ even for power in (1, 2))
        means, directions = np.linalg.eigh(first)
        is_blind = np.einsum("ij,ij->j", directions, second @ directions) - means**2 < 1e-9
        return even @ directions[:, is_blind]

    def _meat(self, design: Design, layout: Layout, estimate: Estimate) -> Floats:
        """Where the information is the identity."""
        coef, root, weak = layout.to_coef(estimate.parameters), estimate.inverse.root, estimate.inverse.weak
        if isinstance(design, JointDesign) or self.clusters is not None:
            sums = _squares(self._unit_scores(design, layout, coef), root[:, weak])
        else:
            sums = design.total(partial(self._squares_by_row, layout, coef, root[:, weak]))
        meat, measured = root.T @ sums[:, : layout.size] @ root, root.T @ sums[:, layout.size :]
        meat[:, weak], meat[weak] = measured, measured.T
        return meat

    def _unit_scores(self, design: Any, layout: Layout, coef: Floats) -> Any:
        """A row for each cluster, or else for each independent observation."""
        if isinstance(design, JointDesign):
            scores, places = design.scores(coef)
            return self.adder(self.factors_by_row(design.given)[places], places) @ scores
        matrix, blocks = design.storage.to_array(), []
        for residuals in rows.residuals(design, coef):
            adder = self.adder(residuals)
            blocks += [adder.sum(axis=1)[:, None]] * layout.fit_intercept + [adder @ matrix]
        return rows.side_by_side(blocks)

    def adder(self, factors: Floats, places: Indices | slice = slice(None)) -> Any:
        """The matrix that sums some rows, each times its factor, within any clusters."""
        units = np.arange(len(factors)) if self.clusters is None else self.clusters[places]
        return sp.csc_array((factors, units, np.arange(len(factors) + 1)))

    def _squares_by_row(self, layout: Layout, coef: Floats, weak: Floats, part: LocalDesign) -> Floats:
        """As `_squares`, without forming the scores: a row's is its residual in each logit times x."""
        residuals, order = rows.residuals(part, coef) * self.factors_by_row(part), layout.rows
        meat, products = np.empty((len(residuals), len(order)) * 2), []
        for first, second in combinations_with_replacement(range(len(residuals)), 2):
            gram = part.weighted_gram(residuals[first] * residuals[second])
            meat[first, :, second] = meat[second, :, first] = gram[np.ix_(order, order)]
        for direction in weak.T:
            along = (residuals * rows.margins(part.storage, layout.to_coef(direction))[-len(residuals) :]).sum(axis=0)
            products.append(layout.stack(rows.column_sums(part, residuals * along)))
        return np.column_stack([meat.reshape(layout.size, -1), *products])


def _tamed(coef: Floats, part: LocalDesign) -> LocalDesign:
    """With less weight on far rows: beside an outlier's, all that the other rows know of its column would seem lost."""
    return part.with_weights(rows.weights_of(part) / (1 + np.square(rows.margins(part.storage, coef) / 30).max(axis=0)))


def _squares(scores: Any, weak: Floats) -> Floats:
    """Σ s s.T, and beside it that matrix's products with the weak directions, through the data."""
    if sp.issparse(scores) and scores.nnz < 0.05 * scores.shape[0] * scores.shape[1]:
        meat: Any = (scores.T @ scores).toarray()
    else:
        blocks = (rows.dense(block) for _, block in rows.blocks(as_storage(scores), min(len(weak), 128)))
        meat = sum(block.T @ block for block in blocks)
    return np.hstack([meat, scores.T @ (scores @ weak)])
