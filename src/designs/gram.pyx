# Hessians as weighted Gram matrices of [X, 1].
#
# Dense rows are first packed into a panel, which is cut into strips, panel[strip, row, :]. Each pair of strips gives
# one square of the result.

cdef enum:
    PANEL_DEPTH = 128  # rows summed in the panel's precision before they are added in float64
    SHARED_PANEL_BYTES = 1 << 20
    MOST_OWN_SIZE = 128  # of a Hessian that each part sums for itself


cdef class Given(Loss):
    """Stands for a loss whose second derivatives are the weights."""

    def __cinit__(self):
        self.n_margins = 1

    cdef void couple(self, Targets targets, Index k, Index other, Index start, Index stop, double* out) noexcept nogil:
        memcpy(out, targets.weights + start, (stop - start) * sizeof(double))


def given_curvature(weights):
    return Curvature(Given(), weights, weights, weights)


cdef void pack_row(
    const double* x, Index n_columns, const double* centre, const double* scale, double root, real* out, Index depth,
) noexcept nogil:
    """One row of [X, 1] in a panel; standardised if that is of float32."""
    cdef Index width = strip_width(out), first = 0, j, size
    while first <= n_columns:
        size = min(width, n_columns - first)
        if size < width:
            out[size] = <real>root
        if real is float:
            for j in range(size):
                out[j] = <real>((x[first + j] - centre[first + j]) * scale[first + j] * root)
        elif size == width:  # a loop of fixed length is unrolled
            for j in range(strip_width(out)):
                out[j] = x[first + j] * root
        else:
            for j in range(size):
                out[j] = x[first + j] * root
        first += width
        out += depth * width


