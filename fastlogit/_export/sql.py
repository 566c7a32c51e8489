"""A formula as SQL expressions over the input columns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastlogit._export.formula import Factor, Formula, Intervals, Levels
from fastlogit._export.sql_syntax import Syntax, number
from fastlogit._types import Floats

MOST_CONSTANTS = 200_000
_LARGEST_EXPONENT = "690e0"  # PostgreSQL raises an error if EXP overflows, and also if it underflows
_LARGEST_TERM, _SMALLEST_TERM = 1e300, 1e-280  # and so it does for a product
_FEW_BRANCHES = 200
_RUN = 32  # terms between brackets, as databases limit the depth of an expression


def write(formula: Formula, dialect: str) -> str | dict[Any, str]:
    writer, n_margins = _Writer(formula, Syntax(dialect)), len(formula.intercept)
    n_rivals = 1 if n_margins == 1 or formula.is_multilabel else (n_margins - 1) * (4 if formula.one_versus_rest else 1)
    if (n_constants := n_margins * n_rivals * writer.count_constants()) > MOST_CONSTANTS:
        raise ValueError(
            f"This model's SQL would hold {n_constants:,} coefficients, cuts and levels, and the limit is "
            f"{MOST_CONSTANTS:,}. Use to_onnx, or fewer levels or classes."
        )
    if formula.scale is not None:
        return writer.guarded(writer.points(*formula.scale))
    if n_margins > 1 and not formula.is_multilabel:
        return {label: writer.guarded(writer.probability(k)) for k, label in enumerate(formula.classes.tolist())}
    sigmoids = [writer.guarded(writer.share([writer.margin(-unit)])) for unit in np.eye(n_margins)]
    return dict(enumerate(sigmoids)) if formula.is_multilabel else sigmoids[0]


class _Writer:
    def __init__(self, formula: Formula, syntax: Syntax) -> None:
        self.formula, self.syntax, self.forms, slopes = formula, syntax, syntax.forms, formula.slopes
        rows = zip(slopes.columns, slopes.values, strict=True)
        self.slopes = {at: row for at, row in rows if row.any() or np.any(slopes.if_missing.get(at, 0))}
        used = sorted({*self.slopes, *(factor.column for factor in formula.factors)})
        self.columns = dict(zip(used, syntax.columns([formula.names[at] for at in used]), strict=True))

    def count_constants(self) -> int:
        count = 1 + len(self.slopes) + len(self.formula.slopes.indicators)
        for lookup in self.formula.lookups:
            for depth, factor in enumerate(lookup.factors):
                members = factor.members if isinstance(factor, Levels) else {}
                count += sum(len(members.get(key[-1], [0])) for key in {cell[: depth + 1] for cell in lookup.cells})
        return count

    def column(self, form: str, at: int) -> str:
        return self.forms[form].format(self.columns[at])

    def double(self, value: Any) -> str:
        """One such term makes a sum float64, where PostgreSQL would compute literals as NUMERIC."""
        return self.forms["double"].format(number(value))

    def guarded(self, result: str) -> str:
        """NULL for a row that the model would refuse. LEAST and GREATEST would pass over a NULL margin."""
        formula, checks = self.formula, []
        if "is_numeric" in self.forms:
            text = {factor.column for factor in formula.factors if isinstance(factor, Levels) and factor.is_text}
            checks += [self.column("is_numeric", at) for at in self.columns if at not in text]
        for at, slopes in self.slopes.items():
            size = f"ABS({(value := self.column('quantity', at))})"
            size = _case([(_is_number(value), size)], "0e0") if at in formula.slopes.fills else size
            checks.append(f"{size} <= {_LARGEST_TERM / max(1.0, np.abs(slopes).max()):.0e}")
        for lookup in formula.lookups if formula.refuses_unseen else ():
            checks.append(f"{self.look_up(lookup.factors, dict.fromkeys(lookup.cells, 1.0), 0.0)} = 1e0")
        return _case([(_chain(" AND ", checks), result)], "NULL") if checks else result

    def probability(self, k: int) -> str:
        unit = np.eye(len(self.formula.intercept))
        rivals = np.delete(unit, k, axis=0)
        if not self.formula.one_versus_rest:
            return self.share(self.margin(rival - unit[k]) for rival in rivals)
        return self.share(f"{self.surprise(unit[k])} - {self.surprise(rival)}" for rival in rivals)

    def share(self, exponents: Iterable[str]) -> str:
        """1 / (1 + the sum of their exponentials)."""
        least, greatest, most = self.forms["least"], self.forms["greatest"], _LARGEST_EXPONENT
        powers = [f"EXP({least}({greatest}({each}, -{most}), {most}))" for each in exponents]
        return f"(1e0 / {_chain(' + ', ['1e0', *powers])})"

    def surprise(self, weights: Floats) -> str:
        """-log(sigmoid(margin)), which keeps the classes apart even where all their sigmoids underflow."""
        rest = f"1e0 + EXP(-{self.forms['least']}(ABS({self.margin(weights)}), {_LARGEST_EXPONENT}))"
        return f"({self.forms['greatest']}({self.margin(-weights)}, 0e0) + {self.forms['log'].format(rest)})"

    def margin(self, weights: Floats) -> str:
        """The sum of the margins, each times its weight."""
        formula, terms = self.formula, [self.double(self.formula.intercept @ weights)]
        for at, slopes in self.slopes.items():
            slope, value = float(slopes @ weights), self.column("quantity", at)
            term = f"{number(slope)} * {value}"
            if slope and self.syntax.name == "postgres":  # this rounds to 0 what would underflow
                term = "{0} * ({1} + {2:.0e} - {2:.0e})".format(
                    number(slope), value, _SMALLEST_TERM / min(1, abs(slope))
                )
            if at in formula.slopes.fills:
                term = _case([(_is_number(value), term)], number(formula.slopes.if_missing[at] @ weights))
            terms.append(term)
        for lookup in formula.lookups:
            values = dict(zip(lookup.cells, (lookup.values @ weights).tolist(), strict=True))
            terms.append(self.look_up(lookup.factors, values, 0.0))
        return _chain(" + ", terms)

    def points(self, neutral: float, factor: float) -> str:
        """A card's sum, in which each bin shows the points that its table does."""
        terms = [self.double(0)]
        for lookup in self.formula.lookups:
            values = dict(zip(lookup.cells, (neutral - factor * lookup.values[:, 0]).tolist(), strict=True))
            terms.append(self.look_up(lookup.factors, values, neutral))
        return _chain(" + ", terms)

    def look_up(self, factors: Sequence[Factor], values: Mapping[tuple[int, ...], float], default: float) -> str:
        if not factors:
            return number(values[()])
        parts: dict[int, dict[tuple[int, ...], float]] = defaultdict(dict)
        for cell, value in values.items():
            if value != default:
                parts[cell[0]][cell[1:]] = value

        def result(code: int) -> str:
            return self.look_up(factors[1:], parts[code], default) if code in parts else number(default)

        if not parts:
            return number(default)
        if isinstance(factor := factors[0], Intervals):
            return self.by_interval(factor, sorted(parts), result)
        return self.by_level(factor, sorted(parts), result)

    def operand(self, literal: str, factor: Factor) -> str:
        """SQLite compares each constant with all before it, unless it seems to depend on the row or is in a list."""
        is_costly = self.syntax.name == "sqlite" and factor.n_codes > _FEW_BRANCHES
        return f"COALESCE({literal}, {self.columns[factor.column]})" if is_costly else literal

    def by_interval(self, factor: Intervals, codes: list[int], result: Callable[[int], str]) -> str:
        """`codes` are those whose result is not the default, so a run of other intervals needs one branch."""
        value, edges, exact = self.column("number", factor.column), factor.bins.edges.tolist(), self.syntax.exact
        special = enumerate(factor.bins.special, len(edges) + 1)
        branches = [(f"{value} = {exact(own)}", result(code)) for code, own in special]
        for code in sorted({end for own in codes for end in (own - 1, own) if 0 <= end < len(edges)}):
            branches.append((f"{value} < {self.operand(exact(edges[code]), factor)}", result(code)))
        return _case([*branches, (_is_number(value), result(len(edges)))], result(factor.n_codes - 1))

    def by_level(self, factor: Levels, codes: list[int], result: Callable[[int], str]) -> str:
        at, name, members = factor.column, self.formula.names[factor.column], factor.members
        subject, is_present = self.columns[at], f"{self.columns[at]} IS NOT NULL"
        end = ""
        if factor.is_text:
            is_padded = "padded_text" in self.forms and any(level.endswith(" ") for level in factor.code_of)
            subject = self.column("padded_text" if is_padded else "text", at)
            end = "." * (is_padded and self.syntax.name == "tsql")
        elif not isinstance(sample := next(iter(factor.code_of)), bool):
            is_present = _is_number(self.column("number", at))
            subject = subject if isinstance(sample, int) else self.column("number", at)
        listed = members if factor.unseen in codes else [code for code in codes if code in members]
        groups = [
            ([self.syntax.level(each + end if end else each, name) for each in members[code]], result(code))
            for code in listed
        ]
        groups = [([self.operand(each, factor) for each in own] if len(own) < 3 else own, then) for own, then in groups]
        if all(len(levels) == 1 for levels, _ in groups):  # the column need be named only once
            found = _case([(level, then) for [level], then in groups], result(factor.unseen), f" {subject}")
        else:
            found = _case([(f"{subject} IN ({', '.join(own)})", then) for own, then in groups], result(factor.unseen))
        return _case([(is_present, found)], result(factor.missing))


def _is_number(value: str) -> str:
    """Not true of NULL or of NaN, whether the database orders NaN last or not at all."""
    return f"-ABS({value}) <= 0e0"


def _case(branches: Sequence[tuple[str, str]], otherwise: str, subject: str = "") -> str:
    whens = "".join(f" WHEN {when} THEN {then}" for when, then in branches)
    return f"CASE{subject}{whens} ELSE {otherwise} END" if branches else otherwise


def _chain(operator: str, operands: Sequence[str]) -> str:
    if len(operands) > _RUN:
        operands = [_chain(operator, operands[at : at + _RUN]) for at in range(0, len(operands), _RUN)]
        return _chain(operator, operands)
    return f"({operator.join(operands)})"
