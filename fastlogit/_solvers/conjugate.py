"""Preconditioned conjugate gradients, stopped by the quadratic's own fall (Nash and Sofer, 1990)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg.blas import daxpy

from fastlogit._types import Floats

Operator = Callable[[Floats], Floats]


def conjugate_gradients(
    multiply: Operator, precondition: Operator, gradient: Floats, accuracy: float, max_steps: int, enough: float = 0.0
) -> tuple[Floats, float, bool]:
    """Minimise gradient @ x + x @ H @ x / 2. Returns x, the fall, and whether what is left is small.

    That is, under `accuracy` times the fall, or else under `enough`.
    """
    step, residual = np.zeros_like(gradient), -gradient
    direction = precondition(residual)
    size = first_size = float(np.vdot(residual, direction))
    fall = last_gain = 0.0
    for count in range(1, max_steps + 1):
        if not size > 1e-28 * first_size:
            return step, fall, True
        product = multiply(direction)
        bend = float(np.vdot(direction, product))
        if not bend > 0:
            return (step, fall, False) if fall else (direction, 0.5 * size, False)
        length = size / bend
        daxpy(direction.ravel(), step.ravel(), a=length)
        daxpy(product.ravel(), residual.ravel(), a=-length)
        gain = 0.5 * size * length
        fall += gain
        preconditioned = precondition(residual)
        size, previous = float(np.vdot(residual, preconditioned)), size
        # The gains alone can pause on a plateau, and the residual alone misses the flat directions.
        left = max(count * 0.5 * (gain + last_gain), fall * size / first_size)
        if left <= max(accuracy * fall, enough):
            return step, fall, True
        daxpy(direction.ravel(), preconditioned.ravel(), a=size / previous)
        direction, last_gain = preconditioned, gain
    return step, fall, False
