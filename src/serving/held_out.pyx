# The log loss of several models on the rows that a fold holds out, in one pass and without a copy.

cdef double LARGEST_LOSS = -log(2.0 ** -52)  # scikit-learn's log_loss clips probabilities there


@cython.final
cdef class HeldOutLoss(RowPass):
    """Of the logit or the softmax. Only the held-out rows have `weights`, and a block without any is not read."""

    cdef Matrix matrix
    cdef tuple arrays
    cdef const double* y
    cdef const double* weights
    cdef const double* offset
    cdef const double** coefs
    cdef Index n_margins
    cdef bint has_shares

    def __init__(self, Matrix matrix, Index n_margins, y, weights, offset):
        self.matrix, self.n_margins, self.arrays, self.has_shares = matrix, n_margins, (y, weights, offset), y.ndim > 1
        self.y, self.weights, self.offset = doubles_of(y), doubles_of(weights), doubles_of(offset)

    cdef double loss_of(self, Block block) noexcept nogil:
        cdef Index i, k
        cdef double total = 0
        cdef const double* y = self.y + block.start * (self.n_margins if self.has_shares else 1)
        cdef const double* weights = self.weights + block.start
        if self.n_margins == 1:
            for i in range(block.n_rows):
                block.z[i] = clipped(block.z[i], -LARGEST_LOSS, LARGEST_LOSS)
            return binomial_loss(block.z, y, weights, block.n_rows, NULL, NULL)
        softmax_block(block.z, block.stride, self.n_margins, block.n_rows, True)
        for i in range(block.n_rows):
            if not self.has_shares:
                total += weights[i] * min(-block.z[<Index>y[i] * block.stride + i], LARGEST_LOSS)
                continue
            for k in range(self.n_margins):
                total += weights[i] * y[i * self.n_margins + k] * min(-block.z[k * block.stride + i], LARGEST_LOSS)
        return total

    cdef void visit(self, Matrix matrix, Block block, Index thread, double* total) noexcept nogil:
        cdef Index model
        if vector_sum(self.weights + block.start, block.n_rows):
            for model in range(self.size):
                compute_margins(matrix, block, self.coefs[model], self.offset, self.rooms[thread].scratch)
                total[model] += self.loss_of(block)

    def totals(self, coefs):
        """The weighted loss of each."""
        coefs = [coef.ravel(self.matrix.order) for coef in coefs]
        self.over(self.matrix, self.n_margins, len(coefs))
        self.coefs = <const double**>self.arena.take(len(coefs), sizeof(double*))
        for model, coef in enumerate(coefs):
            self.coefs[model] = doubles_of(coef)
        return self.result()
