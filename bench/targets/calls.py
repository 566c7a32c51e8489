"""Single calls: the sigmoid, the fused pass and prediction."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from ..peers import fastlogit_model
from ..problem import Problem
from ..processes import collect
from ..timing import duration, side_by_side
from ..workloads import load, thinned
from .figure import Figure, at_most, check, speed_up


def time_sigmoid() -> Iterator[list[float]]:
    from fastlogit import kernels

    z = np.random.default_rng(0).normal(scale=5, size=100_000)
    exact, out = 1 / (1 + np.exp(-z.astype(np.longdouble))), np.empty_like(z)
    ulps = np.abs(kernels.sigmoid(z) - exact) / np.spacing(exact.astype(np.float64))
    yield [float(ulps.max()), *side_by_side(lambda: kernels.sigmoid(z, out=out), lambda: expit(z, out=out))]


def sigmoid() -> Iterator[Figure]:
    [(ulps, ours, theirs)] = collect(time_sigmoid, OMP_NUM_THREADS="1")
    yield speed_up("sigmoid, 100,000 float64, one thread", ours, "scipy.special.expit", theirs, 6)
    yield at_most("sigmoid, largest error", ulps, 4, "{:.2g} ulp", baseline="long double")


def _reads(work: str, ours: float, read: float, bound: float, remark: str = "") -> Figure:
    return at_most(work, ours / read, bound, ours=duration(ours), baseline=f"X @ w, {duration(read)}", remark=remark)


def time_fused_pass() -> Iterator[list[float]]:
    from fastlogit import kernels

    problem = load("tall")
    X, y = problem.X, problem.y.astype(np.float64)
    w = np.random.default_rng(0).normal(scale=0.1, size=X.shape[1])
    margins = problem.margins((w, 0.5))
    errors = problem.errors(margins).ravel()
    loss, *gradient = kernels.gradient(X, y, w, 0.5)
    check("loss", loss, problem.loss(margins), 1e-10)
    check("gradient", np.append(*gradient), np.append(errors @ X, errors.sum()), 1e-10)
    yield side_by_side(lambda: kernels.gradient(X, y, w, 0.5), lambda: X @ w)


def fused_pass() -> Iterator[Figure]:
    [(ours, read)] = collect(time_fused_pass)
    yield _reads("fused loss and gradient, tall", ours, read, 1.5)


def _twin_models(problem: Problem) -> tuple[Any, LogisticRegression]:
    """A quick fit by fastlogit, and a scikit-learn model that holds the same coefficients."""
    X, y = thinned(problem.X, problem.y, 2000)
    ours, theirs = fastlogit_model(replace(problem, X=X, y=y)), LogisticRegression()
    for name in "coef_", "intercept_", "classes_", "n_features_in_":
        setattr(theirs, name, getattr(ours, name))
    return ours, theirs


def time_batch() -> Iterator[list[float]]:
    problem = load("tall")
    X, (ours, theirs) = problem.X, _twin_models(problem)
    w = ours.coef_[0]
    check("probabilities", ours.predict_proba(X), theirs.predict_proba(X), 1e-12)
    yield side_by_side(lambda: ours.predict_proba(X), lambda: X @ w, lambda: theirs.predict_proba(X))


def predict_batch() -> Iterator[Figure]:
    [(ours, read, theirs)] = collect(time_batch)
    yield _reads("predict_proba, tall", ours, read, 1.2, f"scikit-learn: {duration(theirs)}")


def time_row(workload: str) -> Iterator[list[float]]:
    problem = load(workload)
    row, (ours, theirs) = problem.X[:1].copy(), _twin_models(problem)
    check("probabilities", ours.predict_proba(row), theirs.predict_proba(row), 1e-12)
    yield side_by_side(lambda: ours.predict_proba(row), lambda: theirs.predict_proba(row), calls=200)


def predict_row(workload: str) -> Iterator[Figure]:
    [(ours, theirs)] = collect(time_row, workload)
    yield speed_up(f"predict_proba, one row of {workload}", ours, "scikit-learn", theirs, 200)
