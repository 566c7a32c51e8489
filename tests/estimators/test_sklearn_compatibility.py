import pickle

import numpy as np
import pandas as pd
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

from fastlogit import LogisticRegression, LogisticRegressionCV, Scorecard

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
        ({"alpha": 1.0, "C": 0.1, "dual": "deprecated", "intercept_scaling": "deprecated"}, {"C": 0.1}),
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
        ({"Cs": [np.inf], "scoring": "warn"}, {"alphas": [0]}),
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


@strict
def test_a_search_scores_with_the_offset():
    X, y = make_data()
    offset, cv = 8.0 * y - 4, [(np.arange(120), np.arange(120, 200))]
    model = LogisticRegression().fit(X[:120], y[:120], offset=offset[:120])
    margins = (X @ model.coef_[0] + model.intercept_)[120:]
    with_offset, without = (np.mean((margins + added > 0) == y[120:]) for added in (offset[120:], 0))
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(LogisticRegression().set_fit_request(offset=True), {"C": [1]}, cv=cv)
        assert search.fit(X, y, offset=offset).best_score_ == with_offset > without
    with pytest.raises(ValueError, match=r"fitted with an offset.*enable_metadata_routing"):
        search.set_params(error_score="raise").fit(X, y, offset=offset)


@pytest.mark.parametrize("names", [("no", "yes."), ("No", "Yes"), ("no", "maybe")])
def test_score_refuses_other_names_for_the_classes(names):
    X, y = make_data()
    labels = np.array(["no", "yes"])[y]
    for model in LogisticRegression(), LogisticRegressionCV(2, scoring="f1"), Scorecard(event="yes"):
        with pytest.raises(ValueError, match="which the fit never saw"):
            model.fit(X, labels).score(X, np.array(names)[y])


def test_score_counts_a_rare_class_that_the_fit_missed_as_wrong():
    X, y = make_data()
    model, labels = LogisticRegression().fit(X, y), np.append(y[:-1], 2)
    assert model.score(X, labels) == np.mean(model.predict(X) == labels)


def test_score_refuses_labels_of_another_type():
    X, y = make_data()
    with pytest.raises(ValueError, match="Mix of label input types"):
        LogisticRegression().fit(X, y).score(X, y.astype(str))


@pytest.mark.parametrize("fitted_on", [np.asarray, pd.DataFrame, lambda X: pd.DataFrame(X, columns=["u", "v"]), None])
def test_names_set_by_hand_are_checked(fitted_on):
    X, y = make_data(n_columns=2)
    model, table = LogisticRegression(), pd.DataFrame(X, columns=["a", "b"])
    if fitted_on:
        model.fit(fitted_on(X), y)
    model.coef_, model.intercept_, model.classes_ = np.array([[1.0, 2.0]]), np.zeros(1), np.array([0, 1])
    model.feature_names_in_ = np.array(["a", "b"], object)
    assert_allclose(model.decision_function(table), X @ [1, 2])
    for rows in table[:1], table:
        with pytest.raises(ValueError, match="same order"):
            model.predict(rows[["b", "a"]])


@strict
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("estimator", BOTH)
def test_all_the_weight_in_one_class(estimator, n_classes):
    X, y = make_data(n_classes=n_classes)
    assert_array_equal(clone(estimator).fit(X, y, y == 1).predict_proba(X), np.eye(n_classes)[[1] * len(y)])


@strict
def test_bagging_with_samples_that_lack_the_rare_class():
    X, y = make_data()[0], np.arange(200) < 10
    bag = BaggingClassifier(LogisticRegression(), 10, max_samples=20, random_state=0).fit(X, y)
    lacking = [model for model, rows in zip(bag.estimators_, bag.estimators_samples_, strict=True) if rows.min() >= 10]
    assert lacking[0].predict_proba(X)[:, 1].max() == 0
    assert lacking[0].partial_fit(X, y).predict_proba(X)[:, 1].mean() == pytest.approx(0.05, abs=0.04)


def test_columns_are_selected_by_their_importances():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice(list("abc"), (900, 2)), columns=["noise", "city"]).assign(x=rng.normal(size=900))
    y = 2 * (table.city == "b") - table.x + rng.logistic(size=900) > 0
    selector = SelectFromModel(LogisticRegression(), threshold=0.7)
    assert list(selector.set_output(transform="pandas").fit_transform(table, y)) == ["city", "x"]
    assert_allclose(selector.estimator_.column_importances_, [0, 2, 1], atol=0.4)
    model = LogisticRegression().fit(*make_data(n_classes=3))
    assert_allclose(model.column_importances_, np.linalg.norm(model.coef_, 1, axis=0))
