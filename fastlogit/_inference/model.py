"""A fitted model in the coordinates of its fit: centred, and without aliased columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logsumexp

from fastlogit._designs.prediction import Output
from fastlogit._designs.storage import ShiftedStorage, Storage
from fastlogit._inference import rows
from fastlogit._inference.layout import Layout
from fastlogit._inference.terms import Terms
from fastlogit._inputs.suspicions import reordered, warn_of
from fastlogit._inputs.vectors import as_offset
from fastlogit._types import Floats, Indices


@dataclass(frozen=True)
class Model:
    terms: Terms
    kept: Indices  # those of the terms' columns that are not aliased
    shift: Floats | None
    layout: Layout
    parameters: Floats
    root: Floats  # the parameters' covariance is root @ root.T
    has_offset: bool

    @property
    def reported(self) -> Indices:
        """Each parameter's place among the coefficients that users see, which include the aliased ones."""
        first = int(self.layout.fit_intercept)
        own = np.append(np.arange(first), first + self.kept)
        return ((first + len(self.terms.names)) * np.arange(self.layout.n_logits)[:, None] + own).ravel()

    def padded(self, values: Floats) -> Floats:
        """Values for the parameters, with NaN added for the aliased coefficients."""
        size = self.layout.n_logits * (self.layout.fit_intercept + len(self.terms.names))
        out = np.full((size, *values.shape[1:]), np.nan)
        out[self.reported] = values
        return out

    def wald_statistic(self, tested: Indices) -> float:
        """For the hypothesis that some slopes are all zero; NaN if their covariance is singular."""
        if not 0 < len(tested) <= self.root.shape[1]:
            return np.nan
        errors = np.linalg.norm(self.root[tested], axis=1)
        triangle: Any = np.linalg.qr(self.root[tested].T / errors, mode="r")
        if not np.abs(triangle.diagonal()).min() > 1e-10:
            return np.nan
        return float(np.sum(np.linalg.solve(triangle.T, self.parameters[tested] / errors) ** 2))

    def predict(self, X: Any, offset: Any, quantile: float, context: Mapping[str, Any]) -> list[Floats]:
        """Rows x classes: the probabilities, and the limits of intervals that are symmetric in their log odds."""
        if self.has_offset and offset is None:
            raise ValueError("The model was fitted with an offset, so predict needs one too.")
        warn_of(reordered({"X": X, "offset": offset}))
        storage = self._read(X, context)
        offsets = as_offset(offset, storage.shape[0], self.layout.n_margins)
        logs = rows.predict(storage, self.layout.to_coef(self.parameters), Output.LOG_PROBABILITIES, offsets)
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
        return [np.exp(logs), expit(log_odds - quantile * errors), expit(log_odds + quantile * errors)]

    def _read(self, X: Any, context: Mapping[str, Any]) -> Storage:
        storage = self.terms.read(X, context).subset(self.terms.columns[self.kept])
        return storage if self.shift is None else ShiftedStorage(storage, self.shift)
