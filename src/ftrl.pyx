# FTRL-Proximal (McMahan and others, 2013, algorithm 1).
#
# Their z is -(stiffness * coefficient + slack), where the slack is what the L1 term and the bounds absorb. Keeping the
# slack in its place gives the same steps, and lets learning go on from any coefficients.

cdef struct Leader:
    Index n_classes
    double inverse_rate  # 1 / their alpha; their beta is 1
    bint is_scaled  # whether a column counts in units of its root mean square
    double inherited  # squared gradients of an earlier fit, for a unit of a column's squares


cdef inline void follow_leader(
    Leader* leader, double x, double weight, const double* residuals, double* coef, double* record, const double* terms,
) noexcept nogil:
    cdef Index k, n_classes = leader.n_classes
    cdef double unit, gradient, stiffness, pull, kept
    cdef double* state = record + N_SUMS  # for each class: the sum of squared gradients, and the slack
    add_to_sums(record, x, weight)
    unit = record[SQUARES] / record[NONZERO] if leader.is_scaled else 1
    for k in range(n_classes):
        gradient = weight * residuals[k] * x
        state[2 * k] += gradient * gradient
        stiffness = unit + sqrt(unit * (state[2 * k] + leader.inherited * record[SQUARES]))
        stiffness = stiffness * leader.inverse_rate + terms[RIDGE]
        if stiffness > 0:
            pull = stiffness * coef[k] + state[2 * k + 1] - gradient
            kept = pull - min(max(pull, -terms[LASSO]), terms[LASSO])
            coef[k] = min(max(kept / stiffness, terms[BOUNDS + k]), terms[BOUNDS + n_classes + k])
            state[2 * k + 1] = pull - stiffness * coef[k]


def ftrl_rows(
    Matrix matrix, const double[::1] y, const double[::1] weights, const double[::1] offset, double[:, ::1] coef,
    double[:, ::1] records, const double[:, ::1] terms, double rate, bint is_scaled, double inherited,
):
    """Learn the rows in order, and add them to the records' sums. Returns their loss, each before it was learnt.

    If `is_scaled`, a row's rate is `rate` over the root of its number of entries.
    """
    cdef Index n_classes = coef.shape[1], ones = matrix.n_columns, i, j, k, entry, n_present
    cdef Workspace space = Workspace(matrix, n_classes)
    cdef Leader leader = Leader(n_classes, 1 / rate, is_scaled, inherited)
    cdef const double* row_weights = optional(weights)
    cdef const double* offsets = optional(offset)
    cdef double* z = space.scratch.classes
    cdef double weight, loss = 0
    cdef Job clock = Job()
    cdef Row row
    with nogil:
        for i in range(matrix.n_rows):
            if i % 1024 == 1023:
                clock.heed_signals()
            weight = 1 if row_weights == NULL else row_weights[i]
            if weight == 0:
                continue
            matrix.expect_columns(i + 2, &records[0, 0], records.shape[1], space.scratch)
            row, n_present = matrix.row(i, space.scratch), 1
            if n_classes == 1:
                z[0] = row_dot(row, &coef[0, 0])
            else:
                row_dots(row, &coef[0, 0], n_classes, n_classes, z)
            for k in range(n_classes):
                z[k] += coef[ones, k] + (0 if offsets == NULL else offsets[k * matrix.n_rows + i])
            loss += weight * loss_of_row(z, n_classes, y[i])
            row_residuals(z, n_classes, y[i])
            if is_scaled:
                for entry in range(row.size):
                    n_present += row.values[entry] != 0
                leader.inverse_rate = sqrt(n_present) / rate
            for entry in range(row.size):
                if row.values[entry] != 0:
                    j = column_at(row, entry)
                    follow_leader(&leader, row.values[entry], weight, z, &coef[j, 0], &records[j, 0], &terms[j, 0])
            follow_leader(&leader, 1, weight, z, &coef[ones, 0], &records[ones, 0], &terms[ones, 0])
    return loss
