"""Cross-validation at its defaults, leave-one-out, and a model for each key."""

import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import sklearn.linear_model
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from ..errors import Failed
from ..peers import THREADS
from ..processes import collect
from ..timing import duration, fastest, side_by_side
from ..workloads import load, thinned
from .figure import Figure, at_most, check, speed_up

WORKLOADS = ("tall", "glosses", "fashion")  # dense, sparse and multinomial
MOST_RACED_ROWS = 20_000  # with all, scikit-learn would take many minutes
MOST_EXCESS_LOSS = 0.005
LEFT_OUT = {"cancer": 600, "wide-l1": 200, "digits-l1": 300}  # with their rows
N_KEYS, N_LOOPED = 10_000, 500


def time_against_one_fit(workload: str) -> Iterator[list[float]]:
    from fastlogit import LogisticRegression, LogisticRegressionCV

    problem = load(workload)
    seconds, model = fastest(partial(LogisticRegressionCV().fit, problem.X, problem.y), 8)
    yield [seconds, fastest(partial(LogisticRegression(alpha=model.alpha_).fit, problem.X, problem.y), 3)[0]]


def against_one_fit(workload: str) -> Iterator[Figure]:
    [(ours, one)] = collect(time_against_one_fit, workload)
    cells = {"ours": duration(ours), "baseline": f"one fit at the chosen strength, {duration(one)}"}
    yield at_most(f"LogisticRegressionCV(), {workload}", ours / one, 12, **cells)


def time_against_scikit_learn(workload: str) -> Iterator[list[float]]:
    from fastlogit import LogisticRegressionCV

    problem = load(workload)
    X, y = thinned(problem.X, problem.y, MOST_RACED_ROWS)
    X, X_test, y, y_test = train_test_split(X, y, stratify=y, random_state=0)
    peer = sklearn.linear_model.LogisticRegressionCV(scoring="neg_log_loss", n_jobs=THREADS)
    with warnings.catch_warnings(action="ignore"):
        runs = [fastest(partial(model.fit, X, y), 4) for model in (LogisticRegressionCV(), peer)]
    yield from ([seconds, log_loss(y_test, model.predict_proba(X_test))] for seconds, model in runs)


def against_scikit_learn(workload: str) -> Iterator[Figure]:
    (ours, our_loss), (theirs, their_loss) = collect(time_against_scikit_learn, workload)
    if not our_loss <= (1 + MOST_EXCESS_LOSS) * their_loss:
        raise Failed(f"a held-out log loss of {our_loss:.4f}, against {their_loss:.4f}")
    work = f"LogisticRegressionCV(), part of {workload}; held-out log loss {our_loss:.4f}"
    yield speed_up(work, ours, f"scikit-learn's, {their_loss:.4f}", theirs, 20)


def time_against_refits(workload: str) -> Iterator[list[float]]:
    from fastlogit import LogisticRegression, LogisticRegressionCV

    problem = load(workload)
    X, y = thinned(problem.X, problem.y, LEFT_OUT[workload])
    ours, model = fastest(partial(LogisticRegressionCV(cv="loo", l1_ratios=[problem.l1_ratio]).fit, X, y))
    plain, rows = LogisticRegression(alpha=model.alpha_, l1_ratio=problem.l1_ratio), np.arange(len(y))
    theirs, chances = fastest(lambda: [plain.fit(X[rows != i], y[rows != i]).predict_proba(X[[i]])[0] for i in rows])
    yield [ours, theirs, len(model.alphas_), log_loss(y, model.loo_proba_) / log_loss(y, chances) - 1]


def against_refits(workload: str) -> Iterator[Figure]:
    [(ours, theirs, count, error)] = collect(time_against_refits, workload)
    cells = {
        "ours": f"{count} strengths, {duration(ours)}",
        "baseline": f"refits at the chosen one, {duration(theirs)}",
    }
    yield at_most(f'error of the log loss by cv="loo", part of {workload}', abs(error), 0.01, "{:.2%}", **cells)


def time_against_a_loop() -> Iterator[list[float]]:
    from fastlogit import LogisticRegression, fit_many

    rng = np.random.default_rng(0)
    keys = rng.permutation(200 * N_KEYS) // 200
    X = rng.normal(size=(len(keys), 10))
    y = rng.logistic(size=len(X)) < np.einsum("ij,ij->i", X, rng.normal(0, 0.5, (N_KEYS, 10))[keys])
    parts = [(X[rows], y[rows]) for rows in np.argsort(keys, kind="stable").reshape(N_KEYS, -1)[:N_LOOPED]]

    def loop(**options: object) -> list[np.ndarray]:
        return [sklearn.linear_model.LogisticRegression(**options).fit(*part).coef_ for part in parts]

    many = partial(fit_many, LogisticRegression(), X, y, keys)
    check("the coefficients", many().coef_[:N_LOOPED], loop(solver="newton-cholesky", tol=1e-8), 1e-3)
    ours, *theirs = side_by_side(many, loop, partial(loop, solver="newton-cholesky"))
    yield [ours, min(theirs) * N_KEYS / N_LOOPED]


def against_a_loop() -> Iterator[Figure]:
    [(ours, theirs)] = collect(time_against_a_loop)
    peer = f"a loop of scikit-learn, from {N_LOOPED} keys"
    yield speed_up(f"fit_many, {N_KEYS:,} models of 200 × 10, rows shuffled", ours, peer, theirs, 100)
