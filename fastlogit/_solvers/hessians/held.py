"""The loss's Hessian in memory, with its factor for one ridge."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastlogit import _native, _threads
from fastlogit._designs.gram import Gram
from fastlogit._types import Floats

DAMPING = 1e-13  # relative to the diagonal: just above a Gram matrix's rounding error
TINY = 1e-250


class HeldHessian:
    """`stiffness`, shaped as the coefficients, adds to the diagonal. An infinite one holds a coefficient still."""

    def __init__(self, gram: Gram, stiffness: Floats) -> None:
        self.gram = gram
        self.set_stiffness(stiffness)

    def set_stiffness(self, stiffness: Floats) -> None:
        size = len(self.gram.rest) + len(self.gram.diagonal)
        self.extra = np.broadcast_to(stiffness, (len(stiffness), size // len(stiffness))).ravel("F")
        vars(self).pop("_factor", None)

    @cached_property
    def _factor(self) -> tuple[_native.Cholesky, Floats]:
        """The factor of what is left once the diagonal block is eliminated, and that block's inverse."""
        gram = self.gram
        inverse = 1 / np.maximum((gram.diagonal + self.extra[gram.block]) * (1 + DAMPING), TINY)
        if not len(inverse):
            return _native.Cholesky.of(gram.rest, self.extra + gram.noise), inverse
        eliminated = _native.dense_hessian(_native.Dense(gram.cross), _native.given_curvature(inverse))[:-1, :-1]
        extra = self.extra[gram.others] + DAMPING * gram.rest.diagonal()
        return _native.Cholesky.of(gram.rest - eliminated, extra), inverse

    @property
    def noise_share(self) -> float:
        """How far the rounding error of float32 is from mattering: under 1 if it is."""
        return float(np.max(self.gram.noise / self._factor[0].pivots)) if np.ndim(self.gram.noise) else 0.0

    def solve(self, gradient: Floats) -> Floats:
        (factor, inverse), gram, flat = self._factor, self.gram, gradient.ravel("F")
        if len(inverse):
            step, others, inside = np.empty(len(flat)), gram.others, flat[gram.block]
            outside = flat[others]
            _native.add_combination(outside, -inside * inverse, gram.cross)
            step[others] = outside = factor.solve(outside)
            step[gram.block] = (inside - _native.inner_products(gram.cross, outside)) * inverse
        else:
            step = factor.solve(flat)
        return np.ascontiguousarray(step.reshape(gradient.shape, order="F"))

    @cached_property
    def quadratic(self) -> _native.Quadratic:
        """The solver of subproblems with a penalty that is not smooth."""
        return _native.Quadratic.of(self.gram.to_array())


class MarginBlocks:
    """Each margin's own block of the Hessian."""

    def __init__(self, grams: list[Gram], stiffness: Floats) -> None:
        extra = stiffness.ravel()
        self.factors = _threads.run(lambda k: _native.Cholesky.of(grams[k].rest, extra + grams[k].noise), len(grams))
        self.noises = [gram.noise for gram in grams]

    @property
    def noise_share(self) -> float:
        return max(float(np.max(noise / own.pivots)) for noise, own in zip(self.noises, self.factors, strict=True))

    def solve(self, gradient: Floats) -> Floats:
        return _native.solve_each(self.factors, gradient)
