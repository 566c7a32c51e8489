"""One pass of SGD or FTRL over the columns that a batch touches, toward the optimum of all rows so far.

SGD gives each column the step 1 / (ridge + stiffness). The stiffness has a term that keeps one row's move stable, one
that grows as the root of the curvature before, and a share of that curvature. Were it the whole curvature, the ridge
would need only its place in the step, as a prior. A longer step forgets earlier rows, and the ridge's pull with them,
so the coefficients decay by the share that is forgotten. Columns that are mostly not zero are centred.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from fastlogit import _native
from fastlogit._online import sgd
from fastlogit._online.descent import Settings
from fastlogit._online.memory import N_SUMS, NONZERO
from fastlogit._penalty import Penalty
from fastlogit._types import Floats

RIDGE, LASSO, BOUNDS = range(3)  # a column's terms, as in src/sgd.pyx
ROW_STIFFNESS = 0.1
ROOT_SHARE = 1.0
CURVATURE_SHARE = 0.1
FTRL_RATE = 1.0  # over the root of a row's number of entries
FITTED_SHARE = 0.5  # of an earlier fit's curvature: it has solved the weak directions too


def terms_of(penalty: Penalty, n_columns: int, n_margins: int) -> Floats:
    """For each column and the intercept: its strengths of L2 and L1, its lower bounds, and its upper bounds."""
    l1 = np.zeros((n_columns + 1, 1)) if penalty.l1 is None else penalty.l1
    return np.hstack([penalty.l2, l1, *sgd.box(penalty, n_margins)])


@dataclass
class Lesson:
    """A batch, with a row of `coef`, `records` and `terms` for each column that it touches, and for the intercept.

    The methods change `coef` and `records`, and return the rows' loss, each before it was learnt.
    """

    matrix: _native.Touched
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

    @property
    def variance(self) -> float:
        """Of a class's indicator: the curvature of a row, were the columns of no use."""
        totals, total, variance = self.class_totals, sum(self.class_totals), 0.0
        prior = total / self.n_rows
        for own in totals:
            share = (own + prior) / (total + len(totals) * prior)
            variance += share * (1 - share)
        return variance / len(totals)

    def by_ftrl(self, settings: Settings) -> float:
        inherited = self.fitted_weight and self.variance * self.fitted_weight**2 / sum(self.class_totals)
        rate, is_scaled = settings.learning_rate or FTRL_RATE, settings.learning_rate is None
        return _native.ftrl_rows(*self._rows(), self.coef, self.records, self.terms, rate, is_scaled, inherited)

    def _rows(self) -> tuple[_native.Matrix, Floats, Floats | None, Floats | None]:
        return self.matrix, self.y, self.weights, None if self.offset is None else self.offset.ravel()

    def by_sgd(self, settings: Settings) -> float:
        (matrix, y, weights, offset), (size, n_margins), terms = self._rows(), self.coef.shape, self.terms
        rate, batch_size = settings.learning_rate, min(settings.batch_size or matrix.n_rows, matrix.n_rows)
        may_centre = rate is None and self.fit_intercept and not (terms.item(-1, RIDGE) or terms.item(-1, LASSO))
        schedule = _native.Schedule(self.matrix, self.records, terms, self.n_rows, may_centre)
        coef, steps = sgd.coef_and_steps(size, n_margins, 3, matrix.is_sparse)
        coef[:], bounds, credits = self.coef, None, None
        if not self.is_smooth:
            bounds = terms[:, BOUNDS:].reshape(size, 2, n_margins).swapaxes(0, 1).copy().reshape(2, -1)
            credits = self.records[:, N_SUMS:].flatten()
        if (shift := schedule.shift) is not None:
            matrix = _native.Shifted(matrix, shift)
            coef[-1] += (shift[:, None] * coef[:-1]).sum(axis=0)

        total = self.records.item(-1, NONZERO)
        fitted_share = self.fitted_weight / (self.fitted_weight + total)
        constants = (
            self.variance,
            self.fitted_weight / total,
            (rate or 0) * self.n_rows / (batch_size * total),
            ROW_STIFFNESS + sgd.BATCH_STIFFNESS * (batch_size - 1),
            ROOT_SHARE,
            CURVATURE_SHARE + FITTED_SHARE * fitted_share,
        )
        order = np.arange(matrix.n_rows) if self.weights is None else self.weights.nonzero()[0]
        if len(order) > 1:
            order = _native.shuffled_nearby(order, settings.seed + self.n_rows)
        longest_move, loss = sgd.LONGEST_MOVE if rate is None else math.inf, 0.0
        for done, rows in sgd.chunks(order, batch_size, matrix, n_margins, entries_per_step=2):
            schedule.write(steps, done, *constants)
            if not self.fit_intercept:
                steps[0, -1] = 0
            data = matrix, rows, y, weights, offset
            loss += _native.sgd_rows(*data, coef, steps, bounds, credits, batch_size, longest_move, True)

        self.coef[:] = coef
        if shift is not None:
            self.coef[-1] -= (shift[:, None] * coef[:-1]).sum(axis=0)
        if credits is not None:
            self.records[:, N_SUMS:] = credits.reshape(size, -1)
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
