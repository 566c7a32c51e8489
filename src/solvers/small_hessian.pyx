# The Hessian of a small design, among some coefficients. Its columns are contiguous, so the rows need no packing.

cdef double SINGLE_DAMPING = 2e-6  # of the diagonal: above the rounding error of float32's sums

cdef enum:
    CHUNK_ROWS = 512
    CHUNK_STRIDE = CHUNK_ROWS + 8
    BAND_COLUMNS = 20


cdef class SmallHessian(Job):
    """A part is a band of one margin's coefficients, against all that come before it."""

    cdef Arena arena
    cdef Loss loss
    cdef Targets targets
    cdef const double* columns  # of [X, 1]
    cdef const double* column_norms
    cdef double* norms  # by place
    cdef const Index* members
    cdef double* copies  # of the members' columns; in float32 they have unit length
    cdef double* rooms
    cdef double* out
    cdef Index* starts  # for each margin, its first place
    cdef Index* bands  # for each part, its first place
    cdef Index n_rows, width, stride, order
    cdef bint single, is_whole, has_all_floats

    cdef int prepare(
        self, const double* columns, const double* norms, Index stride, Index width, Curvature curvature,
        Index capacity,
    ) except -1:
        self.arena, self.loss, self.targets, self.n_rows = Arena(), curvature.loss, curvature.targets, curvature.n_rows
        self.columns, self.column_norms, self.stride, self.width = columns, norms, stride, width
        self.n_threads = threads_for(count_parts(capacity // 8, self.n_rows * capacity * (capacity / 64.0)))
        self.copies = self.arena.doubles(capacity * stride + self.n_threads * (CLASS_TILE + 3) * CHUNK_STRIDE)
        self.rooms = self.copies + capacity * stride
        self.starts = self.arena.indices(self.loss.n_margins + capacity + 2)
        self.bands, self.norms = self.starts + self.loss.n_margins + 1, self.arena.doubles(capacity)
        return 0

    cdef inline Index start_of(self, Index place) noexcept nogil:
        """Where all coefficients are members, each margin has the same columns."""
        return (place % self.width if self.is_whole else place) * self.stride

    cdef void add_block(
        self, const real* columns, Index first, Index stop, Index other, Index top, Index size, double* coupling,
    ) noexcept nogil:
        """For some rows, and the places of one margin against those of another."""
        cdef real* factors = <real*>(coupling + 2 * CHUNK_STRIDE)
        cdef real* weighted = <real*>(coupling + 3 * CHUNK_STRIDE)
        cdef Index a, i, count, stride = CHUNK_STRIDE * sizeof(double) // sizeof(real), begin = self.starts[other]
        cdef Index padded = round_up(size, VF if real is float else 1)
        cdef double sign = 1 if begin <= first < self.starts[other + 1] else -1
        cdef const real* x
        cdef Lines lines
        cdef Scalars out
        for i in range(size):
            factors[i] = <real>(sign * (coupling[i] if real is double or coupling[i] > 1e-20 else 0))
        for i in range(size, padded):
            factors[i] = 0
        while first < stop:
            count = min(<Index>CLASS_TILE, stop - first)
            for a in range(count):
                x = columns + self.start_of(first + a) + top
                for i in range(padded):
                    weighted[a * stride + i] = factors[i] * x[i]
            lines = Lines(min(self.starts[other + 1], first + count) - begin, padded, self.stride, 0, 1)
            x, out = columns + self.start_of(begin) + top, Scalars(self.out + first * self.order + begin, 1, self.order)
            if real is float:
                floats_product(x, lines, weighted, stride, out, NULL, count)
            else:
                line_product(x, lines, weighted, stride, out, count, False)
            first += count

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index first = self.bands[self.n_parts - 1 - part], stop = self.bands[self.n_parts - part]
        cdef Index k = self.members[first] // self.width, top = 0, size, other, a, i
        cdef double* coupling = self.rooms + thread * (CLASS_TILE + 3) * CHUNK_STRIDE
        cdef double* row
        for a in range(first, stop):
            clear(self.out + a * self.order, stop)
        while top < self.n_rows:
            size = min(<Index>CHUNK_ROWS * (1 + self.single), self.n_rows - top)
            for other in range(k + 1):
                if self.starts[other] < self.starts[other + 1]:
                    self.loss.couple(self.targets, k, other, top, top + size, coupling)
                    if self.single:
                        self.add_block(<const float*>self.copies, first, stop, other, top, size, coupling)
                    else:
                        self.add_block(
                            self.columns if self.is_whole else self.copies, first, stop, other, top, size, coupling
                        )
            top += size
        for a in range(first, stop if self.single else first):
            row = self.out + a * self.order
            for i in range(a + 1):
                row[i] *= self.norms[i] * self.norms[a]
            row[a] *= 1 + SINGLE_DAMPING
        for i in range(stop):
            for a in range(max(first, i + 1), stop):
                self.out[i * self.order + a] = self.out[a * self.order + i]

    cdef void gather(self, Index place) noexcept nogil:
        cdef const double* x = self.columns + self.members[place] % self.width * self.stride
        cdef float* copy = <float*>self.copies + place * self.stride
        cdef double scale = 1 / self.norms[place]
        cdef Index i
        if self.single:
            for i in range(self.n_rows):
                copy[i] = <float>(x[i] * scale if fabs(x[i] * scale) > 1e-9 else 0)
            memset(copy + self.n_rows, 0, (round_up(self.n_rows, VF) - self.n_rows) * sizeof(float))
        else:
            memcpy(self.copies + place * self.stride, x, self.n_rows * sizeof(double))

    cdef int compute(self, const Index* members, Index order, bint single, double* out) except -1 nogil:
        """`members` are rising places among the coefficients, which go margin by margin."""
        cdef Index k, place = 0, n_bands = 0
        self.members, self.order, self.single, self.out = members, order, single, out
        self.is_whole = order == self.width * self.loss.n_margins
        for k in range(self.loss.n_margins):
            self.starts[k] = place
            while place < order and members[place] < (k + 1) * self.width:
                if (place - self.starts[k]) % BAND_COLUMNS == 0:
                    self.bands[n_bands], n_bands = place, n_bands + 1
                self.norms[place] = self.column_norms[members[place] - k * self.width]
                if not self.is_whole or single and k == 0 and not self.has_all_floats:
                    self.gather(place)
                place += 1
        self.has_all_floats = self.is_whole and (single or self.has_all_floats)
        self.starts[self.loss.n_margins] = self.bands[n_bands] = order
        return self.launch(n_bands) if n_bands else 0
