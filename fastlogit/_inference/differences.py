"""The derivative of a formula's code, which may be any Python, by differences with a step for each point."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastlogit._types import Floats

FIRST_STEP, LAST_STEP, SHRINKING = 1e-3, 1e-6, 16  # of the points' spread; of a point's own size
AGREEMENT = 1e-6
ROUNDING = 32 * np.finfo(float).eps


def derivative(function: Callable[[Floats, np.ndarray], Floats], points: Floats) -> Floats:
    """`function(values, rows)` has a row for each value, which stands for the point at that place.

    Steps shrink until two of them agree, which gives about ten digits. They stay within the points' range. At a kink
    the derivative is the mean of both sides, at a jump or an end it is one side's, and NaN where it is infinite.
    """
    low, high, spread, rows = points.min(), points.max(), points.std(), np.arange(len(points))
    sizes = np.maximum(np.abs(points), np.abs(points).min(where=points != 0, initial=np.inf))
    least = np.maximum(LAST_STEP * np.minimum(sizes, spread), 64 * np.spacing(np.abs(points)))
    middle = function(points, rows)
    found, step = np.full(middle.shape, np.nan), FIRST_STEP * spread
    while len(rows) and spread:
        x, steps, at = points[rows], np.maximum(step, least[rows]), middle[rows]
        slopes, noise = np.empty((2, 2, *at.shape)), np.zeros(len(rows))  # side x length
        for place, share in np.ndenumerate([[-1, -0.5], [1, 0.5]]):
            moved = np.clip(x + share * steps, low, high)
            values, is_inside = function(moved, rows), moved == x + share * steps
            slopes[place] = (values - at) / np.where(is_inside, moved - x, np.nan)[:, None]
            noise = np.fmax(noise, ROUNDING * _largest(np.where(np.isfinite(values), values, 0)) / steps)
        sides, (whole, half) = 2 * slopes[:, 1] - slopes[:, 0], slopes.mean(axis=0)
        is_smooth = (
            np.maximum(_largest(whole - half), _largest(sides[0] - sides[1])) <= AGREEMENT * _largest(half) + noise
        )
        is_smooth &= np.isfinite(slopes).all(axis=(0, 1, 3))
        is_finite = (_largest(slopes[:, 1]) <= 1.05 * _largest(slopes[:, 0]) + noise)[..., None] & np.isfinite(sides)
        by_sides = np.where(is_finite, sides, 0).sum(axis=0) / is_finite.sum(axis=0)
        found[rows] = np.where(is_smooth[:, None], (4 * half - whole) / 3, by_sides)
        rows, step = rows[~is_smooth & (step > least[rows])], step / SHRINKING
    return found


def _largest(values: Floats) -> Floats:
    return np.abs(values).max(axis=-1)
