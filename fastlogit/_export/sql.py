"""A formula as SQL expressions over the input columns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from sqlglot import exp

from fastlogit._export.formula import Factor, Formula, Intervals, Levels
from fastlogit._export.sql_syntax import Node, Syntax, case, cast, chain, number
from fastlogit._types import Floats

MOST_CONSTANTS = 200_000
_LARGEST_EXPONENT = 690.0  # PostgreSQL raises an error if EXP overflows, and also if it underflows
_LARGEST_NUMBER = 1e308


def write_sql(formula: Formula, dialect: str) -> str | dict[Any, str]:
    n_margins = len(formula.intercept)
    n_copies = 1 if n_margins == 1 else n_margins * (n_margins - 1) * (4 if formula.one_versus_rest else 1)
    if (n_constants := (n_margins if formula.is_multilabel else n_copies) * _count_constants(formula)) > MOST_CONSTANTS:
        raise ValueError(
            f"This model's SQL would hold {n_constants:,} coefficients, cuts and levels, and the limit is "
            f"{MOST_CONSTANTS:,}. Use to_onnx, or fewer levels or classes."
        )
    writer = _Writer(formula, Syntax(dialect))
    if formula.scale is not None:
        return writer.finish(writer.points(*formula.scale))
    if formula.is_multilabel:
        return {k: writer.finish(writer.share([writer.margin(-unit)])) for k, unit in enumerate(np.eye(n_margins))}
    if n_margins == 1:
        return writer.finish(writer.share([writer.margin(np.array([-1.0]))]))
    return {label: writer.finish(writer.probability(k)) for k, label in enumerate(formula.classes)}


def _count_constants(formula: Formula) -> int:
    count = 1 + int(formula.slopes.values.any(axis=1).sum()) + len(_indicated(formula))
    for lookup in formula.lookups:
        for depth, factor in enumerate(lookup.factors):
            members = factor.members if isinstance(factor, Levels) else {}
            branches = {cell[: depth + 1] for cell in lookup.cells}
            count += sum(len(members[branch[-1]]) if branch[-1] in members else 1 for branch in branches)
    return count


def _indicated(formula: Formula) -> list[int]:
    """The columns in which a missing number adds something."""
    return [at for at, values in formula.slopes.if_missing.items() if values.any()]


class _Writer:
    """Each call makes new nodes, as a node can have only one parent."""

    def __init__(self, formula: Formula, syntax: Syntax) -> None:
        self.formula, self.syntax = formula, syntax
        slopes = formula.slopes
        self.sloped = [slopes.columns[at] for at in np.flatnonzero(slopes.values.any(axis=1)).tolist()]
        factors = [factor for lookup in formula.lookups for factor in lookup.factors]
        used = {*self.sloped, *_indicated(formula), *(factor.column for factor in factors)}
        syntax.check_names([formula.names[at] for at in sorted(used)])

    def finish(self, result: Node) -> str:
        """NULL for a row that the model would refuse. LEAST and GREATEST would pass over a NULL margin."""
        formula = self.formula
        checks: list[Node] = []
        for at in self.sloped:
            size: Node = exp.Abs(this=self.double(at))
            if at in formula.slopes.if_missing:
                size = case([(self.is_number(at), size)], number(0))
            checks.append(exp.LTE(this=size, expression=number(_LARGEST_NUMBER)))
        for lookup in formula.lookups if formula.refuses_unseen else ():
            is_known = self.look_up(lookup.factors, dict.fromkeys(lookup.cells, 1.0), 0.0)
            checks.append(exp.EQ(this=is_known, expression=number(1)))
        return self.syntax.write(
            case([(chain(exp.And, checks), result)]) if checks else exp.Paren(this=result.unnest())
        )

    def probability(self, k: int) -> Node:
        unit = np.eye(len(self.formula.intercept))
        rivals = np.delete(unit, k, axis=0)
        if not self.formula.one_versus_rest:
            return self.share([self.margin(rival - unit[k]) for rival in rivals])
        return self.share([exp.Sub(this=self.surprise(unit[k]), expression=self.surprise(rival)) for rival in rivals])

    def share(self, exponents: Sequence[Node]) -> Node:
        """1 / (1 + the sum of their exponentials)."""
        at_least, at_most = self.syntax.at_least, self.syntax.at_most
        powers = [exp.Exp(this=at_most(at_least(each, -_LARGEST_EXPONENT), _LARGEST_EXPONENT)) for each in exponents]
        return exp.Div(this=number(1), expression=chain(exp.Add, [number(1), *powers]), typed=True, safe=False)

    def surprise(self, weights: Floats) -> Node:
        """-log(sigmoid(margin)), which keeps the classes apart even where all their sigmoids underflow."""
        size = self.syntax.at_most(exp.Abs(this=self.margin(weights)), _LARGEST_EXPONENT)
        rest = exp.Ln(this=exp.Add(this=number(1), expression=exp.Exp(this=exp.Neg(this=size))))
        return chain(exp.Add, [self.syntax.at_least(self.margin(-weights), 0), rest])

    def margin(self, weights: Floats) -> Node:
        """The sum of the margins, each times its weight."""
        formula, slopes = self.formula, self.formula.slopes
        terms = [number(formula.intercept @ weights)]
        for at, slope in zip(slopes.columns, (slopes.values @ weights).tolist(), strict=True):
            if_missing = slopes.if_missing[at] @ weights if at in slopes.if_missing else None
            if slope or if_missing:
                product = exp.Mul(this=number(slope), expression=self.double(at))
                terms.append(
                    product if if_missing is None else case([(self.is_number(at), product)], number(if_missing))
                )
        for lookup in formula.lookups:
            values = dict(zip(lookup.cells, (lookup.values @ weights).tolist(), strict=True))
            terms.append(self.look_up(lookup.factors, values, 0.0))
        return chain(exp.Add, terms)

    def points(self, neutral: float, factor: float) -> Node:
        """A card's sum, in which each bin shows the points that its table does."""
        terms = []
        for lookup in self.formula.lookups:
            values = dict(zip(lookup.cells, (neutral - factor * lookup.values[:, 0]).tolist(), strict=True))
            terms.append(self.look_up(lookup.factors, values, neutral))
        return chain(exp.Add, terms)

    def look_up(self, factors: Sequence[Factor], values: Mapping[tuple[int, ...], float], default: float) -> Node:
        if not factors:
            return number(values.get((), default))
        parts: dict[int, dict[tuple[int, ...], float]] = defaultdict(dict)
        for cell, value in values.items():
            if value != default:
                parts[cell[0]][cell[1:]] = value

        def result(code: int) -> Node:
            return self.look_up(factors[1:], parts[code], default) if code in parts else number(default)

        if not parts:
            return number(default)
        if isinstance(factor := factors[0], Intervals):
            return self.by_interval(factor, sorted(parts), result)
        return self.by_level(factor, sorted(parts), result)

    def by_interval(self, factor: Intervals, codes: list[int], result: Callable[[int], Node]) -> Node:
        """`codes` are those whose result is not the default, so a run of other intervals needs one branch."""
        at, edges, exact = factor.column, factor.bins.edges, self.syntax.exact
        branches: list[tuple[Node, Node]] = [
            (exp.EQ(this=self.double(at), expression=exact(value)), result(code))
            for code, value in enumerate(factor.bins.special, len(edges) + 1)
        ]
        for code in sorted({end for own in codes for end in (own - 1, own) if 0 <= end < len(edges)}):
            branches.append((exp.LT(this=self.double(at), expression=exact(float(edges[code]))), result(code)))
        return case([*branches, (self.is_number(at), result(len(edges)))], result(factor.n_codes - 1))

    def by_level(self, factor: Levels, codes: list[int], result: Callable[[int], Node]) -> Node:
        at, name, members = factor.column, self.formula.names[factor.column], factor.members
        sample = next(iter(factor.code_of), "")

        def subject() -> Node:
            if isinstance(sample, str):
                return cast(self.syntax.column(name), "TEXT")
            return self.syntax.column(name) if isinstance(sample, int) else self.double(at)

        if isinstance(sample, str | bool):
            is_present: Node = exp.Not(this=exp.Is(this=self.syntax.column(name), expression=exp.Null()))
        else:
            is_present = self.is_number(at)
        unseen, missing = (is_present, result(factor.unseen)), result(factor.missing)
        listed = members if factor.unseen in codes else [code for code in codes if code in members]
        groups = [([self.syntax.level(each, name) for each in members[code]], result(code)) for code in listed]
        if groups and all(len(levels) == 1 for levels, _ in groups):  # the column need be named only once
            return case([(level, then) for [level], then in groups], case([unseen], missing), subject())
        return case([*((exp.In(this=subject(), expressions=levels), then) for levels, then in groups), unseen], missing)

    def double(self, column: int) -> Node:
        return cast(self.syntax.column(self.formula.names[column]), "DOUBLE")

    def is_number(self, column: int) -> Node:
        """Not true of NULL or of NaN, whether the database orders NaN last or not at all."""
        return exp.LTE(this=exp.Neg(this=exp.Abs(this=self.double(column))), expression=number(0))
