cimport cython

from ..base.pool cimport MOST_PARTS, Job
from ..base.simd cimport Index

cdef enum:
    BAND_LINES = 12  # that `add_dots` takes on the left
    CHUNK_BYTES = 2048  # and of each line

cdef struct Grid:  # the steps between a matrix's elements
    Index down
    Index across

cdef struct Lines:
    Index count
    Index length
    Index stride
    Index ahead  # distance to the data that will be wanted next, or 0
    int power  # to which each entry is raised: 1, 2, or 0 for whether it is not zero

cdef struct Scalars:  # one for each line and class
    double* values
    Index line_stride
    Index class_stride

cdef struct Dots:  # out[a, b] += Σ weights * left[a] * right[b], for lines with finite values up to whole vectors
    const void** left
    const void** right
    const double* weights  # NULL if all are one
    double* out
    Index n_left
    Index n_right
    Index start
    Index length
    Index stride
    bint single  # whether the lines are float32
    bint is_lower  # whether the right lines end with the left ones, and only a lower triangle is wanted

cdef struct Blas:  # the vector kernels of the instruction set in use; each is described where it is written
    double (*dot)(const double*, const double*, Index) noexcept nogil
    float (*float_dot)(const float*, const float*, Index, const float*) noexcept nogil
    double (*move_and_dot)(float*, const float*, float, const float*, const float*, Index) noexcept nogil
    void (*add_scaled)(double*, double, const double*, Index) noexcept nogil
    void (*add_weighted)(double*, double, const double*, const double*, Index) noexcept nogil
    void (*add_dots)(Dots) noexcept nogil
    void (*add_outer)(const Index*, const Index*, const double*, Index, const double*, Index, double*) noexcept nogil
    void (*line_product)(const double*, Lines, double*, Index, Scalars, Index, bint) noexcept nogil
    void (*add_product)(
        const double*, Grid, const double*, Grid, Index, Index, Index, double, double*, Index
    ) noexcept nogil

cdef Blas blas


@cython.final
cdef class Vectors(Job):
    cdef const double* first
    cdef double* second
    cdef double factor, kept
    cdef double sums[MOST_PARTS]
    cdef Index size
    cdef bint is_updating

    cdef int resize(self, Index size) except -1 nogil
    cdef double dot(self, const double* first, const double* second) except? -1 nogil
    cdef int update(self, double* target, double kept, double factor, const double* source) except -1 nogil
