# The primitives of simd.h, and the vector loops that several kernels share.

ctypedef Py_ssize_t Index

ctypedef fused real:
    float
    double

cdef extern from "simd.h" nogil:
    # Declared as scalars so that Cython allows arithmetic on them.
    ctypedef double vd
    ctypedef float vf
    enum: VD, VF, CLASS_TILE, GRAM_TILE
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
    vd exp_nonpositive(vd)
    vd log1p_nonnegative(vd)
    void prefetch(const void*)
    void prefetch_near(const void*)
    int supported_level()

cdef enum:
    CACHE_LINE = 64


def cpu_level():
    """Return 2 if this machine runs AVX-512, 1 if it runs AVX2 with FMA, else 0."""
    return supported_level()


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
    if values is None:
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
