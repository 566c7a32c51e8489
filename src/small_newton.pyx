# Exact Newton for small binary problems, where the Python around the general solver would be most of the time.
# It handles the regular case only, and gives up on anything that needs a decision.

from cpython.time cimport perf_counter
from libc.math cimport fabs

cdef double SMALLEST_PIVOT = 1e-10  # relative to the diagonal: below it the columns count as collinear
cdef double SMALLEST_SCALE = 1e-50


cdef bint solve_cholesky(double* matrix, Index size, Index stride, double* vector) noexcept nogil:
    """Solve in place, from the lower triangle. Returns False if the matrix is near singular."""
    cdef Index i, j
    cdef double pivot
    cdef double* row
    # Column by column, so that the dot products of one column do not wait for each other.
    for j in range(size):
        row = matrix + j * stride
        pivot = row[j] - dot(row, row, j)
        if not pivot > SMALLEST_PIVOT * row[j]:
            return False
        row[j] = 1 / sqrt(pivot)
        for i in range(j + 1, size):
            matrix[i * stride + j] = (matrix[i * stride + j] - dot(matrix + i * stride, row, j)) * row[j]
        vector[j] = (vector[j] - dot(row, vector, j)) * row[j]
    for i in range(size - 1, -1, -1):
        vector[i] *= matrix[i * stride + i]
        for j in range(i):
            vector[j] -= vector[i] * matrix[i * stride + j]
    return True


cdef class SmallProblem:
    """A centred, column-major copy of X with a column of ones, and the state of the iteration on it."""

    cdef Index n_rows, size, stride
    cdef const double* y
    cdef const double* weights
    cdef const double* l2
    cdef double* columns
    cdef double* weighted
    cdef double* z
    cdef double* change
    cdef double* residuals
    cdef double* curvature
    cdef double* hessian
    cdef double* centre
    cdef double* gradient
    cdef double* step
    cdef double loss
    cdef object memory

    def __cinit__(self, Index n_rows, Index size):
        cdef Index stride = round_up(n_rows, 2 * VD) + VD, padded = round_up(size, 4)
        cdef double[::1] memory = np.empty(stride * (size + 8) + size * (padded + 3) + CACHE_LINE)
        self.memory, self.n_rows, self.size, self.stride = memory.base, n_rows, size, stride
        self.columns = &memory[0] + (-<size_t>&memory[0]) % CACHE_LINE // sizeof(double)
        self.weighted = self.columns + stride * size
        self.z = self.weighted + 4 * stride
        self.change, self.residuals, self.curvature = self.z + stride, self.z + 2 * stride, self.z + 3 * stride
        self.centre = self.z + 4 * stride
        self.gradient, self.step, self.hessian = self.centre + size, self.centre + 2 * size, self.centre + 3 * size

    cdef bint copy(self, Matrix matrix, Scratch scratch) noexcept nogil:
        cdef Index i, j, n_rows = self.n_rows, stride = self.stride
        cdef bint centred = self.size > matrix.n_columns and self.l2[matrix.n_columns] == 0
        cdef double* ones = self.columns + (self.size - 1) * stride if self.size > matrix.n_columns else self.z
        cdef double* column
        cdef double mean, spread
        cdef Row row
        if matrix.is_sparse:
            memset(self.columns, 0, stride * self.size * sizeof(double))
        for i in range(n_rows):
            row, ones[i] = matrix.row(i, scratch), 1
            for j in range(row.size):
                self.columns[column_at(row, j) * stride + i] = row.values[j]
        memset(self.centre, 0, self.size * sizeof(double))
        for j in range(matrix.n_columns):
            column = self.columns + j * stride
            if centred:
                mean = self.centre[j] = dot(column, ones, n_rows) / n_rows
                for i in range(n_rows):
                    column[i] -= mean
            spread = sqrt(dot(column, column, n_rows) / n_rows)
            if not spread * SMALLEST_SCALE < 1 or spread < SMALLEST_SCALE and self.l2[j] == 0:
                return False
        return True

    cdef void multiply(self, double* coef, double* total) noexcept nogil:
        line_product(
            self.columns, Lines(self.size, self.n_rows, self.stride, 0, 1), total, 0, Scalars(coef, 1, 0), 1, True
        )

    cdef double objective_along(self, const double* coef, double length) noexcept nogil:
        """The objective at coef - length * step. Leaves that point's residuals and curvature."""
        cdef double penalty = 0, moved
        cdef Index i
        for i in range(self.n_rows):
            self.residuals[i] = self.z[i] - length * self.change[i]
        for i in range(self.size):
            moved = coef[i] - length * self.step[i]
            penalty += 0.5 * self.l2[i] * moved * moved
        self.loss = binary_loss(self.residuals, self.y, self.weights, self.n_rows, self.residuals, self.curvature)
        return self.loss + penalty

    cdef bint find_step(self, const double* coef) noexcept nogil:
        """step = H⁻¹ g, and change = X @ step."""
        cdef Index i, j, k, count, first = 0, size = self.size, padded = round_up(size, 4), stride = self.stride
        memset(self.hessian, 0, size * padded * sizeof(double))
        while first < size:
            count = min(4, size - first)
            for k in range(count):
                for i in range(self.n_rows):
                    self.weighted[k * stride + i] = self.curvature[i] * self.columns[(first + k) * stride + i]
            line_product(
                self.columns + first * stride, Lines(size - first, self.n_rows, stride, 0, 1), self.weighted, stride,
                Scalars(self.hessian + first * padded + first, padded, 1), count, False,
            )
            first += count
        for j in range(size):
            self.hessian[j * padded + j] += self.l2[j]
            self.gradient[j] = dot(self.columns + j * stride, self.residuals, self.n_rows) + self.l2[j] * coef[j]
            self.step[j] = self.gradient[j]
        if not solve_cholesky(self.hessian, size, padded, self.step):
            return False
        memset(self.change, 0, self.n_rows * sizeof(double))
        self.multiply(self.step, self.change)
        return True

    cdef double search(self, double* coef, double objective, double decrement) noexcept nogil:
        """Move to near the minimum along the step, by guarded one-dimensional Newton steps; return its objective."""
        cdef double length = 1, low = 0, high = 16, value = objective, slope, bend
        cdef Index i, attempt
        for attempt in range(30):
            value = self.objective_along(coef, length)
            slope, bend = -dot(self.residuals, self.change, self.n_rows), 0
            for i in range(self.size):
                slope -= self.l2[i] * (coef[i] - length * self.step[i]) * self.step[i]
                bend += self.l2[i] * self.step[i] * self.step[i]
            if value <= objective * (1 + 1e-14) and (fabs(slope) <= 0.05 * decrement or attempt >= 3):
                break
            if decrement <= 1e-12 * objective or attempt == 29:
                break
            if slope < 0:
                low = length
            else:
                high = length
            for i in range(self.n_rows):
                self.weighted[i] = self.curvature[i] * self.change[i]
            length -= slope / (bend + dot(self.weighted, self.change, self.n_rows))
            if not low < length < high:
                length = 0.5 * (low + high)
        add_scaled(coef, -length, self.step, self.size)
        add_scaled(self.z, -length, self.change, self.n_rows)
        return value


