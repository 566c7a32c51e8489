"""The interface of a loss: a function of each row's margins and target, which never sees X."""

from libc.math cimport INFINITY

from ..base.buffers cimport doubles_of


cdef class Loss:
    """A method that takes a block replaces its margins, or changes of them, by the result."""

    def __cinit__(self):
        self.n_margins = self.target_size = 1

    cdef const double* values_of(self, y) except? NULL:
        return doubles_of(y)

    cdef double derive(self, Block block, Targets targets) noexcept nogil:
        """Return the weighted loss, leave its derivatives, which are the residuals, and write the state."""
        return 0

    cdef void curve(self, Block block, Targets targets) noexcept nogil:
        """Multiply by the weighted second derivative."""

    cdef void couple(self, Targets targets, Index k, Index other, Choice rows, double* out) noexcept nogil:
        """For some rows, the size of the weighted second derivative by two margins. It is negative if they differ."""

    cdef void soften(self, Block block, Targets targets, double softness) noexcept nogil:
        """Write a state in which a margin z has at least the curvature softness / (1 + |z|)², as under a barrier."""
        self.derive(block, targets)

    cdef void confine(self, Block block, Targets targets, DualMove* move) noexcept nogil:
        """Cut changes of the residuals short where a probability would turn negative, and add them to `move`."""

    cdef Advantage advantage(self, Targets targets, Index i, const double* z) noexcept nogil:
        """For changes z of row i's margins, which this leaves as they are."""
        return Advantage(-INFINITY, -INFINITY)

    cdef double cancelled(self, Targets targets, Index i, Index k) noexcept nogil:
        """The size of what cancels in row i's p - y for margin k, which is nothing unless y is a share."""
        return 0
