# The quadratic of a working set in memory, whose sweeps read its columns.
#
# A row's second derivative is diag(roots²) for one margin. Among several, that between two is minus the product of
# their roots and their `ties`. In a turn the other margins stand still, so its own needs one value for each row.
#
# Threads share the rows, in pieces.

cdef double PIECE_ENTRIES = 1500  # of a batch
cdef double LEAST_PAIR = 1.2  # pieces of that size: from here on, a second thread pays
cdef double SHARED_CURVATURE = 2  # margins that move at once may both correct a row, so each counts it this much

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
    """This class reads dense columns."""

    cdef Rows design
    cdef double* roots  # by margin and row, as are the next five
    cdef double* squares  # in units of `weight`
    cdef double* ties
    cdef double* moved  # the roots times the margins' change
    cdef double* earlier
    cdef double* pulls  # the rows' slopes, leaving out what a free intercept has moved in this turn
    cdef double* shared  # by row: Σ ties * moved
    cdef double* parts  # for each piece, three sums for each member
    cdef double* sums  # by member: its H with its intercept
    cdef double* opened  # by margin: the intercept's change when the turn began
    cdef double weight, inflation, momentum
    cdef Range margins, batch, pending  # of the turn; whose slopes are wanted; whose move is still to be made
    cdef Index n_rows, n_pieces
    cdef Task task

    def __init__(self, Rows design):
        self.design, self.name = design, "proximal Newton by coordinate descent"
        self.has_sweeps, self.has_faces = True, False

    cdef double load(self, Index place) noexcept nogil:
        return 1

    cdef int prepare(self) except -1 nogil:
        """Choose the pieces, and take the room that a kind of column needs."""
        self.n_pieces = count_pieces(self.n_rows / (3.0 * PIECE_ENTRIES))
        self.pulls = self.arena.doubles(self.n_rows * self.design.n_margins)
        self.sweep_cost = self.members.count * (20 + 0.5 * self.n_rows)
        return 0

    cdef inline Range rows_of(self, Index piece) noexcept nogil:
        return Range(share(self.n_rows, piece, self.n_pieces), share(self.n_rows, piece + 1, self.n_pieces))

    cdef inline double* part(self, Index piece, Index which) noexcept nogil:
        return self.parts + (3 * piece + which) * round_up(self.members.count, 8)

    cdef inline double total(self, Index which, Index place) noexcept nogil:
        cdef Index piece
        cdef double total = 0
        for piece in range(self.n_pieces):
            total += self.part(piece, which)[place]
        return self.weight * total

    cdef inline const double* column(self, Index place) noexcept nogil:
        cdef Index j = self.members.listed[place].row
        if j == self.design.n_columns:
            return self.shared + self.n_rows
        return self.design.matrix.columns + j * self.design.matrix.column_stride

    cdef void measure_piece(self, Index piece, Index thread) noexcept nogil:
        cdef Range rows = self.rows_of(piece)
        cdef Index place, i, size = rows.stop - rows.first
        cdef double* weighted = self.pulls + rows.first
        cdef const double* roots
        for i in range(rows.first, rows.stop):
            self.shared[self.n_rows + i] = 1
        for place in range(self.members.count):
            roots = self.roots + self.members.listed[place].margin * self.n_rows + rows.first
            clear(weighted, size)
            blas.add_weighted(weighted, 1, roots, self.column(place) + rows.first, size)
            self.part(piece, 0)[place] = blas.dot(weighted, roots, size)
            self.part(piece, 1)[place] = blas.dot(weighted, weighted, size)

    cdef void exchange(self, Range rows, double* values, Index k, bint is_opening) noexcept nogil:
        """Take a margin's slopes over its roots; or else replace those by what the turn has added to them."""
        cdef Index i, at = k * self.n_rows
        for i in range(rows.stop - rows.first):
            if is_opening:
                self.pulls[at + rows.first + i] = values[i] * self.roots[at + rows.first + i]
            else:
                values[i] = self.pulls[at + rows.first + i] / self.roots[at + rows.first + i] - values[i]

    cdef void visit_piece(self, Index piece) noexcept nogil:
        cdef Range rows = self.rows_of(piece)
        cdef Index place, at
        cdef const double* column
        cdef double distance
        for place in range(self.pending.first, self.pending.stop):
            at, column = self.members.listed[place].margin * self.n_rows, self.column(place)
            if distance := self.trial[place]:
                blas.add_weighted(
                    self.pulls + at + rows.first, distance, self.squares + at + rows.first,
                    column + rows.first, rows.stop - rows.first,
                )
        for place in range(self.batch.first, self.batch.stop):
            at = self.members.listed[place].margin * self.n_rows + rows.first
            self.part(piece, 0)[place] = blas.dot(
                self.column(place) + rows.first, self.pulls + at, rows.stop - rows.first
            )

    cdef void transpose_piece(self, Index piece, Index thread) noexcept nogil:
        pass

    cdef void find_roots(self, Range rows) noexcept nogil:
        cdef Index k, i, at
        for k in range(self.design.n_margins):
            at = k * self.n_rows
            self.design.loss.couple(
                self.design.model, k, k, Choice(NULL, rows.first, rows.stop - rows.first),
                self.squares + at + rows.first,
            )
            for i in range(at + rows.first, at + rows.stop):
                self.squares[i] = max(self.squares[i] * (self.inflation / self.weight), 1e-24)
                self.roots[i] = sqrt(self.squares[i])
            if self.design.is_coupled:
                for i in range(rows.first, rows.stop):
                    self.ties[at + i] = sqrt(weight_of(self.design.model, i) / self.weight)
                    self.ties[at + i] *= self.design.model.state[at + i]
                    self.ties[at + i] = min(self.ties[at + i] / self.roots[at + i], 1e6)

    cdef void extrapolate(self, Range rows) noexcept nogil:
        cdef Index k, i, at
        cdef double momentum = self.momentum
        clear(self.shared + rows.first, rows.stop - rows.first)
        for k in range(self.design.n_margins):
            at = k * self.n_rows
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
        while run.stop < rows.stop:
            run = Range(run.stop, min(run.stop + 256, rows.stop))
            size, i, shared = run.stop - run.first, k * self.n_rows + run.first, self.shared + run.first
            moved, ties, roots = self.moved + i, self.ties + i, self.roots + i
            for i in range(size):
                values[i] = (
                    own * moved[i] - ties[i] * (shared[i] - ties[i] * moved[i]) if self.design.is_coupled else moved[i]
                )
            self.exchange(run, values, k, self.task == OPENING)
            if self.task == OPENING:
                level += blas.dot(values, roots, size)
                continue
            blas.add_scaled(values, 0 if ones < 0 else self.change[ones] - self.opened[k], roots, size)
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
                self.visit_piece(piece)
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
        cdef Index place, n_margins = self.design.n_margins, size = self.design.n_rows * n_margins
        self.n_rows, self.weight = self.design.n_rows, self.design.total_weight / self.design.n_rows
        self.inflation = SHARED_CURVATURE if self.design.is_coupled and self.n_turns == 1 else 1
        self.roots, self.ties = self.arena.doubles(size), self.arena.doubles(size * self.design.is_coupled)
        self.moved, self.earlier = self.arena.doubles(size), self.arena.doubles(size)
        self.squares = self.arena.doubles(size)
        self.shared, self.sums = self.arena.doubles(2 * self.n_rows), self.arena.doubles(self.members.count + n_margins)
        self.opened = self.sums + self.members.count
        self.prepare()
        self.parts = self.arena.zeros(3 * self.n_pieces * round_up(self.members.count, 8))
        self.do(MEASURING)
        for place in range(self.members.count):
            self.sums[place] = self.means[place] = self.total(0, place)
            self.curvature[place], self.overlap[place] = self.total(1, place), self.total(2, place)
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
        cdef Index place, k
        self.batch = batch
        self.do(VISITING)
        for place in range(batch.first, batch.stop):
            k, self.slopes[place] = self.members.listed[place].margin, self.total(0, place)
            if self.intercepts[k] >= 0:
                self.slopes[place] += self.sums[place] * (self.change[self.intercepts[k]] - self.opened[k])
        return 0

    cdef int move(self, Range batch) except -1 nogil:
        if batch.first != self.intercepts[self.members.listed[batch.first].margin]:
            self.pending = batch
        return 0

    cdef int end_turn(self) except -1 nogil:
        return self.do(CLOSING)
