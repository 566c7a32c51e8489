# Compressed sparse rows. The sparse dot products themselves are `row_dot` and `row_add`, shared by all formats.

from libc.stdlib cimport qsort

ctypedef fused integer:
    int32_t
    int64_t

cdef enum:
    STREAM_AHEAD = 256  # entries: short rows in short blocks are too irregular for the hardware prefetcher


cdef void compressed_product(
    const real* values, const integer* indices, const integer* starts, Block block, double* coef, bint transposed,
) noexcept nogil:
    """z += X[block] @ coef, or coef += X[block].T @ z."""
    cdef Index i, entry, start, stop
    cdef double total
    for i in range(block.n_rows):
        start, stop = starts[block.start + i], starts[block.start + i + 1]
        if transposed:
            total = block.z[i]
            for entry in range(start, stop):
                coef[indices[entry]] += total * values[entry]
            continue
        prefetch_range(values + start + STREAM_AHEAD, min(stop - start, 64) * sizeof(real))
        prefetch_range(indices + start + STREAM_AHEAD, min(stop - start, 64) * sizeof(integer))
        total = 0
        for entry in range(start, stop):
            total += values[entry] * coef[indices[entry]]
        block.z[i] += total


cdef class Csr(Matrix):
    """Checked CSR arrays without duplicates: float32 or float64 values, int32 or int64 indices in any order."""

    cdef const float[::1] floats
    cdef const double[::1] doubles
    cdef const int32_t[::1] narrow_indices, narrow_starts
    cdef const int64_t[::1] wide_indices, wide_starts
    cdef bint single, wide

    def __cinit__(self, data, indices, indptr, Index n_columns, Index longest_row):
        self.single, self.wide = data.itemsize == sizeof(float), indices.itemsize == sizeof(int64_t)
        if self.single:
            self.floats = data
        else:
            self.doubles = data
        if self.wide:
            self.wide_indices, self.wide_starts = indices, indptr
        else:
            self.narrow_indices, self.narrow_starts = indices, indptr
        self.n_rows, self.n_columns, self.longest_row = len(indptr) - 1, n_columns, longest_row
        self.n_entries, self.is_sparse, self.block_rows = self.row_start(self.n_rows), True, BLOCK_ROWS // 4

    cdef inline Index row_start(self, Index i) noexcept nogil:
        return self.wide_starts[i] if self.wide else self.narrow_starts[i]

    cdef Row row(self, Index i, Scratch scratch) noexcept nogil:
        cdef Index entry, start = self.row_start(i)
        cdef Row row = Row(scratch.values, scratch.columns, self.row_start(i + 1) - start)
        if row.size == 0:
            return row
        if self.single:
            copy_strided(&self.floats[start], 1, row.size, False, scratch.values)
        else:
            row.values = &self.doubles[start]
        if self.wide:
            for entry in range(row.size):
                scratch.columns[entry] = <int>self.wide_indices[start + entry]
        else:
            row.columns = <const int*>&self.narrow_indices[start]
        return row

    cdef void product(self, Block block, double* coef, bint transposed) noexcept nogil:
        if self.n_entries == 0:
            return
        if self.single and self.wide:
            compressed_product(&self.floats[0], &self.wide_indices[0], &self.wide_starts[0], block, coef, transposed)
        elif self.single:
            compressed_product(
                &self.floats[0], &self.narrow_indices[0], &self.narrow_starts[0], block, coef, transposed
            )
        elif self.wide:
            compressed_product(&self.doubles[0], &self.wide_indices[0], &self.wide_starts[0], block, coef, transposed)
        else:
            compressed_product(
                &self.doubles[0], &self.narrow_indices[0], &self.narrow_starts[0], block, coef, transposed
            )

    cdef void add_margins(self, Block block, const double* coef, Scratch scratch) noexcept nogil:
        if block.n_classes == 1:
            self.product(block, <double*>coef, False)
        else:
            Matrix.add_margins(self, block, coef, scratch)

    cdef void add_transposed(self, Block block, double* total, Scratch scratch) noexcept nogil:
        if block.n_classes == 1:
            self.product(block, total, True)
        else:
            Matrix.add_transposed(self, block, total, scratch)

    cdef void expect(self, Index i) noexcept nogil:
        cdef Index start = self.row_start(i), size = min(self.row_start(i + 1) - start, 64)
        if size == 0:
            return
        if self.single:
            prefetch_range(&self.floats[start], size * sizeof(float))
        else:
            prefetch_range(&self.doubles[start], size * sizeof(double))
        if self.wide:
            prefetch_range(&self.wide_indices[start], size * sizeof(int64_t))
        else:
            prefetch_range(&self.narrow_indices[start], size * sizeof(int32_t))

    cdef void expect_later(self, Index i) noexcept nogil:
        if self.wide:
            prefetch(&self.wide_starts[i])
        else:
            prefetch(&self.narrow_starts[i])


