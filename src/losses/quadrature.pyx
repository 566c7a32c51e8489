# Each cluster's likelihood, integrated over its intercept sigma * u by adaptive Gauss-Hermite quadrature.
#
# With h(u) its loss plus u² / 2, integration by parts gives E[h'] = 0 and E[(u - mode) h'] = 1 under the posterior.
# These are a rule's errors' derivatives by its centre and its width, so a cluster takes larger rules until both hold.

cdef double QUADRATURE_ERROR = 1e-10
cdef double FARTHEST_NODE = 8.5  # from the mode: h rises at least as u² / 2 does

cdef enum:
    KEPT_RESIDUALS = 1 << 14  # rows x nodes: a larger cluster works them out twice

cdef struct Cluster:
    Index start
    Index stop
    double mode  # of u
    double precision  # h'' there


cdef class Quadrature(Job):
    """Rule r has the nodes from rules[r] to rules[r + 1], the nearest first. `logs` has log(weight) + node² / 2."""

    cdef Binomial loss
    cdef Targets targets
    cdef const double[::1] nodes, logs, z, modes, precisions
    cdef const Index[::1] rules, starts, parts
    cdef double[::1] residuals
    cdef signed char[::1] tried  # each cluster's first rule
    cdef double[:, ::1] found
    cdef double* rooms
    cdef double sigma
    cdef Index stride

    def __init__(self, Binomial loss, y, weights, starts, parts, nodes, logs, rules):
        self.loss, self.targets = loss, Targets(doubles_of(y), doubles_of(weights), NULL, 0)
        self.starts, self.parts, self.nodes, self.logs, self.rules = starts, parts, nodes, logs, rules
        self.stride = round_up(np.diff(rules).max(), PADDING)
        self.hire(len(parts) - 1)
        self.rooms = self.arena.doubles(self.n_threads * (3 * self.stride + KEPT_RESIDUALS))

    cdef inline Derivatives weighted(self, Index i, const double* u) noexcept nogil:
        cdef Derivatives row = self.loss.at(splat(self.z[i]) + splat(self.sigma) * load(u), splat(self.targets.y[i]))
        cdef vd weight = splat(weight_of(self.targets, i))
        row.value, row.first = row.value * weight, row.first * weight
        return row

    cdef bint apply(self, Index level, Cluster cluster, Index rule, double* u) noexcept nogil:
        """Returns whether the rule was enough, or else writes nothing."""
        cdef double* shares = u + self.stride
        cdef double* sums = u + 2 * self.stride
        cdef double* kept = u + 3 * self.stride
        cdef double width = 1 / sqrt(cluster.precision), least = INFINITY, total = 0, centre = 0, spread = 0, slope
        cdef double mean = 0, moment = 0, squares = 0
        cdef Index i, k, size = 0, first = self.rules[rule]
        cdef Derivatives row
        cdef vd value, residual
        while first + size < self.rules[rule + 1] and fabs(self.nodes[first + size]) * width < FARTHEST_NODE:
            u[size], size = cluster.mode + width * self.nodes[first + size], size + 1
        cdef Index n_vectors = round_up(size, VD) // VD
        cdef bint keeps = (cluster.stop - cluster.start) * n_vectors * VD <= KEPT_RESIDUALS
        for k in range(size, n_vectors * VD):
            u[k] = cluster.mode
        for k in range(n_vectors):
            value, residual = splat(0.5) * load(u + k * VD) * load(u + k * VD), splat(0)
            for i in range(cluster.start, cluster.stop):
                row = self.weighted(i, u + k * VD)
                value, residual = value + row.value, residual + row.first
                store(kept + keeps * ((i - cluster.start) * n_vectors + k) * VD, row.first)
            store(shares + k * VD, value)
            store(sums + k * VD, residual)
        for k in range(n_vectors * VD):
            shares[k] = shares[k] - self.logs[first + k] if k < size else INFINITY
            least = min(least, shares[k])
        for k in range(n_vectors):
            store(shares + k * VD, exp_nonpositive(splat(least) - load(shares + k * VD)))
        for k in range(size):
            slope, total = shares[k] * (self.sigma * sums[k] + u[k]), total + shares[k]
            centre, spread = centre + slope, spread + slope * (u[k] - cluster.mode)
            mean, squares = mean + shares[k] * u[k], squares + shares[k] * u[k] * u[k]
            moment += shares[k] * u[k] * sums[k]
        cdef double excess = max(fabs(centre) * width, fabs(spread - total)) / total
        excess /= QUADRATURE_ERROR + 1e-13 * fabs(least)
        if excess > 1 and rule + 2 < self.rules.shape[0]:
            return False
        self.tried[level] = <signed char>(rule - (excess < 1e-3 and rule > 0))
        for i in range(cluster.start, cluster.stop):
            residual = splat(0)
            for k in range(n_vectors):
                if keeps:
                    value = load(kept + ((i - cluster.start) * n_vectors + k) * VD)
                else:
                    value = self.weighted(i, u + k * VD).first
                residual += load(shares + k * VD) * value
            self.residuals[i] = lane_sum(residual) / total
        # The derivative by sigma is both E[u Σ residuals] and (1 - E[u²]) / sigma. A large cluster needs the second.
        slope = (moment + (cluster.precision - 1) / self.sigma * (total - squares)) / (total * cluster.precision)
        self.found[0, level] = least - log(total * width)
        self.found[1, level], self.found[2, level] = slope, mean / total
        return True

    cdef void run(self, Index part, Index thread) noexcept nogil:
        cdef double* room = self.rooms + thread * (3 * self.stride + KEPT_RESIDUALS)
        cdef Index level, rule
        cdef Cluster cluster
        for level in range(self.parts[part], self.parts[part + 1]):
            cluster = Cluster(self.starts[level], self.starts[level + 1], self.modes[level], self.precisions[level])
            rule = self.tried[level]
            while not self.apply(level, cluster, rule, room):
                rule += 1

    def integrate(self, z, double sigma, modes, precisions, tried):
        """Each row's mean residual; and each cluster's loss, its derivative by sigma, and its mean u.

        It leaves in `tried` the rules to try first at a point nearby.
        """
        self.z, self.sigma, self.modes, self.precisions, self.tried = z, sigma, modes, precisions, tried
        self.residuals, self.found = np.empty(len(z)), np.empty((3, len(modes)))
        self.start(self.parts.shape[0] - 1)
        return self.residuals.base, *self.found.base
