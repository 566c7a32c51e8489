# Stochastic gradient descent. A row touches only its own columns, and brings each its share of their penalty.
# Coefficients are column by column, coef[j * n_classes + k], whatever the matrix's own order.

cdef struct Descent:
    Index n_classes
    double* coef
    const double* rates  # for each column: its step, and what a unit of weight takes off by L2 (a share) and by L1
    const double* decays
    const double* thresholds
    const double* lower  # for each coefficient; NULL if there is no L1 term or bound
    const double* upper
    double* credits  # two for each coefficient: how far the L1 term could still pull it down, and up


cdef inline void move_column(Descent d, Index j, double x, const double* residuals, double weight) noexcept nogil:
    cdef Index k, at
    cdef double value, pulled, keep = 1 - min(weight * d.decays[j], 1.0)
    for k in range(d.n_classes):
        at = j * d.n_classes + k
        pulled = value = (d.coef[at] - d.rates[j] * x * residuals[k]) * keep
        if d.lower != NULL:
            # The cumulative penalty of Tsuruoka, Tsujii and Ananiadou (2009): noise does not lift a zero.
            d.credits[2 * at] += weight * d.thresholds[j]
            d.credits[2 * at + 1] += weight * d.thresholds[j]
            if value > 0:
                pulled = max(value - d.credits[2 * at], 0.0)
            elif value < 0:
                pulled = min(value + d.credits[2 * at + 1], 0.0)
            d.credits[2 * at] += pulled - value
            d.credits[2 * at + 1] -= pulled - value
            pulled = min(max(pulled, d.lower[at]), d.upper[at])
        d.coef[at] = pulled


cdef inline void move_row(Descent d, Row row, const double* residuals, double weight) noexcept nogil:
    cdef Index entry
    cdef double residual = residuals[0]
    if row.columns == NULL and d.n_classes == 1 and d.lower == NULL:
        for entry in range(row.size):
            d.coef[entry] = (
                (d.coef[entry] - d.rates[entry] * row.values[entry] * residual)
                * (1 - min(weight * d.decays[entry], 1.0))
            )
        return
    for entry in range(row.size):
        if row.columns == NULL or row.values[entry] != 0:
            move_column(d, column_at(row, entry), row.values[entry], residuals, weight)


cdef inline void expect_columns(Descent d, Row row) noexcept nogil:
    cdef Index entry
    for entry in range(row.size):
        prefetch_near(d.coef + row.columns[entry] * d.n_classes)
        prefetch_near(d.rates + row.columns[entry])
        prefetch_near(d.decays + row.columns[entry])


cdef inline double row_reach(Row row, const double* rates) noexcept nogil:
    """How far the row's own margin moves for a residual of one."""
    cdef Index entry = 0, count
    cdef vd lanes = splat(0), x
    cdef double total = 0
    if row.columns != NULL:
        for entry in range(row.size):
            total += rates[row.columns[entry]] * row.values[entry] * row.values[entry]
        return total
    while entry < row.size:
        count = lanes_left(entry, row.size)
        x = load_first(row.values + entry, count)
        lanes += load_first(rates + entry, count) * x * x
        entry += VD
    return lane_sum(lanes)


cdef inline double row_residuals(double* z, Index n_classes, double y) noexcept nogil:
    """Replace one row's margins, padded to whole vectors, by p - y. Returns the largest size among them."""
    cdef Index k
    cdef double largest = z[0], total = 0
    if n_classes == 1:
        z[0] = scalar_sigmoid(z[0]) - y
        return fabs(z[0])
    for k in range(1, n_classes):
        largest = max(largest, z[k])
    for k in range(round_up(n_classes, VD) // VD):
        store(z + k * VD, exp_nonpositive(-magnitude(load(z + k * VD) - splat(largest))))
    for k in range(n_classes):
        total += z[k]
    for k in range(n_classes):
        z[k] /= total
    z[<Index>y] -= 1
    return -z[<Index>y]


def sgd_rows(
    Matrix matrix, const Index[::1] order, const double[::1] y, const double[::1] weights, const double[::1] offset,
    double[:, ::1] coef, const double[:, ::1] steps, const double[:, ::1] bounds, double[::1] credits,
    Index batch_size, double longest_move,
):
    """Descend on the rows in `order`, `batch_size` at a time; no row moves its own margin beyond `longest_move`.

    `steps` holds the rates, decays and thresholds. `bounds` and `credits` are None without an L1 term or a bound.
    """
    cdef Index n_classes = coef.shape[1], ones = matrix.n_columns, first = 0, last, visit, i, k
    cdef Workspace space = Workspace(matrix, n_classes)
    cdef double[:, ::1] residuals = np.zeros((batch_size, n_classes if n_classes == 1 else round_up(n_classes, VD)))
    cdef Descent d = Descent(n_classes, &coef[0, 0], &steps[0, 0], &steps[1, 0], &steps[2, 0], NULL, NULL, NULL)
    cdef const double* row_weights = optional(weights)
    cdef const double* offsets = optional(offset)
    cdef double* z
    cdef double weight, move
    cdef Row row = Row(NULL, NULL, 0)
    if bounds is not None:
        d.lower, d.upper, d.credits = &bounds[0, 0], &bounds[1, 0], &credits[0]
    with nogil:
        while first < order.shape[0]:
            last = min(first + batch_size, order.shape[0])
            for visit in range(first, last):
                expect_rows(matrix, order, visit)
                prefetch(&y[order[min(visit + LOOKAHEAD, order.shape[0] - 1)]])
                if matrix.is_sparse and coef.shape[0] * n_classes > CACHED_COLUMNS // 3:
                    expect_columns(d, matrix.row(order[min(visit + 1, order.shape[0] - 1)], space.scratch))
                i, z = order[visit], &residuals[visit - first, 0]
                row, weight = matrix.row(i, space.scratch), 1 if row_weights == NULL else row_weights[i]
                if n_classes == 1:
                    z[0] = row_dot(row, d.coef)
                else:
                    row_dots(row, d.coef, n_classes, z)
                for k in range(n_classes):
                    z[k] += coef[ones, k] + (0 if offsets == NULL else offsets[k * matrix.n_rows + i])
                move = weight * row_residuals(z, n_classes, y[i]) * (row_reach(row, d.rates) + d.rates[ones])
                if move > longest_move:
                    weight *= longest_move / move
                for k in range(n_classes):
                    z[k] *= weight
            for visit in range(first, last):
                i, z = order[visit], &residuals[visit - first, 0]
                if batch_size > 1:
                    row = matrix.row(i, space.scratch)
                weight = 1 if row_weights == NULL else row_weights[i]
                move_row(d, row, z, weight)
                move_column(d, ones, 1, z, weight)
            first = last
