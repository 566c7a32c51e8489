"""The Hessian among some coefficients, from weighted Gram matrices of their columns, which are here called lines.

With several margins, there is a Gram matrix for each pair's coupling, which gives both the pair's own block and its
share of their two diagonal ones. Where the margins use few columns in common, each block is taken by itself instead.
"""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memset

from ..base.members cimport Member
from ..base.pool cimport count_parts, share
from ..base.simd cimport PADDING, TINY, clear, copy, round_up, square
from ..linalg.blas cimport BAND_LINES, CHUNK_BYTES, Dots, Grid, blas
from ..losses.loss cimport chosen
from ..matrices.matrix cimport LOOKAHEAD, Row, take_rooms
from .design cimport FREQUENT_SHARE, Crowd, join_crowd, plain_work, sparse_work

cdef double SINGLE_NOISE = 1e-6  # of the diagonal: above the rounding error of float32's sums
cdef double MOST_SUMS = 4e7  # that the pairs' Gram matrices may hold

cdef enum:
    SPARSE_CHUNK = 64  # rows
    MOST_OWN_SIZE = 128 * 128  # of a result that each part sums for itself, however few they then are

include "frequent.pyx"


cdef inline double count_pairs(Index n_margins) noexcept nogil:
    return max(0.5 * n_margins * (n_margins - 1), 1.0)


cdef inline double pairs_products(double n_lines, Index n_margins) noexcept nogil:
    if n_margins > 1 and count_pairs(n_margins) * n_lines * n_lines > MOST_SUMS:
        return INFINITY
    return count_pairs(n_margins) * (0.5 * n_lines + 3) * (n_lines + 4)


cdef inline double blocks_products(double n_members, Index n_margins) noexcept nogil:
    return (0.5 * n_members + 3 * n_margins) * (n_members + 4 * n_margins)


cdef double dense_cost(Matrix matrix, Extent extent, bint single) noexcept nogil:
    cdef double products = min(
        pairs_products(extent.n_rows, extent.n_margins), blocks_products(extent.count, extent.n_margins)
    )
    cdef double packing = extent.n_rows * (0.5 if matrix.columns == NULL else 0.3 * single)
    packing += matrix.is_sparse * (8 + 1.5 * matrix.n_entries / max(matrix.n_rows, 1))
    return matrix.n_rows * (packing + products * (0.03 if single else 0.06))


cdef double sparse_cost(Matrix matrix, Extent extent) noexcept nogil:
    cdef double length = matrix.n_entries / max(matrix.n_rows, 1.0), n_pairs = count_pairs(extent.n_margins)
    cdef double size = 1 + length * min((extent.n_rows - 1.0) / max(matrix.n_columns, 1), 1.0)
    if not matrix.is_sparse or pairs_products(extent.n_rows, extent.n_margins) == INFINITY:
        return INFINITY
    cdef double work = plain_work(size) if extent.row_work < 0 else extent.row_work
    return matrix.n_rows * (15 + 1.5 * length + 1.5 * n_pairs + work * (0.6 + 0.1 * n_pairs)) + (
        6 * n_pairs * extent.n_rows * extent.n_rows * (n_pairs > 1)
    )


cdef double gram_cost(Matrix matrix, Extent extent, bint single) noexcept nogil:
    return min(dense_cost(matrix, extent, single), sparse_cost(matrix, extent))


