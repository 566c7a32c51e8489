"""Symmetric elimination of sparse columns, and the inverse's entries in their pattern (Takahashi's equations).

Column j has its diagonal at starts[j], and then its later members in rising order, with all that fills in. The members
that are not eliminated form a dense square after the last column, in which only the upper triangle counts.
"""

from libc.math cimport log

from ..base.buffers cimport Arena
from ..base.pool cimport heed_signals
from ..base.simd cimport Index, clear


cdef class Pattern:
    cdef const Index[::1] starts
    cdef const int[::1] members
    cdef Index n_sparse, n_dense

    def __init__(self, starts, members, Index n_dense):
        self.starts, self.members, self.n_sparse, self.n_dense = starts, members, len(starts) - 1, n_dense

    cdef inline Index locate(self, Index first, Index stop, Index* places) noexcept nogil:
        """For the entries of a column from `first` on: where each one's member meets the first one's."""
        cdef Index entry, at, column = self.members[first]
        if column >= self.n_sparse:
            at = self.starts[self.n_sparse] + (column - self.n_sparse) * self.n_dense - self.n_sparse
            for entry in range(stop - first):
                places[entry] = at + self.members[first + entry]
            return stop - first
        at = self.starts[column]
        for entry in range(stop - first):
            while self.members[at] != self.members[first + entry]:
                at += 1
            places[entry] = at
        return stop - first

    def eliminate(self, double[::1] values):
        """In place, leaving the multipliers under each pivot. Returns the logarithm of the pivots' product."""
        cdef Arena arena = Arena()
        cdef Index* places = arena.indices(self.n_sparse + self.n_dense)
        cdef Index j, first, entry
        cdef double multiplier, total = 0
        with nogil:
            for j in range(self.n_sparse):
                for first in range(self.starts[j] + 1, self.starts[j + 1]):
                    multiplier = values[first] / values[self.starts[j]]
                    for entry in range(self.locate(first, self.starts[j + 1], places)):
                        values[places[entry]] -= multiplier * values[first + entry]
                    values[first] = multiplier
                total += log(values[self.starts[j]])
                if j % 64 == 63:
                    heed_signals()
        return total

    def invert(self, double[::1] values):
        """In place, once the columns have been eliminated and the dense square inverted."""
        cdef Arena arena = Arena()
        cdef Index* places = arena.indices(self.n_sparse + self.n_dense)
        cdef double* column = arena.doubles(self.n_sparse + self.n_dense)
        cdef Index j, first, entry, start, stop
        cdef double total, diagonal
        with nogil:
            for j in range(self.n_sparse - 1, -1, -1):
                start, stop, diagonal = self.starts[j], self.starts[j + 1], 1 / values[self.starts[j]]
                clear(column, stop - start)
                for first in range(start + 1, stop):
                    self.locate(first, stop, places)
                    total = column[first - start] + values[places[0]] * values[first]
                    for entry in range(1, stop - first):
                        total += values[places[entry]] * values[first + entry]
                        column[first - start + entry] += values[places[entry]] * values[first]
                    diagonal, values[first] = diagonal + total * values[first], -total
                values[start] = diagonal
                if j % 64 == 63:
                    heed_signals()
