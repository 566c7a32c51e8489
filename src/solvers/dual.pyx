# Dual coordinate ascent for a ridge on sparse rows (Yu, Huang and Lin, Machine Learning 85, 2011), in float32.
#
# Each row has probabilities q, and the coefficients are -X.T (w (q - y)) over the ridge. A visit moves q toward the
# probabilities p that the coefficients give, as far as the row's own effect on them allows.
#
# A fixed number of shards visit rows at once, each with its own copy of the coefficients, and add their changes after
# each round. A column that all of them correct in a round would overshoot, so each counts its own changes there several
# times over, as in CoCoA+ (Ma and others, 2015).

cdef struct Entry:
    int32_t column
    float value

cdef struct DualRow:
    Entry* entries
    int32_t size
    float reach  # the margin's response to its own residual
    float alone  # the part of that from columns which no other row has, and which are not stored
    float weight
    double residual  # q - y, for one margin

cdef struct ColumnUse:
    float squares  # and then the factor on the column's values
    int32_t place  # the number of rows, and then the place among the shared columns, or -1

cdef enum DualStage:
    COPYING
    VISITING
    MERGING
    EXPORTING

cdef double TYPICAL_CURVATURE = 0.1
cdef double INTERCEPT_SHARE = 0.02  # of a row's squared length: the squared height of a free intercept's column
cdef double LEAST_LENGTH = 3  # that this counts as: under a strong ridge, a lower column would hold the intercept back


