# Online learning works on the columns that a batch touches. Each has a row in three arrays, with the intercept's last:
# its coefficients, its record (these sums, then two numbers for each class), and its terms of the penalty.

cdef enum:
    SUM = 0
    SQUARES = 1
    NONZERO = 2
    N_SUMS = 3

cdef enum:
    RIDGE = 0
    LASSO = 1
    BOUNDS = 2  # the lower one of each class, and then the upper ones

cdef enum:
    LOOKUPS_AHEAD = 24  # how early a loop over scattered places asks for one


cdef inline void add_to_sums(double* sums, double x, double weight) noexcept nogil:
    sums[SUM] += weight * x
    sums[SQUARES] += weight * x * x
    sums[NONZERO] += weight if x != 0 else 0


cdef inline Index first_slot(Index column, Index n_slots, bint is_direct) noexcept nogil:
    return column if is_direct else <Index>(<uint64_t>column * 0x9e3779b97f4a7c15ULL >> 32) & (n_slots - 1)


def copy_rows(cnp.ndarray large, cnp.ndarray places, cnp.ndarray small, bint is_taking):
    """small[:n] = large[places], or the reverse, in float64. `large` may have any strides; the others are contiguous.

    Memory views would cost a call on one row more than its work.
    """
    cdef const Index* at = indices_of(places)
    cdef Index i, k, size = cnp.PyArray_DIM(places, 0), width = cnp.PyArray_DIM(small, 1)
    cdef Index down = cnp.PyArray_STRIDE(large, 0) // 8, across = cnp.PyArray_STRIDE(large, 1) // 8
    cdef double* far = <double*>cnp.PyArray_DATA(large)
    cdef double* near = doubles_of(small)
    cdef const double* ahead
    with nogil:
        for i in range(size):
            ahead = far + at[min(i + LOOKUPS_AHEAD, size - 1)] * down
            prefetch_near(ahead)
            prefetch_near(ahead + (width - 1) * across)
            for k in range(width):
                if is_taking:
                    near[i * width + k] = far[at[i] * down + k * across]
                else:
                    far[at[i] * down + k * across] = near[i * width + k]


cdef class Touched(ByRows):
    """A matrix without the columns that store no entry, at a cost that does not depend on how many those are."""

    cdef Matrix inner
    cdef Arena arena
    cdef int* indices
    cdef Index* starts
    cdef readonly object columns  # the inner one of each, in order of appearance
    cdef readonly object sums  # of each, and of the column of ones
    cdef readonly bint is_finite  # whether they all are

    def __cinit__(self, Matrix inner, const double[::1] weights):
        cdef Workspace space = Workspace(inner)
        cdef Index j
        self.inner, self.arena, self.is_sparse = inner, Arena(), inner.is_sparse
        self.n_rows, self.n_columns, self.n_entries = inner.n_rows, inner.n_columns, inner.n_entries
        self.longest_row, self.block_rows = inner.longest_row, min(inner.block_rows, BLOCK_ROWS // 4)
        self.columns = self.renumber(space.scratch) if inner.is_sparse else np.arange(inner.n_columns)
        self.sums = np.zeros((self.n_columns + 1, N_SUMS))
        cdef double* sums = doubles_of(self.sums)
        cdef const double* row_weights = optional(weights)
        with nogil:
            self.add_rows(row_weights, sums, space.scratch)
        self.is_finite = True
        for j in range(self.n_columns + 1):
            self.is_finite &= sums[N_SUMS * j + SQUARES] < INFINITY

    cdef object renumber(self, Scratch scratch):
        """Number the columns through a table with linear probing, which is direct if it has room for them all."""
        cdef Index i, entry, column, slot, size = 0, count = 0, n_slots = 2
        while n_slots < min(self.n_columns, 2 * self.n_entries):
            n_slots *= 2
        cdef bint is_new, is_direct = n_slots >= self.n_columns
        cdef int* numbers = self.arena.ints(n_slots)
        memset(numbers, -1, n_slots * sizeof(int))
        found = np.empty(min(self.n_columns, self.n_entries) + 1, np.intp)
        cdef Index* columns = indices_of(found)
        cdef Row row
        self.indices, self.starts = self.arena.ints(self.n_entries), self.arena.indices(self.n_rows + 1)
        cdef int* indices = self.indices
        with nogil:
            for i in range(self.n_rows):
                row, self.starts[i] = self.inner.row(i, scratch), size
                for entry in range(row.size):
                    indices[size + entry] = row.columns[entry]
                size += row.size
            self.starts[self.n_rows] = size
            for entry in range(size):
                prefetch_near(numbers + first_slot(indices[min(entry + LOOKUPS_AHEAD, size - 1)], n_slots, is_direct))
                column = indices[entry]
                slot = first_slot(column, n_slots, is_direct)
                while not is_direct and numbers[slot] >= 0 and columns[numbers[slot]] != column:
                    slot = (slot + 1) & (n_slots - 1)
                # No branch, as a new column cannot be foreseen.
                is_new, columns[count] = numbers[slot] < 0, column
                indices[entry] = numbers[slot] = numbers[slot] + is_new * (<int>count + 1)
                count += is_new
        self.n_columns = count
        return found[:count]

    cdef void add_rows(self, const double* weights, double* sums, Scratch scratch) noexcept nogil:
        cdef Index i, entry
        cdef double weight
        cdef Row row
        for i in range(self.n_rows):
            row, weight = self.row(i, scratch), 1 if weights == NULL else weights[i]
            for entry in range(row.size):
                add_to_sums(sums + N_SUMS * column_at(row, entry), row.values[entry], weight)
            add_to_sums(sums + N_SUMS * self.n_columns, 1, weight)

    cdef Row row(self, Index i, Scratch scratch) noexcept nogil:
        cdef Row row = self.inner.row(i, scratch)
        if self.is_sparse:
            row.columns = self.indices + self.starts[i]
        return row

    cdef void expect(self, Index i) noexcept nogil:
        self.inner.expect(i)
        if self.is_sparse:
            prefetch(self.indices + self.starts[i])

    cdef void expect_later(self, Index i) noexcept nogil:
        self.inner.expect_later(i)
        if self.is_sparse:
            prefetch(self.starts + i)
