# The elastic net with bounds, one coefficient at a time.

cdef struct Terms:  # l2 / 2 x² + l1 |x|, for x in [lower, upper]
    double l2
    double l1
    double lower
    double upper


cdef inline double clipped(double value, double lower, double upper) noexcept nogil:
    return min(max(value, lower), upper)


cdef inline double shrunk(double value, double threshold) noexcept nogil:
    return value - clipped(value, -threshold, threshold)


cdef inline double coordinate_move(double x, double slope, double curvature, Terms terms, double* gain) noexcept nogil:
    """Minimise a parabola, which includes the L2 term, with the other terms. Adds the decrease to `gain`."""
    cdef double best = clipped(shrunk(x - slope / curvature, terms.l1 / curvature), terms.lower, terms.upper)
    gain[0] -= (best - x) * (slope + 0.5 * curvature * (best - x)) + terms.l1 * (fabs(best) - fabs(x))
    return best


cdef inline bint is_inside(double x, Terms terms) noexcept nogil:
    """Whether the penalty is smooth around x."""
    return (x != 0 or terms.l1 == 0) and terms.lower < x < terms.upper


cdef inline Terms smooth_piece(double x, Terms terms) noexcept nogil:
    """The terms on x's side of zero, where `l1` is the L1 term's slope."""
    if terms.l1 > 0 and x > 0:
        terms.lower = max(terms.lower, 0.0)
    elif terms.l1 > 0:
        terms.l1, terms.upper = -terms.l1, min(terms.upper, 0.0)
    return terms


cdef inline double violation(double x, double gradient, Terms terms) noexcept nogil:
    """How far the loss's gradient is beyond what the penalty can balance at x; negative if it is within."""
    gradient += terms.l2 * x
    return max(
        -gradient - (terms.l1 if x >= 0 else -terms.l1) if x < terms.upper else -INFINITY,
        gradient - (terms.l1 if x <= 0 else -terms.l1) if x > terms.lower else -INFINITY,
    )


cdef inline double fenchel_gap(double x, double gradient, double tolerance, Terms terms) noexcept nogil:
    """R(x) + R*(-gradient) + gradient x: the most that another x could gain if the loss were linear.

    The gradient may be off by `tolerance`, its rounding error.
    """
    cdef double excess, gap = 0, reach
    if terms.l1 == 0 and terms.l2 > 0 and terms.upper - terms.lower == INFINITY and terms.upper == -terms.lower:
        excess = max(fabs(gradient + terms.l2 * x) - tolerance, 0.0) + 0 * gradient
        return 0.5 * excess * excess / terms.l2
    if (excess := violation(x, gradient, terms) - tolerance) <= 0:
        return 0
    if gradient + terms.l2 * x + (terms.l1 if x > 0 else -terms.l1 if x < 0 else 0) > 0:
        x, terms.upper = -x, -terms.lower
    # Now x gains by rising, and `excess` is the rate. That drops at the kink.
    if x < 0 < terms.upper and excess > -x * terms.l2:
        gap, excess, x = -x * (excess + 0.5 * terms.l2 * x), excess + terms.l2 * x - 2 * terms.l1, 0
    if excess <= 0:
        return gap
    reach = min(excess / terms.l2, terms.upper - x)
    return INFINITY if reach == INFINITY else gap + reach * (excess - 0.5 * terms.l2 * reach)


cdef struct Layout:  # of a value for each coefficient, which may repeat along either axis
    const double* values
    Grid grid


cdef inline double entry_of(Layout layout, Index j, Index k) noexcept nogil:
    return layout.values[j * layout.grid.down + k * layout.grid.across]


cdef Layout layout_of(cnp.ndarray array) noexcept:
    """For a float64 matrix. An axis of length one is broadcast."""
    cdef Index down = cnp.PyArray_STRIDE(array, 0) // 8 * (cnp.PyArray_DIM(array, 0) > 1)
    cdef Index across = cnp.PyArray_STRIDE(array, 1) // 8 * (cnp.PyArray_DIM(array, 1) > 1)
    return Layout(<const double*>cnp.PyArray_DATA(array), Grid(down, across))


