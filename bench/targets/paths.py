"""A path of the lasso. Its gap is the worst gap of its fits."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .. import glmnet, reference
from ..errors import Skipped
from ..heat import SKIPPED, Entry, Heat
from ..peers import CONTENDERS, OURS, adelie_path, largest_alpha
from ..problem import Answer, Problem
from ..timing import Run, tighten, tolerances_from
from ..workloads import load
from .figure import Figure, entry, from_heat

ADELIE_TOLERANCE = 3e-8  # it just misses, so the search is seen to find the loosest that does not
GLMNET_TOLERANCE = 1e-8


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
    yield from_heat(Heat("100-point lasso path, wide-l1", str(problem), 5, ours, peers))
