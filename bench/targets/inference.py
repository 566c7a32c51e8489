"""Coefficients with standard errors."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..processes import collect, interpreter_with
from ..timing import fastest
from ..workloads import load
from .figure import Figure, check, speed_up


def _fastlogit(X: np.ndarray, y: np.ndarray) -> tuple[Any, Any]:
    from fastlogit import infer

    result = infer(X, y)
    return result.coef, result.std_err


def _statsmodels(X: np.ndarray, y: np.ndarray) -> tuple[Any, Any]:
    from statsmodels.discrete.discrete_model import Logit

    result = Logit(y, np.column_stack([np.ones(len(y)), X])).fit(disp=False)
    return result.params, result.bse


def time_inference(ours: bool) -> Iterator[list[Any]]:
    problem, estimate = load("tall"), _fastlogit if ours else _statsmodels
    estimate(problem.X[:2000], problem.y[:2000])
    seconds, estimates = fastest(lambda: estimate(problem.X, problem.y), budget=3)
    yield [seconds, *np.array(estimates).tolist()]


def standard_errors() -> Iterator[Figure]:
    interpreter_with("statsmodels")
    [(ours, coef, std_err)] = collect(time_inference, True)
    [(theirs, their_coef, their_std_err)] = collect(time_inference, False, package="statsmodels")
    check("coefficients", coef, their_coef, 1e-6)
    check("standard errors", std_err, their_std_err, 1e-6)
    yield speed_up("coefficients with standard errors, tall", ours, "statsmodels Logit", theirs, 20)
