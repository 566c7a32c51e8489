# Newton's step under a ridge: exact, quasi-Newton or truncated (Nocedal and Wright, chapter 7).
#
# The steps are those of L-BFGS seeded with a model of the Hessian. Where its vectors would cost more than the data, or
# it gets nowhere from a poor model, the model preconditions conjugate gradients instead. A fit climbs to a better model
# once that costs no more than the passes that are likely to remain without it. So an easy problem never builds a large
# factor, and a hard one never waits long for it.

cdef double FIRST_BUDGET = 10  # passes: a cheaper model is not worth trying before one of this cost
cdef double SPENT_SHARE = 1, LEFT_SHARE = 0.4  # of the work so far and of that to come, which a model may cost
cdef double MODEL_SOLVES = 10  # that count in its price
cdef double RENEWAL_SHARE = 0.7  # of its cost: what a model's steps cost before it is renewed
cdef double TINY_HESSIAN = 1e5  # up to this cost, the last step takes a fresh one, which doubles the correct digits
cdef double SECANT_COST = 2  # for each coefficient and step remembered
cdef double SECANT_PASSES = 150  # on an easy problem, L-BFGS takes about half the passes of conjugate gradients

cdef enum:
    MOST_MODELS = 8
    LEAST_SECANTS = 4
    INHERITED_STEPS = 4  # these teach a new model how the margins interact, and what else it leaves out
    MOST_PRODUCTS = 1000


