"""What dual coordinate ascent works on, in float32: a copy of the rows, and a table of their shared coefficients.

Correlated or long columns make each visit far too cautious. So columns may lag: an extra ridge ties them to an anchor,
which follows them, as in the method of multipliers. A visit then changes them by only a share of what it should, and
the rest comes as the anchor moves. A free intercept always lags.

Shards visit rows at once, each with its own copy of the table, and add their changes after each round. A column that
all of them correct in a round would overshoot, so each counts its own changes there several times over, as in CoCoA+
(Ma and others, 2015).
"""

from libc.math cimport sqrt, sqrtf
from libc.stdint cimport uint32_t
from libc.string cimport memcpy, memset

from ..base.pool cimport count_parts, share
from ..base.simd cimport TINY, round_up, square, uniform
from ..designs.design cimport Moments
from ..linalg.blas cimport blas
from ..losses.loss cimport weight_of
from ..matrices.matrix cimport take_rooms

cdef double TYPICAL_CURVATURE = 0.1
# The squared height of a free intercept's column is a share of a row's squared length, which counts as at least some
# length: a lower column would hold the intercept back. Dense rows are so alike that a higher one costs them little.
cdef double INTERCEPT_SHARE = 0.02, LEAST_LENGTH = 3, DENSE_INTERCEPT_SHARE = 0.1, LEAST_DENSE_LENGTH = 20
cdef double COMMON_SHARE = 0.4  # that height's least share of the mean row, which can stand in for the intercept
cdef double LEAST_LAGGING = 30  # a sparse column lags if its squares exceed a mean row's by this much
cdef float LEAST_PROMPT = 0.15  # columns that are alike settle only at this rate
# Where frequent columns tie the rows together, each visit is far too cautious, and Newton's method has an easy task.
cdef double LEAST_LEVERAGE = 0.3, MOST_CAUTION = 85
cdef float RESIDUAL_POWER = 0.75  # the residuals fall about as this power of the ridge
cdef double SHARED_WORK = 8e4  # in multiplications: with less, a second shard costs more epochs than it saves time
cdef double SHARD_WORK = 2e7  # and from here on, each further one has as much
# Where dense rows are so many times the columns, Newton's method is quicker unless those are correlated and not long.
cdef double TALL = 4, LEAST_CORRELATION = 3, MOST_TALL_SQUARES = 1e4
cdef float LEAST_BRISK = 3  # squares: the shards' changes to shorter columns are added only after a whole sweep

cdef extern from *:
    const float ONE "1.0f"  # Cython's own literals would take the arithmetic through float64

cdef enum:
    MERGES = 16  # of a shard's changes, in an epoch
    LEAST_ROUNDS = 4
    MERGED_AT_ONCE = 1024
    COMPARED_ROWS = 16


cdef inline float amplification(float squares, Index n_shards, Index n_rounds) noexcept nogil:
    cdef float response = <float>TYPICAL_CURVATURE * squares
    return ONE + (n_shards - 1) * response / (n_shards * n_rounds + response)


