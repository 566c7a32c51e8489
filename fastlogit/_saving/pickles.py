"""What a pickle holds in place of private classes: the saved format's fields, with Python's values for JSON's.

Parameters and public attributes stay where they are, so that pickle handles code and subclasses can edit the state.
"""

from __future__ import annotations

import functools
import inspect
from typing import Any

from fastlogit._model import FittedModel
from fastlogit._saving.code_parameters import CODE_PARAMETERS, NotSaved
from fastlogit._saving.fits import UNCHANGED, fit_from_state, fit_to_state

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
    return {"n_columns": model.schema.n_columns} | fit_to_state(model, UNCHANGED)


def model_from_state(state: dict[str, Any]) -> FittedModel:
    online = state["online"] or {}
    n_classes = len((online.get("seen") or online.get("listed") or {}).get("class_weights", ()))
    return fit_from_state(state, UNCHANGED, state["n_columns"], n_classes if n_classes > 2 else 1)
