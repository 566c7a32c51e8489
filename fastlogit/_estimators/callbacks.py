"""scikit-learn's callbacks: a task for the fit, with one inside it for each of Newton's steps."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import sklearn
from sklearn.utils.metadata_routing import process_routing

from fastlogit._designs.design import Design
from fastlogit._estimators.estimator import Estimator
from fastlogit._estimators.reporting import Stopped
from fastlogit._inputs.data import Data
from fastlogit._penalty import Penalty
from fastlogit._problem import Progress, Solution, Status
from fastlogit._types import Floats

try:
    from sklearn.callback import CallbackSupportMixin
except ImportError:

    class CallbackSupportMixin:  # type: ignore[no-redef]
        def set_callbacks(self, *callbacks: Any) -> Self:
            """Set scikit-learn's callbacks, which this version of it does not have."""
            raise ImportError(f"Callbacks need scikit-learn 1.9 or later, but this is {sklearn.__version__}.")


_ROUTES_METADATA = hasattr(CallbackSupportMixin, "_get_manual_callback_params")  # from 1.10 on
_NO_TASK = nullcontext()


class _Stop(Exception):
    """Carries the coefficients at which a callback asked to stop."""


@dataclass
class Task:
    """A callback context, with the arguments of its two hooks."""

    model: Estimator
    context: Any
    at_begin: dict[str, Any]
    at_end: dict[str, Any]

    def solve(self, data: Data, design: Design, penalty: Penalty, progress: Progress, start: Floats | None) -> Solution:
        step = self._begin_step()

        def watch(coef: Floats) -> None:
            nonlocal step
            coef = design.loss.canonical(coef, penalty.unrestrained, design.class_totals)
            attributes = partial(self._attributes, coef, data)
            with np.errstate(**errors):
                if step.call_on_fit_task_end(**self.at_end, reconstruction_attributes=attributes):
                    raise _Stop(coef)
                step = self._begin_step(attributes)

        progress.watch, errors = watch, np.geterr()
        try:
            solution = self.model._solve(design, penalty, progress, start)
        except _Stop as stop:
            return Stopped(stop.args[0], math.nan, Status.OUT_OF_ITERATIONS)
        step.call_on_fit_task_end(estimator=self.model)  # as in scikit-learn, the last task is empty
        return solution

    def _begin_step(self, attributes: Any = None) -> Any:
        step = self.context.subcontext(task_name="newton-step")
        return step.call_on_fit_task_begin(**self.at_begin, reconstruction_attributes=attributes)

    def _attributes(self, coef: Floats, data: Data) -> dict[str, Any] | None:
        """What makes a copy of the estimator the model with these coefficients."""
        if getattr(self.model, "hash_bits", None) is not None and data.schema.hashing is None:
            return None  # only some of the columns are being fitted
        fitted = Estimator()
        fitted._set_model(coef, data.classes, data.schema)
        fitted._has_offset = data.design.has_offset
        return ({"feature_names_in_": None} if "feature_names_in_" in vars(self.model) else {}) | vars(fitted)


def fit_task(model: Any, X: Any, y: Any, weights: Any, params: dict[str, Any]) -> AbstractContextManager[Task | None]:
    """The context of a fit. `params` are for the callbacks."""
    if params and not (_ROUTES_METADATA and sklearn.get_config()["enable_metadata_routing"]):
        raise TypeError(
            f"{type(model).__name__}.fit() got an unexpected keyword argument {next(iter(params))!r}. Arguments for "
            "callbacks need scikit-learn 1.10 or later, and set_config(enable_metadata_routing=True)."
        )
    return _calling_back(model, X, y, weights, params) if params or "_skl_callbacks" in vars(model) else _NO_TASK


@contextmanager
def _calling_back(model: Any, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]) -> Iterator[Task]:
    from sklearn.callback._callback_support import callback_management_context

    before, weights = dict(vars(model)), {} if sample_weight is None else {"sample_weight": sample_weight}
    hooks = "on_fit_task_begin", "on_fit_task_end"
    if not _ROUTES_METADATA:
        routed = dict.fromkeys(hooks, weights or None)
    elif sklearn.get_config()["enable_metadata_routing"]:
        routed = process_routing(model, "fit", **weights, **params)["callback"]
    else:
        routed = model._get_manual_callback_params(sample_weight)
    at_begin, at_end = ({"estimator": model, "X": X, "y": y, "metadata": routed[hook]} for hook in hooks)
    try:
        with callback_management_context(model):
            context = model._init_callback_context(max_subtasks=None)
            context.call_on_fit_task_begin(**at_begin)
            yield Task(model, context, at_begin, at_end)
            context.call_on_fit_task_end(**at_end, reconstruction_attributes={})
    except BaseException:  # a callback may fail once the model is set
        model.__dict__ = before
        raise
