# Copies of a sparse X in compressed rows: its transpose, and some of its columns.

cdef class Transposition(RowPass):
    """Each part counts its entries in each column, and then writes them from its own places on."""

    cdef Index[:, ::1] places
    cdef double[::1] values
    cdef int[::1] rows
    cdef bint is_writing

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index i, entry, at, n_rows = self.matrix.n_rows
        cdef Index* places = &self.places[part, 0]
        cdef Row row
        for i in range(share(n_rows, part, self.n_parts), share(n_rows, part + 1, self.n_parts)):
            self.matrix.expect_columns(i + 2, <double*>places, 1, self.rooms[thread].scratch)
            row = self.matrix.row(i, self.rooms[thread].scratch)
            for entry in range(row.size):
                at = places[column_at(row, entry)]
                places[column_at(row, entry)] = at + 1
                if self.is_writing:
                    self.values[at], self.rows[at] = row.values[entry], <int>i


def transposed_with_ones(Matrix matrix):
    """The values, indices and starts of [X, 1].T."""
    cdef Transposition job = Transposition()
    cdef Index j, part, total = 0, n_parts = count_parts(matrix.n_rows, 16.0 * matrix.n_entries, 4 * matrix.n_columns)
    cdef Index[::1] starts = np.empty(matrix.n_columns + 2, np.intp)
    job.over(matrix, 1, 0)
    job.places = np.zeros((n_parts, matrix.n_columns + 1), np.intp)
    job.start(n_parts)
    for j in range(matrix.n_columns + 1):
        starts[j] = total
        for part in range(n_parts):
            job.places[part, j], total = total, total + job.places[part, j]
    starts[matrix.n_columns + 1] = total + matrix.n_rows
    values, rows = np.empty(total + matrix.n_rows), np.empty(total + matrix.n_rows, np.intc)
    values[total:], rows[total:] = 1, np.arange(matrix.n_rows)
    job.values, job.rows, job.is_writing = values, rows, True
    job.start(n_parts)
    return values, rows, starts.base


cdef class ColumnSubset(RowPass):
    """One pass counts each row's entries, and a second writes them."""

    cdef const int[::1] places  # of each column, or -1
    cdef Index[::1] starts
    cdef double[::1] values
    cdef int[::1] columns
    cdef bint is_writing

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index i, entry, at, n_rows = self.matrix.n_rows
        cdef const int* places = &self.places[0]
        cdef Row row
        for i in range(share(n_rows, part, self.n_parts), share(n_rows, part + 1, self.n_parts)):
            row, at, entry = self.matrix.row(i, self.rooms[thread].scratch), 0, 0
            if self.is_writing:
                at = self.starts[i]
                while at < self.starts[i + 1]:  # without a branch: an unwanted entry is overwritten
                    self.columns[at], self.values[at] = places[row.columns[entry]], row.values[entry]
                    at, entry = at + (self.columns[at] >= 0), entry + 1
            else:
                for entry in range(row.size):
                    at += places[row.columns[entry]] >= 0
                self.starts[i + 1] = at


def column_subset(Matrix matrix, chosen):
    """The values, indices and starts of X[:, chosen], for distinct columns."""
    cdef ColumnSubset job = ColumnSubset()
    cdef Index n_parts = count_parts(matrix.n_rows, 4.0 * matrix.n_entries)
    places, starts = np.full(matrix.n_columns, -1, np.intc), np.zeros(matrix.n_rows + 1, np.intp)
    places[chosen] = np.arange(len(chosen))
    job.over(matrix, 1, 0)
    job.places, job.starts = places, starts
    job.start(n_parts)
    values, columns = np.empty(np.cumsum(starts, out=starts)[matrix.n_rows]), np.empty(starts[matrix.n_rows], np.intc)
    job.values, job.columns, job.is_writing = values, columns, True
    job.start(n_parts)
    return values, columns, starts
