# The same for sparse columns, which each step copies with its own roots. The copy and the rows' slopes are float32, so
# that they stay in cache. A loop runs on over a batch's columns, since each one's end would be guessed wrongly.

cdef double BATCH_DENSITY = 0.25  # entries for each row: so that threads seldom meet, such columns move at once

cdef struct Entry:
    int32_t at
    float value

cdef struct Quad:  # of one member's entries, each times its row's root, over the column's unit
    int32_t at[4]
    float values[4]

cdef struct Piece:
    Index* starts  # of each column's entries, and then of the ones'
    Entry* entries
    Index* firsts  # of each member's quads
    Quad* quads
    int* owners  # of each quad


@cython.final
cdef class SparseQuadratic(ColumnQuadratic):
    cdef Arena kept  # for as long as the working set
    cdef Room* rooms
    cdef Piece* pieces
    cdef double* units  # by column: the root mean square of its entries
    cdef double* own_units  # by member
    cdef float* scaled  # in place of `pulls`, and over the roots; then a cache line for each piece's padding

    def __cinit__(self):
        self.kept, self.knows_overlap = Arena.__new__(Arena), True

    cdef double load(self, Index place) noexcept nogil:
        cdef double density = self.design.moments[self.members.listed[place].row].nonzero / self.design.total_weight
        return density * self.n_turns / self.design.n_margins / BATCH_DENSITY

    cdef void transpose_piece(self, Index piece, Index thread) noexcept nogil:
        cdef Range rows = self.rows_of(piece)
        cdef Index j, entry, count, i = rows.first, last = self.design.n_columns
        cdef Index* places = self.pieces[piece].starts + 1
        cdef Entry* entries = self.pieces[piece].entries
        cdef Row row
        while i < rows.stop:
            count = rows.stop - i
            row = self.design.matrix.run(i, &count, self.rooms[thread].scratch)
            i += count
            for entry in range(row.size):
                places[row.columns[entry] + 1] += 1
        for j in range(last):
            places[j + 1] += places[j]
        for i in range(rows.first, rows.stop):
            row = self.design.matrix.row(i, self.rooms[thread].scratch)
            for entry in range(row.size):
                j = row.columns[entry]
                entries[places[j]] = Entry(<int32_t>i, <float>clipped(row.values[entry] / self.units[j], -1e15, 1e15))
                places[j] += 1
            entries[places[last]], places[last] = Entry(<int32_t>i, 1), places[last] + 1
        memset(entries + places[last], 0, 4 * sizeof(Entry))

    cdef int transpose(self) except -1 nogil:
        cdef Index i, j, piece, size, width = self.design.n_columns + 1
        cdef double work = min(
            BATCH_DENSITY * self.n_rows / PIECE_ENTRIES, self.design.matrix.n_entries / (8.0 * width)
        )
        self.n_pieces, self.is_transposed = count_pieces(work), True
        self.hire(self.n_pieces)
        self.kept.rewind()
        self.rooms, self.units = take_rooms(self.kept, self.design.matrix, 1, self.n_threads), self.kept.doubles(width)
        self.pieces = <Piece*>self.kept.take(self.n_pieces, sizeof(Piece))
        for j in range(width):
            self.units[j] = sqrt(self.design.moments[j].squares / (self.design.moments[j].nonzero + TINY)) or 1
        for piece in range(self.n_pieces):
            size = 4
            for i in range(self.rows_of(piece).first, self.rows_of(piece).stop):
                size += self.design.matrix.row_size(i) + 1
            self.pieces[piece].starts = <Index*>self.kept.zeros(width + 1)
            self.pieces[piece].entries = <Entry*>self.kept.take(size, sizeof(Entry))
        return self.do(TRANSPOSING)

    cdef int prepare(self) except -1 nogil:
        cdef Index piece, place, j, count = self.members.count
        cdef Piece* own
        if not self.is_transposed:
            self.transpose()
        self.scaled = <float*>self.arena.zeros(self.n_rows * self.design.n_margins // 2 + 8 * self.n_pieces + 9)
        self.own_units = self.arena.doubles(count)
        self.sweep_cost = 15.0 * count
        for piece in range(self.n_pieces):
            own = self.pieces + piece
            own.firsts = self.arena.indices(count + 1)
            own.firsts[0] = 0
            for place in range(count):
                j = self.members.listed[place].row
                own.firsts[place + 1] = own.firsts[place] + max((own.starts[j + 1] - own.starts[j] + 3) // 4, 1)
                self.own_units[place] = self.units[j]
            own.quads = <Quad*>self.arena.take(own.firsts[count], sizeof(Quad))
            own.owners = self.arena.ints(own.firsts[count])
            self.sweep_cost += 5.0 * own.firsts[count]
        return 0

    cdef void copy_member(self, Index piece, Index place) noexcept nogil:
        cdef Piece own = self.pieces[piece]
        cdef Index at, k, j = self.members.listed[place].row, size = own.starts[j + 1] - own.starts[j]
        cdef int32_t offset = <int32_t>(self.members.listed[place].margin * self.n_rows)
        cdef int32_t row, padding = <int32_t>(self.design.n_margins * self.n_rows + 16 * (piece + 1))
        cdef const Entry* entries = own.entries + own.starts[j]
        cdef const double* roots = self.roots
        cdef double value, total = 0, squares = 0
        cdef Quad* quad
        for at in range(own.firsts[place], own.firsts[place + 1]):
            quad, own.owners[at] = own.quads + at, <int32_t>place
            for k in range(4):  # the entries are followed by others, so these may be read
                row = offset + entries[k].at
                value = <float>(entries[k].value * roots[row]) * (k < size)
                quad.at[k], quad.values[k] = row if k < size else padding, <float>value
                total, squares = total + value * roots[row], squares + value * value
            entries, size = entries + 4, size - 4
        self.part(piece, 0)[place] = total * self.units[j]
        self.part(piece, 1)[place] = squares * square(self.units[j])

    cdef inline void add_quads(self, Index piece, Range batch, bint by_size) noexcept nogil:
        """Each member by its `trial`, or else each entry's size."""
        cdef Piece own = self.pieces[piece]
        cdef float* scaled = self.scaled
        cdef const double* trial = self.trial
        cdef const double* units = self.own_units
        cdef Index at, k
        cdef float distance
        cdef float sums[4]
        cdef const Quad* quad
        for at in range(own.firsts[batch.first], own.firsts[batch.stop]):
            quad, distance = own.quads + at, <float>(trial[own.owners[at]] * units[own.owners[at]])
            for k in range(4):
                sums[k] = scaled[quad.at[k]] + (fabsf(quad.values[k]) if by_size else distance * quad.values[k])
            for k in range(4):
                scaled[quad.at[k]] = sums[k]

    cdef inline void dot_quads(self, Index piece, Range batch, bint by_size, double* out) noexcept nogil:
        cdef Piece own = self.pieces[piece]
        cdef const float* scaled = self.scaled
        cdef Index at, k
        cdef double unit, total = 0
        cdef float terms[4]
        cdef const Quad* quad
        for at in range(own.firsts[batch.first], own.firsts[batch.stop]):
            quad = own.quads + at
            for k in range(4):
                terms[k] = (fabsf(quad.values[k]) if by_size else quad.values[k]) * scaled[quad.at[k]]
            total += (terms[0] + terms[1]) + (terms[2] + terms[3])
            out[own.owners[at]] = total
        total = 0
        for at in range(batch.first, batch.stop):
            unit = square(self.own_units[at]) if by_size else self.own_units[at]
            out[at], total = (out[at] - total) * unit, out[at]

    cdef void measure_piece(self, Index piece, Index thread) noexcept nogil:
        cdef Range batch, rows = self.rows_of(piece)
        cdef Index at, k, place
        for place in range(self.members.count):
            self.copy_member(piece, place)
        for at in range(self.n_batches):
            batch, k = self.batches[at], self.members.listed[self.batches[at].first].margin
            if batch.stop - batch.first > 1:
                for k in range(k, k + self.design.n_margins // self.n_turns):
                    memset(self.scaled + k * self.n_rows + rows.first, 0, (rows.stop - rows.first) * sizeof(float))
                self.add_quads(piece, batch, True)
                self.dot_quads(piece, batch, True, self.part(piece, 2))

    cdef void exchange(self, Range rows, double* values, Index k, bint is_opening) noexcept nogil:
        cdef float* scaled = self.scaled + k * self.n_rows + rows.first
        cdef Index i
        for i in range(rows.stop - rows.first):
            if is_opening:
                scaled[i] = <float>values[i]
            else:
                values[i] = <double>scaled[i] - <float>values[i]

    cdef void visit_piece(self, Index piece) noexcept nogil:
        self.add_quads(piece, self.pending, False)
        self.dot_quads(piece, self.batch, False, self.part(piece, 0))
