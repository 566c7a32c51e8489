# The losses and their derivatives in the margins, a block of rows at a time.

cdef struct Targets:  # of all rows
    const double* y
    const double* weights  # NULL if all are one
    double* state  # a value for each margin and row, from which the loss has its second derivatives
    Index stride

cdef struct DualMove:
    double divergence  # at least the weighted Kullback-Leibler divergence of the new probabilities from the old
    double largest_drop  # the largest share that any probability was asked to lose; more than one is clipped

cdef struct Advantage:  # what a change of a row's margins gives its own class against the others
    double least
    double most


cdef class Loss:
    """Each method replaces a block's margins, or changes of them, by its result."""

    cdef readonly Index n_margins

    cdef const double* values_of(self, y) except? NULL:
        return doubles_of(y)

    cdef double derive(self, Block block, Targets targets) noexcept nogil:
        """Return the weighted loss, leave its derivatives, and write the state."""
        return 0

    cdef void curve(self, Block block, Targets targets) noexcept nogil:
        """Multiply by the weighted second derivative."""

    cdef void move_dual(self, Block block, Targets targets, DualMove* move) noexcept nogil:
        """As `curve`, but the change that this makes to the probabilities leaves none of them negative."""

    cdef double conjugate(self, Block block, Targets targets) noexcept nogil:
        """From `move_dual`'s change to the new probabilities' weighted residuals. Returns their weighted entropy."""
        return 0

    cdef void couple(self, Targets targets, Index k, Index other, Index start, Index stop, double* out) noexcept nogil:
        """For some rows, the size of the weighted second derivative by two margins. It is negative if they differ."""

    cdef Advantage advantage(self, Targets targets, Index i, const double* z) noexcept nogil:
        """For changes z of row i's margins, which this leaves as they are."""
        return Advantage(-INFINITY, -INFINITY)

    cdef double cancelled(self, Targets targets, Index i, Index k) noexcept nogil:
        """The size of what cancels in row i's p - y for margin k, which is nothing unless y is a share."""
        return 0


cdef inline vd load_weights(const double* weights, Index i, Index count) noexcept nogil:
    """Lanes past `count` get weight zero."""
    cdef double ones[VD]
    cdef Index lane
    if weights != NULL:
        return load_first(weights + i, count)
    for lane in range(VD):
        ones[lane] = 1
    return splat(1) if count == VD else load_first(&ones[0], count)


cdef inline vd divergence_bound(vd share) noexcept nogil:
    """At least (1 + u) log(1 + u) - u, for a probability that grows by the share u >= -1 of itself."""
    return splat(0.5) * share * share * (splat(1) + larger(-share, splat(0)))


cdef inline vd entropy_term(vd chance) noexcept nogil:
    """-p log(p)"""
    return chance * log1p_nonnegative(larger(splat(1) - chance, splat(0)) / larger(chance, splat(1e-300)))


cdef double binomial_loss(
    const double* z, const double* y, const double* weights, Index n_rows, double* residuals, double* state,
) noexcept nogil:
    """Return sum(w * loss) for y in [0, 1], and write w * (p - y) and the state. `residuals` may be `z`."""
    cdef vd total = splat(0), margin, target, weight, tail, rarer, wrong
    cdef Index i = 0, count
    while i < n_rows:
        count = lanes_left(i, n_rows)
        margin, target = load_first(z + i, count), load_first(y + i, count)
        weight = load_weights(weights, i, count)
        tail = exp_nonpositive(-magnitude(margin))
        rarer = tail / (splat(1) + tail)
        # Working from the rarer outcome keeps relative accuracy however sure the model is.
        wrong = if_less(margin, splat(0), target, splat(1) - target)
        total += weight * (log1p_nonnegative(tail) + wrong * magnitude(margin))
        if residuals != NULL:
            store_first(residuals + i, weight * if_less(margin, splat(0), rarer - wrong, wrong - rarer), count)
            store_first(state + i, with_sign_of(rarer, margin), count)
        i += VD
    return lane_sum(total)


