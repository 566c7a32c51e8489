# The interface between the loop and a way to find steps, with what all of those share: when to renew a model of the
# Hessian, from how many rows, and how far to soften it.
#
# Under a weak penalty most rows lose their curvature. Newton's model then overlooks them, and they cut its steps
# short. Softening gives them the curvature that the barrier of an interior-point method would.

cdef double BADLY_CUT = 0.3  # of a step
cdef double MOST_PROOF_DRIFT = 1  # after more, a dual point by the old curvature is too far from the rows' own
cdef double STALE_DRIFT = 0.2  # after so much, a new model is a different one
cdef double FIRST_SOFTNESS = 0.3, MOST_SOFTNESS = 3000, LEAST_SOFTNESS = 1e-6  # of a row's mean loss
cdef double SOFTNESS_PER_GAP = 10  # a barrier far beyond what is left to gain would only shorten the steps
cdef double ROWS_PER_MEMBER = 8, LEAST_SAMPLE = 1000  # the least that gives a useful one
cdef double LEAST_THINNING = 0.25  # of the rows: a larger sample would save little
cdef double FRESH_PASSES = 2  # a Hessian of this cost is renewed for each step
cdef double SETTLED_GAP = 3e-4  # but after a step this small, the last one serves as well
cdef double SLOW_RATE = 0.6  # of such steps' gains, each over the last
cdef double CHEAP_HESSIAN = 2e4  # one that is always taken whole and in float64

cdef enum:
    REMEMBERED_STEPS = 8
    MOST_DOUBTS = 3  # failed proofs, and exact Hessians whose steps got nowhere


cdef struct Plan:  # of a Hessian
    double n_sampled
    double cost  # with its factor
    bint single


