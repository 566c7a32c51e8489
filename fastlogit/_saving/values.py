"""Parameters, labels and fitted attributes as JSON. What JSON lacks is an object with one key, its tag."""

from __future__ import annotations

import enum
import math
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
import scipy.sparse as sp

from fastlogit._frames.levels import level_from_json, level_to_json
from fastlogit._inputs.matrix import as_storage
from fastlogit._saving.container import MOST_ARRAY_BYTES, Reader, Writer, check_size, checked_shape, newer

LEAST_THINNED = 1024  # items; a smaller array is always written whole
_LEVEL_TYPES = (bool, int, float, str, bytes, Decimal, date, datetime, time, timedelta)
_LEVEL_TAGS = ("bytes", "decimal", "date", "datetime", "time", "microseconds")
_CONTAINERS: dict[str, type] = {"tuple": tuple, "frozenset": frozenset}
_ITEM_DTYPES: dict[str, Any] = {"object": np.dtype(object), "string": np.dtypes.StringDType()}
_BIT_GENERATORS: dict[str, Any] = {
    "MT19937": np.random.MT19937,
    "PCG64": np.random.PCG64,
    "PCG64DXSM": np.random.PCG64DXSM,
    "Philox": np.random.Philox,
    "SFC64": np.random.SFC64,
}


def to_json(value: Any, writer: Writer) -> Any:
    """Raises TypeError if the value has no saved form."""

    def each(items: Any) -> list[Any]:
        return [to_json(item, writer) for item in items]

    if type(value) is float and math.isnan(value):
        return {"float": "nan"}
    if value is None or type(value) in _LEVEL_TYPES:
        return level_to_json(value)
    if isinstance(value, np.generic):
        return {"scalar": writer.add(_portable(np.asarray(value)))}
    if isinstance(value, list | range):
        return each(value)
    if isinstance(value, Mapping):
        return {"dict": [each(pair) for pair in value.items()]}
    for tag, container in _CONTAINERS.items():
        if isinstance(value, container):
            return {tag: each(value)}
    if isinstance(value, Fraction):
        return {"fraction": [value.numerator, value.denominator]}
    if isinstance(value, UUID):
        return {"uuid": str(value)}
    if isinstance(value, np.random.RandomState):
        return {"random_state": to_json(value.get_state(legacy=False), writer)}
    if sp.issparse(value):
        csr = value.tocsr()
        parts = {name: writer.add(getattr(csr, name)) for name in ("data", "indices", "indptr")}
        return {"csr_matrix" if sp.isspmatrix(csr) else "csr_array": {"shape": list(map(int, csr.shape)), **parts}}
    if pd := sys.modules.get("pandas"):
        if isinstance(value, pd.Interval):
            return {"interval": each([value.left, value.right, value.closed])}
        if isinstance(value, pd.Timestamp):
            return {"timestamp": value.isoformat()}
        if isinstance(value, pd.Timedelta):
            return {"timedelta": to_json(value.to_timedelta64(), writer)}
        if isinstance(value, pd.Period):
            return {"period": [value.ordinal, value.freqstr]}
    if hasattr(value, "__array__"):
        array = _portable(np.asarray(value))
        if array.dtype.kind not in "OT":
            return {"array": writer.add(array)}
        kind = "object" if array.dtype.kind == "O" else "string"
        return {"items": {"dtype": kind, "shape": list(array.shape), "values": each(array.flat)}}
    return to_json(_plain_equal(value), writer)


def thinned_to_json(array: Any, writer: Writer) -> Any:
    """As `to_json`, but a large array of floats that are mostly zero is written without those."""
    is_large = type(array) is np.ndarray and array.dtype == np.float64 and array.size >= LEAST_THINNED
    if not (is_large and 4 * int(np.count_nonzero(array)) < array.size):
        return to_json(array, writer)
    positions = np.flatnonzero(array)
    content = {"positions": writer.add(positions.astype(np.int64)), "values": writer.add(array.flat[positions])}
    return {"nonzeros": {"shape": list(array.shape), **content}}


def _from_nonzeros(content: dict[str, Any], reader: Reader) -> np.ndarray:
    shape, positions = checked_shape(content["shape"]), reader.array(content["positions"])
    reader.claim_zeros(8 * math.prod(shape))
    array, values = np.zeros(shape), reader.array(content["values"])
    if values.shape != positions.shape or values.dtype != np.float64 or positions.min(initial=0) < 0:
        raise ValueError("an array's positions do not match its values")
    array.put(positions, values)
    return array


def _portable(array: np.ndarray) -> np.ndarray:
    """A long double differs between machines."""
    narrow = array.astype(np.float64) if array.dtype == np.longdouble else array
    return narrow if narrow is array or np.array_equal(narrow, array, equal_nan=True) else array


def _plain_equal(value: Any) -> Any:
    """The built-in value that an instance of someone's class equals, since the class cannot be named in the file."""
    if isinstance(value, enum.Enum) and value == value.value:
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    base: Any
    for base in int, float, bytes:
        if isinstance(value, base):
            return base(value)
    raise TypeError(f"a {type(value).__name__} has no saved form")


def from_json(item: Any, reader: Reader) -> Any:
    if isinstance(item, list):
        return [from_json(part, reader) for part in item]
    if not isinstance(item, dict):
        return item
    ((tag, content),) = item.items()
    if tag in _LEVEL_TAGS:
        return level_from_json(item)
    if tag in _FROM_VALUES:
        return _FROM_VALUES[tag](from_json(content, reader))
    if tag == "array":
        return reader.array(content)
    if tag == "nonzeros":
        return _from_nonzeros(content, reader)
    if tag == "scalar":
        return reader.array(content).reshape(())[()]
    if tag == "items":
        array = np.fromiter(from_json(content["values"], reader), object)
        return array.astype(_ITEM_DTYPES[content["dtype"]]).reshape(checked_shape(content["shape"]))
    if tag in ("csr_matrix", "csr_array"):
        return _csr(sp.csr_matrix if tag == "csr_matrix" else sp.csr_array, content, reader)
    raise newer(f"values tagged {tag!r:.80}")


def _csr(make: Any, content: dict[str, Any], reader: Reader) -> Any:
    shape = checked_shape(content["shape"])
    check_size("coefficients, once dense", 8 * math.prod(shape), MOST_ARRAY_BYTES)
    csr = make(tuple(reader.array(content[name]) for name in ("data", "indices", "indptr")), shape)
    as_storage(csr)  # checks the indices, which SciPy would trust
    return csr


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    # NumPy reads at these positions without checking them.
    if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("a random state's position is out of range")
    random = np.random.RandomState(_BIT_GENERATORS[state["bit_generator"]](0))
    random.set_state(state)  # type: ignore[arg-type]
    return random


def _pandas() -> Any:
    try:
        import pandas
    except ModuleNotFoundError as error:
        raise ImportError("This model's labels are pandas objects: install pandas to load it.") from error
    return pandas


_FROM_VALUES: dict[str, Callable[[Any], Any]] = {
    **_CONTAINERS,
    "float": float,
    "dict": dict,
    "fraction": lambda pair: Fraction(pair[0], pair[1]),
    "uuid": UUID,
    "random_state": _random_state,
    "interval": lambda parts: _pandas().Interval(parts[0], parts[1], parts[2]),
    "timestamp": lambda text: _pandas().Timestamp(text),
    "timedelta": lambda span: _pandas().Timedelta(span),
    "period": lambda parts: _pandas().Period(ordinal=parts[0], freq=parts[1]),
}
