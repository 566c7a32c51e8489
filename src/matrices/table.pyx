# Tables: numeric columns beside categorical ones, which stay vectors of codes.

cdef class Coded(ByRows):
    """The arrays of a `Table`. A negative code sets no level."""

    cdef const double[::1, :] numbers
    cdef const int[::1, :] codes
    cdef Arena arena
    cdef Index* sources  # for each frame column: its place in `numbers` or `codes`
    cdef Index* starts  # and in the matrix
    cdef int* is_numeric

    def __cinit__(self, numbers, codes, level_counts):
        cdef const Index* counts = indices_of(level_counts)
        cdef Index column, n_numeric = 0, width = len(level_counts)
        # NumPy flags an empty array as contiguous whatever its strides, which a memoryview would refuse.
        self.numbers = numbers if numbers.size else np.zeros((2, 2), order="F")
        self.codes = codes if codes.size else np.zeros((2, 2), np.intc, order="F")
        self.arena = arena = Arena()
        self.sources, self.starts, self.is_numeric = arena.indices(width), arena.indices(width), arena.ints(width)
        for column in range(width):
            self.is_numeric[column], self.starts[column] = counts[column] < 0, self.n_columns
            self.sources[column] = n_numeric if counts[column] < 0 else column - n_numeric
            self.n_columns += abs(counts[column])
            n_numeric += counts[column] < 0
        self.n_rows, self.longest_row = len(numbers), width
        self.n_entries, self.is_sparse, self.block_rows = self.n_rows * width, True, BLOCK_ROWS

    cdef Row row(self, Index i, Scratch scratch) noexcept nogil:
        cdef Index column, size = 0
        cdef int code
        for column in range(self.longest_row):
            if self.is_numeric[column]:
                code, scratch.values[size] = 0, self.numbers[i, self.sources[column]]
            else:
                code, scratch.values[size] = self.codes[i, self.sources[column]], 1
            scratch.columns[size] = <int>self.starts[column] + code
            size += code >= 0
        return Row(scratch.values, scratch.columns, size)

    cdef void expect(self, Index i) noexcept nogil:
        cdef Index column
        for column in range(self.longest_row):
            if self.is_numeric[column]:
                prefetch(&self.numbers[i, self.sources[column]])
            else:
                prefetch(&self.codes[i, self.sources[column]])

    cdef void add_margins(self, Block block, const double* coef, Scratch scratch) noexcept nogil:
        cdef Index column, i
        cdef const double* levels
        cdef const int* codes
        if block.n_classes > 1:
            ByRows.add_margins(self, block, coef, scratch)
            return
        for column in range(self.longest_row):
            levels = coef + self.starts[column]
            if self.is_numeric[column]:
                add_scaled(block.z, levels[0], &self.numbers[block.start, self.sources[column]], block.n_rows)
                continue
            codes = &self.codes[block.start, self.sources[column]]
            for i in range(block.n_rows):
                if codes[i] >= 0:
                    block.z[i] += levels[codes[i]]

    cdef void add_transposed(self, Block block, double* total, Scratch scratch) noexcept nogil:
        cdef Index column, i
        cdef double* levels
        cdef const int* codes
        if block.n_classes > 1:
            ByRows.add_transposed(self, block, total, scratch)
            return
        for column in range(self.longest_row):
            levels = total + self.starts[column]
            if self.is_numeric[column]:
                levels[0] += dot(&self.numbers[block.start, self.sources[column]], block.z, block.n_rows)
                continue
            codes = &self.codes[block.start, self.sources[column]]
            for i in range(block.n_rows):
                if codes[i] >= 0:
                    levels[codes[i]] += block.z[i]


cdef class Filled(ByRows):
    """A dense matrix whose NaNs read as their column's fill, and then an indicator for each of `indicated`."""

    cdef Matrix inner
    cdef const Index[::1] indicated
    cdef const double[::1] fills

    def __cinit__(self, Matrix inner, indicated, fills):
        self.inner, self.indicated, self.fills = inner, indicated, fills
        self.n_rows, self.block_rows = inner.n_rows, min(inner.block_rows, BLOCK_ROWS // 4)
        self.n_columns = self.longest_row = inner.n_columns + len(indicated)
        self.n_entries = self.n_rows * self.n_columns

    cdef Row row(self, Index i, Scratch scratch) noexcept nogil:
        cdef Row row = self.inner.row(i, scratch)
        cdef const double* fills = &self.fills[0]
        cdef Index j
        cdef double value, fill
        for j in range(self.indicated.shape[0]):
            value = row.values[self.indicated[j]]
            scratch.values[row.size + j] = value != value
        for j in range(row.size):
            value, fill = row.values[j], fills[j]
            scratch.values[j] = value if value == value else fill
        return Row(scratch.values, NULL, self.n_columns)

    cdef void expect(self, Index i) noexcept nogil:
        self.inner.expect(i)

    cdef void expect_later(self, Index i) noexcept nogil:
        self.inner.expect_later(i)