cdef class Direction(LinearSystem):
    """`reuse` and `renew` leave a step in the objective, and return the decrease that it promises."""

    cdef Objective objective
    cdef Plan plan
    cdef Tolerance tolerance  # that the proof will allow
    cdef bint is_direct  # whether the model solves with the design's H
    cdef bint suspects_rounding  # that has taken from the Hessian a direction which products with X would keep
    cdef bint is_newtons  # whether a fresh step is about Newton's
    cdef bint is_proving_directly, has_cheap_steps, may_expand, has_model, is_doubted
    cdef double inflation, flatness, target, softness
    cdef double precision  # the factor on a sample's size; float32 serves only at 1
    cdef double cost, built_at, length  # of the model; the objective then; of the last step
    cdef double estimates[REMEMBERED_STEPS]  # a ring, as is the next
    cdef double spent[REMEMBERED_STEPS]
    cdef double first_spent
    cdef Index n_steps, age, n_cuts, n_doubts

    cdef int attach(self, Objective objective) except -1:
        self.objective, self.is_newtons = objective, True
        return 0

    cdef int resize(self) except -1 nogil:
        self.has_model, self.precision, self.n_cuts = False, 1, 0
        return 0

    cdef int restart(self, double target) except -1 nogil:
        """Begin a fit of the same design, perhaps with another strength of the penalty."""
        self.target, self.first_spent, self.length = target, self.objective.progress.spent, 1
        self.softness, self.is_doubted, self.suspects_rounding, self.n_doubts = 0, False, False, 0
        self.n_steps, self.age, self.n_cuts = 0, 0, min(self.n_cuts, 1)
        return 0

    cdef double reuse(self) except? -1 nogil:
        """By the model that it has; negative if that is spent."""
        return -2

    cdef double renew(self) except? -1 nogil:
        raise NotImplementedError

    cdef int refine(self, double* step, double* gradient, double goal, bint is_first) except -1 nogil:
        """Bring a step so near to Newton's for the design's H that a gap can reach `goal`.

        `gradient` is the loss's at its end, by H, and is kept so. The first call starts from zero.
        """
        raise NotImplementedError

    cdef inline bint proves_directly(self) noexcept nogil:
        if not self.is_direct or self.age == 1 and self.inflation == 1:
            return self.is_direct
        return not (self.objective.design.is_forgetful or self.is_doubted) and self.drift() < MOST_PROOF_DRIFT

    cdef bint is_sincere(self) noexcept nogil:
        """Whether its small estimate may be believed. If not, the next one may."""
        if not self.softness or self.target > 1e-3:
            return True
        self.softness, self.has_model = 0, False
        return False

    cdef bint observe(self, double length) noexcept nogil:
        """Learn how far the last step went. Returns whether there is something else to try, had it failed."""
        cdef bint was_fresh = self.age == 1
        self.length = length
        if was_fresh and self.plan.single and (self.is_doubted or length >= 2 and self.estimate(0) < 1e-4):
            self.precision *= 2  # beside an outlier, float32 loses the other rows' curvature
        if was_fresh and self.inflation > 1 and SLOW_RATE * self.estimate(1) < self.estimate(0) < SETTLED_GAP:
            self.precision *= 2  # the sample misjudges some direction, as each new one of its size would
        if self.suspects_rounding and (length < BADLY_CUT or self.is_direct and self.estimate(0) < self.target):
            self.suspects_rounding = self.has_model = self.n_doubts = 0  # for all else, products are the worse
            return True
        if was_fresh and self.is_direct and self.inflation < 1.01 and not self.softness:
            if self.estimate(0) < (1e-2 if length >= 2 and self.objective.penalty.is_smooth else 1e-4):
                self.n_doubts += self.estimate(0) > max(0.9 * self.estimate(1), self.target)
        self.suspects_rounding = self.n_doubts >= MOST_DOUBTS
        if length >= BADLY_CUT or not was_fresh:
            if length >= 1 and was_fresh:
                self.softness *= 0.3 * (self.softness > LEAST_SOFTNESS)
            return not was_fresh
        if not self.is_newtons:
            return True
        self.n_cuts += 1
        if self.n_steps > 1 and self.inflation > 1:  # the sample may have missed rows that matter
            self.precision *= 4
        elif self.n_cuts > 1 and self.estimate(0) > min(100 * self.target, 1e-3):
            self.softness = max(5 * self.softness, min(SOFTNESS_PER_GAP * self.estimate(0), FIRST_SOFTNESS))
            self.softness = min(self.softness, MOST_SOFTNESS)
        return self.softness < MOST_SOFTNESS

    cdef void distrust(self) noexcept nogil:
        """Learn that a small estimate was not confirmed."""
        if self.is_doubted:
            self.precision, self.has_model = 16 * self.precision, False
        self.is_doubted, self.n_doubts = True, self.n_doubts + 1

    cdef int linearise(self) except -1 nogil:
        cdef double softness = self.softness * self.objective.loss / self.objective.design.total_weight
        if softness:
            self.objective.count_pass()
        self.inflation = 1
        return self.objective.design.linearise(self.objective.coef, softness)

    cdef int make_plan(self, Extent extent, double care) except -1 nogil:
        """All rows in float64 where that costs little, and else a sample of them."""
        cdef double exact = self.objective.design.hessian_cost(extent, False)
        cdef double rough = self.objective.design.hessian_cost(extent, self.precision == 1)
        cdef double n_passes = self.objective.n_fits * self.objective.design.sample_passes
        cdef double budget = n_passes * self.objective.design.pass_cost
        cdef double total = self.objective.design.n_rows, most = 0.5 * LEAST_THINNING * self.objective.n_fits
        cdef double n_sampled = self.precision * max(
            total * min(budget / rough, most), care * ROWS_PER_MEMBER * extent.count, LEAST_SAMPLE
        )
        if n_sampled > LEAST_THINNING * total:  # then leave out only rows that hardly count
            n_sampled = max(n_sampled, 3 * care * self.precision * total)
        if exact <= max(budget, CHEAP_HESSIAN):
            self.plan = Plan(INFINITY, exact, False)
        elif n_sampled > 40 * total or n_sampled > total and rough < 2 * budget:
            self.plan = Plan(INFINITY, rough, rough < 0.8 * exact)
        else:
            rough *= min(n_sampled / total, 1.0) * self.objective.design.kept_share
            self.plan = Plan(n_sampled, rough + 10 * total, self.precision == 1)
        self.plan.cost += factor_cost(extent.count)
        return 0

    cdef bint is_cheap(self) noexcept nogil:
        """Whether a new Hessian is worth its cost at each step. A new sample would be much the same rows again."""
        if not self.is_direct or self.cost > max(FRESH_PASSES * self.objective.design.pass_cost, CHEAP_HESSIAN):
            return False
        if self.age and self.cost > CHEAP_HESSIAN and self.estimate(0) < min(SETTLED_GAP, 0.1 * self.estimate(1)):
            return False
        return self.inflation < 1.5 or self.age == 0 or self.drift() > STALE_DRIFT

    cdef double note(self, double decrease) noexcept nogil:
        self.estimates[self.n_steps % REMEMBERED_STEPS] = max(decrease / self.objective.value, TINY)
        self.spent[self.n_steps % REMEMBERED_STEPS] = self.objective.progress.spent
        self.n_steps, self.age = self.n_steps + 1, self.age + 1
        return max(decrease, 0.0) if decrease == decrease else INFINITY

    cdef inline double estimate(self, Index back) noexcept nogil:
        return self.estimates[(self.n_steps - 1 - back) % REMEMBERED_STEPS] if back < self.n_steps else 1

    cdef double cost_left(self, double estimate, Index n_steps) noexcept nogil:
        """Of the steps from a new estimate to the target, at the pace of the last so many."""
        cdef double fall = log(self.estimate(n_steps - 1) / estimate)
        cdef double spent = self.objective.progress.spent - self.spent[(self.n_steps - n_steps) % REMEMBERED_STEPS]
        if estimate <= self.target:
            return 0
        return spent * log(estimate / self.target) / fall if fall > 0 else INFINITY

    cdef inline double drift(self) noexcept nogil:
        cdef double drift = self.objective.design.drift()
        return drift if drift >= 0 else 2 * sqrt(fabs(self.built_at / self.objective.value - 1))
