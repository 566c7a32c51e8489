"""Time to the optimum: fastlogit at its defaults against each peer at the loosest tolerance that gets there."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from . import reference, report
from .errors import Skipped
from .heat import SKIPPED, Entry, Heat
from .peers import CONTENDERS, OURS, PEERS
from .problem import Problem
from .processes import interpreter_with, stream
from .timing import TOLERANCES, Run, tighten, tolerances_from
from .workloads import HEADLINE, WORKLOADS, load


def attempts(name: str, workload: str, loosest: float | None, optimum: float) -> Iterator[Run]:
    contender = CONTENDERS[name]
    problem = replace(load(workload), penalised_intercept=contender.penalised_intercept)
    contender.fit(problem.miniature(), 0.1)
    contender.prepare(problem)
    yield from tighten(partial(contender.fit, problem), partial(problem.gap, optimum=optimum), tolerances_from(loosest))


def enter(name: str, workload: str, problem: Problem, loosest: float | None, cap: float, **env: str) -> Entry:
    """Run a contender in a process of its own. One that penalises the intercept is judged on its own objective."""
    contender = CONTENDERS[name]
    try:
        interpreter_with(contender.package)
        contender.check_installed()
    except Skipped as reason:
        return Entry(name, error=f"{SKIPPED}: {reason}")
    optimum = reference.optimum(replace(problem, penalised_intercept=contender.penalised_intercept))["objective"]
    return Entry(name, *stream(attempts, name, workload, loosest, optimum, package=contender.package, cap=cap, **env))


def _field(workload: str, problem: Problem, chosen: list[str] | None) -> dict[str, float]:
    """The peers to race and their first tolerances, from a list of NAME or NAME@TOL."""
    leaders = WORKLOADS[workload].leaders
    if chosen is None:
        return leaders
    starts = (text.partition("@") for text in chosen)
    return {
        name: float(tol) if tol else leaders.get(name, TOLERANCES[1])
        for name, _, tol in starts
        if PEERS[name].suits(problem)
    }


def run_heat(workload: str, chosen: list[str] | None, cap: float) -> Heat:
    problem, entries = load(workload), []
    print(f"{workload}: {problem}", flush=True)
    for name, loosest in {OURS: None, **_field(workload, problem, chosen)}.items():
        entries.append(enter(name, workload, problem, loosest, cap))
        print(f"  {entries[-1]}", flush=True)
    return Heat(workload, str(problem), WORKLOADS[workload].target, entries[0], entries[1:])


def main(workloads: list[str], chosen: list[str] | None, cap: float, output: Path) -> bool:
    """Race, report, and say whether fastlogit reached every optimum."""
    from .chart import draw  # needs matplotlib, which the peers' environments lack

    heats, remarks = [], []
    for workload in workloads or HEADLINE:
        try:
            heats.append(run_heat(workload, chosen, cap))
        except Skipped as reason:
            remarks.append(f"Skipped {workload}: {reason}.")
    if ratios := [heat.ratio for heat in heats if heat.ratio]:
        remarks.append(f"Geometric mean of {len(ratios)}: {geometric_mean(ratios):.1f}×. Least: {min(ratios):.1f}×.")
    report.save_heats(output / "race", heats, remarks)
    if heats:
        draw(heats, output / "race.png")
    return all(heat.ours.best for heat in heats)
