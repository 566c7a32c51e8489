# Fits on a growing set of columns, for a term that keeps most of them at zero. Only the gradient is taken for all.
#
# That of the last fit's dual point completes its proof: if the term holds every other column at zero against it, they
# add nothing to the gap.

cdef double GROWTH = 4  # of the columns in use
cdef double LEAST_SHARE = 1.0 / 64  # of all columns: a smaller set would be solved sooner than the others are checked
cdef double WHOLE_SHARE = 0.5  # a larger set is not worth another round

cdef enum:
    FIRST_SET = 32  # columns
    INNER_ITERATIONS = 100  # or `max_iter`, if that is more


@cython.final
cdef class WorkingSet(Method):
    """`inner` fits a design that can `select` columns, and `spare` is a penalty that can."""

    cdef Newton inner
    cdef Index* columns
    cdef double* ranks  # by column
    cdef Index count

    def __init__(self, Design design, Newton inner, Penalty spare):
        self.inner, inner.is_outer, inner.objective.penalty = inner, False, spare

    cdef int take(self, Penalty penalty, Progress progress) except -1:
        self.inner.objective.progress = progress
        return Method.take(self, penalty, progress)

    cdef int resize(self) except -1 nogil:
        Method.resize(self)
        self.columns = self.arena.indices(self.objective.design.n_columns + 1)
        self.ranks, self.count = self.arena.doubles(self.objective.design.n_columns + 1), 0
        return 0

    cdef double rank_columns(self, Index* n_used, Index* n_waiting) except? -1 nogil:
        """Returns a guess at the relative gain from those that wait: one row's curvature is about its loss."""
        cdef Index j, k, n_margins = self.objective.n_margins
        cdef Index used = 0, waiting = 0
        cdef const double* own = self.objective.spare
        cdef double* ranks = self.ranks
        cdef double rank, squares = 0
        rank_waiting(self.objective, 1, self.objective.spare)
        for j in range(self.objective.design.n_columns):
            rank = own[j * n_margins]
            for k in range(1, n_margins):
                rank = max(rank, own[j * n_margins + k])
            ranks[j] = rank
            if rank == INFINITY:
                used += 1
            elif rank > 0:
                waiting, squares = waiting + 1, squares + rank * rank
        n_used[0], n_waiting[0] = used, waiting
        return squares * self.objective.design.total_weight / (self.objective.loss + TINY) / self.objective.value

    cdef bint is_safe(self) noexcept nogil:
        """Whether no column outside the set waits."""
        cdef Index j, at = 0
        for j in range(self.objective.design.n_columns):
            if at < self.count and self.columns[at] == j:
                at += 1
            elif self.ranks[j] > 0:
                return False
        return True

    cdef void choose(self, Index size) noexcept nogil:
        """So many columns of the highest rank, or more to complete a group."""
        cdef Index j, n_ties = size, n_columns = self.objective.design.n_columns
        cdef double least = -INFINITY
        if size < WHOLE_SHARE * n_columns:
            least = nth_of_many(self.ranks, n_columns, size, self.objective.spare)
        self.count = 0
        for j in range(n_columns):
            if self.ranks[j] == least and fabs(least) < INFINITY and self.objective.penalty.groups == NULL:
                n_ties -= 1
            if self.ranks[j] > least or self.ranks[j] == least and n_ties >= 0:
                self.columns[self.count], self.count = j, self.count + 1

    cdef void exchange(self, double* whole, double* part, bint is_widening) noexcept nogil:
        cdef Index at, n_margins = self.objective.n_margins
        self.columns[self.count] = self.objective.design.n_columns
        if is_widening:
            clear(whole, self.objective.size)
        for at in range(self.count + 1):
            if is_widening:
                copy(whole + self.columns[at] * n_margins, part + at * n_margins, n_margins)
            else:
                copy(part + at * n_margins, whole + self.columns[at] * n_margins, n_margins)

    cdef double inner_share(self) noexcept nogil:
        """Of the gain that waits outside, what a set may leave. The cheaper it is beside the whole, the less."""
        cdef Index at
        cdef double own = 4 * self.objective.design.total_weight, whole = own
        for at in range(self.count):
            own += self.objective.design.moments[self.columns[at]].nonzero
        for at in range(self.objective.design.n_columns):
            whole += self.objective.design.moments[at].nonzero
        return clipped(0.5 * own / whole, 0.01, 0.1)

    cdef int take_set(self) except -1 nogil:
        self.inner.objective.design.select(self.columns, self.count)
        self.inner.objective.penalty.select(self.objective.penalty, self.columns, self.count)
        cdef Index n_cuts = self.inner.direction.n_cuts
        self.inner.resize()
        self.inner.direction.n_cuts = n_cuts
        self.exchange(self.objective.coef, self.inner.objective.coef, False)
        self.inner.lower_bound, self.inner.has_ray = -INFINITY, False
        return self.inner.objective.evaluate()

    cdef int solve_set(self, Goal goal) except -1 nogil:
        self.inner.takes_last_step = goal.proof == INFINITY
        cdef int status = self.inner.minimise(goal)
        self.exchange(self.objective.coef, self.inner.objective.coef, True)
        self.objective.loss, self.objective.value = self.inner.objective.loss, self.inner.objective.value
        self.has_ray = self.inner.has_ray
        if self.has_ray:
            self.exchange(self.ray, self.inner.ray, True)
        return status

    cdef int minimise(self, Goal goal) except -1 nogil:
        cdef Index at, n_used, n_waiting, size, n_columns = self.objective.design.n_columns
        cdef Goal own = Goal(0, 0, max(goal.max_iter, <Index>INNER_ITERATIONS))
        cdef int status = RUNNING
        cdef bint is_safe, is_last = False, was_last = False
        cdef double missing
        self.objective.progress.name("working sets")
        while True:
            missing = self.rank_columns(&n_used, &n_waiting)
            is_safe = status != RUNNING and self.is_safe()
            if is_last and is_safe:
                break
            if self.objective.progress.n_iter >= goal.max_iter:
                return OUT_OF_ITERATIONS
            self.objective.progress.n_iter += 1
            for at in range(self.count * is_last):  # so that the sets cannot cycle
                n_used, self.ranks[self.columns[at]] = n_used + (self.ranks[self.columns[at]] < INFINITY), INFINITY
            size = <Index>max(GROWTH * n_used, LEAST_SHARE * n_columns, <double>FIRST_SET)
            is_last = n_used + n_waiting <= size and (
                n_waiting <= 0.1 * n_used + 5 or missing < 100 * goal.target or is_last
            )
            size = min(size, <Index>(1.2 * (n_used + n_waiting)) + 20)
            if not is_safe or self.count > GROWTH * size:  # else it goes on with the copy and the model that it has
                self.choose(size)
                self.take_set()
            is_last |= self.count == n_columns
            own.target = goal.target if is_last else max(min(missing, 1.0) * self.inner_share(), goal.target)
            own.proof = goal.proof if is_last else INFINITY
            if is_last and n_waiting > 10 and self.count < n_columns and not (
                was_last or self.inner.direction.is_direct
            ):
                own.target, own.proof = max(goal.target, 10 * PROMISED_GAP), INFINITY  # a proof by sweeps is dear
                is_last, was_last = False, True
            status = self.solve_set(own)
            if status == SEPARATED or status == OVERFLOWED or self.count == n_columns:
                break
            self.objective.count_pass()
            self.inner.objective.design.widen(self.inner.lower_bound > -INFINITY, self.objective.gradient)
        self.lower_bound = self.inner.lower_bound
        return status
