# Proximal Newton's step (Lee, Sun and Saunders, 2014), among the coefficients that are in use or most want to be.

cdef double NEARLY = 0.95  # of the term: a coefficient that it would release often leaves zero once the others move
cdef double KEPT_GAP = 3e-3, KEPT_RATE = 0.05  # an old Hessian serves within this gap, while it falls at this rate
cdef double EXACT_GAP = 1e-4  # within this one, a held subproblem is solved exactly
cdef double EASY_PASSES = 6  # that a subproblem takes at least without a Hessian in memory
cdef double TRANSPOSING_PASSES = 10  # that the first sweep of a design must spend on its columns
cdef double MOST_SWEPT_PASSES = 400  # in one subproblem
cdef double DEAR_FACTOR = 1e7  # from this cost on, it counts how many a held step takes
cdef double CREEPING_GAP = 1e-5  # sweeps that spend all those for less than this need steps on the face

cdef enum:
    LEAST_NEWCOMERS = 20  # coefficients that may leave zero in one step


cdef inline void scale_rows(double* values, const double* factors, Index n_rows, Index width) noexcept nogil:
    cdef Index j, k
    for j in range(n_rows):
        for k in range(width):
            values[j * width + k] *= factors[j]


cdef int rank_waiting(Objective objective, double share, double* out) except -1 nogil:
    """For each coefficient, how much it wants to leave zero under a share of the term. A group's are all the same."""
    cdef Index j, at, n_margins = objective.n_margins, width = objective.design.n_columns + 1
    cdef const Index* groups = objective.penalty.groups
    cdef double* most = objective.penalty.sums
    cdef const double* units = objective.column_units()
    objective.penalty.violations(objective.coef, objective.gradient, share, out)
    if n_margins == 1:  # a constant, for the compiler to take the usual case in vectors
        scale_rows(out, units, width, 1)
    else:
        scale_rows(out, units, width, n_margins)
    if groups != NULL:
        for j in range(objective.penalty.n_groups):
            most[j] = -INFINITY
        for j in range(width):
            most[groups[j]] = max(most[groups[j]], out[j * n_margins])
        for j in range(width):
            for at in range(j * n_margins, (j + 1) * n_margins):
                out[at] = most[groups[j]]
    for at in range(objective.size - n_margins * (not objective.penalty.fit_intercept), objective.size):
        out[at] = -INFINITY
    return 0


