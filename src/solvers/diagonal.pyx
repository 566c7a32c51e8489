# The interface of a model of the Hessian under a ridge, and the cheapest one.


cdef class Model(Job):
    cdef const char* name
    cdef double solve_cost
    cdef bint is_direct, is_sized

    cdef double price(self, Direction direction) except -1 nogil:
        """Of `build`."""
        raise NotImplementedError

    cdef int build(self, Direction direction) except -1 nogil:
        """For a design that has just been linearised. Returns False if it overflows."""
        raise NotImplementedError

    cdef int solve(self, const double* gradient, double* out) except -1 nogil:
        raise NotImplementedError

    cdef int take_ridge(self, Direction direction) except -1 nogil:
        """Returns whether it has adapted to another strength of the penalty, for less than a new one would cost."""
        return False

    cdef int release(self) except -1 with gil:
        """Free its memory for a better model."""
        self.arena, self.is_sized = Arena(), False
        return 0


@cython.final
cdef class Diagonal(Model):
    """Each margin has its own centre for the columns, which takes its intercept out of the conditioning."""

    cdef double* centre  # and for the intercepts, the reciprocal of their curvature
    cdef double* inverse
    cdef double* sums
    cdef const double* gradient
    cdef double* out
    cdef Index n_columns, n_margins

    def __cinit__(self):
        self.name = "a diagonal"

    cdef double price(self, Direction direction) except -1 nogil:
        return direction.objective.design.pass_cost

    cdef int build(self, Direction direction) except -1 nogil:
        return self.measure(direction.objective)

    cdef int measure(self, Objective objective) except -1 nogil:
        cdef Index j, k, at, size = objective.size, n_margins = objective.n_margins, last = size - n_margins
        cdef double spread
        self.n_columns, self.n_margins, self.solve_cost = objective.design.n_columns, n_margins, 2.0 * size
        self.arena.rewind()
        self.centre, self.inverse = self.arena.doubles(size), self.arena.doubles(size)
        self.sums = self.arena.doubles(MOST_PARTS * round_up(n_margins, 8))
        objective.progress.n_passes += 1
        objective.design.diagonal(self.centre, self.inverse)
        for k in range(last, size):
            self.centre[k] = objective.penalty.fit_intercept / (
                self.centre[k] + objective.penalty.ridge[self.n_columns] + TINY
            )
        for j in range(self.n_columns):
            for k in range(n_margins):
                at = j * n_margins + k
                spread = self.inverse[at] - self.centre[at] * self.centre[last + k] * self.centre[at]
                self.inverse[at] = 1 / (objective.penalty.ridge[j] + max(spread, 1e-13 * self.inverse[at], TINY))
                self.centre[at] *= self.centre[last + k]
        return True

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index j, k, at, n_margins = self.n_margins
        cdef Index start = share(self.n_columns, part, self.n_parts)
        cdef Index stop = share(self.n_columns, part + 1, self.n_parts)
        cdef const double* last = self.gradient + self.n_columns * n_margins
        cdef double* sums = self.sums + part * round_up(n_margins, 8)
        if n_margins == 1:
            for j in range(start, stop):
                self.out[j] = (self.gradient[j] - self.centre[j] * last[0]) * self.inverse[j]
            sums[0] = blas.dot(self.out + start, self.centre + start, stop - start)
            return
        clear(sums, n_margins)
        for j in range(start, stop):
            for k in range(n_margins):
                at = j * n_margins + k
                self.out[at] = (self.gradient[at] - self.centre[at] * last[k]) * self.inverse[at]
                sums[k] += self.out[at] * self.centre[at]

    cdef int solve(self, const double* gradient, double* out) except -1 nogil:
        cdef Index k, part, last = self.n_columns * self.n_margins, n_parts = count_parts(self.n_columns, 8.0 * last)
        self.gradient, self.out = gradient, out
        self.hire(n_parts)
        self.launch(n_parts)
        for k in range(self.n_margins):
            out[last + k] = gradient[last + k] * self.centre[last + k]
            for part in range(n_parts):
                out[last + k] -= self.sums[part * round_up(self.n_margins, 8) + k]
        return 0
