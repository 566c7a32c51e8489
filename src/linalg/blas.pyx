"""How code that is compiled once reaches the vector kernels. Importing a build of those fills in `blas`."""

cimport cython

from ..base.pool cimport count_parts, share
from ..base.simd cimport supported_level, vector_sum


def cpu_level():
    """Return 2 if this machine runs AVX-512, 1 if it runs AVX2 with FMA, else 0."""
    return supported_level()


@cython.final
cdef class Vectors(Job):
    """Arithmetic on vectors of one size, which threads share if they are long."""

    cdef int resize(self, Index size) except -1 nogil:
        self.size, self.n_parts = size, count_parts(size, 4.0 * size)
        return self.hire(self.n_parts)

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index i, start = share(self.size, part, self.n_parts), stop = share(self.size, part + 1, self.n_parts)
        cdef const double* source = self.first + start
        cdef double* target = self.second + start
        cdef double kept = self.kept, factor = self.factor
        if not self.is_updating:
            self.sums[part] = blas.dot(source, target, stop - start)
        elif kept == 1:
            blas.add_scaled(target, factor, source, stop - start)
        elif kept == 0:
            for i in range(stop - start):
                target[i] = factor * source[i]
        else:
            for i in range(stop - start):
                target[i] = kept * target[i] + factor * source[i]

    cdef double dot(self, const double* first, const double* second) except? -1 nogil:
        if self.n_parts == 1:
            return blas.dot(first, second, self.size)
        self.first, self.second, self.is_updating = first, <double*>second, False
        self.launch(self.n_parts)
        return vector_sum(self.sums, self.n_parts)

    cdef int update(self, double* target, double kept, double factor, const double* source) except -1 nogil:
        """target = kept * target + factor * source"""
        self.first, self.second, self.kept, self.factor, self.is_updating = source, target, kept, factor, True
        return self.launch(self.n_parts)
