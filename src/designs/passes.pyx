# What each kind of pass does with a block of rows. The margins and the gradient are taken while it is in cache.
# A result is shaped as the coefficients, if at all, with any further sums after that.

@cython.final
cdef class Pass(RowPass):
    """The first `n_extremes` values after the coefficients are not added up: the largest of each is kept."""

    cdef void visit(self, Matrix matrix, Block block, Index thread, double* total) noexcept nogil:
        cdef Index at
        cdef double* own = total + (<Rows>self.design).n_results
        self.work(<Rows>self.design, matrix, block, self.rooms[thread].scratch, total)
        for at in range(self.n_extremes):
            self.extremes[8 * thread + at], own[at] = max(self.extremes[8 * thread + at], own[at]), 0


cdef inline void find_margins(
    Rows design, Matrix matrix, Block block, const double* offset, Scratch scratch,
) noexcept nogil:
    start_margins(matrix, block, design.coef, offset)
    matrix.stage(block, scratch)
    if design.has_slopes:
        matrix.add_margins(block, design.coef, scratch)


cdef inline void store_block(Block block, double* values, Index stride) noexcept nogil:
    cdef Index k
    for k in range(block.n_classes):
        copy(values + k * stride + block.start, block.z + k * block.stride, block.n_rows)


cdef inline void add_to_block(Block block, double factor, const double* values, Index stride) noexcept nogil:
    cdef Index k
    for k in range(block.n_classes):
        blas.add_scaled(block.z + k * block.stride, factor, values + k * stride + block.start, block.n_rows)


cdef void add_sums(Rows design, Block block, Scratch scratch, double* total) noexcept nogil:
    """The columns' sums under the weights in the block, and for the ones, the sum of those."""
    cdef Index k
    design.matrix.add_column_sums(block, total, design.n_sums, scratch)
    for k in range(block.n_classes):
        total[sum_at(design, design.n_columns, k, 0, block.n_classes)] += vector_sum(
            block.z + k * block.stride, block.n_rows
        )


cdef inline Index sum_at(Rows design, Index j, Index k, Index which, Index n_classes) noexcept nogil:
    if design.matrix.class_major:
        return (which * n_classes + k) * (design.n_columns + 1) + j
    return (j * n_classes + k) * design.n_sums + which


cdef void visit_moments(Rows design, Matrix matrix, Block block, Scratch scratch, double* total) noexcept nogil:
    cdef Index i
    block.n_classes = 1
    for i in range(block.n_rows):
        block.z[i] = weight_of(design.now, block.start + i)
    add_sums(design, block, scratch, total)


cdef void visit_loss(Rows design, Matrix matrix, Block block, Scratch scratch, double* total) noexcept nogil:
    find_margins(design, matrix, block, design.offset, scratch)
    total[design.n_results] += design.loss.derive(block, design.now)
    if design.residuals != NULL:
        store_block(block, design.residuals, design.n_rows)
    if design.n_results:
        add_gradient(matrix, block, total, scratch)
    if design.n_sums:
        visit_moments(design, matrix, block, scratch, total + design.n_results + 1)


cdef void visit_softened(Rows design, Matrix matrix, Block block, Scratch scratch, double* total) noexcept nogil:
    find_margins(design, matrix, block, design.offset, scratch)
    design.loss.soften(block, design.model, design.softness)


cdef void visit_product(Rows design, Matrix matrix, Block block, Scratch scratch, double* total) noexcept nogil:
    find_margins(design, matrix, block, NULL, scratch)
    design.loss.curve(block, design.model)
    add_gradient(matrix, block, total, scratch)


cdef void visit_diagonal(Rows design, Matrix matrix, Block block, Scratch scratch, double* total) noexcept nogil:
    cdef Index k
    for k in range(block.n_classes):
        design.loss.couple(design.model, k, k, Choice(NULL, block.start, block.n_rows), block.z + k * block.stride)
    add_sums(design, block, scratch, total)


cdef void visit_given(Rows design, Matrix matrix, Block block, Scratch scratch, double* total) noexcept nogil:
    block.z, block.stride = <double*>design.given + block.start, design.n_rows
    matrix.stage(block, scratch)
    add_gradient(matrix, block, total, scratch)


cdef inline void confine(Rows design, Block block, double* sums) noexcept nogil:
    cdef DualMove move = DualMove(0, 0)
    design.loss.confine(block, design.now, &move)
    sums[0], sums[1] = move.largest_drop, sums[1] + move.divergence


