# The kernel of `_partitioned/dual.py`.

def ascend_rows(
    Matrix matrix, const Index[::1] order, const double[::1] y, const double[::1] weights, const double[::1] offset,
    double[::1] residuals, double[:, ::1] table, double idle_share,
):
    """Dual coordinate ascent on one part of a binary problem, whose other parts are not in memory.

    `residuals` are the rows' q - y. For each column and the intercept, `table` has its coefficient before the L1 term
    shrinks it, the reciprocal of its ridge, and that term's threshold. A coefficient at zero counts `idle_share` in the
    length of a step. Returns, for each visit, about the row's share of the duality gap before it.
    """
    cdef Workspace space = Workspace(matrix)
    cdef double[::1] gains = np.empty(order.shape[0])
    cdef const double* row_weights = optional(weights)
    cdef const double* offsets = optional(offset)
    cdef Index visit, i, j, entry, ones = matrix.n_columns
    cdef double weight, z, reach, excess, variance, change, x, share
    cdef Row row
    with nogil:
        for visit in range(order.shape[0]):
            expect_rows(matrix, &order[0], order.shape[0], visit)
            expect_columns(matrix, order[min(visit + 2, order.shape[0] - 1)], &table[0, 0], 3, space.scratch)
            i = order[visit]
            row, weight = matrix.row(i, space.scratch), 1 if row_weights == NULL else row_weights[i]
            z, reach = shrunk(table[ones, 0], table[ones, 2]) + (0 if offsets == NULL else offsets[i]), table[ones, 1]
            for entry in range(row.size):
                j, x = column_at(row, entry), row.values[entry]
                share = 1 - (1 - idle_share) * (fabs(table[j, 0]) < table[j, 2])
                z += x * shrunk(table[j, 0], table[j, 2])
                reach += x * x * table[j, 1] * share
            excess = scalar_sigmoid(z) - y[i] - residuals[i]
            variance = y[i] + residuals[i] + 0.5 * excess
            variance = fabs(variance * (1 - variance)) + 1e-30
            change, gains[visit] = excess / (1 + weight * reach * variance), 0.5 * weight * excess * excess / variance
            residuals[i] += change
            for entry in range(row.size):
                j = column_at(row, entry)
                table[j, 0] -= weight * change * row.values[entry] * table[j, 1]
            table[ones, 0] -= weight * change * table[ones, 1]
    return gains.base
