"""Running part of a benchmark in a fresh process, under whichever interpreter has the package that it needs."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from .errors import Failed, Skipped

PYTHONS_VARIABLE = "FASTLOGIT_BENCH_PYTHONS"
ROOT = Path(__file__).parent.parent
OUT_OF_TIME = "out of time"


@cache
def installed() -> dict[str, dict[str, str]]:
    """For this interpreter and then each extra one, the versions of its packages."""
    script = "import importlib.metadata as m, json; print(json.dumps({d.name: d.version for d in m.distributions()}))"
    pythons = [sys.executable, *filter(None, os.environ.get(PYTHONS_VARIABLE, "").split(os.pathsep))]
    found = {python: json.loads(subprocess.check_output([python, "-c", script])) for python in pythons}
    return {
        python: {name.lower().replace("_", "-"): version for name, version in packages.items()}
        for python, packages in found.items()
    }


def interpreter_with(package: str | None) -> str:
    for python, packages in installed().items():
        if package is None or package in packages:
            return python
    raise Skipped(f"pip install {package}, here or in an environment named with --python")


def stream(
    job: Callable[..., Iterator[Any]], *args: Any, package: str | None = None, cap: float = 600, **env: str
) -> tuple[list[Any], str]:
    """What the generator `job(*args)` yielded within `cap` seconds, and why it ended early, if it did.

    Arguments and results travel as JSON. `env` is added to the process's environment.
    """
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results")  # not stdout, on which peers chatter
        results.touch()
        command = [interpreter_with(package), "-m", __name__, job.__module__, job.__name__, json.dumps(args), results]
        try:
            done = subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True, timeout=cap)
            last_words = done.stderr.strip().rpartition("\n")[2]
            error = f"exit status {done.returncode}: {last_words}" if done.returncode else ""
        except subprocess.TimeoutExpired:
            error = OUT_OF_TIME
        return [json.loads(line) for line in results.read_text().splitlines()], error


def collect(job: Callable[..., Iterator[Any]], *args: Any, **options: Any) -> list[Any]:
    """Like `stream`, for a job that must finish."""
    results, error = stream(job, *args, **options)
    if error:
        raise Failed(f"{job.__name__}: {error}")
    return results


def _serve(module: str, name: str, args: str, results: str) -> None:
    warnings.simplefilter("ignore")
    with open(results, "w") as file:
        for result in getattr(importlib.import_module(module), name)(*json.loads(args)):
            print(json.dumps(result), file=file, flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
