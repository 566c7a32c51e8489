# The losses and their derivatives in the margins, a block of rows at a time.

cdef inline vd load_weights(const double* weights, Index i, Index count) noexcept nogil:
    """Lanes past `count` get weight zero."""
    cdef double ones[VD]
    cdef Index lane
    if weights != NULL:
        return load_first(weights + i, count)
    for lane in range(VD):
        ones[lane] = 1
    return splat(1) if count == VD else load_first(&ones[0], count)


cdef double binary_loss(
    const double* z, const double* y, const double* weights, Index n_rows, double* residuals, double* curvature,
) noexcept nogil:
    """Return sum(w * loss) for y in [0, 1], and write w * (p - y) and w * p * (1 - p). `residuals` may be `z`."""
    cdef vd total = splat(0), margin, target, weight, tail, likelier, rarer, wrong
    cdef Index i = 0, count
    while i < n_rows:
        count = lanes_left(i, n_rows)
        margin, target = load_first(z + i, count), load_first(y + i, count)
        weight = load_weights(weights, i, count)
        tail = exp_nonpositive(-magnitude(margin))
        likelier = splat(1) / (splat(1) + tail)
        rarer = tail * likelier
        # Working from the rarer outcome keeps relative accuracy however sure the model is.
        wrong = if_less(margin, splat(0), target, splat(1) - target)
        total += weight * (log1p_nonnegative(tail) + wrong * magnitude(margin))
        if residuals != NULL:
            store_first(residuals + i, weight * if_less(margin, splat(0), rarer - wrong, wrong - rarer), count)
            store_first(curvature + i, weight * rarer * likelier, count)
        i += VD
    return lane_sum(total)


cdef double multinomial_loss(
    double* z, Index stride, Index n_classes, const double* y, const double* weights, Index n_rows,
    double* probabilities, Index probability_stride,
) noexcept nogil:
    """Return sum(w * loss) for class numbers y, write p, and replace the margins by w * (p - [y = k])."""
    cdef vd total = splat(0), target, weight, own_margin, rest, factor, chance, others, distance
    cdef Index i = 0, k, count
    while i < n_rows:
        count = lanes_left(i, n_rows)
        target, weight = load_first(y + i, count), load_weights(weights, i, count)
        subtract_largest(z + i, stride, n_classes)
        own_margin = splat(0)
        for k in range(n_classes):
            own_margin = if_less(magnitude(target - splat(k)), splat(0.5), load(z + k * stride + i), own_margin)
        rest = exponentiate(z + i, z + i, stride, n_classes)
        total += weight * (log1p_nonnegative(rest) - own_margin)
        factor = splat(1) / (splat(1) + rest)
        # 1 - p for the row's own class, without cancellation.
        others = if_less(own_margin, splat(0), splat(1) - exp_nonpositive(own_margin) * factor, rest * factor)
        for k in range(n_classes):
            chance, distance = load(z + k * stride + i) * factor, magnitude(target - splat(k))
            store_first(probabilities + k * probability_stride + i, chance, count)
            store(z + k * stride + i, weight * if_less(distance, splat(0.5), -others, chance))
        i += VD
    return lane_sum(total)


cdef void apply_curvature(
    double* z, Index stride, Index n_classes, const double* curvature, Index curvature_stride, const double* weights,
    Index n_rows,
) noexcept nogil:
    """Multiply changes of the margins by the loss's second derivative, from what the loss kernels wrote."""
    cdef vd mean, weight
    cdef Index i = 0, k, count
    if n_classes == 1:
        for i in range(n_rows):
            z[i] *= curvature[i]
        return
    while i < n_rows:
        count = lanes_left(i, n_rows)
        mean, weight = splat(0), load_weights(weights, i, count)
        for k in range(n_classes):
            mean += load_first(curvature + k * curvature_stride + i, count) * load(z + k * stride + i)
        for k in range(n_classes):
            store(
                z + k * stride + i,
                weight * load_first(curvature + k * curvature_stride + i, count) * (load(z + k * stride + i) - mean),
            )
        i += VD


def log_loss(const double[::1] z, const double[::1] y, const double[::1] weights):
    """Return sum(w * (log(1 + exp(z)) - y * z))."""
    cdef const double* row_weights = optional(weights)
    cdef double total
    with nogil:
        total = binary_loss(&z[0], &y[0], row_weights, z.shape[0], NULL, NULL)
    return total


def largest_ratio(const double[::1] before, const double[::1] after, double floor):
    """Return max((before + floor) / (after + floor)), and at least 1: how far any row's curvature has fallen."""
    cdef vd ratios = splat(1)
    cdef double lanes[VD]
    cdef Index i = 0, count, size = before.shape[0]
    with nogil:
        while i < size:
            count = lanes_left(i, size)
            ratios = larger(
                ratios, (load_first(&before[i], count) + splat(floor)) / (load_first(&after[i], count) + splat(floor))
            )
            i += VD
        store(lanes, ratios)
    return max(lanes)
