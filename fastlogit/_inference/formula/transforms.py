"""The transforms that a formula has beside formulaic's, or in their place."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from formulaic import transforms
from formulaic.materializers.types import FactorValues

from fastlogit._inference.formula.freezing import FormulaError
from fastlogit._inference.splines import natural_basis


def C(data: Any, contrasts: Any = None, *, levels: Any = None, **options: Any) -> Any:
    """formulaic's would count a row outside `levels` as the reference."""
    if levels is not None:
        values, levels = pd.Series(getattr(data, "__wrapped__", data)), list(levels)
        if (is_outside := ~(values.isin(levels) | values.isna()).to_numpy()).any():
            row = is_outside.argmax()
            raise FormulaError(
                f"Row {row} holds {values.tolist()[row]!r:.80}, which is not among levels={levels!r:.200}. List it "
                "too, or leave such rows out."
            )
    return transforms.C(data, contrasts, levels=levels, **options)


@transforms.stateful_transform
def bs(x: Any, *arguments: Any, _state: Any = None, **options: Any) -> Any:
    """As in R, the outer polynomials go on beyond the range of the fit."""
    return transforms.basis_spline(x, *arguments, _state=_state, **{"extrapolation": "extend"} | options)


@transforms.stateful_transform
def ns(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    lower_bound: Any = None,
    upper_bound: Any = None,
    _state: Any = None,
) -> Any:
    """A natural cubic spline. As in R, `df` places its inner knots at quantiles, and the outer ones are the range."""
    x = np.asarray(x, float)
    if "knots" not in _state:
        if (df is None) == (knots is None) or not (df is None or (isinstance(df, int | np.integer) and df >= 1)):
            raise FormulaError("ns needs either df, a whole number of 1 or more, or knots, as in ns(age, 3).")
        low, high = x.min() if lower_bound is None else lower_bound, x.max() if upper_bound is None else upper_bound
        inner = (
            np.sort(np.ravel(knots)) if df is None else np.quantile(x[(low <= x) & (x <= high)], np.arange(1, df) / df)
        )
        if not (np.diff(knots := np.concatenate([[low], inner, [high]]).astype(float)) > 0).all():
            raise FormulaError(f"The knots of ns must rise, but are {knots.tolist()!r:.200}. Lower df, or give knots.")
        _state["knots"] = knots
    basis = natural_basis(x, _state["knots"])
    return FactorValues(dict(enumerate(basis.T, 1)), kind="numerical", format="{name}[{field}]", encoded=False)


TRANSFORMS = {"C": C, "bs": bs, "ns": ns}
