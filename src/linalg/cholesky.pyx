# Cholesky factors, U.T @ U, which can gain and lose coordinates. The diagonal of U is stored as its reciprocal.

cdef double DAMPING = 1e-13  # relative to the diagonal: just above a Gram matrix's rounding error
cdef double TINY = 1e-250  # stands in for a diagonal of zero

cdef enum:
    FACTOR_BAND = 48  # rows that are updated by one product
    FACTOR_SLICE = 96  # columns in a part of that product
    SOLVE_BAND = 8
    FEW_VECTORS = 10  # up to here, right-hand sides go one beside another, and beyond it across a vector's lanes


cdef void substitute(
    const double* upper, Grid grid, Index size, double* rows, Index stride, Index n_columns,
) noexcept nogil:
    """rows = inverse(L) @ rows, for L[i, j] = upper[i * grid.down + j * grid.across] with a reciprocal diagonal."""
    cdef Index i, j, half = round_up(size // 2, TILE_ROWS)
    if size > 12:
        substitute(upper, grid, half, rows, stride, n_columns)
        add_product(
            upper + half * grid.down, grid, rows, Grid(stride, 1), size - half, half, n_columns, -1,
            rows + half * stride, stride,
        )
        upper += half * (grid.down + grid.across)
        substitute(upper, grid, size - half, rows + half * stride, stride, n_columns)
        return
    for i in range(size):
        for j in range(i):
            add_scaled(rows + i * stride, -upper[i * grid.down + j * grid.across], rows + j * stride, n_columns)
        for j in range(n_columns):
            rows[i * stride + j] *= upper[i * (grid.down + grid.across)]


cdef class Cholesky(Job):
    """The factor of a symmetric matrix's submatrix, plus a diagonal, plus as little damping as lets it exist.

    A coordinate with an infinite diagonal is held still.
    """

    cdef Arena arena
    cdef double* upper
    cdef double* diagonal
    cdef double* band
    cdef Index* members  # for each place in the factor, its coordinate of the matrix, or -1 if it has left
    cdef const double* matrix
    cdef readonly Index size
    cdef readonly double damping
    cdef Index capacity, stride, matrix_stride, top, height
    cdef bint is_substituting

    def __cinit__(self, Index capacity):
        self.arena, self.capacity, self.stride = Arena(), capacity, round_up(capacity, 16) + 8
        cdef Index band_room = capacity * FACTOR_BAND * (capacity > FACTOR_BAND)
        self.upper = self.arena.doubles((capacity + 1) * self.stride + band_room)
        self.diagonal, self.band = self.upper + capacity * self.stride, self.upper + (capacity + 1) * self.stride
        self.members = self.arena.indices(capacity)
        self.n_threads = threads_for(capacity // (2 * FACTOR_SLICE))

    cdef void run(self, Index part, Index thread) noexcept nogil:
        """One slice of the current band of rows: bring it up to date, or else divide it by the band's own block."""
        cdef Index top = self.top, first = top + part * FACTOR_SLICE + self.height * self.is_substituting, i, j
        cdef Index count = min(<Index>FACTOR_SLICE, self.size - first), stride = self.stride
        cdef double* rows = self.upper + top * stride + first
        cdef const double* source
        if self.is_substituting:
            substitute(self.upper + top * (stride + 1), Grid(1, stride), self.height, rows, stride, count)
            return
        for i in range(self.height):
            source = self.matrix + self.members[top + i] * self.matrix_stride
            for j in range(count):
                rows[i * stride + j] = source[self.members[first + j]]
            if part == 0:
                rows[i * stride + i] = self.diagonal[top + i] * (1 + self.damping)
        if top:
            add_product(
                self.band, Grid(1, FACTOR_BAND), self.upper + first, Grid(stride, 1), self.height, top, count, -1, rows,
                stride,
            )

    cdef inline bint set_pivot(self, Index at, double pivot) noexcept nogil:
        self.upper[at * (self.stride + 1)] = 1 / sqrt(pivot)
        return pivot >= 0.25 * self.damping * self.diagonal[at]

    cdef int attempt(self) except -1 nogil:
        cdef Index i, j, stride = self.stride, bottom
        cdef double* row
        self.top = 0
        while self.top < self.size:
            self.height, self.is_substituting = min(<Index>FACTOR_BAND, self.size - self.top), False
            bottom = self.top + self.height
            for i in range(self.top):
                memcpy(self.band + i * FACTOR_BAND, self.upper + i * stride + self.top, self.height * sizeof(double))
            self.launch((self.size - self.top + FACTOR_SLICE - 1) // FACTOR_SLICE)
            for i in range(self.top, bottom):
                row = self.upper + i * stride
                if not self.set_pivot(i, row[i]):
                    return False
                for j in range(i + 1, bottom):
                    row[j] *= row[i]
                for j in range(i + 1, bottom):
                    add_scaled(self.upper + j * (stride + 1), -row[j], row + j, bottom - j)
            self.is_substituting = True
            self.launch((self.size - bottom + FACTOR_SLICE - 1) // FACTOR_SLICE)
            self.top = bottom
        return True

    cdef inline double diagonal_of(self, Index member, const double* extra) noexcept nogil:
        return max(self.matrix[member * (self.matrix_stride + 1)] + extra[member], TINY)

    cdef int factor(self, const double* matrix, Index stride, const double* extra, Index size) except -1 nogil:
        """Factor the submatrix of the first `size` members. Returns False if it is not finite."""
        cdef Index i
        self.matrix, self.matrix_stride, self.size, self.damping = matrix, stride, size, DAMPING
        for i in range(size):
            self.diagonal[i] = self.diagonal_of(self.members[i], extra)
        while not self.attempt():
            self.damping *= 100
            if self.damping > 100:
                return False
        return True

    cdef inline Index band_height(self, Index count) noexcept nogil:
        return max(self.size, 1) if count == 1 and self.size <= SOLVE_BAND * FEW_VECTORS else SOLVE_BAND

    cdef inline void use_band(
        self, Index top, Index bottom, double* vectors, double* scalars, Index count, bint is_forward,
    ) noexcept nogil:
        """The products with U's rows in a band, to the right of it."""
        cdef Index ahead = (1 if is_forward else -1) * SOLVE_BAND * self.stride
        if bottom < self.size:
            line_product(
                self.upper + top * self.stride + bottom, Lines(bottom - top, self.size - bottom, self.stride, ahead, 1),
                vectors + bottom, self.size, Scalars(scalars, 1, SOLVE_BAND), count, is_forward,
            )

    cdef void forward(self, double* vectors, Index count=1) noexcept nogil:
        """Divide some contiguous vectors by U.T. There are `FEW_VECTORS` at most."""
        cdef double factors[SOLVE_BAND * FEW_VECTORS]
        cdef Index i, k, band, top, bottom, height = self.band_height(count)
        cdef const double* row
        cdef double* x
        for band in range((self.size + height - 1) // height):
            top, bottom = band * height, min((band + 1) * height, self.size)
            for i in range(top, bottom):
                row = self.upper + i * self.stride
                for k in range(count):
                    x = vectors + k * self.size
                    x[i] *= row[i]
                    factors[k * height + i - top] = -x[i]
                    add_scaled(x + i + 1, -x[i], row + i + 1, bottom - i - 1)
            self.use_band(top, bottom, vectors, factors, count, True)

    cdef void solve_vector(self, double* vectors, Index count=1) noexcept nogil:
        cdef double sums[SOLVE_BAND * FEW_VECTORS]
        cdef Index i, k, band, top, bottom, height = self.band_height(count)
        cdef const double* row
        cdef double* x
        self.forward(vectors, count)
        for band in range((self.size + height - 1) // height - 1, -1, -1):
            top, bottom = band * height, min((band + 1) * height, self.size)
            clear(sums, count * height)
            self.use_band(top, bottom, vectors, sums, count, False)
            for i in range(bottom - 1, top - 1, -1):
                row = self.upper + i * self.stride
                for k in range(count):
                    x = vectors + k * self.size
                    x[i] = (x[i] - sums[k * height + i - top] - dot(row + i + 1, x + i + 1, bottom - i - 1)) * row[i]

    cdef bint admit(self, Index member, const double* extra, double* room) noexcept nogil:
        """Add a coordinate, if there is a place for it and the factor stays sound."""
        cdef Index i, at = self.size
        if at == self.capacity:
            return False
        for i in range(at):
            room[i] = self.matrix[member * self.matrix_stride + self.members[i]] if self.members[i] >= 0 else 0
        self.forward(room)
        for i in range(at):
            self.upper[i * self.stride + at] = room[i]
        self.members[at], self.diagonal[at], self.size = member, self.diagonal_of(member, extra), at + 1
        return self.set_pivot(at, self.diagonal[at] * (1 + self.damping) - dot(room, room, at))

    cdef void release(self, Index at) noexcept nogil:
        """Hold a place still from now on: Givens rotations fold its row into the later ones."""
        cdef double* lost = self.upper + at * self.stride
        cdef double* row
        cdef double ratio, cosine, sine, kept
        cdef Index i, j
        for i in range(at + 1, self.size):
            row = self.upper + i * self.stride
            if (ratio := lost[i] * row[i]) != 0:
                cosine = 1 / sqrt(1 + ratio * ratio)
                sine = ratio * cosine
                row[i] *= cosine
                for j in range(i + 1, self.size):
                    kept = row[j]
                    row[j], lost[j] = cosine * kept + sine * lost[j], cosine * lost[j] - sine * kept
        clear(lost + at, self.size - at)
        self.members[at] = -1

    @staticmethod
    def of(const double[:, ::1] matrix, const double[::1] extra, const Index[::1] members=None):
        """The factor of `matrix` + diag(`extra`), among `members` if they are given."""
        cdef Index i, size = matrix.shape[0] if members is None else members.shape[0]
        cdef Cholesky self = Cholesky(size)
        cdef bint is_finite = True
        if size:
            with nogil:
                for i in range(size):
                    self.members[i] = i if members is None else members[i]
                is_finite = self.factor(&matrix[0, 0], matrix.shape[1], &extra[0], size)
        if not is_finite:
            raise OverflowError
        return self

    @property
    def pivots(self):
        """The squares of U's diagonal."""
        cdef double[::1] out = np.empty(self.size)
        cdef Index i
        for i in range(self.size):
            out[i] = 1 / self.upper[i * (self.stride + 1)] ** 2
        return out.base

    def lower_columns(self, const Index[::1] places):
        """Some columns of U.T, in Fortran order."""
        cdef double[:, ::1] out = np.zeros((places.shape[0], self.size))
        cdef Index i, at
        for i in range(places.shape[0]):
            at = places[i]
            memcpy(&out[i, at], self.upper + at * (self.stride + 1), (self.size - at) * sizeof(double))
            out[i, at] = 1 / out[i, at]
        return out.base.T

    def solve(self, right, bint half=False):
        """The inverse times a vector or a matrix. With `half`, only the inverse of U.T."""
        cdef Substitution job = Substitution()
        job.n_columns = right.size // max(self.size, 1)
        out = np.array(right, np.float64, order="F" if job.n_columns <= FEW_VECTORS else "C")
        job.factor, job.rows, job.half = self, <double*>cnp.PyArray_DATA(out), half
        if out.size:
            n_strips = job.n_columns // (4 if job.n_columns <= FEW_VECTORS else 3 * VD)
            job.start(count_parts(n_strips, out.size * self.size / 8))
        return np.ascontiguousarray(out)


cdef class Substitution(Job):
    cdef Cholesky factor
    cdef double* rows
    cdef Index n_columns
    cdef bint half

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index size = self.factor.size, stride = self.factor.stride, width = self.n_columns, last = size - 1
        cdef Index first = share(width, part, self.n_parts), count = share(width, part + 1, self.n_parts) - first
        if width <= FEW_VECTORS and self.half:
            self.factor.forward(self.rows + first * size, count)
        elif width <= FEW_VECTORS:
            self.factor.solve_vector(self.rows + first * size, count)
        else:
            substitute(self.factor.upper, Grid(1, stride), size, self.rows + first, width, count)
            if not self.half:  # U, read from its far corner, is lower triangular
                substitute(
                    self.factor.upper + last * (stride + 1), Grid(-stride, -1), size, self.rows + last * width + first,
                    -width, count,
                )


cdef class EachSubstitution(Job):
    cdef void** factors
    cdef double[:, ::1] rows

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index k, count = self.rows.shape[0]
        for k in range(share(count, part, self.n_parts), share(count, part + 1, self.n_parts)):
            (<Cholesky>self.factors[k]).solve_vector(&self.rows[k, 0])


def solve_each(list factors, right):
    """Each column of `right` times the inverse of its own factor."""
    cdef EachSubstitution job = EachSubstitution()
    cdef Arena arena = Arena()
    cdef Index k
    job.factors, job.rows = <void**>arena.take(len(factors) * sizeof(void*)), np.array(right.T, order="C")
    for k in range(len(factors)):
        job.factors[k] = <void*><Cholesky?>factors[k]
    job.start(count_parts(len(factors), 2.0 * right.size * len(right)))
    return np.ascontiguousarray(job.rows.base.T)