cdef class DualAscent(Job):
    cdef Arena arena
    cdef Matrix matrix
    cdef Curvature curvature
    cdef const double[::1] offset, ridge
    cdef Scratch* scratch
    cdef ColumnUse* uses
    cdef DualRow* rows
    cdef float* chances  # q for several margins, `width` to a row
    cdef float* tables  # the coefficients of the shared columns and the intercept; then each shard's copy
    cdef float* shares  # of a shard's change to a column, that which is real
    cdef float* anchor
    cdef float* room
    cdef const Index* order
    cdef double* gains
    cdef Index n_margins, width, n_shared, table_size, n_shards, n_rounds, n_visits
    cdef double height
    cdef DualStage stage
    cdef readonly double mean_reach, mean_leverage  # a margin's response to its residual: alone, and among the others

    def __cinit__(
        self, Matrix matrix, Curvature curvature, const double[::1] offset, const double[::1] ridge, Index n_shards,
        Index n_rounds,
    ):
        """`ridge` has the intercept's last: zero if it is free, and infinite if there is none."""
        cdef Index thread, n_rows = matrix.n_rows
        self.arena, self.matrix, self.curvature, self.offset, self.ridge = Arena(), matrix, curvature, offset, ridge
        self.n_margins, self.n_shards, self.n_rounds = curvature.loss.n_margins, n_shards, n_rounds
        self.width = 1 if self.n_margins == 1 else round_up(self.n_margins, VF)
        self.n_threads = threads_for(count_parts(n_rows, 4.0 * matrix.n_entries))
        self.scratch = <Scratch*>self.arena.take(self.n_threads * sizeof(Scratch))
        for thread in range(self.n_threads):
            self.scratch[thread] = take_room(self.arena, matrix, 1).scratch
        self.uses = <ColumnUse*>self.arena.zeros(matrix.n_columns + 1)
        self.rows = <DualRow*>self.arena.doubles(4 * n_rows)
        self.shares = <float*>self.arena.doubles(matrix.n_columns // 2 + 1)
        cdef Entry* entries = <Entry*>self.arena.doubles(matrix.n_entries + n_rows)
        with nogil:
            self.survey(entries)
        self.table_size = round_up((self.n_shared + 1) * self.width, 32)
        self.tables = <float*>self.arena.zeros(self.table_size * (n_shards + 1) // 2)
        self.anchor = <float*>self.arena.zeros((self.width + 16) * (n_shards + 1))
        self.room = self.anchor + 2 * (self.width + 16)
        self.chances = <float*>self.arena.take(n_rows * self.width * sizeof(float) * (self.n_margins > 1))
        self.stage = COPYING
        self.start(count_parts(n_rows, 4.0 * matrix.n_entries))

    cdef inline double amplification(self, double squares) noexcept nogil:
        cdef double response = TYPICAL_CURVATURE * squares / (self.n_shards * self.n_rounds)
        return 1 + (self.n_shards - 1) * response / (1 + response)

    cdef void survey(self, Entry* entries) noexcept nogil:
        cdef Index i, j, entry, n_rows = self.matrix.n_rows, last = self.matrix.n_columns
        cdef const double* weights = self.curvature.targets.weights
        cdef double squares, total = 0, total_weight = 0, weight, factor
        cdef ColumnUse* use
        cdef Row row
        for i in range(n_rows):
            self.matrix.expect_columns(i + 2, <double*>self.uses, 1, self.scratch[0])
            row, weight = self.matrix.row(i, self.scratch[0]), 1 if weights == NULL else weights[i]
            self.rows[i].entries, self.rows[i].weight, total_weight = entries, <float>weight, total_weight + weight
            entries += row.size + 1
            for entry in range(row.size if weight else 0):
                use = self.uses + row.columns[entry]
                use.squares += <float>(weight * row.values[entry] * row.values[entry])
                use.place += 1
        for j in range(last):
            use, factor = self.uses + j, 1
            squares = use.squares / self.ridge[j]
            total += squares
            self.mean_leverage += 1 / (n_rows * (1 + 1 / (TYPICAL_CURVATURE * squares)))
            if use.place > 1:
                factor = self.amplification(squares)
                use.place, self.shares[self.n_shared] = <int32_t>self.n_shared, <float>(1 / factor)
                self.n_shared += 1
            else:
                use.place = -1
            use.squares = <float>sqrt(factor / self.ridge[j])
        self.mean_reach = TYPICAL_CURVATURE * total / n_rows
        total = max(total, LEAST_LENGTH * n_rows)
        squares = INTERCEPT_SHARE * total if self.ridge[last] == 0 else total_weight / self.ridge[last]
        factor = self.amplification(squares)
        self.height, self.shares[self.n_shared] = sqrt(factor * squares / total_weight), <float>(1 / factor)

    cdef void copy_row(self, Index i, Scratch scratch) noexcept nogil:
        cdef DualRow* own = self.rows + i
        cdef Index entry, size = 0
        cdef float value, squares = <float>(self.height * self.height), alone = 0
        cdef ColumnUse use
        self.matrix.expect_columns(i + 2, <double*>self.uses, 1, scratch)
        cdef Row row = self.matrix.row(i, scratch)
        for entry in range(row.size):
            use = self.uses[row.columns[entry]]
            value = <float>row.values[entry] * use.squares
            own.entries[size] = Entry(use.place, value)
            squares, alone = squares + value * value, alone + value * value * (use.place < 0)
            size += use.place >= 0
        own.entries[size] = Entry(<int32_t>self.n_shared, <float>self.height)
        own.size, own.reach, own.alone, own.residual = <int32_t>size + 1, own.weight * squares, own.weight * alone, 0
        if self.n_margins > 1:
            memset(self.chances + i * self.width, 0, self.width * sizeof(float))
            self.chances[i * self.width + <Index>self.curvature.targets.y[i]] = 1

    cdef inline double visit_one(self, Index i, float* table) noexcept nogil:
        """Returns about the row's share of the duality gap."""
        cdef DualRow* row = self.rows + i
        cdef Entry* entries = row.entries
        cdef Index entry
        cdef float even = 0, odd = 0, move
        for entry in range(row.size // 2):
            even += entries[2 * entry].value * table[entries[2 * entry].column]
            odd += entries[2 * entry + 1].value * table[entries[2 * entry + 1].column]
        even += entries[row.size - 1].value * table[entries[row.size - 1].column] * (row.size % 2)
        cdef double z = even + odd - row.alone * row.residual + (0 if self.offset is None else self.offset[i])
        cdef double chance = self.curvature.targets.y[i] + row.residual, excess = scalar_sigmoid(z) - chance
        cdef double variance = (chance + 0.5 * excess) * (1 - chance - 0.5 * excess) + 1e-30
        cdef double change = excess / (1 + row.reach * variance)
        row.residual += change
        move = <float>(row.weight * change)
        for entry in range(row.size):
            table[entries[entry].column] -= move * entries[entry].value
        return 0.5 * row.weight * excess * excess / variance

    cdef inline double visit_many(self, Index i, float* table, float* z, float* damping) noexcept nogil:
        """The new q solves log(q / p) = -reach (q - old q) + a constant, with the logarithm's slope at their mean."""
        cdef DualRow* row = self.rows + i
        cdef Index k, entry, width = self.width, own = <Index>self.curvature.targets.y[i]
        cdef float* chances = self.chances + i * width
        cdef const Entry* entries = row.entries
        cdef float* line
        cdef vf total, largest = splat_floats(-1e30), chance, old, mean, gap = splat_floats(0)
        cdef vf new_sum = splat_floats(0), old_sum = splat_floats(0), factor
        for k in range(width // VF):
            total = splat_floats(-row.alone) * load_floats(chances + k * VF)
            for entry in range(row.size):
                total += splat_floats(entries[entry].value) * load_floats(
                    table + entries[entry].column * width + k * VF
                )
            store_floats(z + k * VF, total)
        z[own] += row.alone
        for k in range(self.n_margins, width):
            z[k] = -1e30
        for k in range(0 if self.offset is None else self.n_margins):
            z[k] += <float>self.offset[k * self.matrix.n_rows + i]
        for k in range(width // VF):
            largest = larger_floats(largest, load_floats(z + k * VF))
        largest, total = splat_floats(floats_largest(largest)), splat_floats(0)
        for k in range(width // VF):
            chance = exp_floats(load_floats(z + k * VF) - largest)
            total += chance
            store_floats(z + k * VF, chance)
        factor = splat_floats(<float>1 / floats_sum(total))
        for k in range(width // VF):
            chance, old = load_floats(z + k * VF) * factor, load_floats(chances + k * VF)
            mean = splat_floats(0.5) * (chance + old)
            total = splat_floats(1) / (mean + splat_floats(row.reach) * mean * mean)
            gap += (chance - old) * (chance - old) * total * (splat_floats(1) + splat_floats(row.reach) * mean)
            chance, old = chance * total * mean, old * total * mean
            new_sum, old_sum = new_sum + chance, old_sum + old
            store_floats(z + k * VF, chance)
            store_floats(damping + k * VF, old)
        factor = splat_floats(floats_sum(old_sum) / floats_sum(new_sum))
        for k in range(width // VF):
            total = factor * load_floats(z + k * VF) - load_floats(damping + k * VF)
            store_floats(chances + k * VF, load_floats(chances + k * VF) + total)
            total *= splat_floats(row.weight)
            for entry in range(row.size):
                line = table + entries[entry].column * width + k * VF
                store_floats(line, load_floats(line) - splat_floats(entries[entry].value) * total)
        return 0.5 * row.weight * floats_sum(gap)

    cdef void visit(self, Index shard) noexcept nogil:
        cdef Index at, entry, line, stop = share(self.n_visits, shard + 1, self.n_shards), width = self.width
        cdef float* table = self.tables + (shard + 1) * self.table_size
        cdef float* z = self.room + 2 * shard * (width + 16)
        cdef DualRow* later
        for at in range(share(self.n_visits, shard, self.n_shards), stop):
            prefetch(self.rows + self.order[min(at + 2 * LOOKAHEAD, stop - 1)])
            prefetch(self.curvature.targets.y + self.order[min(at + LOOKAHEAD, stop - 1)])
            later = self.rows + self.order[min(at + LOOKAHEAD, stop - 1)]
            prefetch_range(later.entries, min(later.size, 64) * sizeof(Entry))
            if width == 1:
                self.gains[at] = self.visit_one(self.order[at], table)
                continue
            prefetch_range(self.chances + self.order[min(at + LOOKAHEAD, stop - 1)] * width, width * sizeof(float) - 1)
            later = self.rows + self.order[min(at + 1, stop - 1)]
            for entry in range(later.size):
                for line in range((width + 15) // 16):
                    prefetch_near(table + later.entries[entry].column * width + 16 * line)
            self.gains[at] = self.visit_many(self.order[at], table, z, z + width + 16)

    cdef void merge(self, Index start, Index stop) noexcept nogil:
        cdef float change[1024]
        cdef Index shard, at, size, width = self.width
        cdef float* table
        start, stop = start * width, stop * width
        while start < stop:
            size, table = min(1024, stop - start), self.tables + start
            memset(change, 0, sizeof(change))
            for shard in range(1, self.n_shards + 1):
                for at in range(size):
                    change[at] += table[shard * self.table_size + at] - table[at]
            if width == 1:
                for at in range(size):
                    table[at] += change[at] * self.shares[start + at]
            else:
                for at in range(size // VF):
                    store_floats(
                        table + at * VF,
                        load_floats(table + at * VF)
                        + load_floats(&change[at * VF]) * splat_floats(self.shares[(start + at * VF) // width]),
                    )
            for shard in range(1, self.n_shards + 1):
                memcpy(table + shard * self.table_size, table, size * sizeof(float))
            start += size

    cdef void export(self, Index i) noexcept nogil:
        cdef Targets targets = self.curvature.targets
        cdef const float* chances = self.chances + i * self.width
        cdef double total = 0, y = targets.y[i], residual = self.rows[i].residual
        cdef Index k
        if self.width == 1:
            targets.state[i] = max(1 - y - residual, 0.0) if y + residual > 0.5 else -fabs(y + residual)
            return
        for k in range(self.n_margins):
            total += fabs(chances[k])
        for k in range(self.n_margins):
            targets.state[k * targets.stride + i] = fabs(chances[k]) / total

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index i, size = self.n_shared + 1 if self.stage == MERGING else self.matrix.n_rows
        cdef Index start = share(size, part, self.n_parts), stop = share(size, part + 1, self.n_parts)
        if self.stage == VISITING:
            self.visit(part)
        elif self.stage == MERGING:
            self.merge(start, stop)
        for i in range(start, stop if self.stage == COPYING else 0):
            self.copy_row(i, self.scratch[thread])
        for i in range(start, stop if self.stage == EXPORTING else 0):
            self.export(i)

    def sweep(self, const Index[::1] order):
        """Visit these rows. Returns, for each visit, about the row's share of the duality gap before it."""
        cdef double[::1] gains = np.empty(order.shape[0])
        cdef Index count, first, size = order.shape[0]
        cdef Index n_rounds = min(size, (self.n_rounds * size + self.matrix.n_rows - 1) // self.matrix.n_rows)
        with nogil:
            for count in range(n_rounds):
                first = share(size, count, n_rounds)
                self.order, self.gains = &order[first], &gains[first]
                self.n_visits = share(size, count + 1, n_rounds) - first
                self.stage = VISITING
                self.launch(self.n_shards)
                self.stage = MERGING
                self.launch(count_parts(self.n_shared + 1, 2.0 * self.table_size * self.n_shards))
        return gains.base

    def move_anchor(self, const double[::1] intercepts=None):
        """A free intercept is penalised for its distance from an anchor. Move that to where the intercept is now."""
        cdef float* own = self.tables + self.n_shared * self.width
        cdef Index k, shard
        cdef float now
        for k in range(self.n_margins):
            now = own[k] if intercepts is None else <float>(intercepts[k] / self.height)
            own[k], self.anchor[k] = own[k] + now - self.anchor[k], now
            for shard in range(1, self.n_shards + 1):
                own[shard * self.table_size + k] = own[k]

    def least_objective(self):
        """About a lower bound: the ridge, and the residuals' sizes for the loss."""
        cdef Index i, k
        cdef double total = 0
        cdef float squares
        with nogil:
            for i in range(self.n_shared):
                squares = 0
                for k in range(self.width):
                    squares += self.tables[i * self.width + k] * self.tables[i * self.width + k]
                total += 0.5 * squares / self.shares[i]
            for i in range(self.matrix.n_rows):
                squares = <float>fabs(self.rows[i].residual)
                if self.width > 1:
                    squares = 1 - self.chances[i * self.width + <Index>self.curvature.targets.y[i]]
                total += self.rows[i].weight * squares * (1 + 0.5 * squares * (1 + self.rows[i].alone))
        return total

    def write_state(self):
        """Put q in the curvature, as if it were the probabilities of some point."""
        self.stage = EXPORTING
        self.start(count_parts(self.matrix.n_rows, 8.0 * self.matrix.n_rows * self.n_margins))

    def coefficients(self, const double[:, ::1] gradient):
        """Those of the unshared columns come from the gradient of q."""
        cdef double[:, ::1] out = np.empty((gradient.shape[0], self.n_margins))
        cdef Index j, k, last = self.matrix.n_columns
        cdef ColumnUse use
        with nogil:
            for j in range(last + 1):
                use = self.uses[j] if j < last else ColumnUse(<float>self.height, <int32_t>self.n_shared)
                for k in range(self.n_margins):
                    if use.place < 0:
                        out[j, k] = -gradient[j, k] / self.ridge[j]
                    else:
                        out[j, k] = <double>use.squares * self.tables[use.place * self.width + k]
        return out.base
