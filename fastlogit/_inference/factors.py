"""What a model's columns are made of: each is a product of one column from each of some factors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlogit._types import Indices


@dataclass(frozen=True)
class Factor:
    name: str  # a column's, or an expression
    variables: tuple[str, ...]  # the columns of the data that it reads
    column: str | None  # the one that it is, bare or in C()
    width: int = 1
    levels: tuple[Any, ...] | None = None
    coding: Any = None  # sparse, and times its values or its levels' indicators it gives its columns
    reference: int | None = None  # the level that the others are measured from, unless all have a column
    is_indicator: bool = False  # whether it is known to be 0 or 1

    @classmethod
    def of_number(cls, name: str) -> Factor:
        return cls(name, (name,), name)

    def reference_first(self) -> list[Any]:
        levels = list(self.levels or ())
        return [levels.pop(self.reference or 0), *levels]


@dataclass(frozen=True)
class Product:
    term: str
    factors: tuple[Factor, ...]
    scale: float = 1.0

    @property
    def width(self) -> int:
        return math.prod(factor.width for factor in self.factors)

    @property
    def is_bare(self) -> bool:
        """Whether it is one variable as it stands."""
        return len(self.factors) == 1 and self.factors[0].name == self.factors[0].column and self.scale == 1

    def indices(self) -> Indices:
        """Factors x columns: which of each factor's columns goes in. The first factor's change fastest."""
        return np.indices([factor.width for factor in self.factors[::-1]]).reshape(len(self.factors), -1)[::-1]
