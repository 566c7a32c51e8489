# The group lasso's term: for each group of rows, the norm of scales * coef, times the root of the number of margins.

cdef enum:
    MOST_SECULAR_STEPS = 60


cdef class GroupNorms:
    """Arrays of coefficients are float64 matrices. A row whose scale is zero is a group of its own."""

    cdef const Index[::1] groups
    cdef const double[:] scales, ridge
    cdef Index n_rows, n_groups

    def __cinit__(self, const Index[::1] groups, const double[:] scales, const double[:] ridge):
        """`ridge` is infinite for a row that stays at zero, and in a group all positive or all zero."""
        cdef Index j
        self.groups, self.scales, self.ridge, self.n_rows = groups, scales, ridge, groups.shape[0]
        for j in range(self.n_rows):
            self.n_groups = max(self.n_groups, groups[j] + 1)

    @property
    def largest(self):
        """The most rows in any group."""
        return int(np.bincount(self.groups).max())

    cdef void add_products(self, Layout first, Layout second, Index n_margins, double* out) noexcept nogil:
        cdef Index j, k
        for j in range(self.n_rows):
            for k in range(n_margins):
                out[self.groups[j]] += (self.scales[j] * entry_of(first, j, k)) * (
                    self.scales[j] * entry_of(second, j, k)
                )

    cdef void add_dual_squares(self, Layout gradient, Index n_margins, double* out) noexcept nogil:
        cdef Index j, k
        cdef double ratio
        for j in range(self.n_rows):
            for k in range(n_margins if self.scales[j] > 0 else 0):
                ratio = entry_of(gradient, j, k) / self.scales[j]
                out[self.groups[j]] += ratio * ratio

    def products(self, first, second):
        """For each group, the inner product of scales * first and scales * second."""
        out = np.zeros(self.n_groups)
        self.add_products(layout_of(first), layout_of(second), first.shape[1], doubles_of(out))
        return out

    def dual(self, gradient):
        """For each group, the norm of gradient / scales; zero if it has no scale."""
        out = np.zeros(self.n_groups)
        self.add_dual_squares(layout_of(gradient), gradient.shape[1], doubles_of(out))
        return np.sqrt(out, out)

    def change(self, coef, step):
        """How much the term grows over a step, without the cancellation of a difference."""
        cdef Arena arena = Arena()
        cdef Index g, j, k, n_margins = coef.shape[1]
        cdef Layout x = layout_of(coef), moves = layout_of(step)
        cdef double* sums = arena.zeros(3 * self.n_groups)
        cdef double* own
        cdef double before, move, total = 0
        for j in range(self.n_rows):
            own = sums + 3 * self.groups[j]
            for k in range(n_margins):
                before, move = self.scales[j] * entry_of(x, j, k), self.scales[j] * entry_of(moves, j, k)
                own[0], own[1] = own[0] + before * before, own[1] + (before + move) * (before + move)
                own[2] += move * (2 * before + move)
        for g in range(self.n_groups):
            total += sums[3 * g + 2] / (sqrt(sums[3 * g]) + sqrt(sums[3 * g + 1]) + TINY)
        return sqrt(n_margins) * total

    cdef void shrink(self, Layout aim, Layout steps, Index n_margins, double* room, double* out) noexcept nogil:
        """out = aim t / (t + r steps scales²), for r = √n_margins, where t is the norm of scales * out.

        Newton's method rises to t from zero, on the secular equation as Moré and Sorensen (1983) put it.
        """
        cdef double* sums = room + self.n_groups
        cdef double root = sqrt(n_margins), scale, width, ratio, growth
        cdef Index _step, g, j, k
        cdef bint is_settled
        clear(room, self.n_groups)
        for _step in range(MOST_SECULAR_STEPS):
            clear(sums, 2 * self.n_groups)
            for j in range(self.n_rows):
                g, scale = self.groups[j], self.scales[j]
                for k in range(n_margins if scale > 0 and room[g] >= 0 else 0):
                    width = 1 / (room[g] + root * entry_of(steps, j, k) * scale * scale)
                    ratio = scale * entry_of(aim, j, k) * width
                    sums[2 * g], sums[2 * g + 1] = sums[2 * g] + ratio * ratio, sums[2 * g + 1] + ratio * ratio * width
            is_settled = True
            for g in range(self.n_groups):
                if sums[2 * g] > 1:
                    growth = (sqrt(sums[2 * g]) - 1) * sums[2 * g] / sums[2 * g + 1]
                    room[g], is_settled = room[g] + growth, is_settled and not growth > 1e-8 * room[g]
                elif room[g] == 0:
                    room[g] = -1
            if is_settled:
                break
        for j in range(self.n_rows):
            growth, scale = max(room[self.groups[j]], 0.0), self.scales[j]
            for k in range(n_margins):
                ratio = growth / (growth + root * entry_of(steps, j, k) * scale * scale) if growth > 0 else scale == 0
                out[j * n_margins + k] = entry_of(aim, j, k) * ratio + 0.0

    def proximal(self, aim, steps):
        cdef Arena arena = Arena()
        out = np.empty(aim.shape)
        self.shrink(layout_of(aim), layout_of(steps), aim.shape[1], arena.doubles(3 * self.n_groups), doubles_of(out))
        return out

    def gap(self, coef, gradient, tolerance, double loss, double divergence):
        """As `ElasticNet.gap`."""
        cdef const double[:] l2 = self.ridge
        cdef Arena arena = Arena()
        cdef Index g, j, k, n_margins = coef.shape[1], n_groups = self.n_groups, size = self.n_rows * n_margins
        cdef Layout x = layout_of(coef), slopes = layout_of(gradient), slack = layout_of(tolerance)
        cdef double* squares = arena.zeros(5 * n_groups + 2 * size + self.n_rows)
        cdef double* duals = squares + n_groups
        cdef double* near = duals + 4 * n_groups
        cdef double* best = near + size
        cdef double root = sqrt(n_margins), term = 0, along = 0, ridge = 0, largest = 0, wanted, scale, plain
        self.add_products(x, x, n_margins, squares)
        # Of the gradients within the tolerance, take the one nearest to what would make `coef` optimal.
        for j in range(self.n_rows):
            g = self.groups[j]
            scale = root * self.scales[j] * (self.scales[j] / sqrt(squares[g])) if squares[g] > 0 else 0
            for k in range(n_margins if l2[j] < INFINITY else 0):
                wanted = -(l2[j] + scale) * entry_of(x, j, k)
                wanted += shrunk(entry_of(slopes, j, k) - wanted, entry_of(slack, j, k))
                if l2[j] == 0 and self.scales[j] == 0 and wanted != 0:
                    return INFINITY
                near[j * n_margins + k], along = wanted, along + wanted * entry_of(x, j, k)
                ridge += l2[j] * entry_of(x, j, k) * entry_of(x, j, k)
        self.add_dual_squares(Layout(near, Grid(n_margins, 1)), n_margins, duals)
        for g in range(n_groups):
            term, largest = term + root * sqrt(squares[g]), max(largest, duals[g])
        # The dual point shrinks until the term alone balances it, or else the ridge takes up the rest.
        scale = min(root / sqrt(largest + TINY), 1.0)
        plain = (1 - scale) * loss + scale * divergence + max(0.5 * ridge + term + scale * along, 0.0) + 0 * along
        for j in range(self.n_rows):
            if l2[j] == 0 and self.scales[j] > 0:
                return plain
            best[size + j] = 1 / l2[j] if 0 < l2[j] < INFINITY else 1
            for k in range(n_margins):
                near[j * n_margins + k] *= -best[size + j]
        self.shrink(Layout(near, Grid(n_margins, 1)), Layout(best + size, Grid(1, 0)), n_margins, duals, best)
        for j in range(self.n_rows):  # the conjugate is the ridge at the proximal point
            for k in range(n_margins):
                ridge += best[j * n_margins + k] * best[j * n_margins + k] / best[size + j]
        return min(divergence + max(0.5 * ridge + term + along, 0.0), plain) + 0 * along


