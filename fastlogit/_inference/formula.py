"""Formulas, through formulaic."""

from __future__ import annotations

import math
import re
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import scipy.sparse as sp

from fastlogit._frames import is_frame
from fastlogit._frames.detect import open_frame
from fastlogit._frames.frame import Kind
from fastlogit._inference import limits
from fastlogit._inference.variables import mentioned_kinds, plain_table
from fastlogit._inputs.dask_detect import is_dask

_CATEGORY_CALL = re.compile(r"C\(`?([^`,()]+)`?[,)]")


@dataclass(frozen=True)
class FormulaColumns:
    """A formula's right side, with the levels and the states of transforms that it learnt."""

    spec: Any
    kinds: dict[str, Kind]  # of the table's columns that it mentions
    no_rows: Any  # of those columns, which keep the order of their levels

    @property
    def names(self) -> list[str]:
        return list(self.spec.column_names)

    def given_names(self) -> list[str]:
        return self.names

    @property
    def owners(self) -> list[str]:
        return [str(term) for term, columns in self.spec.term_indices.items() for _ in columns]

    @property
    def ones(self) -> list[int]:
        return [at for term, columns in self.spec.term_indices.items() if term.degree == 0 for at in columns]

    def matrix(self, data: Any, context: Mapping[str, Any]) -> Any:
        from formulaic.errors import DataMismatchWarning

        if not is_frame(data):
            raise TypeError(f"The model has a formula, so X must be a table; got {type(data).__name__}.")
        table = plain_table(open_frame(data), self.kinds, self.no_rows)
        # Or a variable of the caller's with the same name would stand in.
        if missing := (self.kinds.keys() & self.spec.variables_by_source.get("data", ())) - set(table.columns):
            raise ValueError(f"X lacks the formula's columns {sorted(map(str, missing))!r:.200}.")
        try:
            with warnings.catch_warnings(action="error", category=DataMismatchWarning):
                return _compact(self.spec.get_model_matrix(table, context=context))
        except DataMismatchWarning as warning:
            raise ValueError(f"X has a level that was unseen in fit. {str(warning).partition('. They')[0]}") from None


def read_formula(text: str, data: Any, context: Mapping[str, Any]) -> tuple[Any, Any, FormulaColumns]:
    """X, y and X's columns. y has two columns if the left side is `successes + failures`."""
    try:
        import formulaic
    except ImportError as error:
        raise ImportError("Formulas need formulaic: install fastlogit's `formula` extra.") from error
    if is_dask(data):
        raise TypeError("A formula needs its table in memory. With Dask, pass the columns as infer(X, y).")
    if not is_frame(data):
        raise TypeError(f"A formula needs data=, a pandas, polars or Arrow table; got {type(data).__name__}.")
    frame = open_frame(data)
    formula = formulaic.Formula.from_spec(text, context={"__formulaic_variables_available__": list(frame.names)})
    left, right = getattr(formula, "lhs", None), getattr(formula, "rhs", None)
    if not (isinstance(left, formulaic.SimpleFormula) and isinstance(right, formulaic.SimpleFormula) and len(left)):
        raise ValueError(f"A formula must have the form 'y ~ terms'; got {text!r:.200}.")
    kinds = mentioned_kinds(frame, _expressions(right))
    for factor in (factor for term in right for factor in term.factors):
        if kinds.get(factor.expr) is Kind.OTHER:
            raise frame.unsupported(frame.names.index(factor.expr))
    table = plain_table(frame, mentioned_kinds(frame, _expressions(left)) | kinds)
    # formulaic would take minutes to build columns that are then refused.
    widths = {str(term): math.prod(_n_levels(factor, table, kinds) - 1 for factor in term.factors) for term in right}
    limits.check_size(sum(widths.values()), 2, widths)

    def build(side: Any) -> Any:
        return formulaic.model_matrix(side, table, context=context, output="sparse", na_action="raise")

    if len(left) == 1 and len(left[0].factors) == 1 and (name := _column_of(left[0].factors[0], table)):
        y = column(data, "y", name)
    else:
        y = _response(build(left))
    matrix = build(right)
    return _compact(matrix), y, FormulaColumns(matrix.model_spec, kinds, table[:0].reset_index(drop=True).copy())


def callers_variables() -> Mapping[str, Any]:
    """The names that a formula may use beside its table's: those where the calling function was called."""
    frame = sys._getframe(2)
    return {**frame.f_globals, **frame.f_locals}


def column(data: Any, argument: str, name: str) -> np.ndarray:
    frame = nw.from_native(data, eager_only=True)
    if name not in frame.columns:
        raise ValueError(f"{argument}={name!r:.80} is not a column of data.")
    return frame[name].to_numpy()


def _expressions(side: Any) -> str:
    return " ".join(factor.expr for term in side for factor in term.factors)


def _column_of(factor: Any, table: Any) -> str | None:
    """The column that a factor is, bare or in C()."""
    call = _CATEGORY_CALL.match(factor.expr)
    name = call[1] if call else factor.expr
    return name if name in table.columns else None


def _n_levels(factor: Any, table: Any, kinds: Mapping[str, Kind]) -> int:
    """Two, as for a single column, unless the factor is plainly categorical."""
    name = _column_of(factor, table)
    if name is None or (name == factor.expr and kinds[name] is not Kind.CATEGORY):
        return 2
    return table[name].nunique()


def _response(matrix: Any) -> np.ndarray:
    spec, values = matrix.model_spec, sp.csr_array(matrix.__wrapped__)
    levels = [state["categories"] for _, state in spec.encoder_state.values() if "categories" in state]
    if len(spec.terms) == 1 and len(levels) == 1 and len(levels[0]) == values.shape[1]:
        return np.asarray(levels[0])[values.argmax(axis=1)]
    if levels or values.shape[1] > 2:
        raise ValueError("A formula's left side must be one column of labels, or 'successes + failures'.")
    return values.toarray() if values.shape[1] == 2 else values.toarray()[:, 0]


def _compact(matrix: Any) -> Any:
    values = sp.csc_array(matrix.__wrapped__)
    return values.toarray() if 4 * values.nnz > values.shape[0] * values.shape[1] else values
