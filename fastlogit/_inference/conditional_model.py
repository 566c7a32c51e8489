"""A fitted conditional model, which compares only the rows of one stratum."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp

from fastlogit._designs.design import Design
from fastlogit._designs.storage import Storage
from fastlogit._inference import rows
from fastlogit._inference.model import Model
from fastlogit._types import Floats, Indices


class ConditionalModel(Model):
    needs_strata = True

    def heading(self, classes: np.ndarray) -> str:
        return f"{super().heading(classes)} within strata"

    def sensitivity(self, design: Design) -> None:
        return None

    def _log_odds(self, storage: Storage, offset: Floats | None, strata: Indices | None) -> tuple[Floats, Floats]:
        """Of being the case, if each stratum has one."""
        assert strata is not None
        margins = rows.margins(storage, self.layout.to_coef(self.parameters))[0] + (0 if offset is None else offset[0])
        leaders = np.lexsort((margins, strata))[np.bincount(strata).cumsum() - 1]
        margins, is_leader = margins - margins[leaders][strata], np.isin(np.arange(len(strata)), leaders)
        # Each stratum's leading row is kept out of its sums, in which the others would be lost.
        odds = np.where(is_leader, 0, np.exp(margins))
        others = np.bincount(strata, odds)[strata] - odds + ~is_leader
        array, adder = storage.to_array(), sp.csc_array((odds, strata, np.arange(len(strata) + 1)))
        spread = (array - array[leaders[strata]]) @ self.root
        mean = ((adder @ spread)[strata] - odds[:, None] * spread) / np.maximum(others, np.finfo(float).tiny)[:, None]
        with np.errstate(divide="ignore"):
            log_odds, errors = margins - np.log(others), np.linalg.norm(spread - mean, axis=1)
        return np.column_stack([-log_odds, log_odds]), np.column_stack([errors, errors])
