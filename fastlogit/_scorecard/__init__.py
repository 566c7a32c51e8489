"""Scorecards: bins, weights of evidence and a logistic regression, read as points."""

from fastlogit._scorecard.card import Scorecard

__all__ = ["Scorecard"]
