"""The design of any joint loss."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastlogit._cached import cached_property
from fastlogit._designs.design import Design, DualChange, Moments, Plan, Point, Sum
from fastlogit._designs.local import LocalDesign
from fastlogit._losses.joint import JointLoss
from fastlogit._types import Floats, Indices

_BLOCK_ELEMENTS = 1 << 22
_ROW_COST = 100  # of a joint loss with its derivatives, in nanoseconds


class JointDesign(Design):
    """Its columns are the source's, and then the loss's own parameters. A point's curvature is the loss's expansion.

    The source's rows are in the order that the loss needs, and `origins` has their places in the design as `given`.
    """

    loss: JointLoss  # type: ignore[assignment]
    _last: Point | None = None

    def __init__(self, source: LocalDesign, loss: JointLoss, given: LocalDesign, origins: Indices) -> None:
        self.source, self.loss, self.given, self.origins = source, loss, given, origins
        self.n_rows, self.n_columns, self.n_entries = source.n_rows, source.n_columns + loss.n_own, source.n_entries
        self.is_sparse, self.has_offset = source.is_sparse, source.has_offset
        self.class_totals, self.least_weight = source.class_totals, source.least_weight
        self.own, self.others = slice(source.n_columns, -1), np.append(np.arange(source.n_columns), -1)

    def hessian_cost(self) -> float:
        return super().hessian_cost() + _ROW_COST * self.n_rows

    def derived(self, change: Callable[[LocalDesign], LocalDesign], **facts: Any) -> JointDesign:
        return type(self)(change(self.last_columns), self.loss, self.given, self.origins)

    def total(self, work: Callable[[LocalDesign], Sum], combine: Callable[[Sum, Sum], Sum] | None = None) -> Sum:
        """Only for work on the source's columns."""
        return work(self.source)

    @cached_property
    def moments(self) -> Moments:
        """An own parameter counts as a column of ones."""
        known = self.source.moments
        ones = np.full((self.loss.n_own, 1), known.total)
        return Moments(known.total, np.vstack([known.sums, ones]), np.vstack([known.squares, ones]))

    @cached_property
    def array(self) -> Any:
        return self.source.storage.to_array()

    def start(self) -> Floats:
        coef = np.zeros((self.n_columns + 1, 1))
        coef[self.own, 0] = self.loss.start(self.source.offset)
        return coef

    @property
    def last_columns(self) -> LocalDesign:
        return self.source

    def columns_at(self, point: Point) -> LocalDesign:
        """Those that the second derivatives go through."""
        return self.source

    def _changes(self, part: LocalDesign, direction: Floats) -> Floats:
        return part.margins(direction[self.others])[:, 0] if part.n_columns else np.full(self.n_rows, direction[-1, 0])

    def _joined(self, part: LocalDesign, by_row: Floats, own: Floats) -> Floats:
        out = np.empty((self.n_columns + 1, 1))
        out[self.others], out[self.own, 0] = _column_sums(part, by_row[None]), own
        return out

    def margins(self, coef: Floats) -> Floats:
        changes = self._changes(self.source, coef)
        return changes if self.source.offset is None else changes + self.source.offset[0]

    def proposal(self) -> Floats | None:
        """Coefficients within a small step of the optimum, if it has a quick way to find them."""
        return None

    def expansion(self, coef: Floats) -> Any:
        return self.loss.at(self.margins(coef), coef[self.own, 0])

    def evaluate(self, coef: Floats, plan: Plan | None = None) -> Point:
        """The same point is often asked for twice in a row."""
        if (point := self._last) is None or not np.array_equal(point.coef, coef):
            near = self.expansion(coef)
            point = self._last = Point(
                coef.copy(), near.value, self._joined(self.last_columns, near.residuals, near.own_gradient), near
            )
        return point

    def hessian_product(self, point: Point, direction: Floats) -> Floats:
        near, part, own = point.curvature, self.columns_at(point), direction[self.own, 0]
        changes, (cross, among) = self._changes(part, direction), near.own_curvature()
        by_row = near.curve(changes[None])[0]
        return self._joined(part, by_row + cross.T @ own if len(own) else by_row, cross @ changes + among @ own)

    def column_blocks(self) -> Iterator[tuple[slice, Floats]]:
        """The source's, a few at a time, as dense rows."""
        width, step = self.source.n_columns, max(_BLOCK_ELEMENTS // self.n_rows, 8)
        for start in range(0, width, step):
            columns = self.array[:, (block := slice(start, min(start + step, width)))].T
            yield block, np.ascontiguousarray(columns.toarray() if self.is_sparse else columns, np.float64)

    def hessian(self, point: Point, plan: Plan) -> Floats:
        if (near := point.curvature).diagonal is not None:
            gram = self.columns_at(point).weighted_gram(near.diagonal)
        else:
            gram = np.zeros((self.source.n_columns + 1,) * 2)
            for block, columns in self.column_blocks():
                gram[:, block] = _column_sums(self.source, near.curve(columns))
            if self.n_columns in plan.rows:
                gram[:, -1:] = _column_sums(self.source, near.curve(np.ones((1, self.n_rows))))
        return self._bordered((gram + gram.T) / 2, *near.own_curvature())[np.ix_(plan.rows, plan.rows)]

    def weighted_gram(self, weights: Floats) -> Floats:
        """The Hessian if these were the rows' curvatures."""
        return self._bordered(self.source.weighted_gram(weights), *self.loss.even_curvature(weights))

    def _bordered(self, gram: Floats, cross: Any, among: Floats) -> Floats:
        out, sums = np.empty((self.n_columns + 1,) * 2), cross @ self.array
        sums = np.column_stack([sums if isinstance(sums, np.ndarray) else sums.toarray(), cross.sum(axis=1)])
        out[np.ix_(self.others, self.others)], out[self.own, self.own] = gram, among
        out[self.own, self.others], out[self.others, self.own] = sums, sums.T
        return out

    def curvature_moments(self, point: Point) -> Moments:
        diagonal = self.hessian(point, Plan.whole(self)).diagonal()[:-1, None]
        return Moments(np.zeros(1), np.zeros_like(diagonal), diagonal)

    def dual_change(self, point: Point, step: Floats) -> DualChange:
        """No probability is clipped, so a step that would take all of one proves nothing."""
        drop = point.curvature.largest_drop(self._changes(self.columns_at(point), step), step[self.own, 0])
        gradient = self.hessian_product(point, step)
        return DualChange(gradient, 0.5 * (1 + drop) * abs(np.vdot(gradient, step)) if drop <= 1 else np.inf, drop)

    def gradient_magnitudes(self, coef: Floats) -> Floats:
        sizes = np.abs(self.evaluate(coef).curvature.residuals)
        return np.append(sizes @ abs(self.array), np.full(self.loss.n_own + 1, 2 * self.class_totals.sum()))[:, None]

    def ray_changes(self, direction: Floats) -> Floats:
        return self._changes(self.source, direction)

    def advantages(self, direction: Floats) -> Floats:
        sizes = abs(self.array) @ np.abs(direction[: self.source.n_columns, 0])
        least, most, sizes = self.loss.leads(self.ray_changes(direction), sizes, direction[self.own, 0])
        return np.array([(-least / np.maximum(sizes, np.finfo(float).tiny)).max(), -least.min(), most.max()])

    def scores(self, coef: Floats) -> tuple[Any, Indices]:
        """The weighted gradient of each independent observation's loss, and the place of one of its rows as given."""
        gradients, rows = self.evaluate(coef).curvature.scores(self.array)
        return gradients, self.origins[rows]


def _column_sums(part: LocalDesign, values: Floats) -> Floats:
    return part.transposed_product(values) if part.n_columns else values.sum(axis=1)[None]
