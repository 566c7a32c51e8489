"""Where another library's array lies, and the only two ways in which values cross."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from fastlogit._cached import cached_property

Array = Any  # of the device's library
HOST_KINDS = (1, 3)  # DLPack's numbers for ordinary and for pinned memory
LEAST_SPREAD = 1e-4  # of a column, over its size, at which float32 still tells a thousand values apart


def is_foreign(values: Any) -> bool:
    """Whether it is an array of a library such as PyTorch or CuPy."""
    return not isinstance(values, np.ndarray) and hasattr(type(values), "__dlpack__") and hasattr(values, "device")


def is_tensor(array: Array) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_on_host(array: Array) -> bool:
    # Older releases of PyTorch have no DLPack number for Apple's MPS, and raise an error.
    if (is_tensor(array) and not array.is_cpu) or array.__dlpack_device__()[0] not in HOST_KINDS:
        return False
    try:
        return is_tensor(array) or np.asarray(array) is not None
    except RuntimeError:  # a simulated device
        return False


def detached(array: Array) -> Array:
    """Without the record that PyTorch would keep of every operation on it."""
    if not is_tensor(array):
        return array
    if array.layout != sys.modules["torch"].strided:
        raise TypeError(f"A tensor must be dense, not {array.layout}. SciPy's sparse matrices are accepted.")
    return array.detach()


def to_host(array: Array) -> np.ndarray:
    """As a NumPy array, which shares its memory if that is the host's."""
    if is_tensor(array):
        tensor = detached(array).cpu()
        return (tensor.float() if tensor.dtype == sys.modules["torch"].bfloat16 else tensor).numpy(force=True)
    if hasattr(array, "get"):  # CuPy
        return array.get()
    try:
        values = np.asarray(array)  # JAX copies from any device, and has types that DLPack cannot bring to NumPy
    except (RuntimeError, TypeError):
        is_simulated = array.__dlpack_device__()[0] in HOST_KINDS  # and so within NumPy 2.0's reach: it lacks `device`
        return np.from_dlpack(array).copy() if is_simulated else np.from_dlpack(array, device="cpu")
    return values.astype(np.float32) if values.dtype.isbuiltin == 2 else values  # an added type, such as bfloat16


def to_torch(array: Array, name: str) -> Array:
    """A tensor or a NumPy array, on the device that PyTorch calls so."""
    try:
        import torch
    except ImportError as error:
        raise ImportError(f"device={name!r} needs PyTorch. Install torch, or leave device out.") from error
    try:
        torch.empty(1, device=name).cpu()
    except (AssertionError, ImportError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(f"device={name!r} is not available to PyTorch {torch.__version__}: {reason:.200}") from error
    tensor = detached(array) if is_tensor(array) else torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if tensor.dtype == torch.float64 and Device(torch.empty(0, device=name)).widest != torch.float64:  # as on MPS
        low, high = map(to_host, tensor.aminmax(dim=0))
        if (is_lost := (high > low) & (high - low < LEAST_SPREAD * np.maximum(-low, high))).any():
            raise ValueError(f"{name!r} has no float64, and column {is_lost.argmax()} needs it. Subtract its mean.")
        tensor = tensor.float()
    return tensor.to(name)


def like(array: Array, values: np.ndarray) -> Array:
    """NumPy's values in the namespace of an array on the host, unless they are labels that it cannot hold."""
    if values.dtype.kind not in "biuf":
        return values
    xp = sys.modules["torch"] if is_tensor(array) else array.__array_namespace__()
    held = to_host(result := xp.asarray(values, device=array.device))  # JAX narrows it to 32 bits without a word
    is_changed = held.dtype != values.dtype and (held != values).any() and not (values % 1).any()
    return values if is_changed else result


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
    def has_true_single(self) -> bool:
        """Whether float32 products keep their digits, which they do not under TF32 or PyTorch's autocast."""
        value = 1 + 2.0**-12
        square = self.xp.full((128, 128), value, dtype=self.xp.float32, device=self.place)
        return abs(float((square @ square)[0, 0]) / (128 * value * value) - 1) < 1e-5

    @cached_property
    def index(self) -> Any:
        return self.xp.__array_namespace_info__().default_dtypes(device=self.place)["indexing"]

    def put(self, values: np.ndarray, dtype: Any = None) -> Array:
        dtype = self.widest if dtype is None else dtype
        values = np.require(values, np.float32 if dtype == self.xp.float32 else None, ["C", "W"])  # MPS has no float64
        return self.xp.asarray(values, dtype=dtype, device=self.place)

    def get(self, array: Array) -> np.ndarray:
        """As float64 that may be written to."""
        return np.array(to_host(array), np.float64, order="C")

    def cast(self, array: Array, dtype: Any) -> Array:
        return self.xp.astype(array, dtype, copy=False)

    def numbers(self, size: int) -> Array:
        return self.xp.arange(size, dtype=self.index, device=self.place)

    def eye(self, size: int) -> Array:
        """As a mask."""
        return self.numbers(size)[:, None] == self.numbers(size)
