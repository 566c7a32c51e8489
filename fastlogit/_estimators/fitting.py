"""What `LogisticRegression` and `LogisticRegressionCV` share: from parameters and data to fitted attributes."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastlogit._designs.design import Design
from fastlogit._estimators import reporting
from fastlogit._estimators.model import LogisticModel
from fastlogit._estimators.penalties import PenaltyShape
from fastlogit._inputs.data import Data
from fastlogit._solvers import sgd
from fastlogit._solvers.descent import Settings
from fastlogit._solvers.penalty import Penalty
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.solve import solve
from fastlogit._types import Floats


class FittingModel(LogisticModel):
    tol: float
    max_iter: int
    solver: str
    multi_class: str
    verbose: int
    fit_intercept: bool
    intercept_scaling: Any
    random_state: Any
    penalty_factor: Any
    lower_bounds: Any
    upper_bounds: Any
    standardize: bool
    batch_size: Any = 1
    learning_rate: Any = "auto"

    def _penalty_shape(self, data: Data) -> PenaltyShape:
        scaling = 1.0 if isinstance(self.intercept_scaling, str) else self.intercept_scaling
        return PenaltyShape.of(
            data,
            fit_intercept=self.fit_intercept,
            penalty_factor=self.penalty_factor,
            lower_bounds=self.lower_bounds,
            upper_bounds=self.upper_bounds,
            standardize=self.standardize,
            intercept_scaling=scaling if self.solver == "liblinear" else None,
        )

    def _goes_one_versus_rest(self, n_classes: int) -> bool:
        by_solver = self.solver == "liblinear" and self.multi_class != "multinomial"
        return n_classes > 2 and (self.multi_class == "ovr" or by_solver)

    def _sgd_settings(self) -> Settings:
        return Settings(
            None if isinstance(self.batch_size, str) else self.batch_size,
            None if isinstance(self.learning_rate, str) else self.learning_rate,
            int(check_random_state(self.random_state).randint(2**31)) << 31,
        )

    def _solve(
        self, design: Design, penalty: Penalty, start: Floats | None = None, report: Any = None
    ) -> tuple[Solution, list[Progress]]:
        """Fit one model, with this estimator's solver and limits. One-versus-rest has a `Progress` for each class."""
        if self._goes_one_versus_rest(len(design.class_totals)):
            return self._solve_each_class(design, penalty, start, report)
        progress = Progress(self.tol, self.max_iter, report)
        if self.solver == "sgd":
            return sgd.fit(design, penalty, progress, self._sgd_settings(), start), [progress]
        return solve(design, penalty, progress, start), [progress]

    def _solve_each_class(
        self, design: Design, penalty: Penalty, start: Floats | None, report: Any
    ) -> tuple[Solution, list[Progress]]:
        solutions, progresses = [], []
        for k in range(design.n_margins):
            own = np.array([k])
            solution, progress = self._solve(
                design.one_versus_rest(k), penalty.margins(own), None if start is None else start[:, own], report
            )
            solutions.append(solution)
            progresses += progress
        return self._side_by_side(solutions), progresses

    @staticmethod
    def _side_by_side(solutions: list[Solution]) -> Solution:
        """Each class's own solution, as one with the worst status."""
        worst = max(solutions, key=lambda solution: solution.status.value)
        coef = np.hstack([solution.coef for solution in solutions])
        return replace(worst, coef=coef, loss=sum(solution.loss for solution in solutions))

    def _has_failed(self, solution: Solution) -> bool:
        # SGD with tol=0 asks for a number of epochs, and has had them.
        counted = self.solver == "sgd" and self.tol == 0 and solution.status is Status.OUT_OF_ITERATIONS
        return solution.status is not Status.CONVERGED and not counted

    def _fit_penalty(self, data: Data, penalty: Penalty, start: Floats | None = None, quiet: bool = False) -> None:
        """Fit, warn if need be, and only then set the attributes."""
        with reporting.progress_bar() if self.verbose and not quiet else nullcontext() as report:
            solution, progresses = self._solve(data.design, penalty, start, report)
        if self._has_failed(solution):
            reporting.warn_unless_converged(solution, data, self.max_iter, stacklevel=5)
        self._set_model(solution.coef, data.classes, data.schema, len(progresses) > 1)
        self.solver_ = "sgd" if self.solver == "sgd" else "newton"
        self.converged_ = solution.status is Status.CONVERGED
        self.n_iter_ = np.array([progress.n_iter for progress in progresses], np.int32)
        self.history_ = replace(progresses[0], steps=[step for part in progresses for step in part.steps]).history()
        self._memory = sgd.Memory(float(data.design.class_totals.sum()))
