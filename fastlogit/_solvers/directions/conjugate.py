"""Preconditioned conjugate gradients, stopped by the quadratic's own decrease (Nash and Sofer, 1990)."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlogit import _native
from fastlogit._solvers.objective import inner
from fastlogit._types import Floats

Operator = Callable[[Floats], Floats]
MOST_KEPT_STEPS, MOST_KEPT_VALUES = 100, 1 << 18


class Result(NamedTuple):
    step: Floats
    decrease: float
    gradient: Floats  # at the step's end


def conjugate_gradients(
    multiply: Operator,
    precondition: Operator,
    gradient: Floats,
    accuracy: float,
    enough: float,
    most_steps: int,
    is_accurate: Callable[[Floats, Floats], bool] | None = None,
) -> Result:
    """Minimise gradient @ x + x @ H @ x / 2, until what is left is under `accuracy` times the decrease, or `enough`.

    `is_accurate`, if given, must accept x and its gradient too. Directions are then kept conjugate to all earlier ones,
    since rounding error would else make the method find the largest eigenvalues again and again.
    """
    step, gradient, most_steps = np.zeros_like(gradient), gradient.copy(), min(most_steps, 2 * gradient.size + 5)
    n_kept = min(most_steps, MOST_KEPT_STEPS, MOST_KEPT_VALUES // gradient.size) if is_accurate else 0
    directions, products = np.empty((2, n_kept, gradient.size))
    direction = precondition(gradient)
    size = first_size = inner(gradient, direction)
    decrease = last_gain = 0.0
    for count in range(1, most_steps + 1):
        if not size > 1e-32 * first_size:
            break
        product = multiply(direction)
        if not 0 < (curvature := inner(direction, product)) < np.inf:
            break
        length = inner(gradient, direction) / curvature
        _native.add_multiple(step, -length, direction)
        _native.add_multiple(gradient, -length, product)
        gain = 0.5 * curvature * length * length
        decrease += gain
        preconditioned = precondition(gradient)
        size, previous = inner(gradient, preconditioned), size
        # The gains alone can pause on a plateau, and the gradient alone misses the flat directions.
        left = max(count * 0.5 * (gain + last_gain), decrease * size / first_size)
        is_near = size < 1e-10 * first_size or left <= max(accuracy * decrease, enough)
        if is_near and (is_accurate is None or is_accurate(step, gradient)):
            break
        if count <= n_kept:
            directions[count - 1], products[count - 1] = direction.ravel(), product.ravel() / curvature
            shares = _native.inner_products(products[:count], preconditioned.ravel())
            _native.add_combination(preconditioned.ravel(), -shares, directions[:count])
        else:
            _native.add_multiple(preconditioned, size / previous, direction)
        direction, last_gain = preconditioned, gain
    return Result(step, decrease, gradient)
