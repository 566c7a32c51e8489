# Many small fits, each of some rows of one design. A thread keeps one Newton method, and aims it at each in turn.
#
# Only the ordinary case is taken. Any other fit is left as RUNNING, for the general solver to decide.

cdef double LEAST_UNIQUE_PIVOT = 1e-9  # of the Hessian's diagonal
cdef double LARGEST_TERMS = 1e13  # of a margin, where columns cancel the intercept
cdef double WHOLE_HESSIAN_PASSES = 4  # a cheaper Hessian is not worth sampling for a few steps

cdef enum:
    MOST_FETCHED = 1000  # rows, before they are needed


@cython.final
cdef class Part(Rows):
    """A dense copy of some of another design's rows, without the columns that a sparse one leaves empty there."""

    cdef Rows source
    cdef Arena store
    cdef Index* rows
    cdef Index* columns  # and then the intercepts' row
    cdef double* shift

    def __init__(self, Rows source, Matrix matrix):
        self.source, self.store, self.sample_passes = source, Arena(), WHOLE_HESSIAN_PASSES
        Rows.__init__(self, matrix, source.loss, None, None, None)

    cdef int choose(self, Choice rows, const double* weights) except -1 nogil:
        """Those of the rows that have weight, and their columns."""
        cdef Index at, i, j, entry, n_columns = self.source.n_columns
        cdef Row row
        self.store.rewind()
        self.rows, self.columns = self.store.indices(rows.count), self.store.indices(n_columns + 1)
        self.shift, self.n_rows, self.n_columns = self.store.zeros(n_columns), 0, 0
        for at in range(rows.count):
            self.rows[self.n_rows] = i = chosen(rows, at)
            self.n_rows += weights == NULL or weights[i] > 0
            if self.rows[0] + 2 * at < i and at < MOST_FETCHED:  # they are scattered
                self.source.matrix.expect(i)
                prefetch(self.source.now.y + i * self.loss.target_size)
        cdef double* is_used = self.store.zeros(n_columns)
        cdef Scratch scratch = take_rooms(self.store, self.source.matrix, 1, 1).scratch
        if self.source.matrix.is_sparse:
            for at in range(self.n_rows):
                row = self.source.matrix.row(self.rows[at], scratch)
                for entry in range(row.size):
                    is_used[row.columns[entry]] += row.values[entry] != 0
        for j in range(n_columns):
            self.columns[self.n_columns] = j
            self.n_columns += is_used[j] > 0 or not self.source.matrix.is_sparse
        self.columns[self.n_columns] = n_columns
        return 0

    cdef double* gathered(self, const double* values, Index n_lines, Index width) except? NULL nogil:
        """The chosen rows of so many lines, with `width` values for each row."""
        cdef Index line, at, k
        if values == NULL:
            return NULL
        cdef double* out = self.store.doubles(n_lines * self.n_rows * width)
        for line in range(n_lines):
            for k in range(width):
                for at in range(self.n_rows):
                    out[(line * self.n_rows + at) * width + k] = values[self.rows[at] * width + k]
            values += self.source.n_rows * width
        return out

    cdef int fill(self, const double* weights) except -1 nogil:
        cdef Choice rows = Choice(self.rows, 0, self.n_rows), columns = Choice(self.columns, 0, self.n_columns)
        self.now.y, self.kept_share = self.gathered(self.source.now.y, 1, self.loss.target_size), 1
        self.now.weights = self.gathered(weights, 1, 1)
        self.offset = self.gathered(self.source.offset, self.n_margins, 1)
        self.matrix.copy_from(self.source.matrix, rows, columns)
        self.reset()
        return self.survey()

    cdef inline double* column(self, Index j) noexcept nogil:
        return <double*>self.matrix.columns + j * self.matrix.column_stride

    cdef inline bint is_remote(self, Index j) noexcept nogil:
        return self.moments[j].squares > MOST_REMOTENESS * self.spread(j)

    cdef int centre(self) except -1 nogil:
        """Shift the columns that are almost constant by their first value, so that a constant one becomes zero."""
        cdef Index i, j
        cdef bint has_moved = False
        for j in range(self.n_columns):
            if self.is_remote(j):
                self.shift[j], has_moved = self.column(j)[0], True
                for i in range(self.n_rows):
                    self.column(j)[i] -= self.shift[j]
        if has_moved:
            self.reset()
        return self.survey()

    cdef bint is_in_range(self, Index j) noexcept nogil:
        cdef Index i
        if self.moments[j].squares < LEAST_SQUARES:
            for i in range(self.n_rows):
                if self.column(j)[i] != 0:
                    return False
        return self.moments[j].squares < MOST_SQUARES


