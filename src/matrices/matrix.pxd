from ..base.buffers cimport Arena
from ..base.pool cimport Summation
from ..base.simd cimport Index, add_scaled, dot
from ..losses.loss cimport Block, Choice

cdef enum:
    BLOCK_ROWS = 256
    MARGIN_WORK = 16  # the loss of one margin, in multiplications
    ROWS_AHEAD = 12  # how early a kernel that reads row by row asks for one
    LOOKAHEAD = 6  # and one that jumps between rows

cdef struct Row:
    const double* values
    const int* columns  # NULL when the row holds every column in order
    Index size

cdef struct Scratch:
    double* values  # room for the longest row
    int* columns
    double* classes  # room for one value a class, in whole vectors
    double* panel  # what more the matrix has asked for

cdef struct Room:  # one thread's buffers
    Block block
    Scratch scratch

cdef struct Tile:  # a copy of some rows, with a contiguous line for each of some columns
    Choice rows
    Choice columns
    const int* lines  # of each of X's columns, or -1
    const double* centre  # by line, as is the next. With these, the copy is of (X - centre) * scale in float32
    const double* scale
    void* out
    Index stride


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


cdef class Matrix:
    cdef readonly Index n_rows, n_columns, n_entries
    cdef readonly bint is_sparse
    cdef Index longest_row, block_rows, panel_size
    cdef Index least_rows  # fewer than this are not worth a part of their own
    cdef bint class_major
    cdef const double* centre  # if the two products are of X less this, which their caller must make good
    cdef const double* columns  # if they lie in float64, each padded with zeros
    cdef Index column_stride

    cdef Row row(self, Index i, Scratch scratch) noexcept nogil
    cdef Row run(self, Index first, Index* count, Scratch scratch) noexcept nogil
    cdef Index row_size(self, Index i) noexcept nogil
    cdef void expect(self, Index i) noexcept nogil
    cdef void expect_later(self, Index i) noexcept nogil
    cdef void stage(self, Block block, Scratch scratch) noexcept nogil
    cdef void add_margins(self, Block block, const double* coef, Scratch scratch) noexcept nogil
    cdef void add_transposed(self, Block block, double* total, Scratch scratch) noexcept nogil
    cdef void add_column_sums(self, Block block, double* totals, Index n_sums, Scratch scratch) noexcept nogil
    cdef void add_row_squares(self, Block block, const double* factors, Scratch scratch) noexcept nogil
    cdef void gather(self, Tile tile, Scratch scratch) noexcept nogil
    cdef int copy_from(self, Matrix source, Choice rows, Choice columns) except -1 nogil

    cdef inline Index intercept_at(self, Index k, Index n_classes) noexcept nogil:
        return k * (self.n_columns + 1) + self.n_columns if self.class_major else self.n_columns * n_classes + k


cdef Room* take_rooms(Arena arena, Matrix matrix, Index n_classes, Index count) except NULL nogil
cdef void start_margins(Matrix matrix, Block block, const double* coef, const double* offset) noexcept nogil
cdef void compute_margins(
    Matrix matrix, Block block, const double* coef, const double* offset, Scratch scratch
) noexcept nogil
cdef void add_gradient(Matrix matrix, Block block, double* total, Scratch scratch) noexcept nogil


cdef class RowPass(Summation):
    cdef void* source  # the matrix, which its owner keeps alive
    cdef Room* rooms

    cdef void visit(self, Matrix matrix, Block block, Index thread, double* total) noexcept nogil
    cdef int over(self, Matrix matrix, Index n_classes, Index size, double work=*) except -1 nogil
