"""The folds of a cross-validation, as row numbers and as weights on the one X."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv

from fastlogit import _native
from fastlogit._designs.local import LocalDesign
from fastlogit._device.design import DeviceDesign
from fastlogit._inputs.vectors import as_groups
from fastlogit._types import Floats, Indices

RowDesign = LocalDesign | DeviceDesign  # which can weigh and give single rows
Split = tuple[Indices, Indices]  # the training rows and the held-out ones
MOST_COPIED = 1 << 18  # entries
MOST_STRATIFIED_GROUPS = 2000  # more balance the classes by themselves, and are slow to place one by one


def make_splits(cv: Any, X: Any, design: RowDesign, arguments: dict[str, Any]) -> list[Split]:
    labels = design.loss.likeliest(design.y).astype(np.intp)
    # A soft label's likeliest class may have too few rows for each fold to get one.
    is_stratified = labels.ndim == 1 and design.y.ndim == 1 and np.array_equal(labels, design.y)
    groups = None if arguments.get("groups") is None else as_groups(arguments["groups"], design.n_rows)
    if groups is not None and is_count(cv):
        is_few = is_stratified and groups.max() < MOST_STRATIFIED_GROUPS
        cv = (StratifiedGroupKFold if is_few else GroupKFold)(min(5, max(groups.max() + 1, 2)) if cv is None else cv)
        arguments = {"groups": groups}
    elif is_stratified and is_count(cv) and (folds := _stratified_folds(labels, 5 if cv is None else cv)) is not None:
        return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(folds.max() + 1)]
    rows = X if design.on_device or (hasattr(X, "shape") and not sp.issparse(X)) else design.storage.to_array()
    splitter = check_cv(cv, labels, classifier=is_stratified)
    splits = [
        (_as_rows(train, design.n_rows), _as_rows(test, design.n_rows))
        for train, test in splitter.split(rows, labels, **arguments)
    ]
    if not splits:
        raise ValueError("cv gave no splits. A generator of splits can be used only once.")
    # A splitter of the user's own may mean something else by groups.
    for fold, (train, test) in enumerate(splits if type(splitter).__module__.startswith("sklearn.") else ()):
        if groups is not None and (leaks := np.isin(groups[test], groups[train])).any():
            raise ValueError(
                f"cv ignores groups: fold {fold} holds out row {test[leaks.argmax()]}, but trains on its group. "
                "Give a number of folds, or a splitter such as GroupKFold, or leave groups out."
            )
    return splits


def _stratified_folds(labels: Indices, n_folds: int) -> Indices | None:
    """Each row's fold under `StratifiedKFold`, which can take longer than a fit. None where that would complain."""
    numbers = _native.number_items(labels)[0]
    counts = np.bincount(numbers)
    if not 2 <= n_folds <= counts.min():
        return None
    # The rows, sorted by class, are dealt in turn. That decides how long a run of its class each fold gets.
    starts, turns = counts.cumsum() - counts, np.arange(n_folds)
    sizes = (counts[:, None] - (turns - starts[:, None]) % n_folds + n_folds - 1) // n_folds
    folds = np.empty(len(labels), np.intp)
    folds[_native.rows_by_number(numbers, starts)] = np.tile(turns, len(counts)).repeat(sizes.ravel())
    return folds


def is_count(cv: Any) -> bool:
    return cv is None or isinstance(cv, int | np.integer)


def _as_rows(given: Any, n_rows: int) -> Indices:
    """One side of a split, which may be a mask or count from the end, as row numbers."""
    try:
        return np.arange(n_rows)[np.asarray(given) if len(given) else np.empty(0, np.intp)].ravel()
    except IndexError as error:
        raise ValueError(f"cv gave a split that does not index X's {n_rows} rows: {error}") from None


def weights_on(design: RowDesign, rows: Indices) -> Floats:
    """The design's weights, as often as each row is listed."""
    return np.bincount(rows, minlength=design.n_rows).astype(float) * (
        1.0 if design.weights is None else design.weights
    )


def training_part(design: RowDesign, rows: Indices, fold: int) -> RowDesign:
    """A copy of the rows if they are few, and else the same X with no weight on the others."""
    if not (weights := weights_on(design, rows)).any():
        raise ValueError(f"Fold {fold} has no training row with any weight.")
    is_small = isinstance(design, LocalDesign) and not design.is_sparse and design.n_entries < MOST_COPIED
    return design.rows(rows) if is_small else design.with_weights(weights)