def inspect_compressed(const integer[::1] indices, const integer[::1] indptr, Index limit):
    """Check that indptr rises from 0 within the indices, and that they lie in [0, limit).

    Returns (first bad line or -1, longest line, whether every line's indices strictly rise).
    """
    cdef Index i, entry, n_lines = indptr.shape[0] - 1, bad = -1, longest = 0, falls = 0
    cdef integer least = 0, most = 0
    with nogil:
        for i in range(n_lines):
            if indptr[0] != 0 or indptr[i + 1] < indptr[i] or indptr[i + 1] > indices.shape[0]:
                bad = i
                break
            longest = max(longest, <Index>(indptr[i + 1] - indptr[i]))
            # Falls between lines are expected; the flat loop below counts them too.
            if 0 < indptr[i] < indptr[i + 1]:
                falls -= indices[indptr[i]] <= indices[indptr[i] - 1]
        if bad < 0 and longest:
            least = most = indices[0]
            for entry in range(1, <Index>indptr[n_lines]):
                least, most = min(least, indices[entry]), max(most, indices[entry])
                falls += indices[entry] <= indices[entry - 1]
            if least < 0 or most >= limit:
                entry = bad = 0
                while 0 <= indices[entry] < limit:
                    entry += 1
                while indptr[bad + 1] <= entry:
                    bad += 1
    return bad, longest, falls == 0


def has_duplicates(const integer[::1] indices, const integer[::1] indptr, Index limit):
    """Whether any line of a checked structure holds an index twice."""
    cdef unsigned char[::1] seen = np.zeros(limit, np.uint8)
    cdef Index i, entry
    cdef unsigned char found = 0
    with nogil:
        for i in range(indptr.shape[0] - 1):
            for entry in range(<Index>indptr[i], <Index>indptr[i + 1]):
                found |= seen[indices[entry]]
                seen[indices[entry]] = 1
            for entry in range(<Index>indptr[i], <Index>indptr[i + 1]):
                seen[indices[entry]] = 0
    return found != 0


cdef int compare_columns(const void* a, const void* b) noexcept nogil:
    return (<const int*>a)[0] - (<const int*>b)[0]


cdef class Neighbours(RowPass):
    cdef int[:, ::1] nearest  # a row for each thread

    cdef void visit(self, Block block, Index thread, double* unused) noexcept nogil:
        cdef Scratch scratch = self.rooms[thread].scratch
        cdef int* nearest = &self.nearest[thread, 0]
        cdef Index i, entry
        cdef Row row
        cdef bint rising
        for i in range(block.start, block.start + block.n_rows):
            self.matrix.expect(min(i + ROWS_AHEAD, self.matrix.n_rows - 1))
            row, rising = self.matrix.row(i, scratch), True
            for entry in range(1, row.size):
                rising &= row.columns[entry - 1] < row.columns[entry]
            if not rising:
                for entry in range(row.size):
                    scratch.columns[entry] = row.columns[entry]
                qsort(scratch.columns, row.size, sizeof(int), compare_columns)
                row.columns = scratch.columns
            for entry in range(1, row.size):
                if row.columns[entry] < nearest[row.columns[entry - 1]]:
                    nearest[row.columns[entry - 1]] = row.columns[entry]


def next_neighbours(Matrix matrix):
    """For each column, the nearest later one that shares a row with it, or n_columns."""
    cdef Neighbours job = Neighbours()
    job.over(matrix, 1, 0)
    job.nearest = np.full((job.n_threads, matrix.n_columns), matrix.n_columns, np.intc)
    job.result()
    return job.nearest.base.min(axis=0)
