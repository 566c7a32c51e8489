"""The design of the conditional likelihood."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._designs.design import Design, DualChange, Plan, Point
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.wrapped import Scores, WrappedDesign
from fastlogit._losses.conditional import Conditional
from fastlogit._types import Floats, Indices

_BLOCK_ELEMENTS = 1 << 22


class ConditionalDesign(WrappedDesign):
    """The inner design's rows go by stratum, and each has its stratum's weight. `origins` are their places as given.

    A point's curvature is its margins and residuals.
    """

    loss: Conditional

    def __init__(self, inner: LocalDesign, loss: Conditional, origins: Indices) -> None:
        super().__init__(inner, loss)
        self.origins, self.weights = origins, np.ones(inner.n_rows) if inner.weights is None else inner.weights

    def derived(self, change: Callable[[LocalDesign], LocalDesign], **facts: Any) -> Design:
        return ConditionalDesign(change(self.inner), self.loss, self.origins)

    def _changes(self, direction: Floats) -> Floats:
        return self.inner.margins(direction)[:, 0] if self.n_columns else np.zeros(self.n_rows)

    def _margins(self, coef: Floats) -> Floats:
        return self._changes(coef) + (0 if self.inner.offset is None else self.inner.offset[0])

    def _column_sums(self, values: Floats) -> Floats:
        """Each row of `values` adds up to zero in every stratum, and so has no sum for the intercept."""
        sums = self.inner.transposed_product(values * self.weights) if self.n_columns else np.empty((1, len(values)))
        sums[-1] = 0
        return sums

    def residuals(self, coef: Floats) -> Floats:
        return self.loss.terms(self._margins(coef)).residuals

    def evaluate(self, coef: Floats, plan: Plan | None = None) -> Point:
        losses, residuals, _ = self.loss.terms(margins := self._margins(coef))
        loss = float((losses * self.weights[self.loss.starts[:-1]]).sum())
        return Point(coef, loss, self._column_sums(residuals[None]), (margins, residuals))

    def hessian_product(self, point: Point, direction: Floats) -> Floats:
        return self._column_sums(self.loss.terms(point.curvature[0], self._changes(direction)[None]).products)

    def hessian(self, point: Point, plan: Plan) -> Floats:
        hessian, array = np.zeros((self.n_columns + 1,) * 2), self.inner.storage.to_array()
        step = max(_BLOCK_ELEMENTS // self.n_rows, 8)
        for start in range(0, self.n_columns, step):
            block = slice(start, min(start + step, self.n_columns))
            directions = array[:, block].T.toarray() if self.is_sparse else array[:, block].T
            hessian[:, block] = self._column_sums(self.loss.terms(point.curvature[0], directions).products)
        hessian = (hessian + hessian.T) / 2
        return hessian[np.ix_(plan.rows, plan.rows)]

    def dual_change(self, point: Point, step: Floats) -> DualChange:
        """The probabilities that move are those of a stratum's choices of cases. They are too many to clip."""
        (margins, residuals), changes = point.curvature, self._changes(step)
        gradient = self._column_sums(self.loss.terms(margins, changes[None]).products)
        drop = self.loss.largest_drop(residuals, changes)
        divergence = 0.5 * (1 + drop) * abs(float((gradient * step).sum()))
        return DualChange(gradient, divergence if drop <= 1 else np.inf, drop)

    def _magnitudes(self) -> Any:
        return abs(self.inner.storage.to_array())

    def gradient_magnitudes(self, coef: Floats) -> Floats:
        sizes = np.abs(self.residuals(coef)) * self.weights
        return np.append(sizes @ self._magnitudes(), sizes.sum())[:, None]

    def advantages(self, direction: Floats) -> Floats:
        least, most = self.loss.leads(self._changes(direction))
        sizes = np.maximum.reduceat(self._magnitudes() @ np.abs(direction[:-1, 0]), self.loss.starts[:-1])
        return np.array([(-least / np.maximum(sizes, np.finfo(float).tiny)).max(), -least.min(), most.max()])

    def scores(self, coef: Floats) -> Scores:
        adder = sp.csr_array((self.residuals(coef), np.arange(self.n_rows), self.loss.starts))
        firsts = self.loss.starts[:-1]
        return Scores(adder @ self.inner.storage.to_array(), self.weights[firsts], self.origins[firsts])
