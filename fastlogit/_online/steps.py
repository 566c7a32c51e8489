"""One pass of SGD or FTRL over the columns that a batch touches, toward the optimum of all rows so far."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastlogit import _native
from fastlogit._designs.storage import Storage
from fastlogit._errors import ColumnError
from fastlogit._inputs.label_order import are_ordered
from fastlogit._inputs.schema import Schema
from fastlogit._losses import ABSENT_MARGIN
from fastlogit._online.descent import Settings, check_stable
from fastlogit._online.memory import N_SUMS, NONZERO, SQUARES, SUM, Records, with_room
from fastlogit._online.sgd import bounds_of
from fastlogit._online.state import State
from fastlogit._penalty import Penalty
from fastlogit._types import Floats, Indices

RIDGE, LASSO, BOUNDS = range(3)  # a column's terms, as in src/online/records.pyx
FTRL_RATE = 1.0  # over the root of a row's number of entries


def terms_of(penalty: Penalty, n_columns: int, n_margins: int) -> Floats:
    """For each column and the intercept: its strengths of L2 and L1, its lower bounds, and its upper bounds."""
    l1 = np.zeros((n_columns + 1, 1)) if penalty.l1 is None else penalty.l1
    return np.hstack([penalty.l2, l1, bounds_of(penalty, n_margins)])


@dataclass
class Lesson:
    """A batch, with a row of `coef`, `records` and `terms` for each column that it touches, and for the intercept.

    The methods change `coef` and `records`, and return the rows' loss, each before it was learnt.
    """

    matrix: _native.Touched
    order: Indices  # of the rows that have weight
    y: Floats
    weights: Floats | None
    offset: Floats | None  # a row for each margin
    coef: Floats
    records: Floats
    terms: Floats
    is_smooth: bool
    fit_intercept: bool
    n_rows: int  # so far, these included, as in `class_totals`
    class_totals: list[float]
    fitted_weight: float

    def by_ftrl(self, settings: Settings) -> float:
        arrays = self.order, self.y, self.weights, self.offset, self.coef, self.records, self.terms, self.is_smooth
        rate, is_scaled = settings.learning_rate or FTRL_RATE, settings.learning_rate is None
        return _native.ftrl_rows(
            self.matrix, *arrays, rate, is_scaled, self.n_rows, self.class_totals, self.fitted_weight
        )

    def by_sgd(self, settings: Settings) -> float:
        matrix, terms = self.matrix, self.terms
        self.records[:, :N_SUMS] += matrix.sums
        descent = _native.Descent(
            *(matrix, self.y, self.weights, self.offset, self.coef, self.records, terms[:, RIDGE]),
            *((None, None) if self.is_smooth else (terms[:, LASSO], terms[:, BOUNDS:])),
            *(self.n_rows, min(settings.batch_size or matrix.n_rows, matrix.n_rows), settings.learning_rate or 0),
            *(self.fit_intercept, self.class_totals),
        )
        loss = descent.run_batch(self.order, matrix.sums, self.fitted_weight)
        descent.write(self.coef)
        return loss

    def each_class(self, method: str, settings: Settings) -> float:
        """One-versus-rest, with the arrays laid out as a multinomial model's."""
        n_margins, total, sums, loss = self.coef.shape[1], sum(self.class_totals), self.records[:, :N_SUMS].copy(), 0.0
        for k, own_total in enumerate(self.class_totals):
            state = slice(N_SUMS + 2 * k, N_SUMS + 2 * k + 2)
            own = replace(
                self,
                y=(self.y == k) * 1.0,
                offset=None if self.offset is None else self.offset[k],
                coef=self.coef[:, [k]],
                records=np.hstack([sums, self.records[:, state]]),
                terms=self.terms.take([RIDGE, LASSO, BOUNDS + k, BOUNDS + n_margins + k], axis=1),
                class_totals=[total - own_total, own_total],
            )
            loss += own.learn(method, settings)
            self.coef[:, k] = own.coef[:, 0]
            self.records[:, :N_SUMS], self.records[:, state] = own.records[:, :N_SUMS], own.records[:, N_SUMS:]
        return loss

    def learn(self, method: str, settings: Settings) -> float:
        return self.by_ftrl(settings) if method == "ftrl" else self.by_sgd(settings)


