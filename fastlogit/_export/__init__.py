"""Fitted models in other languages. `formula` says what a model computes, and each other module writes that down."""

from __future__ import annotations

import importlib
from typing import Any

from fastlogit._export.formula import Formula


def as_sql(formula: Formula, dialect: str) -> str | dict[Any, str]:
    _require("sqlglot", "sql")
    from fastlogit._export.sql import write_sql

    return write_sql(formula, dialect)


def as_onnx(formula: Formula) -> Any:
    _require("onnx", "onnx")
    from fastlogit._export.onnx import write_onnx

    return write_onnx(formula)


def _require(package: str, extra: str) -> None:
    try:
        importlib.import_module(package)
    except ImportError as error:
        raise ImportError(f"to_{extra} needs {package}: install it, or fastlogit's '{extra}' extra.") from error
