"""Models of the Hessian that are built, factored and solved with on X's device, within the room that it allows."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from fastlogit import _native
from fastlogit._designs.adapted import Adapted
from fastlogit._designs.design import Moments
from fastlogit._device.arrays import Array, Device
from fastlogit._device.design import SINGLE_NOISE, Block, DeviceDesign, gram_width, weighted_grams
from fastlogit._types import Floats

RANK = 64  # leading components, among which each margin has its own Hessian
MOST_COMPONENTS = 256  # where there is no room for all
ROWS_PER_COMPONENT, ROWS_PER_COLUMN = 32, 16  # in a sample; the first for each class
MOST_HOST_SIZE = 200  # a Hessian up to this size is factored sooner than a device is asked to
COPIES = 6  # of a matrix that exist at once while it is summed or factored
TYPICAL_VARIANCE = 0.2  # of a row's outcome, over all its margins
LEAST_RIDGE = 1e-3  # of a column's curvature, in choosing the components
DAMPING, MOST_NOISE = 1e-13, 0.02  # of a diagonal; of a pivot, that float32's rounding error may be
PRODUCT_COST = 0.015  # of a multiplication and an addition in float32


class Factor:
    """The inverses of a stack of symmetric matrices, as F.T @ F, since the array API has no triangular solve.

    `extra` adds to the diagonals. Where it is infinite, a coordinate is held still.
    """

    def __init__(self, device: Device, matrices: Array, extra: Array | float, noise: float) -> None:
        xp, eye = device.xp, device.eye(matrices.shape[-1])
        diagonal = xp.linalg.diagonal(matrices) + extra
        scales = xp.where(diagonal > 0, diagonal**-0.5, xp.zeros_like(diagonal))
        matrices = matrices * scales[..., None] * scales[..., None, :]
        for damping in np.geomspace(max(noise, DAMPING), 10, 6).tolist():
            try:
                lower = xp.linalg.cholesky(xp.where(eye, xp.full_like(scales[..., None], 1 + damping), matrices))
            except (RuntimeError, ValueError) as error:  # each library has its own, and some give NaN instead
                if "LinAlgError" not in type(error).__name__:
                    raise
                continue
            if (least := float(xp.min(xp.linalg.diagonal(lower)))) > 0:
                self.half, self.noise_share = xp.linalg.inv(lower) * scales[..., None, :], noise / least**2
                return
        raise OverflowError

    def solve(self, vectors: Array) -> Array:
        """A vector for each matrix."""
        halves = (self.half @ vectors[..., None])[..., 0]
        return (halves[..., None, :] @ self.half)[..., 0, :]  # from the left, as CuPy 13 has no .mT


class Standard:
    """Coordinates in which columns are scaled, and centred if the intercept is free, so that float32 holds them."""

    def __init__(self, design: DeviceDesign, moments: Moments, stiffness: Floats) -> None:
        is_free = stiffness[-1, 0] == 0
        self.centre = moments.mean * is_free
        self.curvature = TYPICAL_VARIANCE / design.n_margins * (moments.spread if is_free else moments.squares)
        sizes = stiffness[:-1] + LEAST_RIDGE * self.curvature
        self.scales = np.where(sizes > 0, sizes, 1) ** -0.5

    def design(self, design: DeviceDesign, n_sampled: float, single: bool) -> DeviceDesign:
        sample = design.sample(n_sampled).with_shift(self.centre[:, 0], self.scales[:, 0])
        return sample.in_single_precision() if single else sample

    def coef(self, coef: Floats) -> Floats:
        return np.vstack([coef[:-1] / self.scales, coef[-1] + (self.centre * coef[:-1]).sum(axis=0)])

    def gradient(self, gradient: Floats) -> Floats:
        return np.vstack([(gradient[:-1] - self.centre * gradient[-1]) * self.scales, gradient[-1]])

    def stiffness(self, stiffness: Floats) -> Floats:
        return np.vstack([stiffness[:-1] * self.scales**2, stiffness[-1]])

    def step(self, step: Floats) -> Floats:
        """Back from these coordinates, in place."""
        step[:-1] *= self.scales
        step[-1] -= (self.centre * step[:-1]).sum(axis=0)
        return step


def _noise(design: DeviceDesign) -> float:
    return 5 * SINGLE_NOISE * (design.roughness > 1)


class DeviceHessian:
    """The whole Hessian, or else each margin's own block of it."""

    def __init__(self, design: DeviceDesign, standard: Standard, coef: Floats, stiffness: Floats, whole: bool) -> None:
        self.device, self.standard, self.whole = design.device, standard, whole
        extra = np.tile(standard.stiffness(stiffness)[:, 0], design.n_margins if whole else 1)
        hessian = design.hessian_on_device(standard.coef(coef), whole=whole)
        self.factor = Factor(self.device, hessian, self.device.put(extra), _noise(design))

    def solve(self, gradient: Floats) -> Floats:
        by_margin = self.standard.gradient(gradient).T
        step = self.device.get(self.factor.solve(self.device.put(by_margin.ravel() if self.whole else by_margin)))
        return self.standard.step(np.ascontiguousarray(step.reshape(by_margin.shape).T))


