from libc.math cimport INFINITY

from ..base.buffers cimport Arena
from ..base.members cimport Member, Members
from ..base.simd cimport Index

cdef struct Tolerance:  # the rounding error of a gradient
    const double* each  # NULL if only the intercepts' is known
    double of_intercepts
    bint is_lenient  # whether to overlook the free coefficients altogether

cdef struct Face:  # the region around a point in which the term is smooth, by vectors on some members
    double* lower  # equal to `upper` for a coefficient that cannot move in it
    double* upper
    double* slope
    double* bend  # if it is curved, its Hessian on each block is diag(bend) - radial @ radial.T
    double* radial


cdef class Penalty:
    cdef Arena arena
    cdef tuple arrays
    cdef Index n_columns, n_margins, size, n_groups
    cdef const double* ridge  # by row, as are the next two
    cdef const double* scales  # of the term
    cdef const Index* groups  # NULL if each coefficient is a block of its own
    cdef const double* lower  # by coefficient, or NULL
    cdef const double* upper
    cdef Index* order  # the rows, group by group
    cdef double* sums  # room for three values a group
    cdef bint fit_intercept, has_free_intercept, is_smooth
    cdef Index n_free_columns

    cdef int reset(self) except -1 nogil
    cdef int select(self, Penalty source, const Index* columns, Index count) except -1 nogil
    cdef double value(self, const double* x) noexcept nogil
    cdef void confine(self, double* x) noexcept nogil

    cdef double growth(self, Members members, const double* start, const double* end) noexcept nogil
    cdef double centre(self, const double* x, double* step, double* room) noexcept nogil
    cdef void proximal(self, Members blocks, double* aim, const double* curvature) noexcept nogil
    cdef void face(self, Members blocks, const double* x, Face face) noexcept nogil
    cdef void violations(self, const double* x, const double* gradient, double share, double* out) noexcept nogil
    cdef double gap(
        self, const double* x, const double* gradient, Tolerance tolerance, double loss, double divergence
    ) noexcept nogil

    cdef inline bint is_free(self, Index row) noexcept nogil:
        """Whether nothing but a bound restrains it."""
        if row == self.n_columns and not self.fit_intercept:
            return False
        return self.ridge[row] == 0 and (self.scales == NULL or self.scales[row] == 0)

    cdef inline double error(self, Tolerance tolerance, Index row, Index at) noexcept nogil:
        if row == self.n_columns and not self.fit_intercept or tolerance.is_lenient and self.is_free(row):
            return INFINITY
        if tolerance.each != NULL:
            return tolerance.each[at]
        return tolerance.of_intercepts if row == self.n_columns else 0

    cdef inline Index block_size(self, const Member* members, Index n_left) noexcept nogil:
        """Of the block that begins a list."""
        cdef Index size = 1
        while self.groups != NULL and size < n_left and self.groups[members[size].row] == self.groups[members[0].row]:
            size += 1
        return size
