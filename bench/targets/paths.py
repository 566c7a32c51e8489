"""Many fits at once. The gap of a path or a cross-validation is the worst gap of its fits."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sklearn.linear_model
from sklearn.model_selection import StratifiedKFold

from .. import reference
from ..heat import Entry, Heat
from ..peers import OURS, PATIENCE, THREADS, adelie_path, answer_of, largest_alpha
from ..problem import Answer, Problem
from ..processes import stream
from ..timing import Run, tighten, tolerances_from
from ..workloads import load
from .figure import Figure, cap, entry, from_heat

FOLDS = 5
CS = np.logspace(-4, 4, 10).tolist()  # what Cs=10 means
ADELIE_TOLERANCE = 3e-8  # it just misses, so the search is seen to find the loosest that does not
CV_SOLVERS = {"newton-cholesky": 3e-4, "lbfgs": 3e-5}  # with the tolerances to start from
CV_PATIENCE = 2  # times the usual cap, since one run is 51 fits


def worst_gap(problem: Problem, Cs: Iterable[float], answers: Iterable[Answer], optima: Iterable[float]) -> float:
    return max(replace(problem, C=C).gap(answer, least) for C, answer, least in zip(Cs, answers, optima, strict=True))


def _strengths(problem: Problem) -> np.ndarray:
    """glmnet's default for wide data: a hundred strengths over two decades."""
    return largest_alpha(problem) * np.geomspace(1, 0.01, 100)


def _our_path(problem: Problem, alphas: np.ndarray, tol: Any) -> tuple[Any, Any]:
    from fastlogit import logistic_path

    path = logistic_path(problem.X, problem.y, l1_ratio=1.0, alphas=alphas)
    return path.coefs, path.intercepts


def path_attempts(name: str, loosest: float | None, optima: list[float]) -> Iterator[Run]:
    def gap_of(path: tuple[Any, Any]) -> float:
        coefs, intercepts = path
        return worst_gap(
            problem, 1 / alphas, zip(coefs if name == OURS else coefs.toarray(), intercepts, strict=True), optima
        )

    problem = load("wide-l1")
    fit: Any = _our_path if name == OURS else adelie_path
    alphas, small = _strengths(problem), problem.miniature()
    fit(small, _strengths(small)[:3], loosest)
    yield from tighten(partial(fit, problem, alphas), gap_of, tolerances_from(loosest), budget=4)


def lasso_path() -> Iterator[Figure]:
    problem = load("wide-l1")
    optima = reference.path_optima(problem, (1 / _strengths(problem)).tolist())
    ours = entry(OURS, path_attempts, OURS, None, optima)
    peer = entry("adelie", path_attempts, "adelie", ADELIE_TOLERANCE, optima, package="adelie")
    yield from_heat(Heat("100-point lasso path, wide-l1", str(problem), 2, ours, [peer]))


def _training_sets(problem: Problem) -> Iterator[Problem]:
    for rows, _ in StratifiedKFold(FOLDS).split(problem.X, problem.y):
        yield replace(problem, X=problem.X[rows], y=problem.y[rows])


def _cross_validate(solver: str, problem: Problem, tol: float | None) -> Any:
    options = {"Cs": len(CS), "cv": FOLDS, "scoring": "neg_log_loss"}
    if solver == OURS:
        from fastlogit import LogisticRegressionCV

        return LogisticRegressionCV(**options).fit(problem.X, problem.y)
    options |= {"solver": solver, "tol": tol, "max_iter": PATIENCE, "n_jobs": THREADS}
    return sklearn.linear_model.LogisticRegressionCV(**options).fit(problem.X, problem.y)


def _cross_validation_gap(problem: Problem, optima: list[list[float]], model: Any) -> float:
    """The worst over each fold and strength, and the final fit. `optima` has a row a fold, then one for all rows."""
    paths = model.coefs_paths_[1] if isinstance(model.coefs_paths_, dict) else model.coefs_paths_  # a dict before 1.10
    paths = paths.reshape(FOLDS, len(CS), -1)[:, np.argsort(model.Cs_)]
    gaps = [
        worst_gap(fold, CS, ((w[:-1], w[-1]) for w in path), least)
        for fold, path, least in zip(_training_sets(problem), paths, optima[:-1], strict=True)
    ]
    chosen = np.abs(np.log(np.divide(CS, model.C_))).argmin()
    return max(*gaps, replace(problem, C=CS[chosen]).gap(answer_of(model), optima[-1][chosen]))


def cross_validation_attempts(solver: str, loosest: float | None, optima: list[list[float]]) -> Iterator[Run]:
    problem = load("tall")
    _cross_validate(solver, problem.miniature(), 0.1)
    fit, gap_of = partial(_cross_validate, solver, problem), partial(_cross_validation_gap, problem, optima)
    yield from tighten(fit, gap_of, tolerances_from(loosest))


def cross_validation() -> Iterator[Figure]:
    problem = load("tall")
    optima = [
        *(reference.path_optima(fold, CS) for fold in _training_sets(problem)),
        reference.path_optima(problem, CS),
    ]
    ours = entry(OURS, cross_validation_attempts, OURS, None, optima)
    peers = [
        Entry(f"sklearn-{solver}", *stream(cross_validation_attempts, solver, tol, optima, cap=CV_PATIENCE * cap()))
        for solver, tol in CV_SOLVERS.items()
    ]
    yield from_heat(Heat("5-fold LogisticRegressionCV, 10 strengths, tall", str(problem), 10, ours, peers))
