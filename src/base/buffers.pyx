"""Memory that can be had without the GIL, and the values of NumPy's arrays."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.string cimport memset

from .simd cimport CACHE_LINE, aligned, copy

cdef extern from * nogil:
    """
    #ifdef __linux__
    #include <sys/mman.h>
    #define ask_huge_pages(start, size) madvise((void *)(((size_t)(start) + 4095) & ~(size_t)4095), size, MADV_HUGEPAGE)
    #else
    #define ask_huge_pages(start, size) ((void)0)
    #endif
    """
    void ask_huge_pages(void* start, size_t size)

cdef enum:
    HUGE_BYTES = 1 << 22  # as in NumPy: faults on small pages can cost more than a pass over them

cnp.import_array()

# glibc gives freed memory back to the system, and faulting it in again can double the time of the next fit. Once it has
# freed one large block, as for any array, it keeps up to twice that size (see mallopt). This one is never touched.
PyMem_RawFree(PyMem_RawMalloc(30 << 20))


@cython.final
cdef class Arena:
    """Buffers that start on a cache line, and live until this is rewound or freed."""

    def __cinit__(self):
        self.cursor = &self.first

    def __dealloc__(self):
        cdef Chunk* chunk
        while (chunk := self.first) != NULL:
            self.first = chunk.next
            PyMem_RawFree(chunk)

    cdef void rewind(self) noexcept nogil:
        """The next buffers take the old ones' places in turn, so a job that repeats allocates once."""
        self.cursor = &self.first

    cdef void* take(self, Index count, Index item_size=1) except NULL nogil:
        cdef Index size = count * item_size
        cdef Chunk* chunk = self.cursor[0]
        cdef Chunk* later = NULL if chunk == NULL else chunk.next
        if chunk == NULL or chunk.capacity < size:
            PyMem_RawFree(chunk)
            self.cursor[0] = later
            if (chunk := <Chunk*>PyMem_RawMalloc(size + sizeof(Chunk) + CACHE_LINE)) == NULL:
                with gil:
                    raise MemoryError
            if size >= HUGE_BYTES:
                ask_huge_pages(chunk, size - 4096)
            chunk.next, chunk.capacity = later, size
            self.cursor[0] = chunk
        self.cursor = &chunk.next
        return aligned(chunk + 1)

    cdef double* doubles(self, Index count) except NULL nogil:
        return <double*>self.take(count, sizeof(double))

    cdef double* zeros(self, Index count) except NULL nogil:
        return <double*>memset(self.doubles(count), 0, count * sizeof(double))

    cdef float* floats(self, Index count) except NULL nogil:
        return <float*>self.take(count, sizeof(float))

    cdef int* ints(self, Index count) except NULL nogil:
        return <int*>self.take(count, sizeof(int))

    cdef Index* indices(self, Index count) except NULL nogil:
        return <Index*>self.take(count, sizeof(Index))


cdef void* values_of(object array, int dtype) except? NULL:
    """Much sooner than through a memoryview. None gives NULL."""
    if array is None:
        return NULL
    if not (cnp.PyArray_ISCARRAY_RO(<cnp.ndarray?>array) and cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), dtype)):
        raise ValueError("The array is not contiguous, or of another type.")
    return cnp.PyArray_DATA(array)


cdef double* doubles_of(object array) except? NULL:
    return <double*>values_of(array, cnp.NPY_DOUBLE)


cdef Index* indices_of(object array) except? NULL:
    return <Index*>values_of(array, cnp.NPY_INTP)


cdef object new_array(Index n_rows, Index n_columns=-1, const double* values=NULL):
    """A float64 matrix, or without columns a vector; with a copy of any `values`."""
    cdef cnp.npy_intp shape[2]
    shape[0], shape[1] = n_rows, n_columns
    array = cnp.PyArray_EMPTY(1 + (n_columns >= 0), shape, cnp.NPY_DOUBLE, 0)
    if values != NULL:
        copy(<double*>cnp.PyArray_DATA(array), values, cnp.PyArray_SIZE(array))
    return array
