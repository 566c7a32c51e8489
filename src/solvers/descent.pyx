# Block coordinate descent on the true objective of sparse columns, under an elastic net with bounds.
#
# A quadratic model of the loss is poor for a rare column, whose few margins move far. So each row keeps the
# exponentials of its margins, and a visit takes one safe Newton step for one block and margin. A free intercept follows
# each step, as if the columns were centred.

cdef double SAFE_MOVE = 1.5  # a Newton step that moves no margin further than this is sure to descend
cdef double LONGEST_MOVE = 12
# The intercept follows to first order only, and its slope drifts by about what the steps gain. Unchecked, that feeds
# on itself, so it is visited again once the gain is this share of its curvature.
cdef double MOST_DRIFT = 0.05

cdef enum:
    VISIT_ENTRIES = 25  # a visit costs as much as this many entries for each column
    FOCUS_LEVELS = 4
    MOST_REVISITS = 100

cdef struct ColumnBlock:  # dense on the rows where any of its columns has an entry
    const int* rows
    const double* values  # column by column
    Index n_rows
    Index first  # of its columns
    Index size


cdef inline vd log_of_one_plus(vd t) noexcept nogil:
    return with_sign_of(log1p_nonnegative(magnitude(t) / if_less(t, splat(0), splat(1) + t, splat(1))), t)


