# The quadratic of a Hessian in memory. Its factor follows the face, as in an active-set method (Nocedal and Wright,
# chapter 16).

@cython.final
cdef class HeldQuadratic(Quadratic):
    cdef Cholesky factor
    cdef double* hessian
    cdef double* bent  # with the term's Hessian, if it has one
    cdef double* vector
    cdef bint has_factor

    def __cinit__(self):
        self.factor, self.is_direct, self.has_sweeps = Cholesky.__new__(Cholesky), True, True
        self.most_products = 15  # the factor lacks only a few directions, and more would chase rounding error

    cdef double load(self, Index place) noexcept nogil:
        return 1

    cdef int measure(self, Plan plan) except -1 nogil:
        cdef Index place, ones, count = self.members.count, room = count + min(count, 16 + count // 8) + 1
        self.hessian, self.vector = self.arena.doubles(count * count), self.arena.doubles(room + count)
        self.bent = self.arena.doubles(count * count * (self.objective.penalty.groups != NULL))
        self.factor.reserve(room)
        self.objective.design.hessian(self.members, 0, plan.single, self.hessian)
        self.objective.progress.n_hessians += 1
        self.objective.progress.spent += plan.cost
        self.name = "proximal Newton" if plan.n_sampled == INFINITY else "proximal Newton on a sampled Hessian"
        for place in range(count):
            ones = max(self.intercepts[self.members.listed[place].margin], 0)
            self.curvature[place] = self.hessian[place * (count + 1)]
            self.means[place] = self.hessian[place * count + ones]
        self.has_factor, self.sweep_cost = False, count * (15 + 0.2 * count)
        return 0

    cdef bint take_ridge(self) noexcept nogil:
        self.has_factor &= not Quadratic.take_ridge(self)
        return not self.has_factor

    cdef int begin_sweep(self, double momentum) except -1 nogil:
        """Sweeps may take as long as a factor would."""
        self.budget = self.sweep_cost * (2 if self.has_factor else 3 + self.members.count // 40)
        return 0

    cdef inline double slope(self, Index place) noexcept nogil:
        return blas.dot(self.hessian + place * self.members.count, self.change, self.members.count)

    cdef int begin_turn(self, Range margins) except -1 nogil:
        cdef Index k
        for k in range(margins.first, margins.stop):
            self.levels[k] += 0 if self.intercepts[k] < 0 else self.slope(self.intercepts[k])
        return 0

    cdef int find_slopes(self, Range batch) except -1 nogil:
        cdef Index place
        if self.n_turns < self.objective.n_margins:  # the other margins have moved too
            for place in range(self.objective.n_margins):
                self.levels[place] = 0 if self.intercepts[place] < 0 else self.gradient[self.intercepts[place]]
            self.begin_turn(Range(0, self.objective.n_margins))
        for place in range(batch.first, batch.stop):
            self.slopes[place] = self.slope(place)
        return 0

    cdef int multiply(self, const double* direction, double* out) except -1 nogil:
        cdef Index place, count = self.members.count
        if not self.is_direct:
            return Quadratic.multiply(self, direction, out)
        for place in range(count):
            out[place] = self.stiffness[place] * direction[place]
        for place in range(count):
            if direction[place] != 0:
                blas.add_scaled(out, direction[place], self.hessian + place * count, count)
        return heed_signals() if count > 100 else 0

    cdef bint update_factor(self, Index n_wanted) noexcept nogil:
        """If few members have changed. `trial` marks those on the face."""
        cdef Index at, place, n_kept = 0, n_held = 0
        cdef Index* held = self.factor.members
        for at in range(self.factor.size):
            if held[at] >= 0:
                n_held, n_kept = n_held + 1, n_kept + (self.trial[held[at]] != 0)
        if n_held + n_wanted - 2 * n_kept > 4 + n_wanted // 25:
            return False
        for at in range(self.factor.size):
            if held[at] >= 0 and self.trial[held[at]]:
                self.trial[held[at]] = 2
            elif held[at] >= 0:
                self.factor.release(at)
        for place in range(self.members.count):
            if self.trial[place] == 1 and not self.factor.admit(place, self.stiffness, self.vector):
                return False
        return True

    cdef int enter(self, Face face) except -1 nogil:
        cdef Index a, b, first = 0, stop, n_wanted = 0, count = self.members.count
        for a in range(count):
            self.trial[a] = face.lower[a] < face.upper[a]
            n_wanted += self.trial[a] != 0
        if self.has_factor and face.bend == NULL and self.update_factor(n_wanted):
            return True
        for a in range(count):
            self.factor.members[first], first = a, first + (self.trial[a] != 0)
        self.objective.progress.spent += factor_cost(n_wanted)
        if face.bend == NULL:
            self.has_factor = self.factor.factor(self.hessian, count, self.stiffness, n_wanted)
            return self.has_factor
        copy(self.bent, self.hessian, count * count)
        first = 0
        while first < count:
            stop = first + self.objective.penalty.block_size(self.members.listed + first, count - first)
            for a in range(first, stop):
                for b in range(first, stop):
                    self.bent[a * count + b] += face.bend[a] * (a == b) - face.radial[a] * face.radial[b]
            first = stop
        return self.factor.factor(self.bent, count, self.stiffness, n_wanted)

    cdef void precondition(self, const double* gradient, double* out) noexcept nogil:
        cdef Index at
        cdef const Index* held = self.factor.members
        for at in range(self.factor.size):
            self.vector[at] = gradient[held[at]] if held[at] >= 0 else 0
        self.factor.solve_vector(self.vector)
        clear(out, self.members.count)
        for at in range(self.factor.size):
            if held[at] >= 0:
                out[held[at]] = self.vector[at]

    cdef bint release(self, Index place) noexcept nogil:
        cdef Index at
        if self.has_factor and self.is_direct:
            for at in range(self.factor.size):
                if self.factor.members[at] == place:
                    self.factor.release(at)
                    self.objective.progress.spent += square(self.factor.size)  # with the solve that follows
                    return True
        return False
