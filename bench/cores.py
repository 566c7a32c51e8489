"""How fits scale from one core to all, and the share of their time that is outside parallel regions."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from . import report
from .errors import Failed, Skipped
from .peers import THREADS, fastlogit_model
from .problem import Problem
from .processes import collect
from .timing import duration, fastest
from .workloads import HEADLINE, load

COUNTS = sorted({THREADS, *(2**power for power in range(THREADS.bit_length()))})
SHORTEST = 0.02  # seconds: a quicker fit has no target
LEAST_GAIN = 1.6  # from the second thread


def _parallel_seconds(problem: Problem, n_jobs: int) -> float:
    from fastlogit._native import parallel_seconds

    before = parallel_seconds()
    if not fastlogit_model(problem, n_jobs=n_jobs).converged_:
        raise Failed(f"the fit of {problem} did not converge")
    return parallel_seconds() - before


def time_counts(workload: str) -> Iterator[tuple[float, float]]:
    problem = load(workload)
    fastlogit_model(problem.miniature())
    for n_jobs in COUNTS:
        yield fastest(partial(_parallel_seconds, problem, n_jobs), budget=2)


def main(workloads: list[str], output: Path) -> bool:
    header = ["workload", "1 thread", *(f"{count} threads" for count in COUNTS[1:]), "serial share", "result"]
    rows, results = [], {}
    print(report.markdown_table(header, []), flush=True)
    for workload in workloads or HEADLINE:
        try:
            load(workload)
        except Skipped as reason:
            print(f"Skipped {workload}: {reason}.")
            continue
        results[workload] = times = collect(time_counts, workload)
        (alone, _), (seconds, parallel) = times[0], times[-1]
        serial, gains = 1 - parallel / seconds, [f"{duration(own)}, {alone / own:.1f}×" for own, _ in times[1:]]
        verdict = "" if alone < SHORTEST or THREADS == 1 else "met" if alone >= LEAST_GAIN * times[1][0] else "missed"
        rows.append([workload, duration(alone), *gains, f"{serial:.0%}", verdict])
        print(report.markdown_row(rows[-1]), flush=True)
    report.save(output / "cores", report.markdown_table(header, rows), results)
    return True
