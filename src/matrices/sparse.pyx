# Compressed sparse rows. The sparse dot products themselves are `row_dot` and `row_add`, shared by all formats.

from libc.stdlib cimport qsort

cdef enum:
    STREAM_AHEAD = 256  # entries: short rows in short blocks are too irregular for the hardware prefetcher


cdef inline Index integer_at(const void* values, bint wide, Index i) noexcept nogil:
    return (<const int64_t*>values)[i] if wide else (<const int32_t*>values)[i]


cdef void compressed_product(
    Csr matrix, const real* values, const integer* indices, Block block, double* coef, bint transposed,
) noexcept nogil:
    """z += X[block] @ coef, or coef += X[block].T @ z."""
    cdef Index i, entry = matrix.row_start(block.start), stop
    cdef double even, odd
    for i in range(block.n_rows):
        stop = matrix.row_start(block.start + i + 1)
        if transposed:
            even = block.z[i]
            while entry < stop:
                coef[indices[entry]] += even * values[entry]
                entry += 1
            continue
        prefetch(values + entry + STREAM_AHEAD)
        prefetch(values + entry + STREAM_AHEAD + CACHE_LINE // sizeof(real))
        prefetch(indices + entry + STREAM_AHEAD)
        even = odd = 0
        while entry + 1 < stop:
            even += values[entry] * coef[indices[entry]]
            odd += values[entry + 1] * coef[indices[entry + 1]]
            entry += 2
        if entry < stop:
            even += values[entry] * coef[indices[entry]]
        block.z[i] += even + odd
        entry = stop


cdef class Csr(ByRows):
    """Checked CSR arrays without duplicates: float32 or float64 values, int32 or int64 indices in any order."""

    cdef tuple arrays
    cdef const char* values
    cdef const char* indices
    cdef const void* starts
    cdef bint single, wide, has_wide_starts

    def __init__(self, cnp.ndarray data, cnp.ndarray indices, cnp.ndarray indptr, Index n_columns, Index longest_row):
        self.arrays, self.values = (data, indices, indptr), cnp.PyArray_BYTES(data)
        self.indices, self.starts = cnp.PyArray_BYTES(indices), cnp.PyArray_DATA(indptr)
        self.single, self.wide = cnp.PyArray_ITEMSIZE(data) == 4, cnp.PyArray_ITEMSIZE(indices) == 8
        self.has_wide_starts, self.longest_row = cnp.PyArray_ITEMSIZE(indptr) == 8, longest_row
        self.n_rows, self.n_columns = len(indptr) - 1, n_columns
        self.n_entries = self.row_start(self.n_rows)

    def __cinit__(self):
        self.is_sparse, self.block_rows = True, BLOCK_ROWS // 2

    cdef inline Index row_start(self, Index i) noexcept nogil:
        return integer_at(self.starts, self.has_wide_starts, i)

    cdef Index row_size(self, Index i) noexcept nogil:
        return self.row_start(i + 1) - self.row_start(i)

    cdef Row row(self, Index i, Scratch scratch) noexcept nogil:
        cdef Index entry, start = self.row_start(i)
        cdef Row row = Row(scratch.values, scratch.columns, self.row_start(i + 1) - start)
        if self.single:
            copy_strided(<const float*>self.values + start, 1, row.size, False, scratch.values)
        else:
            row.values = <const double*>self.values + start
        if self.wide:
            for entry in range(row.size):
                scratch.columns[entry] = <int>(<const int64_t*>self.indices)[start + entry]
        else:
            row.columns = <const int*>self.indices + start
        return row

    cdef Row run(self, Index first, Index* count, Scratch scratch) noexcept nogil:
        cdef Row row = self.row(first, scratch)
        count[0] = 1 if self.single or self.wide else count[0]
        row.size = self.row_start(first + count[0]) - self.row_start(first)
        return row

    cdef void product(self, Block block, double* coef, bint transposed) noexcept nogil:
        if self.single and self.wide:
            compressed_product(self, <float*>self.values, <int64_t*>self.indices, block, coef, transposed)
        elif self.single:
            compressed_product(self, <float*>self.values, <int32_t*>self.indices, block, coef, transposed)
        elif self.wide:
            compressed_product(self, <double*>self.values, <int64_t*>self.indices, block, coef, transposed)
        else:
            compressed_product(self, <double*>self.values, <int32_t*>self.indices, block, coef, transposed)

    cdef void add_margins(self, Block block, const double* coef, Scratch scratch) noexcept nogil:
        if block.n_classes == 1:
            self.product(block, <double*>coef, False)
        else:
            ByRows.add_margins(self, block, coef, scratch)

    cdef void add_transposed(self, Block block, double* total, Scratch scratch) noexcept nogil:
        if block.n_classes == 1:
            self.product(block, total, True)
        else:
            ByRows.add_transposed(self, block, total, scratch)

    cdef void expect(self, Index i) noexcept nogil:
        cdef Index start = self.row_start(i), size = min(self.row_start(i + 1) - start, 64)
        prefetch_range(self.values + (start << (3 - self.single)), size << (3 - self.single))
        prefetch_range(self.indices + (start << (2 + self.wide)), size << (2 + self.wide))

    cdef void expect_later(self, Index i) noexcept nogil:
        prefetch(<const char*>self.starts + (i << (2 + self.has_wide_starts)))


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

    cdef void visit(self, Matrix matrix, Block block, Index thread, double* unused) noexcept nogil:
        cdef Scratch scratch = self.rooms[thread].scratch
        cdef int* nearest = &self.nearest[thread, 0]
        cdef Index i, entry
        cdef Row row
        cdef bint rising
        for i in range(block.start, block.start + block.n_rows):
            matrix.expect(min(i + ROWS_AHEAD, matrix.n_rows - 1))
            row, rising = matrix.row(i, scratch), True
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
