cimport cython

from ..base.buffers cimport Arena
from ..base.members cimport Members
from ..base.pool cimport Summation
from ..base.simd cimport Index
from ..losses.loss cimport Choice, Loss, Targets
from ..matrices.matrix cimport Matrix, Room, Tile
from .design cimport Extent, Moments

cdef struct Band:  # some lines against some others, under one coupling of margins
    Index k
    Index other
    Index left  # first in `order`, as is `right`
    Index n_left
    Index right
    Index n_right
    Index out  # its place in the result
    bint is_lower

cdef struct Bench:  # one thread's buffers
    char* tile
    const void** lines
    double* couplings
    Index* places
    double* plain  # the frequent lines of a chunk's rows, as are the next times the couplings
    double* weighted
    double* core  # the sums among those lines, and then of each other line with them
    double* cross

cdef enum Stage:
    BY_ROWS
    PACKING
    MULTIPLYING


cdef double gram_cost(Matrix matrix, Extent extent, bint single) noexcept nogil


@cython.final
cdef class Gram(Summation):
    cdef Targets targets
    cdef Choice rows, chunk
    cdef const Moments* moments
    cdef double* centres  # by column, for float32
    cdef Arena layout
    cdef void* matrix
    cdef void* loss
    cdef Members members
    cdef Tile tile
    cdef Room* rooms
    cdef Bench* benches
    cdef Band* bands
    cdef Index* order
    cdef Index* starts
    cdef Index* intercepts
    cdef Index* slots  # by line
    cdef Index* frequent  # by slot, the line
    cdef Index n_slots, n_frequent
    cdef Index n_lines, n_ordered, n_bands, n_pairs, n_margins, n_diagonal, stride, depth, chunk_rows, ones
    cdef bint is_centred, is_sparse, is_direct, is_by_pairs
    cdef Stage stage

    cdef int find_lines(self, Matrix matrix, Index n_margins) except -1 nogil
    cdef void add_bands(self, Band whole) noexcept nogil
    cdef int find_bands(self, Index n_margins) except -1 nogil
    cdef int standardise(self, Index n_columns, Index n_margins) except -1 nogil
    cdef void pack(self, Bench bench, Choice rows, Index first, Index thread) noexcept nogil
    cdef void point(self, Bench bench, Choice rows) noexcept nogil
    cdef void multiply(self, Band band, Bench bench, const void** lines, Choice rows, double* total) noexcept nogil
    cdef void add_sparse(self, Bench bench, Choice rows, Index thread, double* total) noexcept nogil
    cdef int sum_up(self, Matrix matrix, Index size, double work, double* total) except -1 nogil
    cdef void assemble(self, const double* sums, Index n_margins, double* out) noexcept nogil
    cdef void undo_standard(self, double* out) noexcept nogil
    cdef int move_centres(self, const double* hessian) except -1 nogil
    cdef int compute(
        self, Matrix matrix, Loss loss, Members members, Index n_diagonal, bint single, double* out
    ) except -1 nogil
