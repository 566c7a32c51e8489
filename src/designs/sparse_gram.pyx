# Weighted Gram matrices of a sparse [X, 1]: row by row while the result fits in cache, and else column by column.

cdef enum:
    CACHED_WIDTH = 400  # of the result
    LEAST_ROW_SIZE = 12  # shorter rows have too few products to repay sorting their entries by column
    CHUNK_ENTRIES = 1 << 18

cdef struct Visit:  # an entry of a packed row
    int32_t first  # the row's first entry
    int32_t own


cdef class SparseGram(RowPass):
    cdef const double* weights
    cdef Index block_start, block_stop
    cdef Scratch* others

    cdef void visit(self, Block block, Index thread, double* out) noexcept nogil:
        cdef double* values = self.others[thread].values
        cdef int* columns = self.others[thread].columns
        cdef Index block_size = self.block_stop - self.block_start, intercept = self.matrix.n_columns - block_size
        cdef Index i, a, b, size, column, in_block, stride = intercept + 2
        cdef double weight, weighted
        cdef double* target
        cdef Row row
        for i in range(block.start, block.start + block.n_rows):
            self.matrix.expect(min(i + ROWS_AHEAD, self.matrix.n_rows - 1))
            weight = self.weights[i]
            if weight == 0:
                continue
            row, size, in_block = self.matrix.row(i, self.rooms[thread].scratch), 0, -1
            for a in range(row.size):
                column = row.columns[a]
                if self.block_start <= column < self.block_stop:
                    in_block = a
                else:
                    columns[size] = <int>(column - block_size if column >= self.block_stop else column)
                    values[size] = row.values[a]
                    size += 1
            for a in range(size):
                target, weighted = out + columns[a] * stride, weight * values[a]
                for b in range(a):
                    target[columns[b]] += weighted * values[b]
                target[columns[a]] += 0.5 * weighted * values[a]
                target[intercept] += weighted
            out[intercept * stride + intercept] += 0.5 * weight
            if in_block >= 0:
                target = out + (intercept + 1 + row.columns[in_block] - self.block_start) * stride
                weighted = weight * row.values[in_block]
                for b in range(size):
                    target[columns[b]] += weighted * values[b]
                target[intercept] += weighted
                target[intercept + 1] += weighted * row.values[in_block]


