"""Formulas, through formulaic."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastlogit._errors import warn
from fastlogit._frames import is_frame
from fastlogit._frames.detect import is_pandas, open_frame
from fastlogit._frames.frame import Frame, Kind
from fastlogit._frames.numeric_text import numeric_text_warning
from fastlogit._inference import limits, missing
from fastlogit._inference.outcome import ClassOrder
from fastlogit._inference.variables import mentioned_kinds, plain_table
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._types import Mask

_CATEGORY_CALL = re.compile(r"C\(`?([^`,()]+)`?[,)]")
_OPTIONS = {"output": "sparse", "na_action": "raise"}


@dataclass(frozen=True)
class FormulaColumns:
    """A formula's right side, with the levels and the states of transforms that it learnt."""

    spec: Any
    kinds: dict[str, Kind]  # of the table's columns that it mentions
    no_rows: Any  # of those columns, which keep the order of their levels
    unstable: tuple[str, ...] = ()  # the factors whose value in a row depends on the other rows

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

    def marginal_terms(self) -> list[str]:
        factors = {str(term): set(term.factors) for term in self.spec.terms if term.degree}
        return [term for term, own in factors.items() if any(own < others for others in factors.values())]

    def matrix(self, data: Any, context: Mapping[str, Any]) -> Any:
        from fastlogit._inference.materializer import Materializer

        if not is_frame(data):
            raise TypeError(f"The model has a formula, so X must be a table; got {type(data).__name__}.")
        table = plain_table(open_frame(data), self.kinds, self.no_rows)
        # Or a variable of the caller's with the same name would stand in.
        if absent := (self.kinds.keys() & self.spec.variables_by_source.get("data", ())) - set(table.columns):
            raise ValueError(f"X lacks the formula's columns {sorted(map(str, absent))!r:.200}.")
        matrix = _compact(Materializer(table, context, self.spec).get_model_matrix(self.spec))
        self.warn_if_unstable()
        return matrix

    def warn_if_unstable(self) -> None:
        for factor in self.unstable:
            warn(
                f"The value of `{factor}` in a row depends on the other rows, so predict works it out anew from those "
                "that it is given. Use a transform that remembers the fit's rows, such as center(x) or scale(x), or "
                "make the column beforehand."
            )


@dataclass(frozen=True)
class FormulaRows:
    """What a formula's right side read."""

    columns: FormulaColumns
    table: Any
    context: dict[str, Any]

    def variables(self) -> list[str]:
        """Those of the table that can be altered, in the order of the terms."""
        if self.columns.unstable:
            raise ValueError(
                f"The value of `{self.columns.unstable[0]}` in a row depends on the other rows, so it has no effect by "
                "variable. Use a transform that remembers the fit's rows, such as center(x)."
            )
        read = [str(name) for names in self.columns.spec.term_variables.values() for name in sorted(names)]
        # A column whose method is called is listed with it, as in age.clip.
        names = dict.fromkeys(name if name in self.table else name.partition(".")[0] for name in read)
        return [name for name in names if self.columns.kinds.get(name, Kind.OTHER) is not Kind.OTHER]

    def levels(self, name: str) -> list[Any] | None:
        """Those of a categorical variable that occur, the reference first."""
        column = self.table[name].astype("category")
        levels = list(column.cat.categories)
        for factor, state in self.columns.spec.factor_contrasts.items():
            if _column_of(factor, self.table) == name:
                ordered = [level for level in state.levels if level in levels]
                base = getattr(state.contrasts, "base", None)
                return sorted(ordered, key=lambda level: level != base)
        return levels if self.columns.kinds[name] is Kind.CATEGORY else None

    def matrix_with(self, name: str, values: Any) -> Any:
        table = self.table.copy(deep=False)
        table[name] = values
        return self.columns.matrix(table, self.context)


class FormulaData(NamedTuple):
    X: Any
    y: Any  # with two columns if the left side is `successes + failures`
    order: ClassOrder
    rows: FormulaRows
    complete: Mask | None


def read_formula(text: str, data: Any, context: Mapping[str, Any], complete: Mask | None) -> FormulaData:
    """Given the rows that are `complete` so far, it takes those in which the formula reads no missing value."""
    try:
        import formulaic
    except ImportError as error:
        raise ImportError("Formulas need formulaic: install fastlogit's `formula` extra.") from error
    from fastlogit._inference.materializer import Materializer, MissingValue

    frame = open_table(data)
    formula = formulaic.Formula.from_spec(text, context={"__formulaic_variables_available__": list(frame.names)})
    left, right = getattr(formula, "lhs", None), getattr(formula, "rhs", None)
    if not (isinstance(left, formulaic.SimpleFormula) and isinstance(right, formulaic.SimpleFormula) and len(left)):
        raise ValueError(f"A formula must have the form 'y ~ terms'; got {text!r:.200}.")
    kinds = mentioned_kinds(frame, _expressions(right))
    factors = list(dict.fromkeys(factor for term in right for factor in term.factors))
    for factor in factors:
        _check_bare_column(frame, factor.expr, kinds.get(factor.expr))
    table = plain_table(frame, mentioned_kinds(frame, _expressions(left)) | kinds)
    # formulaic would take minutes to build columns that are then refused.
    widths = {str(term): math.prod(_n_levels(factor, table, kinds) - 1 for factor in term.factors) for term in right}
    limits.check_size(sum(widths.values()), 2, widths)

    # Of the caller's arrays, only those that are named may lose rows: each is copied.
    whole, named = table, _named(context, left) | _named(context, right)
    while True:  # only evaluation shows what a formula reads
        if complete is not None and not complete.all():
            missing.check_any(complete)
            table, shortened = _complete_rows(whole, named, complete)
            context = {**context, **shortened}
        try:
            y, order = _outcome(left, frame, table, context, complete)
            materializer = Materializer(table, context)
            matrix = materializer.get_model_matrix(right, **_OPTIONS)
            break
        except MissingValue as error:
            if complete is None:
                raise
            complete = complete.copy()
            complete[complete] = ~error.rows
    unstable = tuple(each.expr for each in factors if materializer.depends_on_other_rows(each, matrix.model_spec))
    columns = FormulaColumns(matrix.model_spec, kinds, table[:0].reset_index(drop=True).copy(), unstable)
    columns.warn_if_unstable()
    used = {name: each.copy() if _has_rows(each, len(table)) else each for name, each in _named(context, right).items()}
    return FormulaData(_compact(matrix), y, order, FormulaRows(columns, table, used), complete)


