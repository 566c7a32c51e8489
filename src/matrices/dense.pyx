# Dense matrices. A "line" is a row in C order and a column in Fortran order, so two register-tiled loops over lines
# give both products in both orders.

cdef struct Lines:
    Index count
    Index length
    Index stride
    Index ahead  # distance to the data that will be wanted next, or 0
    int power  # to which each entry is raised: 1, 2, or 0 for whether it is not zero

cdef struct Scalars:  # one for each line and class
    double* values
    Index line_stride
    Index class_stride

ctypedef fused ClassTile:
    One
    Two
    Three
    Four
    Five

ctypedef fused Unroll:
    One
    Four

cdef enum:
    DENSE_BLOCK_BYTES = 32768
    LARGEST_BLOCK_BYTES = 262144  # a block is read twice, so it must stay in the second cache
    COLUMN_GROUP = 8  # more streams at once would defeat the hardware prefetcher


cdef inline void raise_entries(vd* entries, Index count, int power) noexcept nogil:
    cdef Index a
    if power == 2:
        for a in range(count):
            entries[a] *= entries[a]
    elif power == 0:
        for a in range(count):
            entries[a] = if_less(splat(0), magnitude(entries[a]), splat(1), splat(0))


cdef inline void dot_tile(
    const real* x, Lines lines, const double* vectors, Index stride, Scalars out, ClassTile* classes, Unroll* height,
) noexcept nogil:
    cdef vd sums[4][5]
    cdef vd entries[4]
    cdef vd factor
    cdef Index a, k, j = 0, rest = lines.length % VD
    for a in range(<Index>sizeof(height[0])):
        for k in range(<Index>sizeof(classes[0])):
            sums[a][k] = splat(0)
    while j + VD <= lines.length:
        for a in range(<Index>sizeof(height[0])):
            entries[a] = load(x + a * lines.stride + j)
            prefetch(x + a * lines.stride + j + lines.ahead)
        raise_entries(entries, sizeof(height[0]), lines.power)
        for k in range(<Index>sizeof(classes[0])):
            factor = load(vectors + k * stride + j)
            for a in range(<Index>sizeof(height[0])):
                sums[a][k] += entries[a] * factor
        j += VD
    if rest:
        for a in range(<Index>sizeof(height[0])):
            entries[a] = load_first(x + a * lines.stride + j, rest)
        raise_entries(entries, sizeof(height[0]), lines.power)
        for k in range(<Index>sizeof(classes[0])):
            factor = load_first(vectors + k * stride + j, rest)
            for a in range(<Index>sizeof(height[0])):
                sums[a][k] += entries[a] * factor
    for a in range(<Index>sizeof(height[0])):
        for k in range(<Index>sizeof(classes[0])):
            out.values[a * out.line_stride + k * out.class_stride] += lane_sum(sums[a][k])


cdef inline void combine_tile(
    const real* x, Lines lines, double* vectors, Index stride, Scalars factors, ClassTile* classes, Unroll* width,
    Index count,
) noexcept nogil:
    cdef vd sums[4][5]
    cdef vd entries[4]
    cdef vd factor
    cdef Index a, k, line
    for k in range(<Index>sizeof(classes[0])):
        for a in range(<Index>sizeof(width[0])):
            if Unroll is Four:
                sums[a][k] = load(vectors + k * stride + a * VD)
            else:
                sums[a][k] = load_first(vectors + k * stride, count)
    for line in range(lines.count):
        for a in range(<Index>sizeof(width[0])):
            entries[a] = load(x + a * VD) if Unroll is Four else load_first(x, count)
            prefetch(x + a * VD + lines.ahead)
        raise_entries(entries, sizeof(width[0]), lines.power)
        for k in range(<Index>sizeof(classes[0])):
            factor = splat(factors.values[line * factors.line_stride + k * factors.class_stride])
            for a in range(<Index>sizeof(width[0])):
                sums[a][k] += entries[a] * factor
        x += lines.stride
    for k in range(<Index>sizeof(classes[0])):
        for a in range(<Index>sizeof(width[0])):
            if Unroll is Four:
                store(vectors + k * stride + a * VD, sums[a][k])
            else:
                store_first(vectors + k * stride, sums[a][k], count)


