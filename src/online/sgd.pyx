# Stochastic gradient descent. A row touches only its own columns, and brings each its share of their penalty.
# Coefficients are column by column, whatever the matrix's own order. For a sparse matrix each column's steps lie beside
# its coefficients, so that an entry costs one cache miss.

cdef struct Descent:
    Index n_classes
    Index coef_stride
    Index step_stride
    double* coef
    const double* rates  # for each column: its step, and what a unit of weight takes off by L2 (a share) and by L1
    const double* decays
    const double* thresholds
    const double* lower  # for each coefficient; NULL if there is no L1 term or bound
    const double* upper
    double* credits  # two for each coefficient: how far the L1 term could still pull it down, and up


cdef inline double moved(Descent* d, Index j, Index k, double push, double weight) noexcept nogil:
    """A coefficient after the L2 term's step and then its own, which even the strongest ridge must not erase."""
    cdef Index at = j * d.step_stride
    return d.coef[j * d.coef_stride + k] * (1 - min(weight * d.decays[at], 1.0)) - d.rates[at] * push


cdef inline void move_column(Descent* d, Index j, double x, const double* residuals, double weight) noexcept nogil:
    cdef Index k, at
    cdef double value, pulled
    for k in range(d.n_classes):
        at = j * d.n_classes + k
        pulled = value = moved(d, j, k, x * residuals[k], weight)
        if d.lower != NULL:
            # The cumulative penalty of Tsuruoka, Tsujii and Ananiadou (2009): noise does not lift a zero.
            d.credits[2 * at] += weight * d.thresholds[j * d.step_stride]
            d.credits[2 * at + 1] += weight * d.thresholds[j * d.step_stride]
            if value > 0:
                pulled = max(value - d.credits[2 * at], 0.0)
            elif value < 0:
                pulled = min(value + d.credits[2 * at + 1], 0.0)
            d.credits[2 * at] += pulled - value
            d.credits[2 * at + 1] -= pulled - value
            pulled = min(max(pulled, d.lower[at]), d.upper[at])
        d.coef[j * d.coef_stride + k] = pulled


cdef inline void move_row(Descent d, Row row, const double* residuals, double weight) noexcept nogil:
    cdef Index entry, j
    cdef double residual = residuals[0]
    if d.n_classes > 1 or d.lower != NULL:
        for entry in range(row.size):
            if row.columns == NULL or row.values[entry] != 0:
                move_column(&d, column_at(row, entry), row.values[entry], residuals, weight)
    elif row.columns == NULL:
        d.coef_stride = d.step_stride = 1  # as they are already; now the compiler knows
        for j in range(row.size):
            d.coef[j] = moved(&d, j, 0, row.values[j] * residual, weight)
    else:
        for entry in range(row.size):
            if row.values[entry] != 0:
                j = row.columns[entry]
                d.coef[j * d.coef_stride] = moved(&d, j, 0, row.values[entry] * residual, weight)


cdef inline double row_margins(Descent* d, Row row, double* z) noexcept nogil:
    """z = row @ coef. Returns how far the row's own margin moves for a residual of one."""
    cdef Index entry = 0, count, j
    cdef vd lanes = splat(0), x
    cdef double reach = 0, margin = 0
    if row.columns == NULL:
        while entry < row.size:
            count = lanes_left(entry, row.size)
            x = load_first(row.values + entry, count)
            lanes += load_first(d.rates + entry, count) * x * x
            entry += VD
        reach, margin = lane_sum(lanes), dot(row.values, d.coef, row.size) if d.n_classes == 1 else 0
    else:
        for entry in range(row.size):
            j = row.columns[entry]
            margin += row.values[entry] * d.coef[j * d.coef_stride]
            reach += d.rates[j * d.step_stride] * row.values[entry] * row.values[entry]
    z[0] = margin
    if d.n_classes > 1:
        row_dots(row, d.coef, d.coef_stride, d.n_classes, z)
    return reach


