"""`to_sql` and `to_onnx` for any of fastlogit's models, a pipeline included."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from fastlogit._discretizer import Discretizer
from fastlogit._estimators.estimator import Estimator
from fastlogit._export import as_onnx, as_sql
from fastlogit._export.formula import Formula, formula_of
from fastlogit._scorecard import Scorecard


def to_sql(model: Any, dialect: str = "sqlite", *, offset: Any = None) -> Any:
    """As the method `to_sql` of an estimator or a Scorecard, but also for a Pipeline of a Discretizer and an estimator.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> import fastlogit
    >>> steps = make_pipeline(fastlogit.Discretizer(2), fastlogit.LogisticRegression()).fit([[1.0], [3.0]], [0, 1])
    >>> 'CAST("x0" AS DOUBLE) < 2e0' in fastlogit.to_sql(steps, "duckdb")
    True
    """
    return as_sql(_formula(model, offset), dialect)


def to_onnx(model: Any, *, offset: Any = None) -> Any:
    """As the method `to_onnx` of an estimator or a Scorecard, but also for such a Pipeline.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> import fastlogit
    >>> steps = make_pipeline(fastlogit.Discretizer(2), fastlogit.LogisticRegression()).fit([[1.0], [3.0]], [0, 1])
    >>> [each.name for each in fastlogit.to_onnx(steps).graph.input]
    ['X']
    """
    return as_onnx(_formula(model, offset))


def _formula(model: Any, offset: Any) -> Formula:
    match steps := list(_steps(model)):
        case [Scorecard() as card]:
            if offset is not None:
                raise ValueError("A Scorecard takes no offset.")
            return card._formula()
        case [Estimator() as estimator]:
            return formula_of(estimator._as_data(), None, offset)
        case [Discretizer() as discretizer, Estimator() as estimator]:
            check_is_fitted(discretizer)
            return formula_of(estimator._as_data(), discretizer._plan, offset)
    found = ", then ".join(f"{type(step).__module__}.{type(step).__qualname__}" for step in steps) or "no step"
    raise TypeError(
        "Only a Scorecard, or fastlogit's LogisticRegression or LogisticRegressionCV after at most one Discretizer, "
        f"can be exported. This model has {found}."
    )


def _steps(model: Any) -> Iterator[Any]:
    if isinstance(model, Pipeline):
        for _, step in model.steps:
            yield from _steps(step)
    elif not (model is None or (isinstance(model, str) and model == "passthrough")):
        yield model