cdef class Binomial(Loss):
    """The state is the probability of the rarer outcome, with the margin's sign."""

    def __cinit__(self):
        self.n_margins = 1

    cdef double derive(self, Block block, Targets targets) noexcept nogil:
        return binomial_loss(
            block.z, targets.y + block.start, advanced(targets.weights, block.start), block.n_rows, block.z,
            targets.state + block.start,
        )

    cdef void curve(self, Block block, Targets targets) noexcept nogil:
        cdef Index i = 0, count
        cdef vd rarer, weight
        while i < block.n_rows:
            count = lanes_left(i, block.n_rows)
            rarer = magnitude(load_first(targets.state + block.start + i, count))
            weight = load_weights(targets.weights, block.start + i, count)
            store(block.z + i, weight * rarer * (splat(1) - rarer) * load(block.z + i))
            i += VD

    cdef void move_dual(self, Block block, Targets targets, DualMove* move) noexcept nogil:
        cdef Index i = 0, count
        cdef vd divergence = splat(0), drop = splat(0), state, side, rarer, likelier, weight, up, down
        while i < block.n_rows:
            count = lanes_left(i, block.n_rows)
            state = load_first(targets.state + block.start + i, count)
            weight = load_weights(targets.weights, block.start + i, count)
            side, rarer = with_sign_of(splat(1), state), magnitude(state)
            likelier = splat(1) - rarer
            # The shares by which the rarer outcome grows and the likelier one shrinks.
            up = if_less(splat(0), weight * rarer, -side * likelier * load(block.z + i), splat(0))
            down = up * rarer / likelier
            drop = larger(drop, larger(-up, down))
            up = larger(up, splat(-1)) / larger(down, splat(1))
            divergence += weight * (rarer * divergence_bound(up) + likelier * divergence_bound(-up * rarer / likelier))
            store(block.z + i, -side * weight * rarer * up)
            i += VD
        move.divergence += lane_sum(divergence)
        move.largest_drop = max(move.largest_drop, largest_lane(drop))

    cdef double conjugate(self, Block block, Targets targets) noexcept nogil:
        cdef Index i = 0, count
        cdef vd entropy = splat(0), state, side, rarer, weight, target
        while i < block.n_rows:
            count = lanes_left(i, block.n_rows)
            state = load_first(targets.state + block.start + i, count)
            target = load_first(targets.y + block.start + i, count)
            weight, side = load_weights(targets.weights, block.start + i, count), with_sign_of(splat(1), state)
            rarer = magnitude(magnitude(state) - side * load(block.z + i) / larger(weight, splat(1e-300)))
            entropy += weight * (entropy_term(rarer) + entropy_term(splat(1) - rarer))
            store(block.z + i, weight * if_less(side, splat(0), rarer - target, (splat(1) - target) - rarer))
            i += VD
        return lane_sum(entropy)

    cdef void couple(self, Targets targets, Index k, Index other, Index start, Index stop, double* out) noexcept nogil:
        cdef Index i
        for i in range(start, stop):
            out[i - start] = fabs(targets.state[i]) * (1 - fabs(targets.state[i]))
        weigh(out, advanced(targets.weights, start), stop - start)

    cdef Advantage advantage(self, Targets targets, Index i, const double* z) noexcept nogil:
        cdef double own = z[0] if targets.y[i] == 1 else -z[0] if targets.y[i] == 0 else -fabs(z[0])
        return Advantage(own, own)

    cdef double cancelled(self, Targets targets, Index i, Index k) noexcept nogil:
        return min(targets.y[i], 1 - targets.y[i])


cdef inline Advantage advantage_over_rivals(const double* z, Index own, Index n_classes) noexcept nogil:
    cdef Advantage found = Advantage(INFINITY, -INFINITY)
    cdef Index k
    for k in range(n_classes):
        if k != own:
            found = Advantage(min(found.least, z[own] - z[k]), max(found.most, z[own] - z[k]))
    return found