cdef inline double row_residuals(double* z, Index n_classes, double y) noexcept nogil:
    """Replace one row's margins, padded to whole vectors, by p - y. Returns the largest size among them."""
    cdef Index k
    cdef double largest = z[0], total = 0
    if n_classes == 1:
        z[0] = scalar_sigmoid(z[0]) - y
        return fabs(z[0])
    for k in range(1, n_classes):
        largest = max(largest, z[k])
    for k in range(round_up(n_classes, VD) // VD):
        store(z + k * VD, exp_nonpositive(-magnitude(load(z + k * VD) - splat(largest))))
    for k in range(n_classes):
        total += z[k]
    for k in range(n_classes):
        z[k] /= total
    z[<Index>y] -= 1
    return -z[<Index>y]


cdef inline double loss_of_row(const double* z, Index n_classes, double y) noexcept nogil:
    cdef Index k
    cdef double largest = z[0], total = 0
    if n_classes == 1:
        return log(1 + exp(-fabs(z[0]))) + max(z[0], 0.0) - y * z[0]
    for k in range(1, n_classes):
        largest = max(largest, z[k])
    for k in range(n_classes):
        total += exp(z[k] - largest)
    return log(total) + largest - z[<Index>y]


def sgd_rows(
    Matrix matrix, const Index[::1] order, const double[::1] y, const double[::1] weights, const double[::1] offset,
    double[:, :] coef, const double[:, :] steps, const double[:, ::1] bounds, double[::1] credits,
    Index batch_size, double longest_move, bint wants_loss=False,
):
    """Descend on the rows in `order`, `batch_size` at a time; no row moves its own margin beyond `longest_move`.

    `steps` holds the rates, decays and thresholds; without an L1 term or a bound the last may be absent, and `bounds`
    and `credits` are None. For a dense matrix, `coef` and `steps` must be contiguous. If `wants_loss`, it returns the
    rows' loss, each before it was learnt.
    """
    cdef Index n_classes = coef.shape[1], ones = matrix.n_columns, first = 0, last, visit, i, k
    cdef Workspace space = Workspace(matrix, n_classes)
    cdef Index width = n_classes if n_classes == 1 else round_up(n_classes, VD)
    zeros = np.zeros(batch_size * width)
    cdef double* residuals = <double*>data_of(zeros)
    cdef Index coef_stride = coef.strides[0] // sizeof(double), step_stride = steps.strides[1] // sizeof(double)
    cdef Descent d = Descent(
        n_classes, coef_stride, step_stride, &coef[0, 0], &steps[0, 0], &steps[1, 0], NULL, NULL, NULL, NULL
    )
    cdef const double* row_weights = optional(weights)
    cdef const double* offsets = optional(offset)
    cdef double* z
    cdef double weight, move, reach, loss = 0
    cdef Row row = Row(NULL, NULL, 0)
    if bounds is not None:
        d.thresholds, d.lower, d.upper, d.credits = &steps[2, 0], &bounds[0, 0], &bounds[1, 0], &credits[0]
    with nogil:
        while first < order.shape[0]:
            last = min(first + batch_size, order.shape[0])
            for visit in range(first, last):
                expect_rows(matrix, order, visit)
                prefetch(&y[order[min(visit + LOOKAHEAD, order.shape[0] - 1)]])
                expect_columns(matrix, order[min(visit + 2, order.shape[0] - 1)], d.coef, coef_stride, space.scratch)
                i, z = order[visit], residuals + (visit - first) * width
                row, weight = matrix.row(i, space.scratch), 1 if row_weights == NULL else row_weights[i]
                reach = row_margins(&d, row, z) + steps[0, ones]
                for k in range(n_classes):
                    z[k] += coef[ones, k] + (0 if offsets == NULL else offsets[k * matrix.n_rows + i])
                if wants_loss:
                    loss += weight * loss_of_row(z, n_classes, y[i])
                move = weight * row_residuals(z, n_classes, y[i]) * reach
                if move > longest_move:
                    weight *= longest_move / move
                for k in range(n_classes):
                    z[k] *= weight
            for visit in range(first, last):
                i, z = order[visit], residuals + (visit - first) * width
                if batch_size > 1:
                    row = matrix.row(i, space.scratch)
                weight = 1 if row_weights == NULL else row_weights[i]
                move_row(d, row, z, weight)
                move_column(&d, ones, 1, z, weight)
            first = last
    return loss


# Online learning works on the columns that a batch touches. Each has a row in three arrays, with the intercept's last:
# its coefficients, its record (these sums, then two numbers for each class), and its terms of the penalty.

cdef enum:
    SUM = 0
    SQUARES = 1
    NONZERO = 2
    N_SUMS = 3

cdef enum:
    RIDGE = 0
    LASSO = 1
    BOUNDS = 2  # the lower one of each class, and then the upper ones

cdef enum:
    LOOKUPS_AHEAD = 24  # how early a loop over scattered places asks for one


cdef inline void add_to_sums(double* sums, double x, double weight) noexcept nogil:
    sums[SUM] += weight * x
    sums[SQUARES] += weight * x * x
    sums[NONZERO] += weight if x != 0 else 0


cdef inline Index first_slot(Index column, Index n_slots, bint is_direct) noexcept nogil:
    return column if is_direct else <Index>(<uint64_t>column * 0x9e3779b97f4a7c15ULL >> 32) & (n_slots - 1)


def copy_rows(cnp.ndarray large, cnp.ndarray places, cnp.ndarray small, bint is_taking):
    """small[:n] = large[places], or the reverse, in float64. `large` may have any strides; the others are contiguous.

    Memory views would cost a call on one row more than its work.
    """
    cdef const Index* at = <Index*>data_of(places)
    cdef Index i, k, size = cnp.PyArray_DIM(places, 0), width = cnp.PyArray_DIM(small, 1)
    cdef Index down = cnp.PyArray_STRIDE(large, 0) // 8, across = cnp.PyArray_STRIDE(large, 1) // 8
    cdef double* far = <double*>data_of(large)
    cdef double* near = <double*>data_of(small)
    cdef const double* ahead
    with nogil:
        for i in range(size):
            ahead = far + at[min(i + LOOKUPS_AHEAD, size - 1)] * down
            prefetch_near(ahead)
            prefetch_near(ahead + (width - 1) * across)
            for k in range(width):
                if is_taking:
                    near[i * width + k] = far[at[i] * down + k * across]
                else:
                    far[at[i] * down + k * across] = near[i * width + k]


cdef class Touched(ByRows):
    """A matrix without the columns that store no entry, at a cost that does not depend on how many those are."""

    cdef Matrix inner
    cdef Arena arena
    cdef int* indices
    cdef Index* starts
    cdef readonly object columns  # the inner one of each, in order of appearance
    cdef readonly object sums  # of each, and of the column of ones
    cdef readonly bint is_finite  # whether they all are

    def __cinit__(self, Matrix inner, const double[::1] weights):
        cdef Workspace space = Workspace(inner)
        cdef Index j
        self.inner, self.arena, self.is_sparse = inner, Arena(), inner.is_sparse
        self.n_rows, self.n_columns, self.n_entries = inner.n_rows, inner.n_columns, inner.n_entries
        self.longest_row, self.block_rows = inner.longest_row, min(inner.block_rows, BLOCK_ROWS // 4)
        self.columns = self.renumber(space.scratch) if inner.is_sparse else np.arange(inner.n_columns)
        self.sums = np.zeros((self.n_columns + 1, N_SUMS))
        cdef double* sums = <double*>data_of(self.sums)
        cdef const double* row_weights = optional(weights)
        with nogil:
            self.add_rows(row_weights, sums, space.scratch)
        self.is_finite = True
        for j in range(self.n_columns + 1):
            self.is_finite &= sums[N_SUMS * j + SQUARES] < INFINITY

    cdef object renumber(self, Scratch scratch):
        """Number the columns through a table with linear probing, which is direct if it has room for them all."""
        cdef Index i, entry, column, slot, size = 0, count = 0, n_slots = 2
        while n_slots < min(self.n_columns, 2 * self.n_entries):
            n_slots *= 2
        cdef bint is_new, is_direct = n_slots >= self.n_columns
        cdef int* numbers = <int*>memset(self.arena.take(n_slots * sizeof(int)), -1, n_slots * sizeof(int))
        found = np.empty(min(self.n_columns, self.n_entries) + 1, np.intp)
        cdef Index* columns = <Index*>data_of(found)
        cdef Row row
        self.indices = <int*>self.arena.take(self.n_entries * sizeof(int))
        self.starts = self.arena.indices(self.n_rows + 1)
        cdef int* indices = self.indices
        with nogil:
            for i in range(self.n_rows):
                row, self.starts[i] = self.inner.row(i, scratch), size
                for entry in range(row.size):
                    indices[size + entry] = row.columns[entry]
                size += row.size
            self.starts[self.n_rows] = size
            for entry in range(size):
                prefetch_near(numbers + first_slot(indices[min(entry + LOOKUPS_AHEAD, size - 1)], n_slots, is_direct))
                column = indices[entry]
                slot = first_slot(column, n_slots, is_direct)
                while not is_direct and numbers[slot] >= 0 and columns[numbers[slot]] != column:
                    slot = (slot + 1) & (n_slots - 1)
                # No branch, as a new column cannot be foreseen.
                is_new, columns[count] = numbers[slot] < 0, column
                indices[entry] = numbers[slot] = numbers[slot] + is_new * (<int>count + 1)
                count += is_new
        self.n_columns = count
        return found[:count]

    cdef void add_rows(self, const double* weights, double* sums, Scratch scratch) noexcept nogil:
        cdef Index i, entry
        cdef double weight
        cdef Row row
        for i in range(self.n_rows):
            row, weight = self.row(i, scratch), 1 if weights == NULL else weights[i]
            for entry in range(row.size):
                add_to_sums(sums + N_SUMS * column_at(row, entry), row.values[entry], weight)
            add_to_sums(sums + N_SUMS * self.n_columns, 1, weight)

    cdef Row row(self, Index i, Scratch scratch) noexcept nogil:
        cdef Row row = self.inner.row(i, scratch)
        if self.is_sparse:
            row.columns = self.indices + self.starts[i]
        return row

    cdef Row pattern(self, Index i) noexcept nogil:
        """A sparse row without its values."""
        return Row(NULL, self.indices + self.starts[i], self.starts[i + 1] - self.starts[i])

    cdef void expect(self, Index i) noexcept nogil:
        self.inner.expect(i)
        if self.is_sparse:
            prefetch(self.indices + self.starts[i])

    cdef void expect_later(self, Index i) noexcept nogil:
        self.inner.expect_later(i)
        if self.is_sparse:
            prefetch(self.starts + i)


cdef class Schedule:
    """The steps of online SGD through one batch, whose sums it adds to the records. See `_online/steps.py`."""

    cdef Touched batch
    cdef const double[:, ::1] records, terms
    cdef double n_rows, total, n_present
    cdef bint may_centre
    cdef readonly object shift  # each column's centre, or None if none has one

    def __cinit__(self, Touched batch, double[:, ::1] records, const double[:, ::1] terms, n_rows, bint may_centre):
        cdef Index j, field, ones = batch.n_columns
        cdef const double* sums = <double*>data_of(batch.sums)
        for j in range(ones + 1):
            for field in range(N_SUMS):
                records[j, field] += sums[N_SUMS * j + field]
        self.batch, self.records, self.terms, self.n_rows, self.may_centre = batch, records, terms, n_rows, may_centre
        self.total = records[ones, NONZERO]
        for j in range(ones + 1):
            if not self.is_centred(j):
                self.n_present += sums[N_SUMS * j + NONZERO] / sums[N_SUMS * ones + NONZERO]
                continue
            if self.shift is None:
                self.shift = np.zeros(ones)
            (<double*>data_of(self.shift))[j] = records[j, SUM] / self.total
            self.n_present += 1

    cdef inline bint is_centred(self, Index j) noexcept:
        cdef double least = 0.5 * self.total if self.batch.is_sparse else 0
        return self.may_centre and j < self.batch.n_columns and self.records[j, NONZERO] > least

    def write(
        self, double[:, :] steps, double done, double variance, double inherited, double constant_rate,
        double row_stiffness, double root_share, double curvature_share,
    ):
        """The steps once a share of the batch is `done`. An earlier fit had `inherited` times the weight seen."""
        cdef Index j, ones = self.batch.n_columns
        cdef const double* sums = <double*>data_of(self.batch.sums)
        cdef double squares, present, fresh, visits, age, unit, curvature, stiffness, rate, ridge, forgotten
        cdef double doubt = exp(-self.n_rows / 3)  # a few rows can show far too small a variance
        cdef double row_weight = self.total / self.n_rows
        for j in range(ones + 1):
            squares, present, fresh = self.records[j, SQUARES], self.records[j, NONZERO], sums[N_SUMS * j + NONZERO]
            if self.is_centred(j):
                squares = max(squares - self.records[j, SUM] * (self.records[j, SUM] / self.total), 1e-15 * squares)
                squares += doubt * self.records[j, SQUARES]
                present, fresh = self.total, sums[N_SUMS * ones + NONZERO]
            if not squares > 0:
                steps[0, j] = steps[1, j] = steps[2, j] = 0
                continue
            visits, ridge = present if self.batch.is_sparse else self.total, self.terms[j, RIDGE]
            age, unit = 1 + inherited - (1 - done) * fresh / present, row_weight * squares / present
            curvature = variance * squares * age
            stiffness = row_stiffness * self.n_present * unit + curvature_share * curvature
            stiffness += root_share * sqrt(self.n_present * unit) * sqrt(max(curvature - variance * unit, 0.0))
            if constant_rate:
                rate, forgotten = constant_rate, 1 / (1 + inherited)
            else:
                rate, forgotten = 1 / (stiffness + ridge), max(curvature - stiffness, 0.0) / (curvature + ridge) / age
            steps[0, j], steps[1, j] = rate, rate * ridge * forgotten / visits
            steps[2, j] = rate * self.terms[j, LASSO] / (visits * (1 + inherited))


def ascend_rows(
    Matrix matrix, const Index[::1] order, const double[::1] y, const double[::1] weights, const double[::1] offset,
    double[::1] residuals, double[:, ::1] table, double idle_share,
):
    """Dual coordinate ascent on one part of a binary problem, whose other parts are not in memory.

    `residuals` are the rows' q - y. For each column and the intercept, `table` has its coefficient before the L1 term
    shrinks it, the reciprocal of its ridge, and that term's threshold. A coefficient at zero counts `idle_share` in the
    length of a step. Returns, for each visit, about the row's share of the duality gap before it.
    """
    cdef Workspace space = Workspace(matrix)
    cdef double[::1] gains = np.empty(order.shape[0])
    cdef const double* row_weights = optional(weights)
    cdef const double* offsets = optional(offset)
    cdef Index visit, i, j, entry, ones = matrix.n_columns
    cdef double weight, z, reach, excess, variance, change, x, share
    cdef Row row
    with nogil:
        for visit in range(order.shape[0]):
            expect_rows(matrix, order, visit)
            expect_columns(matrix, order[min(visit + 2, order.shape[0] - 1)], &table[0, 0], 3, space.scratch)
            i = order[visit]
            row, weight = matrix.row(i, space.scratch), 1 if row_weights == NULL else row_weights[i]
            z, reach = shrunk(table[ones, 0], table[ones, 2]) + (0 if offsets == NULL else offsets[i]), table[ones, 1]
            for entry in range(row.size):
                j, x = column_at(row, entry), row.values[entry]
                share = 1 - (1 - idle_share) * (fabs(table[j, 0]) < table[j, 2])
                z += x * shrunk(table[j, 0], table[j, 2])
                reach += x * x * table[j, 1] * share
            excess = scalar_sigmoid(z) - y[i] - residuals[i]
            variance = y[i] + residuals[i] + 0.5 * excess
            variance = fabs(variance * (1 - variance)) + 1e-30
            change, gains[visit] = excess / (1 + weight * reach * variance), 0.5 * weight * excess * excess / variance
            residuals[i] += change
            for entry in range(row.size):
                j = column_at(row, entry)
                table[j, 0] -= weight * change * row.values[entry] * table[j, 1]
            table[ones, 0] -= weight * change * table[ones, 1]
    return gains.base
