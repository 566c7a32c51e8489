"""Fitted models in other languages. `formula` says what a model computes, and each other module writes that down."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from fastlogit._export.formula import Formula


def as_sql(formula: Formula, dialect: str) -> Any:
    return _writer("sql", "sqlglot").write(formula, dialect)


def as_onnx(formula: Formula) -> Any:
    return _writer("onnx", "onnx").write(formula)


def as_sklearn(formula: Formula, settings: dict[str, Any]) -> Any:
    return _writer("scikit_learn", "sklearn").write(formula, settings)


def _writer(name: str, package: str) -> Any:
    if not find_spec(package):
        raise ImportError(f"to_{name} needs {package}: install it, or fastlogit's '{name}' extra.")
    return import_module(f"{__name__}.{name}")
