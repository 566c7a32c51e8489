"""Dual coordinate ascent for a ridge on wide data (Yu, Huang and Lin, Machine Learning 85, 2011), in float32.

Each row has probabilities q, and the coefficients are -X.T (w (q - y)) over the ridge. A visit, which a loss's subclass
supplies, moves q toward the probabilities p that the coefficients give, as far as the row's own effect on them allows.
The q are then the dual point of a proof.

A few long columns, such as counts of common words, would make each visit far too cautious. So these, like a free
intercept, lag: an extra ridge ties them to an anchor, which follows them, as in the method of multipliers.

Shards visit rows at once, each with its own copy of the coefficients, and add their changes after each round. A column
that all of them correct in a round would overshoot, so each counts its own changes there several times over, as in
CoCoA+ (Ma and others, 2015).
"""

from libc.math cimport INFINITY, fabs, sqrt, sqrtf
from libc.stdint cimport uint32_t
from libc.string cimport memcpy, memset

from ..base.buffers cimport doubles_of, new_array
from ..base.pool cimport count_parts, heed_signals, share
from ..base.simd cimport TINY, clipped, round_up, shuffle_runs, square, vector_sum
from ..designs.design cimport Moments
from ..linalg.blas cimport blas
from ..losses.loss cimport DualMove, weight_of
from ..matrices.matrix cimport Row, take_rooms
from ..penalties.penalty cimport Tolerance

cdef double TYPICAL_CURVATURE = 0.1
cdef double INTERCEPT_SHARE = 0.02  # of a row's squared length: the squared height of a free intercept's column
cdef double LEAST_LENGTH = 3  # that this counts as: under a strong ridge, a lower column would hold the intercept back
cdef double COMMON_SHARE = 0.4  # that height's least share of the mean row, which can stand in for the intercept
cdef double LEAST_LAGGING = 30  # a column lags if its squares exceed a mean row's by this much
cdef double LEAST_PROMPTNESS = 0.15  # of its change, the part that comes at once: columns that are alike settle so fast
# Where frequent columns tie the rows together, each visit is far too cautious, and Newton's method has an easy task.
cdef double LEAST_LEVERAGE = 0.3, MOST_CAUTION = 10
cdef double SLOWEST_RATE = 0.965  # of the gap, in an epoch; beyond it Newton's method is quicker
cdef double LEAST_PATIENCE = 20, MOST_PATIENCE = 80  # epochs
cdef double LEAST_HEAT = 3  # a row's share of the latest gaps, fading by halves, over the mean share
cdef double REVISITED_EPOCHS = 2, MOST_REVISITS = 2000  # after each epoch
cdef double SETTLED = 0.3  # of the other rows' gap
cdef double LEAST_SHARED_REVISIT = 20  # in tables: less work is done sooner than the shards are merged
cdef float OVER_RELAXATION = 1.85
cdef double LEAST_GAP = 2e-8  # that float32 reaches
cdef float RESIDUAL_POWER = 0.75  # the residuals fall about as this power of the ridge
cdef double SHARED_WORK = 8e4  # in multiplications: with less, a second shard costs more epochs than it saves time
cdef double SHARD_WORK = 2e7  # and from here on, each further one has as much
cdef float LEAST_BRISK = 3  # squares: the shards' changes to shorter columns are added only after a whole sweep
cdef double DENSE_WORK = 0.05  # of an entry

cdef enum:
    MOST_EPOCHS = 200
    MERGES = 16  # of a shard's changes, in an epoch
    ANCHOR_MOVES = 4


cdef inline float amplification(float squares, Index n_shards, Index n_rounds) noexcept nogil:
    cdef float response = <float>TYPICAL_CURVATURE * squares
    return 1 + (n_shards - 1) * response / (n_shards * n_rounds + response)


