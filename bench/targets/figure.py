"""A measured figure beside its target, and the ways to arrive at one."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import Failed, Skipped
from ..heat import FAILED, SKIPPED, Entry, Heat
from ..processes import stream
from ..timing import Run, duration

HEADER = ["work", "fastlogit", "baseline", "figure", "target", "result", "remark"]
CAP_VARIABLE = "FASTLOGIT_BENCH_CAP"
DEFAULT_CAP = 60


@dataclass(frozen=True)
class Figure:
    work: str
    ours: str = ""
    baseline: str = ""
    figure: str = ""
    target: str = ""
    result: str = ""
    remark: str = ""
    value: float | None = None

    def cells(self) -> list[str]:
        return [self.work, self.ours, self.baseline, self.figure, self.target, self.result, self.remark]


def at_least(work: str, value: float, bound: float, form: str = "{:.3g}×", **cells: str) -> Figure:
    target, result = f"≥ {form.format(bound)}", "met" if value >= bound else "missed"
    return Figure(work, figure=form.format(value), target=target, result=result, value=value, **cells)


def at_most(work: str, value: float, bound: float, form: str = "{:.3g}×", **cells: str) -> Figure:
    target, result = f"≤ {form.format(bound)}", "met" if value <= bound else "missed"
    return Figure(work, figure=form.format(value), target=target, result=result, value=value, **cells)


def speed_up(work: str, ours: float, peer: str, theirs: float, bound: float) -> Figure:
    return at_least(work, theirs / ours, bound, ours=duration(ours), baseline=f"{peer}, {duration(theirs)}")


def from_heat(heat: Heat) -> Figure:
    remark = "; ".join(map(str, [heat.ours, *heat.peers]))
    if not heat.ours.best:
        return Figure(heat.workload, result=FAILED, remark=remark)
    _, _, ours, _, peer, theirs, ratio, target, verdict = heat.cells()
    result = SKIPPED if verdict == "no peer" else verdict
    return Figure(heat.workload, ours, peer and f"{peer}, {theirs}", ratio, f"≥ {target}", result, remark, heat.ratio)


def cap() -> float:
    """Seconds for all of one contender's fits."""
    return float(os.environ.get(CAP_VARIABLE, DEFAULT_CAP))


def entry(name: str, job: Callable[..., Iterator[Run]], *args: Any, package: str | None = None) -> Entry:
    """The runs of `job(*args)`, in a process of its own."""
    try:
        return Entry(name, *stream(job, *args, package=package, cap=cap()))
    except Skipped as reason:
        return Entry(name, error=f"{SKIPPED}: {reason}")


def check(what: str, got: ArrayLike, wanted: ArrayLike, tolerance: float) -> None:
    """Refuse to time a wrong answer. The tolerance is relative to the largest wanted value."""
    if np.shape(got) != np.shape(wanted):
        raise Failed(f"{what}: shape {np.shape(got)}, not {np.shape(wanted)}")
    error = np.abs(np.subtract(got, wanted)).max() / np.abs(wanted).max()
    if not error <= tolerance:
        raise Failed(f"{what}: off by {error:.1e}, where {tolerance:.0e} is allowed")
