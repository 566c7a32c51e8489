from libc.stdint cimport int32_t

from ..base.pool cimport Job
from ..base.simd cimport Index
from ..designs.rows cimport Rows
from ..matrices.matrix cimport Room, Row
from ..penalties.penalty cimport Penalty

cdef struct Entry:
    int32_t column
    float value

cdef struct DualRow:
    Entry* entries  # padded to fours; or of dense data, only their values
    int32_t size
    float reach  # the margin's response to its own residual, through the table
    float alone  # and through columns which no other row has, and which are not stored
    float weight
    double residual  # q - y for one margin, and for more, the probability of what did not happen

cdef struct ColumnUse:
    float factor  # on the column's values
    int32_t place  # in the table, where the intercept's is zero; or -1

cdef struct SharedColumn:  # one that several rows have
    int32_t column
    float squares  # over its ridge

cdef enum DualStage:
    COPYING
    MERGING
    MOVING  # the anchors, after merging
    VISITING
    EXPORTING


cdef class DualTable(Job):
    cdef Rows design
    cdef Penalty penalty
    cdef Room* rooms
    cdef ColumnUse* uses
    cdef DualRow* rows
    cdef double* centre  # of the columns; NULL if they are sparse
    cdef double* gradient
    cdef float* chances  # q for several margins, `width` to a row
    cdef float* tables  # the coefficients; then each shard's copy
    cdef float* shares  # by coefficient, as are the next two: of a shard's change, that which is real
    cdef float* prompts  # of a change, that which comes at once
    cdef float* anchors
    cdef float* intercepts  # what free ones have beside the table, where it would round their small changes away
    cdef float* room  # two rows of margins for each shard
    cdef float promptness, next_promptness  # a factor on all the `prompts`
    cdef double height  # of the intercept's column
    cdef double mean_squares  # of a row, over the ridge
    cdef Index width, n_shared, n_shards, n_rounds
    cdef Index n_copies  # of the table: one for each shard, or none for the only one
    cdef Index down, across  # steps in a table, to the next column and to the next margin
    cdef Index table_size, n_brisk, n_lagging, n_merged  # counts of coefficients, from the first on
    cdef DualStage stage

    cdef void start_row(self, Index i) noexcept nogil

    cdef double correlation(self) except -1 nogil
    cdef int survey(self) except -1 nogil
    cdef double place_columns(self, const SharedColumn* shared) except? -1 nogil
    cdef int prepare(self) except -1 nogil
    cdef void copy_dense(self, DualRow* own, Row row) noexcept nogil
    cdef void copy_row(self, Index i, Index thread) noexcept nogil
    cdef void rescale(self, float factor) noexcept nogil
    cdef void lift_intercepts(self) noexcept nogil
    cdef void set_intercepts(self, const double* intercepts) noexcept nogil
    cdef void merge(self, Index start, Index stop) noexcept nogil
    cdef int gather(self, Index count, DualStage stage) except -1 nogil
    cdef void lag_all(self) noexcept nogil
    cdef double lag_gap(self) noexcept nogil
    cdef double ridge_value(self) noexcept nogil
    cdef void write_coefficients(self, double* coef) noexcept nogil

    cdef inline void describe(self, Index place, float prompt, float factor) noexcept nogil:
        cdef Index k, at = place * self.down
        for k in range(self.design.n_margins):
            self.prompts[at + k * self.across], self.shares[at + k * self.across] = prompt, <float>1 / factor

    cdef inline float* table_of(self, Index shard) noexcept nogil:
        return self.tables + (shard + (self.n_copies > 0)) * self.table_size
