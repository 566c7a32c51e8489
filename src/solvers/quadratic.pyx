# The quadratic model of proximal Newton, among some coefficients, and coordinate descent on it.
#
# A free intercept follows each move, as if the columns were centred. This class needs only the design's products, so
# its coordinates all move at once, as in a proximal gradient step.

cdef double OVERSHOOT = 1.3  # a block that meets this much more curvature than its diagonal has takes shorter steps

cdef struct Segment:  # some blocks that one thread sweeps
    Index first
    Index stop
    Index n_sweeps
    Index n_entered
    double gain
    bint is_solved


cdef class Quadratic(Job):
    """Vectors are on the members, and the quadratic includes the ridge."""

    cdef Objective objective
    cdef Members members
    cdef const char* name
    cdef double* ridge
    cdef double* curvature  # with the intercept following
    cdef double* means  # by which it follows
    cdef double* metric
    cdef double* aim
    cdef double* change
    cdef double* slopes
    cdef double* trial
    cdef double* levels  # by margin, as is the next: the slope of a free intercept
    cdef Index* intercepts  # its place, or -1
    cdef Index* order  # the blocks' first places
    cdef Segment* segments
    cdef Segment total  # of the last `sweep`
    cdef const double* gradient
    cdef Face face
    cdef Accuracy accuracy
    cdef Index n_blocks, n_segments
    cdef double sweep_cost
    cdef bint is_direct, is_exact  # whether `precondition` solves; whether its sweeps are on the quadratic itself
    cdef bint is_transposed  # whether any copy of the design that it keeps is still good

    def __cinit__(self):
        self.name = "proximal Newton-CG"

    cdef int measure(self, Plan plan) except -1 nogil:
        """Put each member's H in `curvature`, and that with its margin's intercept in `means`."""
        cdef Index place, at
        self.objective.count_pass()
        self.objective.design.diagonal(self.objective.start, self.objective.spare)
        for place in range(self.members.count):
            at = index_of(self.members.listed[place], self.objective.n_margins)
            self.means[place], self.curvature[place] = self.objective.start[at], self.objective.spare[at]
        return 0

    cdef void begin(self) noexcept nogil:
        """Get ready to sweep from no change."""

    cdef double slope(self, Index place) noexcept nogil:
        """Of the loss's part, beyond that at no change."""
        return 0

    cdef void move(self, Index place, double distance) noexcept nogil:
        """Learn that a member has moved, and that any free intercept has followed."""

    cdef Index most_sweeps(self) noexcept nogil:
        return 1

    cdef int multiply(self, const double* direction, double* out) except -1 nogil:
        cdef Index place, n_margins = self.objective.n_margins
        clear(self.objective.start, self.objective.size)
        for place in range(self.members.count):
            self.objective.start[index_of(self.members.listed[place], n_margins)] = direction[place]
        self.objective.multiply(self.objective.start, self.objective.spare)
        for place in range(self.members.count):
            out[place] = self.objective.spare[index_of(self.members.listed[place], n_margins)]
            out[place] += self.ridge[place] * direction[place]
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
            stop, along, rest = first + self.objective.penalty.block_size(members + first, self.members.count - first), 0, TINY
            for place in range(first, stop if self.face.bend[first] else first):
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

    cdef int build(self, Members members, Plan plan) except -1 nogil:
        cdef Index place = 0, k, count = members.count, n_margins = self.objective.n_margins
        self.arena.rewind()
        self.members, self.ridge = members, self.arena.zeros(8 * count + n_margins)
        self.curvature, self.means, self.metric = self.ridge + count, self.ridge + 2 * count, self.ridge + 3 * count
        self.aim, self.change, self.slopes = self.ridge + 4 * count, self.ridge + 5 * count, self.ridge + 6 * count
        self.trial, self.levels = self.ridge + 7 * count, self.ridge + 8 * count
        self.intercepts, self.order = self.arena.indices(n_margins), self.arena.indices(count)
        self.segments = <Segment*>self.arena.take(n_margins, sizeof(Segment))
        self.n_blocks, self.n_segments = 0, 1
        for k in range(n_margins):
            self.intercepts[k] = -1
        while place < count:
            if members.listed[place].row == self.objective.design.n_columns and self.objective.penalty.has_free_intercept:
                self.intercepts[members.listed[place].margin], place = place, place + 1
                continue
            self.order[self.n_blocks], self.n_blocks = place, self.n_blocks + 1
            place += self.objective.penalty.block_size(members.listed + place, count - place)
        self.segments[0].first, self.segments[0].stop = 0, self.n_blocks
        self.measure(plan)
        for place in range(count):
            k = self.intercepts[members.listed[place].margin]
            self.trial[place] = 0 if k < 0 or k == place else self.means[place] / (self.curvature[k] + TINY)
            self.metric[place] = self.curvature[place] - self.trial[place] * self.means[place]
            self.metric[place] = max(self.metric[place] + 1e-13 * self.curvature[place], 1e-13 * self.curvature[place])
        copy(self.means, self.trial, count)
        copy(self.curvature, self.metric, count)
        self.take_ridge()
        return 0

    cdef void take_ridge(self) noexcept nogil:
        cdef Index place
        cdef double ridge
        for place in range(self.members.count):
            ridge = self.objective.penalty.ridge[self.members.listed[place].row]
            self.curvature[place] = max(max(self.curvature[place] - self.ridge[place], 0.0) + ridge, TINY)
            self.ridge[place], self.metric[place] = ridge, self.curvature[place]

    cdef inline double centred_slope(self, Index place) noexcept nogil:
        return (
            self.gradient[place] + self.slope(place) + self.ridge[place] * self.change[place]
            - self.means[place] * self.levels[self.members.listed[place].margin]
        )

    cdef inline double visit(self, Index first, bint is_checked, Segment* segment) noexcept nogil:
        """Returns about the decrease."""
        cdef Index place, ones, size = self.objective.penalty.block_size(self.members.listed + first, self.members.count - first)
        cdef double distance, gain = 0, bend = 0
        for place in range(first, first + size):
            self.slopes[place] = self.centred_slope(place)
            self.trial[place] = self.aim[place] - self.slopes[place] / self.metric[place]
        self.objective.penalty.proximal(Members(self.members.listed + first, size), self.trial + first, self.metric + first)
        for place in range(first, first + size):
            if (distance := self.trial[place] - self.aim[place]) != 0:
                segment.n_entered += self.face.lower[place] == self.face.upper[place]
                self.aim[place], self.change[place] = self.trial[place], self.change[place] + distance
                if (ones := self.intercepts[self.members.listed[place].margin]) >= 0:
                    self.change[ones] -= distance * self.means[place]
                self.move(place, distance)
                gain += self.metric[place] * distance * distance
            self.trial[place] = distance
        if is_checked and size > 1 and gain > 0:
            for place in range(first, first + size):
                bend += self.trial[place] * (self.centred_slope(place) - self.slopes[place])
            for place in range(first, first + size if bend > OVERSHOOT * gain else first):
                self.metric[place] *= bend / gain
        return 0.5 * gain

    cdef void run(self, Index part, Index thread) noexcept nogil:
        """Sweep while that is likely to be quicker than a step on the face."""
        cdef Segment segment = Segment(self.segments[part].first, self.segments[part].stop, 0, 0, 0, False)
        cdef Index at, k, ones, n_entered, most = self.most_sweeps()
        cdef double gain, left, allowed, distance, last = INFINITY
        while segment.n_sweeps < most and not segment.is_solved:
            gain, segment.n_sweeps, n_entered = 0, segment.n_sweeps + 1, segment.n_entered
            for k in range(part, part + 1 if self.n_segments > 1 else self.objective.n_margins):
                if (ones := self.intercepts[k]) >= 0:
                    distance = -self.levels[k] / self.curvature[ones]
                    gain, self.change[ones] = gain - 0.5 * distance * self.levels[k], self.change[ones] + distance
                    self.move(ones, distance)
                    self.levels[k] = 0
            shuffle_runs(self.order + segment.first, segment.stop - segment.first, 1, segment.n_sweeps + part)
            for at in range(segment.first, segment.stop):
                gain += self.visit(self.order[at], segment.n_sweeps % 2, &segment)
            segment.gain += gain
            allowed = max(self.accuracy.share * segment.gain, self.accuracy.enough / self.n_segments)
            left = gain * max(<double>segment.n_sweeps, gain / (last - gain)) if gain < last else INFINITY
            segment.is_solved = segment.n_sweeps > 1 and left <= allowed or gain == 0
            if segment.n_sweeps > 2 and gain > 0.5 * last and not left < 10 * allowed:
                break
            last = gain
        self.segments[part] = segment

    cdef int sweep(self, const double* x, const double* gradient, Face face, Accuracy accuracy) except -1 nogil:
        """Leaves a better `aim` than x, where the quadratic has this gradient and x this face."""
        cdef Segment total = Segment(0, 0, 0, 0, 0, self.is_exact)
        cdef Index k
        self.gradient, self.face, self.accuracy = gradient, face, accuracy
        copy(self.aim, x, self.members.count)
        clear(self.change, self.members.count)
        for k in range(self.objective.n_margins):
            self.levels[k] = 0 if self.intercepts[k] < 0 else gradient[self.intercepts[k]]
        self.begin()
        self.hire(self.n_segments)
        self.launch(self.n_segments)
        for k in range(self.objective.n_margins):
            if self.intercepts[k] >= 0:
                self.aim[self.intercepts[k]] += self.change[self.intercepts[k]]
        for k in range(self.n_segments):
            total.n_sweeps, total.gain = max(total.n_sweeps, self.segments[k].n_sweeps), total.gain + self.segments[k].gain
            total.n_entered, total.is_solved = total.n_entered + self.segments[k].n_entered, total.is_solved and self.segments[k].is_solved
        self.objective.progress.spent += total.n_sweeps * self.sweep_cost
        self.total = total
        return 0
