"""The methods that write a fitted model in other languages."""

from __future__ import annotations

from fastlogit._estimators.model import LogisticModel


class ExportingModel(LogisticModel):
    pass
