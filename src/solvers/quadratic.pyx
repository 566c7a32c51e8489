# The quadratic model of proximal Newton, among some coefficients, and coordinate descent on it.
#
# The sweeps go in a random order, with Nesterov's momentum and O'Donoghue and Candès's restarts. A free intercept
# follows each move, as if the columns were centred. This class needs only the design's products, so its coordinates all
# move at once, as in a proximal gradient step.

cdef double OVERSHOOT = 1.3  # a batch that meets this much more curvature than its diagonal has takes shorter steps
cdef double REACH = 3, OWN_REACH = 0.3  # how far a coefficient may move the margins; what share of its own effect more
cdef double NEARLY_SOLVED = 10  # times what may be left: from here, sweeps end sooner than anything else could
cdef double MOST_DECREASE = 0.4  # of the objective: a quadratic that promises more is past belief

cdef struct Range:
    Index first
    Index stop

cdef struct Outcome:  # of sweeps
    Index n_sweeps
    Index n_entered
    double gain  # about the decrease by their own moves
    double advance  # and with the momentum's
    double slack  # about the duality gap that the slopes' errors would leave
    double error  # the largest, as a share of the term
    bint is_solved
    bint is_creeping


cdef class Quadratic(Job):
    """Vectors are on the members. A sweep takes the margins in turn, unless groups tie them, and each in batches."""

    cdef Objective objective
    cdef Members members
    cdef const char* name
    cdef double* ridge  # the penalty's
    cdef double* stiffness  # that and the damping, which the quadratic includes
    cdef double* curvature  # with the intercept following
    cdef double* means  # by which it follows
    cdef double* overlap  # what the rest of a batch can add to the curvature, if that is known
    cdef double* metric
    cdef double* aim  # followed by `change`
    cdef double* change
    cdef double* earlier_aim  # both, as they were a sweep ago
    cdef double* slopes
    cdef double* trial
    cdef double* last_gains  # of each batch, at its first place
    cdef double* levels  # by margin, as is the next: the slope of a free intercept
    cdef Index* intercepts  # its place, or -1
    cdef Range* batches  # of members that move at once
    cdef Index* turns  # each one's batches, and then its first margin
    cdef const double* gradient
    cdef Face face
    cdef Outcome outcome
    cdef Index n_batches, n_turns
    cdef double trust  # a factor on a coefficient's reach
    cdef Index patience  # sweeps, after which a model without faces counts as creeping
    cdef Index most_products  # on one face
    cdef double sweep_cost, budget, most_slack, most_error
    cdef bint is_direct  # whether `precondition` solves
    cdef bint single  # whether Hessians may be in float32
    cdef bint has_sweeps, has_faces, knows_overlap
    cdef bint is_transposed  # whether any copy of the design that it keeps is still good

    def __cinit__(self):
        self.name, self.has_faces, self.most_slack, self.most_error = "proximal Newton-CG", True, INFINITY, INFINITY
        self.most_products = 500

    cdef double load(self, Index place) noexcept nogil:
        """The share of a batch that a member takes."""
        return 0

    cdef int measure(self, Plan plan) except -1 nogil:
        """Put each member's H in `curvature`, and that with its margin's intercept in `means`."""
        cdef Index place, at
        self.objective.count_pass()
        self.objective.design.diagonal(self.objective.start, self.objective.spare)
        for place in range(self.members.count):
            at = index_of(self.members.listed[place], self.objective.n_margins)
            self.means[place], self.curvature[place] = self.objective.start[at], self.objective.spare[at]
        return 0

    cdef int begin_sweep(self, double momentum) except -1 nogil:
        """Learn that `change` has gone on by this share of its last sweep's move; or if that is NaN, is zero."""
        return 0

    cdef int begin_turn(self, Range margins) except -1 nogil:
        """Add the slopes of their free intercepts to `levels`. Like the next, these leave out that at no change."""
        return 0

    cdef int find_slopes(self, Range batch) except -1 nogil:
        clear(self.slopes + batch.first, batch.stop - batch.first)
        return 0

    cdef int move(self, Range batch) except -1 nogil:
        """Learn that they have moved by `trial`, and that any free intercept has followed."""
        return 0

    cdef int end_turn(self) except -1 nogil:
        return 0

    cdef int multiply(self, const double* direction, double* out) except -1 nogil:
        cdef Index place, n_margins = self.objective.n_margins
        clear(self.objective.start, self.objective.size)
        for place in range(self.members.count):
            self.objective.start[index_of(self.members.listed[place], n_margins)] = direction[place]
        self.objective.multiply(self.objective.start, self.objective.spare)
        for place in range(self.members.count):
            out[place] = self.objective.spare[index_of(self.members.listed[place], n_margins)]
            out[place] += self.stiffness[place] * direction[place]
        return 0

    cdef int enter(self, Face face) except -1 nogil:
        """Get ready to precondition on a face. Returns False if that overflows."""
        cdef Index place
        self.face = face
        for place in range(self.members.count):
            self.trial[place] = (face.lower[place] < face.upper[place]) / (
                self.curvature[place] + (0 if face.bend == NULL else face.bend[place])
            )
        return True

    cdef void precondition(self, const double* gradient, double* out) noexcept nogil:
        """The inverse of the centred diagonal plus the term's Hessian, by Sherman and Morrison's formula."""
        cdef Index place, k, first = 0, stop
        cdef const Member* members = self.members.listed
        cdef const double* radial = self.face.radial
        cdef double along, rest
        for k in range(self.objective.n_margins):
            self.levels[k] = 0 if self.intercepts[k] < 0 else gradient[self.intercepts[k]]
        for place in range(self.members.count):
            out[place] = (gradient[place] - self.means[place] * self.levels[members[place].margin]) * self.trial[place]
        while radial != NULL and first < self.members.count:
            stop = first + self.objective.penalty.block_size(members + first, self.members.count - first)
            along, rest = 0, TINY
            if self.face.bend[first]:
                for place in range(first, stop):
                    along += radial[place] * out[place]
                    rest += square(radial[place]) / self.face.bend[place] * self.curvature[place] * self.trial[place]
            for place in range(first, stop):
                out[place] += radial[place] * self.trial[place] * (along / rest)
            first = stop
        clear(self.levels, self.objective.n_margins)
        for place in range(self.members.count):
            self.levels[members[place].margin] += self.means[place] * out[place]
        for k in range(self.objective.n_margins):
            if self.intercepts[k] >= 0:
                out[self.intercepts[k]] -= self.levels[k]

    cdef bint release(self, Index place) noexcept nogil:
        """Hold a member still on this face from now on, if that is quick."""
        return False

    cdef void make_batches(self) noexcept nogil:
        cdef Index place = 0, stop, at, turn, count = self.members.count
        cdef const Member* members = self.members.listed
        cdef double own, load = INFINITY
        self.n_batches = 0
        for turn in range(self.n_turns):
            self.turns[3 * turn], self.turns[3 * turn + 2], load = self.n_batches, turn, INFINITY
            while place < count and (members[place].margin == turn or self.n_turns == 1):
                if members[place].row == self.objective.design.n_columns and self.objective.penalty.has_free_intercept:
                    self.intercepts[members[place].margin], place, load = place, place + 1, INFINITY
                    continue
                stop, own = place + self.objective.penalty.block_size(members + place, count - place), 0
                for at in range(place, stop):
                    own += self.load(at)
                if load + own > 1:
                    self.batches[self.n_batches].first, self.n_batches, load = place, self.n_batches + 1, 0
                self.batches[self.n_batches - 1].stop, place, load = stop, stop, load + own
            self.turns[3 * turn + 1] = self.n_batches

    cdef void damp(self) noexcept nogil:
        """A coefficient whose rows have lost their curvature would fly off, and cut the whole step short."""
        cdef Index place, at, j
        cdef double size, pull, reach
        for place in range(self.members.count):
            j, at = self.members.listed[place].row, index_of(self.members.listed[place], self.objective.n_margins)
            self.metric[place] = self.objective.design.moments[j].squares + self.ridge[place] + TINY
            pull = self.objective.gradient[at] + self.ridge[place] * self.objective.coef[at]
            self.aim[place] = self.objective.coef[at]
            self.trial[place] = self.objective.coef[at] - pull / self.metric[place]
        self.objective.penalty.proximal(self.members, self.trial, self.metric)
        for place in range(self.members.count):
            j = self.members.listed[place].row
            size = sqrt(self.objective.design.spread(j) / (self.objective.design.moments[j].nonzero + TINY))
            pull = self.metric[place] * fabs(self.trial[place] - self.aim[place])
            reach = self.trust * (REACH + OWN_REACH * size * fabs(self.aim[place]))
            self.stiffness[place] = max(pull * size / reach - self.curvature[place], self.ridge[place])
            self.curvature[place] = max(self.curvature[place] + self.stiffness[place], TINY)

    cdef int build(self, Members members, Plan plan) except -1 nogil:
        cdef Index place, k, count = members.count, n_margins = self.objective.n_margins
        self.arena.rewind()
        self.members, self.single, self.ridge = members, plan.single, self.arena.zeros(13 * count + n_margins)
        self.curvature, self.means, self.metric = self.ridge + count, self.ridge + 2 * count, self.ridge + 3 * count
        self.stiffness, self.overlap = self.ridge + 4 * count, self.ridge + 5 * count
        self.slopes, self.last_gains = self.ridge + 6 * count, self.ridge + 12 * count
        self.earlier_aim = self.ridge + 10 * count
        self.trial, self.aim, self.change = self.ridge + 7 * count, self.ridge + 8 * count, self.ridge + 9 * count
        self.levels, self.intercepts = self.ridge + 13 * count, self.arena.indices(n_margins)
        self.batches, self.turns = <Range*>self.arena.take(count, sizeof(Range)), self.arena.indices(3 * n_margins)
        self.n_turns = n_margins if self.objective.penalty.groups == NULL else 1
        for k in range(n_margins):
            self.intercepts[k] = -1
        self.make_batches()
        self.measure(plan)
        for place in range(count):
            k = self.intercepts[members.listed[place].margin]
            self.trial[place] = 0 if k < 0 or k == place else self.means[place] / (self.curvature[k] + TINY)
            self.metric[place] = self.curvature[place] - self.trial[place] * self.means[place]
            self.metric[place] = max(self.metric[place] + 1e-13 * self.curvature[place], 1e-13 * self.curvature[place])
            self.ridge[place] = self.objective.penalty.ridge[members.listed[place].row]
        copy(self.means, self.trial, count)
        copy(self.curvature, self.metric, count)
        self.damp()
        for place in range(count):
            self.metric[place] = max(self.curvature[place], self.overlap[place] + self.stiffness[place])
        return 0

    cdef bint take_ridge(self) noexcept nogil:
        """Adapt to another strength of the penalty. Returns whether its ridge has changed."""
        cdef Index place
        cdef double growth
        cdef bint has_changed = False
        for place in range(self.members.count):
            growth = self.objective.penalty.ridge[self.members.listed[place].row] - self.stiffness[place]
            self.ridge[place] = self.stiffness[place] = self.objective.penalty.ridge[self.members.listed[place].row]
            self.metric[place] = self.curvature[place] = max(self.curvature[place] + growth, self.ridge[place], TINY)
            has_changed |= growth != 0
        return has_changed

    cdef inline double centred_slope(self, Index place) noexcept nogil:
        return (
            self.gradient[place] + self.slopes[place] + self.stiffness[place] * self.change[place]
            - self.means[place] * self.levels[self.members.listed[place].margin]
        )

    cdef inline double unrest(self, Index place) noexcept nogil:
        """About what a member gained in the last sweep."""
        return self.curvature[place] * square(self.aim[place] - self.earlier_aim[place])

    cdef void note_errors(self, Range batch) noexcept nogil:
        cdef Index place
        cdef double error, scale
        for place in range(batch.first, batch.stop):
            if error := fabs(self.metric[place] * self.trial[place]):
                self.outcome.slack += error * min(fabs(self.aim[place]), 0.5 * error / self.ridge[place])
                if self.objective.penalty.scales != NULL:
                    scale = self.objective.penalty.scales[self.members.listed[place].row]
                    self.outcome.error = max(self.outcome.error, error / (scale or INFINITY))

    cdef int shift(self, Range batch) except -1 nogil:
        """Add `trial` to the change, with any free intercept following."""
        cdef Index place, ones
        cdef double followed = 0
        for place in range(batch.first, batch.stop):
            self.change[place] += self.trial[place]
            followed += self.trial[place] * self.means[place]
            if self.n_turns < self.objective.n_margins or place + 1 == batch.stop:
                if (ones := self.intercepts[self.members.listed[place].margin]) >= 0:
                    self.change[ones], followed = self.change[ones] - followed, 0
        return self.move(batch)

    cdef int retreats(self, Range batch, double gain, double bend) except -1 nogil:
        """If the batch's move has met more curvature than its metric has, raise that and take the move back."""
        cdef Index place
        self.find_slopes(batch)
        for place in range(batch.first, batch.stop):
            bend += self.trial[place] * self.centred_slope(place)
        if not OVERSHOOT * gain < bend < INFINITY:
            return False
        for place in range(batch.first, batch.stop):
            self.metric[place] *= bend / gain
            self.aim[place], self.trial[place] = self.aim[place] - self.trial[place], -self.trial[place]
        self.shift(batch)
        return True

    cdef int visit(self, Range batch) except -1 nogil:
        cdef Index place, first = batch.first, size = batch.stop - batch.first
        cdef const double* earlier = self.earlier_aim
        cdef double distance, bend = 0, gain = 0, advance = 0
        self.find_slopes(batch)
        for place in range(first, batch.stop):
            self.slopes[place] = self.centred_slope(place)
            self.trial[place] = self.aim[place] - self.slopes[place] / self.metric[place]
        self.objective.penalty.proximal(
            Members(self.members.listed + first, size), self.trial + first, self.metric + first
        )
        for place in range(first, batch.stop):
            distance, self.aim[place] = self.trial[place] - self.aim[place], self.trial[place]
            self.trial[place] = distance
            gain, bend = gain + self.metric[place] * distance * distance, bend - distance * self.slopes[place]
            advance += self.metric[place] * distance * (self.aim[place] - earlier[place])
        if not gain:
            return 0
        self.shift(batch)
        if size > 1 and self.has_sweeps and not self.knows_overlap:  # steps that are too long make the gains grow
            if gain > self.last_gains[first] and self.retreats(batch, gain, bend):
                self.last_gains[first] = 0
                return self.visit(batch)
            self.last_gains[first] = gain
        self.outcome.gain, self.outcome.advance = self.outcome.gain + 0.5 * gain, self.outcome.advance + advance
        if self.has_faces:
            for place in range(first, batch.stop):
                self.outcome.n_entered += self.trial[place] != 0 and self.face.lower[place] == self.face.upper[place]
        if min(self.most_slack, self.most_error) < INFINITY:
            self.note_errors(batch)
        return 0

    cdef int take_turn(self, const Index* turn) except -1 nogil:
        cdef Range margins = Range(turn[2], turn[2] + self.objective.n_margins // self.n_turns)
        cdef Index k, at, ones
        for k in range(margins.first, margins.stop):
            self.levels[k] = 0 if (ones := self.intercepts[k]) < 0 else self.gradient[ones]
        self.begin_turn(margins)
        for k in range(margins.first, margins.stop):
            if (ones := self.intercepts[k]) >= 0:
                self.trial[ones] = -self.levels[k] / self.curvature[ones]
                self.outcome.gain -= 0.5 * self.trial[ones] * self.levels[k]
                self.change[ones] += self.trial[ones]
                self.move(Range(ones, ones + 1))
                self.levels[k] = 0
        shuffle_runs(<Index*>(self.batches + turn[0]), turn[1] - turn[0], 2, self.outcome.n_sweeps + turn[0])
        for at in range(turn[0], turn[1]):
            self.visit(self.batches[at])
        return self.end_turn()

    cdef int sweep(
        self, const double* x, const double* gradient, Face face, Accuracy accuracy, Index n_done
    ) except -1 nogil:
        """Leaves a better `aim` than x, where the quadratic has this gradient and x this face.

        The more sweeps it has taken, with the `n_done` before these, the more is thought to be left.
        """
        cdef Index at, age = 0, n_own = 0, count = self.members.count
        cdef double* earlier = self.earlier_aim
        cdef double momentum, left, allowed, decrease = 0, last_gain = INFINITY
        cdef bint is_exact, is_near
        self.gradient, self.face, self.outcome = gradient, face, Outcome(n_done, 0, 0, 0, 0, 0, False, False)
        copy(self.aim, x, count)
        clear(self.change, count)
        clear(self.last_gains, count)
        while True:
            momentum = age / (age + 3.0)
            self.outcome.gain = self.outcome.advance = self.outcome.slack = self.outcome.error = 0
            for at in range(2 * count):
                self.aim[at], earlier[at] = (
                    self.aim[at] + momentum * (self.aim[at] - earlier[at]) if age else self.aim[at], self.aim[at]
                )
            self.begin_sweep(momentum if n_own else NAN)
            shuffle_runs(self.turns, self.n_turns, 3, self.outcome.n_sweeps)
            for at in range(self.n_turns):
                self.take_turn(self.turns + 3 * at)
            n_own, age = n_own + 1, (age + 1) * (self.outcome.advance > 0)
            self.outcome.n_sweeps = n_done + n_own
            left = max(self.outcome.gain, 0.5 * self.outcome.advance)
            decrease, left = decrease + left, left * self.outcome.n_sweeps
            allowed = max(accuracy.share * decrease, accuracy.enough)
            is_exact = self.outcome.slack <= self.most_slack and self.outcome.error <= self.most_error
            is_near = left < NEARLY_SOLVED * allowed
            self.outcome.is_solved = self.has_sweeps and left <= allowed and is_exact
            if self.outcome.is_solved or not (
                self.outcome.n_sweeps * self.sweep_cost < self.budget and left < INFINITY
            ):
                break
            if self.has_faces:
                self.outcome.is_creeping = n_own > 2 and self.outcome.gain > 0.5 * last_gain and not is_near
            elif decrease > MOST_DECREASE * self.objective.value:
                break
            else:
                self.outcome.is_creeping = n_own >= self.patience * (1 + (is_near and is_exact))
            if self.outcome.is_creeping:
                break
            last_gain = self.outcome.gain
            heed_signals()
        for at in range(self.objective.n_margins):
            if self.intercepts[at] >= 0:
                self.aim[self.intercepts[at]] += self.change[self.intercepts[at]]
        self.objective.progress.spent += n_own * self.sweep_cost
        return 0
