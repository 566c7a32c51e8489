"""The likelihood with random intercepts integrated out: by quadrature for one factor, else by Laplace's method."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy.special import roots_hermitenorm

from fastlogit import _native
from fastlogit._cached import cached_property
from fastlogit._losses.determinant import Determinant
from fastlogit._losses.joint import Expansion, JointLoss
from fastlogit._losses.levels import Levels, within
from fastlogit._types import Floats, Indices

LEAST_DEVIATION, MOST_DEVIATION = 1e-8, 100  # the first stands for zero
RULES = (8, 12, 16, 20, 24, 32, 40, 56, 80, 112, 160, 256, 400, 640, 1024, 2048, 4096)


@functools.cache
def _rules() -> tuple[Floats, Floats, Indices]:
    nodes, logs = [], []
    for own, weights in map(roots_hermitenorm, RULES):
        order = np.abs(own).argsort()[: np.count_nonzero(weights > 1e-290)]
        nodes.append(own[order])
        logs.append(np.log(weights[order] / weights.sum()) + own[order] ** 2 / 2)
    return np.concatenate(nodes), np.concatenate(logs), np.cumsum([0, *map(len, nodes)])


class Marginal(JointLoss):
    """Its own parameters are the factors' standard deviations. It is even in each, so that zero is no boundary."""

    def __init__(self, levels: Levels) -> None:
        self.levels, self.link, self.n_own = levels, levels.link, len(levels.codes)
        self.last = np.zeros(levels.size), np.ones(levels.size)  # modes from which to find the next, and their ridge
        self.parts = levels.split(len(levels.y) // 512)
        self.rules = np.zeros(levels.size, np.int8)  # that each cluster last needed

    @cached_property
    def determinant(self) -> Determinant:
        return Determinant(self.levels.codes, self.levels.size)

    def at(self, margins: Floats, own: Floats) -> Integral:
        return Integral(self, margins, own)


class Integral(Expansion):
    """Its second derivatives are only a model: the average information of Gilmour, Thompson and Cullis (1995)."""

    def __init__(self, loss: Marginal, margins: Floats, own: Floats) -> None:
        self.loss, levels, self.deviations = loss, loss.levels, np.clip(np.abs(own), LEAST_DEVIATION, MOST_DEVIATION)
        self.ridge, (guess, ridge) = np.repeat(self.deviations**-2, np.diff(levels.firsts)), loss.last
        modes = levels.fit(margins, self.ridge, guess * np.minimum(ridge / self.ridge, 1))
        self.modes = np.zeros(levels.size) if modes is None else modes
        values, residuals, self.weights, thirds = levels.derivatives(margins + levels.spread(self.modes), 4)
        self.system = levels.system(self.weights, self.ridge)
        if loss.n_own == 1:
            self._by_quadrature(margins)
        else:
            self._by_laplace(values.sum(), residuals, thirds)
        self.own_gradient = self.slopes * np.sign(own)
        if modes is None or np.abs(own).max() > MOST_DEVIATION or not self.value < np.inf:
            self.value = np.inf
        else:
            loss.last = modes, self.ridge

    def _settled(self, residuals: Floats, effects: Floats) -> Floats:
        """Take as `residuals` what is left of them once the effects have answered. Returns how far those move."""
        moves, fitted = self.system.solve(residuals, self.ridge * effects, 0)
        self.residuals = residuals - self.weights * fitted
        return moves

    def _by_quadrature(self, margins: Floats) -> None:
        levels, (deviation,) = self.loss.levels, self.deviations
        rows = levels.link.kernel, levels.y, levels.weights, levels.starts, self.loss.parts
        precisions = 1 + deviation**2 * np.add.reduceat(self.weights, levels.starts[:-1])
        about = margins, deviation, self.modes / deviation, precisions, self.loss.rules
        residuals, values, slopes, means = _native.Quadrature(*rows, *_rules()).integrate(*about)
        self.value, self.slopes = float(values.sum()), slopes.sum(keepdims=True)
        self._settled(residuals, deviation * means)  # only by rounding error, which a huge cluster would magnify

    def _by_laplace(self, value: float, residuals: Floats, thirds: Floats) -> None:
        determinant, firsts, pulls = self.loss.determinant, self.loss.levels.firsts, self.ridge * self.modes
        logarithm, inverse = determinant.at(self.weights, self.ridge)
        self.value = float(value + (_native.inner(pulls, self.modes) + logarithm - np.log(self.ridge).sum()) / 2)
        variances, traces = np.zeros(len(thirds)), np.zeros(self.loss.n_own)  # of each row's sum of effects
        for k, other, entries in zip(*determinant.pairs, inverse[determinant.places], strict=True):
            variances += entries if k == other else 2 * entries
            traces[[k, other]] += _native.inner(self.weights, entries)
        moves = self._settled(residuals + thirds * variances / 2, self.modes)
        self.slopes = (traces + np.add.reduceat(pulls * (2 * moves - self.modes), firsts[:-1])) / self.deviations

    def curve(self, changes: Floats) -> Floats:
        return self.weights * within(self.system, self.weights, changes, 1e-9)[0]

    def own_curvature(self) -> tuple[Any, Floats]:
        changes = self.modes[self.loss.levels.codes] / self.deviations[:, None]
        among = 2 * np.einsum("ki,mi->km", changes, self.curve(changes))
        return 0 * changes, among + np.diag(np.abs(self.slopes) / self.deviations)
