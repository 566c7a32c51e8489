"""The regularisation path."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastlogit import _threads
from fastlogit._designs.design import Design
from fastlogit._errors import NamingColumns
from fastlogit._estimators import parameters, reporting
from fastlogit._estimators.penalties import PenaltyShape
from fastlogit._inputs.data import Data, read_data, with_class_weight
from fastlogit._inputs.schema import Reading
from fastlogit._penalty import Penalty
from fastlogit._problem import Progress, Solution, Status
from fastlogit._solvers import solve
from fastlogit._solvers.paths import path
from fastlogit._solvers.paths.extrapolation import NewProgress
from fastlogit._types import Floats, Mask

RIDGE_AS_L1_RATIO = 1e-3  # no strength keeps a ridge's columns out, so its path starts where this mix's would
_RULES = parameters.RULES | {
    "l1_ratio": parameters.number(0, 1, "[]"),
    "labels": parameters.choice("class", "soft"),
    "n_alphas": parameters.integer(1),
    "alpha_min_ratio": parameters.choice(None, otherwise=parameters.number(0, 1, "(]")),
}


@dataclass(frozen=True, eq=False, repr=False)
class LogisticPath:
    """The result of `logistic_path`, which describes the attributes."""

    alphas: Floats
    coefs: Floats
    intercepts: Floats
    deviance_explained: Floats
    names: np.ndarray
    classes: np.ndarray
    converged: Mask

    def __repr__(self) -> str:
        return (
            f"<LogisticPath: {len(self.alphas)} alphas from {self.alphas[0]:.4g} to {self.alphas[-1]:.4g}, "
            f"{len(self.names)} columns, {len(self.classes)} classes>"
        )


def logistic_path(
    X: Any,
    y: Any,
    *,
    l1_ratio: float = 1.0,
    alphas: Any = None,
    n_alphas: int = 100,
    alpha_min_ratio: float | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    class_weight: Any = None,
    fit_intercept: bool = True,
    penalty_factor: Any = None,
    penalty_groups: Any = None,
    lower_bounds: Any = None,
    upper_bounds: Any = None,
    standardize: bool = False,
    labels: str = "class",
    device: str | None = None,
    tol: float = 1e-4,
    max_iter: int = 100,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> LogisticPath:
    """Fit `LogisticRegression` at many strengths of the penalty, each to its optimum.

    Parameters
    ----------
    X : array, sparse matrix or table of shape (n_rows, n_features)
    y : array-like of shape (n_rows,)
    l1_ratio : float, default=1.0
        The share of the L1 norm, from 0 (ridge) to 1 (lasso).
    alphas : array-like, optional
        The strengths, in any order. By default they fall evenly in logarithm from the least strength that keeps
        every penalised column out. A ridge path starts at 1000 times the lasso's strength.
    n_alphas : int, default=100
        The number of default strengths.
    alpha_min_ratio : float, optional
        The last default strength over the first: 0.01 if there are more columns than rows, otherwise 0.0001.
    sample_weight, offset
        As in `LogisticRegression.fit`.
    class_weight, fit_intercept, penalty_factor, lower_bounds, upper_bounds, standardize, tol, max_iter, n_jobs
        As in `LogisticRegression`. `tol` and `max_iter` apply to each strength.
    penalty_groups : "columns", array-like or dict, optional
        As in `LogisticRegression`.
    labels : {"class", "soft"}, default="class"
        As in `LogisticRegression`.
    device : str, optional
        As in `LogisticRegression`.
    verbose : int, default=0
        If positive, show a progress bar.

    Returns
    -------
    result : object with these attributes
        alphas : ndarray of shape (n_alphas,)
        coefs : ndarray of shape (n_alphas, 1, n_columns) or (n_alphas, n_classes, n_columns)
        intercepts : ndarray of shape (n_alphas, 1) or (n_alphas, n_classes)
        deviance_explained : ndarray of shape (n_alphas,)
            1 - loss / null loss. The null model has only the intercept and the offset.
        names : ndarray of shape (n_columns,)
        classes : ndarray of shape (n_classes,)
        converged : ndarray of shape (n_alphas,)

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fastlogit import logistic_path
    >>> path = logistic_path(*load_breast_cancer(return_X_y=True), n_alphas=4, alpha_min_ratio=0.1, standardize=True)
    >>> (path.coefs != 0).sum(axis=(1, 2)).tolist()
    [0, 2, 4, 5]
    """
    parameters.check_parameters("logistic_path", locals(), _RULES)
    given = None if alphas is None else parameters.numbers("alphas", alphas, parameters.number(0))
    with _threads.using(n_jobs):
        data = read_data(X, y, sample_weight, offset, allow_device=True, reading=Reading(device=device), labels=labels)
        design = data.design
        parameters.check_path_size(n_alphas if given is None else len(given), design.n_margins, design.n_columns)
        with NamingColumns(data.schema.given_names):
            data = with_class_weight(data, class_weight)
            shape = PenaltyShape.of(
                data,
                fit_intercept=fit_intercept,
                penalty_factor=penalty_factor,
                penalty_groups=penalty_groups,
                lower_bounds=lower_bounds,
                upper_bounds=upper_bounds,
                standardize=standardize,
            )
            strongest = path.strongest_fit(data.design, shape.at(1, 1), max_iter)
            entry = path.entry_strength(data.design, shape.at(1, l1_ratio or RIDGE_AS_L1_RATIO), strongest)
            if given is None:
                least = alpha_min_ratio or (0.01 if design.n_columns > design.n_rows else 1e-4)
                given = (entry or 1.0) * np.geomspace(1, least, n_alphas)
            order = np.argsort(-given, kind="stable")

            unit, limits = shape.at(1, l1_ratio), partial(Progress, tol, max_iter)
            solutions = _solutions(data.design, unit, given[order], strongest, entry, limits)
            null_loss = solve.null_loss(data.design, fit_intercept)
            result, failure = _collect(solutions, data, given, order, null_loss, verbose)
    if failure is not None:
        reporting.warn_unless_converged(failure, data, max_iter)
    return result


def _solutions(
    design: Design, unit: Penalty, alphas: Floats, strongest: Solution, entry: float, new_progress: NewProgress
) -> Iterator[Solution]:
    """The fits at falling strengths, which are `strongest` until a penalised column enters."""
    n_empty = np.count_nonzero((alphas >= entry) & (alphas > 0)) if unit.l1 is not None else 0
    n_empty = len(alphas) if strongest.status is Status.SEPARATED else n_empty
    yield from [strongest] * n_empty
    for solution, _ in path.solve_path(design, unit, alphas[n_empty:], new_progress, strongest.coef):
        # No strength restrains the free columns, though a fit that starts far out may not see them run away.
        if strongest.ray is not None and solution.status is Status.CONVERGED:
            solution = replace(solution, status=strongest.status, ray=strongest.ray, culprits=strongest.culprits)
        yield solution


def _collect(
    solutions: Iterator[Solution], data: Data, alphas: Floats, order: np.ndarray, null_loss: float, verbose: int
) -> tuple[LogisticPath, Solution | None]:
    """The result, and the first solution that did not converge."""
    shape, failure = (len(alphas), data.design.n_margins), None
    coefs, intercepts = np.empty((*shape, data.design.n_columns)), np.empty(shape)
    losses, converged = np.empty(len(alphas)), np.empty(len(alphas), bool)
    with reporting.counting_bar(len(alphas), verbose) as advance:
        for at, solution in zip(order, solutions, strict=True):
            coefs[at], intercepts[at], losses[at] = solution.coef[:-1].T, solution.coef[-1], solution.loss
            converged[at] = solution.status is Status.CONVERGED
            failure = failure or (None if converged[at] else solution)
            advance()
    explained = (null_loss - losses) / (null_loss or 1)
    names = np.array(data.schema.coef_names(), object)
    return LogisticPath(alphas, coefs, intercepts, explained, names, data.classes, converged), failure
