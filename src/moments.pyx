# Sums of squares along columns and rows.

cdef inline void add_moments(const double* x, Index size, double weight, double* sums, double* squares) noexcept nogil:
    cdef Index j = 0, count
    cdef vd entries, weighted
    while j < size:
        count = lanes_left(j, size)
        entries = load_first(x + j, count)
        weighted = splat(weight) * entries
        store_first(sums + j, load_first(sums + j, count) + weighted, count)
        store_first(squares + j, load_first(squares + j, count) + weighted * entries, count)
        j += VD


def column_sums(Matrix matrix, const double[:, ::1] weights, double[::1] totals, Index start, Index stop):
    """totals[j, k] += sum_i w[k, i] * (x, x², [x != 0]) over rows [start, stop); the last only if there is room.

    The three vary fastest for a sparse matrix, where they then share a cache line, and slowest for a dense one.
    """
    cdef Index i, k, entry, n_classes = 1 if weights is None else weights.shape[0], n_columns = matrix.n_columns
    cdef Index n_sums = totals.shape[0] // (n_columns * n_classes)
    cdef Workspace space = Workspace(matrix, n_classes)
    cdef double* weight = space.scratch.classes
    cdef double* target
    cdef bint weighted = weights is not None
    cdef double x
    cdef Row row
    with nogil:
        for i in range(start, stop):
            matrix.expect(min(i + ROWS_AHEAD, stop - 1))
            row = matrix.row(i, space.scratch)
            for k in range(n_classes):
                weight[k] = weights[k, i] if weighted else 1
            if row.columns == NULL:
                for k in range(n_classes):
                    target = &totals[k * n_columns]
                    add_moments(row.values, row.size, weight[k], target, target + n_classes * n_columns)
                    if n_sums > 2:
                        target += 2 * n_classes * n_columns
                        for entry in range(row.size):
                            target[entry] += weight[k] * (row.values[entry] != 0)
                continue
            for entry in range(row.size):
                x, target = row.values[entry], &totals[row.columns[entry] * n_classes * n_sums]
                for k in range(n_classes):
                    target[k * n_sums] += weight[k] * x
                    target[k * n_sums + 1] += weight[k] * x * x
                    if n_sums > 2:
                        target[k * n_sums + 2] += weight[k] * (x != 0)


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
