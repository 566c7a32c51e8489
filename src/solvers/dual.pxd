from ..base.simd cimport Index, prefetch, prefetch_range
from ..matrices.matrix cimport LOOKAHEAD
from .dual_table cimport DualRow, DualTable, Entry
from .progress cimport Progress


cdef class DualAscent(DualTable):
    cdef Progress progress
    cdef const Index* order
    cdef double* gains
    cdef double* residuals
    cdef double* coef
    cdef double loss, value, lower_bound
    cdef double least_gain  # that is worth a change of the table
    cdef float caution  # under 1, visits over-relax
    cdef Index n_visits
    cdef bint is_balancing  # whether `promptness` adapts

    cdef void visit_rows(self, Index start, Index stop, float* table, float* room) noexcept nogil
    cdef void export(self, Index i) noexcept nogil

    cdef double sweep(self, Index* order, Index count, double* gains, Index n_moves) except? -1 nogil
    cdef void settle(self, Index* hot, Index n_hot, double* gains, double budget, double cold) noexcept nogil
    cdef int revisit(self, Index* order, Index count, double* gains, double* heat, double gap) except -1 nogil
    cdef double least_objective(self) noexcept nogil
    cdef int balance(self) except -1 nogil
    cdef double prove(self) except? -1 nogil
    cdef double take_epoch(self, Index* order, Index count, double* gains, double* heat, Index epoch) except? -1 nogil
    cdef bint is_hopeless(self, const double* gaps, Index epoch, double goal) noexcept nogil
    cdef int ascend(self) except -1 nogil

    cdef inline float reach_of(self, const DualRow* row) noexcept nogil:
        return self.caution * (row.alone + self.promptness * row.reach)

    cdef inline DualRow* look_ahead(self, Index at, Index stop) noexcept nogil:
        """Start fetching the rows that are to be visited soon."""
        cdef DualRow* later = self.rows + self.order[min(at + LOOKAHEAD, stop - 1)]
        prefetch(self.rows + self.order[min(at + 2 * LOOKAHEAD, stop - 1)])
        prefetch_range(later.entries, 16 * sizeof(Entry))  # the end of a loop by its size would be guessed wrongly
        if later.size > 32:
            prefetch_range(later.entries + 32, 24 * sizeof(Entry))
        return later
