"""Confidence levels."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

from fastlogit._types import Floats


def tails(level: float) -> Floats:
    """The probabilities below the two limits."""
    if not 0.5 <= level < 1:
        raise ValueError(f"level is the confidence level, such as 0.95, and must be in [0.5, 1); got {level!r}.")
    return np.array([1 - level, 1 + level]) / 2


def normal_quantiles(level: float) -> Floats:
    return np.array([1, -1]) * ndtri(tails(level)[0])
