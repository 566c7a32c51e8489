# Each loss's visit to a row, for dual coordinate ascent.

cdef inline void expect_table(const DualRow* row, const float* table, Index width) noexcept nogil:
    cdef Index entry, line
    for entry in range(row.size):
        for line in range((width + 15) // 16):
            prefetch_near(table + row.entries[entry].column * width + 16 * line)


cdef inline float dense_margin(const DualRow* row, const float* table, const DualRow* ahead) noexcept nogil:
    return float_dot(<const float*>row.entries, table, 2 * row.size, <const float*>ahead.entries)


cdef inline void move_dense(const DualRow* row, float move, float* table) noexcept nogil:
    cdef const float* values = <const float*>row.entries
    cdef Index at, k
    for at in range(0, 2 * row.size, 32):
        for k in range(32 // VF):
            store_floats(
                table + at + k * VF,
                load_floats(table + at + k * VF) - splat_floats(move) * load_floats(values + at + k * VF),
            )


@cython.final
cdef class BinomialAscent(DualAscent):
    def __init__(self, design):
        DualAscent.__init__(self, design, 1)

    cdef inline float margin(self, const DualRow* row, const float* table) noexcept nogil:
        cdef const Entry* entry = row.entries
        cdef const Entry* stop = entry + row.size
        cdef float first = 0, second = 0, third = 0, fourth = 0
        while entry < stop:
            first += entry[0].value * table[entry[0].column]
            second += entry[1].value * table[entry[1].column]
            third += entry[2].value * table[entry[2].column]
            fourth, entry = fourth + entry[3].value * table[entry[3].column], entry + 4
        return (first + second) + (third + fourth)

    cdef inline double visit(self, Index i, float* table, const DualRow* ahead) noexcept nogil:
        cdef DualRow* row = self.rows + i
        cdef const Entry* entries = row.entries
        cdef int32_t columns[4]
        cdef float moved[4]
        cdef Index at, k, size = row.size
        cdef double offset = 0 if self.design.offset == NULL else self.design.offset[i]
        cdef float z = self.margin(row, table) if self.centre == NULL else dense_margin(row, table, ahead)
        z += <float>(offset + self.intercepts[0] - row.alone * row.residual)
        cdef float tails[VF]
        store_floats(tails, exp_floats(splat_floats(-fabsf(z))))
        # For the rarer outcome, times 1 + odds: p - q, and the two factors of the variance at their mean. The next row
        # waits for this one, and so has only one division to wait for.
        cdef double odds = tails[0], sign = -copysign(1, z)
        cdef double q = 0.5 - 0.5 * sign + sign * (self.design.now.y[i] + row.residual)
        cdef double excess = odds * (1 - q) - q, rarer = odds * (0.5 + 0.5 * q) + 0.5 * q
        cdef double likelier = odds * (0.5 - 0.5 * q) + (1 - 0.5 * q), total = 1 + odds
        cdef double change = excess * (sign * total) / (total * total + self.reach_of(row) * rarer * likelier)
        cdef double gain = 0.5 * row.weight * excess * excess / (rarer * likelier + 1e-30)
        cdef float move = <float>change * (row.weight * self.promptness)
        if gain < self.least_gain:
            return gain
        row.residual += change
        if self.centre == NULL:
            for at in range((size + 3) >> 2):
                for k in range(4):  # all loads first, or each would wait to learn where the last store goes
                    columns[k] = entries[4 * at + k].column
                    moved[k] = table[columns[k]] - move * entries[4 * at + k].value
                for k in range(4):
                    table[columns[k]] = moved[k]
        else:
            move_dense(row, move, table)
        return gain

    cdef void visit_rows(self, Index start, Index stop, float* table, float* room) noexcept nogil:
        cdef Index at
        for at in range(start, stop):
            prefetch(self.design.now.y + (self.look_ahead(at, stop) - self.rows))
            self.gains[at] = self.visit(self.order[at], table, self.rows + self.order[min(at + 2, stop - 1)])

    cdef void export(self, Index i) noexcept nogil:
        cdef double y = self.design.now.y[i]
        self.residuals[i] = weight_of(self.design.now, i) * clipped(self.rows[i].residual, -y, 1 - y)


@cython.final
cdef class MultinomialAscent(DualAscent):
    def __init__(self, design):
        DualAscent.__init__(self, design, round_up(design.n_margins, VF))

    cdef void start_row(self, Index i) noexcept nogil:
        memset(self.chances + i * self.width, 0, self.width * sizeof(float))
        self.chances[i * self.width + <Index>self.design.now.y[i]] = 1

    cdef inline double visit(self, Index i, float* table, float* z, const DualRow* ahead) noexcept nogil:
        """The new q solves log(q / p) = -reach (q - old q) + a constant, with the logarithm's slope at their mean."""
        cdef DualRow* row = self.rows + i
        cdef Index k, entry, width = self.width, own = <Index>self.design.now.y[i]
        cdef Index size = row.size * (self.centre == NULL), n_dense = self.design.n_margins * (self.centre != NULL)
        cdef float* chances = self.chances + i * width
        cdef const Entry* entries = row.entries
        cdef float* line
        cdef float* damping = z + width + 16
        cdef vf reach = splat_floats(self.reach_of(row))
        cdef vf total, largest = splat_floats(-1e30), chance, old, mean, gap = splat_floats(0)
        cdef vf new_sum = splat_floats(0), old_sum = splat_floats(0), factor
        for k in range(width // VF):
            total = load_floats(self.intercepts + k * VF) - splat_floats(row.alone) * load_floats(chances + k * VF)
            for entry in range(size):
                total += splat_floats(entries[entry].value) * load_floats(
                    table + entries[entry].column * width + k * VF
                )
            store_floats(z + k * VF, total)
        z[own] += row.alone
        for k in range(n_dense):
            z[k] += dense_margin(row, table + k * self.across, <const DualRow*>row if k else ahead)
        for k in range(self.design.n_margins, width):
            z[k] = -1e30
        if self.design.offset != NULL:
            for k in range(self.design.n_margins):
                z[k] += <float>self.design.offset[k * self.design.n_rows + i]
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
            total = splat_floats(1) / (mean + reach * mean * mean)
            gap += (chance - old) * (chance - old) * total * (splat_floats(1) + reach * mean)
            chance, old = chance * total * mean, old * total * mean
            new_sum, old_sum = new_sum + chance, old_sum + old
            store_floats(z + k * VF, chance)
            store_floats(damping + k * VF, old)
        cdef double gain = 0.5 * row.weight * floats_sum(gap)
        if gain < self.least_gain:
            return gain
        factor = splat_floats(floats_sum(old_sum) / floats_sum(new_sum))
        for k in range(width // VF):
            total = factor * load_floats(z + k * VF) - load_floats(damping + k * VF)
            store_floats(chances + k * VF, load_floats(chances + k * VF) + total)
            total *= splat_floats(row.weight * self.promptness)
            store_floats(z + k * VF, total)
            for entry in range(size):
                line = table + entries[entry].column * width + k * VF
                store_floats(line, load_floats(line) - splat_floats(entries[entry].value) * total)
        for k in range(n_dense):
            move_dense(row, z[k], table + k * self.across)
        row.residual = 1 - chances[own]
        return gain

    cdef void visit_rows(self, Index start, Index stop, float* table, float* room) noexcept nogil:
        cdef Index at, later
        cdef bint is_far = self.table_size > CACHED_COLUMNS and self.centre == NULL
        for at in range(start, stop):
            later = self.look_ahead(at, stop) - self.rows
            prefetch(self.design.now.y + later)
            prefetch_range(self.chances + later * self.width, self.width * sizeof(float) - 1)
            if is_far:
                expect_table(self.rows + self.order[min(at + 1, stop - 1)], table, self.width)
            self.gains[at] = self.visit(self.order[at], table, room, self.rows + self.order[min(at + 1, stop - 1)])

    cdef void export(self, Index i) noexcept nogil:
        cdef const float* chances = self.chances + i * self.width
        cdef Index k, n_rows = self.design.n_rows, own = <Index>self.design.now.y[i]
        cdef double others = 0, factor
        for k in range(self.design.n_margins):
            others += fabs(chances[k]) * (k != own)
        factor = weight_of(self.design.now, i) / (others + fabs(chances[own]))
        for k in range(self.design.n_margins):
            self.residuals[k * n_rows + i] = factor * (fabs(chances[k]) if k != own else -others)


@cython.final
cdef class LabelAscent(DualAscent):
    """`chances` hold each label's probability of the outcome that did not happen.

    It needs no shards, since other labels keep the other threads busy.
    """

    cdef Multilabel labels
    cdef const unsigned char* flags
    cdef float* factors  # the mean of each label's two, and then half their difference

    def __init__(self, design):
        cdef Index k
        DualAscent.__init__(self, design, round_up(design.n_margins, VF), False)
        self.labels, self.flags = self.design.loss, <const unsigned char*>self.design.now.y
        self.factors = <float*>self.arena.zeros(self.width)
        for k in range(self.labels.n_margins):
            self.factors[k] = 0.5 * (self.labels.factors[k, 0] + self.labels.factors[k, 1])
            self.factors[self.width + k] = 0.5 * (self.labels.factors[k, 0] - self.labels.factors[k, 1])

    cdef void start_row(self, Index i) noexcept nogil:
        memset(self.chances + i * self.width, 0, self.width * sizeof(float))

    cdef inline double visit(self, Index i, float* table, float* signs, float* offsets) noexcept nogil:
        """As for two classes, for a vector of labels at a time."""
        cdef DualRow* row = self.rows + i
        cdef const Entry* entries = row.entries
        cdef const unsigned char* flags = self.flags + i * self.design.n_margins
        cdef Index k, entry, width = self.width
        cdef float* line
        cdef vf z, sign, factor, wrong, odds, excess, mean, variance, change
        cdef vf gap = splat_floats(0), total = splat_floats(0)
        for k in range(self.design.n_margins):
            signs[k] = 1 - 2 * flags[k]
        if self.design.offset != NULL:
            for k in range(self.design.n_margins):
                offsets[k] = <float>self.design.offset[k * self.design.n_rows + i]
        k = 0
        while k < width:
            z, sign, wrong = load_floats(offsets + k), load_floats(signs + k), load_floats(self.chances + i * width + k)
            z += load_floats(self.intercepts + k)
            factor = load_floats(self.factors + k) + sign * load_floats(self.factors + width + k)
            for entry in range(row.size):
                z += splat_floats(entries[entry].value) * load_floats(table + entries[entry].column * width + k)
            z = larger_floats(sign * z - splat_floats(row.alone) * factor * wrong, splat_floats(-30))
            odds = exp_floats(-z)
            excess = splat_floats(1) / (splat_floats(1) + odds) - wrong
            mean = wrong + splat_floats(0.5) * excess
            variance = larger_floats(mean * (splat_floats(1) - mean), splat_floats(1e-20))
            change = excess / (splat_floats(1) + splat_floats(self.reach_of(row)) * factor * variance)
            gap += factor * excess * (excess / variance)
            store_floats(self.chances + i * width + k, wrong + change)
            total += factor * wrong
            change *= splat_floats(row.weight * self.promptness) * factor * sign
            for entry in range(row.size):
                line = table + entries[entry].column * width + k
                store_floats(line, load_floats(line) - splat_floats(entries[entry].value) * change)
            k += VF
        row.residual = floats_sum(total)
        return 0.5 * row.weight * floats_sum(gap)

    cdef void visit_rows(self, Index start, Index stop, float* table, float* room) noexcept nogil:
        cdef Index at, later
        for at in range(start, stop):
            later = self.look_ahead(at, stop) - self.rows
            prefetch_range(self.flags + later * self.design.n_margins, self.design.n_margins)
            prefetch_range(self.chances + later * self.width, self.width * sizeof(float) - 1)
            expect_table(self.rows + self.order[min(at + 1, stop - 1)], table, self.width)
            self.gains[at] = self.visit(self.order[at], table, room, room + self.width + 16)

    cdef void export(self, Index i) noexcept nogil:
        cdef Index k, flag
        cdef double size
        for k in range(self.design.n_margins):
            flag, size = self.flags[i * self.design.n_margins + k], min(fabs(self.chances[i * self.width + k]), 1.0)
            size *= weight_of(self.design.now, i) * self.labels.factors[k, flag]
            self.residuals[k * self.design.n_rows + i] = -size if flag else size
