"""The design of several labels in memory, whose passes give each label's own sums."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastlogit import _native
from fastlogit._designs.local import LocalDesign
from fastlogit._losses import Multilabel
from fastlogit._types import Floats, Indices

LEAST_TILED = 6  # labels


class LabelSums(NamedTuple):
    gradient: Floats
    losses: Floats
    curvatures: Floats  # the second derivatives by the intercepts


class LabelDesign(LocalDesign):
    loss: Multilabel

    @classmethod
    def of(cls, design: LocalDesign, labels: Indices) -> LabelDesign:
        """Some of a design's labels."""
        assert isinstance(design.loss, Multilabel)
        y = design.y if len(labels) == design.n_margins else design.y.take(labels, axis=1)
        offset = None if design.offset is None else design.offset[labels]
        part = cls(design.storage, y, Multilabel(design.loss.factors[labels]), design.weights, offset)
        if "moments" in vars(design):
            part.moments = design.moments
        return part

    def label_sums(self, coef: Floats, single: bool) -> LabelSums:
        """With `single`, a dense X is multiplied in float32."""
        matrix = self.matrix
        if self.n_margins >= LEAST_TILED and not self.is_sparse:
            matrix = _native.Tiled(matrix, self.n_margins, single)
        sums = _native.label_sums(
            matrix, self.loss.kernel, self.y, self.weights, coef.ravel(matrix.order), self.flat_offset
        )
        gradient = np.ascontiguousarray(sums[: coef.size].reshape(coef.shape, order=matrix.order))
        return LabelSums(gradient, *sums[coef.size :].reshape(2, -1))
