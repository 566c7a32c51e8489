from libc.stdint cimport int32_t

from ..base.pool cimport Job
from ..base.simd cimport Index, prefetch, prefetch_range
from ..designs.rows cimport Rows
from ..matrices.matrix cimport LOOKAHEAD, Room, Row
from ..penalties.penalty cimport Penalty
from .progress cimport Progress

cdef struct Entry:
    int32_t column
    float value

cdef struct DualRow:
    Entry* entries  # padded to fours; or of dense data, only their values
    int32_t size
    float reach  # the margin's response to its own residual
    float alone  # the part of that from columns which no other row has, and which are not stored
    float weight
    double residual  # q - y for one margin, and for more, the probability of what did not happen

cdef struct ColumnUse:
    float factor  # on the column's values
    int32_t place  # among the shared columns, or -1

cdef struct Lag:
    int32_t place  # among the shared columns
    float share  # of the ridge that visits meet, the part that pulls toward the anchor

cdef enum DualStage:
    COPYING
    VISITING
    MERGING
    EXPORTING


cdef class DualAscent(Job):
    cdef Rows design
    cdef Penalty penalty
    cdef Progress progress
    cdef Room* rooms
    cdef ColumnUse* uses
    cdef DualRow* rows
    cdef double* centre  # of the columns; NULL if they are sparse
    cdef float* chances  # q for several margins, `width` to a row
    cdef float* tables  # the coefficients of the shared columns and the intercept; then each shard's copy
    cdef float* shares  # of a shard's change to a column, that which is real
    cdef Lag* lags  # a free intercept's is last
    cdef float* anchors  # by lag
    cdef float* room  # two rows of margins for each shard
    cdef const Index* order
    cdef double* gains
    cdef double* residuals
    cdef double* gradient
    cdef double* coef
    cdef double height, loss, value, lower_bound
    cdef double patience  # the epochs that Newton's method is worth, on dense data
    cdef Index width, n_shared, n_brisk, n_merged, n_lags, table_size, n_shards, n_rounds, n_visits
    cdef DualStage stage

    cdef void start_row(self, Index i) noexcept nogil
    cdef void visit_rows(self, Index start, Index stop, float* table, float* room) noexcept nogil
    cdef void export(self, Index i) noexcept nogil

    cdef double place_columns(self, const int* shared, double total) except? -1 nogil
    cdef int survey(self) except -1 nogil
    cdef int prepare(self) except -1 nogil
    cdef void rescale(self, float factor) noexcept nogil
    cdef void start_at(self, const double* intercepts) noexcept nogil
    cdef void set_intercepts(self, const float* aims) noexcept nogil
    cdef void copy_dense(self, DualRow* own, Row row) noexcept nogil
    cdef void copy_row(self, Index i, Index thread) noexcept nogil
    cdef void merge(self, Index start, Index stop) noexcept nogil
    cdef double sweep(self, Index* order, Index count, double* gains, bint is_epoch) except? -1 nogil
    cdef void embolden(self, const Index* chosen, Index count, float factor) noexcept nogil
    cdef void settle(self, Index* hot, Index n_hot, double* gains, double budget, double cold) noexcept nogil
    cdef int revisit(self, Index* order, Index count, double* gains, double* heat, double gap) except -1 nogil
    cdef int merge_shards(self, bint is_whole) except -1 nogil
    cdef void move_anchors(self) noexcept nogil
    cdef double least_objective(self) noexcept nogil
    cdef int balance(self) except -1 nogil
    cdef double prove(self) except? -1 nogil
    cdef int ascend(self) except -1 nogil

    cdef inline DualRow* look_ahead(self, Index at, Index stop) noexcept nogil:
        """Start fetching the rows that are to be visited soon."""
        cdef DualRow* later = self.rows + self.order[min(at + LOOKAHEAD, stop - 1)]
        prefetch(self.rows + self.order[min(at + 2 * LOOKAHEAD, stop - 1)])
        prefetch_range(later.entries, min(later.size, 64) * sizeof(Entry))
        return later
