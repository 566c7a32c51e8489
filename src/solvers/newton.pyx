# The one outer loop: a step, the stopping rule, a line search.
#
# The decrease that a step promises estimates the gap. That can be far too small: the model of the Hessian may be rough,
# and a row with a huge entry can dominate even the true one while its loss vanishes. So a duality gap must confirm it.

cdef double ROUNDING_GAP = 1e-12  # from here down, an estimate that stops falling has met rounding error
cdef double SINGLE_GAP = 2e-8  # and from here, passes in float32 are of no more use
cdef double TAIL_GAP = 1e-3  # a step that promises less, and yet goes further than it aimed, is on an exponential tail
cdef double LEAP = 10  # in root mean square
cdef double VANISHED_LOSS = 1e-6  # times the least weight; anything under log 2 has every row classified rightly
cdef double WITHIN_REACH = 300  # a gradient whose gap is within this factor of the goal may take a few more steps
cdef double LAST_STEP_COST = 3e5  # of a pass: up to here, the step that doubles the correct digits is taken too
cdef double MOST_REMOTENESS = 1e6  # squared mean over variance: the share of a Hessian's digits that may be lost
cdef double TOLERATED_REMOTENESS = 1e8  # rather than begin a fit again
cdef double LEAST_SQUARES = 1e-200, MOST_SQUARES = 1e290  # of a column
FAR_FROM_ZERO, SMALLEST_SQUARES, LARGEST_SQUARES = MOST_REMOTENESS, LEAST_SQUARES, MOST_SQUARES

cdef enum:
    MOST_RETRIES = 3  # steps that follow one that had to be cut, and belong to its iteration
    MOST_WAITS = 6
    MOST_IDLE_PROOFS = 8
    MOST_STUCK_STEPS = 12
    MOST_ROUGH_TRIALS = 8  # a longer search along a small step is chasing float32's rounding error


cdef class Method:
    """Fits of one design, which share their work. Their penalties may differ only in strength."""

    cdef Objective objective
    cdef Arena arena
    cdef double* ray  # under separation, a direction in which the loss falls for ever
    cdef double lower_bound  # proven, for the objective anywhere
    cdef bint has_ray, has_spare_step, is_outer, is_sized

    def __cinit__(self, Design design, *_):
        self.objective, self.arena, self.is_outer = Objective(design), Arena.__new__(Arena), True

    cdef int resize(self) except -1 nogil:
        """Start afresh on whatever the design now holds."""
        self.objective.resize()
        self.arena.rewind()
        self.ray, self.is_sized = self.arena.doubles(self.objective.size), True
        return 0

    cdef int minimise(self, Goal goal) except -1 nogil:
        """From where the objective stands. Returns the `Status`."""
        raise NotImplementedError

    cdef bint is_ordinary(self) noexcept nogil:
        cdef Index j
        cdef double squares
        for j in range(self.objective.design.n_columns):
            squares = self.objective.design.moments[j].squares
            if not squares < MOST_SQUARES or squares < LEAST_SQUARES and self.objective.penalty.is_free(j):
                return False
            if self.objective.penalty.has_free_intercept and squares > TOLERATED_REMOTENESS * (
                self.objective.design.spread(j) + self.objective.penalty.ridge[j]
            ):
                return False
        return True

    cdef int stand_at(self, const double* coef) except -1 nogil:
        copy(self.objective.coef, coef, self.objective.size)
        self.objective.penalty.confine(self.objective.coef)
        self.objective.identify(self.objective.coef)  # as no step will
        return self.objective.evaluate()

    cdef int fit(self, const double* guess, const double* null, double null_value, bint is_conditioned) except -1 nogil:
        """From the guess, unless the null model is better, as it cannot be if the guess is under `null_value`."""
        cdef double value
        if not self.is_sized:
            self.resize()
        self.stand_at(null if guess == NULL else guess)
        if not is_conditioned and not self.is_ordinary():
            return UNCONDITIONED
        if guess != NULL and not (value := self.objective.value) < null_value:
            self.stand_at(null)
            if value <= self.objective.value:
                self.stand_at(guess)
        return self.minimise(self.objective.progress.goal) if self.objective.value < INFINITY else OVERFLOWED

    def solve(
        self, Penalty penalty, Progress progress, guess, null, double null_value, bint is_conditioned,
        double lower_bound=-INFINITY, ray=None,
    ):
        """Returns the status, coefficients, loss, objective and lower bound, and any ray. The last two may be known."""
        cdef const double* guessed = doubles_of(guess)
        cdef const double* plain = doubles_of(null)
        cdef Index width = self.objective.design.n_columns + 1, n_margins = self.objective.design.n_margins
        cdef int status
        if not self.is_sized:
            self.resize()
        self.take(penalty, progress)
        self.lower_bound, self.has_ray, self.has_spare_step = lower_bound, ray is not None, False
        if self.has_ray:
            copy(self.ray, doubles_of(ray), self.objective.size)
        with nogil:
            status = self.fit(guessed, plain, null_value, is_conditioned)
        return (
            STATUSES[status], new_array(width, n_margins, self.objective.coef), self.objective.loss,
            self.objective.value, self.lower_bound, new_array(width, n_margins, self.ray) if self.has_ray else None,
        )

    def expect(self, double n_fits, double outlook=1):
        """A model of the Hessian that will serve so many fits may cost more."""
        self.objective.n_fits, self.objective.outlook = n_fits, outlook

    def start_afresh(self):
        """Once the design holds other columns."""
        self.is_sized = False

    def spare_step(self):
        """The step that the last fit found too small to be worth a pass, if there was one."""
        width = self.objective.design.n_columns + 1
        return new_array(width, self.objective.n_margins, self.objective.step) if self.has_spare_step else None

    cdef int take(self, Penalty penalty, Progress progress) except -1:
        self.objective.penalty, self.objective.progress = penalty, progress
        return 0


