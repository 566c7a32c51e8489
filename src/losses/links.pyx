# Two classes under other links than the logit's, each from the derivatives of its two outcomes' losses.

cdef enum:
    MILLS_TERMS = 26

# (x + 4) (φ(x) / Φ(-x) - x) for x >= 0, in rising powers of (x - 4) / (x + 4): its interpolant at Chebyshev's points.
cdef double[MILLS_TERMS] MILLS = [
    1.804857155915768, -1.1822045015192792, 0.40195670380644866, 0.06751792792265662, -0.13822449149106505,
    0.03370366766085787, 0.031656527751079556, -0.020800454483315568, -0.004488592869381738, 0.007961413170404778,
    -0.00037356575928000895, -0.002485806198287187, 0.0005947679786218075, 0.0006655572509822367,
    -0.0002890349979157957, -0.0001505119796174784, 0.0001043747773562374, 2.5961055667509984e-05,
    -3.10058340101023e-05, -1.9553370535132873e-06, 7.464075733573773e-06, -6.640976331250119e-07,
    -1.3026750419347125e-06, 2.840160156567987e-07, 1.2092741813969258e-07, -3.906712967328505e-08,
]
cdef double ROOT_TWO_PI = 2.5066282746310007
cdef double MOST_LOG_HAZARD = 600  # beyond, a sum of losses could overflow


cdef class Linked(Binomial):
    """The state is the margin."""

    cdef void outcomes(self, vd z, Derivatives* failure, Derivatives* success) noexcept nogil:
        pass

    cdef Derivatives at(self, vd z, vd y) noexcept nogil:
        cdef Derivatives no, yes
        cdef vd rest = splat(1) - y
        self.outcomes(z, &no, &yes)
        return Derivatives(
            y * yes.value + rest * no.value, y * yes.first + rest * no.first, y * yes.second + rest * no.second,
            y * yes.third + rest * no.third,
        )

    cdef double derive(self, Block block, Targets targets) noexcept nogil:
        cdef vd total = splat(0), weight
        cdef Derivatives loss
        cdef Index i = 0, count
        while i < block.n_rows:
            count = lanes_left(i, block.n_rows)
            weight = load_weights(targets.weights, block.start + i, count)
            loss = self.at(load_first(block.z + i, count), load_first(targets.y + block.start + i, count))
            store_first(targets.state + block.start + i, load(block.z + i), count)
            store_first(block.z + i, weight * loss.first, count)
            total += weight * loss.value
            i += VD
        return lane_sum(total)

    cdef inline vd curvature(self, Targets targets, Index i, Index count) noexcept nogil:
        cdef Derivatives loss = self.at(load_first(targets.state + i, count), load_first(targets.y + i, count))
        return load_weights(targets.weights, i, count) * loss.second

    cdef void curve(self, Block block, Targets targets) noexcept nogil:
        cdef Index i = 0
        while i < block.n_rows:
            store(
                block.z + i, self.curvature(targets, block.start + i, lanes_left(i, block.n_rows)) * load(block.z + i)
            )
            i += VD

    cdef void couple(self, Targets targets, Index k, Index other, Choice rows, double* out) noexcept nogil:
        cdef double z[VD]
        cdef double y[VD]
        cdef double weights[VD]
        cdef Index at = 0, lane, i, count
        while at < rows.count:
            count = lanes_left(at, rows.count)
            for lane in range(VD):
                i = chosen(rows, at + min(lane, count - 1))
                z[lane], y[lane], weights[lane] = targets.state[i], targets.y[i], weight_of(targets, i)
            store_first(out + at, self.curvature(Targets(&y[0], &weights[0], &z[0], 0), 0, VD), count)
            at += VD

    cdef void soften(self, Block block, Targets targets, double softness) noexcept nogil:
        self.derive(block, targets)

    cdef void confine(self, Block block, Targets targets, DualMove* move) noexcept nogil:
        """An outcome's curvature falls no faster than the room that its residual has left to move in.

        So using up a share u of that room has at most 1 + u times the quadratic's divergence.
        """
        cdef vd divergence = splat(0), drop = splat(0), y, curvature, change, rate, used
        cdef Derivatives no, yes
        cdef Index i = 0, count
        while i < block.n_rows:
            count = lanes_left(i, block.n_rows)
            y = load_first(targets.y + block.start + i, count)
            self.outcomes(load_first(targets.state + block.start + i, count), &no, &yes)
            curvature = y * yes.second + (splat(1) - y) * no.second
            curvature = load_weights(targets.weights, block.start + i, count) * curvature
            change = if_less(splat(LEAST_CHANCE), curvature, load(block.z + i) / curvature, splat(0))
            rate = if_less(
                change, splat(0), if_less(y, splat(1), no.second / no.first, splat(0)),
                if_less(splat(0), y, -yes.second / yes.first, splat(0)),
            )
            used = larger(splat(1), rate) * magnitude(change)
            drop, change = larger(drop, used), change / larger(used, splat(1))
            divergence += splat(0.5) * curvature * change * change * (
                splat(1) + if_less(used, splat(1), used, splat(1))
            )
            store(block.z + i, curvature * change)
            i += VD
        move.divergence += lane_sum(divergence)
        move.largest_drop = max(move.largest_drop, largest_lane(drop))


