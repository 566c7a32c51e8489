"""The interface of a matrix in memory, and a pass over its rows. The formats themselves are vector kernels."""

from ..base.pool cimport count_parts, share
from ..base.simd cimport CACHE_LINE, PADDING, clear, round_up, vector_sum

cdef enum:
    BLOCK_MARGINS = 16384


cdef class Matrix:
    """A read-only matrix. Coefficients are flat (n_columns + 1) x n_classes arrays in `order`, intercepts last."""

    @property
    def order(self):
        return "F" if self.class_major else "C"

    cdef Row row(self, Index i, Scratch scratch) noexcept nogil:
        """Row i, valid until `scratch` is used again. No column appears twice."""
        return Row(NULL, NULL, 0)

    cdef Row run(self, Index first, Index* count, Scratch scratch) noexcept nogil:
        """Up to `count` rows end to end, for loops that would guess the end of each wrongly. Sets how many they are."""
        count[0] = 1
        return self.row(first, scratch)

    cdef Index row_size(self, Index i) noexcept nogil:
        """At least its number of entries, and over all rows at most `n_entries`."""
        return self.longest_row

    cdef void expect(self, Index i) noexcept nogil:
        """Start fetching row i, for kernels that jump between rows."""

    cdef void expect_later(self, Index i) noexcept nogil:
        """Start fetching whatever `expect(i)` will have to read."""

    cdef void stage(self, Block block, Scratch scratch) noexcept nogil:
        """Get ready for the two products with this block."""

    cdef void add_margins(self, Block block, const double* coef, Scratch scratch) noexcept nogil:
        """z += X[block] @ coef"""

    cdef void add_transposed(self, Block block, double* total, Scratch scratch) noexcept nogil:
        """total += X[block].T @ z"""

    cdef void add_column_sums(self, Block block, double* totals, Index n_sums, Scratch scratch) noexcept nogil:
        """totals[j, k] += the first `n_sums` of Σ z[k] * (x, x², [x != 0]), as an array in `order`."""

    cdef void add_row_squares(self, Block block, const double* factors, Scratch scratch) noexcept nogil:
        """z += X[block]² @ factors"""

    cdef void gather(self, Tile tile, Scratch scratch) noexcept nogil:
        pass

    cdef int copy_from(self, Matrix source, Choice rows, Choice columns) except -1 nogil:
        """Only for a format that holds a copy: become source[rows][:, columns]."""
        raise NotImplementedError

    def of(self, Matrix source):
        """The same for all of it. Returns this matrix."""
        with nogil:
            self.copy_from(source, Choice(NULL, 0, source.n_rows), Choice(NULL, 0, source.n_columns))
        return self


cdef class Shape(Matrix):
    """Has no entries, and serves to ask what work on such a matrix would cost."""

    def __init__(self, Index n_rows, Index n_columns, Index n_entries, bint is_sparse):
        self.n_rows, self.n_columns, self.n_entries, self.is_sparse = n_rows, n_columns, n_entries, is_sparse


cdef Room* take_rooms(Arena arena, Matrix matrix, Index n_classes, Index count) except NULL nogil:
    """Each block has room for one more class."""
    cdef Index most_rows = matrix.block_rows if matrix.panel_size else max(1, BLOCK_MARGINS // n_classes)
    cdef Index at, stride = round_up(max(min(matrix.block_rows, most_rows, matrix.n_rows), 1), 8)
    cdef Index margins = stride * (n_classes + 1), classes = round_up(n_classes, 8)
    cdef Index size = round_up(margins + classes + matrix.panel_size + 2 * matrix.longest_row + CACHE_LINE, PADDING)
    cdef Room* rooms = <Room*>arena.take(count, sizeof(Room))
    cdef double* memory = arena.doubles(count * size)
    cdef double* values
    for at in range(count):
        clear(memory, margins + classes)  # padding lanes take part in the arithmetic, so they must hold numbers
        values = memory + margins + classes + matrix.panel_size
        rooms[at].block = Block(0, 0, n_classes, memory, stride)
        rooms[at].scratch = Scratch(
            values, <int*>(values + matrix.longest_row), memory + margins, memory + margins + classes
        )
        memory += size
    return rooms


cdef void start_margins(Matrix matrix, Block block, const double* coef, const double* offset) noexcept nogil:
    """The intercepts, plus any offset, which is class-major."""
    cdef Index i, k
    cdef double intercept
    cdef double* z
    for k in range(block.n_classes):
        z, intercept = block.z + k * block.stride, coef[matrix.intercept_at(k, block.n_classes)]
        for i in range(block.stride):
            z[i] = intercept
        if offset != NULL:
            add_scaled(z, 1, offset + k * matrix.n_rows + block.start, block.n_rows)


cdef void compute_margins(
    Matrix matrix, Block block, const double* coef, const double* offset, Scratch scratch
) noexcept nogil:
    start_margins(matrix, block, coef, offset)
    matrix.stage(block, scratch)
    matrix.add_margins(block, coef, scratch)


cdef void add_gradient(Matrix matrix, Block block, double* total, Scratch scratch) noexcept nogil:
    """total += [X, 1][block].T @ z, for a block that is staged."""
    cdef Index k
    for k in range(block.n_classes):
        total[matrix.intercept_at(k, block.n_classes)] += vector_sum(block.z + k * block.stride, block.n_rows)
    matrix.add_transposed(block, total, scratch)


cdef class RowPass(Summation):
    """A sum over the blocks of a matrix's rows."""

    cdef void visit(self, Matrix matrix, Block block, Index thread, double* total) noexcept nogil:
        pass

    cdef int over(self, Matrix matrix, Index n_classes, Index size, double work=0) except -1 nogil:
        """Prepare a result of this size. `work` is by default that of a product with the matrix."""
        work = work or (matrix.n_entries * (4.0 if matrix.is_sparse else 1) + MARGIN_WORK * matrix.n_rows) * n_classes
        self.prepare(size, count_parts(matrix.n_rows // max(matrix.least_rows, 1), work, size))
        self.source, self.rooms = <void*>matrix, take_rooms(self.arena, matrix, n_classes, self.n_threads)
        return 0

    cdef void add(self, Index part, Index thread, double* total) noexcept nogil:
        cdef Block block = self.rooms[thread].block
        cdef Index stop = share((<Matrix>self.source).n_rows, part + 1, self.n_terms)
        block.start = share((<Matrix>self.source).n_rows, part, self.n_terms)
        while block.start < stop:
            block.n_rows = min(block.stride, (<Matrix>self.source).block_rows, stop - block.start)
            self.visit(<Matrix>self.source, block, thread, total)
            block.start += block.n_rows
