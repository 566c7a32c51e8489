"""A path of the group lasso, against adelie. Its gap is the worst gap of its fits."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import entr, expit

from ..heat import Heat
from ..peers import OURS, THREADS
from ..problem import Problem
from ..timing import Run, tighten, tolerances_from
from ..workloads import load, thinned
from .figure import Figure, entry, from_heat

TARGET = 3
ADELIE_TOLERANCE = 1e-7  # its default
SHAPES = {"wide": 5, "categorical": 12}  # with the size of their groups


def _problem(shape: str) -> Problem:
    if shape == "wide":
        return load("wide-l1")
    rng, n_levels = np.random.default_rng(13), SHAPES[shape]
    habits = rng.normal(size=(15_000, 1)) + 1.5 * rng.normal(size=(15_000, 25))  # so that the columns are related
    codes = np.digitize(habits, np.linspace(-4, 4, n_levels - 1))
    X = sp.hstack([sp.eye_array(n_levels, format="csr")[own] for own in codes.T], format="csr")
    margins = X[:, : 8 * n_levels] @ rng.normal(0, 0.6, 8 * n_levels)
    return Problem(*thinned(X, (margins + rng.logistic(size=len(margins)) > 1).astype(int)), C=1.0, l1_ratio=1.0)


def _norms(values: np.ndarray, size: int) -> np.ndarray:
    """Of each group, for rows of coefficients."""
    return np.linalg.norm(values.reshape(*values.shape[:-1], -1, size), axis=-1)


def _strengths(problem: Problem, size: int) -> np.ndarray:
    return _norms(problem.X.T @ (problem.y - problem.y.mean()), size).max() / size**0.5 * np.geomspace(1, 0.01, 100)


def _fit(name: str, problem: Problem, size: int, alphas: np.ndarray, tol: float | None) -> tuple[Any, np.ndarray]:
    X, y = problem.X, problem.y
    if name == OURS:
        from fastlogit import logistic_path

        path = logistic_path(X, y, alphas=alphas, penalty_groups=np.arange(X.shape[1]) // size, tol=tol or 1e-4)
        return path.coefs[:, 0], path.intercepts[:, 0]
    import adelie

    matrix = adelie.matrix.sparse(sp.csc_matrix(X), n_threads=THREADS) if sp.issparse(X) else np.asfortranarray(X)
    options = {"tol": tol, "irls_tol": tol, "early_exit": False, "progress_bar": False, "n_threads": THREADS}
    groups, labels = np.arange(0, X.shape[1], size), adelie.glm.binomial(y.astype(float))
    state = adelie.grpnet(matrix, labels, groups=groups, lmda_path=alphas / len(y), **options)
    return state.betas, state.intercepts


def _lower_bounds(problem: Problem, size: int) -> list[float]:
    """The dual objective at the residuals of a tight path, which is a bound however good that path is."""
    alphas, y = _strengths(problem, size), problem.y[:, None]
    coefs, intercepts = _fit(OURS, problem, size, alphas, 1e-8)
    residuals = expit(problem.X @ coefs.T + intercepts) - y
    above, below = np.maximum(residuals, 0), np.maximum(-residuals, 0)
    balance = np.minimum(above.sum(axis=0), below.sum(axis=0))
    residuals = above * (balance / above.sum(axis=0)) - below * (balance / below.sum(axis=0))
    residuals *= np.minimum(alphas * size**0.5 / _norms((problem.X.T @ residuals).T, size).max(axis=1), 1)
    return (entr(abs(residuals)) + entr(1 - abs(residuals))).sum(axis=0).tolist()


def attempts(name: str, shape: str, loosest: float | None, bounds: list[float]) -> Iterator[Run]:
    def gap_of(path: tuple[Any, np.ndarray]) -> float:
        coefs = path[0].toarray() if sp.issparse(path[0]) else path[0]
        margins = problem.X @ coefs.T + path[1]
        losses = (np.logaddexp(0, margins) - problem.y[:, None] * margins).sum(axis=0)
        return float(((losses + alphas * size**0.5 * _norms(coefs, size).sum(axis=1)) / bounds).max() - 1)

    problem, size = _problem(shape), SHAPES[shape]
    alphas = _strengths(problem, size)
    _fit(name, problem, size, alphas[:2], loosest)
    yield from tighten(partial(_fit, name, problem, size, alphas), gap_of, tolerances_from(loosest), budget=4)


def against_adelie(shape: str) -> Iterator[Figure]:
    problem = _problem(shape)
    bounds = _lower_bounds(problem, SHAPES[shape])
    ours = entry(OURS, attempts, OURS, shape, None, bounds)
    peer = entry("adelie", attempts, "adelie", shape, ADELIE_TOLERANCE, bounds, package="adelie")
    work = f"100-point group lasso path, {shape}, in groups of {SHAPES[shape]}"
    yield from_heat(Heat(work, str(problem), TARGET, ours, [peer]))
