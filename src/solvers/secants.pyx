# L-BFGS's correction of a model of the Hessian by the latest steps (Nocedal and Wright, section 7.2).

cdef enum:
    MOST_SECANTS = 20


@cython.final
cdef class Secants:
    cdef Arena arena
    cdef Vectors vectors
    cdef double* ring  # for each step: itself, its change of gradient, and the model's solution for that
    cdef double curvatures[MOST_SECANTS + 1]
    cdef double scale
    cdef Index memory, size, n_kept, newest
    cdef bint has_last  # whether the slot after the newest holds the last point

    def __cinit__(self):
        self.arena, self.vectors = Arena.__new__(Arena), Vectors.__new__(Vectors)

    cdef int resize(self, Index size, Index memory) except -1 nogil:
        self.arena.rewind()
        self.size, self.memory, self.ring = size, memory, self.arena.doubles(3 * size * (memory + 1) * (memory > 0))
        self.forget()
        return self.vectors.resize(size)

    cdef void forget(self) noexcept nogil:
        self.n_kept, self.newest, self.has_last, self.scale = 0, self.memory, False, 1

    cdef inline Index slot(self, Index back) noexcept nogil:
        return (self.newest + self.memory + 1 - back) % (self.memory + 1)

    cdef inline double* part(self, Index back, Index which) noexcept nogil:
        return self.ring + (3 * self.slot(back) + which) * self.size

    cdef int arrive(self, const double* coef, const double* gradient, const double* solved) except -1 nogil:
        """The model is linear, so the difference of its solutions spares a second solve."""
        cdef const double* here[3]
        cdef Index which
        cdef double curvature, modelled
        here[0], here[1], here[2] = coef, gradient, solved
        if self.has_last:
            for which in range(3):
                self.vectors.update(self.part(-1, which), -1, 1, here[which])
            curvature = self.vectors.dot(self.part(-1, 0), self.part(-1, 1))
            modelled = self.vectors.dot(self.part(-1, 1), self.part(-1, 2))
            if curvature > 0 and modelled > 0:
                self.newest, self.n_kept = self.slot(-1), min(self.n_kept + 1, self.memory)
                self.scale = curvature / modelled
                self.curvatures[self.newest] = curvature
        for which in range(3):
            self.vectors.update(self.part(-1, which), 0, 1, here[which])
        self.has_last = True
        return 0

    cdef int correct(self, double* gradient, double* solved) except -1 nogil:
        """Turn the model's solution for a gradient into the corrected one. It uses up `gradient`."""
        cdef double shares[MOST_SECANTS]
        cdef Index back
        for back in range(self.n_kept):
            shares[back] = self.vectors.dot(self.part(back, 0), gradient) / self.curvatures[self.slot(back)]
            self.vectors.update(gradient, 1, -shares[back], self.part(back, 1))
            self.vectors.update(solved, 1, -shares[back], self.part(back, 2))
        self.vectors.update(solved, 0, self.scale, solved)
        for back in range(self.n_kept - 1, -1, -1):
            shares[back] -= self.vectors.dot(self.part(back, 1), solved) / self.curvatures[self.slot(back)]
            self.vectors.update(solved, 1, shares[back], self.part(back, 0))
        return 0
