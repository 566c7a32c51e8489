"""The estimator that chooses its penalty by cross-validation."""

from __future__ import annotations

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.model_selection import GroupKFold
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing

from fastlogit import _threads
from fastlogit._device.arrays import is_foreign
from fastlogit._errors import NamingColumns, ParameterError
from fastlogit._estimators import parameters, penalties, reporting, scoring
from fastlogit._estimators.accuracy import scored_labels
from fastlogit._estimators.estimator import Estimator
from fastlogit._estimators.grid import Scales
from fastlogit._estimators.leave_one_out import LeftOutSearch
from fastlogit._estimators.parameters import BOOLEAN, RULES, UNSET, Rule, choice, integer, number, numbers
from fastlogit._estimators.search import Search
from fastlogit._estimators.splits import RowDesign, Split, is_count, make_splits
from fastlogit._estimators.walk import Walk, suits_dual
from fastlogit._inputs import vectors
from fastlogit._inputs.batch import Batch
from fastlogit._inputs.dask_detect import check_same_order
from fastlogit._inputs.data import Data, read_data, with_class_weight
from fastlogit._inputs.pairing import check_row_order
from fastlogit._inputs.schema import Reading
from fastlogit._inputs.targets import as_indicators
from fastlogit._problem import Problem
from fastlogit._types import Floats

N_STRENGTHS = 10  # by default
WIDE_STEPS = -3, 1.5  # the ends of so many, in strides from the walk's best
TINY_COST = 5e4  # of a Hessian: with less, all of them take a few milliseconds

_RULES = RULES | {
    "scoring": choice(None, hidden=(*UNSET, *get_scorer_names()), otherwise=Rule(callable, "a scorer or its name")),
    "solver": choice("auto", "newton", "sgd", *parameters.SKLEARN_SOLVERS, hidden=UNSET),
    "cv": choice(None, "loo", hidden=UNSET, otherwise=Rule(lambda _: True, "a count, a splitter")),
    "refit": BOOLEAN,
    "one_standard_error": BOOLEAN,
    "use_legacy_attributes": choice(hidden=UNSET, otherwise=BOOLEAN),
}


