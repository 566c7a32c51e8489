# Linear systems in the effects of some factors' levels: Z.T W Z plus a ridge, where Z has their indicators and then
# any dense columns.
#
# The rows go by the first factor, whose levels are eliminated. Conjugate gradients solve for the rest.

cdef Index SWEPT_ROWS = 1024  # at a time, which stay in cache
cdef double NULL_DAMPING = 1e-13  # of a diagonal, which keeps rounding error out of the directions that move no row
cdef double LONGEST_MOVE = 4  # of an effect in one step: one level's wild step would cut all the others' short


@cython.final
cdef class Sweep(Summation):
    """A pass over the first factor's levels, which solves for each and sums what that leaves for the others."""

    cdef const Index[::1] starts, parts  # each level's first row, and each part's first level
    cdef const int* others  # their codes, factor by factor. The first factor's levels have the lowest numbers
    cdef const double[:, ::1] columns
    cdef Index n_rows, n_others, n_first, n_levels, n_rest
    cdef Loss loss  # if any, the weights are to be its curvatures
    cdef Targets targets
    cdef double* weights
    cdef double* inverse  # of the diagonal
    cdef const double* ridge  # not NULL while the diagonal is taken
    cdef const double* rest  # the others' effects and the slopes, or NULL if all are zero
    cdef const double* by_level  # the right side is this plus the levels' sums of the next. Either may be NULL
    cdef const double* by_row
    cdef double* first  # its effects
    cdef double* moves  # for each row. A last pass sums nothing, and leaves here what all add to the margins
    cdef bint is_last

    cdef inline void solve_level(self, Index level, double* moves) noexcept nogil:
        """From what the rest adds to the rows' margins, to what is left of their right sides."""
        cdef Index i, start = self.starts[level], count = self.starts[level + 1] - start
        cdef const double* weights = self.weights + start
        cdef const double* by_row = self.by_row
        cdef double effect = 0 if self.by_level == NULL else self.by_level[level]
        if by_row != NULL:
            effect += vector_sum(by_row + start, count)
        if self.rest != NULL and count > 12:
            effect -= blas.dot(weights, moves, count)
        elif self.rest != NULL:
            for i in range(count):
                effect -= weights[i] * moves[i]
        self.first[level] = effect = effect * self.inverse[level]
        for i in range(count):
            moves[i] += effect

    cdef void solve_levels(self, Index level, Index stop, double* moves, double* total) noexcept nogil:
        """`total` is indexed by the codes."""
        cdef Index i, k, start = self.starts[level], count = self.starts[stop] - start
        cdef const double* rest = self.rest - self.n_first
        cdef const double* weights = self.weights + start
        cdef const int* codes
        clear(moves, count)
        if self.rest != NULL:
            for k in range(self.n_others):
                codes = self.others + k * self.n_rows + start
                for i in range(count):
                    moves[i] += rest[codes[i]]
            for k in range(self.columns.shape[0]):
                blas.add_scaled(moves, rest[self.n_levels + k], &self.columns[k, start], count)
        for k in range(level, stop):
            self.solve_level(k, moves + self.starts[k] - start)
        if self.is_last:
            return
        for i in range(count):
            moves[i] *= weights[i]
        if self.by_row != NULL:
            blas.add_scaled(moves, -1, self.by_row + start, count)
        for k in range(self.n_others):
            codes = self.others + k * self.n_rows + start
            for i in range(count):
                total[codes[i]] += moves[i]
        for k in range(self.columns.shape[0]):
            total[self.n_levels + k] += blas.dot(&self.columns[k, start], moves, count)

    cdef inline void weigh_level(self, Index level, double* total) noexcept nogil:
        """`total` has three values for each code: its weight, what the elimination takes of that, and room."""
        cdef Index i, k, count = self.starts[level + 1] - self.starts[level]
        cdef const double* weights = self.weights + self.starts[level]
        cdef const int* codes
        cdef double inverse = 1 / (vector_sum(weights, count) + self.ridge[level] + TINY)
        cdef double* own
        self.inverse[level] = inverse
        for k in range(self.n_others):
            codes = self.others + k * self.n_rows + self.starts[level]
            for i in range(count):
                total[3 * <Index>codes[i] + 2] += weights[i]
            for i in range(count):
                own = total + 3 * <Index>codes[i]
                own[0], own[1], own[2] = own[0] + own[2], own[1] + own[2] * inverse * own[2], 0

    cdef void add(self, Index part, Index thread, double* total) noexcept nogil:
        cdef Index level, first = self.parts[part], end = self.parts[part + 1], start = self.starts[first]
        if self.ridge != NULL and self.loss is not None:
            self.loss.couple(self.targets, 0, 0, Choice(NULL, start, self.starts[end] - start), self.weights + start)
        for level in range(self.parts[part], end):
            if self.ridge != NULL:
                self.weigh_level(level, total - 3 * self.n_first)
            elif level + 1 == end or self.starts[level + 1] - self.starts[first] >= SWEPT_ROWS:
                start = self.starts[first] if self.is_last else start
                self.solve_levels(first, level + 1, self.moves + start, total - self.n_first)
                first = level + 1

    cdef int take(self, Index size, double* total) except -1 nogil:
        self.prepare(size, self.parts.shape[0] - 1)
        return self.sum_into(total)


