"""What a result knows of X's columns: their names and terms, and how to read more rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._designs.storage import Storage
from fastlogit._errors import NamingColumns
from fastlogit._frames.levels import label_levels, plain
from fastlogit._inference import groupings
from fastlogit._inference.factors import Factor, Product
from fastlogit._inference.formula import FormulaColumns
from fastlogit._inputs.matrix import as_storage
from fastlogit._inputs.schema import Schema
from fastlogit._types import Indices


@dataclass(frozen=True)
class Terms:
    """The matrix columns that get a coefficient: all but the reference levels and a formula's column of ones."""

    source: Schema | FormulaColumns
    columns: Indices
    names: list[str]
    owners: list[str]  # each column's term
    references: dict[str, str]  # for a table's categorical terms, the name of the level that is left out
    keys: tuple[str, ...] = ()  # the columns that X had beside, which named groups

    @classmethod
    def of_schema(cls, schema: Schema, fit_intercept: bool, reference: Mapping[Any, Any]) -> Terms:
        names, encoding = schema.coef_names(), schema.encoding
        levels_of = {} if encoding is None else dict(zip(encoding.column_names, encoding.levels, strict=True))
        for name in reference:
            if levels_of.get(name) is None:
                raise ValueError(f"reference names {name!r:.80}, which is not a categorical column of X.")
        if encoding is None:
            return cls(schema, np.arange(len(names)), names, names, {})
        owners: list[str] = []
        dropped, spans_intercept = [], fit_intercept
        for term, (name, levels) in zip(encoding.term_names, levels_of.items(), strict=True):
            if levels is not None:
                level = plain(reference[name]) if name in reference else levels[0]
                if level not in levels:
                    raise ValueError(f"The reference level {level!r:.80} does not occur in column {name!r}.")
                # Without an intercept, the first categorical column takes its place and keeps every level.
                if spans_intercept or name in reference:
                    dropped.append(len(owners) + levels.index(level))
                else:
                    spans_intercept = True
            owners += [term] * (1 if levels is None else len(levels))
        return cls._without(schema, names, owners, dropped, {owners[at]: names[at] for at in dropped})

    @classmethod
    def of_formula(cls, source: FormulaColumns) -> Terms:
        return cls._without(source, source.names, source.owners, source.ones, {})

    @classmethod
    def _without(cls, source: Any, names: list[str], owners: list[str], out: list[int], references: Any) -> Terms:
        columns = np.delete(np.arange(len(names)), out)
        return cls(source, columns, [names[at] for at in columns], [owners[at] for at in columns], references)

    def products(self) -> list[Product]:
        """All the columns, in their order, as products of factors."""
        if isinstance(self.source, FormulaColumns) and self.source.products is not None:
            return list(self.source.products)
        if (encoding := getattr(self.source, "encoding", None)) is None:
            return [
                Product(term, (Factor.of_number(name),)) for name, term in zip(self.names, self.owners, strict=True)
            ]
        products = []
        for term, levels in zip(encoding.term_names, encoding.levels, strict=True):
            factor = Factor.of_number(term)
            if levels is not None:
                names = [f"{term}[{label}]" for label in label_levels(levels)]
                reference = names.index(self.references[term]) if term in self.references else None
                coding = sp.eye_array(len(levels), format="csr")[:, [at != reference for at in range(len(levels))]]
                factor = Factor(term, (term,), term, coding.shape[1], levels, coding, reference)
            products.append(Product(term, (factor,)))
        return products

    def marginal(self) -> list[str]:
        """The terms that are part of an interaction."""
        return self.source.marginal_terms() if isinstance(self.source, FormulaColumns) else []

    def references_behind(self, names: list[str]) -> list[str]:
        """The reference levels of the terms that have several columns, all of them among `names`."""
        given = set(names)
        among = Counter(owner for name, owner in zip(self.names, self.owners, strict=True) if name in given)
        return [level for term, level in self.references.items() if 1 < among[term] == self.owners.count(term)]

    def without(self, X: Any, names: Iterable[str]) -> Any:
        """New rows without those of some columns that are not the model's own."""
        return X if isinstance(self.source, FormulaColumns) else groupings.without(X, {*names} - {*self.owners})

    def read(self, X: Any) -> Storage:
        """All matrix columns of new rows. An unseen level is an error, since it would pass for the reference."""
        source, X = self.source, self.without(X, self.keys)
        with NamingColumns(source.given_names):
            storage = source.read(X, "infer", "error") if isinstance(source, Schema) else as_storage(source.matrix(X))
            storage.check_finite()
        return storage