cdef class ElasticNet:
    """Each argument is a float64 matrix that broadcasts to the coefficients, whose last row is the intercepts."""

    cdef Layout l2, l1, lower, upper
    cdef tuple arrays
    cdef bint fit_intercept
    cdef Index n_columns

    def __cinit__(self, l2, l1, lower, upper, bint fit_intercept):
        self.arrays, self.fit_intercept, self.n_columns = (l2, l1, lower, upper), fit_intercept, len(l2) - 1
        self.l2, self.l1, self.lower, self.upper = layout_of(l2), layout_of(l1), layout_of(lower), layout_of(upper)

    cdef inline Terms terms(self, Index j, Index k) noexcept nogil:
        if j == self.n_columns and not self.fit_intercept:
            return Terms(0, 0, 0, 0)
        return Terms(
            entry_of(self.l2, j, k), entry_of(self.l1, j, k), entry_of(self.lower, j, k), entry_of(self.upper, j, k)
        )

    cdef double gap_at(
        self, Layout coef, Layout gradient, Layout tolerance, Index n_margins, double loss, double divergence,
    ) noexcept nogil:
        """See `gap`. Where only the L1 term restrains a coefficient, the dual point may have to shrink."""
        cdef double plain = divergence, scale = 1, scaled, x, slope, slack, own
        cdef Index j, k
        cdef Terms terms
        for j in range(self.n_columns + 1):
            for k in range(n_margins):
                terms, x, slope = self.terms(j, k), entry_of(coef, j, k), entry_of(gradient, j, k)
                slack = entry_of(tolerance, j, k)
                own = fenchel_gap(x, slope, slack, terms)
                plain += own
                if terms.l1 > 0 and own > 1e-3 * loss * (fabs(slope) - terms.l1) / terms.l1:
                    scale = min(scale, (terms.l1 + slack) / fabs(slope) * (1 - 1e-15))
        if not scale < 1:
            return plain
        scaled = (1 - scale) * loss + scale * divergence
        for j in range(self.n_columns + 1):
            for k in range(n_margins):
                scaled += fenchel_gap(
                    entry_of(coef, j, k), scale * entry_of(gradient, j, k), entry_of(tolerance, j, k), self.terms(j, k)
                )
        return min(plain, scaled)

    def gap(self, coef, gradient, tolerance, double loss, double divergence):
        """The duality gap at `coef`, for a dual point with this gradient and this divergence from its probabilities."""
        cdef Layout x = layout_of(coef), slopes = layout_of(gradient), slack = layout_of(tolerance)
        cdef Index n_margins = coef.shape[1]
        with nogil:
            loss = self.gap_at(x, slopes, slack, n_margins, loss, divergence)
        return loss

    def value(self, coef):
        cdef Layout values = layout_of(coef)
        cdef Index j, k, n_margins = coef.shape[1]
        cdef double total = 0, squares, sizes, x
        with nogil:
            for j in range(self.n_columns + 1):
                squares = sizes = 0
                for k in range(n_margins):
                    x = entry_of(values, j, k)
                    squares, sizes = squares + entry_of(self.l2, j, 0) * x * x, sizes + fabs(x)
                total += 0.5 * squares + entry_of(self.l1, j, 0) * sizes
        return total

    def violations(self, coef, gradient):
        """For each column, the largest `violation`; infinite if a coefficient is not zero, or not held there."""
        cdef Layout x = layout_of(coef), slopes = layout_of(gradient)
        cdef double[::1] out = np.empty(self.n_columns)
        cdef Index j, k, n_margins = coef.shape[1]
        cdef Terms terms
        with nogil:
            for j in range(self.n_columns):
                out[j] = -INFINITY
                for k in range(n_margins):
                    terms = self.terms(j, k)
                    if entry_of(x, j, k) != 0 or is_inside(0, terms):
                        out[j] = INFINITY
                    out[j] = max(out[j], violation(0, entry_of(slopes, j, k), terms))
        return out.base

    def table(self, Index n_margins):
        """The `Terms` of all coefficients, margin by margin."""
        cdef double[:, ::1] out = np.empty((n_margins * (self.n_columns + 1), 4))
        cdef Index j, k
        for k in range(n_margins):
            for j in range(self.n_columns + 1):
                (<Terms*>&out[0, 0])[k * (self.n_columns + 1) + j] = self.terms(j, k)
        return out.base
