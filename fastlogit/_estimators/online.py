"""Learning by SGD from one batch after another. Each step makes a new state, so a failed one changes nothing."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlogit._designs.design import Moments
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import Storage
from fastlogit._errors import NamingColumns, ParameterError
from fastlogit._frames import is_frame
from fastlogit._inputs import vectors
from fastlogit._inputs.batch import Batch, class_positions, merged_classes, merged_schema, widened
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.data import Data
from fastlogit._inputs.schema import Schema
from fastlogit._inputs.suspicions import Suspicions, reordered, text_columns
from fastlogit._losses import ABSENT_MARGIN
from fastlogit._penalties.penalty import Penalty
from fastlogit._solvers.online import sgd
from fastlogit._types import Floats, Mask

if TYPE_CHECKING:
    from fastlogit._estimators.logistic import LogisticRegression


@dataclass(frozen=True)
class State:
    coef: Floats
    classes: np.ndarray  # while only one is known, it is the first of a binary model
    schema: Schema
    one_versus_rest: bool
    memory: sgd.Memory

    @classmethod
    def of(cls, model: LogisticRegression) -> State:
        memory = model._memory or sgd.Memory()
        classes = np.asarray(model.classes_)
        return cls(model._stacked_coef(), classes, model._current_schema(), model._one_versus_rest, memory)

    @property
    def total_weight(self) -> float:
        return self.memory.fitted_weight + (self.memory.seen.class_totals.sum() if self.memory.seen else 0.0)

    def with_levels(self, wider: Schema) -> State:
        def widen(values: Floats) -> Floats:
            return widened(values, self.schema, wider)

        seen, credits = self.memory.seen, self.memory.credits
        if seen is not None:
            moments = Moments(seen.moments.total, widen(seen.moments.sums), widen(seen.moments.squares))
            seen = replace(seen, moments=moments, nonzero=widen(seen.nonzero))
        if credits is not None:
            credits = widen(credits.reshape(len(self.coef), -1)).ravel()
        memory = replace(self.memory, seen=seen, credits=credits)
        return replace(self, coef=widen(self.coef), schema=wider, memory=memory)

    def with_classes(self, classes: np.ndarray, one_versus_rest: bool) -> State:
        """New classes start as absent."""
        old, known = self.coef, class_positions(self.classes, classes)
        if old.shape[1] == 1:
            old = np.hstack([-old, old]) / (1 if one_versus_rest else 2)
        coef = np.zeros((len(old), len(classes)))
        coef[-1], coef[:, known] = ABSENT_MARGIN, old[:, : len(known)]
        if len(classes) == 2:
            coef = self.coef * (1 if known[0] == 0 else -1)
        if (seen := self.memory.seen) is not None:
            totals = np.zeros(len(classes))
            totals[known] = seen.class_totals[: len(known)]
            seen = replace(seen, class_totals=totals)
        return State(coef, classes, self.schema, one_versus_rest, replace(self.memory, seen=seen, credits=None))


class Learner:
    """Applies a model's parameters to batches. With `classes` None, classes are added as they appear."""

    def __init__(self, model: LogisticRegression, state: State | None, classes: np.ndarray | None) -> None:
        if isinstance(model.class_weight, str):
            raise ParameterError(
                "class_weight 'balanced' is not supported for partial_fit or a single pass, which cannot count the "
                "classes in advance. Give a dict, such as sklearn.utils.class_weight.compute_class_weight finds."
            )
        self.model, self.state, self.classes, self.settings = model, state, classes, model._sgd_settings()
        self.suspicions, self._n_rows = Suspicions(), 0

    def learn(self, batch: Batch) -> None:
        if is_dask(batch.X):
            raise TypeError("A batch must be in memory. Give a Dask collection to fit.")
        weights = batch.weights()
        if self.state is None and not (batch.n_rows and (weights is None or weights.any())):
            batch.labels()
            return
        self.suspicions = reordered(vars(batch)) | self.suspicions
        classes = self._found_classes(batch) if self.classes is None else self.classes
        state, storage = self._read(batch, classes, None if weights is None else weights > 0)
        if len(classes) > len(state.classes):
            vectors.check_model_size(len(classes), state.schema.n_columns)
            state = state.with_classes(classes, self.model._goes_one_versus_rest(len(classes)))
        design = batch.design(storage, state.classes)
        if design.n_rows:
            with NamingColumns(state.schema.given_names):
                state = self._step(state, self._weighted(design, state.classes))
        self.state = state

    def _found_classes(self, batch: Batch) -> np.ndarray:
        """The classes so far, this batch's included."""
        classes = batch.labels()[0]
        classes = classes if self.state is None else merged_classes(self.state.classes, classes)
        self._n_rows += batch.n_rows
        vectors.check_rows_per_class(len(classes), self._n_rows)
        return classes

    def _schema_of(self, batch: Batch, rows: Mask | None) -> tuple[Schema, Storage]:
        schema, storage = Schema.learn(batch.X, rows)
        self.suspicions = text_columns(batch.X, schema) | self.suspicions
        return schema, storage

    def _read(self, batch: Batch, classes: np.ndarray, rows: Mask | None) -> tuple[State, Storage]:
        """X, and a state that has a coefficient for each of its levels."""
        state, owner = self.state, type(self.model).__name__
        if state is None:
            schema, storage = self._schema_of(batch, rows)
            vectors.check_model_size(len(classes), schema.n_columns)
            coef = np.zeros((schema.n_columns + 1, len(classes) if len(classes) > 2 else 1))
            return State(coef, classes, schema, self.model._goes_one_versus_rest(len(classes)), sgd.Memory()), storage
        if state.schema.encoding is not None and state.schema.encoding.has_categories and is_frame(batch.X):
            with contextlib.suppress(ValueError):  # a new level, or a fault that shows again below
                return state, state.schema.read(batch.X, owner, "error", allow_empty=True)
            if batch.n_rows and (rows is None or rows.any()):
                wider = merged_schema(state.schema, self._schema_of(batch, rows)[0])
                vectors.check_model_size(len(classes), wider.n_columns)
                state = state.with_levels(wider)
        return state, state.schema.read(batch.X, owner, allow_empty=True)

    def _weighted(self, design: LocalDesign, classes: np.ndarray) -> LocalDesign:
        class_weight: Any = self.model.class_weight
        if class_weight is None:
            return design
        if self.classes is None:  # it may name classes that are still to come
            class_weight = {label: class_weight[label] for label in classes.tolist() if label in class_weight}
        factors = vectors.class_factors(class_weight, classes, design.class_totals)[design.y.astype(np.intp)]
        return design.with_weights(factors if design.weights is None else factors * design.weights)

    def _step(self, state: State, design: LocalDesign) -> State:
        if not np.isfinite(design.class_totals.sum()):
            raise ValueError("The weights are so large that their sum overflows.")
        coef, memory, penalty = state.coef, state.memory, self._penalty(state, design)
        if design.n_margins > 1 and (arrived := (coef[-1] < 0.9 * ABSENT_MARGIN) & (design.class_totals > 0)).any():
            # No step could climb back from probability zero.
            coef = coef.copy()
            coef[-1, arrived] = penalty.fit_intercept * (coef[-1].max() - np.log1p(state.total_weight))
        elif design.n_margins == 1 and _has_absent_class(coef) and design.class_totals[int(coef[-1, 0] < 0)]:
            coef = coef.copy()
            coef[-1] = np.sign(coef[-1]) * np.log1p(state.total_weight)
        learn = self._learn_each_class if state.one_versus_rest else self._learn
        coef, memory = learn(design, penalty, coef, memory)
        return replace(state, coef=coef, memory=memory)

    def _penalty(self, state: State, design: LocalDesign) -> Penalty:
        if self.model.standardize and state.memory.seen is not None:
            moments = state.memory.seen.moments + design.moments
            design = design.with_storage(design.storage)
            design.moments = moments  # standardise by all rows so far
        return self.model._penalty(Data(design, state.classes, state.schema))

    def _learn(
        self, design: LocalDesign, penalty: Penalty, coef: Floats, memory: sgd.Memory
    ) -> tuple[Floats, sgd.Memory]:
        return sgd.learn_batch(design, penalty, self.settings, coef, memory)

    def _learn_each_class(
        self, design: LocalDesign, penalty: Penalty, coef: Floats, memory: sgd.Memory
    ) -> tuple[Floats, sgd.Memory]:
        """One-versus-rest, with its memory laid out as a multinomial model's."""
        totals = np.zeros(design.n_margins) if memory.seen is None else memory.seen.class_totals
        credits = None if memory.credits is None else memory.credits.reshape(*coef.shape, 2)
        results = []
        for k in range(design.n_margins):
            own = replace(
                memory,
                seen=memory.seen and replace(memory.seen, class_totals=np.array([totals.sum() - totals[k], totals[k]])),
                credits=None if credits is None else credits[:, k].ravel(),
            )
            results.append(self._learn(design.against_rest(k), penalty.margins(np.array([k])), coef[:, [k]], own))
        coefs, memories = zip(*results, strict=True)
        memory = memories[0]
        if memory.credits is not None:
            memory = replace(memory, credits=np.stack([own.credits.reshape(-1, 2) for own in memories], 1).ravel())
        seen = memory.seen and replace(memory.seen, class_totals=totals + design.class_totals)
        return np.hstack(coefs), replace(memory, seen=seen)


def _has_absent_class(coef: Floats) -> bool:
    """Whether a binary model is that of one class alone. Uncentred columns can need as large an intercept."""
    return bool(abs(coef[-1, 0]) == -ABSENT_MARGIN)