cdef inline void weigh(double* values, const double* weights, Index size) noexcept nogil:
    cdef Index i
    if weights != NULL:
        for i in range(size):
            values[i] *= weights[i]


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
        self.n_margins = n_classes

    cdef double derive(self, Block block, Targets targets) noexcept nogil:
        cdef vd total = splat(0), target, weight, own_margin, rest, factor, chance, others, distance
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
            total += weight * (log1p_nonnegative(rest) - own_margin)
            factor = splat(1) / (splat(1) + rest)
            # 1 - p for the row's own class, without cancellation.
            others = if_less(own_margin, splat(0), splat(1) - exp_nonpositive(own_margin) * factor, rest * factor)
            for k in range(block.n_classes):
                chance, distance = load(z + k * stride + i) * factor, magnitude(target - splat(k))
                store_first(targets.state + k * targets.stride + block.start + i, chance, count)
                store(z + k * stride + i, weight * if_less(distance, splat(0.5), -others, chance))
            i += VD
        return lane_sum(total)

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

    cdef void move_dual(self, Block block, Targets targets, DualMove* move) noexcept nogil:
        cdef Index i = 0, k, count
        cdef vd divergence = splat(0), drop = splat(0), weight, chance, growth, excess, factor
        cdef const double* chances
        cdef double* z
        while i < block.n_rows:
            count, z, chances = lanes_left(i, block.n_rows), block.z + i, targets.state + block.start + i
            weight, excess = load_weights(targets.weights, block.start + i, count), splat(0)
            centre_changes(block, targets, i, count)
            for k in range(block.n_classes):
                chance = load_first(chances + k * targets.stride, count)
                growth = if_less(splat(0), weight * chance, load(z + k * block.stride), splat(0))
                drop, excess = larger(drop, -growth), excess + chance * larger(splat(-1) - growth, splat(0))
                store(z + k * block.stride, larger(growth, splat(-1)))
            factor = splat(1) / (splat(1) + excess)
            for k in range(block.n_classes):
                chance = weight * load_first(chances + k * targets.stride, count)
                growth = (load(z + k * block.stride) - excess) * factor
                divergence += chance * divergence_bound(growth)
                store(z + k * block.stride, chance * growth)
            i += VD
        move.divergence += lane_sum(divergence)
        move.largest_drop = max(move.largest_drop, largest_lane(drop))

    cdef double conjugate(self, Block block, Targets targets) noexcept nogil:
        cdef Index i = 0, k, count
        cdef vd entropy = splat(0), weight, inverse, target, chance
        cdef double* z
        while i < block.n_rows:
            count = lanes_left(i, block.n_rows)
            target = load_first(targets.y + block.start + i, count)
            weight = load_weights(targets.weights, block.start + i, count)
            inverse = splat(1) / larger(weight, splat(1e-300))
            for k in range(block.n_classes):
                z = block.z + k * block.stride + i
                chance = load_first(targets.state + k * targets.stride + block.start + i, count) + load(z) * inverse
                entropy += weight * entropy_term(magnitude(chance))
                store(z, weight * (chance - if_less(magnitude(target - splat(k)), splat(0.5), splat(1), splat(0))))
            i += VD
        return lane_sum(entropy)

    cdef void couple(self, Targets targets, Index k, Index other, Index start, Index stop, double* out) noexcept nogil:
        cdef const double* state = targets.state + start
        cdef const double* chances = state + k * targets.stride
        cdef Index i, rival
        if k != other:
            for i in range(stop - start):
                out[i] = chances[i] * state[other * targets.stride + i]
        else:
            for i in range(stop - start):
                out[i] = chances[i] * (1 - chances[i])
            for i in range(stop - start):
                if chances[i] > 1 - 1e-4:  # the subtraction has lost too many digits
                    out[i] = 0
                    for rival in range(self.n_margins):
                        out[i] += chances[i] * state[rival * targets.stride + i] if rival != k else 0
        weigh(out, advanced(targets.weights, start), stop - start)

    cdef Advantage advantage(self, Targets targets, Index i, const double* z) noexcept nogil:
        return advantage_over_rivals(z, <Index>targets.y[i], self.n_margins)


cdef class Curvature:
    """A loss with its targets and its state at some point: all that second derivatives need."""

    cdef readonly Loss loss
    cdef readonly object state
    cdef readonly Index n_rows
    cdef Targets targets
    cdef readonly object y, weights

    def __cinit__(self, Loss loss, y, weights, state=None):
        """`weights`, which may be None, are contiguous float64, as `y` is unless the loss says otherwise."""
        cdef cnp.npy_intp shape[2]
        self.loss, self.y, self.weights, self.n_rows = loss, y, weights, len(y)
        shape[0], shape[1] = loss.n_margins, self.n_rows
        self.state = cnp.PyArray_EMPTY(2, shape, cnp.NPY_DOUBLE, 0) if state is None else state
        self.targets = Targets(loss.values_of(y), doubles_of(weights), doubles_of(self.state), self.n_rows)

    def reweighted(self, weights):
        return Curvature(self.loss, self.y, weights, self.state)

    def coupling(self, Index k, Index other):
        """For each row, the size of its weighted second derivative by two margins."""
        cdef double[::1] out = np.empty(self.n_rows)
        if self.n_rows:
            with nogil:
                self.loss.couple(self.targets, k, other, 0, self.n_rows, &out[0])
        return out.base


def log_loss(const double[::1] z, const double[::1] y, const double[::1] weights):
    """Return sum(w * (log(1 + exp(z)) - y * z))."""
    cdef const double* row_weights = optional(weights)
    cdef double total
    with nogil:
        total = binomial_loss(&z[0], &y[0], row_weights, z.shape[0], NULL, NULL)
    return total
