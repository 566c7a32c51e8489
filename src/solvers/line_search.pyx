"""The line search, as a rule that is told each trial's outcome.

It looks for a point that meets Wolfe's conditions on a convex function that is not negative.
"""

cimport cython
from libc.math cimport INFINITY, fabs

from ..base.simd cimport clipped

cdef double ROUNDING = 1e-14  # of an objective
cdef double ARMIJO = 1e-4
cdef double STILL_STEEP = 0.25  # of the first slope; Newton's step down an exponential tail leaves 1 / e
cdef double TAIL_SLOPE = 1e-3  # of the objective: a step that promises less and stays steep is on such a tail

cdef enum:
    MOST_TRIALS = 60
    LONGEST_STEP = 1024


cdef double interpolated(Knot low, Knot high) noexcept nogil:
    """A guess at the minimum between a point where the function falls and one where it is too high."""
    cdef double width = high.length - low.length, turn = high.slope - low.slope, corner
    if not (fabs(high.rise) < INFINITY and 0 < turn < INFINITY):
        return low.length + 0.1 * width
    # The tangents meet halfway on a parabola, and at the corner where a row with a huge entry starts to be wrong.
    corner = (high.slope - (high.rise - low.rise) / width) / turn
    if fabs(corner - 0.5) < 0.15:
        return low.length + clipped(-low.slope / turn, 0.1, 0.9) * width
    return low.length + clipped(corner, 1e-8, 1 - 1e-6) * width


@cython.final
cdef class LineSearch:
    """While not `is_over`, evaluate at `length` and call `test`. The last trial accepted is the result."""

    cdef void begin(self, double value, double slope, bint may_expand, double flatness) noexcept nogil:
        """After an overshoot, the search goes on until the slope is `flatness` times the first."""
        self.value, self.slope, self.may_expand, self.flatness = value, slope, may_expand, flatness
        self.low, self.high, self.n_trials, self.n_high = Knot(0, 0, slope), Knot(INFINITY, 0, 0), 0, 0
        self.noise, self.n_low = ROUNDING * value, 0
        # A step that promises several times the whole objective is too long.
        self.length, self.is_over = min(1.0, 4 * value / -slope) if slope < 0 else 1, False

    cdef bint test(self, double value, double slope) noexcept nogil:
        cdef Knot knot = Knot(self.length, value - self.value, slope)
        cdef bint is_lower = knot.rise <= min(ARMIJO * knot.length * self.slope, self.low.rise)
        # Where rounding hides the fall, the slopes still show it.
        cdef double unseen = max(self.noise, 1e3 * ROUNDING * self.value * (slope <= -0.8 * self.slope))
        cdef bint is_hidden = knot.rise <= self.low.rise + unseen
        cdef bint accepted = is_lower or is_hidden and (slope <= 0 or self.low.length == 0)
        self.n_trials += 1
        if accepted:
            self.low, self.n_low, self.n_high = knot, self.n_low + 1, 0
        else:
            self.high, self.n_low, self.n_high = knot, 0, self.n_high + 1
        if self.high.length == INFINITY:
            self.length, self.is_over = 2 * self.length, not (self.may_expand and self.is_steep(knot))
            return accepted
        self.length = interpolated(self.low, self.high)
        if self.n_high > 1:  # tangents only creep down an exponential wall
            self.length = min(self.length, 0.5 * (self.low.length + self.high.length))
        elif self.n_low > 1:
            self.length = max(self.length, 0.5 * (self.low.length + self.high.length))
        self.is_over = (
            self.low.slope >= self.flatness * self.slope and self.low.length > 0
            or self.low.length >= 0.5 and self.low.slope * (self.high.length - self.low.length) > 0.1 * self.low.rise
            or self.high.length - self.low.length < 1e-13 * self.low.length
            or self.n_trials >= (6 if -self.slope < self.noise else MOST_TRIALS)
        )
        return accepted

    cdef bint is_steep(self, Knot knot) noexcept nogil:
        if knot.length >= LONGEST_STEP or not knot.slope < 0:
            return False
        if knot.length > 1 and -self.slope < TAIL_SLOPE * self.value:
            return True
        return knot.slope < STILL_STEEP * self.slope * (1 + knot.rise / self.value)
