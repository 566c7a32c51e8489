"""Several labels on a device, whose passes give each label's own sums, as in `_designs/labels.py`."""

from __future__ import annotations

import numpy as np

from fastlogit._designs.design import Plan, Point
from fastlogit._device.arrays import Array
from fastlogit._device.design import Block, DeviceDesign
from fastlogit._device.losses import BinomialRows
from fastlogit._losses import Multilabel, loss_for
from fastlogit._types import Floats, Indices


class DeviceLabels(DeviceDesign):
    loss: Multilabel

    @classmethod
    def of(cls, design: DeviceDesign, labels: Indices) -> DeviceLabels:
        assert isinstance(design.loss, Multilabel)
        offset, chosen = (
            None if design.offset is None else design.offset[labels],
            design.device.put(labels, design.device.index),
        )
        part = cls(
            design.storage,
            design.y.take(labels, axis=1),
            Multilabel(design.loss.factors[labels]),
            design.weights,
            offset,
        )
        for name in "y", "weights", "offset":
            if (values := design._on_device(name)) is not None:
                part._sent[name] = values if name == "weights" else design.device.xp.take(values, chosen, axis=1)
        return part

    def weighted_gram(self, weights: Floats, n_sampled: float, single: bool) -> Floats:
        """At margins of zero, a row's second derivative is a quarter of its weight."""
        binary, zeros = (
            DeviceDesign(self.storage, np.zeros(self.n_rows), loss_for(2), 4 * weights),
            np.zeros((self.n_columns + 1, 1)),
        )
        return binary.hessian(Point(zeros, 0.0, zeros), Plan.whole(binary)._replace(n_sampled=n_sampled))

    def label_sums(self, coef: Floats, single: bool) -> list[Floats]:
        design = self.in_single_precision() if single and self.device.has_true_single else self
        xp, margins, factors = self.device.xp, design.linear(coef), self.device.put(self.loss.factors.T, design.dtype)

        def work(block: Block) -> list[Array]:
            rows = BinomialRows(xp, margins(block.X, block.offset), block.y)
            weights = block.weights * xp.where(block.y > 0, factors[1, :], factors[0, :])
            sums = (
                xp.sum(weights * each, axis=0, dtype=self.device.widest) for each in (rows.losses(), rows.variances())
            )
            return [design._transposed_product(block.X, weights * rows.residuals()), *sums]

        return design._fetch(work)
