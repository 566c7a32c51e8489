"""Random intercepts."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import block_diag
from scipy.special import chdtrc

from fastlogit._cached import cached_property
from fastlogit._designs.design import Design
from fastlogit._designs.joint import JointDesign
from fastlogit._designs.local import LocalDesign
from fastlogit._designs.storage import Storage
from fastlogit._inference import aliasing, likelihood, rows
from fastlogit._inference.delta import quantiles
from fastlogit._inference.effects import Sensitivity
from fastlogit._inference.families import Family, Problem
from fastlogit._inference.grouped import GroupedModel, LevelEffects
from fastlogit._inference.groupings import Factors, Grouping
from fastlogit._inference.information import Whitening
from fastlogit._inference.layout import Layout
from fastlogit._inference.likelihood import Estimate
from fastlogit._inference.model import Model
from fastlogit._inference.profile import PROFILE_TOL, Likelihood, Profile, Trial
from fastlogit._inference.report import Report, p_value_text
from fastlogit._inference.result import InferenceResult
from fastlogit._losses.levels import within
from fastlogit._losses.links import Integrated, Response
from fastlogit._losses.marginal import MOST_DEVIATION, Marginal
from fastlogit._problem import Status
from fastlogit._types import Floats, Indices

FIT_TOL, DIFFERENCE, NEGLIGIBLE = 1e-6, 1e-5, 1e-3  # in standard errors; the last of a deviation, which is then zero
RUNAWAY = 30  # a deviation so large has no finite estimate, or none that a rule can integrate
LAPLACE_IS_POOR = "Most levels of a factor have only one outcome, where Laplace's method can be far off."


def _far_moves(design: Any, layout: Layout, parameters: Floats, root: Floats) -> Floats:
    """For each direction, the most that it moves a margin, as a share of 30 plus its size: an outlier's is huge."""
    coefs = np.hstack([layout.to_coef(each)[design.others] for each in (parameters, *root.T)])
    margins = np.abs(rows.margins(design.source.storage, coefs))
    return (margins[1:] / (30 + margins[0])).max(axis=1)


class MarginalLikelihood(Likelihood):
    farthest, has_ray = math.inf, False
    last: tuple[Trial, Floats] | None = None

    def model_root(self) -> Floats:
        """The expansion's second derivatives are only a model, which BFGS's updates correct over short steps."""
        trial, (before, root) = self.trial, self.last or (None, None)
        if before is None or root is None or not abs(before.value - trial.value) < 2:
            root = trial.inverse.root
        else:
            step, change = trial.parameters - before.parameters, self.layout.pick(trial.gradient - before.gradient)
            if (curvature := step @ change) > 1e-12:
                root = np.column_stack([root - np.outer(step, change @ root) / curvature, step / curvature**0.5])
        self.last = trial, root
        if self.has_ray:  # a step along what separated rows no longer measure would be wild
            return root[:, _far_moves(self.design, self.layout, trial.parameters, root) < 3000]
        return root

    def evaluate(self, coef: Floats, is_rough: bool) -> tuple[float, Floats]:
        """A descent ends once a deviation is past the `farthest`."""
        value, gradient = super().evaluate(coef, is_rough)
        return value, gradient * (self.point.curvature.deviations.max() < self.farthest)

    def lower_minimum(self, at: Trial, fixed: Floats | None) -> Trial | None:
        """The gradient is zero at a deviation of zero, even where the loss falls from there."""
        near, own = at.point.curvature, slice(-self.layout.n_deviations, None)
        is_stuck = (near.deviations < 0.01) & (near.slopes < -1e-3 * near.deviations)
        if not (is_stuck := is_stuck if fixed is None else is_stuck & ~fixed[:, own].any(axis=0)).any():
            return None
        start = at.parameters.copy()
        start[own][is_stuck] = 0.3
        found = self.minimum(start, fixed, FIT_TOL if fixed is None else PROFILE_TOL)[0]
        return found if found.value < at.value - 1e-8 else None


