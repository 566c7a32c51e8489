"""Running part of a benchmark in a fresh process, under whichever interpreter has the package that it needs."""

import contextlib
import importlib
import json
import multiprocessing
import os
import pkgutil
import re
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
    """The first of those that have its newest version."""
    if package is None:
        return sys.executable
    if not (versions := {python: own[package] for python, own in installed().items() if package in own}):
        raise Skipped(f"pip install {package}, here or in an environment named with --python")
    return max(versions, key=lambda python: list(map(int, re.findall(r"\d+", versions[python]))))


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


def stream_forked(
    job: Callable[..., Iterator[Any]], *args: Any, package: str | None = None, setup: Callable[[Any], None], cap: float
) -> tuple[list[Any], str]:
    """Like `stream`, for many short jobs: each is forked from a host that has only called `setup(package)`."""
    host = _host(interpreter_with(package), job.__module__, f"{setup.__module__}:{setup.__name__}", package)
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results")
        print(json.dumps([cap, job.__name__, json.dumps(args), str(results)]), file=host.stdin, flush=True)
        if not (status := host.stdout.readline()):
            raise Failed(f"{host.args[0]} cannot import {package}")
        return _outcome(results, json.loads(status))


@cache
def _host(python: str, *arguments: str | None) -> Any:
    """It ends with this process, which closes its input."""
    command = [python, "-c", f"import {__name__} as own; own.host{arguments!r}"]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, cwd=ROOT, text=True, **pipes)


def host(jobs: str, setup: str, package: str | None) -> None:
    """Run the job that each line of input names, and answer with its exit status."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    importlib.import_module(jobs)
    pkgutil.resolve_name(setup)(package)
    for line in sys.stdin:
        cap, *job = json.loads(line)
        child = multiprocessing.get_context("fork").Process(target=_serve, args=(jobs, *job))
        child.start()
        child.join(cap)
        status = child.exitcode
        child.kill()
        child.join()
        print(json.dumps(status), file=answers, flush=True)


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
    error = raised or (OUT_OF_TIME if status in (None, -signal.SIGALRM) else f"exit status {status}" if status else "")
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