cdef class DualTable(Job):
    def __init__(self, Rows design, Index width, bint is_sharded=True):
        cdef double work = design.matrix.n_entries * (1 + width / 8.0 if design.matrix.is_sparse else design.n_margins)
        cdef Index n_shards = 1 + (is_sharded and work > SHARED_WORK)
        while is_sharded and 2 * n_shards * SHARD_WORK <= work and n_shards < MERGES:
            n_shards *= 2
        self.design, self.width, self.promptness, self.next_promptness = design, width, 1, 1
        self.shard(n_shards)

    def shard(self, Index n_shards):
        """Before any fit. One shard is best if other work keeps the other threads busy."""
        self.n_shards, self.n_copies = n_shards, n_shards * (n_shards > 1)
        self.n_rounds = max(MERGES // n_shards if self.n_copies else 0, <Index>LEAST_ROUNDS)

    cdef void start_row(self, Index i) noexcept nogil:
        """Set q = y."""

    cdef double correlation(self) except -1 nogil:
        """Of dense columns, the mean sum of one's squared correlations with all, from the angles of a few rows."""
        cdef Index a, b, j, width = self.design.n_columns
        cdef double* units = self.arena.doubles((COMPARED_ROWS + 1) * width)
        cdef double* own = units
        cdef Room* room = take_rooms(self.arena, self.design.matrix, 1, 1)
        cdef const double* values
        cdef double lengths[COMPARED_ROWS]
        cdef double total = 0, mean = 1 / self.design.total_weight
        for j in range(width):
            units[j] = 1 / sqrt(self.design.spread(j) + self.penalty.ridge[j])
        for a in range(COMPARED_ROWS):
            values = self.design.matrix.row(<Index>(uniform(a) * self.design.n_rows), room.scratch).values
            own += width
            for j in range(width):
                own[j] = (values[j] - mean * self.design.moments[j].sum) * units[j]
            lengths[a] = blas.dot(own, own, width) + TINY
            for b in range(a):
                total += square(blas.dot(own, units + (b + 1) * width, width)) / lengths[a] / lengths[b]
        return width * total / (0.5 * COMPARED_ROWS * (COMPARED_ROWS - 1)) if total > 0 else 0

    cdef int survey(self) except -1 nogil:
        """Lay out the table. Returns whether the method suits the columns."""
        cdef Index j, n_shared = 0, last = self.design.n_columns, n_rows = self.design.n_rows
        cdef const double* ridge = self.penalty.ridge
        cdef double squares, factor, known = 0, softness = 0, total = 0, leverage = 0, common = 0
        cdef float root = 0
        cdef bint is_dense = not self.design.matrix.is_sparse, is_centred = is_dense and self.penalty.has_free_intercept
        cdef Moments own
        self.design.survey()
        cdef double least_shared = -1 if is_dense else 1.5 * self.design.least_weight
        cdef SharedColumn* shared = <SharedColumn*>self.arena.take(last + 1, sizeof(SharedColumn))
        self.uses = <ColumnUse*>self.arena.take(last, sizeof(ColumnUse))
        self.centre, self.gradient = self.arena.zeros(last) if is_dense else NULL, self.arena.doubles(self.design.size)
        for j in range(last):
            if ridge[j] != known:
                known, softness, root = ridge[j], 1 / ridge[j], <float>(1 / sqrt(ridge[j]))
            own = self.design.moments[j]
            if is_centred:
                own.squares, self.centre[j], own.sum = self.design.spread(j), own.sum / self.design.total_weight, 0
            squares, common = own.squares * softness, common + own.sum * own.sum * softness
            total, leverage = total + squares, leverage + squares / (squares + 1 / TYPICAL_CURVATURE)
            self.uses[j], shared[n_shared] = ColumnUse(root, -1), SharedColumn(<int32_t>j, <float>squares)
            n_shared += own.nonzero > least_shared
        self.n_shared, self.mean_squares = n_shared, total / n_rows
        if not total < 1e30 or is_dense and n_rows > TALL * last and (
            self.mean_squares > MOST_TALL_SQUARES or self.correlation() < LEAST_CORRELATION
        ):
            return False
        # More margins make Newton's passes slower, while a visit takes them all in a few vectors.
        if not is_dense and leverage < min(
            LEAST_LEVERAGE * n_rows, TYPICAL_CURVATURE * total / (MOST_CAUTION * sqrt(self.design.n_margins))
        ):
            return False
        cdef double met = self.place_columns(shared) / (total + TINY)
        squares = self.design.total_weight / ridge[last] if self.penalty.fit_intercept else 0
        if is_centred:
            squares = DENSE_INTERCEPT_SHARE * max(total, LEAST_DENSE_LENGTH * n_rows)
        elif self.penalty.has_free_intercept:
            common *= COMMON_SHARE * met / self.design.total_weight
            squares = max(INTERCEPT_SHARE * max(met * total, LEAST_LENGTH * n_rows), common)
        factor = amplification(<float>squares, self.n_shards, self.n_rounds)
        self.height = sqrt(factor * squares / self.design.total_weight)
        self.describe(0, not self.penalty.has_free_intercept, <float>factor)
        return True

    cdef double place_columns(self, const SharedColumn* shared) except? -1 nogil:
        """The brisk ones go first. Returns the sum of all squares that visits meet."""
        cdef bint is_brisk, is_dense = self.centre != NULL
        cdef float squares, prompt, factor, most = <float>(self.mean_squares + LEAST_LAGGING)
        cdef float least = <float>0.5 * (self.n_shards + 1) if is_dense else 1  # as dense columns move together
        cdef Index at, n_brisk = 1, last = self.n_shared
        cdef double lagging = 0
        cdef ColumnUse* use
        self.down, self.across = 1 if is_dense else self.width, round_up(last + 1, 32) if is_dense else 1
        # A sparse table's last column is for padding.
        self.table_size = self.across * self.design.n_margins if is_dense else round_up((last + 2) * self.width, 32)
        self.shares = <float*>self.arena.zeros(self.table_size)
        self.prompts = self.shares + self.table_size
        for at in range(self.n_shared):
            use, squares, prompt = self.uses + shared[at].column, shared[at].squares, 1
            is_brisk = is_dense | (squares > LEAST_BRISK)
            use.place = <int32_t>(last + (n_brisk - last) * is_brisk)
            n_brisk, last = n_brisk + is_brisk, last - 1 + is_brisk
            if squares > most and not is_dense:
                prompt = max(most / squares, LEAST_PROMPT)
                lagging += (1 - prompt) * squares
            factor = max(amplification(prompt * squares, self.n_shards, 1 + (self.n_rounds - 1) * is_brisk), least)
            use.factor *= sqrtf(factor * prompt)
            self.describe(use.place, prompt, factor)
        self.n_brisk = self.table_size if is_dense else n_brisk * self.width
        self.n_lagging = self.n_brisk if lagging or is_dense else self.width
        return self.mean_squares * self.design.n_rows - lagging

    cdef int prepare(self) except -1 nogil:
        cdef Index i, n_rows = self.design.n_rows, n_parts = count_parts(n_rows, 8.0 * self.design.matrix.n_entries)
        cdef Index span = 0 if self.centre == NULL else self.across // 2
        cdef Entry* entries = <Entry*>self.arena.take(
            span * n_rows or self.design.matrix.n_entries + 4 * n_rows, sizeof(Entry)
        )
        self.hire(max(n_parts, self.n_shards))
        self.rooms = take_rooms(self.arena, self.design.matrix, 1, self.n_threads)
        self.rows = <DualRow*>self.arena.take(n_rows, sizeof(DualRow))
        for i in range(n_rows):
            self.rows[i].entries, entries = entries, entries + (span or round_up(self.design.matrix.row_size(i) + 1, 4))
        self.tables = <float*>self.arena.zeros(self.table_size * (1 + self.n_copies) // 2)
        self.anchors = self.arena.floats(self.table_size)
        memset(self.anchors, 0, self.n_lagging * sizeof(float))
        self.room = <float*>self.arena.zeros((self.width + 16) * self.n_shards)
        self.intercepts = <float*>self.arena.zeros(self.width)
        self.chances = self.arena.floats(n_rows * self.width * (self.width > 1))
        self.stage = COPYING
        return self.launch(n_parts)

    cdef void copy_dense(self, DualRow* own, Row row) noexcept nogil:
        cdef float* values = <float*>own.entries
        cdef Index j
        for j in range(row.size):
            values[j + 1] = <float>(row.values[j] - self.centre[j]) * self.uses[j].factor
        memset(values + row.size + 1, 0, (self.across - row.size - 1) * sizeof(float))
        values[0], own.size = <float>self.height, <int32_t>(self.across // 2)
        own.reach, own.alone = own.weight * blas.float_dot(values, values, self.across, values), 0

    cdef void copy_row(self, Index i, Index thread) noexcept nogil:
        cdef DualRow* own = self.rows + i
        cdef Index entry, size = 0
        cdef float value, squares = <float>(self.height * self.height), alone = 0, is_alone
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
            value, is_alone = <float>row.values[entry] * use.factor, <float>(<uint32_t>use.place >> 31)
            entries[size], size = Entry(use.place, value), size + (use.place >= 0)
            squares, alone = squares + value * value * (ONE - is_alone), alone + value * value * is_alone
        entries[size] = Entry(0, <float>self.height)
        for entry in range(size + 1, round_up(size + 1, 4)):
            entries[entry] = Entry(<int32_t>self.n_shared + 1, 0)
        own.size, own.reach, own.alone = <int32_t>size + 1, own.weight * squares, own.weight * alone

    cdef void rescale(self, float factor) noexcept nogil:
        """Keep the copy of the rows, for a ridge that is factor² times weaker. A stronger one starts afresh."""
        cdef float kept = factor ** (-2 * RESIDUAL_POWER) if factor >= 1 else 0
        cdef float* own
        cdef Index i, at
        cdef DualRow* row
        self.lift_intercepts()
        self.height *= factor
        for at in range(self.table_size):
            self.tables[at] *= factor * kept
        for at in range(self.n_lagging):
            self.anchors[at] *= factor * kept
        for at in range(self.n_copies):
            memcpy(self.table_of(at), self.tables, self.table_size * sizeof(float))
        for at in range(self.design.n_columns):
            self.uses[at].factor *= factor
        for i in range(self.design.n_rows):
            row, own = self.rows + i, self.chances + i * self.width
            row.reach, row.alone = factor * factor * row.reach, factor * factor * row.alone
            row.residual *= kept
            if self.centre == NULL:
                for at in range(row.size):
                    row.entries[at].value *= factor
            else:
                for at in range(2 * row.size):
                    (<float*>row.entries)[at] *= factor
            if self.width > 1:
                memcpy(self.room, own, self.width * sizeof(float))
                self.start_row(i)
                for at in range(self.width):
                    own[at] += kept * (self.room[at] - own[at])
        memset(self.room, 0, self.width * sizeof(float))

    cdef void lift_intercepts(self) noexcept nogil:
        """Take the anchors of any free ones out of the tables."""
        cdef Index k, table, at
        for k in range(self.design.n_margins * self.penalty.has_free_intercept):
            at = k * self.across
            for table in range(1 + self.n_copies):
                self.tables[table * self.table_size + at] -= self.anchors[at]
            self.intercepts[k], self.anchors[at] = self.intercepts[k] + <float>self.height * self.anchors[at], 0

    cdef void set_intercepts(self, const double* intercepts) noexcept nogil:
        """Any free ones, while their anchors are zero."""
        cdef Index k
        for k in range(self.design.n_margins * self.penalty.has_free_intercept):
            self.intercepts[k] = <float>intercepts[k]

    cdef void merge(self, Index start, Index stop) noexcept nogil:
        cdef float change[MERGED_AT_ONCE]
        cdef float now, promptness = self.promptness, growth = self.next_promptness / promptness
        cdef Index shard, at, size
        cdef float* table
        cdef float* other
        while start < stop:
            size, table = min(<Index>MERGED_AT_ONCE, stop - start), self.tables + start
            if self.stage == MOVING:
                other = self.anchors + start
                for at in range(size):
                    now = table[at]
                    table[at] = now + growth * (ONE - promptness * self.prompts[start + at]) * (now - other[at])
                    other[at] = now
            else:
                memset(change, 0, size * sizeof(float))
                for shard in range(self.n_copies):
                    other = self.table_of(shard) + start
                    for at in range(size):
                        change[at] += other[at] - table[at]
                for at in range(size):
                    table[at] += change[at] * self.shares[start + at]
            for shard in range(self.n_copies):
                memcpy(self.table_of(shard) + start, table, size * sizeof(float))
            start += size

    cdef int gather(self, Index count, DualStage stage) except -1 nogil:
        """Merge the shards' changes to so many coefficients, or move their anchors."""
        if stage == MOVING or self.n_copies:
            self.stage, self.n_merged = stage, count
            self.launch(count_parts(count // 32, 2.0 * count * self.n_copies))
        if stage == MOVING:
            self.promptness = self.next_promptness
        return 0

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index i, size = self.design.n_rows if self.stage == COPYING else self.n_merged
        if self.stage == COPYING:
            for i in range(share(size, part, self.n_parts), share(size, part + 1, self.n_parts)):
                self.copy_row(i, thread)
        else:
            self.merge(share(size, part, self.n_parts), share(size, part + 1, self.n_parts))

    cdef void lag_all(self) noexcept nogil:
        """From now on, `next_promptness` may change."""
        cdef Index first = self.n_lagging
        memcpy(self.anchors + first, self.tables + first, (self.table_size - first) * sizeof(float))
        self.n_lagging = self.n_brisk = self.table_size

    cdef double lag_gap(self) noexcept nogil:
        """The part of the duality gap that is due to what the table still lacks."""
        cdef Index at
        cdef float lack
        cdef double total = 0
        for at in range(self.n_lagging):
            if self.prompts[at]:
                lack = (ONE - self.promptness * self.prompts[at]) * (self.tables[at] - self.anchors[at])
                total += lack * lack / (self.prompts[at] * self.shares[at])
        return 0.5 * total / (self.promptness * self.promptness)

    cdef double ridge_value(self) noexcept nogil:
        """Of the table's columns."""
        cdef Index at
        cdef double total = 0
        for at in range(self.table_size):
            total += self.tables[at] * self.tables[at] * self.prompts[at] / (self.shares[at] + <float>1e-20)
        return 0.5 * total

    cdef void write_coefficients(self, double* coef) noexcept nogil:
        """Those of columns that are not in the table follow from `gradient`."""
        cdef Index j, k, last = self.design.n_columns, n_margins = self.design.n_margins
        cdef ColumnUse use
        cdef double choices[2]  # a branch would be guessed wrongly
        cdef double* intercepts = coef + last * n_margins
        for j in range(last):
            use = self.uses[j]
            for k in range(n_margins):
                choices[0] = self.tables[max(use.place, 0) * self.down + k * self.across]
                choices[1] = -self.gradient[j * n_margins + k] * use.factor
                coef[j * n_margins + k] = use.factor * choices[use.place < 0]
        for k in range(n_margins):
            intercepts[k] = self.intercepts[k] + self.height * self.tables[k * self.across]
            for j in range(last * (self.centre != NULL)):
                intercepts[k] -= self.centre[j] * coef[j * n_margins + k]
