# Labels of two values, which one pass can number without sorting them.

ctypedef fused number:
    int64_t
    double


cdef Index mark_others(const number* y, Index size, double* marks) noexcept nogil:
    """Marks the rows that differ from the first. Returns the first of them if all are equal, and else 0."""
    cdef Index i, other = 1, n_known = 0
    while other < size and y[other] == y[0]:
        other += 1
    if other >= size:
        return 0
    cdef number first = y[0], second = y[other]
    for i in range(size):
        marks[i] = y[i] == second
        n_known += (y[i] == first) | (y[i] == second)
    return other if n_known == size else 0


def two_classes(cnp.ndarray y):
    """For numbers of up to 64 bits: their two values in order, and each row's place among them. Else None."""
    cdef bint is_float = cnp.PyArray_ISFLOAT(y)
    cdef cnp.ndarray values = cnp.PyArray_FROM_OTF(
        y, cnp.NPY_DOUBLE if is_float else cnp.NPY_INT64, cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
    )
    cdef cnp.npy_intp size = cnp.PyArray_SIZE(values)
    cdef cnp.ndarray places = cnp.PyArray_EMPTY(1, &size, cnp.NPY_DOUBLE, 0)
    cdef double* marks = <double*>cnp.PyArray_DATA(places)
    cdef Index i, other
    if is_float:
        other = mark_others(<const double*>cnp.PyArray_DATA(values), size, marks)
    else:
        other = mark_others(<const int64_t*>cnp.PyArray_DATA(values), size, marks)
    if not other:
        return None
    low, high = y.item(0), y.item(other)
    if high < low:
        low, high = high, low
        for i in range(size):
            marks[i] = 1 - marks[i]
    return low, high, places


def draw_by_class(const double[::1] y, const double[::1] weights, const double[::1] rates):
    """Rows, each drawn with its weight times its class's rate; and those chances."""
    cdef Index i, count = 0
    cdef Index[::1] rows = np.empty(y.shape[0] + 1, np.intp)
    cdef double[::1] chances = np.empty(y.shape[0] + 1)
    with nogil:
        for i in range(y.shape[0]):
            rows[count], chances[count] = i, min(rates[<Index>y[i]] * (1 if weights is None else weights[i]), 1.0)
            count += uniform(~<uint64_t>i) < chances[count]
    return rows.base[:count].copy(), chances.base[:count].copy()
