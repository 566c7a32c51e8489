# Preconditioned conjugate gradients, stopped by the quadratic's own decrease (Nash and Sofer, 1990).

cdef struct Accuracy:  # stop once what is left is under `share` of the decrease, or under `enough`
    double share
    double enough
    double reduction  # and the gradient has fallen by this factor
    Index most_steps


cdef class LinearSystem:
    cdef Arena arena
    cdef Vectors vectors
    cdef double* heading
    cdef double* product
    cdef double* solved

    def __cinit__(self):
        self.arena, self.vectors = Arena.__new__(Arena), Vectors.__new__(Vectors)

    cdef int multiply(self, const double* direction, double* out) except -1 nogil:
        raise NotImplementedError

    cdef int precondition(self, const double* gradient, double* out) except -1 nogil:
        raise NotImplementedError

    cdef bint is_enough(self, double decrease) noexcept nogil:
        """Whether to stop for a reason of its own."""
        return False

    cdef int reserve(self, Index size) except -1 nogil:
        """This rewinds the arena."""
        self.arena.rewind()
        self.heading = self.arena.doubles(3 * size)
        self.product, self.solved = self.heading + size, self.heading + 2 * size
        return self.vectors.resize(size)

    cdef double conjugate_gradients(self, double* gradient, double* step, Accuracy accuracy) except? -1 nogil:
        """Minimise gradient @ x + x @ H @ x / 2. Returns the decrease, and leaves the gradient at the step's end."""
        cdef Index count
        cdef double size, first_size, previous, curvature, length, gain, left, decrease = 0, last_gain = 0
        clear(step, self.vectors.size)
        self.precondition(gradient, self.heading)
        size = first_size = self.vectors.dot(gradient, self.heading)
        for count in range(1, min(accuracy.most_steps, 3 * self.vectors.size + 5) + 1):
            if not size > 1e-32 * first_size:
                break
            self.multiply(self.heading, self.product)
            if not 0 < (curvature := self.vectors.dot(self.heading, self.product)) < INFINITY:
                break
            length = size / curvature
            self.vectors.update(step, 1, -length, self.heading)
            self.vectors.update(gradient, 1, -length, self.product)
            self.precondition(gradient, self.solved)
            gain, size, previous = 0.5 * size * length, self.vectors.dot(gradient, self.solved), size
            decrease += gain
            # The gains alone can pause on a plateau, and the gradient alone misses the flat directions.
            left = max(count * 0.5 * (gain + last_gain), decrease * size / first_size)
            if size <= square(accuracy.reduction) * first_size and (
                size < 1e-10 * first_size or left <= max(accuracy.share * decrease, accuracy.enough)
            ) or self.is_enough(decrease):
                break
            self.vectors.update(self.heading, size / previous, 1, self.solved)
            last_gain = gain
        return decrease
