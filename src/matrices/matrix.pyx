# What every kernel needs of X. A new storage format supplies `row`, and may override the two products for speed.

cdef struct Row:
    const double* values
    const int* columns  # NULL when the row holds every column in order
    Index size

cdef struct Scratch:
    double* values  # room for the longest row
    int* columns
    double* classes  # room for one value a class, in whole vectors
    double* panel  # what more the matrix has asked for

cdef struct Block:
    Index start  # first row
    Index n_rows
    Index n_classes
    double* z  # class-major
    Index stride

cdef enum:
    BLOCK_ROWS = 256
    BLOCK_MARGINS = 16384
    CACHED_COLUMNS = 65536  # more coefficients than this do not stay in the nearer caches
    MARGIN_WORK = 16  # the loss of one margin, in multiplications
    ROWS_AHEAD = 12  # how early a kernel that reads row by row asks for one


cdef inline Index column_at(Row row, Index entry) noexcept nogil:
    return entry if row.columns == NULL else row.columns[entry]


cdef inline double row_dot(Row row, const double* coef) noexcept nogil:
    cdef double even = 0, odd = 0
    cdef Index entry = 0
    if row.columns == NULL:
        return dot(row.values, coef, row.size)
    while entry + 1 < row.size:
        even += row.values[entry] * coef[row.columns[entry]]
        odd += row.values[entry + 1] * coef[row.columns[entry + 1]]
        entry += 2
    if entry < row.size:
        even += row.values[entry] * coef[row.columns[entry]]
    return even + odd


cdef inline void row_add(Row row, double factor, double* total) noexcept nogil:
    cdef Index entry
    if row.columns == NULL:
        add_scaled(total, factor, row.values, row.size)
    else:
        for entry in range(row.size):
            total[row.columns[entry]] += factor * row.values[entry]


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


cdef inline void row_dots(Row row, const double* coef, Index stride, Index n_classes, double* out) noexcept nogil:
    """out[k] = sum_j x[j] * coef[j, k], for `out` padded to whole vectors."""
    cdef Index k = 0, entry, count
    cdef vd total
    while k < n_classes:
        total, count = splat(0), lanes_left(k, n_classes)
        for entry in range(row.size):
            total += splat(row.values[entry]) * load_first(coef + column_at(row, entry) * stride + k, count)
        store(out + k, total)
        k += VD


cdef class Matrix:
    """A read-only matrix. Coefficients are flat (n_columns + 1) x n_classes arrays in `order`, intercepts last."""

    cdef readonly Index n_rows, n_columns, n_entries
    cdef readonly bint is_sparse
    cdef readonly Index least_rows  # fewer than this are not worth a part of their own
    cdef Index longest_row, block_rows, panel_size
    cdef bint class_major

    @property
    def order(self):
        return "F" if self.class_major else "C"

    cdef Index intercept_at(self, Index k, Index n_classes) noexcept nogil:
        return k * (self.n_columns + 1) + self.n_columns if self.class_major else self.n_columns * n_classes + k

    cdef Row row(self, Index i, Scratch scratch) noexcept nogil:
        """Row i, valid until `scratch` is used again. No column appears twice."""
        return Row(NULL, NULL, 0)

    cdef void expect(self, Index i) noexcept nogil:
        """Start fetching row i, for kernels that jump between rows."""

    cdef void expect_later(self, Index i) noexcept nogil:
        """Start fetching whatever `expect(i)` will have to read."""

    cdef inline void expect_columns(self, Index i, const double* coef, Index width, Scratch scratch) noexcept nogil:
        """`expect_coefficients` for row i, if they are too many to be in cache. It uses `scratch`."""
        if self.is_sparse and self.n_columns * width > CACHED_COLUMNS and i < self.n_rows:
            expect_coefficients(self.row(i, scratch), coef, width)

    cdef void stage(self, Block block, Scratch scratch) noexcept nogil:
        """Get ready for the two products with this block."""

    cdef void add_margins(self, Block block, const double* coef, Scratch scratch) noexcept nogil:
        """z += X[block] @ coef"""
        cdef Index i, k
        for i in range(block.n_rows):
            if block.n_classes == 1:
                block.z[i] += row_dot(self.row(block.start + i, scratch), coef)
            else:
                self.expect(min(block.start + i + ROWS_AHEAD, self.n_rows - 1))
                self.expect_columns(block.start + i + 1, coef, block.n_classes, scratch)
                row_dots(self.row(block.start + i, scratch), coef, block.n_classes, block.n_classes, scratch.classes)
                for k in range(block.n_classes):
                    block.z[k * block.stride + i] += scratch.classes[k]

    cdef void add_transposed(self, Block block, double* total, Scratch scratch) noexcept nogil:
        """total += X[block].T @ z"""
        cdef Index i, k, entry, n_classes = block.n_classes
        cdef Row row
        for i in range(block.n_rows):
            if n_classes > 1:
                self.expect_columns(block.start + i + 1, total, n_classes, scratch)
            row = self.row(block.start + i, scratch)
            if n_classes == 1:
                row_add(row, block.z[i], total)
                continue
            for k in range(n_classes):
                scratch.classes[k] = block.z[k * block.stride + i]
            for entry in range(row.size):
                add_scaled(total + column_at(row, entry) * n_classes, row.values[entry], scratch.classes, n_classes)


