"""Names, text and numbers, such that each database reads exactly what is meant. sqlglot knows their quoting."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import SupportsFloat

from sqlglot import Dialect, dialects, exp, parse_one

from fastlogit._frames.levels import Level

_UNWRITABLE = re.compile("[\0\ud800-\udfff]")
_EXACT_DIGITS, _EXACT_POWER = 2**53, 22  # float64 holds every integer and every power of ten up to these
_MOST_SHIFT = 62

_STANDARD = {
    "double": "CAST(x_ AS DOUBLE)",
    "number": "CAST(x_ AS DOUBLE)",  # a column to compare with
    "quantity": "CAST(x_ AS DOUBLE)",  # a column to multiply, which may be boolean
    "text": "CAST(x_ AS TEXT)",  # compared exactly, whatever its collation
    "log": "LN(x_)",
}
# A float of four bytes goes through text, as it did to the client that fitted on it: 0.7 is else 0.699999988.
_POSTGRES_NUMBER = "CAST(CAST({0} AS TEXT) AS DOUBLE PRECISION)"
_OWN = {
    "sqlite": {
        "text": "CAST({0} AS TEXT) COLLATE BINARY",
        "is_numeric": "COALESCE(CAST({0} AS NUMERIC) = {0}, 1)",  # as any other text is cast to 0
        "least": "MIN",
        "greatest": "MAX",
    },
    "duckdb": {"text": 'CAST({0} AS TEXT) COLLATE "C"'},
    "postgres": {
        "number": _POSTGRES_NUMBER,
        "quantity": f"CASE CAST({{0}} AS TEXT) WHEN 'true' THEN 1 WHEN 'false' THEN 0 ELSE {_POSTGRES_NUMBER} END",
        "text": 'CAST({0} AS TEXT) COLLATE "C"',
        "padded_text": 'CONCAT({0}) COLLATE "C"',  # a cast strips a char(n)
    },
    "mysql": dict.fromkeys(["number", "quantity"], "CAST(CONCAT({0}) AS DOUBLE)")
    | {
        "text": "CAST(CONVERT({0} USING utf8mb4) AS BINARY)",
        "is_numeric": "COALESCE({0} REGEXP '^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$', 1)",
    },
    "tsql": {
        "text": "CAST({0} AS NVARCHAR(MAX)) COLLATE Latin1_General_100_BIN2",
        "padded_text": "(CAST({0} AS NVARCHAR(MAX)) + N'.') COLLATE Latin1_General_100_BIN2",  # = ignores last spaces
        "is_numeric": "({0} IS NULL OR CAST({0} AS NVARCHAR(MAX)) <> '')",
    },
}


class Syntax:
    """`forms` has patterns for `str.format`."""

    def __init__(self, dialect: str) -> None:
        if not (isinstance(dialect, str) and dialect):
            raise ValueError(f"dialect must be a name such as 'sqlite', 'duckdb' or 'postgres', got {dialect!r:.80}.")
        self.name = {"postgresql": "postgres", "mariadb": "mysql"}.get(dialect.lower(), dialect.lower())
        self.dialect = Dialect.get_or_raise(self.name)
        self.expands_variables = isinstance(self.dialect, dialects.Hive)  # Spark too replaces ${name}, even in quotes
        forms = {use: parse_one(sql).sql(self.dialect).replace("x_", "{0}") for use, sql in _STANDARD.items()}
        self.forms = forms | {"least": "LEAST", "greatest": "GREATEST"} | _OWN.get(self.name, {})

    def columns(self, names: Sequence[str]) -> list[str]:
        seen: dict[str, str] = {}
        for name in names:
            if not name or _UNWRITABLE.search(name) or (self.expands_variables and "${" in name):
                raise ValueError(f"The name of column {name!r} cannot be written in this dialect of SQL. Rename it.")
            folded = self.dialect.normalize_identifier(exp.to_identifier(name, quoted=True)).name
            if (other := seen.setdefault(name.lower() if self.name == "mysql" else folded, name)) != name:
                raise ValueError(f"The columns {other!r} and {name!r} have one name in this dialect. Rename one.")
        # SQLite would take a misspelt name in double quotes for a string, and score that.
        quoting = "mysql" if self.name == "sqlite" else self.dialect
        return [exp.to_identifier(name, quoted=True).sql(quoting) for name in names]

    def level(self, level: Level, column: str) -> str:
        if isinstance(level, bool) and self.name != "tsql":
            return str(level).upper()
        if not isinstance(level, str):
            return str(int(level)) if isinstance(level, int) else self.exact(float(level))
        if _UNWRITABLE.search(level):
            raise ValueError(f"Column {column!r} has the level {level!r:.80}, which SQL text cannot hold.")
        if self.name == "mysql" and not (level.isascii() and level.isprintable() and "\\" not in level):
            return f"X'{level.encode().hex()}'"  # whatever the connection's character set and mode
        pieces = re.split(r"(?<=\$)(?=\{)", level) if self.expands_variables else [level]
        texts = [self.dialect.generate(exp.Literal.string(piece), copy=False) for piece in pieces]
        return f"CONCAT({', '.join(texts)})" if len(texts) > 1 else "N" * (self.name == "tsql") + texts[0]

    def exact(self, value: float) -> str:
        """A number to compare with. SQLite can misread a decimal by a bit, so it gets arithmetic that is exact."""
        if self.name != "sqlite" or (abs(value) < 1e9 and (value * 256).is_integer()):
            return number(value)
        decimal = Decimal(repr(value))
        power = int(decimal.as_tuple().exponent)
        digits = int("".join(map(str, decimal.as_tuple().digits))) * (-1 if value < 0 else 1)
        factors = [f"1e{abs(power)}"]
        if abs(digits) > _EXACT_DIGITS or abs(power) > _EXACT_POWER:
            fraction, power = math.frexp(value)
            digits, power = int(fraction * _EXACT_DIGITS), power - 53
            factors = ["1e0", *(str(1 << min(left, _MOST_SHIFT)) for left in range(abs(power), 0, -_MOST_SHIFT))]
        return f"({(' / ' if power < 0 else ' * ').join([str(digits), *factors])})"


def number(value: SupportsFloat) -> str:
    """With an exponent, as many databases would take it for a fixed-point decimal without one."""
    text = repr(float(value))
    return text if "e" in text else f"{text.removesuffix('.0')}e0"
