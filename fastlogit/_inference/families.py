"""The kinds of model. Each turns the rows, with the columns of any terms, into a likelihood of full rank."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._designs.joint import JointDesign
from fastlogit._designs.local import LocalDesign
from fastlogit._inference import aliasing, likelihood
from fastlogit._inference.conditional_model import ConditionalModel
from fastlogit._inference.layout import Layout
from fastlogit._inference.model import Model
from fastlogit._inference.ordinal_model import OrdinalModel
from fastlogit._inference.strata import Strata
from fastlogit._losses.ordinal import Ordinal
from fastlogit._solvers import solve
from fastlogit._types import Floats, Indices


class Problem(NamedTuple):
    """The likelihood of X[:, kept] - shift."""

    design: Design
    layout: Layout
    columns: aliasing.Columns

    @property
    def kept(self) -> Indices:
        return self.columns.kept

    @property
    def shift(self) -> Floats | None:
        return shift if (shift := self.columns.shift[self.kept]).any() else None


class Family(ABC):
    model: ClassVar[type[Model]]

    @abstractmethod
    def problem(self, design: Design) -> Problem: ...

    def null_loss(self, design: Design) -> float:
        return likelihood.least_loss(*self.problem(design.columns(np.arange(0)))[:2])


@dataclass(frozen=True)
class Nominal(Family):
    """Binomial or multinomial."""

    fit_intercept: bool
    model = Model

    def problem(self, design: Design) -> Problem:
        columns = aliasing.identified(design, self.fit_intercept)
        return Problem(columns.full_rank, Layout(len(columns.kept), design.n_margins, self.fit_intercept), columns)

    def null_loss(self, design: Design) -> float:
        return solve.null_loss(design, self.fit_intercept)


class Ordered(Family):
    model = OrdinalModel

    def null_loss(self, design: Design) -> float:
        return super().null_loss(design) if design.has_offset else design.loss.null_value(design.class_totals)

    def problem(self, design: Design) -> Problem:
        source = (columns := aliasing.identified(design, True)).full_rank
        assert isinstance(source, LocalDesign)
        loss = Ordinal(source.y, source.weights, source.class_totals)
        joint = JointDesign(source, loss, source, np.arange(source.n_rows))
        return Problem(joint, Layout(joint.n_columns, 1, False, loss.n_own), columns)


@dataclass(frozen=True)
class Matched(Family):
    strata: Strata
    model = ConditionalModel

    def problem(self, design: Design) -> Problem:
        assert isinstance(design, LocalDesign)
        differences, loss, origins = self.strata.differences(design)
        kept = (columns := aliasing.identified(differences, False)).kept
        stratified = JointDesign(differences.with_columns(kept), loss, design, origins)
        return Problem(stratified, Layout(len(kept), 1, False), columns)
