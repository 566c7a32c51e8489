"""Where another library's array lies, and the only two ways in which values cross."""

from __future__ import annotations

import sys
from functools import cached_property
from typing import Any

import numpy as np

Array = Any  # of the device's library
_HOST_KINDS = (1, 3)  # DLPack's numbers for ordinary and for pinned memory


def is_foreign(values: Any) -> bool:
    """Whether it is an array of a library such as PyTorch or CuPy."""
    return not isinstance(values, np.ndarray) and hasattr(type(values), "__dlpack__") and hasattr(values, "device")


def _is_tensor(array: Array) -> bool:
    return "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor)


def is_on_host(array: Array) -> bool:
    if array.__dlpack_device__()[0] not in _HOST_KINDS:
        return False
    try:
        return _is_tensor(array) or np.asarray(array) is not None
    except RuntimeError:  # a simulated device
        return False


def detached(array: Array) -> Array:
    """Without the record that PyTorch would keep of every operation on it."""
    if not _is_tensor(array):
        return array
    if array.layout != sys.modules["torch"].strided:
        raise TypeError(f"A tensor must be dense, not {array.layout}. SciPy's sparse matrices are accepted.")
    return array.detach()


def to_host(array: Array) -> np.ndarray:
    """As a NumPy array, which shares its memory if that is the host's."""
    if _is_tensor(array):
        tensor = detached(array).cpu()
        return (tensor.float() if tensor.dtype == sys.modules["torch"].bfloat16 else tensor).numpy(force=True)
    if hasattr(array, "get"):  # CuPy
        return array.get()
    return np.asarray(array) if is_on_host(array) else np.from_dlpack(array, device="cpu")


def to_torch(array: np.ndarray, name: str) -> Array:
    """A copy on the device that PyTorch calls so."""
    try:
        import torch
    except ImportError as error:
        raise ImportError(f"device={name!r} needs PyTorch. Install torch, or leave device out.") from error
    try:
        torch.empty(1, device=name).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(f"device={name!r} is not available to PyTorch {torch.__version__}: {reason:.200}") from error
    if name.startswith("mps") and array.dtype == np.float64:
        raise TypeError(f"device={name!r} has no float64. Convert X to float32.")
    return torch.asarray(np.require(array, requirements="CW"), device=name)


class Device:
    """The library and the device of some array."""

    def __init__(self, array: Array) -> None:
        try:
            import array_api_compat
        except ImportError as error:
            kind = type(array).__module__.partition(".")[0]
            raise ImportError(f"Arrays of {kind} need array-api-compat: install fastlogit[device].") from error
        self.xp, self.place = array_api_compat.array_namespace(array), array_api_compat.device(array)

    def __str__(self) -> str:
        return str(self.place)

    @cached_property
    def widest(self) -> Any:
        floats = self.xp.__array_namespace_info__().dtypes(device=self.place, kind="real floating")
        return floats.get("float64", self.xp.float32)

    @cached_property
    def index(self) -> Any:
        return self.xp.__array_namespace_info__().default_dtypes(device=self.place)["indexing"]

    def put(self, values: np.ndarray, dtype: Any = None) -> Array:
        dtype = self.widest if dtype is None else dtype
        return self.xp.asarray(np.require(values, requirements="CW"), dtype=dtype, device=self.place)

    def get(self, array: Array) -> np.ndarray:
        """As float64 that may be written to."""
        return np.array(to_host(array), np.float64, order="C")

    def cast(self, array: Array, dtype: Any) -> Array:
        return self.xp.astype(array, dtype, copy=False)

    def eye(self, size: int) -> Array:
        """As a mask."""
        numbers = self.xp.arange(size, dtype=self.index, device=self.place)
        return numbers[:, None] == numbers
