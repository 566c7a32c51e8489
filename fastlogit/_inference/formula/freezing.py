"""Rewrites a factor's code so that it gives later what it gave at the fit, and refuses arithmetic that misleads."""

from __future__ import annotations

import ast
import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.code import sanitize_variable_names
from formulaic.utils.stateful_transforms import stateful_eval

_SEQUENCES = (np.ndarray, pd.Series, pd.Index, list, tuple, set, range)
_NEVER_BY_ROW = ("levels", "knots")  # even if there are as many as rows
_FAILED = object()


class FormulaError(ValueError):
    """One that must reach the caller as it is, not wrapped in formulaic's."""


class Freezer(ast.NodeTransformer):
    """Puts a name from `constants` for each part whose value is plain data without an entry for each row.

    That takes in x.mean(), np.quantile(x, [0.3, 0.6]), and the caller's numbers, lists and settings.cut.
    """

    def __init__(self, expr: str, variables: Any, n_rows: int, constants: dict[str, Any]) -> None:
        self.expr, self.variables, self.n_rows, self.constants = expr, variables, n_rows, constants
        self.names: list[str] = []  # that are still read

    def code(self) -> str:
        quoted: dict[str, str] = {}
        tree = ast.parse(sanitize_variable_names(self.expr, {}, quoted, template="_quoted_{}"), mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and quoted.get(node.id, node.id) != node.id:
                node.id = f"`{quoted[node.id]}`"
        return ast.unparse(self._rewritten(tree))

    def _value(self, node: ast.AST) -> Any:
        try:
            with np.errstate(all="ignore"):
                return stateful_eval(ast.unparse(node), self.variables, None, None, None)
        except FormulaError:
            raise
        except Exception:  # it is no expression by itself, or else the whole will fail too and say why
            return _FAILED

    def visit(self, node: ast.AST, may_have_rows: bool = True) -> Any:
        if isinstance(node, ast.keyword):
            return ast.keyword(node.arg, self.visit(node.value, node.arg not in _NEVER_BY_ROW))
        if not any(isinstance(each, ast.Name) for each in ast.walk(node)):
            return node
        if _is_plain(value := self._value(node), self.n_rows if may_have_rows else -1):
            self.constants[name := f"_constant_{len(self.constants)}"] = copy.deepcopy(value)
            return ast.Name(name)
        return self._rewritten(node)

    def _rewritten(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name):
            self.names.append(node.id.strip("`"))
        elif isinstance(node, ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
            self.names += [each.id.strip("`") for each in ast.walk(node) if isinstance(each, ast.Name)]
            return node  # its names may be its own
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "Q":
            self.names.append(str(self._value(node.args[0])))
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitXor | ast.Add | ast.Mult | ast.Pow):
            self._check_arithmetic(node)
        return self.generic_visit(node)

    def _check_arithmetic(self, node: ast.BinOp) -> None:
        operands = self._value(node.left), self._value(node.right)
        kinds = {(each if hasattr(each, "dtype") else np.asarray(each)).dtype.kind for each in operands}
        if isinstance(node.op, ast.BitXor) and kinds != {"b"}:
            raise FormulaError(f"In `{self.expr}`, ^ is Python's exclusive or. Write a power with **, as in I(x**2).")
        if isinstance(node.op, ast.Add) and kinds == {"b"}:
            raise FormulaError(
                f"In `{self.expr}`, + of two booleans is their or. Write | for that, or 1 * a + b to count."
            )
        if isinstance(node.op, ast.Mult | ast.Pow) and kinds <= set("iu"):
            wide = ast.BinOp(ast.BinOp(ast.Constant(1.0), ast.Mult(), node.left), node.op, node.right)
            if (value := self._value(wide)) is not _FAILED and np.abs(value).max() > 2**31:  # or it may wrap round
                node.left = wide.left


def _is_plain(value: Any, n_rows: int) -> bool:
    if isinstance(value, Mapping):
        return all(_is_plain(each, n_rows) for each in value.values())
    if not isinstance(value, _SEQUENCES):
        return pd.api.types.is_scalar(value)
    if isinstance(value, np.ndarray | pd.Series | pd.Index):
        return value.shape[:1] != (n_rows,)
    return len(value) != n_rows and all(_is_plain(each, n_rows) for each in value)
