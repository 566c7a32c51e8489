# Lower bounds on the objective, by duality.
#
# Any probabilities q for the rows give a linear function under the loss, with the gradient X.T (w (q - y)). Its least
# sum with the penalty is a lower bound. The q used here are the current ones, moved linearly by a step as the design's
# H has it. If the step is Newton's for that same H, however stale or sampled, the gradient is just what the penalty
# needs, and the gap is about the decrease that the step promises.

cdef double TAIL_DROP = 0.5  # a step that takes this share of a probability is on an exponential tail
cdef double FREE_PASSES = 100, FREE_COST = 6e8  # what the free columns' Hessian may cost, in passes or else in all
# A ridge's gap has each slope squared, which for a column such as a timestamp no iterative solve makes small enough. So
# such a stiff column is corrected exactly, as the free ones are.
cdef double LEAST_STIFFNESS = 1e6, STIFFNESS_RATIO = 100  # squares over the ridge; and over that of the columns left

cdef enum:
    MOST_STIFF = 160  # coefficients
    MOST_REFINEMENTS = 8


@cython.final
cdef class Proof:
    """After `certify`: the `gap`, its `step`, and whether it is a proof or leaves out the free coefficients."""

    cdef Objective objective
    cdef Arena arena
    cdef Factor free
    cdef double* step
    cdef double* gradient
    cdef double* errors
    cdef double* allowed  # `errors`, but infinite for the stiff columns
    cdef double gap, largest_drop
    cdef Index n_stiff  # negative until that is known
    cdef bint is_proof, is_strict

    def __cinit__(self, Objective objective):
        self.objective, self.arena = objective, Arena.__new__(Arena)

    cdef int resize(self) except -1 nogil:
        self.arena.rewind()
        self.step, self.is_strict = self.arena.doubles(4 * self.objective.size), False
        self.allowed, self.n_stiff = self.step + 3 * self.objective.size, -1
        self.gradient, self.errors = self.step + self.objective.size, self.step + 2 * self.objective.size
        return 0

    cdef void find_stiff(self) noexcept nogil:
        cdef Index j, at, count = 0, n_margins = self.objective.n_margins, most = min(MOST_STIFF // n_margins, 16)
        cdef double least = LEAST_STIFFNESS
        cdef double* stiffness = self.gradient
        self.n_stiff = 0
        if self.objective.penalty.is_smooth:
            for j in range(self.objective.design.n_columns):
                stiffness[j] = self.objective.design.moments[j].squares
                if self.objective.penalty.has_free_intercept:
                    stiffness[j] = self.objective.design.spread(j)
                stiffness[j] /= self.objective.penalty.ridge[j] or INFINITY
                self.step[count], count = stiffness[j], count + (stiffness[j] > LEAST_STIFFNESS)
        if not count:
            return
        if count > most:
            least = STIFFNESS_RATIO * nth_largest(self.step, count, most + 1)
        clear(self.allowed, self.objective.size)
        for j in range(self.objective.design.n_columns):
            if stiffness[j] > least:
                self.n_stiff += 1
                for at in range(j * n_margins, (j + 1) * n_margins):
                    self.allowed[at] = INFINITY

    cdef Tolerance leniently(self, Tolerance tolerance) noexcept nogil:
        """Leave out what `correct_free` will put right."""
        cdef Index at
        if self.n_stiff <= 0:
            return Tolerance(tolerance.each, tolerance.of_intercepts, True)
        if tolerance.each != NULL:
            for at in range(self.objective.size):
                self.allowed[at] = tolerance.each[at] if self.allowed[at] < INFINITY else INFINITY
        return Tolerance(self.allowed, 0, True)

    cdef double forecast(self) noexcept nogil:
        """About the gap that no step but the intercepts' would give."""
        cdef Index j, k, n_margins = self.objective.n_margins, last = self.objective.size - n_margins
        cdef const double* gradient = self.objective.gradient
        cdef double mean, share = self.objective.penalty.has_free_intercept / self.objective.design.total_weight
        if self.objective.penalty.n_free_columns:
            return INFINITY
        if self.n_stiff < 0:
            self.find_stiff()
        for j in range(self.objective.design.n_columns + 1):
            mean = share * self.objective.design.moments[j].sum
            for k in range(n_margins):
                self.gradient[j * n_margins + k] = gradient[j * n_margins + k] - mean * gradient[last + k]
        return self.gap_of(self.leniently(self.objective.least_tolerance(True)), 0)

    cdef inline double gap_of(self, Tolerance tolerance, double divergence) noexcept nogil:
        return self.objective.penalty.gap(
            self.objective.coef, self.gradient, tolerance, self.objective.loss, divergence
        )

    cdef int measure_errors(self) except -1 nogil:
        """The gradient's rounding error takes a pass, and matters only under a weak penalty."""
        cdef Index at
        cdef double ridge
        self.objective.count_pass()
        self.objective.design.magnitudes(self.objective.coef, self.errors)
        self.objective.noise = 0
        for at in range(self.objective.size):
            self.errors[at] *= self.objective.design.roughness
            self.objective.noise += MARGIN_ERROR * self.errors[at] * fabs(self.objective.coef[at])
            ridge = self.objective.penalty.ridge[at // self.objective.n_margins]
            self.errors[at] *= RIDGE_GRADIENT_ERROR if ridge else GRADIENT_ERROR
        return 0

    cdef int make_free(self) except -1 with gil:
        self.free = Factor()
        return 0

    cdef int factor_free(self) except -1 nogil:
        """The exact Hessian of the free coefficients that no bound holds. Returns False if it costs too much."""
        cdef Index j, k, at, count = 0, n_margins = self.objective.n_margins
        cdef Index n_rows = self.objective.penalty.n_free_columns + max(self.n_stiff, 0) + 1
        cdef double x, cost = self.objective.design.hessian_cost(
            Extent(n_rows * n_margins, n_rows, n_margins, -1), False
        )
        cost += factor_cost(n_rows * n_margins)
        if self.objective.penalty.n_free_columns and cost > max(
            FREE_PASSES * self.objective.design.pass_cost, FREE_COST
        ):
            return False
        if self.free is None:
            self.make_free()
        cdef Member* members = self.free.reserve(n_rows * n_margins, 0)
        cdef Index first = 0 if n_rows > 1 else self.objective.design.n_columns
        for k in range(n_margins):
            for j in range(first, self.objective.design.n_columns + 1):
                at = j * n_margins + k
                x = self.objective.coef[at] + self.step[at]
                if self.n_stiff > 0 and self.allowed[at] == INFINITY or self.objective.penalty.is_free(j) and (
                    self.objective.penalty.lower == NULL
                    or self.objective.penalty.lower[at] < x < self.objective.penalty.upper[at]
                ):
                    members[count], count = Member(<int>j, <int>k), count + 1
        self.free.members.count = count
        self.objective.progress.n_hessians += n_rows > 1
        self.free.compute(self.objective.design, False)
        return self.free.decompose(self.objective.penalty)

    cdef int correct_free(self) except -1 nogil:
        clear(self.objective.spare, self.objective.size)
        cdef double* slopes = self.gradient
        if self.n_stiff > 0:
            slopes = self.objective.start
            copy(slopes, self.objective.coef, self.objective.size)
            self.objective.vectors.update(slopes, 1, 1, self.step)
            self.objective.add_ridge(self.gradient, slopes, slopes)
        self.free.solve(slopes, self.objective.spare, self.objective.n_margins)
        self.objective.identify(self.objective.spare)
        return self.objective.vectors.update(self.step, 1, -1, self.objective.spare)

    cdef int certify(self, Direction direction, double goal, bint takes_step) except -1 nogil:
        cdef Tolerance tolerance = self.objective.least_tolerance(False)
        cdef DualMove move
        cdef Index attempt
        cdef double lenient, before = INFINITY
        cdef bint has_free = False, is_direct = takes_step and direction.is_proving_directly
        if self.n_stiff < 0 and not is_direct:
            self.find_stiff()
        if self.is_strict or self.objective.penalty.n_free_columns or self.n_stiff > 0 and not is_direct:
            self.measure_errors()
            tolerance.each = self.errors
        self.is_proof, direction.tolerance = True, self.leniently(tolerance)
        copy(self.gradient, self.objective.gradient, self.objective.size)
        clear(self.step, self.objective.size)
        if takes_step:
            direction.refine(self.step, self.gradient, goal, True)
        else:
            self.objective.design.linearise(self.objective.coef, 0)
        if not (is_direct or self.objective.penalty.n_free_columns) and (
            self.objective.penalty.has_free_intercept or self.n_stiff
        ):
            if has_free := self.factor_free():
                self.correct_free()
        for attempt in range(MOST_REFINEMENTS):
            self.objective.count_pass()
            self.objective.design.move_dual(self.step, self.gradient, &move)
            self.objective.vectors.update(self.gradient, 1, 1, self.objective.gradient)
            self.gap, self.largest_drop = self.gap_of(tolerance, move.divergence), move.largest_drop
            if self.gap <= goal or not move.divergence < goal:
                break
            lenient = self.gap_of(direction.tolerance, move.divergence)
            if lenient <= goal and not (is_direct and attempt < 2):
                if not (has_free := has_free or self.factor_free()):
                    self.gap, self.is_proof = lenient, False
                    break
                self.correct_free()
            elif takes_step and (lenient <= goal or lenient < 0.7 * before or attempt < 2):
                direction.refine(self.step, self.gradient, goal, False)
            else:
                break
            before = lenient
        self.is_strict |= not self.gap <= goal and move.divergence < goal
        return 0
