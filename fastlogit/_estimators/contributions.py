"""Each input column's share of a margin."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._errors import NamingColumns
from fastlogit._frames.record_frame import is_records
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._model import FittedModel
from fastlogit._types import Floats

MOST_CONTRIBUTIONS = 2**31  # 17 GB


def contributions(model: FittedModel, X: Any, background: Any) -> Floats:
    schema, rows = model.schema, model.coef_rows()[0]
    if schema.hashing is not None:
        raise ValueError("A hashed model has no contributions: its columns share their coefficients.")
    if not np.isfinite(rows).all():
        raise ValueError("The coefficients contain NaN or infinity.")
    if background is None:
        means = _training_means(model, rows)
    else:
        reference = _matrix(model, background)
        means = np.ones(reference.shape[0]) @ reference / reference.shape[0]
    matrix = _matrix(model, X)
    if (size := matrix.shape[0] * schema.n_features * len(rows)) > MOST_CONTRIBUTIONS:
        raise ValueError(
            f"{size:,} contributions would not fit in memory: the limit is {MOST_CONTRIBUTIONS:,} rows x columns "
            "x classes. Ask for fewer rows at a time."
        )
    out = np.empty((matrix.shape[0], schema.n_features, len(rows)))
    places = np.arange(schema.n_columns), schema.features
    for k, coef in enumerate(rows):
        by_feature = sp.csr_array((coef, places), (schema.n_columns, schema.n_features))
        shares = matrix @ by_feature
        np.subtract(shares.toarray() if sp.issparse(shares) else shares, means @ by_feature, out=out[..., k])
    return out[..., 0] if len(rows) == 1 and not model.is_multilabel else out


def _matrix(model: FittedModel, X: Any) -> Any:
    if is_dask(X):
        raise TypeError("contributions needs its rows in memory. Call it on each partition of a Dask collection.")
    with NamingColumns(model.schema.given_names):
        X = model.schema.frame_of(X) if is_records(X) else X
        storage = model.schema.read(X, model.kind, model.parameters["handle_unknown"])
        storage.check_finite()
        return storage.to_array()


def _training_means(model: FittedModel, rows: Floats) -> Floats:
    means, memory = model.column_means(), None if model.means else model.memory
    if memory and not memory.fitted_weight and (seen := memory.seen) and len(seen.nonzero) == len(means):
        means = seen.moments.mean[:, 0]
    if np.isnan(means[is_used := rows.any(axis=0)]).any():
        raise ValueError(
            "This model does not know the mean of its training rows: it was saved by an earlier release, set by "
            "hand, or went on from fit by partial_fit. Pass the training rows, or a sample, as background."
        )
    return np.where(is_used, means, 0)
