# The conditional likelihood of strata, given each one's number of cases.
# Its rows are drawn in turn, as a Markov chain whose state is the number of cases still to come. So every quantity is a
# probability or a logarithm, and none overflows.

from libc.math cimport copysign, log1p, signbit

cdef struct Chain:  # of one stratum
    Index n_rows
    Index n_cases
    Index width  # the most states that a row can meet
    double* rarer  # for each row and state, the chance of the rarer outcome: negative if that is being a case
    double* changes  # the derivatives of the chance of being a case
    double* values  # one for each state
    double* tangents


cdef inline Index fewest_left(Chain chain, Index i) noexcept nogil:
    return max(1, chain.n_cases - i)


cdef inline Index most_left(Chain chain, Index i) noexcept nogil:
    return min(chain.n_cases, chain.n_rows - i)


cdef inline double case_chance(double rarer) noexcept nogil:
    return -rarer if signbit(rarer) else 1 - rarer


cdef inline int heed_in(Chain chain) except -1 nogil:
    """A large stratum takes seconds."""
    return heed_signals() if chain.width > 64 else 0


cdef double build_chain(Chain chain, const double* z, const double* y) except? -1 nogil:
    """Set the chances from the last row back, and return the loss."""
    cdef double* logs = chain.values  # of the elementary symmetric polynomials of the later rows' odds
    cdef double loss = 0, log_odds, tail, excess
    cdef Index i, left, observed = 0
    for left in range(chain.n_cases + 1):
        logs[left] = -INFINITY if left else 0
    for i in range(chain.n_rows - 1, -1, -1):
        heed_in(chain)
        observed += y[i] != 0
        for left in range(most_left(chain, i), fewest_left(chain, i) - 1, -1):
            log_odds = z[i] + logs[left - 1] - logs[left]
            tail = exp(-fabs(log_odds))
            excess = log1p(tail)
            logs[left] = max(z[i] + logs[left - 1], logs[left]) + excess
            chain.rarer[i * chain.width + left - fewest_left(chain, i)] = copysign(tail / (1 + tail), log_odds)
            if left == observed:
                loss += excess + max(-log_odds if y[i] else log_odds, 0)
    return loss


cdef int chain_residuals(Chain chain, const double* y, double* out) except -1 nogil:
    """Each row's chance of being a case, less y."""
    cdef double* reached = chain.values
    cdef double rarer, flow, taken, passed
    cdef Index i, left
    clear(reached, chain.n_cases)
    reached[chain.n_cases] = 1
    for i in range(chain.n_rows):
        heed_in(chain)
        taken, passed = 0, reached[0]
        for left in range(fewest_left(chain, i), most_left(chain, i) + 1):
            rarer = chain.rarer[i * chain.width + left - fewest_left(chain, i)]
            flow = reached[left] * case_chance(rarer)
            reached[left - 1] += flow
            reached[left] *= case_chance(-rarer)
            taken, passed = taken + flow, passed + reached[left]
        out[i] = -passed if y[i] else taken
    return 0


cdef int chain_product(Chain chain, const double* direction, double* out) except -1 nogil:
    """The residuals' derivative along a direction of the margins: the outcomes' covariance times the direction."""
    cdef double* expected = chain.tangents  # the sum of the direction over the cases to come
    cdef double* reached = chain.values
    cdef double chance, rest, gain, moved, flow
    cdef Index i, left, at
    clear(expected, chain.n_cases + 1)
    for i in range(chain.n_rows - 1, -1, -1):
        heed_in(chain)
        for left in range(most_left(chain, i), fewest_left(chain, i) - 1, -1):
            at = i * chain.width + left - fewest_left(chain, i)
            chance, rest = case_chance(chain.rarer[at]), case_chance(-chain.rarer[at])
            gain = direction[i] + expected[left - 1]
            chain.changes[at] = chance * rest * (gain - expected[left])
            expected[left] = chance * gain + rest * expected[left]
    clear(chain.tangents, chain.n_cases + 1)
    clear(reached, chain.n_cases)
    reached[chain.n_cases] = 1
    for i in range(chain.n_rows):
        heed_in(chain)
        out[i] = 0
        for left in range(fewest_left(chain, i), most_left(chain, i) + 1):
            at = i * chain.width + left - fewest_left(chain, i)
            chance, rest = case_chance(chain.rarer[at]), case_chance(-chain.rarer[at])
            moved = reached[left] * chain.changes[at]
            flow = chain.tangents[left] * chance + moved
            out[i] += flow
            chain.tangents[left - 1] += flow
            chain.tangents[left] = chain.tangents[left] * rest - moved
            reached[left - 1] += reached[left] * chance
            reached[left] *= rest
    return 0


def conditional_terms(
    Index first, Index stop, const double[::1] margins, const double[::1] y, const Index[::1] starts,
    const Index[::1] n_cases, const double[:, ::1] directions, double[::1] losses, double[::1] residuals,
    double[:, ::1] products,
):
    """For a range of strata, fill in the last three: the products are the second derivative's with the directions."""
    cdef Arena arena = Arena()
    cdef Index stratum, start, k
    cdef Chain chain
    with nogil:
        for stratum in range(first, stop):
            start = starts[stratum]
            chain.n_rows, chain.n_cases = starts[stratum + 1] - start, n_cases[stratum]
            chain.width = min(chain.n_cases, chain.n_rows - chain.n_cases + 1)
            arena.rewind()
            chain.values = arena.doubles(2 * chain.n_rows * (chain.width + 1))
            chain.tangents, chain.rarer = chain.values + chain.n_rows, chain.values + 2 * chain.n_rows
            chain.changes = chain.rarer + chain.n_rows * chain.width
            losses[stratum] = build_chain(chain, &margins[start], &y[start])
            chain_residuals(chain, &y[start], &residuals[start])
            for k in range(directions.shape[0]):
                chain_product(chain, &directions[k, start], &products[k, start])
            if stratum % 64 == 63:
                heed_signals()