class _Problem(Problem):
    def likelihood(self) -> MarginalLikelihood:
        return MarginalLikelihood(self.design, self.layout)

    def least_loss(self) -> float:
        first, best, converged = self._descended()
        self.warn_unless(converged or first.ray is not None)
        return best.value if best else first.loss

    def _descended(self) -> tuple[Estimate, Trial | None, bool]:
        """The plain fit, which has any separation that this one does; the best point from there, and if it is one."""
        design: Any = self.design
        objective, ones = self.likelihood(), np.ones(self.layout.n_deviations)
        first = likelihood.maximise(design.source, Layout(design.source.n_columns, 1, self.layout.fit_intercept))
        if first.status is Status.SEPARATED:
            return first, None, False
        objective.farthest, objective.has_ray = 1.5 * RUNAWAY, first.ray is not None
        best, converged = objective.minimum(np.append(1.1 * first.parameters, ones / len(ones) ** 0.5), None, FIT_TOL)
        if best.value > first.loss + 1e-6:
            best, converged = objective.at(self.layout.to_coef(np.append(first.parameters, 0 * ones))), True
        if lower := objective.lower_minimum(best, None):
            best, converged = objective.minimum(lower.parameters, None, FIT_TOL)
        return first, best, converged and best.point.curvature.deviations.max() < RUNAWAY

    def maximise(self) -> Estimate:
        design: Any = self.design
        (first, best, converged), zeros = self._descended(), np.zeros(self.layout.n_deviations)
        plain = Layout(design.source.n_columns, 1, self.layout.fit_intercept)
        ray = None if first.ray is None else self.layout.to_coef(np.append(plain.from_coef(first.ray), zeros))
        if best is None:
            inverse = replace(first.inverse, root=block_diag(first.inverse.root, np.eye(len(zeros))))
            return Estimate(np.append(first.parameters, zeros), first.loss, inverse, first.status, ray)
        parameters, root = best.parameters.copy(), best.inverse.root
        is_zero = np.abs(parameters[plain.size :]) < NEGLIGIBLE * np.linalg.norm(root[plain.size :], axis=1).clip(max=1)
        root = root * np.append(np.ones(plain.size), np.copysign(1, parameters[plain.size :]))[:, None]
        parameters[plain.size :] = np.abs(parameters[plain.size :]) * ~is_zero
        is_left = np.append(np.zeros(plain.size, bool), is_zero)
        if ray is not None:  # nor can a difference measure what separated rows leave of the information
            is_left |= _far_moves(design, self.layout, parameters, root) > 30
        value, inverse, is_minimum = self._by_differences(parameters, root, ~is_left)
        status = first.status if ray is not None else Status.CONVERGED if converged and is_minimum else Status.STALLED
        return Estimate(parameters, value, inverse, status, ray)

    def _by_differences(
        self, parameters: Floats, root: Floats, is_measured: np.ndarray
    ) -> tuple[float, Whitening, bool]:
        """The loss, the inverse information from the exact gradient along a model's root, and if that is positive."""
        design, layout, directions = self.design, self.layout, root[:, is_measured]
        points = (design.evaluate(layout.to_coef(parameters + DIFFERENCE * own)) for own in [*directions.T, 0])
        gradients = np.array([layout.pick((last := point).gradient) for point in points]) @ directions
        changes, information = (gradients[:-1] - gradients[-1]) / DIFFERENCE, np.eye(layout.size)
        information[np.ix_(is_measured, is_measured)] = (changes + changes.T) / 2
        is_positive = bool(np.isfinite(information).all() and np.linalg.eigvalsh(information)[0] > 1e-6)
        inverse = Whitening.of(information if is_positive else np.eye(layout.size))
        return last.loss, replace(inverse, root=root @ inverse.root), is_positive


@dataclass(frozen=True)
class MixedModel(GroupedModel):
    """The `effects` are the conditional modes."""

    factor_order: list[int] = field(default_factory=list)  # each factor's place among the deviations
    shifts: Any = None  # levels x parameters: the modes' derivatives
    covariance: Any = None  # sparse: the modes' conditional one, between levels that share a row
    argument = "random"

    @property
    def deviations(self) -> Floats:
        return self.parameters[-self.layout.n_deviations :][self.factor_order]

    def averaged(self) -> Model:
        return _Population(**{each.name: getattr(self, each.name) for each in fields(Model)})

    def _scaled(self, storage: Storage, offset: Floats | None, groups: Indices | None) -> tuple[Floats, Floats]:
        """A new group's intercept is at its median, with all its variance."""
        assert groups is not None
        numbers = np.broadcast_to(self.numbers(groups), (len(groups), storage.shape[0])).T
        members = sp.csr_array(
            (numbers.ravel() >= 0, numbers.clip(0).ravel(), np.arange(0, numbers.size + 1, len(groups))),
            (len(numbers), len(self.effects)),
            float,
        )
        variances, root = (numbers < 0) @ self.deviations**2, self.uncertainty.root
        for first, second in np.ndindex(len(groups), len(groups)):
            is_known = (numbers[:, first] >= 0) & (numbers[:, second] >= 0)
            variances += is_known * np.ravel(self.covariance[numbers[:, first], numbers[:, second]])
        for block, array in rows.blocks(storage, len(root)):

            def derivative(root: Floats, array: Any = array, shifts: Floats = members[block] @ self.shifts) -> Floats:
                return array @ (own := self.by_predictor(root)[:, 0])[:-1] + own[-1] + shifts @ root

            variances[block] += self.uncertainty.through(derivative).errors() ** 2
        return self.predictors(storage, offset) + (members @ self.effects)[:, None], np.sqrt(variances)[:, None]


