# Random orders of rows, for the methods that visit them one by one.

cdef enum:
    LOOKAHEAD = 6  # rows between asking for a row and using it
    NEIGHBOURS = 8
    MIXED_ROWS = 1024  # few enough to stay in cache


cdef uint64_t shuffle_runs(Index* order, Index n_runs, Index length, uint64_t state) noexcept nogil:
    """Fisher-Yates from a linear congruential generator's high bits: several times faster than NumPy's."""
    cdef Index i, at, other
    for i in range(n_runs - 1, 0, -1):
        state = state * 6364136223846793005ULL + 1442695040888963407ULL
        other = <Index>((state >> 11) * (1.0 / 9007199254740992.0) * i + 0.5)
        for at in range(length):
            order[i * length + at], order[other * length + at] = order[other * length + at], order[i * length + at]
    return state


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