class LogisticRegressionCV(Estimator):
    """`LogisticRegression` with the strength and the mix of its penalty chosen by cross-validation.

    Every fit that it reports meets `tol`. The folds share X, and each starts a strength from its neighbours.

    Parameters
    ----------
    Cs : int or array-like, optional
        1 / alphas, or their number. Give `Cs` or `alphas`, not both.
    alphas : int or array-like, optional
        The strengths to try. An int asks for that many, evenly spaced in logarithm over the range that matters for X.
        By default there are ten; but a ridge that log loss chooses, unless X is tiny, gets only three or more around
        the turn of that loss.
    l1_ratios : array-like, default=(0.0,)
        The shares of the L1 norm to try.
    penalty : {"auto", "l2", "l1", "elasticnet"}, default="auto"
        "auto" and "elasticnet" follow `l1_ratios`.
    cv : int, "loo", splitter or iterable of (train, test), optional
        An int asks for that many stratified folds; the default is 5. They keep each of `fit`'s `groups` whole.
        "loo" is approximate leave-one-out. It counts as one fold, whose fits are of all rows.
    scoring : str or callable, optional
        A scikit-learn scorer or its name; by default log loss chooses, and `score` gives the accuracy.
        Of penalties with equal scores, the one with the least held-out log loss is chosen.
    refit : bool, default=True
        Fit all rows at the best mean score. If False, average each fold's own best coefficients and penalties.
    one_standard_error : bool, default=False
        At the best `l1_ratio`, choose the strongest penalty whose mean score is within a standard error of the best.
    use_legacy_attributes : bool, default=False
        Lay out `C_`, `alpha_`, `l1_ratio_`, `scores_`, `coefs_paths_` and `n_iter_` by class, as scikit-learn did
        before 1.10. With `l1_ratios=None` they have no axis for it.
    verbose : int, default=0
        If positive, show a progress bar over the fits.
    fit_intercept, dual, solver, tol, max_iter, class_weight, n_jobs, intercept_scaling, multi_class, random_state
        As in `LogisticRegression`. Class weights come from all rows, and weigh the held-out scores too.
    penalty_factor, penalty_groups, lower_bounds, upper_bounds, standardize, handle_unknown, handle_missing, labels
        As in `LogisticRegression`. Each fold standardises by its own training rows.
    device : str, optional
        As in `LogisticRegression`.

    Attributes
    ----------
    alpha_, C_, l1_ratio_ : float
        The chosen penalty.
    alphas_, Cs_ : ndarray of shape (n_alphas,)
    l1_ratios_ : ndarray of shape (n_l1_ratios,)
    scores_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas)
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas, len(coef_), n_columns + fit_intercept)
        The intercept comes last.
    n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_alphas)
    loo_proba_ : ndarray of shape (n_rows, n_classes)
        With cv="loo", each row's probabilities by the fit of the other rows, at the chosen penalty.
    converged_ : bool
        Whether every fit converged.
    coef_, intercept_, classes_, coef_names_, column_importances_, n_features_in_, feature_names_in_
        As in `LogisticRegression`.
    solver_, history_, gap_, route_
        As there, for the final fit.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from fastlogit import LogisticRegressionCV
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> model = LogisticRegressionCV(standardize=True).fit(X, y)
    >>> round(model.alpha_), model.scores_.shape
    (2, (5, 1, 10))
    """

    __metadata_request__score: ClassVar = {"sample_weight": UNUSED, "offset": True}  # the scorer asks for weights

    alpha_: Any
    C_: Any
    l1_ratio_: Any
    scores_: Any
    coefs_paths_: Any

    def __init__(
        self,
        Cs: Any = None,
        *,
        alphas: Any = None,
        l1_ratios: Any = (0.0,),
        penalty: str | None = "auto",
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        scoring: Any = None,
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        multi_class: str = "auto",
        random_state: Any = None,
        use_legacy_attributes: bool = False,
        one_standard_error: bool = False,
        penalty_factor: Any = None,
        lower_bounds: Any = None,
        upper_bounds: Any = None,
        standardize: bool = False,
        handle_unknown: str = "ignore",
        handle_missing: str = "error",
        labels: str = "class",
        penalty_groups: Any = None,
        device: str | None = None,
    ) -> None:
        self.Cs = Cs
        self.alphas = alphas
        self.l1_ratios = l1_ratios
        self.penalty = penalty
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.multi_class = multi_class
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes
        self.one_standard_error = one_standard_error
        self.penalty_factor = penalty_factor
        self.lower_bounds = lower_bounds
        self.upper_bounds = upper_bounds
        self.standardize = standardize
        self.handle_unknown = handle_unknown
        self.handle_missing = handle_missing
        self.labels = labels
        self.penalty_groups = penalty_groups
        self.device = device

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, **params: Any) -> Self:
        """Choose the penalty and fit the model. If this raises an error, the estimator stays as it was.

        Parameters
        ----------
        X, y, sample_weight, offset
            As in `LogisticRegression.fit`. The weights and the offset count in the held-out scores too.
        **params
            `groups`, whose rows stay in one fold. With metadata routing, whatever the splitter and the scorer request.
        """
        parameters.check_parameters(type(self).__name__, vars(self), _RULES)
        check_row_order({"X": X, "y": y, "sample_weight": sample_weight, "offset": offset, **params})
        ratios = self._l1_ratios()
        self._check_solver(ratios.max())
        how: dict[str, Any] = {"reading": Reading(self.handle_missing, device=self.device), "labels": self.labels}
        with _threads.using(self.n_jobs):
            data = read_data(X, y, sample_weight, offset, allow_one_class=True, allow_device=True, **how)
            with NamingColumns(data.schema.given_names):
                data = with_class_weight(data, self.class_weight, allow_one_class=True)
                shape = self._penalty_shape(data)
                given = self._strengths()
                search = self._search(*self._splits_and_scoring(X, data, sample_weight, params), shape, given, ratios)
                alphas, chosen = search.alphas, search.choose(not self.refit, self.one_standard_error)
                _, at_ratio, at_alpha = chosen
                alpha, ratio = _mean(alphas[at_alpha]), _mean(ratios[at_ratio])
                if search.failure is not None:
                    reporting.warn_unless_converged(search.failure, data, self.max_iter)
                penalty = shape.at(alpha, ratio)
                if not self.refit or (penalty.has_free_intercept and data.has_one_class):
                    self._set_fit(search.mean_coef(chosen), data)
                else:  # dual ascent takes no start, and is quicker than a method that does
                    is_dual = self.solver != "sgd" and suits_dual(Problem(data.design, penalty))
                    self._fit_penalty(data, penalty, None if is_dual else search.mean_coef(chosen))
        with np.errstate(divide="ignore", over="ignore"):
            Cs = (
                numbers("Cs", self.Cs, number(0, ends="(]"))
                if self._has_Cs and not isinstance(given, int)
                else 1 / alphas
            )
        C = _mean(Cs[at_alpha])
        self.alpha_, self.C_ = (1 / C, C) if self._has_Cs else (alpha, 1 / alpha if alpha else np.inf)
        self.alphas_, self.Cs_, self.l1_ratios_, self.l1_ratio_ = alphas, Cs, ratios, ratio
        self.scores_, self.n_iter_ = search.scores, search.n_iter
        self.coefs_paths_ = search.coefs[..., : data.design.n_columns + self.fit_intercept, :].swapaxes(3, 4)
        self.converged_ &= search.failure is None
        self.__dict__.pop("loo_proba_", None)
        if isinstance(search, LeftOutSearch):
            self.loo_proba_ = search.probabilities
        if self.use_legacy_attributes not in (False, *UNSET):
            self._use_legacy_layout()
        return self

    @property
    def _has_Cs(self) -> bool:
        return _is_set(self.Cs)

    @property
    def _cv(self) -> Any:
        return self.cv if _is_set(self.cv) and not self._is_loo else None

    @property
    def _is_loo(self) -> bool:
        return isinstance(self.cv, str) and self.cv == "loo"

    def _strengths(self) -> Floats | int | None:
        """The alphas, or their number, if either is given."""
        name, given = ("Cs", self.Cs) if self._has_Cs else ("alphas", self.alphas)
        if self._has_Cs and not (self.alphas is None or (isinstance(self.alphas, int) and self.alphas == 10)):
            raise ParameterError("You must set either 'alphas' or 'Cs', but not both.")
        if isinstance(given, int | np.integer):
            parameters.check_parameters(type(self).__name__, {name: given}, {name: integer(1)})
            parameters.check_path_size(given, 1, 1)
            return int(given)
        if not self._has_Cs:
            return None if given is None else numbers(name, given, number(0))
        Cs = numbers(name, given, number(0, ends="(]"))
        penalties.strength("auto", Cs.min(), None)  # refuses a C whose reciprocal overflows
        return 1 / Cs

    def _search(
        self,
        splits: list[Split],
        fold_scorer: scoring.FoldScorer,
        shape: penalties.PenaltyShape,
        alphas: Floats | int | None,
        ratios: Floats,
    ) -> Search:
        design = fold_scorer.data.design
        if self._is_loo:
            if isinstance(alphas, int):
                parameters.check_path_size(len(ratios) * alphas, design.n_margins, design.n_columns)
                alphas = _spaced(Scales(design, shape).strength_range(ratios), alphas)
            with reporting.counting_bar(None if alphas is None else alphas.size * ratios.size, self.verbose) as advance:
                return LeftOutSearch(self, fold_scorer, shape, alphas, ratios, advance)
        if not isinstance(alphas, np.ndarray):
            count, scales = alphas or N_STRENGTHS, Scales(design, shape)
            parameters.check_path_size(len(splits) * len(ratios) * count, design.n_margins, design.n_columns)
            if ratios.any() or design.loss.is_multilabel or not len(scales.columns):
                ends = scales.strength_range(ratios)
            else:
                is_brief = alphas is None and len(ratios) == 1 and self._needs_only_the_turn(fold_scorer)
                with reporting.counting_bar(None, self.verbose and is_brief) as advance:
                    walk = Walk(self, fold_scorer.data, splits, scales, not is_brief, advance)
                    if is_brief:
                        depths = walk.finish()
                        search = Search(self, fold_scorer, splits, walk.alphas(np.array(depths)), ratios)
                        search.take(walk, depths)
                        return search
                ends = tuple(walk.alphas(walk.depth + np.array(WIDE_STEPS)))
                del walk  # with its solvers' copies
            alphas = _spaced(ends, count)
        search = Search(self, fold_scorer, splits, alphas, ratios)
        with reporting.counting_bar(search.scores.size, self.verbose) as advance:
            search.fit(advance)
        return search

    def _needs_only_the_turn(self, fold_scorer: scoring.FoldScorer) -> bool:
        """Whether the least mean log loss decides, and more strengths would take noticeable time."""
        is_plain = self.solver != "sgd" and self.refit and not (self.one_standard_error or fold_scorer.one_versus_rest)
        return is_plain and fold_scorer.scorer == "neg_log_loss" and fold_scorer.data.design.hessian_cost() > TINY_COST

    def _l1_ratios(self) -> Floats:
        if self.penalty in (None, "none"):
            raise ParameterError("LogisticRegressionCV needs a penalty to choose. Put 0 among the alphas to try none.")
        if self.penalty in ("l1", "l2") or (not _is_set(self.l1_ratios) and self.penalty != "elasticnet"):
            return np.array([float(self.penalty == "l1")])
        return numbers("l1_ratios", self.l1_ratios, number(0, 1, "[]"))

    def _splits_and_scoring(
        self, X: Any, data: Data, sample_weight: Any, params: dict[str, Any]
    ) -> tuple[list[Split], scoring.FoldScorer]:
        design = data.design
        if not isinstance(design, RowDesign):
            raise TypeError("LogisticRegressionCV needs X in memory.")
        # Class weights count in the scores too, but are no cause for a warning that the scorer takes none.
        is_weighted = design.weights is not None and (
            sample_weight is not None or scoring.takes_weights(self._scorer())
        )
        for_splitter, for_scorer = self._route("fit", design.weights if is_weighted else sample_weight, params)
        if self._scorer_name in scoring.BUILT_IN and for_scorer.keys() <= {"sample_weight"}:
            scorer: Any = self._scorer_name
        elif self.labels == "soft" and self._scorer_name:
            raise ParameterError(
                f"With labels='soft', scoring must be 'accuracy', 'neg_log_loss' or a callable. Got {self.scoring!r}."
            )
        else:
            scorer = self._scorer()
        if self._is_loo and for_splitter.get("groups") is not None:
            raise ValueError("cv='loo' leaves out single rows, and so would split groups. Use folds, such as cv=5.")
        splits = [] if self._is_loo else make_splits(self._cv, X, design, scoring.plain_columns(for_splitter))
        one_versus_rest = self._goes_one_versus_rest(len(data.classes))
        return splits, scoring.FoldScorer(
            X, data, scorer, scoring.plain_columns(for_scorer), one_versus_rest, self.labels
        )

    def _use_legacy_layout(self) -> None:
        labels = self.classes_.tolist()[-len(self.coef_) :]

        def laid_out(values: np.ndarray) -> np.ndarray:
            return values[:, 0] if self.l1_ratios is None or self.penalty in ("l1", "l2") else values.swapaxes(1, 2)

        self.scores_ = {label: laid_out(self.scores_) for label in labels}
        self.coefs_paths_ = {label: laid_out(self.coefs_paths_[..., k, :]) for k, label in enumerate(labels)}
        self.n_iter_ = laid_out(self.n_iter_)[None]
        self.alpha_, self.C_, self.l1_ratio_ = np.outer([self.alpha_, self.C_, self.l1_ratio_], np.ones(len(labels)))

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, **score_params: Any) -> float:
        """The score that `scoring` names, or else the accuracy. `score_params` reach the scorer by metadata routing."""
        arguments = self._route("score", sample_weight, score_params)[1]
        self._check_fitted()
        check_row_order({"X": X, "y": y, "sample_weight": sample_weight, **score_params})
        if not _is_set(self.scoring) or self.scoring == "accuracy":
            return super().score(X, y, arguments.get("sample_weight"), offset)
        batch = Batch(X, y, sample_weight, self._checked_offset(offset))
        check_same_order(X, "y", None)  # the scorer computes the predictions by themselves
        if self.labels == "class":
            scored_labels(batch, self.classes_)
        model: Any = self
        if offset is not None or is_foreign(X):
            model = scoring.model_to_score(self._stacked_coef(), self, X, offset, handle_unknown=self.handle_unknown)
        if self._scorer_name == "neg_log_loss" and self.labels != "class":  # scikit-learn's knows only classes
            return scoring.neg_log_loss(model, X, y, vectors.as_weights(arguments.get("sample_weight"), batch.n_rows))
        scorer = self._scorer() if self._is_multilabel else scoring.knowing_classes(self._scorer(), self.classes_)
        y = as_indicators(y, batch.n_rows) if self._is_multilabel else vectors.as_array("y", y)
        return scorer(model, X, y, **scoring.plain_columns(arguments))

    @property
    def _scorer_name(self) -> str | None:
        if callable(self.scoring):
            return None
        return self.scoring if _is_set(self.scoring) else "neg_log_loss"

    def _scorer(self) -> Any:
        scorer = get_scorer(self._scorer_name or self.scoring)
        # A name cannot carry a request, and its scores should not change when routing is switched on.
        if self._scorer_name and get_config()["enable_metadata_routing"] and scoring.takes_weights(scorer):
            scorer.set_score_request(sample_weight=True)
        return scorer

    def _route(self, method: str, sample_weight: Any, params: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The splitter's and the scorer's arguments."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, method, **weights, **params)
            return dict(routed.splitter.split) if method == "fit" else {}, dict(routed.scorer.score)
        if extra := params.keys() - ({"groups"} if method == "fit" else set()):
            raise ValueError(
                f"Passing {sorted(extra)} to {type(self).__name__}.{method} is only supported if "
                "enable_metadata_routing=True, which you can set using `sklearn.set_config`."
            )
        if weights and not scoring.takes_weights(self._scorer()):
            warnings.warn("The scorer does not take sample_weight, so its scores are not weighted.", stacklevel=4)
            return params, {}
        return params, weights

    def get_metadata_routing(self) -> Any:
        """How scikit-learn's metadata routing reaches the splitter and the scorer."""
        scoring_calls = MethodMapping().add(caller="fit", callee="score").add(caller="score", callee="score")
        return (
            MetadataRouter(owner=type(self).__name__)
            .add_self_request(self)
            .add(
                splitter=GroupKFold() if is_count(self._cv) else self._cv,
                method_mapping=MethodMapping().add(caller="fit", callee="split"),
            )
            .add(scorer=self._scorer(), method_mapping=scoring_calls)
        )


def _is_set(value: Any) -> bool:
    return value is not None and not (isinstance(value, str) and value in UNSET)


def _spaced(ends: tuple[float, ...], count: int) -> Floats:
    return np.geomspace(ends[0], ends[1], count) if count > 1 else np.sqrt(ends).prod(keepdims=True)


def _mean(values: Floats) -> float:
    """Exact if all are equal."""
    return float(values[0] if (values == values[0]).all() else values.mean())
