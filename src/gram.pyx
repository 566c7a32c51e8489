# Weighted Gram matrices, [X, 1].T @ diag(h) @ [X, 1]: the Hessian of the binary loss.
#
# Dense rows are first packed into a panel, centred and scaled so that float32 can hold them. The panel is cut into
# strips three vectors wide, panel[strip, row, :], and each pair of strips gives one square of the result.

from libc.math cimport sqrt

ctypedef fused vector:
    vf
    vd

cdef enum:
    PANEL_DEPTH = 128  # rows summed in the panel's precision before they are added in float64


def strip_width(bint single):
    return 3 * (VF if single else VD)


cdef void pack_rows(
    Matrix matrix, const Index* rows, const double* weights, const double* centre, const double* scale,
    real[:, :, ::1] panel, Index start, Index stop, Scratch scratch, double* expanded,
) noexcept nogil:
    cdef Index width = 3 * (VF if real is float else VD), n_columns = matrix.n_columns, a, j, strip, first, size
    cdef const double* x
    cdef real* out
    cdef double root
    cdef Row row
    for a in range(start, stop):
        matrix.expect(rows[min(a + 4, stop - 1)])
        row, root = matrix.row(rows[a], scratch), sqrt(weights[a])
        x = row.values
        if row.columns != NULL:
            memset(expanded, 0, n_columns * sizeof(double))
            row_add(row, 1, expanded)
            x = expanded
        for strip in range(panel.shape[0]):
            first, out = strip * width, &panel[strip, a, 0]
            size = n_columns - first
            if size >= width:
                for j in range(width):
                    out[j] = <real>((x[first + j] - centre[first + j]) * scale[first + j] * root)
            else:
                for j in range(size):
                    out[j] = <real>((x[first + j] - centre[first + j]) * scale[first + j] * root)
                out[size] = <real>root


def pack_panel(
    Matrix matrix, const Index[::1] rows, const double[::1] weights, const double[::1] centre, const double[::1] scale,
    real[:, :, ::1] panel, Index start, Index stop,
):
    """panel[:, a, :] = sqrt(weights[a]) * [(X[rows[a]] - centre) * scale, 1] for a in [start, stop).

    The padding after that must be zero already. `centre` and `scale` have a spare last element.
    """
    cdef Workspace space = Workspace(matrix)
    cdef double[::1] expanded = np.empty(matrix.n_columns + 1)
    with nogil:
        pack_rows(matrix, &rows[0], &weights[0], &centre[0], &scale[0], panel, start, stop, space.scratch, &expanded[0])


cdef inline void gram_tile(
    const real* left, const real* right, Index depth, double* out, Index out_stride, vector* kind,
) noexcept nogil:
    """out[a, b] += sum_i left[i, a] * right[i, b], for GRAM_TILE columns on the left and a strip on the right."""
    cdef Index lanes = sizeof(vector) // sizeof(real), _i, a, b
    cdef vector sums[GRAM_TILE][3]
    cdef vector entries[3]
    cdef real results[3 * VF]
    if real is float and vector is vf or real is double and vector is vd:
        memset(sums, 0, sizeof(sums))
        for _i in range(depth):
            for b in range(3):
                if real is float:
                    entries[b] = load_floats(right + b * lanes)
                else:
                    entries[b] = load_doubles(right + b * lanes)
            for a in range(GRAM_TILE):
                for b in range(3):
                    sums[a][b] += entries[b] * left[a]
            left += 3 * lanes
            right += 3 * lanes
        for a in range(GRAM_TILE):
            for b in range(3):
                if real is float:
                    store_floats(results + b * lanes, sums[a][b])
                else:
                    store(results + b * lanes, sums[a][b])
            for b in range(3 * lanes):
                out[a * out_stride + b] += results[b]


cdef void add_squares(
    real[:, :, ::1] panel, Index n_rows, Index n_columns, double[:, ::1] out, Index first, Index step,
) noexcept nogil:
    cdef Index width = panel.shape[2], left, right, row, column, depth, square = -1
    cdef double* target
    for left in range(panel.shape[0]):
        for right in range(left + 1):
            square += 1
            if square % step != first:
                continue
            row = 0
            while row < n_rows:
                column, depth = 0, min(<Index>PANEL_DEPTH, n_rows - row)
                while column < min(width, n_columns - left * width):
                    target = &out[left * width + column, right * width]
                    if real is float:
                        gram_tile[float, vf](
                            &panel[left, row, column], &panel[right, row, 0], depth, target, out.shape[1], NULL
                        )
                    else:
                        gram_tile[double, vd](
                            &panel[left, row, column], &panel[right, row, 0], depth, target, out.shape[1], NULL
                        )
                    column += GRAM_TILE
                row += depth


