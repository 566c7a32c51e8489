"""Learning from one batch after another, at a cost that follows the batch's entries and not the model's width."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state
from tqdm import tqdm

from fastlogit import _native
from fastlogit._designs.design import Moments
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import SparseStorage, Storage
from fastlogit._errors import NamingColumns, ParameterError
from fastlogit._estimators import penalties
from fastlogit._frames import is_frame
from fastlogit._frames.hashing import Hashing
from fastlogit._inputs import vectors
from fastlogit._inputs.batch import Batch, merged_classes
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.data import Data
from fastlogit._inputs.fills import Fills
from fastlogit._inputs.label_order import StreamOrder
from fastlogit._inputs.merging import merged_schema, positions_in
from fastlogit._inputs.schema import Reading, Schema
from fastlogit._inputs.stream import Stream
from fastlogit._inputs.text_columns import TextTally
from fastlogit._inputs.vocabulary import Key, Vocabulary
from fastlogit._losses import loss_for
from fastlogit._online import steps
from fastlogit._online.descent import Settings
from fastlogit._online.memory import N_SUMS, NONZERO, SQUARES, SUM
from fastlogit._online.state import State
from fastlogit._partitioned.stream import StreamParts
from fastlogit._types import Floats

if TYPE_CHECKING:
    from fastlogit._estimators.logistic import LogisticRegression

_SCALARS = {type(None), int, float, np.float64}


class Learner:
    """Applies a model's parameters to batches. With `classes` None, classes are added as they appear."""

    def __init__(self, model: LogisticRegression, state: State | None, classes: np.ndarray | None) -> None:
        self.model, self.state, self.classes = model, state, classes
        self.method = "ftrl" if model.solver == "ftrl" else "sgd"
        self.settings = Settings(
            model.batch_size,
            None if isinstance(model.learning_rate, str) else model.learning_rate,
            _seed((model.random_state or 0) if self.method == "ftrl" else model.random_state),
        )
        self.by_column = model.penalty_factor, model.lower_bounds, model.upper_bounds
        self.is_uniform = _SCALARS.issuperset(map(type, self.by_column))
        self.class_weight: Any = model.class_weight
        self.text, self._n_rows = TextTally(), 0
        if state is not None:
            self.state = self._with_same_reading(state)

    def _with_same_reading(self, state: State) -> State:
        model, hashing = self.model, state.schema.hashing
        before = hashing and (hashing.bits, [[hashing.column_names[at] for at in each] for each in hashing.crosses])
        if before != (model.hash_bits and (model.hash_bits, [list(each) for each in model.crosses or ()])):
            raise ParameterError("hash_bits and crosses must stay as they were while a model goes on learning.")
        if model.handle_missing == "indicator" and state.schema.indicated is None:
            fills = Fills(*np.zeros((2, state.schema.n_features)))
            return replace(state := state.sorted(), schema=replace(state.schema, indicated=(), fills=fills))
        return state

    def learn(self, batch: Batch) -> None:
        if is_dask(batch.X):
            raise TypeError("Online learning needs each batch in memory. Give a Dask collection to fit, by Newton.")
        if isinstance(self.class_weight, str):
            raise ParameterError(
                "class_weight 'balanced' is not supported for partial_fit or a single pass, which cannot count the "
                "classes in advance. Give a dict, such as sklearn.utils.class_weight.compute_class_weight finds."
            )
        if batch.offset is None and batch.n_rows and self.state and self.state.has_offset:
            raise ValueError(
                "The model was fitted with an offset, so it needs one to go on: pass offset, or 0 for none."
            )
        weights = batch.weights()
        if self.state is None and not (batch.n_rows and (weights is None or weights.any())):
            batch.labels()
            return
        classes = self._found_classes(batch) if self.classes is None else self.classes
        state, storage, new = self._read(batch, classes, weights)
        vectors.check_model_size(len(classes), storage.shape[1])
        if len(classes) > len(state.classes):
            state = state.with_classes(classes, self.model._goes_one_versus_rest(len(classes)))
        if state.memory.method != self.method:
            state = state.with_method(self.method)
        y, offset = (
            batch.class_numbers(state.classes),
            vectors.as_offset(batch.offset, storage.shape[0], len(state.rows)),
        )
        n_learnt = state.memory.n_rows
        with NamingColumns(state.schema.given_names):
            rows = y, self._weighted(y, weights, state.classes), offset
            steps.learn(state, storage, *rows, self.settings, self._terms, self.model.fit_intercept, self.state)
        if new and state.memory.n_rows > n_learnt:  # a batch without weight adds nothing
            state.vocabulary = state.vocabulary or Vocabulary(state.schema)
            state.vocabulary.added.update(new)
        state.has_offset |= vectors.is_offset(batch.offset)
        self.state = state

    def learn_stream(self, stream: Stream) -> State:
        order = StreamOrder()

        def learn(batch: Batch) -> None:
            self.learn(batch)
            order.add(batch)
            if self.state is not None:
                stream.remark = f"progressive loss {self.state.memory.mean_loss:.5g}"

        StreamParts(stream).total(learn, lambda *_: None)
        order.check()
        if self.model.verbose:  # the bar has ended before the last batch was learnt
            tqdm.write(f"fastlogit: {stream.n_rows:,} rows, {stream.remark}", file=sys.stderr)
        return self.outcome()

    def outcome(self) -> State:
        """The model at the end of a pass, with the checks that needed all of it."""
        if (state := self.state) is None:
            raise ValueError("Found 0 sample(s) while a minimum of 1 is required: no batch has a row with weight.")
        vectors.check_classes(state.classes, 0)
        self.text.check((state := state.sorted()).schema)
        if self.model.class_weight is not None:
            vectors.class_factors(self.model.class_weight, state.classes, np.ones(len(state.classes)))
        return state

    def _found_classes(self, batch: Batch) -> np.ndarray:
        """The classes so far, this batch's included."""
        classes = batch.labels()[0]
        classes = classes if self.state is None else merged_classes(self.state.classes, classes)
        self._n_rows += batch.n_rows
        vectors.check_rows_per_class(len(classes), self._n_rows)
        return classes

    def _read(self, batch: Batch, classes: np.ndarray, weights: Floats | None) -> tuple[State, Storage, dict[Key, int]]:
        """A state with the columns of X, but for the new levels; X; and those levels."""
        state, X, owner = self.state, batch.X, type(self.model).__name__
        if state is None:
            schema, storage = Schema.learn(X, weights, reading=self.model._reading())
            self.text = TextTally.of(X, schema)
            vectors.check_model_size(len(classes), schema.n_columns)
            state = State.blank(schema, classes, self.model._goes_one_versus_rest(len(classes)))
            if self.model.lower_bounds is not None or self.model.upper_bounds is not None:  # which may exclude 0
                bounds = _all_terms(schema, *self._penalty_parameters(state))[0][:-1, steps.BOUNDS :].T
                state.rows.clip(*np.split(bounds, 2), out=state.rows)
            return state, storage, {}
        schema = state.schema
        if (hashing := schema.hashing) and None in hashing.is_numeric and is_frame(X):  # a blank column shows its kind
            schema = replace(schema, hashing=hashing.merged(Hashing.learn(X, hashing.bits, None)))
            state = replace(state, schema=schema)
        has_levels = schema.encoding is not None and schema.encoding.has_categories
        if schema.fills is not None and (has_levels or schema.hashing) and is_frame(X):
            state = state.with_fills(schema.fills + schema.fills_of(X, weights))
        if has_levels and is_frame(X):
            vocabulary = state.vocabulary or Vocabulary(state.schema)
            storage, new = vocabulary.read(X, None if weights is None else weights > 0)
            if self.is_uniform or not (new or vocabulary.added):
                return state, storage, new
            # Penalties that go by column need every name.
            state = state.moved(*Vocabulary(state.schema, vocabulary.added | new).sorted())
        elif schema.indicated is not None and schema.hashing is None and batch.n_rows:
            own = Schema.learn(schema.encode(X, owner), weights, reading=Reading("indicator"))[0]
            wider = replace(merged_schema([replace(schema, encoding=None), own]), encoding=schema.encoding)
            if wider.n_columns > schema.n_columns:
                state = state.moved(wider, positions_in(wider, schema))
            state = state.with_fills(wider.fills)
        return state, state.schema.read(X, owner, allow_empty=True), {}

    def _weighted(self, y: Floats, weights: Floats | None, classes: np.ndarray) -> Floats | None:
        class_weight = self.class_weight
        if class_weight is None:
            return weights
        if self.classes is None:  # it may name classes that are still to come
            class_weight = {label: class_weight[label] for label in classes.tolist() if label in class_weight}
        factors = vectors.class_factors(class_weight, classes, np.ones(len(classes)))[y.astype(np.intp)]
        return factors if weights is None else factors * weights

    def _penalty_parameters(self, state: State) -> tuple[Any, ...]:
        model = self.model
        scalars = *model._strength_and_mix(), bool(model.fit_intercept), model._intercept_scaling()
        return len(state.rows), *scalars, *self.by_column

    def _terms(self, state: State, matrix: _native.Touched, records: Floats) -> tuple[Floats, bool]:
        """The penalty of the touched columns, and whether it is smooth."""
        parameters = self._penalty_parameters(state)
        if self.is_uniform:
            terms, is_smooth = _uniform_terms(*parameters)
            if self.method != "ftrl" or self.model.standardize:  # FTRL's columns can share a row
                terms = terms.repeat((matrix.n_columns, 1), axis=0)
        else:
            terms, is_smooth = _all_terms(state.schema, *parameters)
            terms = terms[np.append(matrix.columns, -1)]
        if self.model.standardize:  # by all rows so far
            sums = records[:, :N_SUMS] + matrix.sums
            moments = Moments(sums[-1, NONZERO], sums[:-1, SUM], sums[:-1, SQUARES])
            variances = np.where(moments.spread > 1e-14 * moments.squares, moments.spread / moments.total, 1)
            terms[:-1, steps.RIDGE] *= variances
            terms[:-1, steps.LASSO] *= np.sqrt(variances)
        return terms, is_smooth


