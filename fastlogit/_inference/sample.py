"""The rows of a fit, which a result keeps for the methods that need them, and a pickle leaves behind."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlogit._cached import cached_property
from fastlogit._designs.design import Design
from fastlogit._designs.local import LocalDesign
from fastlogit._frames.detect import is_pandas
from fastlogit._inference.families import Family, Problem
from fastlogit._inference.formula import FormulaRows
from fastlogit._inference.limits import MOST_COPIED
from fastlogit._inference.sandwich import Covariance
from fastlogit._inference.terms import Terms
from fastlogit._inference.variables import FormulaVariables, Variables
from fastlogit._inputs.pairing import check_row_order
from fastlogit._types import Floats, Indices, Mask


def is_copied(design: Design, request: Request) -> bool:
    """A formula's matrix is private anyway, and a fit with groups copies X."""
    is_free = request.formula_rows is not None or bool(request.family.groupings)
    return isinstance(design, LocalDesign) and (design.n_entries <= MOST_COPIED or is_free)


def private(design: Design, request: Request) -> Design:
    if not is_copied(design, request):
        return design
    assert isinstance(design, LocalDesign)
    return copy.deepcopy(design, {id(design.storage): design.storage} if request.formula_rows else {})


@dataclass(frozen=True)
class Request:
    """infer's arguments beside the observations, once they are checked."""

    terms: Terms
    family: Family
    covariance: Covariance
    is_penalised: bool
    complete: Mask | None  # of the rows as given, if any were dropped
    formula_rows: FormulaRows | None
    index: Any  # pandas', of the rows as given, if they had one


@dataclass(frozen=True)
class Sample:
    design: Design  # with all the terms' columns, the aliased ones too
    request: Request
    coef: Floats  # the estimate, and the loss there
    loss: float

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def __deepcopy__(self, memo: Any) -> Sample:
        return self

    @cached_property
    def problem(self) -> Problem:
        with np.errstate(all="ignore"):
            return self.request.family.problem(self.design)

    @property
    def trials(self) -> Floats | None:
        return self.request.covariance.trials

    @property
    def positions(self) -> Indices:
        """Each row's place among those given."""
        return np.arange(self.design.n_rows) if self.request.complete is None else np.flatnonzero(self.request.complete)

    @property
    def n_given(self) -> int:
        return self.design.n_rows if self.request.complete is None else len(self.request.complete)

    def rows_among(self, name: str, given: Any, n_rows: int) -> Indices:
        """Where the fit's rows are in an argument, which may have those that were given or those that were left."""
        if n_rows not in (self.n_given, self.design.n_rows):
            raise ValueError(f"The fit was given {self.n_given:,} rows, but {name} has {n_rows:,}.")
        if (index := self.request.index) is not None and is_pandas(given):
            index = index if n_rows == self.n_given else index.take(self.positions)
            check_row_order({"X": type(given)(index=index), name: given})
        return self.positions if n_rows == self.n_given else np.arange(n_rows)

    def in_memory(self, method: str) -> LocalDesign:
        if not isinstance(self.design, LocalDesign):
            raise ValueError(f"{method} needs a fit of data in memory, not of a Dask collection.")
        return self.design

    def variables(self, method: str) -> Variables:
        self.in_memory(method)
        return self._variables

    @cached_property
    def _variables(self) -> Variables:
        assert isinstance(self.design, LocalDesign)
        terms, source = self.request.terms, self.request.formula_rows
        return Variables(terms, self.design) if source is None else FormulaVariables(terms, self.design, source)

    def check_unchanged(self, method: str) -> None:
        """A large X is the caller's own. Any change that matters shows in the loss."""
        if is_copied(self.design, self.request):
            return
        with np.errstate(all="ignore"):
            design = self.request.family.problem(self.design).design
            is_same = design.n_columns + 1 == len(self.coef)
            if not (is_same and math.isclose(design.evaluate(self.coef).loss, self.loss, rel_tol=1e-11, abs_tol=1e-9)):
                raise ValueError(f"{method} needs the rows of the fit, but they have changed since. Call infer again.")
