cimport cython

from ..base.buffers cimport Arena
from ..base.members cimport Members
from ..base.simd cimport Index
from ..losses.loss cimport Block, Choice, DualMove, Loss, Targets
from ..matrices.matrix cimport Matrix, RowPass, Scratch
from .design cimport Advantages, Design, Moments
from .gram cimport Gram

cdef class Rows

ctypedef void (*Visit)(Rows design, Matrix matrix, Block block, Scratch scratch, double* total) noexcept nogil


@cython.final
cdef class Pass(RowPass):
    cdef void* design
    cdef Visit work
    cdef Index n_extremes
    cdef double* extremes


cdef class Rows(Design):
    cdef Matrix matrix, operand, rough
    cdef Loss loss
    cdef Pass job
    cdef Gram gram
    cdef Arena passing  # holds what a pass needs
    cdef tuple arrays
    cdef Targets now, model
    cdef Choice sample
    cdef const double* offset
    cdef double* spare_state
    cdef double* norms
    cdef double* sample_weights
    cdef double* residuals  # of the last `evaluate` and `move_dual`, if they are wanted
    cdef double* moved
    cdef const double* coef  # the rest are the arguments of a pass
    cdef const double* given
    cdef double* found
    cdef double softness
    cdef double row_work  # the `sparse_work` of all columns; negative until it is needed
    cdef Index n_results, n_sums
    cdef bint is_uniform, has_slopes, skips_moments

    cdef int reset(self) except -1 nogil
    cdef double* run(self, Visit work, Matrix matrix, const double* coef, double* out, Index n_more) except NULL nogil
    cdef int take_moments(self, const double* sums) except -1 nogil
    cdef void keep_moments(self, Moments* moments) noexcept nogil
    cdef int survey(self) except -1 nogil
    cdef int are_rows_alike(self) except -1 nogil
    cdef int find_norms(self, double* factors, double* out) except -1 nogil
    cdef int transpose(self, const double* values, double* out) except -1 nogil
    cdef double diverge(self, const double* coef, const double* residuals, DualMove* move) except? -1 nogil


cdef class Subset(Rows):
    cdef Rows source
    cdef Matrix own
    cdef double* kept
