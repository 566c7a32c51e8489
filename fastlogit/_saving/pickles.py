"""What a pickle holds in place of private classes: the saved format's fields, with Python's values for JSON's.

Parameters and public attributes stay where they are, so that pickle handles code and subclasses can edit the state.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any

from fastlogit._frames import Encoding
from fastlogit._frames.column import Column
from fastlogit._model import FittedModel
from fastlogit._saving.code_parameters import CODE_PARAMETERS, NotSaved
from fastlogit._saving.means import means_from_state, means_to_state
from fastlogit._saving.memory import memory_from_state, memory_to_state
from fastlogit._saving.models import schema_from_state, schema_to_state

FIT = "_fit_in_format_1"  # the key of these fields in an estimator's state
_STAND_INS = "_not_saved"


def is_public(cls: type) -> bool:
    return cls.__module__ == "fastlogit"


@functools.cache
def default_parameters(public: type) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(public).parameters.items()}


def without_stand_ins(state: dict[str, Any]) -> dict[str, Any]:
    """A copy of an estimator's state, with the name of the code in place of each `NotSaved`."""
    state = dict(state)
    if lost := {name: state.pop(name).was for name in CODE_PARAMETERS if isinstance(state.get(name), NotSaved)}:
        state[_STAND_INS] = lost
    return state


def renamed(parameters: dict[str, Any]) -> dict[str, Any]:
    """Stored parameters in today's spelling."""
    return parameters | {"batch_size": None} if isinstance(parameters.get("batch_size"), str) else parameters


def completed(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """A copy of a pickled state, with its stand-ins, and the defaults of parameters that its release lacked."""
    public = next(filter(is_public, cls.__mro__), None)
    state = (default_parameters(public) if public else {}) | renamed(state)
    state.update({name: NotSaved(name, was) for name, was in state.pop(_STAND_INS, {}).items()})
    return state


def model_to_state(model: FittedModel) -> dict[str, Any]:
    table = None
    if encoding := model.schema.encoding:
        table = {"names": encoding.column_names, "columns": [each.to_state(_as_it_is) for each in encoding._columns]}
    return {
        "n_columns": model.schema.n_columns,
        "table": table,
        "one_versus_rest": model.one_versus_rest,
        "offset": model.has_offset,
        "multilabel": model.is_multilabel,
        "online": model.memory and memory_to_state(model.memory, _as_it_is),
        **schema_to_state(model.schema, _as_it_is, _as_it_is),
        **means_to_state(model.means, _as_it_is),
    }


def model_from_state(state: dict[str, Any]) -> FittedModel:
    encoding = None
    if table := state["table"]:
        encoding = Encoding(table["names"], tuple(Column.from_state(each, _as_it_is) for each in table["columns"]))
    schema, memory = schema_from_state(state["n_columns"], encoding, state, _as_it_is, _as_it_is), None
    if online := state["online"]:
        n_classes = len((online["seen"] or online.get("listed") or {}).get("class_weights", ()))
        memory = memory_from_state(online, _as_it_is, schema.n_columns, n_classes if n_classes > 2 else 1)
    is_multilabel, means = state.get("multilabel", False), means_from_state(state, _as_it_is, schema.n_columns)
    return FittedModel(
        schema, state["one_versus_rest"], state["offset"], memory, is_multilabel=is_multilabel, means=means
    )


def _as_it_is(value: Any) -> Any:
    return value