@cython.final
cdef class Fitter:
    """One thread's fits."""

    cdef Part design
    cdef Penalty whole, penalty
    cdef Progress progress
    cdef Newton method
    cdef Factors factors

    def __init__(self, Part design, Penalty whole, Progress progress):
        self.design, self.whole, self.progress, self.factors = design, whole, progress, Factors(1)
        self.penalty = type(whole).__new__(type(whole))
        self.method = Newton(design, Smooth(self.factors) if whole.is_smooth else Proximal(HeldQuadratic(), None))
        self.method.take(self.penalty, progress)

    cdef int pose(self, bint standardises) except -1 nogil:
        """Make the penalty and the columns ready. Returns whether they are ordinary."""
        cdef Index j
        cdef double variance
        cdef bint needs_spread = standardises or self.whole.has_free_intercept
        self.penalty.select(self.whole, self.design.columns, self.design.n_columns)
        if self.penalty.has_free_intercept:
            self.design.centre()
        for j in range(self.design.n_columns):
            if not self.design.is_in_range(j) or self.design.is_remote(j) and needs_spread:
                return False
            if standardises and (variance := self.design.spread(j) / self.design.total_weight):
                (<double*>self.penalty.ridge)[j] *= variance
                if self.penalty.scales != NULL:
                    (<double*>self.penalty.scales)[j] *= sqrt(variance)
        return True

    cdef double shift_intercepts(self, double* coef, double sign) noexcept nogil:
        """Returns the size of the terms that this adds."""
        cdef Index j, k, n_margins = self.design.n_margins
        cdef double term, total = 0
        for j in range(self.design.n_columns):
            for k in range(n_margins):
                term = sign * self.design.shift[j] * coef[j * n_margins + k]
                coef[self.design.n_columns * n_margins + k] += term
                total += fabs(term)
        return total

    cdef int fit(self, double* coef) except -1 nogil:
        """From `coef`, which has all the columns, and gets the result. Returns the status."""
        cdef Index j, n_margins = self.design.n_margins
        cdef double* start = self.design.store.doubles(self.design.size)
        for j in range(self.design.n_columns + 1):
            copy(start + j * n_margins, coef + self.design.columns[j] * n_margins, n_margins)
        self.shift_intercepts(start, 1)
        self.progress.n_iter = self.progress.n_steps = self.progress.n_passes = 0
        self.progress.spent, self.method.lower_bound, self.method.has_ray = 0, -INFINITY, False
        self.method.resize()
        cdef int status = self.method.fit(NULL, start, 0, True)
        if status == OVERFLOWED or self.shift_intercepts(self.method.objective.coef, -1) > LARGEST_TERMS:
            return RUNNING
        for j in range(self.design.n_columns + 1):
            copy(coef + self.design.columns[j] * n_margins, self.method.objective.coef + j * n_margins, n_margins)
        return status

    cdef int is_unique(self) except -1 nogil:
        """Whether no column is empty or aliased, as the last factor's first margin shows, and no row is on a tail."""
        cdef Index j
        cdef DualMove move
        if self.design.n_columns < self.design.source.n_columns or not self.method.direction.has_model:
            return False
        for j in range(self.design.n_columns + self.penalty.fit_intercept):
            if not (self.design.moments[j].squares and has_pivot((<Factor>self.factors.blocks[0]).cholesky, j)):
                return False
        self.design.move_dual(self.method.objective.step, self.method.objective.spare, &move)
        return move.largest_drop < 0.1 * TAIL_DROP


cdef inline bint has_pivot(Cholesky factor, Index j) noexcept nogil:
    return LEAST_UNIQUE_PIVOT * square(factor.upper[j * (factor.stride + 1)]) * factor.diagonal[j] < 1


