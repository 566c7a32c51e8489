"""A fitted model in the coordinates of its fit: centred, and without aliased columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, logsumexp

from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.prediction import Output
from fastlogit._designs.storage import ShiftedStorage, Storage
from fastlogit._inference import rows
from fastlogit._inference.effects import Sensitivity
from fastlogit._inference.layout import Layout
from fastlogit._inference.observations import read_labels
from fastlogit._inference.terms import Terms
from fastlogit._inputs.suspicions import reordered, warn_of
from fastlogit._inputs.vectors import as_offset
from fastlogit._types import Floats, Indices

INTERCEPT = "Intercept"


def for_each(classes: np.ndarray, names: list[str]) -> list[str]:
    return [f"{label}: {name}" for label in classes for name in names]


@dataclass(frozen=True)
class Model:
    terms: Terms
    kept: Indices  # those of the terms' columns that are not aliased
    shift: Floats | None
    layout: Layout
    parameters: Floats
    root: Floats  # the parameters' covariance is root @ root.T
    has_offset: bool
    needs_strata: ClassVar[bool] = False

    def names(self, classes: np.ndarray) -> list[str]:
        names = [INTERCEPT] * self.layout.fit_intercept + self.terms.names
        return names if len(classes) == 2 else for_each(classes[1:], names)

    def heading(self, classes: np.ndarray) -> str:
        return f"Log odds of {classes[1] if len(classes) == 2 else 'each class'} against {classes[0]}"

    @property
    def _width(self) -> int:
        """The coefficients of one logit that users see."""
        return self.layout.fit_intercept + len(self.terms.names) + self.layout.n_thresholds

    @property
    def reported(self) -> Indices:
        """Each parameter's place among the coefficients that users see, which include the aliased ones."""
        first = int(self.layout.fit_intercept)
        thresholds = np.arange(self._width - self.layout.n_thresholds, self._width)
        own = np.concatenate([np.arange(first), first + self.kept, thresholds])
        return (self._width * np.arange(self.layout.n_logits)[:, None] + own).ravel()

    def padded(self, values: Floats) -> Floats:
        """Values for the parameters, with NaN added for the aliased coefficients."""
        out = np.full((self.layout.n_logits * self._width, *values.shape[1:]), np.nan)
        out[self.reported] = values
        return out

    def members(self) -> dict[str, Indices]:
        """Each term's parameters."""
        members: dict[str, list[int]] = {term: [] for term in self.terms.owners}
        for parameter, column in zip(self.layout.slopes, np.tile(self.kept, self.layout.n_logits), strict=True):
            members[self.terms.owners[column]].append(parameter)
        return {term: np.array(own, np.intp) for term, own in members.items()}

    def wald_statistic(self, tested: Indices) -> float:
        """For the hypothesis that some slopes are all zero; NaN if their covariance is singular."""
        if not 0 < len(tested) <= self.root.shape[1]:
            return np.nan
        errors = np.linalg.norm(self.root[tested], axis=1)
        triangle: Any = np.linalg.qr(self.root[tested].T / errors, mode="r")
        if not np.abs(triangle.diagonal()).min() > 1e-10:
            return np.nan
        return float(np.sum(np.linalg.solve(triangle.T, self.parameters[tested] / errors) ** 2))

    def predict(self, X: Any, offset: Any, strata: Any, quantile: float, context: Mapping[str, Any]) -> list[Floats]:
        """Rows x classes: the probabilities, and the limits of intervals that are symmetric in their log odds."""
        if self.has_offset and offset is None:
            raise ValueError("The model was fitted with an offset, so predict needs one too.")
        if self.needs_strata and strata is None:
            raise ValueError("A conditional model has probabilities only within strata, so predict needs strata too.")
        if strata is not None and not self.needs_strata:
            raise ValueError("The model was fitted without strata, so predict takes none.")
        warn_of(reordered({"X": X, "offset": offset, "strata": strata}))
        storage = self._shifted(self.terms.read(X, context).subset(self.terms.columns[self.kept]))
        offsets = as_offset(offset, storage.shape[0], self.layout.n_margins)
        numbers = None if strata is None else read_labels("strata", strata, storage.shape[0])
        log_odds, errors = self._log_odds(storage, offsets, numbers)
        return [expit(log_odds + multiple * errors) for multiple in (0, -quantile, quantile)]

    def fitted_columns(self, storage: Storage) -> Storage:
        """Of a matrix with the terms' columns."""
        return self._shifted(storage.subset(self.kept))

    def _shifted(self, storage: Storage) -> Storage:
        return storage if self.shift is None else ShiftedStorage(storage, self.shift)

    def log_probabilities(self, storage: Storage, offset: Floats | None) -> Floats:
        return rows.predict(storage, self.layout.to_coef(self.parameters), Output.LOG_PROBABILITIES, offset)

    def probability_sums(self, part: LocalDesign, weights: Floats) -> Floats:
        """For each class, the weighted sum of its probabilities, and after it the derivatives by the parameters."""
        chances = np.exp(self.log_probabilities(part.storage, part.offset)).T
        identity = np.eye(len(chances))[:, 1:, None]
        slopes = [
            rows.column_sums(part, weights * p * (own - chances[1:])) for p, own in zip(chances, identity, strict=True)
        ]
        return np.column_stack([chances @ weights, list(map(self.layout.stack, slopes))])

    def sensitivity(self, design: Design) -> Sensitivity | None:
        return Sensitivity.of(design, self.layout.to_coef(self.parameters))

    def _log_odds(self, storage: Storage, offset: Floats | None, strata: Indices | None) -> tuple[Floats, Floats]:
        """Rows x classes: each class's against the rest, and their standard errors."""
        logs = self.log_probabilities(storage, offset)
        log_odds, errors = np.empty_like(logs), np.empty_like(logs)
        for block, covariance in rows.logit_covariances(storage, self.layout, self.root):
            for k in range(logs.shape[1]):
                others = logs[block].copy()
                others[:, k] = -np.inf
                rest = logsumexp(others, axis=1)
                slopes = -np.exp(others - rest[:, None])
                slopes[:, k] = 1
                variance = np.einsum("ik,ikl,il->i", slopes[:, 1:], covariance, slopes[:, 1:])
                log_odds[block, k], errors[block, k] = logs[block, k] - rest, np.sqrt(np.maximum(variance, 0))
        return log_odds, errors
