"""What `infer` returns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from fastlogit._designs.design import Design
from fastlogit._inference.effects import Sensitivity
from fastlogit._inference.firth import Profile
from fastlogit._inference.formula import FormulaColumns, callers_variables
from fastlogit._inference.model import Model
from fastlogit._inference.report import Report, p_value_text
from fastlogit._inputs.dask_detect import is_dask
from fastlogit._types import Floats

INTERCEPT = "Intercept"
MOST_NAMES = 10


class ChiSquaredTest(NamedTuple):
    statistic: float
    df: int
    p_value: float


class Prediction(NamedTuple):
    probability: Floats
    lower: Floats
    upper: Floats


class Likelihoods(NamedTuple):
    """Losses, which are minus the log-likelihoods without the binomial coefficients, and the log of those."""

    loss: float
    null_loss: float
    saturated_loss: float
    log_orderings: float


class InferenceResult:
    """The estimates of `infer`, with their uncertainty. Print it for a summary.

    Attributes
    ----------
    names : list of str
        The coefficients, the intercept first. With more than two classes they repeat for each class after the first,
        as ``"class: name"``.
    coef, std_err, z, p_value : ndarray of shape (len(names),)
        NaN where aliased.
    cov : ndarray of shape (len(names), len(names))
    classes : ndarray
        The first is the reference.
    aliased, separated : list of str
        The columns that have no estimate, and those whose estimates are infinite.
    converged : bool
    n_obs : float
        The number of rows, or the sum of `sample_weight`.
    log_likelihood, null_log_likelihood, deviance, null_deviance, aic, bic : float
    pseudo_r2 : float
        McFadden's.
    lr_test : (statistic, df, p_value)
        The likelihood-ratio test against the null model, which has only the intercept and the offset.
    """

    def __init__(
        self,
        model: Model,
        classes: np.ndarray,
        n_obs: float,
        likelihoods: Likelihoods,
        sensitivity: Sensitivity,
        *,
        lr_statistic: float,
        profiled: Design | None,
        converged: bool,
        separated: list[str],
        method: str,
    ) -> None:
        self._model, self._sensitivity, self._profiled, self._method = model, sensitivity, profiled, method
        self._limits: dict[float, Floats] = {}
        layout, terms = model.layout, model.terms
        self.classes, self.n_obs, self.converged, self.separated = classes, n_obs, converged, separated
        self.names = self._for_classes([INTERCEPT] * layout.fit_intercept + terms.names, classes[1:])
        self.aliased = [terms.names[at] for at in np.delete(np.arange(len(terms.names)), model.kept)]
        self.coef = model.padded(layout.unshifted(model.parameters, model.shift))
        self.std_err = model.padded(np.linalg.norm(layout.unshifted(model.root, model.shift), axis=1))
        self.z = self.coef / self.std_err

        loss, null_loss, saturated_loss, log_orderings = likelihoods
        self.log_likelihood, self.null_log_likelihood = log_orderings - loss, log_orderings - null_loss
        self.deviance, self.null_deviance = (max(2 * (value - saturated_loss), 0.0) for value in (loss, null_loss))
        self.aic = 2 * layout.size - 2 * self.log_likelihood
        self.bic = float(np.log(n_obs)) * layout.size - 2 * self.log_likelihood
        self.pseudo_r2 = 1 - loss / null_loss if null_loss else np.nan
        df = len(layout.slopes)
        self.lr_test = ChiSquaredTest(lr_statistic, df, float(chdtrc(df, lr_statistic)) if df else np.nan)

    @cached_property
    def _profile(self) -> Profile:
        assert self._profiled is not None
        return Profile(self._profiled, self._model.layout, self._model.parameters)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_profile"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_profiled" not in state:  # 0.1.0 pickled the profile itself
            self._profiled = getattr(vars(self).pop("_profile"), "design", None)

    def _for_classes(self, names: list[str], classes: np.ndarray) -> list[str]:
        return names if len(self.classes) == 2 else [f"{label}: {name}" for label in classes for name in names]

    @cached_property
    def cov(self) -> Floats:
        root = self._model.padded(self._model.layout.unshifted(self._model.root, self._model.shift))
        return root @ root.T

    @cached_property
    def p_value(self) -> Floats:
        if self._profiled is None:
            return 2 * ndtr(-np.abs(self.z))
        with np.errstate(all="ignore"):
            statistics = [self._profile.statistic(row[None]) for row in self._combinations()]
        return self._model.padded(chdtrc(1, statistics))

    def _combinations(self) -> Floats:
        """Each coefficient as a combination of the model's parameters."""
        return self._model.layout.unshifted(np.eye(self._model.layout.size), self._model.shift)

    def conf_int(self, level: float = 0.95) -> Floats:
        """Lower and upper limits, of shape (len(names), 2): Wald's, or from the profile likelihood for Firth's fit."""
        quantiles = _quantiles(level)
        if self._profiled is None:
            return self.coef[:, None] + self.std_err[:, None] * quantiles
        if level not in self._limits:
            with np.errstate(all="ignore"):
                limits = [[self._profile.limit(row, side) for side in quantiles] for row in self._combinations()]
            self._limits[level] = self._model.padded(np.array(limits))
        return self._limits[level].copy()

    def odds_ratios(self, level: float = 0.95) -> Report:
        """``exp(coef)``, as a table with `names`, `odds_ratio`, `lower`, `upper` and `p_value`."""
        with np.errstate(over="ignore"):
            ratio, (lower, upper) = np.exp(self.coef), np.exp(self.conf_int(level).T)
        columns = {"odds_ratio": ratio, "lower": lower, "upper": upper, "p_value": self.p_value.copy()}
        return Report(self.names, columns, [f"Odds ratios, with {100 * level:g}% intervals"], self._notes())

    def marginal_effects(self, level: float = 0.95) -> Report:
        """The derivative of the probability in each column, averaged over the rows of the fit.

        A table with `names`, `effect`, `std_err`, `z`, `p_value`, `lower` and `upper`. With more than two classes,
        it covers every class's probability.
        """
        quantiles, model = _quantiles(level), self._model
        found = np.array(self._sensitivity.effects(model.layout, model.parameters, model.root))
        padded = np.full((*found.shape[:2], len(model.terms.names)), np.nan)
        padded[..., model.kept] = found
        effect, error = padded.reshape(2, padded[0].size)
        with np.errstate(all="ignore"):
            z, (lower, upper) = effect / error, effect + quantiles[:, None] * error
        columns = {"effect": effect, "std_err": error, "z": z, "p_value": 2 * ndtr(-np.abs(z))}
        title = [f"Average marginal effects, with {100 * level:g}% intervals"]
        names = self._for_classes(model.terms.names, self.classes)
        return Report(names, columns | {"lower": lower, "upper": upper}, title, self._notes())

    def wald_tests(self) -> Report:
        """For each term, the test that all its coefficients are zero: `names`, `statistic`, `df` and `p_value`."""
        model, layout = self._model, self._model.layout
        members: dict[str, list[int]] = {term: [] for term in model.terms.owners}
        for parameter, column in zip(layout.slopes, np.tile(model.kept, layout.n_logits), strict=True):
            members[model.terms.owners[column]].append(parameter)
        statistic = np.array([model.wald_statistic(np.array(tested, np.intp)) for tested in members.values()])
        df = np.array([len(tested) for tested in members.values()], np.intp)
        columns = {"statistic": statistic, "df": df, "p_value": chdtrc(df, statistic)}
        return Report(list(members), columns, ["Wald tests"], self._notes())

    def predict(self, X: Any, offset: Any = None, level: float = 0.95) -> Prediction:
        """The `probability` for new rows, with the `lower` and `upper` limits of its confidence interval.

        With two classes each is a vector, for ``classes[1]``; with more, each has a column for every class.
        """
        if is_dask(X):
            raise ValueError("predict needs X in memory. Call it on each partition, with map_partitions or map_blocks.")
        context = callers_variables() if isinstance(self._model.terms.source, FormulaColumns) else {}
        found = self._model.predict(X, offset, _quantiles(level)[1], context)
        return Prediction(*(values[:, 1].copy() if len(self.classes) == 2 else values for values in found))

    def to_frame(self, level: float = 0.95) -> Any:
        """A pandas data frame of `coef`, `std_err`, `z`, `p_value`, `lower` and `upper`, indexed by name."""
        return self._summary(level).to_frame()

    def _summary(self, level: float = 0.95) -> Report:
        lower, upper = self.conf_int(level).T
        columns = {"coef": self.coef, "std_err": self.std_err, "z": self.z, "p_value": self.p_value}
        outcome = self.classes[1] if len(self.classes) == 2 else "each class"
        title = [
            f"Log odds of {outcome} against {self.classes[0]}, from {self.n_obs:,.10g} observations",
            f"{self._method}; {100 * level:g}% {'Wald' if self._profiled is None else 'profile-likelihood'} intervals",
        ]
        fit = [
            f"Log-likelihood {self.log_likelihood:,.2f}, deviance {self.deviance:,.2f}, AIC {self.aic:,.2f}, "
            f"BIC {self.bic:,.2f}, McFadden's R² {self.pseudo_r2:.4f}"
        ]
        if (test := self.lr_test).df:
            fit += [
                f"Likelihood ratio against the null model: {test.statistic:,.2f} on {test.df:,} df, "
                f"p-value {p_value_text(test.p_value)}"
            ]
        return Report(self.names, columns | {"lower": lower, "upper": upper}, title, fit + self._notes())

    def _notes(self) -> list[str]:
        lists = {
            "Reference levels": list(self._model.terms.references.values()),
            "Aliased, so not estimated": self.aliased,
            "Separated, so the estimates and their errors mean nothing (try firth=True)": self.separated,
        }
        notes = [f"{heading}: {listed(names)}" for heading, names in lists.items() if names]
        return notes if self.converged or self.separated else [*notes, "The fit did not converge."]

    def __repr__(self) -> str:
        return repr(self._summary())

    def _repr_html_(self) -> str:
        return self._summary()._repr_html_()


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
    return ", ".join(map(repr, names[:MOST_NAMES])) + more


def _quantiles(level: float) -> Floats:
    if not 0.5 <= level < 1:
        raise ValueError(f"level is the confidence level, such as 0.95, and must be in [0.5, 1); got {level!r}.")
    return np.array([1, -1]) * ndtri((1 - level) / 2)
