"""A dense X on a device, which is read in blocks of rows."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from typing import Any, NoReturn

import numpy as np

from fastlogit._designs.storage import Storage
from fastlogit._device import prediction
from fastlogit._device.arrays import Array, Device, detached
from fastlogit._types import Floats, Indices

LEAST_ROOM = 64 << 20  # bytes
MOST_BLOCK = 1 << 30  # bytes: by then, starting a block's operations costs nothing beside them


class DeviceStorage(Storage):
    """Subsets, shifts and scales are applied to each block as it is read.

    `room` is the memory that a fit may take beside X: a half for the Hessian's model, and a quarter each for the
    blocks and for a copy of some columns.
    """

    predict = prediction.predict

    def __init__(self, array: Array) -> None:
        self.array, self.device = detached(array), Device(array)
        xp, dtype = self.device.xp, array.dtype
        if xp.isdtype(dtype, "complex floating"):
            raise ValueError("Complex data not supported.")
        describe = xp.finfo if xp.isdtype(dtype, "real floating") else xp.iinfo
        self.item_size = 1 if xp.isdtype(dtype, "bool") else describe(dtype).bits // 8
        self.room = max(array.shape[0] * array.shape[1] * self.item_size // 4, LEAST_ROOM)
        self._shape = int(array.shape[0]), int(array.shape[1])
        self._rows: Array = None
        self._columns: Array = None
        self._standard: Floats | None = None  # the shifts and the scales

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    def refuse(self) -> NoReturn:
        raise TypeError(
            f"X is on {self.device}, but this needs it in the host's memory. A device takes Newton's fit, "
            "cross-validation, paths and predictions, without handle_missing='indicator'."
        )

    @property
    def matrix(self) -> Any:  # type: ignore[override]
        self.refuse()

    def to_array(self) -> Any:
        self.refuse()

    def rows(self, rows: Indices) -> DeviceStorage:
        part, chosen = copy(self), self.device.put(rows, self.device.index)
        part._rows = chosen if self._rows is None else self.device.xp.take(self._rows, chosen, axis=0)
        part._shape = len(rows), self.shape[1]
        return part

    def columns(self, columns: Indices) -> DeviceStorage:
        part, take, chosen = copy(self), self.device.xp.take, self.device.put(columns, self.device.index)
        part._columns = chosen if self._columns is None else take(self._columns, chosen, axis=0)
        if self._standard is not None:
            part._set_standard(self._standard[:, columns])
        part._shape = self.shape[0], len(columns)
        if self.array.shape[0] * len(columns) * self.item_size <= self.room // 4:
            part.array, part._columns = take(self.array, part._columns, axis=1), None
        return part

    def subset(self, columns: Indices) -> DeviceStorage:
        return self if len(columns) == self.shape[1] else self.columns(columns)

    def standardised(self, shift: Floats, scale: Floats | None = None) -> DeviceStorage:
        """(X - shift) * scale, of a storage that has no scale yet."""
        part, shift = copy(self), shift if self._standard is None else shift + self._standard[0]
        part._set_standard(np.array([shift, np.ones_like(shift) if scale is None else scale]))
        return part

    def _set_standard(self, standard: Floats) -> None:
        """A device without float64 takes the shift as a sum of two, or it would be another than was asked for."""
        (shift, scale), put = standard, self.device.put
        rounded = shift.astype(np.float32 if self.device.widest == self.device.xp.float32 else float)
        self._standard, self._shift = standard, put(rounded)
        self._remainder = put(shift - rounded) if (shift != rounded).any() else None
        self._scale = put(scale) if (scale != 1).any() else None

    def spans(self, dtype: Any, width: int) -> Iterator[slice]:
        """Blocks of rows with room to be read in this type, and for `width` more such values a row."""
        n_columns = self.shape[1]
        gathered = self.array.shape[1] * (self._rows is not None) + n_columns * (self._columns is not None)
        row_size = self.device.xp.finfo(dtype).bits // 8 * (n_columns + width + 1) + self.item_size * gathered
        row_size += 16 * n_columns * (self._standard is not None)
        step = max(1, min(self.room // 4, MOST_BLOCK) // row_size)
        return (slice(start, min(start + step, self.shape[0])) for start in range(0, max(self.shape[0], 1), step))

    def read(self, span: slice, dtype: Any) -> Array:
        xp, cast = self.device.xp, self.device.cast
        block = self.array[span, :] if self._rows is None else xp.take(self.array, self._rows[span], axis=0)
        if self._columns is not None:
            block = xp.take(block, self._columns, axis=1)
        if self._standard is not None:
            block = cast(block, self.device.widest) - self._shift
            if self._remainder is not None:
                block -= self._remainder
            if self._scale is not None:
                block *= self._scale
        return cast(block, dtype)

    def find_non_finite(self) -> tuple[int, int, float] | None:
        xp = self.device.xp
        for span in self.spans(self.device.widest, self.shape[1]):
            block = self.read(span, self.device.widest)
            if xp.any(bad := ~xp.isfinite(block)):
                row = int(xp.argmax(xp.astype(xp.any(bad, axis=1), xp.int8)))
                values = self.device.get(block[row, :])
                column = int((~np.isfinite(values)).argmax())
                return span.start + row, column, values[column]
        return None
