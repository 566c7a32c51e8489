# The small steps around a solve or a prediction. In NumPy, each would cost a tenth of a small fit's iterations.
#
# A solver's coefficients have a row for each column, and a last for the intercepts.

def changed_values(dict values, dict defaults):
    """Those that have a default, and are not that very object."""
    return {name: value for name, default in defaults.items() if (value := values.get(name, default)) is not default}


def column_factors(Index n_columns):
    """A penalty's factors: 1 for each column, and 0 for the intercepts."""
    factors = new_array(n_columns + 1, 1)
    cdef double* out = doubles_of(factors)
    cdef Index j
    for j in range(n_columns + 1):
        out[j] = j < n_columns
    return factors


def scaled_factors(factors, double strength):
    scaled = new_array(length_of(factors, 0), 1)
    cdef const double* source = doubles_of(factors)
    cdef double* out = doubles_of(scaled)
    cdef Index j
    for j in range(length_of(factors, 0)):
        out[j] = strength * source[j]
    return scaled


def free_rows(ridge, scales):
    """Those in which a penalty's factors are all zero. `scales` may be None."""
    cdef cnp.npy_intp j, size = length_of(ridge, 0)
    free = cnp.PyArray_EMPTY(1, &size, cnp.NPY_BOOL, 0)
    cdef const double* first = doubles_of(ridge)
    cdef const double* second = first if scales is None else doubles_of(scales)
    cdef cnp.npy_bool* out = <cnp.npy_bool*>data_of(free)
    for j in range(length_of(ridge, 0)):
        out[j] = (first[j] == 0) & (second[j] == 0)
    return free


def centre_rows(double[:, :] coef, cnp.ndarray is_chosen):
    """Make some rows sum to zero."""
    cdef Index j, k
    cdef double total
    for j in range(coef.shape[0]):
        if (<cnp.npy_bool*>cnp.PyArray_GETPTR1(is_chosen, j))[0]:
            total = 0
            for k in range(coef.shape[1]):
                total += coef[j, k]
            for k in range(coef.shape[1]):
                coef[j, k] -= total / coef.shape[1]


def without_slopes(Index n_columns, Index n_margins, intercepts):
    """A solver's coefficients. `intercepts` may be None, for zeros."""
    cdef cnp.npy_intp shape[2]
    shape[0], shape[1] = n_columns + 1, n_margins
    coef = cnp.PyArray_ZEROS(2, shape, cnp.NPY_DOUBLE, 0)
    if intercepts is not None:
        values = as_doubles(intercepts)
        copy(doubles_of(coef) + n_columns * n_margins, doubles_of(values), min(n_margins, length_of(values, 0)))
    return coef


def means_from(moments):
    """Of the columns, from `Rows.column_moments`."""
    cdef Index j, n_columns = length_of(moments, 0) - 1
    means = new_array(n_columns)
    cdef const double* sums = doubles_of(moments)
    cdef double* out = doubles_of(means)
    for j in range(n_columns):
        out[j] = sums[3 * j] / (sums[3 * n_columns] or 1)
    return means


def as_counts(list values):
    cdef cnp.npy_intp at, size = len(values)
    counts = cnp.PyArray_EMPTY(1, &size, cnp.NPY_INT32, 0)
    for at in range(size):
        (<int32_t*>data_of(counts))[at] = values[at]
    return counts


def likeliest_classes(margins):
    """For each row, the first of its largest margins; or of a vector, whether it is positive."""
    values = as_doubles(margins)
    cdef cnp.npy_intp i, k, best, n_rows = length_of(values, 0), is_binary = cnp.PyArray_NDIM(<cnp.ndarray>values) == 1
    cdef Index n_margins = 1 if is_binary else length_of(values, 1)
    classes = cnp.PyArray_EMPTY(1, &n_rows, cnp.NPY_INTP, 0)
    cdef const double* row = doubles_of(values)
    cdef Index* out = indices_of(classes)
    with nogil:
        for i in range(n_rows):
            best = 0
            for k in range(1, n_margins):
                best = k if row[k] > row[best] else best
            out[i], row = row[0] > 0 if is_binary else best, row + n_margins
    return classes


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
    return columns if count == length_of(columns, 0) else columns[:count].copy()
