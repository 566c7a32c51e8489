cimport cython

from ..base.pool cimport Job
from ..base.simd cimport Index
from .blas cimport Grid

cdef void substitute(
    const double* upper, Grid grid, Index size, double* rows, Index stride, Index n_columns
) noexcept nogil


@cython.final
cdef class Cholesky(Job):
    cdef double* upper
    cdef double* diagonal
    cdef double* band
    cdef Index* members  # for each place in the factor, its coordinate of the matrix, or -1 if it has left
    cdef const double* matrix
    cdef double damping
    cdef Index size, capacity, stride, matrix_stride, top, height
    cdef bint is_substituting

    cdef int reserve(self, Index capacity) except -1 nogil
    cdef bint set_pivot(self, Index at, double pivot) noexcept nogil
    cdef int attempt(self) except -1 nogil
    cdef double diagonal_of(self, Index member, const double* extra) noexcept nogil
    cdef int factor(self, const double* matrix, Index stride, const double* extra, Index size) except -1 nogil
    cdef void use_band(self, Index top, Index bottom, double* x, double* scalars, bint is_forward) noexcept nogil
    cdef void forward(self, double* x) noexcept nogil
    cdef void solve_vector(self, double* x) noexcept nogil
    cdef bint admit(self, Index member, const double* extra, double* room) noexcept nogil
    cdef void release(self, Index at) noexcept nogil
