"""formulaic's evaluation of a formula, with checks on what it reads and gives."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FactorEvaluationError
from formulaic.materializers import PandasMaterializer

from fastlogit._inputs.suspicions import reordered, warn_of
from fastlogit._types import Mask

MOST_PROBED_ROWS = 1000


class MissingValue(ValueError):
    rows: Mask


class _Complete(Mapping[str, Any]):
    """Variables that are checked as they are read. Later, a comparison may have turned a missing value into False."""

    def __init__(self, variables: Any, table: pd.DataFrame) -> None:
        self.variables, self.table, self.checked = variables, table, set[str]()

    def __getitem__(self, name: str) -> Any:
        value = self.variables[name]
        if name not in self.checked and getattr(value, "shape", None) == (len(self.table),):
            if (missing := np.asarray(pd.isna(value))).any():
                error = MissingValue(
                    f"`{name}` contains null values, the first in row {missing.argmax()}, and the formula reads it. "
                    "Fill them in, or drop those rows, as infer does with missing='drop'."
                )
                error.rows = missing
                raise error
            warn_of(reordered({"data": self.table, name: value}))
            self.checked.add(name)
        return value

    def __contains__(self, name: object) -> bool:
        return name in self.variables

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def __len__(self) -> int:
        return len(list(self.variables))


class Materializer(PandasMaterializer):
    """Refuses missing values, and levels that are new to the `fitted` spec."""

    def __init__(self, table: pd.DataFrame, context: Mapping[str, Any], fitted: Any = None) -> None:
        super().__init__(table, _Complete(context, table))
        states = fitted.encoder_state if fitted else {}
        self.levels_of = {factor: state.get("categories") for factor, (_, state) in states.items()}

    @property
    @PandasMaterializer.override
    def data_context(self) -> Mapping[str, Any]:
        return _Complete(self.data, self.data)

    @PandasMaterializer.override
    def _evaluate_factor(self, factor: Any, spec: Any, drop_rows: set[int]) -> Any:
        try:
            evaluated = super()._evaluate_factor(factor, spec, drop_rows)
        except FactorEvaluationError as error:
            if isinstance(error.__cause__, MissingValue):
                raise error.__cause__ from None
            raise
        # formulaic only warns of these, and a filter that made an error of it would hold for every thread.
        if (levels := self.levels_of.get(factor.expr)) is not None:
            values = pd.Series(evaluated.values.__wrapped__)
            if (unseen := ~values.isin(levels).to_numpy()).any():
                row = unseen.argmax()
                level = values.tolist()[row]
                raise ValueError(f"`{factor.expr}` has a level that was unseen in fit: {level!r:.80} in row {row}.")
        return evaluated

    def depends_on_other_rows(self, factor: Any, spec: Any) -> bool:
        """Whether a factor that has been evaluated changes when it is given only some of the rows."""
        whole = _cells(self.factor_cache[factor.expr].values.__wrapped__)
        if factor.eval_method.value != "python" or len(whole) != self.nrows:
            return False
        first = whole[:, 0] if whole.dtype.kind in "biuf" else pd.factorize(whole[:, 0])[0]
        # Alone, a row is its own mean, rank and quantile, which shows most in the rows at either end.
        spread = np.arange(1, self.nrows, max(2, self.nrows // MOST_PROBED_ROWS))
        for rows in (np.array([first.argmin()]), np.array([first.argmax()]), spread):
            trial = spec.update(transform_state=copy.deepcopy(spec.transform_state))
            few = PandasMaterializer(self.data.iloc[rows], self.context)
            try:
                with np.errstate(all="ignore"):
                    part = _cells(few._evaluate(factor.expr, factor.metadata, trial)[0])
            except Exception:  # the caller's code may need more rows, or a variable with all of them
                continue
            if len(part) == len(rows) and not _are_alike(part, whole[rows], whole):
                return True
        return False


def _cells(values: Any) -> np.ndarray:
    """A factor's values, with a column for each of its own."""
    values = getattr(values, "__wrapped__", values)
    if isinstance(values, dict):
        return np.column_stack([column for name, column in values.items() if not str(name).startswith("__")])
    return np.column_stack([np.asarray(values)])


def _are_alike(first: np.ndarray, second: np.ndarray, scale: np.ndarray) -> bool:
    if first.shape != second.shape or {first.dtype.kind, second.dtype.kind} - set("biuf"):
        return np.array_equal(first, second)
    return np.allclose(first, second, rtol=0, atol=1e-9 * np.std(scale, axis=0) + 1e-12 * np.abs(second))
