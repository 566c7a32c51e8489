# Stochastic gradient descent. A row touches only its own columns, and brings each its share of their penalty.
#
# With an automatic rate, each column has its own step, and those that are mostly not zero are centred. The step's
# reciprocal has a term that keeps one row's move stable, and a share of the curvature seen so far.

cdef double ROW_STIFFNESS = 0.1  # times a row's squared length: the first term
cdef double BATCH_STIFFNESS = 0.13  # for each further row of a batch; over 1 / 8 is stable even if all rows are alike
cdef double LONGEST_MOVE = 4  # of a row's own margin
# Shares of the Hessian's diagonal, which are small since correlated columns have far less in some directions.
cdef double EPOCH_SHARE = 0.03, ONE_PASS_SHARE = 0.1
cdef double FITTED_SHARE = 0.5  # of an earlier fit's curvature: it has solved the weak directions too
cdef double RIDGE_SHARE = 0.5

cdef enum:
    ROWS_READ = 4  # at once: the columns of the last are fetched while the first is learnt
    MOST_CHUNKS = 32  # of a pass, each with new steps

ctypedef fused Case:
    One  # of a sparse, binary, smooth model by single rows, which is compiled with those as constants
    Two

cdef union Double:
    double value
    uint64_t bits

cdef struct Steps:  # the upper halves of two doubles, so that a binary model's column fills 16 bytes
    uint32_t rate
    uint32_t decay  # the share that a unit of weight takes off by the ridge

cdef struct Limits:  # of a coefficient
    double lower
    double upper
    double down  # how far the L1 term could still pull it down, and up
    double up

cdef struct Columns:
    # Each column's values lie together, to cost one cache miss: its coefficients, its `Steps`, and unless the penalty
    # is smooth, what a unit of weight takes off by the L1 term, and each coefficient's `Limits`.
    double* values
    Index stride, n_classes
    double unit  # of the rates
    bint is_smooth
    double* plain  # or for a dense, binary, smooth model, a line each of coefficients, rates and decays


cdef inline uint32_t upper_half(double value) noexcept nogil:
    cdef Double number
    number.value = value
    return <uint32_t>((number.bits + (1ULL << 31)) >> 32)


cdef inline double from_upper_half(uint32_t half) noexcept nogil:
    cdef Double number
    number.bits = <uint64_t>half << 32
    return number.value


cdef inline double rate_of(const double* column, Index n_classes) noexcept nogil:
    return from_upper_half((<const Steps*>(column + n_classes)).rate)


cdef inline Limits* limits_of(double* column, Index n_classes) noexcept nogil:
    return <Limits*>(column + n_classes + 2)


cdef inline double limited(double value, double pull, Limits* limits) noexcept nogil:
    """By the cumulative penalty of Tsuruoka, Tsujii and Ananiadou (2009), under which noise does not lift a zero."""
    cdef double down = limits.down + pull, up = limits.up + pull
    cdef double pulled = max(value - down, 0.0) if value > 0 else min(value + up, 0.0) if value < 0 else value
    limits.down, limits.up = down + (pulled - value), up - (pulled - value)
    return clipped(pulled, limits.lower, limits.upper)


cdef inline void move_column(
    double* column, Index n_classes, bint is_smooth, double x, const double* residuals, double weight,
) noexcept nogil:
    """The ridge's step comes first, as even the strongest must not erase the row's own."""
    cdef double kept = 1 - min(weight * from_upper_half((<Steps*>(column + n_classes)).decay), 1.0)
    cdef double push = rate_of(column, n_classes) * x
    cdef Index k
    for k in range(n_classes):
        column[k] = column[k] * kept - push * residuals[k]
    if not is_smooth:
        for k in range(n_classes):
            column[k] = limited(column[k], weight * column[n_classes + 1], limits_of(column, n_classes) + k)


