"""From a formula and a table to a matrix and an outcome."""

from __future__ import annotations

import importlib.util
import inspect
import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastlogit._frames import is_frame
from fastlogit._frames.detect import is_pandas, open_frame
from fastlogit._frames.frame import Frame, Kind
from fastlogit._frames.text import check_text
from fastlogit._inference import limits, missing
from fastlogit._inference.formula.columns import Borrowed, FormulaColumns, FormulaRows, callers_variables
from fastlogit._inference.formula.table import column_of, level_types, levels_in, mentioned_kinds, plain_table
from fastlogit._inference.outcome import ClassOrder
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.pairing import check_row_order
from fastlogit._inputs.vectors import as_array
from fastlogit._types import Mask

WITNESS_ROWS = 32
_OPTIONS = {"output": "sparse", "na_action": "raise"}


class FormulaData(NamedTuple):
    X: Any
    y: Any  # with two columns if the left side is `successes + failures`
    order: ClassOrder
    rows: FormulaRows
    complete: Mask | None


def split_random(text: str) -> tuple[str, list[str]]:
    """A formula without its terms such as (1 | g), and what those group by."""
    if "|" not in text or not importlib.util.find_spec("formulaic"):
        return text, []
    from formulaic.parser.algos.tokenize import tokenize

    bars = [token.source_start for token in tokenize(text) if token.kind.value == "operator" and "|" in token.token]
    names: list[str] = []
    for bar in reversed(bars):
        head = re.search(r"(?:\+|(~))\s*\(\s*1\s*$", text[:bar])
        tail = re.match(r"\|((?:`[^`]*`|[\w\s.:/])+)\)(?=\s*(?:[-+]|$))", text[bar:])
        if not (head and tail):
            raise ValueError(
                "| is only for random intercepts, as in 'y ~ x + (1 | g)', '(1 | a/b)' or '(1 | a:b)': random slopes "
                "are not supported. For fixed effects, pass absorb=."
            )
        text, names = text[: head.start()] + "~ 1" * bool(head[1]) + text[bar + tail.end() :], [tail[1].strip(), *names]
    return text, names


def read_formula(text: str, data: Any, complete: Mask | None, keys: Collection[str]) -> FormulaData:
    """Given the rows that are `complete` so far, it takes those in which the formula reads no missing value.

    A dot stands for no column among the `keys`.
    """
    try:
        import formulaic
    except ImportError as error:
        raise ImportError("Formulas need formulaic: install fastlogit's `formula` extra.") from error
    from fastlogit._inference.formula.materializer import Materializer, MissingValue

    frame = open_table(data)
    available = [name for name in frame.names if name not in keys]
    formula = formulaic.Formula.from_spec(text, context={"__formulaic_variables_available__": available})
    left, right = getattr(formula, "lhs", None), getattr(formula, "rhs", None)
    if not (isinstance(left, formulaic.SimpleFormula) and isinstance(right, formulaic.SimpleFormula) and len(left)):
        raise ValueError(f"A formula must have the form 'y ~ terms'; got {text!r:.200}.")
    _check_operators(text)
    kinds = mentioned_kinds(frame, _expressions(right))
    table = plain_table(frame, mentioned_kinds(frame, _expressions(left)) | kinds)
    words, callers = re.findall(r"\w+", f"{_expressions(left)} {_expressions(right)}"), callers_variables()
    context = {name: callers[name] for name in words if name in callers and name not in table}
    check_row_order({"data": data} | _paired(context, f"{_expressions(left)} {_expressions(right)}"))
    vectors = _callers_vectors(_paired(context, _expressions(right)), _expressions(right), table)
    factors = list(dict.fromkeys(factor for term in right for factor in term.factors))
    for source in frame, vectors:
        own = mentioned_kinds(source, _expressions(right))
        for factor in factors:
            _check_bare_column(source, factor.expr, own.get(factor.expr))
    kinds |= own
    table = table.assign(**{name: each.array for name, each in plain_table(vectors, own).items()})
    # formulaic would take minutes to build columns that are then refused.
    widths = {str(term): math.prod(_n_levels(factor, table, kinds) - 1 for factor in term.factors) for term in right}
    limits.check_size(sum(widths.values()), 2, widths)

    whole, named = table, {name: value for name, value in context.items() if name not in table}
    while True:  # only evaluation shows what a formula reads
        context = named
        if complete is not None and not complete.all():
            missing.check_any(complete)
            table, shortened = _complete_rows(whole, named, complete)
            context = {**named, **shortened}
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
    columns, outside = _fitted(materializer, matrix.model_spec, kinds, context)
    columns = replace(columns, outcome=column_of(_expressions(left), table))
    kept = frame.copied() if frame.n_rows * len(frame.names) <= limits.MOST_COPIED else frame.native[:]
    return FormulaData(matrix.__wrapped__, y, order, FormulaRows(columns, table, outside, kept), complete)


