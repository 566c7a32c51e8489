# The Hessian of a small design, among some coefficients. Its columns are contiguous, so the rows need no packing.

cdef enum:
    CHUNK_ROWS = 512
    BAND_COLUMNS = 20


cdef class SmallHessian(Job):
    """A part is a band of one margin's coefficients, against all that come before it."""

    cdef Arena arena
    cdef Loss loss
    cdef Targets targets
    cdef const double* columns  # of [X, 1]
    cdef const Index* members
    cdef double* copies  # of the members' columns
    cdef double* rooms
    cdef double* out
    cdef Index* starts  # for each margin, its first place
    cdef Index* bands  # for each part, its first place
    cdef Index n_rows, width, stride, order

    cdef int prepare(self, const double* columns, Index stride, Index width, Curvature curvature, Index capacity) except -1:
        self.arena, self.loss, self.targets, self.n_rows = Arena(), curvature.loss, curvature.targets, curvature.n_rows
        self.columns, self.stride, self.width = columns, stride, width
        self.n_threads = threads_for(count_parts(capacity // 8, self.n_rows * capacity * (capacity / 64.0)))
        self.copies = self.arena.doubles(capacity * stride + self.n_threads * (BAND_COLUMNS + 1) * (CHUNK_ROWS + 8))
        self.rooms, self.starts = self.copies + capacity * stride, self.arena.indices(self.loss.n_margins + capacity + 2)
        self.bands = self.starts + self.loss.n_margins + 1
        return 0

    cdef inline const double* column(self, Index place) noexcept nogil:
        """Where all coefficients are members, each margin has the columns as they lie."""
        if self.order == self.width * self.loss.n_margins:
            return self.columns + place % self.width * self.stride
        return self.copies + place * self.stride

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index first = self.bands[self.n_parts - 1 - part], stop = self.bands[self.n_parts - part]
        cdef Index k = self.members[first] // self.width, top = 0, size, other, a, i, begin, end, tile
        cdef double* coupling = self.rooms + thread * (BAND_COLUMNS + 1) * (CHUNK_ROWS + 8)
        cdef double* weighted = coupling + CHUNK_ROWS + 8
        cdef const double* x
        cdef double sign
        for a in range(first, stop):
            clear(self.out + a * self.order, stop)
        while top < self.n_rows:
            size = min(<Index>CHUNK_ROWS, self.n_rows - top)
            for other in range(k + 1):
                begin, end, sign = self.starts[other], self.starts[other + 1], 1 if other == k else -1
                if begin == end:
                    continue
                self.loss.couple(self.targets, k, other, top, top + size, coupling)
                tile = first
                while tile < stop:
                    for a in range(min(<Index>CLASS_TILE, stop - tile)):
                        x = self.column(tile + a) + top
                        for i in range(size):
                            weighted[a * (CHUNK_ROWS + 8) + i] = sign * coupling[i] * x[i]
                    line_product(
                        self.column(begin) + top, Lines(min(end, tile + CLASS_TILE, stop) - begin, size, self.stride, 0, 1),
                        weighted, CHUNK_ROWS + 8, Scalars(self.out + tile * self.order + begin, 1, self.order),
                        min(<Index>CLASS_TILE, stop - tile), False,
                    )
                    tile += CLASS_TILE
            top += size
        for i in range(stop):
            for a in range(max(first, i + 1), stop):
                self.out[i * self.order + a] = self.out[a * self.order + i]

    cdef int compute(self, const Index* members, Index order, double* out) except -1 nogil:
        """`members` are rising places among the coefficients, which go margin by margin."""
        cdef Index k, place = 0, n_bands = 0
        self.members, self.order, self.out = members, order, out
        for k in range(self.loss.n_margins):
            self.starts[k] = place
            while place < order and members[place] < (k + 1) * self.width:
                if (place - self.starts[k]) % BAND_COLUMNS == 0:
                    self.bands[n_bands], n_bands = place, n_bands + 1
                if order < self.width * self.loss.n_margins:
                    memcpy(
                        self.copies + place * self.stride, self.columns + members[place] % self.width * self.stride,
                        self.n_rows * sizeof(double),
                    )
                place += 1
        self.starts[self.loss.n_margins] = self.bands[n_bands] = order
        return self.launch(n_bands) if n_bands else 0
