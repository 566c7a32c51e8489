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

from fastlogit._estimators.base import Estimator
from fastlogit._estimators.model import LogisticModel
from fastlogit._inputs.data import Data
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers.progress import Progress, Solution, Status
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


class _Stopped(Solution):
    pass


@dataclass
class _Task:
    """A callback context, with the arguments of its two hooks."""

    context: Any
    at_begin: dict[str, Any]
    at_end: dict[str, Any]

    def begin_step(self, attributes: Any = None) -> Any:
        step = self.context.subcontext(task_name="newton-step")
        return step.call_on_fit_task_begin(**self.at_begin, reconstruction_attributes=attributes)


class CallingBack(CallbackSupportMixin, Estimator):
    _task: _Task | None = None

    def _fit_task(self, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]) -> AbstractContextManager[None]:
        """The context of a fit. `params` are for the callbacks."""
        if params and not (_ROUTES_METADATA and sklearn.get_config()["enable_metadata_routing"]):
            raise TypeError(
                f"{type(self).__name__}.fit() got an unexpected keyword argument {next(iter(params))!r}. Arguments for "
                "callbacks need scikit-learn 1.10 or later, and set_config(enable_metadata_routing=True)."
            )
        has_task = params or "_skl_callbacks" in vars(self)
        return self._calling_back(X, y, sample_weight, params) if has_task else _NO_TASK

    def _metadata(self, sample_weight: Any, params: dict[str, Any]) -> list[Any]:
        """For the two hooks."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if not _ROUTES_METADATA:
            return [weights or None] * 2
        if sklearn.get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **weights, **params)["callback"]
        else:
            routed = self._get_manual_callback_params(sample_weight)
        return [routed["on_fit_task_begin"], routed["on_fit_task_end"]]

    @contextmanager
    def _calling_back(self, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]) -> Iterator[None]:
        from sklearn.callback._callback_support import callback_management_context

        before = dict(vars(self))
        at_begin, at_end = (
            {"estimator": self, "X": X, "y": y, "metadata": each} for each in self._metadata(sample_weight, params)
        )
        try:
            with callback_management_context(self):
                context = self._init_callback_context(max_subtasks=None)
                context.call_on_fit_task_begin(**at_begin)
                self._task = _Task(context, at_begin, at_end)
                yield
                del self._task
                context.call_on_fit_task_end(**at_end, reconstruction_attributes={})
        except BaseException:  # a callback may fail once the model is set
            self.__dict__ = before
            raise

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_task", None)  # callbacks get copies of the estimator, which must not hold X
        return state

    def _attributes(self, coef: Floats, data: Data) -> dict[str, Any] | None:
        """What makes a copy of the estimator the model with these coefficients."""
        if getattr(self, "hash_bits", None) is not None and data.schema.hashing is None:
            return None  # only some of the columns are being fitted
        model = LogisticModel()
        model._set_model(coef, data.classes, data.schema)
        model._has_offset = data.design.has_offset
        return ({"feature_names_in_": None} if "feature_names_in_" in vars(self) else {}) | vars(model)

    def _solve_whole(self, data: Data, penalty: Penalty, progress: Progress, start: Floats | None) -> Solution:
        if (task := self._task) is None or self.solver == "sgd":
            return super()._solve_whole(data, penalty, progress, start)
        design, step = data.design, task.begin_step()

        def watch(coef: Floats) -> None:
            nonlocal step
            coef = design.loss.canonical(coef, penalty.unrestrained, design.class_totals)
            attributes = partial(self._attributes, coef, data)
            with np.errstate(**errors):
                if step.call_on_fit_task_end(**task.at_end, reconstruction_attributes=attributes):
                    raise _Stop(coef)
                step = task.begin_step(attributes)

        progress.watch, errors = watch, np.geterr()
        try:
            solution = super()._solve_whole(data, penalty, progress, start)
        except _Stop as stop:
            return _Stopped(stop.args[0], math.nan, Status.OUT_OF_ITERATIONS)
        step.call_on_fit_task_end(estimator=self)  # as in scikit-learn, the last task is empty
        return solution

    def _has_failed(self, solution: Solution) -> bool:
        return super()._has_failed(solution) and not isinstance(solution, _Stopped)
