# A design's loss plus a penalty, the point at which a fit stands, and the search along a line from there.

cdef double GRADIENT_ERROR = 1e-14  # of the sum of its terms' sizes
cdef double RIDGE_GRADIENT_ERROR = 1e-15  # under a ridge, whose gap grows only with its square
cdef double MARGIN_ERROR = 4e-16  # likewise
cdef double ROUGH_ERROR = 3e-7  # of an objective from passes in float32
cdef double BACKWARD_SHARE = 0.01  # of a step, over which the term's slope is taken


@cython.final
cdef class Objective:
    """`gradient` is the loss's alone. A direction leaves its step in `step`."""

    cdef Design design
    cdef Penalty penalty
    cdef Progress progress
    cdef Arena arena
    cdef Vectors vectors
    cdef LineSearch line
    cdef double* coef
    cdef double* gradient
    cdef double* step
    cdef double* start
    cdef double* spare
    cdef double* units  # see `column_units`
    cdef double loss, value
    cdef double noise  # the value's rounding error, where that is known to be unusual
    cdef double least_loss  # that a search need go on from
    cdef double n_fits  # that are likely to share a model of the Hessian
    cdef double outlook  # the last one's strength over this one's
    cdef bint is_rough  # whether the point was evaluated in float32
    cdef Index size, n_margins

    def __cinit__(self, Design design):
        self.design, self.arena, self.n_fits, self.outlook = design, Arena.__new__(Arena), 1, 1
        self.vectors, self.line = Vectors.__new__(Vectors), LineSearch.__new__(LineSearch)

    cdef int resize(self) except -1 nogil:
        self.size, self.n_margins, self.noise = self.design.size, self.design.n_margins, 0
        self.arena.rewind()
        self.coef, self.units = self.arena.doubles(5 * self.size), NULL
        self.gradient, self.step = self.coef + self.size, self.coef + 2 * self.size
        self.start, self.spare = self.coef + 3 * self.size, self.coef + 4 * self.size
        return self.vectors.resize(self.size)

    cdef const double* column_units(self) except NULL nogil:
        """The reciprocal of each one's length, which a free intercept centres."""
        cdef Index j
        cdef bint is_centred = self.penalty.has_free_intercept
        if self.units == NULL:
            self.units = self.arena.doubles(self.design.n_columns + 1)
            for j in range(self.design.n_columns + 1):
                self.units[j] = self.design.spread(j) if is_centred else self.design.moments[j].squares
            for j in range(self.design.n_columns + 1):
                self.units[j] = 1 / sqrt(self.units[j] + TINY)
        return self.units

    cdef Extent extent_of(self, Members members) noexcept nogil:
        """This overwrites `spare`."""
        cdef Index at, j, n_rows = 0
        cdef Crowd crowd = Crowd(0, 0, 0)
        clear(self.spare, self.design.n_columns + 1)
        for at in range(members.count):
            j = members.listed[at].row
            if not self.spare[j]:
                self.spare[j], n_rows = 1, n_rows + 1
                join_crowd(&crowd, self.design.moments[j].nonzero / self.design.total_weight)
        return Extent(members.count, n_rows, self.n_margins, sparse_work(crowd, self.n_margins))

    cdef inline void count_pass(self) noexcept nogil:
        self.progress.n_passes += 1
        self.progress.spent += self.design.pass_cost

    cdef int evaluate(self) except -1 nogil:
        self.count_pass()
        self.is_rough, self.loss = self.design.is_rough, self.design.evaluate(self.coef, self.gradient)
        self.value = self.loss + self.penalty.value(self.coef)
        return 0

    cdef int multiply(self, const double* direction, double* out) except -1 nogil:
        self.count_pass()
        return self.design.multiply(direction, out)

    cdef void add_ridge(self, const double* gradient, const double* x, double* out) noexcept nogil:
        """The gradient of the loss and the ridge, with none for intercepts that may not move."""
        cdef Index j, at, n_margins = self.n_margins
        cdef const double* ridge = self.penalty.ridge
        if n_margins == 1:
            for j in range(self.size):
                out[j] = gradient[j] + ridge[j] * x[j]
        else:
            for j in range(self.design.n_columns + 1):
                for at in range(j * n_margins, (j + 1) * n_margins):
                    out[at] = gradient[at] + ridge[j] * x[at]
        if not self.penalty.fit_intercept:
            clear(out + self.size - n_margins, n_margins)

    cdef void identify(self, double* step) noexcept nogil:
        """Remove what changes no probability and is not wanted by the penalty, as rounding error could make it huge."""
        cdef Index j, at, n_margins = self.n_margins
        cdef double mean
        cdef bint is_open
        if self.design.is_coupled:
            for j in range(self.design.n_columns + 1):
                mean, is_open = 0, self.penalty.is_smooth or self.penalty.is_free(j)
                for at in range(j * n_margins, (j + 1) * n_margins):
                    mean += step[at]
                    if self.penalty.lower != NULL:
                        is_open &= self.penalty.lower[at] == -INFINITY and self.penalty.upper[at] == INFINITY
                mean *= <double>is_open / n_margins
                for at in range(j * n_margins, (j + 1) * n_margins):
                    step[at] -= mean

    cdef inline Tolerance least_tolerance(self, bint is_lenient) noexcept nogil:
        """No residual is over twice its row's loss."""
        return Tolerance(NULL, 2 * GRADIENT_ERROR * self.design.roughness * self.loss, is_lenient)

    cdef double slope(self, const double* behind, const double* ahead, double length) except? -1 nogil:
        """Along the step, where the fit stands. The term's is taken between two points `length` apart."""
        cdef Index at
        self.add_ridge(self.gradient, self.coef, self.spare)
        if self.penalty.lower != NULL and ahead == self.coef:
            for at in range(self.size):
                self.spare[at] *= behind[at] != ahead[at]  # a bound has stopped it
        return (
            self.vectors.dot(self.spare, self.step)
            + self.penalty.growth(Members(NULL, self.size), behind, ahead) / length
        )

    cdef void walk(self, double length, double* out) noexcept nogil:
        cdef Index at
        for at in range(self.size):
            out[at] = self.start[at] + length * self.step[at]
        self.penalty.confine(out)

    cdef double search(self, bint may_expand, double flatness, double* room) except -1 nogil:
        """Move to a clearly lower point along the step, and return its length; or else stay, and return zero."""
        cdef double best = 0, length = 0
        copy(self.start, self.coef, self.size)
        self.walk(1, room)
        self.line.begin(self.value, self.slope(self.start, room, 1), may_expand, flatness)
        self.line.noise = max(
            self.line.noise, self.noise,
            self.value * max(MARGIN_ERROR * self.design.roughness, ROUGH_ERROR * self.is_rough),
        )
        while not self.line.is_over:
            length = self.line.length
            self.walk(length, self.coef)
            self.evaluate()
            if not self.penalty.is_smooth:
                self.walk((1 - BACKWARD_SHARE) * length, room)
            if self.line.test(self.value, self.slope(room, self.coef, BACKWARD_SHARE * length)):
                best = length
                if self.loss <= self.least_loss:
                    break
                if not (self.penalty.is_smooth or self.line.is_over) and self.line.high.length == INFINITY:
                    self.walk((1 + BACKWARD_SHARE) * length, room)  # a step often ends at a kink
                    if self.slope(self.coef, room, BACKWARD_SHARE * length) > 0.5 * self.line.low.slope:
                        break
        if best != length:
            if best:
                self.walk(best, self.coef)
            else:
                copy(self.coef, self.start, self.size)
            self.evaluate()
        return best
