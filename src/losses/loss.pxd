from ..base.simd cimport Index

cdef struct Block:  # some rows' margins, or what is made of them
    Index start  # first row
    Index n_rows
    Index n_classes
    double* z  # class-major
    Index stride

cdef struct Choice:  # of rows or columns
    const Index* listed  # NULL if they run on from `start`
    Index start
    Index count

cdef struct Targets:  # of all rows
    const double* y
    const double* weights  # NULL if all are one
    double* state  # a value for each margin and row, from which the loss has its second derivatives
    Index stride

cdef struct DualMove:
    double divergence  # at least the weighted Kullback-Leibler divergence of the new probabilities from the old
    double largest_drop  # the largest share that any probability was asked to lose; more than one is clipped

cdef struct Advantage:  # what a change of a row's margins gives its own class against the others
    double least
    double most


cdef inline Index chosen(Choice choice, Index at) noexcept nogil:
    return choice.start + at if choice.listed == NULL else choice.listed[choice.start + at]


cdef inline double weight_of(Targets targets, Index i) noexcept nogil:
    return 1 if targets.weights == NULL else targets.weights[i]


cdef class Loss:
    cdef readonly Index n_margins
    cdef Index target_size  # the values that y has for each row
    cdef readonly bint is_coupled  # whether only the differences of a row's margins matter

    cdef const double* values_of(self, y) except? NULL
    cdef double derive(self, Block block, Targets targets) noexcept nogil
    cdef void curve(self, Block block, Targets targets) noexcept nogil
    cdef void couple(self, Targets targets, Index k, Index other, Choice rows, double* out) noexcept nogil
    cdef void soften(self, Block block, Targets targets, double softness) noexcept nogil
    cdef void confine(self, Block block, Targets targets, DualMove* move) noexcept nogil
    cdef Advantage advantage(self, Targets targets, Index i, const double* z) noexcept nogil
    cdef double cancelled(self, Targets targets, Index i, Index k) noexcept nogil