cdef struct Room:  # one thread's buffers
    Block block
    Scratch scratch


cdef Room take_room(Arena arena, Matrix matrix, Index n_classes) except *:
    cdef Index most_rows = matrix.block_rows if matrix.panel_size else max(1, BLOCK_MARGINS // n_classes)
    cdef Index stride = round_up(min(matrix.block_rows, most_rows), VD)
    cdef Index margins = stride * (n_classes + 1), classes = round_up(n_classes, 8)
    cdef double* memory = arena.doubles(margins + classes + matrix.panel_size + 2 * matrix.longest_row + 2 * CACHE_LINE)
    cdef double* values = memory + margins + classes + matrix.panel_size
    clear(memory, margins + classes)  # padding lanes take part in the arithmetic, so they must hold numbers
    return Room(
        Block(0, 0, n_classes, memory, stride),
        Scratch(values, <int*>(values + matrix.longest_row), memory + margins, memory + margins + classes),
    )


cdef class Workspace:
    """The buffers of a kernel that runs on one thread."""

    cdef Arena arena
    cdef Scratch scratch

    def __cinit__(self, Matrix matrix, Index n_classes=1):
        self.arena = Arena()
        self.scratch = take_room(self.arena, matrix, n_classes).scratch


cdef class RowPass(Summation):
    """A sum over the blocks of a matrix's rows."""

    cdef Matrix matrix
    cdef Room* rooms

    cdef void visit(self, Block block, Index thread, double* total) noexcept nogil:
        pass

    cdef int over(self, Matrix matrix, Index n_classes, Index size, double work=0) except -1:
        """Prepare a result of this size. `work` is by default that of a product with the matrix."""
        cdef Index thread
        work = work or (matrix.n_entries * (4.0 if matrix.is_sparse else 1) + MARGIN_WORK * matrix.n_rows) * n_classes
        self.prepare(size, count_parts(matrix.n_rows // max(matrix.least_rows, 1), work, size))
        self.matrix, self.rooms = matrix, <Room*>self.arena.take(self.n_threads * sizeof(Room))
        for thread in range(self.n_threads):
            self.rooms[thread] = take_room(self.arena, matrix, n_classes)
        return 0

    cdef void add(self, Index part, Index thread, double* total) noexcept nogil:
        cdef Block block = self.rooms[thread].block
        cdef Index stop = share(self.matrix.n_rows, part + 1, self.n_terms)
        block.start = share(self.matrix.n_rows, part, self.n_terms)
        while block.start < stop:
            block.n_rows = min(block.stride, self.matrix.block_rows, stop - block.start)
            self.visit(block, thread, total)
            block.start += block.n_rows
