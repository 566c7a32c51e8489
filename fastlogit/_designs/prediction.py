"""Margins and probabilities of a matrix in memory."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from scipy.special import log_expit

from fastlogit import _native
from fastlogit._designs.storage import Storage
from fastlogit._types import Floats

Output = _native.Output

_DENSE_ROWS_WORTH_STACKING = 16


def predict(
    storage: Storage, coef: Floats, output: _native.Output, offset: Floats | None = None, one_versus_rest: bool = False
) -> Floats:
    """One row of `output` for each row of X; `coef` and `offset` are as in a design. Binary margins are a vector."""
    return predict_by_class(storage, coef[:-1].T, coef[-1], output, offset, one_versus_rest)


def predict_by_class(
    storage: Storage,
    rows: Floats,
    intercept: Floats,
    output: _native.Output,
    offset: Floats | None = None,
    one_versus_rest: bool = False,
) -> Floats:
    """As `predict`, from a row of coefficients for each margin, which are copied only if that repays its cost."""
    if storage.predict:
        return storage.predict(stacked(rows, intercept), output, offset, one_versus_rest)
    matrix, n_margins = storage.matrix, len(rows)
    repays = matrix.n_entries > matrix.n_columns * (1 if matrix.is_sparse else _DENSE_ROWS_WORTH_STACKING)
    if n_margins > 1 and repays:  # in the matrix's own order, one pass serves all classes
        coef, separate = stacked(rows, intercept, matrix.order).ravel(matrix.order), None
    else:
        coef, separate = rows.ravel(), intercept.ravel()
    out = np.empty((matrix.n_rows, n_margins if output == Output.MARGINS else max(n_margins, 2)))
    offsets = None if offset is None else offset.ravel()
    if not _native.predict(matrix, coef, offsets, output, out, separate, one_versus_rest):
        storage.check_finite()
        if not (np.isfinite(rows).all() and np.isfinite(intercept).all()):
            raise ValueError("The coefficients contain NaN or infinity.")
        if output != Output.MARGINS:
            predict_by_class(storage, rows, intercept, Output.MARGINS, offset)
        raise ValueError(f"Row {(~np.isfinite(out)).any(axis=1).argmax()} of X is so large that its margin overflows.")
    return out[:, 0] if out.shape[1] == 1 else out


def coef_rows(coef: Any, intercept: Any) -> tuple[Floats, Floats]:
    """`coef_` and `intercept_` in the form that a fit gives them, copied only if they are not in it."""
    rows = np.atleast_2d(_as_floats("coef_", coef.toarray() if sp.issparse(coef) else coef))
    intercept = _as_floats("intercept_", intercept).ravel()
    if rows.ndim != 2 or not rows.size or len(intercept) not in (1, len(rows)):
        raise ValueError(f"coef_ has shape {rows.shape} and intercept_ {intercept.shape}, which make no model.")
    return rows, intercept if len(intercept) == len(rows) else intercept.repeat(len(rows))


def _as_floats(name: str, values: Any) -> Floats:
    array = np.asarray(values)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    array = np.ascontiguousarray(array, np.float64)
    return array if array.flags.aligned else array.copy()


def stacked(rows: Floats, intercept: Floats, order: Literal["C", "F"] = "C") -> Floats:
    """The coefficients as solvers and designs take them."""
    coef = np.empty((rows.shape[1] + 1, len(rows)), order=order)
    coef[:-1], coef[-1] = rows.T, intercept
    return coef


def for_each_label(margins: Floats, output: _native.Output | None) -> np.ndarray:
    """A multilabel model's output, with a column for each label; 0 or 1 if `output` is None. It uses up `margins`."""
    margins = margins[:, None] if margins.ndim == 1 else margins
    if output is None:
        return (margins > 0).astype(int)
    if output == Output.PROBABILITIES:
        _native.sigmoid(flat := margins.reshape(-1), flat)
    return log_expit(margins) if output == Output.LOG_PROBABILITIES else margins


def likeliest(margins: Floats, classes: np.ndarray) -> np.ndarray:
    return np.asarray(classes).take(_native.likeliest_classes(margins))
