"""Private names that earlier releases wrote into pickles, and what stands for them now."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Mapping
from types import ModuleType

# Pickle calls the new one as it would have the old: with its `__reduce__`'s arguments, or else it fills in `__dict__`.
MOVED = {
    "fastlogit._discretizer:Plan": "fastlogit._frames.plan:Plan",
    "fastlogit._solvers.sgd:Memory": "fastlogit._online.memory:Memory",
    "fastlogit._solvers.sgd:Seen": "fastlogit._online.memory:Seen",
    # A Firth result keeps only its profile's design, and works the rest out again.
    "fastlogit._inference.firth:Profile": "fastlogit._moved:Unused",
    "fastlogit._inference.firth:_Trial": "fastlogit._moved:Unused",
    "fastlogit._inference.information:Whitening": "fastlogit._moved:Unused",
}


class Unused:
    """Takes the attributes of a class that no longer exists."""


def keep_resolving(moved: Mapping[str, str]) -> None:
    """Put each old name where pickle looks for it, unless it is still there. A module that is gone is made anew."""
    for old, new in moved.items():
        module, name = old.split(":")
        try:
            home = importlib.import_module(module)
        except ModuleNotFoundError:
            home = sys.modules[module] = ModuleType(module)
        vars(home).setdefault(name, pkgutil.resolve_name(new))
