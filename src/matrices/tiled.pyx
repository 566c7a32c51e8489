# Dense rows times many classes, where a pass is bound by arithmetic and no longer by memory.

cdef enum:
    TILED_ROWS = 120  # not a power of two, so that the classes' margins do not share cache sets
    WIDEST_PANEL = 2048  # columns: more would leave the caches, so each product copies them a slab at a time
    SLAB_COLUMNS = 384
    NARROW_BYTES = 200_000  # of a block, which is read twice


cdef void copy_slab(
    const stored* x, Grid grid, Index n_rows, Index n_columns, real* panel, Index stride,
) noexcept nogil:
    cdef Index i, j, first = 0
    if grid.across == 1:
        for i in range(n_rows):
            prefetch_range(x + (i + 2) * grid.down, min(n_columns, <Index>SLAB_COLUMNS) * sizeof(stored))
            for j in range(n_columns):
                panel[i * stride + j] = <real>x[i * grid.down + j]
        return
    while first < n_columns:
        for j in range(first + COLUMN_GROUP, min(first + 2 * COLUMN_GROUP, n_columns)):
            prefetch_range(x + j * grid.across, n_rows * sizeof(stored))
        for i in range(n_rows):
            for j in range(first, min(first + COLUMN_GROUP, n_columns)):
                panel[i * stride + j] = <real>x[i * grid.down + j * grid.across]
        first += COLUMN_GROUP


cdef inline double flushed(double factor) noexcept nogil:
    """Products that would be subnormal in float32 are very slow on some processors."""
    return factor if fabs(factor) >= 1e-25 else 0


cdef class Tiled(ByRows):
    """A dense matrix whose two products with `n_classes` columns are matrix products, in float32 if `single`."""

    cdef Matrix inner
    cdef Dense array  # the same, if any of its columns can be read alone
    cdef Index width, stride  # of the panel
    cdef bint single
    cdef bint is_direct  # whether the inner matrix is itself laid out as a panel

    def __cinit__(self, Matrix inner, Index n_classes, bint single):
        self.inner, self.array, self.single = inner, inner if isinstance(inner, Dense) else None, single
        self.is_direct, self.centre, self.width = isinstance(inner, SingleCopy), inner.centre, inner.n_columns
        if self.array is not None and inner.n_columns > WIDEST_PANEL and not self.is_direct:
            self.width = SLAB_COLUMNS
        self.n_rows, self.n_columns, self.n_entries = inner.n_rows, inner.n_columns, inner.n_entries
        self.longest_row, self.least_rows = inner.longest_row, TILED_ROWS
        self.stride = panel_stride(self.width)
        self.block_rows = TILED_ROWS * (2 if single and self.stride + 4 * n_classes < 900 else 1)
        self.panel_size = self.block_rows * (self.stride * (not self.is_direct) + n_classes)

    cdef inline void* panel(self, Block block, Scratch scratch) noexcept nogil:
        if self.is_direct:
            return <void*>self.array.address(block.start, 0)
        return scratch.panel + self.panel_size - self.block_rows * self.stride

    cdef Row row(self, Index i, Scratch scratch) noexcept nogil:
        return self.inner.row(i, scratch)

    cdef void fill(self, Block block, Index first, Scratch scratch) noexcept nogil:
        if self.single:
            fill_panel(self, block, first, scratch, <float*>self.panel(block, scratch))
        else:
            fill_panel(self, block, first, scratch, <double*>self.panel(block, scratch))

    cdef void stage(self, Block block, Scratch scratch) noexcept nogil:
        if self.width == self.n_columns and not self.is_direct:
            self.fill(block, 0, scratch)

    cdef inline Index slab(self, Block block, Index first, Scratch scratch) noexcept nogil:
        """Have the columns from `first` on in the panel, and return their number."""
        if self.width < self.n_columns:
            self.fill(block, first, scratch)
        return min(self.width, self.n_columns - first)

    cdef void multiply(
        self, void* panel, Grid grid, const double* right, Grid right_grid, Index n_rows, Index depth,
        Index n_classes, double* out,
    ) noexcept nogil:
        if self.single:
            add_product(<float*>panel, grid, right, right_grid, n_rows, depth, n_classes, 1, out, n_classes)
        else:
            add_product(<double*>panel, grid, right, right_grid, n_rows, depth, n_classes, 1, out, n_classes)

    cdef void add_margins(self, Block block, const double* coef, Scratch scratch) noexcept nogil:
        cdef double* by_row = scratch.panel
        cdef Index i, k, first = 0, n_classes = block.n_classes
        clear(by_row, block.n_rows * n_classes)
        while first < self.n_columns:
            self.multiply(
                self.panel(block, scratch), Grid(self.stride, 1), coef + first * n_classes, Grid(n_classes, 1),
                block.n_rows, self.slab(block, first, scratch), n_classes, by_row,
            )
            first += self.width
        for k in range(n_classes):
            for i in range(block.n_rows):
                block.z[k * block.stride + i] += by_row[i * n_classes + k]

    cdef void add_transposed(self, Block block, double* total, Scratch scratch) noexcept nogil:
        cdef Index i, k, first = 0
        cdef double* z
        if self.single:
            for k in range(block.n_classes):
                z = block.z + k * block.stride
                for i in range(block.n_rows):
                    z[i] = flushed(z[i])
        while first < self.n_columns:
            self.multiply(
                self.panel(block, scratch), Grid(1, self.stride), block.z, Grid(1, block.stride),
                self.slab(block, first, scratch), block.n_rows, block.n_classes, total + first * block.n_classes,
            )
            first += self.width


