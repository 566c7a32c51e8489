"""L-BFGS, with its two loops as triangular solves (Byrd, Nocedal and Schnabel, 1994)."""

from __future__ import annotations

import numpy as np
from scipy.linalg.blas import dtrsv

from fastlogit._solvers.factors import Factor
from fastlogit._solvers.objective import Iterate
from fastlogit._types import Floats

MEMORY = 20  # steps


class QuasiNewton:
    """The inverse of a factor, corrected by the latest steps."""

    def __init__(self, factor: Factor, size: int) -> None:
        self.factor, self.scale, self.n_steps = factor, 1.0, 0
        # Rings of steps, their changes of gradient, and the factor's solutions for those changes.
        self.steps, self.changes, self.solved = (np.empty((MEMORY, size)) for _ in range(3))
        self.bends = np.zeros((MEMORY, MEMORY))  # steps @ changes.T
        self.last: tuple[Floats, Floats, Floats] | None = None

    def direction(self, at: Iterate) -> tuple[Floats, float]:
        """The next step, and the fall that it promises."""
        gradient, direction = at.gradient.ravel(), self.factor.solve(at.gradient).ravel()
        here = at.coef.ravel(), gradient, direction
        if self.last is not None:
            # The factor is linear, so the difference of its solutions spares a second solve.
            self._remember(*(now - then for now, then in zip(here, self.last, strict=True)))
        self.last = here
        if count := min(self.n_steps, MEMORY):
            by_age = np.arange(self.n_steps - count, self.n_steps) % MEMORY
            bends, shares, back = self.bends[by_age[:, None], by_age], np.empty(count), np.empty(count)
            shares[by_age] = dtrsv(bends, (self.steps[:count] @ gradient)[by_age])
            direction = self.scale * (direction - shares @ self.solved[:count])
            excess = shares * self.bends.diagonal()[:count] - self.changes[:count] @ direction
            back[by_age] = dtrsv(bends, excess[by_age], trans=True)
            direction += back @ self.steps[:count]
        return -direction.reshape(at.coef.shape), 0.5 * float(gradient @ direction)

    def _remember(self, step: Floats, change: Floats, solved: Floats) -> None:
        bend, modelled = float(step @ change), float(change @ solved)
        if bend > 0 and modelled > 0:
            slot, self.scale = self.n_steps % MEMORY, bend / modelled
            self.steps[slot], self.changes[slot], self.solved[slot] = step, change, solved
            self.n_steps += 1
            self.bends[: self.n_steps, slot] = self.steps[: self.n_steps] @ change
