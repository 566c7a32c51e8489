"""The interface of a loss that is no sum over rows: it takes all their margins at once, and parameters of its own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fastlogit._losses.links import Link
from fastlogit._types import Floats, Indices


class Expansion:
    """A joint loss near a point. All is weighted, and changes of the margins have a row for each direction."""

    value: float
    residuals: Floats  # its derivatives by the margins
    own_gradient = np.empty(0)
    diagonal: Floats | None = None  # its second derivatives by the margins, if no two of those interact

    def curve(self, changes: Floats) -> Floats:
        """Multiply by the second derivative by the margins."""
        assert self.diagonal is not None
        return self.diagonal * changes

    def own_curvature(self) -> tuple[Any, Floats]:
        """The second derivatives by its own parameters and the margins, which may be sparse, and among the former."""
        return np.empty((0, len(self.residuals))), np.empty((0, 0))

    def largest_drop(self, changes: Floats, own: Floats) -> float:
        """At least the largest share that any probability loses, to first order. Only a proof needs it."""
        raise NotImplementedError

    def scores(self, X: Any) -> tuple[Any, Indices]:
        """The gradient of each independent observation's loss, and one row of each. Only a sandwich needs them."""
        raise NotImplementedError


class JointLoss(ABC):
    link: Link
    n_margins, n_own, is_coupled = 1, 0, False

    @abstractmethod
    def at(self, margins: Floats, own: Floats) -> Expansion: ...

    def identified(self, step: Floats) -> Floats:
        return step

    def start(self, offset: Floats | None) -> Floats:
        """Own parameters at which it is finite."""
        return np.ones(self.n_own)

    def even_curvature(self, weights: Floats) -> tuple[Any, Floats]:
        """As `own_curvature`, if each row's curvature were its weight."""
        return np.zeros((self.n_own, len(weights))), weights.sum() * np.eye(self.n_own)

    def leads(self, changes: Floats, sizes: Floats, own: Floats) -> tuple[Floats, Floats, Floats]:
        """The least and the most that each outcome gains on a rival, and the size of the terms behind that."""
        raise NotImplementedError