@cython.final
cdef class LevelSystem(LinearSystem):
    """`codes` has a row for each factor. Vectors have a value for each level and then each column.

    `evenly` is the inverse of the columns' Gram matrix, under even curvatures that sum to 1.
    """

    cdef Sweep sweep
    cdef tuple arrays
    cdef const double[:, ::1] evenly
    cdef double curvature
    cdef double* ridge  # this and the next two are for the rest
    cdef double* inverse
    cdef double* gradient
    cdef readonly Index size

    def __init__(self, const int[:, ::1] codes, starts, parts, Index n_levels, columns, evenly):
        cdef Sweep sweep = Sweep()
        self.sweep, self.size, self.arrays, self.evenly = sweep, n_levels + len(columns), (codes,), evenly
        sweep.starts, sweep.parts, sweep.others = starts, parts, &codes[0, 0] + codes.shape[1]
        sweep.n_rows, sweep.n_others, sweep.n_first = codes.shape[1], codes.shape[0] - 1, len(starts) - 1
        sweep.columns, sweep.n_levels, sweep.n_rest = columns, n_levels, self.size - sweep.n_first
        self.reserve(sweep.n_rest)
        self.ridge, self.inverse = self.arena.doubles(sweep.n_rest), self.arena.doubles(sweep.n_rest)
        self.gradient, sweep.inverse = self.arena.doubles(3 * sweep.n_rest), self.arena.doubles(sweep.n_first)

    cdef int take_diagonal(self, const double* ridge) except -1 nogil:
        cdef const double* sums = self.gradient
        cdef Index j
        self.sweep.ridge = ridge
        self.sweep.take(3 * self.sweep.n_rest, self.gradient)
        self.sweep.ridge = NULL
        if self.evenly.shape[0]:
            self.curvature = vector_sum(self.sweep.weights, self.sweep.n_rows)
        for j in range(self.sweep.n_rest):
            self.ridge[j] = ridge[self.sweep.n_first + j] + NULL_DAMPING * sums[3 * j]
            self.inverse[j] = 1 / (max(sums[3 * j] - sums[3 * j + 1], 1e-8 * sums[3 * j]) + self.ridge[j] + TINY)
        return 0

    cdef int multiply(self, const double* direction, double* out) except -1 nogil:
        self.sweep.rest = direction
        self.sweep.take(self.sweep.n_rest, out)
        blas.add_weighted(out, 1, self.ridge, direction, self.sweep.n_rest)
        return 0

    cdef int precondition(self, const double* gradient, double* out) except -1 nogil:
        cdef Index j, width = self.evenly.shape[0], n_levels = self.sweep.n_rest - width
        for j in range(n_levels):
            out[j] = self.inverse[j] * gradient[j]
        for j in range(width):
            out[n_levels + j] = blas.dot(&self.evenly[j, 0], gradient + n_levels, width) / self.curvature
        return 0

    cdef int find(
        self, const double* by_level, const double* by_row, double scale, double enough, double* out, double* moves,
    ) except -1 nogil:
        """Errors are squared and weighted. With that of zero at e, it ends under `enough` or about 10 e² / `scale`."""
        cdef Index j, n_first = self.sweep.n_first, n_rest = self.sweep.n_rest
        cdef double left, error = 0
        cdef double* rest = out + n_first
        clear(rest, n_rest)
        self.sweep.first, self.sweep.rest, self.sweep.moves, self.sweep.is_last = out, NULL, moves, False
        self.sweep.by_level, self.sweep.by_row = by_level, by_row
        if n_rest:
            self.sweep.take(n_rest, self.gradient)
            if by_level != NULL:
                blas.add_scaled(self.gradient, -1, by_level + n_first, n_rest)
            self.precondition(self.gradient, self.solved)
            left = self.vectors.dot(self.gradient, self.solved)
            for j in range(n_first):
                error += out[j] * out[j] / self.sweep.inverse[j]
            enough = max(enough, (error + left) * clipped(10 * (error + left) / scale, 1e-24, 1e-2))
            self.sweep.by_level = self.sweep.by_row = NULL
            if left > enough:
                self.conjugate_gradients(self.gradient, rest, Accuracy(0, enough, sqrt(enough / left), 10 * self.size))
            self.sweep.rest, self.sweep.by_level, self.sweep.by_row = rest, by_level, by_row
        self.sweep.is_last = True
        return self.sweep.take(n_rest, self.gradient)

    def weigh(self, weights, ridge):
        cdef const double* values = doubles_of(ridge)
        self.arrays, self.sweep.weights = (self.arrays[0], weights), doubles_of(weights)
        with nogil:
            self.take_diagonal(values)
        return self

    def solve(self, by_row, by_level, double enough):
        """The effects for a right side of Z.T @ by_row plus any `by_level`, and each row's sum of them."""
        effects, fitted = new_array(self.size), new_array(self.sweep.n_rows)
        cdef const double* rows = doubles_of(by_row)
        cdef const double* levels = doubles_of(by_level)
        cdef double* out = doubles_of(effects)
        cdef double* sums = doubles_of(fitted)
        with nogil:
            self.find(levels, rows, INFINITY, enough, out, sums)
        return effects, fitted


