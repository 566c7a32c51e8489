# The quadratic of a working set in memory, whose sweeps read its columns.
#
# Each margin is swept by itself, on its own block of the Hessian, so that threads can share them. Two margins may then
# both correct the same rows, so each counts their curvature somewhat higher.

cdef double SHARED_CURVATURE = 1.4

cdef struct Entry:  # of a sparse column over its root mean square, or of a sparse row
    int32_t at
    float value


@cython.final
cdef class Transposition(RowPass):
    """Each part counts its entries in each column, and then writes them from its own places on."""

    cdef Index* places
    cdef Index* starts
    cdef double* units
    cdef Entry* entries

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index i, entry, j, n_rows = (<Matrix>self.source).n_rows
        cdef Index* places = self.places + part * ((<Matrix>self.source).n_columns + 1)
        cdef Row row
        for i in range(share(n_rows, part, self.n_parts), share(n_rows, part + 1, self.n_parts)):
            row = (<Matrix>self.source).row(i, self.rooms[thread].scratch)
            for entry in range(row.size):
                j = row.columns[entry]
                if self.entries != NULL:
                    self.entries[places[j]] = Entry(<int32_t>i, <float>clipped(row.values[entry] / self.units[j], -1e30, 1e30))
                places[j] += 1

    cdef int transpose(self, Rows design) except -1 nogil:
        """With a last column of ones."""
        cdef Index i, j, part, total = 0, width = design.n_columns + 1
        self.over(design.matrix, 1, 4 * width, 16.0 * design.matrix.n_entries + 1)
        self.places, self.entries = <Index*>self.arena.zeros(self.n_terms * width), NULL
        self.starts, self.units = self.arena.indices(width + 1), self.arena.doubles(width)
        self.launch(self.n_terms)
        for j in range(width):
            self.starts[j], self.units[j] = total, sqrt(design.moments[j].squares / (design.moments[j].nonzero + TINY)) or 1
            for part in range(self.n_terms):
                self.places[part * width + j], total = total, total + self.places[part * width + j]
        self.starts[width], self.entries = total + design.n_rows, <Entry*>self.arena.take(total + design.n_rows, sizeof(Entry))
        for i in range(design.n_rows):
            self.entries[total + i] = Entry(<int32_t>i, 1)
        return self.launch(self.n_terms)


@cython.final
cdef class ColumnQuadratic(Quadratic):
    cdef Rows design
    cdef Transposition sparse
    cdef double* weights  # by margin and row, as is the next
    cdef double* moved  # the weights times the margins' change, leaving out a free intercept's
    cdef double* ones
    cdef double* sums  # by member

    def __init__(self, Rows design):
        self.design, self.sparse, self.name = design, Transposition(), "proximal Newton by coordinate descent"

    cdef inline const double* column(self, Index j) noexcept nogil:
        return self.design.matrix.columns + j * self.design.matrix.column_stride if j < self.design.n_columns else self.ones

    cdef void measure_member(self, Index place) noexcept nogil:
        cdef Index at, j = self.members.listed[place].row, n_rows = self.design.n_rows
        cdef const double* weights = self.weights + self.members.listed[place].margin * n_rows
        cdef double total = 0, squares = 0, weighted
        if self.design.matrix.is_sparse:
            for at in range(self.sparse.starts[j], self.sparse.starts[j + 1]):
                weighted = weights[self.sparse.entries[at].at] * self.sparse.entries[at].value
                total, squares = total + weighted, squares + weighted * self.sparse.entries[at].value
            total, squares = total * self.sparse.units[j], squares * square(self.sparse.units[j])
            self.sweep_cost += 20 + 2.0 * (self.sparse.starts[j + 1] - self.sparse.starts[j])
        else:
            clear(self.moved, n_rows)
            blas.add_weighted(self.moved, 1, weights, self.column(j), n_rows)
            total, squares = blas.dot(self.moved, self.ones, n_rows), blas.dot(self.moved, self.column(j), n_rows)
            self.sweep_cost += 20 + 0.5 * n_rows
        self.sums[place] = self.means[place] = total
        self.curvature[place] = squares

    cdef int measure(self, Plan plan) except -1 nogil:
        cdef Index k, at, n_rows = self.design.n_rows, n_margins = self.design.n_margins
        self.weights, self.moved = self.arena.doubles(n_rows * n_margins), self.arena.doubles(n_rows * n_margins)
        self.ones, self.sums = self.arena.doubles(n_rows), self.arena.doubles(self.members.count)
        self.is_exact, self.sweep_cost = n_margins == 1, 0
        if self.design.matrix.is_sparse and not self.is_transposed:
            self.sparse.transpose(self.design)
        self.is_transposed = True
        for at in range(0 if self.design.matrix.is_sparse else n_rows):
            self.ones[at] = 1
        for k in range(n_margins):
            self.design.loss.couple(self.design.model, k, k, Choice(NULL, 0, n_rows), self.weights + k * n_rows)
        for at in range(0 if self.is_exact else n_rows * n_margins):
            self.weights[at] *= SHARED_CURVATURE
        for at in range(self.members.count):
            self.measure_member(at)
        if self.objective.penalty.groups == NULL:  # the members then go margin by margin
            self.n_segments, at = n_margins, 0
            for k in range(n_margins):
                self.segments[k].first = at
                while at < self.n_blocks and self.members.listed[self.order[at]].margin == k:
                    at += 1
                self.segments[k].stop = at
        self.sweep_cost *= 1 + (self.n_segments == 1)  # for one thread's work
        self.objective.progress.spent += 0.5 * self.sweep_cost
        return 0

    cdef void begin(self) noexcept nogil:
        clear(self.moved, self.design.n_rows * self.design.n_margins)

    cdef double slope(self, Index place) noexcept nogil:
        cdef Member member = self.members.listed[place]
        cdef const double* moved = self.moved + member.margin * self.design.n_rows
        cdef const Entry* entry
        cdef const Entry* last
        cdef Index ones = self.intercepts[member.margin]
        cdef double even = 0, odd = 0, followed = 0 if ones < 0 else self.sums[place] * self.change[ones]
        if not self.design.matrix.is_sparse:
            return followed + blas.dot(self.column(member.row), moved, self.design.n_rows)
        entry, last = self.sparse.entries + self.sparse.starts[member.row], self.sparse.entries + self.sparse.starts[member.row + 1] - 1
        while entry < last:
            even, odd, entry = even + entry[0].value * moved[entry[0].at], odd + entry[1].value * moved[entry[1].at], entry + 2
        if entry == last:
            even += entry.value * moved[entry.at]
        return followed + (even + odd) * self.sparse.units[member.row]

    cdef void move(self, Index place, double distance) noexcept nogil:
        cdef Member member = self.members.listed[place]
        cdef Index at, i, n_rows = self.design.n_rows
        cdef double* moved = self.moved + member.margin * n_rows
        cdef const double* weights = self.weights + member.margin * n_rows
        cdef const Entry* entries = self.sparse.entries
        if place == self.intercepts[member.margin]:
            return
        if not self.design.matrix.is_sparse:
            blas.add_weighted(moved, distance, weights, self.column(member.row), n_rows)
            return
        distance *= self.sparse.units[member.row]
        for at in range(self.sparse.starts[member.row], self.sparse.starts[member.row + 1]):
            i = entries[at].at
            moved[i] += distance * entries[at].value * weights[i]

    cdef Index most_sweeps(self) noexcept nogil:
        return 12 if self.is_exact else 4
