"""Pickling that keeps arrays aligned. A cluster unpickles them as views into its message, at any byte offset."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle  # which Dask brings
import numpy as np

ALIGNMENT = 8  # of the widest number that a kernel reads


class KeepsAlignment:
    """For a dataclass. Only the arrays that arrive askew are copied."""

    def __reduce__(self) -> tuple[Any, ...]:
        buffers: list[pickle.PickleBuffer] = []
        fields = cloudpickle.dumps(vars(self), protocol=5, buffer_callback=buffers.append)
        return _rebuilt, (type(self), fields, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])


@dataclass(frozen=True, repr=False)
class AlignedCall(KeepsAlignment):
    function: Callable[..., Any]

    def __call__(self, *args: Any) -> Any:
        return self.function(*args)


def _rebuilt(cls: type, fields: bytes, buffers: list[np.ndarray]) -> Any:
    aligned = [buffer.copy() if buffer.ctypes.data % ALIGNMENT else buffer for buffer in buffers]
    return cls(**pickle.loads(fields, buffers=aligned))
