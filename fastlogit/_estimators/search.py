"""Every fit of a cross-validation, and the choice among them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from fastlogit import _threads
from fastlogit._designs.design import Design
from fastlogit._estimators import parameters
from fastlogit._estimators.estimator import Estimator
from fastlogit._estimators.scoring import FoldScorer
from fastlogit._estimators.splits import RowDesign, Split, training_part
from fastlogit._estimators.walk import Walk
from fastlogit._penalty import Penalty
from fastlogit._problem import Progress, Solution
from fastlogit._solvers.one_versus_rest import fit_each_class
from fastlogit._solvers.paths.extrapolation import Fit
from fastlogit._solvers.paths.path import solve_path
from fastlogit._types import Floats, Indices

MOST_SIDE_BY_SIDE_PASS = 3e6  # up to here, threads gain more from a fold each than from sharing passes
TIE = 1e-12  # relative: equal counts of right rows, spread differently over the folds, have means that round apart


class Search:
    """The folds' fits and scores. The arrays' first three axes are folds, l1_ratios and alphas."""

    def __init__(
        self, model: Estimator, fold_scorer: FoldScorer, splits: list[Split], alphas: Floats, ratios: Floats
    ) -> None:
        design, shape = fold_scorer.data.design, (len(splits), len(ratios), len(alphas))
        assert isinstance(design, RowDesign)
        parameters.check_path_size(math.prod(shape), design.n_margins, design.n_columns)
        self.model, self.design, self.alphas, self.order = model, design, alphas, np.argsort(-alphas, kind="stable")
        self.fold_scorer, self.splits, self.ratios = fold_scorer, splits, ratios
        self.coefs = np.empty((*shape, design.n_columns + 1, design.n_margins))
        self.scores, self.n_iter = np.empty(shape), np.empty(shape, np.int32)
        self.trained = np.empty((len(splits), design.n_classes), bool)  # whether a fold saw a class
        self._failures: dict[tuple[int, int, int], Solution] = {}

    def fit(self, advance: Callable[[], object]) -> None:
        """Fit each fold at each penalty as the model would."""
        paths = [(fold, mix) for fold in range(len(self.splits)) for mix in range(len(self.ratios))]
        if self.model.solver != "sgd" and self.design.pass_cost <= MOST_SIDE_BY_SIDE_PASS:
            _threads.run(lambda at: self._fit_path(*paths[at], advance), len(paths))
        else:
            for fold, mix in paths:
                self._fit_path(fold, mix, advance)
        for fold, mix in paths:
            self.scores[fold, mix] = self.fold_scorer.scores(
                self.splits[fold][1], self.coefs[fold, mix], self.alphas, float(self.ratios[mix])
            )

    def take(self, walk: Walk, depths: list[float]) -> None:
        """Take the fits that a walk has made."""
        for number, fold in enumerate(walk.folds):
            self.trained[number] = fold.problem.design.class_totals > 0
            for step, depth in enumerate(depths):
                self._keep((number, 0, step), fold.exact.solutions.pop(depth), fold.exact.n_iter[depth])
                self.scores[number, 0, step] = -fold.exact.losses[depth]

    def _keep(self, at: tuple[int, int, int], solution: Solution, n_iter: int) -> None:
        self.coefs[at], self.n_iter[at] = solution.coef, n_iter
        if self.model._has_failed(solution):
            self._failures[at] = solution

    @property
    def failure(self) -> Solution | None:
        """The first fit that did not converge."""
        return self._failures[min(self._failures)] if self._failures else None

    def _fit_path(self, fold: int, mix: int, advance: Callable[[], object]) -> None:
        model, part = self.model, training_part(self.design, self.splits[fold][0], fold)
        unit = model._penalty_shape(replace(self.fold_scorer.data, design=part)).at(1, float(self.ratios[mix]))
        self.trained[fold] = part.class_totals > 0
        one_versus_rest = model._goes_one_versus_rest(part.n_classes) or part.loss.is_multilabel
        fits = fit_each_class(self._fits, part, unit) if one_versus_rest else self._fits(part, unit, None)
        for step, (solution, n_iter) in zip(self.order, fits, strict=True):
            self._keep((fold, mix, step), solution, n_iter)
            advance()

    def _fits(self, design: Design, unit: Penalty, start: Floats | None) -> Iterator[Fit]:
        alphas = self.alphas[self.order]
        if self.model.solver != "sgd" or np.count_nonzero(design.class_totals) < 2:
            yield from solve_path(design, unit, alphas, self._new_progress)
            return
        for alpha in alphas:
            solution = self.model._solve(design, unit.scaled(alpha), progress := self._new_progress(), start)
            start = solution.coef
            yield solution, progress.n_iter

    def _new_progress(self) -> Progress:
        return Progress(self.model.tol, self.model.max_iter)

    def mean_coef(self, chosen: tuple[Indices, Indices, Indices]) -> Floats:
        """The mean of some fits. A fold has no say about a class that it never saw, if another fold did."""
        trained = self.trained[chosen[0]]
        says = trained.reshape(len(trained), self.design.n_margins, -1).all(axis=2)
        says |= ~says.any(axis=0)
        return np.einsum("fjk,fk->jk", self.coefs[chosen], says / says.sum(axis=0))

    def choose(self, by_fold: bool, one_standard_error: bool) -> tuple[Indices, Indices, Indices]:
        """The folds that have scores, and for each the index of its l1_ratio and of its alpha."""
        scored = np.flatnonzero(~np.isnan(self.scores).all(axis=(1, 2)))
        if not len(scored):
            raise ValueError("No fold has a score: the held-out rows have no weight, or the scorer gives only NaN.")
        if by_fold and not one_standard_error:
            at_ratio, at_alpha = np.transpose([self._best(fold) for fold in scored[:, None]])
            return scored, at_ratio, at_alpha
        mix, best = self._best(scored)
        if one_standard_error and np.isfinite(self.scores[scored, mix, best]).all():
            scores = self.scores[scored, mix]
            means, error = scores.mean(axis=0), scores[:, best].std() / np.sqrt(max(len(scored) - 1, 1))
            best = np.where(means >= means[best] - error, self.alphas, -1).argmax()
        return scored, np.full(len(scored), mix), np.full(len(scored), best)

    def _best(self, among: Indices) -> tuple[np.intp, np.intp]:
        """The l1_ratio and alpha of the best mean score in some folds. Of equal scores, the least log loss wins."""
        means = np.where(np.isnan(self.scores), -np.inf, self.scores)[among].mean(axis=0)
        at_alpha, at_ratio = np.nonzero(np.isclose(means, means.max(), rtol=TIE, atol=0).T)
        best: int | np.intp = 0
        if len(at_alpha) > 1:
            best = np.sum([self._losses(fold, at_ratio, at_alpha) for fold in among], axis=0).argmin()
        return at_ratio[best], at_alpha[best]

    def _losses(self, fold: int, at_ratio: Indices, at_alpha: Indices) -> Floats:
        return self.fold_scorer.losses(self.splits[fold][1], self.coefs[fold, at_ratio, at_alpha])
