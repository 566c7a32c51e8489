# Sums of squares along columns and rows.

def column_sums(
    Matrix matrix, const double[:, ::1] weights, double[:, :, ::1] totals, Index start, Index stop,
):
    """totals[:, j, k] += sum_i w[k, i] * (x, x², [x != 0]) over rows [start, stop); the last only if there is room."""
    cdef Index i, k, entry, column, n_classes = totals.shape[2]
    cdef Workspace space = Workspace(matrix, n_classes)
    cdef double* weight = space.scratch.classes
    cdef double* sums = &totals[0, 0, 0]
    cdef double* squares = &totals[1, 0, 0]
    cdef double* counts = &totals[2, 0, 0] if totals.shape[0] > 2 else NULL
    cdef bint weighted = weights is not None
    cdef double x, w
    cdef Row row
    with nogil:
        for i in range(start, stop):
            row = matrix.row(i, space.scratch)
            for k in range(n_classes):
                weight[k] = weights[k, i] if weighted else 1
            w = weight[0]
            if n_classes > 1:
                for entry in range(row.size):
                    column, x = column_at(row, entry), row.values[entry]
                    add_scaled(sums + column * n_classes, x, weight, n_classes)
                    add_scaled(squares + column * n_classes, x * x, weight, n_classes)
            elif row.columns == NULL:
                matrix.expect(min(i + 4, stop - 1))
                for column in range(row.size):
                    x = row.values[column]
                    sums[column] += w * x
                    squares[column] += w * x * x
                if counts != NULL:
                    for column in range(row.size):
                        counts[column] += w * (row.values[column] != 0)
            else:
                for entry in range(row.size):
                    column, x = row.columns[entry], row.values[entry]
                    sums[column] += w * x
                    squares[column] += w * x * x
                    if counts != NULL:
                        counts[column] += w * (x != 0)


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
