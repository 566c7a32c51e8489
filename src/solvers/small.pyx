# Newton's method for small problems in one call, where the Python around each step would be most of the time.
# It takes the ordinary case only, and leaves whatever needs a decision to the general loop.

cdef double GRADIENT_ERROR = 1e-14  # of the sum of its terms' sizes

cdef double LARGEST_TERMS = 1e13  # of a margin, whose rounding error would then show in the loss
cdef double SWAMPING = 1e7  # times a column's smallest value

cdef double KEPT_GAP = 3e-3, KEPT_RATE = 0.05  # an old Hessian serves within this gap, while it falls at this rate
cdef double KEPT_CHANGE = 0.1  # of the objective: within it, the last fit's Hessian serves the next along a path

cdef enum:
    KEPT_PASSES = 6  # that a Hessian must cost to be kept
    LEAST_NEWCOMERS = 20  # coefficients that may leave zero in one step
    MOST_REFINEMENTS = 10
    WILD_WORK = 500_000  # coefficients², summed over the steps that promise far more than the whole objective


cdef int compare_doubles(const void* a, const void* b) noexcept nogil:
    return ((<const double*>a)[0] < (<const double*>b)[0]) - ((<const double*>a)[0] > (<const double*>b)[0])


cdef class Columns(Dense):
    """Finite float64 columns. Margins leave out the coefficients at zero, if those are most."""

    cdef void add_margins(self, Block block, const double* coef, Scratch scratch) noexcept nogil:
        cdef Index j, k, n_used = 0, width = self.n_columns + 1
        for j in range(width * block.n_classes):
            n_used += coef[j] != 0
        if self.by_rows or 2 * n_used > width * (1 + block.n_classes // 4):
            self.product(block, <double*>coef, False, 1)
            return
        for j in range(self.n_columns):
            for k in range(block.n_classes):
                if coef[k * width + j] != 0:
                    add_scaled(
                        block.z + k * block.stride, coef[k * width + j], <const double*>self.address(block.start, j),
                        block.n_rows,
                    )


cdef class SmallFit(Job):
    """Fits of a centred, dense copy of X. Vectors hold the coefficients margin by margin."""

    cdef Arena arena
    cdef Curvature curvature
    cdef ElasticNet penalty
    cdef LossPass evaluation
    cdef DualPass dual
    cdef MagnitudePass magnitudes
    cdef SmallHessian hessian
    cdef Terms* table
    cdef Quadratic quadratic
    cdef Cholesky intercept_factor
    cdef LineSearch search
    cdef const double[::1] offset
    cdef Index width, n_margins, size, capacity, n_chosen
    cdef double* centre
    cdef double* norms
    cdef double* coef
    cdef double* gradient  # and after it, the loss
    cdef double* trial
    cdef double* step
    cdef double* sums
    cdef double* tolerance
    cdef double* matrix
    cdef double* intercept_hessian
    cdef Index* intercepts  # their places in the vectors
    cdef Index* members
    cdef unsigned char* chosen
    cdef double value, built_at  # the objective now, and where a Hessian that is worth keeping was built
    cdef readonly double lower_bound
    cdef readonly Index n_passes, n_hessians
    cdef readonly bint is_usable
    cdef readonly cnp.ndarray means  # of the columns, if the rows have no weights
    cdef bint has_free_intercept

    def __cinit__(self, Matrix matrix, Curvature curvature, const double[::1] offset, bint centred, Index capacity):
        """At most `capacity` coefficients can be away from zero."""
        self.arena, self.curvature, self.offset, self.search = Arena(), curvature, offset, LineSearch()
        self.width, self.n_margins = matrix.n_columns + 1, curvature.loss.n_margins
        self.size = self.width * self.n_margins
        self.capacity = capacity = min(capacity, self.size)
        cdef Index k, spacing = self.size + 1
        self.centre = self.arena.zeros(9 * spacing + 7 * capacity)
        self.norms, self.coef = self.centre + spacing, self.centre + 2 * spacing
        self.gradient, self.trial = self.centre + 3 * spacing, self.centre + 4 * spacing
        self.step, self.sums = self.centre + 5 * spacing, self.centre + 6 * spacing
        self.tolerance, self.chosen = self.centre + 7 * spacing, <unsigned char*>(self.centre + 8 * spacing)
        self.quadratic, self.matrix = Quadratic(capacity), self.arena.doubles(capacity * capacity)
        self.quadratic.x = self.centre + 9 * spacing
        self.quadratic.gradient, self.members = self.quadratic.x + capacity, <Index*>(self.quadratic.x + 2 * capacity)
        self.quadratic.terms = <Terms*>(self.quadratic.x + 3 * capacity)
        self.table, self.hessian = <Terms*>self.arena.take(self.size * sizeof(Terms)), SmallHessian()
        self.has_free_intercept, self.intercepts = centred, self.arena.indices(self.n_margins)
        self.intercept_factor = Cholesky(self.n_margins)
        self.intercept_hessian = self.arena.doubles(self.n_margins * self.n_margins)
        for k in range(self.n_margins):
            self.intercepts[k] = (k + 1) * self.width - 1
        matrix = self.copy(matrix, centred)
        self.evaluation, self.dual = LossPass(matrix, curvature), DualPass(matrix, curvature)
        self.magnitudes = MagnitudePass(matrix, curvature)
        self.evaluation.offset = self.magnitudes.offset = optional(offset)
        self.dual.coef, self.magnitudes.coef = self.step, self.coef

    cdef Dense copy(self, Matrix matrix, bint centred):
        cdef Index i, j, n_rows = matrix.n_rows, n_columns = matrix.n_columns, stride = round_up(n_rows, 32) + 16
        cdef double* columns = self.arena.doubles(self.width * stride)
        cdef const double* weights = self.curvature.targets.weights
        cdef Scratch scratch = take_room(self.arena, matrix, 1).scratch
        cdef cnp.npy_intp shape[2]
        cdef Row row
        shape[0], shape[1] = n_columns, stride
        self.means = cnp.PyArray_EMPTY(1, shape, cnp.NPY_DOUBLE, 0)
        with nogil:
            clear(columns, n_columns * stride * matrix.is_sparse)
            for i in range(n_rows):
                row, columns[n_columns * stride + i] = matrix.row(i, scratch), 1
                for j in range(row.size):
                    columns[column_at(row, j) * stride + i] = row.values[j]
            self.is_usable, self.norms[n_columns] = True, sqrt(n_rows)
            for j in range(n_columns):
                self.is_usable &= self.centre_column(j, columns + j * stride, n_rows, weights, centred)
        self.hessian.prepare(columns, self.norms, stride, self.width, self.curvature, self.capacity)
        return Columns(cnp.PyArray_SimpleNewFromData(2, shape, cnp.NPY_DOUBLE, columns)[:, :n_rows].T)

    cdef bint centre_column(self, Index j, double* x, Index n_rows, const double* weights, bint centred) noexcept nogil:
        """Returns whether its size is ordinary. The centre is the mean, unless that would swamp the small values."""
        cdef Index i, first = 0
        cdef vd low, high, total = splat(0), least = splat(INFINITY), values
        cdef double base, mean
        if weights != NULL:  # a row without weight may hold anything finite
            while weights[first] == 0 and first < n_rows - 1:
                first += 1
            for i in range(n_rows):
                x[i] = x[i] if weights[i] != 0 else x[first] + 0 * x[i]
        for i in range(n_rows, round_up(n_rows, VD)):
            x[i] = x[0]
        low = high = load(x)
        for i in range((n_rows + VD - 1) // VD):
            low, high = -larger(-low, -load(x + i * VD)), larger(high, load(x + i * VD))
        base = clipped(0, -largest_lane(-low), largest_lane(high)) * centred  # subtracting this loses no digit
        for i in range((n_rows + VD - 1) // VD):
            values = load(x + i * VD) - splat(base)
            total += values
            least = -larger(-least, if_less(splat(0), magnitude(values), -magnitude(values), -least))
        mean = (lane_sum(total) - (round_up(n_rows, VD) - n_rows) * (x[0] - base)) / n_rows
        (<double*>cnp.PyArray_DATA(self.means))[j] = base + mean
        self.centre[j] = base + mean * (centred and fabs(mean) < -SWAMPING * largest_lane(-least))
        for i in range(n_rows):
            x[i] -= self.centre[j]
        self.norms[j] = sqrt(dot(x, x, n_rows)) + TINY
        return self.norms[j] < 1e50 and (self.norms[j] > 1e-50 or largest_lane(high) == -largest_lane(-low) == base)

    cdef inline Terms terms(self, Index at) noexcept nogil:
        return self.table[at]

    cdef double evaluate(self, const double* coef, double* slope) except? -1 nogil:
        """Returns the objective, and leaves the gradient and the slope on arriving along the step."""
        cdef double value
        cdef Index at
        cdef Terms terms
        self.evaluation.coef, self.n_passes = coef, self.n_passes + 1
        self.evaluation.sum_into(self.gradient)
        value, slope[0] = self.gradient[self.size], 0
        for at in range(self.size):
            if coef[at] != 0 or self.step[at] != 0:
                terms = self.terms(at)
                value += (0.5 * terms.l2 * fabs(coef[at]) + terms.l1) * fabs(coef[at])
                slope[0] += self.step[at] * (
                    self.gradient[at] + terms.l2 * coef[at] + smooth_piece(coef[at] or -self.step[at], terms).l1
                )
        return value

    cdef bint choose(self) noexcept nogil:
        """The working set: the coefficients in use, and those that most want to be. False if it is too large."""
        cdef Index at, n_used = 0, n_waiting = 0, n_new
        cdef double least = 0
        cdef Terms terms
        for at in range(self.size):
            terms = self.terms(at)
            self.chosen[at] = self.coef[at] != 0 or is_inside(0, terms)
            # One that is nearly ready to leave zero often does so once the others have moved.
            self.trial[at] = (violation(0, self.gradient[at], terms) + 0.05 * terms.l1) / self.norms[at % self.width]
            if self.chosen[at]:
                n_used += 1
            elif self.trial[at] > 0:
                self.sums[n_waiting], n_waiting = self.trial[at], n_waiting + 1
        n_new = min(max(n_used, <Index>LEAST_NEWCOMERS), self.capacity - n_used)
        if n_new < min(n_waiting, <Index>LEAST_NEWCOMERS // 2):
            return False
        if n_waiting > n_new:
            qsort(self.sums, n_waiting, sizeof(double), compare_doubles)
            least = self.sums[n_new - 1]
        self.n_chosen = 0
        for at in range(self.size):
            if not self.chosen[at] and n_new and self.trial[at] > 0 and self.trial[at] >= least:
                self.chosen[at], n_new = True, n_new - 1
            if self.chosen[at]:
                self.members[self.n_chosen], self.n_chosen = at, self.n_chosen + 1
        return True

    cdef bint has_newcomers(self) noexcept nogil:
        """Whether a coefficient outside the working set has left zero, or wants to."""
        cdef Index at
        for at in range(self.size):
            if not self.chosen[at] and (self.coef[at] != 0 or violation(0, self.gradient[at], self.terms(at)) > 0):
                return True
        return False

    cdef void centre_model(self) noexcept nogil:
        cdef Index place, at
        for place in range(self.n_chosen):
            at = self.members[place]
            self.quadratic.terms[place], self.quadratic.x[place] = self.terms(at), self.coef[at]
            self.quadratic.has_factor &= self.quadratic.ridge[place] == self.quadratic.terms[place].l2
            self.quadratic.ridge[place] = self.quadratic.terms[place].l2
            self.quadratic.gradient[place] = self.gradient[at] + self.quadratic.ridge[place] * self.coef[at]

    cdef double take_step(self) noexcept nogil:
        """Set the step from the model's minimum, and return the objective's slope along it, as the model has it."""
        cdef Index place, at
        cdef double slope = 0, aim
        clear(self.step, self.size)
        for place in range(self.n_chosen):
            at, aim = self.members[place], self.quadratic.x[place]
            self.step[at] = aim - self.coef[at]
            slope += self.step[at] * (self.gradient[at] + self.quadratic.ridge[place] * self.coef[at])
            slope += self.quadratic.terms[place].l1 * (fabs(aim) - fabs(self.coef[at]))
        return slope

    cdef inline double gap(self) noexcept nogil:
        cdef Grid grid = Grid(1, self.width)
        return self.penalty.gap_at(
            Layout(self.coef, grid), Layout(self.sums, grid), Layout(self.tolerance, grid), self.n_margins,
            self.gradient[self.size], self.sums[self.size],
        )

    cdef bint lacks_only_intercepts(self, double goal) noexcept nogil:
        """Whether the gap would be under `goal` if the intercepts' gradient were zero."""
        cdef Index k
        cdef double gap
        for k in range(self.n_margins):
            self.trial[k], self.sums[self.intercepts[k]] = self.sums[self.intercepts[k]], 0
        gap = self.gap()
        for k in range(self.n_margins):
            self.sums[self.intercepts[k]] = self.trial[k]
        return gap <= goal

    cdef int settle_intercepts(self) except -1 nogil:
        """Newton's step on them alone. It zeroes their gradient at once, where a rough Hessian takes many passes."""
        cdef Index k, count = self.n_margins
        self.hessian.compute(self.intercepts, count, False, self.intercept_hessian)
        clear(self.trial, count)
        for k in range(count):
            self.intercept_factor.members[k] = k
        if not self.intercept_factor.factor(self.intercept_hessian, count, self.trial, count):
            return False
        for k in range(count):
            self.trial[k] = self.sums[self.intercepts[k]]
        self.intercept_factor.solve_vector(self.trial)
        for k in range(count):
            self.step[self.intercepts[k]] -= self.trial[k]
        return True

    cdef int prove(self, double goal, bint has_free_columns, bint is_rough) except -1 nogil:
        """Whether the dual point that the step gives, refined if need be, has a gap under `goal`."""
        cdef Index k, place, n_refined = 0, n_settled = 0
        cdef double gap
        clear(self.tolerance, self.size)
        for k in range(self.n_margins):
            self.tolerance[self.intercepts[k]] = 2 * GRADIENT_ERROR * self.gradient[self.size]
        while n_refined < (MOST_REFINEMENTS if is_rough else 4):
            self.dual.sum_into(self.sums)
            add_scaled(self.sums, 1, self.gradient, self.size)
            self.n_passes, gap = self.n_passes + 1, self.gap()
            if self.dual.take_largest_drop() > 0.5 and has_free_columns:
                return False  # they may separate some rows
            if not gap <= goal and is_rough and self.has_free_intercept and n_settled < 2:
                if self.lacks_only_intercepts(goal) and self.settle_intercepts():
                    n_settled += 1
                    continue
            if not gap <= goal and n_refined == (0 if has_free_columns else 1 + is_rough):
                self.magnitudes.sum_into(self.trial)
                clear(self.tolerance, self.size)
                add_scaled(self.tolerance, GRADIENT_ERROR, self.trial, self.size)
                self.n_passes, gap = self.n_passes + 1, self.gap()
            if gap <= goal:
                self.lower_bound = self.value - gap
                return True
            n_refined += 1
            for place in range(self.n_chosen):
                self.trial[place] = self.quadratic.ridge[place] * self.quadratic.x[place]
                self.trial[place] += self.sums[self.members[place]]
                self.trial[place] += smooth_piece(self.quadratic.x[place], self.quadratic.terms[place]).l1
            self.quadratic.mark_face()
            if not self.quadratic.divide(self.trial):
                return False
            for place in range(self.n_chosen):
                self.step[self.members[place]] -= self.trial[place]
        return False

    cdef double move(self, double slope, bint may_expand) except -1 nogil:
        """Search along the step. Returns the length taken, or zero."""
        cdef double length, value, best = 0, arrival
        cdef Index at
        cdef Terms terms
        self.search.begin(self.value, slope, may_expand, 0.1)
        while True:
            length = best if self.search.is_over else self.search.length
            for at in range(self.size):
                self.trial[at] = self.coef[at]
                if self.step[at] != 0:
                    terms = self.terms(at)
                    self.trial[at] = clipped(self.coef[at] + length * self.step[at], terms.lower, terms.upper)
            value = self.evaluate(self.trial, &arrival)
            if not self.search.is_over and self.search.test(value, arrival):
                best = length
            if self.search.is_over and best == length:
                memcpy(self.coef, self.trial, self.size * sizeof(double))
                self.value = value
                return length

    cdef int iterate(self, double target, double proven, double* history, Index most_steps) except? -1 nogil:
        """Returns the number of steps, and a negative one if they only made a start; 0 for any other failure."""
        cdef bint has_free_columns = False, is_proven, is_large, is_kept, may_round
        cdef double estimate = 1, before = 1, gain, slope, length
        cdef Index at, count, wild_work = 0
        cdef Terms terms
        for at in range(self.size):
            terms = self.terms(at)
            if at % self.width < self.width - 1:
                has_free_columns |= terms.l1 == 0 and terms.l2 == 0
        clear(self.step, self.size)
        self.value = self.evaluate(self.coef, &slope)
        may_round = 1e-6 < self.value < 1e20 and not has_free_columns
        is_large = fabs(self.value - self.built_at) < KEPT_CHANGE * self.built_at
        for count in range(most_steps):
            # A Hessian costs many passes. Near the optimum an old one serves, and far from it a rough one.
            is_kept = is_large and (count == 0 or estimate < KEPT_GAP and estimate < KEPT_RATE * before)
            if not is_kept or self.has_newcomers():
                self.built_at = 0
                if not self.choose():
                    return -count - 2
                may_round &= count < 3 or estimate < 0.7 * before or estimate > 0.01
                self.hessian.compute(self.members, self.n_chosen, may_round and (estimate > 1e-5), self.matrix)
                self.quadratic.hold(self.matrix, self.n_chosen)
                self.n_hessians += 1
                is_large = self.n_chosen * self.n_chosen > KEPT_PASSES * 8 * self.size
                self.built_at = self.value * is_large
            self.centre_model()
            gain = self.quadratic.descend(0.01 if estimate > 1e-4 else 0, 0)
            if gain <= target * self.value and estimate > 1e-4:
                gain += self.quadratic.descend(0, 0)
            estimate, before = gain / self.value, estimate
            if not estimate < INFINITY:
                return 0
            wild_work += (estimate > 10) * self.n_chosen * self.n_chosen
            if wild_work > WILD_WORK:  # the Hessian is singular, and only the general loop damps it
                return -count - 1
            self.take_step()
            is_proven = estimate <= target and (
                proven == INFINITY or self.prove(proven * self.value, has_free_columns, is_large or self.hessian.single)
            )
            length = self.move(self.take_step(), not is_proven)
            history[3 * count], history[3 * count + 1], history[3 * count + 2] = self.value, estimate, perf_counter()
            if is_proven:
                return count + 1
            if estimate <= target or length < 0.5:
                is_large, may_round = False, may_round and estimate > target and length > 0.1
            if length == 0 or has_free_columns and (length > 2 and estimate < TAIL_SLOPE or self.value < 1e-30):
                return 0
            self.heed_signals()
        return 0

    def fit(self, ElasticNet penalty, double[:, ::1] coef, double target, double proven, double[:, ::1] history):
        """Improve `coef` until the estimated relative gap is under `target` and the duality gap under `proven`.

        Returns the number of steps, each with its objective, estimated gap and clock time in `history`, and the loss.
        With no steps, the problem is not an ordinary one, and `coef` is as it was or better.
        """
        cdef Index j, k, n_steps, last = self.width - 1
        self.penalty, self.n_passes, self.n_hessians, self.lower_bound = penalty, 0, 0, -INFINITY
        with nogil:
            for k in range(self.n_margins):
                for j in range(self.width):
                    self.coef[k * self.width + j], self.table[k * self.width + j] = coef[j, k], penalty.terms(j, k)
                self.coef[k * self.width + last] += dot(self.centre, self.coef + k * self.width, last)
            n_steps = self.iterate(target, proven, &history[0, 0], history.shape[0])
            for k in range(self.n_margins):
                for j in range(last):
                    n_steps *= fabs(self.centre[j] * self.coef[k * self.width + j]) < 0.1 * LARGEST_TERMS
            for k in range(self.n_margins if n_steps else 0):
                for j in range(self.width):
                    coef[j, k] = self.coef[k * self.width + j]
                coef[last, k] -= dot(self.centre, self.coef + k * self.width, last)
        return max(n_steps, 0), self.gradient[self.size], n_steps != 0
