# Many binary problems on one X, side by side: their loss, a pass that sums it for each, and dual coordinate ascent.

cdef enum LabelStage:
    DERIVING
    CURVING
    MOVING
    CONJUGATING

cdef struct LabelRows:  # one label's view of some rows
    double y[BLOCK_ROWS]
    double weights[BLOCK_ROWS]
    double state[BLOCK_ROWS]


cdef class Multilabel(Loss):
    """y has a byte for each row and label. `factors` weigh each label's negative and positive rows."""

    cdef Binomial binomial
    cdef const double[:, ::1] factors

    def __cinit__(self, const double[:, ::1] factors):
        self.n_margins, self.factors, self.binomial = factors.shape[0], factors, Binomial()

    cdef const double* values_of(self, y) except? NULL:
        cdef const unsigned char[:, ::1] flags = y
        return <const double*>&flags[0, 0]

    cdef Targets of_label(self, Targets targets, Index k, Index start, Index size, LabelRows* own) noexcept nogil:
        """The binary targets of at most BLOCK_ROWS rows, which are numbered from `start`."""
        cdef const unsigned char* flags = <const unsigned char*>targets.y + start * self.n_margins + k
        cdef double negative = self.factors[k, 0], positive = self.factors[k, 1]
        cdef const double* weights = advanced(targets.weights, start)
        cdef Index i
        for i in range(size):
            own.y[i] = flags[i * self.n_margins]
        if negative != 1 or positive != 1:
            for i in range(size):
                own.weights[i] = positive if own.y[i] != 0 else negative
            weigh(own.weights, weights, size)
            weights = &own.weights[0]
        if targets.state == NULL:
            return Targets(&own.y[0], weights, &own.state[0], 0)
        return Targets(&own.y[0], weights, targets.state + k * targets.stride + start, 0)

    cdef double apply(self, LabelStage stage, Block block, Targets targets, DualMove* move) noexcept nogil:
        cdef LabelRows room
        cdef Block part
        cdef Targets own
        cdef Index k, first
        cdef double total = 0
        for k in range(self.n_margins):
            first = 0
            while first < block.n_rows:
                part = Block(0, min(<Index>BLOCK_ROWS, block.n_rows - first), 1, block.z + k * block.stride + first, 0)
                own = self.of_label(targets, k, block.start + first, part.n_rows, &room)
                if stage == DERIVING:
                    total += self.binomial.derive(part, own)
                elif stage == CURVING:
                    self.binomial.curve(part, own)
                elif stage == MOVING:
                    self.binomial.move_dual(part, own, move)
                else:
                    total += self.binomial.conjugate(part, own)
                first += BLOCK_ROWS
        return total

    cdef double derive(self, Block block, Targets targets) noexcept nogil:
        return self.apply(DERIVING, block, targets, NULL)

    cdef void curve(self, Block block, Targets targets) noexcept nogil:
        self.apply(CURVING, block, targets, NULL)

    cdef void move_dual(self, Block block, Targets targets, DualMove* move) noexcept nogil:
        self.apply(MOVING, block, targets, move)

    cdef double conjugate(self, Block block, Targets targets) noexcept nogil:
        return self.apply(CONJUGATING, block, targets, NULL)

    cdef void couple(self, Targets targets, Index k, Index other, Index start, Index stop, double* out) noexcept nogil:
        cdef LabelRows room
        cdef Index size
        clear(out, stop - start)
        while k == other and start < stop:
            size = min(<Index>BLOCK_ROWS, stop - start)
            self.binomial.couple(self.of_label(targets, k, start, size, &room), 0, 0, 0, size, out)
            start, out = start + size, out + size


cdef class LabelPass(RowPass):
    cdef Multilabel loss
    cdef Targets targets
    cdef const double* coef
    cdef const double* offset

    cdef void visit(self, Block block, Index thread, double* total) noexcept nogil:
        cdef double* sums = total + (self.matrix.n_columns + 1) * block.n_classes
        cdef LabelRows room
        cdef Targets own
        cdef Index k, first, size
        cdef double* z
        compute_margins(self.matrix, block, self.coef, self.offset, self.rooms[thread].scratch)
        for k in range(block.n_classes):
            first = 0
            while first < block.n_rows:
                size, z = min(<Index>BLOCK_ROWS, block.n_rows - first), block.z + k * block.stride + first
                own = self.loss.of_label(self.targets, k, block.start + first, size, &room)
                sums[k] += binomial_loss(z, own.y, own.weights, size, z, own.state)
                self.loss.binomial.couple(own, 0, 0, 0, size, room.y)
                sums[block.n_classes + k] += vector_sum(room.y, size)
                first += BLOCK_ROWS
        add_gradient(self.matrix, block, total, self.rooms[thread].scratch)


def label_sums(Matrix matrix, Multilabel loss, y, weights, const double[::1] coef, const double[::1] offset):
    """The gradient, then each label's loss, and then each label's second derivative by its intercept."""
    cdef LabelPass job = LabelPass()
    job.loss, job.targets = loss, Targets(loss.values_of(y), doubles_of(weights), NULL, 0)
    job.coef, job.offset = &coef[0], optional(offset)
    job.over(matrix, loss.n_margins, (matrix.n_columns + 3) * loss.n_margins)
    return job.result()


