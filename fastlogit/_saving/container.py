"""The bytes of a saved model: a header, a JSON document, raw arrays and a checksum. See FORMAT.md."""

from __future__ import annotations

import json
import math
import os
import re
import struct
import sys
import zlib
from collections.abc import Iterable
from typing import Any, BinaryIO, NoReturn

import numpy as np

SIGNATURE = b"\x89fastlogit\r\n\x1a\n"  # as PNG's, it does not survive a transfer in text mode
FORMAT = 1
MOST_TEXT_BYTES = 1 << 28
MOST_ARRAY_BYTES = 1 << 34

_HEADER = struct.Struct(f"<{len(SIGNATURE)}sHQQ")
_CHECKSUM = struct.Struct("<I")
_CHUNK_BYTES = 1 << 20
_DTYPES = re.compile(
    r"\|[biu]1|<[iuf][248]|<c(8|16)|(<U|\|S)[1-9][0-9]{0,7}|<[mM]8(\[([1-9][0-9]{0,5})?([YMWDhm]|[munpfa]?s)\])?"
)


class Refusal(ValueError):
    """Why a file cannot be loaded, worded to follow its name."""


def newer(feature: str) -> Refusal:
    return Refusal(f"comes from a newer fastlogit: this release does not know {feature}. Upgrade to open it")


def check_known(what: str, given: Iterable[str], known: Iterable[str]) -> None:
    if unknown := set(given) - set(known):
        raise newer(f"the {what} {min(unknown)!r:.80}")


def check_size(what: str, n_bytes: int, limit: int) -> None:
    if n_bytes > limit:
        raise Refusal(f"is too large: it declares {n_bytes:,} bytes of {what}, and the limit is {limit:,}")


class Writer:
    """Collects the arrays that a document refers to, then writes the file."""

    def __init__(self) -> None:
        self._arrays: list[np.ndarray] = []
        self._n_bytes = 0

    def add(self, array: np.ndarray) -> dict[str, Any]:
        """The reference to put in the document."""
        dtype = array.dtype.newbyteorder("<")
        if not _DTYPES.fullmatch(dtype.str):
            raise TypeError(f"an array of {array.dtype} has no saved form")
        reference = {"dtype": dtype.str, "shape": list(array.shape), "offset": self._n_bytes}
        self._arrays.append(array.astype(dtype, copy=False))
        self._n_bytes += array.nbytes
        return reference

    def write(self, file: BinaryIO, document: Any) -> None:
        text = json.dumps(document, allow_nan=False, separators=(",", ":")).encode()
        _check_sizes(len(text), self._n_bytes)
        start = _HEADER.pack(SIGNATURE, FORMAT, len(text), self._n_bytes) + text
        file.write(start)
        checksum = zlib.crc32(start)
        for array in self._arrays:
            file.write(content := _bytes_of(np.ascontiguousarray(array)))
            checksum = zlib.crc32(content, checksum)
        file.write(_CHECKSUM.pack(checksum))


class Reader:
    """Checks a whole file in constant memory, then gives its document and the arrays that this refers to."""

    def __init__(self, file: BinaryIO) -> None:
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        self._file = file
        self._text_bytes, self._array_bytes = _read_header(file.read(_HEADER.size))
        self._unclaimed_bytes, self._zero_bytes = self._array_bytes, 0
        expected = _HEADER.size + self._text_bytes + self._array_bytes + _CHECKSUM.size
        if size != expected:
            fault = "truncated" if size < expected else "damaged"
            raise Refusal(f"is {fault}: it has {size:,} bytes, but its header declares {expected:,}")
        file.seek(0)
        checksum = 0
        for left in range(size - _CHECKSUM.size, 0, -_CHUNK_BYTES):
            checksum = zlib.crc32(file.read(min(left, _CHUNK_BYTES)), checksum)
        if file.read() != _CHECKSUM.pack(checksum):
            raise Refusal("is damaged: its checksum does not match its contents")

    def document(self) -> Any:
        self._file.seek(_HEADER.size)
        return json.loads(self._file.read(self._text_bytes).decode(), parse_constant=_reject_constant)

    def claim_zeros(self, n_bytes: int) -> None:
        """Count memory that the file asks for and does not hold."""
        self._zero_bytes += n_bytes
        check_size("coefficients, once dense", self._zero_bytes, MOST_ARRAY_BYTES)

    def array(self, reference: dict[str, Any]) -> np.ndarray:
        if not _DTYPES.fullmatch(reference["dtype"]):
            raise ValueError(f"{reference['dtype']!r:.80} is not a dtype of the format")
        dtype, shape, offset = np.dtype(reference["dtype"]), checked_shape(reference["shape"]), reference["offset"]
        n_bytes = math.prod(shape) * dtype.itemsize
        check_size("one array", n_bytes, MOST_ARRAY_BYTES)
        # Arrays that shared bytes could fill memory from a small file.
        self._unclaimed_bytes -= n_bytes
        if self._unclaimed_bytes < 0 or not 0 <= offset <= self._array_bytes - n_bytes:
            raise ValueError("its arrays need more bytes than it has")
        array = np.empty(shape, dtype)
        self._file.seek(_HEADER.size + self._text_bytes + offset)
        if self._file.readinto(_bytes_of(array)) != n_bytes:  # type: ignore[attr-defined]
            raise Refusal("is truncated: it shrank while it was being read")
        if dtype.kind == "U" and array.reshape(-1).view("<u4").max(initial=0) > sys.maxunicode:
            raise ValueError("an array of strings is not Unicode")
        return array if dtype.isnative else array.astype(dtype.newbyteorder("="))


def checked_shape(shape: Any) -> tuple[int, ...]:
    if not (isinstance(shape, list) and len(shape) <= 32 and all(type(n) is int and n >= 0 for n in shape)):
        raise ValueError(f"{shape!r:.80} is not a shape")
    if 0 in shape[1:] and shape[0]:  # it would have any number of rows at no cost in bytes
        raise ValueError(f"{shape!r:.80} is not a shape: an empty array has no rows")
    return tuple(shape)


def _read_header(header: bytes) -> tuple[int, int]:
    if not SIGNATURE.startswith(header[: len(SIGNATURE)]):
        if header.startswith(SIGNATURE[:10]):
            raise Refusal("is damaged: its signature has changed, as it does when a file is copied as text")
        raise Refusal("is not a fastlogit model: it does not start with the signature that `save` writes")
    if len(header) < _HEADER.size:
        raise Refusal(f"is truncated: it has only {len(header)} bytes")
    _, version, text_bytes, array_bytes = _HEADER.unpack(header)
    if version > FORMAT:
        raise newer(f"format {version}")
    if version < 1:
        raise Refusal("is damaged: there is no format 0")
    _check_sizes(text_bytes, array_bytes)
    return text_bytes, array_bytes


def _check_sizes(text_bytes: int, array_bytes: int) -> None:
    check_size("names, levels and parameters", text_bytes, MOST_TEXT_BYTES)
    check_size("arrays", array_bytes, MOST_ARRAY_BYTES)


def _bytes_of(contiguous: np.ndarray) -> memoryview:
    return contiguous.reshape(-1).view(np.uint8).data


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")
