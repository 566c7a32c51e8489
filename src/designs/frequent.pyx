# In a sparse Gram matrix, the lines that many rows have. Their products are quicker in vectors, zeros and all.

cdef enum:
    FREQUENT_BAND = 24  # lines


cdef int find_frequent(Gram gram, Index count) except -1 nogil:
    """Give each of up to so many lines a slot. The others share a last one."""
    cdef Index line, n_rest = gram.n_lines - gram.n_diagonal
    gram.n_frequent, gram.n_slots = 0, count + 1
    if not count:
        return 0
    gram.slots, gram.frequent = gram.layout.indices(n_rest), gram.layout.indices(count)
    for line in range(n_rest):
        gram.slots[line] = count
        if density_of(gram, line) > FREQUENT_SHARE:
            gram.slots[line], gram.frequent[gram.n_frequent] = gram.n_frequent, line
            gram.n_frequent += 1
    return 0


cdef inline double density_of(Gram gram, Index line) noexcept nogil:
    cdef double total = gram.moments[(<Matrix>gram.matrix).n_columns].sum
    return 1 if line == gram.ones else gram.moments[gram.tile.columns.listed[line]].nonzero / total


cdef int take_frequent_room(Gram gram, Bench* bench) except -1 nogil:
    cdef Index width = gram.n_slots
    bench.plain = gram.arena.zeros((2 * SPARSE_CHUNK + width + gram.n_lines) * width)
    bench.weighted, bench.core = bench.plain + SPARSE_CHUNK * width, bench.plain + 2 * SPARSE_CHUNK * width
    bench.cross = bench.core + width * width
    return 0


cdef Index set_aside(Gram gram, Bench bench, Index at, Index* lines, double* values, Index size) noexcept nogil:
    """Move a row's frequent entries to the chunk, and return how many others are left."""
    cdef Index entry, slot, n_left = 0, width = gram.n_slots
    cdef double* plain = bench.plain + at * width
    clear(plain, width)
    for entry in range(size):
        slot = gram.slots[lines[entry]]
        plain[slot], lines[n_left], values[n_left] = values[entry], lines[entry], values[entry]
        n_left += slot == width - 1
    for slot in range(width):
        bench.weighted[at * width + slot] = bench.couplings[at] * plain[slot]
    return n_left


cdef inline void add_cross(Gram gram, Bench bench, Index at, Index line, double value) noexcept nogil:
    blas.add_scaled(bench.cross + line * gram.n_slots, value, bench.weighted + at * gram.n_slots, gram.n_frequent)


cdef void add_core(Gram gram, Bench bench, Index n_rows) noexcept nogil:
    """The chunk's share of the upper triangle."""
    cdef Index top = 0, width = gram.n_slots
    while top < gram.n_frequent:
        blas.add_product(
            bench.weighted + top, Grid(1, width), bench.plain + top, Grid(width, 1),
            min(<Index>FREQUENT_BAND, gram.n_frequent - top), n_rows, gram.n_frequent - top, 1,
            bench.core + top * (width + 1), width,
        )
        top += FREQUENT_BAND


cdef void hand_in(Gram gram, Bench bench, double* total) noexcept nogil:
    """Move the bench's sums to their places."""
    cdef Index line, slot, width = gram.n_slots
    for slot in range(gram.n_frequent):
        copy(bench.cross + gram.frequent[slot] * width + slot, bench.core + slot * (width + 1), gram.n_frequent - slot)
    for line in range(gram.n_lines):
        for slot in range(gram.n_frequent):
            total[line * gram.stride + gram.frequent[slot]] += bench.cross[line * width + slot]
    clear(bench.core, (width + gram.n_lines) * width)
