"""The problems of the race."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import datasets
from .cache import cached_data
from .problem import Problem

ROWS_VARIABLE = "FASTLOGIT_BENCH_MAX_ROWS"


@dataclass(frozen=True)
class Workload:
    build: Callable[[], datasets.Data]
    target: float  # the fastest peer's time over fastlogit's must reach this
    leaders: dict[str, float]  # the fastest peers, each with the tolerance to start from
    C: float = 1.0
    l1_ratio: float = 0.0


WORKLOADS = {
    "tall": Workload(datasets.tall, 8, {"sklearn-newton-cholesky": 1e-3, "intel-lbfgs": 1e-1, "glum": 3e-3}),
    "shirts": Workload(datasets.shirts, 5, {"cyanure": 1e-3, "sklearn-newton-cholesky": 1e-4}),
    "cancer": Workload(datasets.cancer, 10, {"sklearn-newton-cholesky": 1e-2, "liblinear-multicore": 1e-4}),
    "flights": Workload(datasets.flights, 15, {"liblinear-multicore": 1e-5, "sklearn-newton-cholesky": 1e-1}),
    "glosses": Workload(datasets.glosses, 3, {"sklearn-liblinear-dual": 1, "snapml-dual": 3e-4}, C=10),
    "fashion": Workload(datasets.fashion, 4, {"intel-lbfgs": 1e-1, "sklearn-newton-cg": 3e-5}, C=0.1),
    "wide-l1": Workload(datasets.wide, 2.5, {"adelie": 1e-8, "skglm": 1e-5}, C=0.2, l1_ratio=1),
    "glosses-l1": Workload(
        datasets.glosses, 6, {"liblinear-multicore": 3e-5, "sklearn-liblinear": 3e-5}, C=10, l1_ratio=1
    ),
    "sparse-multinomial": Workload(datasets.topics, 4, {"sklearn-saga": 3e-4, "sklearn-newton-cg": 1e-6}),
}
HEADLINE = [name for name in WORKLOADS if name != "sparse-multinomial"]  # that one runs among the targets


def thinned(X: Any, y: np.ndarray, rows: int | None = None) -> datasets.Data:
    """About `rows` rows, evenly spaced within each class. By default all, unless this is a trial run."""
    step = -(-len(y) // (rows or int(os.environ.get(ROWS_VARIABLE, len(y)))))
    if step == 1:
        return X, y
    kept = np.sort(np.concatenate([np.flatnonzero(y == label)[::step] for label in np.unique(y)]))
    return getattr(X, "iloc", X)[kept], y[kept]


def load(name: str) -> Problem:
    workload = WORKLOADS[name]
    data = cached_data(workload.build.__name__, workload.build)
    return Problem(*thinned(*data), C=workload.C, l1_ratio=workload.l1_ratio)
