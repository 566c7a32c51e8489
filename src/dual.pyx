# Dual coordinate ascent for the binary loss with a plain L2 penalty (Yu, Huang and Lin, Machine Learning 85, 2011).
# Each row's dual variable is a probability, kept with its logit so that it never reaches 0 or 1.

from libc.math cimport exp
from libc.stdint cimport uint64_t

cdef enum:
    LOOKAHEAD = 6  # rows between asking for a row and using it
    NEIGHBOURS = 8
    MIXED_ROWS = 1024  # few enough to stay in cache


cdef inline double scalar_sigmoid(double z) noexcept nogil:
    return 1 / (1 + exp(-z))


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


def dual_epoch(
    Matrix matrix, const Index[::1] order, double[:, ::1] rows, double[::1] coef, double intercept_rate,
    double[::1] gains,
):
    """Maximise over each row's dual variable in turn, keeping `coef` their primal image. Returns the gain / alpha.

    rows[i] is (logit, probability, weight / alpha, offset). The intercept moves as the coefficient of a constant
    column whose square is `intercept_rate`. `gains` gets each visit's gain.
    """
    cdef Workspace space = Workspace(matrix)
    cdef Index visit, _attempt, intercept = matrix.n_columns
    cdef double logit, chance, pull, reach, step, moved, gain = 0
    cdef double* state
    cdef Row row
    with nogil:
        for visit in range(order.shape[0]):
            expect_rows(matrix, order, visit)
            prefetch(&rows[order[min(visit + LOOKAHEAD, order.shape[0] - 1)], 0])
            matrix.expect_columns(order[min(visit + 1, order.shape[0] - 1)], &coef[0], 1, space.scratch)
            row, state = matrix.row(order[visit], space.scratch), &rows[order[visit], 0]
            logit, chance = state[0], state[1]
            reach = state[2] * (dot(row.values, row.values, row.size) + intercept_rate)
            # The best logit solves logit + reach * sigmoid(logit) = pull.
            pull = row_dot(row, &coef[0]) + coef[intercept] + state[3] + reach * chance
            for _attempt in range(20):
                step = (pull - logit - reach * chance) / (1 + reach * chance * (1 - chance))
                # On the root's side of zero the equation is convex or concave, and Newton's method cannot cycle.
                logit = max(logit + step, 0.0) if pull > 0.5 * reach else min(logit + step, 0.0)
                chance = scalar_sigmoid(logit)
                if fabs(step) < 0.5:
                    break
            moved = chance - state[1]
            gains[visit] = 0.5 * state[2] * moved * (logit - state[0] + reach * moved)
            gain += gains[visit]
            state[0], state[1] = logit, chance
            row_add(row, -state[2] * moved, &coef[0])
            coef[intercept] -= state[2] * moved * intercept_rate
    return gain
