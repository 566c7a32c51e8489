"""Probabilities and their slopes, averaged over a fit's rows, with exact derivatives by the parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import logit

from fastlogit import _native, _threads
from fastlogit._inference.delta import Uncertainty
from fastlogit._inference.groupings import counting_order
from fastlogit._inference.model import Model
from fastlogit._inference.variables import Altered, Setting, Variables
from fastlogit._types import Floats, Indices, Mask

MOST_GRADIENTS = 1 << 27  # figures x coefficients: 1 GB
_BLOCK_VALUES, _LEAST_BLOCK, _MOST_SETTINGS, _TASKS = 1 << 16, 256, 32, 16
# Any average leans a little on a level that only one cluster has. Its error is void if that is most of its variance.
BLIND_SHARE = 0.5
# What a probability is on the scale where a comparison is a difference, and the derivative.
SCALES: dict[str, Callable[[Floats], tuple[Floats, Floats]]] = {
    "difference": lambda p: (p, np.ones_like(p)),
    "ratio": lambda p: (np.log(p), 1 / p),
    "odds_ratio": lambda p: (logit(p), 1 / (p * (1 - p))),
}


class Averages(NamedTuple):
    """Settings x groups x classes. Of two classes, only the second is there."""

    values: Floats  # NaN where they are not estimable
    uncertainty: Uncertainty
    linear: Uncertainty | None  # settings x groups x linear predictors, for their means, if any direction is blind

    def rounded(self) -> Floats:
        """With the 0 or 1 to which separation drives a probability."""
        return np.where(self.uncertainty.are_lost(), self.values.round(8), self.values)

    def compared(self, firsts: Indices, seconds: Indices, scale: str) -> tuple[Floats, Floats]:
        """Between pairs of settings, the differences of the probabilities on a scale, and their errors."""
        values, slopes = SCALES[scale](self.rounded())
        slopes = np.where(self.uncertainty.are_lost(), np.nan, slopes)[..., None]

        def change(values: Floats) -> Floats:
            return values[seconds] - values[firsts]

        uncertainty = self.uncertainty.through(lambda root: change(slopes * root))
        return change(values), uncertainty.errors(are_blind(self.linear and self.linear.through(change)))


def are_blind(linear: Uncertainty | None) -> Mask:
    """For slopes and differences, whose linear predictors show it more plainly than their probabilities."""
    return np.zeros(1, bool) if linear is None else linear.are_blind().max(axis=-1, keepdims=True)


def most_figures(model: Model) -> int:
    return MOST_GRADIENTS // (max(model.n_probabilities - 1, 1) * (len(model.terms.names) + 8))


def check_size(n_figures: int, model: Model) -> None:
    if n_figures > (most := most_figures(model)):
        raise ValueError(f"That asks for {n_figures:,} averages, and the limit for this model is {most:,}.")


def probabilities(model: Model, variables: Variables, settings: Sequence[Setting], groups: Indices | None) -> Averages:
    """`groups` numbers each row's from 0, and each has a row with weight."""
    averager = _Averager(model, variables, groups)
    check_size(len(settings) * len(averager.totals) * averager.n_classes, model)
    most = max(_MOST_SETTINGS // (averager.n_classes * averager.n_predictors), 1)
    batches = [averager.means(altered, None) for altered in variables.altered(settings, most)]
    return averager.averages(*map(np.concatenate, zip(*batches, strict=True)))


def slopes(model: Model, variables: Variables, tangent: Altered) -> Averages:
    averager = _Averager(model, variables, None)
    return averager.averages(*averager.means(next(variables.altered([{}], 1)), tangent))


class _Averager:
    def __init__(self, model: Model, variables: Variables, groups: Indices | None) -> None:
        self.model, design = model, variables.design
        self.coef = np.zeros((design.n_columns + 1, (fitted := model.by_predictor(model.parameters)).shape[1]))
        self.coef[self.fitted] = fitted
        self.coef[-1] -= 0 if model.shift is None else model.shift @ fitted[:-1]
        self.n_predictors, self.n_classes = fitted.shape[1], model.n_probabilities
        self.weights, self.offsets = design.weights, None if design.offset is None else model.offsets(design.offset)
        order = np.arange(design.n_rows) if design.weights is None else np.flatnonzero(design.weights)
        counts, self.totals = np.array([len(order)]), design.class_totals.sum(keepdims=True)
        if groups is not None:
            groups = groups[order]
            self.totals = np.bincount(groups, None if self.weights is None else self.weights[order])
            counts = np.bincount(groups)
            order = order[counting_order(groups)]
        # The tasks depend on the data alone, so that the sums do not depend on the number of threads.
        step, ends = max(len(order) // _TASKS, 16 * _LEAST_BLOCK), counts.cumsum()
        self.tasks = [
            (group, order[start : min(start + step, end)])
            for group, end in enumerate(ends.tolist())
            for start in range(end - counts[group], end, step)
        ]

    @property
    def fitted(self) -> Indices:
        return np.append(self.model.kept, -1)

    def means(self, altered: Altered, tangent: Altered | None) -> tuple[Floats, Floats, Floats]:
        """Settings x groups: each class's value, its gradient by each predictor's coefficients, and the mean row."""
        model, n_settings = self.model, len(altered.scales)
        coef = self.coef if model.unknown is None else np.hstack([self.coef, model.unknown])
        matrix, moving = _Matrix(altered, coef), None if tangent is None else _Matrix(tangent, coef)
        step = max(_BLOCK_VALUES // (n_settings * self.n_classes * self.n_predictors), _LEAST_BLOCK)

        def task(number: int) -> list[Any]:
            rows = self.tasks[number][1]
            blocks = (self._sums(matrix, moving, rows[at : at + step]) for at in range(0, len(rows), step))
            total = next(blocks)
            for block in blocks:
                total = [before + more for before, more in zip(total, block, strict=True)]
            return total

        with np.errstate(all="ignore"):
            found = _threads.run(task, len(self.tasks))
        groups = np.array([group for group, _ in self.tasks])
        adder = sp.csc_array((1 / self.totals[groups], groups, np.arange(len(groups) + 1)))
        values, gradients, rows = (
            (adder @ np.reshape(sums, (len(sums), -1))).reshape(-1, *sums[0].shape).swapaxes(0, 1)
            for sums in zip(*found, strict=True)
        )
        return values, gradients.reshape(*values.shape, self.n_predictors, -1), rows

    def _sums(self, matrix: _Matrix, moving: _Matrix | None, rows: Indices) -> list[Floats]:
        parts, size = matrix.rows(rows), self.n_predictors
        products = matrix.times_coef(parts, len(rows))
        predictors = products[..., :size] if self.offsets is None else products[..., :size] + self.offsets[rows, None]
        weights = None if self.weights is None else self.weights[rows]
        is_unknown = np.abs(products[..., size:]).max(axis=(0, 2), initial=0) > 1
        if moving is None:
            values, by_predictor, _ = self.model.response.derivatives(predictors)
            gradients = matrix.sums(parts, by_predictor, weights)
        else:
            products = moving.times_coef(moving_parts := moving.rows(rows), len(rows))
            _, by_predictor, bends = self.model.response.derivatives(predictors, products[..., :size])
            assert bends is not None
            values = np.einsum("iskl,isl->isk", by_predictor, products[..., :size])
            gradients = matrix.sums(parts, bends, weights) + moving.sums(moving_parts, by_predictor, weights)
            is_unknown |= moving.breaks_relation(moving_parts, products[..., size:])
            matrix, parts = moving, moving_parts
        total = np.where(is_unknown[:, None], np.nan, _weighted_sum(values, weights))
        if self.model.uncertainty.blind is None:
            return [total, gradients, np.zeros((len(total), 1))]
        return [total, gradients, matrix.sums(parts, np.ones((len(rows), len(total), 1)), weights)[:, 0]]

    def averages(self, values: Floats, gradients: Floats, rows: Floats) -> Averages:
        uncertainty, linear = self.model.uncertainty.through(self.model.by_predictor), None
        if uncertainty.blind is not None:
            rows = self._centred(rows)
            linear = uncertainty.through(lambda root: np.tensordot(rows, root, 1))
        gradients = np.where(np.isnan(values)[..., None, None], np.nan, self._centred(gradients))
        return Averages(
            values, uncertainty.through(lambda root: np.tensordot(gradients, root, ([4, 3], [0, 1]))), linear
        )

    def _centred(self, sums: Floats) -> Floats:
        """From sums of [X, 1] to those of the fitted columns."""
        sums = sums[..., self.fitted]
        return sums if self.model.shift is None else sums - sums[..., -1:] * np.append(self.model.shift, 0)


class _Matrix:
    """Products with an altered [X, 1], in some rows and under all its settings at once."""

    def __init__(self, altered: Altered, coef: Floats) -> None:
        self.altered, self.coef, self.shape = altered, coef, (len(altered.scales), coef.shape[1])
        self.ends = np.cumsum([1, *(part.shape[1] for part in altered.parts)])
        adder = sp.csc_array(
            (np.ones(len(coef)), altered.sources, np.arange(len(coef) + 1)), (self.ends[-1], len(coef))
        )
        by_source = adder @ (altered.scales.T[:, :, None] * coef[:, None]).reshape(len(coef), -1)
        self.constant, *self.by_part = np.split(by_source, self.ends[:-1])

    def rows(self, rows: Indices) -> list[Any]:
        is_range = rows[-1] - rows[0] == len(rows) - 1  # as they rise
        return [part[rows[0] : rows[-1] + 1] if is_range else part[rows] for part in self.altered.parts]

    def times_coef(self, parts: list[Any], n_rows: int) -> Floats:
        """Rows x settings x the columns of `coef`."""
        total = _product(parts[0], self.by_part[0])
        total += self.constant
        for part, coef in zip(parts[1:], self.by_part[1:], strict=True):
            total += _product(part, coef)
        return total.reshape(n_rows, *self.shape)

    def sums(self, parts: list[Any], values: Floats, weights: Floats | None) -> Floats:
        """From rows x settings x any axes, to settings x those in one x columns."""
        flat = values.reshape(len(values), -1)
        flat = flat if weights is None else flat * weights[:, None]
        by_source = np.vstack([_weighted_sum(flat, None), *(_product(part.T, flat) for part in parts)])
        by_column = by_source[self.altered.sources].T.reshape(self.shape[0], -1, len(self.coef))
        return by_column * self.altered.scales[:, None]

    def breaks_relation(self, parts: list[Any], moves: Floats) -> bool:
        """For a tangent, whose units are not the rows': whether its moves in the unknown directions fail to cancel."""
        if not moves.size:
            return False
        sizes = _Matrix(self.altered._replace(scales=abs(self.altered.scales)), abs(self.coef[:, -moves.shape[2] :]))
        return bool((np.abs(moves) > 1e-5 * sizes.times_coef(list(map(abs, parts)), len(moves))).any())


def _product(left: Any, right: Floats) -> Floats:
    """Not by BLAS, whose own threads would fight the pool's."""
    return left @ right if sp.issparse(left) else _native.product(left.astype(np.float64, copy=False), right)


def _weighted_sum(values: Floats, weights: Floats | None) -> Floats:
    return np.einsum("i...->...", values) if weights is None else np.einsum("i,i...->...", weights, values)
