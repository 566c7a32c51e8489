"""The variables behind a fit's columns, and its rows with some of them set to other values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastlogit._cached import cached_property
from fastlogit._designs.local import LocalDesign
from fastlogit._frames.frame import Kind
from fastlogit._inference import rows
from fastlogit._inference.differences import derivative
from fastlogit._inference.factors import Factor, Product
from fastlogit._inference.formula.columns import FormulaRows, unstable_error
from fastlogit._inference.rows import dense
from fastlogit._inference.terms import Terms
from fastlogit._types import Floats, Indices, Mask

FEW_ROWS = 64
Setting = Mapping[str, Any]  # values for variables, or for factors by name


class Altered(NamedTuple):
    """[X, 1] under each of some settings, without a copy for each.

    Column j is `scales[setting, j]` times column `sources[j]` of [1, *parts].
    """

    parts: list[Any]
    sources: Indices
    scales: Floats


class Variables:
    """Of a matrix or a table, where each variable is a term of one factor."""

    def __init__(self, terms: Terms, design: LocalDesign) -> None:
        self.design, self.products = design, terms.products()
        self.starts = np.cumsum([0, *(product.width for product in self.products)]).tolist()
        self.factors = {factor.name: factor for product in self.products for factor in product.factors}
        self.uses: dict[str, list[int]] = {}  # the products that read each variable
        for at, product in enumerate(self.products):
            for name in dict.fromkeys(name for factor in product.factors for name in factor.variables):
                self.uses.setdefault(name, []).append(at)
        self._coded: dict[str, tuple[Any, Indices]] = {}

    @cached_property
    def array(self) -> Any:
        return self.design.storage.to_array()

    @cached_property
    def weighs(self) -> Mask:
        return rows.weights_of(self.design) > 0

    def factors_of(self, name: str) -> list[Factor]:
        own = {each.name: each for at in self.uses.get(name, ()) for each in self.products[at].factors}
        return [factor for factor in own.values() if name in factor.variables]

    def coded(self, name: str) -> tuple[Any, Indices]:
        """A variable's distinct values in their order, and each row's place among them."""
        if name not in self._coded:
            self._coded[name] = self._factorised(name)
        return self._coded[name]

    def _factorised(self, name: str) -> tuple[Any, Indices]:
        factor, start = self.factors[name], self.starts[self.uses[name][0]]
        if factor.levels is None:
            return np.unique(dense(self.array[:, [start]]).ravel(), return_inverse=True)
        numbers = np.zeros(self.design.n_columns)
        numbers[start : start + factor.width] = (
            np.arange(len(factor.levels)) - (factor.reference or 0)
        ) @ factor.coding
        return np.array(factor.levels, object), (self.array @ numbers).astype(np.intp) + (factor.reference or 0)

    def present(self, name: str) -> Any:
        """The values that rows with weight have."""
        values, codes = self.coded(name)
        return (
            values if self.design.weights is None else values[np.bincount(codes, self.design.weights, len(values)) > 0]
        )

    def levels(self, name: str) -> list[Any] | None:
        """Those that occur, the reference first, if the variable is categorical."""
        for factor in self.factors_of(name):
            if factor.levels is not None and factor.column == name:
                present = set(self.present(name).tolist())
                return [level for level in factor.reference_first() if level in present]
        return None

    def is_number(self, name: str) -> bool:
        return self.levels(name) is None

    def is_indicator(self, name: str) -> bool:
        if not self.is_number(name) or not np.isin(self._some_values(name), [0, 1]).all():
            return False
        return len(present := self.present(name)) == 2 and present.tolist() == [0, 1]

    def choices(self, name: str) -> list[Any] | None:
        """Its `levels`, or an indicator's two values."""
        return self.levels(name) or (self.present(name).tolist() if self.is_indicator(name) else None)

    def _some_values(self, name: str) -> Any:
        """A few rows show most numbers to be no indicators, which spares sorting them."""
        return self._first_rows[:, self.starts[self.uses[name][0]]]

    @cached_property
    def _first_rows(self) -> Floats:
        return dense(self.array[np.flatnonzero(self.weighs)[:FEW_ROWS]])

    def indicators(self, factor: Factor) -> Any:
        """Rows x a factor's levels, the reference first, or x 1 if it is 0 or 1 itself. None for any other number."""
        if factor.levels is not None:
            order = np.argsort(np.arange(len(factor.levels)) != (factor.reference or 0), kind="stable")
            return self._in_rows(replace(factor, coding=sp.eye_array(len(order), format="csr")[:, order]), {})
        is_indicator = factor.is_indicator or (factor.column is not None and self.is_indicator(factor.column))
        return self._in_rows(factor, {}) if is_indicator else None

    def _cells(self, factor: Factor, values: Mapping[str, Any], with_rows: bool) -> np.ndarray:
        """A factor before its encoding, from the `values` of its variables and any others of the fit's rows."""
        return np.array(values[factor.name], float if factor.levels is None else object)[:, None]

    def _encoded(self, factor: Factor, cells: np.ndarray) -> Any:
        if factor.levels is not None:
            code_of = {level: code for code, level in enumerate(factor.levels)}
            if unseen := [cell for cell in dict.fromkeys(cells[:, 0].tolist()) if cell not in code_of]:
                raise ValueError(
                    f"`{factor.name}` has no level {unseen[0]!r:.80}; it has {list(factor.levels)!r:.200}."
                )
            return factor.coding[np.array([code_of[cell] for cell in cells[:, 0].tolist()])]
        if not np.isfinite(cells := cells.astype(float)).all():
            raise ValueError(f"`{factor.name}` is not finite at the values that were asked for.")
        return cells if factor.coding is None else cells @ factor.coding

    def _in_rows(self, factor: Factor, setting: Setting) -> Any:
        """Rows x the factor's columns, worked out once for each distinct value of its one variable."""
        values, codes = self.coded(name := factor.variables[0])
        return self._encoded(factor, self._cells(factor, {name: values}, False))[codes]

    def altered(self, settings: Sequence[Setting], most: int) -> Iterator[Altered]:
        """For settings of the same names, at most so many at once."""
        names = settings[0].keys()
        is_mixed = any(not set(each.variables) <= names for name in names for each in self.factors_of(name))
        step = 1 if is_mixed else most  # a factor that mixes set variables with others has new rows each time
        for start in range(0, len(settings), step):
            yield self._altered(settings[start : start + step])

    def _altered(self, settings: Sequence[Setting]) -> Altered:
        values, width = {name: [each[name] for each in settings] for name in settings[0]}, self.design.n_columns
        found = Altered([self.array], np.append(1 + np.arange(width), 0), np.ones((len(settings), width + 1)))
        for product, start in zip(self.products, self.starts, strict=False):
            if not any(each.name in values or values.keys() & each.variables for each in product.factors):
                continue
            free, own = {}, slice(start, start + product.width)
            found.scales[:, own] = product.scale
            for at, (factor, indices) in enumerate(zip(product.factors, product.indices(), strict=True)):
                if factor.name in values:
                    constant = self._encoded(factor, np.array(values[factor.name], object)[:, None])
                elif factor.variables and set(factor.variables) <= values.keys():
                    constant = self._encoded(factor, self._cells(factor, values, False))
                else:
                    free[at] = self._in_rows(
                        factor, {name: settings[0][name] for name in factor.variables & values.keys()}
                    )
                    continue
                found.scales[:, own] *= dense(constant)[:, indices]
            found.sources[own] = _place(found, product, free)
        return found

    def tangent(self, name: str) -> tuple[Altered | None, list[Factor]]:
        """The derivative of [X, 1] by a number or a factor, if it has one, and the factors that only step with it."""
        factors = self.factors_of(name) or [self.factors[name]]
        slopes: dict[str, Any] = {each.name: self.slopes(each, name) for each in factors}
        steps = [each for each in factors if slopes[each.name] is None]
        found = Altered([], np.zeros(self.design.n_columns + 1, np.intp), np.zeros((1, self.design.n_columns + 1)))
        for product, start in zip(self.products, self.starts, strict=False):
            moving = [each for each in product.factors if slopes.get(each.name) is not None]
            if not moving:
                continue
            summands = [
                reduce(
                    _by_row,
                    (slopes[each.name] if each is moved else self._in_rows(each, {}) for each in product.factors),
                )
                for moved in moving
            ]
            found.sources[start : start + product.width] = _appended(found, sum(summands[1:], summands[0])) + np.arange(
                product.width
            )
            found.scales[:, start : start + product.width] = product.scale
        return found if found.parts else None, steps

    def slopes(self, factor: Factor, name: str) -> Floats | None:
        return np.ones((self.design.n_rows, 1))