class _Population(Model):
    """Its probabilities are averages over the random intercepts, whose total deviation is a second predictor."""

    @property
    def response(self) -> Response:
        return Integrated(self.link)

    def by_predictor(self, values: Floats) -> Floats:
        deviations, first = self.parameters[-self.layout.n_deviations :], super().by_predictor(values)
        second = np.zeros_like(first)
        second[-1] = deviations / (np.linalg.norm(deviations) or 1) @ values[-len(deviations) :]
        return np.concatenate([first, second], axis=1)

    def offsets(self, offset: Floats | None) -> Any:
        return 0.0 if offset is None else offset.T * [1, 0]


@dataclass(frozen=True)
class Mixed(Family):
    factors: Factors
    fit_intercept: bool
    share_with_both: float  # of a factor's levels, that have both outcomes: the least
    model = MixedModel

    @classmethod
    def of(cls, groupings: list[Grouping], design: LocalDesign, fit_intercept: bool) -> Mixed:
        factors = Factors.of(groupings, rows.weights_of(design) > 0)
        y, counts, shares = design.y[factors.origins], np.diff(factors.firsts), []
        for k, (at, codes) in enumerate(zip(factors.order, factors.codes, strict=True)):
            name = groupings[at].name
            if counts[k] < 2:
                raise ValueError(f"random needs at least 2 levels, but {name!r} has one.")
            shares.append(np.count_nonzero(np.bincount(codes, y) * np.bincount(codes, 1 - y)) / counts[k])
            if not shares[-1]:
                raise ValueError(
                    f"No level of {name!r} has both outcomes, as when each is a single row, so its variance has no "
                    "finite estimate."
                )
            for other in np.flatnonzero(counts[:k] == counts[k]):
                if len(np.unique(codes * factors.firsts[-1].astype(np.intp) + factors.codes[other])) == counts[k]:
                    twin = groupings[factors.order[other]].name
                    raise ValueError(f"{twin!r} and {name!r} group the rows alike, so only one can have a variance.")
        return cls(factors, fit_intercept, min(shares))

    @property
    def groupings(self) -> list[Grouping]:  # type: ignore[override]
        return self.factors.groupings

    def method(self, design: Design, covariance: Any) -> str:
        how = "adaptive Gauss-Hermite quadrature" if len(self.groupings) == 1 else "Laplace's method"
        return f"Maximum likelihood by {how}"

    def problem(self, design: Design) -> Problem:
        assert isinstance(design, LocalDesign)
        design.check_finite()  # while the rows have their own numbers
        source = (columns := aliasing.identified(design.rows(self.factors.origins), self.fit_intercept)).full_rank
        assert isinstance(source, LocalDesign)
        joint = JointDesign(source, loss := Marginal(self.factors.levels(source)), design, self.factors.origins)
        return _Problem(joint, Layout(joint.n_columns, 1, self.fit_intercept, 0, loss.n_own), columns)

    def completed(self, model: Model, problem: Any) -> Model:
        design, order = problem.design, self.factors.order
        near, levels = design.evaluate(model.layout.to_coef(model.parameters)).curvature, design.loss.levels
        modes = near.modes * (near.ridge < 1e15)
        shifts = [-within(near.system, near.weights, np.ones((int(self.fit_intercept), design.n_rows)), 1e-7)[1]]
        shifts += [-within(near.system, near.weights, block, 1e-7)[1] for _, block in design.column_blocks()]
        for k, deviation in enumerate(near.deviations):
            pulls = 2 * near.ridge * modes / deviation * (np.repeat(range(len(order)), np.diff(levels.firsts)) == k)
            shifts.append(near.system.solve(None, pulls, 0)[0])
        facts: dict[str, Any] = {"lookups": self.factors.lookups(), "factor_order": np.argsort(order).tolist()}
        facts |= {"covariance": design.loss.determinant.inverse(near.weights, near.ridge), "effects": modes}
        facts["shifts"] = np.vstack(shifts).T
        return replace(model, **facts)

    def sensitivity(self, model: Model, design: Any, covariance: Any) -> Sensitivity:
        population, source, weights = model.averaged(), design.source, rows.weights_of(design.source)
        predictors = population.predictors(source.storage, source.offset)
        _, slopes, bends = population.response.derivatives(predictors, np.array([1.0, 0.0]))
        assert bends is not None
        sums = rows.column_sums(source, weights * bends[:, 0].T)
        second = np.tensordot(sums, population.by_predictor(np.eye(model.layout.size)), 2)
        total = np.reshape(weights @ slopes[:, 0, 0], (1, 1))
        return Sensitivity(total, model.layout.to_coef(second).T[None, None], float(weights.sum()))


