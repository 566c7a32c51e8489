# The primitives of simd.h, and short loops over them. Each module compiles these for its own instruction set.

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

ctypedef Py_ssize_t Index

ctypedef fused real:
    float
    double

ctypedef fused integer:
    int32_t
    int64_t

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
    void four_sums(vd, vd, vd, vd, double* out)
    void four_float_sums(vf, vf, vf, vf, double* out)
    void add_four(double* total, double factor, const double* x)
    void add_few(double* total, double factor, const double* x, Index count)
    void in_register(void* vector)
    vf exp_floats(vf)
    vd exp_nonpositive(vd)
    vd log1p_nonnegative(vd)
    void prefetch(const void*)
    void prefetch_near(const void*)
    int supported_level()

cdef extern from *:
    """
    #define TINY 1e-250
    """
    const double TINY  # stands in for a divisor of zero

cdef enum:
    CACHE_LINE = 64
    PADDING = 16  # a multiple of every build's lanes


cdef inline void* aligned(void* address) noexcept nogil:
    return <char*>address + (-<size_t>address) % CACHE_LINE


cdef inline double square(double x) noexcept nogil:
    return x * x


cdef inline double clipped(double value, double lower, double upper) noexcept nogil:
    return min(max(value, lower), upper)


cdef inline double shrunk(double value, double threshold) noexcept nogil:
    return value - clipped(value, -threshold, threshold)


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


cdef inline void copy(double* target, const double* source, Index size) noexcept nogil:
    memcpy(target, source, size * sizeof(double))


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
    while i + 4 * VD <= size:
        total += (load(values + i) + load(values + i + VD)) + (load(values + i + 2 * VD) + load(values + i + 3 * VD))
        i += 4 * VD
    while i + VD <= size:
        total += load(values + i)
        i += VD
    return lane_sum(total + load_first(values + i, size - i) if i < size else total)


cdef inline uint64_t shuffle_runs(Index* order, Index n_runs, Index length, uint64_t state) noexcept nogil:
    """Fisher-Yates from a linear congruential generator's high bits: several times faster than NumPy's."""
    cdef Index i, at, other
    for i in range(n_runs - 1, 0, -1):
        state = state * 6364136223846793005ULL + 1442695040888963407ULL
        other = <Index>(<int64_t>(state >> 11) * (1.0 / 9007199254740992.0) * i + 0.5)
        for at in range(length):
            order[i * length + at], order[other * length + at] = order[other * length + at], order[i * length + at]
    return state
