"""What `fit_many` returns."""

from __future__ import annotations

import os
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone

from fastlogit import _native, _saving, _threads
from fastlogit._cached import cached_property
from fastlogit._designs import prediction
from fastlogit._designs.filled import FilledStorage, Gaps
from fastlogit._designs.prediction import Output
from fastlogit._designs.storage import DenseStorage, Storage
from fastlogit._device.arrays import is_foreign, is_on_host
from fastlogit._errors import NamingColumns
from fastlogit._estimators.logistic import LogisticRegression
from fastlogit._frames import Encoding, is_frame
from fastlogit._frames.detect import open_frame
from fastlogit._frames.levels import other_spellings
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._inputs.fills import Fills
from fastlogit._inputs.keys import comparable, is_name, read_keys, without_column
from fastlogit._inputs.matrix import as_storage
from fastlogit._inputs.pairing import check_row_order
from fastlogit._inputs.schema import Schema
from fastlogit._online.memory import Memory
from fastlogit._problem import Progress
from fastlogit._saving import by_key
from fastlogit._saving.by_key import STATUSES
from fastlogit._saving.container import Writer
from fastlogit._table import NUMERIC
from fastlogit._types import Floats, Indices, Mask


class ModelsByKey:
    """The models of `fit_many`. `models[key]` is a `LogisticRegression` with that key's own classes and levels.

    Attributes
    ----------
    keys_ : ndarray of shape (n_keys,)
        Sorted. The first axis of the other arrays follows them.
    coef_ : ndarray of shape (n_keys, 1 or n_classes, n_columns)
        0 for a level that a key lacks.
    intercept_ : ndarray of shape (n_keys, 1 or n_classes)
        A class that a key lacks has a margin of -1000, and so probability 0.
    status_ : ndarray of shape (n_keys,)
        "converged"; "one class", which is then always predicted; "separated"; or "not converged".
    converged_, gap_, n_iter_ : ndarray of shape (n_keys,)
    classes_, coef_names_ : ndarray
        Those of all the keys.
    """

    def __init__(self, whole: LogisticRegression, by: Any, arrays: dict[str, Any]) -> None:
        """`whole` has the parameters, and all the classes and columns. `_saving/by_key.py` lists the arrays."""
        self._whole, self._by, self._arrays = whole, by, arrays
        self.keys_, self.coef_, self.intercept_ = arrays["keys"], arrays["coef"], arrays["intercept"]
        self.gap_, self.n_iter_, self.classes_ = arrays["gap"], arrays["n_iter"], whole.classes_
        self.status_ = np.array(STATUSES)[arrays["status"]]
        self.converged_ = self.status_ == "converged"

    def __reduce__(self) -> tuple[Any, ...]:
        return ModelsByKey, (self._whole, self._by, self._current_arrays())

    def _current_arrays(self) -> dict[str, Any]:
        """With `coef_` and `intercept_` as a user may have set them."""
        coef, intercept = (np.ascontiguousarray(each, np.float64) for each in (self.coef_, self.intercept_))
        if (coef.shape, intercept.shape) != (self._arrays["coef"].shape, self._arrays["intercept"].shape):
            raise ValueError(f"coef_ has shape {coef.shape} and intercept_ {intercept.shape}, unlike the fit's.")
        return self._arrays | {"coef": coef, "intercept": intercept}

    @property
    def coef_names_(self) -> np.ndarray:
        """A name for each column of `coef_`."""
        return self._whole.coef_names_

    def __repr__(self) -> str:
        return f"<{len(self):,} models by key, {self.converged_.sum():,} converged: {self._whole!r}>"

    def __len__(self) -> int:
        return len(self.keys_)

    def __iter__(self) -> Any:
        return iter(self.keys_)

    def __contains__(self, key: Any) -> bool:
        return comparable(key) in self._place_of

    @cached_property
    def _place_of(self) -> dict[Any, int]:
        places = {comparable(key): place for place, key in enumerate(self._arrays["keys"])}
        return {other: place for key, place in places.items() for other in other_spellings(key)} | places

    def __getitem__(self, key: Any) -> LogisticRegression:
        if key not in self:
            raise KeyError(f"There is no model for the key {key!r:.80}.")
        own = {name: values[self._place_of[comparable(key)]] for name, values in self._current_arrays().items()}
        schema, has_class, one_versus_rest = (
            self._whole._current_schema(),
            own["has_class"],
            self._whole._one_versus_rest,
        )
        is_kept = ~optional_columns(schema) | (own["means"] != 0)
        coef = prediction.stacked(own["coef"][:, is_kept], own["intercept"])
        if len(has_class) > 2:
            coef = coef[:, has_class] if has_class.sum() > 2 else np.diff(coef[:, has_class]) / (1 + one_versus_rest)
        model, one_versus_rest = clone(self._whole), one_versus_rest and coef.shape[1] > 1
        model._set_model(coef, self.classes_[has_class], _narrowed(schema, is_kept, own), one_versus_rest)
        model._means, model._memory = {"values": own["means"][is_kept]}, Memory(float(own["weight"]))
        model.n_iter_ = np.full(coef.shape[1] if one_versus_rest else 1, own["n_iter"])
        model.converged_, model.gap_ = STATUSES[own["status"]] == "converged", float(own["gap"])
        model.solver_, model.history_ = "newton", Progress().history()
        return model

    def _predict(self, X: Any, by: Any, output: _native.Output) -> Floats:
        check_in_memory(X)
        check_row_order({"X": X, "by": by})
        whole, arrays, by = self._whole, self._current_arrays(), self._by if by is None else by
        if is_name(by):
            X, by = without_column(X, by)
        elif self._by is not None and is_frame(X) and self._by in open_frame(X).names:
            X = without_column(X, self._by)[0]
        schema = whole._current_schema()
        with _threads.using(whole.n_jobs), NamingColumns(schema.given_names):
            storage = schema.read(X, type(self).__name__, whole.handle_unknown)
            storage = filled_by_key(storage, places := self._places(by, storage.shape[0]), arrays.get("fills"))
            if whole.handle_unknown == "error":
                unseen = (optional_columns(schema) & (arrays["means"] == 0)).astype(float)[:, None]
                counts = _native.KeyedMargins.of(storage.matrix, places, unseen, np.zeros((len(self), 1)))[0]
                if counts[row := (counts > 0).argmax()] > 0:
                    key = self.keys_[places[row]]
                    raise ValueError(f"Row {row} has a level or a missing value that key {key} lacked in fit.")
            margins = _native.KeyedMargins.of(storage.matrix, places, arrays["coef"], arrays["intercept"])
            if not np.isfinite(margins).all():
                storage.check_finite()
                raise ValueError(f"The margin of row {np.isfinite(margins).all(axis=0).argmin()} is not finite.")
        nothing, zeros = DenseStorage(np.zeros((len(places), 1))), np.zeros((2, len(margins)))
        return prediction.predict(nothing, zeros, output, margins, whole._one_versus_rest)

    def _places(self, by: Any, n_rows: int) -> Indices:
        keys, codes = read_keys(by, n_rows)
        places = np.array([self._place_of.get(comparable(key), -1) for key in keys], np.intp).take(codes)
        if places[row := places.argmin()] < 0:
            raise ValueError(
                f"There is no model for the unknown key {comparable(keys[codes[row]])!r:.80} of row {row}."
            )
        return places

    def decision_function(self, X: Any, by: Any = None) -> Floats:
        """Each row's margins, by its key's model. `by` is as in `fit_many`, and by default the name given there."""
        return self._predict(X, by, Output.MARGINS)

    def predict_proba(self, X: Any, by: Any = None) -> Floats:
        """Each row's probability of each of `classes_`. `by` is as in `decision_function`."""
        return self._predict(X, by, Output.PROBABILITIES)

    def predict(self, X: Any, by: Any = None) -> np.ndarray:
        """Each row's likeliest class. `by` is as in `decision_function`."""
        return prediction.likeliest(self.decision_function(X, by), self.classes_)

    def _to_json(self, writer: Writer) -> dict[str, Any]:
        return by_key.to_json(self._whole._to_json(writer), self._by, self._current_arrays(), writer)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the models to exactly this path, atomically and without pickle, for `fastlogit.load`."""
        _saving.write(path, self._to_json, by_key.from_json)


def check_in_memory(X: Any) -> None:
    if is_dask(X) or (is_foreign(X) and not is_on_host(X)):
        raise TypeError("Models by key need X in the host's memory.")


def optional_columns(schema: Schema) -> Mask:
    """The levels and the indicators, which a model has only if its rows do."""
    is_optional = np.arange(schema.n_columns) >= schema.n_given
    if encoding := schema.encoding:
        is_optional[: schema.n_given] = (encoding.level_counts != NUMERIC).repeat(np.diff(encoding.starts))
    return is_optional


def filled_by_key(storage: Storage, places: Indices, fills: Any) -> Storage:
    """With each missing number read as its own key's value of `fills`."""
    if not isinstance(storage, FilledStorage):
        return storage
    given = storage.inner.to_array()
    zeroed = FilledStorage(storage.inner, Gaps(storage.indicated.columns, np.zeros(given.shape[1]))).to_array()
    rows, columns = (given != given).nonzero()
    return as_storage(zeroed + sp.csr_array((fills[places[rows], columns], (rows, columns)), zeroed.shape))


def _narrowed(schema: Schema, is_kept: Mask, own: dict[str, Any]) -> Schema:
    """As one key's rows would have given it."""
    encoding, indicated, fills, firsts = schema.encoding, None, None, np.arange(schema.n_given)
    if encoding is not None:
        firsts = encoding.starts[:-1]
        columns = (
            replace(column, levels=column.levels and tuple(compress(column.levels, is_kept[first:stop])))
            for column, first, stop in zip(encoding._columns, firsts, encoding.starts[1:], strict=True)
        )
        encoding = Encoding(encoding.column_names, tuple(columns))
    if schema.indicated is not None:
        indicated = tuple((is_kept.cumsum() - 1)[list(compress(schema.indicated, is_kept[schema.n_given :]))].tolist())
        fills = Fills(*(own[name][firsts] * ~optional_columns(schema)[firsts] for name in ("fills", "fill_weights")))
    return Schema(int(is_kept.sum()), encoding, indicated, None, fills)
