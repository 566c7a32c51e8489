"""The transforms that a formula has beside formulaic's, or in their place."""

from __future__ import annotations

from typing import Any

import pandas as pd
from formulaic import transforms

from fastlogit._inference.formula.freezing import FormulaError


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


TRANSFORMS = {"C": C, "bs": bs}
