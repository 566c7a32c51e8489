"""From linear predictors to probabilities. Only a link knows which curve that is.

Arrays have any leading axes, and last the classes, the predictors, or both in that order.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr, ndtri

from fastlogit import _native
from fastlogit._types import Floats

TINY = np.finfo(float).tiny
_FARTHEST = 700  # in log odds: beyond, a probability would underflow


class Link(ABC):
    name: str
    kernel: _native.Binomial  # the loss of two classes
    heading: str  # what a linear predictor is
    variance: float  # of the distribution that the inverse link is
    far: float  # a change of one that takes any ordinary probability most of the way to 0 or 1

    def __reduce__(self) -> str:
        return self.name.upper()

    @abstractmethod
    def margin(self, positive: float, negative: float) -> float:
        """The link itself, of the probability that is in proportion to the first."""

    @abstractmethod
    def tails(self, predictors: Floats) -> tuple[Floats, Floats]:
        """The inverse link, and one less it, each to full precision."""

    @abstractmethod
    def slope(self, predictors: Floats, chances: Floats, rest: Floats) -> Floats:
        """The inverse link's derivative, given its `tails`."""

    @abstractmethod
    def bend(self, predictors: Floats, chances: Floats, rest: Floats) -> Floats:
        """Its second derivative."""

    def check_odds(self, method: str) -> None:
        if self is not LOGIT:
            raise ValueError(f"{method} is not available with link={self.name!r}, whose slopes are no log odds ratios.")

    def log_odds(self, predictors: Floats) -> Floats:
        flat = np.ravel(predictors)
        failure, success = (self.kernel.derivatives(flat, np.full(len(flat), y), None, 1) for y in (0.0, 1.0))
        return (failure - success).reshape(predictors.shape)


class Logit(Link):
    name, kernel, heading, variance, far = "logit", _native.Binomial(), "Log odds", math.pi**2 / 3, 8.0

    def margin(self, positive: float, negative: float) -> float:
        return math.log(positive) - math.log(negative)

    def tails(self, predictors: Floats) -> tuple[Floats, Floats]:
        both = np.empty((2, *predictors.shape))
        both[0] = predictors
        np.negative(predictors, out=both[1])
        _native.sigmoid(flat := both.reshape(-1), flat)
        return both[0], both[1]

    def slope(self, predictors: Floats, chances: Floats, rest: Floats) -> Floats:
        return chances * rest

    def bend(self, predictors: Floats, chances: Floats, rest: Floats) -> Floats:
        return chances * rest * (rest - chances)

    def log_odds(self, predictors: Floats) -> Floats:
        return predictors


class Probit(Link):
    name, kernel, heading, variance, far = "probit", _native.Probit(), "Probit", 1.0, 2.0

    def margin(self, positive: float, negative: float) -> float:
        return math.copysign(ndtri(min(positive, negative) / (positive + negative)), positive - negative)

    def tails(self, predictors: Floats) -> tuple[Floats, Floats]:
        return ndtr(predictors), ndtr(-predictors)

    def slope(self, predictors: Floats, chances: Floats, rest: Floats) -> Floats:
        return np.exp(-0.5 * predictors**2) / math.sqrt(2 * math.pi)

    def bend(self, predictors: Floats, chances: Floats, rest: Floats) -> Floats:
        return -predictors * self.slope(predictors, chances, rest)


class CLogLog(Link):
    name, kernel, heading, variance, far = "cloglog", _native.CLogLog(), "Complementary log-log", math.pi**2 / 6, 1.0

    def margin(self, positive: float, negative: float) -> float:
        return math.log(math.log1p(positive / negative))

    def tails(self, predictors: Floats) -> tuple[Floats, Floats]:
        return -np.expm1(-(hazards := np.exp(np.minimum(predictors, _FARTHEST)))), np.exp(-hazards)

    def slope(self, predictors: Floats, chances: Floats, rest: Floats) -> Floats:
        return np.exp(np.minimum(predictors, _FARTHEST)) * rest

    def bend(self, predictors: Floats, chances: Floats, rest: Floats) -> Floats:
        return -np.expm1(np.minimum(predictors, _FARTHEST)) * self.slope(predictors, chances, rest)


LOGIT, PROBIT, CLOGLOG = Logit(), Probit(), CLogLog()
LINKS = {link.name: link for link in (LOGIT, PROBIT, CLOGLOG)}


class Derivatives(NamedTuple):
    """Of two classes, only the second's."""

    chances: Floats
    slopes: Floats  # by each predictor
    bends: Floats | None  # the change of those, as the predictors move in a direction


class Response(ABC):
    @abstractmethod
    def classes(self, predictors: Floats) -> tuple[Floats, Floats]:
        """Each class's probability, and that of all the others."""

    @abstractmethod
    def derivatives(self, predictors: Floats, direction: Floats | None = None) -> Derivatives: ...

    def scaled(self, predictors: Floats) -> tuple[Floats, Floats]:
        """The probabilities on the scale where their intervals are symmetric, and the slopes there."""
        (chances, rest), slopes = np.maximum(self.classes(predictors), TINY), self.derivatives(predictors).slopes
        return np.log(chances) - np.log(rest), slopes / (chances * rest)[..., None]

    def unscaled(self, values: Floats) -> Floats:
        return expit(values)


