"""The least objective of a problem, certified by a duality gap in NumPy."""

import warnings
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.optimize import Bounds, minimize
from sklearn.linear_model import LogisticRegression

from .cache import cached_json
from .peers import answer_of, fastlogit_model
from .problem import GAP, Answer, Problem, relative_gap

MOST_CHOLESKY_COEFS = 5000
MOST_ROUNDS = 100
MOST_DOUBT = 1e-3  # for a lasso or a huge C, the bound errs by up to the square root of the true gap


def optimum(problem: Problem) -> dict[str, float]:
    """As `certified`, and cached. Where that bound is loose, a slow fit without fastlogit joins in."""

    def compute() -> dict[str, float]:
        print(f"finding the reference optimum of {problem}", flush=True)
        objective, bound = certified(problem).values()
        if relative_gap(objective, bound) > GAP / 10:
            answer = solve(problem)
            objective, bound = min(objective, problem.objective(answer)), max(bound, problem.lower_bound(answer))
        return {"objective": objective, "lower_bound": bound}

    found = cached_json(f"optimum-{fingerprint(problem)}", compute)
    if (doubt := 1 - found["lower_bound"] / found["objective"]) > MOST_DOUBT:
        warnings.warn(f"the reference optimum of {problem} is certain only to {doubt:.0e}", stacklevel=2)
    return found


def certified(problem: Problem) -> dict[str, float]:
    """The `objective` of a tight fit, and a `lower_bound` on any. fastlogit only proposes the point for both."""
    options = {"solver": "liblinear"} if problem.penalised_intercept else {}
    answer = answer_of(fastlogit_model(problem, tol=1e-7, max_iter=1000, **options))
    objective, bound = problem.objective(answer), problem.lower_bound(answer)
    if relative_gap(objective, bound) > GAP / 10:
        bound = max(bound, problem.lower_bound(_polished(problem, answer)))
    return {"objective": objective, "lower_bound": bound}


def _polished(problem: Problem, answer: Answer) -> Answer:
    """By Newton's steps in the coefficients that are not zero. The bound feels errors too small for the objective."""
    X, w = sp.csc_matrix(_with_ones(problem.exact_X)), np.column_stack(answer).T
    columns, margins = np.nonzero((w != 0) | (problem.penalised == 0)[:, None])
    if len(columns) > MOST_CHOLESKY_COEFS:
        return answer
    used, penalised = X[:, columns], problem.penalised[columns]
    ridge, push = (1 - problem.l1_ratio) * penalised, problem.l1_ratio * penalised * np.sign(w[columns, margins])
    for _ in range(2):
        p = problem.probabilities(X @ w)[:, -problem.n_margins :]
        weighted = sp.csc_matrix(used.multiply(p[:, margins]))
        hessian = (used.T @ weighted).toarray() * np.equal.outer(margins, margins) - (weighted.T @ weighted).toarray()
        hessian = problem.C * hessian + np.diag(ridge)
        slope = problem.C * (X.T @ problem.errors(X @ w))[columns, margins] + ridge * w[columns, margins] + push
        unit = 1 / np.sqrt(hessian.diagonal())
        w[columns, margins] -= unit * np.linalg.solve(
            hessian * unit * unit[:, None] + 1e-11 * np.eye(len(unit)), unit * slope
        )
    return w[:-1].T, w[-1]


def path_optima(problem: Problem, Cs: Sequence[float]) -> list[float]:
    """The least objective at each C, in rising order of C. Slow once, then cached."""

    def compute() -> Iterator[float]:
        print(f"finding {len(Cs)} reference optima of {problem}", flush=True)
        answer = None
        for C in Cs:
            point = replace(problem, C=C)
            answer = solve(point, answer)
            yield point.objective(answer)

    strengths = zlib.crc32(" ".join(f"{C:.9g}" for C in Cs).encode())
    return cached_json(f"path-{fingerprint(problem)}-{strengths:08x}", lambda: list(compute()))


def fingerprint(problem: Problem) -> str:
    values = problem.X.data if sp.issparse(problem.X) else problem.X
    checksum = zlib.crc32(problem.y.tobytes(), zlib.crc32(np.ascontiguousarray(values).data))
    return f"{checksum:08x}-{problem.C:g}-{problem.l1_ratio:g}-{problem.penalised_intercept:d}"


