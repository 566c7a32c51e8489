# Sweeps of block coordinate descent on a quadratic model of the loss plus the group lasso, for dense columns.
#
# The columns are centred float32 copies. They give only the changes of the margins and of the gradient since a point
# where the gradient is exact, so their rounding error shrinks with the distance from there.

cdef enum:
    MOST_BLOCK_STEPS = 30

cdef double MOST_OVERSHOOT = 1.7  # of a block's true curvature over its model's
cdef double STALE_RATIO = 1.25  # what a block's model rests on may change by this factor

cdef struct GroupBlock:
    float* columns  # NULL until the group is copied
    Index* rows  # of the coefficients
    double* hessian  # shared by the margins, with the intercept eliminated
    double* means  # of the columns under that curvature
    double* inverse  # of the Hessian plus the ridge plus `multiplier` scales²
    double curvature  # the rows' total when the Hessian was built, or zero
    double multiplier
    Index size


cdef inline double floats_dot(const float* x, const float* y, Index size) noexcept nogil:
    """`size`, here and below, is a multiple of two vectors."""
    cdef vf even = splat_floats(0), odd = splat_floats(0)
    cdef Index i = 0
    while i < size:
        prefetch(x + i + 32 * VF)
        prefetch(x + i + 33 * VF)
        even += load_floats(x + i) * load_floats(y + i)
        odd += load_floats(x + i + VF) * load_floats(y + i + VF)
        i += 2 * VF
    return floats_sum(even + odd)


cdef inline void combine_floats(
    const float* lines, Index count, Index size, const double* factors, float base, float* out,
) noexcept nogil:
    """out = base + factors @ lines, for at most a few dozen lines at a time."""
    cdef float rounded[32]
    cdef vf even, odd
    cdef Index a, i, first = 0, batch
    while first < count:
        i, batch = 0, min(count - first, 32)
        for a in range(batch):
            rounded[a] = <float>factors[first + a]
        while i < size:
            even = load_floats(out + i) if first else splat_floats(base)
            odd = load_floats(out + i + VF) if first else splat_floats(base)
            for a in range(batch):
                even += splat_floats(rounded[a]) * load_floats(lines + (first + a) * size + i)
                odd += splat_floats(rounded[a]) * load_floats(lines + (first + a) * size + i + VF)
            store_floats(out + i, even)
            store_floats(out + i + VF, odd)
            i += 2 * VF
        first += batch


cdef inline bint is_near(double value, double other) noexcept nogil:
    return other < STALE_RATIO * value and value < STALE_RATIO * other


cdef Cholesky plain_factor(Index capacity):
    """For matrices of up to that order, taken whole."""
    cdef Cholesky factor = Cholesky(capacity)
    cdef Index at
    for at in range(capacity):
        factor.members[at] = at
    return factor


