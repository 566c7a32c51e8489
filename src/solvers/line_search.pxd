cimport cython

from ..base.simd cimport Index

cdef struct Knot:
    double length
    double rise
    double slope


@cython.final
cdef class LineSearch:
    cdef double length, value, slope, flatness, noise
    cdef Knot low, high
    cdef Index n_trials, n_high, n_low
    cdef bint is_over, may_expand

    cdef void begin(self, double value, double slope, bint may_expand, double flatness) noexcept nogil
    cdef bint test(self, double value, double slope) noexcept nogil
    cdef bint is_steep(self, Knot knot) noexcept nogil
