"""Quantities with a value for each row of a matrix in memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._designs import prediction
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.prediction import Output
from fastlogit._designs.storage import SparseStorage, Storage
from fastlogit._inference.layout import Layout
from fastlogit._types import Floats

BLOCK_ELEMENTS = 1 << 20


def weights_of(part: LocalDesign) -> Floats:
    return np.ones(part.n_rows) if part.weights is None else part.weights


def predict(storage: Storage, coef: Floats, output: Output, offset: Floats | None = None) -> Floats:
    """As in `prediction`, whose kernel needs a column: a model with only intercepts gets an empty one."""
    if not storage.shape[1]:
        storage, coef = SparseStorage(sp.csr_array((storage.shape[0], 1))), np.vstack([0 * coef, coef])
    return prediction.predict(storage, coef, output, offset)


def margins(storage: Storage, coef: Floats) -> Floats:
    """([X, 1] @ coef).T"""
    return predict(storage, np.ascontiguousarray(coef), Output.MARGINS).reshape(-1, coef.shape[1]).T


def probabilities(part: LocalDesign, coef: Floats) -> Floats:
    """Classes x rows, without the reference class."""
    return predict(part.storage, coef, Output.PROBABILITIES, part.offset).T[1:]


def column_sums(part: LocalDesign, values: Floats) -> Floats:
    """[X, 1].T @ values.T"""
    return part.transposed_product(np.ascontiguousarray(values))


def logit_covariances(storage: Storage, layout: Layout, root: Floats) -> Iterator[tuple[slice, Floats]]:
    """Blocks of rows, with each row's covariance matrix of its logits, if the parameters' is root @ root.T."""
    n_rows, by_logit = storage.shape[0], root.reshape(layout.n_logits, len(layout.rows), -1)
    step = max(1, BLOCK_ELEMENTS // (layout.n_logits * max(root.shape)))
    for start in range(0, n_rows, step):
        block: Any = (
            storage if n_rows <= step else storage.rows(np.arange(start, min(start + step, n_rows)))
        ).to_array()
        spread = np.empty((block.shape[0], layout.n_logits, root.shape[1]))
        for logit, own in enumerate(by_logit):
            spread[:, logit] = block @ own[1:] + own[0] if layout.fit_intercept else block @ own
        yield slice(start, start + step), np.einsum("ikr,ilr->ikl", spread, spread)
