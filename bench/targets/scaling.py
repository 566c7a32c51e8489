"""Peak memory, and how time and memory grow with the rows."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from .. import datasets, reference
from ..cache import cached_data
from ..errors import Failed, Skipped
from ..peers import answer_of, fastlogit_model
from ..problem import GAP, Problem
from ..processes import collect
from ..timing import duration, fastest
from ..workloads import load, thinned
from .figure import Figure, at_most

CLEAR_REFS = Path("/proc/self/clear_refs")
MOST_ROWS = 1_000_000  # even a tenth of these is too large for the processor's cache
# Makes glibc hand freed blocks back at once, so that a fit cannot hide in memory that the process already holds.
EAGER_FREE = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_TRIM_THRESHOLD_": "65536"}


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0])


class PeakMemory:
    """How far the resident memory, compiled code's included, has risen at most since this object was made."""

    def __init__(self) -> None:
        CLEAR_REFS.write_text("5")  # resets the peak; see proc_pid_clear_refs(5)
        self._start = _status_bytes("VmRSS")

    def extra_bytes(self) -> int:
        return _status_bytes("VmHWM") - self._start


def _megabytes(size: float) -> str:
    return f"{size / 1e6:.1f} MB"


def _problem(case: str) -> Problem:
    """Tall as "<order> <dtype>", or a taller one: the "whole" or a "tenth"."""
    if case in ("whole", "tenth"):
        X, y = thinned(*cached_data("taller", lambda: datasets.tall(MOST_ROWS)))
        rows = len(y) if case == "whole" else len(y) // 10
        return Problem(X[:rows], y[:rows])
    problem, (order, dtype) = load("tall"), case.split()
    return replace(problem, X=np.asarray(problem.X, dtype, order=order))  # type: ignore[call-overload]


def _check_optimum(problem: Problem, model: object, optimum: float) -> None:
    if (gap := problem.gap(answer_of(model), optimum)) > GAP:
        raise Failed(f"the fit of {problem} stopped at a gap of {gap:.1e}")


def weigh_fit(case: str, optimum: float) -> Iterator[list[int]]:
    problem = _problem(case)
    fastlogit_model(problem.miniature())
    peak = PeakMemory()
    model = fastlogit_model(problem)
    extra = peak.extra_bytes()
    _check_optimum(problem, model, optimum)
    yield [extra, problem.X.nbytes]


def time_fit(case: str, optimum: float) -> Iterator[float]:
    problem = _problem(case)
    seconds, model = fastest(lambda: fastlogit_model(problem), budget=2)
    _check_optimum(problem, model, optimum)
    yield seconds


def _weigh(case: str, optimum: float) -> list[int]:
    if not CLEAR_REFS.exists():
        raise Skipped("peak memory is read from Linux's /proc")
    return collect(weigh_fit, case, optimum, **EAGER_FREE)[0]


def memory(order: str, dtype: str) -> Iterator[Figure]:
    case = f"{order} {dtype}"
    # In C order the checksum needs no copy, and both orders share one optimum.
    extra, size = _weigh(case, reference.optimum(_problem(f"C {dtype}"))["objective"])
    cells = {"ours": _megabytes(extra), "baseline": f"X, {_megabytes(size)}"}
    yield at_most(f"extra peak memory, tall, {order} order, {dtype}", extra / size, 0.15, "{:.1%}", **cells)


def ten_times() -> Iterator[Figure]:
    optima = {case: reference.optimum(_problem(case))["objective"] for case in ("whole", "tenth")}
    long, short = (collect(time_fit, *item)[0] for item in optima.items())
    yield at_most("ten times the rows, time", long / short, 11, ours=duration(long), baseline=duration(short))
    much, little = (_weigh(*item)[0] for item in optima.items())
    cells = {"ours": _megabytes(much), "baseline": _megabytes(little)}
    yield at_most("ten times the rows, extra peak memory", much / max(little, 1), 11, **cells)
