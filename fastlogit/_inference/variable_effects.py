"""Average marginal effects of the variables behind the columns, from the rows with one variable altered."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastlogit._designs.local import LocalDesign
from fastlogit._inference import rows
from fastlogit._inference.formula import FormulaRows
from fastlogit._inference.model import Model
from fastlogit._inference.sample import Sample
from fastlogit._inputs.matrix import as_storage
from fastlogit._inputs.schema import Schema
from fastlogit._types import Floats, Mask

STEP = 1e-5  # of a central difference, relative to the variable: about the cube root of the rounding error
JUMP = 1e-2  # of a column's largest value: no smooth column moves so far in such a step


class Effect(NamedTuple):
    name: str
    values: Floats  # the estimates for the classes, and their errors
    reference: str | None = None


def variable_effects(sample: Sample, model: Model, by_column: Floats) -> list[Effect]:
    """`by_column` has the derivatives in the columns, as 2 x classes x columns."""
    effects = _Effects(model, sample.in_memory("marginal_effects(by='variable')"))
    if isinstance(source := model.terms.source, Schema):
        return list(effects.of_columns(source, by_column))
    assert sample.request.formula_rows is not None
    return list(effects.of_formula(sample.request.formula_rows))


class _Effects:
    """`design` has all the terms' columns."""

    def __init__(self, model: Model, design: LocalDesign) -> None:
        self.model, self.design = model, design
        self.shares = rows.weights_of(design) / design.class_totals.sum()

    def _sums(self, array: Any, weights: Floats) -> Floats:
        part = self.design.with_storage(self.model.fitted_columns(as_storage(array)))
        return self.model.probability_sums(part, weights)

    def _estimated(self, sums: Floats) -> Floats:
        return np.array([sums[:, 0], np.linalg.norm(sums[:, 1:] @ self.model.root, axis=1)])

    def _changes(self, names: list[str], arrays: Iterator[Any], reference: str | None) -> Iterator[Effect]:
        """From the first of the arrays to each of the others."""
        base = self._sums(next(arrays), self.shares)
        for name, array in zip(names, arrays, strict=True):
            yield Effect(name, self._estimated(self._sums(array, self.shares) - base), reference)

    def _is_indicator(self, values: Floats) -> bool:
        return np.array_equal(np.unique(values[self.shares > 0]), [0, 1])

    def of_columns(self, schema: Schema, by_column: Floats) -> Iterator[Effect]:
        terms, array, encoding = self.model.terms, self.design.storage.to_array(), schema.encoding
        owners, kept = np.array(terms.owners, object), set(self.model.kept.tolist())
        levels_of = {} if encoding is None else dict(zip(encoding.term_names, encoding.levels, strict=True))
        for term in dict.fromkeys(terms.owners):
            own = np.flatnonzero(owners == term)
            if levels_of.get(term) is None:
                column = array[:, own].toarray() if sp.issparse(array) else array[:, own]
                if own[0] not in kept or not self._is_indicator(column[:, 0]):
                    yield Effect(term, by_column[..., own[0]])
                    continue
            # Without an intercept, a term may have a column for its first level too.
            is_whole = levels_of.get(term) is not None and term not in terms.references
            base, others = (own[0], own[1:]) if is_whole else (-1, own)
            arrays = (_with_level(array, owners == term, at) for at in [base, *others])
            reference = terms.names[base] if is_whole else terms.references.get(term)
            changes = self._changes([terms.names[at] for at in others], arrays, reference)
            for at, effect in zip(others, changes, strict=True):
                yield effect if at in kept else effect._replace(values=np.nan * effect.values)

    def of_formula(self, source: FormulaRows) -> Iterator[Effect]:
        def array(name: str, values: Any) -> Any:
            return source.matrix_with(name, values)[:, self.model.terms.columns]

        for name in source.variables():
            column = source.table[name]
            if (levels := source.levels(name)) is not None:
                names, reference = [f"{name}[{level}]" for level in levels[1:]], f"{name}[{levels[0]}]"
            elif self._is_indicator(column.to_numpy()):
                levels, names, reference = [0, 1], [name], None
            else:
                yield Effect(name, self._derivative(column.to_numpy(float), partial(array, name)))
                continue
            examples = (np.full(len(column), (column == level).to_numpy().argmax()) for level in levels)
            yield from self._changes(names, (array(name, column.array.take(each)) for each in examples), reference)

    def _derivative(self, values: Floats, array: Any) -> Floats:
        """By differences that stay within the variable's range, as a spline must, and that cross no jump."""
        spread = values.std()
        step = np.maximum(STEP * np.clip(np.abs(values), 1e-3 * spread, spread), 4 * np.spacing(np.abs(values)))
        below, above = np.maximum(values - step, values.min()), np.minimum(values + step, values.max())
        low, middle, high = array(below), array(values), array(above)
        jumps_below, jumps_above = _jumps(low, middle), _jumps(high, middle)
        if jumps_below.any() or jumps_above.any():
            below, above = np.where(jumps_below, values, below), np.where(jumps_above, values, above)
            low, high = array(below), array(above)
        weights = np.divide(self.shares, above - below, out=np.zeros(len(values)), where=above > below)
        return self._estimated(self._sums(high, weights) - self._sums(low, weights))


def _with_level(array: Any, own: Mask, column: int) -> Any:
    """With a term's columns zero, except any that is `column`."""
    chosen = (np.arange(len(own)) == column).astype(float)
    if not sp.issparse(array):
        return np.where(own, chosen, array)
    return array * ~own + sp.csr_array(np.ones((array.shape[0], 1))) @ sp.csr_array(chosen[None])


def _jumps(moved: Any, array: Any) -> Mask:
    moved, array = sp.csr_array(moved), sp.csr_array(array)
    sizes = np.maximum(abs(array).max(axis=0).toarray().ravel(), np.finfo(float).tiny)
    return (abs(moved - array) * (1 / sizes)).max(axis=1).toarray().ravel() > JUMP
