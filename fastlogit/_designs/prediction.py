"""Margins and probabilities of a matrix in memory."""

from __future__ import annotations

import numpy as np

from fastlogit import _native, _threads
from fastlogit._designs.storage import Storage
from fastlogit._types import Floats

Output = _native.Output


def predict(storage: Storage, coef: Floats, output: _native.Output, offset: Floats | None = None) -> Floats:
    """One row of `output` for each row of X; `coef` and `offset` are as in a design. Binary margins are a vector."""
    matrix, n_margins = storage.matrix, coef.shape[1]
    out = np.empty((matrix.n_rows, n_margins if output == Output.MARGINS else max(n_margins, 2)))
    arguments = matrix, coef.ravel(matrix.order), None if offset is None else offset.ravel(), output, out
    n_parts = _threads.count_parts(matrix.n_rows, (matrix.n_entries + 8 * matrix.n_rows) * n_margins)
    if not all(_threads.over_rows(lambda *rows: _native.predict(*arguments, *rows), matrix.n_rows, n_parts)):
        storage.check_finite()
        if not np.isfinite(coef).all():
            raise ValueError("The coefficients contain NaN or infinity.")
        if output != Output.MARGINS:
            predict(storage, coef, Output.MARGINS, offset)
        raise ValueError(f"Row {(~np.isfinite(out)).any(axis=1).argmax()} of X is so large that its margin overflows.")
    return out[:, 0] if out.shape[1] == 1 else out