cdef class DualAscent(Job):
    def __init__(self, Rows design, Index width, bint is_sharded=True):
        cdef double work = design.matrix.n_entries * (1 + width / 8.0 if design.matrix.is_sparse else DENSE_WORK)
        self.design, self.width, self.n_shards = design, width, 1 + (is_sharded and work > SHARED_WORK)
        while is_sharded and 2 * self.n_shards * SHARD_WORK <= work and self.n_shards < MERGES:
            self.n_shards *= 2
        self.n_rounds = max(MERGES // self.n_shards if self.n_shards > 1 else 0, <Index>ANCHOR_MOVES)

    cdef void start_row(self, Index i) noexcept nogil:
        """Set q = y."""

    cdef void visit_rows(self, Index start, Index stop, float* table, float* room) noexcept nogil:
        """Some of `order`. Each visit's gain is about the row's share of the duality gap before it."""

    cdef void export(self, Index i) noexcept nogil:
        """Write the row's weighted `residuals`."""

    cdef double place_columns(self, const int* shared, double total) except? -1 nogil:
        """Order the shared columns, the brisk ones first. Returns the share of the `total` squares that visits meet."""
        cdef float squares, prompt, factor, most = <float>(total / self.design.n_rows + LEAST_LAGGING)
        cdef float least = LEAST_BRISK if self.centre == NULL else -1
        cdef Index at, n_slow = 0
        cdef bint is_brisk
        cdef double rest = total
        cdef ColumnUse* use
        self.lags, self.n_lags, self.n_brisk = <Lag*>self.arena.take(self.n_shared + 1, sizeof(Lag)), 0, 0
        for at in range(self.n_shared):
            use, squares, prompt = self.uses + shared[at], <float>self.gradient[at], 1
            is_brisk = squares > least
            use.place = <int32_t>(self.n_brisk * is_brisk + (self.n_shared - 1 - n_slow) * (1 - is_brisk))
            self.n_brisk, n_slow = self.n_brisk + is_brisk, n_slow + 1 - is_brisk
            if squares > most:
                prompt = max(most / squares, <float>LEAST_PROMPTNESS)
                rest -= (1 - prompt) * squares
                self.lags[self.n_lags], self.n_lags = Lag(use.place, 1 - prompt), self.n_lags + 1
            factor = amplification(prompt * squares, self.n_shards, 1 + (self.n_rounds - 1) * is_brisk)
            use.factor, self.shares[use.place] = use.factor * sqrtf(factor * prompt), 1 / factor
        self.lags[self.n_lags] = Lag(<int32_t>self.n_shared, 1)
        self.n_lags += self.penalty.has_free_intercept
        return rest / (total + TINY)

    cdef int survey(self) except -1 nogil:
        """Find the shared columns. Returns whether the method suits them."""
        cdef Index j, n_shared = 0, last = self.design.n_columns, n_rows = self.design.n_rows
        cdef const double* ridge = self.penalty.ridge
        cdef double squares, factor, known = 0, softness = 0, total = 0, leverage = 0, common = 0
        cdef float root = 0
        cdef bint is_dense = not self.design.matrix.is_sparse, is_centred = is_dense and self.penalty.has_free_intercept
        cdef Moments own
        self.design.survey()
        cdef double least_shared = -1 if is_dense else 1.5 * self.design.least_weight
        cdef int* shared = self.arena.ints(last + 1)
        self.uses, self.shares = <ColumnUse*>self.arena.take(last, sizeof(ColumnUse)), self.arena.floats(last + 1)
        self.centre, self.gradient = self.arena.zeros(last) if is_dense else NULL, self.arena.doubles(self.design.size)
        for j in range(last):
            if ridge[j] != known:
                known, softness, root = ridge[j], 1 / ridge[j], <float>(1 / sqrt(ridge[j]))
            own = self.design.moments[j]
            if is_centred:
                own.squares, self.centre[j], own.sum = self.design.spread(j), own.sum / self.design.total_weight, 0
            squares, common = own.squares * softness, common + own.sum * own.sum * softness
            total, leverage = total + squares, leverage + squares / (squares + 1 / TYPICAL_CURVATURE)
            self.uses[j], shared[n_shared], self.gradient[n_shared] = ColumnUse(root, -1), <int>j, squares
            n_shared += own.nonzero > least_shared
        self.n_shared, common = n_shared, common / self.design.total_weight
        # More margins make Newton's passes slower, while a visit takes them all in a few vectors.
        if not total < 1e30 or not leverage >= min(
            LEAST_LEVERAGE * n_rows, TYPICAL_CURVATURE * total / (MOST_CAUTION + self.design.n_margins)
        ):
            return False
        cdef double met = self.place_columns(shared, total)
        squares = self.design.total_weight / ridge[last] if self.penalty.fit_intercept else 0
        if self.penalty.has_free_intercept:
            squares = max(INTERCEPT_SHARE * max(met * total, LEAST_LENGTH * n_rows), COMMON_SHARE * met * common)
        factor = amplification(<float>squares, self.n_shards, self.n_rounds)
        self.height, self.shares[self.n_shared] = sqrt(factor * squares / self.design.total_weight), <float>(1 / factor)
        self.patience = clipped(min(2 * sqrt(total / n_rows), 0.15 * n_rows), LEAST_PATIENCE, MOST_PATIENCE)
        return True

    cdef int prepare(self) except -1 nogil:
        cdef Index i, n_rows = self.design.n_rows, n_parts = count_parts(n_rows, 8.0 * self.design.matrix.n_entries)
        self.table_size = round_up((self.n_shared + 2) * self.width, 32)  # the last column is for padding
        cdef Index span = 0 if self.centre == NULL else self.table_size // 2
        cdef Entry* entries = <Entry*>self.arena.take(
            span * n_rows or self.design.matrix.n_entries + 4 * n_rows, sizeof(Entry)
        )
        self.hire(max(n_parts, self.n_shards))
        self.rooms = take_rooms(self.arena, self.design.matrix, 1, self.n_threads)
        self.rows = <DualRow*>self.arena.take(n_rows, sizeof(DualRow))
        for i in range(n_rows):
            self.rows[i].entries, entries = entries, entries + (span or round_up(self.design.matrix.row_size(i) + 1, 4))
        self.tables = <float*>self.arena.zeros(self.table_size * (self.n_shards + (self.n_shards > 1)) // 2)
        self.anchors = <float*>self.arena.zeros(self.width * self.n_lags)
        self.room = <float*>self.arena.zeros((self.width + 16) * self.n_shards)
        self.chances = self.arena.floats(n_rows * self.width * (self.width > 1))
        self.residuals = self.arena.doubles(n_rows * self.design.n_margins)
        self.stage = COPYING
        return self.launch(n_parts)

    cdef void rescale(self, float factor) noexcept nogil:
        """Keep the copy of the rows, for a ridge that is factor² times weaker. A stronger one starts afresh."""
        cdef float kept = factor ** (-2 * RESIDUAL_POWER) if factor >= 1 else 0
        cdef float* own = self.tables + self.n_shared * self.width
        cdef Index i, at
        cdef DualRow* row
        self.height *= factor
        for at in range(self.n_shared * self.width):
            self.tables[at] *= factor * kept
        for at in range(self.n_lags * self.width):
            self.anchors[at] *= factor * kept
        for at in range(self.width):
            self.room[at], own[at] = own[at] / factor, own[at] * factor * kept
        self.set_intercepts(self.room)
        for at in range(self.design.n_columns):
            self.uses[at].factor *= factor
        for i in range(self.design.n_rows):
            row, own = self.rows + i, self.chances + i * self.width
            row.reach, row.alone = factor * factor * row.reach, factor * factor * row.alone
            row.residual *= kept
            for at in range(row.size):
                row.entries[at].value *= factor
            if self.width > 1:
                memcpy(self.room, own, self.width * sizeof(float))
                self.start_row(i)
                for at in range(self.width):
                    own[at] += kept * (self.room[at] - own[at])
        memset(self.room, 0, self.width * sizeof(float))

    cdef void start_at(self, const double* intercepts) noexcept nogil:
        cdef Index k
        for k in range(self.design.n_margins):
            self.room[k] = <float>(intercepts[k] / self.height)
        self.set_intercepts(self.room)
        memset(self.room, 0, self.width * sizeof(float))

    cdef void set_intercepts(self, const float* aims) noexcept nogil:
        """Anchor any free ones here, and give each shard the table."""
        cdef float* own = self.tables + self.n_shared * self.width
        cdef float* anchor = self.anchors + (self.n_lags - 1) * self.width
        cdef Index at
        for at in range(self.design.n_margins * self.penalty.has_free_intercept):
            own[at], anchor[at] = own[at] + aims[at] - anchor[at], aims[at]
        for at in range(1, self.n_shards + (self.n_shards > 1)):
            memcpy(self.tables + at * self.table_size, self.tables, self.table_size * sizeof(float))

    cdef void copy_dense(self, DualRow* own, Row row) noexcept nogil:
        cdef float* values = <float*>own.entries
        cdef Index j
        for j in range(row.size):
            values[j] = <float>(row.values[j] - self.centre[j]) * self.uses[j].factor
        memset(values + row.size, 0, (self.table_size - row.size) * sizeof(float))
        values[self.n_shared], own.size = <float>self.height, <int32_t>(self.table_size // 2)
        own.reach, own.alone = own.weight * blas.float_dot(values, values, self.table_size), 0

    cdef void copy_row(self, Index i, Index thread) noexcept nogil:
        cdef DualRow* own = self.rows + i
        cdef Index entry, size = 0
        cdef float value, squares = <float>(self.height * self.height), alone = 0
        cdef ColumnUse use
        cdef Row row = Row(NULL, NULL, 0)
        cdef Entry* entries = own.entries
        own.weight, own.residual = <float>weight_of(self.design.now, i), 0
        self.start_row(i)
        if own.weight:
            row = self.design.matrix.row(i, self.rooms[thread].scratch)
        if self.centre != NULL:
            self.copy_dense(own, row)
            return
        for entry in range(row.size):
            use = self.uses[row.columns[entry]]
            value = <float>row.values[entry] * use.factor
            entries[size] = Entry(use.place, value)
            squares, alone = squares + value * value, alone + value * value * <float>(<uint32_t>use.place >> 31)
            size += use.place >= 0
        entries[size] = Entry(<int32_t>self.n_shared, <float>self.height)
        for entry in range(size + 1, round_up(size + 1, 4)):
            entries[entry] = Entry(<int32_t>self.n_shared + 1, 0)
        own.size, own.reach, own.alone = <int32_t>size + 1, own.weight * squares, own.weight * alone

    cdef void merge(self, Index start, Index stop) noexcept nogil:
        cdef float change[1024]
        cdef Index shard, at, k, size, width = self.width, span = max(1024 // width, 1) * width if width <= 1024 else 8
        cdef float* table
        start, stop = start * width, stop * width
        while start < stop:
            size, table = min(span, stop - start), self.tables + start
            memset(change, 0, size * sizeof(float))
            for shard in range(1, self.n_shards + 1):
                for at in range(size):
                    change[at] += table[shard * self.table_size + at] - table[at]
            if width == 1:
                for at in range(size):
                    table[at] += change[at] * self.shares[start + at]
            else:
                for at in range((size + width - 1) // width):
                    for k in range(at * width, min(at * width + width, size)):
                        table[k] += change[k] * self.shares[start // width + at]
            for shard in range(1, self.n_shards + 1):
                memcpy(table + shard * self.table_size, table, size * sizeof(float))
            start += size

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index size = self.n_merged if self.stage == MERGING else self.design.n_rows
        cdef Index i, start, stop
        size = self.n_visits if self.stage == VISITING else size
        start, stop = share(size, part, self.n_parts), share(size, part + 1, self.n_parts)
        if self.stage == VISITING:
            self.visit_rows(
                start, stop, self.tables + (part + (self.n_shards > 1)) * self.table_size,
                self.room + 2 * part * (self.width + 16),
            )
        elif self.stage == MERGING:
            self.merge(start, stop)
        elif self.stage == COPYING:
            for i in range(start, stop):
                self.copy_row(i, thread)
        elif self.stage == EXPORTING:
            for i in range(start, stop):
                self.export(i)

    cdef double sweep(self, Index* order, Index count, double* gains, bint is_epoch) except? -1 nogil:
        """Visit these rows in a new order, and return the sum of their `gains`."""
        cdef Index turn, first, n_rounds = (self.n_rounds * count + self.design.n_rows - 1) // self.design.n_rows
        shuffle_runs(order, count, 1, count + self.progress.n_passes)
        for turn in range(n_rounds):
            if is_epoch and turn * ANCHOR_MOVES % n_rounds < ANCHOR_MOVES:
                self.move_anchors()
            first = share(count, turn, n_rounds)
            self.order, self.gains = order + first, gains + first
            self.n_visits, self.stage = share(count, turn + 1, n_rounds) - first, VISITING
            self.launch(self.n_shards)
            self.merge_shards(turn + 1 == n_rounds)
        heed_signals()
        return vector_sum(gains, count)

    cdef void embolden(self, const Index* chosen, Index count, float factor) noexcept nogil:
        cdef Index at
        for at in range(count):
            self.rows[chosen[at]].reach /= factor

    cdef void settle(self, Index* hot, Index n_hot, double* gains, double budget, double cold) noexcept nogil:
        """On one thread, in one order, where over-relaxation works. Rows leave as they settle."""
        cdef Index at, n_kept, turn = 0, n_all = n_hot
        cdef bint is_bold = False
        self.order, self.gains = hot, gains
        while True:
            self.visit_rows(0, n_hot, self.tables + self.table_size * (self.n_shards > 1), self.room)
            turn, budget = turn + 1, budget - n_hot
            if not vector_sum(gains, n_hot) > SETTLED * cold or budget < n_hot or turn == MOST_REVISITS:
                break
            if turn % 4 == 0:
                n_kept = 0
                for at in range(n_hot):
                    if gains[at] * n_hot > SETTLED * cold:
                        hot[n_kept], hot[at], n_kept = hot[at], hot[n_kept], n_kept + 1
                n_hot = n_kept
            if is_bold != (turn > 1 and budget > 3 * n_hot):
                self.embolden(hot, n_all, 1 / OVER_RELAXATION if is_bold else OVER_RELAXATION)
                is_bold = not is_bold
            if not is_bold:
                shuffle_runs(hot, n_hot, 1, turn)
        self.embolden(hot, n_all * is_bold, 1 / OVER_RELAXATION)

    cdef int revisit(self, Index* order, Index count, double* gains, double* heat, double gap) except -1 nogil:
        """Most of a sweep's gap lies in a few rows, such as near duplicates of different classes. Settle those."""
        cdef Index at, n_hot = 0
        cdef Index* hot = order + self.design.n_rows
        cdef double own, cold = 0, unit = count / gap, budget = REVISITED_EPOCHS * count
        cdef double work = self.width * self.design.matrix.n_entries
        for at in range(count):
            heat[order[at]] = own = 0.5 * heat[order[at]] + gains[at] * unit
            hot[n_hot], n_hot = order[at], n_hot + (own > LEAST_HEAT)
            cold += gains[at] * <double>(own <= LEAST_HEAT)
        for at in range(2 * (self.n_shards > 1 and n_hot * work > LEAST_SHARED_REVISIT * count * self.table_size)):
            budget -= n_hot
            if not self.sweep(hot, n_hot, gains, False) > SETTLED * cold:
                return 0
        self.settle(hot, n_hot, gains, budget / max(self.n_shards // 2, 1), cold)
        return self.merge_shards(True)

    cdef int merge_shards(self, bint is_whole) except -1 nogil:
        if self.n_shards > 1:
            self.stage, self.n_merged = MERGING, self.n_shared if is_whole else self.n_brisk
            self.merge(self.n_shared, self.n_shared + 1)
            self.launch(count_parts(self.n_merged, 2.0 * self.n_merged * self.width * self.n_shards))
        return 0

    cdef void move_anchors(self) noexcept nogil:
        """To where their coefficients are now."""
        cdef Index at, k, shard
        cdef float* own
        cdef float* anchor
        for at in range(self.n_lags):
            own, anchor = self.tables + self.lags[at].place * self.width, self.anchors + at * self.width
            for k in range(self.design.n_margins):
                own[k], anchor[k] = own[k] + self.lags[at].share * (own[k] - anchor[k]), own[k]
                for shard in range(1, self.n_shards + (self.n_shards > 1)):
                    own[shard * self.table_size + k] = own[k]

    cdef double least_objective(self) noexcept nogil:
        """About a lower bound: the ridge, and the residuals' sizes for the loss."""
        cdef Index i, k, at = 0
        cdef double total = 0, size
        cdef float squares
        for i in range(self.n_shared):
            squares = 0
            for k in range(i * self.width, (i + 1) * self.width):
                squares += self.tables[k] * self.tables[k]
            if at < self.n_lags and self.lags[at].place == i:
                squares, at = squares * (1 - self.lags[at].share), at + 1
            total += 0.5 * squares / self.shares[i]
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
        """Set the coefficients, those of the unshared columns from q's gradient, and return their relative gap."""
        cdef Index j, k, last = self.design.n_columns, n_margins = self.design.n_margins
        cdef ColumnUse use
        cdef DualMove move
        cdef double choices[2]  # a branch would be guessed wrongly
        self.stage = EXPORTING
        self.launch(count_parts(self.design.n_rows, 8.0 * self.design.n_rows * n_margins))
        if self.penalty.has_free_intercept:
            self.balance()
        self.design.transpose(self.residuals, self.gradient)
        for k in range(n_margins):
            self.coef[last * n_margins + k] = self.height * self.tables[self.n_shared * self.width + k]
        for j in range(last):
            use = self.uses[j]
            for k in range(n_margins):
                choices[0] = self.tables[max(use.place, 0) * self.width + k]
                choices[1] = -self.gradient[j * n_margins + k] * use.factor
                self.coef[j * n_margins + k] = use.factor * choices[use.place < 0]
        if self.centre != NULL:
            self.coef[last] -= blas.dot(self.centre, self.coef, last)
        self.loss = self.design.diverge(self.coef, self.residuals, &move)
        self.value, self.progress.n_passes = self.loss + self.penalty.value(self.coef), self.progress.n_passes + 1
        self.lower_bound = self.value - self.penalty.gap(
            self.coef, self.gradient, Tolerance(NULL, 1e-12 * self.loss, False), self.loss,
            move.divergence if move.largest_drop <= 1 + 1e-9 else INFINITY,
        )
        return 1 - self.lower_bound / self.value

    cdef int ascend(self) except -1 nogil:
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
            gaps[epoch] = self.sweep(order, count, gains, True)
            self.progress.n_passes += 1
            if not gaps[epoch] < INFINITY:
                return False
            if epoch > 1:
                self.revisit(order, count, gains, heat, gaps[epoch])
            value = self.least_objective() if epoch == 3 else value
            if self.centre != NULL and epoch > max(2.0, 0.1 * self.patience) and (
                gaps[epoch] * (gaps[epoch] / gaps[epoch - 2]) ** (0.5 * self.patience) > goal * value
            ):
                return False
            span = max(epoch // 3, 3)
            is_slow = epoch > 3 and self.centre == NULL and not gaps[epoch] < SLOWEST_RATE ** span * gaps[epoch - span]
            is_slow |= epoch == MOST_EPOCHS
            if is_slow or epoch > 2 and hope * square(gaps[epoch]) < goal * value * gaps[epoch - 1]:
                if (gap := self.prove()) <= self.progress.goal.proof:
                    self.progress.add_step(self.value, gaps[epoch] / self.value)
                if is_slow or hope > 1e3 or not gap > goal:
                    break
                hope = max(2 * gap * value * gaps[epoch - 1] / square(gaps[epoch]), 2 * hope)
        return True

    def unshard(self):
        """Before any fit, if other work keeps the other threads busy."""
        self.n_shards, self.n_rounds = 1, ANCHOR_MOVES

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
                    self.start_at(start)
                has_run = self.ascend()
        return (coef, self.loss, self.value, self.lower_bound) if has_run else None