class FormulaVariables(Variables):
    def __init__(self, terms: Terms, design: LocalDesign, source: FormulaRows) -> None:
        super().__init__(terms, design)
        self.source, self.table = source, source.table

    def _factorised(self, name: str) -> tuple[Any, Indices]:
        codes, values = self.table[name].factorize(sort=True)
        return np.asarray(values), codes

    def levels(self, name: str) -> list[Any] | None:
        is_category = self.source.columns.kinds[name] is Kind.CATEGORY
        return super().levels(name) or (self.present(name).tolist() if is_category else None)

    def _some_values(self, name: str) -> Any:
        return self.table[name].array[np.flatnonzero(self.weighs)[:FEW_ROWS]]

    def is_number(self, name: str) -> bool:
        return self.table[name].dtype.kind in "biuf" and super().is_number(name)

    def _cells(self, factor: Factor, values: Mapping[str, Any], with_rows: bool) -> np.ndarray:
        import pandas as pd

        if values and factor.name in self.source.columns.unstable:
            raise unstable_error(factor.name, "when a variable is set")
        table = self.table[list(factor.variables)].copy(deep=False) if with_rows else pd.DataFrame()
        for name in factor.variables & values.keys():
            given = values[name] if isinstance(values[name], list | np.ndarray) else [values[name]] * len(table)
            column, dtype = pd.Series(given), self.table[name].dtype
            table[name] = (column if dtype.kind in "iu" and (column % 1).any() else column.astype(dtype)).array
        return self.source.columns.materializer(table, self.source.outside).cells(factor.name)

    def _is_by_value(self, factor: Factor) -> bool:
        """Whether it can be worked out once for each distinct value of one variable."""
        return len(factor.variables) == 1 and factor.name not in self.source.columns.unstable

    def _in_rows(self, factor: Factor, setting: Setting) -> Any:
        if not self._is_by_value(factor) or (factor.levels is None and factor.name == factor.column):
            return self._encoded(factor, self._cells(factor, setting, True))
        return super()._in_rows(factor, setting)

    def slopes(self, factor: Factor, name: str) -> Floats | None:
        if factor.name == name:
            return super().slopes(factor, name)
        if factor.name in self.source.columns.unstable:
            raise unstable_error(factor.name, "when a variable is set")
        if factor.levels is not None or factor.is_indicator:
            return None
        values, codes = self.coded(name)
        by_value = self._is_by_value(factor)

        def function(points: Floats, rows: Indices) -> Floats:
            others = {} if by_value else {each: np.asarray(self.table[each])[rows] for each in factor.variables}
            cells = self._cells(factor, others | {name: points}, False).astype(float)
            return cells if factor.coding is None else cells @ factor.coding

        slopes = derivative(function, (values if by_value else values[codes]).astype(float))
        if not (slopes := slopes[codes] if by_value else slopes).any():
            return None
        return np.where(self.weighs[:, None], slopes, 0)


