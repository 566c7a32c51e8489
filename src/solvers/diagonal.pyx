# The diagonal preconditioner, in one pass over vectors that can be as large as the data.

def solve_centred(
    const double[:, ::1] gradient, const double[:, ::1] centre, const double[:, ::1] inverse, double[:, ::1] step,
):
    """step[j] = (gradient[j] - centre[j] * gradient[-1]) * inverse[j], and step[-1] -= sum_j centre[j] * step[j]."""
    cdef Index j, k, n_columns = centre.shape[0], n_classes = step.shape[1]
    cdef const double* last = &gradient[n_columns, 0]
    cdef double* intercept = &step[n_columns, 0]
    cdef double* out
    with nogil:
        for j in range(n_columns):
            out = &step[j, 0]
            for k in range(n_classes):
                out[k] = (gradient[j, k] - centre[j, k] * last[k]) * inverse[j, k]
            for k in range(n_classes):
                intercept[k] -= centre[j, k] * out[k]
