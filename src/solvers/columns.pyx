# The quadratic of a working set in memory, whose sweeps read its columns.
#
# A row's second derivative is diag(roots²) for one margin. Among several, that between two is minus the product of
# their roots and their `ties`. In a turn the other margins stand still, so its own needs one value for each row.
#
# The columns' copies and the rows' slopes are float32, so that they stay in cache. Threads share the rows, in pieces.

cdef double PIECE_ENTRIES = 1500  # of a batch
cdef double LEAST_PAIR = 1.2  # pieces of that size: from here on, a second thread pays
cdef double SHARED_CURVATURE = 2  # margins that move at once may both correct a row, so each counts it this much
cdef double LARGEST_COPY = 1e10  # of an entry, as a row without weight may hold anything
cdef double LEAST_CENTRED = 10  # squares over spread. Nearer zero, an outlier's mean could swamp the other entries

cdef enum Task:
    TRANSPOSING
    MEASURING
    EXTRAPOLATING
    OPENING
    VISITING
    CLOSING


cdef inline Index count_pieces(double n_worthwhile) noexcept nogil:
    return parts_within(max(n_worthwhile, 2.0 * (n_worthwhile > LEAST_PAIR)))


cdef class ColumnQuadratic(Quadratic):
    """This class copies columns as dense lines."""

    cdef Rows design
    cdef Arena kept  # for as long as the working set
    cdef Room* rooms
    cdef float** lines  # by column, as are the next two; NULL if it has none
    cdef double* centre  # a copy is of (X - centre) * scale
    cdef double* scale
    cdef double* roots  # by margin and row, as are the next five; their squares are in units of `weight`
    cdef float* single_roots
    cdef double* ties
    cdef double* moved  # the roots times the margins' change
    cdef double* earlier
    cdef float* pulls  # the rows' slopes over the roots, without this turn's `drift`; then a cache line for each piece
    cdef double* shared  # by row: Σ ties * moved
    cdef double* parts  # for each piece, three sums for each member
    cdef double* sums  # by member, as is the next: its copy's H with its intercept
    cdef double* units  # 1 / scale
    cdef double* opened  # by margin: what the `drift` is measured from
    cdef double weight, inflation, momentum
    cdef Range margins, batch, pending  # of the turn; whose slopes are wanted; whose move is still to be made
    cdef Index n_rows, n_pieces, stride
    cdef Task task

    def __init__(self, Rows design):
        self.design, self.name = design, "proximal Newton by coordinate descent"
        self.has_sweeps, self.has_faces, self.kept = True, False, Arena.__new__(Arena)

    cdef bint has_line(self, Index j) noexcept nogil:
        return True

    cdef double load(self, Index place) noexcept nogil:
        return 1

    cdef int lay_out(self) except -1 nogil:
        """Choose the pieces, and take the room for any columns that have no line."""
        self.n_pieces = count_pieces(self.n_rows / (3.0 * PIECE_ENTRIES))
        return 0

    cdef int transpose(self) except -1 nogil:
        cdef Index i, j, count = 0, last = self.design.n_columns
        cdef Moments own
        self.kept.rewind()
        self.lines = <float**>self.kept.take(last + 1, sizeof(float*))
        self.centre, self.scale = self.kept.zeros(last + 1), self.kept.doubles(last + 1)
        for j in range(last + 1):
            own, count = self.design.moments[j], count + self.has_line(j)
            if self.objective.penalty.has_free_intercept and j < last and self.has_line(j):
                if own.squares > LEAST_CENTRED * self.design.spread(j):
                    self.centre[j], own.squares = own.sum / self.design.total_weight, self.design.spread(j)
            self.scale[j] = sqrt(own.nonzero / own.squares) if own.squares > TINY else 1
        cdef float* line = self.kept.floats(count * self.stride)
        for j in range(last + 1):
            self.lines[j] = NULL
            if self.has_line(j):
                self.lines[j], line = line, line + self.stride
                memset(line - 32, 0, 32 * sizeof(float))
        for i in range(self.n_rows):
            self.lines[last][i] = 1
        self.lay_out()
        self.hire(self.n_pieces)
        self.rooms, self.is_transposed = take_rooms(self.kept, self.design.matrix, 1, self.n_threads), True
        return self.do(TRANSPOSING)

    cdef void transpose_piece(self, Index piece, Index thread) noexcept nogil:
        cdef Range rows = self.rows_of(piece)
        cdef Index i, j
        self.design.matrix.gather(
            Tile(
                Choice(NULL, rows.first, rows.stop - rows.first), Choice(NULL, 0, self.design.n_columns), NULL,
                self.centre, self.scale, self.lines[0] + rows.first, self.stride,
            ),
            self.rooms[thread].scratch,
        )
        for j in range(self.design.n_columns * (self.design.now.weights != NULL)):
            for i in range(rows.first, rows.stop):
                self.lines[j][i] = <float>clipped(self.lines[j][i], -LARGEST_COPY, LARGEST_COPY)

    cdef int prepare(self) except -1 nogil:
        """For the members."""
        cdef Index place
        self.sweep_cost = 15.0 * self.members.count
        for place in range(self.members.count):
            self.units[place] = 1 / self.scale[self.members.listed[place].row]
            self.sweep_cost += (20 + 0.4 * self.n_rows) * (self.line(place) != NULL)
        return 0

    cdef inline Range rows_of(self, Index piece) noexcept nogil:
        cdef Index first = 32 * share(self.stride // 32, piece, self.n_pieces)
        return Range(first, min(32 * share(self.stride // 32, piece + 1, self.n_pieces), self.n_rows))

    cdef inline double* part(self, Index piece, Index which) noexcept nogil:
        return self.parts + (3 * piece + which) * round_up(self.members.count, 8)

    cdef inline double total(self, Index which, Index place) noexcept nogil:
        cdef Index piece
        cdef double total = 0
        for piece in range(self.n_pieces):
            total += self.part(piece, which)[place]
        return self.weight * total

    cdef inline float* line(self, Index place) noexcept nogil:
        return self.lines[self.members.listed[place].row]

    cdef inline double drift(self, Index k) noexcept nogil:
        """How far all rows' margins have moved alike in this turn: by a free intercept, and by the centres."""
        return 0 if self.intercepts[k] < 0 else self.change[self.intercepts[k]] - self.opened[k]

    cdef void measure_piece(self, Index piece, Index thread) noexcept nogil:
        cdef double values[256]
        cdef Range rows = self.rows_of(piece)
        cdef Index place, i, first, size
        cdef const float* line
        cdef const double* roots
        cdef double total, squares
        for place in range(self.members.count):
            if (line := self.line(place)) == NULL:
                continue
            roots, total, squares = self.roots + self.members.listed[place].margin * self.stride, 0, 0
            for first in range(rows.first, rows.stop, 256):
                size = min(rows.stop - first, 256)
                for i in range(size):
                    values[i] = roots[first + i] * line[first + i]
                total, squares = total + blas.dot(values, roots + first, size), squares + blas.dot(values, values, size)
            self.part(piece, 0)[place] = total * self.units[place]
            self.part(piece, 1)[place] = squares * square(self.units[place])

    cdef inline void visit_line(self, Index piece, Index moved, Index wanted) noexcept nogil:
        """Members of one margin; either may be -1."""
        cdef Range rows = self.rows_of(piece)
        cdef Index at = self.members.listed[max(moved, wanted)].margin * self.stride + rows.first
        cdef double slope = blas.move_and_dot(
            self.pulls + at, self.single_roots + at, 0 if moved < 0 else <float>(self.trial[moved] * self.units[moved]),
            NULL if moved < 0 else self.line(moved) + rows.first,
            NULL if wanted < 0 else self.line(wanted) + rows.first, round_up(rows.stop - rows.first, 32),
        )
        if wanted >= 0:
            self.part(piece, 0)[wanted] = slope * self.units[wanted]

    cdef void visit_piece(self, Index piece, Range pending, Range batch) noexcept nogil:
        cdef Index place
        cdef bint is_fused = pending.first < pending.stop and batch.first < batch.stop and (
            self.members.listed[pending.stop - 1].margin == self.members.listed[batch.first].margin
        )
        for place in range(pending.first, pending.stop - is_fused):
            self.visit_line(piece, place, -1)
        if is_fused:  # the last move and the first slope share a loop
            self.visit_line(piece, pending.stop - 1, batch.first)
        for place in range(batch.first + is_fused, batch.stop):
            self.visit_line(piece, -1, place)

    cdef void find_roots(self, Range rows) noexcept nogil:
        cdef Index k, i, at
        cdef const double* chances
        for k in range(self.design.n_margins):
            at, chances = k * self.stride, self.design.model.state + k * self.design.model.stride
            self.design.loss.couple(
                self.design.model, k, k, Choice(NULL, rows.first, rows.stop - rows.first), self.roots + at + rows.first
            )
            for i in range(at + rows.first, at + rows.stop):
                self.single_roots[i] = <float>sqrt(max(self.roots[i] * (self.inflation / self.weight), 1e-24))
                self.roots[i] = self.single_roots[i]
            if self.design.is_coupled:
                for i in range(rows.first, rows.stop):
                    self.ties[at + i] = sqrt(weight_of(self.design.model, i) / self.weight) * chances[i]
                    self.ties[at + i] = min(self.ties[at + i] / self.roots[at + i], 1e6)

    cdef void extrapolate(self, Range rows) noexcept nogil:
        cdef Index k, i, at
        cdef double momentum = self.momentum
        clear(self.shared + rows.first, rows.stop - rows.first)
        for k in range(self.design.n_margins):
            at = k * self.stride
            if momentum != momentum:
                clear(self.moved + at + rows.first, rows.stop - rows.first)
                clear(self.earlier + at + rows.first, rows.stop - rows.first)
                continue
            for i in range(at + rows.first, at + rows.stop):
                self.moved[i], self.earlier[i] = (
                    self.moved[i] + momentum * (self.moved[i] - self.earlier[i]), self.moved[i]
                )
            if self.design.is_coupled:
                at += rows.first
                blas.add_weighted(self.shared + rows.first, 1, self.ties + at, self.moved + at, rows.stop - rows.first)

    cdef void open_or_close(self, Index piece, Index k) noexcept nogil:
        cdef double values[256]
        cdef Range rows = self.rows_of(piece), run = Range(rows.first, rows.first)
        cdef Index i, size, ones = self.intercepts[k]
        cdef double level = 0, own = 1 / self.inflation
        cdef double* moved
        cdef double* ties
        cdef double* roots
        cdef double* shared
        cdef float* pulls
        while run.stop < rows.stop:
            run = Range(run.stop, min(run.stop + 256, rows.stop))
            size, i, shared = run.stop - run.first, k * self.stride + run.first, self.shared + run.first
            moved, ties, roots, pulls = self.moved + i, self.ties + i, self.roots + i, self.pulls + i
            for i in range(size):
                values[i] = (
                    own * moved[i] - ties[i] * (shared[i] - ties[i] * moved[i]) if self.design.is_coupled else moved[i]
                )
            if self.task == OPENING:
                for i in range(size):
                    pulls[i] = <float>values[i]
                level += blas.dot(values, roots, size)
                continue
            for i in range(size):
                values[i] = <double>pulls[i] - <float>values[i]
            blas.add_scaled(values, self.drift(k), roots, size)
            blas.add_scaled(moved, 1, values, size)
            if self.n_turns > 1 and self.design.is_coupled:
                blas.add_weighted(shared, 1, ties, values, size)
        if ones >= 0:
            self.part(piece, 0)[ones] = level

    cdef void run(self, Index part, Index thread) noexcept nogil:
        """Each thread keeps to its own pieces, which then stay in its cache."""
        cdef Index piece, k
        for piece in range(share(self.n_pieces, part, self.n_parts), share(self.n_pieces, part + 1, self.n_parts)):
            if self.task == TRANSPOSING:
                self.transpose_piece(piece, thread)
            elif self.task == MEASURING:
                self.find_roots(self.rows_of(piece))
                self.measure_piece(piece, thread)
            elif self.task == EXTRAPOLATING:
                self.extrapolate(self.rows_of(piece))
            elif self.task != OPENING:
                self.visit_piece(piece, self.pending, self.batch)
            if self.task == OPENING or self.task == CLOSING:
                for k in range(self.margins.first, self.margins.stop):
                    self.open_or_close(piece, k)

    cdef int do(self, Task task) except -1 nogil:
        self.task = task
        self.hire(self.n_pieces)
        self.launch(self.n_threads)
        self.pending = self.batch = Range(0, 0)
        return 0

    cdef int measure(self, Plan plan) except -1 nogil:
        self.n_rows, self.weight = self.design.n_rows, self.design.total_weight / self.design.n_rows
        self.stride = round_up(self.n_rows, 32)
        cdef Index place, ones, count = self.members.count, size = self.stride * self.design.n_margins
        cdef double centre
        if not self.is_transposed:
            self.transpose()
        self.inflation = SHARED_CURVATURE if self.design.is_coupled and self.n_turns == 1 else 1
        self.roots, self.ties = self.arena.doubles(size), self.arena.doubles(size * self.design.is_coupled)
        self.moved, self.earlier = self.arena.doubles(size), self.arena.doubles(size)
        self.single_roots = <float*>self.arena.zeros(size + 8 * self.n_pieces + 8)
        self.pulls, self.shared = self.single_roots + size, self.arena.doubles(self.n_rows)
        self.sums = self.arena.doubles(2 * count + self.design.n_margins)
        self.units, self.opened = self.sums + count, self.sums + 2 * count
        self.prepare()
        self.parts = self.arena.zeros(3 * self.n_pieces * round_up(count, 8))
        self.do(MEASURING)
        for place in range(count):
            self.sums[place] = self.means[place] = self.total(0, place)
            self.curvature[place], self.overlap[place] = self.total(1, place), self.total(2, place)
            if centre := self.centre[self.members.listed[place].row]:
                ones = self.intercepts[self.members.listed[place].margin]
                self.means[place] += centre * self.total(0, ones)
                self.curvature[place] += centre * (self.sums[place] + self.means[place])
        self.sweep_cost += size * (2 + 2 * self.design.is_coupled)
        self.objective.progress.spent += 2 * self.sweep_cost
        return 0

    cdef int begin_sweep(self, double momentum) except -1 nogil:
        self.momentum = momentum
        return self.do(EXTRAPOLATING)

    cdef int begin_turn(self, Range margins) except -1 nogil:
        cdef Index k
        self.margins = margins
        self.do(OPENING)
        for k in range(margins.first, margins.stop):
            if self.intercepts[k] >= 0:
                self.levels[k] += self.total(0, self.intercepts[k])
                self.opened[k] = self.change[self.intercepts[k]]
        return 0

    cdef int find_slopes(self, Range batch) except -1 nogil:
        cdef Index place, ones
        cdef Member member
        self.batch = batch
        self.do(VISITING)
        for place in range(batch.first, batch.stop):
            member = self.members.listed[place]
            self.slopes[place] = self.total(0, place) + self.sums[place] * self.drift(member.margin)
        for place in range(batch.first, batch.stop * (self.line(batch.first) != NULL)):
            member = self.members.listed[place]
            if (ones := self.intercepts[member.margin]) >= 0:  # whose slope is zero by now
                self.slopes[place] -= self.centre[member.row] * self.gradient[ones]
        return 0

    cdef int move(self, Range batch) except -1 nogil:
        cdef Index place
        cdef Member member
        if batch.first != self.intercepts[self.members.listed[batch.first].margin]:
            self.pending = batch
        for place in range(batch.first, batch.stop * (self.line(batch.first) != NULL)):
            member = self.members.listed[place]
            self.opened[member.margin] -= self.centre[member.row] * self.trial[place]
        return 0

    cdef int end_turn(self) except -1 nogil:
        return self.do(CLOSING)
