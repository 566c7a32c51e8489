cimport cython

from .simd cimport Index

cdef struct Chunk:
    Chunk* next
    Index capacity


@cython.final
cdef class Arena:
    cdef Chunk* first
    cdef Chunk** cursor

    cdef void rewind(self) noexcept nogil
    cdef void* take(self, Index count, Index item_size=*) except NULL nogil
    cdef double* doubles(self, Index count) except NULL nogil
    cdef double* zeros(self, Index count) except NULL nogil
    cdef float* floats(self, Index count) except NULL nogil
    cdef int* ints(self, Index count) except NULL nogil
    cdef Index* indices(self, Index count) except NULL nogil


cdef double* doubles_of(object array) except? NULL
cdef Index* indices_of(object array) except? NULL
cdef object new_array(Index n_rows, Index n_columns=*, const double* values=*)