class MixedResult(InferenceResult):
    """With `random`, `coef` has the fixed effects, and the null model has the random intercepts.

    Attributes
    ----------
    random_std, icc : dict
        For each factor, its standard deviation, and its share of the variance on the link's scale.
    random_effects : dict
        For each factor, a mapping from its levels to their conditional modes, which has their `std_err` too.
    """

    _model: MixedModel
    _deferred = (*InferenceResult._deferred, "_components")
    _refused = dict.fromkeys(["influence", "bootstrap", "scan", "validate"], "random")

    def _describe(self, problem: Problem, family: Any) -> None:
        names, deviations = list(self._model.lookups), self._model.deviations
        deviations = deviations if np.isfinite(self.std_err).any() or self.converged else deviations * np.nan
        self.random_std = dict(zip(names, deviations.tolist(), strict=True))
        shares = deviations**2 / (deviations @ deviations + self._model.link.variance)
        self.icc = dict(zip(names, shares.tolist(), strict=True))
        texts = (f"{name!r} ({len(used):,} levels)" for name, used in zip(names, family.factors.used, strict=True))
        self._grouping_notes = [f"Random intercepts: {', '.join(texts)}"]
        if len(names) > 1 and family.share_with_both < 0.5:
            self._grouping_notes += [LAPLACE_IS_POOR]

    @cached_property
    def random_effects(self) -> dict[str, LevelEffects]:
        model, errors, found = self._model, np.sqrt(self._model.covariance.diagonal()), {}
        for name, deviation in self.random_std.items():
            labels, numbers = model.sorted_levels(name)
            columns = {"estimate": model.effects[numbers], "std_err": errors[numbers] * (deviation > 0)}
            found[name] = LevelEffects(labels, columns, f"Conditional modes of {name}")
        return found

    def variance_components(self, level: float = 0.95) -> Report:
        """A table of each factor's `std`, its profile limits `lower` and `upper`, and its `icc`.

        `statistic` and `p_value` are the likelihood-ratio test that it is zero, which allows for the boundary.
        """
        return self._components if level == 0.95 else self._profiled_components(level)

    @cached_property
    def _components(self) -> Report:
        return self._profiled_components(0.95)

    def _profiled_components(self, level: float) -> Report:
        model, (low, high), figures = self._model, quantiles(level), np.full((len(self.icc), 3), np.nan)
        problem, fixed = self._rows_for("variance_components").problem, np.eye(model.layout.size)[-len(figures) :]
        with np.errstate(all="ignore"):
            profile = Profile(problem.likelihood(), model.parameters)
            for at, (own, deviation) in enumerate(
                zip(fixed[model.factor_order], self.random_std.values(), strict=True)
            ):
                if deviation < RUNAWAY and (self.converged or self.separated):
                    statistic = profile.statistic(own[None]) if deviation else 0.0
                    lower = profile.limit(own, low, deviation) if statistic > low**2 else 0.0
                    upper = profile.limit(own, high, MOST_DEVIATION - deviation)
                    figures[at] = lower, upper if upper < 0.99 * MOST_DEVIATION else math.inf, statistic
        lower, upper, statistics = figures.T
        columns = {"std": np.array([*self.random_std.values()]), "lower": lower, "upper": upper}
        columns |= {"icc": np.array([*self.icc.values()]), "statistic": statistics}
        columns["p_value"] = np.where(statistics == 0, 1, chdtrc(1, statistics) / 2)
        return Report(list(self.icc), columns, [f"Random intercepts, with {100 * level:g}% profile intervals"])

    def _summary(self) -> Report:
        lines = [
            f"{name}: standard deviation {std:.4f} (95% profile interval {lower:.4f} to {upper:.4f}), "
            f"ICC {icc:.4f}; likelihood ratio against zero {statistic:,.2f}, p-value {p_value_text(p_value)}"
            for name, std, lower, upper, icc, statistic, p_value in self._components._lines()
        ]
        return super()._summary().extended({}, lines)
