"""The design of proportional odds. Its columns are X's, and then one for each threshold."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import expit

from fastlogit._designs.design import Design, DualChange, Plan, Point
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage, SparseStorage
from fastlogit._designs.wrapped import Scores, WrappedDesign
from fastlogit._losses import loss_for
from fastlogit._losses.ordinal import gap_losses, gap_odds
from fastlogit._types import Floats


class OrdinalDesign(WrappedDesign):
    """`source` has the `Ordinal` loss, and weight in every class.

    The inner design has each row once for each threshold beside its class, labelled by whether it lies above that.
    """

    def __init__(self, source: LocalDesign) -> None:
        self.source, self.classes, n_thresholds = source, source.y.astype(np.intp), source.n_classes - 1
        is_above, self.origins = np.nonzero([self.classes < n_thresholds, self.classes > 0])
        cuts = -sp.eye_array(n_thresholds, format="csr")[self.classes[self.origins] - is_above]
        array = source.storage.to_array()[self.origins]
        storage = (
            SparseStorage(sp.hstack([sp.csr_array(array), cuts], format="csr"))
            if source.is_sparse or n_thresholds > 4 * source.n_columns + 20
            else DenseStorage(np.hstack([array, cuts.toarray()]))
        )
        weights = None if source.weights is None else source.weights[self.origins]
        offset = None if source.offset is None else source.offset.take(self.origins, axis=1)
        super().__init__(LocalDesign(storage, is_above.astype(float), loss_for(2), weights, offset), source.loss)
        # The gaps are this matrix times the coefficients, and weigh as much as the classes in them.
        self.differences = np.diff(np.eye(n_thresholds, self.n_columns + 1, source.n_columns), axis=0)
        self.gap_weights = source.class_totals[1:-1, None]

    def start(self) -> Floats:
        coef, source = super().start(), self.source
        coef[source.n_columns : -1, 0] = self.loss.null_intercepts(source.class_totals)
        if source.offset is not None:
            coef[source.n_columns : -1] += np.median(source.offset)
        return coef

    def derived(self, change: Callable[[LocalDesign], LocalDesign], **facts: Any) -> Design:
        return OrdinalDesign(change(self.source))

    def _odds(self, coef: Floats) -> Floats:
        return gap_odds(self.differences @ coef)

    def _gap_curvatures(self, point: Point) -> Floats:
        odds = self._odds(point.coef)
        return self.gap_weights * odds * (1 + odds)

    def evaluate(self, coef: Floats, plan: Plan | None = None) -> Point:
        point = self.inner.evaluate(coef)
        point.loss += float((self.gap_weights * gap_losses(self.differences @ coef)).sum())
        point.gradient -= self.differences.T @ (self.gap_weights * self._odds(coef))
        return point

    def hessian_product(self, point: Point, direction: Floats) -> Floats:
        of_gaps = self.differences.T @ (self._gap_curvatures(point) * (self.differences @ direction))
        return self.inner.hessian_product(point, direction) + of_gaps

    def hessian(self, point: Point, plan: Plan) -> Floats:
        differences = self.differences[:, plan.rows]
        return self.inner.hessian(point, plan) + differences.T @ (self._gap_curvatures(point) * differences)

    def dual_change(self, point: Point, step: Floats) -> DualChange:
        """A gap's odds move as a probability does, with a divergence that has the same bound."""
        odds = self._odds(point.coef)
        asked = -(1 + odds) * (self.differences @ step) * (odds > 0)
        growth, weights = np.maximum(asked, -1), self.gap_weights * odds
        divergence = float((weights * 0.5 * growth**2 * (1 + np.maximum(-growth, 0))).sum())
        of_gaps = DualChange(-self.differences.T @ (weights * growth), divergence, -float(asked.min(initial=0)))
        return self.inner.dual_change(point, step) + of_gaps

    def gradient_magnitudes(self, coef: Floats) -> Floats:
        of_gaps = np.abs(self.differences.T) @ (self.gap_weights * self._odds(coef))
        return self.inner.gradient_magnitudes(coef) + of_gaps

    def scores(self, coef: Floats) -> Scores:
        inner, source = self.inner, self.source
        margins = inner.margins(coef)[:, 0] + (0 if inner.offset is None else inner.offset[0])
        entries = expit(margins) - inner.y, (self.origins, np.arange(inner.n_rows))
        of_cuts = sp.csr_array(entries, (source.n_rows, inner.n_rows)) @ inner.storage.to_array()
        of_gaps = sp.csr_array(np.pad(self._odds(coef) * self.differences[:, :-1], [(1, 1), (0, 0)]))[self.classes]
        weights = np.ones(source.n_rows) if source.weights is None else source.weights
        return Scores(of_cuts - of_gaps, weights, np.arange(source.n_rows))
