"""The private part of a fitted model, in the fields that files and pickles share. Their names are the format's."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastlogit._frames import Encoding
from fastlogit._frames.hashing import MOST_BITS, Hashing
from fastlogit._inputs.fills import Fills
from fastlogit._inputs.schema import Schema
from fastlogit._model import FittedModel, Means
from fastlogit._saving.container import check_known
from fastlogit._saving.memory import memory_from_state, memory_to_state

FIELDS = ("one_versus_rest", "table", "online", "offset", "indicated", "hashed", "multilabel", "means", "fills")


class Codec(NamedTuple):
    """Converts what JSON cannot hold, in one direction."""

    name: Callable[[Any], Any]
    level: Callable[[Any], Any]
    array: Callable[[Any], Any]


UNCHANGED = Codec(*[lambda value: value] * 3)


def fit_to_state(model: FittedModel, write: Codec) -> dict[str, Any]:
    """A field that only some models have is left out of the others."""
    schema, hashing = model.schema, model.schema.hashing
    state: dict[str, Any] = {
        "one_versus_rest": model.one_versus_rest,
        "table": schema.encoding and schema.encoding.to_state(write.name, write.level),
        "online": model.memory and memory_to_state(model.memory, write.array),
    }
    if schema.indicated is not None:
        state["indicated"] = list(schema.indicated)
    if schema.fills is not None:
        state["fills"] = write.array(np.array([schema.fills.means, schema.fills.weights]))
    if hashing is not None:
        state["hashed"] = {
            "names": list(map(write.name, hashing.column_names)),
            "numeric": list(hashing.is_numeric),
            "crosses": list(map(list, hashing.crosses)),
            "bits": hashing.bits,
            "text": list(hashing.wants_text),
        }
    if model.means is not None:
        state["means"] = {name: write.array(values) for name, values in model.means.items()}
    flags = {"offset": model.has_offset, "multilabel": model.is_multilabel}
    return state | {name: True for name, is_set in flags.items() if is_set}


def fit_from_state(state: dict[str, Any], read: Codec, n_columns: int, n_margins: int) -> FittedModel:
    if not isinstance(state["one_versus_rest"], bool):
        raise ValueError("one_versus_rest must be true or false")
    online, means = state["online"], state.get("means")
    return FittedModel(
        _schema(state, read, n_columns),
        state["one_versus_rest"],
        has_offset=state.get("offset") is True,
        memory=None if online is None else memory_from_state(online, read.array, n_columns, n_margins),
        is_multilabel=state.get("multilabel") is True,
        means=None if means is None else _means(means, read, n_columns),
    )


def _schema(state: dict[str, Any], read: Codec, n_columns: int) -> Schema:
    encoding = None if state["table"] is None else Encoding.from_state(state["table"], read.name, read.level)
    hashing = None
    if (hashed := state.get("hashed")) is not None:
        check_known("field", hashed, ["names", "numeric", "crosses", "bits", "text"])
        names, crosses = tuple(map(read.name, hashed["names"])), tuple(map(tuple, hashed["crosses"]))
        hashing = Hashing(names, tuple(hashed["numeric"]), crosses, hashed["bits"], tuple(hashed.get("text", ())))
        if encoding or state.get("indicated") or not _are_among([hashing.bits], MOST_BITS + 1):
            raise ValueError("the hashing is invalid")
        if n_columns != 1 << hashing.bits or not len(set(names)) == len(hashing.is_numeric) == len(names) > 0:
            raise ValueError("coef_ does not match the hashed columns")
        if not all(_are_among(cross, len(names)) for cross in (*crosses, hashing.wants_text)):
            raise ValueError("a cross names no column")
    schema = Schema(n_columns, encoding, tuple(state["indicated"]) if "indicated" in state else None, hashing)
    indicated = list(schema.indicated or ())
    if not _are_among(indicated, schema.n_given) or indicated != sorted(set(indicated)):
        raise ValueError("coef_ does not match the indicators of missing numbers")
    if encoding is not None and schema.n_given != encoding.starts[-1]:
        raise ValueError("coef_ does not match the table's columns and levels")
    if "fills" not in state:
        return schema
    fills = read.array(state["fills"])
    if fills.shape != (2, schema.n_features) or fills.dtype != np.float64 or not np.isfinite(fills).all():
        raise ValueError("the means that fill missing numbers do not match the columns")
    return replace(schema, fills=Fills(*fills))


def _are_among(numbers: Iterable[Any], stop: int) -> bool:
    return all(type(number) is int and 0 <= number < stop for number in numbers)


def _means(item: dict[str, Any], read: Codec, n_columns: int) -> Means:
    check_known("field", item, ["columns", "values"])
    means = {name: read.array(values) for name, values in item.items()}
    values, columns = means["values"], means.get("columns")
    is_sound = columns is None or (
        columns.dtype == np.int32 and columns.ndim == 1 and (np.diff(columns, prepend=-1, append=n_columns) > 0).all()
    )
    if not is_sound or values.dtype != np.float64 or values.shape != (n_columns if columns is None else len(columns),):
        raise ValueError("the columns' means do not match coef_")
    return means
