# The value of a given rank.

from .simd cimport Index, copy, uniform


cdef inline Index move_ahead(double* values, Index count, double pivot, bint with_equals) noexcept nogil:
    """Put first those above the pivot, and count them. Lomuto's way needs no branch on the values."""
    cdef Index at, n_ahead = 0
    cdef double value
    for at in range(count):
        value = values[at]
        values[at], values[n_ahead] = values[n_ahead], value
        n_ahead += not value < pivot if with_equals else value > pivot
    return n_ahead


cdef inline double nth_largest(double* values, Index count, Index rank) noexcept nogil:
    """By quickselect, which reorders them. The largest has rank 1."""
    cdef Index n_ahead
    cdef double pivot
    while True:
        pivot = values[<Index>(uniform(count) * count)]
        if rank <= (n_ahead := move_ahead(values, count, pivot, False)):
            count = n_ahead
            continue
        n_ahead += move_ahead(values + n_ahead, count - n_ahead, pivot, True)
        if rank <= n_ahead or n_ahead == count:
            return pivot
        values, count, rank = values + n_ahead, count - n_ahead, rank - n_ahead


cdef inline double nth_of_many(const double* values, Index count, Index rank, double* room) noexcept nogil:
    """The same, among a copy of those that pass a bound from a sample, as few of them will."""
    cdef Index at, n_kept = 0, n_sampled = count // 16, place = rank // 12 + 8
    cdef double least
    if 4 * place < n_sampled:
        for at in range(n_sampled):
            room[at] = values[16 * at]
        least = nth_largest(room, n_sampled, place)
        for at in range(count):
            if values[at] >= least:
                room[n_kept], n_kept = values[at], n_kept + 1
    if n_kept < rank:
        copy(room, values, n_kept := count)
    return nth_largest(room, n_kept, rank)
