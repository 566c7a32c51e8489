# The one way in for streams, Dask, devices and other objectives: a design and a model that call back into Python.

cdef class Adapter(Design):
    """`target` has this class's methods, but takes and returns arrays. See `fastlogit._designs.adapter`."""

    cdef readonly object target

    def __init__(self, target):
        self.target, self.is_forgetful, self.sample_passes = target, True, target.sample_passes
        self.describe()

    cdef int describe(self) except -1:
        target = self.target
        self.n_rows, self.n_columns, self.n_margins = target.n_rows, target.n_columns, target.n_margins
        self.size, self.pass_cost = (self.n_columns + 1) * self.n_margins, target.pass_cost
        self.roughness = target.roughness
        self.least_weight, self.is_coupled, self.is_rough = target.least_weight, target.is_coupled, target.is_rough
        self.arena.rewind()
        self.moments = <Moments*>self.arena.take(self.n_columns + 1, sizeof(Moments))
        self.write(target.moments(), <double*>self.moments, 3 * (self.n_columns + 1))
        self.total_weight = self.moments[self.n_columns].sum
        return 0

    cdef object read(self, const double* values):
        return new_array(self.n_columns + 1, self.n_margins, values)

    cdef int write(self, array, double* out, Index size) except -1:
        array = np.ascontiguousarray(array, np.float64)
        if array.size != size:
            raise ValueError(f"A design has given {array.size} values in place of {size}.")
        copy(out, doubles_of(array), size)
        return 0

    cdef double evaluate(self, const double* coef, double* gradient) except? -1 nogil:
        with gil:
            loss, found = self.target.evaluate(self.read(coef), self.is_rough)
            self.write(found, gradient, self.size)
            return loss

    cdef int linearise(self, const double* coef, double softness) except -1 nogil:
        with gil:
            self.target.linearise(softness)
        return 0

    cdef double thin(self, double n_sampled, Index margin) except -1 nogil:
        with gil:
            return self.target.thin(n_sampled, margin)

    cdef int multiply(self, const double* direction, double* out) except -1 nogil:
        with gil:
            return self.write(self.target.multiply(self.read(direction)), out, self.size)

    cdef int diagonal(self, double* sums, double* squares) except -1 nogil:
        with gil:
            found = self.target.diagonal()
            self.write(found[0], sums, self.size)
            return self.write(found[1], squares, self.size)

    cdef int hessian(self, Members members, Index n_diagonal, bint single, double* out) except -1 nogil:
        cdef Index at, count = members.count
        with gil:
            rows, margins = np.empty((2, count), np.intp)
            for at in range(count):
                indices_of(rows)[at], indices_of(margins)[at] = members.listed[at].row, members.listed[at].margin
            found = self.target.hessian(rows, margins, n_diagonal, single)
            return self.write(found, out, count * (count - n_diagonal + (n_diagonal > 0)))

    cdef double hessian_cost(self, Extent extent, bint single) except -1 nogil:
        with gil:
            return self.target.hessian_cost(extent.count, extent.n_rows, extent.n_margins, single)

    cdef int move_dual(self, const double* step, double* out, DualMove* move) except -1 nogil:
        with gil:
            found, move.divergence, move.largest_drop = self.target.move_dual(self.read(step))
            return self.write(found, out, self.size)

    cdef int magnitudes(self, const double* coef, double* out) except -1 nogil:
        with gil:
            return self.write(self.target.magnitudes(self.read(coef)), out, self.size)

    cdef int advantages(self, const double* direction, Advantages* out) except -1 nogil:
        with gil:
            return self.write(self.target.advantages(self.read(direction)), <double*>out, 3)

    cdef int select(self, const Index* columns, Index count) except -1 nogil:
        with gil:
            chosen = np.empty(count, np.intp)
            memcpy(indices_of(chosen), columns, count * sizeof(Index))
            self.target.select(chosen)
            return self.describe()

    cdef int keep_dual(self) except -1 nogil:
        with gil:
            self.target.keep_dual()
        return 0

    cdef int widen(self, bint of_dual, double* out) except -1 nogil:
        with gil:
            found = self.target.widen(of_dual)
            return self.write(found, out, found.size)


cdef class AdaptedModel(Model):
    """`build(ridge, precision)` returns a function that solves with a new model, or None if that overflows."""

    cdef object builder, solver
    cdef bytes text
    cdef double cost, first_cost  # the second comes on top of the first build
    cdef Index width, n_margins

    def __init__(self, build, str name, double cost, bint is_direct=False, double first_cost=0):
        self.builder, self.text, self.cost, self.is_direct = build, name.encode(), cost, is_direct
        self.name, self.first_cost = self.text, first_cost

    cdef double price(self, Direction direction) except -1 nogil:
        return self.cost + self.first_cost

    cdef int build(self, Direction direction) except -1 nogil:
        self.width, self.n_margins = direction.objective.design.n_columns + 1, direction.objective.n_margins
        direction.objective.progress.n_hessians += 1
        direction.objective.progress.spent += self.first_cost
        direction.cost, self.first_cost = self.cost, 0
        with gil:
            direction.objective.progress.note(self.text.decode())
            self.solver = None  # frees the old one first
            self.solver = self.builder(new_array(self.width, 1, direction.objective.penalty.ridge), direction.precision)
            return self.solver is not None

    cdef int solve(self, const double* gradient, double* out) except -1 nogil:
        with gil:
            found = np.ascontiguousarray(self.solver(new_array(self.width, self.n_margins, gradient)), np.float64)
            copy(out, doubles_of(found.reshape(self.width * self.n_margins)), self.width * self.n_margins)
        return 0
