"""The subproblem of proximal Newton, by products with the true Hessian: a quadratic plus the penalty's other term.

A sweep finds which coefficients are zero or at a bound, but converges slowly among correlated columns. So it alternates
with conjugate gradients on the others, the face, projected back as in Lin and Moré's TRON (1999).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np

from fastlogit._penalties.penalty import Face
from fastlogit._solvers.directions.conjugate import Operator, conjugate_gradients
from fastlogit._solvers.objective import Iterate, Objective, inner
from fastlogit._types import Floats

MOST_ROUNDS = 30
MOST_FACES = 4  # projected steps between two sweeps
MOST_PRODUCTS = 100  # in one of them


class Sweeper(Protocol):
    """What a model of the Hessian does for a subproblem."""

    damping: Floats | float  # it adds this to the Hessian's diagonal

    def sweep(self, x: Floats, gradient: Floats, accuracy: float, enough: float) -> tuple[Floats, bool]:
        """A better point than x, where the quadratic has this gradient; and whether it meets the accuracy."""

    def on_face(self, face: Face) -> Operator:
        """A preconditioner that moves only some coefficients."""


class Subproblem:
    """`step` is the best so far, `gradient` that of the quadratic at its end, and `decrease` what it gains."""

    def __init__(self, objective: Objective, at: Iterate, model: Sweeper) -> None:
        self.objective, self.penalty, self.at, self.model = objective, objective.penalty, at, model
        self.x, self.step, self.gradient, self.decrease = at.coef, np.zeros_like(at.coef), at.gradient, 0.0

    @property
    def _n_passes(self) -> int:
        return self.objective.work.n_passes + self.objective.work.n_sweeps

    def multiply(self, direction: Floats) -> Floats:
        product = self.objective.hessian_product(self.at, direction)
        return product + self.model.damping * direction if np.any(self.model.damping) else product

    def minimise(
        self,
        accuracy: float,
        enough: float,
        most_products: int,
        excess: Callable[[Floats, Floats], float] | None = None,
    ) -> None:
        """Until what is left is under `accuracy` times the decrease, or under `enough`; and any `excess` is under 1."""
        last_pass, is_solved = self._n_passes + most_products, False
        for _ in range(MOST_ROUNDS):
            before, allowed = self.decrease, max(accuracy * self.decrease, enough)
            aim, is_swept = self.model.sweep(self.x, self.gradient, 0 if excess else accuracy, 0 if excess else allowed)
            self._move_toward(aim)
            if not excess and (is_swept or (is_solved and self.decrease - before <= 0.3 * allowed)):
                return
            for _ in range(MOST_FACES):
                if excess and excess(self.step, self.gradient) <= 1:
                    return
                if is_solved := self._solve_face(accuracy, enough, excess):
                    break
            if excess(self.step, self.gradient) <= 1 if excess else self.decrease - before <= allowed:
                return
            if self._n_passes > last_pass or not self.decrease > before:
                return

    def _move(self, x: Floats, change: Floats, product: Floats, gain: float) -> None:
        self.x, self.step, self.gradient = x, self.step + change, self.gradient + product
        self.decrease += gain

    def _move_toward(self, aim: Floats) -> None:
        """As far as the true quadratic is sure to fall."""
        if not (change := aim - self.x).any():
            return
        product = self.multiply(change)
        slope, curvature = (
            inner(self.gradient, change) + self.penalty.term_change(self.x, change),
            inner(change, product),
        )
        if slope < -0.6 * curvature:
            self._move(aim, change, product, -slope - 0.5 * curvature)
        elif slope < 0:
            length = -slope / curvature
            self._move(self.x + length * change, length * change, length * product, -0.5 * length * slope)

    def _solve_face(self, accuracy: float, enough: float, excess: Callable[[Floats, Floats], float] | None) -> bool:
        """Returns whether no coefficient met a limit."""
        face, x = self.penalty.face(self.x), self.x
        if not face.mask.any():
            return True
        slope = (self.gradient + face.slope) * face.mask

        def is_accurate(step: Floats, left: Floats) -> bool:
            assert excess is not None
            is_outside = bool(((x + step < face.lower) | (x + step > face.upper)).any())
            return is_outside or excess(self.step + step, left - face.slope) <= 0.5

        step, promise, _ = conjugate_gradients(
            lambda direction: self.multiply(direction) * face.mask,
            self.model.on_face(face),
            slope,
            0.3,
            max(enough, 0.3 * accuracy * self.decrease),
            MOST_PRODUCTS,
            is_accurate if excess else None,
        )
        room = np.min((np.where(step > 0, face.upper, face.lower) - x) / step, where=step != 0, initial=1.0)
        # Up to `room` nothing is projected, and the quadratic is sure to fall.
        for length in [1.0] if room >= 1 else np.geomspace(1, max(room, 1e-300), 3 if room > 0.1 else 5) * (1 + 1e-12):
            moved = np.clip(x + length * step, face.lower, face.upper)
            change = np.where(moved == x + length * step, length * step, moved - x)
            product = self.multiply(change)
            if (gain := -inner(change, slope + 0.5 * product)) > 0.25 * min(length, 1) * promise:
                self._move(moved, change, product, gain)
                break
        return bool(room >= 1)
