"""A formula's right side once it is fitted: a function of one row, which reads nothing else."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from traceback import walk_stack
from typing import Any

from fastlogit._errors import warn
from fastlogit._frames import is_frame
from fastlogit._frames.detect import open_frame
from fastlogit._frames.frame import Kind
from fastlogit._inference.factors import Product
from fastlogit._inference.formula.table import plain_table


class Borrowed(dict[str, Any]):
    """The caller's functions, modules and other objects. A pickle leaves them behind, to be looked up again."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def __deepcopy__(self, memo: Any) -> Borrowed:
        return self


@dataclass(frozen=True)
class Frozen:
    """The factors' code, with a constant for whatever it worked out from all rows or took from the caller."""

    code: dict[str, str] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class FormulaColumns:
    """The fields that default to None are so in a pickle from 973dece or before."""

    spec: Any  # with the levels and the states of transforms
    kinds: dict[str, Kind]  # of the table's columns that it mentions
    no_rows: Any  # of those columns, which keep the order of their levels
    unstable: tuple[str, ...] = ()  # the factors whose value in a row depends on the other rows
    frozen: Frozen | None = None
    borrowed: Borrowed | None = None
    witness: tuple[Any, dict[str, Any]] | None = None  # made-up rows, and the values there of factors that borrow
    products: tuple[Product, ...] | None = None
    types: dict[str, set[str]] | None = None  # of each categorical column's levels
    outcome: str | None = None  # the left side, if it is a column

    @property
    def names(self) -> list[str]:
        return list(self.spec.column_names)

    def given_names(self) -> list[str]:
        return self.names

    @property
    def owners(self) -> list[str]:
        return [str(term) for term, columns in self.spec.term_indices.items() for _ in columns]

    @property
    def ones(self) -> list[int]:
        return [at for term, columns in self.spec.term_indices.items() if term.degree == 0 for at in columns]

    def marginal_terms(self) -> list[str]:
        factors = {str(term): set(term.factors) for term in self.spec.terms if term.degree}
        return [term for term, own in factors.items() if any(own < others for others in factors.values())]

    def materializer(self, table: Any, outside: Mapping[str, Any] | None = None) -> Any:
        from fastlogit._inference.formula.materializer import Materializer

        context = {**(callers_variables() if self.borrowed is None else self.borrowed), **(outside or {})}
        if self.witness is not None:
            Materializer(self.witness[0], context, self).check_unchanged(self.witness[1])
        return Materializer(table, context, self)

    def matrix(self, data: Any) -> Any:
        if not is_frame(data):
            raise TypeError(f"The model has a formula, so X must be a table; got {type(data).__name__}.")
        for factor in self.unstable:
            if self.frozen is not None:
                raise unstable_error(factor, "for new rows")
            warn(f"The value of `{factor}` in a row depends on the other rows that predict is given. Fit it again.")
        table = plain_table(open_frame(data), self.kinds, self.no_rows, self.types)
        # Or a variable of the caller's with the same name would stand in.
        if absent := (self.kinds.keys() & self.spec.variables_by_source.get("data", ())) - set(table.columns):
            raise ValueError(f"X lacks the formula's columns {sorted(map(str, absent))!r:.200}.")
        return self.materializer(table).get_model_matrix(self.spec).__wrapped__


@dataclass(frozen=True)
class FormulaRows:
    """What a formula's right side read."""

    columns: FormulaColumns
    table: Any
    outside: dict[str, Any]  # the caller's matrices and tables that have a row for each of these
    data: Any  # as it was given, with the columns that the formula does not read


def unstable_error(factor: str, where: str) -> ValueError:
    return ValueError(
        f"The value of `{factor}` in a row depends on the other rows, or on rows outside the table, so it has none "
        f"{where}. Make it a column of the table."
    )


def callers_variables() -> dict[str, Any]:
    """The names that a formula may use beside its table's: those where fastlogit was called."""
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    frame = next(frame for frame in frames if not frame.f_globals.get("__name__", "").startswith("fastlogit."))
    return {**frame.f_globals, **frame.f_locals}
