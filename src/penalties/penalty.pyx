"""The interface of a penalty: a ridge, plus a convex term that is a sum over blocks of coefficients.

This class is the ridge alone. A term overrides its methods from `growth` to `gap`.
"""

from libc.math cimport fabs

from ..base.buffers cimport doubles_of, indices_of, new_array
from ..base.simd cimport clear, clipped, vector_sum


cdef inline double weighted_squares(const double* weights, const double* x, Index n_rows, Index width) noexcept nogil:
    cdef double totals[8]  # so that no addition waits for the last
    cdef Index j, k, first = 0
    clear(totals, 8)
    while first < n_rows:
        for j in range(min(8, n_rows - first)):
            for k in range((first + j) * width, (first + j + 1) * width):
                totals[j] += weights[first + j] * x[k] * x[k]
        first += 8
    return vector_sum(totals, 8)


cdef class Penalty:
    def __cinit__(self):
        self.arena = Arena.__new__(Arena)

    def __init__(self, Index n_margins, ridge, scales, bounds, groups, bint fit_intercept):
        """All but `ridge` may be None. `groups` are numbered from zero."""
        self.arrays, self.n_margins, self.n_columns = (ridge, scales, bounds, groups), n_margins, len(ridge) - 1
        self.ridge, self.scales, self.groups = doubles_of(ridge), doubles_of(scales), indices_of(groups)
        if bounds is not None:
            self.lower, self.upper = doubles_of(bounds[0]), doubles_of(bounds[1])
        self.fit_intercept = fit_intercept
        self.reset()

    cdef int reset(self) except -1 nogil:
        cdef Index j, g, n_free = 0, width = self.n_columns + 1
        self.size, self.is_smooth = width * self.n_margins, self.scales == NULL and self.lower == NULL
        self.has_free_intercept, self.n_groups = self.is_free(self.n_columns), 0
        for j in range(self.n_columns):
            n_free += self.is_free(j)
        self.n_free_columns = n_free
        if self.groups == NULL:
            return 0
        for j in range(width):
            self.n_groups = max(self.n_groups, self.groups[j] + 1)
        cdef Index* starts = <Index*>self.arena.zeros(self.n_groups + 1)
        self.order, self.sums = self.arena.indices(width), self.arena.doubles(3 * self.n_groups)
        for j in range(width):
            starts[self.groups[j] + 1] += 1
        for g in range(self.n_groups):
            starts[g + 1] += starts[g]
        for j in range(width):
            self.order[starts[self.groups[j]]] = j
            starts[self.groups[j]] += 1
        return 0

    cdef int select(self, Penalty source, const Index* columns, Index count) except -1 nogil:
        """Become the penalty of some of another's columns, which are whole groups, and of its intercepts."""
        cdef Index j, k, row, n_groups = 0, n_margins = source.n_margins, size = (count + 1) * n_margins
        self.arena.rewind()
        cdef double* values = self.arena.doubles(2 * (count + 1) + 2 * size * (source.lower != NULL))
        cdef Index* groups = self.arena.indices(count + 1)
        cdef Index* numbers = <Index*>self.arena.zeros(source.n_groups)
        self.n_columns, self.n_margins, self.fit_intercept = count, n_margins, source.fit_intercept
        self.ridge, self.scales = values, NULL if source.scales == NULL else values + count + 1
        self.lower = NULL if source.lower == NULL else values + 2 * (count + 1)
        self.upper = values + 2 * (count + 1) + size
        self.groups = NULL if source.groups == NULL else groups
        for j in range(count + 1):
            row = columns[j] if j < count else source.n_columns
            values[j], values[count + 1 + j] = source.ridge[row], 0 if source.scales == NULL else source.scales[row]
            if source.lower != NULL:
                for k in range(n_margins):
                    (<double*>self.lower)[j * n_margins + k] = source.lower[row * n_margins + k]
                    (<double*>self.upper)[j * n_margins + k] = source.upper[row * n_margins + k]
            if source.groups != NULL:
                if not numbers[source.groups[row]]:
                    numbers[source.groups[row]] = n_groups = n_groups + 1
                groups[j] = numbers[source.groups[row]] - 1
        return self.reset()

    cdef double value(self, const double* x) noexcept nogil:
        cdef double squares = (
            weighted_squares(self.ridge, x, self.size, 1) if self.n_margins == 1
            else weighted_squares(self.ridge, x, self.n_columns + 1, self.n_margins)
        )
        return 0.5 * squares + self.growth(Members(NULL, self.size), NULL, x)

    cdef void confine(self, double* x) noexcept nogil:
        """Move to the nearest coefficients that are allowed."""
        cdef Index at
        if self.lower != NULL:
            for at in range(self.size):
                x[at] = clipped(x[at], self.lower[at], self.upper[at])
        for at in range(self.size - self.n_margins * (not self.fit_intercept), self.size):
            x[at] = 0

    cdef double growth(self, Members members, const double* start, const double* end) noexcept nogil:
        """The term at `end` less that at `start`, or at zero if that is NULL, without cancellation."""
        return 0

    cdef double centre(self, const double* x, double* step, double* room) noexcept nogil:
        """Shift each row of a step by what most lowers the term at its end, and return the gain."""
        return 0

    cdef void proximal(self, Members blocks, double* aim, const double* curvature) noexcept nogil:
        """Replace `aim` by the x that minimises the term plus Σ curvature (x - aim)² / 2."""

    cdef void face(self, Members blocks, const double* x, Face face) noexcept nogil:
        cdef Index at
        for at in range(blocks.count):
            face.lower[at], face.upper[at], face.slope[at] = -INFINITY, INFINITY, 0

    cdef void violations(self, const double* x, const double* gradient, double share, double* out) noexcept nogil:
        """How far the loss's gradient exceeds what this share of the term holds at zero; infinite if it holds none."""
        cdef Index at
        for at in range(self.size):
            out[at] = INFINITY

    cdef double gap(
        self, const double* x, const double* gradient, Tolerance tolerance, double loss, double divergence
    ) noexcept nogil:
        """The duality gap at x, for a dual point with this gradient and this divergence from x's probabilities."""
        cdef Index j, at, first = 0
        cdef double total = 0, squares, excess
        if tolerance.each == NULL and self.n_margins == 1 and not self.n_free_columns:  # the usual case, in short
            for first in range(self.n_columns):
                excess = gradient[first] + self.ridge[first] * x[first]
                total += excess * excess / self.ridge[first]
            first = self.n_columns
        for j in range(first, self.n_columns + 1):
            squares = 0
            for at in range(j * self.n_margins, (j + 1) * self.n_margins):
                excess = fabs(gradient[at] + self.ridge[j] * x[at]) - self.error(tolerance, j, at)
                squares += 0 if excess <= 0 else excess * excess
            total += squares / self.ridge[j] if squares else 0
        return divergence + 0.5 * total

    def value_at(self, coef):
        return self.value(doubles_of(coef))

    def gap_at(self, coef, gradient, errors, double of_intercepts, double loss, double divergence):
        cdef Tolerance tolerance = Tolerance(doubles_of(errors), of_intercepts, False)
        return self.gap(doubles_of(coef), doubles_of(gradient), tolerance, loss, divergence)

    def violations_at(self, coef, gradient, double share):
        out = new_array(self.n_columns + 1, self.n_margins)
        self.violations(doubles_of(coef), doubles_of(gradient), share, doubles_of(out))
        return out
