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

WITHIN_TOL, ROUGH_TOL = 1e-7, 1e-3  # of a column's length. The information is off by its square
ROUGH_SHARE = 0.02  # of what a step of the slopes promises: the effects' last step may promise as much


class Tangent(NamedTuple):
    """What the effects leave of the columns at a point. With those, a plain design has the same derivatives there."""

    design: LocalDesign
    point: Point
    shifts: Floats  # columns x levels: the effects that were taken from the source's columns


class Profiled(Expansion):
    """Its second derivatives hold for changes of the margins that the effects leave."""

    def __init__(self, levels: Levels, margins: Floats, guess: Floats, last_gain: float) -> None:
        effects = levels.fit(margins, np.zeros(levels.size), guess, last_gain)
        self.y, self.effects = levels.y, guess if effects is None else effects
        self.margins = margins + levels.spread(self.effects)
        values, self.residuals, self.weights = levels.derivatives(self.margins, 3)
        self.value, self.diagonal = np.inf if effects is None else float(values.sum()), self.weights

    def largest_drop(self, changes: Floats, own: Floats) -> float:
        rates = np.where((self.y == 0) | (self.y == 1), self.weights / np.abs(self.residuals), 1)
        return float((np.abs(changes) * np.fmax(rates, 1)).max(where=self.weights > 1e-200, initial=0))


class Absorbed(JointLoss):
    def __init__(self, levels: Levels, guess: Floats) -> None:
        self.levels, self.link, self.guess = levels, levels.link, guess

    def at(self, margins: Floats, own: Floats) -> Profiled:
        return Profiled(self.levels, margins, self.guess, 0)

    def leads(self, changes: Floats, sizes: Floats, own: Floats) -> tuple[Floats, Floats, Floats]:
        y = self.levels.y
        leads = np.where(y == 1, changes, np.where(y == 0, -changes, -np.abs(changes)))
        return leads, leads, sizes + 1e-7 * leads.max()


class AbsorbedDesign(JointDesign):
    """The source is dense. Each point's work starts from the last tangent's."""

    loss: Absorbed
    last: Tangent | None = None

    def effects_near(self, coef: Floats) -> Floats:
        """To first order."""
        if not (last := self.last):
            return self.loss.guess
        return last.point.curvature.effects - np.einsum("j,jl->l", (coef - last.point.coef)[:-1, 0], last.shifts)

    def expansion(self, coef: Floats) -> Profiled:
        gain = self.class_totals.min()
        if last := self.last:
            gain = min(gain, abs(np.vdot(coef - last.point.coef, last.point.gradient)))
        return Profiled(
            self.loss.levels, self.margins(coef), self.effects_near(coef), ROUGH_SHARE * gain * self.is_rough
        )

    def tangent(self, point: Point) -> Tangent:
        if (last := self.last) is None or last.point is not point:
            weights, columns = point.curvature.weights, last.design.storage.to_array() if last else self.array
            tol = ROUGH_TOL if self.is_rough else WITHIN_TOL
            left, shifts = within(self.loss.levels.system(weights), weights, columns.T, tol)
            last = self.last = Tangent(self.source.with_array(left.T), point, shifts + last.shifts if last else shifts)
        return last

    def columns_at(self, point: Point | None) -> LocalDesign:
        return self.tangent(point).design if point else self.last.design if self.last else self.source

    def scores(self, coef: Floats) -> tuple[Any, Indices]:
        point = self.evaluate(coef)
        return point.curvature.residuals[:, None] * self.columns_at(point).storage.to_array(), self.origins
