# Dense rows times many classes, where a pass is bound by arithmetic and no longer by memory.

include "floats.pyx"

cdef enum:
    TILED_ROWS = 120  # not a power of two, so that the classes' margins do not share cache sets


cdef void stage_rows(Matrix matrix, Block block, Scratch scratch, real* panel, Index stride) noexcept nogil:
    cdef Index i, j
    cdef const double* x
    cdef const float* floats
    for i in range(block.n_rows):
        matrix.expect(min(block.start + i + 2, matrix.n_rows - 1))
        if (floats := matrix.floats_of(block.start + i)) != NULL:
            for j in range(matrix.n_columns):
                panel[i * stride + j] = floats[j]
            continue
        x = matrix.row(block.start + i, scratch).values
        for j in range(matrix.n_columns):
            panel[i * stride + j] = <real>x[j]


cdef inline double flushed(double factor) noexcept nogil:
    """Products that would be subnormal in float32 are very slow on some processors."""
    return factor if fabs(factor) >= 1e-25 else 0


cdef class Tiled(Matrix):
    """A dense matrix whose two products with `n_classes` columns are matrix products, in float32 if `single`."""

    cdef Matrix inner
    cdef Index stride
    cdef bint single

    def __cinit__(self, Matrix inner, Index n_classes, bint single):
        self.inner, self.single, self.stride = inner, single, round_up(inner.n_columns, 32) + 16
        self.n_rows, self.n_columns, self.n_entries = inner.n_rows, inner.n_columns, inner.n_entries
        self.longest_row, self.least_rows = inner.longest_row, 4 * TILED_ROWS
        self.block_rows = TILED_ROWS * (2 if single and self.stride + 4 * n_classes < 900 else 1)
        self.panel_size = self.block_rows * (self.stride + n_classes)

    cdef Row row(self, Index i, Scratch scratch) noexcept nogil:
        return self.inner.row(i, scratch)

    cdef void stage(self, Block block, Scratch scratch) noexcept nogil:
        if self.single:
            stage_rows(self.inner, block, scratch, <float*>scratch.panel, self.stride)
        else:
            stage_rows(self.inner, block, scratch, scratch.panel, self.stride)

    cdef void multiply(
        self, Scratch scratch, Grid grid, const double* right, Grid right_grid, Index n_rows, Index depth,
        Index n_classes, double* out,
    ) noexcept nogil:
        if self.single:
            add_product(<float*>scratch.panel, grid, right, right_grid, n_rows, depth, n_classes, 1, out, n_classes)
        else:
            add_product(scratch.panel, grid, right, right_grid, n_rows, depth, n_classes, 1, out, n_classes)

    cdef void add_margins(self, Block block, const double* coef, Scratch scratch) noexcept nogil:
        cdef double* by_row = scratch.panel + self.block_rows * self.stride
        cdef Index i, k, n_classes = block.n_classes
        clear(by_row, block.n_rows * n_classes)
        self.multiply(
            scratch, Grid(self.stride, 1), coef, Grid(n_classes, 1), block.n_rows, self.n_columns, n_classes, by_row
        )
        for k in range(n_classes):
            for i in range(block.n_rows):
                block.z[k * block.stride + i] += by_row[i * n_classes + k]

    cdef void add_transposed(self, Block block, double* total, Scratch scratch) noexcept nogil:
        cdef Index i, k
        cdef double* z
        if self.single:
            for k in range(block.n_classes):
                z = block.z + k * block.stride
                for i in range(block.n_rows):
                    z[i] = flushed(z[i])
        self.multiply(
            scratch, Grid(1, self.stride), block.z, Grid(1, block.stride), self.n_columns, block.n_rows,
            block.n_classes, total,
        )


cdef class Narrow(Tiled):
    """The same in float32, for classes that would fill a vector badly: its vectors run along the columns."""

    def __cinit__(self, Matrix inner, Index n_classes, bint single):
        self.class_major, self.block_rows, self.stride = True, TILED_ROWS, round_up(self.n_columns, 4 * VF) + 16
        self.panel_size = ((TILED_ROWS + n_classes) * self.stride + TILED_ROWS * n_classes) // 2 + 8

    cdef inline Lines lines(self, Block block, Index multiple) noexcept nogil:
        return Lines(block.n_rows, round_up(self.n_columns, multiple), self.stride, 0, 1)

    cdef void stage(self, Block block, Scratch scratch) noexcept nogil:
        cdef float* panel = <float*>scratch.panel
        cdef Index i
        stage_rows(self.inner, block, scratch, panel, self.stride)
        for i in range(TILED_ROWS + block.n_classes):
            memset(panel + i * self.stride + self.n_columns, 0, (self.stride - 16 - self.n_columns) * sizeof(float))

    cdef void add_margins(self, Block block, const double* coef, Scratch scratch) noexcept nogil:
        cdef float* vectors = <float*>scratch.panel + TILED_ROWS * self.stride
        cdef Index j, k
        for k in range(block.n_classes):
            for j in range(self.n_columns):
                vectors[k * self.stride + j] = <float>coef[k * (self.n_columns + 1) + j]
        floats_product(
            <float*>scratch.panel, self.lines(block, VF), vectors, self.stride, Scalars(block.z, 1, block.stride), NULL,
            block.n_classes,
        )

    cdef void add_transposed(self, Block block, double* total, Scratch scratch) noexcept nogil:
        cdef float* vectors = <float*>scratch.panel + TILED_ROWS * self.stride
        cdef float* factors = vectors + block.n_classes * self.stride
        cdef Index i, j, k
        for k in range(block.n_classes):
            for i in range(block.n_rows):
                factors[k * block.n_rows + i] = <float>flushed(block.z[k * block.stride + i])
        floats_product(
            <float*>scratch.panel, self.lines(block, 4 * VF), vectors, self.stride, Scalars(NULL, 0, 0), factors,
            block.n_classes,
        )
        for k in range(block.n_classes):
            for j in range(self.n_columns):
                total[k * (self.n_columns + 1) + j] += vectors[k * self.stride + j]


def in_single_precision(Matrix inner, Index n_classes):
    """The dense matrix whose two products with `n_classes` columns are the quickest in float32."""
    is_narrow = 3 * round_up(n_classes, VF) >= 4 * n_classes and inner.n_columns >= 128
    return (Narrow if is_narrow else Tiled)(inner, n_classes, True)
