"""The outcome of one contest: who reached the optimum, how fast, and whether that meets the target."""

from dataclasses import dataclass, field

from .processes import OUT_OF_TIME
from .timing import Run, best_run, duration

ENTRY_HEADER = ["contender", "time", "tolerance", "gap", "remark"]
HEAT_HEADER = ["workload", "problem", "fastlogit", "its gap", "fastest peer", "its time", "ratio", "target", "result"]
FAILED, SKIPPED, UNJUDGED = "FAILED", "skipped", "no optimum to judge by"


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
        tol = "default" if run["tol"] is None else f"{run['tol']:.1g}"
        return [self.name, duration(run["seconds"]), tol, f"{run['gap']:.1e}", remark]

    def __str__(self) -> str:
        name, time, tol, gap, remark = self.cells()
        return f"{name}: {time} at tol {tol}, gap {gap} {remark}".strip() if time else f"{name}: {remark}"


@dataclass
class Heat:
    """All the entries for one workload."""

    workload: str
    problem: str
    target: float
    ours: Entry
    peers: list[Entry]
    kind: str = ""  # of a problem in the sweep

    @property
    def is_judged(self) -> bool:
        return not self.ours.error.startswith(UNJUDGED)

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

    @property
    def is_decided(self) -> bool:
        return bool(self.ours.best) and not self.is_lower_bound

    @property
    def verdict(self) -> str:
        if not self.ours.best:
            return FAILED
        if self.ratio is None:
            return "no peer" if all(peer.error.startswith(SKIPPED) for peer in self.peers) else "undecided"
        return "met" if self.ratio >= self.target else "undecided" if self.is_lower_bound else "missed"

    def cells(self) -> list[str]:
        _, time, _, gap, remark = self.ours.cells()
        over = "over " if self.is_lower_bound else ""
        peer = [self.leader[0].name, over + duration(self.leader[1])] if self.leader else ["", ""]
        ratio = f"{over}{self.ratio:.1f}×" if self.ratio else ""
        return [self.workload, self.problem, remark or time, gap, *peer, ratio, f"{self.target:g}×", self.verdict]
