"""The `device` parameter: X, moved to where the fit should run."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlogit._designs.storage import DenseStorage, Storage
from fastlogit._device.arrays import is_tensor, to_host, to_torch
from fastlogit._device.storage import DeviceStorage
from fastlogit._errors import ParameterError
from fastlogit._inputs.matrix import as_storage


def placed(X: Any, storage: Storage, device: str) -> Storage:
    """`storage` is what was read from X."""
    if device == "cpu":
        return as_storage(to_host(X)) if isinstance(storage, DeviceStorage) else storage
    if is_tensor(X) and isinstance(storage, DenseStorage | DeviceStorage):
        return as_storage(to_torch(X, device))
    if not isinstance(storage, DenseStorage):
        raise ParameterError(
            f"device={device!r} takes a tensor, or dense numbers in the host's memory, without categories or missing "
            "values. Leave device out to fit X where it lies."
        )
    is_half = type(X) is np.ndarray and X.dtype == np.float16  # which the storage holds as float32
    return as_storage(to_torch(X if is_half else storage.array, device))


def check_on_host(device: str | None, subject: str) -> None:
    if device not in (None, "cpu"):
        raise ParameterError(f"{subject} cannot be used with device={device!r}, which needs fit and Newton's method.")
