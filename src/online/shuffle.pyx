# Random orders of rows, for the methods that visit them one by one.

cdef enum:
    NEIGHBOURS = 8
    MIXED_ROWS = 1024  # few enough to stay in cache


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


cdef inline void expect_rows(Matrix matrix, const Index[::1] order, Index visit) noexcept nogil:
    matrix.expect_later(order[min(visit + 2 * LOOKAHEAD, order.shape[0] - 1)])
    matrix.expect(order[min(visit + LOOKAHEAD, order.shape[0] - 1)])
