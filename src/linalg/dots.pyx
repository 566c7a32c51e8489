# The sums that make up a Hessian.

cdef inline vector zeros(vector* kind) noexcept nogil:
    if vector is vf:
        return splat_floats(0)
    else:
        return splat(0)


cdef inline vector load_whole(const void* values, vector* kind) noexcept nogil:
    if vector is vf:
        return load_floats(<const float*>values)
    else:
        return load_doubles(<const double*>values)


cdef inline void dot_square(
    const real** left, const real** right, Index length, double* sums, Width* height, vector* kind,
) noexcept nogil:
    cdef Index lanes = sizeof(vector) // sizeof(real), i = 0, a, b
    cdef vector totals[3][4]
    cdef vector entries[3]
    cdef vector other
    if real is float and vector is vf or real is double and vector is vd:
        for a in range(<Index>sizeof(height[0])):
            for b in range(4):
                totals[a][b] = zeros(kind)
        while i < length:
            for a in range(<Index>sizeof(height[0])):
                entries[a] = load_whole(left[a] + i, kind)
            for b in range(4):
                other = load_whole(right[b] + i, kind)
                in_register(&other)
                for a in range(<Index>sizeof(height[0])):
                    totals[a][b] += entries[a] * other
            i += lanes
        for a in range(<Index>sizeof(height[0])):
            if real is float:
                four_float_sums(totals[a][0], totals[a][1], totals[a][2], totals[a][3], sums + 4 * a)
            else:
                four_sums(totals[a][0], totals[a][1], totals[a][2], totals[a][3], sums + 4 * a)


cdef void add_dots_in(Dots dots, real* room, vector* kind) noexcept nogil:
    cdef Index a, b, i, first = 0, top, step = CHUNK_BYTES // sizeof(real) + PADDING
    cdef Index padded = round_up(dots.length, sizeof(vector) // sizeof(real))
    cdef const real* left[BAND_LINES]
    cdef const real* right[4]
    cdef const real* line
    cdef double sums[12]
    cdef real* factors = room + BAND_LINES * step
    if dots.weights != NULL:
        for i in range(dots.length):  # tiny products would be subnormal in float32
            factors[i] = <real>(dots.weights[i] if real is double or fabs(dots.weights[i]) > 1e-20 else 0)
        memset(factors + dots.length, 0, (padded - dots.length) * sizeof(real))
    for a in range(dots.n_left):
        left[a] = line = <const real*>dots.left[a] + dots.start
        if dots.weights != NULL:
            left[a] = room + a * step
            for i in range(padded):
                room[a * step + i] = factors[i] * line[i]
    while first < dots.n_right:
        for b in range(4):
            right[b] = <const real*>dots.right[min(first + b, dots.n_right - 1)] + dots.start
        top = max(first - (dots.n_right - dots.n_left), 0) if dots.is_lower else 0
        while top < dots.n_left:
            if top + 3 <= dots.n_left:
                dot_square(&left[top], right, padded, sums, <Three*>NULL, kind)
            elif top + 2 == dots.n_left:
                dot_square(&left[top], right, padded, sums, <Two*>NULL, kind)
            else:
                dot_square(&left[top], right, padded, sums, <One*>NULL, kind)
            for a in range(min(3, dots.n_left - top)):
                for b in range(min(4, dots.n_right - first)):
                    dots.out[(top + a) * dots.stride + first + b] += sums[4 * a + b]
            top += 3
        first += 4


cdef void add_dots(Dots dots) noexcept nogil:
    cdef char room[(BAND_LINES + 1) * (CHUNK_BYTES + 8 * PADDING) + CACHE_LINE]
    if dots.single:
        add_dots_in(dots, <float*>aligned(&room[0]), <vf*>NULL)
    else:
        add_dots_in(dots, <double*>aligned(&room[0]), <vd*>NULL)


cdef void add_outer(
    const Index* downs, const Index* acrosses, const double* values, Index size, const double* weights, Index depth,
    double* out,
) noexcept nogil:
    """For each b <= a, add values[a] * values[b] * weights at out + downs[a] + acrosses[b].

    There is one weight, or a multiple of four.
    """
    cdef Index a, b, four
    cdef double product
    cdef double* row
    cdef double* target
    cdef double* second
    for a in range(size):
        row = out + downs[a]
        if depth == 1:
            product = values[a] * weights[0]
            for b in range((a + 1) >> 1):  # loads before stores, for which they would wait
                target, second = row + acrosses[2 * b], row + acrosses[2 * b + 1]
                target[0], second[0] = target[0] + product * values[2 * b], second[0] + product * values[2 * b + 1]
            if not a & 1:
                row[acrosses[a]] += product * values[a]
            continue
        for b in range(a + 1):
            target, product = row + acrosses[b], values[a] * values[b]
            for four in range(depth // 4):
                add_four(target + 4 * four, product, weights + 4 * four)


cdef void add_weighted(double* total, double factor, const double* weights, const double* x, Index size) noexcept nogil:
    """total += factor * weights * x"""
    cdef Index i
    for i in range(size):
        total[i] += factor * weights[i] * x[i]


cdef double long_dot(const double* x, const double* y, Index size) noexcept nogil:
    """With enough sums at once to hide the latency of each."""
    cdef vd sums[4]
    cdef Index a, i = 0
    if size < 8 * VD:
        return dot(x, y, size)
    for a in range(4):
        sums[a] = splat(0)
    while i + 4 * VD <= size:
        for a in range(4):
            sums[a] += load(x + i + a * VD) * load(y + i + a * VD)
        i += 4 * VD
    return lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3])) + dot(x + i, y + i, size - i)
