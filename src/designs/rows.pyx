"""The design of data in memory."""

cimport cython
from libc.math cimport INFINITY, fabs

import numpy as np

from ..base.buffers cimport doubles_of, indices_of, new_array
from ..base.members cimport Member
from ..base.simd cimport TINY, advanced, clear, clipped, copy, square, uniform, vector_sum
from ..linalg.blas cimport blas
from ..losses.loss cimport Advantage, weight_of
from ..matrices.matrix cimport Row, add_gradient, column_at, row_add, row_dot, start_margins, take_rooms
from .design cimport ALL_MARGINS, Crowd, Extent, Moments, factor_cost, sparse_work, join_crowd
from .gram cimport gram_cost

include "passes.pyx"

cdef double MOST_SAMPLED = 0.6  # of the rows: a larger sample is not worth its noise

cdef enum:
    GLANCE_ROWS = 64
    GLANCES = 16  # runs of rows that stand for all in a quick estimate


def whole_hessian_cost(Matrix matrix, Index n_margins):
    """From all rows, with its factor."""
    cdef Index width = matrix.n_columns + 1
    return gram_cost(matrix, Extent(width * n_margins, width, n_margins, -1), False) + factor_cost(width * n_margins)


cdef class Given(Loss):
    """Stands for a loss whose second derivatives are the weights."""

    def __init__(self, Index n_margins=1):
        self.n_margins = n_margins

    cdef void couple(self, Targets targets, Index k, Index other, Choice rows, double* out) noexcept nogil:
        cdef Index at
        for at in range(rows.count):
            out[at] = weight_of(targets, rows.start + at if rows.listed == NULL else rows.listed[rows.start + at])


