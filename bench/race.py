"""Time to the optimum: fastlogit at its defaults against each peer at the loosest tolerance that gets there."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from . import reference, report
from .errors import Skipped
from .peers import CONTENDERS, OURS, PEERS
from .problem import Problem
from .processes import OUT_OF_TIME, interpreter_with, stream
from .timing import TOLERANCES, Run, best_run, duration, tighten, tolerances_from
from .workloads import WORKLOADS, load


@dataclass
class Entry:
    """One contender's attempts at one workload."""

    name: str
    runs: list[Run] = field(default_factory=list)
    error: str = ""

    @property
    def best(self) -> Run | None:
        return best_run(self.runs)

    @property
    def shown(self) -> Run | None:
        """The best run, or else the nearest miss."""
        return self.best or min(self.runs, key=lambda run: (run["gap"], run["seconds"]), default=None)

    def cells(self) -> list[str]:
        run = self.shown
        remark = "" if self.best else f"not reached; {self.error}".removesuffix("; ") if run else self.error
        if run is None:
            return [self.name, "", "", "", remark]
        tol = "default" if run["tol"] is None else f"{run['tol']:g}"
        return [self.name, duration(run["seconds"]), tol, f"{run['gap']:.1e}", remark]


@dataclass
class Heat:
    """All the entries for one workload."""

    workload: str
    problem: str
    optimum: dict[str, float]
    ours: Entry
    peers: list[Entry]

    @property
    def leader(self) -> tuple[Entry, float] | None:
        """The fastest peer and its time. If none arrived, the near miss of one that ran out of time stands in."""
        arrived = [(peer, peer.best["seconds"]) for peer in self.peers if peer.best]
        late = [(peer, peer.shown["seconds"]) for peer in self.peers if peer.shown and peer.error == OUT_OF_TIME]
        return min(arrived or late, key=lambda pair: pair[1], default=None)

    @property
    def ratio(self) -> float | None:
        return self.leader[1] / self.ours.best["seconds"] if self.leader and self.ours.best else None

    @property
    def is_lower_bound(self) -> bool:
        return not any(peer.best for peer in self.peers)

    def cells(self) -> list[str]:
        target, ours = WORKLOADS[self.workload].target, self.ours.best
        cells = [self.workload, self.problem, duration(ours["seconds"]) if ours else "not reached"]
        if not (self.leader and self.ratio):
            return [*cells, "", "", "", f"{target:g}×", "no peer" if ours else "FAILED"]
        peer, seconds = self.leader
        over = "over " if self.is_lower_bound else ""
        verdict = "met" if self.ratio >= target else "undecided" if over else "missed"
        return [*cells, peer.name, over + duration(seconds), f"{over}{self.ratio:.1f}×", f"{target:g}×", verdict]


def attempts(name: str, workload: str, loosest: float | None, optimum: float) -> Iterator[Run]:
    contender = CONTENDERS[name]
    problem = replace(load(workload), penalised_intercept=contender.penalised_intercept)
    contender.fit(problem.miniature(), 0.1)
    tolerances = [None] if loosest is None else tolerances_from(loosest)
    yield from tighten(partial(contender.fit, problem), partial(problem.gap, optimum=optimum), tolerances)


def enter(name: str, workload: str, problem: Problem, loosest: float | None, cap: float, **env: str) -> Entry:
    """Run a contender in a process of its own. One that penalises the intercept is judged on its own objective."""
    contender = CONTENDERS[name]
    try:
        interpreter_with(contender.package)
    except Skipped as reason:
        return Entry(name, error=f"skipped: {reason}")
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
        print("  {:24} {:>9}  tol {:8} gap {:9} {}".format(*entries[-1].cells()), flush=True)
    return Heat(workload, str(problem), reference.optimum(problem), entries[0], entries[1:])


def _summary(heats: list[Heat], skipped: list[str]) -> str:
    header = ["workload", "problem", OURS, "fastest peer", "its time", "ratio", "target", "result"]
    parts = [report.markdown_table(header, (heat.cells() for heat in heats)), *skipped]
    if ratios := [heat.ratio for heat in heats if heat.ratio]:
        parts.append(f"Geometric mean of the {len(ratios)} ratios: {geometric_mean(ratios):.1f}×.")
    return "\n\n".join(parts)


def _details(heats: list[Heat]) -> str:
    entries = ([heat.workload, *entry.cells()] for heat in heats for entry in [heat.ours, *heat.peers])
    optima = (
        [heat.workload, f"{heat.optimum['objective']:.12g}", f"{heat.optimum['lower_bound']:.12g}"] for heat in heats
    )
    return "\n\n".join(
        [
            report.markdown_table(["workload", "contender", "time", "tolerance", "gap", "remark"], entries),
            report.markdown_table(["workload", "reference objective", "dual lower bound"], optima),
        ]
    )


def main(workloads: list[str], chosen: list[str] | None, cap: float, output: Path) -> bool:
    """Race, report, and say whether fastlogit reached every optimum."""
    from .chart import draw  # needs matplotlib, which the peers' environments lack

    heats, skipped = [], []
    for workload in workloads or WORKLOADS:
        try:
            heats.append(run_heat(workload, chosen, cap))
        except Skipped as reason:
            skipped.append(f"Skipped {workload}: {reason}.")
    summary = _summary(heats, skipped)
    print(f"\n{summary}\n")
    report.save(output / "race", f"{summary}\n\n{_details(heats)}", [asdict(h) | {"ratio": h.ratio} for h in heats])
    if heats:
        draw(heats, output / "race.png")
    return all(heat.ours.best for heat in heats)