@cython.final
cdef class Proximal(Direction):
    """Each step takes the `held` quadratic or the `swept` one, whichever is likely to cost less. One may be None."""

    cdef Subproblem subproblem
    cdef HeldQuadratic held
    cdef Quadratic swept
    cdef void* model
    cdef Member* members
    cdef double* ranks
    cdef double swept_cost  # of its last step
    cdef double n_factors  # that the last held step was worth
    cdef Index n_members
    cdef Index n_whole_steps  # in a row
    cdef bint is_complete  # whether every coefficient that wants to move is a member

    def __init__(self, HeldQuadratic held, Quadratic swept):
        self.held, self.swept, self.n_factors = held, swept, 1

    cdef int attach(self, Objective objective) except -1:
        self.subproblem = Subproblem(objective, self.swept is not None and self.swept.has_sweeps)
        if self.held is not None:
            self.held.objective = objective
        if self.swept is not None:
            self.swept.objective = objective
        return Direction.attach(self, objective)

    cdef int resize(self) except -1 nogil:
        self.arena.rewind()
        self.members = <Member*>self.arena.take(self.objective.size, sizeof(Member))
        self.ranks = self.arena.doubles(self.objective.size)
        if self.swept is not None:
            self.swept.is_transposed = False
        return Direction.resize(self)

    cdef int restart(self, double target) except -1 nogil:
        if self.has_model:
            (<Quadratic>self.model).take_ridge()
        return Direction.restart(self, target)

    cdef void choose(self, double least, bint is_mixed) noexcept nogil:
        """The members are those of at least this rank. Mixing parts the neighbouring columns, which are often alike."""
        cdef Index a, b, j, k, first, step = 61 if is_mixed else 1
        cdef Index n_margins = self.objective.n_margins, width = self.objective.design.n_columns + 1
        cdef bint is_grouped = self.objective.penalty.groups != NULL
        cdef Index n_outer = width if is_grouped else n_margins
        self.n_members = 0
        for a in range(n_outer):
            first = j = 0
            for b in range(width * n_margins // n_outer):
                if is_grouped:
                    j, k = self.objective.penalty.order[a], b
                else:
                    j, k = b and j + step, a
                    if j >= width:
                        j = first = first + 1
                if self.ranks[j * n_margins + k] >= least:
                    self.members[self.n_members], self.n_members = Member(<int>j, <int>k), self.n_members + 1

    cdef bint has_newcomers(self) noexcept nogil:
        """Whether a coefficient that is no member has left zero, or wants to."""
        cdef Index at, n_held = self.objective.n_margins * (not self.objective.penalty.fit_intercept)
        cdef Index last = self.objective.size - n_held
        self.objective.penalty.violations(self.objective.coef, self.objective.gradient, 1, self.ranks)
        for at in range(self.n_members):
            self.ranks[index_of(self.members[at], self.objective.n_margins)] = 0
        for at in range(last):
            if self.ranks[at] > 0:
                return True
        return False

    cdef double solve(self) except? -1 nogil:
        cdef double share = clipped(sqrt(self.estimate(0)), 0.03, 0.1)
        cdef double enough = 0.1 * self.target * self.objective.value
        if self.is_direct:
            share, enough = 0.01 * (self.estimate(0) > EXACT_GAP), 0
        self.subproblem.begin(<Quadratic>self.model)
        self.subproblem.minimise(share, enough, 0)
        if self.is_direct and share and self.subproblem.decrease <= min(self.target, EXACT_GAP) * self.objective.value:
            self.subproblem.minimise(0, 0, 0)
        self.subproblem.write_step(self.objective.step)
        if self.objective.design.is_coupled:
            self.subproblem.decrease += self.objective.penalty.centre(
                self.objective.coef, self.objective.step, self.objective.spare
            )
        self.objective.identify(self.objective.step)
        self.may_expand = not self.age and (self.is_direct or self.subproblem.decrease > 1e-3 * self.objective.value)
        return self.note(self.subproblem.decrease)

    cdef double reuse(self) except? -1 nogil:
        cdef double n_passes = self.cost / self.objective.design.pass_cost
        if not (self.has_model and self.is_direct) or self.is_cheap():
            return -2
        if self.n_steps and (self.is_doubted or self.length < 0.5 or self.estimate(0) > KEPT_GAP):
            return -2
        if self.age > 1 and self.estimate(0) > KEPT_RATE ** (3 / max(n_passes, 3.0)) * self.estimate(1):
            self.precision *= 1 if self.built_at > (1 + 1e-4) * self.objective.value else 2
            return -2
        if self.has_newcomers():
            return -2
        self.is_complete = True
        return self.solve()

    cdef int costs_little(self, Index count) except -1 nogil:
        """Whether a Hessian of so many members does beside a pass, as where passes read a stream."""
        cdef Extent extent = Extent(
            count, min(count, self.objective.design.n_columns + 1), self.objective.n_margins, -1
        )
        cdef double cost = self.objective.design.hessian_cost(extent, False) + factor_cost(count)
        return cost < 0.2 * self.objective.design.pass_cost

    cdef double least_rank(self, Index count) except? -1 nogil:
        """Of so many, ranked anew by the whole term: else small columns that nearly enter could bar one that must."""
        rank_waiting(self.objective, 1, self.ranks)
        return nth_of_many(self.ranks, self.objective.size, count, self.objective.spare)

    cdef double renew(self) except? -1 nogil:
        cdef Index at, n_used = 0, n_waiting = 0, n_new
        cdef double decrease, spent, swept_cost = max(self.swept_cost, EASY_PASSES * self.objective.design.pass_cost)
        cdef Plan plan = Plan(INFINITY, INFINITY, False)
        if self.swept is not None and self.swept.has_sweeps and not self.swept.is_transposed:
            swept_cost += TRANSPOSING_PASSES * self.objective.design.pass_cost
        rank_waiting(self.objective, NEARLY * self.objective.outlook, self.ranks)
        for at in range(self.objective.size):
            n_used += self.ranks[at] == INFINITY
            n_waiting += 0 < self.ranks[at] < INFINITY
        n_new = max(n_used, <Index>(LEAST_NEWCOMERS * self.objective.n_fits))
        while n_new < n_waiting and self.costs_little(n_used + 2 * n_new):
            n_new *= 2
        self.is_complete = n_waiting <= n_new
        self.choose(TINY if self.is_complete else self.least_rank(n_used + n_new), False)
        if self.held is not None:
            self.make_plan(
                self.objective.extent_of(Members(self.members, self.n_members)), 1 + 3 * (self.estimate(0) < 1e-2)
            )
            plan = self.plan
        if self.softness or self.estimate(0) < 1e-3 and self.target < 1e-6:  # sweeps will only get slower
            swept_cost *= 1.5 if self.is_doubted else 4
        swept_cost *= 2.0 ** clipped(self.n_doubts - MOST_DOUBTS, 0, 5)  # and may never give a proof
        if self.objective.penalty.groups == NULL or 3 * factor_cost(self.n_members) < swept_cost:  # groups bend a face
            swept_cost *= self.objective.n_fits
        self.is_direct = self.swept is None or plan.cost + self.n_factors * factor_cost(self.n_members) <= swept_cost
        self.has_cheap_steps = self.is_direct
        self.linearise()
        spent = self.objective.progress.spent
        if self.is_direct:
            self.model, self.inflation = <void*>self.held, self.objective.design.thin(plan.n_sampled, ALL_MARGINS)
            self.held.is_direct = not self.suspects_rounding
        else:
            self.model, self.is_complete = <void*>self.swept, True
            if self.objective.outlook < 1 or n_waiting > n_new:
                rank_waiting(self.objective, NEARLY, self.ranks)
            self.choose(TINY, True)
            self.swept.budget = min(
                plan.cost + factor_cost(self.n_members), MOST_SWEPT_PASSES * self.objective.design.pass_cost
            )
            self.swept.budget *= self.swept.has_sweeps
        self.n_whole_steps = (self.n_whole_steps + 1) * (self.length >= 1 and self.n_steps > 0)
        (<Quadratic>self.model).trust = 4.0 ** clipped(self.n_whole_steps - 3, 0, 30)
        (<Quadratic>self.model).build(Members(self.members, self.n_members), plan)
        self.objective.progress.name((<Quadratic>self.model).name)
        self.has_model, self.age, self.flatness = True, 0, 0.3
        self.cost, self.built_at = plan.cost, self.objective.value
        decrease = self.solve()
        if self.is_direct and factor_cost(self.n_members) > DEAR_FACTOR:
            self.n_factors = max((self.objective.progress.spent - spent - plan.cost) / factor_cost(self.n_members), 1.0)
        if not self.is_direct:
            spent = self.objective.progress.spent - spent
            if spent > MOST_SWEPT_PASSES * self.objective.design.pass_cost and self.estimate(0) < CREEPING_GAP:
                self.swept.has_faces = True
            self.swept_cost = self.swept_cost + spent if self.is_doubted else max(spent, 0.5 * self.swept_cost)
            # One dear held step must not bar all others, least of all if they are the only way to a proof.
            self.n_factors -= max(spent / factor_cost(self.n_members), 0.5 * self.n_factors * self.is_doubted)
            self.n_factors = max(self.n_factors, 1.0)
        if decrease < INFINITY or self.softness >= MOST_SOFTNESS:
            return decrease
        self.softness, self.precision = max(10 * self.softness, FIRST_SOFTNESS), 2 * self.precision
        return self.renew()  # a coefficient has lost all its curvature

    cdef bint is_sincere(self) noexcept nogil:
        return Direction.is_sincere(self) and (self.is_complete or not self.has_newcomers())

    cdef int refine(self, double* step, double* gradient, double goal, bint is_first) except -1 nogil:
        cdef double spent = self.objective.progress.spent
        self.improve(step, gradient, goal, is_first)
        self.swept_cost += 0 if self.is_direct else self.objective.progress.spent - spent
        return 0

    cdef int improve(self, double* step, double* gradient, double goal, bint is_first) except -1 nogil:
        cdef Index place, at
        cdef const double* ridge = (<Quadratic>self.model).ridge
        cdef bint has_faces = (<Quadratic>self.model).has_faces
        if not (is_first or has_faces):
            return self.subproblem.repair(step, gradient, goal)
        if not is_first:
            for place in range(self.n_members):
                at = index_of(self.members[place], self.objective.n_margins)
                if self.subproblem.x[place] != 0:  # the proof may have corrected the free coefficients
                    self.subproblem.x[place] = self.subproblem.x[place] + (step[at] - self.subproblem.moved[place])
                self.subproblem.moved[place] = step[at]
                self.subproblem.gradient[place] = gradient[at] + ridge[place] * self.subproblem.x[place]
        self.subproblem.tolerance = self.tolerance
        if not has_faces:
            self.subproblem.minimise(0, 0.3 * goal, goal / (2 + 2 * self.is_doubted + 2 * (self.precision > 4)))
        elif not (is_first and self.is_direct):
            self.subproblem.minimise(0, 0, goal)
        self.subproblem.write_step(step)
        self.objective.identify(step)
        copy(self.objective.step, step, self.objective.size)
        for place in range(self.n_members):
            at = index_of(self.members[place], self.objective.n_margins)
            gradient[at] = self.subproblem.gradient[place] - ridge[place] * self.subproblem.x[place]
        if has_faces:
            return 0
        self.subproblem.goal = goal
        if self.subproblem.excess(self.subproblem.x, self.subproblem.gradient) > 1:
            self.subproblem.repair(step, gradient, goal)
        return 0
