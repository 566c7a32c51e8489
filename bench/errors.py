"""Why a benchmark has no figure."""

import importlib.util
import traceback
from pathlib import Path


class Skipped(Exception):
    """Data or a package is absent. The message says what to install."""


class Failed(Exception):
    """A contender crashed, ran out of time or gave a wrong answer."""


def require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise Skipped(f"pip install {package}")


def describe(error: Exception) -> str:
    """One line for a table's cell: what went wrong and, if it was unforeseen, where."""
    message = " ".join(str(error).split())
    if isinstance(error, Skipped | Failed):
        return message
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {message[:300]} ({Path(place.filename).name}:{place.lineno})"
