"""The interface between solvers and data. Below, X includes its column of ones."""

from libc.math cimport INFINITY

cdef double MOST_FACTOR_SIZE = 6000  # 290 MB, and about a second


cpdef double factor_cost(double size) noexcept nogil:
    return INFINITY if size > MOST_FACTOR_SIZE else size * (30 + size * (2 + size / 75))


cdef class Design:
    """A loss of X's rows. It stands at the point that it last evaluated.

    Its second derivatives, H below, are those of its last `linearise` and `thin`, wherever it has gone since.
    """

    def __cinit__(self):
        self.arena, self.roughness, self.sample_passes, self.kept_share = Arena.__new__(Arena), 1, 2.5, 1

    cdef double evaluate(self, const double* coef, double* gradient) except? -1 nogil:
        """Returns Σ w loss(X @ coef + offset)."""
        raise NotImplementedError

    cdef int linearise(self, const double* coef, double softness) except -1 nogil:
        """Take H where it stands, which is at `coef`, from all rows. For `softness`, see the loss."""
        raise NotImplementedError

    cdef double thin(self, double n_sampled, Index margin) except -1 nogil:
        """Let at most about so many rows stand for all in H, by their influence on one margin or on all.

        Returns the factor by which that enlarges the divergence of a dual point.
        """
        raise NotImplementedError

    cdef double drift(self) noexcept nogil:
        """By about what share the rows' curvature has changed since H was taken; negative if that is not known."""
        return -1

    cdef int multiply(self, const double* direction, double* out) except -1 nogil:
        """H @ direction"""
        raise NotImplementedError

    cdef int diagonal(self, double* sums, double* squares) except -1 nogil:
        """For each coefficient, H between it and its own margin's intercept, and between it and itself."""
        raise NotImplementedError

    cdef int hessian(self, Members members, Index n_diagonal, bint single, double* out) except -1 nogil:
        """H among some coefficients; with `single`, to float32's accuracy.

        The last `n_diagonal` of one margin's may be columns that never share a row. They then have a row of `out` each,
        but only one column between them.
        """
        raise NotImplementedError

    cdef double hessian_cost(self, Extent extent, bint single) except -1 nogil:
        """From all of X's rows."""
        raise NotImplementedError

    cdef int move_dual(self, const double* step, double* out, DualMove* move) except -1 nogil:
        """Change the rows' probabilities as H has a step do, but within [0, 1]. `out` is the gradient's change."""
        raise NotImplementedError

    cdef int magnitudes(self, const double* coef, double* out) except -1 nogil:
        """The gradient with every term taken as positive, which is the scale of its rounding error."""
        raise NotImplementedError

    cdef int advantages(self, const double* direction, Advantages* out) except -1 nogil:
        raise NotImplementedError

    # The rest is only for the design of a working set, which holds some of another's columns.

    cdef int select(self, const Index* columns, Index count) except -1 nogil:
        raise NotImplementedError

    cdef int keep_dual(self) except -1 nogil:
        """Remember the probabilities of the last `move_dual`."""
        return 0

    cdef int widen(self, bint of_dual, double* out) except -1 nogil:
        """The gradient for all of the other's columns: where it stands, or for the probabilities that it keeps."""
        raise NotImplementedError

    def cost_of_hessian(self, Index count, Index n_rows, Index n_margins, bint single):
        return self.hessian_cost(Extent(count, n_rows, n_margins, -1), single)