cdef inline void move_row(Columns columns, Row row, const double* residuals, double weight) noexcept nogil:
    cdef Index entry, j
    cdef double* coef = columns.plain
    cdef double residual = residuals[0], kept
    if coef != NULL:
        for j in range(row.size):
            kept = 1 - min(weight * coef[2 * row.size + j], 1.0)
            coef[j] = coef[j] * kept - coef[row.size + j] * row.values[j] * residual
    elif columns.stride == 2:  # constants, for the compiler to drop the loops over classes
        for entry in range(row.size):
            if row.values[entry] != 0:
                move_column(columns.values + 2 * row.columns[entry], 1, True, row.values[entry], &residual, weight)
    else:
        for entry in range(row.size):
            if row.columns == NULL or row.values[entry] != 0:
                coef = columns.values + columns.stride * column_at(row, entry)
                move_column(coef, columns.n_classes, columns.is_smooth, row.values[entry], residuals, weight)


cdef inline double row_margins(Columns columns, Row row, double* z) noexcept nogil:
    """z = row @ coef. Returns how far the row's own margin moves for a residual of one."""
    cdef Index entry = 0, count
    cdef vd lanes = splat(0), x
    cdef double reach = 0, margin = 0
    cdef const double* column
    if columns.plain != NULL:
        while entry < row.size:
            count = lanes_left(entry, row.size)
            x = load_first(row.values + entry, count)
            lanes += load_first(columns.plain + row.size + entry, count) * x * x
            entry += VD
        z[0] = dot(row.values, columns.plain, row.size)
        return lane_sum(lanes)
    for entry in range(row.size):
        column = columns.values + columns.stride * column_at(row, entry)
        margin += row.values[entry] * column[0]
        reach += rate_of(column, columns.n_classes) * row.values[entry] * row.values[entry]
    z[0] = margin
    if columns.n_classes > 1:
        row_dots(row, columns.values, columns.stride, columns.n_classes, z)
    return reach


