"""Dual coordinate ascent for a ridge (Yu, Huang and Lin, Machine Learning 85, 2011), in float32.

Each row has probabilities q, and the coefficients are -X.T (w (q - y)) over the ridge. A visit, which a loss's subclass
supplies, moves q toward the probabilities p that the coefficients give, as far as the row's own effect on them allows.
The q are then the dual point of a proof.
"""

from libc.math cimport INFINITY, fabs, sqrt

from ..base.buffers cimport doubles_of, new_array
from ..base.pool cimport count_parts, heed_signals, share
from ..base.simd cimport TINY, clipped, shuffle_runs, square, vector_sum
from ..losses.loss cimport DualMove
from ..penalties.penalty cimport Penalty, Tolerance
from .dual_table cimport EXPORTING, MERGING, MOVING, VISITING

cdef double SLOWEST_RATE = 0.985  # of the gap, in an epoch; beyond it Newton's method is quicker
# On dense data Newton's method is worth so many epochs for each column or row, and a share of them shows the rate.
cdef double PATIENCE = 0.2, LEAST_PATIENCE = 30, MOST_PATIENCE = 120, TRIAL_SHARE = 0.12
cdef double BRISK_RATE = 0.4  # while the gap of sparse rows falls faster, only their longest columns lag
cdef double LAG_RATIO = 0.2  # of the table's gap to the rows' gap: where the promptness keeps it, both fall fastest
cdef double FIRST_PROMPTNESS = 4, LEAST_FIRST_PROMPTNESS = 0.3  # the first is over a row's length
cdef double LEAST_GAIN = 0.01  # of the mean: for less, a dense row leaves the table as it is
cdef double LEAST_HEAT = 3  # a row's share of the latest gaps, fading by halves, over the mean share
cdef double REVISITED_EPOCHS = 2, MOST_REVISITS = 2000  # after each epoch; dense rows take half as many epochs
cdef double SETTLED = 0.3  # of the other rows' gap
cdef double LEAST_SHARED_REVISIT = 20  # in tables: less work is done sooner than the shards are merged
cdef float OVER_RELAXATION = 1.85
# A proof that finds so many times the visits' gap shows an intercept out of balance. If that creeps, Newton takes over.
cdef double MOST_HOPE = 1e3, CREEPING_RATE = 0.6
cdef double LEAST_GAP = 2e-8  # that float32 reaches

cdef enum:
    MOST_EPOCHS = 200
    TRIAL = 20  # epochs, in which the promptness finds its level
    ANCHOR_MOVES = 4  # in an epoch; half as many if all columns lag


