"""Each input column's share of a margin."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit import _threads
from fastlogit._errors import NamingColumns
from fastlogit._estimators.model import LogisticModel
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.schema import Schema
from fastlogit._types import Floats

MOST_CONTRIBUTIONS = 2**31  # 17 GB


class ContributingModel(LogisticModel):
    def contributions(self, X: Any, background: Any = None) -> Floats:
        """Each input column's share of the margin, against the mean of the training rows.

        A row's shares add up to its margin less the training rows' mean margin, both without an offset. They are its
        SHAP values if the columns are taken as independent. A categorical column has one share for all its levels.

        Parameters
        ----------
        X : array, sparse matrix or table of shape (n_rows, n_features)
        background : array, sparse matrix or table, optional
            Rows whose mean stands in for that of the training rows. A model needs them if it was saved by a release
            without this method, was set by hand, or has gone on from `fit` by `partial_fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_features), or (n_rows, n_features, n_classes) for three or more classes, or labels

        Examples
        --------
        >>> import pandas as pd
        >>> from fastlogit import LogisticRegression
        >>> X = pd.DataFrame({"age": [20, 30, 40, 50], "plan": ["a", "b", "a", "b"]})
        >>> model = LogisticRegression().fit(X, [0, 1, 0, 1])
        >>> shares, margins = model.contributions(X), model.decision_function(X)
        >>> shares.shape, bool(abs(shares.sum(axis=1) - (margins - margins.mean())).max() < 1e-12)
        ((4, 2), True)
        """
        schema, rows = self._current_schema(), self._coef_rows()[0]
        if schema.hashing is not None:
            raise ValueError("A hashed model has no contributions: its columns share their coefficients.")
        if not np.isfinite(rows).all():
            raise ValueError("The coefficients contain NaN or infinity.")
        if background is None:
            means = self._training_means(rows)
        else:
            reference = self._matrix(background, schema)
            means = np.ones(reference.shape[0]) @ reference / reference.shape[0]
        matrix = self._matrix(X, schema)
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
        return out[..., 0] if len(rows) == 1 and not self._is_multilabel else out

    def _matrix(self, X: Any, schema: Schema) -> Any:
        if is_dask(X):
            raise TypeError("contributions needs its rows in memory. Call it on each partition of a Dask collection.")
        with _threads.using(self.n_jobs), NamingColumns(schema.given_names):
            storage = schema.read(X, type(self).__name__, self.handle_unknown)
            storage.check_finite()
            return storage.to_array()

    def _training_means(self, rows: Floats) -> Floats:
        means, memory = np.full(rows.shape[1], np.nan), self._memory
        if (kept := self._kept_means()) is not None:
            means[kept.get("columns", slice(None))] = kept["values"]
        elif memory and not memory.fitted_weight and (seen := memory.seen) and len(seen.nonzero) == len(means):
            means = seen.moments.mean[:, 0]
        if np.isnan(means[is_used := rows.any(axis=0)]).any():
            raise ValueError(
                "This model does not know the mean of its training rows: it was saved by an earlier release, set by "
                "hand, or went on from fit by partial_fit. Pass the training rows, or a sample, as background."
            )
        return np.where(is_used, means, 0)
