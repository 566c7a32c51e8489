"""A fitted model as scikit-learn's own objects, which predict without fastlogit."""

from __future__ import annotations

import copy
import importlib.util
import itertools
import math
import re
import sys
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, LabelBinarizer, OneHotEncoder

from fastlogit._estimators import penalties
from fastlogit._estimators.parameters import given_alpha
from fastlogit._frames import Encoding
from fastlogit._frames.levels import Level
from fastlogit._model import FittedModel
from fastlogit._types import Floats

_INTERVAL = re.compile(r"[(\[][^,]+, [^,]+[)\]]")
_NA_TEXT = "<NA>"


def to_sklearn(model: FittedModel) -> Any:
    schema = model.schema
    rows, intercept = model.coef_rows()
    if model.is_multilabel and len(rows) == 1:
        raise ValueError("scikit-learn has no multilabel model of one label. Fit that label with labels='class'.")
    if len(rows) != (1 if len(model.classes) == 2 and not model.is_multilabel else len(model.classes)):
        raise ValueError(f"coef_ has {len(rows)} rows, which does not fit {len(model.classes)} classes.")
    if schema.encoding is None or not schema.encoding.has_categories:
        return _classifier(model, rows, intercept, schema.feature_names)
    encoder, columns = _encoder(schema.encoding, model.parameters["handle_unknown"])
    return Pipeline([("encode", encoder), ("classify", _classifier(model, rows[:, columns], intercept, None))])


def _classifier(model: FittedModel, rows: Floats, intercept: Floats, names: np.ndarray | None) -> Any:
    parameters, classes = copy.deepcopy(_parameters(model)), model.classes

    def fitted(estimator: Any, **attributes: Any) -> Any:
        vars(estimator).update(attributes, n_features_in_=rows.shape[1])
        if names is not None:
            estimator.feature_names_in_ = names.copy()
        return estimator

    def linear(margins: slice, labels: np.ndarray) -> Any:
        return fitted(
            LogisticRegression(**parameters),
            coef_=rows[margins].copy(),
            intercept_=intercept[margins].copy(),
            classes_=labels,
            n_iter_=np.array([np.max(model.attributes.get("n_iter_", 0))], np.int32),
        )

    if not (model.one_versus_rest or model.is_multilabel):
        return linear(slice(None), classes)
    parameters["class_weight"] = None  # scikit-learn would apply it to each binary problem's 0 and 1
    example = np.ones((2, len(classes)), int) if model.is_multilabel else np.arange(len(classes))
    binarizer = LabelBinarizer(sparse_output=True).fit(example)  # it takes fewer types of label
    binarizer.classes_ = classes
    return fitted(
        OneVsRestClassifier(LogisticRegression(**parameters)),
        estimators_=[linear(slice(k, k + 1), np.array([0, 1])) for k in range(len(rows))],
        classes_=classes,
        label_binarizer_=binarizer,
    )


def _penalty(model: FittedModel) -> tuple[float, float]:
    """alpha and the L1 share: as cross-validation chose them, or else as the parameters give them."""
    if "alpha_" in (chosen := model.attributes):
        return float(np.ravel(chosen["alpha_"])[0]), float(np.ravel(chosen["l1_ratio_"])[0])
    penalty, C, alpha, l1_ratio = (model.parameters[name] for name in ("penalty", "C", "alpha", "l1_ratio"))
    return penalties.strength(penalty, C, given_alpha(alpha)), penalties.l1_share(penalty, l1_ratio)


def _parameters(model: FittedModel) -> dict[str, Any]:
    """Those that scikit-learn shares, in the spelling that the installed release has not deprecated."""
    current = {name for name, default in LogisticRegression().get_params().items() if default != "deprecated"}
    alpha, l1_ratio = _penalty(model)
    l1_ratio = l1_ratio if alpha else 0.0
    shared = ("tol", "fit_intercept", "class_weight", "max_iter", "random_state")
    parameters = {name: model.parameters[name] for name in shared}
    if "alpha" in current:
        parameters["alpha"] = alpha
    else:
        parameters["C"] = 1 / alpha if alpha else math.inf
    if "penalty" in current:
        penalty = {0.0: "l2", 1.0: "l1"}.get(l1_ratio, "elasticnet")
        parameters |= {"penalty": penalty, "l1_ratio": l1_ratio if penalty == "elasticnet" else None}
    else:
        parameters["l1_ratio"] = l1_ratio
    # Older releases, and skl2onnx, also take liblinear to mean one-versus-rest at prediction.
    is_binary = len(model.classes) == 2 or model.one_versus_rest or model.is_multilabel
    has_liblinear = "intercept_scaling" in current  # the two were deprecated together
    if model.parameters["solver"] == "liblinear" and has_liblinear and is_binary and alpha and l1_ratio in (0, 1):
        parameters["solver"] = "liblinear"
        if not isinstance(scaling := model.parameters["intercept_scaling"], str):
            parameters["intercept_scaling"] = scaling
    elif l1_ratio:
        parameters["solver"] = "saga"
    return parameters


