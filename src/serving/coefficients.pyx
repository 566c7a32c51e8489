# From a solver's coefficients, with a row for each column and a last for the intercepts, to a model's.

def unstack(coef):
    """`coef_` and `intercept_`."""
    values = as_doubles(coef)
    cdef Index j, k, n_columns = length_of(values, 0) - 1, n_margins = length_of(values, 1)
    rows = new_array(n_margins, n_columns)
    cdef const double* source = doubles_of(values)
    cdef double* target = doubles_of(rows)
    for k in range(n_margins):
        for j in range(n_columns):
            target[k * n_columns + j] = source[j * n_margins + k]
    return rows, new_array(n_margins, -1, source + n_columns * n_margins)


def used_columns(coef):
    """Those with any coefficient, or None if most coefficients are not zero."""
    values = as_doubles(coef)
    cdef Index j, k, count = 0, n_columns = length_of(values, 0) - 1, n_margins = length_of(values, 1)
    cdef const double* source = doubles_of(values)
    for j in range(n_columns * n_margins):
        count += source[j] != 0
    if 2 * count > n_columns * n_margins:
        return None
    columns = np.empty(count, np.int32)
    cdef int32_t* out = <int32_t*>data_of(columns)
    count = 0
    for j in range(n_columns):
        for k in range(n_margins):
            if source[j * n_margins + k] != 0:
                out[count], count = <int32_t>j, count + 1
                break
    return columns[:count].copy()
