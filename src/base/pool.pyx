# Jobs for the pool of threads. A job's parts depend on the data alone, so the number of threads changes no result.

from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport perf_counter

cdef extern from "pool.h" nogil:
    ctypedef void (*Task)(void*, ptrdiff_t, ptrdiff_t) noexcept nogil
    enum: MOST_THREADS
    void pool_prepare()
    void pool_grow(Index n_threads)
    bint pool_open(Task task, void* job, Index n_parts, Index n_threads)
    bint pool_work(Index thread)
    bint pool_wait()
    void pool_close()
    Index pool_workers()

cdef enum:
    PART_WORK = 1 << 16  # multiplications that are worth a part of their own
    MOST_PARTS = 64

cdef double SIGNAL_PERIOD = 0.05  # seconds between looks for Ctrl-C
cdef double seconds_in_parts = 0
cdef object thread_count = lambda: 1

pool_prepare()


def count_threads_by(function):
    """From now on, `function()` tells each job how many threads it may use."""
    global thread_count
    thread_count = function


def pool_size():
    """The number of workers that have been started."""
    return pool_workers()


def parallel_seconds():
    """The time that the pool has spent on jobs."""
    return seconds_in_parts


cdef Index count_parts(Index n_items, double work, Index result_size=0) noexcept nogil:
    """A power of two of parts for so many multiplications. Each part may have to clear and add a result of its own."""
    cdef double most = min(work / PART_WORK, max(2.0, work / (32 * result_size + 1)), <double>min(n_items, MOST_PARTS))
    cdef Index n_parts = 1
    while 2 * n_parts <= most:
        n_parts *= 2
    return n_parts


cdef Index threads_for(Index n_parts) except -1:
    cdef Index n_threads = min(<Index>thread_count(), n_parts, <Index>MOST_THREADS) if n_parts > 1 else 1
    pool_grow(n_threads)
    return n_threads


cdef inline Index share(Index total, Index part, Index n_parts) noexcept nogil:
    """Where a part of `total` items begins."""
    return total // n_parts * part + min(part, total % n_parts)


cdef class Job:
    """Work in parts that may run at once. `thread` is under `n_threads`, and no two running parts have the same."""

    cdef Index n_parts, n_threads
    cdef double checked_at

    cdef void run(self, Index part, Index thread) noexcept nogil:
        pass

    cdef int heed_signals(self) except -1 nogil:
        cdef double now = perf_counter()
        if self.checked_at == 0:
            self.checked_at = now
        elif now > self.checked_at + SIGNAL_PERIOD:
            self.checked_at = now
            with gil:
                self.check_signals()
        return 0

    cdef int check_signals(self) except -1:
        return PyErr_CheckSignals()

    cdef int launch(self, Index n_parts) except -1 nogil:
        global seconds_in_parts
        cdef Index part
        cdef double began
        self.n_parts = n_parts
        if n_parts == 1:
            self.run(0, 0)
        elif self.n_threads > 1 and pool_open(run_part, <void*>self, n_parts, min(self.n_threads, n_parts)):
            began = perf_counter()
            try:
                while pool_work(0) or not pool_wait():
                    self.heed_signals()
            finally:
                pool_close()
            seconds_in_parts += perf_counter() - began
        else:
            for part in range(n_parts):
                self.run(part, 0)
                self.heed_signals()
        return 0

    cdef int start(self, Index n_parts) except -1:
        """`launch`, from Python's side."""
        self.n_threads = self.n_threads or threads_for(n_parts)
        with nogil:
            self.launch(n_parts)
        return 0


cdef void run_part(void* job, ptrdiff_t part, ptrdiff_t thread) noexcept nogil:
    (<Job>job).run(part, thread)


cdef class Calls(Job):
    cdef object function, on_error

    cdef int check_signals(self) except -1:
        try:
            PyErr_CheckSignals()
        except BaseException as error:
            self.on_error(error)
        return 0

    cdef void run(self, Index part, Index thread) noexcept nogil:
        with gil:
            try:
                self.function(part)
            except BaseException as error:
                self.on_error(error)


def call_parts(function, Index n_parts, on_error):
    """Call `function(part)` for each part. `on_error` gets what that raises, and Ctrl-C."""
    cdef Calls job = Calls()
    job.function, job.on_error = function, on_error
    job.start(n_parts)


cdef class Summation(Job):
    """Each part adds to a result of its own, and the results are then added in order."""

    cdef Arena arena
    cdef double* total
    cdef double* partials
    cdef Index size, spacing, n_terms
    cdef bint is_gathering

    def __cinit__(self):
        self.arena = Arena()

    cdef void add(self, Index part, Index thread, double* total) noexcept nogil:
        pass

    cdef int prepare(self, Index size, Index n_terms) except -1:
        self.size, self.spacing, self.n_terms = size, round_up(size, 16), n_terms
        self.n_threads = self.n_threads or threads_for(n_terms)
        if n_terms > 1:
            self.partials = self.arena.doubles((n_terms - 1) * self.spacing)
        return 0

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index term, start = share(self.size, part, self.n_parts), stop = share(self.size, part + 1, self.n_parts)
        cdef double* own = self.partials + (part - 1) * self.spacing if part and not self.is_gathering else self.total
        if not self.is_gathering:
            clear(own, self.size)
            self.add(part, thread, own)
            return
        while start < stop:
            for term in range(self.n_terms - 1):
                add_scaled(own + start, 1, self.partials + term * self.spacing + start, min(stop - start, 2048))
            start += 2048

    cdef int sum_into(self, double* total) except -1 nogil:
        self.total, self.is_gathering = total, False
        self.launch(self.n_terms)
        if self.n_terms > 1:
            self.is_gathering = True
            self.launch(count_parts(self.size, 2.0 * self.n_terms * self.size))
        return 0

    cdef object result(self):
        cdef cnp.npy_intp size = self.size
        out = cnp.PyArray_EMPTY(1, &size, cnp.NPY_DOUBLE, 0)
        cdef double* total = <double*>cnp.PyArray_DATA(out)
        with nogil:
            self.sum_into(total)
        return out
