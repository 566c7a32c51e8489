# Coefficients are a flat array with a row for each column of X, a last for the intercepts, and a value for each margin.

from .simd cimport Index

cdef struct Member:
    int row
    int margin

cdef struct Members:  # some coefficients. A vector on them has a value for each, in their order
    const Member* listed  # NULL for all
    Index count


cdef inline Index index_of(Member member, Index n_margins) noexcept nogil:
    return member.row * n_margins + member.margin


cdef inline Member member_at(Members members, Index place, Member last, Index n_margins) noexcept nogil:
    """For a walk through the places in turn, given the `last` one's."""
    if members.listed != NULL:
        return members.listed[place]
    if place == 0:
        return Member(0, 0)
    return Member(last.row + 1, 0) if last.margin + 1 == n_margins else Member(last.row, last.margin + 1)
