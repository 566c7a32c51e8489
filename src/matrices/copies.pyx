# Matrices that hold a copy of some of another's rows and columns, and can be filled again without the GIL.

cdef Index SHORT_ROWS = 12  # entries


cdef class Copying(Job):
    cdef void* source
    cdef Room* rooms
    cdef Tile tile

    cdef int begin(self, Matrix source, Choice rows, Choice columns) except -1 nogil:
        cdef Index at
        cdef double work = 8.0 * rows.count * (source.longest_row + 8 if source.is_sparse else columns.count)
        self.n_parts = count_parts(rows.count // GATHERED_AT_ONCE, min(work, 8.0 * source.n_entries))
        self.hire(self.n_parts)
        self.arena.rewind()
        cdef int* lines = self.arena.ints(source.n_columns * source.is_sparse)
        if source.is_sparse:
            memset(lines, -1, source.n_columns * sizeof(int))
            for at in range(columns.count):
                lines[chosen(columns, at)] = <int>at
        self.source, self.rooms = <void*>source, take_rooms(self.arena, source, 1, self.n_threads)
        self.tile.rows, self.tile.columns, self.tile.lines = rows, columns, lines
        return 0

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Tile tile = self.tile
        cdef Index n_lines = round_up(tile.rows.count, 8) // 8, first = 8 * share(n_lines, part, self.n_parts)
        tile.rows.count = min(8 * share(n_lines, part + 1, self.n_parts), tile.rows.count) - first
        tile.rows.start, tile.out = tile.rows.start + first, <double*>tile.out + first
        (<Matrix>self.source).gather(tile, self.rooms[thread].scratch)


cdef class DenseCopy(Dense):
    """In float64, by columns, which suits both narrow rows and the methods that read columns."""

    cdef Copying job

    def __init__(self, Matrix source=None):
        self.job = Copying()
        if source is not None:
            with nogil:
                self.copy_from(source, Choice(NULL, 0, source.n_rows), Choice(NULL, 0, source.n_columns))

    cdef int copy_from(self, Matrix source, Choice rows, Choice columns) except -1 nogil:
        cdef Index j, stride = round_up(rows.count, PADDING) + 8
        self.job.begin(source, rows, columns)
        cdef double* values = self.job.arena.doubles(columns.count * stride)
        self.job.tile.out, self.job.tile.stride = values, stride
        self.job.launch(self.job.n_parts)
        for j in range(columns.count):
            clear(values + j * stride + rows.count, stride - rows.count)
        self.n_rows, self.n_columns, self.columns = rows.count, columns.count, values
        self.point_at(values, sizeof(double), Grid(1, stride))
        return 0


cdef class Compressing(Copying):
    """One pass counts each row's entries, and a second writes them."""

    cdef int64_t* starts
    cdef double* values
    cdef int* columns
    cdef int* rows  # of each entry, if they are wanted

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index i, entry, at, stop, n_rows = self.tile.rows.count
        cdef const int* lines = self.tile.lines
        cdef int line
        cdef Row row
        for i in range(share(n_rows, part, self.n_parts), share(n_rows, part + 1, self.n_parts)):
            row = (<Matrix>self.source).row(chosen(self.tile.rows, i), self.rooms[thread].scratch)
            if self.values == NULL:
                at = 0
                for entry in range(row.size):
                    at += lines[row.columns[entry]] >= 0
                self.starts[i + 1] = at
                continue
            at, stop, entry = self.starts[i], self.starts[i + 1], 0
            while at < stop:  # without a branch: an unwanted entry is overwritten
                self.columns[at] = line = lines[row.columns[entry]]
                if self.rows != NULL:
                    self.rows[at] = <int>i
                self.values[at], at, entry = row.values[entry], at + (line >= 0), entry + 1


cdef class SparseCopy(Csr):
    """Of a sparse matrix."""

    cdef Compressing job

    def __init__(self, Matrix source=None):
        self.job, self.has_wide_starts = Compressing(), True
        if source is not None:
            with nogil:
                self.copy_from(source, Choice(NULL, 0, source.n_rows), Choice(NULL, 0, source.n_columns))

    cdef void product(self, Block block, double* coef, bint transposed) noexcept nogil:
        """One flat loop, since the end of each short row would be a branch that is guessed wrongly."""
        cdef const double* values = self.job.values
        cdef const int* columns = self.job.columns
        cdef const int* rows = self.job.rows
        cdef Index start = self.job.starts[block.start], stop = self.job.starts[block.start + block.n_rows]
        cdef Index at, k, step, quarter = (stop - start) >> 2
        if rows == NULL:
            Csr.product(self, block, coef, transposed)
        elif transposed:
            for at in range(start, stop):
                coef[columns[at]] += values[at] * block.z[rows[at] - block.start]
        else:
            for step in range(quarter):  # four runs at once, as a row's entries must wait for each other
                for k in range(4):
                    at = start + k * quarter + step
                    block.z[rows[at] - block.start] += values[at] * coef[columns[at]]
            for at in range(start + 4 * quarter, stop):
                block.z[rows[at] - block.start] += values[at] * coef[columns[at]]

    cdef int copy_from(self, Matrix source, Choice rows, Choice columns) except -1 nogil:
        cdef Index i
        self.job.begin(source, rows, columns)
        cdef int64_t* starts = <int64_t*>self.job.arena.take(rows.count + 1, sizeof(int64_t))
        self.job.starts, self.job.values, starts[0], self.longest_row = starts, NULL, 0, 0
        self.job.launch(self.job.n_parts)
        for i in range(rows.count):
            self.longest_row = max(self.longest_row, <Index>starts[i + 1])
            starts[i + 1] += starts[i]
        self.n_rows, self.n_columns, self.n_entries = rows.count, columns.count, starts[rows.count]
        self.job.values, self.job.columns = self.job.arena.doubles(self.n_entries), self.job.arena.ints(self.n_entries)
        self.job.rows = NULL
        if self.n_entries < SHORT_ROWS * rows.count < SHORT_ROWS << 31:
            self.job.rows = self.job.arena.ints(self.n_entries)
        self.values, self.indices, self.starts = <char*>self.job.values, <char*>self.job.columns, starts
        return self.job.launch(self.job.n_parts)
