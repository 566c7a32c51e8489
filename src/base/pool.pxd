from .buffers cimport Arena
from .simd cimport Index

cdef enum:
    PART_WORK = 1 << 16  # multiplications that are worth a part of their own
    MOST_PARTS = 64


cdef inline Index share(Index total, Index part, Index n_parts) noexcept nogil:
    """Where a part of `total` items begins."""
    return total // n_parts * part + min(part, total % n_parts)


cdef inline Index parts_within(double most) noexcept nogil:
    """The largest power of two, or else one."""
    cdef Index n_parts = 1
    while 2 * n_parts <= min(most, <double>MOST_PARTS):
        n_parts *= 2
    return n_parts


cdef Index count_parts(Index n_items, double work, Index result_size=*) noexcept nogil
cdef int heed_signals() except -1 nogil


cdef class Job:
    cdef Arena arena
    cdef Index n_parts, n_threads, n_asked, n_granted

    cdef void run(self, Index part, Index thread) noexcept nogil
    cdef int heed(self) except -1 nogil
    cdef int hire(self, Index n_parts) except -1 nogil
    cdef int launch(self, Index n_parts) except -1 nogil
    cdef int start(self, Index n_parts) except -1


cdef class Summation(Job):
    cdef double* total
    cdef double* partials
    cdef Index size, spacing, n_terms
    cdef bint is_gathering

    cdef void add(self, Index part, Index thread, double* total) noexcept nogil
    cdef int prepare(self, Index size, Index n_terms) except -1 nogil
    cdef int sum_into(self, double* total) except -1 nogil
    cdef object result(self)