def panel_gram(real[:, :, ::1] panel, Index n_rows, Index n_columns, double[:, ::1] out, Index first, Index step):
    """Add every `step`-th square of the lower triangle of panel.T @ panel to `out`, starting from the `first`."""
    with nogil:
        add_squares(panel, n_rows, n_columns, out, first, step)


def rows_gram(
    Matrix matrix, const Index[::1] rows, const double[::1] weights, const double[::1] centre, const double[::1] scale,
    real[:, :, ::1] panel, double[:, ::1] out,
):
    """`pack_panel` and `panel_gram` in turn, for all the rows on one thread."""
    cdef Workspace space = Workspace(matrix)
    cdef double[::1] expanded = np.empty(matrix.n_columns + 1)
    cdef Index first = 0, count
    with nogil:
        while first < rows.shape[0]:
            count = min(panel.shape[1], rows.shape[0] - first)
            pack_rows(
                matrix, &rows[first], &weights[first], &centre[0], &scale[0], panel, 0, count, space.scratch,
                &expanded[0],
            )
            add_squares(panel, count, matrix.n_columns + 1, out, 0, 1)
            first += count


def sparse_gram(
    Matrix matrix, const double[::1] weights, Index block_start, Index block_stop, double[:, ::1] out,
    Index start, Index stop,
):
    """Add rows [start, stop) of a sparse matrix whose columns [block_start, block_stop) never share a row.

    With r other columns, the intercept last among them, out[:r, :r] gets a matrix A such that A + A.T is their Gram
    matrix. Each later row of `out` belongs to a column of the block: its products with the r others, then its square.
    """
    cdef Workspace space = Workspace(matrix), others = Workspace(matrix)
    cdef double* values = others.scratch.values
    cdef int* columns = others.scratch.columns
    cdef Index block_size = block_stop - block_start, intercept = matrix.n_columns - block_size
    cdef Index i, a, b, size, column, in_block
    cdef double weight, weighted
    cdef double* target
    cdef Row row
    with nogil:
        for i in range(start, stop):
            matrix.expect(min(i + ROWS_AHEAD, stop - 1))
            weight = weights[i]
            if weight == 0:
                continue
            row, size, in_block = matrix.row(i, space.scratch), 0, -1
            for a in range(row.size):
                column = row.columns[a]
                if block_start <= column < block_stop:
                    in_block = a
                else:
                    columns[size] = <int>(column - block_size if column >= block_stop else column)
                    values[size] = row.values[a]
                    size += 1
            for a in range(size):
                target, weighted = &out[columns[a], 0], weight * values[a]
                for b in range(a):
                    target[columns[b]] += weighted * values[b]
                target[columns[a]] += 0.5 * weighted * values[a]
                target[intercept] += weighted
            out[intercept, intercept] += 0.5 * weight
            if in_block >= 0:
                target = &out[intercept + 1 + row.columns[in_block] - block_start, 0]
                weighted = weight * row.values[in_block]
                for b in range(size):
                    target[columns[b]] += weighted * values[b]
                target[intercept] += weighted
                target[intercept + 1] += weighted * row.values[in_block]


def unpack_gram(
    const double[:, ::1] lower, const double[::1] factors, const double[::1] u, const double[::1] v, double[:, ::1] out,
):
    """out = the symmetric matrix of `lower`, scaled by `factors` on both sides, plus u v.T + v u.T."""
    cdef Index i, j, band, size = out.shape[0]
    with nogil:
        for i in range(size):
            for j in range(i + 1):
                out[i, j] = lower[i, j] * factors[i] * factors[j] + (u[i] * v[j] + v[i] * u[j])
        # Mirrored a band of rows at a time, so that each cache line is fetched once.
        for band in range(0, size, 8):
            for i in range(band + 1, size):
                for j in range(band, min(band + 8, i)):
                    out[j, i] = out[i, j]