def open_table(data: Any) -> Frame:
    if is_dask(data):
        raise TypeError("A formula needs its table in memory. With Dask, pass the columns as infer(X, y).")
    if not is_frame(data):
        raise TypeError(f"A formula needs data=, a pandas, polars or Arrow table; got {type(data).__name__}.")
    return open_frame(data)


def _named(context: Mapping[str, Any], side: Any) -> dict[str, Any]:
    return {name: context[name] for name in re.findall(r"\w+", _expressions(side)) if name in context}


def _has_rows(value: Any, n_rows: int) -> bool:
    return (isinstance(value, np.ndarray) or is_pandas(value)) and value.shape[:1] == (n_rows,)


def _complete_rows(table: Any, context: Mapping[str, Any], complete: Mask) -> tuple[Any, Mapping[str, Any]]:
    """Of the table, without the levels that are lost, and of the caller's arrays."""
    part = table[complete].copy()
    for name in part.select_dtypes("category"):
        part[name] = part[name].cat.remove_unused_categories()
    return part, {name: _rows_of(value, complete) for name, value in context.items() if _has_rows(value, len(table))}


def _rows_of(value: Any, complete: Mask) -> Any:
    if not is_pandas(value):
        return value[complete]
    return open_frame(value if value.ndim == 2 else value.to_frame()).take(value, np.flatnonzero(complete))


def callers_variables() -> Mapping[str, Any]:
    """The names that a formula may use beside its table's: those where the calling function was called."""
    frame = sys._getframe(2)
    return {**frame.f_globals, **frame.f_locals}


def column(frame: Frame, argument: str, name: str) -> np.ndarray:
    if name not in frame.names:
        raise ValueError(f"{argument}={name!r:.80} is not a column of data.")
    return frame.values(frame.names.index(name))


def _check_bare_column(frame: Frame, name: str, kind: Kind | None) -> None:
    if kind is Kind.OTHER:
        raise frame.unsupported(frame.names.index(name))
    if kind is Kind.CATEGORY:
        at = frame.names.index(name)
        if message := numeric_text_warning(frame, at, frame.coded(at).values):
            warn(message)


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


def _outcome(
    left: Any, frame: Frame, table: Any, context: Mapping[str, Any], complete: Mask | None
) -> tuple[Any, ClassOrder]:
    from formulaic.transforms import C

    from fastlogit._inference.materializer import Materializer

    only = left[0].factors[0] if len(left) == 1 and len(left[0].factors) == 1 else None
    if only and (name := _column_of(only, table)) and (only.expr == name or "," not in only.expr):
        at = frame.names.index(name)
        order = ClassOrder(declared=frame.declared_order(at))
        if complete is None:
            return frame.values(at), order
        Materializer(table, context).data_context[name]  # which looks for missing values
        return frame.take(frame.column(at), np.flatnonzero(complete)), order
    calls = []

    def noted(labels: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True) -> Any:
        calls.append((getattr(labels, "__wrapped__", labels), contrasts, levels))
        return C(labels)

    materializer = Materializer(table, {**context, "C": noted} if only and only.expr.startswith("C(") else context)
    matrix = materializer.get_model_matrix(left, **_OPTIONS)
    if calls:
        return calls[-1][0], _asked_order(*calls[-1])  # the outermost call ends last
    spec, values = matrix.model_spec, sp.csr_array(matrix.__wrapped__)
    levels = [state["categories"] for _, state in spec.encoder_state.values() if "categories" in state]
    if len(spec.terms) == 1 and len(levels) == 1 and len(levels[0]) == values.shape[1]:
        return np.asarray(levels[0])[np.ravel(values.argmax(axis=1))], ClassOrder(declared=levels[0])
    if levels or values.shape[1] > 2:
        raise ValueError("A formula's left side must be one column of labels, or 'successes + failures'.")
    return values.toarray() if values.shape[1] == 2 else values.toarray()[:, 0], ClassOrder()


def _asked_order(labels: Any, contrasts: Any, levels: Any) -> ClassOrder:
    """What the arguments of C() mean for an outcome."""
    import pandas as pd
    from formulaic.transforms.contrasts import TreatmentContrasts

    order = replace(ClassOrder.declared_by(labels), levels=None if levels is None else list(levels))
    if contrasts is None:
        return order
    contrasts = contrasts() if isinstance(contrasts, type) else contrasts
    if not isinstance(contrasts, TreatmentContrasts):
        raise ValueError(f"On a formula's left side, C() takes only levels and contr.treatment; got {contrasts!r:.80}.")
    listed = order.levels or list(pd.Series(labels).astype("category").cat.categories)
    return order.with_baseline(contrasts.get_drop_field(listed, reduced_rank=False))


def _compact(matrix: Any) -> Any:
    values = sp.csc_array(matrix.__wrapped__)
    return values.toarray() if 4 * values.nnz > values.shape[0] * values.shape[1] else values
