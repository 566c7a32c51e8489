"""Problems drawn from a seed: fastlogit at its defaults against scikit-learn's best solver for each."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import scipy.sparse as sp

from . import reference, report
from .heat import Entry, Heat
from .peers import CONTENDERS, OURS, PEERS
from .problem import Problem
from .processes import stream_forked
from .shapes import draw, draw_shape
from .timing import Run, tighten

TOLERANCES = [10.0**power for power in range(-2, -13, -1)]
OUR_CAP = 30
PEER_CAP, PEER_CAP_PER_ROW = 3, 3e-6  # seconds for all of one solver's fits
REPEAT_BUDGET = 0.25
MOST_HESSIAN_COEFS = 2000


def solvers(problem: Problem) -> list[str]:
    """The solvers that stand a chance, the likeliest first."""
    rows, columns = problem.X.shape
    if problem.l1_ratio:
        names = ["newton-cd-gram", "liblinear", "newton-cd", "saga"]
    elif sp.issparse(problem.X):
        names = ["liblinear-dual", "newton-cg", "liblinear", "lbfgs", "newton-cholesky"]
    else:
        names = ["lbfgs", "newton-cholesky", "newton-cg", *["liblinear-dual", "liblinear"] * (columns >= rows)]
    peers = {f"sklearn-{name}": PEERS[f"sklearn-{name}"] for name in names}
    roomy = problem.n_coefs <= MOST_HESSIAN_COEFS
    return [name for name, peer in peers.items() if peer.suits(problem) and (roomy or not peer.forms_hessian)]


def attempts(name: str, seed: int, number: int, optimum: float, to_beat: float) -> Iterator[Run]:
    contender = CONTENDERS[name]
    problem = replace(draw(seed, number), penalised_intercept=contender.penalised_intercept)
    contender.fit(problem.miniature(), 0.1)
    fit, gap_of = partial(contender.fit, problem), partial(problem.gap, optimum=optimum)
    # LIBLINEAR's dual solver measures its tolerance on a coarser scale.
    tolerances = [None] if name == OURS else [1, 0.1, *TOLERANCES] if name.endswith("dual") else TOLERANCES
    for run in tighten(fit, gap_of, tolerances, REPEAT_BUDGET):
        yield run
        if run["seconds"] > 2 * to_beat:  # well behind already, and a tighter fit is slower still
            return


def run_case(seed: int, number: int, ours_only: bool) -> Heat:
    def enter(name: str, cap: float, to_beat: float) -> Entry:
        optimum = reference.optimum(replace(problem, penalised_intercept=CONTENDERS[name].penalised_intercept))
        return Entry(name, *stream_forked(attempts, name, seed, number, optimum["objective"], to_beat, cap=cap))

    problem = draw(seed, number)
    heat = Heat(
        f"{seed}.{number}",
        f"{problem} {draw_shape(seed, number).traits}".strip(),
        1,
        enter(OURS, OUR_CAP, math.inf),
        [],
    )
    for name in [] if ours_only else solvers(problem):
        to_beat = min((peer.best["seconds"] for peer in heat.peers if peer.best), default=math.inf)
        cap = min(PEER_CAP + PEER_CAP_PER_ROW * len(problem.y), 1 + 8 * to_beat)
        heat.peers.append(enter(name, cap, to_beat))
    return heat


def main(seed: int, numbers: Iterable[int], ours_only: bool, output: Path) -> bool:
    """Sweep, report, and say whether fastlogit reached every optimum."""
    heats = []
    for number in numbers:
        heats.append(run_case(seed, number, ours_only))
        print(report.markdown_row(heats[-1].cells()), flush=True)
    trouble = [f"{heat.workload} ({heat.verdict})" for heat in heats if heat.verdict not in ("met", "no peer")]
    report.save_heats(output / "sweep", heats, [f"Not won: {', '.join(trouble)}."] if trouble else [])
    return all(heat.ours.best for heat in heats)