@dataclass(frozen=True)
class Binary(Response):
    link: Link

    def classes(self, predictors: Floats) -> tuple[Floats, Floats]:
        both = np.concatenate(self.link.tails(predictors), axis=-1)
        return both[..., ::-1], both

    def derivatives(self, predictors: Floats, direction: Floats | None = None) -> Derivatives:
        tails = self.link.tails(predictors)
        bends = None if direction is None else (self.link.bend(predictors, *tails) * direction)[..., None]
        return Derivatives(tails[0], self.link.slope(predictors, *tails)[..., None], bends)

    def scaled(self, predictors: Floats) -> tuple[Floats, Floats]:
        return predictors, np.ones((*predictors.shape, 1))

    def unscaled(self, values: Floats) -> Floats:
        return self.link.tails(values)[0]


@dataclass(frozen=True)
class Integrated(Response):
    """The mean over a normal term, whose deviation is a second predictor that no direction moves."""

    link: Link

    def classes(self, predictors: Floats) -> tuple[Floats, Floats]:
        chances = self.derivatives(predictors).chances
        return np.concatenate([1 - chances, chances], -1), np.concatenate([chances, 1 - chances], -1)

    def derivatives(self, predictors: Floats, direction: Floats | None = None) -> Derivatives:
        """By the trapezoid rule, whose error falls exponentially with a smooth integrand."""
        deviation, sums = float(predictors[..., 1].max()), np.zeros((5, *predictors.shape[:-1], 1))
        step = 0.6 / math.hypot(1, 1.2 * deviation)
        count = math.ceil((7 + min(deviation, 6)) / step)
        for node in step * np.arange(-count, count + 1):
            tails = self.link.tails(moved := predictors[..., :1] + deviation * node)
            weight = step * math.exp(-(node**2) / 2) / math.sqrt(2 * math.pi)
            sums[0] += weight * tails[0]
            for at, order in [(1, self.link.slope), (3, self.link.bend)][: 1 + (direction is not None)]:
                sums[at : at + 2] += np.multiply.outer([weight, weight * node], order(moved, *tails))
        bends = None if direction is None else np.moveaxis(sums[3:] * direction[..., :1], 0, -1)
        return Derivatives(sums[0], np.moveaxis(sums[1:3], 0, -1), bends)


@dataclass(frozen=True)
class Cumulative(Response):
    """Predictor k gives the probability of a class above k."""

    link: Link

    def classes(self, predictors: Floats) -> tuple[Floats, Floats]:
        above, below = self.link.tails(predictors)
        one = np.ones((*predictors.shape[:-1], 1))
        above, below = np.concatenate([one, above, 0 * one], -1), np.concatenate([0 * one, below, one], -1)
        higher, lower = above[..., 1:], below[..., :-1]
        return np.where(higher < lower, -np.diff(above), np.diff(below)), higher + lower

    def derivatives(self, predictors: Floats, direction: Floats | None = None) -> Derivatives:
        tails, size = self.link.tails(predictors), predictors.shape[-1]
        signs = np.eye(size + 1, size, -1) - np.eye(size + 1, size)
        bends = None if direction is None else (self.link.bend(predictors, *tails) * direction)[..., None, :] * signs
        return Derivatives(
            self.classes(predictors)[0], self.link.slope(predictors, *tails)[..., None, :] * signs, bends
        )


class Softmax(Response):
    """Each predictor is a class's log odds against the first."""

    def classes(self, predictors: Floats) -> tuple[Floats, Floats]:
        logits = _after_zero(predictors)
        odds = np.exp(np.maximum(logits - logits.max(axis=-1, keepdims=True), -_FARTHEST))
        chances = odds / odds.sum(axis=-1, keepdims=True)
        is_likely = chances > 0.5
        return chances, np.where(is_likely, (chances * ~is_likely).sum(axis=-1, keepdims=True), 1 - chances)

    def derivatives(self, predictors: Floats, direction: Floats | None = None) -> Derivatives:
        chances, rest = self.classes(predictors)
        shares = np.where(np.eye(chances.shape[-1], dtype=bool)[:, 1:], rest[..., None], -chances[..., None, 1:])
        slopes = chances[..., None] * shares
        if direction is None:
            return Derivatives(chances, slopes, None)
        moves = np.einsum("...kl,...l->...k", slopes, direction)
        return Derivatives(chances, slopes, moves[..., None] * shares - chances[..., None] * moves[..., None, 1:])


def _after_zero(values: Floats) -> Floats:
    return np.concatenate([np.zeros((*values.shape[:-1], 1)), values], axis=-1)
