# Many fits of two classes near one that is known: with other weights, or one more column.
# Like `SmallFit`, it takes the ordinary case only, and leaves whatever needs a decision to the general loop.

# A step that moves no margin further than this changes no row's curvature by a larger share. That bounds the error of
# the information, and shows that an optimum exists within about the square of it.
cdef double SETTLED_MARGINS = 1e-6
cdef double LEAST_REFIT_PIVOT = 1e-8  # where the known fit has 1
cdef double PENALISED_FLOOR = 1000  # keeps Firth's objective positive, as the line search expects

cdef enum:
    MOST_REFIT_STEPS = 40
    REFIT_TILE = 3
    LINES_AT_ONCE = 4


cdef void add_lines(
    const double** lines, Index size, Index start, Index n_rows, const double* factors, double* total,
) noexcept nogil:
    """Add some whole vectors of rows of each line, times its factor."""
    cdef vd own[LINES_AT_ONCE]
    cdef vd value
    cdef const double* taken[LINES_AT_ONCE]
    cdef Index first = 0, a, i
    while first < size:
        for a in range(LINES_AT_ONCE):
            taken[a] = lines[min(first + a, size - 1)] + start
            own[a] = splat(factors[first + a] if first + a < size else 0)
        for i in range(n_rows // VD):
            value = load(total + i * VD)
            for a in range(LINES_AT_ONCE):
                value += own[a] * load(taken[a] + i * VD)
            store(total + i * VD, value)
        first += LINES_AT_ONCE


cdef void add_lines_dots(
    const double** lines, Index size, Index start, Index n_rows, const double* values, double* dots,
) noexcept nogil:
    """Add each line's product with `values`, over some whole vectors of rows."""
    cdef vd sums[LINES_AT_ONCE]
    cdef const double* taken[LINES_AT_ONCE]
    cdef Index first = 0, a, i
    while first < size:
        for a in range(LINES_AT_ONCE):
            taken[a], sums[a] = lines[min(first + a, size - 1)] + start, splat(0)
        for i in range(n_rows // VD):
            for a in range(LINES_AT_ONCE):
                sums[a] += load(values + i * VD) * load(taken[a] + i * VD)
        for a in range(LINES_AT_ONCE):
            if first + a < size:
                dots[first + a] += lane_sum(sums[a])
        first += LINES_AT_ONCE


cdef void add_lines_gram(
    const double** lines, Index size, Index start, Index n_rows, const double* weights, double* gram,
) noexcept nogil:
    """Add to the upper triangle the weighted products of some whole vectors of rows."""
    cdef vd sums[REFIT_TILE][REFIT_TILE]
    cdef vd weighted
    cdef const double* left[REFIT_TILE]
    cdef const double* right[REFIT_TILE]
    cdef Index down, across, top, first, a, b, i, n_tiles = (size + REFIT_TILE - 1) // REFIT_TILE
    for down in range(n_tiles):
        for across in range(down, n_tiles):
            top, first = down * REFIT_TILE, across * REFIT_TILE
            for a in range(REFIT_TILE):
                left[a], right[a] = lines[min(top + a, size - 1)] + start, lines[min(first + a, size - 1)] + start
                for b in range(REFIT_TILE):
                    sums[a][b] = splat(0)
            for i in range(n_rows // VD):
                for a in range(REFIT_TILE):
                    weighted = load(weights + i * VD) * load(left[a] + i * VD)
                    for b in range(REFIT_TILE):
                        sums[a][b] += weighted * load(right[b] + i * VD)
            for a in range(REFIT_TILE):
                for b in range(REFIT_TILE):
                    if top + a < size and first + b < size:
                        gram[(top + a) * size + first + b] += lane_sum(sums[a][b])


cdef double largest_magnitude(const double* values, Index size) noexcept nogil:
    """Of whole vectors."""
    cdef vd largest = splat(0)
    cdef Index i
    for i in range(size // VD):
        largest = larger(largest, magnitude(load(values + i * VD)))
    return largest_lane(largest)


cdef class Refit:
    """One thread's fits. Coefficients are changes from the known fit, whose information is the identity.

    `columns` has a row for each of them. The rows of the data are padded to whole vectors, with weight zero.
    """

    cdef Arena arena
    cdef Cholesky factor
    cdef LineSearch search
    cdef tuple held
    cdef const double** lines
    cdef const double* y
    cdef const double* weights
    cdef const double* margins
    cdef double* residuals
    cdef double* state
    cdef double* panel
    cdef double* extents  # each column's largest magnitude
    cdef double* coef
    cdef double* trial
    cdef double* step
    cdef double* gradient
    cdef double* no_ridge
    cdef double* hessian
    cdef Index n_rows, size, most_steps
    cdef bint is_penalised
    cdef double settled, value, last_error  # the standard error of the last coefficient

    def __init__(self, const double[:, ::1] columns, y, weights, margins, bint is_penalised):
        cdef Index j, room = columns.shape[0] + 1
        self.arena, self.factor, self.search = Arena(), Cholesky(room), LineSearch()
        self.held, self.is_penalised = (columns, y, weights, margins), is_penalised
        self.y, self.weights, self.margins = doubles_of(y), doubles_of(weights), doubles_of(margins)
        self.size, self.n_rows = columns.shape[0], columns.shape[1]
        self.most_steps, self.settled = MOST_REFIT_STEPS, SETTLED_MARGINS
        self.lines = <const double**>self.arena.take(room * sizeof(double*))
        self.residuals, self.state = self.arena.doubles(self.n_rows), self.arena.doubles(self.n_rows)
        self.panel, self.extents = self.arena.doubles((room + 2) * BLOCK_ROWS), self.arena.zeros((6 + room) * room)
        self.coef, self.trial, self.step = self.extents + room, self.extents + 2 * room, self.extents + 3 * room
        self.gradient, self.no_ridge = self.extents + 4 * room, self.extents + 5 * room
        self.hessian = self.extents + 6 * room
        with nogil:
            for j in range(room):
                self.factor.members[j] = j
            for j in range(self.size):
                self.lines[j] = &columns[j, 0]
                self.extents[j] = largest_magnitude(self.lines[j], self.n_rows)

    cdef void add_margins(self, const double* coef, Index start, Index count, double* z) noexcept nogil:
        add_lines(self.lines, self.size, start, count, coef, z)

    cdef void add_rows(self, Index start, Index count, const double* slopes, const double* curvatures) noexcept nogil:
        add_lines_dots(self.lines, self.size, start, count, slopes, self.gradient)
        add_lines_gram(self.lines, self.size, start, count, curvatures, self.hessian)

    cdef void set_curvatures(self, const double* weights, Index start, Index count, double* out) noexcept nogil:
        cdef Index i
        for i in range(count):
            out[i] = weights[i] * fabs(self.state[start + i]) * (1 - fabs(self.state[start + i]))

    cdef int decompose(self, Index size) except -1 nogil:
        """Factor the Hessian of the first coefficients. Returns whether it is far from singular."""
        cdef Index j
        if not self.factor.factor(self.hessian, self.size, self.no_ridge, size):
            return False
        for j in range(size):
            if not self.factor.upper[j * (self.factor.stride + 1)] ** 2 < 1 / LEAST_REFIT_PIVOT:
                return False
        return True

    cdef double evaluate(self, const double* coef) except? -1 nogil:
        """Returns the objective, and leaves its gradient and Hessian. It is infinite if the information is lost."""
        cdef Index start = 0, count
        cdef double value = 0
        clear(self.gradient, self.size)
        clear(self.hessian, self.size * self.size)
        while start < self.n_rows:
            count = min(<Index>BLOCK_ROWS, self.n_rows - start)
            memcpy(self.panel, self.margins + start, count * sizeof(double))
            self.add_margins(coef, start, count, self.panel)
            value += binomial_loss(
                self.panel, self.y + start, self.weights + start, count, self.residuals + start, self.state + start
            )
            self.set_curvatures(self.weights + start, start, count, self.panel)
            self.add_rows(start, count, self.residuals + start, self.panel)
            start += count
        if not self.decompose(self.size):
            return INFINITY
        self.last_error = self.factor.upper[(self.size - 1) * (self.factor.stride + 1)]
        return value + self.add_penalty() if self.is_penalised else value

    cdef double add_penalty(self) noexcept nogil:
        """Firth's. It acts as each row's leverage, split between the classes, would as more weight."""
        cdef Index start = 0, count, i, j
        cdef double value = PENALISED_FLOOR
        cdef double* leverages = self.panel + self.size * BLOCK_ROWS
        cdef double* slopes = leverages + BLOCK_ROWS
        while start < self.n_rows:
            count = min(<Index>BLOCK_ROWS, self.n_rows - start)
            for j in range(self.size):
                memcpy(self.panel + j * BLOCK_ROWS, self.lines[j] + start, count * sizeof(double))
            substitute(self.factor.upper, Grid(1, self.factor.stride), self.size, self.panel, BLOCK_ROWS, count)
            clear(leverages, count)
            for j in range(self.size):
                for i in range(count):
                    leverages[i] += self.panel[j * BLOCK_ROWS + i] * self.panel[j * BLOCK_ROWS + i]
            for i in range(count):
                leverages[i] *= self.weights[start + i]
            self.set_curvatures(leverages, start, count, leverages)
            for i in range(count):
                slopes[i] = leverages[i] * copysign(0.5 - fabs(self.state[start + i]), self.state[start + i])
            self.set_curvatures(leverages, start, count, leverages)
            self.add_rows(start, count, slopes, leverages)
            start += count
        for j in range(self.size):
            value += log(self.factor.upper[j * (self.factor.stride + 1)])
        return value

    cdef double reach_of(self, const double* step) noexcept nogil:
        """A bound on how far it moves any margin."""
        cdef double reach = 0
        cdef Index j
        for j in range(self.size):
            reach += fabs(step[j]) * self.extents[j]
        return reach

    cdef int minimise(self, Index n_free) except -1 nogil:
        """Move the first coefficients toward the optimum. Returns whether it was reached."""
        cdef Index _step, j
        cdef bint refactors = self.is_penalised or n_free < self.size
        self.value = self.evaluate(self.coef)
        for _step in range(self.most_steps):
            if not self.value < INFINITY or (refactors and not self.decompose(n_free)):
                return False
            for j in range(self.size):
                self.step[j] = -self.gradient[j] if j < n_free else 0
            self.factor.solve_vector(self.step)
            if self.reach_of(self.step) <= self.settled:
                add_scaled(self.coef, 1, self.step, n_free)
                return True
            if not self.move():
                return False
        return False

    cdef int move(self) except -1 nogil:
        """Go to the first point along the step that the line search accepts, if there is one."""
        self.search.begin(self.value, dot(self.gradient, self.step, self.size), False, 0.7)
        while not self.search.is_over:
            memcpy(self.trial, self.coef, self.size * sizeof(double))
            add_scaled(self.trial, self.search.length, self.step, self.size)
            self.value = self.evaluate(self.trial)
            if self.search.test(self.value, dot(self.gradient, self.step, self.size)):
                memcpy(self.coef, self.trial, self.size * sizeof(double))
                return True
        return False

    def reweighted(self, const double[:, ::1] weights):
        """The coefficients for each row of weights, or NaN where the case is not an ordinary one."""
        cdef double[:, ::1] out = np.full((weights.shape[0], self.size), np.nan)
        cdef Index k
        with nogil:
            for k in range(weights.shape[0]):
                self.weights = &weights[k, 0]
                clear(self.coef, self.size)
                if self.minimise(self.size):
                    memcpy(&out[k, 0], self.coef, self.size * sizeof(double))
        return out.base

    def descend(self, double[:, ::1] starts, Index n_free, Index most_steps, double settled):
        """Move the first coefficients of each start toward a local optimum. Returns the objectives reached."""
        cdef double[::1] values = np.empty(starts.shape[0])
        cdef Index k
        self.most_steps, self.settled = most_steps, settled
        with nogil:
            for k in range(starts.shape[0]):
                memcpy(self.coef, &starts[k, 0], self.size * sizeof(double))
                self.minimise(n_free)
                memcpy(&starts[k, 0], self.coef, self.size * sizeof(double))
                values[k] = self.value
        return values.base
