from ..base.buffers cimport Arena
from ..base.members cimport Members
from ..base.simd cimport Index
from ..losses.loss cimport DualMove

cdef enum:
    ALL_MARGINS = -1

cdef struct Moments:  # of a column, under the rows' weights
    double sum
    double squares
    double nonzero  # the weight of the rows that store it

cdef struct Extent:  # of some coefficients
    Index count
    Index n_rows  # that they lie in, as is the next
    Index n_margins
    double row_work  # the `sparse_work` of X in their columns; negative if they are typical ones

cdef struct Crowd:  # the mean row of some sparse columns
    double size
    double rare_size  # without the frequent columns
    Index n_frequent

cdef extern from *:
    const double FREQUENT_SHARE "0.2"  # of the rows

cdef struct Advantages:  # how a direction moves the rows against their own classes
    double relative_harm  # the largest loss of any row against a rival class, over the size of its terms
    double harm
    double gain


cdef class Design:
    cdef Arena arena
    cdef readonly Index n_rows, n_columns, n_margins, size
    cdef readonly double pass_cost  # like all costs, roughly in nanoseconds on one core
    cdef double total_weight, least_weight
    cdef double roughness  # the rounding error of its passes, over that of float64
    cdef Moments* moments  # NULL until they are known, as they are after `evaluate`
    cdef double kept_share  # of the rows that the last `thin` was asked for
    cdef double sample_passes  # that a sampled Hessian may cost
    cdef bint is_forgetful  # whether `move_dual` takes H afresh, where it stands and from all rows
    cdef bint is_coupled  # as the loss is
    cdef bint is_rough  # whether its passes are in float32 for now; a solver clears this when it needs exact ones

    cdef double evaluate(self, const double* coef, double* gradient) except? -1 nogil
    cdef int linearise(self, const double* coef, double softness) except -1 nogil
    cdef double thin(self, double n_sampled, Index margin) except -1 nogil
    cdef double drift(self) noexcept nogil
    cdef int multiply(self, const double* direction, double* out) except -1 nogil
    cdef int diagonal(self, double* sums, double* squares) except -1 nogil
    cdef int hessian(self, Members members, Index n_diagonal, bint single, double* out) except -1 nogil
    cdef double hessian_cost(self, Extent extent, bint single) except -1 nogil
    cdef int move_dual(self, const double* step, double* out, DualMove* move) except -1 nogil
    cdef int magnitudes(self, const double* coef, double* out) except -1 nogil
    cdef int advantages(self, const double* direction, Advantages* out) except -1 nogil
    cdef int select(self, const Index* columns, Index count) except -1 nogil
    cdef int keep_dual(self) except -1 nogil
    cdef int widen(self, bint of_dual, double* out) except -1 nogil

    cdef inline double spread(self, Index j) noexcept nogil:
        """Σ w (x - mean)², kept above the rounding error of its own subtraction."""
        cdef Moments own = self.moments[j]
        return max(own.squares - own.sum * (own.sum / self.total_weight), 1e-15 * own.squares)


cdef inline void join_crowd(Crowd* crowd, double density) noexcept nogil:
    crowd.size, crowd.n_frequent = crowd.size + density, crowd.n_frequent + (density > FREQUENT_SHARE)
    crowd.rare_size += density * (density <= FREQUENT_SHARE)


cdef inline double plain_work(double size) noexcept nogil:
    """Of the products among a row's entries, one by one."""
    return size * (size + 5)


cdef inline double sparse_work(Crowd crowd, Index n_margins) noexcept nogil:
    """With one margin, it may be less with the frequent columns set aside."""
    cdef double count = crowd.n_frequent, rare = crowd.rare_size
    cdef double aside = rare * (rare + 12 + 0.3 * count) + count * (3 + 0.06 * count) + 50
    return min(plain_work(crowd.size), aside) if n_margins == 1 else plain_work(crowd.size)


cpdef double factor_cost(double size) noexcept nogil