cdef class DualAscent(DualTable):
    def __cinit__(self):
        self.caution = 1

    cdef void visit_rows(self, Index start, Index stop, float* table, float* room) noexcept nogil:
        """Some of `order`. Each visit's gain is about the row's share of the duality gap before it."""

    cdef void export(self, Index i) noexcept nogil:
        """Write the row's weighted `residuals`."""

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index i, size = self.n_visits if self.stage == VISITING else self.design.n_rows
        cdef Index start = share(size, part, self.n_parts), stop = share(size, part + 1, self.n_parts)
        if self.stage == VISITING:
            self.visit_rows(start, stop, self.table_of(part), self.room + 2 * part * (self.width + 16))
        elif self.stage == EXPORTING:
            for i in range(start, stop):
                self.export(i)
        else:
            DualTable.run(self, part, thread)

    cdef double sweep(self, Index* order, Index count, double* gains, Index n_moves) except? -1 nogil:
        """Visit these rows in a new order, move the anchors so many times, and return the sum of the `gains`."""
        cdef Index turn, first, n_rounds = (self.n_rounds * count + self.design.n_rows - 1) // self.design.n_rows
        shuffle_runs(order, count, 1, count + self.progress.n_passes)
        for turn in range(n_rounds):
            if turn * n_moves % n_rounds < n_moves:
                self.gather(self.n_lagging, MOVING)
            first = share(count, turn, n_rounds)
            self.order, self.gains = order + first, gains + first
            self.n_visits, self.stage = share(count, turn + 1, n_rounds) - first, VISITING
            self.launch(self.n_shards)
            self.gather(self.n_brisk if turn + 1 < n_rounds else self.table_size, MERGING)
        heed_signals()
        return vector_sum(gains, count)

    cdef void settle(self, Index* hot, Index n_hot, double* gains, double budget, double cold) noexcept nogil:
        """On one thread, in one order, where over-relaxation works. Rows leave as they settle."""
        cdef Index at, n_kept, turn = 0
        self.order, self.gains = hot, gains
        while True:
            self.visit_rows(0, n_hot, self.table_of(0), self.room)
            turn, budget = turn + 1, budget - n_hot
            if not vector_sum(gains, n_hot) > SETTLED * cold or budget < n_hot or turn == MOST_REVISITS:
                break
            if turn % 4 == 0:
                n_kept = 0
                for at in range(n_hot):
                    if gains[at] * n_hot > SETTLED * cold:
                        hot[n_kept], hot[at], n_kept = hot[at], hot[n_kept], n_kept + 1
                n_hot = n_kept
            self.caution = 1 / OVER_RELAXATION if turn > 1 and budget > 3 * n_hot else 1
            if self.caution == 1:
                shuffle_runs(hot, n_hot, 1, turn)
        self.caution = 1

    cdef int revisit(self, Index* order, Index count, double* gains, double* heat, double gap) except -1 nogil:
        """Most of a sweep's gap lies in a few rows, such as near duplicates of different classes. Settle those."""
        cdef Index at, _turn, n_hot = 0
        cdef Index* hot = order + self.design.n_rows
        cdef double own, cold = 0, unit = count / gap, budget = REVISITED_EPOCHS * count / (1 + (self.centre != NULL))
        cdef double work = max(self.down, self.design.n_margins) * self.design.matrix.n_entries
        for at in range(count):
            heat[order[at]] = own = 0.5 * heat[order[at]] + gains[at] * unit
            hot[n_hot], n_hot = order[at], n_hot + (own > LEAST_HEAT)
            cold += gains[at] * <double>(own <= LEAST_HEAT)
        for _turn in range(2 * (self.n_copies > 0 and n_hot * work > LEAST_SHARED_REVISIT * count * self.table_size)):
            budget -= n_hot
            if not self.sweep(hot, n_hot, gains, 0) > SETTLED * cold or budget < n_hot:
                return 0
        self.settle(hot, n_hot, gains, budget / max(self.n_shards // 2, 1), cold)
        return self.gather(self.table_size, MERGING)

    cdef double least_objective(self) noexcept nogil:
        """About a lower bound: the ridge, and the residuals' sizes for the loss."""
        cdef Index i
        cdef double size, total = self.ridge_value()
        for i in range(self.design.n_rows):
            size = fabs(self.rows[i].residual)
            total += self.rows[i].weight * size * (1 + 0.5 * min(size, 1.0) * (1 + self.rows[i].alone))
        return total

    cdef int balance(self) except -1 nogil:
        """Shrink the residuals of some classes' rows, so that the intercepts' gradient vanishes."""
        cdef Index i, a, b, k, n_rows = self.design.n_rows, size = self.design.n_margins
        cdef const double* y = self.design.now.y
        cdef double above, below
        cdef double* own
        if not self.design.is_coupled:
            for k in range(size):
                own, above, below = self.residuals + k * n_rows, TINY, TINY
                for i in range(n_rows):
                    above, below = above + max(own[i], 0.0), below - min(own[i], 0.0)
                above, below = min(below / above, 1.0), min(above / below, 1.0)
                for i in range(n_rows):
                    own[i] *= above if own[i] > 0 else below
            return 0
        # The factors are the stationary law of the flows between classes (Grassmann, Taksar and Heyman, 1985).
        cdef double* flows = self.arena.zeros(size * (size + 1))
        cdef double* factors = flows + size * size
        for k in range(size):
            for i in range(n_rows):
                flows[<Index>y[i] * size + k] += self.residuals[k * n_rows + i]
        for k in range(size - 1, 0, -1):
            above = vector_sum(flows + k * size, k) + TINY
            for a in range(k):
                flows[a * size + k] /= above
                for b in range(k):
                    flows[a * size + b] += flows[a * size + k] * flows[k * size + b]
        factors[0] = above = 1
        for k in range(1, size):
            for a in range(k):
                factors[k] += factors[a] * flows[a * size + k]
            above = max(above, factors[k])
        for k in range(size):
            for i in range(n_rows):
                self.residuals[k * n_rows + i] *= factors[<Index>y[i]] / above
        return 0

    cdef double prove(self) except? -1 nogil:
        """Set the coefficients, and return their relative gap."""
        cdef DualMove move
        self.stage = EXPORTING
        self.launch(count_parts(self.design.n_rows, 8.0 * self.design.n_rows * self.design.n_margins))
        if self.penalty.has_free_intercept:
            self.balance()
        self.design.transpose(self.residuals, self.gradient)
        self.write_coefficients(self.coef)
        self.loss = self.design.diverge(self.coef, self.residuals, &move)
        self.value, self.progress.n_passes = self.loss + self.penalty.value(self.coef), self.progress.n_passes + 1
        self.lower_bound = self.value - self.penalty.gap(
            self.coef, self.gradient, Tolerance(NULL, 1e-12 * self.loss, False), self.loss,
            move.divergence if move.largest_drop <= 1 + 1e-9 else INFINITY,
        )
        return 1 - self.lower_bound / self.value

    cdef double take_epoch(self, Index* order, Index count, double* gains, double* heat, Index epoch) except? -1 nogil:
        """Returns about the duality gap before it. The promptness adapts as in ADMM (He, Yang and Wang, 2000)."""
        self.lift_intercepts()
        cdef double gap = self.sweep(order, count, gains, ANCHOR_MOVES >> self.is_balancing)
        cdef double growth, lag = self.lag_gap() if self.is_balancing else 0
        self.progress.n_passes += 1
        self.least_gain = 0 if self.centre == NULL else LEAST_GAIN * gap / count
        if epoch > 1 and 0 < gap < INFINITY:
            self.revisit(order, count, gains, heat, gap)
            if self.is_balancing:
                growth = clipped(sqrt(sqrt(lag / (LAG_RATIO * gap))), 0.5, 2)
                self.next_promptness = <float>clipped(growth * self.promptness, 1e-4, 1)
        return gap + lag

    cdef bint is_hopeless(self, const double* gaps, Index epoch, double goal) noexcept nogil:
        """Whether dense rows would take too long."""
        cdef Index span = max(epoch // 3, 3)
        cdef double patience = PATIENCE * min(self.design.n_rows, self.design.n_columns) * sqrt(self.design.n_margins)
        patience = clipped(patience, LEAST_PATIENCE, MOST_PATIENCE)
        if self.centre == NULL or epoch <= max(5.0, TRIAL_SHARE * patience):
            return False
        return gaps[epoch] * (gaps[epoch] / gaps[epoch - span]) ** (patience / span) > goal

    cdef int ascend(self) except -1 nogil:
        """Returns whether it has left coefficients."""
        cdef Index i, epoch, span, count = 0, n_rows = self.design.n_rows
        cdef Index* order = self.arena.indices(2 * n_rows)
        cdef double* gains = self.arena.doubles(n_rows)
        cdef double* heat = self.arena.zeros(n_rows)
        cdef double gaps[MOST_EPOCHS + 1]
        cdef double gap, value = 0, hope = 1, goal = max(self.progress.goal.proof, LEAST_GAP)
        cdef bint is_slow
        for i in range(n_rows):
            order[count], count = i, count + (self.rows[i].weight > 0)
        for epoch in range(1, MOST_EPOCHS + 1):
            gaps[epoch], span = self.take_epoch(order, count, gains, heat, epoch), max(epoch // 3, 3)
            value = self.least_objective() if epoch == 3 or epoch % TRIAL == 0 else value
            if not gaps[epoch] < INFINITY or self.is_hopeless(gaps, epoch, goal * value):
                return False
            if not self.is_balancing and epoch > 4 and gaps[epoch] > square(BRISK_RATE) * gaps[epoch - 2]:
                self.lag_all()
                self.is_balancing = True
            is_slow = epoch > TRIAL and not gaps[epoch] < SLOWEST_RATE ** span * gaps[epoch - span]
            is_slow = is_slow and self.centre == NULL or epoch == MOST_EPOCHS
            is_slow |= hope > MOST_HOPE and gaps[epoch] > CREEPING_RATE * gaps[epoch - 1]
            if is_slow or epoch > 2 and hope * square(gaps[epoch]) < goal * value * gaps[epoch - 1]:
                if (gap := self.prove()) <= self.progress.goal.proof:
                    self.progress.add_step(self.value, gaps[epoch] / self.value)
                if is_slow or hope > MOST_HOPE or not gap > goal:
                    break
                hope = max(2 * gap * value * gaps[epoch - 1] / square(gaps[epoch]), 2 * hope)
        return True

    cdef int prepare(self) except -1 nogil:
        self.residuals = self.arena.doubles(self.design.n_rows * self.design.n_margins)
        if self.centre != NULL:
            self.next_promptness = <float>clipped(FIRST_PROMPTNESS / sqrt(self.mean_squares), LEAST_FIRST_PROMPTNESS, 1)
            self.promptness, self.is_balancing = self.next_promptness, True
        return DualTable.prepare(self)

    def solve(self, Penalty penalty, Progress progress, intercepts):
        """Returns the coefficients, loss, objective and lower bound; or None, if the method does not suit the data.

        Later fits, whose penalties may differ only in strength, share the first one's copy of the rows.
        """
        coef = new_array(self.design.n_columns + 1, self.design.n_margins)
        cdef const double* start = doubles_of(intercepts)
        cdef bint has_run, is_again = self.rows != NULL
        cdef double weaker = self.penalty.ridge[0] / penalty.ridge[0] if is_again else 1
        self.penalty, self.progress, self.coef = penalty, progress, doubles_of(coef)
        with nogil:
            if has_run := progress.n_iter < progress.goal.max_iter and (is_again or self.survey()):
                if is_again:
                    self.rescale(<float>sqrt(weaker))
                else:
                    self.prepare()
                progress.n_iter += 1
                progress.name("dual coordinate ascent")
                if not (is_again and weaker >= 1):
                    self.set_intercepts(start)
                has_run = self.ascend()
        return (coef, self.loss, self.value, self.lower_bound) if has_run else None