cdef class GroupHessian:
    """The term near some coefficients. In a group in use, its Hessian is diag(stiffness) - slope slope.T / size.

    `damping` is the share of that last part which is left out: at one, the quadratic would lie above the term.
    """

    cdef public double damping
    cdef GroupNorms norms
    cdef Arena arena
    cdef readonly object coef, mask, slope
    cdef Index n_margins
    cdef const double* slopes
    cdef double* sizes  # each group's part of the term
    cdef double* stiffness  # of each row
    cdef double* sums

    def __cinit__(self, GroupNorms norms, coef, bint fit_intercept):
        cdef Index g, j, k, n_margins = coef.shape[1]
        cdef Layout x = layout_of(coef)
        cdef unsigned char[:, ::1] mask = np.empty(coef.shape, np.uint8)
        cdef double[:, ::1] slope = np.empty(coef.shape)
        self.norms, self.arena, self.coef, self.n_margins = norms, Arena(), coef, n_margins
        self.sizes = self.arena.zeros(2 * norms.n_groups + norms.n_rows)
        self.sums, self.stiffness = self.sizes + norms.n_groups, self.sizes + 2 * norms.n_groups
        norms.add_products(x, x, n_margins, self.sizes)
        for g in range(norms.n_groups):
            self.sizes[g] = sqrt(n_margins * self.sizes[g])
        for j in range(norms.n_rows):
            g = norms.groups[j]
            self.stiffness[j] = n_margins * norms.scales[j] * (norms.scales[j] / self.sizes[g]) if self.sizes[g] else 0
            for k in range(n_margins):
                slope[j, k] = self.stiffness[j] * entry_of(x, j, k)
                mask[j, k] = (self.sizes[g] > 0 or norms.scales[j] == 0) and (fit_intercept or j < norms.n_rows - 1)
        self.mask, self.slope, self.slopes = mask.base.view(bool), slope.base, &slope[0, 0]

    cdef void sum_along(self, const double* first, const double* second) noexcept nogil:
        cdef Index j, k
        clear(self.sums, self.norms.n_groups)
        for j in range(self.norms.n_rows):
            for k in range(j * self.n_margins, (j + 1) * self.n_margins):
                self.sums[self.norms.groups[j]] += first[k] * second[k]

    def add_times(self, product, direction):
        """Add the Hessian times `direction` to `product`, and return that."""
        cdef double* out = doubles_of(product)
        cdef const double* moves = doubles_of(direction)
        cdef Index g, j, k
        self.sum_along(self.slopes, moves)
        for g in range(self.norms.n_groups):
            self.sums[g] *= (1 - self.damping) / (self.sizes[g] + TINY)
        for j in range(self.norms.n_rows):
            for k in range(j * self.n_margins, (j + 1) * self.n_margins):
                out[k] += self.stiffness[j] * moves[k] - self.slopes[k] * self.sums[self.norms.groups[j]]
        return product

    def add_to(self, double[:, ::1] matrix, const Index[::1] members):
        """Add the Hessian to one among some coefficients, given by their places when they go margin by margin."""
        cdef Index a, b, n_rows = self.norms.n_rows, size = members.shape[0]
        cdef Arena arena = Arena()
        cdef Index* groups = arena.indices(size)
        cdef double* slopes = arena.doubles(size)
        for a in range(size):
            groups[a] = self.norms.groups[members[a] % n_rows]
            slopes[a] = self.slopes[members[a] % n_rows * self.n_margins + members[a] // n_rows]
            slopes[a] *= sqrt((1 - self.damping) / (self.sizes[groups[a]] + TINY))
            matrix[a, a] += self.stiffness[members[a] % n_rows] * (1 + 1e-13)
        with nogil:
            for a in range(size):
                for b in range(size):
                    matrix[a, b] -= slopes[a] * slopes[b] if groups[a] == groups[b] else 0

    def inverse(self, diagonal, centre):
        return GroupInverse(self, diagonal, centre)

    def projected(self, step):
        """The step, except that a group which it would carry past zero stops there."""
        cdef Index j, k
        cdef Layout x = layout_of(self.coef)
        cdef double[:, ::1] out = np.array(step, order="C")
        self.sum_along(self.slopes, &out[0, 0])
        for j in range(self.norms.n_rows):
            if self.sums[self.norms.groups[j]] <= -self.sizes[self.norms.groups[j]] < 0:
                for k in range(self.n_margins):
                    out[j, k] = -entry_of(x, j, k)
        return out.base

    def room(self, step):
        """The share of a step at which the first group would stop at zero, or else one."""
        cdef Index g
        cdef double share = 1
        self.sum_along(self.slopes, doubles_of(step))
        for g in range(self.norms.n_groups):
            if self.sums[g] * share < -self.sizes[g]:
                share = -self.sizes[g] / self.sums[g]
        return share


cdef class GroupInverse:
    """The inverse, on the face, of the term's Hessian plus a diagonal one of columns less their `centre`."""

    cdef GroupHessian hessian
    cdef Arena arena
    cdef object centre
    cdef double* inverse
    cdef double* radial  # by Sherman and Morrison, each group adds this vector's square

    def __cinit__(self, GroupHessian hessian, diagonal, centre):
        cdef Index j, k, g, size = hessian.norms.n_rows * hessian.n_margins
        cdef double odds = hessian.damping / (1 - hessian.damping)
        cdef const double* curvature = doubles_of(diagonal)
        cdef const unsigned char* mask = <const unsigned char*>data_of(hessian.mask)
        self.hessian, self.arena, self.centre = hessian, Arena(), centre
        self.inverse = self.arena.doubles(2 * size)
        self.radial = self.inverse + size
        for j in range(hessian.norms.n_rows):
            for k in range(j * hessian.n_margins, (j + 1) * hessian.n_margins):
                self.inverse[k] = mask[k] / (curvature[k] + hessian.stiffness[j])
                self.radial[k] = hessian.slopes[k] * self.inverse[k] * curvature[k] / (hessian.stiffness[j] + TINY)
        hessian.sum_along(hessian.slopes, self.radial)
        for j in range(hessian.norms.n_rows):
            g = hessian.norms.groups[j]
            for k in range(j * hessian.n_margins, (j + 1) * hessian.n_margins):
                self.radial[k] = hessian.slopes[k] * self.inverse[k]
                self.radial[k] /= sqrt(hessian.sums[g] + hessian.sizes[g] * odds + TINY)

    def __call__(self, gradient):
        cdef GroupNorms norms = self.hessian.norms
        cdef Index j, k, at, n_margins = self.hessian.n_margins, last = (norms.n_rows - 1) * n_margins
        cdef const double* centre = doubles_of(self.centre)
        step = np.array(gradient, order="C")
        cdef double* out = doubles_of(step)
        for j in range(norms.n_rows - 1):
            for k in range(n_margins):
                out[j * n_margins + k] -= centre[j * n_margins + k] * out[last + k]
        self.hessian.sum_along(self.radial, out)
        for j in range(norms.n_rows):
            for at in range(j * n_margins, (j + 1) * n_margins):
                out[at] = out[at] * self.inverse[at] + self.radial[at] * self.hessian.sums[norms.groups[j]]
        for k in range(n_margins):
            for j in range(norms.n_rows - 1):
                out[last + k] -= centre[j * n_margins + k] * out[j * n_margins + k]
        return step
