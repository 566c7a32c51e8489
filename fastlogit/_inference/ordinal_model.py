"""A fitted model of proportional odds."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.ordinal import OrdinalDesign
from fastlogit._designs.storage import Storage
from fastlogit._inference import rows
from fastlogit._inference.effects import Sensitivity
from fastlogit._inference.model import Model
from fastlogit._losses import ordinal
from fastlogit._types import Floats, Indices


class OrdinalModel(Model):
    def names(self, classes: np.ndarray) -> list[str]:
        return self.terms.names + [f"{low}|{high}" for low, high in pairwise(classes)]

    def heading(self, classes: np.ndarray) -> str:
        return f"Proportional odds of a higher class in {' < '.join(map(str, classes))}"

    @property
    def _thresholds(self) -> Floats:
        return self.parameters[len(self.kept) :]

    def _margins(self, storage: Storage, offset: Floats | None) -> Floats:
        margins = rows.margins(storage, np.append(self.parameters[: len(self.kept)], 0)[:, None])[0]
        return margins if offset is None else margins + offset[0]

    def log_probabilities(self, storage: Storage, offset: Floats | None) -> Floats:
        return ordinal.log_probabilities(self._margins(storage, offset), self._thresholds)

    def _log_odds(self, storage: Storage, offset: Floats | None, strata: Indices | None) -> tuple[Floats, Floats]:
        margins, n_slopes = self._margins(storage, offset), len(self.kept)
        by_lower, by_upper = ordinal.log_probability_slopes(margins, self._thresholds)
        others = np.maximum(np.add(*ordinal.cumulative_probabilities(margins, self._thresholds)), np.finfo(float).tiny)
        cuts, errors = np.pad(self.root[n_slopes:], [(1, 1), (0, 0)]), np.empty(others.shape)
        for block, array in rows.blocks(storage, max(self.root.shape)):
            spread = array @ self.root[:n_slopes]
            for k in range(others.shape[1]):
                lower, upper = ((slopes[block, k] / others[block, k])[:, None] for slopes in (by_lower, by_upper))
                errors[block, k] = np.linalg.norm(lower * (cuts[k] - spread) + upper * (cuts[k + 1] - spread), axis=1)
        return ordinal.log_probabilities(margins, self._thresholds) - np.log(others), errors

    def _class_sums(self, part: LocalDesign, densities: Floats) -> Floats:
        """Classes x parameters: the derivatives of Σ F(upper - margin) - F(lower - margin), given F' at each cut."""
        sums = rows.column_sums(part, densities.T).T
        return np.diff(np.hstack([-sums[:, :-1], np.diag(sums[:, -1])]), axis=0, prepend=0, append=0)

    def _densities(self, part: LocalDesign) -> tuple[Floats, Floats]:
        """Rows x thresholds: the logistic density, and its derivative."""
        lower, higher = ordinal.cumulative_probabilities(self._margins(part.storage, part.offset), self._thresholds)
        densities = lower[:, 1:] * higher[:, :-1]
        return densities, densities * (higher[:, :-1] - lower[:, 1:])

    def probability_sums(self, part: LocalDesign, weights: Floats) -> Floats:
        sums = weights @ np.exp(self.log_probabilities(part.storage, part.offset))
        return np.column_stack([sums, self._class_sums(part, weights[:, None] * self._densities(part)[0])])

    def sensitivity(self, design: Design) -> Sensitivity:
        assert isinstance(design, OrdinalDesign)
        design = design.source
        weights = rows.weights_of(design)
        densities, slopes = (weights[:, None] * values for values in self._densities(design))
        first = -np.diff(densities.sum(axis=0), prepend=0, append=0)
        return Sensitivity(first[:, None], -self._class_sums(design, slopes)[:, None, None], float(weights.sum()))
