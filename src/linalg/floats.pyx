# `line_product` in float32, for lines in cache. They are padded to whole vectors, and to fours of them to be combined.

cdef inline float float_dot(const float* left, const float* right, Index size, const float* ahead) noexcept nogil:
    """`size` is a multiple of 32. It fetches as many values `ahead` meanwhile."""
    cdef vf sums[32]
    cdef Index at, k
    for k in range(32 // VF):
        sums[k] = splat_floats(0)
    for at in range(0, size, 32):
        prefetch(ahead + at)
        prefetch(ahead + at + 16)
        for k in range(32 // VF):
            sums[k] += load_floats(left + at + k * VF) * load_floats(right + at + k * VF)
    for k in range(2, 32 // VF):
        sums[k & 1] += sums[k]
    return floats_sum(sums[0] + sums[1])


cdef double move_and_dot(
    float* total, const float* weights, float distance, const float* moved, const float* line, Index size
) noexcept nogil:
    """total += distance * weights * moved, and then Σ total * weights * line, if there is a line.

    `size` is a multiple of 32. In one loop, the arithmetic is done while the line comes from memory.
    """
    cdef vf sums[32]
    cdef vf weight, own
    cdef Index at, k, run
    cdef double found = 0
    for run in range(0, size, 1024):  # of which float32 keeps the sum well
        for k in range(32 // VF):
            sums[k] = splat_floats(0)
        for at in range(run, min(run + 1024, size), 32):
            if line != NULL:
                prefetch(line + at + 256)
                prefetch(line + at + 272)
            for k in range(32 // VF):
                weight, own = load_floats(weights + at + k * VF), load_floats(total + at + k * VF)
                if distance:
                    own += splat_floats(distance) * (weight * load_floats(moved + at + k * VF))
                    store_floats(total + at + k * VF, own)
                if line != NULL:
                    sums[k] += own * (weight * load_floats(line + at + k * VF))
        for k in range(1, 32 // VF):
            sums[0] += sums[k]
        found += floats_sum(sums[0])
    return found


cdef inline void dot_float_lines(
    const float* x, Lines lines, const float* vectors, Index stride, Scalars out, ClassTile* classes,
) noexcept nogil:
    cdef vf sums[4][5]
    cdef vf entries[4]
    cdef vf factor
    cdef const float* starts[4]
    cdef Index a, k, j, first
    for first in range(0, lines.count, 4):
        for a in range(4):
            starts[a] = x + min(first + a, lines.count - 1) * lines.stride
            for k in range(<Index>sizeof(classes[0])):
                sums[a][k] = splat_floats(0)
        for j in range(lines.length // VF):
            for a in range(4):
                entries[a] = load_floats(starts[a] + j * VF)
            for k in range(<Index>sizeof(classes[0])):
                factor = load_floats(vectors + k * stride + j * VF)
                for a in range(4):
                    sums[a][k] += entries[a] * factor
        for a in range(4):
            if first + a < lines.count:
                for k in range(<Index>sizeof(classes[0])):
                    out.values[(first + a) * out.line_stride + k * out.class_stride] += floats_sum(sums[a][k])


cdef inline void combine_float_lines(
    const float* x, Lines lines, float* vectors, Index stride, const float* factors, ClassTile* classes,
) noexcept nogil:
    cdef vf sums[4][5]
    cdef vf entries[4]
    cdef Index a, k, line, tile
    for tile in range(lines.length // (4 * VF)):
        for k in range(<Index>sizeof(classes[0])):
            for a in range(4):
                sums[a][k] = splat_floats(0)
        for line in range(lines.count):
            for a in range(4):
                entries[a] = load_floats(x + line * lines.stride + (4 * tile + a) * VF)
            if lines.ahead:
                for a in range(max(VF // 4, 1)):
                    prefetch(x + line * lines.stride + 4 * tile * VF + 16 * a + lines.ahead)
            for k in range(<Index>sizeof(classes[0])):
                for a in range(4):
                    sums[a][k] += entries[a] * factors[k * lines.count + line]
        for k in range(<Index>sizeof(classes[0])):
            for a in range(4):
                store_floats(vectors + k * stride + (4 * tile + a) * VF, sums[a][k])


cdef void floats_tile(
    const float* x, Lines lines, float* vectors, Index stride, Scalars out, const float* factors, ClassTile* classes,
) noexcept nogil:
    if factors == NULL:
        dot_float_lines(x, lines, vectors, stride, out, classes)
    else:
        combine_float_lines(x, lines, vectors, stride, factors, classes)


cdef void floats_product(
    const float* x, Lines lines, float* vectors, Index stride, Scalars out, const float* factors, Index n_classes,
) noexcept nogil:
    """With `factors`, vectors[k] = sum(factors[k, line] * line); without, out[line, k] += line @ vectors[k]."""
    cdef Index tile, tiles_left = (n_classes + CLASS_TILE - 1) // CLASS_TILE
    while n_classes:
        tile = (n_classes + tiles_left - 1) // tiles_left
        if tile == 1:
            floats_tile(x, lines, vectors, stride, out, factors, <One*>NULL)
        elif tile == 2 or CLASS_TILE == 2:
            floats_tile(x, lines, vectors, stride, out, factors, <Two*>NULL)
        elif tile == 3:
            floats_tile(x, lines, vectors, stride, out, factors, <Three*>NULL)
        elif tile == 4:
            floats_tile(x, lines, vectors, stride, out, factors, <Four*>NULL)
        else:
            floats_tile(x, lines, vectors, stride, out, factors, <Five*>NULL)
        vectors, n_classes, tiles_left = vectors + tile * stride, n_classes - tile, tiles_left - 1
        if factors == NULL:
            out.values += tile * out.class_stride
        else:
            factors += tile * lines.count
