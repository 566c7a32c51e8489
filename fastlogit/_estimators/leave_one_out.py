"""The search of cv="loo". It has one fold, whose fits are of all rows, and whose scores are of left-out margins."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastlogit import _threads
from fastlogit._designs import prediction
from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.prediction import Output
from fastlogit._errors import ParameterError
from fastlogit._estimators.estimator import Estimator
from fastlogit._estimators.grid import Scales
from fastlogit._estimators.penalties import PenaltyShape
from fastlogit._estimators.scoring import FoldScorer, row_scores
from fastlogit._estimators.search import Search
from fastlogit._penalty import Penalty
from fastlogit._problem import Solution
from fastlogit._solvers.left_out import LeftOut, check_size
from fastlogit._solvers.one_versus_rest import fit_each_class
from fastlogit._solvers.paths.extrapolation import Fit
from fastlogit._solvers.paths.path import solve_path
from fastlogit._types import Floats, Indices

STRIDE, TURNED = 5.0, 1.1  # the default strengths fall by the first, until the loss is the second times its least
MOST_HALVINGS, FLAT = 3, 2e-3  # of the stride around the least loss, while its neighbours' is so much more
TRUSTED_GROWTH = 0.02  # of the loss, by leaving rows out: so small a step errs by far less than a percent
MOST_ERROR = 2e-3  # of the loss, that the rows which are not refitted may be expected to hold
FIRST_REFITS = 8
REFIT_BUDGET, REFIT_PASSES, REFIT_COST = 4e9, 30, 3e5  # in nanoseconds, for all; and what one takes


@dataclass
class Trial:
    solution: Solution
    n_iter: int
    score: float
    loss: float


class LeftOutSearch(Search):
    """After `choose`, it has the `probabilities` of the left-out rows."""

    def __init__(
        self,
        model: Estimator,
        fold_scorer: FoldScorer,
        shape: PenaltyShape,
        alphas: Floats | None,
        ratios: Floats,
        advance: Callable[[], object],
    ) -> None:
        if not isinstance(design := fold_scorer.data.design, LocalDesign):
            raise TypeError("cv='loo' needs X in the host's memory. Use folds, such as cv=5.")
        if model.solver == "sgd" or (shape.groups is not None and ratios.any()):
            raise ParameterError("cv='loo' cannot be used with SGD or penalty_groups. Use folds, such as cv=5.")
        self.model, self.fold_scorer, self.ratios, self.advance = model, fold_scorer, ratios, advance
        self.local, self.units = design, [shape.at(1, ratio) for ratio in ratios.tolist()]
        self.is_split = fold_scorer.one_versus_rest or design.loss.is_multilabel
        if not ratios.all():
            check_size(min(design.n_rows, design.n_columns) * (1 if self.is_split else design.n_margins))
        self.steppers = [
            [LeftOut(design.against_rest(k), unit.margin(k)) for k in range(design.n_margins)]
            if self.is_split
            else [LeftOut(design, unit)]
            for unit in self.units
        ]
        self.weights = np.ones(design.n_rows) if design.weights is None else design.weights
        self.trials: dict[float, list[Trial]] = {}
        if alphas is None:
            self._explore(*Scales(design, shape).strength_range(ratios))
            alphas = np.sort(list(self.trials))[::-1]
        for alpha in sorted(set(alphas.tolist()) - self.trials.keys(), reverse=True):
            self._try(alpha)
        super().__init__(model, fold_scorer, [(np.arange(design.n_rows),) * 2], alphas, ratios)
        self.trained[0], self.losses = design.class_totals > 0, np.empty(self.scores.shape)
        for step, alpha in enumerate(alphas.tolist()):
            for mix, trial in enumerate(self.trials[alpha]):
                self._keep((0, mix, step), trial.solution, trial.n_iter)
                self.scores[0, mix, step], self.losses[0, mix, step] = trial.score, trial.loss
        self.trials.clear()

    def _explore(self, strongest: float, weakest: float) -> None:
        def least(alpha: float) -> float:
            return min(trial.loss for trial in self.trials[alpha])

        for alpha in np.geomspace(strongest, weakest, math.ceil(math.log(strongest / weakest, STRIDE)) + 1).tolist():
            self._try(alpha)
            losses = np.array([[trial.loss for trial in trials] for trials in self.trials.values()])
            if (losses[-1] > TURNED * losses.min(axis=0)).all():
                break
        for _ in range(MOST_HALVINGS):
            alphas, best = sorted(self.trials), min(self.trials, key=least)
            around = alphas[max(alphas.index(best) - 1, 0) :][:3]
            if max(map(least, around)) > (1 + FLAT) * least(best):
                for other in sorted(set(around) - {best})[:2]:
                    self._try(math.sqrt(best) * math.sqrt(other))

    def _try(self, alpha: float) -> None:
        near = min(self.trials, key=lambda other: abs(other - alpha) / (other + alpha), default=None)
        trials = []
        for mix, unit in enumerate(self.units):
            start = None if near is None else self.trials[near][mix].solution.coef
            solution, n_iter = self._fit(self.local, unit, alpha, start)
            shifts = self._shifts(mix, alpha, solution.coef)
            trials.append(Trial(solution, n_iter, *self._score_and_loss(mix, alpha, solution.coef, shifts)))
            self.advance()
        self.trials[alpha] = trials

    def _fit(self, design: LocalDesign, unit: Penalty, alpha: float, start: Floats | None) -> Fit:
        def fit(design: Design, unit: Penalty, start: Floats | None) -> list[Fit]:
            return list(solve_path(design, unit, np.array([alpha]), self._new_progress, start))

        return (fit_each_class(fit, design, unit, start) if self.is_split else fit(design, unit, start))[0]

    def _shifts(self, mix: int, alpha: float, coef: Floats) -> Floats:
        parts = np.hsplit(coef, len(self.steppers[mix]))
        return np.hstack([each.shifts(alpha, part) for each, part in zip(self.steppers[mix], parts, strict=True)])

    def _margins(self, coef: Floats) -> Floats:
        return self.local.margins(coef) + (0 if self.local.offset is None else self.local.offset.T)

    def _row_scores(self, name: str, margins: Floats, rows: Indices | slice = slice(None)) -> Floats:
        loss, is_binary = self.local.loss, margins.shape[1] == 1 or self.local.loss.is_multilabel
        shares = loss.shares(self.local.y[rows])[:, None]
        return row_scores(np, name, margins[:, None], shares, is_binary, self.fold_scorer.one_versus_rest)[:, 0]

    def _moved(self, shifts: Floats) -> LocalDesign:
        """The design on which the fit of all rows has the left-out margins."""
        design = self.local
        offset = np.ascontiguousarray(shifts.T + (0 if design.offset is None else design.offset))
        return LocalDesign(design.storage, design.y, design.loss, design.weights, offset)

    def _score_and_loss(self, mix: int, alpha: float, coef: Floats, shifts: Floats) -> tuple[float, float]:
        loss = -float(np.average(self._row_scores("neg_log_loss", self._margins(coef) + shifts), weights=self.weights))
        if self.fold_scorer.scorer == "neg_log_loss":
            return -loss, loss
        scorer = replace(self.fold_scorer, data=replace(self.fold_scorer.data, design=self._moved(shifts)))
        return scorer.scores(np.arange(len(shifts)), coef[None], np.array([alpha]), float(self.ratios[mix]))[0], loss

    def _checked_shifts(self, mix: int, step: int) -> Floats:
        """One step is least exact for the rows that it moves most. Refit those, until the errors found are slight."""
        design, coef, alpha = self.local, self.coefs[0, mix, step], float(self.alphas[step])
        margins, shifts = self._margins(coef), self._shifts(mix, alpha, coef)

        def losses_at(shifts: Floats, rows: Indices | slice = slice(None)) -> Floats:
            return -self.weights[rows] * self._row_scores("neg_log_loss", margins[rows] + shifts[rows], rows)

        def refit(at: int) -> None:
            rest = design.with_weights(self.weights * (np.arange(design.n_rows) != (row := batch[at])))
            data = replace(self.fold_scorer.data, design=rest)
            unit = (
                self.model._penalty_shape(data).at(1, self.ratios[mix]) if self.model.standardize else self.units[mix]
            )
            shifts[row] = design.rows(np.array([row])).margins(self._fit(rest, unit, alpha, coef)[0].coef - coef)

        losses = losses_at(shifts)
        growths = np.maximum(losses - losses_at(0 * shifts), 0)
        affordable = int(REFIT_BUDGET / (REFIT_PASSES * design.pass_cost + REFIT_COST))
        order, done = np.argsort(-growths, kind="stable")[: min(affordable, np.count_nonzero(growths))], 0
        error = math.inf if growths.sum() > TRUSTED_GROWTH * losses.sum() else 0.0
        while error > MOST_ERROR * losses.sum() and len(batch := order[done : 2 * done + FIRST_REFITS]):
            _threads.run(refit, len(batch))
            errors, done = losses_at(shifts, batch) - losses[batch], done + len(batch)
            losses[batch] += errors
            error = (abs(errors.sum()) + np.linalg.norm(errors)) * growths[order[done:]].sum() / growths[batch].sum()
        return shifts

    def choose(self, by_fold: bool, one_standard_error: bool) -> tuple[Indices, Indices, Indices]:
        if one_standard_error and not isinstance(self.fold_scorer.scorer, str):
            raise ParameterError("With cv='loo', one_standard_error needs scoring='neg_log_loss' or 'accuracy'.")
        checked: dict[tuple[int, int], Floats] = {}

        def is_checked(mix: int, step: Any) -> bool:
            if (mix, step) in checked:
                return True
            checked[mix, step] = shifts = self._checked_shifts(mix, step)
            at = 0, mix, step
            self.scores[at], self.losses[at] = self._score_and_loss(mix, self.alphas[step], self.coefs[at], shifts)
            return False

        while True:
            _, (mix,), (step,) = super().choose(False, False)
            if is_checked(mix, step):
                break
        if one_standard_error:
            scores = self._row_scores(
                self.fold_scorer.scorer, self._margins(self.coefs[0, mix, step]) + checked[mix, step]
            )
            error = np.linalg.norm(self.weights * (scores - (best := self.scores[0, mix, step]))) / self.weights.sum()
            while not is_checked(mix, step := np.where(self.scores[0, mix] >= best - error, self.alphas, -1).argmax()):
                pass
        moved, coef = self._moved(checked[mix, step]), self.coefs[0, mix, step]
        if moved.loss.is_multilabel:
            self.probabilities = prediction.for_each_label(
                self._margins(coef) + checked[mix, step], Output.PROBABILITIES
            )
        else:
            self.probabilities = prediction.predict(
                moved.storage, coef, Output.PROBABILITIES, moved.offset, self.is_split
            )
        return np.array([0]), np.array([mix]), np.array([step])

    def _losses(self, fold: int, at_ratio: Indices, at_alpha: Indices) -> Floats:
        return self.losses[fold, at_ratio, at_alpha]