cdef void add_squares(
    const real* panel, Index n_columns, Index depth, Index n_rows, double factor, double* out, Index stride, Index part,
    Index n_parts,
) noexcept nogil:
    """A share of the lower triangle of out += factor * panel.T @ panel."""
    cdef Index width = strip_width(panel), a, b, row, tile = -1
    for a in range((n_columns + width - 1) // width):
        for b in range(a + 1):
            tile, row = tile + 1, 0
            while row < n_rows and tile % n_parts == part:
                add_strip(
                    panel + (a * depth + row) * width, Grid(1, width), min(width, n_columns - a * width),
                    panel + (b * depth + row) * width, min(<Index>PANEL_DEPTH, n_rows - row),
                    min(width, n_columns - b * width), factor, out + (a * stride + b) * width, stride,
                )
                row += PANEL_DEPTH


cdef void mirror(double* square, Index size, Index stride, Index start, Index stop) noexcept nogil:
    """Fill rows `start` to `stop` of the upper triangle from the lower one."""
    cdef Index i, j
    for i in range(start + 1, size):
        for j in range(start, min(stop, i)):
            square[j * stride + i] = square[i * stride + j]


cdef struct Panels:
    double* packed
    double* expanded  # a sparse row as a dense one
    double* coupling
    Scratch scratch


cdef enum Stage:
    BY_ROWS
    BY_BLOCKS
    PACKING
    MULTIPLYING
    MIRRORING_BLOCKS
    MIRRORING


cdef class DenseHessian(Summation):
    """The loss's Hessian, whose coefficients go margin by margin.

    Small ones are split by rows, those of several margins by blocks, and the rest share one panel after another.
    """

    cdef Matrix matrix
    cdef Loss loss
    cdef Targets targets
    cdef Panels* panels
    cdef Index* rows  # of the shared panel
    cdef const double* centre
    cdef const double* scale
    cdef Index order, depth, n_packed
    cdef bint single, is_small
    cdef Stage stage

    def __cinit__(self, Matrix matrix, Curvature curvature, double n_used_rows, bint single):
        cdef Index thread, n_rooms, widest = round_up(matrix.n_columns + 1, 3 * VF)
        cdef Index order = (matrix.n_columns + 1) * curvature.loss.n_margins
        cdef double work = n_used_rows * (order + 8) * (4 + order / 8.0)
        self.matrix, self.loss, self.targets, self.single = matrix, curvature.loss, curvature.targets, single
        self.order, self.is_small = order, order <= MOST_OWN_SIZE or work < 16 * PART_WORK
        self.n_threads, self.depth = threads_for(count_parts(matrix.n_rows, work)), PANEL_DEPTH
        self.prepare(order * order, count_parts(matrix.n_rows, work, order * order) if self.is_small else 1)
        n_rooms = self.n_threads
        if not self.is_small and self.loss.n_margins == 1:
            self.depth = round_up(SHARED_PANEL_BYTES // (4 * widest), PANEL_DEPTH)
            self.rows, n_rooms = self.arena.indices(self.depth), 1
        self.panels = <Panels*>self.arena.take(self.n_threads * sizeof(Panels))
        for thread in range(self.n_threads):
            self.panels[thread].scratch = take_room(self.arena, matrix, 1).scratch
            self.panels[thread].expanded = self.arena.doubles(matrix.n_columns + self.depth + 8 * PANEL_DEPTH)
            self.panels[thread].coupling = self.panels[thread].expanded + matrix.n_columns
            if thread < n_rooms:
                self.panels[thread].packed = self.arena.zeros(widest * self.depth)

    cdef inline const double* dense_row(self, Index i, Panels* own) noexcept nogil:
        cdef Row row = self.matrix.row(i, own.scratch)
        if row.columns == NULL:
            return row.values
        clear(own.expanded, self.matrix.n_columns)
        row_add(row, 1, own.expanded)
        return own.expanded

    cdef inline void pack(self, const double* x, double root, double* panel, Index at) noexcept nogil:
        cdef Index n_columns = self.matrix.n_columns
        if self.single:
            pack_row(x, n_columns, self.centre, self.scale, root, <float*>panel + at * 3 * VF, self.depth)
        else:
            pack_row(x, n_columns, NULL, NULL, root, panel + at * 3 * VD, self.depth)

    cdef void multiply(
        self, Panels* own, Index k, Index other, Index n_rows, double* total, Index part, Index n_parts,
    ) noexcept nogil:
        cdef Index width = self.matrix.n_columns + 1
        cdef double* out = total + (k * self.order + other) * width
        cdef double sign = 1 if k == other else -1
        if self.single:
            add_squares(<float*>own.packed, width, self.depth, n_rows, sign, out, self.order, part, n_parts)
        else:
            add_squares(own.packed, width, self.depth, n_rows, sign, out, self.order, part, n_parts)

    cdef void add_block(self, Panels* own, Index k, Index other, Index start, Index stop, double* total) noexcept nogil:
        cdef Index i, size, n_packed = 0
        while start < stop:
            size = min(stop - start, 8 * PANEL_DEPTH)
            self.loss.couple(self.targets, k, other, start, start + size, own.coupling)
            for i in range(size):
                if own.coupling[i] > 0:
                    self.pack(self.dense_row(start + i, own), sqrt(own.coupling[i]), own.packed, n_packed)
                    n_packed += 1
                    if n_packed == PANEL_DEPTH:
                        self.multiply(own, k, other, n_packed, total, 0, 1)
                        n_packed = 0
            start += size
        self.multiply(own, k, other, n_packed, total, 0, 1)

    cdef void add(self, Index part, Index thread, double* total) noexcept nogil:
        cdef Index k, other, n_rows = self.matrix.n_rows
        for k in range(self.loss.n_margins):
            for other in range(k + 1):
                self.add_block(
                    &self.panels[thread], k, other, share(n_rows, part, self.n_terms),
                    share(n_rows, part + 1, self.n_terms), total,
                )

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index a, width = self.matrix.n_columns + 1
        cdef Index k = part // self.loss.n_margins, other = part % self.loss.n_margins
        cdef Panels* shared = &self.panels[0]
        cdef const double* x
        if self.stage == BY_ROWS:
            Summation.run(self, part, thread)
        elif self.stage == BY_BLOCKS and k + other < self.loss.n_margins:  # the diagonal first, as it takes longest
            self.add_block(&self.panels[thread], k + other, other, 0, self.matrix.n_rows, self.total)
        elif self.stage == PACKING:
            for a in range(share(self.n_packed, part, self.n_parts), share(self.n_packed, part + 1, self.n_parts)):
                self.matrix.expect(self.rows[min(a + 4, self.n_packed - 1)])
                x = self.dense_row(self.rows[a], &self.panels[thread])
                self.pack(x, sqrt(shared.coupling[a]), shared.packed, a)
        elif self.stage == MULTIPLYING:
            self.multiply(shared, 0, 0, self.n_packed, self.total, part, self.n_parts)
        elif self.stage == MIRRORING_BLOCKS and other < k:
            mirror(self.total + (k * self.order + other) * width, width, self.order, 0, width)
        elif self.stage == MIRRORING:  # a band of rows at a time, so that each cache line is fetched once
            mirror(self.total, self.order, self.order, 8 * part, 8 * part + 8)

    cdef int share_panels(self) except -1 nogil:
        cdef double* coupling = self.panels[0].coupling
        cdef double* waiting = coupling + self.depth
        cdef Index i, n_rows = self.matrix.n_rows
        self.n_packed = 0
        for i in range(n_rows):
            if i % PANEL_DEPTH == 0:
                self.loss.couple(self.targets, 0, 0, i, min(i + PANEL_DEPTH, n_rows), waiting)
            self.rows[self.n_packed], coupling[self.n_packed] = i, waiting[i % PANEL_DEPTH]
            self.n_packed += waiting[i % PANEL_DEPTH] > 0
            if self.n_packed == self.depth or i == n_rows - 1:
                self.stage = PACKING
                self.launch(self.n_threads)
                self.stage = MULTIPLYING
                self.launch(4 * self.n_threads)
                self.n_packed = 0
        return 0

    cdef int compute(self, double* out) except -1 nogil:
        cdef Index n_threads = self.n_threads
        self.size, self.total = self.order * self.order, out
        if self.is_small:
            self.stage, self.n_threads = BY_ROWS, n_threads
            self.sum_into(out)
        elif self.loss.n_margins > 1:
            clear(out, self.size)
            self.stage = BY_BLOCKS
            self.launch(self.loss.n_margins * self.loss.n_margins)
        else:
            clear(out, self.size)
            self.share_panels()
        self.stage, self.n_threads = MIRRORING_BLOCKS, n_threads if self.order > MOST_OWN_SIZE else 1
        self.launch(self.loss.n_margins * self.loss.n_margins)
        self.stage = MIRRORING
        self.launch((self.order + 7) // 8)
        self.n_threads = n_threads
        return 0


def dense_hessian(Matrix matrix, Curvature curvature, const double[::1] centre=None, const double[::1] scale=None):
    """Given `centre` and `scale`, it is that of (X - centre) * scale, multiplied in float32."""
    cdef Index size = (matrix.n_columns + 1) * curvature.loss.n_margins
    cdef Index n_used = matrix.n_rows if curvature.weights is None else np.count_nonzero(curvature.weights)
    cdef DenseHessian job = DenseHessian(matrix, curvature, n_used, scale is not None)
    cdef double[:, ::1] out = np.empty((size, size))
    job.centre, job.scale = optional(centre), optional(scale)
    with nogil:
        job.compute(&out[0, 0])
    return out.base


def rescale_gram(double[:, ::1] gram, const double[::1] factors, const double[::1] u, const double[::1] v):
    """Scale by `factors` on both sides, and add u v.T + v u.T."""
    cdef Index i, j
    with nogil:
        for i in range(gram.shape[0]):
            for j in range(gram.shape[0]):
                gram[i, j] = gram[i, j] * (factors[i] * factors[j]) + (u[i] * v[j] + v[i] * u[j])


def thinned(const double[::1] influence, const double[::1] weights, double n_sampled):
    """The weights of a sample of about so many rows, each drawn with a chance in proportion to its influence."""
    cdef Index i, n_rows = influence.shape[0]
    cdef double[::1] out = np.empty(n_rows)
    cdef const double* given = optional(weights)
    cdef double rate, chance
    with nogil:
        rate = n_sampled / max(vector_sum(optional(influence), n_rows), TINY)
        for i in range(n_rows):
            chance = min(rate * influence[i], 1.0)
            out[i] = (1 if given == NULL else given[i]) / chance if uniform(i) < chance else 0
    return out.base


def draw_by_class(const double[::1] y, const double[::1] weights, const double[::1] rates):
    """Rows, each drawn with its weight times its class's rate; and those chances."""
    cdef Index i, count = 0
    cdef Index[::1] rows = np.empty(y.shape[0] + 1, np.intp)
    cdef double[::1] chances = np.empty(y.shape[0] + 1)
    with nogil:
        for i in range(y.shape[0]):
            rows[count], chances[count] = i, min(rates[<Index>y[i]] * (1 if weights is None else weights[i]), 1.0)
            count += uniform(~<uint64_t>i) < chances[count]
    return rows.base[:count].copy(), chances.base[:count].copy()
