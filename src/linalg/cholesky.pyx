"""Cholesky factors, U.T @ U, which can gain and lose coordinates. The diagonal of U is stored as its reciprocal."""

cimport cython
from libc.math cimport sqrt

import numpy as np

from ..base.buffers cimport doubles_of
from ..base.pool cimport count_parts, share
from ..base.simd cimport TINY, clear, copy, round_up
from .blas cimport Lines, Scalars, blas

cdef double DAMPING = 1e-13  # relative to the diagonal: just above a Gram matrix's rounding error

cdef enum:
    FACTOR_BAND = 48  # rows that are updated by one product
    FACTOR_SLICE = 96  # columns in a part of that product
    SOLVE_BAND = 8


cdef void substitute(
    const double* upper, Grid grid, Index size, double* rows, Index stride, Index n_columns,
) noexcept nogil:
    """rows = inverse(L) @ rows, for L[i, j] = upper[i * grid.down + j * grid.across] with a reciprocal diagonal."""
    cdef Index i, j, half = round_up(size // 2, 8)
    if size > 12:
        substitute(upper, grid, half, rows, stride, n_columns)
        blas.add_product(
            upper + half * grid.down, grid, rows, Grid(stride, 1), size - half, half, n_columns, -1,
            rows + half * stride, stride,
        )
        upper += half * (grid.down + grid.across)
        substitute(upper, grid, size - half, rows + half * stride, stride, n_columns)
        return
    for i in range(size):
        for j in range(i):
            blas.add_scaled(rows + i * stride, -upper[i * grid.down + j * grid.across], rows + j * stride, n_columns)
        for j in range(n_columns):
            rows[i * stride + j] *= upper[i * (grid.down + grid.across)]


@cython.final
cdef class Cholesky(Job):
    """The factor of a symmetric matrix's submatrix, plus a diagonal, plus as little damping as lets it exist.

    A coordinate with an infinite diagonal is held still.
    """

    def __init__(self, Index capacity=0):
        self.reserve(capacity)

    cdef int reserve(self, Index capacity) except -1 nogil:
        cdef Index i
        self.capacity, self.stride = capacity, round_up(capacity, 16) + 8
        self.arena.rewind()
        self.upper = self.arena.doubles(
            (capacity + 1) * self.stride + capacity * FACTOR_BAND * (capacity > FACTOR_BAND)
        )
        self.diagonal, self.band = self.upper + capacity * self.stride, self.upper + (capacity + 1) * self.stride
        self.members = self.arena.indices(capacity)
        for i in range(capacity):
            self.members[i] = i
        return self.hire(capacity // FACTOR_SLICE + 1)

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
            blas.add_product(
                self.band, Grid(1, FACTOR_BAND), self.upper + first, Grid(stride, 1), self.height, top, count, -1, rows,
                stride,
            )

    cdef bint set_pivot(self, Index at, double pivot) noexcept nogil:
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
                copy(self.band + i * FACTOR_BAND, self.upper + i * stride + self.top, self.height)
            self.launch((self.size - self.top + FACTOR_SLICE - 1) // FACTOR_SLICE)
            for i in range(self.top, bottom):
                row = self.upper + i * stride
                if not self.set_pivot(i, row[i]):
                    return False
                for j in range(i + 1, bottom):
                    row[j] *= row[i]
                for j in range(i + 1, bottom):
                    blas.add_scaled(self.upper + j * (stride + 1), -row[j], row + j, bottom - j)
            self.is_substituting = True
            self.launch((self.size - bottom + FACTOR_SLICE - 1) // FACTOR_SLICE)
            self.top = bottom
            if bottom < self.size:
                self.heed()
        return True

    cdef double diagonal_of(self, Index member, const double* extra) noexcept nogil:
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

    cdef void use_band(
        self, Index top, Index bottom, double* x, double* scalars, bint is_forward,
    ) noexcept nogil:
        """The products with U's rows in a band, to the right of it."""
        cdef Index ahead = (1 if is_forward else -1) * SOLVE_BAND * self.stride
        if bottom < self.size:
            blas.line_product(
                self.upper + top * self.stride + bottom, Lines(bottom - top, self.size - bottom, self.stride, ahead, 1),
                x + bottom, 0, Scalars(scalars, 1, 0), 1, is_forward,
            )

    cdef void forward(self, double* x) noexcept nogil:
        """Divide by U.T."""
        cdef double factors[SOLVE_BAND]
        cdef Index i, j, top = 0, bottom
        cdef const double* row
        while top < self.size:
            bottom = min(top + SOLVE_BAND, self.size)
            for i in range(top, bottom):
                row = self.upper + i * self.stride
                x[i] *= row[i]
                factors[i - top] = -x[i]
                for j in range(i + 1, bottom):
                    x[j] += factors[i - top] * row[j]
            self.use_band(top, bottom, x, factors, True)
            top = bottom

    cdef void solve_vector(self, double* x) noexcept nogil:
        cdef double sums[SOLVE_BAND]
        cdef Index i, j, top, bottom = self.size
        cdef const double* row
        self.forward(x)
        while bottom > 0:
            top = (bottom - 1) // SOLVE_BAND * SOLVE_BAND
            clear(sums, SOLVE_BAND)
            self.use_band(top, bottom, x, sums, False)
            for i in range(bottom - 1, top - 1, -1):
                row = self.upper + i * self.stride
                for j in range(i + 1, bottom):
                    sums[i - top] += row[j] * x[j]
                x[i] = (x[i] - sums[i - top]) * row[i]
            bottom = top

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
        return self.set_pivot(at, self.diagonal[at] * (1 + self.damping) - blas.dot(room, room, at))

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
    def of(matrix, extra):
        """The factor of `matrix` + diag(`extra`)."""
        cdef Cholesky self = Cholesky(len(matrix))
        cdef const double* values = doubles_of(matrix)
        cdef const double* added = doubles_of(extra)
        with nogil:
            if not self.factor(values, self.capacity, added, self.capacity):
                raise OverflowError
        return self

    def solve(self, right):
        """The inverse times a matrix."""
        cdef Substitution job = Substitution()
        out = np.array(right, np.float64, order="C")
        job.factor, job.rows, job.width = self, doubles_of(out), out.shape[1]
        job.start(count_parts(job.width // 24, out.size * self.size / 8))
        return out


cdef class Substitution(Job):
    cdef Cholesky factor
    cdef double* rows
    cdef Index width

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index size = self.factor.size, stride = self.factor.stride, width = self.width, last = size - 1
        cdef Index first = share(width, part, self.n_parts), count = share(width, part + 1, self.n_parts) - first
        substitute(self.factor.upper, Grid(1, stride), size, self.rows + first, width, count)
        # U, read from its far corner, is lower triangular.
        substitute(
            self.factor.upper + last * (stride + 1), Grid(-stride, -1), size, self.rows + last * width + first, -width,
            count,
        )
