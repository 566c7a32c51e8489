# The subproblem of proximal Newton with the Hessian in memory: a quadratic plus an elastic net with bounds.
#
# Coordinate descent finds which coefficients are zero or at a bound, but converges slowly among correlated columns. So
# it alternates with Newton steps on the others, the face, as in an active-set method (Nocedal and Wright, chapter 16).

cdef double LEAST_CROSSING = 0.3  # of a step

cdef enum:
    MOST_ROUNDS = 50
    MOST_PROJECTIONS = 3


cdef class Quadratic(Job):
    """`gradient` is that of the quadratic at `x`, and the quadratic includes the L2 term."""

    cdef Arena arena
    cdef Cholesky factor
    cdef object held
    cdef const double* hessian
    cdef Terms* terms
    cdef double* x
    cdef double* gradient
    cdef double* ridge
    cdef double* slope  # by place in the factor, as is the next
    cdef double* step
    cdef double* change  # by coordinate, as are the next two
    cdef double* product
    cdef unsigned char* on_face
    cdef Index size, n_entered, n_left
    cdef bint has_factor

    def __cinit__(self, Index capacity):
        cdef Index room = capacity + min(capacity, 16 + capacity // 8) + 1
        self.arena, self.factor = Arena(), Cholesky(room)
        self.slope = self.arena.zeros(2 * room + 4 * capacity)
        self.step, self.change = self.slope + room, self.slope + 2 * room
        self.product, self.ridge = self.change + capacity, self.change + 2 * capacity
        self.on_face, self.n_threads = <unsigned char*>(self.change + 3 * capacity), self.factor.n_threads

    cdef double sweep(self, double least_gain) noexcept nogil:
        """Also counts the coordinates that leave the face, and those that enter it with a gain over `least_gain`."""
        cdef double total = 0, gain, best, curvature
        cdef Index j
        self.n_entered = self.n_left = 0
        for j in range(self.size):
            curvature, gain = max(self.hessian[j * (self.size + 1)] + self.ridge[j], TINY) * (1 + DAMPING), 0
            best = coordinate_move(self.x[j], self.gradient[j], curvature, self.terms[j], &gain)
            if best != self.x[j]:
                self.n_entered += gain > least_gain and not is_inside(self.x[j], self.terms[j])
                self.n_left += not is_inside(best, self.terms[j])
                add_scaled(self.gradient, best - self.x[j], self.hessian + j * self.size, self.size)
                self.gradient[j] += (best - self.x[j]) * self.ridge[j]
                self.x[j], total = best, total + gain
        return total

    cdef void mark_face(self) noexcept nogil:
        cdef Index j
        for j in range(self.size):
            self.on_face[j] = is_inside(self.x[j], self.terms[j])

    cdef int factor_face(self) except -1 nogil:
        """Make the factor that of the coordinates `on_face`, by updates if few have changed. False if it overflows."""
        cdef Index at, j, n_members = 0, n_kept = 0
        cdef Index* members = self.factor.members
        for j in range(self.size):
            n_members, self.product[j] = n_members + self.on_face[j], 0
        for at in range(self.factor.size if self.has_factor else 0):
            if members[at] >= 0:
                n_kept, self.product[members[at]] = n_kept + self.on_face[members[at]], 1
        if self.has_factor and vector_sum(self.product, self.size) + n_members - 2 * n_kept <= 4 + n_members // 40:
            for at in range(self.factor.size):
                if members[at] >= 0 and not self.on_face[members[at]]:
                    self.factor.release(at)
            for j in range(self.size):
                if self.on_face[j] and not self.product[j] and self.has_factor:
                    self.has_factor = self.factor.admit(j, self.ridge, self.step)
            if self.has_factor:
                return True
        at = 0
        for j in range(self.size):
            members[at], at = j, at + self.on_face[j]
        self.has_factor = self.factor.factor(self.hessian, self.size, self.ridge, n_members)
        return self.has_factor

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index j, first = share(self.size, part, self.n_parts), stop = share(self.size, part + 1, self.n_parts)
        for j in range(first, stop):
            self.product[j] = dot(self.hessian + j * self.size, self.change, self.size) + self.ridge[j] * self.change[j]

    cdef double gain_of_change(self) except? -1 nogil:
        """What `change`, within the face, would gain. Leaves its `product`."""
        cdef double gain = 0
        cdef Index j
        self.launch(count_parts(self.size, 2.0 * self.size * self.size))
        for j in range(self.size):
            gain -= self.change[j] * (
                self.gradient[j] + smooth_piece(self.x[j], self.terms[j]).l1 + 0.5 * self.product[j]
            )
        return gain

    cdef void apply_change(self) noexcept nogil:
        cdef Index j
        cdef Terms piece
        for j in range(self.size):
            if self.change[j] != 0:
                piece = smooth_piece(self.x[j], self.terms[j])
                if self.change[j] == piece.lower - self.x[j]:
                    self.x[j] = piece.lower
                elif self.change[j] == piece.upper - self.x[j]:
                    self.x[j] = piece.upper
                else:
                    self.x[j] = clipped(self.x[j] + self.change[j], piece.lower, piece.upper)
        add_scaled(self.gradient, 1, self.product, self.size)

    cdef double find_step(self, Index* blocking) noexcept nogil:
        """Newton's step from x + change. Returns the share of it that stays on the face, and the place that leaves."""
        cdef double room = 1, own
        cdef Index at, j
        cdef Terms piece
        for at in range(self.factor.size):
            self.step[at] = -self.slope[at]
        self.factor.solve_vector(self.step)
        for at in range(self.factor.size):
            if self.step[at] != 0:
                j = self.factor.members[at]
                piece = smooth_piece(self.x[j], self.terms[j])
                own = ((piece.upper if self.step[at] > 0 else piece.lower) - self.x[j] - self.change[j]) / self.step[at]
                if own < room:
                    room, blocking[0] = own, at
        return room

    cdef void advance(self, double length) noexcept nogil:
        """change += length * step, projected on the face."""
        cdef Index at, j
        cdef Terms piece
        for at in range(self.factor.size):
            if self.step[at] != 0:
                j = self.factor.members[at]
                piece = smooth_piece(self.x[j], self.terms[j])
                self.change[j] = clipped(
                    self.change[j] + length * self.step[at], piece.lower - self.x[j], piece.upper - self.x[j]
                )

    cdef double length_across_zero(self, double promise) noexcept nogil:
        """The best length of the step if coordinates may change sign, up to the first bound."""
        cdef double low = 0, high = 1, length, slope, x
        cdef Index at, j, _round
        for _round in range(12):
            length = high if _round == 0 else 0.5 * (low + high)
            slope = -2 * promise * (1 - length)
            for at in range(self.factor.size):
                if self.step[at] != 0:
                    j = self.factor.members[at]
                    x = self.x[j] + length * self.step[at]
                    slope += 2 * self.terms[j].l1 * fabs(self.step[at]) * (x * self.x[j] < 0)
                    slope += 0 if self.terms[j].lower <= x <= self.terms[j].upper else INFINITY
            low, high = (length, high) if slope <= 0 else (low, length)
            if high < LEAST_CROSSING:
                break
        return low

    cdef double cross(self, double length) except? -1 nogil:
        """Take so much of the step, and return the gain."""
        cdef Index at, j
        cdef double gain = 0
        for at in range(self.factor.size):
            if self.step[at] != 0:
                self.change[self.factor.members[at]] = length * self.step[at]
        self.gain_of_change()
        for j in range(self.size):
            gain -= self.change[j] * (self.gradient[j] + 0.5 * self.product[j])
            gain -= self.terms[j].l1 * (fabs(self.x[j] + self.change[j]) - fabs(self.x[j]))
        if gain > 0:
            add_scaled(self.x, 1, self.change, self.size)
            add_scaled(self.gradient, 1, self.product, self.size)
        clear(self.change, self.size)
        return gain

    cdef double solve_face(self, bint* is_solved) except? -1 nogil:
        """Returns the gain. `is_solved` tells whether the face that is left has reached its minimum."""
        cdef Index at, j, blocking = 0, _attempt
        cdef double room, promise, gain, length = 1
        self.mark_face()
        if not self.factor_face():
            return NAN
        for at in range(self.factor.size):
            j = self.factor.members[at]
            self.slope[at] = self.gradient[j] + smooth_piece(self.x[j], self.terms[j]).l1 if j >= 0 else 0
        clear(self.change, self.size)
        room = self.find_step(&blocking)
        promise = -0.5 * dot(self.slope, self.step, self.factor.size)
        if room < LEAST_CROSSING and (gain := self.length_across_zero(promise)) >= LEAST_CROSSING:
            if (gain := self.cross(gain)) > 0:  # under a weak penalty, zero is only a slight kink
                is_solved[0] = False
                return gain
        # A projected step can pin many coordinates at once.
        for _attempt in range(MOST_PROJECTIONS):
            if length <= room:
                break
            self.advance(length)
            gain = self.gain_of_change()
            if gain > promise * max(room * (2 - room), 0.25 * length * (2 - length)):
                self.apply_change()
                is_solved[0] = False
                return gain
            clear(self.change, self.size)
            length *= 0.4
        while room < 1:
            self.advance(room)
            j = self.factor.members[blocking]
            self.change[j] = -self.x[j] + (
                smooth_piece(self.x[j], self.terms[j]).upper if self.step[blocking] > 0
                else smooth_piece(self.x[j], self.terms[j]).lower
            )
            for at in range(self.factor.size):
                self.slope[at] *= 1 - room
            self.factor.release(blocking)
            self.heed_signals()
            room = self.find_step(&blocking)
        self.advance(1)
        gain, is_solved[0] = self.gain_of_change(), True
        if gain < 0:  # rounding error, on a singular face
            return 0
        self.apply_change()
        return gain

    cdef double descend(self, double accuracy, double enough) except? -1 nogil:
        """Returns the gain, once what is left seems under `accuracy` times that or under `enough`. Zeros solve it."""
        cdef double total = 0, gain, last, allowed, left
        cdef bint is_solved = False, is_smooth = True
        cdef Index j, count, _round, n_sweeps
        for j in range(self.size):
            is_smooth &= self.terms[j].l1 == 0 and self.terms[j].lower == -INFINITY and self.terms[j].upper == INFINITY
        if is_smooth:
            return self.solve_face(&is_solved)
        for _round in range(MOST_ROUNDS):
            # As long as a factor would take. A large one runs on all threads, while sweeps wait on memory.
            last, n_sweeps = INFINITY, 2 if self.has_factor else 3 + min(self.size // 60, 4 + self.size // 400)
            for count in range(1, n_sweeps + 1):
                gain = self.sweep(1e-22 * total)
                total += gain
                allowed = max(accuracy * total, enough)
                if is_solved and (self.n_entered == 0 or gain <= 0.3 * allowed):
                    return total
                left = gain * max(<double>count, gain / (last - gain)) if gain < last else INFINITY
                if count > 1 and left < allowed:
                    return total
                if self.n_entered + self.n_left == 0 and not left < 30 * allowed:
                    break
                last, is_solved = gain, False
            total += self.solve_face(&is_solved)
            if not fabs(total) < INFINITY:
                break
        return total

    cdef int divide(self, double* vector) except -1 nogil:
        """Multiply by the inverse of the submatrix `on_face`. False if that overflows."""
        cdef Index at
        cdef Index* members = self.factor.members
        if not self.factor_face():
            return False
        for at in range(self.factor.size):
            self.step[at] = vector[members[at]] if members[at] >= 0 else 0
        self.factor.solve_vector(self.step)
        clear(vector, self.size)
        for at in range(self.factor.size):
            if members[at] >= 0:
                vector[members[at]] = self.step[at]
        return True

    cdef void hold(self, const double* hessian, Index size) noexcept nogil:
        self.hessian, self.size, self.has_factor = hessian, size, False

    @staticmethod
    def of(const double[:, ::1] hessian):
        """For the loss's Hessian, which must stay as it is."""
        cdef Quadratic self = Quadratic(hessian.shape[0])
        self.held = hessian
        self.hold(&hessian[0, 0], hessian.shape[0])
        return self

    def minimise(
        self, const double[:, ::1] terms, const double[::1] ridge, double[::1] x, double[::1] gradient, double accuracy,
        double enough,
    ):
        """Move `x` and its `gradient`, and return the gain. `ridge` adds to the Hessian's diagonal."""
        cdef Index j
        cdef double gain
        self.terms, self.x, self.gradient = <Terms*>&terms[0, 0], &x[0], &gradient[0]
        with nogil:
            for j in range(self.size):
                self.has_factor &= self.ridge[j] == ridge[j]
                self.ridge[j] = ridge[j]
            gain = self.descend(accuracy, enough)
        return gain

    def solve(self, const unsigned char[::1] face, const double[::1] vector):
        """The inverse of the face's submatrix, with the last ridge, times a vector."""
        cdef double[::1] out = np.array(vector)
        cdef bint is_finite
        with nogil:
            memcpy(self.on_face, &face[0], self.size)
            is_finite = self.divide(&out[0])
        if not is_finite:
            raise OverflowError
        return out.base