cdef inline Derivatives signed(Derivatives loss, vd sign) noexcept nogil:
    return Derivatives(loss.value, sign * loss.first, loss.second, sign * loss.third)


cdef inline Derivatives either(vd z, Derivatives below, Derivatives above) noexcept nogil:
    """By the sign of z."""
    return Derivatives(
        if_less(z, splat(0), below.value, above.value), if_less(z, splat(0), below.first, above.first),
        if_less(z, splat(0), below.second, above.second), if_less(z, splat(0), below.third, above.third),
    )


cdef inline Derivatives normal_tail(vd value, vd hazard, vd excess) noexcept nogil:
    """Of -log Φ(-x), given its derivative and that less x."""
    cdef vd second = hazard * excess
    return Derivatives(value, hazard, second, second * excess + hazard * (second - splat(1)))


@cython.final
cdef class Probit(Linked):
    cdef void outcomes(self, vd z, Derivatives* failure, Derivatives* success) noexcept nogil:
        cdef vd x = -larger(-magnitude(z), splat(-1e140)), scale = splat(1) / (x + splat(4))
        cdef vd t = (x - splat(4)) * scale, even = splat(0), odd = splat(0)
        cdef Index k
        for k in range(MILLS_TERMS - 2, -1, -2):
            even, odd = even * (t * t) + splat(MILLS[k]), odd * (t * t) + splat(MILLS[k + 1])
        cdef vd excess = (even + odd * t) * scale, hazard = x + excess, half_square = splat(0.5) * x * x
        cdef vd density = exp_nonpositive(-half_square) / splat(ROOT_TWO_PI)
        cdef vd odds = density / (hazard - density), other_hazard = density * (splat(1) + odds)
        cdef Derivatives rarer = normal_tail(
            half_square + log1p_nonnegative(splat(ROOT_TWO_PI) * hazard - splat(1)), hazard, excess
        )
        cdef Derivatives likelier = normal_tail(log1p_nonnegative(odds), other_hazard, other_hazard + x)
        failure[0], success[0] = either(z, likelier, rarer), signed(either(z, rarer, likelier), splat(-1))


@cython.final
cdef class CLogLog(Linked):
    """A failure's loss is the hazard t = exp(z), and a success's -log(1 - exp(-t))."""

    cdef void outcomes(self, vd z, Derivatives* failure, Derivatives* success) noexcept nogil:
        cdef vd t = exp_nonpositive(-magnitude(-larger(-z, splat(-MOST_LOG_HAZARD)))), series = splat(1)
        cdef Index k
        t = if_less(z, splat(0), t, splat(1) / t)
        for k in range(19, 2, -1):
            series = splat(1) + series * (t * splat(1.0 / k))
        series *= splat(0.5) * t  # expm1(t) / t - 1, to full precision for t < 1
        cdef vd tail = exp_nonpositive(-t), odds = tail / (splat(1) - tail)
        cdef vd slope = if_less(z, splat(0), splat(1) / (splat(1) + series), t * odds)
        cdef vd excess = t - if_less(z, splat(0), series * slope, splat(1) - slope), second = slope * excess
        cdef vd logarithm = log1p_nonnegative(if_less(z, splat(0), series, odds))
        failure[0] = Derivatives(t, t, t, t)
        success[0] = Derivatives(
            if_less(z, splat(0), t - z - logarithm, logarithm), -slope, second, slope * (t - second) - second * excess
        )
