"""Timing a call, and finding the loosest tolerance at which a fit is right."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypedDict

from .problem import GAP

TOLERANCES = [float(f"{digit}e{power}") for power in range(1, -14, -1) for digit in (3, 1)]


class Run(TypedDict):
    tol: float | None
    seconds: float
    gap: float


def fastest(call: Callable[[], Any], budget: float = 1.0, calls: int = 1) -> tuple[float, Any]:
    """The least time that `call` took, and its result that time. It runs once, and again while the budget allows."""
    deadline, best = time.perf_counter() + budget, (float("inf"), None)
    while True:
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        end = time.perf_counter()
        if (end - start) / calls < best[0]:
            best = (end - start) / calls, result
        if end + (end - start) > deadline:
            return best


def side_by_side(*contenders: Callable[[], Any], calls: int = 1, rounds: int = 3, budget: float = 0.4) -> list[float]:
    """The least time of each. They take turns, so that a change in the machine's load meets them all."""
    times = [[fastest(call, budget, calls)[0] for call in contenders] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def tolerances_from(loosest: float | None) -> list[float | None]:
    """Ever tighter tolerances, or for None a single fit at the library's default."""
    return [None] if loosest is None else [loosest, *(tol for tol in TOLERANCES if tol < loosest)]


def tighten(
    fit: Callable[[Any], Any], gap_of: Callable[[Any], float], tolerances: Iterable[float | None], budget: float = 2.0
) -> Iterator[Run]:
    """Fit at each tolerance until the answer is right, then repeat that fit for a steadier time."""

    def run(tol: float | None, budget: float) -> Run:
        seconds, answer = fastest(lambda: fit(tol), budget)
        return Run(tol=tol, seconds=seconds, gap=gap_of(answer))

    for tol in tolerances:
        yield (first := run(tol, 0))
        if first["gap"] <= GAP:
            if first["seconds"] < budget:
                yield run(tol, budget)
            return


def best_run(runs: Iterable[Run]) -> Run | None:
    """The quickest run that reached the optimum."""
    return min((run for run in runs if run["gap"] <= GAP), key=lambda run: run["seconds"], default=None)


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"
