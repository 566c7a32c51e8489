"""Running part of a benchmark in a fresh process, under whichever interpreter has the package that it needs."""

import contextlib
import importlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from .errors import Failed, Skipped, describe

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
    python = interpreter_with(package)
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results")  # not stdout, on which peers chatter
        command = [python, "-m", __name__, job.__module__, job.__name__, json.dumps(args), str(results)]
        quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        child = subprocess.Popen(command, cwd=ROOT, env=os.environ | env, start_new_session=True, **quiet)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(cap)
            status = child.poll()
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):  # the group may be gone already
                os.killpg(child.pid, signal.SIGKILL)  # with any workers that it started
            child.wait()
        return _outcome(results, status)


def stream_forked(job: Callable[..., Iterator[Any]], *args: Any, cap: float) -> tuple[list[Any], str]:
    """Like `stream`, for many short jobs: each is forked from a server that has done the imports and no work."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([job.__module__, "fastlogit"])
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results")
        child = context.Process(target=_serve, args=(job.__module__, job.__name__, json.dumps(args), str(results)))
        child.start()
        try:
            child.join(cap)
            status = child.exitcode
        finally:
            child.kill()
            child.join()
        return _outcome(results, status)


def collect(job: Callable[..., Iterator[Any]], *args: Any, **options: Any) -> list[Any]:
    """Like `stream`, for a job that must finish."""
    results, error = stream(job, *args, **options)
    if error:
        raise Failed(f"{job.__name__}: {error}")
    return results


def _outcome(results: Path, status: int | None) -> tuple[list[Any], str]:
    whole_lines = results.read_text().split("\n")[:-1] if results.exists() else []
    records = [json.loads(line) for line in whole_lines]
    raised = "".join(record.get("error", "") for record in records)
    error = raised or (OUT_OF_TIME if status is None else f"exit status {status}" if status else "")
    return [record["result"] for record in records if "result" in record], error


def _serve(module: str, name: str, args: str, results: str) -> None:
    with open(results, "w", buffering=1) as file:
        try:
            job = getattr(importlib.import_module(module), name)
            warnings.simplefilter("ignore")
            for result in job(*json.loads(args)):
                print(json.dumps({"result": result}), file=file)
        except Exception as error:
            print(json.dumps({"error": describe(error)}), file=file)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
