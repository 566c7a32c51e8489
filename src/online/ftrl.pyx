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
    bint is_smooth  # whether nothing absorbs a step
    double inherited  # squared gradients of an earlier fit, for a unit of a column's squares
    double total  # the weight so far
    double least_nonzero  # of a column that is centred
    double doubt  # a share of a column's squares: a few rows can show far too small a variance
    Index* centred  # these columns learn from their zeros too
    Index n_centred
    Index* last_rows  # for each of them, 1 + the last visit in which it was not zero; 0 for other columns
    Index row  # 1 + the present one


cdef inline bint is_centred(Leader* leader, const double* record) noexcept nogil:
    return (
        record[NONZERO] > leader.least_nonzero
        and record[SUM] * record[SUM] > MEAN_SHARE * leader.total * record[SQUARES]
    )


cdef inline bint follow_leader(
    Leader* leader, Index n_classes, double x, double weight, const double* residuals, double* coef, double* record,
    const double* terms, double* intercepts,
) noexcept nogil:
    """Returns whether the column is centred."""
    cdef Index k
    cdef double unit, gradient, stiffness, linear, squares, count, before, mean = 0
    cdef double* state = record + N_SUMS  # for each class: the sum of squared gradients, and the slack
    add_to_sums(record, x, weight)
    squares, count = record[SQUARES], record[NONZERO]
    cdef bint centred = intercepts != NULL and is_centred(leader, record)
    if centred:
        mean, count = record[SUM] / leader.total, leader.total
        x, squares = x - mean, max(squares - mean * record[SUM], 0.0) + leader.doubt * squares
    unit = squares / count if leader.is_scaled and squares != count else 1
    for k in range(n_classes):
        gradient = weight * residuals[k] * x
        state[2 * k] += gradient * gradient
        stiffness = unit + sqrt(unit * (state[2 * k] + leader.inherited * squares))
        stiffness = stiffness * leader.inverse_rate + terms[RIDGE]
        if not stiffness > 0:
            continue
        before = coef[k]
        if leader.is_smooth:
            coef[k], state[2 * k + 1] = before + (state[2 * k + 1] - gradient) / stiffness, 0
        else:
            linear = stiffness * before + state[2 * k + 1] - gradient
            coef[k] = shrunk(linear, terms[LASSO]) / stiffness
            coef[k] = clipped(coef[k], terms[BOUNDS + k], terms[BOUNDS + n_classes + k])
            state[2 * k + 1] = linear - stiffness * coef[k]
        if centred:
            intercepts[k] -= mean * (coef[k] - before)
    return centred


cdef inline void follow_row(
    Leader* leader, Index n_classes, Row row, double weight, const double* residuals, double* coef, double* records,
    const double* terms, Index terms_stride, double* intercepts,
) noexcept nogil:
    cdef Index entry, j, n_kept = 0, width = N_SUMS + 2 * n_classes
    for entry in range(row.size):
        if row.values[entry] != 0:
            j = column_at(row, entry)
            if follow_leader(
                leader, n_classes, row.values[entry], weight, residuals, coef + j * n_classes, records + j * width,
                terms + j * terms_stride, intercepts,
            ):
                list_as_centred(leader, j)
    for entry in range(leader.n_centred):
        j = leader.centred[entry]
        if leader.last_rows[j] != leader.row:
            if not is_centred(leader, records + j * width):
                leader.last_rows[j] = 0
                continue
            follow_leader(
                leader, n_classes, 0, weight, residuals, coef + j * n_classes, records + j * width,
                terms + j * terms_stride, intercepts,
            )
        leader.centred[n_kept], n_kept = j, n_kept + 1
    leader.n_centred = n_kept


cdef inline void list_as_centred(Leader* leader, Index j) noexcept nogil:
    if not leader.last_rows[j]:
        leader.centred[leader.n_centred] = j
        leader.n_centred += 1
    leader.last_rows[j] = leader.row


