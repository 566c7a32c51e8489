"""Fixed effects as a design: the slopes' loss is the least that any effects allow."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastlogit._designs.design import Point
from fastlogit._designs.joint import JointDesign
from fastlogit._designs.local import LocalDesign
from fastlogit._losses.joint import Expansion, JointLoss
from fastlogit._losses.levels import Levels, within
from fastlogit._types import Floats, Indices

WITHIN_TOL = 1e-7  # of a column's length. The information is off by its square
CLEAR_GAIN = 0.05  # a direction whose worst harm is a larger share of its best gain is no ray


class Tangent(NamedTuple):
    """What the effects leave of the columns at a point. With those, a plain design has the same derivatives there."""

    design: LocalDesign
    point: Point
    shifts: Floats  # columns x levels: the effects that were taken from the source's columns


class Profiled(Expansion):
    """Its second derivatives hold for changes of the margins that the effects leave."""

    def __init__(self, levels: Levels, margins: Floats, guess: Floats) -> None:
        effects = levels.fit(margins, np.zeros(levels.size), guess)
        self.y, self.effects = levels.y, guess if effects is None else effects
        self.margins = margins + levels.spread(self.effects)
        values, self.residuals, self.weights = levels.derivatives(self.margins, 3)
        self.value, self.diagonal = np.inf if effects is None else float(values.sum()), self.weights

    def largest_drop(self, changes: Floats, own: Floats) -> float:
        rates = self.weights / np.abs(self.residuals)
        rates[(self.y > 0) & (self.y < 1)] = 1
        return float((np.abs(changes) * np.fmax(rates, 1, out=rates) * (self.weights > 1e-200)).max())


class Absorbed(JointLoss):
    def __init__(self, levels: Levels, guess: Floats) -> None:
        self.levels, self.link, self.guess = levels, levels.link, guess

    def at(self, margins: Floats, own: Floats) -> Profiled:
        return Profiled(self.levels, margins, self.guess)

    def leads(self, changes: Floats, sizes: Floats, own: Floats) -> tuple[Floats, Floats, Floats]:
        y = self.levels.y
        leads = np.where(y == 1, changes, np.where(y == 0, -changes, -np.abs(changes)))
        return leads, leads, sizes + 1e-7 * leads.max()


class AbsorbedDesign(JointDesign):
    """The source is dense. Each point's work starts from the last tangent's."""

    loss: Absorbed
    is_noisy = True
    last: Tangent | None = None
    proposed: Floats | None = None  # effects
    inverse: Floats | None = None  # of the columns' Gram matrix

    def effects_near(self, coef: Floats) -> Floats:
        """To first order."""
        if not (last := self.last):
            return self.loss.guess if self.proposed is None else self.proposed
        return last.point.curvature.effects - np.einsum("j,jl->l", (coef - last.point.coef)[:-1, 0], last.shifts)

    def expansion(self, coef: Floats) -> Profiled:
        return Profiled(self.loss.levels, self.margins(coef), self.effects_near(coef))

    def proposal(self) -> Floats | None:
        """One fit of the slopes and effects together spares a fit of the effects for each step of the slopes."""
        if self.inverse is None:
            return None
        levels = self.loss.levels
        if (found := levels.fit_with(self.array.T, self.inverse, self.source.flat_offset, self.loss.guess)) is None:
            return None
        self.proposed, self.last = found[: levels.size], None
        return np.append(found[levels.size :], 0)[:, None]

    def start(self) -> Floats:
        self.proposed = self.last = None
        return super().start()

    def tangent(self, point: Point) -> Tangent:
        if (last := self.last) is None or last.point is not point:
            weights, columns = point.curvature.weights, self.last_columns.storage.to_array()
            left, shifts = within(self.loss.levels.system(weights), weights, columns.T, WITHIN_TOL)
            last = self.last = Tangent(self.source.with_array(left.T), point, shifts + last.shifts if last else shifts)
        return last

    @property
    def last_columns(self) -> LocalDesign:
        """Through these, the effects' own error hardly reaches the gradient, which on a tail it would swamp."""
        return self.last.design if self.last else self.source

    def columns_at(self, point: Point) -> LocalDesign:
        return self.tangent(point).design

    def ray_changes(self, direction: Floats) -> Floats:
        """With a move of the effects that leaves alone, as far as it can, the rows that do not clearly gain."""
        if self._last and np.array_equal(direction, self._last.coef):
            changes = self._last.curvature.margins - (0 if self.source.offset is None else self.source.offset[0])
        else:
            changes = self._changes(self.last_columns, direction)
        leads = self.loss.leads(changes, changes, direction)[0]
        if leads.min() < 0 and leads.min() > -CLEAR_GAIN * leads.max():
            held = 1.0 * (leads < -10 * leads.min())
            changes = changes - self.loss.levels.system(held).solve(held * changes, None, 0)[1]
        return changes

    def scores(self, coef: Floats) -> tuple[Any, Indices]:
        point = self.evaluate(coef)
        return point.curvature.residuals[:, None] * self.columns_at(point).storage.to_array(), self.origins
