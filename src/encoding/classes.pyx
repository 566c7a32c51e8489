# Labels that are small whole numbers, which need neither a hash nor a sort; and samples by class.

cdef enum:
    LEAST_LABEL = -8
    N_LABELS = 128


cdef Index count_ones(const double* labels, Index n_rows) noexcept:
    """Or -1, unless all others are zeros. It goes by their bits, which any processor can take in vectors."""
    cdef uint64_t bits, others = 0
    cdef Index i, count = 0
    for i in range(n_rows):
        memcpy(&bits, labels + i, sizeof(double))
        count += bits >> 61
        others |= bits ^ (-(bits >> 61 & 1) & 0x3ff0000000000000ULL)
    return -1 if others else count


def small_classes(cnp.ndarray y):
    """The distinct numbers in order, each row's place among them, and their counts; or None if any is not small."""
    cdef Index counts[N_LABELS]
    cdef int64_t classes[N_LABELS]
    cdef double totals[N_LABELS]
    cdef cnp.npy_intp i, n_ones, n_rows = len(y), n_classes = 0
    cdef bint is_usual = cnp.PyArray_TYPE(y) == cnp.NPY_INT64 and cnp.PyArray_ISCARRAY_RO(y)  # it spares NumPy's casts
    places = new_array(n_rows) if is_usual else cnp.PyArray_Cast(y, cnp.NPY_DOUBLE)
    cdef double* labels = doubles_of(places)
    if is_usual:
        for i in range(n_rows):
            labels[i] = (<const int64_t*>cnp.PyArray_DATA(y))[i]
    memset(counts, 0, sizeof(counts))
    if (n_ones := count_ones(labels, n_rows)) >= 0:
        counts[-LEAST_LABEL], counts[1 - LEAST_LABEL] = n_rows - n_ones, n_ones
    else:
        for i in range(n_rows):
            if not (LEAST_LABEL <= labels[i] < LEAST_LABEL + N_LABELS and labels[i] == <Index>labels[i]):
                return None
            counts[<Index>labels[i] - LEAST_LABEL] += 1
    for i in range(N_LABELS):
        if counts[i]:
            classes[n_classes], totals[n_classes], counts[i] = i + LEAST_LABEL, counts[i], n_classes
            n_classes += 1
    if n_classes and (classes[0] != 0 or classes[n_classes - 1] != n_classes - 1):
        for i in range(n_rows):
            labels[i] = counts[<Index>labels[i] - LEAST_LABEL]
    distinct = cnp.PyArray_EMPTY(1, &n_classes, cnp.NPY_INT64, 0)
    memcpy(cnp.PyArray_DATA(distinct), classes, n_classes * sizeof(int64_t))
    return distinct if is_usual else distinct.astype(y.dtype), places, new_array(n_classes, -1, totals)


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