cdef class Rows(Design):
    """`operand` and `rough` are the matrix in the forms whose two products are quickest, in float64 and in float32."""

    def __init__(self, Matrix matrix, Loss loss, y, weights, offset, Matrix operand=None):
        self.matrix, self.operand, self.loss, self.arrays = matrix, operand or matrix, loss, (y, weights, offset)
        self.job, self.gram, self.passing = Pass.__new__(Pass), Gram.__new__(Gram), Arena.__new__(Arena)
        self.n_margins, self.is_coupled, self.offset = loss.n_margins, loss.is_coupled, doubles_of(offset)
        self.now.y, self.now.weights, self.job.design = loss.values_of(y), doubles_of(weights), <void*>self
        self.reset()

    cdef int reset(self) except -1 nogil:
        """Start afresh on whatever the matrix now holds."""
        cdef Index i, n_margins = self.n_margins
        self.n_rows, self.n_columns = self.matrix.n_rows, self.matrix.n_columns
        self.size, self.least_weight = (self.n_columns + 1) * n_margins, 1 if self.now.weights == NULL else INFINITY
        if self.now.weights != NULL:
            for i in range(self.n_rows):
                self.least_weight = min(self.least_weight, self.now.weights[i] or INFINITY)
        self.pass_cost = self.matrix.n_entries * (
            1.2 + 0.6 * n_margins if self.matrix.is_sparse else 0.2 + 0.13 * n_margins
        )
        self.pass_cost += 500 + n_margins * (4.0 * self.n_rows + 2.0 * self.n_columns)
        self.arena.rewind()
        self.now.state = self.spare_state = self.norms = self.sample_weights = self.gram.centres = NULL
        self.now.stride, self.moments, self.is_uniform, self.row_work = self.n_rows, NULL, False, -1
        self.model, self.sample = self.now, Choice(NULL, 0, self.n_rows)
        return 0

    cdef double* run(self, Visit work, Matrix matrix, const double* coef, double* out, Index n_more) except NULL nogil:
        """One pass, which writes any `out`, and returns so many more sums. Vectors are in the solvers' order."""
        cdef Index j, k, thread, n_margins = self.n_margins, width = self.n_columns + 1, last = self.size - n_margins
        cdef Index down = 1 if matrix.class_major else n_margins, across = width if matrix.class_major else 1
        cdef bint is_plain = matrix.centre == NULL and (n_margins == 1 or not matrix.class_major)
        self.passing.rewind()
        self.n_results, self.has_slopes = self.size * (out != NULL), False
        cdef double* sums = out if is_plain and out != NULL and not n_more else NULL
        sums = sums or self.passing.doubles(self.n_results + n_more)
        cdef double* own = self.passing.doubles(self.size * (coef != NULL and not is_plain))
        if coef != NULL:
            for j in range(last):
                if coef[j] != 0:
                    self.has_slopes = True
                    break
        self.coef = coef if is_plain or coef == NULL else own
        if self.coef == own:
            for k in range(n_margins):
                for j in range(width):
                    own[j * down + k * across] = coef[j * n_margins + k]
                if matrix.centre != NULL:
                    for j in range(width - 1):
                        own[(width - 1) * down + k * across] += matrix.centre[j] * coef[j * n_margins + k]
        self.job.work = work
        self.job.over(matrix, n_margins, self.n_results + n_more)
        self.job.extremes = self.passing.zeros(8 * self.job.n_threads)
        self.job.sum_into(sums)
        for thread in range(self.job.n_threads):
            for j in range(self.job.n_extremes):
                sums[self.n_results + j] = max(sums[self.n_results + j], self.job.extremes[8 * thread + j])
        self.job.n_extremes = 0
        if out != NULL and is_plain and n_more:
            copy(out, sums, self.size)
        if out != NULL and not is_plain:
            for k in range(n_margins):
                for j in range(width):
                    out[j * n_margins + k] = sums[j * down + k * across]
                if matrix.centre != NULL:
                    for j in range(width - 1):
                        out[j * n_margins + k] += matrix.centre[j] * out[last + k]
        return sums + self.n_results

    cdef void keep_moments(self, Moments* moments) noexcept nogil:
        """Of the ones, only the sum need be known."""
        self.moments, self.total_weight = moments, moments[self.n_columns].sum
        moments[self.n_columns] = Moments(self.total_weight, self.total_weight, self.total_weight)

    cdef int take_moments(self, const double* sums) except -1 nogil:
        cdef Index j
        cdef Moments* moments = <Moments*>self.arena.take(self.n_columns + 1, sizeof(Moments))
        for j in range(self.n_columns + 1):
            moments[j] = Moments(
                sums[sum_at(self, j, 0, 0, 1)], sums[sum_at(self, j, 0, 1, 1)],
                sums[sum_at(self, j, 0, 2, 1) if self.n_sums > 2 else sum_at(self, self.n_columns, 0, 0, 1)],
            )
        self.keep_moments(moments)
        return 0

    cdef int survey(self) except -1 nogil:
        if self.moments != NULL:
            return 0
        if not self.matrix.is_sparse:
            self.n_sums = 2
            return self.take_moments(self.run(visit_moments, self.matrix, NULL, NULL, 2 * (self.n_columns + 1)))
        cdef Moments* moments = <Moments*>self.arena.take(self.n_columns + 1, sizeof(Moments))  # summed in place
        self.job.work, self.n_results, self.n_sums = visit_moments, 0, 3
        self.job.over(self.matrix, 1, 3 * (self.n_columns + 1))
        self.job.sum_into(<double*>moments)
        self.keep_moments(moments)
        return 0

    cdef double evaluate(self, const double* coef, double* gradient) except? -1 nogil:
        cdef const double* sums
        if self.now.state == self.model.state:
            self.now.state, self.spare_state = self.spare_state, self.now.state
        if self.now.state == NULL:
            self.now.state = self.arena.doubles(self.n_rows * self.n_margins)
        if self.matrix.is_sparse and not self.skips_moments:
            self.survey()
        self.n_sums = 2 * (self.moments == NULL and not self.skips_moments)
        if self.is_rough:
            sums = self.run(visit_loss, self.rough, coef, gradient, 1 + self.n_sums * (self.n_columns + 1))
        else:
            sums = self.run(visit_loss, self.operand, coef, gradient, 1 + self.n_sums * (self.n_columns + 1))
        if self.n_sums:
            self.take_moments(sums + 1)
        return sums[0]

    cdef int linearise(self, const double* coef, double softness) except -1 nogil:
        self.model, self.sample = self.now, Choice(NULL, 0, self.n_rows)
        if softness:
            if self.spare_state == NULL:
                self.spare_state = self.arena.doubles(self.n_rows * self.n_margins)
            self.model.state, self.softness = self.spare_state, softness
            self.run(visit_softened, self.operand, coef, NULL, 0)
        return 0

    cdef int find_norms(self, double* factors, double* out) except -1 nogil:
        """The rows' squared lengths, with a factor for each column. Dense ones are centred.

        `factors` has room for as many again, and two more.
        """
        cdef Index j, width = self.n_columns + 1
        cdef double mean
        factors[2 * width - 1] = 0
        for j in range(self.n_columns):
            mean = 0 if self.matrix.is_sparse else self.moments[j].sum / self.total_weight
            factors[width + j] = -2 * mean * factors[j]
            factors[2 * width - 1] += mean * mean * factors[j]
        self.found, self.given, self.coef = out, factors, factors + width
        self.has_slopes, self.job.work, self.n_results = not self.matrix.is_sparse, visit_norms, 0
        self.job.over(self.matrix, 1, 0)
        return self.job.sum_into(out)

    cdef int are_rows_alike(self) except -1 nogil:
        """Whether a few rows show every column's spread, so that a sample can do without the pass for `norms`."""
        cdef Index i, j, count = GLANCES * GLANCE_ROWS
        cdef Row row
        if self.matrix.is_sparse or self.n_rows < 32 * count:
            return False
        self.passing.rewind()
        cdef double* squares = self.passing.zeros(self.n_columns)
        cdef Scratch scratch = take_rooms(self.passing, self.matrix, 1, 1).scratch
        for i in range(count):
            row = self.matrix.row(i * (self.n_rows // count), scratch)
            for j in range(self.n_columns):
                squares[j] += square(row.values[j] - self.moments[j].sum / self.total_weight)
        for j in range(self.n_columns):
            if not 0.6 * self.spread(j) <= squares[j] / count * self.total_weight <= 1.5 * self.spread(j):
                return False
        self.is_uniform = True
        return True

    cdef double drift(self) noexcept nogil:
        cdef double now[GLANCE_ROWS]
        cdef double then[GLANCE_ROWS]
        cdef double change = 0, total = TINY
        cdef Index glance, i, k, n_glances = min(self.n_rows // GLANCE_ROWS + 1, <Index>GLANCES)
        cdef Targets model = Targets(self.now.y, self.now.weights, self.model.state, self.n_rows)
        cdef Choice rows = Choice(NULL, 0, min(self.n_rows, <Index>GLANCE_ROWS))
        for glance in range(n_glances):
            rows.start = (self.n_rows - rows.count) * glance // n_glances
            for k in range(self.n_margins):
                self.loss.couple(self.now, k, k, rows, now)
                self.loss.couple(model, k, k, rows, then)
                for i in range(rows.count):
                    change, total = change + fabs(now[i] - then[i]), total + now[i]
        return change / total

    cdef double thin(self, double n_sampled, Index margin) except -1 nogil:
        cdef Index i, k, count = 0, n_rows = self.n_rows
        cdef double total, rate, inflated = 0
        cdef double* factors
        self.model.weights, self.sample = self.now.weights, Choice(NULL, 0, n_rows)
        if n_sampled == INFINITY:
            return 1
        if self.sample_weights == NULL:
            self.sample_weights = self.arena.doubles(3 * n_rows + 1)
        cdef double* influence = self.sample_weights
        cdef double* chances = influence + n_rows
        cdef Index* rows = <Index*>(chances + n_rows)
        if self.norms == NULL and not (self.is_uniform or self.are_rows_alike()):
            factors, self.norms = self.arena.doubles(2 * self.n_columns + 2), self.arena.doubles(n_rows)
            for i in range(self.n_columns):
                total = self.moments[i].squares if self.matrix.is_sparse else self.spread(i)
                factors[i] = self.total_weight / total if total > 1e-200 else 0
            self.find_norms(factors, self.norms)
        self.loss.couple(self.model, max(margin, 0), max(margin, 0), self.sample, influence)
        if margin == ALL_MARGINS:
            for k in range(1, self.n_margins):
                self.loss.couple(self.model, k, k, self.sample, chances)
                blas.add_scaled(influence, 1, chances, n_rows)
        if self.norms != NULL:
            for i in range(n_rows):
                influence[i] *= self.norms[i]
        total = vector_sum(influence, n_rows) + TINY
        rate = n_sampled / total
        for i in range(n_rows):
            rows[count], count = i, count + (uniform(i) < rate * influence[i])
        if count > MOST_SAMPLED * n_rows:
            self.kept_share = 1
            return 1
        for k in range(count):
            chances[k] = min(rate * influence[rows[k]], 1.0)
            inflated += influence[rows[k]] / square(chances[k])
        clear(influence, n_rows)
        for k in range(count):
            influence[rows[k]] = weight_of(self.now, rows[k]) / chances[k]
        self.model.weights, self.sample = influence, Choice(rows, 0, count)
        self.kept_share = count / min(n_sampled, <double>n_rows)
        return max(inflated / total, 1.001)

    cdef int multiply(self, const double* direction, double* out) except -1 nogil:
        if self.is_rough:
            self.run(visit_product, self.rough, direction, out, 0)
        else:
            self.run(visit_product, self.operand, direction, out, 0)
        return 0

    cdef int diagonal(self, double* sums, double* squares) except -1 nogil:
        cdef Index j, k, n_margins = self.n_margins
        self.n_sums = 2
        cdef const double* found = self.run(visit_diagonal, self.matrix, NULL, NULL, 2 * self.size)
        for j in range(self.n_columns + 1):
            for k in range(n_margins):
                sums[j * n_margins + k] = found[sum_at(self, j, k, 0, n_margins)]
                squares[j * n_margins + k] = found[sum_at(self, j, k, j < self.n_columns, n_margins)]
        return 0

    cdef int hessian(self, Members members, Index n_diagonal, bint single, double* out) except -1 nogil:
        cdef Index j
        single = single and self.moments != NULL and 1e-8 < self.total_weight / self.n_rows < 1e8
        if single and self.gram.centres == NULL:
            self.gram.centres = self.arena.doubles(self.n_columns)
            for j in range(self.n_columns):
                self.gram.centres[j] = self.moments[j].sum / self.total_weight
        self.gram.targets, self.gram.rows, self.gram.moments = self.model, self.sample, self.moments
        return self.gram.compute(self.matrix, self.loss, members, n_diagonal, single, out)

    cdef double hessian_cost(self, Extent extent, bint single) except -1 nogil:
        cdef Crowd crowd = Crowd(0, 0, 0)
        cdef Index j
        if extent.row_work < 0 and extent.n_rows > self.n_columns and extent.n_margins == 1:
            if self.row_work < 0 and self.matrix.is_sparse and self.moments != NULL:
                for j in range(self.n_columns + 1):
                    join_crowd(&crowd, self.moments[j].nonzero / self.total_weight)
                self.row_work = sparse_work(crowd, 1)
            extent.row_work = self.row_work
        return gram_cost(self.matrix, extent, single)

    cdef int move_dual(self, const double* step, double* out, DualMove* move) except -1 nogil:
        self.job.n_extremes = 1
        cdef const double* sums = self.run(visit_dual, self.operand, step, out, 2)
        move[0] = DualMove(sums[1], sums[0])
        return 0

    cdef int magnitudes(self, const double* coef, double* out) except -1 nogil:
        self.run(visit_magnitudes, self.matrix, coef, out, 0)
        return 0

    cdef int advantages(self, const double* direction, Advantages* out) except -1 nogil:
        self.given, self.job.n_extremes = direction, 3
        cdef const double* found = self.run(visit_advantages, self.matrix, NULL, NULL, 3)
        out[0] = Advantages(found[0], found[1], found[2])
        return 0

    cdef int transpose(self, const double* values, double* out) except -1 nogil:
        """X.T @ values.T"""
        self.given = values
        if self.is_rough:
            self.run(visit_given, self.rough, NULL, out, 0)
        else:
            self.run(visit_given, self.operand, NULL, out, 0)
        return 0

    cdef double diverge(self, const double* coef, const double* residuals, DualMove* move) except? -1 nogil:
        """Returns the loss at `coef`. `move` is from its probabilities to those that have these residuals."""
        if self.now.state == NULL:
            self.now.state = self.arena.doubles(self.n_rows * self.n_margins)
        self.given, self.job.n_extremes = residuals, 1
        cdef const double* sums = self.run(visit_divergence, self.operand, coef, NULL, 3)
        move[0] = DualMove(sums[1], sums[0])
        return sums[2]

    def roughen(self, Matrix rough):
        """Take the passes in this form until a solver needs exact ones."""
        self.rough, self.is_rough = rough, True
        self.pass_cost -= 0.55 * self.matrix.n_entries * (0.2 + 0.13 * self.n_margins)

    def column_moments(self):
        """For each column and then the ones, its `Moments`."""
        with nogil:
            self.survey()
        return new_array(self.n_columns + 1, 3, <double*>self.moments)

    def nonzero_weights(self):
        """For each column, the weight of the rows where it is not zero."""
        with nogil:
            self.n_sums = 3
            self.take_moments(self.run(visit_moments, self.matrix, NULL, NULL, 3 * (self.n_columns + 1)))
        return self.column_moments()[: self.n_columns, 2].copy()

    def know_moments(self, moments):
        cdef double* own = self.arena.doubles(3 * (self.n_columns + 1))
        copy(own, doubles_of(moments), 3 * (self.n_columns + 1))
        self.keep_moments(<Moments*>own)

    def stand_at(self, coef, bint wants_gradient=True, residuals=None):
        """Evaluate and linearise. Returns the loss and any gradient, and fills in any `residuals`."""
        gradient = new_array(self.n_columns + 1, self.n_margins) if wants_gradient else None
        cdef const double* values = doubles_of(coef)
        cdef double* out = doubles_of(gradient)
        cdef double loss
        self.residuals, self.skips_moments = doubles_of(residuals), True
        with nogil:
            loss = self.evaluate(values, out)
            self.residuals = NULL
            self.linearise(values, 0)
        return loss, gradient

    def soften(self, coef, double softness):
        cdef const double* values = doubles_of(coef)
        with nogil:
            self.linearise(values, softness)

    def ask(self, str question, values):
        """The result of the method of this name, for one argument."""
        out = new_array(self.n_columns + 1, self.n_margins)
        cdef const double* given = doubles_of(values)
        cdef double* found = doubles_of(out)
        cdef Index which = ("multiply", "magnitudes", "transpose").index(question)
        with nogil:
            if which == 0:
                self.multiply(given, found)
            elif which == 1:
                self.magnitudes(given, found)
            else:
                self.transpose(given, found)
        return out

    def dual_change(self, step):
        """The gradient's change, the divergence and the largest drop."""
        out = new_array(self.n_columns + 1, self.n_margins)
        cdef const double* given = doubles_of(step)
        cdef double* found = doubles_of(out)
        cdef DualMove move
        with nogil:
            self.move_dual(given, found, &move)
        return out, move.divergence, move.largest_drop

    def extremes(self, direction):
        """The `Advantages`."""
        cdef const double* given = doubles_of(direction)
        cdef Advantages found
        with nogil:
            self.advantages(given, &found)
        return new_array(3, -1, <double*>&found)

    def curvature_sums(self):
        """What `diagonal` finds."""
        out = np.empty((2, self.n_columns + 1, self.n_margins))
        cdef double* found = doubles_of(out)
        with nogil:
            self.diagonal(found, found + self.size)
        return out

    def sample_rows(self, double n_sampled, Index margin):
        with nogil:
            if n_sampled < INFINITY:
                self.survey()
            self.thin(n_sampled, margin)

    def coupling(self, Index k, Index other):
        """For each row, the size of its weighted second derivative by two margins."""
        out = new_array(self.n_rows)
        self.loss.couple(self.model, k, other, Choice(NULL, 0, self.n_rows), doubles_of(out))
        return out

    def hessian_of(self, rows, margins, Index n_diagonal, bint single):
        """Among the coefficients in these rows and margins, in pairs."""
        cdef Index place, count = len(rows)
        out = new_array(count, count - n_diagonal + (n_diagonal > 0))
        cdef Arena arena = Arena()
        cdef Member* members = <Member*>arena.take(count, sizeof(Member))
        cdef double* found = doubles_of(out)
        for place in range(count):
            members[place] = Member(<int>indices_of(rows)[place], <int>indices_of(margins)[place])
        with nogil:
            if single:
                self.survey()
            self.hessian(Members(members, count), n_diagonal, single, found)
        return out


cdef class Subset(Rows):
    """A working set: some of another design's columns, copied into `matrix`. A set of all dense ones needs no copy."""

    def __init__(self, Rows source, Matrix matrix):
        self.source, self.own = source, matrix
        Rows.__init__(self, matrix, source.loss, *source.arrays)

    cdef int select(self, const Index* columns, Index count) except -1 nogil:
        cdef Index j, size = self.source.n_rows * self.n_margins
        cdef bint is_whole = count == self.source.n_columns and not self.own.is_sparse  # `columns` ascend
        if not is_whole:
            self.own.copy_from(self.source.matrix, Choice(NULL, 0, self.source.n_rows), Choice(columns, 0, count))
        if is_whole == (self.matrix is self.own):
            with gil:
                self.matrix = self.source.matrix if is_whole else self.own
                self.operand = self.source.operand if is_whole else self.own
        self.reset()
        self.residuals = self.arena.doubles(3 * size)
        self.moved, self.kept = self.residuals + size, self.residuals + 2 * size
        self.moments = <Moments*>self.arena.take(count + 1, sizeof(Moments))
        self.total_weight = self.source.total_weight
        for j in range(count + 1):
            self.moments[j] = self.source.moments[columns[j] if j < count else self.source.n_columns]
        return 0

    cdef int keep_dual(self) except -1 nogil:
        self.moved, self.kept = self.kept, self.moved
        return 0

    cdef int widen(self, bint of_dual, double* out) except -1 nogil:
        return self.source.transpose(self.kept if of_dual else self.residuals, out)

    def take_columns(self, columns):
        cdef const Index* listed = indices_of(columns)
        cdef Index count = len(columns)
        with nogil:
            self.source.survey()
            self.select(listed, count)

    def residuals_at(self, bint of_dual):
        """Margins x rows: those that `widen` would take."""
        return new_array(self.n_margins, self.n_rows, self.kept if of_dual else self.residuals)
