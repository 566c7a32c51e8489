"""formulaic's evaluation of a formula, with checks on what it reads and gives."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from formulaic.errors import FactorEvaluationError
from formulaic.materializers import PandasMaterializer

from fastlogit._inference.factors import Factor, Product
from fastlogit._inference.formula.columns import FormulaColumns, Frozen
from fastlogit._inference.formula.freezing import FormulaError, Freezer
from fastlogit._inference.formula.table import column_of
from fastlogit._inference.formula.transforms import TRANSFORMS
from fastlogit._inference.rows import dense
from fastlogit._types import Mask

MOST_PROBED_ROWS = 1000


class MissingValue(FormulaError):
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
            self.checked.add(name)
        return value

    def __contains__(self, name: object) -> bool:
        return name in self.variables

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def __len__(self) -> int:
        return len(list(self.variables))


class Materializer(PandasMaterializer):
    """Refuses missing values, and levels that are new to the `fitted` columns. Without those, it freezes the code."""

    def __init__(self, table: pd.DataFrame, context: Mapping[str, Any], fitted: FormulaColumns | None = None) -> None:
        self.fitted, self.frozen = fitted, (fitted and fitted.frozen) or Frozen()
        self.names_in: dict[str, list[str]] = {}
        super().__init__(table, _Complete({**TRANSFORMS, **context, **self.frozen.constants}, table))
        states = fitted.spec.encoder_state if fitted else {}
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
            if isinstance(error.__cause__, FormulaError):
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

    @PandasMaterializer.override
    def _evaluate(self, expr: str, metadata: Any, spec: Any) -> Any:
        if self.fitted is None and expr not in self.frozen.code:
            freezer = Freezer(expr, self.layered_context, self.nrows, self.frozen.constants)
            self.frozen.code[expr], self.names_in[expr] = freezer.code(), freezer.names
            self.context.variables.update(self.frozen.constants)
        return super()._evaluate(self.frozen.code.get(expr, expr), metadata, spec)

    @PandasMaterializer.override
    def _encode_constant(self, value: Any, metadata: Any, encoder_state: Any, spec: Any, drop_rows: Any) -> Any:
        return np.full((self.nrows, 1), float(value))

    @PandasMaterializer.override
    def _encode_numerical(self, values: Any, metadata: Any, encoder_state: Any, spec: Any, drop_rows: Any) -> Any:
        """Only the columns of levels are sparse. No row is dropped."""
        if (array := np.asarray(values)).dtype.kind not in "biuf":
            return super()._encode_numerical(values, metadata, encoder_state, spec, drop_rows)
        return array.astype(np.float64, copy=False).reshape(self.nrows, 1)

    @PandasMaterializer.override
    def _get_columns_for_term(self, factors: list[dict[str, Any]], spec: Any, scale: float = 1) -> dict[str, Any]:
        cells = (zip(*cell[::-1], strict=True) for cell in product(*(each.items() for each in factors[::-1])))
        return {":".join(names): reduce(_times, [*own, *[scale] * (scale != 1)]) for names, own in cells}

    @PandasMaterializer.override
    def _combine_columns(self, cols: Any, spec: Any, drop_rows: Any) -> Any:
        """Sparse, unless over a quarter of it is filled."""
        columns = [column for _, column in cols]
        filled = sum(each.nnz if sp.issparse(each) else np.count_nonzero(each != 0) for each in columns)
        if 4 * filled < self.nrows * len(columns):
            return sp.csc_array(sp.hstack(list(map(sp.csc_matrix, columns)), format="csc"))
        matrix = np.empty((len(columns), self.nrows, 1))
        for column, out in zip(columns, matrix, strict=True):
            out[:] = dense(column)
        return matrix[..., 0].T

    def cells(self, expr: str, spec: Any = None) -> np.ndarray:
        """A fitted factor's values before any encoding, with a column for each of its own. They may be NaN."""
        spec = spec or (self.fitted and self.fitted.spec)
        with np.errstate(all="ignore"):
            return _cells(self._evaluate(expr, None, spec)[0] if expr in self.frozen.code else self._lookup(expr)[0])

    def check_unchanged(self, values: Mapping[str, np.ndarray]) -> None:
        for expr, before in values.items():
            if not _are_alike(self.cells(expr), before, before):
                raise ValueError(f"`{expr}` gives other values than at the fit: a function that it calls has changed.")

    def on(self, table: pd.DataFrame) -> Materializer:
        other = Materializer(table, self.context.variables)
        other.frozen = self.frozen
        return other

    def depends_on_other_rows(self, expr: str, spec: Any) -> bool:
        """Whether a factor that has been evaluated changes when it is given only some of the rows."""
        whole = _cells(self.factor_cache[expr].values)
        first = whole[:, 0] if whole.dtype.kind in "biuf" else pd.factorize(whole[:, 0])[0]
        # Alone, a row is its own mean, rank and quantile, which shows most in the rows at either end.
        spread = np.arange(1, self.nrows, max(2, self.nrows // MOST_PROBED_ROWS))
        verdicts = []
        for rows in (np.array([first.argmin()]), np.array([first.argmax()]), spread):
            trial = spec.update(transform_state=copy.deepcopy(spec.transform_state))
            with suppress(Exception):  # the caller's code may need more rows
                verdicts.append(_are_alike(self.on(self.data.iloc[rows]).cells(expr, trial), whole[rows], whole))
        return not (verdicts and all(verdicts))

    def products(self, spec: Any) -> tuple[Product, ...]:
        """Of the matrix that has been built."""
        return tuple(
            Product(
                str(term), tuple(self._factor(each.factor.expr, each.reduced, spec) for each in own.factors), own.scale
            )
            for term, scoped, _ in spec.structure
            for own in scoped
            if own.factors
        )

    def _factor(self, expr: str, is_reduced: bool, spec: Any) -> Factor:
        variables = tuple(name for name in dict.fromkeys(self.names_in.get(expr, [expr])) if name in self.data)
        head, values = (expr, variables, column_of(expr, self.data)), self.factor_cache[expr].values
        if state := spec.encoder_state[expr][1].get("contrasts"):
            levels = tuple(state.levels)
            is_empty = is_reduced and len(levels) == 1
            coding = sp.csr_array((1, 0) if is_empty else state.get_coding_matrix(is_reduced, sparse=True), dtype=float)
            coding.eliminate_zeros()
            reference = int((np.diff(coding.indptr) == 0).argmax())  # the level without a column, or else the first
            return Factor(*head, coding.shape[1], levels, coding, reference if is_reduced else None)
        cells = _cells(values)
        if self.factor_cache[expr].metadata.kind.value == "categorical":  # with an encoder that keeps no state
            distinct, firsts = np.unique(cells[:, 0], return_index=True)
            columns = self._encode_evaled_factor(self.factor_cache[expr], spec, [], is_reduced).values()
            return Factor(*head, len(columns), tuple(distinct.tolist()), sp.csr_array(sp.hstack(list(columns)))[firsts])
        if is_reduced:  # a basis that holds a constant loses its first column
            return Factor(*head, cells.shape[1] - 1, None, sp.eye_array(cells.shape[1], format="csr")[:, 1:])
        return Factor(
            *head, cells.shape[1], is_indicator=cells.shape[1] == 1 and bool(((cells == 0) | (cells == 1)).all())
        )


def _times(first: Any, second: Any) -> Any:
    first, second = (second, first) if sp.issparse(second) else (first, second)
    return first.multiply(second).tocsc() if sp.issparse(first) else first * second


def _cells(values: Any) -> np.ndarray:
    """A factor's values, with a column for each of its own."""
    values = getattr(values, "__wrapped__", values)
    if isinstance(values, dict):
        return np.column_stack([column for name, column in values.items() if not str(name).startswith("__")])
    return np.column_stack([np.asarray(values)])


def _are_alike(first: np.ndarray, second: np.ndarray, scale: np.ndarray) -> bool:
    if first.shape != second.shape or {first.dtype.kind, second.dtype.kind} - set("biuf"):
        return np.array_equal(first.astype(str), second.astype(str))
    spread = np.std(np.where(np.isfinite(scale), scale, 0), axis=0)
    return np.allclose(first, second, rtol=1e-12, atol=1e-9 * spread, equal_nan=True)
