"""From infer's arguments to a design, with what it does not hold: trials, clusters and the number of observations."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import gammaln, xlogy

from fastlogit._designs.local import LocalDesign
from fastlogit._frames import is_frame
from fastlogit._inference.outcome import ClassOrder
from fastlogit._inputs import suspicions, vectors
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.data import Data, check_weighted_classes, read_data
from fastlogit._inputs.schema import Schema
from fastlogit._losses import loss_for
from fastlogit._types import Floats, Indices


@dataclass(frozen=True)
class Observations:
    data: Data
    count: float  # the sum of the weights
    trials: Floats | None = None
    log_orderings: float = 0.0  # Σ w log C(trials, successes), the part of the log-likelihood that the loss lacks
    saturated_loss: float = 0.0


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
    data = order.applied(read_data(X, y, sample_weight, offset))
    if not (present := data.design.class_totals > 0).all():
        data = Data(data.design.classes(present), data.classes[present], data.schema)
    return Observations(data, float(data.design.class_totals.sum()))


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
    suspicions.warn_of(suspicions.text_columns(X, schema))
    orderings = copies @ (gammaln(trials + 1) - gammaln(successes + 1) - gammaln(failures + 1))
    saturated = -copies @ (xlogy(successes, shares) + xlogy(failures, 1 - shares))
    return Observations(Data(design, classes, schema), float(copies.sum()), trials, float(orderings), float(saturated))


def read_clusters(groups: Any, design: LocalDesign) -> tuple[Indices, int]:
    """Each row's cluster number, and how many clusters have any weight."""
    labels = vectors.as_array("groups", groups)
    if labels.ndim != 1:
        raise ValueError(f"groups must have one label for each row; got shape {labels.shape}.")
    vectors.check_length("groups", len(labels), design.n_rows)
    if labels.dtype.kind == "O":
        numbers: dict[Any, int] = {}
        clusters = np.array([numbers.setdefault(label, len(numbers)) for label in labels.tolist()], np.intp)
        missing = np.array([not vectors._is_label(label) for label in numbers])[clusters]
    else:
        clusters, missing = np.unique(labels, return_inverse=True)[1], labels != labels
    if (missing := missing | np.ma.getmask(groups) if np.ma.isMaskedArray(groups) else missing).any():
        raise ValueError(f"groups has a missing label in row {missing.argmax()}.")
    count = int(np.count_nonzero(np.bincount(clusters, design.weights)))
    if count < 2:
        raise ValueError("A cluster-robust covariance needs at least 2 groups.")
    return clusters, count
