# The primitives of simd.h, and the vector loops that several kernels share. The imports serve all the files.

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, exp, fabs, log, sqrt  # no-cython-lint
from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t  # no-cython-lint
from libc.string cimport memcpy, memset  # no-cython-lint

import numpy as np  # no-cython-lint

cnp.import_array()

ctypedef Py_ssize_t Index

ctypedef fused real:
    float
    double

cdef extern from "simd.h" nogil:
    # Declared as scalars so that Cython allows arithmetic on them.
    ctypedef double vd
    ctypedef float vf
    enum: VD, VF, CLASS_TILE, TILE_ROWS
    vd splat(double)
    vf splat_floats(float)
    vd load_doubles(const double*)
    vd load_widened(const float*)
    vf load_floats(const float*)
    vd load_first_doubles(const double*, Index)
    vd load_first_widened(const float*, Index)
    void store(double*, vd)
    void store_floats(float*, vf)
    void store_first(double*, vd, Index)
    double lane_sum(vd)
    vd if_less(vd a, vd b, vd yes, vd no)
    vd magnitude(vd)
    vd larger(vd, vd)
    vd with_sign_of(vd size, vd sign)
    vf larger_floats(vf, vf)
    float floats_sum(vf)
    float floats_largest(vf)
    vf exp_floats(vf)
    vd exp_nonpositive(vd)
    vd log1p_nonnegative(vd)
    void prefetch(const void*)
    void prefetch_near(const void*)
    int supported_level()

cdef enum:
    CACHE_LINE = 64


# A tile's size is the size of a type, which makes it a constant that the C compiler unrolls on.
cdef struct One:
    char size[1]
cdef struct Two:
    char size[2]
cdef struct Three:
    char size[3]
cdef struct Four:
    char size[4]
cdef struct Five:
    char size[5]


cdef class Arena:
    """Buffers that start on a cache line, and live as long as this does."""

    cdef list arrays

    def __cinit__(self):
        self.arrays = []

    cdef void* take(self, Index n_bytes) except NULL:
        cdef cnp.npy_intp size = n_bytes + CACHE_LINE
        self.arrays.append(array := cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0))
        return aligned(cnp.PyArray_DATA(array))

    cdef double* doubles(self, Index count) except NULL:
        return <double*>self.take(count * sizeof(double))

    cdef double* zeros(self, Index count) except NULL:
        return <double*>memset(self.doubles(count), 0, count * sizeof(double))

    cdef Index* indices(self, Index count) except NULL:
        return <Index*>self.take(count * sizeof(Index))


cdef inline void* aligned(void* address) noexcept nogil:
    return <char*>address + (-<size_t>address) % CACHE_LINE


def cpu_level():
    """Return 2 if this machine runs AVX-512, 1 if it runs AVX2 with FMA, else 0."""
    return supported_level()


cdef inline double square(double x) noexcept nogil:
    return x * x


def vector_lanes():
    """How many doubles this build's vectors hold."""
    return VD


cdef inline vd load(const real* source) noexcept nogil:
    if real is double:
        return load_doubles(source)
    else:
        return load_widened(source)


cdef inline vd load_first(const real* source, Index count) noexcept nogil:
    if real is double:
        return load_first_doubles(source, count)
    else:
        return load_first_widened(source, count)


cdef inline Index lanes_left(Index position, Index stop) noexcept nogil:
    return min(<Index>VD, stop - position)


cdef inline Index round_up(Index count, Index multiple) noexcept nogil:
    return (count + multiple - 1) // multiple * multiple


cdef inline const double* optional(const double[::1] values) noexcept nogil:
    if values is None or values.shape[0] == 0:
        return NULL
    return &values[0]


cdef inline const double* advanced(const double* values, Index count) noexcept nogil:
    if values == NULL:
        return NULL
    return values + count


cdef inline void prefetch_range(const void* start, Index size) noexcept nogil:
    cdef Index line
    for line in range(size // CACHE_LINE + 2):
        prefetch(<const char*>start + line * CACHE_LINE)


cdef inline double dot(const real* x, const double* y, Index size) noexcept nogil:
    cdef vd even = splat(0), odd = splat(0)
    cdef Index i = 0
    while i + 2 * VD <= size:
        even += load(x + i) * load(y + i)
        odd += load(x + i + VD) * load(y + i + VD)
        i += 2 * VD
    while i < size:
        even += load_first(x + i, lanes_left(i, size)) * load_first(y + i, lanes_left(i, size))
        i += VD
    return lane_sum(even + odd)


cdef inline void add_scaled(double* total, double factor, const double* x, Index size) noexcept nogil:
    """total += factor * x"""
    cdef Index i = 0
    while i + VD <= size:
        store(total + i, load(total + i) + splat(factor) * load(x + i))
        i += VD
    if i < size:
        store_first(total + i, load_first(total + i, size - i) + splat(factor) * load_first(x + i, size - i), size - i)


cdef inline void clear(double* values, Index size) noexcept nogil:
    memset(values, 0, size * sizeof(double))


cdef inline double largest_lane(vd values) noexcept nogil:
    cdef double lanes[VD]
    cdef Index lane
    store(lanes, values)
    for lane in range(1, VD):
        lanes[0] = max(lanes[0], lanes[lane])
    return lanes[0]


cdef inline double uniform(uint64_t number) noexcept nogil:
    """A draw from (0, 1) that depends on `number` alone, by SplitMix64's mixing."""
    number = (number + 1) * 0x9e3779b97f4a7c15ULL
    number = (number ^ (number >> 30)) * 0xbf58476d1ce4e5b9ULL
    number = (number ^ (number >> 27)) * 0x94d049bb133111ebULL
    return (<int64_t>(number >> 12) + 0.5) * (1.0 / 4503599627370496.0)


cdef inline double vector_sum(const double* values, Index size) noexcept nogil:
    cdef vd total = splat(0)
    cdef Index i = 0
    while i + VD <= size:
        total += load(values + i)
        i += VD
    return lane_sum(total + load_first(values + i, size - i) if i < size else total)


cdef double* doubles_of(object array) except? NULL:
    """The values of a contiguous float64 array, much sooner than through a memoryview. None gives NULL."""
    if array is None:
        return NULL
    if not (cnp.PyArray_ISCARRAY_RO(<cnp.ndarray?>array) and cnp.PyArray_TYPE(array) == cnp.NPY_DOUBLE):
        raise ValueError("The array is not contiguous float64.")
    return <double*>cnp.PyArray_DATA(array)


def centre_rows(double[:, ::1] values):
    """Take from each row its mean."""
    cdef Index i, k, width = values.shape[1]
    cdef double mean
    with nogil:
        for i in range(values.shape[0]):
            mean = vector_sum(&values[i, 0], width) / width
            for k in range(width):
                values[i, k] -= mean


def add_multiple(total, double factor, values):
    """total += factor * values, for contiguous arrays of one shape."""
    cdef double* target = doubles_of(total)
    cdef const double* source = doubles_of(values)
    cdef Index size = min(cnp.PyArray_SIZE(total), cnp.PyArray_SIZE(values))
    with nogil:
        add_scaled(target, factor, source, size)
