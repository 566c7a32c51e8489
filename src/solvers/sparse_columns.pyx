# The same for sparse columns, of which only the frequent have lines. Each step copies the others with its own roots.
# A loop runs on over a batch's columns, since each one's end would be guessed wrongly.

cdef double BATCH_DENSITY = 0.25  # entries for each row: so that threads seldom meet, such columns move at once

cdef struct Entry:
    int32_t at
    float value

cdef struct Quad:  # of one member's entries, each times its row's root, over the column's unit
    int32_t at[4]
    float values[4]

cdef struct Piece:
    Index* starts  # of each column's entries
    Entry* entries
    Index* firsts  # of each member's quads
    Quad* quads
    int* owners  # of each quad


@cython.final
cdef class SparseQuadratic(ColumnQuadratic):
    cdef Piece* pieces

    def __cinit__(self):
        self.knows_overlap = True

    cdef bint has_line(self, Index j) noexcept nogil:
        cdef bint is_frequent = self.design.moments[j].nonzero > FREQUENT_SHARE * self.design.total_weight
        return j == self.design.n_columns or is_frequent and self.objective.penalty.groups == NULL

    cdef double load(self, Index place) noexcept nogil:
        """A line is alone in its batch."""
        cdef Index j = self.members.listed[place].row
        cdef double density = self.design.moments[j].nonzero / self.design.total_weight
        return 2 if self.has_line(j) else density * self.n_turns / self.design.n_margins / BATCH_DENSITY

    cdef void transpose_piece(self, Index piece, Index thread) noexcept nogil:
        cdef Range rows = self.rows_of(piece)
        cdef Index j, entry, count, i = rows.first, last = self.design.n_columns
        cdef Index* places = self.pieces[piece].starts + 1
        cdef Entry* entries = self.pieces[piece].entries
        cdef float* line
        cdef double value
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
                value = clipped((row.values[entry] - self.centre[j]) * self.scale[j], -LARGEST_COPY, LARGEST_COPY)
                entries[places[j]] = Entry(<int32_t>i, <float>value)
                places[j] += 1
        memset(entries + places[last], 0, 4 * sizeof(Entry))
        for j in range(last):
            if (line := self.lines[j]) != NULL:
                value = -self.centre[j] * self.scale[j]
                for i in range(rows.first, rows.stop):
                    line[i] = <float>value
                for entry in range(places[j - 1], places[j]):
                    line[entries[entry].at] = entries[entry].value

    cdef int lay_out(self) except -1 nogil:
        cdef Index i, piece, size, width = self.design.n_columns + 1
        self.n_pieces = count_pieces(
            min(BATCH_DENSITY * self.n_rows / PIECE_ENTRIES, self.design.matrix.n_entries / (8.0 * width))
        )
        self.pieces = <Piece*>self.kept.take(self.n_pieces, sizeof(Piece))
        for piece in range(self.n_pieces):
            size = 4
            for i in range(self.rows_of(piece).first, self.rows_of(piece).stop):
                size += self.design.matrix.row_size(i)
            self.pieces[piece].starts = <Index*>self.kept.zeros(width + 1)
            self.pieces[piece].entries = <Entry*>self.kept.take(size, sizeof(Entry))
        return 0

    cdef int prepare(self) except -1 nogil:
        cdef Index piece, place, j, size, count = self.members.count
        cdef Piece* own
        ColumnQuadratic.prepare(self)
        for piece in range(self.n_pieces):
            own = self.pieces + piece
            own.firsts = self.arena.indices(count + 1)
            own.firsts[0] = 0
            for place in range(count):
                j = self.members.listed[place].row
                size = max((own.starts[j + 1] - own.starts[j] + 3) // 4, 1)
                own.firsts[place + 1] = own.firsts[place] + size * (self.lines[j] == NULL)
            own.quads = <Quad*>self.arena.take(own.firsts[count], sizeof(Quad))
            own.owners = self.arena.ints(own.firsts[count])
            self.sweep_cost += 5.0 * own.firsts[count]
        return 0

    cdef void copy_member(self, Index piece, Index place) noexcept nogil:
        cdef Piece own = self.pieces[piece]
        cdef Index at, k, j = self.members.listed[place].row, size = own.starts[j + 1] - own.starts[j]
        cdef int32_t offset = <int32_t>(self.members.listed[place].margin * self.stride)
        cdef int32_t row, padding = <int32_t>(self.design.n_margins * self.stride + 16 * (piece + 1))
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
        self.part(piece, 0)[place] = total * self.units[place]
        self.part(piece, 1)[place] = squares * square(self.units[place])

    cdef inline void add_quads(self, Index piece, Range batch, bint by_size) noexcept nogil:
        """Each member by its `trial`, or else each entry's size."""
        cdef Piece own = self.pieces[piece]
        cdef float* pulls = self.pulls
        cdef const double* trial = self.trial
        cdef const double* units = self.units
        cdef Index at, k
        cdef float distance
        cdef float sums[4]
        cdef const Quad* quad
        for at in range(own.firsts[batch.first], own.firsts[batch.stop]):
            quad, distance = own.quads + at, <float>(trial[own.owners[at]] * units[own.owners[at]])
            for k in range(4):
                sums[k] = pulls[quad.at[k]] + (fabsf(quad.values[k]) if by_size else distance * quad.values[k])
            for k in range(4):
                pulls[quad.at[k]] = sums[k]

    cdef inline void dot_quads(self, Index piece, Range batch, bint by_size, double* out) noexcept nogil:
        cdef Piece own = self.pieces[piece]
        cdef const float* pulls = self.pulls
        cdef Index at, k
        cdef double unit, total = 0
        cdef float terms[4]
        cdef const Quad* quad
        for at in range(own.firsts[batch.first], own.firsts[batch.stop]):
            quad = own.quads + at
            for k in range(4):
                terms[k] = (fabsf(quad.values[k]) if by_size else quad.values[k]) * pulls[quad.at[k]]
            total += (terms[0] + terms[1]) + (terms[2] + terms[3])
            out[own.owners[at]] = total
        total = 0
        for at in range(batch.first, batch.stop):
            unit = square(self.units[at]) if by_size else self.units[at]
            out[at], total = (out[at] - total) * unit, out[at]

    cdef void measure_piece(self, Index piece, Index thread) noexcept nogil:
        cdef Range batch, rows = self.rows_of(piece)
        cdef Index at, k, place
        for place in range(self.members.count):
            self.copy_member(piece, place)
        ColumnQuadratic.measure_piece(self, piece, thread)
        for at in range(self.n_batches):
            batch, k = self.batches[at], self.members.listed[self.batches[at].first].margin
            if batch.stop - batch.first > 1:
                for k in range(k, k + self.design.n_margins // self.n_turns):
                    memset(self.pulls + k * self.stride + rows.first, 0, (rows.stop - rows.first) * sizeof(float))
                self.add_quads(piece, batch, True)
                self.dot_quads(piece, batch, True, self.part(piece, 2))

    cdef void visit_piece(self, Index piece, Range pending, Range batch) noexcept nogil:
        if pending.first < pending.stop and self.line(pending.first) == NULL:
            self.add_quads(piece, pending, False)
            pending.stop = 0
        if batch.first < batch.stop and self.line(batch.first) == NULL:
            ColumnQuadratic.visit_piece(self, piece, pending, Range(0, 0))
            self.dot_quads(piece, batch, False, self.part(piece, 0))
        else:
            ColumnQuadratic.visit_piece(self, piece, pending, batch)
