"""Fixed effects as a design: the slopes' loss is the least that any effects allow."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastlogit._designs.design import DualChange, Plan, Point
from fastlogit._designs.joint import JointDesign
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import DenseStorage
from fastlogit._losses.joint import Expansion, JointLoss
from fastlogit._losses.levels import Levels, within
from fastlogit._types import Floats, Indices

WITHIN_TOL = 1e-7  # of a column's length. The information is off by its square


class Profiled(Expansion):
    def __init__(self, levels: Levels, margins: Floats, guess: Floats) -> None:
        effects = levels.fit(margins, np.zeros(levels.size), guess)
        self.effects = guess if effects is None else effects
        self.margins = margins + levels.spread(self.effects)
        values, self.residuals, self.weights = levels.derivatives(self.margins, 3)
        self.value, self.tangent = float(values.sum()), None


class Absorbed(JointLoss):
    def __init__(self, levels: Levels, guess: Floats) -> None:
        self.levels, self.link, self.guess = levels, levels.link, guess

    def at(self, margins: Floats, own: Floats) -> Profiled:
        return Profiled(self.levels, margins, self.guess)

    def leads(self, changes: Floats, sizes: Floats, own: Floats) -> tuple[Floats, Floats, Floats]:
        y = self.levels.y
        leads = np.where(y == 1, changes, np.where(y == 0, -changes, -np.abs(changes)))
        return leads, leads, sizes + 1e-7 * leads.max()


class Tangent(NamedTuple):
    """The plain design of what the effects leave of the columns at a point. It has the same derivatives there."""

    design: LocalDesign
    point: Point
    effects: Floats
    shifts: Floats  # columns x levels: the effects that were taken from the source's columns


class AbsorbedDesign(JointDesign):
    """The source is dense. Each point's work starts from the last tangent's."""

    loss: Absorbed
    last: Tangent | None = None

    def expansion(self, coef: Floats) -> Profiled:
        guess = self.loss.guess
        if last := self.last:
            guess = last.effects - np.einsum("j,jl->l", (coef - last.point.coef)[:-1, 0], last.shifts)
        return Profiled(self.loss.levels, self.margins(coef), guess)

    def tangent(self, point: Point) -> Tangent:
        near, last, source = point.curvature, self.last, self.source
        if near.tangent is None:
            columns = last.design.storage.to_array() if last else self.array
            left, shifts = within(self.loss.levels.system(near.weights), near.weights, columns.T, WITHIN_TOL)
            offset = near.margins - np.einsum("j,ji->i", point.coef[:-1, 0], left)
            design = LocalDesign(DenseStorage(left.T), source.y, source.loss, source.weights, offset[None])
            shifts = shifts + last.shifts if last else shifts
            near.tangent = self.last = Tangent(design, design.evaluate(point.coef), near.effects, shifts)
        return near.tangent

    def hessian_product(self, point: Point, direction: Floats) -> Floats:
        return (plain := self.tangent(point)).design.hessian_product(plain.point, direction)

    def hessian(self, point: Point, plan: Plan) -> Floats:
        return (plain := self.tangent(point)).design.hessian(plain.point, plan)

    def dual_change(self, point: Point, step: Floats) -> DualChange:
        return (plain := self.tangent(point)).design.dual_change(plain.point, step)

    def _moves(self, direction: Floats) -> Floats:
        return (self.last.design if self.last else self.source).margins(direction)[:, 0]

    def scores(self, coef: Floats) -> tuple[Any, Indices]:
        point = self.evaluate(coef)
        return point.curvature.residuals[:, None] * self.tangent(point).design.storage.to_array(), self.origins
