# The loss of two classes, with one margin a row. A target may be any share in [0, 1].

cdef double LEAST_CHANCE = 1e-200  # a smaller one stays as it is in a dual point

cdef enum:
    TAILS_AT_ONCE = 32  # vectors

cdef struct Derivatives:  # of a row's loss by its margin
    vd value
    vd first
    vd second
    vd third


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
    cdef vd of_growth = splat(0.5) * magnitude(share)
    if largest_lane(share) > 0.25:  # else its logarithm is hardly less
        of_growth = if_less(splat(0.25), share, log1p_nonnegative(of_growth), of_growth)
    return share * if_less(share, splat(0), splat(0.5) * share * (splat(1) - share), of_growth)


cdef inline vd least_chance(vd margin, double softness) noexcept nogil:
    cdef vd slack = splat(1) + magnitude(margin)
    return splat(softness) / (splat(2 * softness) + slack * slack)


cdef double binomial_loss(
    const double* z, const double* y, const double* weights, Index n_rows, double* residuals, double* state,
) noexcept nogil:
    """Return sum(w * loss) for y in [0, 1], and write w * (p - y) and the state. `residuals` may be `z`."""
    cdef LogSum logs = LogSum(splat(0), splat(0), 0)
    cdef vd margin, target, weight, tail, rarer, wrong
    cdef vd tails[TAILS_AT_ONCE]
    cdef Index i = 0, count, at, turn = TAILS_AT_ONCE
    while i < n_rows:
        if turn == TAILS_AT_ONCE:  # one loop's chain would be too long for the processor to overlap its turns
            for at in range(min(turn, (n_rows - i + VD - 1) // VD)):
                tails[at] = exp_nonpositive(-magnitude(load_first(z + i + at * VD, lanes_left(i + at * VD, n_rows))))
            turn = 0
        count, tail, turn = lanes_left(i, n_rows), tails[turn], turn + 1
        margin, target = load_first(z + i, count), load_first(y + i, count)
        weight = load_weights(weights, i, count)
        rarer = tail / (splat(1) + tail)
        # Working from the rarer outcome keeps relative accuracy however sure the model is.
        wrong = if_less(margin, splat(0), target, splat(1) - target)
        logs.total += weight * (wrong * magnitude(margin))
        add_log1p(&logs, tail, weight, weights != NULL)
        if residuals != NULL:
            store_first(residuals + i, weight * if_less(margin, splat(0), rarer - wrong, wrong - rarer), count)
            store_first(state + i, with_sign_of(rarer, margin), count)
        i += VD
    return log_sum(logs)


cdef class Binomial(Loss):
    """The state is the probability of the rarer outcome, with the margin's sign."""

    cdef Derivatives at(self, vd z, vd y) noexcept nogil:
        cdef vd tail = exp_nonpositive(-magnitude(z)), rarer = tail / (splat(1) + tail)
        cdef vd wrong = if_less(z, splat(0), y, splat(1) - y), sign = if_less(z, splat(0), splat(1), splat(-1))
        cdef vd second = rarer * (splat(1) - rarer)
        return Derivatives(
            log1p_nonnegative(tail) + wrong * magnitude(z), sign * (rarer - wrong), second,
            sign * second * (splat(1) - rarer - rarer),
        )

    def derivatives(self, z, y, weights, Index n_orders):
        """Each row's weighted loss and then its derivatives by the margin, in so many rows: at most four."""
        cdef Differentiation job = Differentiation()
        out = new_array(n_orders, len(z))
        job.loss, job.z, job.out, job.n_orders = self, doubles_of(z), doubles_of(out), n_orders
        job.targets = Targets(doubles_of(y), doubles_of(weights), NULL, len(z))
        job.start(count_parts(len(z) // PADDING, 8.0 * len(z)))
        return out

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

    cdef void couple(self, Targets targets, Index k, Index other, Choice rows, double* out) noexcept nogil:
        cdef Index at
        cdef double rarer
        for at in range(rows.count):
            rarer = fabs(targets.state[chosen(rows, at)])
            out[at] = rarer * (1 - rarer) * weight_of(targets, chosen(rows, at))

    cdef void soften(self, Block block, Targets targets, double softness) noexcept nogil:
        cdef Index i = 0
        cdef vd margin, rarer
        while i < block.n_rows:
            margin = load(block.z + i)
            rarer = larger(sigmoid_of(-magnitude(margin)), least_chance(margin, softness))
            store_first(targets.state + block.start + i, with_sign_of(rarer, margin), lanes_left(i, block.n_rows))
            i += VD

    cdef void confine(self, Block block, Targets targets, DualMove* move) noexcept nogil:
        cdef Index i = 0, count
        cdef vd divergence = splat(0), drop = splat(0), state, side, rarer, likelier, up, odds
        while i < block.n_rows:
            count = lanes_left(i, block.n_rows)
            state = load_first(targets.state + block.start + i, count)
            side, odds = with_sign_of(splat(1), state), magnitude(state) / (splat(1) - magnitude(state))
            likelier = load_weights(targets.weights, block.start + i, count)
            rarer, likelier = likelier * magnitude(state), likelier * (splat(1) - magnitude(state))
            up = if_less(splat(LEAST_CHANCE), rarer, -side * load(block.z + i) / rarer, splat(0))  # as a share of it
            drop = larger(drop, larger(-up, up * odds))
            up = larger(up, splat(-1)) / larger(up * odds, splat(1))
            divergence += rarer * divergence_bound(up) + likelier * divergence_bound(-up * odds)
            store(block.z + i, -side * rarer * up)
            i += VD
        move.divergence += lane_sum(divergence)
        move.largest_drop = max(move.largest_drop, largest_lane(drop))

    cdef Advantage advantage(self, Targets targets, Index i, const double* z) noexcept nogil:
        cdef double own = z[0] if targets.y[i] == 1 else -z[0] if targets.y[i] == 0 else -fabs(z[0])
        return Advantage(own, own)

    cdef double cancelled(self, Targets targets, Index i, Index k) noexcept nogil:
        return min(targets.y[i], 1 - targets.y[i])


cdef class Differentiation(Job):
    cdef Binomial loss
    cdef Targets targets
    cdef const double* z
    cdef double* out
    cdef Index n_orders

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef Index i, order, count, n_rows = self.targets.stride, stop = share(n_rows, part + 1, self.n_parts)
        cdef Derivatives loss
        cdef vd weight
        i = share(n_rows, part, self.n_parts)
        while i < stop:
            count = lanes_left(i, stop)
            loss = self.loss.at(load_first(self.z + i, count), load_first(self.targets.y + i, count))
            weight = load_weights(self.targets.weights, i, count)
            for order in range(self.n_orders):
                store_first(self.out + order * n_rows + i, weight * (&loss.value)[order], count)
            i += VD


def log_loss(const double[::1] z, const double[::1] y, const double[::1] weights):
    """Return sum(w * (log(1 + exp(z)) - y * z))."""
    cdef const double* row_weights = optional(weights)
    cdef double total
    with nogil:
        total = binomial_loss(&z[0], &y[0], row_weights, z.shape[0], NULL, NULL)
    return total
