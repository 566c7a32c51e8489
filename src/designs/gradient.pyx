# Fused passes: each block of rows gives its margins and takes its share of the gradient while it is in cache.
# Values by class and row (offsets, curvature) are class-major.

cdef void compute_margins(
    Matrix matrix, Block block, const double* coef, const double* offset, Scratch scratch,
) noexcept nogil:
    cdef Index i, k
    cdef double intercept
    cdef double* z
    for k in range(block.n_classes):
        z, intercept = block.z + k * block.stride, coef[matrix.intercept_at(k, block.n_classes)]
        for i in range(block.stride):
            z[i] = intercept
        if offset != NULL:
            add_scaled(z, 1, offset + k * matrix.n_rows + block.start, block.n_rows)
    matrix.stage(block, scratch)
    matrix.add_margins(block, coef, scratch)


cdef void add_gradient(Matrix matrix, Block block, double* total, Scratch scratch) noexcept nogil:
    cdef Index k
    for k in range(block.n_classes):
        total[matrix.intercept_at(k, block.n_classes)] += vector_sum(block.z + k * block.stride, block.n_rows)
    matrix.add_transposed(block, total, scratch)


cdef class LossPass(RowPass):
    """Its result is shaped as the coefficients, with one more value at the end."""

    cdef Curvature curvature
    cdef Loss loss
    cdef Targets targets
    cdef const double* coef
    cdef const double* offset
    cdef Index n_coefficients

    def __cinit__(self, Matrix matrix, Curvature curvature, bint has_gradient=True):
        self.curvature, self.loss, self.targets = curvature, curvature.loss, curvature.targets
        self.n_coefficients = (matrix.n_columns + 1) * self.loss.n_margins * has_gradient
        self.over(matrix, self.loss.n_margins, self.n_coefficients + 1)

    cdef double transform(self, Block block, Index thread) noexcept nogil:
        """From margins to what multiplies the rows. Returns the block's share of the last value."""
        return self.loss.derive(block, self.targets)

    cdef void visit(self, Block block, Index thread, double* total) noexcept nogil:
        compute_margins(self.matrix, block, self.coef, self.offset, self.rooms[thread].scratch)
        total[self.n_coefficients] += self.transform(block, thread)
        if self.n_coefficients:
            add_gradient(self.matrix, block, total, self.rooms[thread].scratch)

    @property
    def order(self):
        return self.matrix.order

    def at(self, const double[::1] coef, const double[::1] offset=None):
        """The gradient, and then the loss. This writes the curvature's state."""
        self.coef, self.offset = &coef[0], optional(offset)
        return self.result()


cdef class ResidualPass(LossPass):
    """Leaves the loss's weighted derivatives by the margins in place of the state."""

    cdef double transform(self, Block block, Index thread) noexcept nogil:
        cdef double loss = self.loss.derive(block, self.targets)
        cdef Index k
        for k in range(block.n_classes):
            memcpy(
                self.targets.state + k * self.targets.stride + block.start, block.z + k * block.stride,
                block.n_rows * sizeof(double),
            )
        return loss


cdef class HessianPass(LossPass):
    """The Hessian times `coef`."""

    cdef double transform(self, Block block, Index thread) noexcept nogil:
        self.loss.curve(block, self.targets)
        return 0


cdef class DualPass(LossPass):
    """The change of the gradient, and then the divergence, when a step `coef` moves the probabilities linearly."""

    cdef double drops[MOST_THREADS]

    cdef double transform(self, Block block, Index thread) noexcept nogil:
        cdef DualMove move = DualMove(0, 0)
        self.loss.move_dual(block, self.targets, &move)
        if move.largest_drop > self.drops[thread]:
            self.drops[thread] = move.largest_drop
        return move.divergence

    @property
    def largest_drop(self):
        return self.take_largest_drop()

    cdef double take_largest_drop(self) noexcept nogil:
        """The largest share that a probability has been asked to lose since the last call."""
        cdef double largest = 0
        cdef Index thread
        for thread in range(self.n_threads):
            largest, self.drops[thread] = max(largest, self.drops[thread]), 0
        return largest


cdef class ConjugatePass(LossPass):
    """For the state's probabilities, moved by changes `coef` of the intercepts: the linear function under the loss.

    The result is its gradient, and then its value at zero.
    """

    cdef void visit(self, Block block, Index thread, double* total) noexcept nogil:
        cdef DualMove move = DualMove(0, 0)
        cdef Index i, k
        for k in range(block.n_classes):
            for i in range(block.stride):
                block.z[k * block.stride + i] = self.coef[k]
        self.loss.move_dual(block, self.targets, &move)
        total[self.n_coefficients] += self.loss.conjugate(block, self.targets)
        for k in range(0 if self.offset == NULL else block.n_classes):
            total[self.n_coefficients] += dot(
                block.z + k * block.stride, self.offset + k * self.matrix.n_rows + block.start, block.n_rows
            )
        self.matrix.stage(block, self.rooms[thread].scratch)
        add_gradient(self.matrix, block, total, self.rooms[thread].scratch)


cdef class MagnitudePass(LossPass):
    """The gradient with every term taken as positive, which is the scale of its rounding error."""

    cdef void visit(self, Block block, Index thread, double* total) noexcept nogil:
        cdef Index i, at, k, entry, n_classes = block.n_classes
        cdef Index across = 1 if self.matrix.class_major else n_classes
        cdef double residual, weight
        cdef double* own
        cdef Row row
        compute_margins(self.matrix, block, self.coef, self.offset, self.rooms[thread].scratch)
        self.loss.derive(block, self.targets)
        for i in range(block.n_rows):
            at = block.start + i
            row = self.matrix.row(at, self.rooms[thread].scratch)
            weight = 1 if self.targets.weights == NULL else self.targets.weights[at]
            for k in range(n_classes):
                residual = fabs(block.z[k * block.stride + i]) + weight * self.loss.cancelled(self.targets, at, k)
                own = total + self.matrix.intercept_at(k, n_classes)
                own[0] += residual
                own -= self.matrix.n_columns * across
                if row.columns == NULL and across == 1:
                    for entry in range(row.size):
                        own[entry] += residual * fabs(row.values[entry])
                else:
                    for entry in range(row.size):
                        own[column_at(row, entry) * across] += residual * fabs(row.values[entry])


cdef class TransposedPass(RowPass):
    cdef const double[:, ::1] values

    cdef void visit(self, Block block, Index thread, double* total) noexcept nogil:
        block.z, block.stride = <double*>&self.values[0, block.start], self.matrix.n_rows
        self.matrix.stage(block, self.rooms[thread].scratch)
        add_gradient(self.matrix, block, total, self.rooms[thread].scratch)


def transposed_product(Matrix matrix, const double[:, ::1] values):
    """[X, 1].T @ values.T"""
    cdef TransposedPass job = TransposedPass()
    job.values = values
    job.over(matrix, values.shape[0], (matrix.n_columns + 1) * values.shape[0])
    return job.result()
