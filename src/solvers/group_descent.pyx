# The group lasso by sweeps, with two accelerations.
#
# The term is linear along each group's own coefficients, and stiffens only the other directions. So what converges
# slowly is the groups' lengths, and they get Newton's step together after each sweep. The gradients' norms are then
# wrong only to second order, and so is the duality gap. Anderson's extrapolation does the rest.

cdef enum:
    ANDERSON_MEMORY = 6  # sweeps
    MOST_HALVINGS = 20
    MOST_POLISHES = 8
    GRAM_BAND = 48
    MOST_GRAM_SWEEPS = 150  # multiplications for the lengths' Hessian, which are quick ones, over those of a sweep


cdef class GroupDescent(GroupSweeps):
    cdef Arena brief  # for what lasts one descent
    cdef const double[::1] offset
    cdef GroupBlock** awake
    cdef Index n_awake, size  # of their coefficients and the intercepts
    cdef double* anchor
    cdef double* margins
    cdef double* anchor_margins
    cdef double* anchor_residuals
    cdef readonly Index n_sweeps
    # For Newton's step on the lengths:
    cdef Cholesky length_factor
    cdef GroupBlock** used
    cdef Index n_used, n_lines  # the lines are the margins of each group in use, and then of each intercept
    cdef float* lines
    cdef double* directions  # the coefficients that the lines come from, group by group
    cdef double* gram
    cdef double* slopes
    # For the extrapolation:
    cdef Cholesky mixer
    cdef Index n_known
    cdef double* ends  # for each recent sweep: the awake coefficients and the margins after it, and its scaled change
    cdef double products[ANDERSON_MEMORY][ANDERSON_MEMORY]

    def __cinit__(self, GroupNorms penalty, Curvature curvature, bint has_intercept, const double[::1] offset):
        self.offset, self.mixer, self.margins = offset, plain_factor(ANDERSON_MEMORY), self.arena.zeros(3 * self.length)
        self.anchor_margins, self.anchor_residuals = self.margins + self.length, self.margins + 2 * self.length
        self.awake = <GroupBlock**>self.arena.take(2 * penalty.n_groups * sizeof(void*))
        self.used = self.awake + penalty.n_groups

    cdef void settle(self) noexcept nogil:
        """Add the sweep's moves to the margins."""
        cdef Index i
        for i in range(self.length):
            self.margins[i] += self.moved[i]
            self.moved[i] = 0

    cdef double evaluate(self) noexcept nogil:
        """Bring the residuals up to date. Returns the objective, to within a constant."""
        cdef Index at, a, i, j, k, last = self.n_columns * self.n_margins
        cdef double* own
        cdef double rest = 0, x
        memcpy(self.wide, self.margins, self.length * sizeof(double))
        cdef double value = self.curvature.loss.derive(self.whole(self.wide), self.curvature.targets)
        for k in range(self.n_margins):
            at, own = k * self.stride, self.wide + k * self.stride
            for i in range(self.n_rows):
                own[i] -= self.anchor_residuals[at + i]
                self.changes[at + i] = <float>own[i]
            self.sums[k] = self.base[last + k] + vector_sum(own, self.n_rows)
            for i in range(self.n_rows):
                own[i] = self.margins[at + i] - self.anchor_margins[at + i]
            rest += self.base[last + k] * (self.coef[last + k] - self.anchor[last + k])
            rest -= dot(own, self.anchor_residuals + at, self.n_rows)
        for at in range(self.n_awake):
            rest += sqrt(self.n_margins) * self.gather(self.awake[at], self.coef, self.room)
            for a in range(self.awake[at].size):
                j = self.awake[at].rows[a]
                for k in range(j * self.n_margins, (j + 1) * self.n_margins):
                    x = self.coef[k]
                    rest += self.base[k] * (x - self.anchor[k]) + 0.5 * self.penalty.ridge[j] * x * x
        self.average_curvature()
        return value + rest

    cdef void draw_lines(self) noexcept nogil:
        """Each direction has the norm one, so that a line keeps its meaning as its group grows."""
        cdef Index at, a, count
        cdef double* direction = self.directions
        cdef double norm
        for at in range(self.n_used):
            norm, count = self.gather(self.used[at], self.coef, direction), self.used[at].size * self.n_margins
            for a in range(count):
                direction[a] /= norm / self.scale_of(self.used[at], 0)
            self.margins_of(self.used[at], direction, NULL, self.lines + at * self.length)
            direction += count

    cdef int model_lengths(self) except -1 nogil:
        """Factor the Hessian of the lengths of the groups in use, unless that costs too much."""
        cdef Index at, a, i, k, first = 0, count, order
        cdef double* direction
        cdef double* band
        self.n_used = self.n_lines = 0
        for at in range(self.n_awake):
            if self.gather(self.awake[at], self.coef, self.room) > 0:
                self.used[self.n_used], self.n_used = self.awake[at], self.n_used + 1
        order = self.n_used + self.n_margins * self.has_intercept
        if not 0 < self.n_used < self.length or order * order * self.n_margins > 4 * MOST_GRAM_SWEEPS * self.size:
            return 0
        with gil:
            self.length_factor = plain_factor(order)
            self.lines = <float*>self.length_factor.arena.take(order * self.length * sizeof(float))
            self.directions = self.length_factor.arena.doubles(self.size + GRAM_BAND * self.length)
            self.gram = self.length_factor.arena.zeros(order * (order + 2))
        self.slopes, band, direction = self.gram + order * order, self.directions + self.size, self.directions
        self.draw_lines()
        memset(self.lines + self.n_used * self.length, 0, (order - self.n_used) * self.length * sizeof(float))
        for k in range(order - self.n_used):
            for i in range(self.n_rows):
                self.lines[(self.n_used + k) * self.length + k * self.stride + i] = 1
        while first < order:
            count = min(<Index>GRAM_BAND, order - first)
            for at in range(count):
                self.curve(self.lines + (first + at) * self.length, self.curved)
                for i in range(self.length):
                    band[i * GRAM_BAND + at] = self.curved[i]
            add_product(
                self.lines, Grid(self.length, 1), band, Grid(GRAM_BAND, 1), first + count, self.length, count, 1,
                self.gram + first, order,
            )
            first += count
        for at in range(order):
            self.slopes[at] = SINGLE_DAMPING * self.gram[at * (order + 1)]
            for a in range(self.used[at].size * self.n_margins if at < self.n_used else 0):
                self.slopes[at] += self.penalty.ridge[self.used[at].rows[a % self.used[at].size]] * square(direction[0])
                direction += 1
        self.n_lines = order * self.length_factor.factor(self.gram, order, self.slopes, order)
        return 0

    cdef double correct_lengths(self, double* worst) noexcept nogil:
        """Returns the gain. `worst` gets the largest share by which a gradient was off along its line before."""
        cdef Index at, a, j, k, n_margins = self.n_margins, last = self.n_columns * n_margins
        cdef double* steps = self.slopes + self.n_lines
        cdef double* direction = self.directions
        cdef double norm, along, x, length = 1, slope, actual, ridge = 0
        cdef GroupBlock* block
        worst[0] = 0
        for at in range(self.n_used):
            block, along = self.used[at], 0
            norm = self.gather(block, self.coef, self.room)
            self.slopes[at] = floats_dot(self.lines + at * self.length, self.changes, self.length)
            for k in range(n_margins):
                for a in range(block.size):
                    j, x = block.rows[a], self.room[k * block.size + a]
                    self.slopes[at] += direction[0] * (self.base[j * n_margins + k] + self.penalty.ridge[j] * x)
                    along += direction[0] * self.scale_of(block, a) * self.scale_of(block, a) * x / norm
                    direction += 1
            self.slopes[at] += sqrt(n_margins) * along
            worst[0] = max(worst[0], fabs(self.slopes[at]) / (sqrt(n_margins) * self.scale_of(block, 0)))
        memcpy(self.slopes + self.n_used, self.sums, (self.n_lines - self.n_used) * sizeof(double))
        for at in range(self.n_lines):
            steps[at] = -self.slopes[at]
        self.length_factor.solve_vector(steps)
        direction = self.directions
        for at in range(self.n_used):  # only a sweep may take a group to zero
            block = self.used[at]
            steps[at] = max(steps[at], -0.9 * self.gather(block, self.coef, self.room) / self.scale_of(block, 0))
            for a in range(block.size * n_margins):
                ridge += self.penalty.ridge[block.rows[a % block.size]] * square(steps[at] * direction[a])
            direction += block.size * n_margins
        combine_floats(self.lines, self.n_lines, self.length, steps, 0, self.move)
        self.curve(self.move, self.curved)
        slope, actual = dot(self.slopes, steps, self.n_lines), floats_dot(self.move, self.curved, self.length) + ridge
        if not (slope < 0 < actual):
            return 0
        length, direction = 1 if -slope > 0.7 * actual else -slope / actual, self.directions
        self.advance(length)
        for at in range(self.n_used):
            for k in range(n_margins):
                for a in range(self.used[at].size):
                    self.coef[self.used[at].rows[a] * n_margins + k] += length * steps[at] * direction[0]
                    direction += 1
        add_scaled(self.coef + last, length, steps + self.n_used, self.n_lines - self.n_used)
        return -length * (slope + 0.5 * length * actual)

    cdef void polish(self, double excess) noexcept nogil:
        """Find the lengths that are best for the present directions."""
        cdef Index _count
        cdef double worst
        self.draw_lines()
        for _count in range(MOST_POLISHES):
            self.evaluate()
            self.correct_lengths(&worst)
            self.settle()
            if worst <= 2 * excess:  # as it was before this last step
                break

    cdef void exchange(self, double* point, bint is_reading) noexcept nogil:
        """Write the awake coefficients, the intercepts and the margins to `point`, or else read them from it."""
        cdef Index at, a, k
        cdef double* own
        for at in range(self.n_awake + 1):
            for a in range(self.awake[at].size if at < self.n_awake else 1):
                own = self.coef + self.n_margins * (self.awake[at].rows[a] if at < self.n_awake else self.n_columns)
                for k in range(self.n_margins):
                    own[k] = point[k] = point[k] if is_reading else own[k]
                point += self.n_margins
        cdef size_t size = self.length * sizeof(double)
        memcpy(self.margins if is_reading else point, point if is_reading else self.margins, size)

    cdef int extrapolate(self, const double* before, const double* after, double* out) except -1 nogil:
        """Remember a sweep. Returns whether `out` is the mix of the recent ones whose changes cancel best."""
        cdef Index i, k, at, a, slot = self.n_known % ANDERSON_MEMORY
        cdef Index count = min(self.n_known + 1, <Index>ANDERSON_MEMORY)
        cdef Index width = self.size + self.length, spacing = width + self.size, place = 0
        cdef double* change = self.ends + slot * spacing + width
        cdef double shares[ANDERSON_MEMORY]
        cdef double extra[ANDERSON_MEMORY]
        cdef double scale
        cdef GroupBlock* block
        memcpy(self.ends + slot * spacing, after, width * sizeof(double))
        for at in range(self.n_awake):
            block = self.awake[at]
            for a in range(block.size):
                scale = sqrt(block.hessian[a * (block.size + 1)] + block.multiplier * square(self.scale_of(block, a)))
                for k in range(place, place + self.n_margins):
                    change[k] = (after[k] - before[k]) * scale
                place += self.n_margins
        self.n_known += 1
        for i in range(count):
            self.products[i][slot] = self.products[slot][i] = dot(change, self.ends + i * spacing + width, place)
            extra[i], shares[i] = 1e-10 * self.products[i][i], 1
        if count < 2 or not self.mixer.factor(&self.products[0][0], ANDERSON_MEMORY, &extra[0], count):
            return False
        self.mixer.solve_vector(&shares[0])
        memcpy(out, after, width * sizeof(double))
        for i in range(count):
            scale = shares[i] / vector_sum(&shares[0], count)
            for at in range(width):
                out[at] += scale * (self.ends[i * spacing + at] - after[at])
        return True

    cdef double accept(self, double* before, double value, double gain) except? -1 nogil:
        """After a sweep from `before`, move to a lower point, and return the objective there; or else go back."""
        cdef Index _count, at, width = self.size + self.length
        cdef double* after = before + width
        cdef double* mixed = after + width
        cdef double reached, noise = ROUNDING * fabs(value)
        self.exchange(after, False)
        self.n_known *= not self.has_switched
        if not self.has_switched and self.extrapolate(before, after, mixed):
            self.exchange(mixed, True)
            if (reached := self.evaluate()) <= value - 0.7 * gain + noise:
                return reached
            self.exchange(after, True)
        for _count in range(MOST_HALVINGS):
            if (reached := self.evaluate()) <= value - 1e-3 * gain + noise:
                return reached
            for at in range(width):
                after[at] = 0.5 * (before[at] + after[at])
            self.exchange(after, True)
            self.n_known, gain = 0, 0.5 * gain
        self.exchange(before, True)
        return NAN

    cdef int iterate(self, double* before, double excess, double enough, Index most_sweeps) except -1 nogil:
        """Returns whether a sweep has gained no more than `enough`, and the gradients should have no more `excess`."""
        cdef Index at
        cdef double value = self.evaluate(), gain, worst
        cdef bint is_modelled = False
        self.n_known = self.n_lines = self.n_sweeps = 0
        while self.n_sweeps < most_sweeps and value == value:
            self.exchange(before, False)
            self.excess, self.error, self.has_switched, self.n_sweeps, gain = 0, 0, False, self.n_sweeps + 1, 0
            for at in range(self.n_awake):
                gain += self.visit(self.awake[at])
            if self.excess <= excess and gain <= enough or gain <= 1e-26 * fabs(value):
                return True
            if self.has_switched:
                is_modelled, self.n_lines = False, 0
            elif not is_modelled:
                is_modelled = self.model_lengths() == 0
            if self.n_lines and gain <= enough and self.error <= 4 * excess:
                self.settle()
                self.polish(excess)
                return True
            gain += self.correct_lengths(&worst) if self.n_lines else 0
            self.settle()
            value = self.accept(before, value, gain)
            self.heed_signals()
        return False

    cdef void add_margins(self, double* margins, const double* coef, const double* origin) noexcept nogil:
        """Those of coef - origin. `origin` may be NULL."""
        cdef Index at, i, k, count, last = self.n_columns * self.n_margins
        for at in range(self.n_awake):
            count = self.awake[at].size * self.n_margins
            self.gather(self.awake[at], coef, self.room)
            if origin != NULL:
                self.gather(self.awake[at], origin, self.room + count)
                add_scaled(self.room, -1, self.room + count, count)
            if dot(self.room, self.room, count):
                self.margins_of(self.awake[at], self.room, NULL, self.move)
                for i in range(self.length):
                    margins[i] += self.move[i]
        for k in range(self.n_margins):
            for i in range(k * self.stride, k * self.stride + self.n_rows):
                margins[i] += coef[last + k] - (0 if origin == NULL else origin[last + k])

    cdef void shift_intercepts(self, double* coef, double sign) noexcept nogil:
        cdef Index j, k
        cdef double total
        for k in range(self.n_margins):
            total = 0
            for j in range(self.n_columns):
                total += self.centre[j] * coef[j * self.n_margins + k]
            coef[self.n_columns * self.n_margins + k] += sign * total

    def descend(
        self, GroupNorms penalty, const unsigned char[::1] wanted, start, anchor, gradient, bint is_last_end,
        double excess, double enough, Index most_sweeps,
    ):
        """Sweep the groups of the `wanted` columns, which are copied, and include all that `start` or `anchor` use.

        The loss has `gradient` at `anchor`, which may be where the last descent ended. Returns the new coefficients,
        and whether they have settled: see `iterate`.
        """
        cdef Index g, j, k, n_margins = self.n_margins, last = self.n_columns * n_margins
        cdef bint is_settled
        out, anchor, gradient = np.array(start, order="C"), np.array(anchor, order="C"), np.array(gradient, order="C")
        self.coef, self.anchor, self.base = doubles_of(out), doubles_of(anchor), doubles_of(gradient)
        self.penalty, self.brief, self.n_awake, self.size = penalty, Arena(), 0, n_margins
        for g in range(penalty.n_groups):
            if self.blocks[g].size and wanted[self.blocks[g].rows[0]]:
                self.awake[self.n_awake], self.n_awake = self.blocks + g, self.n_awake + 1
                self.size += self.blocks[g].size * n_margins
        self.ends = self.brief.doubles(ANDERSON_MEMORY * (2 * self.size + self.length))
        cdef double* points = self.brief.doubles(3 * (self.size + self.length))
        with nogil:
            self.shift_intercepts(self.coef, 1)
            self.shift_intercepts(self.anchor, 1)
            for k in range(n_margins):
                for j in range(self.n_columns):
                    self.base[j * n_margins + k] -= self.centre[j] * self.base[last + k]
            if not is_last_end:
                clear(self.margins, self.length)
                for k in range(0 if self.offset is None else n_margins):
                    memcpy(self.margins + k * self.stride, &self.offset[k * self.n_rows], self.n_rows * sizeof(double))
                self.add_margins(self.margins, self.anchor, NULL)
            memcpy(self.anchor_margins, self.margins, self.length * sizeof(double))
            memcpy(self.anchor_residuals, self.margins, self.length * sizeof(double))
            self.curvature.loss.derive(self.whole(self.anchor_residuals), self.curvature.targets)
            self.add_margins(self.margins, self.coef, self.anchor)
            is_settled = self.iterate(points, excess, enough, most_sweeps)
            self.settle()
            self.shift_intercepts(self.coef, -1)
        return out, is_settled
