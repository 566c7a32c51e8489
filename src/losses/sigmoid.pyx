# From margins to probabilities. Blocks of margins are class-major, z[k * stride + i], padded to whole vectors.

cdef inline vd sigmoid_of(vd z) noexcept nogil:
    cdef vd tail = exp_nonpositive(-magnitude(z))
    return if_less(z, splat(0), tail, splat(1)) / (splat(1) + tail)


cdef inline double scalar_sigmoid(double z) noexcept nogil:
    return 1 / (1 + exp(-z))


cdef inline vd log_sigmoid_of(vd z) noexcept nogil:
    return -(larger(-z, splat(0)) + log1p_nonnegative(exp_nonpositive(-magnitude(z))))


cdef struct LogSum:  # Σ weight log(1 + t). Without weights, one logarithm serves the product of many
    vd total
    vd excess  # of that product over one, which keeps the digits of a tiny t
    Index count


cdef inline void add_log1p(LogSum* logs, vd t, vd weight, bint is_weighted) noexcept nogil:
    """t is under the number of classes. If not `is_weighted`, the weights are one, or zero in the padding."""
    if is_weighted:
        logs.total += weight * log1p_nonnegative(t)
        return
    t *= weight
    logs.excess, logs.count = logs.excess * (t + splat(1)) + t, logs.count + 1
    if logs.count == 32:
        logs[0] = LogSum(logs.total + log1p_nonnegative(logs.excess), splat(0), 0)


cdef inline double log_sum(LogSum logs) noexcept nogil:
    return lane_sum(logs.total + log1p_nonnegative(logs.excess))


cdef inline void subtract_largest(double* z, Index stride, Index n_classes) noexcept nogil:
    """Shift one vector of rows so that each row's largest margin is zero."""
    cdef vd largest = load(z)
    cdef Index k
    for k in range(1, n_classes):
        largest = larger(largest, load(z + k * stride))
    for k in range(n_classes):
        store(z + k * stride, load(z + k * stride) - largest)


cdef inline vd exponentiate(const double* z, double* out, Index stride, Index n_classes) noexcept nogil:
    """out = exp(z) for shifted margins. Returns the sum less one, which stays exact when one class dominates."""
    cdef vd below = splat(0), ties = splat(-1), margin, power
    cdef Index k
    for k in range(n_classes):
        margin = load(z + k * stride)
        power = exp_nonpositive(margin)
        below += if_less(margin, splat(0), power, splat(0))
        ties += if_less(margin, splat(0), splat(0), power)
        if out != NULL:
            store(out + k * stride, power)
    return below + ties


cdef void softmax_block(double* z, Index stride, Index n_classes, Index n_rows, bint logarithm) noexcept nogil:
    cdef Index i = 0, k
    cdef vd factor
    while i < n_rows:
        subtract_largest(z + i, stride, n_classes)
        if logarithm:
            factor = log1p_nonnegative(exponentiate(z + i, NULL, stride, n_classes))
            for k in range(n_classes):
                store(z + k * stride + i, load(z + k * stride + i) - factor)
        else:
            factor = splat(1) / (splat(1) + exponentiate(z + i, z + i, stride, n_classes))
            for k in range(n_classes):
                store(z + k * stride + i, load(z + k * stride + i) * factor)
        i += VD


cdef void sigmoids(const real* z, real* out, Index size) noexcept nogil:
    cdef Index i = 0, lane
    cdef double lanes[VD]
    while i + VD <= size:
        store(lanes, sigmoid_of(load(z + i)))
        for lane in range(VD):
            out[i + lane] = <real>lanes[lane]
        i += VD
    if i < size:
        store(lanes, sigmoid_of(load_first(z + i, size - i)))
        for lane in range(size - i):
            out[i + lane] = <real>lanes[lane]


cdef class Sigmoids(Job):
    cdef const void* z
    cdef void* out
    cdef Index size
    cdef bint single

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index start = share(self.size, part, self.n_parts), stop = share(self.size, part + 1, self.n_parts)
        if self.single:
            sigmoids(<const float*>self.z + start, <float*>self.out + start, stop - start)
        else:
            sigmoids(<const double*>self.z + start, <double*>self.out + start, stop - start)


def sigmoid(const real[::1] z, real[::1] out):
    """out = 1 / (1 + exp(-z))"""
    cdef Sigmoids job = Sigmoids()
    if z.shape[0]:
        job.z, job.out, job.size, job.single = &z[0], &out[0], z.shape[0], real is float
        job.start(count_parts(job.size, 4.0 * job.size))
