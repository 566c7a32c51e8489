"""What users see of a fit: its progress bar and its warnings."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from fastlogit._errors import SeparationWarning, warn
from fastlogit._inputs.data import Data
from fastlogit._problem import Solution, Status

MOST_NAMES = 10


class Stopped(Solution):
    """Of a fit that a callback has ended, which is no cause for a warning."""


@contextmanager
def progress_bar() -> Iterator[Callable[[int, float, float], None]]:
    """Give a `Progress.report` that draws on standard error."""
    with tqdm(desc="fastlogit", unit=" steps") as bar:

        def report(iteration: int, objective: float, gap: float) -> None:
            known_gap = "" if np.isnan(gap) else f", gap {gap:.1e}"
            bar.set_postfix_str(f"iteration {iteration}, objective {objective:.8g}{known_gap}", refresh=False)
            bar.update()

        yield report


@contextmanager
def counting_bar(n_fits: int | None, verbose: int) -> Iterator[Callable[..., object]]:
    """Give a function to call after each fit, or with a number of them, which draws on standard error if `verbose`."""
    if not verbose:
        yield lambda count=1: None
        return
    with tqdm(desc="fastlogit", total=n_fits, unit=" fits") as bar:
        yield bar.update


def warn_unless_converged(solution: Solution, data: Data, max_iter: int) -> None:
    if solution.status in (Status.SEPARATED, Status.QUASI_SEPARATED):
        all_names = data.schema.coef_names()
        names = [all_names[at] for at in solution.culprits()] if solution.culprits else []
        listed = ", ".join(map(repr, names[:MOST_NAMES])) + (", ..." if len(names) > MOST_NAMES else "")
        rows = "every row" if solution.status is Status.SEPARATED else "some rows"
        message = (
            f"The classes are separated: unpenalised columns ({listed}) predict {rows} perfectly, so no finite "
            "coefficients are best, and those returned have an arbitrary size. Use a penalty, or infer(firth=True)."
        )
        warn(message, SeparationWarning)
    elif solution.status is Status.OUT_OF_ITERATIONS:
        message = f"The fit failed to converge after {max_iter} iteration(s). Increase max_iter."
        warn(message, ConvergenceWarning)
    elif solution.status is Status.STALLED:
        message = (
            "The fit failed to converge: rounding error hides any further descent. Look for nearly collinear columns, "
            "extreme values or separated classes, or use a stronger penalty."
        )
        warn(message, ConvergenceWarning)
