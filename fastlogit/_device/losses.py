"""The binomial and multinomial losses on a block of rows, in any array API namespace. They follow src/losses/.

Every array has a row for each row of the block, and a column for each margin, or else just one. Nothing is weighted.
"""

from __future__ import annotations

from typing import Any

from fastlogit._cached import cached_property
from fastlogit._device.arrays import Array, Device
from fastlogit._types import Floats

ARRAYS_PER_MARGIN = 10  # that a block's loss may hold at once


def _divergence_bound(xp: Any, share: Array) -> Array:
    """At least (1 + u) log(1 + u) - u, for a probability that grows by the share u >= -1 of itself."""
    half = 0.5 * xp.abs(share)
    return share * xp.where(share < 0, 0.5 * share * (1 - share), xp.where(share > 0.25, xp.log1p(half), half))


def _kept(xp: Any, mask: Array, values: Array, other: float = 0.0) -> Array:
    return xp.where(mask, values, xp.full_like(values[:1, :1], other))


class BinomialRows:
    """Working from the rarer outcome keeps relative accuracy however sure the model is."""

    def __init__(self, xp: Any, margins: Array, shares: Array) -> None:
        self.xp, self.margins, self.shares, self.is_negative = xp, margins, shares, margins < 0
        self.tail = xp.exp(-xp.abs(margins))
        self.rarer = self.tail / (1 + self.tail)

    @cached_property
    def _wrong(self) -> Array:
        return self.xp.where(self.is_negative, self.shares, 1 - self.shares)

    def _toward_rarer(self, values: Array) -> Array:
        return self.xp.where(self.is_negative, values, -values)

    def losses(self) -> Array:
        return self.xp.log1p(self.tail) + self._wrong * self.xp.abs(self.margins)

    def residuals(self) -> Array:
        return self._toward_rarer(self.rarer - self._wrong)

    def variances(self) -> Array:
        """Each margin's own second derivative."""
        return self.rarer * (1 - self.rarer)

    def curve(self, changes: Array) -> Array:
        return self.variances() * changes

    def move_dual(self, changes: Array, counts: Array) -> tuple[Array, Array, Array]:
        """As `curve`, leaving no probability negative; the divergence; and the shares that were asked to go."""
        xp, rarer, likelier = self.xp, self.rarer, 1 - self.rarer
        up = _kept(xp, counts & (rarer > 0), likelier * self._toward_rarer(changes))
        down = up * rarer / likelier
        drops, up = xp.maximum(-up, down), xp.clip(up, min=-1.0) / xp.clip(down, min=1.0)
        divergence = rarer * _divergence_bound(xp, up) + likelier * _divergence_bound(xp, -up * rarer / likelier)
        return self._toward_rarer(rarer * up), divergence, drops

    def advantages(self) -> tuple[Array, Array]:
        """The least and the greatest lead of a row's own class over another."""
        xp, margins = self.xp, self.margins
        lead = xp.where(self.shares == 1, margins, xp.where(self.shares == 0, -margins, -xp.abs(margins)))
        return lead, lead

    def log_probabilities(self) -> Array:
        xp, normaliser = self.xp, self.xp.log1p(self.tail)
        return xp.clip(xp.concat([-self.margins, self.margins], axis=1), max=0.0) - normaliser


class MultinomialRows:
    """The likeliest class's values come from those of the others, which have lost no digits."""

    def __init__(self, xp: Any, margins: Array, shares: Array, classes: Array) -> None:
        """`classes` numbers the columns."""
        self.xp, self.shares, self.is_top = xp, shares, xp.argmax(margins, axis=1, keepdims=True) == classes
        self.margins = margins - xp.max(margins, axis=1, keepdims=True)
        self.chances = xp.exp(self.margins)
        self.rest = self._sum_of_others(self.chances)
        self.chances /= 1 + self.rest

    def _sum(self, values: Array) -> Array:
        return self.xp.sum(values, axis=1, keepdims=True)

    def _sum_of_others(self, values: Array) -> Array:
        return self._sum(_kept(self.xp, ~self.is_top, values))

    def losses(self) -> Array:
        return self.xp.log1p(self.rest) - self._sum(self.shares * self.margins)

    def residuals(self) -> Array:
        residuals = self.chances - self.shares
        return self.xp.where(self.is_top, -self._sum_of_others(residuals), residuals)

    def variances(self) -> Array:
        return self.chances * self.xp.where(self.is_top, self.rest / (1 + self.rest), 1 - self.chances)

    def _centred(self, changes: Array) -> Array:
        changes = changes - self._sum(_kept(self.xp, self.is_top, changes))
        return changes - self._sum(self.chances * changes)

    def curve(self, changes: Array) -> Array:
        return self.chances * self._centred(changes)

    def move_dual(self, changes: Array, counts: Array) -> tuple[Array, Array, Array]:
        xp, chances = self.xp, self.chances
        asked = _kept(xp, counts & (chances > 0), self._centred(changes))
        growth = xp.clip(asked, min=-1.0)
        excess = self._sum(chances * (growth - asked))
        growth = (growth - excess) / (1 + excess)
        return chances * growth, self._sum(chances * _divergence_bound(xp, growth)), -asked

    def advantages(self) -> tuple[Array, Array]:
        xp, margins, is_own = self.xp, self.margins, self.shares > 0
        own = xp.min(_kept(xp, is_own, margins, xp.inf), axis=1, keepdims=True)
        is_rival = self.shares < 1
        least = own - xp.max(_kept(xp, is_rival, margins, -xp.inf), axis=1, keepdims=True)
        return least, own - xp.min(_kept(xp, is_rival, margins, xp.inf), axis=1, keepdims=True)

    def log_probabilities(self) -> Array:
        return self.margins - self.xp.log1p(self.rest)


Rows = BinomialRows | MultinomialRows


class Linear:
    """Coefficients on a device."""

    def __init__(self, device: Device, coef: Floats, dtype: Any) -> None:
        values = device.put(coef, dtype)
        self.slopes, self.intercepts = values[:-1, :], values[-1:, :]

    def __call__(self, X: Array, offset: Array = None) -> Array:
        margins = X @ self.slopes
        margins += self.intercepts
        return margins if offset is None else margins + offset


def rows_of(device: Device, margins: Array, shares: Array = None) -> Rows:
    """The loss at some margins. Probabilities need no `shares`."""
    if margins.shape[1] == 1:
        return BinomialRows(device.xp, margins, shares)
    return MultinomialRows(device.xp, margins, shares, device.numbers(margins.shape[1]))


def softened(xp: Any, margins: Array, softness: float) -> Array:
    """Margins whose curvature is that of the kernels' `soften`."""
    if not softness:
        return margins
    if margins.shape[1] == 1:
        return xp.sign(margins) * xp.minimum(xp.abs(margins), xp.log1p((1 + xp.abs(margins)) ** 2 / softness))
    behind = xp.max(margins, axis=1, keepdims=True) - margins
    return -xp.minimum(behind, xp.log(2 + (1 + behind) ** 2 / softness))
