"""One model for each key."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastlogit import _native, _threads
from fastlogit._designs.filled import FilledStorage, Gaps
from fastlogit._designs.local import LocalDesign
from fastlogit._errors import ColumnError, NamingColumns, ParameterError, SeparationWarning, warn
from fastlogit._estimators import penalties, reporting
from fastlogit._estimators.by_key import STATUSES, ModelsByKey, check_in_memory, filled_by_key, optional_columns
from fastlogit._estimators.logistic import LogisticRegression
from fastlogit._inputs.data import Data, read_data, with_class_weight
from fastlogit._inputs.fills import Fills
from fastlogit._inputs.keys import is_name, read_keys, without_column
from fastlogit._inputs.pairing import check_row_order
from fastlogit._losses import ABSENT_MARGIN, loss_for
from fastlogit._penalty import Penalty
from fastlogit._problem import Problem, Progress, Solution, Status
from fastlogit._solvers.many import Fits, solve_many
from fastlogit._solvers.solve import solve, widened
from fastlogit._types import Floats, Indices, Mask

MOST_VALUES = 1 << 28  # keys x coefficients: 2 GB
MOST_WORK = 1e7  # of a key's Hessian: past this, the choice of a route repays Python's time
MOST_SIDE_BY_SIDE_ENTRIES = 1e7  # a key with more gets all the threads
REFUSED = {"solver": ("sgd", "ftrl"), "labels": ("multilabel",)}


def fit_many(estimator: LogisticRegression, X: Any, y: Any, by: Any, sample_weight: Any = None) -> ModelsByKey:
    """Fit one model for each key, on all cores. Each is the model that `estimator.fit` gives on that key's rows.

    A key with one class, or with separated classes, is marked in `status_`, and does not stop the others.

    Parameters
    ----------
    estimator : LogisticRegression
        It gives the parameters, and stays as it is. It may not ask for SGD, FTRL, hashing, a device or several labels.
    X : array, sparse matrix or table of shape (n_rows, n_features)
        The rows may be in any order.
    y, sample_weight
        As in `LogisticRegression.fit`.
    by : array-like of shape (n_rows,), or str
        Each row's key; or the name of the column of X that holds them, which is then no feature.

    Returns
    -------
    ModelsByKey

    Examples
    --------
    >>> from fastlogit import LogisticRegression, fit_many
    >>> models = fit_many(LogisticRegression(), [[0], [1], [0], [1]], [0, 1, 1, 0], by=["a", "a", "b", "b"])
    >>> models.coef_.shape, models.predict([[2], [2]], by=["b", "a"]).tolist(), models["a"].converged_
    ((2, 1, 1), [0, 1], True)
    """
    model, name = _checked_copy(estimator), by if is_name(by) else None
    check_in_memory(X)
    check_row_order({"X": X, "y": y, "by": by, "sample_weight": sample_weight})
    if name is not None:
        X, by = without_column(X, name)
    with _threads.using(model.n_jobs):
        data = read_data(X, y, sample_weight, allow_one_class=True, reading=model._reading(), labels=model.labels)
        keys, codes = read_keys(by, data.design.n_rows)
        if len(keys) * data.design.n_margins * (data.design.n_columns + 1) > MOST_VALUES:
            raise ValueError(f"{len(keys):,} keys are too many: the limit is {MOST_VALUES:,} keys x coefficients.")
        with NamingColumns(data.schema.given_names), reporting.counting_bar(len(keys), model.verbose) as advance:
            arrays = _fit_keys(model, data, keys, codes, advance)
    zeros = np.zeros((data.design.n_columns + 1, data.design.n_margins))
    model._set_model(zeros, data.classes, data.schema, model._goes_one_versus_rest(len(data.classes)))
    models = ModelsByKey(model, name, arrays)
    if not models.converged_.all():
        faults = Counter(models.status_[~models.converged_].tolist())
        listed = ", ".join(f"{count:,} {status!r}" for status, count in sorted(faults.items()))
        category = SeparationWarning if "separated" in faults else ConvergenceWarning
        first = keys[models.converged_.argmin()]
        warn(f"Of {len(keys):,} keys, status_ marks {listed}. The first is {first}.", category)
    return models


def _checked_copy(estimator: Any) -> LogisticRegression:
    if type(estimator) is not LogisticRegression:
        raise TypeError(f"fit_many takes fastlogit's LogisticRegression, not {estimator!r:.80}.")
    estimator._check_parameters()
    for name in "solver", "labels", "hash_bits", "device":
        value = getattr(estimator, name)
        if value in REFUSED[name] if name in REFUSED else value is not None:
            raise ParameterError(f"fit_many cannot be used with {name}={value!r}. Fit each key's rows in a loop.")
    if estimator.labels == "soft" and isinstance(estimator.class_weight, str):
        raise ParameterError("fit_many cannot be used with both labels='soft' and class_weight='balanced'.")
    return clone(estimator)


def _fit_keys(
    model: LogisticRegression, data: Data, keys: np.ndarray, codes: Indices, advance: Callable[[int], object]
) -> dict[str, Any]:
    """The arrays of `ModelsByKey`."""
    design, n_keys, n_classes = data.design.in_memory, len(keys), len(data.classes)
    assert design is not None
    design, fills = _with_own_fills(data, design, codes, n_keys)
    counts = _class_totals(design, codes, n_keys, None)
    design, totals = _with_class_weight(replace(data, design=design), model.class_weight, codes, counts)
    if not totals.any(axis=1).all():
        raise ValueError(f"The rows of key {keys[totals.any(axis=1).argmin()]} have no weight.")
    sizes = counts.sum(axis=1).round().astype(np.intp)
    stops = sizes.cumsum() - sizes
    rows = _native.rows_by_number(codes, stops)
    work = _Keys(model, rows, np.column_stack([stops - sizes, stops]), optional_columns(data.schema), advance)

    # A key's classes are numbered among themselves, since two classes are another model than two of three.
    has_class, is_lone = (counts > 0) | (model.labels == "soft"), np.count_nonzero(totals, axis=1) == 1
    has_class[is_lone] = True
    y = design.y if has_class.all() else (has_class.cumsum(axis=1) - 1.0)[codes, design.y.astype(np.intp)]
    whole = Fits.starting_at(np.zeros((n_keys, design.n_columns + 1, design.n_margins)))
    whole.coefs[:, -1] = ABSENT_MARGIN
    for count in np.unique(has_class.sum(axis=1)).tolist():
        chosen = np.flatnonzero(has_class.sum(axis=1) == count)
        classes = np.nonzero(has_class[chosen])[1].reshape(-1, count)
        own = LocalDesign(design.storage, y, design.loss if count == n_classes else loss_for(count), design.weights)
        fits = work.fit_classes(replace(data, design=own), chosen, totals[chosen[:, None], classes])
        coefs = fits.coefs.swapaxes(1, 2)
        if count == 2 < n_classes:
            coefs = coefs * np.array([[-1], [1]]) / (1 if model._goes_one_versus_rest(n_classes) else 2)
        whole.coefs[chosen[:, None], :, classes if n_classes > 2 else 0] = coefs
        for values, found in zip(whole[1:], fits[1:], strict=True):
            values[chosen] = found

    whole.coefs[:, :-1][work.is_optional & (whole.means == 0)] = 0
    whole.coefs[is_lone], whole.lower_bounds[is_lone] = 0, 0
    whole.coefs[is_lone, -1] = _null_intercepts(totals[is_lone])
    is_separated = np.isin(whole.statuses, [Status.SEPARATED, Status.QUASI_SEPARATED])
    conditions = [is_lone, is_separated, whole.statuses == Status.CONVERGED]
    status = np.select(conditions, [STATUSES.index(each) for each in ("one class", "separated", "converged")])
    ratios = np.divide(whole.lower_bounds, whole.values, out=np.full(n_keys, np.nan), where=whole.lower_bounds > 0)
    return {
        "keys": keys,
        "coef": np.ascontiguousarray(whole.coefs[:, :-1].swapaxes(1, 2)),
        "intercept": whole.coefs[:, -1].copy(),
        "status": status.astype(np.int8),
        "n_iter": whole.n_iter.astype(np.int32),
        "gap": np.maximum(1 - ratios, 0),
        "has_class": has_class,
        "weight": totals.sum(axis=1),
        "means": whole.means,
    } | fills


def _class_totals(design: LocalDesign, codes: Indices, n_keys: int, weights: Floats | None) -> Floats:
    """Keys x classes."""
    y, n_classes = design.y, design.n_classes
    if y.ndim == 1 and n_classes > 2:
        totals = np.bincount(codes * n_classes + y.astype(np.intp), weights, n_keys * n_classes)
        return totals.reshape(n_keys, -1).astype(float)
    shares = (1 - y, y) if y.ndim == 1 else y.T
    return np.column_stack([np.bincount(codes, each if weights is None else each * weights) for each in shares])


def _with_class_weight(data: Data, class_weight: Any, codes: Indices, counts: Floats) -> tuple[LocalDesign, Floats]:
    """The design, and its weight in each key and class."""
    is_balanced = isinstance(class_weight, str)
    design = with_class_weight(data, None if is_balanced else class_weight, allow_one_class=True).design.in_memory
    assert design is not None
    totals = counts if design.weights is None else _class_totals(design, codes, len(counts), design.weights)
    if not is_balanced:
        return design, totals
    aims = totals.sum(axis=1, keepdims=True) / np.maximum(np.count_nonzero(totals, axis=1, keepdims=True), 1)
    factors = np.divide(aims, totals, out=np.zeros(totals.shape), where=totals > 0)
    weights = factors[codes, design.y.astype(np.intp)] * (1 if design.weights is None else design.weights)
    return design.with_weights(weights), totals * factors


def _with_own_fills(data: Data, design: LocalDesign, codes: Indices, n_keys: int) -> tuple[LocalDesign, dict[str, Any]]:
    """A missing number reads as its column's mean within its key."""
    if data.schema.indicated is None:
        return design, {}
    weights, width = np.ones(design.n_rows) if design.weights is None else design.weights, data.schema.n_given
    members = sp.csr_array((weights, (codes, np.arange(design.n_rows))), (n_keys, design.n_rows))
    storage, indicated = design.storage, np.array(data.schema.indicated, np.intp)
    zeroed = (
        FilledStorage(storage.inner, Gaps(indicated, np.zeros(width)))
        if isinstance(storage, FilledStorage)
        else storage
    )
    sums = sp.csr_array(members @ zeroed.to_array()).toarray()
    present = np.tile(totals := members.sum(axis=1)[:, None], width)
    present[:, indicated] -= sums[:, width:]
    fills = Fills.of_sums(sums[:, :width].ravel(), (present * (present > 1e-12 * totals)).ravel())
    means = fills.means.reshape(n_keys, width)
    arrays = {"fills": means, "fill_weights": fills.weights.reshape(n_keys, width)}
    return design.with_storage(filled_by_key(storage, codes, means)), arrays