def _encoder(encoding: Encoding, handle_unknown: str) -> tuple[ColumnTransformer, list[int]]:
    """A fitted one-hot encoder of the table, and the column of `coef_` for each column that it makes."""
    keys: list[Any] = list(encoding.column_names if encoding.has_string_names else range(len(encoding.levels)))
    transformers: list[tuple[str, Any, list[Any]]] = []
    example: dict[Any, np.ndarray] = {}
    columns: list[int] = []
    start = 0
    for is_numeric, group in itertools.groupby(enumerate(encoding.levels), lambda entry: entry[1] is None):
        run = list(group)
        if is_numeric:
            transformers.append((f"numbers{run[0][0]}", "passthrough", [keys[at] for at, _ in run]))
        for at, levels in run:
            if levels is None:
                example[keys[at]], positions = np.ones(1), [0]
            else:
                encoder, example[keys[at]], positions = _one_hot(keys[at], levels, handle_unknown)
                transformers.append((f"levels{at}", encoder, [keys[at]]))
            columns += [start + position for position in positions]
            start += 1 if levels is None else len(levels)
    transformer = ColumnTransformer(transformers).set_output(transform="default")
    transformer.fit(_as_table(example, encoding.has_string_names))
    for at, levels in enumerate(encoding.levels):
        if levels and _NA_TEXT not in levels:
            _admit_pandas_na(transformer.named_transformers_[f"levels{at}"])
    return transformer, columns


def _admit_pandas_na(encoder: Any) -> None:
    """Put pandas' NA where its text held its place: a fitted encoder matches it, but `fit` would try to sort it."""
    if isinstance(encoder, OneHotEncoder) and (pd := sys.modules.get("pandas")):
        [categories] = encoder.categories_
        categories[:] = [pd.NA if category == _NA_TEXT else category for category in categories]


def _one_hot(key: Any, levels: tuple[Level, ...], handle_unknown: str) -> tuple[Any, np.ndarray, list[int]]:
    """An encoder, a column to fit it on, and the position among `levels` of each of its categories."""
    if not levels:
        return "drop", np.ones(1), []
    known = {level: position for position, level in enumerate(levels) if level is not None}
    types = set(map(type, known))
    if not (types <= {str} or types <= {int, float, bool}):
        names = " and ".join(sorted(cls.__name__ for cls in types))
        raise ValueError(
            f"Column {key!r} has levels of type {names}, which scikit-learn's OneHotEncoder would not match "
            "reliably. Fit on the column as strings."
        )
    missing: list[Any]
    dtype: str | None = "O"
    as_text = types == {str} and all(map(_INTERVAL.fullmatch, known))  # a pandas Interval's level is its text
    if as_text:
        missing = ["nan", "None", _NA_TEXT]
    elif types - {str}:
        known = dict(sorted(known.items()))  # as scikit-learn demands of numbers
        missing, dtype = [math.nan], None
    else:
        missing = [_NA_TEXT] * (_NA_TEXT not in known) + [None, math.nan]  # scikit-learn tells these apart
    if None in levels:
        known |= dict.fromkeys(missing, len(levels) - 1)
    categories = np.array(list(known), dtype)
    encoder = OneHotEncoder(categories=[categories], handle_unknown=handle_unknown)
    if as_text:
        encoder = make_pipeline(FunctionTransformer(np.asarray, kw_args={"dtype": str}), encoder)
    return encoder, categories[:1], list(known.values())


def _as_table(columns: dict[Any, np.ndarray], named: bool) -> Any:
    """One row. A ColumnTransformer learns names only from a data frame."""
    if importlib.util.find_spec("pandas"):
        import pandas as pd

        return pd.DataFrame({key: pd.Series(column, dtype=column.dtype) for key, column in columns.items()})
    if named and importlib.util.find_spec("polars"):
        import polars as pl

        return pl.DataFrame({key: column.tolist() for key, column in columns.items()})
    raise ImportError("to_sklearn needs pandas or polars for a model with categorical columns.")
