"""The limits of a fit, and its record."""

cimport cython
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from cpython.time cimport perf_counter
from libc.math cimport INFINITY, NAN
from libc.string cimport strcmp

import numpy as np

from ..base.buffers cimport doubles_of, indices_of, new_array
from ..base.simd cimport copy

cdef double SMALLEST_TARGET = 1e-24  # no gradient is accurate enough to show less
cdef double SMALLEST_PROOF = 1e-12  # nor any difference of objectives
PROMISED_GAP = 1e-6


@cython.final
cdef class Progress:
    """An iteration takes several steps if they share a model of the Hessian.

    `report` gets each step's iteration, objective and estimated gap, and `watch` its coefficients. `spent` is the cost
    of the work so far, which routes go by in place of a clock. A smooth fit that `leaps` takes its last step
    without a pass to check it, so its loss and objective are those from before.
    """

    def __init__(self, double tol=1e-4, Index max_iter=100, report=None, bint wants_proof=True, bint leaps=False):
        cdef double target = max(tol * tol, SMALLEST_TARGET)
        cdef double proof = max(target, min(100 * target, PROMISED_GAP), SMALLEST_PROOF)  # a bound is looser
        self.goal, self.tol = Goal(target, proof if wants_proof else INFINITY, max_iter), tol
        self.report, self.notes, self.started, self.leaps = report, [], perf_counter(), leaps

    def __dealloc__(self):
        PyMem_RawFree(self.steps)

    cdef void name(self, const char* method) noexcept nogil:
        cdef Index at
        for at in range(self.n_methods):
            if strcmp(self.methods[at], method) == 0:
                return
        if self.n_methods < MOST_METHODS:
            self.methods[self.n_methods], self.n_methods = method, self.n_methods + 1

    cdef int add_step(self, double objective, double gap) except -1 nogil:
        cdef double* step = self.steps
        if self.n_steps == self.capacity:
            if (step := <double*>PyMem_RawRealloc(step, 4 * (2 * self.capacity + 16) * sizeof(double))) == NULL:
                raise MemoryError
            self.steps, self.capacity = step, 2 * self.capacity + 16
        step, self.n_steps = step + 4 * self.n_steps, self.n_steps + 1
        step[0], step[1], step[2], step[3] = self.n_iter, objective, perf_counter() - self.started, gap
        return 0 if self.report is None else self.tell(objective, gap)

    cdef int tell(self, double objective, double gap) except -1 with gil:
        self.report(self.n_iter, objective, gap)
        return 0

    @property
    def target(self):
        return self.goal.target

    @property
    def proof_target(self):
        return self.goal.proof

    @property
    def max_iter(self):
        return self.goal.max_iter

    def next_iteration(self):
        """Begin another iteration, if one is left."""
        self.n_iter += (allowed := self.n_iter < self.goal.max_iter)
        return allowed

    def record(self, double objective, double gap=NAN):
        """Note a step, with the relative gap that was estimated before it."""
        self.add_step(objective, gap)

    def note(self, str method):
        self.notes.append(text := method.encode())
        self.name(text)

    def extend(self, Progress later):
        """Add another fit's steps and work to this one's."""
        cdef Index at
        report, self.report = self.report, None
        for at in range(later.n_steps):
            self.add_step(0, 0)
            copy(self.steps + 4 * self.n_steps - 4, later.steps + 4 * at, 4)
        for at in range(later.n_methods):
            self.note(later.methods[at].decode())
        self.report, self.n_passes = report, self.n_passes + later.n_passes
        self.n_hessians, self.n_sweeps = self.n_hessians + later.n_hessians, self.n_sweeps + later.n_sweeps

    def history(self):
        cdef Index at, field
        cdef dict history = {"iteration": np.empty(self.n_steps, np.intp)}
        cdef Index* iterations = indices_of(history["iteration"])
        cdef double* values
        for at in range(self.n_steps):
            iterations[at] = <Index>self.steps[4 * at]
        for field, name in enumerate(("objective", "time", "gap"), 1):
            history[name] = new_array(self.n_steps)
            values = doubles_of(history[name])
            for at in range(self.n_steps):
                values[at] = self.steps[4 * at + field]
        return history

    def __str__(self):
        counts = f"{self.n_passes} pass{'es' * (self.n_passes != 1)}"
        if self.n_hessians:
            counts += f", {self.n_hessians} Hessian{'s' * (self.n_hessians != 1)}"
        if self.n_sweeps:
            counts += f", {self.n_sweeps} sweep{'s' * (self.n_sweeps != 1)}"
        return f"{', '.join([self.methods[at].decode() for at in range(self.n_methods)]) or 'no step'}: {counts}"
