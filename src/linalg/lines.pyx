# Products of some contiguous lines with a few vectors, from two register tiles.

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

cdef struct Plain:  # one class at the first power, whose loops are too short to ask about that
    char size[1]

ctypedef fused ClassTile:
    Plain
    One
    Two
    Three
    Four
    Five

ctypedef fused Unroll:
    One
    Four


cdef inline void raise_entries(vd* entries, Index count, int power) noexcept nogil:
    cdef Index a
    if power == 2:
        for a in range(count):
            entries[a] *= entries[a]
    elif power == 0:
        for a in range(count):
            entries[a] = if_less(splat(0), magnitude(entries[a]), splat(1), splat(0))


cdef inline void dot_tile(
    const real* x, Lines lines, const double* vectors, Index stride, Scalars out, ClassTile* classes, Unroll* height,
) noexcept nogil:
    cdef vd sums[4][5]
    cdef vd entries[4]
    cdef vd factor
    cdef Index a, k, j = 0, rest = lines.length % VD
    for a in range(<Index>sizeof(height[0])):
        for k in range(<Index>sizeof(classes[0])):
            sums[a][k] = splat(0)
    while j + VD <= lines.length:
        for a in range(<Index>sizeof(height[0])):
            entries[a] = load(x + a * lines.stride + j)
            if lines.ahead:
                prefetch(x + a * lines.stride + j + lines.ahead)
        raise_entries(entries, sizeof(height[0]), 1 if ClassTile is Plain else lines.power)
        for k in range(<Index>sizeof(classes[0])):
            factor = load(vectors + k * stride + j)
            for a in range(<Index>sizeof(height[0])):
                sums[a][k] += entries[a] * factor
        j += VD
    if rest:
        for a in range(<Index>sizeof(height[0])):
            entries[a] = load_first(x + a * lines.stride + j, rest)
        raise_entries(entries, sizeof(height[0]), lines.power)
        for k in range(<Index>sizeof(classes[0])):
            factor = load_first(vectors + k * stride + j, rest)
            for a in range(<Index>sizeof(height[0])):
                sums[a][k] += entries[a] * factor
    for a in range(<Index>sizeof(height[0])):
        for k in range(<Index>sizeof(classes[0])):
            out.values[a * out.line_stride + k * out.class_stride] += lane_sum(sums[a][k])


cdef inline void combine_tile(
    const real* x, Lines lines, double* vectors, Index stride, Scalars factors, ClassTile* classes, Unroll* width,
    Index count,
) noexcept nogil:
    cdef vd sums[4][5]
    cdef vd entries[4]
    cdef vd factor
    cdef Index a, k, line
    for k in range(<Index>sizeof(classes[0])):
        for a in range(<Index>sizeof(width[0])):
            if Unroll is Four:
                sums[a][k] = load(vectors + k * stride + a * VD)
            else:
                sums[a][k] = load_first(vectors + k * stride, count)
    for line in range(lines.count):
        for a in range(<Index>sizeof(width[0])):
            entries[a] = load(x + a * VD) if Unroll is Four else load_first(x, count)
            if lines.ahead and a * VD * sizeof(real) % CACHE_LINE == 0:
                prefetch(x + a * VD + lines.ahead)
        raise_entries(entries, sizeof(width[0]), 1 if ClassTile is Plain else lines.power)
        for k in range(<Index>sizeof(classes[0])):
            factor = splat(factors.values[line * factors.line_stride + k * factors.class_stride])
            for a in range(<Index>sizeof(width[0])):
                sums[a][k] += entries[a] * factor
        x += lines.stride
    for k in range(<Index>sizeof(classes[0])):
        for a in range(<Index>sizeof(width[0])):
            if Unroll is Four:
                store(vectors + k * stride + a * VD, sums[a][k])
            else:
                store_first(vectors + k * stride, sums[a][k], count)


cdef void tiled_product(
    const real* x, Lines lines, double* vectors, Index stride, Scalars scalars, ClassTile* classes, bint combine,
) noexcept nogil:
    cdef Index at = 0
    if combine:
        while at + 4 * VD <= lines.length:
            combine_tile(x + at, lines, vectors + at, stride, scalars, classes, <Four*>NULL, VD)
            at += 4 * VD
        while at < lines.length:
            combine_tile(
                x + at, lines, vectors + at, stride, scalars, classes, <One*>NULL, lanes_left(at, lines.length)
            )
            at += VD
        return
    while at + 4 <= lines.count:
        dot_tile(x + at * lines.stride, lines, vectors, stride, scalars, classes, <Four*>NULL)
        scalars.values += 4 * scalars.line_stride
        at += 4
    while at < lines.count:
        dot_tile(x + at * lines.stride, lines, vectors, stride, scalars, classes, <One*>NULL)
        scalars.values += scalars.line_stride
        at += 1


cdef void line_product(
    const real* x, Lines lines, double* vectors, Index stride, Scalars scalars, Index n_classes, bint combine,
) noexcept nogil:
    """With `combine`, vectors[k] += sum(scalars[line, k] * line); without, scalars[line, k] += line @ vectors[k]."""
    cdef Index tile, tiles_left = (n_classes + CLASS_TILE - 1) // CLASS_TILE
    while n_classes:
        tile = (n_classes + tiles_left - 1) // tiles_left
        if tile == 1 and lines.power == 1:
            tiled_product(x, lines, vectors, stride, scalars, <Plain*>NULL, combine)
        elif tile == 1:
            tiled_product(x, lines, vectors, stride, scalars, <One*>NULL, combine)
        elif tile == 2 or CLASS_TILE == 2:
            tiled_product(x, lines, vectors, stride, scalars, <Two*>NULL, combine)
        elif tile == 3:
            tiled_product(x, lines, vectors, stride, scalars, <Three*>NULL, combine)
        elif tile == 4:
            tiled_product(x, lines, vectors, stride, scalars, <Four*>NULL, combine)
        else:
            tiled_product(x, lines, vectors, stride, scalars, <Five*>NULL, combine)
        vectors += tile * stride
        scalars.values += tile * scalars.class_stride
        n_classes -= tile
        tiles_left -= 1