@cython.final
cdef class Smooth(Direction):
    """`models` rise in quality and cost."""

    cdef tuple held
    cdef void* models[MOST_MODELS]
    cdef void* model
    cdef Secants secants
    cdef double* gradient
    cdef Index n_models, rank
    cdef double renewed_at, climbed_at  # what had been spent then
    cdef bint uses_secants

    def __init__(self, *models):
        self.held, self.secants = models[:MOST_MODELS], Secants()
        for model in self.held:
            self.models[self.n_models], self.n_models = <void*><Model?>model, self.n_models + 1

    cdef int resize(self) except -1 nogil:
        cdef Index at, size = self.objective.size
        cdef double memory = min(0.7 * self.objective.design.pass_cost / (SECANT_COST * size), <double>MOST_SECANTS)
        Direction.resize(self)
        self.reserve(size)
        self.gradient, self.rank, self.model = self.arena.doubles(size), 0, self.models[0]
        for at in range(self.n_models):
            (<Model>self.models[at]).is_sized = False
        return self.secants.resize(size, <Index>memory * (memory >= LEAST_SECANTS))

    cdef int restart(self, double target) except -1 nogil:
        Direction.restart(self, target)
        self.secants.forget()
        self.renewed_at = self.climbed_at = self.first_spent
        if self.has_model:
            self.has_model = not self.is_cheap() and (<Model>self.model).take_ridge(self)
        return 0

    cdef int multiply(self, const double* direction, double* out) except -1 nogil:
        self.objective.multiply(direction, out)
        self.objective.add_ridge(out, direction, out)
        return 0

    cdef int precondition(self, const double* gradient, double* out) except -1 nogil:
        (<Model>self.model).solve(gradient, out)
        self.objective.progress.spent += (<Model>self.model).solve_cost
        self.objective.identify(out)
        return 0

    cdef Index best_rank(self) except -1 nogil:
        cdef double unit = self.objective.design.pass_cost, budget = max(FIRST_BUDGET * unit, CHEAP_HESSIAN)
        cdef Index rank, best = self.rank, n_steps = min(self.n_steps, <Index>REMEMBERED_STEPS)
        cdef double spent = self.objective.progress.spent - self.climbed_at
        if self.is_doubted:
            budget += 2 * spent
        elif n_steps > 1:
            budget = max(budget, min(SPENT_SHARE * spent, LEFT_SHARE * self.cost_left(self.estimate(0), n_steps)))
        budget *= self.objective.n_fits
        for rank in range(self.rank + 1, self.n_models):
            if (<Model>self.models[rank]).price(self) + MODEL_SOLVES * (<Model>self.models[rank]).solve_cost <= budget:
                best = rank
        return best

    cdef double secant_step(self) except? -1 nogil:
        self.precondition(self.gradient, self.solved)
        self.secants.arrive(self.objective.coef, self.gradient, self.solved)
        copy(self.product, self.gradient, self.objective.size)
        self.secants.correct(self.product, self.solved)
        self.vectors.update(self.objective.step, 0, -1, self.solved)
        return -0.5 * self.vectors.dot(self.gradient, self.objective.step)

    cdef double truncated_step(self) except? -1 nogil:
        """The farther the optimum, the less a precise step is worth."""
        cdef double n_passes = (self.objective.progress.spent - self.first_spent) / self.objective.design.pass_cost
        cdef Accuracy accuracy = Accuracy(
            clipped(sqrt(self.estimate(0)), 1e-2, 0.3), 0.1 * self.target * self.objective.value, INFINITY,
            <Index>min(30 + 2 * n_passes, <double>MOST_PRODUCTS),
        )
        copy(self.objective.spare, self.gradient, self.objective.size)
        return self.conjugate_gradients(self.objective.spare, self.objective.step, accuracy)

    cdef double reuse(self) except? -1 nogil:
        cdef double decrease, left, spent = self.objective.progress.spent - self.renewed_at
        self.objective.add_ridge(self.objective.gradient, self.objective.coef, self.gradient)
        if not (self.has_model and self.uses_secants and self.cost) or self.is_cheap() or self.best_rank() > self.rank:
            return -2
        if self.length < (BADLY_CUT if self.is_direct else 1e-3) or not self.suits_secants():
            return -2
        decrease, self.may_expand = self.secant_step(), not self.age
        if self.age and self.is_direct and self.cost < TINY_HESSIAN and decrease <= self.target * self.objective.value:
            return -2
        if self.age and spent > RENEWAL_SHARE * self.cost:
            left = self.cost_left(decrease / self.objective.value, min(self.age, <Index>4))
            if left > self.cost + 2 * self.objective.design.pass_cost:
                if self.drift() > STALE_DRIFT and (self.rank or spent > 8 * self.cost):
                    return -2
                if self.is_direct and spent > 2 * self.cost + 5 * self.objective.design.pass_cost:
                    self.precision *= 4  # the model is not stale, so it must be poor
                    return -2
        return self.note(decrease)

    cdef inline bint suits_secants(self) noexcept nogil:
        cdef double n_passes = (self.objective.progress.spent - self.first_spent) / self.objective.design.pass_cost
        if self.is_direct or self.is_doubted or self.softness or self.suspects_rounding:
            return self.is_direct
        return self.secants.memory > 0 and n_passes < SECANT_PASSES

    cdef double renew(self) except? -1 nogil:
        cdef Index back, rank = self.best_rank()
        cdef double spent = self.objective.progress.spent - self.renewed_at
        self.linearise()
        if self.uses_secants or not self.has_model or rank > self.rank or spent > self.cost or self.softness:
            if rank > self.rank:
                (<Model>self.model).release()
                self.climbed_at = self.objective.progress.spent
            self.rank, self.model = rank, self.models[rank]
            self.cost = (<Model>self.model).price(self)
            if not (<Model>self.model).build(self):
                return INFINITY
            self.objective.progress.spent += self.cost
            self.has_model, self.built_at, self.renewed_at = True, self.objective.value, self.objective.progress.spent
        self.is_direct = (<Model>self.model).is_direct and not self.suspects_rounding
        self.age, self.may_expand = 0, True
        self.has_cheap_steps = self.uses_secants = self.suits_secants()
        self.is_newtons = self.is_direct or not self.uses_secants
        self.flatness = 0.3 if self.is_newtons else 0.7
        self.objective.progress.name((<Model>self.model).name)
        if not self.uses_secants:
            self.objective.progress.name("conjugate gradients")
            return self.note(self.truncated_step())
        if self.is_cheap() and self.inflation < 1.5 or not self.secants.memory:
            self.precondition(self.gradient, self.solved)
            self.vectors.update(self.objective.step, 0, -1, self.solved)
            self.uses_secants = self.secants.memory > 0
            return self.note(0.5 * self.vectors.dot(self.gradient, self.solved))
        if self.is_direct or self.length < BADLY_CUT:
            self.secants.forget()
        self.secants.n_kept, self.secants.scale = min(self.secants.n_kept, <Index>INHERITED_STEPS), 1
        for back in range(-self.secants.has_last, self.secants.n_kept):
            self.precondition(self.secants.part(back, 1), self.secants.part(back, 2))
        return self.note(self.secant_step())

    cdef int refine(self, double* step, double* gradient, double goal, bint is_first) except -1 nogil:
        cdef Index _round, size = self.objective.size
        cdef double* aim = self.objective.start
        cdef double* change = self.objective.spare
        cdef double excess
        if is_first and not self.is_proving_directly:
            self.linearise()
            self.age += 1
        for _round in range(3):
            copy(aim, self.objective.coef, size)
            self.vectors.update(aim, 1, 1, step)
            self.objective.add_ridge(gradient, aim, self.gradient)
            if self.is_proving_directly:
                self.precondition(self.gradient, change)
                return self.vectors.update(step, 1, -1, change)
            excess = self.objective.penalty.gap(aim, gradient, self.tolerance, self.objective.loss, 0) / (0.5 * goal)
            if _round and excess <= 1:
                break
            self.vectors.update(gradient, 1, -1, self.gradient)
            self.conjugate_gradients(
                self.gradient, change, Accuracy(0.01, 0.1 * goal, clipped(0.5 / sqrt(excess), 1e-8, 1), MOST_PRODUCTS)
            )
            self.vectors.update(step, 1, 1, change)
            self.vectors.update(gradient, 1, 1, self.gradient)
            self.vectors.update(change, 0, -1, change)
            self.objective.add_ridge(gradient, change, gradient)
        if is_first:
            copy(self.objective.step, step, size)
        return 0