cdef void tiled_product(
    const real* x, Lines lines, double* vectors, Index stride, Scalars scalars, ClassTile* classes, bint combine,
) noexcept nogil:
    cdef Index at = 0
    if combine:
        while at + 4 * VD <= lines.length:
            combine_tile(x + at, lines, vectors + at, stride, scalars, classes, <Four*>NULL, VD)
            at += 4 * VD
        while at < lines.length:
            combine_tile(
                x + at, lines, vectors + at, stride, scalars, classes, <One*>NULL, lanes_left(at, lines.length)
            )
            at += VD
        return
    while at + 4 <= lines.count:
        dot_tile(x + at * lines.stride, lines, vectors, stride, scalars, classes, <Four*>NULL)
        scalars.values += 4 * scalars.line_stride
        at += 4
    while at < lines.count:
        dot_tile(x + at * lines.stride, lines, vectors, stride, scalars, classes, <One*>NULL)
        scalars.values += scalars.line_stride
        at += 1


cdef void line_product(
    const real* x, Lines lines, double* vectors, Index stride, Scalars scalars, Index n_classes, bint combine,
) noexcept nogil:
    """With `combine`, vectors[k] += sum(scalars[line, k] * line); without, scalars[line, k] += line @ vectors[k]."""
    cdef Index tile, tiles_left = (n_classes + CLASS_TILE - 1) // CLASS_TILE
    while n_classes:
        tile = (n_classes + tiles_left - 1) // tiles_left
        if tile == 1:
            tiled_product(x, lines, vectors, stride, scalars, <One*>NULL, combine)
        elif tile == 2 or CLASS_TILE == 2:
            tiled_product(x, lines, vectors, stride, scalars, <Two*>NULL, combine)
        elif tile == 3:
            tiled_product(x, lines, vectors, stride, scalars, <Three*>NULL, combine)
        elif tile == 4:
            tiled_product(x, lines, vectors, stride, scalars, <Four*>NULL, combine)
        else:
            tiled_product(x, lines, vectors, stride, scalars, <Five*>NULL, combine)
        vectors += tile * stride
        scalars.values += tile * scalars.class_stride
        n_classes -= tile
        tiles_left -= 1


cdef inline void copy_strided(const real* x, Index stride, Index size, bint fetch_next, double* out) noexcept nogil:
    cdef Index j
    if stride == 1:
        for j in range(size):
            out[j] = x[j]
        return
    for j in range(size):
        out[j] = x[j * stride]
    if fetch_next:
        for j in range(size):
            prefetch(<const char*>(x + j * stride) + 2 * CACHE_LINE)


