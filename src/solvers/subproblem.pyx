# The subproblem of proximal Newton: a quadratic plus the penalty's term.
#
# Sweeps find which coefficients are zero or at a bound, but converge slowly among correlated columns. So they alternate
# with Newton's steps on the others, the face, projected back as in Lin and Moré's TRON (1999). Without a Hessian in
# memory those steps are dear. But the slow directions mostly lie among a few columns, which are then solved alone.

cdef double LEAST_GAIN = 0.25  # of what a step on the face promises
cdef double REPAIR_SHARE = 0.15  # of the gap, which is given up to keep the slopes clear of the term
cdef double STRICTER = 0.25  # is each further repair: a sweep sees a slope's error before the later moves add to it
cdef double LEAST_FACE_BUDGET = 2e8
cdef double HOT_SIZE = 3  # times the cube root of a sweep's cost, so that their factor costs about one sweep
cdef double MOST_HOT_SWEEPS = 25  # that their Hessian may cost

cdef enum:
    FIRST_SWEEPS = 6  # before the hot members are settled; and twice as many each time, as that ends the momentum
    MOST_ROUNDS = 50


@cython.final
cdef class Subproblem(LinearSystem):
    """`x` is the best so far, `moved` its distance from the start, and `gradient` the quadratic's there."""

    cdef Objective objective
    cdef void* model
    cdef Subproblem inner  # among the members that move most, as is the next
    cdef HeldQuadratic hot
    cdef Member* hottest
    cdef Index* places  # of those
    cdef Members members
    cdef Face face
    cdef Tolerance tolerance
    cdef double* x
    cdef double* moved
    cdef double* gradient
    cdef double* slope  # on the face
    cdef double* step
    cdef double* trial  # a point, as are the next two its distance from x and the quadratic's product with that
    cdef double* change
    cdef double* response
    cdef double* unrepaired  # the gradient
    cdef double decrease, strictness
    cdef double goal  # if not zero, the duality gap that the solution must be fit to prove
    cdef Index n_products

    def __init__(self, Objective objective, bint has_sweeps):
        self.objective = objective
        if has_sweeps:
            self.inner, self.hot = Subproblem(objective, False), HeldQuadratic()
            self.hot.objective = objective

    cdef int begin(self, Quadratic model) except -1 nogil:
        """From where the objective stands."""
        cdef Index place, at, count = model.members.count
        self.reserve(count)
        self.model, self.members, self.x, self.decrease = <void*>model, model.members, self.arena.zeros(14 * count), 0
        self.moved, self.gradient, self.slope = self.x + count, self.x + 2 * count, self.x + 3 * count
        self.step, self.trial, self.change = self.x + 4 * count, self.x + 5 * count, self.x + 6 * count
        self.response, self.unrepaired, self.strictness = self.x + 7 * count, self.x + 13 * count, 1
        self.hottest, self.places = <Member*>self.arena.take(count, sizeof(Member)), self.arena.indices(count)
        self.face = Face(self.x + 8 * count, self.x + 9 * count, self.x + 10 * count, NULL, NULL)
        if self.objective.penalty.groups != NULL:
            self.face.bend, self.face.radial = self.x + 11 * count, self.x + 12 * count
        for place in range(count):
            at = index_of(self.members.listed[place], self.objective.n_margins)
            self.x[place] = self.objective.coef[at]
            self.gradient[place] = self.objective.gradient[at] + model.ridge[place] * self.x[place]
        return 0

    cdef inline Index block_end(self, Index first) noexcept nogil:
        return first + self.objective.penalty.block_size(self.members.listed + first, self.members.count - first)

    cdef int multiply(self, const double* direction, double* out) except -1 nogil:
        """On the face, with the term's Hessian."""
        cdef Index place, first = 0, stop
        cdef double along
        (<Quadratic>self.model).multiply(direction, out)
        while self.face.bend != NULL and first < self.members.count:
            stop = self.block_end(first)
            along = blas.dot(self.face.radial + first, direction + first, stop - first)
            for place in range(first, stop):
                out[place] += self.face.bend[place] * direction[place] - self.face.radial[place] * along
            first = stop
        for place in range(self.members.count):
            out[place] *= self.face.lower[place] < self.face.upper[place]
        return 0

    cdef int precondition(self, const double* gradient, double* out) except -1 nogil:
        (<Quadratic>self.model).precondition(gradient, out)
        return 0

    cdef double excess(self, const double* x, const double* gradient) noexcept nogil:
        """The gap that the quadratic would have with this gradient at x, over what the goal leaves for it."""
        cdef Index place, at
        copy(self.objective.start, self.objective.coef, self.objective.size)
        copy(self.objective.spare, self.objective.gradient, self.objective.size)
        for place in range(self.members.count):
            at = index_of(self.members.listed[place], self.objective.n_margins)
            self.objective.start[at] = x[place]
            self.objective.spare[at] = gradient[place] - (<Quadratic>self.model).ridge[place] * x[place]
        return self.objective.penalty.gap(
            self.objective.start, self.objective.spare, self.tolerance, self.objective.loss, 0
        ) / (0.7 * self.goal)

    cdef bint project(self, double length) noexcept nogil:
        """Set the trial to so much of the step, stopped at the face's edge. Returns whether anything was."""
        cdef Index place, first = 0, stop
        cdef bint is_stopped = False
        cdef double along
        for place in range(self.members.count):
            self.change[place] = length * self.step[place]
            self.trial[place] = self.x[place] + self.change[place]
            if not self.face.lower[place] <= self.trial[place] <= self.face.upper[place]:
                self.trial[place] = clipped(self.trial[place], self.face.lower[place], self.face.upper[place])
                self.change[place], is_stopped = self.trial[place] - self.x[place], True
        while self.face.bend != NULL and first < self.members.count:
            stop = self.block_end(first)
            along = blas.dot(self.face.radial + first, self.trial + first, stop - first)
            if along < 0:  # the block has passed zero
                for place in range(first, stop):
                    self.trial[place], self.change[place], is_stopped = 0, -self.x[place], True
            first = stop
        return is_stopped

    cdef bint is_enough(self, double decrease) noexcept nogil:
        """Conjugate gradients stop once the face's edge would cost much of their gain, or they meet the goal."""
        cdef Index place
        cdef double lost = 0
        self.n_products += 1
        if self.n_products % 4:
            return False
        if self.project(1):
            for place in range(self.members.count):
                lost += (<Quadratic>self.model).curvature[place] * square(self.step[place] - self.change[place])
            if lost > decrease:
                return True
        if not self.goal:
            return False
        for place in range(self.members.count):
            self.response[place] = self.slope[place] - self.face.slope[place]
            self.trial[place] = self.trial[place] if self.face.bend == NULL else self.x[place]
        return self.excess(self.trial, self.response) <= 0.7

    cdef double gain_of_trial(self, bint is_on_face) except? -1 nogil:
        cdef Index place
        cdef double linear
        (<Quadratic>self.model).multiply(self.change, self.response)
        if is_on_face:
            linear = 0
            for place in range(self.members.count):
                linear += self.change[place] * (self.gradient[place] + self.face.slope[place])
        else:
            linear = self.vectors.dot(self.change, self.gradient)
            linear += self.objective.penalty.growth(self.members, self.x, self.trial)
        return -linear - 0.5 * self.vectors.dot(self.change, self.response)

    cdef void accept(self, double gain) noexcept nogil:
        copy(self.x, self.trial, self.members.count)
        blas.add_scaled(self.moved, 1, self.change, self.members.count)
        blas.add_scaled(self.gradient, 1, self.response, self.members.count)
        self.decrease += gain

    cdef int move_toward(self, const double* aim) except -1 nogil:
        """As far as the quadratic is sure to fall."""
        cdef Index place
        for place in range(self.members.count):
            self.trial[place], self.change[place] = aim[place], aim[place] - self.x[place]
        cdef double gain = self.gain_of_trial(False), curvature = self.vectors.dot(self.change, self.response)
        cdef double length = gain / curvature + 0.5
        if 0 < length < 0.6:
            for place in range(self.members.count):
                self.change[place], self.response[place] = length * self.change[place], length * self.response[place]
                self.trial[place] = self.x[place] + self.change[place]
            gain = 0.5 * curvature * length * length
        if gain > 0:
            self.accept(gain)
        return 0

    cdef double find_room(self, Index* blocking) noexcept nogil:
        """The share of the step from the trial that stays on the face, and the place that leaves."""
        cdef Index place
        cdef double room = 1, own
        for place in range(self.members.count):
            if self.step[place] != 0:
                own = self.face.upper[place] if self.step[place] > 0 else self.face.lower[place]
                if (own := (own - self.trial[place]) / self.step[place]) < room:
                    room, blocking[0] = own, place
        return room

    cdef int cross_zero(self, double promise) except -1 nogil:
        """Under a weak penalty, zero is only a slight kink. Returns whether a step across it gains enough."""
        cdef Index place, _attempt
        cdef double gain, length = 1, slope = self.vectors.dot(self.gradient, self.step)
        for _attempt in range(3):
            for place in range(self.members.count):
                self.trial[place] = self.x[place] + length * self.step[place]
                self.change[place] = self.trial[place] - self.x[place]
            gain = -length * (slope + length * promise)
            gain -= self.objective.penalty.growth(self.members, self.x, self.trial)
            if gain > 0.7 * promise * length * (2 - length) and self.is_within_bounds():
                if (gain := self.gain_of_trial(False)) > 0:
                    self.accept(gain)
                    return True
            length *= 0.5
        return False

    cdef bint is_within_bounds(self) noexcept nogil:
        """Whether the trial is."""
        cdef Index place, at
        for place in range(self.members.count * (self.objective.penalty.lower != NULL)):
            at = index_of(self.members.listed[place], self.objective.n_margins)
            if not self.objective.penalty.lower[at] <= self.trial[place] <= self.objective.penalty.upper[at]:
                return False
        return True

    cdef inline double face_budget(self) noexcept nogil:
        """On a singular face thousands of coefficients may leave, one by one."""
        return max(factor_cost(self.members.count), LEAST_FACE_BUDGET)

    cdef int follow_edge(self) except -1 nogil:
        """Go to the face's edge and, if the factor can follow, on along it. Returns whether that ends at a minimum."""
        cdef Index place, blocking = 0
        cdef double gain, room = 0, limit = self.objective.progress.spent + self.face_budget()
        copy(self.trial, self.x, self.members.count)
        while room < 1:
            room = self.find_room(&blocking)
            for place in range(self.members.count):
                self.trial[place] += room * self.step[place]
                self.trial[place] = clipped(self.trial[place], self.face.lower[place], self.face.upper[place])
                self.slope[place] *= 1 - room
            if room < 1:
                self.trial[blocking] = (self.face.upper if self.step[blocking] > 0 else self.face.lower)[blocking]
                if self.objective.progress.spent > limit or not (<Quadratic>self.model).release(blocking):
                    break
                self.newton_step()
                heed_signals()
        for place in range(self.members.count):
            self.change[place] = self.trial[place] - self.x[place]
        if (gain := self.gain_of_trial(True)) > 0:  # else rounding error has won, on a singular face
            self.accept(gain)
        return room >= 1

    cdef double newton_step(self) except? -1 nogil:
        self.precondition(self.slope, self.step)
        self.vectors.update(self.step, 0, -1, self.step)
        return -0.5 * self.vectors.dot(self.slope, self.step)

    cdef int solve_face(self, Accuracy accuracy) except -1 nogil:
        """Returns whether the face that is left has reached its minimum."""
        cdef Index place, attempt, blocking
        cdef double promise, gain, room, length = 1
        cdef bint is_stopped, is_flat = self.face.bend == NULL
        cdef Index n_attempts = 3 if is_flat else 25  # on a singular face, a group may meet zero within a tiny share
        self.objective.penalty.face(self.members, self.x, self.face)
        if not (<Quadratic>self.model).enter(self.face):
            self.decrease = NAN
            return True
        for place in range(self.members.count):
            self.slope[place] = self.gradient[place] + self.face.slope[place]
            self.slope[place] *= self.face.lower[place] < self.face.upper[place]
        if (<Quadratic>self.model).is_direct:
            promise = self.newton_step()
        else:
            self.n_products, accuracy.enough = 0, max(accuracy.enough, accuracy.share * self.decrease)
            promise = self.conjugate_gradients(self.slope, self.step, accuracy)
        if not promise > 0:
            return True
        copy(self.trial, self.x, self.members.count)
        room = self.find_room(&blocking) if is_flat else 0
        if is_flat and room < 0.3 and self.cross_zero(promise):
            return False
        for attempt in range(n_attempts):  # a projected step can pin many coefficients at once
            if length <= room < 1:
                break
            is_stopped = self.project(length)
            gain = self.gain_of_trial(is_flat)
            # On a curved face, a tiny gain is lost in the rounding of the term, but there the model is exact.
            if not (is_flat or is_stopped) and promise < 1e-12 * self.objective.value:
                gain = promise
            if gain > promise * max(room * (2 - room) * is_stopped, LEAST_GAIN * length * (2 - length)):
                self.accept(gain)
                return not (is_stopped or attempt) and (is_flat or fabs(gain - promise) < 0.03 * promise)
            length *= 0.4
        return is_flat and self.follow_edge()

    cdef inline bint can_settle(self) noexcept nogil:
        return self.hot is not None and self.objective.penalty.groups == NULL

    cdef Members choose_hot(self, Index size) noexcept nogil:
        """So many members that moved most in the last sweep, and any free intercepts."""
        cdef Index place, ones, n_hot = 0, count = self.members.count
        for place in range(count):
            self.step[place] = (<Quadratic>self.model).unrest(place)
        cdef double least = nth_of_many(self.step, count, min(size, count), self.trial)
        for place in range(count):
            ones = (<Quadratic>self.model).intercepts[self.members.listed[place].margin]
            if self.step[place] > least or place == ones:
                self.hottest[n_hot], self.places[n_hot], n_hot = self.members.listed[place], place, n_hot + 1
        return Members(self.hottest, n_hot)

    cdef int settle(self) except -1 nogil:
        """Solve for the hot members alone."""
        cdef double sweep_cost = (<Quadratic>self.model).sweep_cost
        cdef bint single = (<Quadratic>self.model).single
        cdef Members hot = self.choose_hot(<Index>(HOT_SIZE * sweep_cost ** (1 / 3.0)))
        cdef Index at
        while hot.count > 4 * self.objective.n_margins and (
            self.objective.design.hessian_cost(self.objective.extent_of(hot), single) > MOST_HOT_SWEEPS * sweep_cost
        ):
            hot = self.choose_hot(hot.count // 2)
        self.hot.trust = (<Quadratic>self.model).trust
        self.hot.build(hot, Plan(INFINITY, 0, single))
        self.inner.begin(self.hot)
        for at in range(hot.count):
            self.inner.x[at], self.inner.gradient[at] = self.x[self.places[at]], self.gradient[self.places[at]]
        self.inner.minimise(0.01, 0, 0)
        copy(self.step, self.x, self.members.count)
        for at in range(hot.count):
            self.step[self.places[at]] = self.inner.x[at]
        return self.move_toward(self.step)

    cdef int only_sweep(self, Accuracy accuracy, double most_slack, double most_error) except -1 nogil:
        cdef Outcome swept
        (<Quadratic>self.model).most_slack, (<Quadratic>self.model).most_error = most_slack, most_error
        (<Quadratic>self.model).patience, swept.n_sweeps = FIRST_SWEEPS if self.can_settle() else 1 << 30, 0
        while True:
            (<Quadratic>self.model).sweep(self.x, self.gradient, self.face, accuracy, swept.n_sweeps)
            swept = (<Quadratic>self.model).outcome
            self.move_toward((<Quadratic>self.model).aim)
            if not swept.is_creeping:
                self.objective.progress.n_sweeps += swept.n_sweeps
                return 0
            self.settle()
            accuracy.enough = max(accuracy.enough, accuracy.share * self.decrease)
            (<Quadratic>self.model).patience = 2 * (<Quadratic>self.model).patience

    cdef int repair(self, double* step, double* gradient, double goal) except -1 nogil:
        """Add to a proof's step the least that brings each slope within the term.

        Sweeps creep along the flat valleys of a weak lasso, and their largest error would shrink the whole dual point.
        This is the same subproblem around zero, where few coefficients move and it has no such valleys.
        """
        cdef Index place, at
        cdef double margin = min(REPAIR_SHARE * goal / (self.objective.value - self.objective.loss + TINY), 1e-3)
        cdef const double* lower = self.objective.penalty.lower
        cdef const double* upper = self.objective.penalty.upper
        for place in range(self.members.count):
            at = index_of(self.members.listed[place], self.objective.n_margins)
            self.x[place], self.moved[place] = self.objective.coef[at] + step[at], 0
            self.gradient[place] = (1 + margin) * (gradient[at] + (<Quadratic>self.model).ridge[place] * self.x[place])
            if lower == NULL or lower[at] < self.x[place] < upper[at] and lower[at] <= 0 <= upper[at]:
                self.x[place] = 0
        copy(self.unrepaired, self.gradient, self.members.count)
        self.only_sweep(Accuracy(0, 0.01 * goal, INFINITY, 0), INFINITY, self.strictness * margin)
        self.strictness *= STRICTER
        for place in range(self.members.count):
            at = index_of(self.members.listed[place], self.objective.n_margins)
            step[at] += self.moved[place]
            gradient[at] += self.gradient[place] - self.unrepaired[place]
        return 0

    cdef int minimise(self, double share, double enough, double goal) except -1 nogil:
        """Until what is left is under `share` of the decrease or under `enough`; with a goal, until that can be met."""
        cdef Index most_products = (<Quadratic>self.model).most_products
        cdef Accuracy accuracy = Accuracy(share, enough, 0 if goal else INFINITY, most_products)
        cdef double before, limit = 3 * most_products * self.objective.design.pass_cost
        if (<Quadratic>self.model).is_direct:
            limit = 3 * self.face_budget()
        limit += self.objective.progress.spent
        cdef bint is_solved = False, is_direct = (<Quadratic>self.model).is_direct
        cdef Index _round
        cdef Outcome swept
        self.goal = goal
        if not (<Quadratic>self.model).has_faces:
            return self.only_sweep(accuracy, goal or INFINITY, INFINITY)
        for _round in range(MOST_ROUNDS):
            before = self.decrease
            self.objective.penalty.face(self.members, self.x, self.face)
            (<Quadratic>self.model).sweep(self.x, self.gradient, self.face, accuracy, 0)
            swept = (<Quadratic>self.model).outcome
            if is_solved and is_direct and not swept.n_entered and self.face.bend == NULL:
                break
            self.move_toward((<Quadratic>self.model).aim)
            if self.can_settle() and not is_direct:
                self.settle()
            if goal:
                if self.excess(self.x, self.gradient) <= 1 and (_round or not is_direct):
                    break
            elif swept.is_solved or is_solved and self.decrease - before <= 0.3 * max(share * self.decrease, enough):
                break
            is_solved = self.solve_face(accuracy)
            if goal and self.excess(self.x, self.gradient) <= 1 or not self.decrease < INFINITY:
                break
            if not self.decrease > before and _round > 2 * (goal > 0):
                break
            if self.objective.progress.spent > limit and (share or not is_direct):
                break
            accuracy.enough = max(enough, 0.3 * share * self.decrease)
        return 0

    cdef void write_step(self, double* step) noexcept nogil:
        """What has reached zero or a bound must get there exactly."""
        cdef Index place, at
        clear(step, self.objective.size)
        for place in range(self.members.count):
            at = index_of(self.members.listed[place], self.objective.n_margins)
            step[at] = self.moved[place]
            if self.x[place] == 0 or self.objective.penalty.lower != NULL and not (
                self.objective.penalty.lower[at] < self.x[place] < self.objective.penalty.upper[at]
            ):
                step[at] = (self.x[place] - self.objective.coef[at]) * (1 + 4e-16 * (self.x[place] != 0))
