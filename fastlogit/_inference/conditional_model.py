"""A fitted conditional model, which compares only the rows of one stratum."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastlogit._designs.storage import Storage
from fastlogit._inference import groupings
from fastlogit._inference.model import Model
from fastlogit._losses.links import TINY
from fastlogit._types import Floats, Indices, Mask


class ConditionalModel(Model):
    argument = "strata"

    def heading(self, classes: np.ndarray) -> str:
        return f"{super().heading(classes)} within strata"

    def read_groups(self, X: Any, given: Any) -> tuple[Any, Indices]:
        if len(found := groupings.read("strata", given, X)) != 1:
            raise ValueError("A conditional model has probabilities only within strata, so predict needs strata too.")
        X = self.terms.without(X, found[0].columns)
        return X, groupings.renumbered(found[0].complete("strata", None, len(found[0].codes)).codes)[1]

    def are_unknown(self, storage: Storage, groups: Indices | None = None) -> Mask:
        if self.unknown is None or (strata := groups) is None:
            return np.zeros(storage.shape[0], bool)
        array, firsts = storage.to_array(), np.unique(strata, return_index=True)[1]
        differs = (np.abs((array - array[firsts[strata]]) @ self.unknown[:-1]) > 2).any(axis=1)
        return np.bincount(strata, differs)[strata] > 0

    def _scaled(self, storage: Storage, offset: Floats | None, groups: Indices | None) -> tuple[Floats, Floats]:
        """The log odds of being the case, if each stratum has one."""
        assert groups is not None
        margins, strata = self.predictors(storage, offset)[:, 0], groups
        leaders = np.lexsort((margins, strata))[np.bincount(strata).cumsum() - 1]
        margins, is_leader = margins - margins[leaders][strata], np.isin(np.arange(len(strata)), leaders)
        # Each stratum's leading row is kept out of its sums, in which the others would be lost.
        odds = np.where(is_leader, 0, np.exp(margins))
        others = np.bincount(strata, odds)[strata] - odds + ~is_leader
        array, adder = storage.to_array(), sp.csc_array((odds, strata, np.arange(len(strata) + 1)))

        def derivative(root: Floats) -> Floats:
            moves = (array - array[leaders[strata]]) @ root
            return moves - ((adder @ moves)[strata] - odds[:, None] * moves) / np.maximum(others, TINY)[:, None]

        with np.errstate(divide="ignore"):
            return (margins - np.log(others))[:, None], self.uncertainty.through(derivative).errors()[:, None]
