# A model for wide data: in each margin's block, the rows of most curvature count in full, through Woodbury's identity,
# and the others by a diagonal. With all rows it is that block itself, at the cost of a factor of their number.

cdef double SWAMPING = 1e8  # of a column's curvature over its metric: more would swamp the products of rows
cdef double MOST_METRIC_RATIO = 30


cdef inline double metric(double ridge, double curvature) noexcept nogil:
    """Between the ridge and the Hessian's diagonal.

    Correlated columns inflate the diagonal with what is only a few directions' curvature, while most directions have
    little but the ridge's. Yet the ridge alone would not undo the columns' units.
    """
    return max(sqrt(ridge * (ridge + curvature)), (ridge + curvature) / MOST_METRIC_RATIO, TINY)


@cython.final
cdef class Span(Job):
    """One margin's rows, each times the root of its curvature and over the roots of the columns' metric."""

    cdef Cholesky cholesky
    cdef Scratch scratch
    cdef Index* taken
    cdef Row* rows
    cdef const void** lines
    cdef double* roots  # by row, as are the next three
    cdef double* along  # its product with the centre
    cdef double* ones
    cdef double* shares
    cdef double* scales  # by column, as are the next two
    cdef double* centre
    cdef double* vector
    cdef double* expanded  # a sparse row, for each thread
    cdef double* products
    cdef double total, rest  # the curvature of all rows, and of those that are not taken
    cdef double inverse_total  # for the intercept
    cdef Index count, n_columns, stride
    cdef bint is_sparse

    def __cinit__(self):
        self.cholesky = Cholesky.__new__(Cholesky)

    cdef int choose(self, Rows design, Index k, const double* norms, Index most) except -1 nogil:
        """Find the rows, and take room for all the rest."""
        cdef Index i, n_entries = 0, n_rows = design.n_rows, width = design.n_columns
        self.arena.rewind()
        cdef double* curvatures = self.arena.doubles(3 * n_rows)
        cdef double* ranks = curvatures + n_rows
        cdef double least
        self.n_columns, self.is_sparse, self.stride = width, design.matrix.is_sparse, round_up(width, 16) + 8
        self.scratch, self.taken = take_rooms(self.arena, design.matrix, 1, 1).scratch, self.arena.indices(most)
        self.roots, self.scales = self.arena.doubles(4 * most), self.arena.doubles(3 * width)
        self.along, self.ones, self.shares = self.roots + most, self.roots + 2 * most, self.roots + 3 * most
        self.centre, self.vector = self.scales + width, self.scales + 2 * width
        design.loss.couple(design.model, k, k, Choice(NULL, 0, n_rows), curvatures)
        for i in range(n_rows):
            ranks[i] = curvatures[i] * norms[i]
        least, self.count, self.rest = max(nth_of_many(ranks, n_rows, most, ranks + n_rows), TINY), 0, 0
        for i in range(n_rows):
            if ranks[i] >= least and self.count < most:
                self.taken[self.count], self.roots[self.count], self.count = i, sqrt(curvatures[i]), self.count + 1
                n_entries += design.matrix.row_size(i) if self.is_sparse else self.stride
            else:
                self.rest += curvatures[i]
        self.total = vector_sum(curvatures, n_rows)
        self.hire(count_parts(most // BAND_LINES, 0.2 * n_entries * most))
        self.rows = <Row*>self.arena.take(most, sizeof(Row))
        self.lines = <const void**>self.arena.take(most, sizeof(void*))
        self.expanded = self.arena.zeros(self.n_threads * width * self.is_sparse)
        self.products = self.arena.doubles(most * most)
        self.rows[0] = Row(self.arena.doubles(n_entries), NULL, 0)
        if self.is_sparse:
            self.rows[0].columns = self.arena.ints(n_entries)
        return self.cholesky.reserve(self.count)

    cdef void copy_rows(self, Matrix matrix) noexcept nogil:
        cdef double* values = <double*>self.rows[0].values
        cdef int* columns = <int*>self.rows[0].columns
        cdef Index a, entry
        cdef Row row
        for a in range(self.count):
            matrix.expect(self.taken[min(a + 2, self.count - 1)])
            row = matrix.row(self.taken[a], self.scratch)
            self.rows[a], self.lines[a], self.ones[a] = Row(values, columns, row.size), values, 1
            for entry in range(row.size):
                values[entry] = self.roots[a] * row.values[entry] * self.scales[column_at(row, entry)]
            if self.is_sparse:
                memcpy(columns, row.columns, row.size * sizeof(int))
                values, columns = values + row.size, columns + row.size
            else:
                clear(values + row.size, self.stride - row.size)
                values += self.stride

    cdef void run(self, Index part, Index thread) noexcept nogil:
        """A band of the lower triangle of the rows' products."""
        cdef Index a, b, entry, top = BAND_LINES * (self.n_parts - 1 - part), bottom = min(top + BAND_LINES, self.count)
        cdef double* expanded = self.expanded + thread * self.n_columns
        cdef Dots dots = Dots(
            self.lines + top, self.lines, NULL, self.products + top * self.count,
            bottom - top, bottom, 0, 0, self.count,
            False, True,
        )
        clear(dots.out, dots.n_left * self.count)
        while not self.is_sparse and dots.start < self.n_columns:
            dots.length = min(CHUNK_BYTES // 8, self.n_columns - dots.start)
            blas.add_dots(dots)
            dots.start += dots.length
        if self.is_sparse:
            for a in range(top, bottom):
                row_add(self.rows[a], 1, expanded)
                for b in range(a + 1):
                    self.products[a * self.count + b] = row_dot(self.rows[b], expanded)
                for entry in range(self.rows[a].size):
                    expanded[self.rows[a].columns[entry]] = 0

    cdef int decompose(self, Rows design, Penalty penalty) except -1 nogil:
        """The other rows count as typical ones, which takes no pass. Returns False if it overflows."""
        cdef Index a, b, j, count = self.count
        cdef double spread, length, value
        self.inverse_total = penalty.fit_intercept / (self.total + penalty.ridge[self.n_columns] + TINY)
        for j in range(self.n_columns):
            spread = design.spread(j) if penalty.has_free_intercept else design.moments[j].squares
            spread /= design.total_weight
            self.scales[j] = 1 / sqrt(max(metric(penalty.ridge[j], self.rest * spread), self.total * spread / SWAMPING))
            self.vector[j] = self.rest * design.moments[j].sum / design.total_weight * self.scales[j]
        self.copy_rows(design.matrix)
        copy(self.shares, self.roots, count)
        self.apply(True)
        for j in range(self.n_columns):
            self.centre[j] = self.vector[j] = self.vector[j] * self.inverse_total
        clear(self.shares, count)
        self.apply(False)
        copy(self.along, self.shares, count)
        self.launch((count + BAND_LINES - 1) // BAND_LINES)
        length = blas.dot(self.centre, self.centre, self.n_columns)
        for a in range(count):
            for b in range(a + 1):
                value = self.products[a * count + b] * (1 + 1e-13 * (a == b)) - self.roots[b] * self.along[a]
                value += self.roots[a] * (self.roots[b] * length - self.along[b])
                self.products[a * count + b] = self.products[b * count + a] = value
        return self.cholesky.factor(self.products, count, self.ones, count)

    cdef void apply(self, bint is_transposed) noexcept nogil:
        """shares += rows @ vector, or else vector += rows.T @ shares."""
        cdef Index a = 0
        while a < self.count:
            if not self.is_sparse:
                blas.line_product(
                    self.rows[a].values, Lines(min(8, self.count - a), self.n_columns, self.stride, 0, 1),
                    self.vector, 0,
                    Scalars(self.shares + a, 1, 0), 1, is_transposed,
                )
            elif is_transposed:
                row_add(self.rows[a], self.shares[a], self.vector)
            else:
                self.shares[a] += row_dot(self.rows[a], self.vector)
            a += 1 if self.is_sparse else 8

    cdef void solve(self, const double* gradient, double* out, Index step) noexcept nogil:
        """The margin has a coefficient every `step` values."""
        cdef Index j, a, last = self.n_columns * step
        cdef double along
        for j in range(self.n_columns):
            self.vector[j] = gradient[j * step] * self.scales[j] - self.centre[j] * gradient[last]
        along = blas.dot(self.centre, self.vector, self.n_columns)
        for a in range(self.count):
            self.shares[a] = -along * self.roots[a]
        self.apply(False)
        self.cholesky.solve_vector(self.shares)
        blas.add_scaled(self.vector, blas.dot(self.roots, self.shares, self.count), self.centre, self.n_columns)
        for a in range(self.count):
            self.shares[a] *= -1
        self.apply(True)
        for j in range(self.n_columns):
            out[j * step] = self.vector[j] * self.scales[j]
        out[last] = gradient[last] * self.inverse_total - blas.dot(self.centre, self.vector, self.n_columns)


@cython.final
cdef class RowSpan(Model):
    cdef Rows design
    cdef list held
    cdef void** spans
    cdef void* penalty
    cdef double* norms
    cdef const double* gradient  # NULL while the spans are factored
    cdef double* out
    cdef Index count, n_failures

    def __init__(self, Rows design, Index count):
        self.design, self.count, self.name = design, min(count, design.n_rows), "the rows of most curvature"

    cdef int make_spans(self) except -1 with gil:
        cdef Index k
        self.held = [Span() for _ in range(self.design.n_margins)]
        self.spans = <void**>self.arena.take(self.design.n_margins, sizeof(void*))
        for k in range(self.design.n_margins):
            self.spans[k] = <void*>self.held[k]
        return 0

    cdef int release(self) except -1 with gil:
        self.held = None
        return Model.release(self)

    cdef int resize(self, Penalty penalty) except -1 nogil:
        cdef Index j, n_columns = self.design.n_columns
        self.make_spans()
        cdef double* factors = self.arena.doubles(2 * n_columns + 2)
        self.norms, self.is_sized = self.arena.doubles(self.design.n_rows), True
        for j in range(n_columns):
            factors[j] = 1 / metric(penalty.ridge[j], 0.1 * self.design.spread(j))
        self.design.find_norms(factors, self.norms)
        return self.hire(self.design.n_margins)

    cdef double price(self, Direction direction) except -1 nogil:
        cdef bint is_sparse = self.design.matrix.is_sparse
        cdef double n_entries = <double>self.count * self.design.matrix.n_entries / self.design.n_rows
        cdef double own = n_entries * (8 + 0.5 * self.count if is_sparse else 2 + 0.03 * self.count)
        own += factor_cost(self.count) + 2.0 * square_of(self.count)
        own += 15.0 * (self.design.n_rows + self.design.n_columns)
        self.solve_cost = n_entries * (2 if is_sparse else 0.4) + 0.4 * square_of(self.count)
        self.solve_cost += 3.0 * self.design.n_columns
        self.solve_cost *= self.design.n_margins
        return self.design.n_margins * own

    cdef void run(self, Index k, Index thread) noexcept nogil:
        if self.gradient != NULL:
            (<Span>self.spans[k]).solve(self.gradient + k, self.out + k, self.design.n_margins)
        elif not (<Span>self.spans[k]).decompose(self.design, <Penalty>self.penalty):
            self.n_failures = 1

    cdef int build(self, Direction direction) except -1 nogil:
        cdef Index k
        if not self.is_sized:
            self.resize(direction.objective.penalty)
        self.penalty, self.gradient, self.n_failures = <void*>direction.objective.penalty, NULL, 0
        for k in range(self.design.n_margins):
            (<Span>self.spans[k]).choose(self.design, k, self.norms, self.count)
        direction.objective.progress.n_hessians += 1
        if self.design.n_margins == 1:  # outside a part, where it can be interrupted
            return (<Span>self.spans[0]).decompose(self.design, direction.objective.penalty)
        self.launch(self.design.n_margins)
        return not self.n_failures

    cdef int solve(self, const double* gradient, double* out) except -1 nogil:
        self.gradient, self.out = gradient, out
        return self.launch(self.design.n_margins)