cdef void visit_dual(Rows design, Matrix matrix, Block block, Scratch scratch, double* total) noexcept nogil:
    cdef Index i
    cdef bint is_few = 4 * design.sample.count < design.n_rows and block.n_classes == 1 and matrix.columns == NULL
    cdef const double* weights = advanced(design.model.weights, block.start)
    if is_few:  # read only the sample's rows
        start_margins(matrix, block, design.coef, NULL)
        for i in range(block.n_rows):
            if weights[i] != 0:
                matrix.expect(block.start + i)
        for i in range(block.n_rows):
            if weights[i] != 0:
                block.z[i] += row_dot(matrix.row(block.start + i, scratch), design.coef)
    else:
        find_margins(design, matrix, block, NULL, scratch)
    design.loss.curve(block, design.model)
    confine(design, block, total + design.n_results)
    if is_few:
        for i in range(block.n_rows):
            if block.z[i] != 0:
                row_add(matrix.row(block.start + i, scratch), block.z[i], total)
                total[design.n_columns] += block.z[i]
    else:
        add_gradient(matrix, block, total, scratch)
    if design.residuals != NULL:
        add_to_block(block, 1, design.residuals, design.n_rows)
        store_block(block, design.moved, design.n_rows)


cdef double total_size(Block block) noexcept nogil:
    cdef Index i, k
    cdef double total = 0
    for k in range(block.n_classes):
        for i in range(block.n_rows):
            total += fabs(block.z[k * block.stride + i])
    return total


cdef void visit_divergence(Rows design, Matrix matrix, Block block, Scratch scratch, double* total) noexcept nogil:
    cdef Index i, k
    find_margins(design, matrix, block, design.offset, scratch)
    total[2] += design.loss.derive(block, design.now)
    for k in range(block.n_classes):
        for i in range(block.n_rows):
            block.z[k * block.stride + i] *= -1
    add_to_block(block, 1, design.given, design.n_rows)
    cdef double wanted = total_size(block)
    confine(design, block, total)
    if total_size(block) < (1 - 1e-12) * wanted - 1e-14 * block.n_rows * design.total_weight / design.n_rows:
        total[0] = INFINITY  # a probability has underflowed, and its divergence is not known


cdef void visit_magnitudes(Rows design, Matrix matrix, Block block, Scratch scratch, double* total) noexcept nogil:
    cdef Index i, at, k, entry, n_classes = block.n_classes, across = 1 if matrix.class_major else n_classes
    cdef double residual
    cdef double* own
    cdef Row row
    find_margins(design, matrix, block, design.offset, scratch)
    design.loss.derive(block, design.now)
    for i in range(block.n_rows):
        at = block.start + i
        row = matrix.row(at, scratch)
        for k in range(n_classes):
            residual = fabs(block.z[k * block.stride + i])
            residual += weight_of(design.now, at) * design.loss.cancelled(design.now, at, k)
            own = total + matrix.intercept_at(k, n_classes)
            own[0] += residual
            own -= matrix.n_columns * across
            for entry in range(row.size):
                own[column_at(row, entry) * across] += residual * fabs(row.values[entry])


cdef void visit_advantages(Rows design, Matrix matrix, Block block, Scratch scratch, double* total) noexcept nogil:
    cdef Index i, k, entry, n_margins = block.n_classes
    cdef const double* direction = design.given
    cdef double* z = scratch.classes
    cdef double size, term
    cdef Advantage own
    cdef Row row
    for i in range(block.start, block.start + block.n_rows):
        if weight_of(design.now, i) == 0:
            continue
        row, size = matrix.row(i, scratch), TINY
        for k in range(n_margins):
            z[k] = direction[matrix.n_columns * n_margins + k]
            size += fabs(z[k])
            for entry in range(row.size):
                term = row.values[entry] * direction[column_at(row, entry) * n_margins + k]
                z[k], size = z[k] + term, size + fabs(term)
        own = design.loss.advantage(design.now, i, z)
        total[0], total[1] = max(total[0], -own.least / size), max(total[1], -own.least)
        total[2] = max(total[2], own.most)


cdef void visit_norms(Rows design, Matrix matrix, Block block, Scratch scratch, double* total) noexcept nogil:
    """`coef` and `given` are the factors on a row's values and on their squares."""
    cdef Index i
    block.n_classes = 1
    find_margins(design, matrix, block, NULL, scratch)
    matrix.add_row_squares(block, design.given, scratch)
    for i in range(block.n_rows):
        design.found[block.start + i] = 1 + clipped(block.z[i], 0, 1e100)
