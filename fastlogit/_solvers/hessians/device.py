"""Models of the Hessian that are built, factored and solved with on X's device, within the room that it allows."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastlogit._designs.design import Moments
from fastlogit._designs.device.arrays import Array, Device
from fastlogit._designs.device.design import Block, DeviceDesign, gram_width, weighted_grams
from fastlogit._designs.gram import SINGLE_NOISE, GramPlan
from fastlogit._solvers import costs
from fastlogit._solvers.hessians.choice import MOST_NOISE, Choice, Inverse, whole_plan
from fastlogit._solvers.hessians.held import DAMPING
from fastlogit._solvers.objective import Iterate, Objective
from fastlogit._types import Floats

RANK = 64  # leading components, among which each margin has its own Hessian
ROWS_PER_COMPONENT, ROWS_PER_COLUMN = 32, 16  # in a sample; the first for each class
MOST_HOST_SIZE = 200  # a Hessian up to this size is factored sooner than a device is asked to
COPIES = 6  # of a matrix that exist at once while it is summed or factored
LEAST_RIDGE = 1e-3  # of a column's curvature, in choosing the components
PRODUCT_COST = 0.015 / costs.THREADS  # of a multiplication and an addition in float32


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
        return (self.half.mT @ (self.half @ vectors[..., None]))[..., 0]


class Standard:
    """Coordinates in which columns are scaled, and centred if the intercept is free, so that float32 holds them."""

    def __init__(self, design: DeviceDesign, moments: Moments, stiffness: Floats) -> None:
        is_free = stiffness[-1, 0] == 0
        self.centre = moments.mean * is_free
        self.curvature = 0.2 / design.n_margins * (moments.spread if is_free else moments.squares)  # typically
        sizes = stiffness[:-1] + LEAST_RIDGE * self.curvature
        self.scales = np.where(sizes > 0, sizes, 1) ** -0.5

    def design(self, design: DeviceDesign, plan: GramPlan) -> DeviceDesign:
        sample = design.sample(plan.n_sampled).with_shift(self.centre[:, 0], self.scales[:, 0])
        return sample.in_single_precision() if plan.single else sample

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
    """The principal components of the standard columns, the leading ones first."""

    def __init__(self, design: DeviceDesign, standard: Standard) -> None:
        xp, self.standard = design.device.xp, standard
        (covariance,) = design.reduce(lambda block: [(block.X * block.weights).T @ block.X])
        self.basis = xp.flip(xp.linalg.eigh(covariance)[1], axis=1)
        # A column that the sample misses must not seem to have no curvature.
        seen = 0.2 / design.n_margins * design.device.get(xp.linalg.diagonal(covariance))[:, None]
        self.missed = np.maximum(0.3 * standard.curvature * standard.scales**2 - seen, 0)


class PrincipalModel:
    """Each margin has its own centre, its own Hessian among the leading components, and a diagonal in the others."""

    def __init__(
        self, design: DeviceDesign, components: Components, coef: Floats, stiffness: Floats, rank: int
    ) -> None:
        self.device, self.standard, self.basis, self.rank = design.device, components.standard, components.basis, rank
        xp, loss_at = self.device.xp, design.loss_at(self.standard.coef(coef))
        basis, noise = self.device.cast(self.basis, design.dtype), max(_noise(design), DAMPING)

        def work(block: Block) -> list[Array]:
            weights, values = block.weights * loss_at(block).variances(), block.X @ basis
            sums = xp.sum(weights, axis=0)[:, None], weights.T @ values, weights.T @ (values * values)
            return [*sums, weighted_grams(xp, values[:, :rank], weights)]

        totals, sums, squares, grams = design.reduce(work, gram_width(rank, design.n_margins))
        self.intercepts = 1 / xp.clip(totals + float(stiffness[-1, 0]), min=1e-30)
        self.centres = sums * self.intercepts
        ridged = self.basis * self.device.put(self.standard.stiffness(stiffness)[:-1] + components.missed)
        diagonal = xp.maximum(squares - sums * self.centres, noise * squares) + xp.sum(ridged * self.basis, axis=0)
        self.diagonal = xp.clip(diagonal[:, rank:], min=1e-30)
        grams += self.basis[:, :rank].T @ ridged[:, :rank] - sums[:, :rank, None] * self.centres[:, None, :rank]
        self.factor = Factor(self.device, grams, noise * squares[:, :rank], noise)

    def solve(self, gradient: Floats) -> Floats:
        xp, values = self.device.xp, self.device.put(self.standard.gradient(gradient)).T
        centred, last = values[:, :-1] @ self.basis - self.centres * values[:, -1:], values[:, -1:] * self.intercepts
        step = xp.concat([self.factor.solve(centred[:, : self.rank]), centred[:, self.rank :] / self.diagonal], axis=1)
        last = last - xp.sum(self.centres * step, axis=1, keepdims=True)
        return self.standard.step(self.device.get(xp.concat([self.basis @ step.T, last.T])))


class DeviceChoice(Choice):
    design: DeviceDesign
    announced_plan = None  # a Hessian saves nothing by sharing a pass

    def __init__(self, design: DeviceDesign) -> None:
        super().__init__(design)
        self.own_components: Components | None = None
        self.most_values = design.storage.room // (2 * 8 * COPIES)
        self.n_leading = min(RANK, design.n_columns, math.isqrt(self.most_values // design.n_margins))
        self.plan = replace(self.plan, single=self.plan.single and design.device.has_true_single)
        if self.plan.n_sampled is not None:  # rows are not drawn by their influence, so it takes more of them
            self.plan = replace(self.plan, n_sampled=max(4 * self.plan.n_sampled, design.n_rows // 16))

    def _sample_plan(self, size: int) -> GramPlan:
        """For a model in which each margin has a Hessian of this size."""
        least = max(ROWS_PER_COMPONENT * size * self.design.n_margins, ROWS_PER_COLUMN * self.design.n_columns)
        return replace(self.plan, n_sampled=self.plan.n_sampled and least)

    def _price(self, plan: GramPlan, products: float, size: int, n_factors: int) -> float:
        """Of a pass with so many products a row, and of some factors."""
        design = self.design
        if n_factors * size * size > self.most_values:
            return math.inf
        share = 1 if plan.n_sampled is None or 2 * plan.n_sampled > design.n_rows else plan.n_sampled / design.n_rows
        summing = share * design.n_rows * products * PRODUCT_COST * (1 if plan.single else 2)
        return share * self.pass_cost + summing + n_factors * size**3 * 2 * PRODUCT_COST + design.reading_cost

    def _prices(self) -> list[float]:
        size, n_margins, rank = self.design.n_columns + 1, self.design.n_margins, self.n_leading
        whole = self._price(whole_plan(self.plan, self.design), (size * n_margins) ** 2, size * n_margins, 1)
        if n_margins == 1:
            return [0, math.inf, math.inf, whole]
        blocks = self._price(self._sample_plan(size), n_margins * size**2, size, n_margins)
        principal = self._price(
            self._sample_plan(rank), size * (size + n_margins) + n_margins * rank**2, rank, n_margins
        )
        if self.own_components is None:
            principal += self._price(self._sample_plan(0), size**2, size, 1) + 8 * size**3 * PRODUCT_COST
        return [0, principal if size > 1.5 * rank > 0 else math.inf, blocks, whole]

    def _principal(self, objective: Objective, at: Iterate) -> Inverse:
        stiffness = objective.penalty.stiffness
        if self.own_components is None:
            standard = Standard(self.design, objective.moments, stiffness)
            self.own_components = Components(standard.design(self.design, self._sample_plan(0)), standard)
        design = self.own_components.standard.design(self.design, self._sample_plan(self.n_leading))
        return PrincipalModel(design, self.own_components, at.coef, stiffness, self.n_leading)

    def _held(self, objective: Objective, at: Iterate, plan: GramPlan, whole: bool) -> Any:
        """Leaves float32 for good once its rounding error shows in a factor."""
        stiffness = objective.penalty.stiffness
        standard = Standard(self.design, objective.moments, stiffness)
        hessian = DeviceHessian(standard.design(self.design, plan), standard, at.coef, stiffness, whole)
        if not plan.single or hessian.factor.noise_share <= MOST_NOISE:
            return hessian
        self.plan, hessian = replace(self.plan, single=False), None  # type: ignore[assignment]
        return self._held(objective, at, replace(plan, single=False), whole)

    def _blocks(self, objective: Objective, at: Iterate) -> Inverse:
        return self._held(objective, at, self._sample_plan(self.design.n_columns + 1), False)

    def _whole(self, objective: Objective, at: Iterate) -> Inverse:
        if at.coef.size <= MOST_HOST_SIZE and self.design.roughness == 1:
            return super()._whole(objective, at)
        return self._held(objective, at, whole_plan(self.plan, self.design), True)
