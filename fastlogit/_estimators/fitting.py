"""What `LogisticRegression` and `LogisticRegressionCV` share: from parameters and data to fitted attributes."""

from __future__ import annotations

from contextlib import nullcontext
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fastlogit._designs.design import Design
from fastlogit._errors import ParameterError
from fastlogit._estimators import reporting
from fastlogit._estimators.model import LogisticModel
from fastlogit._estimators.penalties import PenaltyShape
from fastlogit._inputs.data import Data, check_classes_only
from fastlogit._inputs.placement import check_on_host
from fastlogit._penalties.penalty import Penalty
from fastlogit._saving.means import Means, needed_means
from fastlogit._solvers.multilabel import solve_labels
from fastlogit._solvers.one_versus_rest import fit_each_class
from fastlogit._solvers.online import sgd
from fastlogit._solvers.online.descent import Settings
from fastlogit._solvers.online.memory import Memory
from fastlogit._solvers.online.proof import Proof
from fastlogit._solvers.paths.extrapolation import Fit
from fastlogit._solvers.progress import Progress, Solution, Status
from fastlogit._solvers.solve import solve
from fastlogit._types import Floats


class FittingModel(LogisticModel):
    penalty: str | None
    tol: float
    max_iter: int
    solver: str
    multi_class: str
    verbose: int
    fit_intercept: bool
    intercept_scaling: Any
    random_state: Any
    penalty_factor: Any
    penalty_groups: Any
    lower_bounds: Any
    upper_bounds: Any
    standardize: bool
    device: str | None
    batch_size: Any = 1
    learning_rate: Any = "auto"

    def _check_solver(self) -> None:
        if self.solver in ("sgd", "ftrl"):
            self._check_stochastic(f"solver={self.solver!r}")

    def _check_groups(self, largest_l1_ratio: float) -> None:
        if self.penalty_groups is not None and not largest_l1_ratio and self.penalty not in ("l2", None, "none"):
            name = "l1_ratios=[1]" if hasattr(self, "l1_ratios") else "l1_ratio=1"
            raise ParameterError(
                f"penalty_groups shapes the L1 term, but the l1_ratio is 0. Set {name} for a group lasso, or "
                "penalty='l2' for a ridge, which has no groups."
            )

    def _check_stochastic(self, subject: str) -> None:
        """Refuse what only Newton's method can fit."""
        check_classes_only(self.labels, subject)
        if self.penalty_groups is not None:
            raise ParameterError(f"{subject} cannot be used with penalty_groups, which needs Newton's method.")
        check_on_host(self.device, subject)

    def _penalty_shape(self, data: Data) -> PenaltyShape:
        scaling = 1.0 if isinstance(self.intercept_scaling, str) else self.intercept_scaling
        return PenaltyShape.of(
            data,
            fit_intercept=self.fit_intercept,
            penalty_factor=self.penalty_factor,
            penalty_groups=self.penalty_groups,
            lower_bounds=self.lower_bounds,
            upper_bounds=self.upper_bounds,
            standardize=self.standardize,
            intercept_scaling=scaling if self.solver == "liblinear" else None,
        )

    def _goes_one_versus_rest(self, n_classes: int) -> bool:
        by_solver = self.solver == "liblinear" and self.multi_class != "multinomial"
        return n_classes > 2 and (self.multi_class == "ovr" or by_solver) and self.labels != "multilabel"

    def _sgd_settings(self) -> Settings:
        return Settings(
            self.batch_size,
            None if isinstance(self.learning_rate, str) else self.learning_rate,
            int(check_random_state(self.random_state).randint(2**31)) << 31,
        )

    def _solve(self, design: Design, penalty: Penalty, progress: Progress, start: Floats | None) -> Solution:
        if self.solver == "sgd":
            if design.on_device:
                design.on_device.storage.refuse()
            return sgd.fit(design, penalty, progress, self._sgd_settings(), start, Proof(design, penalty, solve))
        return solve(design, penalty, progress, start)

    def _solve_whole(self, data: Data, penalty: Penalty, progress: Progress, start: Floats | None) -> Solution:
        """A fit of which each step is a whole model, and so can be shown to callbacks."""
        return self._solve(data.design, penalty, progress, start)

    def _means_of(self, data: Data, coef: Floats) -> Means | None:
        """A hashed model has no use for them."""
        return None if getattr(self, "hash_bits", None) else needed_means(data.design.column_means, coef)

    def _has_failed(self, solution: Solution) -> bool:
        # SGD with tol=0 asks for a number of epochs, and has had them.
        counted = self.solver == "sgd" and self.tol == 0 and solution.status is Status.OUT_OF_ITERATIONS
        return solution.status is not Status.CONVERGED and not counted

    def _fit_penalty(self, data: Data, penalty: Penalty, start: Floats | None = None, quiet: bool = False) -> None:
        """Fit, warn if need be, and only then set the attributes."""
        progresses: list[Progress] = []

        def new_progress() -> Progress:
            progresses.append(Progress(self.tol, self.max_iter, report))
            return progresses[-1]

        def fit(design: Design, penalty: Penalty, start: Floats | None) -> list[Fit]:
            return [(self._solve(design, penalty, progress := new_progress(), start), progress.n_iter)]

        one_versus_rest = self._goes_one_versus_rest(len(data.classes))
        with reporting.progress_bar() if self.verbose and not quiet else nullcontext() as report:
            if data.design.loss.is_multilabel:
                solution = solve_labels(data.design, penalty, new_progress, start)
            elif one_versus_rest:
                [(solution, _)] = fit_each_class(fit, data.design, penalty, start)
            else:
                solution = self._solve_whole(data, penalty, new_progress(), start)
        if self._has_failed(solution):
            reporting.warn_unless_converged(solution, data, self.max_iter, stacklevel=5)
        means = self._means_of(data, solution.coef)
        self._set_model(solution.coef, data.classes, data.schema, one_versus_rest)
        self._means, self._has_offset = means, data.design.has_offset
        self.solver_ = "sgd" if self.solver == "sgd" else "newton"
        self.converged_, self.gap_ = solution.status is Status.CONVERGED, solution.gap
        n_iters = [progress.n_iter for progress in progresses]
        self.n_iter_ = np.array(n_iters if one_versus_rest else [max(n_iters, default=0)], np.int32)
        whole = reduce(add, progresses or [Progress()])
        self.history_, self.route_ = whole.history(), str(whole.work)
        self._memory = Memory(sum(data.design.class_totals.tolist()))
