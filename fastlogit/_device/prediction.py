"""Predictions in X's namespace and on its device, in the widest type that it has."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastlogit._designs import prediction as on_host
from fastlogit._device.arrays import Array, Device, is_on_host, like, to_host
from fastlogit._device.losses import ARRAYS_PER_MARGIN, Linear, rows_of
from fastlogit._native import Output
from fastlogit._types import Floats

if TYPE_CHECKING:
    from fastlogit._device.storage import DeviceStorage


def _log_sigmoid(xp: Any, margins: Array) -> Array:
    return -xp.logaddexp(-margins, xp.zeros_like(margins))


def predict(
    storage: DeviceStorage, coef: Floats, output: Output, offset: Floats | None, one_versus_rest: bool
) -> Array:
    if not np.isfinite(coef).all():
        raise ValueError("The coefficients contain NaN or infinity.")
    device, xp, blocks = storage.device, storage.device.xp, []
    linear, offsets = Linear(device, coef, device.widest), None if offset is None else device.put(offset.T)
    for span in storage.spans(device.widest, len(coef) + ARRAYS_PER_MARGIN * coef.shape[1]):
        X = storage.read(span, device.widest)
        out = linear(X, None if offsets is None else offsets[span, :])
        # A product may skip a coefficient of zero, and the NaN that it meets.
        if not xp.all(is_finite := xp.all(xp.isfinite(out), axis=1) & xp.all(xp.isfinite(X), axis=1)):
            storage.check_finite()
            raise ValueError(
                f"Row {span.start + to_host(is_finite).argmin()} of X is so large that its margin overflows."
            )
        if output != Output.MARGINS:
            out = rows_of(device, _log_sigmoid(xp, out) if one_versus_rest else out).log_probabilities()
        blocks.append(xp.exp(out) if output == Output.PROBABILITIES else out)
    out = xp.concat(blocks)
    return out[:, 0] if out.shape[1] == 1 else out


def for_each_label(margins: Array, output: Output | None) -> Array:
    """As on the host, for margins that lie anywhere. So is `likeliest`."""
    if type(margins) is np.ndarray:
        return on_host.for_each_label(margins, output)
    if is_on_host(margins):
        return like(margins, on_host.for_each_label(to_host(margins), output))
    device = Device(margins)
    xp, margins = device.xp, margins[:, None] if margins.ndim == 1 else margins
    if output is None:
        return xp.astype(margins > 0, device.index)
    if output == Output.MARGINS:
        return margins
    return xp.exp(_log_sigmoid(xp, margins)) if output == Output.PROBABILITIES else _log_sigmoid(xp, margins)


def likeliest(margins: Array, classes: np.ndarray) -> Array:
    """Labels that the device cannot hold, such as text, come as a NumPy array."""
    if type(margins) is np.ndarray:
        return on_host.likeliest(margins, classes)
    if is_on_host(margins):
        return like(margins, on_host.likeliest(to_host(margins), classes))
    device, classes = Device(margins), np.asarray(classes)
    xp, kind = device.xp, classes.dtype.kind
    numbers = xp.astype(margins > 0, device.index) if margins.ndim == 1 else xp.argmax(margins, axis=1)
    dtype = {"b": xp.bool, "i": device.index, "u": device.index, "f": device.widest}.get(kind)
    if dtype is not None:
        held = device.put(classes.astype(np.int64) if kind == "u" else classes, dtype)
        if to_host(held).tolist() == classes.tolist():
            return xp.take(held, numbers, axis=0)
    return classes.take(to_host(numbers))
