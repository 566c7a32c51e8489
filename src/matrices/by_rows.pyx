# What any format can do once it supplies `row`. A format overrides whatever it can do sooner.

cdef enum:
    SIDE_BY_SIDE = 512  # values
    CACHED_COLUMNS = 131072  # more coefficients than this do not stay in the nearer caches


cdef inline void expect_coefficients(Row row, const double* coef, Index width) noexcept nogil:
    """Start fetching the `width` values that each of a sparse row's columns has in `coef`."""
    cdef Index entry, line
    cdef const double* first
    if row.columns != NULL:
        for entry in range(row.size):
            first = coef + row.columns[entry] * width
            prefetch_near(first + width - 1)
            for line in range((width + 6) // 8):
                prefetch_near(first + 8 * line)


cdef inline void expect_columns(
    Matrix matrix, Index i, const double* coef, Index width, Scratch scratch,
) noexcept nogil:
    """`expect_coefficients` for row i, if they are too many to be in cache. It uses `scratch`."""
    if matrix.is_sparse and matrix.n_columns * width > CACHED_COLUMNS and i < matrix.n_rows:
        expect_coefficients(matrix.row(i, scratch), coef, width)


cdef inline void dots_tile(
    Row row, const double* coef, Index stride, Index count, double* out, Width* width
) noexcept nogil:
    """The last vector has `count` classes."""
    cdef vd totals[3]
    cdef vd value
    cdef Index a, entry, last = sizeof(width[0]) - 1
    cdef const double* own
    for a in range(last + 1):
        totals[a] = splat(0)
    for entry in range(row.size):
        own, value = coef + column_at(row, entry) * stride, splat(row.values[entry])
        for a in range(last):
            totals[a] += value * load(own + a * VD)
        totals[last] += value * load_first(own + last * VD, count)
    for a in range(last + 1):
        store(out + a * VD, totals[a])


cdef inline void row_dots(Row row, const double* coef, Index stride, Index n_classes, double* out) noexcept nogil:
    """out[k] = sum_j x[j] * coef[j, k], for `out` padded to whole vectors."""
    while n_classes > 2 * VD:
        dots_tile(row, coef, stride, lanes_left(2 * VD, n_classes), out, <Three*>NULL)
        coef, out, n_classes = coef + 3 * VD, out + 3 * VD, n_classes - 3 * VD
    if n_classes > VD:
        dots_tile(row, coef, stride, n_classes - VD, out, <Two*>NULL)
    elif n_classes > 0:
        dots_tile(row, coef, stride, n_classes, out, <One*>NULL)


cdef void add_class_margins(Matrix matrix, Block block, const double* coef, Scratch scratch) noexcept nogil:
    cdef Index i, k, n_classes = block.n_classes
    for i in range(block.n_rows):
        expect_columns(matrix, block.start + i + 1, coef, n_classes, scratch)
        row_dots(matrix.row(block.start + i, scratch), coef, n_classes, n_classes, scratch.classes)
        for k in range(n_classes):
            block.z[k * block.stride + i] += scratch.classes[k]


cdef void add_class_gradient(Matrix matrix, Block block, double* total, Scratch scratch) noexcept nogil:
    """A few rows' values are laid side by side first, as a vector cannot be loaded from stores that are under way."""
    cdef double across[SIDE_BY_SIDE]
    cdef Index i, k, entry, first = 0, count, n_classes = block.n_classes
    cdef double* values = &across[0] if n_classes <= SIDE_BY_SIDE else scratch.classes
    cdef Row row
    while first < block.n_rows:
        count = min(max(SIDE_BY_SIDE // n_classes, 1), block.n_rows - first)
        for k in range(n_classes):
            for i in range(count):
                values[i * n_classes + k] = block.z[k * block.stride + first + i]
        for i in range(count):
            expect_columns(matrix, block.start + first + i + 1, total, n_classes, scratch)
            row = matrix.row(block.start + first + i, scratch)
            for entry in range(row.size):
                add_few(total + column_at(row, entry) * n_classes, row.values[entry], values + i * n_classes, n_classes)
        first += count


cdef inline void add_row_sums(Row row, double weight, double* totals, Index step, Index n_sums) noexcept nogil:
    cdef Index entry
    cdef double x
    cdef double* target
    for entry in range(row.size):
        x, target = row.values[entry], totals + column_at(row, entry) * step
        target[0], target[1] = target[0] + weight * x, target[1] + weight * x * x
        if n_sums > 2:
            target[2] += weight * (x != 0)


cdef inline void put(Tile tile, Index line, Index at, double value, real* out) noexcept nogil:
    out[line * tile.stride + at] = value if real is double else <real>((value - tile.centre[line]) * tile.scale[line])


cdef void gather_rows(Matrix matrix, Tile tile, Scratch scratch, real* out) noexcept nogil:
    cdef Index at, line, entry
    cdef Row row
    if matrix.is_sparse:
        for line in range(tile.columns.count):
            for at in range(tile.rows.count):
                put(tile, line, at, 0, out)
    for at in range(tile.rows.count):
        matrix.expect(chosen(tile.rows, min(at + LOOKAHEAD, tile.rows.count - 1)))
        row = matrix.row(chosen(tile.rows, at), scratch)
        if row.columns == NULL:
            for line in range(tile.columns.count):
                put(tile, line, at, row.values[chosen(tile.columns, line)], out)
            continue
        for entry in range(row.size):
            if (line := tile.lines[row.columns[entry]]) >= 0:
                put(tile, line, at, row.values[entry], out)


cdef class ByRows(Matrix):
    cdef void add_margins(self, Block block, const double* coef, Scratch scratch) noexcept nogil:
        cdef Index i
        if block.n_classes > 1:
            add_class_margins(self, block, coef, scratch)
        for i in range(block.n_rows * (block.n_classes == 1)):
            block.z[i] += row_dot(self.row(block.start + i, scratch), coef)

    cdef void add_transposed(self, Block block, double* total, Scratch scratch) noexcept nogil:
        cdef Index i
        if block.n_classes > 1:
            add_class_gradient(self, block, total, scratch)
        for i in range(block.n_rows * (block.n_classes == 1)):
            row_add(self.row(block.start + i, scratch), block.z[i], total)

    cdef void add_column_sums(self, Block block, double* totals, Index n_sums, Scratch scratch) noexcept nogil:
        cdef Index i, k, n_classes = block.n_classes
        cdef Row row
        for i in range(block.n_rows):
            if n_classes > 1:
                expect_columns(self, block.start + i + 1, totals, n_classes * n_sums, scratch)
            row = self.row(block.start + i, scratch)
            if n_classes == 1 and n_sums == 3:  # constants, for the compiler to unroll the usual case
                add_row_sums(row, block.z[i], totals, 3, 3)
                continue
            for k in range(n_classes):
                add_row_sums(row, block.z[k * block.stride + i], totals + k * n_sums, n_classes * n_sums, n_sums)

    cdef void add_row_squares(self, Block block, const double* factors, Scratch scratch) noexcept nogil:
        cdef Index i, entry
        cdef double total
        cdef Row row
        for i in range(block.n_rows):
            row, total = self.row(block.start + i, scratch), 0
            for entry in range(row.size):
                total += factors[column_at(row, entry)] * row.values[entry] * row.values[entry]
            block.z[i] += total

    cdef void gather(self, Tile tile, Scratch scratch) noexcept nogil:
        if tile.scale == NULL:
            gather_rows(self, tile, scratch, <double*>tile.out)
        else:
            gather_rows(self, tile, scratch, <float*>tile.out)


cdef class Workspace:
    """The buffers of a kernel that runs on one thread."""

    cdef Arena arena
    cdef Scratch scratch

    def __cinit__(self, Matrix matrix, Index n_classes=1):
        self.arena = Arena()
        self.scratch = take_rooms(self.arena, matrix, n_classes, 1).scratch
