cimport cython

from ..base.simd cimport Index

cpdef enum Status:  # from the best to the worst
    RUNNING
    CONVERGED
    OUT_OF_ITERATIONS
    STALLED  # no step lowers the objective, yet the gap is not shown to be small
    SEPARATED  # the loss tends to zero
    QUASI_SEPARATED  # the loss of some rows tends to zero
    OVERFLOWED
    UNCONDITIONED  # some column is too large, too small or too far from zero to be taken as it is

cdef enum:
    MOST_METHODS = 16

cdef struct Goal:
    double target  # the estimate of the relative gap at which to stop
    double proof  # the duality gap that must confirm it; infinite if the estimate is enough, as for a start
    Index max_iter

cdef double PROMISED_GAP


@cython.final
cdef class Progress:
    cdef Goal goal
    cdef public object report, watch
    cdef public Index n_iter, n_passes, n_hessians, n_sweeps
    cdef bint leaps
    cdef readonly double tol, spent
    cdef double started
    cdef double* steps
    cdef const char* methods[MOST_METHODS]
    cdef list notes
    cdef Index n_steps, capacity, n_methods

    cdef void name(self, const char* method) noexcept nogil
    cdef int add_step(self, double objective, double gap) except -1 nogil
    cdef int tell(self, double objective, double gap) except -1 with gil