@cython.final
cdef class Many(Job):
    """Fit k takes the rows `rows[start:stop]` for its pair of `ranges`, or else all, under row k of `weights`.

    `most_work` limits the multiplications of a Hessian and its factor.
    """

    cdef list held
    cdef void** fitters
    cdef const Index* rows
    cdef const Index* ranges
    cdef const double* weights
    cdef double* coefs
    cdef double* means
    cdef double* outcomes
    cdef Index n_fits
    cdef double most_work
    cdef bint standardises, wants_unique

    def __init__(
        self, Rows source, new_matrix, Penalty penalty, new_progress, coefs, bint standardises, bint wants_unique,
        double most_work,
    ):
        self.n_fits, self.coefs = len(coefs), doubles_of(coefs)
        self.standardises, self.wants_unique, self.most_work = standardises, wants_unique, most_work
        self.hire(self.n_fits)
        self.held = [Fitter(Part(source, new_matrix()), penalty, new_progress()) for _ in range(self.n_threads)]
        self.fitters = <void**>self.arena.take(self.n_threads, sizeof(void*))
        for thread, fitter in enumerate(self.held):
            self.fitters[thread] = <void*>fitter

    cdef int fit(self, Fitter fitter, Index k) except -1 nogil:
        cdef Index j, n_rows = fitter.design.source.n_rows, n_columns = fitter.design.source.n_columns
        cdef const double* weights = fitter.design.source.now.weights
        cdef Choice rows = Choice(NULL, 0, n_rows)
        if self.weights != NULL:
            weights = self.weights + k * n_rows
        if self.ranges != NULL:
            rows = Choice(self.rows, self.ranges[2 * k], self.ranges[2 * k + 1] - self.ranges[2 * k])
        fitter.design.choose(rows, weights)
        cdef double size = (fitter.design.n_columns + 1.0) * fitter.design.n_margins
        if not fitter.design.n_rows or size * size * (fitter.design.n_rows + size) > self.most_work:
            return 0
        fitter.design.fill(weights)
        if not fitter.pose(self.standardises):
            return 0
        cdef int status = fitter.fit(self.coefs + k * fitter.design.source.size)
        if self.wants_unique and not fitter.is_unique():
            return 0
        for j in range(fitter.design.n_columns):
            self.means[k * n_columns + fitter.design.columns[j]] = (
                fitter.design.shift[j] + fitter.design.moments[j].sum / fitter.design.total_weight
            )
        self.outcomes[4 * k], self.outcomes[4 * k + 1] = status, fitter.progress.n_iter
        self.outcomes[4 * k + 2], self.outcomes[4 * k + 3] = fitter.method.objective.value, fitter.method.lower_bound
        return 0

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index k
        for k in range(share(self.n_fits, part, self.n_parts), share(self.n_fits, part + 1, self.n_parts)):
            self.fit(<Fitter>self.fitters[thread], k)

    def solve(self, rows, ranges, weights, means):
        """Fills in the columns' `means`. Returns each fit's status, iterations, objective and lower bound."""
        outcomes = np.zeros((self.n_fits, 4))
        self.rows, self.ranges, self.weights = indices_of(rows), indices_of(ranges), doubles_of(weights)
        self.means, self.outcomes = doubles_of(means), doubles_of(outcomes)
        self.start(max(min(self.n_fits, 256), self.n_fits // 16))
        return outcomes


@cython.final
cdef class KeyedMargins(RowPass):
    """X @ coef + intercept, where each row has the model of its key."""

    cdef const Index[::1] keys
    cdef const double[:, :, ::1] coefs
    cdef const double[:, ::1] intercepts
    cdef double[:, ::1] out

    cdef void visit(self, Matrix matrix, Block block, Index thread, double* total) noexcept nogil:
        cdef Index i, k
        cdef Row row
        for i in range(block.start, block.start + block.n_rows):
            row = matrix.row(i, self.rooms[thread].scratch)
            for k in range(self.out.shape[0]):
                self.out[k, i] = self.intercepts[self.keys[i], k] + row_dot(row, &self.coefs[self.keys[i], k, 0])

    @staticmethod
    def of(Matrix matrix, keys, coefs, intercepts):
        """Margins x rows."""
        cdef KeyedMargins job = KeyedMargins()
        job.keys, job.coefs, job.intercepts, job.out = keys, coefs, intercepts, np.empty((coefs.shape[1], len(keys)))
        job.over(matrix, coefs.shape[1], 0)
        job.result()
        return job.out.base
