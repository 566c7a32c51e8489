# Matrices that hold a copy of some of another's rows and columns, and can be filled again without the GIL.

cdef Index SHORT_ROWS = 12  # entries

cdef enum:
    SIFTED_AT_ONCE = 1024  # entries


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

    def __init__(self):
        self.job = Copying()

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
    """One pass counts each part's entries, and a second writes them."""

    cdef int64_t* starts
    cdef double* values
    cdef int* columns
    cdef int* rows  # of each entry, if they are wanted
    cdef Index firsts[MOST_PARTS + 1]  # of each part's entries

    cdef Index sift(self, Row run, Index i, Index count, Index at) noexcept nogil:
        """Write a run's wanted entries from `at` on, and where its rows end.

        In one loop, each load would wait to learn where the last store goes.
        """
        cdef int ends[SIFTED_AT_ONCE + 1]
        cdef int kept[SIFTED_AT_ONCE + 1]
        cdef Index entry, k, size, stop = i + count, end = run.size if count == 1 else (<Matrix>self.source).row_size(i)
        cdef const int* lines = self.tile.lines
        cdef int* columns = self.columns
        cdef double* values = self.values
        cdef int n_kept
        while i < stop:
            size, ends[0], n_kept = min(run.size, <Index>SIFTED_AT_ONCE), 0, 0
            for entry in range(size):
                ends[entry + 1] = n_kept = n_kept + (lines[run.columns[entry]] >= 0)
            for entry in range(size):
                kept[ends[entry]] = <int>entry
            for k in range(n_kept):
                entry = kept[k]
                columns[at + k], values[at + k] = lines[run.columns[entry]], run.values[entry]
            while i < stop and end <= size:
                self.starts[i + 1], i = at + ends[end], i + 1
                end += (<Matrix>self.source).row_size(i) if i < stop else 0
            run, end, at = Row(run.values + size, run.columns + size, run.size - size), end - size, at + n_kept
        return at

    cdef void name_rows(self, Index first, Index stop, Index start, Index limit) noexcept nogil:
        cdef Index i, at = start
        cdef int* rows = self.rows
        cdef int row = 0
        memset(rows + start, 0, (limit - start) * sizeof(int))
        for i in range(first, stop):
            if at < limit:
                rows[at], at = <int>i, self.starts[i + 1]
        for at in range(start, limit):
            rows[at] = row = max(row, rows[at])

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index entry, count, first = share(self.tile.rows.count, part, self.n_parts), i = first
        cdef Index stop = share(self.tile.rows.count, part + 1, self.n_parts)
        cdef Index at = 0 if self.values == NULL else self.firsts[part]
        cdef const int* lines = self.tile.lines
        cdef Row run
        while i < stop:
            count = stop - i
            run = (<Matrix>self.source).run(i, &count, self.rooms[thread].scratch)
            if self.values == NULL:
                for entry in range(run.size):
                    at += lines[run.columns[entry]] >= 0
            else:
                at = self.sift(run, i, count, at)
            i += count
        if self.values == NULL:
            self.firsts[part + 1] = at
        elif self.rows != NULL:
            self.name_rows(first, stop, self.firsts[part], at)


cdef class SparseCopy(Csr):
    """Of some columns of a sparse matrix, with all its rows."""

    cdef Compressing job

    def __init__(self):
        self.job, self.has_wide_starts = Compressing(), True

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
        if rows.listed != NULL or rows.start:
            raise NotImplementedError
        self.job.begin(source, rows, columns)
        cdef int64_t* starts = <int64_t*>self.job.arena.take(rows.count + 1, sizeof(int64_t))
        self.job.starts, self.job.values, starts[0] = starts, NULL, 0
        self.job.launch(self.job.n_parts)
        for i in range(self.job.n_parts):
            self.job.firsts[i + 1] = self.job.firsts[i] + self.job.firsts[i + 1]
        self.n_rows, self.n_columns, self.n_entries = rows.count, columns.count, self.job.firsts[self.job.n_parts]
        self.longest_row = min(source.longest_row, columns.count)
        self.job.values, self.job.columns = self.job.arena.doubles(self.n_entries), self.job.arena.ints(self.n_entries)
        self.job.rows = NULL
        if self.n_entries < SHORT_ROWS * rows.count < SHORT_ROWS << 31:
            self.job.rows = self.job.arena.ints(self.n_entries)
        self.values, self.indices, self.starts = <char*>self.job.values, <char*>self.job.columns, starts
        return self.job.launch(self.job.n_parts)
