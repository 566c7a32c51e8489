# A matrix less a constant in some columns, without a copy.

cdef class Shifted(ByRows):
    """X - shift. Subtracting before multiplying keeps the digits of a column such as a timestamp."""

    cdef Matrix inner
    cdef const double[::1] shift
    cdef const int[::1] shifted_columns, slots

    def __cinit__(self, Matrix inner, shift):
        moved = np.flatnonzero(shift)
        slots = np.full(len(shift), -1, np.intc)
        slots[moved] = np.arange(len(moved))
        self.inner, self.shift, self.shifted_columns, self.slots = inner, shift, moved.astype(np.intc), slots
        self.n_rows, self.n_columns, self.n_entries = inner.n_rows, inner.n_columns, inner.n_entries
        self.is_sparse, self.block_rows = inner.is_sparse, min(inner.block_rows, BLOCK_ROWS // 4)
        self.longest_row = inner.longest_row + (len(moved) if inner.is_sparse else 0)
        self.n_entries += self.n_rows * (self.longest_row - inner.longest_row)

    cdef Row row(self, Index i, Scratch scratch) noexcept nogil:
        cdef Index entry, column, n_stored = 0, size = self.longest_row - self.inner.longest_row
        cdef Row row = self.inner.row(i, scratch)
        cdef const double* shift = &self.shift[0]
        if row.columns == NULL:
            for column in range(row.size):
                scratch.values[column] = row.values[column] - shift[column]
            return Row(scratch.values, NULL, row.size)
        for entry in range(row.size):
            n_stored += shift[row.columns[entry]] != 0
            scratch.values[entry] = row.values[entry] - shift[row.columns[entry]]
        if n_stored == size:  # as is usual for a column that is far from zero
            return Row(scratch.values, row.columns, row.size)
        # The shifted columns come first, so the inner row is read from further along the same buffers.
        row = self.inner.row(i, Scratch(scratch.values + size, scratch.columns + size, NULL, NULL))
        for entry in range(size):
            scratch.columns[entry] = self.shifted_columns[entry]
            scratch.values[entry] = -shift[self.shifted_columns[entry]]
        for entry in range(row.size):
            column = row.columns[entry]
            if self.slots[column] >= 0:
                scratch.values[self.slots[column]] += row.values[entry]
            else:
                scratch.columns[size], scratch.values[size] = <int>column, row.values[entry]
                size += 1
        return Row(scratch.values, scratch.columns, size)

    cdef Index row_size(self, Index i) noexcept nogil:
        return self.inner.row_size(i) + self.longest_row - self.inner.longest_row

    cdef void expect(self, Index i) noexcept nogil:
        self.inner.expect(i)

    cdef void expect_later(self, Index i) noexcept nogil:
        self.inner.expect_later(i)
