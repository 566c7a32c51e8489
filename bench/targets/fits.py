"""Other ways to fit the race's problems: by SGD, over Dask partitions, and with narrower vectors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from sklearn.linear_model import SGDClassifier
from threadpoolctl import threadpool_limits

from .. import race, reference
from ..errors import Failed, Skipped, require
from ..heat import Heat
from ..peers import CONTENDERS, OURS, PATIENCE, THREADS, answer_of, fastlogit_model
from ..problem import Answer, Problem
from ..processes import collect
from ..report import cpuinfo
from ..timing import Run, duration, fastest, tighten, tolerances_from
from ..workloads import load
from .figure import Figure, at_least, at_most, cap, entry, from_heat, speed_up

EPOCHS = 5
SGD_GAPS = {"tall": 1e-2, "flights": 1e-2, "glosses": 3e-2}
VECTOR_BOUND = ["tall", "shirts", "cancer", "flights", "fashion", "wide-l1"]  # the glosses wait on scattered reads
# With the loosest tolerance that reaches the optimum. L-BFGS is still at a gap of 4e-3 after twice Newton's time.
DASK_ML_SOLVERS = {"newton": 3e-2}


def time_sgd(workload: str, optimum: float) -> Iterator[list[float]]:
    problem = load(workload)
    alpha = 1 / (problem.C * len(problem.y))
    peer = SGDClassifier("log_loss", alpha=alpha, max_iter=EPOCHS, tol=None, random_state=0)
    ours = partial(fastlogit_model, problem, solver="sgd", max_iter=EPOCHS, tol=0, random_state=0)
    for fit in ours, partial(peer.fit, problem.X, problem.y):
        seconds, model = fastest(fit, budget=2)
        yield [seconds, problem.gap(answer_of(model), optimum)]


def sgd(workload: str) -> Iterator[Figure]:
    optimum = reference.optimum(load(workload))["objective"]
    (ours, gap), (theirs, their_gap) = collect(time_sgd, workload, optimum)
    work = f"five SGD epochs, {workload}"
    yield speed_up(work, ours, "SGDClassifier", theirs, 1.5)
    yield at_most(f"{work}, gap", gap, SGD_GAPS[workload], "{:.1e}", baseline=f"SGDClassifier, {their_gap:.1e}")


def _partitioned(problem: Problem) -> Problem:
    import dask.array as da

    rows = -(-len(problem.y) // (4 * THREADS))
    X, y = da.from_array(problem.X, (rows, -1), name=False), da.from_array(problem.y, rows, name=False)
    return replace(problem, X=X.persist(), y=y.persist())


def _dask_ml(solver: str, problem: Problem, tol: Any) -> Answer:
    from dask_ml.linear_model import LogisticRegression

    # Its Newton has no penalty, which on this many rows does not show in the gap.
    model = LogisticRegression(C=problem.C, solver=solver, tol=tol, max_iter=PATIENCE)
    with threadpool_limits(1):  # Dask's tasks already fill the cores
        return answer_of(model.set_params(solver_kwargs={"normalize": False}).fit(problem.X, problem.y))


def partitioned_attempts(solver: str, loosest: float | None, optimum: float) -> Iterator[Run]:
    problem = load("tall")
    fit = CONTENDERS[OURS].fit if solver == OURS else partial(_dask_ml, solver)
    fit(_partitioned(replace(problem, X=problem.X[:2000], y=problem.y[:2000])), 1e3)  # a step or two
    gap_of = partial(problem.gap, optimum=optimum)
    yield from tighten(partial(fit, _partitioned(problem)), gap_of, tolerances_from(loosest))


def partitioned() -> Iterator[Figure]:
    require("dask")
    problem = load("tall")
    optimum = reference.optimum(problem)["objective"]
    ours = entry(OURS, partitioned_attempts, OURS, None, optimum)
    peers = [
        entry(f"dask-ml-{solver}", partitioned_attempts, solver, tol, optimum, package="dask-ml")
        for solver, tol in DASK_ML_SOLVERS.items()
    ]
    yield from_heat(Heat("tall as a Dask array, local scheduler", str(problem), 5, ours, peers))


def avx2(workload: str) -> Iterator[Figure]:
    """Only fastlogit's own kernels change: BLAS keeps the widest vectors that it finds."""
    if "avx512f" not in cpuinfo().split():
        raise Skipped("/proc/cpuinfo shows no AVX-512")
    problem, seconds = load(workload), []
    for isa in "avx2", "avx512":
        attempt = race.enter(OURS, workload, problem, None, cap(), FASTLOGIT_ISA=isa)
        if not attempt.best:
            raise Failed(f"with {isa}, {attempt}")
        seconds.append(attempt.best["seconds"])
    narrow, wide = seconds
    cells = {"ours": duration(narrow), "baseline": f"AVX-512, {duration(wide)}"}
    yield at_least(f"share of the speed that AVX2 keeps, {workload}", wide / narrow, 2 / 3, "{:.0%}", **cells)
