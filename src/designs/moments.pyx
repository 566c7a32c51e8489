# Sums of squares along columns and rows.

cdef inline void add_row_sums(
    Row row, const double* weight, Index n_classes, double* totals, Index n_sums,
) noexcept nogil:
    cdef Index entry, k
    cdef double x, weighted
    cdef double* target
    for entry in range(row.size):
        x, target = row.values[entry], totals + column_at(row, entry) * n_classes * n_sums
        for k in range(n_classes):
            weighted = weight[k] * x
            target[k * n_sums] += weighted
            target[k * n_sums + 1] += weighted * x
            if n_sums > 2:
                target[k * n_sums + 2] += weight[k] * (x != 0)


cdef class ColumnSums(RowPass):
    cdef const double* weights
    cdef Index n_sums
    cdef Dense dense

    cdef void visit(self, Block block, Index thread, double* totals) noexcept nogil:
        cdef Index i, k, which, n_classes = block.n_classes, n_rows = self.matrix.n_rows
        cdef Scratch scratch = self.rooms[thread].scratch
        cdef double* weight = scratch.classes
        cdef Row row
        if self.dense is not None:
            for i in range(block.stride):
                block.z[i] = 1
            if self.weights != NULL:
                block.z, block.stride = <double*>self.weights + block.start, n_rows
            for which in range(self.n_sums):
                self.dense.product(block, totals + which * (self.size // self.n_sums), True, (which + 1) % 3)
            return
        for i in range(block.start, block.start + block.n_rows):
            self.matrix.expect(min(i + ROWS_AHEAD, n_rows - 1))
            self.matrix.expect_columns(i + 1, totals, n_classes * self.n_sums, scratch)
            row = self.matrix.row(i, scratch)
            for k in range(n_classes):
                weight[k] = 1 if self.weights == NULL else self.weights[k * n_rows + i]
            if n_classes == 1:  # constants, for the compiler to unroll the usual cases
                add_row_sums(row, weight, 1, totals, self.n_sums)
            elif self.n_sums == 2:
                add_row_sums(row, weight, n_classes, totals, 2)
            else:
                add_row_sums(row, weight, n_classes, totals, self.n_sums)


def column_sums(Matrix matrix, const double[:, ::1] weights, Index n_sums):
    """totals[j, k] = the first `n_sums` of sum_i w[k, i] * (x, x², [x != 0]), in the matrix's order.

    It has a spare row, as for an intercept.
    """
    cdef Index n_classes = 1 if weights is None else weights.shape[0]
    cdef ColumnSums job = ColumnSums()
    job.n_sums = n_sums
    if weights is not None:
        job.weights = &weights[0, 0]
    job.dense = matrix if isinstance(matrix, Dense) else None
    job.over(matrix, n_classes, (matrix.n_columns + 1) * n_classes * n_sums)
    return job.result()


cdef class RowNorms(RowPass):
    cdef const double[::1] centre, factors
    cdef double[::1] out

    cdef void visit(self, Block block, Index thread, double* unused) noexcept nogil:
        cdef Index i, j, count
        cdef vd total, distance
        cdef double sparse_total
        cdef Row row
        for i in range(block.start, block.start + block.n_rows):
            row, j, total, sparse_total = self.matrix.row(i, self.rooms[thread].scratch), 0, splat(0), 0
            if row.columns != NULL:
                for j in range(row.size):
                    sparse_total += self.factors[row.columns[j]] * row.values[j] * row.values[j]
                self.out[i] = sparse_total
                continue
            self.matrix.expect(min(i + 4, self.matrix.n_rows - 1))
            while j < row.size:
                count = lanes_left(j, row.size)
                distance = load_first(row.values + j, count) - load_first(&self.centre[j], count)
                total += load_first(&self.factors[j], count) * distance * distance
                j += VD
            self.out[i] = lane_sum(total)


def row_norms(Matrix matrix, const double[::1] centre, const double[::1] factors):
    """For each row, sum_j factors[j] * (x[j] - centre[j])² over the stored entries; sparse rows are not centred."""
    cdef RowNorms job = RowNorms()
    job.centre, job.factors, job.out = centre, factors, np.empty(matrix.n_rows)
    job.over(matrix, 1, 0)
    job.result()
    return job.out.base


cdef class SummingPass(LossPass):
    """Its result goes on with the weighted sum of [X, 1]'s rows, which is taken while they are in cache."""

    def __cinit__(self, Matrix matrix, Curvature curvature):
        self.over(matrix, self.loss.n_margins, self.n_coefficients + matrix.n_columns + 2)

    cdef void visit(self, Block block, Index thread, double* total) noexcept nogil:
        cdef Index i
        LossPass.visit(self, block, thread, total)
        block.n_classes = 1
        for i in range(block.n_rows):
            block.z[i] = 1 if self.targets.weights == NULL else self.targets.weights[block.start + i]
        add_gradient(self.matrix, block, total + self.n_coefficients + 1, self.rooms[thread].scratch)
