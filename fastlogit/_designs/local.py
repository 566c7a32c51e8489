"""The design of data in this process's memory, which alone can also give single rows and columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastlogit import _native
from fastlogit._cached import cached_property
from fastlogit._designs.design import Design, DualChange, Moments, Plan, Point, Sum
from fastlogit._designs.storage import DenseStorage, Storage
from fastlogit._losses import Loss, loss_for
from fastlogit._types import Floats, Indices

LEAST_TILED_MARGINS = 16  # from here on, matrix products beat the kernels that stream X
MOST_COPIED = 1 << 21  # entries of an X that a fit reads sooner from a copy, as a narrow one by columns
MOST_NARROW = 64  # columns


class LocalDesign(Design):
    """X with its targets. All vectors are contiguous float64, and `offset` is n_margins x n_rows."""

    can_sample = True
    n_margins = 0  # in place of the property, as a small fit asks for it a dozen times
    _surveyor: _native.Rows | None = None  # a kernel that will have found the moments on its way
    _known_sums: Floats | None = None

    def __init__(
        self, storage: Storage, y: Floats, loss: Loss, weights: Floats | None = None, offset: Floats | None = None
    ) -> None:
        loss = loss_for(loss) if isinstance(loss, int) else loss  # the first release pickled the number of classes
        self.storage, self.y, self.loss, self.weights, self.offset = storage, y, loss, weights, offset
        self.matrix = matrix = storage.matrix
        self.n_rows, self.n_columns, self.n_entries = matrix.n_rows, matrix.n_columns, matrix.n_entries
        self.is_sparse, self.has_offset, self.n_margins = matrix.is_sparse, offset is not None, loss.n_margins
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
        return self.with_storage(self.storage.shifted(shift))

    def with_weights(self, weights: Floats) -> LocalDesign:
        return LocalDesign(self.storage, self.y, self.loss, weights, self.offset)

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

    def sample(self, n_rows: float) -> LocalDesign:
        rows, chances = self.draw_by_class(n_rows)
        return self.rows(rows, 1 / chances)

    def _operand_for(self, n_margins: int, matrix: _native.Matrix) -> _native.Matrix:
        if n_margins < 3 or matrix.is_sparse or not self.n_columns:
            return matrix
        is_tiled = n_margins >= LEAST_TILED_MARGINS or not isinstance(matrix, _native.Dense)
        return _native.Tiled(matrix, n_margins, False) if is_tiled else matrix

    def kernel(self, matrix: _native.Matrix | None = None) -> _native.Rows:
        """A new compiled design of these rows."""
        matrix = matrix or self.matrix
        operand = self._operand_for(self.n_margins, matrix)
        kernel = _native.Rows(matrix, self.loss.kernel, self.y, self.weights, self.flat_offset, operand)
        if self._known_sums is not None:
            kernel.know_moments(self._known_sums)
        return kernel

    def fitting_kernel(self, is_rough: bool = False) -> _native.Rows:
        """One for many passes, which may hold a copy: of a small X, or in float32."""
        matrix, size = self.matrix, self.n_rows * self.n_columns
        if size <= MOST_COPIED and self.n_columns <= MOST_NARROW and 3 * self.n_entries > size and not is_rough:
            matrix = _native.DenseCopy().of(matrix)
        elif self.is_sparse and self.n_entries <= MOST_COPIED and isinstance(matrix, _native.Shifted):
            matrix = _native.SparseCopy().of(matrix)  # or each pass would subtract again
        self._surveyor = kernel = self.kernel(matrix)
        if is_rough:
            if self.storage.item_size == 8:
                matrix = _native.SingleCopy(matrix, self.column_means)
            kernel.roughen(_native.in_single_precision(matrix, self.n_margins))
        return kernel

    def fits_single(self) -> bool:
        return (self.storage.item_size == 8 or self.n_margins > 2) and self.is_in_single_range()

    def evaluate(self, coef: Floats, plan: Plan | None = None) -> Point:
        kernel, coef = self.kernel(), np.ascontiguousarray(coef)
        return Point(coef, *kernel.stand_at(coef), kernel)

    def softened(self, point: Point, softness: float) -> Point:
        if not softness:
            return point
        point = self.evaluate(point.coef)
        point.curvature.soften(point.coef, softness)
        return point

    def value(self, coef: Floats) -> float:
        """The loss alone, which takes half the work."""
        return self.kernel().stand_at(np.ascontiguousarray(coef), False)[0]

    def hessian_product(self, point: Point, direction: Floats) -> Floats:
        return point.curvature.ask("multiply", np.ascontiguousarray(direction))

    def dual_change(self, point: Point, step: Floats) -> DualChange:
        return DualChange(*point.curvature.dual_change(np.ascontiguousarray(step)))

    def gradient_magnitudes(self, coef: Floats) -> Floats:
        return self.evaluate(coef).curvature.ask("magnitudes", np.ascontiguousarray(coef))

    def advantages(self, direction: Floats) -> Floats:
        return self.kernel().extremes(np.ascontiguousarray(direction))

    def margins(self, coef: Floats, single: bool = False) -> Floats:
        """[X, 1] @ coef; with `single`, for a dense X and to float32's accuracy."""
        out, matrix = np.empty((self.n_rows, coef.shape[1])), self._operand_for(coef.shape[1], self.matrix)
        matrix = _native.Tiled(self.matrix, coef.shape[1], True) if single else matrix
        _native.predict(matrix, coef.ravel(matrix.order), None, _native.Output.MARGINS, out)
        return out

    def transposed_product(self, values: Floats) -> Floats:
        """[X, 1].T @ values.T, for C-ordered values with one column a row."""
        operand = self._operand_for(len(values), self.matrix)
        return _native.Rows(self.matrix, _native.Given(len(values)), None, None, None, operand).ask("transpose", values)

    def hessian(self, point: Point, plan: Plan) -> Floats:
        kernel, margins = point.curvature, plan.margins
        if plan.n_sampled < np.inf or plan.single:
            kernel.know_moments(self._sums)
        kernel.sample_rows(plan.n_sampled, margins[0] if (margins == margins[0]).all() else -1)
        hessian = kernel.hessian_of(plan.rows, margins, plan.n_diagonal, plan.single)
        kernel.sample_rows(np.inf, -1)
        return hessian

    def weighted_gram(self, weights: Floats, n_sampled: float = np.inf, single: bool = False) -> Floats:
        """[X, 1].T @ diag(weights) @ [X, 1]. Only the exact one takes weights that are negative."""
        kernel, rows = _native.Rows(self.matrix, _native.Given(), None, weights, None), np.arange(self.n_columns + 1)
        if single or n_sampled < np.inf:
            kernel.know_moments(self._sums)
        kernel.sample_rows(n_sampled, 0)
        return kernel.hessian_of(rows, 0 * rows, 0, single)

    @property
    def _sums(self) -> Floats:
        if self._known_sums is None:
            self._known_sums, self._surveyor = (self._surveyor or self.kernel()).column_moments(), None
        return self._known_sums

    @property
    def column_means(self) -> Floats:
        return _native.means_from(self._sums)

    @cached_property
    def moments(self) -> Moments:
        return Moments(self._sums[-1, :1], self._sums[:-1, :1], self._sums[:-1, 1:2])

    def nonzero_weights(self) -> Floats:
        self._surveyor = self.kernel() if self._known_sums is None else None  # they come with the same pass
        return (self._surveyor or self.kernel()).nonzero_weights()

    def curvature_moments(self, point: Point) -> Moments:
        sums, squares = point.curvature.curvature_sums()
        return Moments(sums[-1], sums[:-1], squares[:-1])