cdef class BlockDescent(Job):
    """Coefficients have a row for each of the `chosen` columns of [X, 1], which go block by block."""

    cdef Arena arena
    cdef Curvature curvature
    cdef Quadratic quadratic
    cdef ColumnBlock* blocks
    cdef Terms* terms  # by margin and column
    cdef const double* weights
    cdef const double[::1] offset
    cdef unsigned char[:, ::1] awake
    cdef double* observed  # the columns' sums over the rows of each class
    cdef double* odds  # by margin and row
    cdef double* earlier  # for several margins, the sum of a row's odds before the one that is swept
    cdef double* later  # and for each margin, the sum of those after it
    cdef double* chances
    cdef double* variances
    cdef double* moves
    cdef double* losses
    cdef double hessian[LARGEST_BLOCK * LARGEST_BLOCK]
    cdef double aim[LARGEST_BLOCK]
    cdef double slopes[LARGEST_BLOCK]
    cdef double model_slopes[LARGEST_BLOCK]
    cdef double means[LARGEST_BLOCK]
    cdef double* gains  # of each block's last visit
    cdef Index* focus
    cdef double intercept_curvature  # infinite while the intercept does not follow
    cdef double shift, growth  # what it has moved since the odds were written, and the exponential of that
    cdef Index n_rows, n_columns, n_margins, n_blocks
    cdef readonly Index n_entries
    cdef readonly object scales  # the root of each coefficient's curvature at its last visit

    def __cinit__(
        self, Matrix columns, const Index[::1] chosen, const Index[::1] starts, unsigned char[:, ::1] awake,
        Curvature curvature, const double[::1] offset, ElasticNet penalty,
    ):
        """The intercept comes first. Only the margins that are `awake` for a block are visited."""
        cdef Index b, a, k, length, n_slots = 0, n_values = 0, room = curvature.n_rows + 2 * VD
        self.arena, self.curvature, self.offset, self.awake = Arena(), curvature, offset, awake
        self.n_rows, self.n_columns, self.n_margins = curvature.n_rows, chosen.shape[0], curvature.loss.n_margins
        self.n_blocks, self.weights = starts.shape[0] - 1, curvature.targets.weights
        self.quadratic, self.scales = Quadratic(LARGEST_BLOCK), np.zeros((self.n_columns, self.n_margins))
        self.quadratic.x, self.quadratic.gradient = self.aim, self.model_slopes
        self.blocks = <ColumnBlock*>self.arena.take(self.n_blocks * sizeof(ColumnBlock))
        self.terms = <Terms*>self.arena.take(self.n_columns * self.n_margins * sizeof(Terms))
        self.observed = self.arena.zeros(self.n_columns * self.n_margins)
        self.odds, self.later = self.arena.doubles(self.n_margins * room), self.arena.doubles(self.n_margins * room)
        self.earlier = self.arena.doubles(room)
        self.chances, self.variances = self.arena.zeros(room), self.arena.zeros(room)
        self.moves = self.arena.zeros(room)
        self.gains, self.focus = self.arena.doubles(self.n_blocks), self.arena.indices(self.n_blocks)
        self.losses, self.n_threads = self.arena.doubles(MOST_PARTS), threads_for(self.row_parts())
        cdef Scratch scratch = take_room(self.arena, columns, 1).scratch
        for b in range(self.n_blocks):
            length = 0
            for a in range(starts[b], starts[b + 1]):
                length += columns.row(chosen[a], scratch).size
                for k in range(self.n_margins):
                    self.terms[k * self.n_columns + a] = penalty.terms(chosen[a], k)
            self.blocks[b].first, self.blocks[b].size = starts[b], starts[b + 1] - starts[b]
            n_slots, n_values = n_slots + length, n_values + min(length, self.n_rows) * self.blocks[b].size
        cdef int* rows = <int*>self.arena.take(n_slots * sizeof(int))
        cdef double* values = self.arena.doubles(n_values)
        cdef int* places = <int*>self.arena.zeros(self.n_rows // 2 + 1)
        with nogil:
            for b in range(self.n_blocks):
                self.pack(self.blocks + b, columns, &chosen[starts[b]], rows, values, places, scratch)
                length = self.blocks[b].n_rows
                rows, values = rows + length, values + length * self.blocks[b].size
                for k in range(self.n_margins):
                    self.n_entries += length * self.blocks[b].size * awake[b, k]

    cdef inline Index row_parts(self) noexcept nogil:
        return count_parts(self.n_rows // VD, <double>MARGIN_WORK * self.n_rows * self.n_margins)

    cdef void pack(
        self, ColumnBlock* block, Matrix columns, const Index* chosen, int* rows, double* values, int* places,
        Scratch scratch,
    ) noexcept nogil:
        cdef Index a, entry, i, count = 0
        cdef const double* y = self.curvature.targets.y
        cdef double weighted
        cdef Row column
        for a in range(block.size):
            column = columns.row(chosen[a], scratch)
            for entry in range(column.size):
                i = column.columns[entry]
                weighted = column.values[entry] * (1 if self.weights == NULL else self.weights[i])
                if self.n_margins == 1:
                    self.observed[block.first + a] += weighted * y[i]
                else:
                    self.observed[<Index>y[i] * self.n_columns + block.first + a] += weighted
                if weighted != 0 and (block.size == 1 or not places[i]):
                    rows[count], values[count], count = <int>i, column.values[entry], count + 1
                    if block.size > 1:
                        places[i] = <int>count
        block.rows, block.values, block.n_rows = rows, values, count
        if block.size == 1:
            return
        clear(values, count * block.size)
        for a in range(block.size):
            column = columns.row(chosen[a], scratch)
            for entry in range(column.size):
                if places[column.columns[entry]]:
                    values[a * count + places[column.columns[entry]] - 1] = column.values[entry]
        for entry in range(count):
            places[rows[entry]] = 0

    cdef void run(self, Index part, Index thread) noexcept nogil:
        """For some rows, from margins to odds, and their loss."""
        cdef Index i = share(self.n_rows, part, self.n_parts), stop = share(self.n_rows, part + 1, self.n_parts)
        cdef Index k, count
        cdef const double* y = self.curvature.targets.y
        cdef vd loss = splat(0), largest, rest, own, z
        cdef double* odds
        if self.n_margins == 1:
            self.losses[part] = binomial_loss(self.odds + i, y + i, advanced(self.weights, i), stop - i, NULL, NULL)
        while i < stop:
            count, odds = lanes_left(i, stop), self.odds + i
            largest, rest, own = load_first(odds, count), splat(0), splat(0)
            if self.n_margins == 1:  # the exponential holds as far as this above zero too
                store_first(odds, exp_nonpositive(-larger(-larger(largest, splat(-600)), splat(-600))), count)
                i += VD
                continue
            for k in range(self.n_margins):
                largest = larger(largest, load_first(odds + k * self.n_rows, count))
            for k in range(self.n_margins):
                z = load_first(odds + k * self.n_rows, count) - largest
                own = if_less(magnitude(load_first(y + i, count) - splat(k)), splat(0.5), z, own)
                z = exp_nonpositive(larger(z, splat(-300)))
                rest += z
                store_first(odds + k * self.n_rows, z, count)
            loss += load_weights(self.weights, i, count) * (log1p_nonnegative(rest - splat(1)) - own)
            i += VD
        if self.n_margins > 1:
            self.losses[part] = lane_sum(loss)

    def move_to(self, const double[:, ::1] coef):
        """Returns the objective there."""
        cdef Index b, a, k, entry
        cdef double x, value = 0
        cdef double* z
        cdef const double* values
        cdef ColumnBlock block
        cdef Terms terms
        with nogil:
            for k in range(self.n_margins):
                z = self.odds + k * self.n_rows
                clear(z, self.n_rows)
                if self.offset is not None:
                    add_scaled(z, 1, &self.offset[k * self.n_rows], self.n_rows)
                for b in range(self.n_blocks):
                    block = self.blocks[b]
                    for a in range(block.size):
                        if (x := coef[block.first + a, k]) != 0:
                            terms = self.terms[k * self.n_columns + block.first + a]
                            values = block.values + a * block.n_rows
                            value += (0.5 * terms.l2 * fabs(x) + terms.l1) * fabs(x)
                            for entry in range(block.n_rows):
                                z[block.rows[entry]] += x * values[entry]
            self.launch(self.row_parts())
        return value + vector_sum(self.losses, self.n_parts)

    cdef inline void measure(self, ColumnBlock block, Index k) noexcept nogil:
        """The block's slopes and Hessian. The buffers get its rows' weighted probabilities and variances."""
        cdef const double* odds = self.odds + k * self.n_rows
        cdef double* chances = self.chances
        cdef double* variances = self.variances
        cdef const int* rows = block.rows
        cdef Index a, other, i, n_rows = block.n_rows
        cdef vd own, inverse
        for i in range(n_rows):
            chances[i] = odds[rows[i]]
        i = 0
        while i < n_rows:
            own = load_first(chances + i, lanes_left(i, n_rows)) * splat(self.growth)
            inverse = splat(1) / (own + splat(1))
            store(chances + i, own * inverse)
            store(variances + i, own * inverse * inverse)
            i += VD
        for i in range(n_rows if self.weights != NULL else 0):
            chances[i], variances[i] = chances[i] * self.weights[rows[i]], variances[i] * self.weights[rows[i]]
        for a in range(block.size):
            for i in range(n_rows):
                self.moves[i] = variances[i] * block.values[a * n_rows + i]
            self.means[a] = vector_sum(self.moves, n_rows)
            self.slopes[a] = dot(block.values + a * n_rows, chances, n_rows)
            self.slopes[a] -= self.observed[k * self.n_columns + block.first + a]
            for other in range(a + 1):
                self.hessian[a * block.size + other] = dot(block.values + other * n_rows, self.moves, n_rows)
                self.hessian[other * block.size + a] = self.hessian[a * block.size + other]

    cdef double excess(self, ColumnBlock block, double length) noexcept nogil:
        """How far the loss ends above its tangent, along the `moves`."""
        cdef double weights[VD]
        cdef vd total = splat(0), weight, chance, move
        cdef Index i = 0, lane, count
        while i < block.n_rows:
            count = lanes_left(i, block.n_rows)
            for lane in range(count):
                weights[lane] = 1 if self.weights == NULL else self.weights[block.rows[i + lane]]
            weight, move = load_first(&weights[0], count), splat(length) * load_first(self.moves + i, count)
            chance = load_first(self.chances + i, count) / larger(weight, splat(1e-300))
            total += weight * (log_of_one_plus(chance * (exp_nonpositive(move) - splat(1))) - chance * move)
            i += VD
        return lane_sum(total)

    cdef double visit(self, ColumnBlock block, Index k, double* coef, double* scales) except? -1 nogil:
        """Returns about the decrease. `coef` and `scales` point at the block's first column and this margin."""
        cdef Terms* terms = self.terms + k * self.n_columns + block.first
        cdef Index a, i, n_rows = block.n_rows, stride = self.n_margins
        cdef double* odds = self.odds + k * self.n_rows
        cdef double* moves = self.moves
        cdef double gain = 0, slope = 0, length = 1, step, farthest, following = 1 / self.intercept_curvature, shift = 0
        cdef vd largest = splat(0)
        self.measure(block, k)
        for a in range(block.size):  # the intercept's curvature is stale, so most of a column's own must be left
            if self.means[a] * self.means[a] * following * block.size > 0.5 * self.hessian[a * (block.size + 1)]:
                following = 0
        for a in range(block.size):
            for i in range(block.size):
                self.hessian[a * block.size + i] -= self.means[a] * following * self.means[i]
        for a in range(block.size):
            self.aim[a], self.quadratic.ridge[a] = coef[a * stride], terms[a].l2 + TINY
            self.model_slopes[a] = self.slopes[a] + terms[a].l2 * self.aim[a]
            scales[a * stride] = sqrt(self.hessian[a * (block.size + 1)] + terms[a].l2)
        if block.size == 1:
            step = self.hessian[0] + self.quadratic.ridge[0]
            self.aim[0] = coordinate_move(coef[0], self.model_slopes[0], step, terms[0], &gain)
        else:
            self.quadratic.terms = terms
            self.quadratic.hold(self.hessian, block.size)
            gain = self.quadratic.descend(1e-3, 0)
        if not gain > 0 and (block.size > 1 or self.aim[0] == coef[0]) or not gain < INFINITY:
            return 0
        clear(moves, round_up(n_rows, VD))
        for a in range(block.size):
            if (step := self.aim[a] - coef[a * stride]) != 0:
                add_scaled(moves, step, block.values + a * n_rows, n_rows)
                shift -= step * self.means[a] * following
                slope += step * (self.slopes[a] + terms[a].l2 * (coef[a * stride] + 0.5 * step))
                slope += terms[a].l1 * (fabs(self.aim[a]) - fabs(coef[a * stride]))
        for i in range((n_rows + VD - 1) // VD):
            largest = larger(largest, magnitude(load(moves + i * VD)))
        if (farthest := largest_lane(largest)) > SAFE_MOVE:
            length = min(1.0, LONGEST_MOVE / farthest)
            while length * farthest > SAFE_MOVE and not self.excess(block, length) < -0.7 * length * slope:
                length *= 0.5
            gain = -0.3 * length * slope
        shift = clipped(length * shift, -0.5, 0.5)
        self.shift += shift
        self.growth *= 1 + shift * (1 + 0.5 * shift) if fabs(shift) < 1e-6 else exp(shift)
        for a in range(block.size):
            step = length * (self.aim[a] - coef[a * stride])
            coef[a * stride] = self.aim[a] if length == 1 else coef[a * stride] + step
        for i in range((n_rows + VD - 1) // VD):
            store(moves + i * VD, exp_nonpositive(splat(length) * load(moves + i * VD)))
        for i in range(n_rows):
            odds[block.rows[i]] *= moves[i]
        return gain

    cdef inline double cost(self, Index b) noexcept nogil:
        return (self.blocks[b].n_rows + VISIT_ENTRIES) * self.blocks[b].size

    cdef double visit_all(self, Index count, Index k, double* coef, double* scales) except? -1 nogil:
        """The first so many blocks in `focus`."""
        cdef Index at, b, first
        cdef double total = 0, settled = 0
        for at in range(count):
            b = self.focus[at]
            first = self.blocks[b].first * self.n_margins + k
            self.gains[b] = self.visit(self.blocks[b], k, coef + first, scales + first)
            total += self.gains[b]
            if b and total - settled > MOST_DRIFT * self.intercept_curvature:
                b, total = 0, total + self.visit(self.blocks[0], k, coef + k, scales + k)
            if b == 0 and self.terms[k * self.n_columns].l2 == 0 and is_inside(0, self.terms[k * self.n_columns]):
                self.intercept_curvature, settled = scales[k] * scales[k] + TINY, total
        return total

    cdef double sweep_margin(self, Index k, double* coef, double* scales, double patience) except? -1 nogil:
        """What converges slowly is mostly a few short columns that share their rows, so they get more visits."""
        cdef Index b, at, i, count = 0, n_kept, _level, _again
        cdef double cost = 0, gain, total, rate, budget, least
        cdef double* odds = self.odds + k * self.n_rows
        self.shift, self.growth, self.intercept_curvature = 0, 1, INFINITY
        for b in range(self.n_blocks):
            if self.awake[b, k]:
                self.focus[count], count, cost = b, count + 1, cost + self.cost(b)
        total = gain = self.visit_all(count, k, coef, scales)
        rate, budget = gain / cost, patience * cost
        for _level in range(FOCUS_LEVELS):
            least, n_kept, cost = 2 * gain / cost, 0, 0
            for at in range(count):
                b = self.focus[at]
                if self.gains[b] > least * self.cost(b):
                    self.focus[n_kept], n_kept, cost = b, n_kept + 1, cost + self.cost(b)
            if not (count := n_kept):
                break
            for _again in range(<Index>min(budget / cost + 0.7, <double>MOST_REVISITS)):
                gain = self.visit_all(count, k, coef, scales)
                total += gain
                if not gain > 0.1 * rate * cost:
                    break
        coef[k] += self.shift
        for i in range(self.n_rows):
            odds[i] *= self.growth
        return total

    cdef double sweep_margins(self, double* coef, double* scales, double patience) except? -1 nogil:
        """While a margin is swept, its odds are those against all the others, as in a binary problem."""
        cdef Index i, k, n_rows = self.n_rows
        cdef double gain = 0
        cdef double* odds
        cdef double* later
        clear(self.earlier, n_rows)
        clear(self.later + (self.n_margins - 1) * n_rows, n_rows)
        for i in range((self.n_margins - 1) * n_rows - 1, -1, -1):
            self.later[i] = self.later[i + n_rows] + self.odds[i + n_rows]
        for k in range(self.n_margins):
            odds, later = self.odds + k * n_rows, self.later + k * n_rows
            for i in range(n_rows):
                later[i] += self.earlier[i]
                odds[i] /= later[i]
            gain += self.sweep_margin(k, coef, scales, patience)
            for i in range(n_rows):
                odds[i] *= later[i]
                self.earlier[i] += odds[i]
        return gain

    cdef double level(self, Index b, Index column, double* coef) noexcept nogil:
        """Adding the same to all of a column's coefficients changes only the penalty. Returns what that can gain."""
        cdef Index k, trial, n_margins = self.n_margins
        cdef double shift, best = 0, gain, most = 0, slope = 0, x
        cdef Terms terms = self.terms[column]
        for k in range(n_margins):
            slope += terms.l2 * coef[k] + terms.l1 * ((coef[k] > 0) - (coef[k] < 0))
        for trial in range(n_margins + (terms.l2 > 0) if slope else 0):
            shift, gain = coef[trial] if trial < n_margins else slope / (terms.l2 * n_margins), 0
            for k in range(n_margins if shift * slope > 0 else 0):
                terms, x = self.terms[k * self.n_columns + column], coef[k] - shift
                gain += terms.l1 * (fabs(coef[k]) - fabs(x)) + 0.5 * terms.l2 * shift * (coef[k] + x)
                gain -= 0 if terms.lower <= x <= terms.upper else INFINITY
            if gain > most + 1e-12 * terms.l1 * fabs(shift):
                best, most = shift, gain
        for k in range(n_margins if best else 0):
            coef[k], self.awake[b, k] = coef[k] - best, True
        return most

    def sweep(self, double[:, ::1] coef, double patience):
        """Improve `coef`, which must be where the last `move_to` or sweep left it. Returns about the decrease.

        Each level of further visits may cost the share `patience` of a sweep.
        """
        cdef double[:, ::1] scales = self.scales
        cdef double gain
        cdef Index b, column
        with nogil:
            if self.n_margins == 1:
                gain = self.sweep_margin(0, &coef[0, 0], &scales[0, 0], patience)
            else:
                gain = self.sweep_margins(&coef[0, 0], &scales[0, 0], patience)
                for b in range(self.n_blocks):
                    for column in range(self.blocks[b].first, self.blocks[b].first + self.blocks[b].size):
                        gain += self.level(b, column, &coef[column, 0])
        return gain
