# FTRL-Proximal (McMahan and others, 2013, algorithm 1).
#
# Their z is -(stiffness * coefficient + slack), where the slack is what the L1 term and the bounds absorb. Keeping the
# slack in its place gives the same steps, and lets learning go on from any coefficients.
#
# With the automatic rate, a column that lies off zero is centred on its mean so far, and the intercept takes up each
# step. Near 50 ± 1 it would otherwise learn only what the intercept does.

cdef double CENTRED_SHARE = 0.8  # of the rows, in which such a column is not zero
cdef double MEAN_SHARE = 0.1  # of its squares, which its mean accounts for

cdef struct Leader:
    double inverse_rate  # 1 / their alpha; their beta is 1
    bint is_scaled  # whether a column counts in units of its root mean square
    double inherited  # squared gradients of an earlier fit, for a unit of a column's squares
    double total  # the weight so far
    double least_nonzero  # of a column that is centred
    double doubt  # a share of a column's squares: a few rows can show far too small a variance
    Index* centred  # these columns learn from their zeros too
    Index n_centred
    Index* last_rows  # for each of them, 1 + the last row in which it was not zero; 0 for other columns
    Index row  # 1 + the present one


cdef inline bint is_centred(Leader* leader, const double* record) noexcept nogil:
    return (
        record[NONZERO] > leader.least_nonzero
        and record[SUM] * record[SUM] > MEAN_SHARE * leader.total * record[SQUARES]
    )


cdef inline void follow_leader(
    Leader* leader, Index n_classes, double x, double weight, const double* residuals, double* coef, double* record,
    const double* terms, double* intercepts,
) noexcept nogil:
    cdef Index k
    cdef double unit, gradient, stiffness, linear, kept, squares, count, before, mean = 0
    cdef double* state = record + N_SUMS  # for each class: the sum of squared gradients, and the slack
    add_to_sums(record, x, weight)
    squares, count = record[SQUARES], record[NONZERO]
    if intercepts != NULL and is_centred(leader, record):
        mean, count = record[SUM] / leader.total, leader.total
        x, squares = x - mean, max(squares - mean * record[SUM], 0.0) + leader.doubt * squares
    unit = squares / count if leader.is_scaled and squares != count else 1
    for k in range(n_classes):
        gradient = weight * residuals[k] * x
        state[2 * k] += gradient * gradient
        stiffness = unit + sqrt(unit * (state[2 * k] + leader.inherited * squares))
        stiffness = stiffness * leader.inverse_rate + terms[RIDGE]
        if stiffness > 0:
            linear, before = stiffness * coef[k] + state[2 * k + 1] - gradient, coef[k]
            kept = linear - min(max(linear, -terms[LASSO]), terms[LASSO])
            coef[k] = min(max(kept / stiffness, terms[BOUNDS + k]), terms[BOUNDS + n_classes + k])
            state[2 * k + 1] = linear - stiffness * coef[k]
            if mean != 0:
                intercepts[k] -= mean * (coef[k] - before)


cdef inline void follow_row(
    Leader* leader, Index n_classes, Row row, double weight, const double* residuals, double* coef, double* records,
    const double* terms, Index terms_stride, double* intercepts,
) noexcept nogil:
    cdef Index entry, j, n_kept = 0, width = N_SUMS + 2 * n_classes
    for entry in range(row.size):
        if row.values[entry] != 0:
            j = column_at(row, entry)
            follow_leader(
                leader, n_classes, row.values[entry], weight, residuals, coef + j * n_classes, records + j * width,
                terms + j * terms_stride, intercepts,
            )
            if is_centred(leader, records + j * width):
                list_as_centred(leader, j)
    for entry in range(leader.n_centred):
        j = leader.centred[entry]
        if not is_centred(leader, records + j * width):
            leader.last_rows[j] = 0
            continue
        leader.centred[n_kept], n_kept = j, n_kept + 1
        if leader.last_rows[j] != leader.row:
            follow_leader(
                leader, n_classes, 0, weight, residuals, coef + j * n_classes, records + j * width,
                terms + j * terms_stride, intercepts,
            )
    leader.n_centred = n_kept


cdef inline void list_as_centred(Leader* leader, Index j) noexcept nogil:
    if not leader.last_rows[j]:
        leader.centred[leader.n_centred] = j
        leader.n_centred += 1
    leader.last_rows[j] = leader.row


def ftrl_rows(
    Touched matrix, const double[::1] y, const double[::1] weights, const double[::1] offset, double[:, ::1] coef,
    double[:, ::1] records, const double[:, ::1] terms, double rate, bint is_scaled, double inherited,
):
    """Learn the rows in order, and add them to the records' sums. Returns their loss, each before it was learnt.

    If `is_scaled`, a row's rate is `rate` over the root of its number of entries. The columns may share one row
    of `terms`, which is then followed by the intercept's.
    """
    cdef Index n_classes = coef.shape[1], ones = matrix.n_columns, i, k, entry, n_present
    cdef Index last = terms.shape[0] - 1, stride = terms.shape[1] if last == ones else 0
    cdef bint is_far = matrix.is_sparse and ones * records.shape[1] > CACHED_COLUMNS
    cdef Workspace space = Workspace(matrix, n_classes)
    cdef Index* lists = <Index*>memset(space.arena.indices(2 * ones + 1), 0, ones * sizeof(Index))
    cdef Leader leader = Leader(1 / rate, is_scaled, inherited, 0, INFINITY, 0, lists + ones, 0, lists, -1)
    cdef bint may_centre = (
        is_scaled and terms[last, RIDGE] == 0 and terms[last, LASSO] == 0 and terms[last, BOUNDS] == -INFINITY
    )
    cdef double* intercepts = &coef[ones, 0]
    cdef const double* row_weights = optional(weights)
    cdef const double* offsets = optional(offset)
    cdef double* z = space.scratch.classes
    cdef double weight, loss = 0
    cdef Row row
    with nogil:
        if may_centre:
            leader.total, leader.least_nonzero = records[ones, NONZERO], CENTRED_SHARE * records[ones, NONZERO]
            for k in range(ones):
                if is_centred(&leader, &records[k, 0]):
                    list_as_centred(&leader, k)
        for i in range(matrix.n_rows):
            if i % 1024 == 1023:
                heed_signals()
            weight = 1 if row_weights == NULL else row_weights[i]
            if weight == 0:
                continue
            if is_far and i + 2 < matrix.n_rows:
                expect_coefficients(matrix.pattern(i + 2), &records[0, 0], records.shape[1])
                expect_coefficients(matrix.pattern(i + 2), &coef[0, 0], n_classes)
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
            if may_centre:
                leader.total, leader.row = records[ones, NONZERO] + weight, i + 1
                leader.least_nonzero = CENTRED_SHARE * leader.total
                leader.doubt = 1e-12 + (exp(-leader.total / weight / 3) if leader.total < 100 * weight else 0)
            if n_classes == 1:  # the compiler drops the loop over classes
                follow_row(&leader, 1, row, weight, z, &coef[0, 0], &records[0, 0], &terms[0, 0], stride, intercepts)
            else:
                follow_row(
                    &leader, n_classes, row, weight, z, &coef[0, 0], &records[0, 0], &terms[0, 0], stride, intercepts
                )
            follow_leader(&leader, n_classes, 1, weight, z, intercepts, &records[ones, 0], &terms[last, 0], NULL)
    return loss
