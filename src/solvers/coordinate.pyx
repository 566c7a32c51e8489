# Coordinate descent on a quadratic model plus an elastic net with bounds, reading the Hessian from the columns of X.

cdef inline void add_weighted(Row column, double factor, const double* weights, double* total) noexcept nogil:
    cdef Index entry, i
    if column.columns == NULL:
        for i in range(column.size):
            total[i] += factor * column.values[i] * weights[i]
    else:
        for entry in range(column.size):
            i = column.columns[entry]
            total[i] += factor * column.values[entry] * weights[i]


cdef inline double class_slope(
    Row column, const double* own, const double* total, const double* chances, const double* weights,
) noexcept nogil:
    """Σ w x (own - p total), over the column's rows."""
    cdef Index entry, i, n_whole = column.size // VD * VD if column.columns == NULL else 0
    cdef vd sums = splat(0), term
    for entry in range(n_whole // VD):
        i = entry * VD
        term = load(column.values + i) * (load(own + i) - load(chances + i) * load(total + i))
        sums += term if weights == NULL else term * load(weights + i)
    cdef double slope = lane_sum(sums)
    for entry in range(n_whole, column.size):
        i = column_at(column, entry)
        slope += column.values[entry] * (own[i] - chances[i] * total[i]) * (1 if weights == NULL else weights[i])
    return slope


def column_sweeps(
    Matrix columns, const double[:, ::1] curvature, const double[::1] weights, double[:, ::1] moved,
    const double[:, ::1] model, const double[:, ::1] terms, double[::1] x, const Index[::1] order, Index n_sweeps,
    double[::1] gains,
):
    """Sweep the coordinates in `order`, which go margin by margin. `columns` is [X, 1].T.

    `model` holds, for each coordinate, an origin, the gradient there, the Hessian's diagonal and the part of that which
    is not the loss's. `moved` starts as zeros at the origin and then follows x: for one margin it is the curvature
    times the margin's change, and for more, p[k] times it with a last row for their sum.
    Returns the model's decrease, and leaves each coordinate's latest share of it in `gains`.
    """
    cdef Index n_classes = curvature.shape[0], _sweep, visit, j, k
    cdef Workspace space = Workspace(columns)
    cdef const double* row_weights = optional(weights)
    cdef double slope, best, total = 0
    cdef Row column
    with nogil:
        for _sweep in range(n_sweeps):
            for visit in range(order.shape[0]):
                j = order[visit]
                slope, gains[j] = model[1, j] + model[3, j] * (x[j] - model[0, j]), 0
                if n_classes == 1:
                    k, column = 0, columns.row(j, space.scratch)
                    slope += row_dot(column, &moved[0, 0])
                else:
                    k, column = j // columns.n_rows, columns.row(j % columns.n_rows, space.scratch)
                    slope += class_slope(column, &moved[k, 0], &moved[n_classes, 0], &curvature[k, 0], row_weights)
                best = coordinate_move(x[j], slope, model[2, j], (<const Terms*>&terms[0, 0])[j], &gains[j])
                if best != x[j]:
                    add_weighted(column, best - x[j], &curvature[k, 0], &moved[k, 0])
                    if n_classes > 1:
                        add_weighted(column, best - x[j], &curvature[k, 0], &moved[n_classes, 0])
                    x[j] = best
                    total += gains[j]
    return total