cdef class LabelAscent(DualAscent):
    """`chances` hold each label's probability of the outcome that did not happen."""

    cdef Multilabel loss
    cdef const unsigned char* flags
    cdef float* factors  # the mean of each label's two, and then half their difference
    cdef float* rooms

    cdef inline double visit_labels(self, Index i, float* table, float* signs, float* offsets) noexcept nogil:
        """As `visit_one`, for a vector of labels at a time."""
        cdef DualRow* row = self.rows + i
        cdef const Entry* entries = row.entries
        cdef const unsigned char* flags = self.flags + i * self.n_margins
        cdef Index k, entry, width = self.width
        cdef float* line
        cdef vf z, sign, factor, wrong, odds, excess, mean, variance, change, gap = splat_floats(0)
        for k in range(self.n_margins):
            signs[k] = 1 - 2 * flags[k]
        for k in range(0 if self.offset is None else self.n_margins):
            offsets[k] = <float>self.offset[k * self.matrix.n_rows + i]
        k = 0
        while k < width:
            z, sign, wrong = load_floats(offsets + k), load_floats(signs + k), load_floats(self.chances + i * width + k)
            factor = load_floats(self.factors + k) + sign * load_floats(self.factors + width + k)
            for entry in range(row.size):
                z += splat_floats(entries[entry].value) * load_floats(table + entries[entry].column * width + k)
            z = larger_floats(sign * z - splat_floats(row.alone) * factor * wrong, splat_floats(-30))
            odds = exp_floats(-z)
            excess = splat_floats(1) / (splat_floats(1) + odds) - wrong
            mean = wrong + splat_floats(0.5) * excess
            variance = larger_floats(mean * (splat_floats(1) - mean), splat_floats(1e-20))
            change = excess / (splat_floats(1) + splat_floats(row.reach) * factor * variance)
            gap += factor * excess * (excess / variance)
            store_floats(self.chances + i * width + k, wrong + change)
            change *= splat_floats(row.weight) * factor * sign
            for entry in range(row.size):
                line = table + entries[entry].column * width + k
                store_floats(line, load_floats(line) - splat_floats(entries[entry].value) * change)
            k += VF
        return 0.5 * row.weight * floats_sum(gap)

    cdef void visit(self, Index shard) noexcept nogil:
        cdef Index at, entry, line, ahead, stop = share(self.n_visits, shard + 1, self.n_shards), width = self.width
        cdef float* table = self.tables + (shard + 1) * self.table_size
        cdef float* signs = self.rooms + 2 * shard * (width + 16)
        cdef DualRow* later
        for at in range(share(self.n_visits, shard, self.n_shards), stop):
            ahead = self.order[min(at + LOOKAHEAD, stop - 1)]
            prefetch(self.rows + self.order[min(at + 2 * LOOKAHEAD, stop - 1)])
            prefetch_range(self.flags + ahead * self.n_margins, self.n_margins)
            prefetch_range(self.rows[ahead].entries, min(self.rows[ahead].size, 64) * sizeof(Entry))
            prefetch_range(self.chances + ahead * width, width * sizeof(float) - 1)
            later = self.rows + self.order[min(at + 1, stop - 1)]
            for entry in range(later.size):
                for line in range((width + 15) // 16):
                    prefetch_near(table + later.entries[entry].column * width + 16 * line)
            self.gains[at] = self.visit_labels(self.order[at], table, signs, signs + width + 16)

    cdef void export(self, Index i) noexcept nogil:
        cdef Targets targets = self.curvature.targets
        cdef double wrong, sign
        cdef Index k
        for k in range(self.n_margins):
            wrong, sign = min(fabs(self.chances[i * self.width + k]), 1.0), 2.0 * self.flags[i * self.n_margins + k] - 1
            targets.state[k * targets.stride + i] = sign * wrong if wrong < 0.5 else -sign * (1 - wrong)

    def least_objective(self):
        cdef Index i, k
        cdef double total = 0
        cdef vf sums, values
        with nogil:
            for i in range(self.n_shared):
                sums = splat_floats(0)
                for k in range(self.width // VF):
                    values = load_floats(self.tables + i * self.width + k * VF)
                    sums += values * values
                total += 0.5 * floats_sum(sums) / self.shares[i]
            for i in range(self.matrix.n_rows):
                sums = splat_floats(0)
                for k in range(self.width // VF):
                    values = load_floats(self.chances + i * self.width + k * VF)
                    sums += values * (splat_floats(1) + splat_floats(0.5 * (1 + self.rows[i].alone)) * values)
                total += self.rows[i].weight * floats_sum(sums)
        return total


def label_ascent(Matrix matrix, Curvature curvature, offset, ridge, *sharding):
    """As `DualAscent`, for two or more labels. It needs no shards, since other labels keep the other threads busy."""
    cdef Multilabel loss = curvature.loss
    # The rows are copied as those of a multinomial problem, each in its first class.
    first_class = Curvature(Multinomial(loss.n_margins), np.zeros(matrix.n_rows), curvature.weights, curvature.state)
    cdef LabelAscent job = LabelAscent(matrix, first_class, offset, ridge, 1, 1)
    cdef Index i, k
    job.curvature, job.loss, job.flags = curvature, loss, <const unsigned char*>curvature.targets.y
    job.factors = <float*>job.arena.zeros(job.width)
    job.rooms = <float*>job.arena.zeros(job.n_shards * (job.width + 16))
    for i in range(matrix.n_rows):
        job.chances[i * job.width] = 0
    for k in range(loss.n_margins):
        job.factors[k] = 0.5 * (loss.factors[k, 0] + loss.factors[k, 1])
        job.factors[job.width + k] = 0.5 * (loss.factors[k, 0] - loss.factors[k, 1])
    return job
