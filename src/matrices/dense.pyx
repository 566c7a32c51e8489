# Dense matrices. A "line" is a row in C order and a column in Fortran order, so `line_product` gives both
# products in both orders.

ctypedef fused stored:
    float
    double

cdef enum:
    DENSE_BLOCK_BYTES = 32768
    LARGEST_BLOCK_BYTES = 262144  # a block is read twice, so it must stay in the second cache
    CACHED_BYTES = 1 << 24  # a smaller matrix is read sooner without prefetches
    GATHERED_AT_ONCE = 16  # rows
    COLUMN_GROUP = 8  # more streams at once would defeat the hardware prefetcher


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


cdef void gather_strided(const stored* x, Grid grid, Tile tile, real* out) noexcept nogil:
    cdef Index offsets[GATHERED_AT_ONCE]
    cdef Index at, line, first = 0, count
    cdef const stored* column
    if grid.down == 1 and tile.rows.listed == NULL:
        for line in range(tile.columns.count):
            column = x + chosen(tile.columns, line) * grid.across + tile.rows.start
            for at in range(tile.rows.count):
                put(tile, line, at, column[at], out)
        return
    while first < tile.rows.count:
        count = min(<Index>GATHERED_AT_ONCE, tile.rows.count - first)
        for at in range(count):
            offsets[at] = chosen(tile.rows, first + at) * grid.down
        for line in range(tile.columns.count):
            column = x + chosen(tile.columns, line) * grid.across
            for at in range(count):
                put(tile, line, first + at, column[offsets[at]], out)
        first += count


cdef class Dense(ByRows):
    """An aligned float32 or float64 array whose rows, or else columns, are contiguous."""

    cdef object array
    cdef const char* data
    cdef Index item_size, row_stride
    cdef bint by_rows, is_far

    def __init__(self, cnp.ndarray array not None):
        cdef Index item_size = cnp.PyArray_ITEMSIZE(array)
        if cnp.PyArray_NDIM(array) != 2 or cnp.PyArray_TYPE(array) not in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE):
            raise ValueError("The array is no matrix of float32 or float64.")
        self.array, self.n_rows, self.n_columns = array, cnp.PyArray_DIM(array, 0), cnp.PyArray_DIM(array, 1)
        self.point_at(
            cnp.PyArray_DATA(array), item_size,
            Grid(cnp.PyArray_STRIDE(array, 0) // item_size, cnp.PyArray_STRIDE(array, 1) // item_size),
        )

    cdef void point_at(self, const void* data, Index item_size, Grid grid) noexcept nogil:
        cdef Index row_bytes = self.n_columns * item_size + 1
        self.data, self.item_size = <const char*>data, item_size
        self.row_stride, self.column_stride = grid.down, grid.across
        self.n_entries, self.longest_row, self.class_major = self.n_rows * self.n_columns, self.n_columns, True
        self.by_rows = self.column_stride == 1 and (self.row_stride != 1 or self.n_rows == 1)
        self.is_far = self.n_entries * item_size > CACHED_BYTES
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
        lines.ahead *= self.is_far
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

    cdef void add_column_sums(self, Block block, double* totals, Index n_sums, Scratch scratch) noexcept nogil:
        cdef Index which
        for which in range(n_sums):
            self.product(block, totals + which * (self.n_columns + 1) * block.n_classes, True, (which + 1) % 3)

    cdef void add_row_squares(self, Block block, const double* factors, Scratch scratch) noexcept nogil:
        self.product(block, <double*>factors, False, 2)

    cdef void gather(self, Tile tile, Scratch scratch) noexcept nogil:
        cdef Grid grid = Grid(self.row_stride, self.column_stride)
        if self.item_size == sizeof(float) and tile.scale == NULL:
            gather_strided(<const float*>self.data, grid, tile, <double*>tile.out)
        elif self.item_size == sizeof(float):
            gather_strided(<const float*>self.data, grid, tile, <float*>tile.out)
        elif tile.scale == NULL:
            gather_strided(<const double*>self.data, grid, tile, <double*>tile.out)
        else:
            gather_strided(<const double*>self.data, grid, tile, <float*>tile.out)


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


def compress(const real[:, :] x, const real[:, :] usual, double[::1] values, int[::1] places, int64_t[::1] sizes):
    """Write the entries of x - usual that are not zero, and each row's count; return the total.

    The rows of x are contiguous, and `values` and `places` have room for all of it.
    """
    cdef Index i, j, entry, first, count = 0, width = x.shape[1], step = usual.strides[1] // <Index>sizeof(real)
    cdef const real* line
    cdef const real* common
    cdef int* out = &places[0]
    with nogil:
        for i in range(x.shape[0]):
            line, common, first = &x[i, 0], &usual[i, 0], count
            for j in range(width):
                out[count] = <int>j
                count += line[j] != common[j * step]
            for entry in range(first, count):
                values[entry] = <double>line[out[entry]] - common[out[entry] * step]
            sizes[i] = count - first
    return count
