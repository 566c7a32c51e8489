"""Every fit of a cross-validation, and the choice among them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._estimators import parameters, reporting
from fastlogit._estimators.fitting import FittingModel
from fastlogit._estimators.scoring import Judge
from fastlogit._estimators.splits import Split, training_part
from fastlogit._solvers import folds
from fastlogit._solvers.path import solve_path
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import Solution
from fastlogit._solvers.trail import Fit
from fastlogit._types import Floats, Indices


class Search:
    """Fits and scores the folds as `model` would. The arrays' first three axes are folds, l1_ratios and alphas."""

    def __init__(self, model: FittingModel, judge: Judge, splits: list[Split], alphas: Floats, ratios: Floats) -> None:
        design, shape = judge.data.design, (len(splits), len(ratios), len(alphas))
        assert isinstance(design, LocalDesign)
        parameters.check_path_size(np.prod(shape), design.n_margins, design.n_columns)
        self.model, self.design, self.alphas = model, design, alphas
        self.coefs = np.empty((*shape, design.n_columns + 1, design.n_margins))
        self.scores, self.n_iter = np.empty(shape), np.empty(shape, np.int32)
        self.failure: Solution | None = None  # the first fit that did not converge
        with reporting.counting_bar(self.scores.size, model.verbose) as advance:
            for first in range(0, len(splits), folds.MOST_TOGETHER):
                group = range(first, min(first + folds.MOST_TOGETHER, len(splits)))
                parts = [training_part(design, splits[fold][0], fold) for fold in group]
                shapes = [model._penalty_shape(replace(judge.data, design=part)) for part in parts]
                for mix, ratio in enumerate(ratios.tolist()):
                    for k, step, fit in self._fits(parts, [shape.at(1, ratio) for shape in shapes]):
                        self._keep((group[k], mix, step), *fit)
                        advance()
                    for fold in group:
                        self.scores[fold, mix] = judge.scores(splits[fold][1], self.coefs[fold, mix], alphas, ratio)

    def _keep(self, at: tuple[int, int, int], solution: Solution, n_iter: int) -> None:
        self.coefs[at], self.n_iter[at] = solution.coef, n_iter
        if self.failure is None and self.model._has_failed(solution):
            self.failure = solution

    def _fits(self, parts: list[LocalDesign], units: list[Penalty]) -> Iterator[tuple[int, int, Fit]]:
        """Each fit, after the index of its part and of its strength."""
        model, order = self.model, np.argsort(-self.alphas, kind="stable")
        if model.solver != "sgd" and folds.suit(self.design, parts):
            together = folds.solve_folds(self.design, parts, units, self.alphas[order], model.tol, model.max_iter)
            for step, fits in zip(order, together, strict=True):
                yield from ((k, step, fit) for k, fit in enumerate(fits))
        else:
            for k, (part, unit) in enumerate(zip(parts, units, strict=True)):
                path = self._path(part, unit, self.alphas[order])
                yield from ((k, step, fit) for step, fit in zip(order, path, strict=True))

    def _path(self, design: Design, unit: Penalty, alphas: Floats) -> Iterator[Fit]:
        model = self.model
        if model._goes_one_versus_rest(len(design.class_totals)):
            # One class after another, since a path under way holds a Hessian.
            paths = [
                list(self._path(design.one_versus_rest(k), unit.margins(np.array([k])), alphas))
                for k in range(design.n_margins)
            ]
            for fits in zip(*paths, strict=True):
                yield model._side_by_side([solution for solution, _ in fits]), max(n_iter for _, n_iter in fits)
        elif model.solver == "sgd" and np.count_nonzero(design.class_totals) > 1:
            start = None
            for alpha in alphas:
                solution, (progress,) = model._solve(design, unit.scaled(alpha), start)
                start = solution.coef
                yield solution, progress.n_iter
        else:
            yield from solve_path(design, unit, alphas, model.tol, model.max_iter)

    def choose(self, by_fold: bool, one_standard_error: bool) -> tuple[Indices, Indices, Indices]:
        """The folds that have scores, and for each the index of its l1_ratio and of its alpha."""
        scored = np.flatnonzero(~np.isnan(self.scores).all(axis=(1, 2)))
        if not len(scored):
            raise ValueError("No fold has a score: the held-out rows have no weight, or the scorer gives only NaN.")
        # With alphas before l1_ratios, ties fall as they do in scikit-learn.
        scores = np.where(np.isnan(self.scores), -np.inf, self.scores)[scored].swapaxes(1, 2)
        means = scores.mean(axis=0)
        if by_fold and not one_standard_error:
            at_alpha, at_ratio = np.unravel_index(scores.reshape(len(scored), -1).argmax(axis=1), means.shape)
            return scored, at_ratio, at_alpha
        best, mix = np.unravel_index(means.argmax(), means.shape)
        if one_standard_error and np.isfinite(means[best, mix]):
            error = scores[:, best, mix].std() / np.sqrt(max(len(scored) - 1, 1))
            best = np.where(means[:, mix] >= means[best, mix] - error, self.alphas, -1).argmax()
        return scored, np.full(len(scored), mix), np.full(len(scored), best)
