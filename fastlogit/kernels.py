"""The vectorised kernels, with checked arguments, for building other things."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from fastlogit import _native
from fastlogit._designs import prediction as _prediction
from fastlogit._designs.local import LocalDesign as _LocalDesign
from fastlogit._inputs import matrix as _matrix
from fastlogit._inputs import vectors as _vectors
from fastlogit._losses import loss_for as _loss_for
from fastlogit._types import Floats

__all__ = ["gradient", "log_loss", "sigmoid", "sparse_dot"]


def sigmoid(z: ArrayLike, out: np.ndarray | None = None) -> Any:
    """1 / (1 + exp(-z)), within 4 ulp, for any shape. float32 stays float32; other types give float64.

    `out`, which may be `z` itself, must have the result's shape and type.

    Examples
    --------
    >>> from fastlogit import kernels
    >>> kernels.sigmoid([0.0, 1000.0]).tolist()
    [0.5, 1.0]
    """
    if np.ma.is_masked(z):
        raise ValueError("z has masked values. Fill them first.")
    given = np.asarray(z)
    if given.dtype.kind not in "fiub":
        raise TypeError(f"z must hold real numbers, not {given.dtype}.")
    values = np.require(given, np.float32 if given.dtype.char == "f" else np.float64, ["C", "A"])
    if out is not None:
        if not isinstance(out, np.ndarray) or (out.shape, out.dtype) != (values.shape, values.dtype):
            raise ValueError(f"out must be a {values.dtype} array of shape {values.shape}.")
        if not out.flags.writeable:
            raise ValueError("out is read-only.")
    direct = out is not None and out.flags.carray and (out is values or not np.may_share_memory(out, values))
    result = out if out is not None and direct else np.empty_like(values)
    source, target = values.reshape(-1), np.asarray(result).reshape(-1)
    _native.sigmoid(source, target)
    if out is None:
        return result[()] if result.ndim == 0 else result
    if not direct:
        out[...] = result
    return out


def log_loss(z: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
    """sum(weight * (log(1 + exp(z)) - y * z)), for a vector of margins z and targets y in [0, 1].

    Examples
    --------
    >>> from fastlogit import kernels
    >>> round(kernels.log_loss([0.0, 50.0], [1, 1]), 4)
    0.6931
    """
    margins = _vector("z", z)
    targets, weights = _targets(y, len(margins)), _vectors.as_weights(sample_weight, len(margins))
    loss = _native.log_loss(margins, targets, weights) if len(margins) else 0.0
    if not np.isfinite(loss):
        raise ValueError("The loss overflows float64.")
    return loss


def gradient(
    X: Any, y: ArrayLike, coef: ArrayLike, intercept: float = 0.0, sample_weight: ArrayLike | None = None
) -> tuple[float, Floats, float]:
    """The `log_loss` of X @ coef + intercept, and its derivatives by `coef` and by `intercept`, in one pass over X.

    Examples
    --------
    >>> from fastlogit import kernels
    >>> loss, by_coef, by_intercept = kernels.gradient([[1.0], [3.0]], [0, 1], [0.0])
    >>> by_coef.tolist(), by_intercept
    ([-1.0], 0.0)
    """
    storage = _matrix.as_storage(X)
    n_rows, n_columns = storage.shape
    design = _LocalDesign(storage, _targets(y, n_rows), _loss_for(2), _vectors.as_weights(sample_weight, n_rows))
    point = design.evaluate(_stacked(coef, intercept, n_columns))
    if not (np.isfinite(point.loss) and np.isfinite(point.gradient).all()):
        storage.check_finite()
        raise ValueError("The loss or its gradient overflows float64.")
    return point.loss, point.gradient[:-1, 0], float(point.gradient[-1, 0])


def sparse_dot(X: Any, coef: ArrayLike) -> Floats:
    """X @ coef in float64, for a SciPy sparse matrix and a vector. CSR is read in place.

    Examples
    --------
    >>> import scipy.sparse
    >>> from fastlogit import kernels
    >>> kernels.sparse_dot(scipy.sparse.csr_array([[0, 2], [1, 0]]), [10, 1]).tolist()
    [2.0, 10.0]
    """
    if not sp.issparse(X):
        raise TypeError(f"X must be a SciPy sparse matrix, not {type(X).__name__}.")
    storage = _matrix.as_storage(X, allow_empty=True)
    return _prediction.predict(storage, _stacked(coef, 0.0, storage.shape[1]), _prediction.Output.MARGINS)


def _vector(name: str, values: ArrayLike) -> Floats:
    vector = _vectors.as_finite(name, values)
    if vector.ndim != 1:
        raise ValueError(f"{name} must be a vector, but has shape {vector.shape}.")
    return vector


def _targets(y: ArrayLike, n_rows: int) -> Floats:
    targets = _vector("y", y)
    _vectors.check_length("y", len(targets), n_rows)
    if targets.min(initial=0) < 0 or targets.max(initial=0) > 1:
        row = ((targets < 0) | (targets > 1)).argmax()
        raise ValueError(f"y must lie in [0, 1], but row {row} has {targets[row]}.")
    return targets


def _stacked(coef: ArrayLike, intercept: float, n_columns: int) -> Floats:
    vector, constant = _vector("coef", coef), _vectors.as_finite("intercept", intercept)
    if len(vector) != n_columns or constant.size != 1:
        raise ValueError(f"X has {n_columns} columns, but there are {len(vector)} coef and {constant.size} intercepts.")
    return np.append(vector, constant)[:, None]
