# Blocks of sparse columns that are strongly correlated under the rows' curvature, such as a word and its bigrams.

cdef double LEAST_CORRELATION = 0.5

cdef enum:
    N_PARTNERS = 2  # of each column, among those that are at least as long
    SAMPLED_ROWS = 8  # of a column, drawn by their shares of its curvature
    LARGEST_BLOCK = 16
    LARGEST_LONG_BLOCK = 4  # a block is stored densely, so one that is long must be narrow
    LONG_BLOCK = 2000


cdef class Partners(Job):
    cdef Arena arena
    cdef Matrix matrix, columns
    cdef const Index[::1] chosen
    cdef const double[::1] curvature
    cdef int[::1] places  # of each column among the chosen, or -1
    cdef Index[::1] lengths
    cdef double[::1] squares
    cdef Index[:, ::1] partners
    cdef double[:, ::1] correlations
    cdef double[:, ::1] products  # for each thread
    cdef int[:, ::1] touched
    cdef Scratch* scratch
    cdef bint is_measuring

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index at, entry, count = self.chosen.shape[0]
        cdef double total
        cdef Row column
        for at in range(share(count, part, self.n_parts), share(count, part + 1, self.n_parts)):
            column, total = self.columns.row(self.chosen[at], self.scratch[2 * thread]), TINY
            if not self.is_measuring:
                self.find(at, column, thread)
                continue
            for entry in range(column.size):
                total += self.curvature[column.columns[entry]] * column.values[entry] * column.values[entry]
            self.squares[at], self.lengths[at] = total, column.size

    cdef void find(self, Index at, Row column, Index thread) noexcept nogil:
        cdef double* products = &self.products[thread, 0]
        cdef int* touched = &self.touched[thread, 0]
        cdef Index entry, i, other, place, n_touched = 0, slot
        cdef double credit = 0.5, chance, weight, correlation
        cdef Index drawn[SAMPLED_ROWS + 1]
        cdef double weights[SAMPLED_ROWS + 1]
        cdef Index n_drawn = 0
        cdef Row row
        for entry in range(column.size):
            i = column.columns[entry]
            weight = self.curvature[i] * column.values[entry]
            chance = min(SAMPLED_ROWS * weight * column.values[entry] / self.squares[at], 1.0)
            credit += chance
            if credit >= 1 and n_drawn <= SAMPLED_ROWS:
                credit, drawn[n_drawn], weights[n_drawn], n_drawn = credit - 1, i, weight / chance, n_drawn + 1
                self.matrix.expect_later(i)
        for entry in range(n_drawn):
            self.matrix.expect(drawn[entry])
        for entry in range(n_drawn):
            row, weight = self.matrix.row(drawn[entry], self.scratch[2 * thread + 1]), weights[entry]
            for other in range(row.size + 1):
                place = self.places[row.columns[other] if other < row.size else self.matrix.n_columns]
                if place >= 0 and place != at and self.lengths[place] >= column.size:
                    if products[place] == 0:
                        touched[n_touched], n_touched = <int>place, n_touched + 1
                    products[place] = products[place] + weight * (row.values[other] if other < row.size else 1) or TINY
        for other in range(n_touched):
            place = touched[other]
            correlation = products[place] / self.squares[at] * products[place] / self.squares[place]
            products[place] = 0
            for slot in range(N_PARTNERS):
                if correlation > self.correlations[at, slot]:
                    self.correlations[at, slot], correlation = correlation, self.correlations[at, slot]
                    self.partners[at, slot], place = place, self.partners[at, slot]


cdef inline Index root_of(Index* parents, Index at) noexcept nogil:
    while parents[at] != at:
        at = parents[at]
    return at


def correlated_blocks(Matrix matrix, Matrix columns, const Index[::1] chosen, const double[::1] curvature):
    """For each of the `chosen` rows of `columns`, which is [X, 1].T, a number that it shares with its block."""
    cdef Partners job = Partners()
    cdef Index thread, link, first, second, size, length, count = chosen.shape[0]
    cdef Index n_parts = count_parts(count, 1000.0 * count)
    job.arena, job.matrix, job.columns, job.chosen, job.curvature = Arena(), matrix, columns, chosen, curvature
    job.n_threads, job.places = threads_for(n_parts), np.full(columns.n_rows, -1, np.intc)
    job.places.base[chosen] = np.arange(count)
    job.lengths, job.squares = np.empty(count, np.intp), np.empty(count)
    job.partners = np.full((count, N_PARTNERS), -1, np.intp)
    job.correlations = np.full((count, N_PARTNERS), LEAST_CORRELATION ** 2)
    job.products, job.touched = np.zeros((job.n_threads, count)), np.empty((job.n_threads, count), np.intc)
    job.scratch = <Scratch*>job.arena.take(2 * job.n_threads * sizeof(Scratch))
    for thread in range(2 * job.n_threads):
        job.scratch[thread] = take_room(job.arena, matrix if thread % 2 else columns, 1).scratch
    for job.is_measuring in (True, False):
        job.start(n_parts)
    found = np.flatnonzero(job.partners.base >= 0)
    cdef Index[::1] links = found[np.argsort(-job.correlations.base.ravel()[found], kind="stable")]
    cdef Index[::1] parents = np.arange(count, dtype=np.intp), sizes = np.ones(count, np.intp)
    for link in range(links.shape[0]):
        first = root_of(&parents[0], links[link] // N_PARTNERS)
        second = root_of(&parents[0], job.partners[links[link] // N_PARTNERS, links[link] % N_PARTNERS])
        size, length = sizes[first] + sizes[second], job.lengths[first] + job.lengths[second]
        if first != second and size <= (LARGEST_LONG_BLOCK if length > LONG_BLOCK else LARGEST_BLOCK):
            parents[first], sizes[second], job.lengths[second] = second, size, length
    for first in range(count):
        parents[first] = root_of(&parents[0], first)
    return parents.base
