"""From infer's arguments to a design, with what it does not hold: trials, clusters and the number of observations."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from fastlogit._designs.local import LocalDesign
from fastlogit._errors import ParameterError
from fastlogit._frames import is_frame
from fastlogit._inference.outcome import ClassOrder
from fastlogit._inference.rows import copies_of, weights_of
from fastlogit._inputs import vectors
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.data import Data, check_weighted_classes, read_data
from fastlogit._inputs.schema import Schema
from fastlogit._inputs.text_columns import check_text_columns
from fastlogit._losses import loss_for
from fastlogit._losses.binomial import Binomial
from fastlogit._losses.links import Link
from fastlogit._losses.ordinal import Ranked
from fastlogit._types import Floats, Mask

WEIGHT_TYPES = ("frequency", "sampling")


@dataclass(frozen=True)
class Observations:
    data: Data
    count: float  # the sum of the weights
    is_weighted: bool
    trials: Floats | None = None
    log_orderings: float = 0.0  # Σ w log C(trials, successes), the part of the log-likelihood that the loss lacks
    saturated_loss: float = 0.0

    def under(self, link: Link) -> Observations:
        loss = Binomial(link)
        return replace(self, data=replace(self.data, design=self.data.design.derived(partial(_under, loss), loss=loss)))

    def only(self, rows: Mask) -> Observations:
        """The other rows get no weight. They must have only successes or only failures."""
        design = self.data.design
        assert isinstance(design, LocalDesign)
        design = design.with_weights(weights_of(design) * rows)
        return replace(self, data=replace(self.data, design=design), count=float(copies_of(design, self.trials).sum()))

    def has_whole_weights(self) -> bool:
        return not self.data.design.total(partial(_tally, self.trials))[1]

    def with_mean_weight_of_one(self) -> Observations:
        design = self.data.design
        count = float(design.total(partial(_tally, self.trials))[0])
        factor = count / self.count
        facts = {"class_totals": factor * design.class_totals, "least_weight": factor * design.least_weight}
        data = replace(self.data, design=design.derived(partial(_scaled, factor), **facts))
        return Observations(data, count, True, self.trials, factor * self.log_orderings, factor * self.saturated_loss)


def check_weight_type(weight_type: Any, is_needed: bool) -> None:
    if weight_type is None and is_needed:
        raise ValueError(
            "With weights that are not whole, or a robust covariance, say what they are: weight_type='frequency' if a "
            "weight of 2 is the row given twice, or weight_type='sampling' for survey or inverse-probability weights."
        )
    if weight_type is not None and (not isinstance(weight_type, str) or weight_type not in WEIGHT_TYPES):
        raise ParameterError(f"weight_type must be one of {WEIGHT_TYPES}; got {weight_type!r:.80}.")


def _tally(trials: Floats | None, part: LocalDesign) -> Floats:
    """How many weights are not zero, and how many are not whole."""
    copies = copies_of(part, trials)
    return np.array([np.count_nonzero(copies), np.count_nonzero(copies % 1)])


def _under(loss: Binomial, part: LocalDesign) -> LocalDesign:
    return LocalDesign(part.storage, part.y, loss, part.weights, part.offset)


def _scaled(factor: float, part: LocalDesign) -> LocalDesign:
    return part.with_weights(factor * weights_of(part))


def read_observations(X: Any, y: Any, sample_weight: Any, offset: Any, trials: Any, order: ClassOrder) -> Observations:
    if len(getattr(y, "shape", ())) == 2 and y.shape[1] == 2:
        if trials is not None:
            raise ValueError("Give either trials, or y with two columns of successes and failures, but not both.")
        _check_in_memory(X)
        counts = vectors.as_finite("y", y)
        y, trials = counts[:, 0], counts.sum(axis=1)
    if trials is not None:
        _check_in_memory(X)
        counted = _read_counts(X, y, sample_weight, offset, trials)
        return replace(counted, data=order.applied(counted.data))
    data = _without_empty_classes(order.applied(read_data(X, y, sample_weight, offset)))
    return Observations(data, float(data.design.class_totals.sum()), sample_weight is not None)


def _check_in_memory(X: Any) -> None:
    if is_dask(X):
        raise ValueError(
            "Binomial counts need X in memory. With Dask, give each row twice, as y = 1 and y = 0, with its successes "
            "and its failures as sample_weight."
        )


def _read_counts(X: Any, y: Any, sample_weight: Any, offset: Any, trials: Any) -> Observations:
    n_rows = X.shape[0] if hasattr(X, "shape") else len(X)
    successes, trials = vectors.as_finite("y", vectors.as_labels(y, n_rows)), vectors.as_finite("trials", trials)
    if trials.shape not in ((), (n_rows,)):
        raise ValueError(f"trials must be one number or have shape ({n_rows},); got {trials.shape}.")
    trials = np.broadcast_to(trials, n_rows)
    if (bad := (successes < 0) | (successes > trials) | (successes % 1 != 0) | (trials % 1 != 0)).any():
        row = int(bad.argmax())
        raise ValueError(
            f"Counts must be whole numbers with 0 <= successes <= trials, but row {row} has {successes[row]:g} "
            f"successes in {trials[row]:g} trials."
        )
    copies = vectors.as_weights(1.0 if sample_weight is None else sample_weight, n_rows) * (trials > 0)
    schema, storage = Schema.learn(X, copies > 0 if is_frame(X) else None)
    shares, failures, classes = successes / np.maximum(trials, 1), trials - successes, np.array([0, 1])
    design = LocalDesign(storage, shares, loss_for(2), copies * trials, vectors.as_offset(offset, n_rows, 1))
    check_weighted_classes(design, classes)
    check_text_columns(X, schema)
    orderings = copies @ (gammaln(trials + 1) - gammaln(successes + 1) - gammaln(failures + 1))
    saturated = -copies @ (xlogy(successes, shares) + xlogy(failures, 1 - shares))
    data, is_weighted = Data(design, classes, schema), sample_weight is not None
    return Observations(data, float(copies.sum()), is_weighted, trials.copy(), float(orderings), float(saturated))


def read_ordinal(X: Any, y: Any, sample_weight: Any, offset: Any, order: ClassOrder) -> Observations:
    data = _without_empty_classes(order.applied_as_ranks(read_data(X, y, sample_weight)))
    part = data.design
    assert isinstance(part, LocalDesign)
    offsets = vectors.as_offset(offset, part.n_rows, 1)
    design = LocalDesign(part.storage, part.y, Ranked(part.n_classes), part.weights, offsets)
    return Observations(replace(data, design=design), float(design.class_totals.sum()), sample_weight is not None)


def _without_empty_classes(data: Data) -> Data:
    if (present := data.design.class_totals > 0).all():
        return data
    totals = data.design.class_totals[present]
    design = data.design.derived(partial(_with_classes, present), loss=loss_for(len(totals)), class_totals=totals)
    return Data(design, data.classes[present], data.schema)


def _with_classes(present: Mask, part: LocalDesign) -> LocalDesign:
    y, loss = np.maximum(present.cumsum() - 1.0, 0)[part.y.astype(np.intp)], loss_for(int(present.sum()))
    offset = None if part.offset is None else part.offset[present]
    if offset is not None and loss.n_margins == 1:
        offset = np.diff(offset, axis=0)
    return LocalDesign(part.storage, y, loss, part.weights, offset)