@cython.final
cdef class Gram(Summation):
    """Its caller sets `targets`, `rows`, `moments` and `centres`.

    A small result is split by rows. For a large one, the threads share the bands of one chunk of rows after another.
    """

    def __cinit__(self):
        self.layout = Arena.__new__(Arena)

    cdef int find_lines(self, Matrix matrix, Index n_margins) except -1 nogil:
        """Number the members' rows in order of appearance, and sort the members by margin."""
        cdef Index place, k, count = self.members.count
        cdef int* lines = <int*>memset(self.layout.ints(matrix.n_columns + 1), -1, (matrix.n_columns + 1) * sizeof(int))
        cdef Index* columns = self.layout.indices(count)
        cdef Member member
        self.starts = <Index*>self.layout.zeros(n_margins + 2)
        self.order, self.n_lines, self.n_margins = self.layout.indices(count), 0, 0
        for place in range(count):
            member = self.members.listed[place]
            self.starts[member.margin + 2] += 1
            if lines[member.row] < 0:
                lines[member.row], columns[self.n_lines], self.n_lines = <int>self.n_lines, member.row, self.n_lines + 1
        for k in range(n_margins):
            self.n_margins += self.starts[k + 2] > 0
            self.starts[k + 2] += self.starts[k + 1]
        for place in range(count):
            k = self.members.listed[place].margin
            self.order[self.starts[k + 1]] = place
            self.starts[k + 1] += 1
        self.tile.lines, self.tile.columns, self.ones = lines, Choice(columns, 0, self.n_lines), lines[matrix.n_columns]
        if self.ones >= 0:
            columns[self.ones] = 0  # any will do, since ones take its place
        return 0

    cdef void add_bands(self, Band whole) noexcept nogil:
        """The longest first."""
        cdef Index at, height = whole.n_left if self.is_sparse else BAND_LINES
        cdef Band band = whole
        if not (whole.n_left and whole.n_right):
            return
        for at in range((whole.n_left + height - 1) // height - 1, -1, -1):
            band.left, band.n_left = whole.left + at * height, min(height, whole.n_left - at * height)
            band.out = whole.out + at * height * self.stride
            if whole.is_lower:
                band.n_right = at * height + band.n_left
            self.bands[self.n_bands], self.n_bands = band, self.n_bands + 1

    cdef int find_bands(self, Index n_margins) except -1 nogil:
        cdef Index k, other, size = self.n_lines, margin = self.members.listed[0].margin
        cdef Index* starts = self.starts
        self.n_bands = self.n_pairs = 0
        self.bands = <Band*>self.layout.take(
            (n_margins * (n_margins + 1) // 2 if self.n_margins > 1 else 1) * (size // BAND_LINES + 1), sizeof(Band)
        )
        if self.n_margins == 1:
            self.n_pairs = 1
            self.add_bands(Band(margin, margin, 0, size, 0, size, 0, True))
        if self.n_margins > 1:
            for k in range(n_margins):
                for other in range(k + (not self.is_by_pairs)):
                    if self.is_by_pairs:
                        self.add_bands(Band(k, other, 0, size, 0, size, self.n_pairs * size * size, True))
                    else:
                        self.add_bands(
                            Band(
                                k, other, starts[k], starts[k + 1] - starts[k], starts[other],
                                starts[other + 1] - starts[other], starts[k] * self.stride + starts[other], k == other,
                            )
                        )
                    self.n_pairs += 1
        return 0

    cdef int standardise(self, Index n_columns, Index n_margins) except -1 nogil:
        """Float32 needs columns of unit size. They are centred too, if each margin's intercept can undo that."""
        cdef Index line, place, n_intercepts = 0
        cdef double total = self.moments[n_columns].sum, variance
        cdef double* centre = self.layout.doubles(2 * self.n_lines)
        cdef Moments own
        self.intercepts = self.layout.indices(n_margins)
        for place in range(self.members.count):
            if self.members.listed[place].row == n_columns:
                self.intercepts[self.members.listed[place].margin], n_intercepts = place, n_intercepts + 1
        self.is_centred = n_intercepts == self.n_margins
        for line in range(self.n_lines):
            own = self.moments[self.tile.columns.listed[line]]
            centre[line] = self.centres[self.tile.columns.listed[line]] if self.is_centred and line != self.ones else 0
            variance = max(own.squares / total - self.is_centred * square(own.sum / total), 1e-12 * own.squares / total)
            centre[self.n_lines + line] = 1 / sqrt(variance) if variance > TINY and line != self.ones else 1
        self.tile.centre, self.tile.scale = centre, centre + self.n_lines
        return 0

    cdef void pack(self, Bench bench, Choice rows, Index first, Index thread) noexcept nogil:
        """Put some rows in the tile, from its row `first` on."""
        cdef Tile tile = self.tile
        cdef Index at, line, item_size = 8 if tile.scale == NULL else 4, padded = round_up(rows.count, PADDING)
        tile.rows, tile.out = rows, bench.tile + first * item_size
        if not self.is_direct and (<Matrix>self.matrix).n_columns:
            (<Matrix>self.matrix).gather(tile, self.rooms[thread].scratch)
        if padded > rows.count and not self.is_direct:
            for line in range(self.n_lines):
                memset(
                    <char*>tile.out + (line * tile.stride + rows.count) * item_size,
                    0, (padded - rows.count) * item_size,
                )
        if self.ones >= 0:
            for at in range(padded):
                if item_size == 4:
                    (<float*>tile.out)[self.ones * tile.stride + at] = 1
                else:
                    (<double*>tile.out)[self.ones * tile.stride * (not self.is_direct) + at] = 1

    cdef void point(self, Bench bench, Choice rows) noexcept nogil:
        cdef Index at, line
        for at in range(self.n_ordered):
            line = at if self.is_by_pairs else self.tile.lines[self.members.listed[self.order[at]].row]
            if not self.is_direct:
                bench.lines[at] = bench.tile + line * self.tile.stride * (8 if self.tile.scale == NULL else 4)
            elif line == self.ones:
                bench.lines[at] = bench.tile
            else:
                bench.lines[at] = (<Matrix>self.matrix).columns + (
                    self.tile.columns.listed[line] * (<Matrix>self.matrix).column_stride + rows.start
                )

    cdef void multiply(self, Band band, Bench bench, const void** lines, Choice rows, double* total) noexcept nogil:
        (<Loss>self.loss).couple(self.targets, band.k, band.other, rows, bench.couplings)
        blas.add_dots(
            Dots(
                lines + band.left, lines + band.right, bench.couplings, total + band.out, band.n_left, band.n_right, 0,
                rows.count, self.stride, self.tile.scale != NULL, band.is_lower,
            )
        )

    cdef void add_sparse(self, Bench bench, Choice rows, Index thread, double* total) noexcept nogil:
        """A product goes to either triangle, with all pairs of margins side by side."""
        cdef Index at, pair, entry, line, size, in_block, n_rest = self.n_lines - self.n_diagonal, depth = self.depth
        cdef Index* downs = bench.places
        cdef Index* acrosses = downs + (<Matrix>self.matrix).longest_row + 2
        cdef double* values = <double*>bench.tile
        cdef double* weights = bench.couplings + depth * SPARSE_CHUNK
        cdef Row row
        for pair in range(self.n_pairs):
            (<Loss>self.loss).couple(
                self.targets, self.bands[pair].k, self.bands[pair].other, rows, bench.couplings + pair * SPARSE_CHUNK
            )
        clear(weights, depth)
        for at in range(rows.count):
            if rows.listed != NULL:
                (<Matrix>self.matrix).expect(chosen(rows, min(at + LOOKAHEAD, rows.count - 1)))
            row, size, in_block = (<Matrix>self.matrix).row(chosen(rows, at), self.rooms[thread].scratch), 0, -1
            for entry in range(row.size):
                acrosses[size] = line = self.tile.lines[row.columns[entry]]
                values[size], size = row.values[entry], size + (<size_t>line < <size_t>n_rest)
                in_block = entry if line >= n_rest else in_block
            acrosses[size], values[size], size = self.ones, 1, size + (self.ones >= 0)
            if self.n_frequent:
                size = set_aside(self, bench, at, acrosses, values, size)
                for entry in range(size):
                    add_cross(self, bench, at, acrosses[entry], values[entry])
                if in_block >= 0:
                    add_cross(self, bench, at, self.tile.lines[row.columns[in_block]], row.values[in_block])
            for entry in range(size):
                downs[entry], acrosses[entry] = acrosses[entry] * self.stride * depth, acrosses[entry] * depth
            if in_block >= 0:
                downs[size], acrosses[size] = self.tile.lines[row.columns[in_block]] * self.stride, n_rest
                values[size], size = row.values[in_block], size + 1
            for pair in range(self.n_pairs):
                weights[pair] = bench.couplings[pair * SPARSE_CHUNK + at]
            blas.add_outer(downs, acrosses, values, size, weights, depth, total)
        add_core(self, bench, rows.count)

    cdef void add(self, Index part, Index thread, double* total) noexcept nogil:
        cdef Index band, stop = share(self.rows.count, part + 1, self.n_terms)
        cdef Choice rows = Choice(self.rows.listed, share(self.rows.count, part, self.n_terms), 0)
        cdef Bench bench = self.benches[thread]
        while rows.start < stop:
            rows.count = min(self.chunk_rows, stop - rows.start)
            if self.is_sparse:
                self.add_sparse(bench, rows, thread, total)
            else:
                self.pack(bench, rows, 0, thread)
                self.point(bench, rows)
                for band in range(self.n_bands):
                    self.multiply(self.bands[band], bench, bench.lines, rows, total)
            rows.start += rows.count
        if self.n_frequent:
            hand_in(self, bench, total)

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Choice rows = self.chunk
        cdef Index first = 2 * PADDING * part
        if self.stage == BY_ROWS:
            Summation.run(self, part, thread)
        elif self.stage == PACKING:
            rows.start, rows.count = rows.start + first, min(2 * PADDING, rows.count - first)
            self.pack(self.benches[0], rows, first, thread)
        else:
            self.multiply(self.bands[part], self.benches[thread], self.benches[0].lines, rows, self.total)

    cdef int sum_up(self, Matrix matrix, Index size, double work, double* total) except -1 nogil:
        cdef Index thread, n_terms = count_parts(self.rows.count // SPARSE_CHUNK, work, size)
        cdef bint is_by_rows = self.is_sparse or size <= MOST_OWN_SIZE or n_terms >= 16
        self.prepare(size, n_terms if is_by_rows else 1)
        self.hire(n_terms if is_by_rows else count_parts(self.n_bands, work))
        self.rooms = take_rooms(self.arena, matrix, 1, self.n_threads)
        self.benches = <Bench*>self.arena.take(self.n_threads, sizeof(Bench))
        for thread in range(self.n_threads):
            if self.is_sparse:
                self.benches[thread].tile = <char*>self.arena.doubles(matrix.longest_row + 2)
                self.benches[thread].places = self.arena.indices(2 * matrix.longest_row + 4)
                if self.n_frequent:
                    take_frequent_room(self, self.benches + thread)
            elif is_by_rows or thread == 0:
                self.benches[thread].tile = <char*>self.arena.take(
                    1 if self.is_direct else self.n_lines, CHUNK_BYTES + 64
                )
                self.benches[thread].lines = <const void**>self.arena.take(self.n_ordered, sizeof(void*))
            self.benches[thread].couplings = self.arena.doubles(self.depth * (self.chunk_rows + 1))
        if is_by_rows:
            self.stage = BY_ROWS
            return self.sum_into(total)
        clear(total, size)
        self.total, self.chunk = total, Choice(self.rows.listed, 0, 0)
        while self.chunk.start < self.rows.count:
            self.chunk.count, self.stage = min(self.chunk_rows, self.rows.count - self.chunk.start), PACKING
            self.launch((self.chunk.count + 2 * PADDING - 1) // (2 * PADDING))
            self.point(self.benches[0], self.chunk)
            self.stage = MULTIPLYING
            self.launch(self.n_bands)
            self.chunk.start += self.chunk.count
        return 0

    cdef void assemble(self, const double* sums, Index n_margins, double* out) noexcept nogil:
        """The Hessian of several margins."""
        cdef Index a, b, low, high, k, other, count = self.members.count, size = self.n_lines
        cdef Index apart = 1 if self.is_sparse else size * size
        cdef Member first, second
        cdef double value
        for a in range(count):
            first = self.members.listed[self.order[a]]
            for b in range(a + 1):
                second, value = self.members.listed[self.order[b]], 0
                low, high, k = self.tile.lines[first.row], self.tile.lines[second.row], first.margin
                low, high = min(low, high), max(low, high)
                if not self.is_by_pairs:
                    value = sums[a * count + b]
                elif k != second.margin:
                    value = pair_sum(self, sums + (k * (k - 1) // 2 + second.margin) * apart, high, low)
                else:
                    for other in range(k):
                        value += pair_sum(self, sums + (k * (k - 1) // 2 + other) * apart, high, low)
                    for other in range(k + 1, n_margins):
                        value += pair_sum(self, sums + (other * (other - 1) // 2 + k) * apart, high, low)
                value = value if k == second.margin else -value
                out[self.order[a] * count + self.order[b]] = out[self.order[b] * count + self.order[a]] = value

    cdef void undo_standard(self, double* out) noexcept nogil:
        """First in the rows, and then in the columns. The intercepts' own stay as they are."""
        cdef Index a, b, line, count = self.members.count
        cdef const double* intercept
        cdef double* row
        cdef double size, centre
        for a in range(count):
            row, line = out + a * count, self.tile.lines[self.members.listed[a].row]
            if line != self.ones:
                size, centre = 1 / self.tile.scale[line], self.tile.centre[line]
                intercept = out + self.intercepts[self.members.listed[a].margin] * count if centre else row
                row[a] *= 1 + SINGLE_NOISE
                for b in range(count):
                    row[b] = size * row[b] + centre * intercept[b]
        for b in range(count):  # `order` has served
            self.order[b] = self.tile.lines[self.members.listed[b].row]
        for a in range(count):
            row = out + a * count
            for b in range(count):
                centre = self.tile.centre[self.order[b]]
                row[b] = row[b] / self.tile.scale[self.order[b]]
                row[b] += centre * row[self.intercepts[self.members.listed[b].margin] if centre else b]

    cdef int move_centres(self, const double* hessian) except -1 nogil:
        """To the means under this curvature. A long tail, once it has none, leaves the plain mean far from those."""
        cdef Index place, line, ones, count = self.members.count
        cdef double* sums = self.layout.zeros(2 * self.n_lines)
        cdef double* totals = sums + self.n_lines
        for place in range(count):
            line = self.tile.lines[self.members.listed[place].row]
            ones = self.intercepts[self.members.listed[place].margin]
            sums[line] += hessian[ones * count + place]
            totals[line] += hessian[ones * count + ones]
        for line in range(self.n_lines):
            if line != self.ones and fabs(sums[line] / totals[line]) < INFINITY:
                self.centres[self.tile.columns.listed[line]] = sums[line] / totals[line]
        return 0

    cdef int compute(
        self, Matrix matrix, Loss loss, Members members, Index n_diagonal, bint single, double* out
    ) except -1 nogil:
        cdef Index line, count = members.count
        if not count:
            return 0
        self.layout.rewind()
        self.matrix, self.loss, self.members, self.n_diagonal = <void*>matrix, <void*>loss, members, n_diagonal
        self.find_lines(matrix, loss.n_margins)
        cdef Index n_margins = loss.n_margins if self.n_margins > 1 else 1
        cdef Extent extent = Extent(count, self.n_lines, n_margins, -1)
        cdef Crowd crowd = Crowd(0, 0, 0)
        if self.moments != NULL:
            for line in range(self.n_lines):
                join_crowd(&crowd, density_of(self, line))
            extent.row_work = sparse_work(crowd, n_margins)
        cdef double cost = dense_cost(matrix, extent, single)
        self.is_sparse = n_diagonal or sparse_cost(matrix, extent) < cost
        find_frequent(self, crowd.n_frequent * (self.is_sparse and 0 <= extent.row_work < plain_work(crowd.size)))
        self.is_by_pairs = self.is_sparse or (
            pairs_products(self.n_lines, n_margins) <= blocks_products(count, n_margins)
        )
        self.n_ordered = self.n_lines if self.is_by_pairs else count
        self.stride, single = self.n_ordered - n_diagonal + (n_diagonal > 0), single and not self.is_sparse
        self.find_bands(loss.n_margins)
        self.depth = round_up(self.n_pairs, 4) if self.is_sparse and n_margins > 1 else 1
        self.is_direct = matrix.columns != NULL and self.rows.listed == NULL and not single
        self.chunk_rows = SPARSE_CHUNK if self.is_sparse else CHUNK_BYTES // (4 if single else 8)
        self.tile.stride, self.tile.scale = self.chunk_rows + (16 if single else 8), NULL
        if single:
            self.standardise(matrix.n_columns, loss.n_margins)
        cdef Index size = self.n_ordered * self.stride * (max(self.depth, self.n_pairs) if self.is_by_pairs else 1)
        cdef double* sums = out if n_margins == 1 else self.layout.doubles(size)
        cost = sparse_cost(matrix, extent) if self.is_sparse else cost
        self.sum_up(matrix, size, 4 * cost * self.rows.count / max(matrix.n_rows, 1), sums)
        if n_margins == 1:
            mirror(out, count - n_diagonal, self.stride, self.is_sparse)
        else:
            self.assemble(sums, n_margins, out)
        if single:
            self.undo_standard(out)
        return self.move_centres(out) if single and self.is_centred else 0


cdef inline double pair_sum(Gram gram, const double* sums, Index high, Index low) noexcept nogil:
    cdef double value = sums[(high * gram.n_lines + low) * gram.depth]
    return value + sums[(low * gram.n_lines + high) * gram.depth] if gram.is_sparse and low < high else value


cdef void mirror(double* matrix, Index size, Index stride, bint is_sum) noexcept nogil:
    """Make it symmetric, from its lower triangle or from the sum of both. Each cache line is fetched once."""
    cdef Index i, j, first = 0
    while first < size:
        for i in range(first + 1, size):
            for j in range(first, min(first + 8, i)):
                matrix[i * stride + j] += matrix[j * stride + i] if is_sum else 0
                matrix[j * stride + i] = matrix[i * stride + j]
        first += 8