cdef class Dense(Matrix):
    """An aligned float32 or float64 array whose rows, or else columns, are contiguous."""

    cdef object array
    cdef const char* data
    cdef Index item_size, row_stride, column_stride
    cdef bint by_rows

    def __cinit__(self, array):
        cdef const float[:, :] floats
        cdef const double[:, :] doubles
        cdef Index row_bytes = array.shape[1] * array.itemsize + 1
        self.array, self.item_size = array, array.itemsize
        if self.item_size == sizeof(float):
            floats = array
            self.data = <const char*>&floats[0, 0] if array.size else NULL
        else:
            doubles = array
            self.data = <const char*>&doubles[0, 0] if array.size else NULL
        self.n_rows, self.n_columns = array.shape
        self.n_entries, self.longest_row, self.class_major = self.n_rows * self.n_columns, self.n_columns, True
        self.row_stride, self.column_stride = array.strides[0] // self.item_size, array.strides[1] // self.item_size
        self.by_rows = self.column_stride == 1 and self.row_stride != 1 or self.n_rows == 1 and self.column_stride == 1
        if self.by_rows:
            self.block_rows = min(<Index>BLOCK_ROWS, max(16, DENSE_BLOCK_BYTES // row_bytes))
            if self.block_rows * row_bytes > LARGEST_BLOCK_BYTES:
                self.block_rows = max(4, LARGEST_BLOCK_BYTES // row_bytes // 4 * 4)
        else:
            self.block_rows, self.least_rows = 2 * BLOCK_ROWS, BLOCK_ROWS // 2

    cdef inline const char* address(self, Index i, Index j) noexcept nogil:
        return self.data + (i * self.row_stride + j * self.column_stride) * self.item_size

    cdef Row row(self, Index i, Scratch scratch) noexcept nogil:
        cdef const char* start = self.address(i, 0)
        if self.item_size == sizeof(float):
            copy_strided(<const float*>start, self.column_stride, self.n_columns, i % 16 == 0, scratch.values)
        elif self.column_stride == 1:
            return Row(<const double*>start, NULL, self.n_columns)
        else:
            copy_strided(<const double*>start, self.column_stride, self.n_columns, i % 8 == 0, scratch.values)
        return Row(scratch.values, NULL, self.n_columns)

    cdef void expect(self, Index i) noexcept nogil:
        if self.by_rows:
            prefetch_range(self.address(i, 0), min(self.n_columns * self.item_size, 16 * CACHE_LINE))

    cdef void multiply(
        self, const char* x, Lines lines, double* vectors, Index stride, Scalars scalars, Index n_classes, bint combine,
    ) noexcept nogil:
        if self.item_size == sizeof(float):
            line_product(<const float*>x, lines, vectors, stride, scalars, n_classes, combine)
        else:
            line_product(<const double*>x, lines, vectors, stride, scalars, n_classes, combine)

    cdef void product(self, Block block, double* coef, bint transposed, int power) noexcept nogil:
        cdef Index j = 0, coef_stride = self.n_columns + 1
        cdef Lines lines
        if self.by_rows:
            # The margins fetch the first half of the next block and the gradient the rest, so memory never idles.
            lines = Lines(block.n_rows, self.n_columns, self.row_stride, block.n_rows * self.row_stride, power)
            if not transposed:
                lines.ahead //= 2
            self.multiply(
                self.address(block.start, 0), lines, coef, coef_stride, Scalars(block.z, 1, block.stride),
                block.n_classes, transposed,
            )
            return
        while j < self.n_columns:
            lines = Lines(min(<Index>COLUMN_GROUP, self.n_columns - j), block.n_rows, self.column_stride, 0, power)
            lines.ahead = block.n_rows if transposed else COLUMN_GROUP * self.column_stride
            self.multiply(
                self.address(block.start, j), lines, block.z, block.stride, Scalars(coef + j, 1, coef_stride),
                block.n_classes, not transposed,
            )
            j += COLUMN_GROUP

    cdef void add_margins(self, Block block, const double* coef, Scratch scratch) noexcept nogil:
        self.product(block, <double*>coef, False, 1)

    cdef void add_transposed(self, Block block, double* total, Scratch scratch) noexcept nogil:
        self.product(block, total, True, 1)


cdef void take_line(
    const real* line, const real* later, Index step, const Index* positions, Index size, real* out,
) noexcept nogil:
    cdef Index b
    if positions == NULL:
        prefetch_range(later, min(size * <Index>sizeof(real), 16 * CACHE_LINE))
        for b in range(size):
            out[b] = line[b * step]
    else:
        for b in range(size):
            prefetch(later + positions[b] * step)
            out[b] = line[positions[b] * step]


cdef class Taking(Job):
    cdef const char* source
    cdef char* out
    cdef const Index[::1] lines
    cdef const Index* positions
    cdef Index line_bytes, step, size
    cdef bint single

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index a, n_lines = self.lines.shape[0], ahead = 4 if self.positions == NULL else 1
        cdef const char* line
        cdef const char* later
        for a in range(share(n_lines, part, self.n_parts), share(n_lines, part + 1, self.n_parts)):
            line = self.source + self.lines[a] * self.line_bytes
            later = self.source + self.lines[min(a + ahead, n_lines - 1)] * self.line_bytes
            if self.single:
                take_line(
                    <float*>line, <float*>later, self.step, self.positions, self.size, <float*>self.out + a * self.size
                )
            else:
                take_line(
                    <double*>line, <double*>later, self.step, self.positions, self.size,
                    <double*>self.out + a * self.size,
                )


def take(const real[:, :] x, const Index[::1] lines, const Index[::1] positions, real[:, ::1] out):
    """out = x[lines][:, positions], fastest when x's rows are contiguous. `positions=None` takes whole rows."""
    cdef Taking job = Taking()
    job.source, job.out, job.lines, job.single = <const char*>&x[0, 0], <char*>&out[0, 0], lines, real is float
    job.line_bytes, job.step, job.size = x.strides[0], x.strides[1] // <Index>sizeof(real), out.shape[1]
    if positions is not None:
        job.positions = &positions[0]
    job.start(count_parts(lines.shape[0], 4.0 * lines.shape[0] * job.size))