cdef class GramByColumn(Job):
    """Packs a chunk of rows, scaled by the roots of their weights. Each part then owns some rows of the result."""

    cdef Arena arena
    cdef double* out
    cdef double* values
    cdef int32_t* places  # of each entry, its row of the result
    cdef Visit* visits  # by place
    cdef int32_t* ends  # of each place's visits
    cdef Index n_places, stride, n_entries

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index place = part, at, entry
        cdef const int32_t* places = self.places
        cdef const double* values = self.values
        cdef double* target
        cdef double value, squares
        cdef Visit visit
        while place < self.n_places:
            target, squares = self.out + place * self.stride, 0
            for at in range(self.ends[place - 1] if place else 0, self.ends[place]):
                visit = self.visits[min(at + 4, self.n_entries - 1)]
                prefetch_range(values + visit.first, min(visit.own - visit.first, 64) * sizeof(double))
                prefetch_range(places + visit.first, min(visit.own - visit.first, 64) * sizeof(int32_t))
                visit = self.visits[at]
                value = values[visit.own]
                squares += value * value
                for entry in range(visit.first, visit.own):
                    target[places[entry]] += value * values[entry]
            target[min(place, self.stride - 1)] += squares * (0.5 if place < self.stride - 1 else 1)
            place += self.n_parts

    cdef void pack(self, Row row, double root, Index block_start, Index block_stop) noexcept nogil:
        """The other columns, the intercept, and last any entry in the block."""
        cdef Index entry, column, at = self.n_entries, in_block = -1
        for entry in range(row.size):
            column = row.columns[entry]
            if block_start <= column < block_stop:
                in_block = entry
            else:
                self.places[at] = <int32_t>(column - (block_stop - block_start) * (column >= block_stop))
                self.values[at], at = root * row.values[entry], at + 1
        self.places[at], self.values[at], at = <int32_t>self.stride - 2, root, at + 1
        if in_block >= 0:
            self.places[at] = <int32_t>(self.stride - 1 + row.columns[in_block] - block_start)
            self.values[at], at = root * row.values[in_block], at + 1
        self.n_entries = at

    cdef int add_packed(self, const int32_t* row_ends) except -1 nogil:
        cdef int32_t entry, first = 0, total = 0
        cdef Index place
        memset(self.ends, 0, self.n_places * sizeof(int32_t))
        for entry in range(<int32_t>self.n_entries):
            self.ends[self.places[entry]] += 1
        for place in range(self.n_places):
            self.ends[place], total = total, total + self.ends[place]
        while first < self.n_entries:
            for entry in range(first, row_ends[0]):
                self.visits[self.ends[self.places[entry]]] = Visit(first, entry)
                self.ends[self.places[entry]] += 1
            first, row_ends = row_ends[0], row_ends + 1
        return self.launch(MOST_PARTS)

    cdef object result(self, Matrix matrix, const double* weights, Index block_start, Index block_stop):
        cdef Index i, n_rows = 0, room = min(matrix.n_entries + matrix.n_rows, <Index>CHUNK_ENTRIES)
        self.arena, self.n_places, self.n_threads = Arena(), matrix.n_columns + 1, threads_for(MOST_PARTS)
        self.stride = self.n_places - (block_stop - block_start) + 1
        cdef double[:, ::1] out = np.zeros((self.n_places, self.stride))
        cdef Scratch scratch = take_room(self.arena, matrix, 1).scratch
        cdef int32_t* row_ends = <int32_t*>self.arena.take(min(matrix.n_rows, room) * sizeof(int32_t))
        self.out, self.values = &out[0, 0], self.arena.doubles(room + self.n_places)
        self.places = <int32_t*>self.arena.take((room + self.n_places) * sizeof(int32_t))
        self.visits = <Visit*>self.arena.take((room + self.n_places) * sizeof(Visit))
        self.ends = <int32_t*>self.arena.take(self.n_places * sizeof(int32_t))
        with nogil:
            for i in range(matrix.n_rows):
                if weights[i] != 0:
                    self.pack(matrix.row(i, scratch), sqrt(weights[i]), block_start, block_stop)
                    row_ends[n_rows], n_rows = <int32_t>self.n_entries, n_rows + 1
                if self.n_entries >= room or i == matrix.n_rows - 1:
                    self.add_packed(row_ends)
                    self.n_entries = n_rows = 0
        return out.base


def sparse_gram(Matrix matrix, const double[::1] weights, Index block_start, Index block_stop):
    """For a sparse matrix whose columns [block_start, block_stop) never share a row.

    With r other columns, the intercept last among them, the result's [:r, :r] is a matrix A such that A + A.T is their
    Gram matrix. Each later row belongs to a column of the block: its products with the r others, then its square.
    """
    cdef SparseGram job = SparseGram()
    cdef Index thread, stride = matrix.n_columns - (block_stop - block_start) + 2
    cdef double work = 2.0 * matrix.n_entries * (1 + matrix.n_entries / max(matrix.n_rows, 1.0))
    if stride > CACHED_WIDTH and matrix.n_entries > LEAST_ROW_SIZE * matrix.n_rows:
        return GramByColumn().result(matrix, optional(weights), block_start, block_stop)
    job.weights, job.block_start, job.block_stop = optional(weights), block_start, block_stop
    job.over(matrix, 1, (matrix.n_columns + 1) * stride, work)
    job.others = <Scratch*>job.arena.take(job.n_threads * sizeof(Scratch))
    for thread in range(job.n_threads):
        job.others[thread] = take_room(job.arena, matrix, 1).scratch
    return job.result().reshape(-1, stride)
