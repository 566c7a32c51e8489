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
from fastlogit._inputs.matrix import as_storage
from fastlogit._types import Floats

BLOCK_ELEMENTS = 1 << 20


def weights_of(part: LocalDesign) -> Floats:
    return np.ones(part.n_rows) if part.weights is None else part.weights


def copies_of(part: LocalDesign, trials: Floats | None) -> Floats:
    """The weights as they were given, before the trials multiplied them."""
    return weights_of(part) if trials is None else weights_of(part) / np.maximum(trials, 1)


def dense(array: Any) -> Floats:
    return array.toarray() if sp.issparse(array) else array


def side_by_side(arrays: list[Any]) -> Any:
    return sp.hstack(list(map(sp.csr_array, arrays))) if any(map(sp.issparse, arrays)) else np.hstack(arrays)


def with_arrays(design: LocalDesign, arrays: list[Any]) -> LocalDesign:
    """With the columns of them all in place of its own."""
    return design.with_storage(as_storage(side_by_side(arrays)))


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
    if part.n_margins > 1:
        return predict(part.storage, coef, Output.PROBABILITIES, part.offset).T[1:]
    return part.loss.link.tails(predict(part.storage, coef, Output.MARGINS, part.offset)[None])[0]


def residuals(part: LocalDesign, coef: Floats) -> Floats:
    """The weighted loss's derivatives by the margins, likewise."""
    part.kernel().stand_at(coef, False, found := np.empty((part.n_margins, part.n_rows)))
    return found[part.n_margins > 1 :]


def column_sums(part: LocalDesign, values: Floats) -> Floats:
    """[X, 1].T @ values.T"""
    return part.transposed_product(np.ascontiguousarray(values))


def blocks(storage: Storage, width: int) -> Iterator[tuple[slice, Any]]:
    """Rows as arrays or sparse arrays, few enough to make `width` values from each."""
    n_rows, step = storage.shape[0], max(1, BLOCK_ELEMENTS // width)
    for start in range(0, n_rows, step):
        block = storage if n_rows <= step else storage.rows(np.arange(start, min(start + step, n_rows)))
        yield slice(start, start + step), block.to_array()


def logit_covariances(storage: Storage, layout: Layout, root: Floats) -> Iterator[tuple[slice, Floats]]:
    """Blocks of rows, with each row's covariance matrix of its logits, if the parameters' is root @ root.T."""
    by_logit = root.reshape(layout.n_logits, len(layout.rows), -1)
    for block, array in blocks(storage, layout.n_logits * max(root.shape)):
        spread = np.empty((array.shape[0], layout.n_logits, root.shape[1]))
        for logit, own in enumerate(by_logit):
            spread[:, logit] = array @ own[1:] + own[0] if layout.fit_intercept else array @ own
        yield block, np.einsum("ikr,ilr->ikl", spread, spread)
