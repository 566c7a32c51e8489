# The multinomial loss for targets that are probabilities.

cdef class SoftMultinomial(Multinomial):
    """y has a row of shares for each row of X. Only the loss and its first derivatives depend on them."""

    def __cinit__(self, Index n_classes):
        self.target_size = n_classes

    cdef double derive(self, Block block, Targets targets) noexcept nogil:
        cdef vd total = splat(0), weight, observed, rest, factor, chance, residual, excess
        cdef Index i = 0, k, lane, count, stride = block.stride, n_classes = block.n_classes
        cdef const double* shares
        cdef double* state
        cdef double* z
        while i < block.n_rows:
            count, z, state = lanes_left(i, block.n_rows), block.z + i, targets.state + block.start + i
            shares = targets.y + (block.start + i) * n_classes
            weight = load_weights(targets.weights, block.start + i, count)
            for k in range(n_classes):  # the state holds the shares until the probabilities replace them
                for lane in range(count):
                    state[k * targets.stride + lane] = shares[lane * n_classes + k]
            subtract_largest(z, stride, n_classes)
            observed = excess = splat(0)
            for k in range(n_classes):
                observed += load_first(state + k * targets.stride, count) * load(z + k * stride)
            rest = exponentiate(z, z, stride, n_classes)
            total += weight * (log1p_nonnegative(rest) - observed)
            factor = splat(1) / (splat(1) + rest)
            for k in range(n_classes):
                chance = load(z + k * stride) * factor
                residual = chance - load_first(state + k * targets.stride, count)
                excess += residual
                store_first(state + k * targets.stride, chance, count)
                store(z + k * stride, residual)
            # The residuals must sum to zero. What is left is the rounding error of the likeliest class's.
            for k in range(n_classes):
                chance = load_first(state + k * targets.stride, count)
                store(z + k * stride, weight * (load(z + k * stride) - excess * chance))
            i += VD
        return lane_sum(total)

    cdef Advantage advantage(self, Targets targets, Index i, const double* z) noexcept nogil:
        cdef Index k, weakest = -1
        for k in range(self.n_margins):
            if targets.y[i * self.n_margins + k] > 0 and (weakest < 0 or z[k] < z[weakest]):
                weakest = k
        return advantage_over_rivals(z, weakest, self.n_margins)

    cdef double cancelled(self, Targets targets, Index i, Index k) noexcept nogil:
        return min(targets.y[i * self.n_margins + k], 1 - targets.y[i * self.n_margins + k])
