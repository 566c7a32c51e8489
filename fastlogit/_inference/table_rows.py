"""The rows of a table for a paper: what each is called, and which combination of a logit's slopes it shows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import product as cells_of
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._errors import ParameterError
from fastlogit._inference.factors import Factor, Product
from fastlogit._inference.report import level_text, listed
from fastlogit._inference.terms import Terms
from fastlogit._inference.variables import Variables


@dataclass(frozen=True)
class Block:
    """A term, or all the terms of one curve."""

    label: str
    levels: list[str]  # a label for each row. One of "" is the block's own row; a curve has none
    slopes: Any  # rows x the terms' columns, or for a curve a row for each of its columns
    has_reference: bool = False  # as its first row
    factor: Factor | None = None  # if it has but one, by whose levels the rows can be counted
    is_interaction: bool = False


def blocks(terms: Terms, variables: Callable[[], Variables], per: Any, labels: Any) -> Iterator[Block]:
    products = terms.products()
    factors = {factor.name: factor for each in products for factor in each.factors}
    smooth = [each for each in factors.values() if each.levels is None and not each.is_indicator]
    widths = Counter(each.variables for each in smooth for _ in range(each.width))
    curved = {
        each.name for each in smooth if each.width > 1 or (len(each.variables) == 1 and widths[each.variables] > 1)
    }
    known = dict.fromkeys([*(name for each in factors.values() for name in each.variables), *factors])
    per, labels = _checked("per", per, known), _checked("labels", labels, known)
    units, texts = {}, {name: _label(each, name in curved, labels) for name, each in factors.items()}
    for name, unit in per.items():
        factor, slope = _linear_factor(name, unit, [each for each in smooth if each.name not in curved], variables)
        units[factor.name] = unit * slope
        texts[factor.name] = (
            f"{labels.get(name, name if name in factor.variables else _plain(name))} (per {level_text(unit)})"
        )

    grouped: dict[Any, list[tuple[Product, int]]] = {}
    for each, start in zip(products, np.cumsum([0, *(each.width for each in products)]).tolist(), strict=False):
        is_curve = any(factor.name in curved for factor in each.factors)
        key = (
            frozenset(own.variables if own.name in curved else own.name for own in each.factors) if is_curve else start
        )
        grouped.setdefault(key, []).extend([(each, start)] * bool(each.width))
    for key, members in grouped.items():
        if not members:
            continue
        (first, start), size = members[0], len(terms.names)
        label, is_interaction = " × ".join(texts[factor.name] for factor in first.factors), len(first.factors) > 1
        if isinstance(key, frozenset):
            columns = np.concatenate([start + np.arange(each.width) for each, start in members])
            slopes = sp.csr_array((np.ones(len(columns)), columns, np.arange(len(columns) + 1)), (len(columns), size))
            yield Block(label, [], slopes, is_interaction=is_interaction)
            continue
        levels, own, has_reference = _comparisons(first, units)
        slopes = sp.csr_array((own.data, own.indices + start, own.indptr), (len(levels), size))
        yield Block(label, levels, slopes, has_reference, None if is_interaction else first.factors[0], is_interaction)


def _comparisons(product: Product, units: Mapping[str, float]) -> tuple[list[str], Any, bool]:
    """Each level against the reference, whatever the coding. In an interaction, the products of those."""
    is_cells = all(each.levels is not None and each.reference is None for each in product.factors)
    has_reference = is_cells or (len(product.factors) == 1 and product.factors[0].levels is not None)
    names, codings = [], []
    for factor in product.factors:
        if factor.levels is None:
            names.append([""])
            codings.append(sp.csr_array([[float(units.get(factor.name, 1))]]))
            continue
        reference, texts = factor.reference or 0, level_texts(factor.levels)
        order = [reference, *(at for at in range(len(texts)) if at != reference)]
        if factor.reference is None or has_reference:
            names.append([texts[at] for at in order])
            codings.append(factor.coding[order])
        else:
            names.append([f"{texts[at]} vs {texts[reference]}" for at in order[1:]])
            codings.append(_from_first(factor.coding[order])[1:])
    joint = sp.csr_array(reduce(lambda first, second: sp.kron(second, first), codings)) * product.scale
    levels = [" × ".join(filter(None, cell[::-1])) for cell in cells_of(*names[::-1])]
    return levels, _from_first(joint) if has_reference else joint, has_reference


def _from_first(matrix: Any) -> Any:
    return matrix - matrix[np.zeros(matrix.shape[0], np.intp)]


def level_texts(levels: Any) -> list[str]:
    texts = [level_text(level) or repr(level) for level in levels]
    return texts if len(set(texts)) == len(texts) else list(map(repr, levels))


def _checked(argument: str, given: Any, known: Mapping[str, None]) -> Mapping[str, Any]:
    if not isinstance(given, Mapping | None):
        raise ParameterError(f"{argument} must be a dict with variables for its keys; got {given!r:.80}.")
    for name in given or ():
        if name not in known:
            raise ValueError(f"{argument} names {name!r:.80}, but the model has {listed(list(known))}.")
    return given or {}


def _linear_factor(
    name: str, unit: Any, factors: list[Factor], variables: Callable[[], Variables]
) -> tuple[Factor, float]:
    """The one factor that a variable moves in proportion, and by how much."""
    if isinstance(unit, bool) or not isinstance(unit, Real) or not 0 < abs(float(unit)) < np.inf:
        raise ParameterError(f"per must give {name!r} a number other than zero; got {unit!r:.80}.")
    for factor in factors:
        if factor.name in (name, f"center({name})"):
            return factor, 1.0
        slopes = variables().slopes(factor, name) if factor.variables == (name,) else None
        if slopes is not None and np.ptp(slopes := slopes[variables().weighs]) <= 1e-6 * np.abs(slopes).max():
            return factor, float(np.median(slopes))
    raise ValueError(
        f"{name!r} has no one odds ratio per unit, as it is not a number that enters in a straight line. Compare two "
        "of its values with contrast."
    )


def _label(factor: Factor, is_curved: bool, labels: Mapping[str, Any]) -> str:
    name = factor.variables[0] if len(factor.variables) == 1 else None
    if (
        name is not None
        and factor.name not in labels
        and (is_curved or factor.column or factor.name == f"center({name})")
    ):
        return str(labels.get(name, name))
    return str(labels.get(factor.name, _plain(factor.name)))


def _plain(expr: str) -> str:
    """Without what only the formula needed."""
    return re.sub(r"\bnp\.|`", "", re.sub(r"^[IC]\((.*)\)$", r"\1", expr))