def learn(
    state: State,
    storage: Storage,
    y: Floats,
    weights: Floats | None,
    offset: Floats | None,
    settings: Settings,
    find_terms: Callable[[State, _native.Touched, Floats], tuple[Floats, bool]],
    fit_intercept: bool,
    before: State | None,
) -> None:
    """It works on a copy of the columns that the batch touches, and puts them back only once nothing can fail.

    `before` is the state before the batch was read. `find_terms` gives the columns' penalty, and if it is smooth.
    """
    matrix, memory, n_margins = _native.Touched(storage.matrix, weights), state.memory, len(state.rows)
    if not matrix.is_finite:
        raise _fault_of(storage, matrix)
    order = np.arange(len(y)) if weights is None else weights.nonzero()[0]
    if not (n_rows := len(order)):
        return
    if n_rows > 1 and memory.method == "sgd":
        order = _native.shuffled_nearby(order, settings.seed + memory.n_rows + n_rows)
    elif are_ordered(y):
        _native.shuffle(order, settings.seed)
    columns, n_columns = matrix.columns, storage.shape[1]
    rows, store = with_room(state.rows, n_columns, axis=1), memory.records or Records.empty(n_columns, n_margins)
    store.reserve(n_columns)
    places, records = store.take(columns)
    if before is not None and before.schema.fills is not None:
        _fill_earlier_rows(records, columns, before.schema, state.schema)
    coef = np.empty((len(places), n_margins))
    _native.copy_rows(rows.T, columns, coef, True)
    coef[-1] = state.intercept

    own_totals: Any = np.bincount(y.astype(np.intp), weights, max(n_margins, 2))
    totals = own_totals + (0.0 if memory.class_totals is None else memory.class_totals)
    if max(map(abs, state.intercept.tolist())) > -0.9 * ABSENT_MARGIN:
        known_weight = memory.fitted_weight + records[-1, NONZERO]
        _admit_absent_classes(coef, matrix.sums[:, SUM] / matrix.sums[-1, SUM], own_totals, known_weight, fit_intercept)
    lesson = Lesson(
        *(matrix, order, y, weights, offset, coef, records, *find_terms(state, matrix, records)),
        *(fit_intercept, memory.n_rows + n_rows, totals.tolist(), memory.fitted_weight),
    )
    loss = (lesson.each_class if state.one_versus_rest else lesson.learn)(memory.method, settings)
    if not math.isfinite(np.add.reduce(coef, axis=None) + loss):
        check_stable(math.inf)

    store.put(columns, places, records)
    _native.copy_rows(rows.T, columns, coef, False)
    state.rows, state.intercept, store.n_columns = rows, coef[-1].copy(), n_columns
    memory.records, memory.n_rows, memory.class_totals = store, lesson.n_rows, totals
    memory.loss, memory.scored_weight = memory.loss + loss, memory.scored_weight + matrix.sums.item(-1)


def _fill_earlier_rows(records: Floats, columns: Indices, before: Schema, now: Schema) -> None:
    """Rows before a column's first number read as 0, which would swamp its variance. Count them at its mean."""
    assert before.fills is not None
    assert now.fills is not None
    for at in np.flatnonzero((before.fills.weights == 0) & (now.fills.weights > 0)) if now.hashing is None else ():
        own, mean = np.flatnonzero(columns == (now.encoding.starts[at] if now.encoding else at)), now.fills.means[at]
        if not records[own, NONZERO].any():
            records[own, :N_SUMS] = records[-1, NONZERO] * np.array([mean, mean**2, mean != 0])


def _fault_of(storage: Storage, matrix: _native.Touched) -> ValueError:
    storage.check_finite()
    if not np.isfinite(matrix.sums[-1]).all():
        return ValueError("The weights are so large that their sum overflows.")
    column = matrix.columns[np.isfinite(matrix.sums[:, SQUARES]).argmin()]
    return ColumnError("The values in column {column} are too large to square in float64. Rescale it.", int(column))


def _admit_absent_classes(
    coef: Floats, mean: Floats, arrived: Floats, known_weight: float, fit_intercept: bool
) -> None:
    """No step could climb back from probability zero. Columns far from zero can need as large an intercept."""
    if len(intercept := coef[-1]) > 1:
        margins = mean @ coef
        admitted = (np.maximum(intercept, margins) < 0.9 * ABSENT_MARGIN) & (arrived > 0)
        intercept[admitted] = fit_intercept * (margins.max() - np.log1p(known_weight) - margins + intercept)[admitted]
    elif abs(intercept[0]) == -ABSENT_MARGIN and arrived[int(intercept[0] < 0)]:
        intercept[0] = np.sign(intercept[0]) * np.log1p(known_weight)
