"""A fitted model of proportional odds."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from fastlogit import _native
from fastlogit._designs.design import Design
from fastlogit._designs.joint import JointDesign
from fastlogit._inference import rows
from fastlogit._inference.effects import Sensitivity
from fastlogit._inference.model import Model
from fastlogit._losses.links import Binary, Cumulative, Response
from fastlogit._types import Floats


class OrdinalModel(Model):
    def names(self, classes: np.ndarray) -> list[str]:
        return self.terms.names + [f"{low}|{high}" for low, high in pairwise(classes)]

    def heading(self, classes: np.ndarray) -> str:
        return f"Proportional odds of a higher class in {' < '.join(map(str, classes))}"

    @property
    def response(self) -> Response:
        return (Binary if self.layout.n_thresholds == 1 else Cumulative)(self.link)

    def by_predictor(self, values: Floats) -> Floats:
        slopes, thresholds = np.split(values, [len(self.kept)])
        return np.concatenate([np.repeat(slopes[:, None], len(thresholds), axis=1), -thresholds[None]])

    def sensitivity(self, design: Design) -> Sensitivity:
        assert isinstance(design, JointDesign)
        thresholds, weights = self.parameters[len(self.kept) :], rows.weights_of(design.source)
        margins = design.margins(self.layout.to_coef(self.parameters))
        slopes, sums = np.empty(len(thresholds)), np.empty((len(thresholds), len(self.kept) + 1))
        for k, threshold in enumerate(thresholds):
            tails = self.link.tails(predictors := margins - threshold)
            slopes[k] = _native.inner(weights, self.link.slope(predictors, *tails))
            sums[k] = rows.column_sums(design.source, weights * self.link.bend(predictors, *tails)[None])[:, 0]
        # A class lies between the probabilities above two thresholds.
        first, second = (
            -np.diff(each, axis=0, prepend=0, append=0)
            for each in (slopes, np.hstack([sums[:, :-1], -np.diag(sums[:, -1])]))
        )
        return Sensitivity(first[:, None], second[:, None, None], float(weights.sum()))