cdef class GroupSweeps(Job):
    """Coefficients have a row for each centred column. Values for X's rows go margin by margin, `stride` apart."""

    cdef Arena arena
    cdef GroupNorms penalty
    cdef Curvature curvature
    cdef Cholesky factor
    cdef GroupBlock* blocks
    cdef Index n_rows, n_margins, n_columns, stride, length
    cdef bint has_intercept
    cdef double* centre
    cdef double* coef
    cdef double* base  # the exact gradient, at the anchor
    cdef double* sums  # the intercepts' gradient now
    cdef double* wide  # room for a value of each margin and row
    cdef double* room
    cdef float* changes  # of the residuals since the anchor
    cdef float* moved  # of the margins in this sweep
    cdef float* move
    cdef float* curved
    cdef float* row_curvatures  # averaged over the margins
    cdef double total_curvature
    cdef double excess, error  # as shares: the most that a sweep's gradient norms were too large; their square error
    cdef bint has_switched  # whether a group has left zero in it, or reached it

    def __cinit__(self, GroupNorms penalty, Curvature curvature, bint has_intercept, *others):
        """The intercepts are free, or else there are none."""
        cdef Index g, j, largest = penalty.largest
        self.arena, self.curvature, self.has_intercept = Arena(), curvature, has_intercept
        self.n_rows, self.n_margins, self.n_columns = curvature.n_rows, curvature.loss.n_margins, penalty.n_rows - 1
        self.stride = round_up(self.n_rows, 2 * VF)
        self.stride += 2 * VF * (self.stride % 512 == 0)  # or else the columns would share cache sets
        self.length = self.stride * self.n_margins
        self.blocks = <GroupBlock*>self.arena.zeros(penalty.n_groups * sizeof(GroupBlock) // sizeof(double))
        cdef Index* rows = self.arena.indices(self.n_columns)
        for j in range(self.n_columns):
            self.blocks[penalty.groups[j]].size += 1
        for g in range(penalty.n_groups):
            self.blocks[g].rows, rows, self.blocks[g].size = rows, rows + self.blocks[g].size, 0
        for j in range(self.n_columns):
            g = penalty.groups[j]
            self.blocks[g].rows[self.blocks[g].size] = j
            self.blocks[g].size += 1
        self.wide = self.arena.zeros(self.length + largest * self.n_margins)
        self.changes = <float*>self.arena.zeros(3 * self.length)
        self.moved, self.move = self.changes + self.length, self.changes + 2 * self.length
        self.curved, self.row_curvatures = self.changes + 3 * self.length, self.changes + 4 * self.length
        self.centre, self.sums = self.arena.zeros(self.n_columns), self.arena.zeros(self.n_margins)
        self.room = self.arena.doubles((4 * self.n_margins + 1) * largest + self.n_margins)
        self.factor = plain_factor(largest)

    def copy(self, GroupNorms penalty, Matrix matrix, const Index[::1] columns, const double[::1] centre):
        """Take whole groups: `matrix` has these rising `columns`, whose means are `centre`."""
        cdef Arena arena = Arena()
        cdef Index a, i, j, size = 0, count = columns.shape[0]
        cdef float** targets = <float**>arena.take(count * sizeof(float*))
        cdef float* panel = <float*>self.arena.take(count * self.stride * sizeof(float))
        cdef Index* counts = <Index*>arena.zeros(penalty.n_groups)
        cdef GroupBlock* block
        cdef Scratch scratch = take_room(arena, matrix, 1).scratch
        cdef Row row
        for j in range(count):
            size += 2 * self.blocks[penalty.groups[columns[j]]].size + 1
        cdef double* models = self.arena.doubles(size)
        with nogil:
            for j in range(count):
                block, self.centre[columns[j]] = self.blocks + penalty.groups[columns[j]], centre[j]
                a, size = counts[penalty.groups[columns[j]]], block.size
                if a == 0:
                    block.columns, block.hessian, block.inverse = panel, models, models + size * size
                    block.means = models + 2 * size * size
                    panel, models = panel + size * self.stride, block.means + size
                targets[j], counts[penalty.groups[columns[j]]] = block.columns + a * self.stride, a + 1
                for i in range(0 if matrix.is_sparse else self.n_rows, self.stride):
                    targets[j][i] = <float>-centre[j] if i < self.n_rows else 0
            for i in range(self.n_rows):
                row = matrix.row(i, scratch)
                for a in range(row.size):
                    j = column_at(row, a)
                    targets[j][i] = <float>(row.values[a] - centre[j])

    cdef inline Block whole(self, double* values) noexcept nogil:
        return Block(0, self.n_rows, self.n_margins, values, self.stride)

    cdef inline double scale_of(self, GroupBlock* block, Index a) noexcept nogil:
        return self.penalty.scales[block.rows[a]]

    cdef double gather(self, GroupBlock* block, const double* coef, double* out) noexcept nogil:
        """Write a block's coefficients margin by margin, and return the norm of scales times them."""
        cdef Index a, k
        cdef double squares = 0, x
        for k in range(self.n_margins):
            for a in range(block.size):
                x = out[k * block.size + a] = coef[block.rows[a] * self.n_margins + k]
                squares += (self.scale_of(block, a) * x) * (self.scale_of(block, a) * x)
        return sqrt(squares)

    cdef void margins_of(self, GroupBlock* block, const double* step, const double* shifts, float* out) noexcept nogil:
        cdef Index k
        for k in range(self.n_margins):
            combine_floats(
                block.columns, block.size, self.stride, step + k * block.size,
                0 if shifts == NULL else <float>shifts[k],
                out + k * self.stride,
            )

    cdef void average_curvature(self) noexcept nogil:
        cdef Index i, k
        cdef double share = 1.0 / max(self.n_margins - 1, 1)
        self.total_curvature = TINY
        for k in range(self.n_margins):
            self.curvature.loss.couple(self.curvature.targets, k, k, 0, self.n_rows, self.wide)
            self.total_curvature += share * vector_sum(self.wide, self.n_rows)
            for i in range(self.n_rows):  # products that would be subnormal are very slow on some processors
                self.row_curvatures[i] = (self.row_curvatures[i] if k else 0) + <float>(
                    share * self.wide[i] * (self.wide[i] > 1e-20)
                )

    cdef void curve(self, const float* move, float* out) noexcept nogil:
        """Multiply by the loss's second derivatives. The padding becomes zero."""
        cdef Index i, k
        if self.n_margins == 1:
            for i in range(self.stride):
                out[i] = self.row_curvatures[i] * move[i]
            return
        for i in range(self.length):
            self.wide[i] = move[i]
        self.curvature.loss.curve(self.whole(self.wide), self.curvature.targets)
        for k in range(self.n_margins):
            for i in range(k * self.stride, k * self.stride + self.n_rows):
                out[i] = <float>self.wide[i]
            memset(out + k * self.stride + self.n_rows, 0, (self.stride - self.n_rows) * sizeof(float))

    cdef void advance(self, double length) noexcept nogil:
        """Take a share of `move`, whose product with the second derivatives is `curved`."""
        cdef Index i, k
        cdef vf total, curved, share = splat_floats(<float>length)
        for k in range(self.n_margins):
            i, total = k * self.stride, splat_floats(0)
            while i < (k + 1) * self.stride:
                curved = share * load_floats(self.curved + i)
                total += curved
                store_floats(self.changes + i, load_floats(self.changes + i) + curved)
                store_floats(self.moved + i, load_floats(self.moved + i) + share * load_floats(self.move + i))
                i += VF
            self.sums[k] += floats_sum(total)

    cdef void build(self, GroupBlock* block) noexcept nogil:
        cdef Index a, b, i, size = block.size
        cdef const float* x
        cdef float mean
        for a in range(size):
            x = block.columns + a * self.stride
            block.means[a] = floats_dot(x, self.row_curvatures, self.stride) / self.total_curvature * self.has_intercept
            mean = <float>block.means[a]
            for i in range(self.stride):
                self.move[i] = self.row_curvatures[i] * (x[i] - mean)
            for b in range(a + 1):
                block.hessian[a * size + b] = floats_dot(block.columns + b * self.stride, self.move, self.stride)
                block.hessian[b * size + a] = block.hessian[a * size + b]
            block.hessian[a * (size + 1)] = fabs(block.hessian[a * (size + 1)]) * (1 + SINGLE_DAMPING)
        block.curvature, block.multiplier = self.total_curvature, 0

    cdef int factor_block(self, GroupBlock* block, double multiplier, double* extra) except -1 nogil:
        cdef Index a
        for a in range(block.size):
            extra[a] = self.penalty.ridge[block.rows[a]] + multiplier * square(self.scale_of(block, a))
        return self.factor.factor(block.hessian, block.size, extra, block.size)

    cdef int newton_step(
        self, GroupBlock* block, const double* x, double norm, const double* errors, double* step,
    ) except -1 nogil:
        """For a group in use, with the whole objective's gradient `errors`. Returns whether the step is short."""
        cdef Index a, k, size = block.size, count = size * self.n_margins
        cdef double* radial = step + count
        cdef double* unit = radial + count
        cdef double multiplier = sqrt(self.n_margins) / norm, along = 0, own = 0, squares = 0
        if not is_near(multiplier, block.multiplier):
            self.factor_block(block, multiplier, unit)
            clear(block.inverse, size * size)
            for a in range(size):
                block.inverse[a * (size + 1)] = 1
                self.factor.solve_vector(block.inverse + a * size)
            block.multiplier = multiplier
        # The term has no curvature along the coefficients, which Sherman and Morrison's formula takes out.
        for k in range(self.n_margins):
            for a in range(size):
                unit[a] = self.scale_of(block, a) * (self.scale_of(block, a) * x[k * size + a] / norm)
            for a in range(size):
                step[k * size + a] = -dot(block.inverse + a * size, errors + k * size, size)
                radial[k * size + a] = dot(block.inverse + a * size, unit, size)
                along, own = along + unit[a] * step[k * size + a], own + unit[a] * radial[k * size + a]
        along /= 1 / block.multiplier - own
        for k in range(self.n_margins):
            for a in range(size):
                step[k * size + a] += along * radial[k * size + a]
                squares += square(self.scale_of(block, a) * step[k * size + a])
        return squares < 0.01 * norm * norm and own * block.multiplier < 1 - 1e-9

    cdef int exact_step(
        self, GroupBlock* block, const double* x, double norm, const double* gradient, double* step,
    ) except -1 nogil:
        """To the least of the block's model.

        There the term acts as a ridge of m scales², where m times the new norm is the root of the number of margins.
        """
        cdef Index _count, a, k, size = block.size, count = size * self.n_margins
        cdef double* slopes = step + count
        cdef double* extra = slopes + count
        cdef double root = sqrt(self.n_margins), first = self.scale_of(block, 0), squares = 0, multiplier = 0
        cdef double along, change
        for k in range(self.n_margins if first > 0 else 0):
            for a in range(size):
                along = dot(block.hessian + a * size, x + k * size, size) - gradient[k * size + a]
                along /= self.scale_of(block, a)
                squares, step[k * size + a] = squares + along * along, -x[k * size + a]
        if first > 0:
            if squares <= self.n_margins:
                return 0
            multiplier = root / (norm or first * first * (sqrt(squares) - root) / (block.hessian[0] + TINY))
        for _count in range(MOST_BLOCK_STEPS):
            self.factor_block(block, multiplier, extra)
            squares = along = 0
            for k in range(self.n_margins):
                for a in range(size):
                    step[k * size + a] = -gradient[k * size + a] - extra[a] * x[k * size + a]
                self.factor.solve_vector(step + k * size)
                for a in range(size):
                    change = self.scale_of(block, a) * (x[k * size + a] + step[k * size + a])
                    squares, slopes[k * size + a] = squares + change * change, self.scale_of(block, a) * change
                self.factor.solve_vector(slopes + k * size)
                for a in range(size):
                    change = self.scale_of(block, a) * (x[k * size + a] + step[k * size + a])
                    along += self.scale_of(block, a) * change * slopes[k * size + a]
            if not squares > 0:
                return 0
            # Newton's method on 1 / norm - multiplier / root, which is concave (Moré and Sorensen, 1983).
            along = 1 / root - along / (squares * sqrt(squares))
            change = (1 / sqrt(squares) - multiplier / root) / along if along > 0 else INFINITY
            if fabs(change) < 0.02 * multiplier:
                add_scaled(step, -change, slopes, count)
                return 0
            multiplier += clipped(change, -0.99 * multiplier, 10 * multiplier)
        return 0

    cdef int find_step(self, GroupBlock* block, double* x, double* gradient, double* step) except -1 nogil:
        """Returns whether the block moves at all. `gradient` gets that of the loss, with the intercepts eliminated."""
        cdef Index a, k, at, size = block.size, n_margins = self.n_margins
        cdef double norm = self.gather(block, self.coef, x), squares = 0, error = 0, scale, slope
        cdef double multiplier = sqrt(n_margins) / norm if norm else 0
        cdef double* errors = self.wide
        for k in range(n_margins):
            for a in range(size):
                at, scale = k * size + a, self.scale_of(block, a)
                gradient[at] = self.base[block.rows[a] * n_margins + k] - block.means[a] * self.sums[k]
                gradient[at] += floats_dot(block.columns + a * self.stride, self.changes + k * self.stride, self.stride)
                slope = gradient[at] + self.penalty.ridge[block.rows[a]] * x[at]
                errors[at] = slope + multiplier * scale * scale * x[at]
                if scale > 0:
                    squares, error = squares + square(slope / scale), error + square(errors[at] / scale)
        if norm == 0 and self.scale_of(block, 0) > 0 and squares <= n_margins:
            return False
        self.excess, self.error = max(self.excess, sqrt(squares / n_margins) - 1), max(self.error, error / n_margins)
        if not (norm > 0 and self.newton_step(block, x, norm, errors, step)):
            self.exact_step(block, x, norm, gradient, step)
        return True

    cdef double visit(self, GroupBlock* block) except? -1 nogil:
        """Move the block, with the intercepts. Returns about the gain."""
        cdef Index a, j, k, size = block.size, n_margins = self.n_margins
        cdef double* shifts = self.room
        cdef double* x = shifts + n_margins
        cdef double* gradient = x + size * n_margins
        cdef double* step = gradient + size * n_margins
        cdef double modelled = 0, actual, length = 1, own
        cdef bint was_used = False, is_used = False
        if not is_near(block.curvature, self.total_curvature):
            self.build(block)
        if not self.find_step(block, x, gradient, step):
            return 0
        for k in range(n_margins):
            own = self.sums[k] / block.curvature * self.has_intercept
            shifts[k], modelled = -own - dot(block.means, step + k * size, size), modelled + own * self.sums[k]
            for a in range(size):
                modelled += step[k * size + a] * dot(block.hessian + a * size, step + k * size, size)
        self.margins_of(block, step, shifts, self.move)
        self.curve(self.move, self.curved)
        actual = floats_dot(self.move, self.curved, self.length)
        if actual > MOST_OVERSHOOT * modelled > 0:
            length, block.multiplier = modelled / actual, 0
            for a in range(size * size):
                block.hessian[a] /= length
        self.advance(length)
        for k in range(n_margins):
            self.coef[self.n_columns * n_margins + k] += length * shifts[k]
            for a in range(size):
                j = block.rows[a] * n_margins + k
                self.coef[j] += length * step[k * size + a]
                was_used, is_used = was_used or x[k * size + a] != 0, is_used or self.coef[j] != 0
        self.has_switched |= is_used != was_used
        return 0.5 * length * length * actual
