# Fused passes: each block of rows gives its margins and takes its share of the gradient while it is in cache.
# Values by class and row (offsets, curvature) are class-major.

cdef inline Block block_at(Block block, Index start, Index stop) noexcept nogil:
    block.start, block.n_rows = start, min(block.stride, stop - start)
    return block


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
    matrix.add_margins(block, coef, scratch)


cdef void add_gradient(Matrix matrix, Block block, double* total, Scratch scratch) noexcept nogil:
    cdef Index i, k
    cdef vd residuals
    for k in range(block.n_classes):
        i, residuals = 0, splat(0)
        while i < block.n_rows:
            residuals += load_first(block.z + k * block.stride + i, lanes_left(i, block.n_rows))
            i += VD
        total[matrix.intercept_at(k, block.n_classes)] += lane_sum(residuals)
    matrix.add_transposed(block, total, scratch)


def loss_and_gradient(
    Matrix matrix, const double[::1] coef, const double[::1] y, const double[::1] weights, const double[::1] offset,
    double[:, ::1] curvature, double[::1] total, Index start, Index stop,
):
    """Add the gradient of rows [start, stop) to `total`, and their loss to its one further, last element.

    `curvature` gets w * p * (1 - p) for one margin a row, and the probabilities for more. A `total` of one element gets
    the loss alone.
    """
    cdef Workspace space = Workspace(matrix, curvature.shape[0])
    cdef const double* row_weights = optional(weights)
    cdef const double* offsets = optional(offset)
    cdef Block block
    cdef double loss = 0
    with nogil:
        while start < stop:
            block = block_at(space.block, start, stop)
            compute_margins(matrix, block, &coef[0], offsets, space.scratch)
            if block.n_classes == 1:
                loss += binary_loss(
                    block.z, &y[start], advanced(row_weights, start), block.n_rows, block.z, &curvature[0, start]
                )
            else:
                loss += multinomial_loss(
                    block.z, block.stride, block.n_classes, &y[start], advanced(row_weights, start), block.n_rows,
                    &curvature[0, start], matrix.n_rows,
                )
            if total.shape[0] > 1:
                add_gradient(matrix, block, &total[0], space.scratch)
            start += block.n_rows
        total[total.shape[0] - 1] += loss


def hessian_product(
    Matrix matrix, const double[::1] direction, const double[::1] weights, const double[:, ::1] curvature,
    double[::1] total, Index start, Index stop,
):
    """total += H @ direction, for the Hessian of rows [start, stop)."""
    cdef Workspace space = Workspace(matrix, curvature.shape[0])
    cdef const double* row_weights = optional(weights)
    cdef Block block
    with nogil:
        while start < stop:
            block = block_at(space.block, start, stop)
            compute_margins(matrix, block, &direction[0], NULL, space.scratch)
            apply_curvature(
                block.z, block.stride, block.n_classes, &curvature[0, start], matrix.n_rows,
                advanced(row_weights, start), block.n_rows,
            )
            add_gradient(matrix, block, &total[0], space.scratch)
            start += block.n_rows


def transposed_product(Matrix matrix, const double[:, ::1] values, double[::1] total, Index start, Index stop):
    """total += [X, 1].T @ values.T over rows [start, stop)."""
    cdef Workspace space = Workspace(matrix, values.shape[0])
    cdef Block block
    with nogil:
        while start < stop:
            block = block_at(space.block, start, stop)
            block.z, block.stride = <double*>&values[0, start], matrix.n_rows
            add_gradient(matrix, block, &total[0], space.scratch)
            start += block.n_rows