@cython.final
cdef class LevelModel(Model):
    """For the design of that Z, without an intercept."""

    cdef LevelSystem system
    cdef double* ridge
    cdef double* moves
    cdef double value

    def __init__(self, LevelSystem system):
        self.system, self.name, self.is_direct = system, "eliminated levels", True
        self.ridge, system.sweep.weights = self.arena.doubles(system.size + 1), self.arena.doubles(system.sweep.n_rows)
        self.moves = self.arena.doubles(system.sweep.n_rows)

    cdef double price(self, Direction direction) except -1 nogil:
        return 0

    cdef int build(self, Direction direction) except -1 nogil:
        cdef Index j, n_levels = self.system.sweep.n_levels
        direction.objective.add_ridge(direction.objective.gradient, direction.objective.coef, self.ridge)
        for j in range(self.system.size):
            self.ridge[j] = direction.objective.penalty.ridge[j] + fabs(self.ridge[j]) / LONGEST_MOVE * (j < n_levels)
        self.value, self.system.sweep.targets = direction.objective.value, (<Rows>direction.objective.design).model
        if self.system.sweep.loss is None:
            with gil:
                self.system.sweep.loss = (<Rows>direction.objective.design).loss
        self.system.take_diagonal(self.ridge)
        return True

    cdef int solve(self, const double* gradient, double* out) except -1 nogil:
        out[self.system.size] = 0
        return self.system.find(gradient, NULL, self.value, 1e-19 * self.value, out, self.moves)
