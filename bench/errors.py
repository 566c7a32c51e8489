"""Why a benchmark has no figure."""

import importlib.util


class Skipped(Exception):
    """Data or a package is absent. The message says what to install."""


class Failed(Exception):
    """A contender crashed, ran out of time or gave a wrong answer."""


def require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise Skipped(f"pip install {package}")