cdef void fill_panel(Tiled tiled, Block block, Index first, Scratch scratch, real* panel) noexcept nogil:
    """Fill the panel with the columns from `first` on."""
    cdef Index i, count = min(tiled.width, tiled.n_columns - first)
    cdef const double* x
    cdef Grid grid
    if tiled.array is None:
        for i in range(block.n_rows):
            tiled.inner.expect(min(block.start + i + 2, tiled.n_rows - 1))
            x = tiled.inner.row(block.start + i, scratch).values
            copy_slab(x, Grid(0, 1), 1, count, panel + i * tiled.stride, 0)
        return
    x = <const double*>tiled.array.address(block.start, first)
    grid = Grid(tiled.array.row_stride, tiled.array.column_stride)
    if tiled.array.item_size == sizeof(float):
        copy_slab(<const float*>x, grid, block.n_rows, count, panel, tiled.stride)
    else:
        copy_slab(x, grid, block.n_rows, count, panel, tiled.stride)


cdef class Narrow(Tiled):
    """The same in float32, for classes that would fill a vector badly: its vectors run along the columns."""

    def __cinit__(self, Matrix inner, Index n_classes, bint single):
        self.class_major, self.width, self.stride = True, self.n_columns, panel_stride(self.n_columns)
        self.least_rows = self.block_rows = <Index>clipped(NARROW_BYTES // (32 * self.stride) * 8, 16, TILED_ROWS)
        self.panel_size = round_up(n_classes * (self.stride + self.block_rows) // 2, PADDING)
        self.panel_size += self.block_rows * self.stride * (not self.is_direct)

    cdef void stage(self, Block block, Scratch scratch) noexcept nogil:
        cdef Index i, size = (self.stride - self.n_columns) * sizeof(float)
        for i in range(block.n_classes):
            memset(<float*>scratch.panel + i * self.stride + self.n_columns, 0, size)
        if not self.is_direct:
            self.fill(block, 0, scratch)
            for i in range(block.n_rows):
                memset(<float*>self.panel(block, scratch) + i * self.stride + self.n_columns, 0, size)

    cdef void add_margins(self, Block block, const double* coef, Scratch scratch) noexcept nogil:
        cdef float* vectors = <float*>scratch.panel
        cdef Index j, k
        for k in range(block.n_classes):
            for j in range(self.n_columns):
                vectors[k * self.stride + j] = <float>flushed(coef[k * (self.n_columns + 1) + j])
        floats_product(
            <float*>self.panel(block, scratch), Lines(block.n_rows, round_up(self.n_columns, VF), self.stride, 0, 1),
            vectors, self.stride, Scalars(block.z, 1, block.stride), NULL, block.n_classes,
        )

    cdef void add_transposed(self, Block block, double* total, Scratch scratch) noexcept nogil:
        cdef float* vectors = <float*>scratch.panel
        cdef float* factors = vectors + block.n_classes * self.stride
        cdef Index i, j, k, ahead = block.n_rows * self.stride * self.is_direct
        for k in range(block.n_classes):
            for i in range(block.n_rows):
                factors[k * block.n_rows + i] = <float>flushed(block.z[k * block.stride + i])
        floats_product(
            <float*>self.panel(block, scratch),
            Lines(block.n_rows, round_up(self.n_columns, 4 * VF), self.stride, ahead, 1), vectors, self.stride,
            Scalars(NULL, 0, 0), factors, block.n_classes,
        )
        for k in range(block.n_classes):
            for j in range(self.n_columns):
                total[k * (self.n_columns + 1) + j] += vectors[k * self.stride + j]


cdef inline Index panel_stride(Index n_columns) noexcept nogil:
    """Whole tiles, and an odd number of cache lines."""
    return round_up(n_columns, max(4 * VF, 32)) + 16


cdef class Rounding(RowPass):
    cdef const double* centre
    cdef float* out

    cdef void visit(self, Matrix matrix, Block block, Index thread, double* unused) noexcept nogil:
        cdef Index i, j, stride = panel_stride(matrix.n_columns)
        cdef const double* x
        cdef float* out
        for i in range(block.start, block.start + block.n_rows):
            x, out = matrix.row(i, self.rooms[thread].scratch).values, self.out + i * stride
            for j in range(matrix.n_columns):
                out[j] = <float>(x[j] - self.centre[j])
            memset(out + matrix.n_columns, 0, (stride - matrix.n_columns) * sizeof(float))


cdef class SingleCopy(Dense):
    """A dense matrix less a centre, in float32."""

    cdef Rounding job

    def __init__(self, Matrix source, centre):
        cdef Index stride = panel_stride(source.n_columns)
        self.job, self.array, self.centre = Rounding(), centre, doubles_of(centre)
        self.n_rows, self.n_columns = source.n_rows, source.n_columns
        self.job.over(source, 1, 0)
        self.job.centre, self.job.out = self.centre, self.job.arena.floats(self.n_rows * stride)
        self.point_at(self.job.out, sizeof(float), Grid(stride, 1))
        self.job.result()


def in_single_precision(Matrix inner, Index n_classes):
    """The dense matrix whose two products with `n_classes` columns are the quickest in float32."""
    is_narrow = n_classes < 4 or 3 * round_up(n_classes, VF) >= 4 * n_classes and inner.n_columns >= 128
    return (Narrow if is_narrow else Tiled)(inner, n_classes, True)