def ftrl_rows(
    Matrix matrix, const Index[::1] order, y, weights, offset, double[:, ::1] coef, double[:, ::1] records,
    const double[:, ::1] terms, bint is_smooth, double rate, bint is_scaled, double n_rows, list class_totals,
    double fitted_weight,
):
    """Learn some rows, and add them to the records' sums. Returns their loss, each before it was learnt.

    If `is_scaled`, a row's rate is `rate` over the root of its number of entries. The columns may share one row
    of `terms`, which is then followed by the intercept's. The number of rows and their totals include these.
    """
    cdef Index n_classes = coef.shape[1], ones = matrix.n_columns, count = order.shape[0], unheeded = 0
    cdef Index visit, i, k, entry, n_present
    cdef double inherited = class_variance(class_totals, n_rows) * square(fitted_weight) / sum(class_totals)
    cdef Index last = terms.shape[0] - 1, stride = terms.shape[1] if last == ones else 0
    cdef bint is_far = matrix.is_sparse and ones * records.shape[1] > CACHED_COLUMNS
    cdef Workspace space = Workspace(matrix, n_classes)
    cdef Index* lists = space.arena.indices(2 * ones)
    cdef Leader leader = Leader(1 / rate, is_scaled, is_smooth, inherited, 0, INFINITY, 0, lists, 0, lists + ones, -1)
    cdef bint may_centre = (
        is_scaled and terms[last, RIDGE] == 0 and terms[last, LASSO] == 0 and terms[last, BOUNDS] == -INFINITY
    )
    cdef double* intercepts = &coef[ones, 0]
    cdef Targets targets = Targets(doubles_of(y), doubles_of(weights), NULL, 0)
    cdef const double* offsets = doubles_of(offset)
    cdef double* z = space.scratch.classes
    cdef double weight, loss = 0
    cdef Row row
    with nogil:
        memset(leader.last_rows, 0, ones * sizeof(Index))
        if may_centre:
            leader.total, leader.least_nonzero = records[ones, NONZERO], CENTRED_SHARE * records[ones, NONZERO]
            for k in range(ones):
                if is_centred(&leader, &records[k, 0]):
                    list_as_centred(&leader, k)
        for visit in range(count):
            expect_rows(matrix, &order[0], count, visit + 2)
            if is_far and visit + 2 < count:
                row = matrix.row(order[visit + 2], space.scratch)
                expect_coefficients(row, &records[0, 0], records.shape[1])
                expect_values(row, &coef[0, 0], n_classes)
            i = order[visit]
            row, weight, n_present = matrix.row(i, space.scratch), weight_of(targets, i), 1
            heed_after((row.size + MARGIN_WORK) * n_classes, &unheeded)
            if n_classes == 1:
                z[0] = row_dot(row, &coef[0, 0])
            else:
                row_dots(row, &coef[0, 0], n_classes, n_classes, z)
            for k in range(n_classes):
                z[k] += coef[ones, k] + (0 if offsets == NULL else offsets[k * matrix.n_rows + i])
            loss += weight * loss_of_row(z, n_classes, targets.y[i])
            row_residuals(z, n_classes, targets.y[i])
            if is_scaled:
                for entry in range(row.size):
                    n_present += row.values[entry] != 0
                leader.inverse_rate = sqrt(n_present) / rate
            if may_centre:
                leader.total, leader.row = records[ones, NONZERO] + weight, visit + 1
                leader.least_nonzero = CENTRED_SHARE * leader.total
                leader.doubt = 1e-12 + (exp(-leader.total / weight / 3) if leader.total < 100 * weight else 0)
            if n_classes == 1:  # the compiler drops the loop over classes
                follow_row(&leader, 1, row, weight, z, &coef[0, 0], &records[0, 0], &terms[0, 0], stride, intercepts)
            else:
                follow_row(
                    &leader, n_classes, row, weight, z, &coef[0, 0], &records[0, 0], &terms[0, 0], stride, intercepts
                )
            leader.is_smooth = False  # bounds hold an intercept that is not fitted
            follow_leader(&leader, n_classes, 1, weight, z, intercepts, &records[ones, 0], &terms[last, 0], NULL)
            leader.is_smooth = is_smooth
    return loss
