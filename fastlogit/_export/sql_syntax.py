"""Names, text and numbers as sqlglot's nodes, such that each database reads exactly what is meant."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import SupportsFloat

from sqlglot import Dialect, exp
from sqlglot.dialects import Hive, SQLite

from fastlogit._frames.levels import Level

Node = exp.Expression

_RUN = 32  # terms between brackets; databases and sqlglot both limit the depth of an expression
_UNWRITABLE = re.compile("[\0\ud800-\udfff]")
_EXACT_DIGITS, _EXACT_POWER = 2**53, 22  # float64 holds every integer and every power of ten up to these
_MOST_SHIFT = 62


class Syntax:
    def __init__(self, dialect: str) -> None:
        if not (isinstance(dialect, str) and dialect):
            raise ValueError(f"dialect must be a name such as 'sqlite', 'duckdb' or 'postgres', got {dialect!r:.80}.")
        self.dialect = Dialect.get_or_raise({"postgresql": "postgres"}.get(dialect.lower(), dialect.lower()))
        self.is_sqlite = isinstance(self.dialect, SQLite)
        self.expands_variables = isinstance(self.dialect, Hive)  # Spark too replaces ${name}, even inside quotes

    def write(self, node: Node) -> str:
        return self.dialect.generate(node, copy=False)

    def check_names(self, names: Sequence[str]) -> None:
        seen: dict[str, str] = {}
        for name in names:
            if not name or _UNWRITABLE.search(name) or (self.expands_variables and "${" in name):
                raise ValueError(f"The name of column {name!r} cannot be written in this dialect of SQL. Rename it.")
            folded = self.dialect.normalize_identifier(exp.to_identifier(name, quoted=True)).name
            if (other := seen.setdefault(folded, name)) != name:
                raise ValueError(f"The columns {other!r} and {name!r} have one name in this dialect. Rename one.")

    def column(self, name: str) -> Node:
        if self.is_sqlite:  # which would take a misspelt name in double quotes for a string, and score that
            return exp.Var(this=f"`{name.replace('`', '``')}`")
        return exp.Column(this=exp.to_identifier(name, quoted=True))

    def level(self, level: Level, column: str) -> Node:
        if isinstance(level, bool):
            return exp.Boolean(this=level)
        if not isinstance(level, str):
            return exp.Literal(this=str(level), is_string=False) if isinstance(level, int) else self.exact(float(level))
        if _UNWRITABLE.search(level):
            raise ValueError(f"Column {column!r} has the level {level!r:.80}, which SQL text cannot hold.")
        if self.expands_variables and "${" in level:
            return exp.Concat(expressions=list(map(exp.Literal.string, re.split(r"(?<=\$)(?=\{)", level))))
        return exp.Literal.string(level)

    # These go by name, as sqlglot 26 would drop the bound from its own LEAST for SQLite.
    def at_least(self, node: Node, bound: float) -> Node:
        return exp.Anonymous(this="MAX" if self.is_sqlite else "GREATEST", expressions=[node, number(bound)])

    def at_most(self, node: Node, bound: float) -> Node:
        return exp.Anonymous(this="MIN" if self.is_sqlite else "LEAST", expressions=[node, number(bound)])

    def exact(self, value: float) -> Node:
        """A number to compare with. SQLite can misread a decimal by a bit, so it gets arithmetic that is exact."""
        if not self.is_sqlite or (abs(value) < 1e9 and (value * 256).is_integer()):
            return number(value)
        decimal = Decimal(repr(value))
        power = int(decimal.as_tuple().exponent)
        digits = int("".join(map(str, decimal.as_tuple().digits))) * (-1 if value < 0 else 1)
        factors = [f"1e{abs(power)}"]
        if abs(digits) > _EXACT_DIGITS or abs(power) > _EXACT_POWER:
            fraction, power = math.frexp(value)
            digits, power = int(fraction * _EXACT_DIGITS), power - 53
            factors = ["1e0", *(str(1 << min(left, _MOST_SHIFT)) for left in range(abs(power), 0, -_MOST_SHIFT))]
        return exp.Paren(this=exp.Var(this=(" / " if power < 0 else " * ").join([str(digits), *factors])))


def number(value: SupportsFloat) -> Node:
    """With an exponent, as many databases would take it for a fixed-point decimal without one."""
    text = repr(float(value))
    return exp.Literal(this=text if "e" in text else f"{text.removesuffix('.0')}e0", is_string=False)


def cast(node: Node, to: str) -> Node:
    return exp.Cast(this=node, to=exp.DataType(this=exp.DataType.Type[to]))


def case(branches: Sequence[tuple[Node, Node]], otherwise: Node | None = None, subject: Node | None = None) -> Node:
    return exp.Case(this=subject, ifs=[exp.If(this=when, true=then) for when, then in branches], default=otherwise)


def chain(operator: Callable[..., Node], operands: Sequence[Node]) -> Node:
    """a + b + c, in brackets."""
    if len(operands) > _RUN:
        return chain(operator, [chain(operator, operands[at : at + _RUN]) for at in range(0, len(operands), _RUN)])
    joined = functools.reduce(lambda left, right: operator(this=left, expression=right), operands)
    return exp.Paren(this=joined) if len(operands) > 1 else joined
