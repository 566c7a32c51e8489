"""How each library is asked for the same optimum. Conversions that a library needs count towards its time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse as sp
from joblib import cpu_count

from . import glmnet
from .problem import Answer, Problem

PATIENCE = 100_000  # iterations: the tolerance or the time cap ends a fit, never the count
MOST_HESSIAN_COEFS = 8000
THREADS = cpu_count()


@dataclass(frozen=True)
class Peer:
    package: str | None
    fit: Callable[[Problem, Any], Answer]  # given a problem and a tolerance
    penalties: str = "l2 l1 elastic"
    multinomial: bool = False
    penalised_intercept: bool = False
    forms_hessian: bool = False
    check_installed: Callable[[], None] = lambda: None  # for one that is no Python package
    prepare: Callable[[Problem], object] = lambda _: None  # which is not timed

    def suits(self, problem: Problem) -> bool:
        return (
            {0.0: "l2", 1.0: "l1"}.get(problem.l1_ratio, "elastic") in self.penalties.split()
            and (self.multinomial or problem.n_classes == 2)
            and not (self.forms_hessian and problem.n_coefs > MOST_HESSIAN_COEFS)
        )


def answer_of(model: Any) -> Answer:
    return model.coef_, model.intercept_


def fastlogit_model(problem: Problem, **options: Any) -> Any:
    from fastlogit import LogisticRegression

    return LogisticRegression(C=problem.C, l1_ratio=problem.l1_ratio, **options).fit(problem.X, problem.y)


def preload(package: str | None) -> None:
    """What can be done once for many forked fits: the imports and the compiling, but nothing that starts threads."""
    if package == "liblinear-multicore":
        import_module("liblinear.liblinearutil").problem(np.arange(2.0), sp.csr_matrix(np.eye(2)))
    else:
        modules = {None: "fastlogit", "scikit-learn": "sklearn", "scikit-learn-intelex": "sklearnex.linear_model"}
        import_module(modules.get(package) or str(package))


def _mean_loss_strength(problem: Problem) -> float:
    return 1 / (problem.C * len(problem.y))


def _sklearn_like(module: str, problem: Problem, tol: float, **options: Any) -> Answer:
    if problem.l1_ratio:
        options["l1_ratio"] = problem.l1_ratio
    estimator = import_module(f"{module}.linear_model").LogisticRegression
    return answer_of(estimator(C=problem.C, tol=tol, max_iter=PATIENCE, **options).fit(problem.X, problem.y))


def _liblinear(problem: Problem, tol: float) -> Answer:
    from liblinear.liblinearutil import train

    # -s picks primal lasso or primal Newton; -B 1 -R adds an intercept and leaves it free.
    flags = ["-s", 6 if problem.l1_ratio else 0, "-c", problem.C, "-e", tol, "-m", THREADS, "-B", 1, "-R", "-q"]
    model = train(problem.y.astype(float), sp.csr_matrix(problem.X), " ".join(map(str, flags)))
    weights = np.ctypeslib.as_array(model.w, (problem.n_coefs + 1,))
    weights = weights * (2 * model.get_labels()[0] - 1)  # they score whichever label it lists first
    return weights[:-1], weights[-1]


def glum_model(problem: Problem, tol: float) -> Any:
    from glum import GeneralizedLinearRegressor

    penalty = {"alpha": _mean_loss_strength(problem), "l1_ratio": problem.l1_ratio}
    model = GeneralizedLinearRegressor(family="binomial", gradient_tol=tol, max_iter=PATIENCE, **penalty)
    return model.fit(problem.X, problem.y)


def _skglm(problem: Problem, tol: float) -> Answer:
    from skglm import SparseLogisticRegression

    model = SparseLogisticRegression(alpha=_mean_loss_strength(problem), tol=tol, max_iter=200)
    return answer_of(model.fit(problem.X, problem.y))


def _snapml(problem: Problem, tol: float, dual: bool) -> Answer:
    from snapml import LogisticRegression

    penalty = {"penalty": "l1" if problem.l1_ratio else "l2", "regularizer": 1 / problem.C}
    model = LogisticRegression(dual=dual, fit_intercept=True, tol=tol, max_iter=PATIENCE, n_jobs=THREADS, **penalty)
    model.fit(problem.X, problem.y)
    return answer_of(model)


def _cyanure(problem: Problem, tol: float) -> Answer:
    from cyanure.estimators import LogisticRegression

    penalty = {"penalty": "l1" if problem.l1_ratio else "l2", "lambda_1": _mean_loss_strength(problem)}
    model = LogisticRegression(tol=tol, max_iter=10_000, **penalty)
    model.fit(problem.X, problem.y)
    return answer_of(model)


def largest_alpha(problem: Problem) -> float:
    """The lasso strength, as 1 / C, below which the first column enters."""
    labels = np.equal.outer(np.arange(problem.n_classes)[-problem.n_margins :], problem.y)
    return float(np.abs((labels - labels.mean(axis=1, keepdims=True)) @ problem.X).max())


def adelie_path(problem: Problem, alphas: np.ndarray, tol: float) -> tuple[Any, np.ndarray]:
    import adelie

    sparse = sp.issparse(problem.X)
    X = adelie.matrix.sparse(problem.X.tocsc(), n_threads=THREADS) if sparse else np.asfortranarray(problem.X)
    labels = adelie.glm.binomial(problem.y.astype(float))
    options = {"tol": tol, "irls_tol": tol, "early_exit": False, "progress_bar": False, "n_threads": THREADS}
    state = adelie.grpnet(X, labels, lmda_path=alphas / len(problem.y), **options)
    return state.betas, state.intercepts


def _by_path(path: Callable[..., tuple[Any, np.ndarray]], problem: Problem, tol: float) -> Answer:
    """For a library that is built for paths, a short one down to the wanted strength is the best way there."""
    strongest = max(largest_alpha(problem), 2 / problem.C)
    coefs, intercepts = path(problem, np.geomspace(strongest, 1 / problem.C, 10), tol)
    return coefs[[-1]].toarray(), intercepts[-1]


def _sklearn(solver: str, penalties: str, dual: bool = False, forms_hessian: bool = False) -> Peer:
    fit = partial(_sklearn_like, "sklearn", solver=solver, dual=dual, random_state=0)
    liblinear = solver == "liblinear"
    return Peer("scikit-learn", fit, penalties, not liblinear, liblinear, forms_hessian)


def _intel(solver: str) -> Peer:
    return Peer("scikit-learn-intelex", partial(_sklearn_like, "sklearnex", solver=solver), "l2", multinomial=True)


PEERS = {
    "sklearn-newton-cholesky": _sklearn("newton-cholesky", "l2", forms_hessian=True),
    "sklearn-lbfgs": _sklearn("lbfgs", "l2"),
    "sklearn-newton-cg": _sklearn("newton-cg", "l2"),
    "sklearn-liblinear": _sklearn("liblinear", "l2 l1"),
    "sklearn-liblinear-dual": _sklearn("liblinear", "l2", dual=True),
    "sklearn-newton-cd-gram": _sklearn("newton-cd-gram", "l1 elastic", forms_hessian=True),
    "sklearn-newton-cd": _sklearn("newton-cd", "l1 elastic"),
    "sklearn-saga": _sklearn("saga", "l2 l1 elastic"),
    "intel-lbfgs": _intel("lbfgs"),
    "intel-newton-cg": _intel("newton-cg"),
    "liblinear-multicore": Peer("liblinear-multicore", _liblinear, "l2 l1"),
    "glum": Peer("glum", lambda problem, tol: answer_of(glum_model(problem, tol)), forms_hessian=True),
    "skglm": Peer("skglm", _skglm, "l1"),
    "adelie": Peer("adelie", partial(_by_path, adelie_path), "l1"),
    "glmnet": Peer(
        None, partial(_by_path, glmnet.path), "l1", True, check_installed=glmnet.check_installed, prepare=glmnet.server
    ),
    "cyanure": Peer("cyanure", _cyanure, "l2 l1"),
    "snapml-primal": Peer("snapml", partial(_snapml, dual=False), "l2 l1", penalised_intercept=True),
    "snapml-dual": Peer("snapml", partial(_snapml, dual=True), "l2", penalised_intercept=True),
}
OURS = "fastlogit"
CONTENDERS = {OURS: Peer(None, lambda problem, _: answer_of(fastlogit_model(problem)), multinomial=True), **PEERS}