@cython.final
cdef class Descent:
    """The coefficients of SGD on a matrix. A `rate` of zero is the automatic one.

    `records` start with the sums of `n_rows` rows, these included, and may go on with the L1 term's credits, which are
    kept up to date. `lasso` and `bounds` are None under a smooth penalty.
    """

    cdef Matrix matrix
    cdef Arena arena
    cdef Room* rooms
    cdef Columns columns
    cdef Targets targets
    cdef const double* offset
    cdef double* shift  # NULL if no column is centred
    cdef double* ones  # the intercepts' column
    cdef double* residuals
    cdef double[:, ::1] records
    cdef const double[:] ridge, lasso
    cdef tuple arrays
    cdef double total, row_weight, doubt, least_centred, longest_move, variance
    cdef Index batch_size, width
    cdef bint is_constant, fit_intercept

    def __init__(
        self, Matrix matrix, y, weights, offset, const double[:, ::1] coef, records, ridge, lasso, bounds,
        double n_rows, Index batch_size, double rate, bint fit_intercept, class_totals,
    ):
        cdef Index j, k, n_columns = matrix.n_columns, n_classes = coef.shape[1]
        cdef bint is_plain = n_classes == 1 and lasso is None and not matrix.is_sparse
        self.matrix, self.records, self.ridge, self.lasso, self.arena = matrix, records, ridge, lasso, Arena()
        self.targets, self.offset = Targets(doubles_of(y), doubles_of(weights), NULL, 0), doubles_of(offset)
        self.arrays, self.batch_size, self.fit_intercept = (y, weights, offset), batch_size, fit_intercept
        self.total, self.is_constant = self.records[n_columns, NONZERO], rate != 0
        self.row_weight, self.variance = self.total / n_rows, class_variance(class_totals, n_rows)
        self.doubt = exp(-n_rows / 3)  # a few rows can show far too small a variance
        self.least_centred, self.longest_move = INFINITY, INFINITY if rate else LONGEST_MOVE
        if not rate and fit_intercept and not self.ridge[n_columns] and (lasso is None or not self.lasso[n_columns]):
            self.least_centred = 0.5 * self.total * matrix.is_sparse
            self.centre()
        self.width = 1 if n_classes == 1 else round_up(n_classes, VD)
        self.residuals = self.arena.zeros(batch_size * self.width)
        self.rooms = take_rooms(self.arena, self.matrix, 1, ROWS_READ + 1)
        self.columns = Columns(NULL, n_classes + 1, n_classes, 1, lasso is None, NULL)
        if lasso is not None:
            self.columns.stride += 1 + 4 * n_classes
        if rate:
            self.columns.unit = rate / (batch_size * self.row_weight)
        if is_plain:
            self.columns.plain, self.ones = self.arena.doubles(3 * n_columns), self.arena.doubles(2)
        else:
            self.columns.values = self.arena.doubles((n_columns + 1) * self.columns.stride)
            self.ones = self.columns.values + n_columns * self.columns.stride
        for j in range(n_columns + 1):
            for k in range(n_classes):
                self.column(j)[k] = coef[j, k]
        self.move_intercepts(self.ones, 1)
        if lasso is not None:
            self.take_limits(bounds)

    cdef inline double* column(self, Index j) noexcept nogil:
        if self.columns.plain == NULL:
            return self.columns.values + j * self.columns.stride
        return self.ones if j == self.matrix.n_columns else self.columns.plain + j

    cdef inline bint is_centred(self, Index j) noexcept nogil:
        return self.records[j, NONZERO] > self.least_centred and j < self.matrix.n_columns

    cdef int centre(self) except -1:
        cdef Index j
        for j in range(self.matrix.n_columns):
            if self.is_centred(j):
                if self.shift == NULL:
                    self.shift = doubles_of(shift := np.zeros(self.matrix.n_columns))
                self.shift[j] = self.records[j, SUM] / self.total
        if self.shift != NULL:
            self.matrix = Shifted(self.matrix, shift)
        return 0

    cdef void move_intercepts(self, double* intercepts, double sign) noexcept nogil:
        cdef Index j, k
        if self.shift != NULL:
            for j in range(self.matrix.n_columns):
                for k in range(self.columns.n_classes):
                    intercepts[k] += sign * self.shift[j] * self.column(j)[k]

    cdef int take_limits(self, const double[:, :] bounds) except -1:
        """A column's lower bounds, and then its upper ones."""
        cdef Index j, k, n_classes = self.columns.n_classes
        cdef Limits* limits
        for j in range(self.matrix.n_columns + 1):
            limits = limits_of(self.column(j), n_classes)
            for k in range(n_classes):
                limits[k] = Limits(bounds[j, k], bounds[j, n_classes + k], 0, 0)
                if self.records.shape[1] > N_SUMS:
                    limits[k].down, limits[k].up = self.records[j, N_SUMS + 2 * k], self.records[j, N_SUMS + 2 * k + 1]
        return 0

    def write(self, double[:, ::1] coef):
        """The coefficients of the columns as they were given, and any credits."""
        cdef Index j, k, n_classes = self.columns.n_classes
        cdef Limits* limits
        with nogil:
            for j in range(coef.shape[0]):
                for k in range(n_classes):
                    coef[j, k] = self.column(j)[k]
            self.move_intercepts(&coef[self.matrix.n_columns, 0], -1)
            if not self.columns.is_smooth and self.records.shape[1] > N_SUMS:
                for j in range(coef.shape[0]):
                    limits = limits_of(self.column(j), n_classes)
                    for k in range(n_classes):
                        self.records[j, N_SUMS + 2 * k] = limits[k].down
                        self.records[j, N_SUMS + 2 * k + 1] = limits[k].up

    cdef inline double squares(self, Index j) noexcept nogil:
        cdef double squares = self.records[j, SQUARES], total = self.records[j, SUM]
        if not self.is_centred(j):
            return squares
        return max(squares - total * (total / self.total), 1e-15 * squares) + self.doubt * squares

    cdef inline double present(self, Index j) noexcept nogil:
        """The weight of the rows in which the column, as the descent sees it, is not zero."""
        return self.total if self.is_centred(j) else self.records[j, NONZERO]

    cdef double row_stiffness(self, const double[:, ::1] sums, double* row_size) noexcept nogil:
        """For rows with these sums, whose mean number of entries it finds too."""
        cdef Index j
        cdef double total = sums[self.matrix.n_columns, NONZERO], present = 0
        for j in range(self.matrix.n_columns + 1):
            present += total if self.is_centred(j) else sums[j, NONZERO]
        row_size[0] = present / total
        return (ROW_STIFFNESS + BATCH_STIFFNESS * (self.batch_size - 1)) * row_size[0]

    cdef inline void set_steps(self, Index j, double rate, double ridge_share, double lasso_share) noexcept nogil:
        """The rows in which a column is visited bring these shares of its penalty between them."""
        cdef Index n_columns = self.matrix.n_columns, n_classes = self.columns.n_classes
        cdef double visits = self.present(j) if self.matrix.is_sparse else self.total, each
        rate = 0 if not visits or j == n_columns and not self.fit_intercept else 1 if self.is_constant else rate
        each = rate * self.columns.unit / visits if rate else 0
        if self.columns.plain != NULL and j < n_columns:
            self.columns.plain[n_columns + j] = rate
            self.columns.plain[2 * n_columns + j] = each * ridge_share * self.ridge[j]
            return
        cdef Steps* steps = <Steps*>(self.column(j) + n_classes)
        steps.rate, steps.decay = upper_half(rate), upper_half(each * ridge_share * self.ridge[j])
        if not self.columns.is_smooth:
            self.column(j)[n_classes + 1] = each * lasso_share * self.lasso[j]

    cdef Index count_chunks(self, Index count, Index entries_per_step) noexcept nogil:
        """The steps are renewed as often as that costs little beside the rows."""
        cdef Index most = self.matrix.n_entries // (entries_per_step * self.matrix.n_columns + 2000)
        return max(min(most, <Index>MOST_CHUNKS, (count + self.batch_size - 1) // self.batch_size), 1)

    def run_epoch(self, const Index[::1] order, double begin, double end):
        """Time counts epochs from `begin`, and the steps shrink to nothing at its `end`."""
        cdef Index j, chunk, n_chunks = self.count_chunks(order.shape[0], 20)
        cdef double time, cooling, squares, present, stiffness, row_size, row_stiffness
        with nogil:
            row_stiffness = self.row_stiffness(self.records, &row_size) * self.row_weight
            for chunk in range(n_chunks):
                time = begin + (chunk + 0.5) / n_chunks
                cooling = min(1.0, 2 - 2 * time / end)
                for j in range(self.matrix.n_columns + 1):
                    squares, present = self.squares(j), self.present(j)
                    stiffness = time * (EPOCH_SHARE * self.variance * squares + RIDGE_SHARE * self.ridge[j])
                    stiffness = row_stiffness * squares + present * stiffness
                    self.set_steps(j, cooling * present / stiffness if stiffness > 0 else 0, 1, 1)
                self.descend(order, chunk, n_chunks, False)

    def run_batch(self, const Index[::1] order, const double[:, ::1] sums, double fitted_weight):
        """One pass toward the optimum of all rows so far. Returns the rows' loss, each before it was learnt.

        The stiffness has a further term, which grows as the root of the curvature before. Were it the whole curvature,
        the ridge would need only its place in the step, as a prior. A longer step forgets earlier rows, and the ridge's
        pull with them, so the coefficients decay by the share that is forgotten.
        """
        cdef Index j, chunk, n_chunks = self.count_chunks(order.shape[0], 2), ones = self.matrix.n_columns
        cdef double inherited = 1 + fitted_weight / self.total, loss = 0, row_size, row_stiffness
        cdef double curvature_share = ONE_PASS_SHARE + FITTED_SHARE * (1 - 1 / inherited)
        cdef double squares, present, fresh, age, unit, curvature, stiffness, forgotten
        with nogil:
            row_stiffness = self.row_stiffness(sums, &row_size)
            for chunk in range(n_chunks):
                for j in range(ones + 1):
                    squares, present = self.squares(j), self.present(j)
                    if not squares > 0:
                        self.set_steps(j, 0, 0, 0)
                        continue
                    fresh = sums[ones if self.is_centred(j) else j, NONZERO]
                    age = inherited - (1 - (chunk + 0.5) / n_chunks) * fresh / present
                    unit, curvature = self.row_weight * squares / present, self.variance * squares * age
                    stiffness = row_stiffness * unit + curvature_share * curvature
                    stiffness += sqrt(row_size * unit) * sqrt(max(curvature - self.variance * unit, 0.0))
                    forgotten = max(curvature - stiffness, 0.0) / (curvature + self.ridge[j]) / age
                    forgotten = 1 / inherited if self.is_constant else forgotten
                    self.set_steps(j, 1 / (stiffness + self.ridge[j]), forgotten, 1 / inherited)
                loss += self.descend(order, chunk, n_chunks, True)
        return loss

    cdef double descend(self, const Index[::1] rows, Index chunk, Index n_chunks, bint wants_loss) except? -1 nogil:
        cdef Index batch_size = self.batch_size, n_batches = (rows.shape[0] + batch_size - 1) // batch_size
        cdef Index start = n_batches * chunk // n_chunks * batch_size
        cdef Index count = min(n_batches * (chunk + 1) // n_chunks * batch_size, rows.shape[0]) - start
        if self.matrix.is_sparse and self.columns.stride == 2 and batch_size == 1:
            return descend_rows(self, &rows[start], count, wants_loss, <One*>NULL)
        return descend_rows(self, &rows[start], count, wants_loss, <Two*>NULL)


cdef double descend_rows(Descent self, const Index* order, Index count, bint wants_loss, Case* case) except? -1 nogil:
    cdef Index visit, later, i, k, first = 0, unheeded = 0, n_classes = self.columns.n_classes
    cdef Index batch_size = self.batch_size, width = self.width
    cdef Columns columns = self.columns
    cdef bint is_far = self.matrix.is_sparse and self.matrix.n_columns * columns.stride > CACHED_COLUMNS
    cdef double weight, reach, move, loss = 0
    cdef double* residuals = self.residuals
    cdef double* z
    cdef double margin
    cdef Row read[ROWS_READ]
    cdef Row row
    if Case is One:
        n_classes = batch_size = width = 1
        columns, residuals = Columns(columns.values, 2, 1, columns.unit, True, NULL), &margin
    for visit in range(min(<Index>ROWS_READ - 1, count)):
        read[visit] = self.matrix.row(order[visit], self.rooms[visit].scratch)
    for visit in range(count):
        i, row, z = order[visit], read[visit % ROWS_READ], residuals + (visit - first) * width * (batch_size > 1)
        weight, reach = weight_of(self.targets, i), row_margins(columns, row, z) + rate_of(self.ones, n_classes)
        if (later := visit + ROWS_READ - 1) < count:  # here, since the loss is about to wait for the margins
            expect_rows(self.matrix, order, count, later)
            prefetch(self.targets.y + order[min(later + LOOKAHEAD, count - 1)])
            read[later % ROWS_READ] = self.matrix.row(order[later], self.rooms[later % ROWS_READ].scratch)
            if is_far:
                expect_values(read[later % ROWS_READ], columns.values, columns.stride)
        for k in range(n_classes):
            z[k] += self.ones[k] + (0 if self.offset == NULL else self.offset[k * self.matrix.n_rows + i])
        if wants_loss:
            loss += weight * loss_of_row(z, n_classes, self.targets.y[i])
        if (move := weight * row_residuals(z, n_classes, self.targets.y[i]) * reach) > self.longest_move:
            weight *= self.longest_move / move
        for k in range(n_classes):
            z[k] *= weight * columns.unit
        if batch_size == 1:
            move_row(columns, row, z, weight_of(self.targets, i))
            move_column(self.ones, n_classes, columns.is_smooth, 1, z, weight_of(self.targets, i))
        elif visit + 1 - first == batch_size or visit + 1 == count:
            move_batch(self, order + first, visit + 1 - first)
            first = visit + 1
        heed_after((row.size + MARGIN_WORK) * n_classes, &unheeded)
    return loss


cdef int move_batch(Descent self, const Index* order, Index count) except -1 nogil:
    cdef Index visit, unheeded = 0
    cdef const double* residuals
    cdef double weight
    cdef Row row
    for visit in range(count):
        row = self.matrix.row(order[visit], self.rooms[ROWS_READ].scratch)
        residuals, weight = self.residuals + visit * self.width, weight_of(self.targets, order[visit])
        move_row(self.columns, row, residuals, weight)
        move_column(self.ones, self.columns.n_classes, self.columns.is_smooth, 1, residuals, weight)
        heed_after(row.size * self.columns.n_classes, &unheeded)
    return 0
