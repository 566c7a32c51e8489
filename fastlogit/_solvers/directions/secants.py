"""L-BFGS, in the compact form of Byrd, Nocedal and Schnabel (1994)."""

from __future__ import annotations

import numpy as np
from scipy.linalg.blas import dtrsv

from fastlogit import _native
from fastlogit._solvers.directions.conjugate import Operator
from fastlogit._solvers.objective import Iterate, inner
from fastlogit._types import Floats

MEMORY = 20  # steps


class Secants:
    """The inverse of a model of the Hessian, corrected by the latest steps."""

    def __init__(self, precondition: Operator, size: int) -> None:
        self.precondition, self.scale, self.n_steps = precondition, 1.0, 0
        # Rings of steps, their changes of gradient, and the model's solutions for those changes.
        self.steps, self.changes, self.solved = (np.empty((MEMORY, size)) for _ in range(3))
        self.products = np.zeros((MEMORY, MEMORY))  # steps @ changes.T
        self.last: tuple[Floats, Floats, Floats] | None = None

    def inherit(self, older: Secants, at: Iterate, n_steps: int) -> None:
        """Take over the last steps of another model, up to `at`."""
        slots = np.arange(max(older.n_steps - n_steps + 1, 0), older.n_steps) % MEMORY
        pairs = [(older.steps[slot], older.changes[slot]) for slot in slots]
        if older.last is not None:
            pairs.append((at.coef.ravel() - older.last[0], at.gradient.ravel() - older.last[1]))
        for step, change in pairs:
            self._remember(step, change, self.precondition(change.reshape(at.coef.shape)).ravel())

    def step_at(self, at: Iterate) -> Floats:
        here = at.coef.ravel(), at.gradient.ravel(), self.precondition(at.gradient).ravel()
        if self.last is not None:
            # The model is linear, so the difference of its solutions spares a second solve.
            self._remember(*(now - then for now, then in zip(here, self.last, strict=True)))
        self.last = here
        return -self._corrected(here[1], here[2].copy()).reshape(at.coef.shape)

    def _corrected(self, gradient: Floats, direction: Floats) -> Floats:
        if not (count := min(self.n_steps, MEMORY)):
            return direction
        by_age = np.arange(self.n_steps - count, self.n_steps) % MEMORY
        products, shares, back = self.products[by_age[:, None], by_age], np.empty(count), np.empty(count)
        shares[by_age] = dtrsv(products, _native.inner_products(self.steps[:count], gradient)[by_age])
        _native.add_combination(direction, -shares, self.solved[:count])
        direction *= self.scale
        excess = shares * self.products.diagonal()[:count] - _native.inner_products(self.changes[:count], direction)
        back[by_age] = dtrsv(products, excess[by_age], trans=True)
        _native.add_combination(direction, back, self.steps[:count])
        return direction

    def _remember(self, step: Floats, change: Floats, solved: Floats) -> None:
        curvature, modelled = inner(step, change), inner(change, solved)
        if curvature > 0 and modelled > 0:
            slot, self.scale = self.n_steps % MEMORY, curvature / modelled
            self.steps[slot], self.changes[slot], self.solved[slot] = step, change, solved
            self.n_steps += 1
            self.products[: self.n_steps, slot] = _native.inner_products(self.steps[: self.n_steps], change)