def fit_in_one_pass(new_learner: Callable[[np.ndarray], Learner], batch: Batch) -> State:
    """With all the rows at hand, the classes and their totals are known in advance."""
    if is_dask(batch.X):
        raise TypeError("solver='ftrl' needs X in memory. Give fit_batches the partitions, or use another solver.")
    classes, numbers = batch.labels()
    if not len(classes):
        raise ValueError("Found array with 0 sample(s) while a minimum of 1 is required.")
    vectors.check_classes(classes, batch.n_rows)
    learner = new_learner(classes)
    if isinstance(learner.class_weight, str):
        totals = np.bincount(numbers.astype(np.intp), batch.weights()).astype(float)
        learner.class_weight = dict(
            zip(classes.tolist(), vectors.class_factors("balanced", classes, totals), strict=True)
        )
    learner.learn(batch)
    return learner.outcome()


def _all_terms(
    schema: Schema,
    n_margins: int,
    alpha: float,
    l1_ratio: float,
    fit_intercept: bool,
    intercept_scaling: float | None,
    penalty_factor: Any,
    lower_bounds: Any,
    upper_bounds: Any,
) -> tuple[Floats, bool]:
    no_rows = LocalDesign(SparseStorage(sp.csr_array((0, schema.n_columns))), np.empty(0), loss_for(n_margins))
    penalty = penalties.PenaltyShape.of(
        Data(no_rows, np.arange(max(n_margins, 2)), schema),
        fit_intercept=fit_intercept,
        penalty_factor=penalty_factor,
        lower_bounds=lower_bounds,
        upper_bounds=upper_bounds,
        intercept_scaling=intercept_scaling,
    ).at(alpha, l1_ratio)
    return steps.terms_of(penalty, schema.n_columns, n_margins), penalty.is_smooth


_uniform_terms = functools.lru_cache(maxsize=16)(functools.partial(_all_terms, Schema(1)))


def _seed(random_state: Any) -> int:
    # Seeding a RandomState takes several times as long as learning a row.
    is_number = isinstance(random_state, int | np.integer)
    return int(random_state if is_number else check_random_state(random_state).random_sample() * 2**31) << 31