def solve(problem: Problem, start: Answer | None = None) -> Answer:
    exact = replace(problem, X=problem.exact_X)
    return _solve_lasso(exact, start) if problem.l1_ratio else _solve_ridge(exact, start)


def _with_ones(X: Any) -> Any:
    ones = np.ones((X.shape[0], 1))
    return sp.hstack([X, ones], format="csr") if sp.issparse(X) else np.hstack([X, ones])


def _solve_ridge(problem: Problem, start: Answer | None) -> Answer:
    solver = "newton-cholesky" if problem.n_coefs <= min(MOST_CHOLESKY_COEFS, len(problem.y)) else "newton-cg"
    tol = 1e-10 / max(1, problem.C)  # it bounds the mean loss's gradient, which shrinks as C grows on separable data
    free = not problem.penalised_intercept
    model = LogisticRegression(C=problem.C, solver=solver, tol=tol, max_iter=1000, fit_intercept=free)
    if start and free:
        model.warm_start, (model.coef_, model.intercept_) = True, start
    with warnings.catch_warnings(action="ignore"):  # line searches complain at rounding error; the bound is the judge
        model.fit(problem.X if free else _with_ones(problem.X), problem.y)
    return (model.coef_, model.intercept_) if free else (model.coef_[:, :-1], model.coef_[:, -1])


def _solve_lasso(problem: Problem, start: Answer | None) -> Answer:
    """Lasso or elastic net. With signs held it is smooth, so alternate L-BFGS-B with a choice of signs."""
    X, penalised = _with_ones(problem.X), problem.penalised[:, None]
    X = X.tocsc() if sp.issparse(X) else X
    threshold, ridge = problem.l1_ratio * penalised, (1 - problem.l1_ratio) * penalised
    w, value = np.column_stack(start).T.copy() if start else np.zeros((X.shape[1], problem.n_margins)), np.inf
    for round_ in range(MOST_ROUNDS):
        slope = problem.C * (X.T @ problem.errors(X @ w)) + ridge * w
        excess = np.where(w == 0, np.abs(slope) - threshold, np.inf).max(axis=1)
        excess[-1] = np.inf
        size = min(np.count_nonzero(excess > 0), 2 * np.count_nonzero(w) + 500)
        chosen = np.sort(np.argsort(-excess)[:size])
        signs = (np.where(w == 0, np.where(slope < 0, 1, -1), np.sign(w)) * threshold)[chosen]
        part = replace(problem, X=X[:, chosen])
        w[chosen], lower = _descend_in_orthant(part, w[chosen], signs, ridge[chosen], 30 * (round_ + 1))
        if lower > value * (1 - 1e-11):
            break
        value = lower
    return w[:-1].T, w[-1]


def _descend_in_orthant(
    problem: Problem, w: np.ndarray, signs: np.ndarray, ridge: np.ndarray, steps: int
) -> tuple[np.ndarray, float]:
    """Minimise C * loss + Σ signs w + Σ ridge w² / 2, where each w keeps its sign. A sign of zero leaves it free."""
    X, C = problem.X, problem.C
    errors = np.abs(problem.errors(X @ w))
    squares = X.power(2) if sp.issparse(X) else X**2
    unit = 1 / np.sqrt(C * (squares.T @ (errors * (1 - errors))) + ridge + 1e-3)

    def value_and_slope(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        w = scaled.reshape(unit.shape) * unit
        margins = X @ w
        slope = C * (X.T @ problem.errors(margins)) + signs + ridge * w
        return C * problem.loss(margins) + np.sum((signs + ridge * w / 2) * w), (slope * unit).ravel()

    bounds = Bounds(np.where(signs > 0, 0, -np.inf).ravel(), np.where(signs < 0, 0, np.inf).ravel())
    options = {"maxiter": steps, "ftol": 0, "gtol": 0}
    found = minimize(value_and_slope, (w / unit).ravel(), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return found.x.reshape(unit.shape) * unit, found.fun
