"""Jobs for the pool of threads. A job's parts depend on the data alone, so the number of threads changes no result."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.time cimport perf_counter

from .buffers cimport doubles_of, new_array
from .simd cimport add_scaled, clear, round_up

cdef extern from "pool.h" nogil:
    ctypedef void (*Task)(void*, ptrdiff_t, ptrdiff_t) noexcept nogil
    enum: MOST_THREADS
    double signals_checked_at
    bint is_in_part
    void pool_prepare()
    void pool_grow(Index n_threads)
    bint pool_open(Task task, void* job, Index n_parts, Index n_threads)
    bint pool_work(Index thread)
    bint pool_wait()
    void pool_close()
    Index pool_workers()

cdef double PAIR_WORK = 4e4  # from here on a second part pays, although it is smaller than others must be
cdef double SIGNAL_PERIOD = 0.05  # seconds between looks for Ctrl-C
cdef double seconds_in_parts = 0
cdef object thread_count = lambda: 1
cdef object check_cancelled = lambda: None

pool_prepare()


def set_hooks(count, check):
    """`count()` tells each job how many threads it may use, and `check()` may raise to end long work."""
    global thread_count, check_cancelled
    thread_count, check_cancelled = count, check


def pool_size():
    """The number of workers that have been started."""
    return pool_workers()


def parallel_seconds():
    """The time that the pool has spent on jobs."""
    return seconds_in_parts


cdef Index count_parts(Index n_items, double work, Index result_size=0) noexcept nogil:
    """A power of two of parts for so many multiplications. Each part may have to clear and add a result of its own."""
    cdef double most = min(work / PART_WORK, work / (32 * result_size + 1))
    return parts_within(min(max(most, 2.0 * (work > PAIR_WORK + 4 * result_size)), <double>n_items))


cdef Index threads_for(Index n_parts) except -1 with gil:
    cdef Index n_threads = min(<Index>thread_count(), n_parts, <Index>MOST_THREADS)
    pool_grow(n_threads)
    return n_threads


cdef int check_signals() except -1 with gil:
    PyErr_CheckSignals()
    check_cancelled()
    return 0


cdef int heed_signals() except -1 nogil:
    global signals_checked_at
    cdef double now = 0 if is_in_part else perf_counter()
    if now > signals_checked_at + SIGNAL_PERIOD:
        signals_checked_at = now
        check_signals()
    return 0


cdef class Job:
    """Work in parts that may run at once. `thread` is under `n_threads`, and no two running parts have the same."""

    def __cinit__(self):
        self.arena, self.n_asked, self.n_granted = Arena.__new__(Arena), 1, 1

    cdef void run(self, Index part, Index thread) noexcept nogil:
        pass

    cdef int heed(self) except -1 nogil:
        return heed_signals()

    cdef int hire(self, Index n_parts) except -1 nogil:
        """Set the number of threads. A job that keeps buffers for each calls this before it takes them."""
        if n_parts > self.n_asked == self.n_granted:
            self.n_asked, self.n_granted = n_parts, threads_for(n_parts)
        self.n_threads = max(min(self.n_granted, n_parts), 1)
        return 0

    cdef int launch(self, Index n_parts) except -1 nogil:
        global seconds_in_parts
        cdef Index part, n_threads = min(self.n_threads, n_parts)
        cdef double began
        self.n_parts = n_parts
        if n_threads > 1 and pool_open(run_part, <void*>self, n_parts, n_threads):
            began = perf_counter()
            try:
                while pool_work(0) or not pool_wait():
                    self.heed()
            finally:
                pool_close()
            seconds_in_parts += perf_counter() - began
            return 0
        for part in range(n_parts):
            run_part(<void*>self, part, 0)
            if n_parts > 1:
                self.heed()
        return 0

    cdef int start(self, Index n_parts) except -1:
        """`launch`, from Python's side."""
        if not self.n_threads:
            self.hire(n_parts)
        with nogil:
            self.launch(n_parts)
        return 0


cdef void run_part(void* job, ptrdiff_t part, ptrdiff_t thread) noexcept nogil:
    global is_in_part
    cdef bint was_in_part = is_in_part
    is_in_part = True
    (<Job>job).run(part, thread)
    is_in_part = was_in_part


cdef class Calls(Job):
    cdef object function, on_error

    cdef int heed(self) except -1 nogil:
        with gil:
            try:
                PyErr_CheckSignals()
            except BaseException as error:
                self.on_error(error)
        return 0

    cdef void run(self, Index part, Index thread) noexcept nogil:
        global is_in_part
        is_in_part = False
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

    cdef void add(self, Index part, Index thread, double* total) noexcept nogil:
        pass

    cdef int prepare(self, Index size, Index n_terms) except -1 nogil:
        """This rewinds the arena."""
        self.size, self.spacing, self.n_terms = size, round_up(size, 16), n_terms
        self.hire(n_terms)
        self.arena.rewind()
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
        return heed_signals()

    cdef object result(self):
        out = new_array(self.size)
        cdef double* total = doubles_of(out)
        with nogil:
            self.sum_into(total)
        return out
