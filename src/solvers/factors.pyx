# Models that factor the Hessian: the whole of it, or each margin's own block.

cdef double LEAST_SINGLE_PIVOT = 2e-5  # of a centred diagonal: under this, float32's rounding error shows in a factor
cdef double BLOCK_CARE = 8  # on the size of a sample: a class has few rows, and its block serves for many steps


@cython.final
cdef class Factor(Job):
    """The inverse of H plus the ridge among some coefficients. Those that never share a row are eliminated first."""

    cdef Cholesky cholesky
    cdef Members members
    cdef double* hessian
    cdef double* reduced
    cdef double* extra  # by member: the ridge, and for the eliminated ones the reciprocal of their diagonal
    cdef double* vector
    cdef Index n_rest, n_diagonal, stride

    def __cinit__(self):
        self.cholesky = Cholesky.__new__(Cholesky)

    cdef Member* reserve(self, Index count, Index n_diagonal) except NULL nogil:
        """Returns the members, to be filled in."""
        self.arena.rewind()
        self.members, self.n_diagonal = Members(<Member*>self.arena.take(count, sizeof(Member)), count), n_diagonal
        self.hessian = self.arena.doubles(count * (count - n_diagonal + 1))
        self.reduced = self.arena.doubles(square_of(count - n_diagonal + 1) * (n_diagonal > 0))
        self.extra, self.vector = self.arena.doubles(count), self.arena.doubles(count)
        self.cholesky.reserve(count - n_diagonal)
        self.hire(count_parts(count - n_diagonal, 0.1 * n_diagonal * square_of(count - n_diagonal)))
        return <Member*>self.members.listed

    cdef int compute(self, Design design, bint single) except -1 nogil:
        self.n_rest = self.members.count - self.n_diagonal
        self.stride = self.n_rest + (self.n_diagonal > 0)
        return design.hessian(self.members, self.n_diagonal, single, self.hessian)

    cdef void run(self, Index part, Index thread) noexcept nogil:
        """A band of the upper triangle of what the elimination leaves."""
        cdef double scaled[64 * 24]
        cdef Index i, a, count, first = 0, top = 24 * part, height = min(24, self.n_rest - top), stride = self.stride
        cdef const double* cross
        while first < self.n_diagonal:
            count, cross = min(64, self.n_diagonal - first), self.hessian + (self.n_rest + first) * stride + top
            for i in range(count):
                for a in range(height):
                    scaled[24 * i + a] = cross[i * stride + a] * self.extra[self.n_rest + first + i]
            blas.add_product(
                scaled, Grid(1, 24), cross, Grid(stride, 1), height, count, self.n_rest - top, -1,
                self.reduced + top * (stride + 1), stride,
            )
            first += count

    cdef int decompose(self, Penalty penalty) except -1 nogil:
        """Returns False if it overflows."""
        cdef Index at
        for at in range(self.members.count):
            self.extra[at] = penalty.ridge[self.members.listed[at].row]
        if not self.n_diagonal:
            return self.cholesky.factor(self.hessian, self.stride, self.extra, self.n_rest)
        for at in range(self.n_rest):
            self.extra[at] += 1e-13 * self.hessian[at * (self.stride + 1)]
        for at in range(self.n_rest, self.members.count):
            self.extra[at] = 1 / max(
                (self.extra[at] + self.hessian[at * self.stride + self.n_rest]) * (1 + 1e-13), TINY
            )
        copy(self.reduced, self.hessian, self.n_rest * self.stride)
        self.launch((self.n_rest + 23) // 24)
        return self.cholesky.factor(self.reduced, self.stride, self.extra, self.n_rest)

    cdef bint shows_rounding(self, Index intercept_row) noexcept nogil:
        """For members that end each margin with any intercept."""
        cdef Index at, ones = -1
        cdef double diagonal
        for at in range(self.n_rest - 1, -1, -1):
            if self.members.listed[at].row == intercept_row:
                ones = at
                continue
            diagonal = self.hessian[at * (self.stride + 1)]
            if ones >= 0:
                diagonal -= square(self.hessian[at * self.stride + ones]) / self.hessian[ones * (self.stride + 1)]
            if LEAST_SINGLE_PIVOT * diagonal * square(self.cholesky.upper[at * (self.cholesky.stride + 1)]) > 1:
                return True
        return False

    cdef void solve(self, const double* gradient, double* out, Index n_margins) noexcept nogil:
        """Writes only the members' entries."""
        cdef Index at
        cdef double* x = self.vector
        for at in range(self.members.count):
            x[at] = gradient[index_of(self.members.listed[at], n_margins)]
        for at in range(self.n_rest, self.members.count):
            blas.add_scaled(x, -x[at] * self.extra[at], self.hessian + at * self.stride, self.n_rest)
        self.cholesky.solve_vector(x)
        for at in range(self.n_rest, self.members.count):
            x[at] = (x[at] - blas.dot(self.hessian + at * self.stride, x, self.n_rest)) * self.extra[at]
        for at in range(self.members.count):
            out[index_of(self.members.listed[at], n_margins)] = x[at]


cdef inline Index square_of(Index count) noexcept nogil:
    return count * count


@cython.final
cdef class Factors(Model):
    """With `n_blocks` of one, the whole Hessian. The columns from `start` to `stop` never share a row."""

    cdef list held
    cdef void** blocks
    cdef void* penalty
    cdef const double* gradient  # NULL while the blocks are factored
    cdef double* out
    cdef Index n_blocks, n_margins, size, start, stop, n_failures

    def __init__(self, Index n_blocks, Index start=0, Index stop=0):
        self.n_blocks, self.start, self.stop, self.is_direct = n_blocks, start, stop, n_blocks == 1

    cdef int make_blocks(self) except -1 with gil:
        cdef Index at
        self.held = [Factor() for _ in range(self.n_blocks)]
        self.blocks = <void**>self.arena.take(self.n_blocks, sizeof(void*))
        for at in range(self.n_blocks):
            self.blocks[at] = <void*>self.held[at]
        return 0

    cdef int release(self) except -1 with gil:
        self.held = None
        return Model.release(self)

    cdef double price(self, Direction direction) except -1 nogil:
        """It leaves each block's plan in the direction."""
        cdef Index width = direction.objective.design.n_columns + 1, n_diagonal = self.stop - self.start
        cdef Index n_margins = direction.objective.n_margins // self.n_blocks, n_rest = width * n_margins - n_diagonal
        cdef double cost
        self.solve_cost = 0.4 * direction.objective.size * n_rest
        if n_diagonal:
            cost = direction.objective.design.hessian_cost(Extent(width, width, 1, -1), False) + factor_cost(n_rest)
            direction.plan = Plan(INFINITY, cost + n_diagonal * n_rest * (2 + 0.04 * n_rest), False)
        else:
            direction.make_plan(Extent(n_rest, width, n_margins, -1), 1 if self.is_direct else BLOCK_CARE)
        return self.n_blocks * direction.plan.cost

    cdef int resize(self, Objective objective) except -1 nogil:
        cdef Index block, k, j, at, n_rows = objective.design.n_columns + objective.penalty.fit_intercept
        cdef Index n_margins = objective.n_margins // self.n_blocks, n_diagonal = self.stop - self.start
        cdef Member* members
        if self.held is None:
            self.make_blocks()
        for block in range(self.n_blocks):
            members = (<Factor>self.blocks[block]).reserve(n_rows * n_margins, n_diagonal)
            for k in range(n_margins):
                for j in range(n_rows):
                    at = j if j < self.start else j - n_diagonal if j >= self.stop else n_rows - self.stop + j
                    members[k * n_rows + at] = Member(<int>j, <int>(block + k))
        self.size, self.n_margins, self.is_sized = objective.size, objective.n_margins, True
        return self.hire(count_parts(self.n_blocks, 8 * self.solve_cost))

    cdef void run(self, Index part, Index thread) noexcept nogil:
        if self.gradient != NULL:
            (<Factor>self.blocks[part]).solve(self.gradient, self.out, self.n_margins)
        elif not (<Factor>self.blocks[part]).decompose(<Penalty>self.penalty):
            self.n_failures = 1

    cdef int take_ridge(self, Direction direction) except -1 nogil:
        self.penalty, self.gradient, self.n_failures = <void*>direction.objective.penalty, NULL, 0
        if self.n_blocks == 1:  # outside a part, where it can be interrupted
            return (<Factor>self.blocks[0]).decompose(direction.objective.penalty)
        self.launch(self.n_blocks)
        return not self.n_failures

    cdef int build(self, Direction direction) except -1 nogil:
        self.price(direction)
        cdef Plan plan = direction.plan
        cdef Index block
        cdef bint is_sound
        if not self.is_sized:
            self.resize(direction.objective)
        for block in range(self.n_blocks):
            direction.inflation = direction.objective.design.thin(
                plan.n_sampled, ALL_MARGINS if self.is_direct else block
            )
            (<Factor>self.blocks[block]).compute(direction.objective.design, plan.single)
        self.name = "a Hessian" if plan.n_sampled == INFINITY else "a sampled Hessian"
        if not self.is_direct:
            self.name, direction.inflation = "class blocks", direction.objective.design.thin(INFINITY, ALL_MARGINS)
        direction.objective.progress.n_hessians += 1
        is_sound = self.take_ridge(direction)
        if plan.single and is_sound:
            for block in range(self.n_blocks):
                is_sound &= not (<Factor>self.blocks[block]).shows_rounding(direction.objective.design.n_columns)
        if plan.single and not is_sound:
            direction.precision = 1.5
            return self.build(direction)
        return is_sound

    cdef int solve(self, const double* gradient, double* out) except -1 nogil:
        self.gradient, self.out = gradient, out
        clear(out + self.size - self.n_margins, self.n_margins)
        return self.launch(self.n_blocks)
