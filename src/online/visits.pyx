# For the methods that visit rows one by one: random orders, and a single row's loss.

cdef enum:
    NEIGHBOURS = 8
    MIXED_ROWS = 1024  # few enough to stay in cache
    HEEDED_WORK = 1 << 20  # multiplications between looks for Ctrl-C


def shuffle(Index[::1] order, uint64_t seed):
    with nogil:
        shuffle_runs(&order[0] if order.shape[0] else NULL, order.shape[0], 1, seed)


def shuffled_nearby(const Index[::1] rows, uint64_t seed):
    """Rising `rows` in a random order that visits neighbours, which share cache lines, at about the same time."""
    cdef Index[::1] order = np.array(rows)
    cdef Index first = 0, size = order.shape[0]
    with nogil:
        if size:
            seed = shuffle_runs(&order[0], size // NEIGHBOURS, NEIGHBOURS, seed)
        while first < size:
            seed = shuffle_runs(&order[first], min(<Index>MIXED_ROWS, size - first), 1, seed)
            first += MIXED_ROWS
    return order.base


cdef inline void expect_rows(Matrix matrix, const Index* order, Index count, Index visit) noexcept nogil:
    if visit + 2 * LOOKAHEAD < count:
        matrix.expect_later(order[visit + 2 * LOOKAHEAD])
        matrix.expect(order[visit + LOOKAHEAD])


cdef inline void expect_values(Row row, const double* table, Index stride) noexcept nogil:
    """Start fetching a sparse row's columns from a table that starts on a cache line."""
    cdef Index entry
    if CACHE_LINE % (stride * sizeof(double)):
        expect_coefficients(row, table, stride)
    else:
        for entry in range(row.size):
            prefetch_near(table + row.columns[entry] * stride)


cdef double class_variance(list class_totals, double n_rows) except? -1:
    """Of a class's indicator: the curvature of a row, were the columns of no use."""
    cdef double own, total = sum(class_totals), prior = total / n_rows, variance = 0
    for own in class_totals:
        own = (own + prior) / (total + len(class_totals) * prior)
        variance += own * (1 - own)
    return variance / len(class_totals)


cdef inline int heed_after(Index work, Index* unheeded) except -1 nogil:
    unheeded[0] += work
    if unheeded[0] > HEEDED_WORK:
        unheeded[0] = 0
        heed_signals()
    return 0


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


cdef inline double loss_of_row(const double* z, Index n_classes, double y) noexcept nogil:
    cdef Index k
    cdef double largest = z[0], total = 0
    if n_classes == 1:
        return log(1 + exp(-fabs(z[0]))) + max(z[0], 0.0) - y * z[0]
    for k in range(1, n_classes):
        largest = max(largest, z[k])
    for k in range(n_classes):
        total += exp(z[k] - largest)
    return log(total) + largest - z[<Index>y]
