"""A fitted model of proportional odds."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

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
