"""Losses: functions of a row's margins and target. They never see X."""

import functools

from fastlogit._losses.binomial import Binomial
from fastlogit._losses.loss import ABSENT_MARGIN, Loss
from fastlogit._losses.multilabel import Multilabel
from fastlogit._losses.multinomial import Multinomial
from fastlogit._losses.soft import SoftMultinomial

__all__ = ["ABSENT_MARGIN", "Loss", "Multilabel", "SoftMultinomial", "loss_for"]


@functools.lru_cache(maxsize=64)
def loss_for(n_classes: int) -> Loss:
    return Binomial() if n_classes <= 2 else Multinomial(n_classes)
