"""The last fit's coefficients, moved to where the same columns, levels and classes stand in the next."""

from __future__ import annotations

import numpy as np

from fastlogit._inputs.batch import class_positions
from fastlogit._inputs.data import Data
from fastlogit._inputs.schema import Schema
from fastlogit._model import FittedModel
from fastlogit._types import Floats, Indices


def warm_start(last: FittedModel, data: Data) -> Floats | None:
    """What is new starts at zero. It is None if nothing can be matched."""
    coef = last.stacked_coef()
    if (sources := _sources(last.schema, data.schema)) is None or not np.isfinite(coef).all():
        return None
    start = coef
    if not np.array_equal(sources, np.arange(len(coef) - 1)):
        start = coef[np.append(sources, -1)]
        start[:-1][sources < 0] = 0
        start[-1] += _lost_means(last, sources) @ coef[:-1]
    if last.is_multilabel or data.design.loss.is_multilabel or "classes_" not in last.attributes:
        return start if start.shape[1] == data.design.n_margins else None
    return _for_classes(start, last.classes, data)


def _sources(old: Schema, new: Schema) -> Indices | None:
    """For each new matrix column, the old one of its name, or -1. Without names in common they go by position."""
    old_names = {name: at for at, name in enumerate(old.encoding.column_names)} if old.encoding else {}
    if old.encoding and new.encoding and not old_names.keys().isdisjoint(new.encoding.column_names):
        given = new.encoding.places_in(old.encoding, map(old_names.get, new.encoding.column_names))
    elif old.n_given == new.n_given:
        given = np.arange(new.n_given)
    else:
        return None
    indicator_of = {column: at for at, column in enumerate(old.indicated or (), old.n_given)}
    return np.append(given, np.array([indicator_of.get(given[at], -1) for at in new.indicated or ()], np.intp))


def _lost_means(last: FittedModel, sources: Indices) -> Floats:
    """Those of the matrix columns whose input column is gone, and whose mean term the intercept must now supply."""
    means, features = np.nan_to_num(last.column_means()), last.schema.features
    return np.where(np.isin(features, features[sources[sources >= 0]]), 0, means)


def _for_classes(start: Floats, classes: np.ndarray, data: Data) -> Floats | None:
    """A new class starts as the mean of the others, scaled to its own weight."""
    places, totals = class_positions(data.classes, classes), data.design.class_totals
    is_known = places >= 0
    if is_known.sum() < 2 or max(start.shape[1], 2) != len(classes) or places.tolist() == [*range(len(classes))]:
        return start if start.shape[1] == data.design.n_margins else None
    by_class = (start * [-0.5, 0.5] if start.shape[1] == 1 else start)[:, places]
    if len(places) == 2:
        return by_class[:, 1:] - by_class[:, :1]
    by_class[:, ~is_known] = by_class[:, is_known].mean(axis=1, keepdims=True)
    logs = np.log(np.maximum(totals, 1e-10 * totals.sum()))
    by_class[-1, ~is_known] += logs[~is_known] - logs[is_known].mean()
    return np.ascontiguousarray(by_class)
