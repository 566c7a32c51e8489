"""A formula as scikit-learn's own objects, which predict without fastlogit."""

from __future__ import annotations

import copy
import importlib.util
import math
import re
import sys
from decimal import Decimal
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, LabelBinarizer, OneHotEncoder

from fastlogit._export.formula import Formula, Levels
from fastlogit._types import Floats

_INTERVAL = re.compile(r"[(\[][^,]+, [^,]+[)\]]")
_NA_TEXT = "<NA>"


def write(formula: Formula, settings: dict[str, Any]) -> Any:
    """`settings` has the fit's parameters, with its penalty as `alpha` and `l1_ratio`, and `n_iter`."""
    if len(formula.names) > formula.n_features:
        raise ValueError("scikit-learn's predictions take no column of offsets. Give offset=0 to export without one.")
    if formula.is_multilabel and len(formula.intercept) == 1:
        raise ValueError("scikit-learn has no multilabel model of one label. Fit that label with labels='class'.")
    if len(formula.slopes.columns) == formula.n_features and not formula.slopes.fills:
        return _classifier(formula, settings, formula.slopes.values, formula.has_names)
    encoder, values = _encoder(formula)
    return Pipeline([("encode", encoder), ("classify", _classifier(formula, settings, values, False))])


def _classifier(formula: Formula, settings: dict[str, Any], values: Floats, has_names: bool) -> Any:
    parameters, classes = copy.deepcopy(_parameters(formula, settings)), formula.classes

    def fitted(estimator: Any, **attributes: Any) -> Any:
        vars(estimator).update(attributes, n_features_in_=len(values))
        if has_names:
            estimator.feature_names_in_ = np.array(formula.names, object)
        return estimator

    def linear(margins: slice, labels: np.ndarray) -> Any:
        coef = {"coef_": values.T[margins].copy(), "intercept_": formula.intercept[margins].copy()}
        return fitted(LogisticRegression(**parameters), **coef, classes_=labels, n_iter_=np.r_[settings["n_iter"]])

    if not (formula.one_versus_rest or formula.is_multilabel):
        return linear(slice(None), classes)
    parameters["class_weight"] = None  # scikit-learn would apply it to each binary problem's 0 and 1
    example = np.ones((2, len(classes)), int) if formula.is_multilabel else np.arange(len(classes))
    binarizer = LabelBinarizer(sparse_output=True).fit(example)  # it takes fewer types of label
    binarizer.classes_ = classes
    return fitted(
        OneVsRestClassifier(LogisticRegression(**parameters)),
        estimators_=[linear(slice(k, k + 1), np.array([0, 1])) for k in range(len(classes))],
        classes_=classes,
        label_binarizer_=binarizer,
    )


def _parameters(formula: Formula, settings: dict[str, Any]) -> dict[str, Any]:
    """Those that scikit-learn shares, in the spelling that the installed release has not deprecated."""
    current = {name for name, default in LogisticRegression().get_params().items() if default != "deprecated"}
    alpha, l1_ratio = settings["alpha"], settings["l1_ratio"] if settings["alpha"] else 0.0
    parameters = {name: settings[name] for name in ("tol", "fit_intercept", "class_weight", "max_iter", "random_state")}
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
    is_binary = len(formula.classes) == 2 or formula.one_versus_rest or formula.is_multilabel
    has_liblinear = "intercept_scaling" in current  # the two were deprecated together
    if settings["solver"] == "liblinear" and has_liblinear and is_binary and alpha and l1_ratio in (0, 1):
        parameters["solver"] = "liblinear"
        if not isinstance(scaling := settings["intercept_scaling"], str):
            parameters["intercept_scaling"] = scaling
    elif l1_ratio:
        parameters["solver"] = "saga"
    return parameters


def _encoder(formula: Formula) -> tuple[ColumnTransformer, Floats]:
    """A fitted encoder of X, and the coefficients of each column that it makes."""
    keys: list[Any] = formula.names if formula.has_names else list(range(formula.n_features))
    slopes, transformers, values = formula.slopes, [], []
    # Fitted on these two rows, an imputer learns the fills and the indicators.
    example = [np.full(2, slopes.fills.get(at, 1.0)) for at in range(len(keys))]
    for at in slopes.indicators:
        example[at][1] = np.nan
    for name, step in ("numbers", "passthrough"), ("filled", SimpleImputer(add_indicator=True)):
        own = [row for row, at in enumerate(slopes.columns) if (at in slopes.fills) == (name == "filled")]
        transformers += [(name, step, [keys[slopes.columns[row]] for row in own])] * bool(own)
        values.append(slopes.values[own])
    values += slopes.indicators.values()
    factors = [factor for factor in formula.factors if isinstance(factor, Levels)]  # all are, without a Discretizer
    for lookup, factor in zip(formula.lookups, factors, strict=True):
        encoder, example[factor.column], codes = _one_hot(formula, factor)
        transformers.append((f"levels{factor.column}", encoder, [keys[factor.column]]))
        values.append(lookup.values[codes])
    transformer = ColumnTransformer(transformers).set_output(transform="default")
    transformer.fit(_as_table(keys, example) if formula.has_names or formula.lookups else np.column_stack(example))
    for factor in factors:
        encoder = transformer.named_transformers_[f"levels{factor.column}"]
        # pandas' NA takes the place that its text held: a fitted encoder matches it, but `fit` would try to sort it.
        if isinstance(encoder, OneHotEncoder) and _NA_TEXT not in factor.code_of and (pd := sys.modules.get("pandas")):
            encoder.categories_[0][:] = [pd.NA if each == _NA_TEXT else each for each in encoder.categories_[0]]
    return transformer, np.vstack(values)


def _one_hot(formula: Formula, factor: Levels) -> tuple[Any, np.ndarray, list[int]]:
    """An encoder, a column to fit it on, and the code of each of its categories."""
    known, dtype = dict(factor.code_of), "O" if factor.is_text else None
    if Decimal in map(type, known):
        name = formula.names[factor.column]
        raise ValueError(f"Column {name!r} has levels of type Decimal, which scikit-learn may miss. Fit on strings.")
    missing: list[Any] = [_NA_TEXT] * (_NA_TEXT not in known) + [None, math.nan]  # scikit-learn tells these apart
    if as_text := bool(known) and factor.is_text and all(map(_INTERVAL.fullmatch, known)):  # as pandas writes them
        missing = ["nan", "None", _NA_TEXT]
    elif not factor.is_text:
        known, missing = dict(sorted(known.items())), [math.nan]  # sorted, as scikit-learn demands of numbers
    if factor.missing != factor.unseen:
        known |= dict.fromkeys(missing, factor.missing)
    categories = np.array(list(known), dtype)
    encoder = OneHotEncoder(categories=[categories], handle_unknown="error" if formula.refuses_unseen else "ignore")
    if as_text:
        encoder = make_pipeline(FunctionTransformer(np.asarray, kw_args={"dtype": str}), encoder)
    return encoder, categories[[0, 0]], list(known.values())


def _as_table(keys: list[Any], columns: list[np.ndarray]) -> Any:
    """A ColumnTransformer learns names only from a data frame."""
    if importlib.util.find_spec("pandas"):
        import pandas as pd

        return pd.DataFrame({key: pd.Series(own, dtype=own.dtype) for key, own in zip(keys, columns, strict=True)})
    if isinstance(keys[0], str) and importlib.util.find_spec("polars"):
        import polars as pl

        return pl.DataFrame([own.tolist() for own in columns], keys, orient="col")
    raise ImportError("to_sklearn needs pandas or polars for a model that was fitted on a table.")