cdef class Newton(Method):
    cdef Direction direction
    cdef Proof proof
    cdef Goal goal
    cdef public bint may_separate, may_expand, takes_last_step
    cdef bint is_free  # whether it may, and has columns that could
    cdef double estimates[4]  # the latest first
    cdef double best_value, best_gap, n_idle  # of the failed proofs
    cdef Index n_waits, n_failures

    def __init__(self, Design design, Direction direction):
        self.direction, self.proof = direction, Proof(self.objective)
        self.may_separate = self.may_expand = True
        direction.attach(self.objective)

    cdef int resize(self) except -1 nogil:
        Method.resize(self)
        self.proof.resize()
        return self.direction.resize()

    cdef int minimise(self, Goal goal) except -1 nogil:
        cdef int status = RUNNING
        cdef Index at, n_iter = self.objective.progress.n_iter * self.is_outer, n_retries = 0, n_stuck = 0
        cdef Index first_step = self.objective.progress.n_steps
        cdef double decrease, before, length
        self.goal, self.best_value, self.best_gap, self.n_idle = goal, INFINITY, INFINITY, 0
        self.n_waits = self.n_failures = 0
        self.is_free = self.may_separate and self.objective.penalty.n_free_columns > 0
        self.objective.least_loss = VANISHED_LOSS * self.objective.design.least_weight * self.is_free
        for at in range(4):
            self.estimates[at] = INFINITY
        self.direction.restart(goal.target)
        while not (status := self.check_point()):
            decrease = self.direction.reuse()
            if decrease < 0:
                if not n_retries:
                    if n_iter == goal.max_iter:
                        return OUT_OF_ITERATIONS
                    n_iter += 1
                    self.objective.progress.n_iter += self.is_outer
                decrease = self.direction.renew()
            if not decrease < INFINITY:
                return OVERFLOWED
            status = self.check_step(decrease / self.objective.value)
            if status == CONVERGED and self.objective.progress.leaps and self.objective.penalty.is_smooth:
                self.objective.vectors.update(self.objective.coef, 1, 1, self.objective.step)
                break
            if status and not (self.takes_last_step or self.objective.design.pass_cost < LAST_STEP_COST):
                self.has_spare_step = True
                break
            before = self.objective.value
            length = self.objective.search(
                self.may_expand and self.direction.may_expand and not status, self.direction.flatness,
                self.proof.gradient,
            )
            self.show_step()
            n_retries = (n_retries + 1) % (MOST_RETRIES + 1) if length < 0.5 and n_iter > 1 else 0
            n_stuck = (n_stuck + 1) * (length < 1e-3 and self.objective.value > (1 - ROUNDING_GAP) * before)
            if status := status or self.check_move(length, n_stuck):
                break
        if status == CONVERGED and self.objective.progress.n_steps == first_step:
            self.objective.progress.add_step(self.objective.value, min(self.estimates[0], goal.target))
        return status

    cdef int show_step(self) except -1 nogil:
        self.objective.progress.add_step(self.objective.value, self.estimates[0])
        return 0 if self.objective.progress.watch is None else self.show_coefficients()

    cdef int show_coefficients(self) except -1 with gil:
        self.objective.progress.watch(
            new_array(self.objective.design.n_columns + 1, self.objective.n_margins, self.objective.coef)
        )
        return 0

    cdef int look_for_ray(self, const double* direction) except -1 nogil:
        self.has_ray = find_ray(self.objective, direction, self.ray)
        return self.has_ray

    cdef int check_point(self) except -1 nogil:
        """Whether the fit has ended without a further step."""
        if self.objective.loss <= self.objective.least_loss or self.objective.value < 1e-290:
            if self.look_for_ray(self.objective.coef) or self.objective.value < 1e-290:
                return SEPARATED
            self.objective.least_loss = 1e-3 * self.objective.loss
        if self.lower_bound > (1 + ROUGH_ERROR) * self.objective.value:  # rounding error has made a false proof
            self.lower_bound = -INFINITY
        if self.lower_bound >= (1 - self.goal.proof) * self.objective.value > -INFINITY and not self.objective.is_rough:
            return RUNNING if self.is_free else CONVERGED
        return RUNNING

    cdef int check_step(self, double estimate) except -1 nogil:
        """Whether the fit ends with this step, which may become a better one."""
        cdef double target = max(self.goal.target, TAIL_GAP ** 3 * self.has_ray), forecast = INFINITY
        cdef double goal = self.goal.proof * self.objective.value, rate = min(estimate / self.estimates[0], 1.0)
        cdef bint is_rounding = 0.5 * self.estimates[2] < estimate < ROUNDING_GAP
        memmove(&self.estimates[1], &self.estimates[0], 3 * sizeof(double))
        self.estimates[0] = estimate
        if self.objective.is_rough and self.objective.progress.leaps and goal == INFINITY and target > SINGLE_GAP:
            return CONVERGED if estimate <= target and self.direction.is_sincere() else RUNNING
        if estimate * rate <= target and rate > 0 or estimate <= max(target, SINGLE_GAP):
            self.objective.design.is_rough = False
        if estimate > target and not is_rounding or self.objective.is_rough or not self.direction.is_sincere():
            return RUNNING
        if self.has_ray:
            return QUASI_SEPARATED
        if self.goal.proof == INFINITY:
            return CONVERGED
        cdef bint is_direct = self.direction.proves_directly(), takes_step = True
        if not (self.n_failures or is_rounding):
            if not (is_direct and self.direction.inflation * estimate < 0.7 * self.goal.proof):
                takes_step = not (forecast := self.proof.forecast() / goal) <= 0.7
                if is_direct:
                    forecast = min(forecast, self.direction.inflation * estimate / self.goal.proof)
            if takes_step and forecast < WITHIN_REACH and self.direction.has_cheap_steps and self.n_waits < MOST_WAITS:
                self.n_waits += 1
                return RUNNING
        self.direction.is_proving_directly = is_direct
        self.proof.certify(self.direction, goal, takes_step)
        if not self.proof.gap <= goal and is_direct and self.direction.age > 1 and self.objective.penalty.is_smooth:
            self.direction.is_proving_directly = False
            self.proof.certify(self.direction, goal, True)
        return self.verdict(goal)

    cdef int verdict(self, double goal) except -1 nogil:
        cdef double gap = self.proof.gap, value = self.objective.value
        cdef bint is_on_tail = self.proof.largest_drop > TAIL_DROP
        if self.proof.is_proof and value - gap > self.lower_bound:
            self.lower_bound = value - gap
            self.objective.design.keep_dual()
        if is_on_tail and self.is_free and self.look_for_ray(self.proof.step):
            return QUASI_SEPARATED
        if gap <= goal and not (is_on_tail and self.is_free and self.n_failures < 3):
            return CONVERGED
        if value > self.best_value * (1 - 1e-3 * PROMISED_GAP) and not gap < 0.5 * self.best_gap:
            self.n_idle += 0.2 if is_on_tail else 1
        else:
            self.n_idle = 0
        self.n_failures, self.best_value, self.best_gap = self.n_failures + 1, value, min(self.best_gap, gap)
        self.direction.distrust()
        if self.n_idle and self.last_word() == CONVERGED:
            return CONVERGED
        return STALLED if self.n_idle >= MOST_IDLE_PROOFS else RUNNING

    cdef int last_word(self) noexcept nogil:
        """Rounding error may keep a fit from a target that is tighter than the promise."""
        if self.has_ray:
            return QUASI_SEPARATED
        return CONVERGED if self.lower_bound >= (1 - PROMISED_GAP) * self.objective.value else STALLED

    cdef bint has_leapt(self, double length) noexcept nogil:
        """Whether a step by a sample has moved the margins by `LEAP` through one column."""
        cdef Index at
        cdef double squares, limit = square(LEAP / length) * self.objective.design.total_weight
        if self.direction.inflation > 1:
            for at in range(self.objective.size):
                squares = self.objective.design.moments[at // self.objective.n_margins].squares
                if square(self.objective.step[at]) * squares > limit:
                    return True
        return False

    cdef int check_move(self, double length, Index n_stuck) except -1 nogil:
        """Whether the fit has ended with a line search."""
        cdef double estimate = self.estimates[0]
        cdef bint has_more = self.direction.observe(length)
        # A sample may miss all the rows of a tail. Its step then has no limit, and jumps to the tail's end.
        cdef bint is_jump = self.is_free and length and (estimate > 1 / TAIL_GAP or self.has_leapt(length))
        cdef bint is_long = length > 2 if self.may_expand else estimate > 0.1 * self.estimates[1]
        cdef bint is_noisy = estimate < TAIL_GAP and self.objective.line.n_trials > MOST_ROUGH_TRIALS
        if self.is_free and not self.has_ray and (is_long and estimate < TAIL_GAP or is_jump):
            self.look_for_ray(self.objective.step)  # before rounding error hides these rows
        if self.objective.design.is_rough and (n_stuck or is_noisy):
            self.objective.design.is_rough = False
            self.objective.evaluate()
        elif n_stuck >= MOST_STUCK_STEPS or not (length or has_more or estimate < ROUNDING_GAP):
            return self.last_word()
        return RUNNING
