# Sums of squares along columns and rows.

cdef void add_dense_sums(
    Dense matrix, Block room, const double* weights, double* totals, Index n_sums, Index start, Index stop,
) noexcept nogil:
    cdef Index i, which
    cdef Block block
    for i in range(room.stride):
        room.z[i] = 1
    while start < stop:
        block = block_at(room, start, stop)
        if weights != NULL:
            block.z, block.stride = <double*>weights + start, matrix.n_rows
        for which in range(n_sums):
            matrix.product(block, totals + which * block.n_classes * (matrix.n_columns + 1), True, (which + 1) % 3)
        start += block.n_rows


cdef inline void add_row_sums(
    Row row, const double* weight, Index n_classes, double* totals, Index n_sums,
) noexcept nogil:
    cdef Index entry, k
    cdef double x, weighted
    cdef double* target
    for entry in range(row.size):
        x, target = row.values[entry], totals + column_at(row, entry) * n_classes * n_sums
        for k in range(n_classes):
            weighted = weight[k] * x
            target[k * n_sums] += weighted
            target[k * n_sums + 1] += weighted * x
            if n_sums > 2:
                target[k * n_sums + 2] += weight[k] * (x != 0)


def column_sums(Matrix matrix, const double[:, ::1] weights, double[::1] totals, Index start, Index stop):
    """totals[j, k] += sum_i w[k, i] * (x, x², [x != 0]) over rows [start, stop); the last only if there is room.

    `totals` is in the matrix's order, with a spare row as for an intercept.
    """
    cdef Index i, k, n_classes = 1 if weights is None else weights.shape[0]
    cdef Index n_sums = totals.shape[0] // ((matrix.n_columns + 1) * n_classes)
    cdef Workspace space = Workspace(matrix, n_classes)
    cdef double* weight = space.scratch.classes
    cdef const double* given = NULL if weights is None else &weights[0, 0]
    cdef bint is_dense = isinstance(matrix, Dense)
    cdef Row row
    with nogil:
        if is_dense:
            add_dense_sums(<Dense>matrix, space.block, given, &totals[0], n_sums, start, stop)
        else:
            for i in range(start, stop):
                matrix.expect(min(i + ROWS_AHEAD, stop - 1))
                matrix.expect_columns(i + 1, &totals[0], n_classes * n_sums, space.scratch)
                row = matrix.row(i, space.scratch)
                for k in range(n_classes):
                    weight[k] = 1 if given == NULL else given[k * matrix.n_rows + i]
                if n_classes == 1:  # constants, for the compiler to unroll the usual cases
                    add_row_sums(row, weight, 1, &totals[0], n_sums)
                elif n_sums == 2:
                    add_row_sums(row, weight, n_classes, &totals[0], 2)
                else:
                    add_row_sums(row, weight, n_classes, &totals[0], n_sums)


def row_norms(
    Matrix matrix, const double[::1] centre, const double[::1] factors, double[::1] out, Index start, Index stop,
):
    """out[i] = sum_j factors[j] * (x[i, j] - centre[j])² over the stored entries; sparse rows are not centred."""
    cdef Workspace space = Workspace(matrix)
    cdef Index i, j, count
    cdef vd total, distance
    cdef Row row
    with nogil:
        for i in range(start, stop):
            row = matrix.row(i, space.scratch)
            if row.columns != NULL:
                out[i] = 0
                for j in range(row.size):
                    out[i] += factors[row.columns[j]] * row.values[j] * row.values[j]
                continue
            matrix.expect(min(i + 4, stop - 1))
            j, total = 0, splat(0)
            while j < row.size:
                count = lanes_left(j, row.size)
                distance = load_first(row.values + j, count) - load_first(&centre[j], count)
                total += load_first(&factors[j], count) * distance * distance
                j += VD
            out[i] = lane_sum(total)