def _null_intercepts(totals: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        logs = np.maximum(np.log(totals / totals.max(axis=1, keepdims=True)), ABSENT_MARGIN)
    return np.diff(logs) if totals.shape[1] == 2 else logs


@dataclass(frozen=True)
class _Keys:
    """Fits chosen keys, which all have the design's classes. `totals` has their weight in each."""

    model: LogisticRegression
    rows: Indices
    ranges: Indices  # of each key, within `rows`
    is_optional: Mask  # the columns that a model lacks if its rows have no value there
    advance: Callable[[int], object]

    def new_progress(self) -> _native.Progress:
        return Progress(self.model.tol, self.model.max_iter)

    def fit_classes(self, data: Data, chosen: Indices, totals: Floats) -> Fits:
        design, penalty = data.design.in_memory, copy(self.model).set_params(standardize=False)._penalty(data)
        assert design is not None
        parts = []
        for part in np.array_split(np.arange(len(chosen)), min(len(chosen), 100) if self.model.verbose else 1):
            ranges, own = self.ranges[chosen[part]], totals[part]
            if self.model._goes_one_versus_rest(design.n_classes):
                pairs = [np.c_[np.delete(own, k, 1).sum(axis=1), own[:, k]] for k in range(design.n_classes)]
                by_class = [
                    self.fit(design.against_rest(k), penalty.margin(k), ranges, two) for k, two in enumerate(pairs)
                ]
                coefs, means, statuses, n_iter, values, bounds = zip(*by_class, strict=True)
                worst = np.max(statuses, axis=0), np.max(n_iter, axis=0)
                parts.append(Fits(np.dstack(coefs), means[0], *worst, np.sum(values, axis=0), np.sum(bounds, axis=0)))
            else:
                parts.append(self.fit(design, penalty, ranges, own))
            self.advance(len(part))
        return Fits(*map(np.concatenate, zip(*parts, strict=True)))

    def fit(self, design: LocalDesign, penalty: Penalty, ranges: Indices, totals: Floats) -> Fits:
        starts = np.tile(penalty.feasible(np.zeros((design.n_columns + 1, design.n_margins))), (len(ranges), 1, 1))
        starts[:, -1] = _null_intercepts(totals) * penalty.has_free_intercept
        # A group's penalty counts its columns, which then differ from key to key.
        most_work = 0 if penalty.groups is not None and self.is_optional.any() else MOST_WORK
        how: dict[str, Any] = {"rows": self.rows, "ranges": ranges, "standardize": self.model.standardize}
        fits = solve_many(design, penalty, self.new_progress, starts, most_work, **how)
        n_weighted = np.count_nonzero(totals, axis=1)
        left = np.flatnonzero((fits.statuses == Status.RUNNING) | (n_weighted > 1) & (n_weighted < design.n_classes))

        def fit_one(at: int) -> None:
            part = design.rows(self.rows[slice(*ranges[at])])
            found = self.fit_alone(part, penalty, progress := self.new_progress())
            fits.coefs[at], fits.means[at], fits.n_iter[at] = found.coef, part.column_means, progress.n_iter
            fits.statuses[at], fits.values[at], fits.lower_bounds[at] = found.status, found.value, found.lower_bound

        is_large = np.diff(ranges[left])[:, 0] * (design.n_entries / design.n_rows) > MOST_SIDE_BY_SIDE_ENTRIES
        small = left[~is_large]
        try:
            _threads.run(lambda at: fit_one(small[at]), len(small))
            for at in left[is_large]:
                fit_one(at)
        except ColumnError:
            design.check_finite()  # which names the row as the caller counts it
            raise
        return fits

    def fit_alone(self, design: LocalDesign, penalty: Penalty, progress: _native.Progress) -> Solution:
        problem = Problem(design, penalty)
        problem.check_range()
        if np.count_nonzero(design.class_totals) < 2:
            return Solution(problem.null_coef(), 0.0, Status.CONVERGED, 0.0, 0.0)
        kept = np.flatnonzero(~self.is_optional | (design.column_means != 0))
        design, own = design.with_columns(kept), penalty.columns(kept)
        if own.l1 is not None and own.groups is not None and penalty.groups is not None:
            sizes = np.bincount(penalty.groups)[penalty.groups[np.append(kept, -1)]]
            own.l1 *= np.sqrt(np.bincount(own.groups)[own.groups] / sizes)[:, None]
        if self.model.standardize:
            variances = penalties.spreads(design) / design.moments.total
            own.l2[:-1] *= (variances := np.where(variances > 0, variances, 1))
            if own.l1 is not None:
                own.l1[:-1] *= np.sqrt(variances)
        return widened(solve(Problem(design, own), progress), kept, problem.design.n_columns)
