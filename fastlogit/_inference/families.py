"""The kinds of model. Each turns the rows, with the columns of any terms, into a likelihood of full rank."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastlogit._designs.design import Design
from fastlogit._designs.joint import JointDesign
from fastlogit._designs.local import LocalDesign
from fastlogit._errors import warn
from fastlogit._inference import aliasing, likelihood
from fastlogit._inference.conditional_model import ConditionalModel
from fastlogit._inference.effects import Sensitivity
from fastlogit._inference.groupings import Grouping
from fastlogit._inference.layout import Layout
from fastlogit._inference.likelihood import Estimate
from fastlogit._inference.model import Model
from fastlogit._inference.ordinal_model import OrdinalModel
from fastlogit._inference.profile import Likelihood
from fastlogit._inference.sandwich import Covariance
from fastlogit._inference.strata import Strata
from fastlogit._losses.ordinal import Ordinal
from fastlogit._problem import Status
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

    def likelihood(self) -> Likelihood:
        return Likelihood(self.design, self.layout)

    def maximise(self) -> Estimate:
        return likelihood.maximise(self.design, self.layout)

    def least_loss(self) -> float:
        estimate = self.maximise()
        self.warn_unless(estimate.status is Status.CONVERGED or estimate.ray is not None)
        return estimate.loss

    @staticmethod
    def warn_unless(is_reached: bool) -> None:
        if not is_reached:
            warn("The fit of a smaller model failed to converge, so its test is inexact.", ConvergenceWarning)


class Family(ABC):
    model: ClassVar[type[Model]]
    groupings: Sequence[Grouping] = ()  # whose levels have effects
    n_absorbed = 0  # the effects that count as coefficients

    @abstractmethod
    def problem(self, design: Design) -> Problem: ...

    def method(self, design: Design, covariance: Covariance) -> str:
        return "Likelihood with sampling weights" if covariance.is_sampled else "Maximum likelihood"

    def null_loss(self, design: Design) -> float:
        return self.problem(design.columns(np.arange(0))).least_loss()

    def adapted(self, covariance: Covariance, design: Design) -> Covariance:
        return replace(covariance, n_absorbed=self.n_absorbed)

    def completed(self, model: Model, problem: Problem) -> Model:
        """With whatever more it takes from the fit's rows."""
        return model

    def sensitivity(self, model: Model, design: Design, covariance: Covariance) -> Sensitivity | None:
        return Sensitivity.of(design, model.layout.to_coef(model.parameters), model.link)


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

    def sensitivity(self, model: Model, design: Design, covariance: Covariance) -> Sensitivity:
        assert isinstance(design, JointDesign)
        return Sensitivity.of_ordinal(design, model.layout.to_coef(model.parameters), model.link)


@dataclass(frozen=True)
class Matched(Family):
    strata: Strata
    model = ConditionalModel

    def method(self, design: Any, covariance: Covariance) -> str:
        if covariance.is_sampled:
            return "Conditional likelihood with sampling weights"
        weights, is_mixed = self.strata.weights(design), self.strata.are_mixed(design)
        return (
            f"Conditional likelihood of {weights.sum():,.10g} strata, {weights[is_mixed].sum():,.10g} with both classes"
        )

    def problem(self, design: Design) -> Problem:
        assert isinstance(design, LocalDesign)
        differences, loss, origins = self.strata.differences(design)
        kept = (columns := aliasing.identified(differences, False)).kept
        stratified = JointDesign(differences.with_columns(kept), loss, design, origins)
        return Problem(stratified, Layout(len(kept), 1, False), columns)

    def sensitivity(self, model: Model, design: Design, covariance: Covariance) -> None:
        return None

    def adapted(self, covariance: Covariance, design: Design) -> Covariance:
        """The strata are the observations."""
        assert isinstance(design, LocalDesign)
        for clusters in covariance.ways:
            self.strata.check_nested(clusters, design)
        weights = self.strata.weights(design)
        count = np.sign(weights) if covariance.is_sampled else weights
        return replace(covariance, n_units=float(count.sum()), strata=self.strata.numbers)
