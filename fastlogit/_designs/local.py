"""The design of data in this process's memory, which alone can also give single rows and columns."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fastlogit import _native, _threads
from fastlogit._designs.design import Design, DualChange, Moments, Point, Sum
from fastlogit._designs.gram import Gram, GramPlan, dense_gram, from_pairs, sparse_gram
from fastlogit._designs.storage import DenseStorage, ShiftedStorage, Storage
from fastlogit._losses import Loss, loss_for
from fastlogit._types import Floats, Indices

LEAST_TILED_MARGINS = 16  # from here on, matrix products beat the kernels that stream X


class LocalDesign(Design):
    """X with its targets. All vectors are contiguous float64, and `offset` is n_margins x n_rows."""

    wants_means = False  # whether the next `evaluate` should find `column_means`, as `moments` will not be asked for

    def __init__(
        self, storage: Storage, y: Floats, loss: Loss, weights: Floats | None = None, offset: Floats | None = None
    ) -> None:
        if isinstance(loss, int):
            loss = loss_for(loss)
        self.storage, self.y, self.loss, self.weights, self.offset = storage, y, loss, weights, offset
        self.matrix = matrix = storage.matrix
        self.n_rows, self.n_columns, self.n_entries = matrix.n_rows, matrix.n_columns, matrix.n_entries
        self.is_sparse, self.has_offset = matrix.is_sparse, offset is not None
        self.flat_offset = None if offset is None else offset.ravel()

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalDesign, (self.storage, self.y, self.loss, self.weights, self.offset)

    @property
    def in_memory(self) -> LocalDesign:  # type: ignore[override]
        return self

    @property
    def n_classes(self) -> int:
        return self.loss.n_classes

    @cached_property
    def class_totals(self) -> Floats:  # type: ignore[override]
        return self.loss.class_totals(self.y, self.weights)

    @cached_property
    def least_weight(self) -> float:  # type: ignore[override]
        return 1.0 if self.weights is None else float(self.weights.min(where=self.weights > 0, initial=np.inf))

    def total(self, work: Callable[[LocalDesign], Sum], combine: Callable[[Sum, Sum], Sum] | None = None) -> Sum:
        return work(self)

    def derived(self, change: Callable[[LocalDesign], LocalDesign], **facts: Any) -> LocalDesign:
        return change(self)

    def with_storage(self, storage: Storage) -> LocalDesign:
        return LocalDesign(storage, self.y, self.loss, self.weights, self.offset)

    def with_array(self, array: np.ndarray) -> LocalDesign:
        return self.with_storage(DenseStorage(array))

    def with_columns(self, columns: Indices) -> LocalDesign:
        return self if len(columns) == self.n_columns else self.with_storage(self.storage.subset(columns))

    def with_shift(self, shift: Floats) -> LocalDesign:
        return self.with_storage(ShiftedStorage(self.storage, shift))

    def with_weights(self, weights: Floats) -> LocalDesign:
        return LocalDesign(self.storage, self.y, self.loss, weights, self.offset)

    @cached_property
    def in_single_precision(self) -> LocalDesign:
        """The same dense design, whose passes multiply in float32. It may hold a copy of half X's size."""
        rough = self.with_storage(self.storage.in_single_precision())
        rough._operand = _native.in_single_precision(rough.matrix, self.n_margins)
        return rough

    @property
    def _roughest(self) -> LocalDesign:
        """For models of the Hessian, which are not worth a copy of their own."""
        return vars(self).get("in_single_precision", self)

    def against_rest(self, k: int) -> LocalDesign:
        offset = None if self.offset is None else self.offset[k : k + 1]
        y, weights = self.loss.against_rest(self.y, self.weights, k)
        return LocalDesign(self.storage, y, loss_for(2), weights, offset)

    def rows(self, rows: Indices, factors: Floats | None = None) -> LocalDesign:
        """A copy of some rows, with their weights multiplied by `factors`."""
        weights = factors if self.weights is None else self.weights[rows] * (1.0 if factors is None else factors)
        offset = None if self.offset is None else self.offset.take(rows, axis=1)
        return LocalDesign(self.storage.rows(rows), self.y[rows], self.loss, weights, offset)

    def draw_by_class(self, n_rows: float) -> tuple[Indices, Floats]:
        """About so many rows, with as many of each class as may be; and the chance that each had."""
        classes = self.y if self.y.ndim == 1 else self.loss.likeliest(self.y)
        return _native.draw_by_class(classes, self.weights, n_rows / self.n_classes / self.class_totals)

    def projected(self, basis: Floats, centre: Floats) -> LocalDesign:
        """The design of a dense (X - centre) @ basis, to float32's accuracy."""
        coef, out = np.vstack([basis, -_native.product(centre[None], basis)]), np.empty((self.n_rows, basis.shape[1]))
        _native.predict(
            _native.Tiled(self._roughest.matrix, basis.shape[1], True), coef.ravel(), None, _native.Output.MARGINS, out
        )
        return self.with_array(out)

    def _operand_for(self, n_margins: int) -> _native.Matrix:
        least = LEAST_TILED_MARGINS if isinstance(self.matrix, _native.Dense) else 3
        is_tiled = n_margins >= least and not self.is_sparse and self.n_columns
        return _native.Tiled(self.matrix, n_margins, False) if is_tiled else self.matrix

    @cached_property
    def _operand(self) -> _native.Matrix:
        return self._operand_for(self.n_margins)

    def _pass(self, job: _native.LossPass, coef: Floats, offset: Floats | None = None) -> tuple[Floats, float]:
        sums = job.at(coef.ravel(job.order), offset)
        return np.ascontiguousarray(sums[:-1].reshape(coef.shape, order=job.order)), float(sums[-1])

    def new_curvature(self) -> _native.Curvature:
        return _native.Curvature(self.loss.kernel, self.y, self.weights)

    def evaluate(self, coef: Floats, plan: GramPlan | None = None) -> Point:
        curvature = self.new_curvature()
        if self.wants_means and self._operand is self.matrix:
            job, self.wants_means = _native.SummingPass(self.matrix, curvature), False
            sums, columns = np.split(job.at(coef.ravel(job.order), self.flat_offset), [coef.size + 1])
            self.column_means = columns[:-1] / columns[-1]
            return Point(coef, float(sums[-1]), sums[:-1].reshape(coef.shape, order=job.order).copy(), curvature)
        gradient, loss = self._pass(_native.LossPass(self._operand, curvature), coef, self.flat_offset)
        return Point(coef, loss, gradient, curvature)

    def value(self, coef: Floats) -> float:
        """The loss alone, which takes half the work."""
        job = _native.LossPass(self._operand, self.new_curvature(), False)
        return float(job.at(coef.ravel(job.order), self.flat_offset)[0])

    def residuals(self, coef: Floats) -> Floats:
        """The loss's derivatives by the margins, with a row for each margin."""
        job = _native.ResidualPass(self._operand, curvature := self.new_curvature(), False)
        job.at(coef.ravel(job.order), self.flat_offset)
        return curvature.state

    def hessian_product(self, point: Point, direction: Floats) -> Floats:
        return self._pass(_native.HessianPass(self._operand, point.curvature), direction)[0]

    def dual_change(self, point: Point, step: Floats) -> DualChange:
        job = _native.DualPass(self._operand, point.curvature)
        return DualChange(*self._pass(job, step), job.largest_drop)

    def minorant(self, curvature: _native.Curvature, intercepts: Floats) -> tuple[Floats, float]:
        """The gradient and the value at zero of the linear function under the loss that some probabilities give.

        They are those of `curvature`, moved as by these changes of the intercepts.
        """
        job = _native.ConjugatePass(self._operand, curvature)
        sums = job.at(intercepts, self.flat_offset)
        return np.ascontiguousarray(sums[:-1].reshape((-1, self.n_margins), order=job.order)), float(sums[-1])

    def gradient_magnitudes(self, coef: Floats) -> Floats:
        return self._pass(_native.MagnitudePass(self.matrix, self.new_curvature()), coef, self.flat_offset)[0]

    def advantages(self, direction: Floats) -> Floats:
        return _native.advantages(self.matrix, self.new_curvature(), direction)

    def margins(self, coef: Floats) -> Floats:
        """[X, 1] @ coef"""
        out, matrix = np.empty((self.n_rows, coef.shape[1])), self._operand_for(coef.shape[1])
        _native.predict(matrix, coef.ravel(matrix.order), None, _native.Output.MARGINS, out)
        return out

    def transposed_product(self, values: Floats) -> Floats:
        """[X, 1].T @ values.T, for C-ordered values with one column a row."""
        matrix = self._operand if len(values) == self.n_margins else self._operand_for(len(values))
        flat = _native.transposed_product(matrix, values)
        return np.ascontiguousarray(flat.reshape((self.n_columns + 1, -1), order=matrix.order))

    def hessian(self, point: Point, plan: GramPlan, columns: Indices | None = None) -> Gram:
        curvature, design = point.curvature, self if columns is None else self.with_columns(columns)
        if not design.n_columns:
            return Gram.of(self.loss.intercept_hessian(curvature))
        if self.n_margins == 1:
            return design.weighted_gram(curvature.coupling(0, 0), plan)
        if plan.sparse_block is not None:
            grams = (design.weighted_gram(curvature.coupling(*pair), plan) for pair in self.loss.pairs)
            return from_pairs(grams, self.loss.pairs, design.n_columns + 1, self.n_margins)
        if plan.n_sampled is not None:
            influence = self.couplings(point).sum(axis=0) * design._row_norms
            curvature = curvature.reweighted(_native.thinned(influence, self.weights, plan.n_sampled))
        return Gram.of(_native.dense_hessian(design.matrix, curvature))

    def margin_blocks(self, point: Point, plan: GramPlan) -> list[Gram]:
        if plan.n_sampled is not None:
            self._row_norms  # noqa: B018  # once, before the threads ask for it
        return _threads.run(lambda k: self.weighted_gram(point.curvature.coupling(k, k), plan), self.n_margins)

    def weighted_gram(self, weights: Floats, plan: GramPlan) -> Gram:
        """[X, 1].T @ diag(weights) @ [X, 1], for weights that are not negative."""
        if plan.sparse_block is not None and self.is_sparse:
            return sparse_gram(self.matrix, weights, plan.sparse_block)
        if plan.n_sampled is not None:
            weights = _native.thinned(weights * self._row_norms, weights, plan.n_sampled)
        return dense_gram(self.matrix, weights, self._standard if plan.single else None)

    @cached_property
    def _standard(self) -> tuple[Floats, Floats]:
        """Each column's mean and reciprocal standard deviation."""
        deviation = np.sqrt(self.moments.spread[:, 0] / (self.moments.total or 1))
        return self.moments.mean[:, 0], 1 / np.where(deviation > 1e-140, deviation, 1)

    @cached_property
    def _row_norms(self) -> Floats:
        """Squared lengths of the standardised rows, the intercept included."""
        norms = _native.row_norms(self.matrix, self._standard[0], self._standard[1] ** 2)
        return np.minimum(norms, 1e100, out=norms) + 1

    def _column_sums(self, weights: Floats | None, n_sums: int = 2) -> Floats:
        n_margins = 1 if weights is None else len(weights)
        if self.n_columns == 0 or self.n_rows == 0:
            return np.zeros((n_sums, self.n_columns, n_margins))
        flat = _native.column_sums(self.matrix, weights, n_sums)
        sums = flat.reshape((-1, n_margins, n_sums), order=self.matrix.order)[:-1]
        return np.ascontiguousarray(sums.transpose(2, 0, 1))

    @cached_property
    def moments(self) -> Moments:
        sums = self._column_sums(None if self.weights is None else self.weights[None])
        return Moments(self.class_totals.sum(keepdims=True), *sums)

    @cached_property
    def column_means(self) -> Floats:
        if "moments" in vars(self):
            return super().column_means
        weights = np.ones((1, self.n_rows)) if self.weights is None else self.weights[None]
        sums = _native.transposed_product(self.matrix, weights)
        return sums[:-1] / sums[-1]

    def nonzero_weights(self) -> Floats:
        sums = self._column_sums(None if self.weights is None else self.weights[None], 3)
        self.moments = Moments(self.class_totals.sum(keepdims=True), *sums[:2])  # they come with the same pass
        return sums[2, :, 0]

    def couplings(self, point: Point) -> Floats:
        """Each margin's own weighted second derivatives."""
        return np.array([point.curvature.coupling(k, k) for k in range(self.n_margins)])

    def curvature_sums(self, point: Point) -> Floats:
        """Roughly, the sums of [X, 1]'s rows under each margin's curvature."""
        return self._roughest.transposed_product(self.couplings(point))

    def curvature_moments(self, point: Point) -> Moments:
        weights = self.couplings(point)
        return Moments(weights.sum(axis=1), *self._column_sums(weights))
