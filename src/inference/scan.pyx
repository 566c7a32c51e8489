# Adds each of many columns in turn to a fit of two classes.

ctypedef fused candidate:
    signed char
    float
    double

cpdef enum Finding:
    ESTIMATED
    UNDECIDED
    NOT_FINITE
    CONSTANT
    ALIASED
    SEPARATING

cdef double LEAST_UNEXPLAINED = 1e-3  # of a column's squared length: with less, a difference of sums loses digits
cdef double FIRST_REACH = 3  # of the margins: a longer first step may land where the loss is flat
cdef double CHORD_REACH = 0.7  # within this, no curvature doubles, so steps by the known fit's Hessian converge

cdef enum:
    MOST_CHORD_STEPS = 4
    GATHERED_COLUMNS = 8
    GATHERED_ROWS = 64


cdef class Scan(Refit):
    """Without `refits`, it stops at the first step, which gives the score test.

    A column is fitted on the rows where it is not NaN.
    For a robust error, each row has a cluster, and a factor for its weighted residual.
    """

    cdef const Index[::1] rows, clusters
    cdef const double[::1] factors
    cdef double[::1] cluster_sums
    cdef double* gathered
    cdef double* weighted
    cdef double* known_residuals
    cdef double* known_curvatures
    cdef double* present_weights
    cdef const double* known_weights
    cdef double least_share
    cdef bint refits, has_intercept

    def __init__(
        self, columns, y, weights, margins, bint is_penalised, rows, bint refits, bint has_intercept,
        double least_share, clusters=None, factors=None,
    ):
        """`rows` are the candidates' that are used. One is aliased with under `least_share` of its length left."""
        Refit.__init__(self, columns, y, weights, margins, is_penalised)
        self.rows, self.refits, self.has_intercept, self.least_share = rows, refits, has_intercept, least_share
        self.clusters, self.factors = clusters, factors
        self.cluster_sums = None if clusters is None else np.empty(clusters.max() + 1)
        self.gathered = self.arena.doubles((GATHERED_COLUMNS + 4) * self.n_rows)
        self.weighted = self.gathered + GATHERED_COLUMNS * self.n_rows
        self.known_residuals, self.known_curvatures = self.weighted + self.n_rows, self.weighted + 2 * self.n_rows
        self.present_weights, self.known_weights = self.weighted + 3 * self.n_rows, self.weights
        self.size += 1
        with nogil:
            binomial_loss(self.margins, self.y, self.weights, self.n_rows, self.known_residuals, self.state)
            self.set_curvatures(self.weights, 0, self.n_rows, self.known_curvatures)

    cdef void leave_out_missing(self, double* column) noexcept nogil:
        """Give rows of NaN no weight, and the others' mean, so that the known fit still gives a good start."""
        cdef vd total = splat(0), count = splat(0), x, weight
        cdef Index i
        for i in range(self.n_rows // VD):
            x = load(column + i * VD)
            weight = if_less(magnitude(x), splat(INFINITY), load(self.known_weights + i * VD), splat(0))
            store(self.present_weights + i * VD, weight)
            total += if_less(splat(0), weight, weight * x, splat(0))
            count += weight
        self.weights = self.present_weights
        cdef double mean = lane_sum(total) / lane_sum(count)
        for i in range(self.n_rows):
            column[i] = column[i] if column[i] == column[i] else mean

    cdef Finding standardise(self, double* column, double* scale) noexcept nogil:
        """Bring it within [-1, 1], and see whether it is of use."""
        cdef vd case_high = splat(-INFINITY), case_low = case_high, control_high = case_high, control_low = case_high
        cdef vd nothing = splat(0), none = case_high, x, y, cases, controls
        cdef Index i
        for i in range(self.n_rows // VD):  # the lows are kept negated
            x, y = load(column + i * VD), load(self.y + i * VD)
            cases, controls = load(self.weights + i * VD) * y, load(self.weights + i * VD) * (splat(1) - y)
            nothing += x - x
            case_high = larger(case_high, if_less(splat(0), cases, x, none))
            case_low = larger(case_low, if_less(splat(0), cases, -x, none))
            control_high = larger(control_high, if_less(splat(0), controls, x, none))
            control_low = larger(control_low, if_less(splat(0), controls, -x, none))
        if lane_sum(nothing) != 0:
            return NOT_FINITE
        cdef double high = largest_lane(larger(case_high, control_high))
        cdef double low = -largest_lane(larger(case_low, control_low))
        cdef double centre = 0.5 * column[0] * self.has_intercept  # halves, so that no difference overflows
        cdef double extent = max(0.5 * high - centre, centre - 0.5 * low)
        if not extent > 1e-300 or (self.has_intercept and high == low):
            return CONSTANT
        scale[0] = 0.5 / extent
        for i in range(self.n_rows // VD):
            store(column + i * VD, (splat(0.5) * load(column + i * VD) - splat(centre)) * splat(1 / extent))
        if self.is_penalised:
            return ESTIMATED
        if self.has_cut(largest_lane(control_high), -largest_lane(case_low)):
            return SEPARATING
        return SEPARATING if self.has_cut(largest_lane(case_high), -largest_lane(control_low)) else ESTIMATED

    cdef inline bint has_cut(self, double below, double above) noexcept nogil:
        return below <= above if self.has_intercept else below <= 0 <= above

    cdef double unexplained(self, double* column) noexcept nogil:
        """Its information given the other columns, or zero if it is aliased. Its fit by them is left in `coef`."""
        cdef Index attempt, i, j, last = self.size - 1
        cdef double whole, left, least = 0
        for attempt in range(3):
            for i in range(self.n_rows):
                self.weighted[i] = self.known_curvatures[i] * column[i]
            clear(self.coef, last)
            add_lines_dots(self.lines, last, 0, self.n_rows, self.weighted, self.coef)
            whole = dot(column, self.weighted, self.n_rows)
            left = whole - dot(self.coef, self.coef, last)
            if attempt == 0:
                least = self.least_share * self.least_share * whole
            if left > max(LEAST_UNEXPLAINED * whole, least):
                return left
            for j in range(last):
                add_scaled(column, -self.coef[j], self.lines[j], self.n_rows)
        return 0

    cdef void set_gradient(self) noexcept nogil:
        cdef Index start = 0, count, i
        cdef vd residual
        clear(self.gradient, self.size)
        while start < self.n_rows:
            count = min(<Index>BLOCK_ROWS, self.n_rows - start)
            memcpy(self.panel, self.margins + start, count * sizeof(double))
            self.add_margins(self.coef, start, count, self.panel)
            for i in range(count // VD):
                residual = sigmoid_of(load(self.panel + i * VD)) - load(self.y + start + i * VD)
                store(self.panel + i * VD, residual * load(self.weights + start + i * VD))
            add_lines_dots(self.lines, self.size, start, count, self.panel, self.gradient)
            start += count

    cdef void take_chord_steps(self, const double* direction) noexcept nogil:
        """Improve the start by steps that keep the known fit's Hessian, and so cost a third of Newton's.

        That Hessian's inverse is the identity among the known columns, plus the square of `direction`.
        """
        cdef double before = self.reach_of(self.coef), reach
        cdef Index _step, j, last = self.size - 1
        if before > CHORD_REACH:
            return
        for _step in range(MOST_CHORD_STEPS):
            self.set_gradient()
            for j in range(self.size):
                self.step[j] = -self.gradient[j] if j < last else 0
            add_scaled(self.step, -dot(direction, self.gradient, self.size), direction, self.size)
            if not (reach := self.reach_of(self.step)) < before:
                return
            add_scaled(self.coef, 1, self.step, self.size)
            if 3 * reach * reach <= self.settled * before:  # the next step would be too short to matter
                return
            before = reach

    cdef double robust_error(self) noexcept nogil:
        """Of the last coefficient, at the point that was evaluated last."""
        cdef Index i, count = self.cluster_sums.shape[0]
        cdef double* sums = &self.cluster_sums[0]
        clear(self.step, self.size)
        self.step[self.size - 1] = 1
        self.factor.solve_vector(self.step)
        clear(self.weighted, self.n_rows)
        self.add_margins(self.step, 0, self.n_rows, self.weighted)
        clear(sums, count)
        for i in range(self.n_rows):
            sums[self.clusters[i]] += self.weighted[i] * self.residuals[i] * self.factors[i]
        return sqrt(dot(sums, sums, count))

    cdef int estimate(self, double* column, double* out) except -1 nogil:
        """Returns the finding, and writes the coefficient, its error, and Firth's likelihood ratio statistic."""
        cdef Index i, last = self.size - 1
        cdef double scale = 1, left, unit, first_step, length, held = 0
        self.weights = self.known_weights
        cdef Finding finding = self.standardise(column, &scale)
        cdef bint has_missing = finding == NOT_FINITE
        if has_missing:
            self.leave_out_missing(column)
            finding = self.standardise(column, &scale)
        if finding != ESTIMATED:
            return finding
        if not (left := self.unexplained(column)):
            return ALIASED
        unit = 1 / sqrt(left)
        scale, first_step = scale * unit, -unit * dot(column, self.known_residuals, self.n_rows)
        if not (self.refits or has_missing) and self.clusters is None:
            out[0], out[1] = scale * first_step, scale
            return ESTIMATED
        for i in range(self.n_rows):
            column[i] *= unit
        self.lines[last], self.extents[last] = column, largest_magnitude(column, self.n_rows)
        for i in range(self.size):  # the direction in which only the unexplained part of the column acts
            self.trial[i], self.coef[i] = -unit * self.coef[i] if i < last else 1, 0
        if self.refits and not self.is_penalised:
            length = copysign(min(fabs(first_step), FIRST_REACH / self.extents[last]), first_step)
            add_scaled(self.coef, length, self.trial, self.size)
            self.take_chord_steps(self.trial)
        if self.is_penalised:
            if not self.minimise(last):
                return UNDECIDED
            held = self.value
        if not self.refits:
            if (has_missing and not self.minimise(last)) or not self.evaluate(self.coef) < INFINITY:
                return UNDECIDED
            first_step = -self.gradient[last] * self.last_error * self.last_error
        elif not self.minimise(self.size):
            return UNDECIDED
        out[0] = scale * (self.coef[last] if self.refits else first_step)
        out[1] = scale * (self.last_error if self.clusters is None else self.robust_error())
        out[2] = max(2 * (held - self.value), 0)
        return ESTIMATED

    def run(self, const candidate[:, :] block, double[:, ::1] out, signed char[::1] findings):
        """Fill a row of `out` and an entry of `findings` for each column of `block`."""
        cdef Index first = 0, count, start, i, k
        cdef double* column
        with nogil:
            while first < block.shape[1]:
                count, start = min(<Index>GATHERED_COLUMNS, block.shape[1] - first), 0
                while start < self.n_rows:  # in tiles, which suit either order
                    for k in range(count):
                        column = self.gathered + k * self.n_rows
                        for i in range(start, min(start + GATHERED_ROWS, self.n_rows)):
                            column[i] = block[self.rows[i], first + k]
                    start += GATHERED_ROWS
                for k in range(count):
                    findings[first + k] = self.estimate(self.gathered + k * self.n_rows, &out[first + k, 0])
                first += count
