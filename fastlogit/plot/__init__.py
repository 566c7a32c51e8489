"""Plots of a model and of its fit. Each draws on ``ax``, or on a new figure, and returns the axes.

They need matplotlib, which comes with the ``plot`` extra.
"""

from fastlogit.plot._bins import bins
from fastlogit.plot._calibration import calibration
from fastlogit.plot._caterpillar import random_effects
from fastlogit.plot._convergence import convergence
from fastlogit.plot._effect import effect
from fastlogit.plot._features import decision_boundary, probability_curve
from fastlogit.plot._forest import coefficients
from fastlogit.plot._path import path

__all__ = [
    "bins",
    "calibration",
    "coefficients",
    "convergence",
    "decision_boundary",
    "effect",
    "path",
    "probability_curve",
    "random_effects",
]