def small_newton(
    Matrix matrix, const double[::1] y, const double[::1] weights, const double[::1] offset, const double[::1] l2,
    double[::1] coef, double target, double least_loss, double[:, ::1] history,
):
    """Improve `coef`, which has an intercept if it is longer than a row, until the relative gap is under `target`.

    Returns the number of steps, each with its objective, gap, clock time and loss in `history`. Returns 0, with `coef`
    spoilt, if the steps fill `history`, the loss falls to `least_loss`, or the data is not regular.
    """
    cdef Index i, iteration, size = coef.shape[0]
    cdef SmallProblem problem = SmallProblem(matrix.n_rows, size)
    cdef Workspace space = Workspace(matrix)
    cdef const double* offsets = optional(offset)
    cdef double objective, decrement, largest
    problem.y, problem.weights, problem.l2 = &y[0], optional(weights), &l2[0]
    with nogil:
        if not problem.copy(matrix, space.scratch):
            with gil:
                return 0
        coef[size - 1] += dot(problem.centre, &coef[0], size)
        for i in range(matrix.n_rows):
            problem.z[i], problem.change[i] = 0 if offsets == NULL else offsets[i], 0
        memset(problem.step, 0, size * sizeof(double))
        problem.multiply(&coef[0], problem.z)
        objective = problem.objective_along(&coef[0], 0)
        for iteration in range(history.shape[0]):
            if not (problem.loss > least_loss and problem.find_step(&coef[0])):
                break
            decrement, largest = dot(problem.gradient, problem.step, size), 0
            objective = problem.search(&coef[0], objective, decrement)
            history[iteration, 0], history[iteration, 1] = objective, 0.5 * decrement / objective
            history[iteration, 2], history[iteration, 3] = perf_counter(), problem.loss
            if 0.5 * decrement <= target * objective:
                # The decrement bounds the gap only if the step leaves every row's curvature about as it was.
                for i in range(matrix.n_rows):
                    largest = max(largest, fabs(problem.change[i]))
                if largest < 0.25:
                    coef[size - 1] -= dot(problem.centre, &coef[0], size)
                    with gil:
                        return iteration + 1
    return 0
