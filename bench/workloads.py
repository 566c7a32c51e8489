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
    "tall": Workload(datasets.tall, 15, {"sklearn-newton-cholesky": 1e-3, "intel-lbfgs": 1e-1, "glum": 3e-3}),
    "shirts": Workload(datasets.shirts, 10, {"cyanure": 1e-3, "sklearn-newton-cholesky": 1e-4}),
    "cancer": Workload(datasets.cancer, 12, {"sklearn-newton-cholesky": 1e-2, "liblinear-multicore": 1e-4}),
    "flights": Workload(datasets.flights, 50, {"liblinear-multicore": 1e-5, "sklearn-newton-cholesky": 1e-1}),
    "glosses": Workload(datasets.glosses, 6, {"sklearn-liblinear-dual": 1, "snapml-dual": 3e-4}, C=10),
    "fashion": Workload(datasets.fashion, 8, {"intel-lbfgs": 1e-1, "sklearn-newton-cg": 3e-5}, C=0.1),
    "wide-l1": Workload(datasets.wide, 7, {"adelie": 1e-8, "skglm": 1e-5, "glmnet": 1e-7}, C=0.2, l1_ratio=1),
    "glosses-l1": Workload(
        datasets.glosses, 6, {"liblinear-multicore": 3e-5, "sklearn-liblinear": 4e-5, "glmnet": 1e-8}, C=10, l1_ratio=1
    ),
    "lexicon": Workload(datasets.topics, 10, {"sklearn-saga": 1e-4, "sklearn-newton-cg": 1e-6}, C=10),
    "probe": Workload(datasets.probe, 15, {"intel-lbfgs": 1e-1, "sklearn-lbfgs": 1e-5, "sklearn-newton-cg": 1e-5}),
    "digits-l1": Workload(
        datasets.digits, 6, {"sklearn-newton-cd-gram": 1e-4, "sklearn-newton-cd": 1e-4, "glmnet": 1e-7}, 0.05, 1
    ),
    "iris": Workload(datasets.iris, 10, {"sklearn-newton-cholesky": 1e-2}),
    "sentences": Workload(datasets.sentences, 5, {"sklearn-lbfgs": 1e-4, "sklearn-newton-cg": 1e-4}, C=10),
}
HEADLINE = [name for name in WORKLOADS if name != "sentences"]  # which downloads a model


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