class Components:
    """So many principal components of the standard columns, the leading ones first."""

    def __init__(self, design: DeviceDesign, standard: Standard, count: int) -> None:
        device, xp, self.standard = design.device, design.device.xp, standard

        def times_covariance(basis: Array) -> list[Array]:
            def work(block: Block) -> list[Array]:
                weighted = block.X * block.weights
                return [
                    weighted.T @ (block.X if basis is None else block.X @ basis),
                    xp.sum(weighted * block.X, axis=0),
                ]

            return design.reduce(work, 2 * design.n_columns + count)

        if count == design.n_columns:
            covariance, squares = times_covariance(None)
            self.basis = xp.flip(xp.linalg.eigh(covariance)[1], axis=1)
        else:  # subspace iteration, from some of the rows
            basis = design.storage.rows(np.linspace(0, design.n_rows - 1, count).astype(np.intp))
            basis = xp.linalg.qr(times_covariance(basis.read(slice(0, count), design.dtype).T)[0])[0]
            product, squares = times_covariance(device.cast(basis, design.dtype))
            self.basis = basis @ xp.flip(xp.linalg.eigh(basis.T @ product)[1], axis=1)
        # A column that the sample misses must not seem to have no curvature.
        seen = TYPICAL_VARIANCE / design.n_margins * device.get(squares)[:, None]
        self.missed = np.maximum(0.3 * standard.curvature * standard.scales**2 - seen, 0)


class PrincipalModel:
    """Each margin has its own centre, its own Hessian among the leading components, a diagonal in the other components,
    and one curvature for any directions that are left.
    """

    def __init__(
        self, design: DeviceDesign, components: Components, coef: Floats, stiffness: Floats, rank: int
    ) -> None:
        self.device, self.standard, self.basis, self.rank = design.device, components.standard, components.basis, rank
        xp, loss_at = self.device.xp, design.loss_at(self.standard.coef(coef))
        basis, noise = self.device.cast(self.basis, design.dtype), max(_noise(design), DAMPING)

        def work(block: Block) -> list[Array]:
            weights, values = block.weights * loss_at(block).variances(), block.X @ basis
            sums = (weights.T @ each for each in (block.X, values * values, _row_sums(xp, block.X * block.X)))
            return [_row_sums(xp, weights.T), *sums, weighted_grams(xp, values[:, :rank], weights)]

        width = design.n_columns + 2 * basis.shape[1] + gram_width(rank, design.n_margins)
        totals, sums, squares, lengths, grams = design.reduce(work, width)
        self.intercepts = 1 / xp.clip(totals + float(stiffness[-1, 0]), min=1e-30)
        self.centres, projected = sums * self.intercepts, sums @ self.basis
        ridge = self.device.put(self.standard.stiffness(stiffness)[:-1] + components.missed)
        ridged, centres = self.basis * ridge, projected * self.intercepts
        ridges, spreads = xp.sum(ridged * self.basis, axis=0), squares - projected * centres
        self.diagonal = xp.clip(xp.maximum(spreads, noise * squares) + ridges, min=1e-30)[:, rank:]
        self.rest = None
        if n_left := design.n_columns - basis.shape[1]:
            left = lengths - _row_sums(xp, sums * self.centres) - _row_sums(xp, spreads)
            self.rest = xp.clip(xp.maximum(left, noise * lengths) + xp.sum(ridge) - xp.sum(ridges), min=1e-30) / n_left
        grams += self.basis[:, :rank].T @ ridged[:, :rank] - projected[:, :rank, None] * centres[:, None, :rank]
        self.factor = Factor(self.device, grams, noise * squares[:, :rank], noise)

    def solve(self, gradient: Floats) -> Floats:
        xp, values, rank = self.device.xp, self.device.put(self.standard.gradient(gradient)).T, self.rank
        centred = values[:, :-1] - self.centres * values[:, -1:]
        projected = centred @ self.basis
        step = xp.concat([self.factor.solve(projected[:, :rank]), projected[:, rank:] / self.diagonal], axis=1)
        step = (
            step @ self.basis.T
            if self.rest is None
            else (step - projected / self.rest) @ self.basis.T + centred / self.rest
        )
        last = values[:, -1:] * self.intercepts - _row_sums(xp, self.centres * step)
        return self.standard.step(self.device.get(xp.concat([step, last], axis=1).T))


