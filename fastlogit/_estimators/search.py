"""Every fit of a cross-validation, and the choice among them."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from fastlogit import _threads
from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._estimators import parameters, reporting
from fastlogit._estimators.fitting import FittingModel
from fastlogit._estimators.scoring import Judge
from fastlogit._estimators.splits import Split, training_part
from fastlogit._solvers import costs, folds
from fastlogit._solvers.path import solve_path
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import Progress, Solution
from fastlogit._solvers.trail import Fit
from fastlogit._types import Floats, Indices

LEAST_THREADED_PASS = 3 * costs.CALL  # below it, folds on several threads would only take turns at the interpreter
MOST_THREADED_ENTRIES = 1 << 25  # since each thread copies its working set
TIE = 1e-12  # relative: equal counts of right rows, spread differently over the folds, have means that round apart


class Search:
    """Fits and scores the folds as `model` would. The arrays' first three axes are folds, l1_ratios and alphas."""

    def __init__(self, model: FittingModel, judge: Judge, splits: list[Split], alphas: Floats, ratios: Floats) -> None:
        design, shape = judge.data.design, (len(splits), len(ratios), len(alphas))
        assert isinstance(design, LocalDesign)
        parameters.check_path_size(np.prod(shape), design.n_margins, design.n_columns)
        self.model, self.design, self.alphas, self.order = model, design, alphas, np.argsort(-alphas, kind="stable")
        self.judge, self.splits = judge, splits
        self.coefs = np.empty((*shape, design.n_columns + 1, design.n_margins))
        self.scores, self.n_iter = np.empty(shape), np.empty(shape, np.int32)
        self.trained = np.empty((len(splits), design.n_classes), bool)  # whether a fold saw a class
        self._failures: dict[tuple[int, int, int], Solution] = {}
        self._is_abandoned = False
        with reporting.counting_bar(self.scores.size, model.verbose) as self._advance:
            for first in range(0, len(splits), folds.MOST_TOGETHER):
                group = range(first, min(first + folds.MOST_TOGETHER, len(splits)))
                parts = [training_part(design, splits[fold][0], fold) for fold in group]
                shapes = [model._penalty_shape(replace(judge.data, design=part)) for part in parts]
                self.trained[group] = [part.class_totals > 0 for part in parts]
                for mix, ratio in enumerate(ratios.tolist()):
                    self._fit_group(group, mix, parts, [shape.at(1, ratio) for shape in shapes])
                    for fold in group:
                        self.scores[fold, mix] = judge.scores(splits[fold][1], self.coefs[fold, mix], alphas, ratio)

    @property
    def failure(self) -> Solution | None:
        """The first fit that did not converge."""
        return self._failures[min(self._failures)] if self._failures else None

    def _fit_group(self, group: range, mix: int, parts: list[LocalDesign], units: list[Penalty]) -> None:
        design, alphas, is_newton = self.design, self.alphas[self.order], self.model.solver != "sgd"

        def fit_fold(k: int) -> None:
            with self._abandoning_on_error():
                for step, fit in zip(self.order, self._path(parts[k], units[k], alphas), strict=True):
                    self._keep((group[k], mix, step), *fit)

        is_midsize = costs.one_pass(design) >= LEAST_THREADED_PASS and design.n_entries <= MOST_THREADED_ENTRIES
        if is_newton and folds.suit(design, parts):
            together = folds.solve_folds(design, parts, units, alphas, self._new_progress)
            for step, fits in zip(self.order, together, strict=True):
                for fold, fit in zip(group, fits, strict=True):
                    self._keep((fold, mix, step), *fit)
        elif is_newton and is_midsize and not units[0].is_smooth:
            with self._abandoning_on_error():
                _threads.run(fit_fold, len(parts))  # since coordinate descent has only one thread
        else:
            for k in range(len(parts)):
                fit_fold(k)

    @contextmanager
    def _abandoning_on_error(self) -> Iterator[None]:
        """After Ctrl-C or an error on one thread, the others stop at their next step."""
        try:
            yield
        except CancelledError:
            return  # the cause is raised where it arose
        except BaseException:
            self._is_abandoned = True
            raise

    def _new_progress(self) -> Progress:
        def stop_if_abandoned(*_: float) -> None:
            if self._is_abandoned:
                raise CancelledError

        return Progress(self.model.tol, self.model.max_iter, stop_if_abandoned)

    def _keep(self, at: tuple[int, int, int], solution: Solution, n_iter: int) -> None:
        self.coefs[at], self.n_iter[at] = solution.coef, n_iter
        if self.model._has_failed(solution):
            self._failures[at] = solution
        self._advance()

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
            yield from solve_path(design, unit, alphas, self._new_progress)

    def mean_coef(self, chosen: tuple[Indices, Indices, Indices]) -> Floats:
        """The mean of some fits. A fold has no say about a class that it never saw, if another fold did."""
        trained = self.trained[chosen[0]]
        says = trained if self.design.n_margins > 1 else trained.all(axis=1, keepdims=True)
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
            losses = [self.judge.losses(self.splits[fold][1], self.coefs[fold, at_ratio, at_alpha]) for fold in among]
            best = np.sum(losses, axis=0).argmin()
        return at_ratio[best], at_alpha[best]
