# The loss of three or more classes, with a margin for each.

cdef inline Advantage advantage_over_rivals(const double* z, Index own, Index n_classes) noexcept nogil:
    cdef Advantage found = Advantage(INFINITY, -INFINITY)
    cdef Index k
    for k in range(n_classes):
        if k != own:
            found = Advantage(min(found.least, z[own] - z[k]), max(found.most, z[own] - z[k]))
    return found


cdef inline void centre_changes(Block block, Targets targets, Index i, Index count) noexcept nogil:
    """Take from one vector of rows their mean change under the probabilities.

    The likeliest class's change goes first: it may be huge, while what is left of it in the end is tiny.
    """
    cdef const double* chances = targets.state + block.start + i
    cdef double* z = block.z + i
    cdef vd likeliest = splat(0), base = splat(0), mean = splat(0), chance
    cdef Index k
    for k in range(block.n_classes):
        chance = load_first(chances + k * targets.stride, count)
        base, likeliest = if_less(likeliest, chance, load(z + k * block.stride), base), larger(likeliest, chance)
    for k in range(block.n_classes):
        mean += load_first(chances + k * targets.stride, count) * (load(z + k * block.stride) - base)
    for k in range(block.n_classes):
        store(z + k * block.stride, (load(z + k * block.stride) - base) - mean)


cdef class Multinomial(Loss):
    """y holds class numbers. The state is the probabilities."""

    def __cinit__(self, Index n_classes):
        self.n_margins, self.is_coupled = n_classes, True

    cdef double derive(self, Block block, Targets targets) noexcept nogil:
        cdef LogSum logs = LogSum(splat(0), splat(0), 0)
        cdef vd target, weight, own_margin, rest, factor, chance, others, distance
        cdef Index i = 0, k, count, stride = block.stride
        cdef double* z = block.z
        while i < block.n_rows:
            count = lanes_left(i, block.n_rows)
            target = load_first(targets.y + block.start + i, count)
            weight = load_weights(targets.weights, block.start + i, count)
            subtract_largest(z + i, stride, block.n_classes)
            own_margin = splat(0)
            for k in range(block.n_classes):
                own_margin = if_less(magnitude(target - splat(k)), splat(0.5), load(z + k * stride + i), own_margin)
            rest = exponentiate(z + i, z + i, stride, block.n_classes)
            logs.total -= weight * own_margin
            add_log1p(&logs, rest, weight, targets.weights != NULL)
            factor = splat(1) / (splat(1) + rest)
            for k in range(block.n_classes):
                chance, distance = load(z + k * stride + i) * factor, magnitude(target - splat(k))
                others = if_less(own_margin, splat(0), splat(1) - chance, rest * factor)  # without cancellation
                store_first(targets.state + k * targets.stride + block.start + i, chance, count)
                store(z + k * stride + i, weight * if_less(distance, splat(0.5), -others, chance))
            i += VD
        return log_sum(logs)

    cdef void curve(self, Block block, Targets targets) noexcept nogil:
        cdef Index i = 0, k, count
        cdef vd weight, chance
        while i < block.n_rows:
            count = lanes_left(i, block.n_rows)
            weight = load_weights(targets.weights, block.start + i, count)
            centre_changes(block, targets, i, count)
            for k in range(block.n_classes):
                chance = load_first(targets.state + k * targets.stride + block.start + i, count)
                store(block.z + k * block.stride + i, weight * chance * load(block.z + k * block.stride + i))
            i += VD

    cdef void couple(self, Targets targets, Index k, Index other, Choice rows, double* out) noexcept nogil:
        cdef const double* chances = targets.state + k * targets.stride
        cdef const double* others = targets.state + other * targets.stride
        cdef Index at, i, rival
        for at in range(rows.count):
            i = chosen(rows, at)
            out[at] = chances[i] * (1 - chances[i] if k == other else others[i]) * weight_of(targets, i)
        if k != other:
            return
        for at in range(rows.count):
            i = chosen(rows, at)
            if chances[i] > 1 - 1e-4:  # the subtraction has lost too many digits
                out[at] = 0
                for rival in range(self.n_margins):
                    out[at] += targets.state[rival * targets.stride + i] * (rival != k)
                out[at] *= chances[i] * weight_of(targets, i)

    cdef void soften(self, Block block, Targets targets, double softness) noexcept nogil:
        cdef Index i = 0, k
        cdef vd total, margin
        while i < block.n_rows:
            subtract_largest(block.z + i, block.stride, block.n_classes)
            total = splat(0)
            for k in range(block.n_classes):
                margin = load(block.z + k * block.stride + i)
                margin = larger(exp_nonpositive(margin), least_chance(margin, softness))
                store(block.z + k * block.stride + i, margin)
                total += margin
            for k in range(block.n_classes):
                store_first(
                    targets.state + k * targets.stride + block.start + i, load(block.z + k * block.stride + i) / total,
                    lanes_left(i, block.n_rows),
                )
            i += VD

    cdef void confine(self, Block block, Targets targets, DualMove* move) noexcept nogil:
        """What cannot be taken from one class is taken from all, in proportion."""
        cdef Index i = 0, k, count
        cdef vd divergence = splat(0), drop = splat(0), weight, chance, growth, excess, factor
        cdef const double* chances
        cdef double* z
        while i < block.n_rows:
            count, z, chances = lanes_left(i, block.n_rows), block.z + i, targets.state + block.start + i
            weight, excess = load_weights(targets.weights, block.start + i, count), splat(0)
            for k in range(block.n_classes):
                chance = load_first(chances + k * targets.stride, count)
                growth = load(z + k * block.stride) / (weight * chance)
                growth = if_less(splat(LEAST_CHANCE), weight * chance, growth, splat(0))
                drop, growth = larger(drop, -growth), larger(growth, splat(-1))
                excess += chance * growth
                store(z + k * block.stride, growth)
            factor = splat(1) / (splat(1) + excess)
            for k in range(block.n_classes):
                chance = weight * load_first(chances + k * targets.stride, count)
                growth = (load(z + k * block.stride) - excess) * factor
                divergence += chance * divergence_bound(growth)
                store(z + k * block.stride, chance * growth)
            i += VD
        move.divergence += lane_sum(divergence)
        move.largest_drop = max(move.largest_drop, largest_lane(drop))

    cdef Advantage advantage(self, Targets targets, Index i, const double* z) noexcept nogil:
        return advantage_over_rivals(z, <Index>targets.y[i], self.n_margins)
