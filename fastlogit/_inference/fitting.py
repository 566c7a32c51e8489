"""One fit of a design, with what its estimates are worth."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastlogit._cached import cached_property
from fastlogit._inference import aliasing, firth, likelihood
from fastlogit._inference.delta import Uncertainty
from fastlogit._inference.families import Family, Problem
from fastlogit._inference.likelihood import Estimate
from fastlogit._inference.model import Model
from fastlogit._inference.sandwich import Covariance
from fastlogit._inference.terms import Terms
from fastlogit._problem import Status
from fastlogit._types import Floats, Indices, Mask


@dataclass(frozen=True)
class Fit:
    problem: Problem
    estimate: Estimate
    uncertainty: Uncertainty

    @classmethod
    def of(cls, problem: Problem, covariance: Covariance, is_penalised: bool) -> Fit:
        design, layout, _ = problem
        covariance.factor(layout.size)  # which may refuse
        estimate = firth.maximise(design, layout) if is_penalised else problem.maximise()
        return cls(problem, estimate, covariance.uncertainty(design, layout, estimate))

    @property
    def converged(self) -> bool:
        return self.estimate.status is Status.CONVERGED

    @property
    def is_completely_separated(self) -> bool:
        return self.estimate.status is Status.SEPARATED

    def model(self, family: Family, terms: Terms) -> Model:
        (design, layout, columns), shift = self.problem, self.problem.shift
        unknown, parameters = aliasing.unknown_directions(columns), self.estimate.parameters
        facts = columns.kept, shift, layout, parameters, self.uncertainty, design.has_offset, design.loss.link, unknown
        return family.completed(family.model(terms, *facts), self.problem)

    @cached_property
    def _are_lost(self) -> Mask:
        if self.estimate.ray is None:
            return np.zeros(self.problem.layout.size, bool)
        return self.uncertainty.through(lambda root: self.problem.layout.unshifted(root, self.problem.shift)).are_lost()

    @cached_property
    def separating(self) -> Indices:
        """The fitted columns that separate, the strongest first."""
        design, layout, _ = self.problem
        if self.estimate.ray is None:
            return np.arange(0)
        found = likelihood.separating_columns(design, layout, self.estimate)
        if self.uncertainty.lost_ratio == 0:
            return found
        # One ray may leave out a rare level that separates too.
        lost = np.flatnonzero(self._are_lost[layout.slopes].reshape(layout.n_logits, -1).any(axis=0))
        return np.append(found[np.isin(found, lost)], np.setdiff1d(lost, found))

    def coefficients(self) -> Floats:
        """The parameters for X as it was given. Under separation, some are infinite and some undetermined."""
        design, layout, _ = self.problem
        coef = layout.unshifted(self.estimate.parameters, self.problem.shift)
        if not self._are_lost.any():
            return coef[: layout.n_shown]
        moments, carries = design.moments, np.arange(layout.n_columns + 1) >= layout.n_columns - layout.n_own
        carries[self.separating] = True
        sizes = np.append(moments.squares / np.abs(moments.sums), 1) * carries  # of an indicator, 1
        # A lost coefficient that moves its rows less is not infinite, but could be anything.
        is_infinite = np.abs(coef) * np.tile(sizes[layout.rows], layout.n_logits) > design.loss.link.far
        return np.where(self._are_lost, np.where(is_infinite, np.copysign(np.inf, coef), np.nan), coef)[
            : layout.n_shown
        ]
