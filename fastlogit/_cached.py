"""A cached property without a lock. That of Python 3.11 is shared by all instances, and can hang a forked child."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property  # noqa: TID251
else:

    class cached_property:
        def __init__(self, function: Callable[[Any], Any]) -> None:
            self.function, self.__doc__ = function, function.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            # Not through `vars`, which would slow every later use of the instance's attributes.
            object.__setattr__(instance, self.function.__name__, value := self.function(instance))
            return value