def _row_sums(xp: Any, values: Array) -> Array:
    return xp.sum(values, axis=1, keepdims=True)


class Ladder:
    """The models that the room on a device allows, with their costs."""

    def __init__(self, design: DeviceDesign, target: Adapted, fit_intercept: bool) -> None:
        self.fit_intercept = fit_intercept
        self.design, self.target, self.is_single = design, target, design.device.has_true_single
        self.components: Components | None = None
        self.most_values = design.storage.room // (2 * 8 * COPIES)
        room = self.most_values // max(design.n_columns, 1)
        self.n_components = design.n_columns if room >= design.n_columns else min(room, design.n_rows, MOST_COMPONENTS)
        self.rank = min(RANK, self.n_components, math.isqrt(self.most_values // design.n_margins))

    def _n_sampled(self, size: int) -> float:
        """For a model in which each margin has a Hessian of this size."""
        design = self.design
        return max(ROWS_PER_COMPONENT * size * design.n_margins, ROWS_PER_COLUMN * design.n_columns, design.n_rows / 16)

    def _price(self, n_sampled: float, products: float, size: int, n_factors: int) -> float:
        """Of a pass with so many products a row, and of some factors."""
        design = self.design
        if n_factors * size * size > self.most_values:
            return math.inf
        share = 1 if 2 * n_sampled > design.n_rows else n_sampled / design.n_rows
        summing = share * design.n_rows * products * PRODUCT_COST
        return share * design.pass_cost + summing + n_factors * size**3 * 2 * PRODUCT_COST + design.reading_cost

    def models(self) -> list[_native.Model]:
        size, n_margins, rank, count = self.design.n_columns + 1, self.design.n_margins, self.rank, self.n_components
        models: list[_native.Model] = [_native.Diagonal()]
        whole = self._price(self._n_sampled(size), (size * n_margins) ** 2, size * n_margins, 1)
        if size > 1.5 * rank > 0 and (n_margins > 1 or whole == math.inf):
            price = self._price(
                self._n_sampled(rank), size * (count + n_margins) + n_margins * rank**2, rank, n_margins
            )
            products = size * count * (1 if count == size - 1 else 4)
            first = self._price(self._n_sampled(0), products, count, 1) + 8 * size * count**2 * PRODUCT_COST
            build = partial(self._solver, self._principal)
            models.append(_native.AdaptedModel(build, "principal components", price, first_cost=first))
        if n_margins > 1:
            price = self._price(self._n_sampled(size), n_margins * size**2, size, n_margins)
            models.append(_native.AdaptedModel(partial(self._solver, self._held, False), "class blocks", price))
        if size * n_margins <= MOST_HOST_SIZE and self.design.roughness == 1:
            return [*models, _native.Factors(1)]
        return [*models, _native.AdaptedModel(partial(self._solver, self._held, True), "a Hessian", whole, True)]

    def _solver(self, build: Callable[..., Any], *arguments: Any) -> Callable[[Floats], Floats] | None:
        with suppress(OverflowError), np.errstate(all="ignore"):
            return build(*arguments).solve
        return None

    def _stiffness(self, ridge: Floats) -> Floats:
        ridge[-1] = ridge[-1] if self.fit_intercept else np.inf
        return ridge

    def _principal(self, ridge: Floats, precision: float) -> PrincipalModel:
        design, stiffness, single = self.design, self._stiffness(ridge), self.is_single and precision == 1
        if self.components is None:
            standard = Standard(design, design.moments, stiffness)
            sample = standard.design(design, self._n_sampled(0), single)
            self.components = Components(sample, standard, self.n_components)
        sample = self.components.standard.design(design, precision * self._n_sampled(self.rank), single)
        return PrincipalModel(sample, self.components, self.target.point.coef, stiffness, self.rank)

    def _held(self, whole: bool, ridge: Floats, precision: float) -> DeviceHessian:
        """Leaves float32 for good once its rounding error shows in a factor."""
        design, stiffness, single = self.design, self._stiffness(ridge), self.is_single and precision == 1
        standard = Standard(design, design.moments, stiffness)
        sample = standard.design(design, precision * self._n_sampled(design.n_columns + 1), single)
        hessian = DeviceHessian(sample, standard, self.target.point.coef, stiffness, whole)
        if not single or hessian.factor.noise_share <= MOST_NOISE:
            return hessian
        self.is_single = False
        del hessian
        return self._held(whole, ridge, precision)
