"""Hypotheses as text, read into restrictions on the coefficients."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fastlogit._errors import ParameterError
from fastlogit._inference.model import Model
from fastlogit._inference.report import listed
from fastlogit._types import Floats


def read(hypotheses: Any, names: list[str], model: Model) -> Floats:
    """A row for each restriction, with a weight for each of `names` and then a constant. Their sum is to be zero."""
    texts = [hypotheses] if isinstance(hypotheses, str) else hypotheses
    if not (isinstance(texts, Sequence | np.ndarray) and len(texts) and all(isinstance(each, str) for each in texts)):
        raise ParameterError(f"test takes text such as 'a = b', or a list of terms; got {hypotheses!r:.80}.")
    members, found = model.members(), []
    for text in texts:
        if terms := _terms_called(text.strip(), model):
            for at in model.reported[np.concatenate([members[term] for term in terms])]:
                found.append(np.eye(1, len(names) + 1, at)[0])
            continue
        equations = np.array(_equations(text, names))
        if not model.are_estimable(equations[:, :-1]).all():
            raise ValueError(f"{text!r:.200} cannot be tested: with the aliased columns, it is not estimable.")
        found += list(equations)
    return np.reshape(found, (-1, len(names) + 1))


def _terms_called(text: str, model: Model) -> list[str]:
    """The term of that name, or else those in just these variables, as C(arm) is in arm."""
    if exact := [term for term in model.terms.owners if _unspaced(term) == _unspaced(text)]:
        return exact[:1]
    wanted = {part.strip() for part in text.split(":")}
    return [
        each.term
        for each in model.terms.products()
        if wanted in ({name for own in each.factors for name in own.variables}, {own.name for own in each.factors})
    ]


def _unspaced(text: str) -> str:
    return text.replace(" ", "")


def _equations(text: str, names: list[str]) -> list[Floats]:
    """Names may hold any character, so they are taken out first, the longest first."""
    order = sorted((at for at, name in enumerate(names) if name.strip()), key=lambda at: -len(names[at]))
    spellings = [r"\s*".join(map(re.escape, re.findall(r"\w+|\S", names[at]))) for at in order]
    pattern = re.compile(rf"(?<![\w.])(?:{'|'.join(f'({each})' for each in spellings)})(?![\w.])")
    code = pattern.sub(lambda match: f" _[{order[(match.lastindex or 0) - 1]}] ", text)
    found = []
    try:
        for equation in code.split(","):
            sides = [
                _linear(ast.parse(side.strip(), mode="eval").body, len(names)) for side in re.split("==?", equation)
            ]
            found += [first - second for first, second in pairwise(sides)] or sides
    except (SyntaxError, ValueError, IndexError):
        raise ValueError(
            f"{text!r:.200} is neither a term nor a linear equation in the coefficients, which are {listed(names)}."
        ) from None
    return found


def _linear(node: ast.AST, size: int) -> Floats:
    match node:
        case ast.Subscript(ast.Name("_"), ast.Constant(int(at))):
            return np.eye(1, size + 1, at)[0]
        case ast.Constant(int(value) | float(value)) if np.isfinite(value):
            return value * np.eye(1, size + 1, size)[0]
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _linear(operand, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, operator, right):
            first, second = _linear(left, size), _linear(right, size)
            if isinstance(operator, ast.Add | ast.Sub):
                return first + second if isinstance(operator, ast.Add) else first - second
            if isinstance(operator, ast.Mult) and not (first[:-1].any() and second[:-1].any()):
                return first * second[-1] if first[:-1].any() else second * first[-1]
            if isinstance(operator, ast.Div) and not second[:-1].any() and second[-1]:
                return first / second[-1]
    raise ValueError
