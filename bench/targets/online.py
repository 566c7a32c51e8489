"""Online learning: from a file to a model against Vowpal Wabbit, and the cost of one call."""

import resource
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from .. import clicks
from ..errors import require
from ..processes import collect, interpreter_with
from ..timing import duration, fastest, side_by_side
from .figure import Figure, at_most, speed_up

ZIPF_ROWS = 10_000_000
# Both sides get the same number of slots. 18 bits are Vowpal Wabbit's default.
TASKS = {"flights": (clicks.flights, 18), "zipf": (partial(clicks.zipf, ZIPF_ROWS), 22)}
BUDGET = 2.0  # seconds, in which a short run is repeated


def _outcome(seconds: float, peak: int, margins: np.ndarray, folder: str) -> list[float]:
    signs = 2.0 * np.load(Path(folder, "labels.npy")) - 1
    return [seconds, float(np.logaddexp(0, -signs * margins).mean()), peak / 1024]


def _peak_kibibytes() -> int:
    """Of this process alone: `ru_maxrss` would count its parent's too."""
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024  # macOS counts bytes
    return int(status.read_text().split("VmHWM:")[1].split()[0])


def run_fastlogit(folder: str, bits: int, solver: str) -> Iterator[list[float]]:
    from fastlogit import LogisticRegression, read_batches

    train, test = (read_batches(Path(folder, f"{name}.csv"), clicks.TARGET) for name in ("train", "test"))
    next(iter(test))  # the imports are timed on neither side
    seconds, model = fastest(lambda: LogisticRegression(solver=solver, hash_bits=bits).fit_batches(train), BUDGET)
    peak = _peak_kibibytes()
    yield _outcome(seconds, peak, np.concatenate([model.decision_function(X) for X, _ in test]), folder)


def run_vowpal_wabbit(folder: str, bits: int) -> Iterator[list[float]]:
    from vowpalwabbit import Workspace

    def run(*arguments: str) -> None:
        Workspace(arg_list=["--quiet", "--loss_function=logistic", *arguments]).finish()

    seconds, _ = fastest(partial(run, "-d", f"{folder}/train.vw", "-b", str(bits), "-f", f"{folder}/model"), BUDGET)
    peak = _peak_kibibytes()
    run("-d", f"{folder}/test.vw", "-t", "-i", f"{folder}/model", "-p", f"{folder}/margins")
    yield _outcome(seconds, peak, np.loadtxt(f"{folder}/margins"), folder)


def one_pass(task: str) -> Iterator[Figure]:
    require("duckdb")
    interpreter_with("vowpalwabbit")
    tables, bits = TASKS[task]
    with tempfile.TemporaryDirectory() as folder:
        clicks.write(tables(), Path(folder))
        [(ours, our_loss, our_peak)] = collect(run_fastlogit, folder, bits, "ftrl")
        [(theirs, their_loss, their_peak)] = collect(run_vowpal_wabbit, folder, bits, package="vowpalwabbit")
    yield speed_up(f"one hashed pass over a file, {task}", ours, "Vowpal Wabbit", theirs, 2)
    yield at_most(
        f"its test log loss, {task}",
        our_loss,
        their_loss,
        "{:.4f}",
        remark=f"peak memory of the process: {our_peak:.0f} MiB, and Vowpal Wabbit's {their_peak:.0f} MiB",
    )


def time_calls(solver: str) -> Iterator[list[float]]:
    import scipy.sparse as sp
    from sklearn.linear_model import SGDClassifier

    from fastlogit import LogisticRegression

    def caller(model: SGDClassifier | LogisticRegression, bits: int) -> partial[None]:
        rng = np.random.default_rng(0)
        columns = [np.sort(rng.choice(2**bits, 20, replace=False)).astype(np.int32) for _ in range(500)]
        rows = [sp.csr_array((np.ones(20), own, np.int32([0, 20])), (1, 2**bits)) for own in columns]
        labels, turns = rng.integers(0, 2, (len(rows), 1)), iter(range(2**62))
        model.partial_fit(rows[0], labels[0], classes=[0, 1])
        return partial(lambda: model.partial_fit(rows[at := next(turns) % len(rows)], labels[at]))

    narrow, wide = (caller(LogisticRegression(solver=solver), bits) for bits in (10, 24))
    yield side_by_side(narrow, wide, caller(SGDClassifier("log_loss"), 10), calls=100, budget=0.2)


def one_row(solver: str) -> Iterator[Figure]:
    [(narrow, wide, theirs)] = collect(time_calls, solver)
    yield speed_up(f"partial_fit by {solver}, one row of 2¹⁰ columns", narrow, "SGDClassifier", theirs, 5)
    yield at_most(f"the same by {solver} at 2²⁴ columns", wide / narrow, 2, ours=duration(wide))
