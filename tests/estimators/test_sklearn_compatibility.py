import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import PROMISED_GAP, Problem, make_data, stacked
from sklearn import config_context, linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from fastlogit import LogisticRegression, LogisticRegressionCV

strict = pytest.mark.filterwarnings("error")
BOTH = [LogisticRegression(), LogisticRegressionCV(alphas=[10, 1], cv=2)]


def expected_failures(estimator):
    if estimator.solver != "sgd":
        return {}
    reason = "SGD visits a weighted row once and a repeated one several times"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        LogisticRegression(),
        LogisticRegression(solver="sgd"),
        LogisticRegression(l1_ratio=1, C=10, tol=1e-8),
        LogisticRegression(multi_class="ovr"),
        LogisticRegressionCV(alphas=[1, 0.1], cv=2),
        LogisticRegressionCV(alphas=[1, 0.1], cv=2, solver="sgd"),
        LogisticRegressionCV(alphas=[1, 0.1], cv=2, l1_ratios=[1], tol=1e-8),
        LogisticRegressionCV(alphas=[1, 0.1], cv=2, multi_class="ovr"),
    ],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", BOTH)
def test_column_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("ours", BOTH)
def test_scikit_learns_own_parameters_are_taken(ours):
    theirs = getattr(linear_model, type(ours).__name__)()
    X, y = make_data()
    model = type(ours)(**theirs.get_params()).fit(X, y)
    assert_allclose(model.coef_, type(ours)().fit(X, y).coef_)


@strict
@pytest.mark.parametrize(
    ("spelling", "meaning"),
    [
        ({"penalty": "l2", "solver": "warn", "multi_class": "warn", "dual": False}, {}),
        ({"penalty": "l1", "solver": "saga", "C": 0.1, "n_jobs": -1}, {"C": 0.1, "l1_ratio": 1}),
        ({"penalty": "l2", "l1_ratio": 0.7}, {}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3, "alpha": 4}, {"C": 0.25, "l1_ratio": 0.3}),
        ({"penalty": "none", "solver": "newton-cg"}, {"C": np.inf}),
        ({"penalty": None, "C": 0.1, "l1_ratio": None}, {"C": np.inf}),
        ({"alpha": 0, "solver": "newton-cd"}, {"C": np.inf}),
        (
            {"solver": "liblinear", "dual": True, "intercept_scaling": 0.1},
            {"solver": "liblinear", "intercept_scaling": 0.1},
        ),
    ],
)
def test_old_and_new_spellings(spelling, meaning):
    X, y = make_data()
    model = clone(LogisticRegression(**spelling)).fit(X, y)
    assert Problem(X, y, **meaning).gap(stacked(model)) < PROMISED_GAP


@strict
@pytest.mark.parametrize(
    ("spelling", "meaning"),
    [
        ({"Cs": 4, "cv": "warn", "multi_class": "warn", "l1_ratios": None}, {"alphas": 4}),
        ({"Cs": [0.5, 2], "penalty": "l1", "solver": "saga"}, {"alphas": [2, 0.5], "l1_ratios": [1]}),
        ({"penalty": "elasticnet", "l1_ratios": [0.2, 0.8]}, {"l1_ratios": [0.2, 0.8]}),
        ({"Cs": [np.inf], "scoring": "warn"}, {"alphas": [0], "scoring": "accuracy"}),
    ],
)
def test_old_and_new_spellings_in_cross_validation(spelling, meaning):
    X, y = make_data()
    old, new = (clone(LogisticRegressionCV(**options)).fit(X, y) for options in (spelling, meaning))
    assert_allclose(old.coefs_paths_, new.coefs_paths_, atol=1e-8)
    assert_allclose(old.C_, new.C_)


@strict
@pytest.mark.parametrize("estimator", BOTH)
def test_pickle(estimator):
    X, y = make_data(n_classes=3)
    model = clone(estimator).fit(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: make_pipeline(StandardScaler(), model),
        lambda model: GridSearchCV(model, {"C": [0.01, 1]}, scoring="neg_log_loss"),
        lambda model: make_pipeline(SelectFromModel(model), clone(model)),
        lambda model: RFE(model, n_features_to_select=2),
        lambda model: BaggingClassifier(model, 3, random_state=0),
        lambda model: StackingClassifier([("first", model)], model, cv=2),
        OneVsRestClassifier,
        CalibratedClassifierCV,
    ],
)
def test_meta_estimators_give_what_they_do_with_scikit_learns_model(wrap):
    X, y = make_data(n_classes=3)
    ours, theirs = LogisticRegression(tol=1e-8), linear_model.LogisticRegression(solver="newton-cg", tol=1e-10)
    assert_allclose(wrap(ours).fit(X, y).predict_proba(X), wrap(theirs).fit(X, y).predict_proba(X), atol=1e-5)


@strict
@pytest.mark.parametrize(
    "lasso",
    [
        LogisticRegression(l1_ratio=1, alpha=5),
        LogisticRegression(penalty="l1", alpha=5),
        LogisticRegressionCV(l1_ratios=[1], alphas=[5]),
        LogisticRegressionCV(penalty="l1", alphas=[5]),
    ],
)
def test_select_from_model_keeps_what_a_lasso_keeps(lasso):
    if lasso.penalty != "l1" and linear_model.LogisticRegression().l1_ratio is None:
        pytest.skip("this scikit-learn knows a lasso only by its penalty")
    selector = SelectFromModel(lasso).fit(*make_data(n_columns=20))
    assert_array_equal(selector.get_support(), selector.estimator_.coef_[0] != 0)


@strict
def test_metadata_is_routed_through_a_pipeline():
    X, y = make_data()
    offset, groups = np.sin(np.arange(200)), np.arange(200) % 6
    with config_context(enable_metadata_routing=True):
        inner = LogisticRegressionCV(3, cv=GroupKFold(2)).set_fit_request(offset=True).set_score_request(offset=True)
        score = make_pipeline("passthrough", inner).fit(X, y, offset=offset, groups=groups).score(X, y, offset=offset)
    model = clone(inner).fit(X, y, offset=offset, groups=groups)
    assert_array_equal(inner.scores_, model.scores_)
    assert score == np.mean(model.predict(X, offset) == y)