def _by_row(first: Any, second: Any) -> Any:
    """Each column of the first times each of the second. The first's change fastest."""
    down, across = np.indices((second.shape[1], first.shape[1])).reshape(2, -1)
    if not (sp.issparse(first) or sp.issparse(second)):
        return first[:, across] * second[:, down]
    first, second = sp.csr_array(first), sp.csr_array(second)
    lengths = np.diff(first.indptr)
    second = second.tocoo()
    products = first[second.row]
    repeats = lengths[second.row]
    places = np.repeat(second.row, repeats), products.indices + first.shape[1] * np.repeat(second.col, repeats)
    return sp.csr_array((products.data * np.repeat(second.data, repeats), places), (first.shape[0], len(down)))


def _appended(found: Altered, part: Any) -> int:
    """Add a part, and give the source of its first column."""
    found.parts.append(part)
    return 1 + sum(each.shape[1] for each in found.parts[:-1])


def _place(found: Altered, product: Product, free: dict[int, Any]) -> Any:
    """The sources of a product's columns, given the rows of the factors that are not constant."""
    if not free or not product.width:
        return 0
    widths = [product.factors[at].width for at in free]
    within = np.ravel_multi_index(tuple(product.indices()[list(free)]), widths, order="F")
    return _appended(found, reduce(_by_row, free.values())) + within
