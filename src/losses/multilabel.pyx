# Many binary problems on one X, side by side: their loss, and a pass that sums it for each.

cdef enum LabelStage:
    DERIVING
    CURVING
    CONFINING

cdef struct LabelRows:  # one label's view of some rows
    double y[BLOCK_ROWS]
    double weights[BLOCK_ROWS]
    double state[BLOCK_ROWS]


cdef class Multilabel(Loss):
    """y has a byte for each row and label. `factors` weigh each label's negative and positive rows."""

    cdef Binomial binomial
    cdef const double[:, ::1] factors

    def __cinit__(self, const double[:, ::1] factors):
        self.n_margins, self.factors, self.binomial = factors.shape[0], factors, Binomial()

    cdef const double* values_of(self, y) except? NULL:
        cdef const unsigned char[:, ::1] flags = y
        return <const double*>&flags[0, 0]

    cdef Targets of_label(self, Targets targets, Index k, Index start, Index size, LabelRows* own) noexcept nogil:
        """The binary targets of at most BLOCK_ROWS rows, which are numbered from `start`."""
        cdef const unsigned char* flags = <const unsigned char*>targets.y + start * self.n_margins + k
        cdef double negative = self.factors[k, 0], positive = self.factors[k, 1]
        cdef const double* weights = advanced(targets.weights, start)
        cdef Index i
        for i in range(size):
            own.y[i] = flags[i * self.n_margins]
        if negative != 1 or positive != 1:
            for i in range(size):
                own.weights[i] = positive if own.y[i] != 0 else negative
                own.weights[i] *= weight_of(targets, start + i)
            weights = &own.weights[0]
        if targets.state == NULL:
            return Targets(&own.y[0], weights, &own.state[0], 0)
        return Targets(&own.y[0], weights, targets.state + k * targets.stride + start, 0)

    cdef double apply(self, LabelStage stage, Block block, Targets targets, DualMove* move) noexcept nogil:
        cdef LabelRows room
        cdef Block part
        cdef Targets own
        cdef Index k, first
        cdef double total = 0
        for k in range(self.n_margins):
            first = 0
            while first < block.n_rows:
                part = Block(0, min(<Index>BLOCK_ROWS, block.n_rows - first), 1, block.z + k * block.stride + first, 0)
                own = self.of_label(targets, k, block.start + first, part.n_rows, &room)
                if stage == DERIVING:
                    total += self.binomial.derive(part, own)
                elif stage == CURVING:
                    self.binomial.curve(part, own)
                else:
                    self.binomial.confine(part, own, move)
                first += BLOCK_ROWS
        return total

    cdef double derive(self, Block block, Targets targets) noexcept nogil:
        return self.apply(DERIVING, block, targets, NULL)

    cdef void curve(self, Block block, Targets targets) noexcept nogil:
        self.apply(CURVING, block, targets, NULL)

    cdef void confine(self, Block block, Targets targets, DualMove* move) noexcept nogil:
        self.apply(CONFINING, block, targets, move)

    cdef void couple(self, Targets targets, Index k, Index other, Choice rows, double* out) noexcept nogil:
        cdef const unsigned char* flags = <const unsigned char*>targets.y + k
        cdef Index at
        targets.state += k * targets.stride
        self.binomial.couple(targets, 0, 0, rows, out)
        for at in range(rows.count):
            out[at] *= self.factors[k, flags[chosen(rows, at) * self.n_margins]] * (k == other)


cdef class LabelPass(RowPass):
    cdef Multilabel loss
    cdef Targets targets
    cdef const double* coef
    cdef const double* offset

    cdef void visit(self, Matrix matrix, Block block, Index thread, double* total) noexcept nogil:
        cdef double* sums = total + (matrix.n_columns + 1) * block.n_classes
        cdef LabelRows room
        cdef Targets own
        cdef Index k, first, size
        cdef double* z
        compute_margins(matrix, block, self.coef, self.offset, self.rooms[thread].scratch)
        for k in range(block.n_classes):
            first = 0
            while first < block.n_rows:
                size, z = min(<Index>BLOCK_ROWS, block.n_rows - first), block.z + k * block.stride + first
                own = self.loss.of_label(self.targets, k, block.start + first, size, &room)
                sums[k] += binomial_loss(z, own.y, own.weights, size, z, own.state)
                self.loss.binomial.couple(own, 0, 0, Choice(NULL, 0, size), room.y)
                sums[block.n_classes + k] += vector_sum(room.y, size)
                first += BLOCK_ROWS
        add_gradient(matrix, block, total, self.rooms[thread].scratch)


def label_sums(Matrix matrix, Multilabel loss, y, weights, const double[::1] coef, const double[::1] offset):
    """The gradient, then each label's loss, and then each label's second derivative by its intercept."""
    cdef LabelPass job = LabelPass()
    job.loss, job.targets = loss, Targets(loss.values_of(y), doubles_of(weights), NULL, 0)
    job.coef, job.offset = &coef[0], optional(offset)
    job.over(matrix, loss.n_margins, (matrix.n_columns + 3) * loss.n_margins)
    return job.result()