def _fitted(
    materializer: Any, spec: Any, kinds: dict[str, Kind], context: Mapping[str, Any]
) -> tuple[FormulaColumns, Any]:
    table, products = materializer.data, materializer.products(spec)
    read = {each.name: materializer.names_in.get(each.name, [each.name]) for own in products for each in own.factors}
    used = {name: context[name] for names in read.values() for name in names if name in context}
    outside = {name: value.copy() for name, value in used.items() if _has_rows(value, len(table))}
    borrowed = Borrowed({name: value for name, value in used.items() if name not in outside})
    unstable = [
        expr
        for expr, names in read.items()
        if outside.keys() & names or (expr not in table and materializer.depends_on_other_rows(expr, spec))
    ]
    # A function may be redefined, or read a global variable that changes.
    functions = {name for name, value in borrowed.items() if not inspect.ismodule(value)}
    watched, witness = [expr for expr, names in read.items() if functions & set(names) and expr not in unstable], None
    if watched:
        with suppress(Exception):  # the caller's code may refuse rows that are made up
            places = np.linspace(0, len(table) - 1, WITNESS_ROWS).astype(np.intp)
            rows = type(table)({name: table[name].sort_values().array[places] for name in kinds})
            witness = rows, {expr: materializer.on(rows).cells(expr, spec) for expr in watched}
    no_rows, types = table[:0].reset_index(drop=True).copy(), level_types(table, kinds)
    frozen = materializer.frozen
    return FormulaColumns(spec, kinds, no_rows, tuple(unstable), frozen, borrowed, witness, products, types), outside


def _check_operators(text: str) -> None:
    """Refuse arithmetic that the grammar of terms would take for something else."""
    from formulaic.parser.algos.tokenize import tokenize

    tokens = [(token.kind.value, token.token) for token in tokenize(text)]
    tilde = next(at for at, (kind, word) in enumerate(tokens) if kind == "operator" and "~" in word)
    if [word for kind, word in tokens[:tilde] if kind in ("operator", "value")] not in ([], ["+"]):
        raise ValueError(
            "A formula's left side must be one column of labels, or 'successes + failures'. For a share such as "
            "dead / n, write 'dead ~ ...' with trials='n', or 'dead + I(n - dead) ~ ...'. Put other arithmetic in I()."
        )
    for (kind, term), (following, word) in pairwise(tokens):
        if following == "operator" and word in ("^", "**") and kind in ("name", "python"):
            raise ValueError(f"In a formula, {word} crosses terms, and leaves {term} as it is. Write I({term}**2).")


def _paired(context: Mapping[str, Any], text: str) -> dict[str, Any]:
    """The variables that may go row by row with the table: not an option's value, or a lookup table for map."""
    return {name: context[name] for name in re.findall(r"(?<![\w.='\"])(?<!map\()\w+", text) if name in context}


def _callers_vectors(variables: Mapping[str, Any], text: str, table: Any) -> Frame:
    """Those with a value for each row, which count as columns, so that new rows bring their own."""
    vectors = {
        name: value.array if is_pandas(value) else as_array(name, value)
        for name, value in variables.items()
        if (isinstance(value, list) and len(value) == len(table)) or getattr(value, "shape", None) == (len(table),)
        if f"{name}[" not in text and np.ndim(value) == 1
    }
    return open_frame(type(table)(vectors, range(len(table))))


def open_table(data: Any) -> Frame:
    if is_dask(data):
        raise TypeError("A formula needs its table in memory. With Dask, pass the columns as infer(X, y).")
    if not is_frame(data):
        raise TypeError(f"A formula needs data=, a pandas, polars or Arrow table; got {type(data).__name__}.")
    return open_frame(data)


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


def column(frame: Frame, argument: str, name: str) -> np.ndarray:
    if name not in frame.names:
        raise ValueError(f"{argument}={name!r:.80} is not a column of data.")
    return frame.values(frame.names.index(name))


def _check_bare_column(frame: Frame, name: str, kind: Kind | None) -> None:
    if kind is Kind.OTHER:
        raise frame.unsupported(frame.names.index(name))
    if kind is Kind.CATEGORY:
        check_text(frame, frame.names.index(name))


def _expressions(side: Any) -> str:
    return " ".join(factor.expr for term in side for factor in term.factors)


def _n_levels(factor: Any, table: Any, kinds: Mapping[str, Kind]) -> int:
    """Two, as for a single column, unless the factor is plainly categorical."""
    name = column_of(factor.expr, table)
    if name is None or (name == factor.expr and kinds[name] is not Kind.CATEGORY):
        return 2
    return len(levels_in(table[name]))


def _outcome(
    left: Any, frame: Frame, table: Any, context: Mapping[str, Any], complete: Mask | None
) -> tuple[Any, ClassOrder]:
    from formulaic.transforms import C

    from fastlogit._inference.formula.materializer import Materializer

    only = left[0].factors[0] if len(left) == 1 and len(left[0].factors) == 1 else None
    if only and (name := column_of(only.expr, table)) in frame.names and (only.expr == name or "," not in only.expr):
        at = frame.names.index(name)
        order = ClassOrder.of_column(frame, at)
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
        return np.asarray(levels[0])[np.ravel(values.argmax(axis=1))], ClassOrder(
            levels[0], is_ranked=levels[0] != sorted(levels[0])
        )
    if levels or values.shape[1] > 2:
        raise ValueError("A formula's left side must be one column of labels, or 'successes + failures'.")
    return values.toarray() if values.shape[1] == 2 else values.toarray()[:, 0], ClassOrder()


def _asked_order(labels: Any, contrasts: Any, levels: Any) -> ClassOrder:
    """What the arguments of C() mean for an outcome."""
    import pandas as pd
    from formulaic.transforms.contrasts import TreatmentContrasts

    order = ClassOrder.declared_by(labels) if levels is None else ClassOrder(list(levels))
    if contrasts is None:
        return order
    contrasts = contrasts() if isinstance(contrasts, type) else contrasts
    if not isinstance(contrasts, TreatmentContrasts):
        raise ValueError(f"On a formula's left side, C() takes only levels and contr.treatment; got {contrasts!r:.80}.")
    listed = order.levels or list(pd.Series(labels).astype("category").cat.categories)
    return order.with_baseline(contrasts.get_drop_field(listed, reduced_rank=False))
