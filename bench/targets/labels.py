"""A hundred labels at once, against a loop of fastlogit's own binary fits."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..errors import Failed
from ..problem import GAP
from ..timing import fastest
from ..workloads import load
from .figure import Figure, speed_up

N_LABELS, TARGET = 100, 5
WORKLOADS = ["fashion", "lexicon"]  # only their X and C are used
LOOPED = range(0, N_LABELS, 5)  # the loop's time is scaled up from these


def against_a_loop(workload: str) -> Iterator[Figure]:
    """Each label is drawn from a logistic model of its own, with about 1% to 50% of the rows."""
    from fastlogit import LogisticRegression

    problem, rng = load(workload), np.random.default_rng(13)
    margins = problem.X @ rng.normal(size=(problem.X.shape[1], N_LABELS))
    margins = 2.5 * (margins - margins.mean(axis=0)) / margins.std(axis=0) + rng.uniform(-7, 0, N_LABELS)
    Y = margins + rng.logistic(size=margins.shape) > 0
    ours, model = fastest(lambda: LogisticRegression(C=problem.C, labels="multilabel").fit(problem.X, Y), budget=4)
    loop, singles = fastest(lambda: [LogisticRegression(C=problem.C).fit(problem.X, Y[:, k]) for k in LOOPED], budget=4)
    for k, single in zip(LOOPED, singles, strict=True):
        own = replace(problem, y=Y[:, k].astype(int))
        gap = own.gap((model.coef_[k], model.intercept_[k]), own.objective((single.coef_[0], single.intercept_[0])))
        if not gap <= GAP:
            raise Failed(f"label {k} is {gap:.1e} above its own fit")
    work = f"{N_LABELS} labels on the X of {workload}"
    yield speed_up(work, ours, "a loop of binary fits", loop * N_LABELS / len(LOOPED), TARGET)
