# Coordinate descent on a quadratic model plus an L1 penalty and bounds.
# `limits` holds three rows over the coordinates: L1 strength, lower bound, upper bound.

cdef inline double proximal(double value, double threshold, double lower, double upper) noexcept nogil:
    return min(max(value - min(max(value, -threshold), threshold), lower), upper)


cdef inline double coordinate_move(
    double x, double slope, double bend, const double[:, ::1] limits, Index j, double* gain,
) noexcept nogil:
    """Return the best value of one coordinate, and add the model's decrease to `gain`."""
    cdef double best = proximal(x - slope / bend, limits[0, j] / bend, limits[1, j], limits[2, j])
    gain[0] -= (best - x) * (slope + 0.5 * bend * (best - x)) + limits[0, j] * (fabs(best) - fabs(x))
    return best


def gram_sweeps(
    const double[:, ::1] hessian, const double[:, ::1] limits, double[::1] x, double[::1] gradient, Index n_sweeps,
):
    """Sweep with an explicit Hessian, keeping `gradient` that of the model at x. Returns the model's decrease."""
    cdef Index _sweep, j, size = x.shape[0]
    cdef double best, gain = 0
    with nogil:
        for _sweep in range(n_sweeps):
            for j in range(size):
                if hessian[j, j] > 0:
                    best = coordinate_move(x[j], gradient[j], hessian[j, j], limits, j, &gain)
                    if best != x[j]:
                        add_scaled(&gradient[0], best - x[j], &hessian[j, 0], size)
                        x[j] = best
    return gain


cdef inline void add_weighted(Row column, double factor, const double* weights, double* total) noexcept nogil:
    cdef Index entry, i
    if column.columns == NULL:
        for i in range(column.size):
            total[i] += factor * column.values[i] * weights[i]
    else:
        for entry in range(column.size):
            i = column.columns[entry]
            total[i] += factor * column.values[entry] * weights[i]


def column_sweeps(
    Matrix columns, const double[:, ::1] curvature, const double[::1] weights, double[:, ::1] moved,
    const double[:, ::1] model, const double[:, ::1] limits, double[::1] x, const Index[::1] order, Index n_sweeps,
    double[::1] gains,
):
    """Sweep the coordinates in `order`, reading the Hessian from the rows of `columns` = [X, 1].T.

    `model` holds, for each coordinate, an origin, the gradient there, the Hessian's diagonal and the part of that which
    is not the loss's. `moved` starts as zeros at the origin and then follows x: for one margin it is the curvature
    times the margin's change, and for more, p[k] times it with a last row for their sum.
    Returns the model's decrease, and leaves each coordinate's latest share of it in `gains`.
    """
    cdef Index n_classes = curvature.shape[0], _sweep, visit, j, k, entry, i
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
                    k, column = j % n_classes, columns.row(j // n_classes, space.scratch)
                    for entry in range(column.size):
                        i = column_at(column, entry)
                        slope += (
                            column.values[entry] * (moved[k, i] - curvature[k, i] * moved[n_classes, i])
                            * (1 if row_weights == NULL else row_weights[i])
                        )
                best = coordinate_move(x[j], slope, model[2, j], limits, j, &gains[j])
                if best != x[j]:
                    add_weighted(column, best - x[j], &curvature[k, 0], &moved[k, 0])
                    if n_classes > 1:
                        add_weighted(column, best - x[j], &curvature[k, 0], &moved[n_classes, 0])
                    x[j] = best
                    total += gains[j]
    return total
