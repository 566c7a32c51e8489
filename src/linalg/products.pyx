# Matrix products from one register tile, in float32 or float64, with the sums kept in float64.
# They are our own because BLAS's threads spin beside the pool's, and can be limited only for the whole process.

ctypedef fused Width:  # of a tile, in vectors
    One
    Two
    Three

ctypedef fused vector:
    vf
    vd

cdef enum:
    STRIP_BYTES = 24576  # of the right operand, so that they stay in the nearest cache
    PRODUCT_ROWS = 96  # and the left operand's stay in the next


cdef inline Index strip_width(const real* kind) noexcept nogil:
    return 3 * (VF if real is float else VD)


cdef inline void sum_tile(
    const real* left, Grid grid, Index n_rows, const real* right, Index depth, real* results, Width* width,
    vector* kind,
) noexcept nogil:
    cdef Index lanes = sizeof(vector) // sizeof(real), _i, a, b
    cdef Index offsets[TILE_ROWS]
    cdef vector sums[TILE_ROWS][3]
    cdef vector entries[3]
    if real is float and vector is vf or real is double and vector is vd:
        for a in range(TILE_ROWS):
            offsets[a] = min(a, n_rows - 1) * grid.down
            for b in range(<Index>sizeof(width[0])):
                if real is float:
                    sums[a][b] = splat_floats(0)
                else:
                    sums[a][b] = splat(0)
        for _i in range(depth):
            for b in range(<Index>sizeof(width[0])):
                if real is float:
                    entries[b] = load_floats(right + b * lanes)
                else:
                    entries[b] = load_doubles(right + b * lanes)
            for a in range(TILE_ROWS):
                for b in range(<Index>sizeof(width[0])):
                    sums[a][b] += entries[b] * left[offsets[a]]
            left += grid.across
            right += 3 * lanes
        for a in range(TILE_ROWS):
            for b in range(<Index>sizeof(width[0])):
                if real is float:
                    store_floats(results + (3 * a + b) * lanes, sums[a][b])
                else:
                    store(results + (3 * a + b) * lanes, sums[a][b])


cdef inline void sum_tile_of(
    const real* left, Grid grid, Index n_rows, const real* right, Index depth, real* results, Width* width,
) noexcept nogil:
    if real is float:
        sum_tile(left, grid, n_rows, right, depth, results, width, <vf*>NULL)
    else:
        sum_tile(left, grid, n_rows, right, depth, results, width, <vd*>NULL)


cdef void add_strip(
    const real* left, Grid grid, Index n_rows, const real* strip, Index depth, Index n_columns, double factor,
    double* out, Index out_stride,
) noexcept nogil:
    """out += factor * left @ strip[:, :n_columns], for a strip of `strip_width` contiguous columns."""
    cdef Index width = strip_width(left), a, b
    cdef real results[TILE_ROWS * 3 * VF]
    while n_rows > 0:
        if 3 * n_columns > 2 * width:
            sum_tile_of(left, grid, n_rows, strip, depth, &results[0], <Three*>NULL)
        elif 3 * n_columns > width:
            sum_tile_of(left, grid, n_rows, strip, depth, &results[0], <Two*>NULL)
        else:
            sum_tile_of(left, grid, n_rows, strip, depth, &results[0], <One*>NULL)
        for a in range(min(n_rows, <Index>TILE_ROWS)):
            b = 0
            while b + VD <= n_columns:
                store(out + b, load(out + b) + splat(factor) * load(&results[a * width + b]))
                b += VD
            for b in range(b, n_columns):
                out[b] += factor * results[a * width + b]
            out += out_stride
        left += TILE_ROWS * grid.down
        n_rows -= TILE_ROWS


cdef void add_product(
    const real* left, Grid left_grid, const double* right, Grid right_grid, Index n_rows, Index depth, Index n_columns,
    double factor, double* out, Index out_stride,
) noexcept nogil:
    """out += factor * left @ right, multiplied in the precision of `left`."""
    cdef char room[STRIP_BYTES + CACHE_LINE]
    cdef real* strip = <real*>aligned(&room[0])
    cdef Index width = strip_width(left), n_slabs = depth * width * <Index>sizeof(real) // (STRIP_BYTES + 1) + 1
    cdef Index slab, first, size, column, count, i, j
    cdef const double* source
    for slab in range(n_slabs):
        first = share(depth, slab, n_slabs)
        size, column = share(depth, slab + 1, n_slabs) - first, 0
        while column < n_columns:
            count = min(width, n_columns - column)
            for i in range(size):
                source = right + (first + i) * right_grid.down + column * right_grid.across
                if count < width:  # only the last vector in use has spare lanes
                    memset(
                        strip + i * width + (count - 1) // (width // 3) * (width // 3), 0,
                        sizeof(vf) if real is float else sizeof(vd),
                    )
                if right_grid.across == 1 and count == width:
                    prefetch_range(source + width, width * sizeof(double) - CACHE_LINE)
                    for j in range(strip_width(left)):
                        strip[i * width + j] = <real>source[j]
                elif right_grid.across == 1:
                    for j in range(count):
                        strip[i * width + j] = <real>source[j]
                else:
                    for j in range(count):
                        strip[i * width + j] = <real>source[j * right_grid.across]
            add_strip(
                left + first * left_grid.across, left_grid, n_rows, strip, size, count, factor, out + column, out_stride
            )
            column += width


cdef inline Grid grid_of(const double[:, :] matrix) noexcept nogil:
    return Grid(matrix.strides[0] // <Index>sizeof(double), matrix.strides[1] // <Index>sizeof(double))


cdef class Product(Job):
    cdef const double[:, :] left, right
    cdef double[:, ::1] out
    cdef Index n_bands

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index n_slices = self.n_parts // self.n_bands, band = part // n_slices, piece = part % n_slices
        cdef Index top = band * PRODUCT_ROWS, first = share(self.out.shape[1], piece, n_slices)
        add_product(
            &self.left[top, 0], grid_of(self.left), &self.right[0, first], grid_of(self.right),
            min(<Index>PRODUCT_ROWS, self.out.shape[0] - top), self.left.shape[1],
            share(self.out.shape[1], piece + 1, n_slices) - first, 1, &self.out[top, first], self.out.shape[1],
        )


def product(const double[:, :] left, const double[:, :] right):
    """left @ right"""
    cdef Product job = Product()
    cdef double work = <double>left.shape[0] * left.shape[1] * right.shape[1]
    out = np.zeros((left.shape[0], right.shape[1]))
    if work:
        job.left, job.right, job.out = left, right, out
        job.n_bands = (left.shape[0] + PRODUCT_ROWS - 1) // PRODUCT_ROWS
        job.hire(count_parts(MOST_PARTS, work / 8))
        job.start(job.n_bands * count_parts(right.shape[1] // (2 * PRODUCT_ROWS), work / 8 / job.n_bands))
    return out


def inner(first, second):
    """The sum of the products of two arrays of one shape."""
    cdef cnp.ndarray a = cnp.PyArray_FROM_OTF(first, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY)
    cdef cnp.ndarray b = cnp.PyArray_FROM_OTF(second, cnp.NPY_DOUBLE, cnp.NPY_ARRAY_IN_ARRAY)
    if cnp.PyArray_SIZE(a) != cnp.PyArray_SIZE(b):
        raise ValueError("The arrays differ in size.")
    return dot(<double*>cnp.PyArray_DATA(a), <double*>cnp.PyArray_DATA(b), cnp.PyArray_SIZE(a))
