"""The elastic net with bounds, which treats each coefficient by itself."""

cimport cython
from libc.math cimport INFINITY, copysign, fabs

from ..base.members cimport Member, Members, index_of, member_at
from ..base.simd cimport Index, clipped, shrunk
from .penalty cimport Face, Penalty, Tolerance

cdef struct Terms:  # l2 / 2 x² + l1 |x|, for x in [lower, upper]
    double l2
    double l1
    double lower
    double upper


cdef inline bint is_inside(double x, Terms terms) noexcept nogil:
    """Whether the penalty is smooth around x."""
    return (x != 0 or terms.l1 == 0) and terms.lower < x < terms.upper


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


cdef inline double best_shift(const double* values, Index count, double l1, double l2) noexcept nogil:
    """What to subtract from them all for the least penalty: from the median for a lasso to the mean for a ridge."""
    cdef Index k, _kink
    cdef double pull, hold, below, above, aim, shift = 0
    for _kink in range(count):
        pull, hold, below, above = 0, 0, -INFINITY, INFINITY
        for k in range(count):
            pull += (values[k] > shift) - (values[k] < shift)
            hold += values[k] == shift
        pull *= l1
        for k in range(count * (l2 > 0)):
            pull += l2 * (values[k] - shift)
        if not fabs(pull) > l1 * hold:
            break
        for k in range(count):
            below = max(below, values[k]) if values[k] < shift else below
            above = min(above, values[k]) if values[k] > shift else above
        aim = shift + copysign(fabs(pull) - l1 * hold, pull) / (l2 * count)
        if (shift := clipped(aim, below, above)) == aim:
            break
    return shift


@cython.final
cdef class ElasticNet(Penalty):
    cdef inline Terms terms(self, Index row, Index at) noexcept nogil:
        cdef double l1 = 0 if self.scales == NULL else self.scales[row]
        if self.lower == NULL:
            return Terms(self.ridge[row], l1, -INFINITY, INFINITY)
        return Terms(self.ridge[row], l1, self.lower[at], self.upper[at])

    cdef double growth(self, Members members, const double* start, const double* end) noexcept nogil:
        cdef Index place
        cdef double total = 0
        cdef Member member = Member(0, 0)
        if self.scales != NULL:
            for place in range(members.count):
                member = member_at(members, place, member, self.n_margins)
                total += self.scales[member.row] * (fabs(end[place]) - (0 if start == NULL else fabs(start[place])))
        return total

    cdef double centre(self, const double* x, double* step, double* ends) noexcept nogil:
        cdef Index j, k, at, n_margins = self.n_margins
        cdef double shift, gain = 0
        cdef Terms terms
        for j in range(self.n_columns):
            at = j * n_margins
            terms = self.terms(j, at)
            for k in range(n_margins):
                ends[k] = x[at + k] + step[at + k]
            shift = best_shift(ends, n_margins, terms.l1, terms.l2)
            for k in range(n_margins * (self.lower != NULL)):
                shift = clipped(shift, min(ends[k] - self.upper[at + k], 0.0), max(ends[k] - self.lower[at + k], 0.0))
            for k in range(n_margins * (shift != 0)):
                gain += terms.l1 * (fabs(ends[k]) - fabs(ends[k] - shift))
                gain += terms.l2 * shift * (ends[k] - 0.5 * shift)
                step[at + k] = (ends[k] - shift) - x[at + k]
        return gain

    cdef void proximal(self, Members blocks, double* aim, const double* curvature) noexcept nogil:
        cdef Index at
        cdef Terms terms
        for at in range(blocks.count):
            terms = self.terms(blocks.listed[at].row, index_of(blocks.listed[at], self.n_margins))
            aim[at] = clipped(shrunk(aim[at], terms.l1 / curvature[at]), terms.lower, terms.upper)

    cdef void face(self, Members blocks, const double* x, Face face) noexcept nogil:
        cdef Index at
        cdef Terms terms
        for at in range(blocks.count):
            terms = self.terms(blocks.listed[at].row, index_of(blocks.listed[at], self.n_margins))
            if not is_inside(x[at], terms):
                terms = Terms(0, 0, x[at], x[at])
            elif terms.l1 > 0 and x[at] > 0:
                terms.lower = max(terms.lower, 0.0)
            elif terms.l1 > 0:
                terms.l1, terms.upper = -terms.l1, min(terms.upper, 0.0)
            face.lower[at], face.upper[at], face.slope[at] = terms.lower, terms.upper, terms.l1

    cdef void violations(self, const double* x, const double* gradient, double share, double* out) noexcept nogil:
        cdef Index j, at
        cdef Terms terms
        cdef double held, excess
        if self.lower == NULL and self.scales != NULL and self.n_margins == 1:  # the usual case, in vectors
            for j in range(self.size):
                held = share * self.scales[j]
                excess = fabs(gradient[j]) - held
                out[j] = INFINITY if (x[j] != 0) | (held == 0) else excess
            return
        for j in range(self.n_columns + 1):
            for at in range(j * self.n_margins, (j + 1) * self.n_margins):
                terms = self.terms(j, at)
                terms.l1 *= share
                out[at] = INFINITY if x[at] != 0 or is_inside(0, terms) else violation(0, gradient[at], terms)

    cdef double gap(
        self, const double* x, const double* gradient, Tolerance tolerance, double loss, double divergence
    ) noexcept nogil:
        """Where only the L1 term restrains a coefficient, the dual point may have to shrink."""
        cdef double plain = divergence, scale = 1, scaled, error, own
        cdef Index j, at
        cdef Terms terms
        for j in range(self.n_columns + 1):
            for at in range(j * self.n_margins, (j + 1) * self.n_margins):
                terms, error = self.terms(j, at), self.error(tolerance, j, at)
                own = fenchel_gap(x[at], gradient[at], error, terms) + 0 * gradient[at]
                plain += own
                if terms.l1 > 0 and own * terms.l1 > 1e-3 * loss * (fabs(gradient[at]) - terms.l1):
                    scale = min(scale, (terms.l1 + error) / fabs(gradient[at]) * (1 - 1e-15))
        if not scale < 1:
            return plain
        scaled = (1 - scale) * loss + scale * divergence
        for j in range(self.n_columns + 1):
            for at in range(j * self.n_margins, (j + 1) * self.n_margins):
                scaled += fenchel_gap(x[at], scale * gradient[at], self.error(tolerance, j, at), self.terms(j, at))
        return scaled if scaled < plain else plain
