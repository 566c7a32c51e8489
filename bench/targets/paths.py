"""Many fits at once. The gap of a path or a cross-validation is the worst gap of its fits."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import sklearn.linear_model
from sklearn.model_selection import StratifiedKFold

from .. import glmnet, reference
from ..errors import Failed, Skipped
from ..heat import SKIPPED, Entry, Heat
from ..peers import CONTENDERS, OURS, PATIENCE, THREADS, adelie_path, answer_of, largest_alpha
from ..problem import GAP, Answer, Problem
from ..processes import collect, stream
from ..timing import Run, fastest, tighten, tolerances_from
from ..workloads import load
from .figure import Figure, cap, entry, from_heat, speed_up

FOLDS = 5
CS = np.logspace(-4, 4, 10).tolist()  # what Cs=10 means
ADELIE_TOLERANCE = 3e-8  # it just misses, so the search is seen to find the loosest that does not
GLMNET_TOLERANCE = 1e-8
MULTINOMIAL = {"fashion": np.logspace(-4, -1, 10).tolist(), "digits-l1": np.logspace(-3, 0, 10).tolist()}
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
    fit: Any = {OURS: _our_path, "adelie": adelie_path, "glmnet": glmnet.path}[name]
    alphas, small = _strengths(problem), problem.miniature()
    fit(small, _strengths(small)[:3], loosest)
    CONTENDERS[name].prepare(problem)
    yield from tighten(partial(fit, problem, alphas), gap_of, tolerances_from(loosest), budget=4)


def lasso_path() -> Iterator[Figure]:
    problem = load("wide-l1")
    optima = reference.path_optima(problem, (1 / _strengths(problem)).tolist())
    ours = entry(OURS, path_attempts, OURS, None, optima)
    peers = [entry("adelie", path_attempts, "adelie", ADELIE_TOLERANCE, optima, package="adelie")]
    try:
        glmnet.check_installed()
        peers.append(entry("glmnet", path_attempts, "glmnet", GLMNET_TOLERANCE, optima))
    except Skipped as reason:
        peers.append(Entry("glmnet", error=f"{SKIPPED}: {reason}"))
    yield from_heat(Heat("100-point lasso path, wide-l1", str(problem), 2, ours, peers))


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


def time_against_warm_starts(workload: str) -> Iterator[list[float]]:
    from fastlogit import LogisticRegression, LogisticRegressionCV

    problem, Cs = load(workload), MULTINOMIAL[workload]
    splits = list(StratifiedKFold(FOLDS).split(problem.X, problem.y))

    def by_hand() -> Any:
        losses = np.zeros(len(Cs))
        for train, test in splits:
            model = LogisticRegression(l1_ratio=problem.l1_ratio, warm_start=True)
            X, held_out = problem.X[train], problem.X[test]
            for at, C in enumerate(Cs):
                chances = model.set_params(C=C).fit(X, problem.y[train]).predict_log_proba(held_out)
                losses[at] -= chances[np.arange(len(test)), problem.y[test]].mean()
        return model.set_params(C=Cs[losses.argmin()]).fit(problem.X, problem.y)

    search = LogisticRegressionCV(Cs=Cs, cv=splits, l1_ratios=[problem.l1_ratio], scoring="neg_log_loss")
    (ours, found), (theirs, wanted) = fastest(partial(search.fit, problem.X, problem.y), 4), fastest(by_hand, 4)
    chosen = replace(problem, C=wanted.C)
    yield [ours, theirs, chosen.gap(answer_of(found), chosen.objective(answer_of(wanted)))]


def against_warm_starts(workload: str) -> Iterator[Figure]:
    [(ours, theirs, gap)] = collect(time_against_warm_starts, workload)
    if not abs(gap) <= GAP:
        raise Failed(f"the two models' objectives differ by {gap:.1e}")
    yield speed_up(f"5 folds × 10 strengths, {workload}", ours, "a loop of warm starts", theirs, 2)
