import threading
import tracemalloc
import warnings
from itertools import count

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import PROMISED_GAP, Problem, make_data, stacked
from routes import correlated
from scipy.special import expit
from sklearn import config_context, linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import f1_score, get_scorer, log_loss, make_scorer, roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, LeaveOneOut, ShuffleSplit, StratifiedKFold

from fastlogit import LogisticRegression, LogisticRegressionCV, plot
from fastlogit._estimators import search
from fastlogit._estimators.splits import make_splits
from fastlogit._inputs.data import read_data

pytestmark = pytest.mark.filterwarnings("error")
ALPHAS = [30.0, 3.0, 0.3]


def assert_folds_optimal(model, X, y, weights=None, offset=None, **options):
    for (train, _), paths in zip(model.cv, model.coefs_paths_, strict=True):
        known = [None if values is None else values[train] for values in (weights, offset)]
        for ratio, path in zip(model.l1_ratios_, paths, strict=True):
            for C, rows in zip(model.Cs_, path, strict=True):
                coef = rows.T if model.fit_intercept else np.vstack([rows.T, np.zeros(len(rows))])
                assert Problem(X[train], y[train], *known, C=C, l1_ratio=ratio, **options).gap(coef) < PROMISED_GAP
    final = Problem(X, y, weights, offset, C=model.C_, l1_ratio=model.l1_ratio_, **options)
    assert final.gap(stacked(model)) < PROMISED_GAP


@settings(max_examples=25)
@given(st.data())
def test_every_fit_is_optimal(data):
    seed, n_classes = data.draw(st.integers(0, 999)), data.draw(st.sampled_from([2, 3]))
    X, y = make_data(120, 6, n_classes, seed, density=data.draw(st.sampled_from([None, 0.5])))
    rng = np.random.default_rng(seed)
    weights = rng.uniform(0, 3, 120) if data.draw(st.booleans()) else None
    offset = rng.normal(size=120 if n_classes == 2 else (120, 3)) if data.draw(st.booleans()) else None
    choices = {"fit_intercept": False, "standardize": True, "penalty_factor": np.arange(6), "lower_bounds": -0.2}
    options = {name: value for name, value in choices.items() if data.draw(st.booleans())}
    cv = list(KFold(2).split(X))
    model = LogisticRegressionCV(alphas=[0.3, 30, 3], l1_ratios=[0, 0.5, 1], cv=cv, **options)
    assert_folds_optimal(model.fit(X, y, weights, offset), X, y, weights, offset, **options)


@pytest.mark.parametrize("case", ["plain", "options", "overlapping", "rare column", "outliers", "collinear"])
def test_tall_folds_are_optimal(case):
    X, y = make_data(12_000, 10)
    rng, weights, offset, options = np.random.default_rng(0), None, None, {}
    cv = list(StratifiedKFold(3).split(X, y))
    if case == "options":
        X, weights, offset = np.asfortranarray(X, np.float32), rng.integers(0, 3, len(y)), rng.normal(size=len(y))
        options = {"standardize": True, "penalty_factor": np.arange(10), "fit_intercept": False}
    elif case == "overlapping":
        cv = [(rng.integers(0, len(y), 8000), np.arange(100)) for _ in range(7)]
    elif case == "rare column":
        X[:, 0] = (np.arange(len(y)) < 200) & (y == 1)
    elif case == "outliers":
        X[[7, 5000, 9000], [0, 1, 2]] = 1e8, -1e6, 1e7
    elif case == "collinear":
        X[:, 0] = X[:, 1] + 1e-4 * (y - 0.5 + X[:, 0])
    model = LogisticRegressionCV(alphas=6, l1_ratios=[0, 1], cv=cv, **options).fit(X, y, weights, offset)
    assert_folds_optimal(model, X, y, weights, offset, **options)


TURNS = {
    "tall": {"n_rows": 6000, "n_columns": 60},
    "square": {"n_rows": 400, "n_columns": 150},
    "classes": {"n_rows": 700, "n_columns": 30, "n_classes": 4},
    "sparse": {"n_rows": 600, "n_columns": 900, "density": 0.02},
    "sparse classes": {"n_rows": 600, "n_columns": 500, "n_classes": 3, "density": 0.02},
}


@pytest.mark.parametrize("case", TURNS)
def test_the_default_strengths_lie_where_the_loss_turns_and_their_fits_are_optimal(case):
    X, y = make_data(**TURNS[case])
    rng, cv = np.random.default_rng(0), list(StratifiedKFold(4, shuffle=True, random_state=0).split(X, y))
    weights = rng.uniform(0, 2, len(y)) if "classes" in case else None
    offset = rng.normal(size=len(y)) if case in ("square", "sparse") else None
    model, alone = (LogisticRegressionCV(cv=cv, n_jobs=n).fit(X, y, weights, offset) for n in (3, 1))
    assert_array_equal(model.coefs_paths_, alone.coefs_paths_)
    assert 3 <= len(model.alphas_) < 7
    assert_folds_optimal(model, X, y, weights, offset)
    others = model.alpha_ * 1.5 ** np.array([-8, -4, -2, -1, 1, 2, 4, 8])
    listed = LogisticRegressionCV(alphas=[*model.alphas_, *others], cv=cv).fit(X, y, weights, offset)
    assert_allclose(model.scores_, listed.scores_[..., : len(model.alphas_)], rtol=3e-4)
    assert model.scores_.mean(axis=0).max() > 1.005 * listed.scores_.mean(axis=0).max()


def test_a_large_sparse_folds_later_strengths_start_from_its_earlier_ones():
    rng = np.random.default_rng(0)
    X = sp.csr_array((np.ones(240_000), (np.arange(6000).repeat(40), rng.zipf(1.1, 240_000) % 9000))) / 20
    y, cv = rng.logistic(size=6000) < X @ rng.normal(0, 8, X.shape[1]), list(KFold(2).split(X))
    model = LogisticRegressionCV(cv=cv).fit(X, y)
    assert "dual" in model.route_
    assert_folds_optimal(model, X, y * 1)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_correlated_dense_folds_share_one_copy_between_strengths(n_classes):
    X, y = correlated(1500, 160, n_classes)
    model = LogisticRegressionCV(cv=list(KFold(3).split(X))).fit(X, y)
    assert model.route_.startswith("dual coordinate ascent:")
    assert_folds_optimal(model, X, y)


def test_the_walk_goes_on_to_small_columns_beside_large_ones():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 40))
    y = rng.logistic(size=3000) < 2 * X[:, 0] + 0.5 * X[:, 1]
    X[:, 0] /= 1e4
    model = LogisticRegressionCV().fit(X, y)
    assert len(model.alphas_) < 10
    assert model.coef_[0, 0] == pytest.approx(2e4, rel=0.15)


@settings(max_examples=40)
@given(st.lists(st.integers(0, 3), min_size=30, max_size=60), st.integers(2, 5))
def test_the_default_folds_are_scikit_learns(labels, n_folds):
    y = np.append(labels, np.tile([3, 1, 0, 2], n_folds))
    X = np.ones((len(y), 1))
    own = make_splits(n_folds, X, read_data(X, y).design, {})
    for (train, test), expected in zip(own, StratifiedKFold(n_folds).split(X, y), strict=True):
        assert (train.tolist(), test.tolist()) == tuple(rows.tolist() for rows in expected)


def test_folds_do_not_copy_x():
    X, y = make_data(20_000, 200)
    tracemalloc.start()
    try:
        LogisticRegressionCV(alphas=ALPHAS, n_jobs=1).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.75 * X.nbytes  # half is a fit's own copy in float32


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss", "roc_auc_ovr", "f1_macro"])
def test_it_agrees_with_a_grid_search_over_scikit_learns_model(scoring, n_classes):
    X, y = make_data(150, 8, n_classes)
    y = np.array(["b", "a", "c"])[y]
    model = LogisticRegressionCV(Cs=[0.01, 3, 0.2], scoring=scoring, cv=3, tol=1e-8).fit(X, y)

    def best(results):
        return np.lexsort([results["rank_test_loss"], results["rank_test_own"]])[0]

    with warnings.catch_warnings(action="ignore"):
        peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10)
        scorers = {"own": scoring, "loss": "neg_log_loss"}
        grid = GridSearchCV(peer, {"C": [0.01, 3, 0.2]}, scoring=scorers, cv=3, refit=best).fit(X, y)
    assert_allclose(model.scores_[:, 0], [grid.cv_results_[f"split{k}_test_own"] for k in range(3)], rtol=1e-6)
    assert grid.best_params_ == {"C": model.C_}
    assert_allclose(model.coef_, grid.best_estimator_.coef_, atol=1e-6)
    assert_allclose(model.score(X, y), get_scorer(scoring)(grid.best_estimator_, X, y), rtol=1e-6)


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss"])
@pytest.mark.parametrize(("n_classes", "multi_class"), [(2, "auto"), (3, "auto"), (3, "ovr")])
def test_built_in_scores_equal_the_scorers(scoring, n_classes, multi_class):
    X, y = make_data(900, 5, n_classes)
    rng = np.random.default_rng(0)
    weights, offset = rng.uniform(size=900), rng.normal(size=900 if n_classes == 2 else (900, 3))
    offset[7] *= 500  # a loss that log_loss clips
    named, called = (
        LogisticRegressionCV(alphas=ALPHAS, cv=2, scoring=given, multi_class=multi_class).fit(X, y, weights, offset)
        for given in (scoring, get_scorer(scoring))
    )
    assert_allclose(named.scores_, called.scores_, rtol=1e-9)


def test_the_offset_counts_in_the_scores():
    X, y = make_data()
    offset, cv = np.cos(np.arange(200)), [(np.arange(120), np.arange(120, 200))]
    model = LogisticRegressionCV(alphas=[1], cv=cv, scoring="roc_auc").fit(X, y, offset=offset)
    assert_allclose(model.scores_[0, 0, 0], roc_auc_score(y[120:], (X @ model.coefs_paths_.flat[:5] + offset)[120:]))
    assert_allclose(model.score(X, y, offset=offset), roc_auc_score(y, X @ model.coef_[0] + offset))


@pytest.mark.parametrize("scoring", [None, "neg_log_loss", "neg_brier_score"])
@pytest.mark.parametrize("routing", [False, True])
def test_weights_equal_repeated_rows(scoring, routing):
    X, y = make_data()
    counts, groups = np.random.default_rng(0).integers(0, 4, 200), np.arange(200) % 3
    options = {"alphas": ALPHAS, "l1_ratios": [0, 1], "standardize": True, "class_weight": "balanced", "tol": 1e-8}

    def fit(X, y, groups, weights=None):
        cv = [(groups != k, groups == k) for k in range(3)]
        with config_context(enable_metadata_routing=routing):
            return LogisticRegressionCV(cv=cv, scoring=scoring, **options).fit(X, y, sample_weight=weights)

    weighted, repeated = fit(X, y, groups, counts), fit(*(each.repeat(counts, axis=0) for each in (X, y, groups)))
    assert_allclose(weighted.scores_, repeated.scores_, rtol=1e-7)
    assert_allclose(weighted.coefs_paths_, repeated.coefs_paths_, atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"l1_ratios": [1]}, {"multi_class": "ovr"}, {"fit_intercept": False}])
@pytest.mark.parametrize("n_classes", [2, 3, 4])
@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss", get_scorer("neg_log_loss")])
def test_a_fold_that_lacks_a_class(options, n_classes, scoring):
    X, y = make_data(100, 3, n_classes)
    cv = [(np.flatnonzero(y != 1), np.flatnonzero(y == 1)), (np.arange(70), np.arange(70, 100))]
    model = LogisticRegressionCV(alphas=ALPHAS, cv=cv, scoring=scoring, **options).fit(X, y)
    assert np.isfinite(model.scores_).all()
    assert np.isfinite(model.coefs_paths_).all()
    if model.fit_intercept:
        assert_allclose(model.scores_[0], 0 if scoring == "accuracy" else np.log(np.finfo(float).eps))
    plain = {"l1_ratio": model.l1_ratio_} | {name: value for name, value in options.items() if name != "l1_ratios"}
    expected = LogisticRegression(alpha=model.alpha_, **plain).fit(X, y)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_without_refit_a_fold_has_no_say_about_a_class_that_it_lacks(n_classes):
    X, y = make_data(100, 3, n_classes)
    cv = [(np.flatnonzero(y != 1), np.flatnonzero(y == 1)), (np.arange(70), np.arange(70, 100))]
    model = LogisticRegressionCV(alphas=[1], cv=cv, refit=False).fit(X, y)
    assert_allclose(stacked(model).T[n_classes - 2], model.coefs_paths_[1, 0, 0, n_classes - 2])
    assert set(model.predict(X)) == set(y)


def test_folds_on_several_threads_give_the_same_result():
    X, y = make_data(1500, 3000, density=0.01)
    cv = list(KFold(3).split(X))
    one, three = (LogisticRegressionCV(alphas=[5, 2], l1_ratios=[1], cv=cv, n_jobs=n).fit(X, y) for n in (1, 3))
    assert_array_equal(one.coefs_paths_, three.coefs_paths_)
    assert_folds_optimal(three, X, y)


def test_an_interrupt_in_one_fold_stops_the_others(monkeypatch):
    calls, has_begun, has_finished, solve_path = count(), threading.Event(), threading.Event(), search.solve_path

    def interrupted_or_endless(design, unit, alphas, new_progress):
        if next(calls) == 0:
            assert has_begun.wait(60)
            raise KeyboardInterrupt
        has_begun.set()
        for _ in range(10_000):  # each fit's passes look for the interrupt
            list(solve_path(design, unit, alphas, new_progress))
        has_finished.set()

    monkeypatch.setattr(search, "solve_path", interrupted_or_endless)
    model = LogisticRegressionCV(l1_ratios=[1], n_jobs=2)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*make_data(1500, 3000, density=0.01))
    assert not hasattr(model, "coef_")
    assert not has_finished.is_set()


def test_leave_one_out():
    X, y = make_data(12, 2)
    model = LogisticRegressionCV(alphas=[1], cv=LeaveOneOut(), scoring="neg_brier_score").fit(X, y)
    paths = model.coefs_paths_[:, 0, 0, 0]
    assert_allclose(model.scores_.ravel(), -((expit((paths[:, :2] * X).sum(axis=1) + paths[:, 2]) - y) ** 2))


def test_a_fold_without_held_out_weight_is_left_out_of_the_choice():
    X, y = make_data(150)
    model = LogisticRegressionCV(cv=KFold(3), scoring="neg_log_loss").fit(X, y, np.arange(150) >= 50)
    assert np.isnan(model.scores_[0]).all()
    assert model.alpha_ == model.alphas_[model.scores_[1:].sum(axis=0).argmax()]


@pytest.mark.parametrize("options", [{}, {"refit": False}, {"scoring": "recall", "l1_ratios": [1, 0]}])
def test_equal_scores_are_told_apart_by_log_loss(options):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2000, 3))
    y = rng.random(2000) < expit(1.5 * X[:, 0] - 3.8)
    model = LogisticRegressionCV(**{"scoring": "accuracy"} | options).fit(X, y)
    assert np.ptp(model.scores_, axis=(1, 2)).max() == 0
    by_loss = LogisticRegressionCV(**options | {"scoring": get_scorer("neg_log_loss")}).fit(X, y)
    assert (model.alpha_, model.l1_ratio_) == (by_loss.alpha_, by_loss.l1_ratio_)
    assert model.coef_[0, 0] > 1


def test_one_standard_error():
    X, y = make_data(200, 30)
    options = {"alphas": np.geomspace(0.1, 30, 25), "l1_ratios": [1], "scoring": "neg_log_loss"}
    best, simple = (LogisticRegressionCV(one_standard_error=rule, **options).fit(X, y) for rule in (False, True))
    scores = best.scores_[:, 0]
    means, errors = scores.mean(axis=0), scores.std(axis=0, ddof=1) / np.sqrt(5)
    assert simple.alpha_ == best.alphas_[means >= (means - errors)[means.argmax()]].max() > best.alpha_
    assert Problem(X, y, C=simple.C_, l1_ratio=1).gap(stacked(simple)) < PROMISED_GAP


@pytest.mark.parametrize("name", ["alphas", "Cs"])
def test_without_refit_each_folds_best_is_averaged(name):
    X, y = make_data(120, 12)
    model = LogisticRegressionCV(refit=False, scoring="neg_log_loss", **{name: 30}).fit(X, y)
    best = model.scores_[:, 0].argmax(axis=1)
    assert len(set(best)) > 1
    assert_allclose(stacked(model).T, model.coefs_paths_[np.arange(5), 0, best].mean(axis=0))
    assert_allclose(getattr(model, f"{name[:-1]}_"), getattr(model, f"{name}_")[best].mean())
    assert_allclose(model.alpha_ * model.C_, 1)


@pytest.mark.parametrize(("n_classes", "labels"), [(2, [1]), (3, [0, 1, 2])])
def test_both_layouts(n_classes, labels):
    X, y = make_data(90, 6, n_classes)
    new, old = (
        LogisticRegressionCV(4, cv=3, l1_ratios=[0, 0.5], use_legacy_attributes=legacy).fit(X, y)
        for legacy in (False, True)
    )
    assert new.coefs_paths_.shape == (3, 2, 4, len(labels), 7)
    assert list(old.scores_) == list(old.coefs_paths_) == labels
    assert_array_equal(old.scores_[1], new.scores_.swapaxes(1, 2))
    assert_array_equal(old.coefs_paths_[labels[-1]], new.coefs_paths_[..., -1, :].swapaxes(1, 2))
    assert old.C_.tolist() == [new.C_] * len(labels)
    assert old.n_iter_.shape == (1, 3, 4, 2)
    older = LogisticRegressionCV(4, cv=3, l1_ratios=None, use_legacy_attributes=True).fit(X, y)
    assert (older.scores_[1].shape, older.coefs_paths_[1].shape) == ((3, 4), (3, 4, 7))
    pyplot = pytest.importorskip("matplotlib.pyplot")
    curves = [plot.path(model, ax=pyplot.Figure().subplots()).lines[0].get_ydata() for model in (new, old)]
    assert_allclose(*curves)


@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_the_splitter(routing):
    X, y = make_data()
    groups = np.arange(200) % 7
    with config_context(enable_metadata_routing=routing):
        model = LogisticRegressionCV(cv=GroupKFold(3)).fit(X, y, groups=groups)
    assert_array_equal(model.scores_, LogisticRegressionCV(cv=GroupKFold(3).split(X, y, groups)).fit(X, y).scores_)


def test_metadata_reaches_the_scorer_by_its_request():
    X, y = make_data()
    weights = np.random.default_rng(0).uniform(size=200)
    with config_context(enable_metadata_routing=True):
        scorer = make_scorer(log_loss, response_method="predict_proba").set_score_request(sample_weight="importance")
        model = LogisticRegressionCV(alphas=[1], cv=KFold(2), scoring=scorer).fit(X, y, importance=weights)
        assert_allclose(
            model.score(X, y, importance=weights), log_loss(y, model.predict_proba(X), sample_weight=weights)
        )
    chances = LogisticRegression().fit(X[100:], y[100:]).predict_proba(X[:100])
    assert_allclose(model.scores_[0], log_loss(y[:100], chances, sample_weight=weights[:100]), rtol=1e-5)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        model.fit(X, y, importance=weights)


def test_a_scorer_that_declines_weights_gets_none():
    X, y = make_data()
    with config_context(enable_metadata_routing=True):
        scorer = get_scorer("accuracy").set_score_request(sample_weight=False)
        model = LogisticRegressionCV(alphas=[1], cv=KFold(2), scoring=scorer, class_weight={0: 5}).fit(X, y)
        with pytest.raises(TypeError, match="not routed"):
            model.score(X, y, sample_weight=np.ones(200))
    assert model.scores_[0, 0, 0] == LogisticRegression(class_weight={0: 5}).fit(X[100:], y[100:]).score(
        X[:100], y[:100]
    )


def test_log_loss_chooses_by_default_and_score_is_the_accuracy():
    X, y = make_data()
    model = LogisticRegressionCV().fit(X, y)
    assert_array_equal(model.scores_, LogisticRegressionCV(scoring="neg_log_loss").fit(X, y).scores_)
    assert model.score(X, y) == np.mean(model.predict(X) == y)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_the_grid_follows_the_units_of_the_columns_and_the_weights(l1_ratio):
    X, y = make_data(150, 60)
    model = LogisticRegressionCV(l1_ratios=[l1_ratio], tol=1e-6)
    expected = model.fit(X, y).predict_proba(X)
    assert model.alphas_.min() < model.alpha_ < model.alphas_.max()
    for unit, weight in (1e4, None), (1e-4, None), (1, 1e6):
        assert_allclose(model.fit(X * unit, y, weight).predict_proba(X * unit), expected, atol=1e-4)


def test_the_grid_reaches_a_small_column_beside_large_ones():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 4))
    y = rng.logistic(size=500) < 2 * X[:, 0]
    assert LogisticRegressionCV().fit(X * [1e-3, 1e4, 1e4, 1e4], y).coef_[0, 0] == pytest.approx(2000, rel=0.2)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("n_patients", [3, 40, 2100])
def test_groups_stay_in_one_fold(routing, n_patients):
    patient, held_out = np.tile(np.arange(n_patients), 4), []
    X, y = patient[:, None] * 1.0, np.arange(len(patient)) // 3 % 2

    def scorer(model, X, y):
        held_out.extend(np.unique(X))
        return 0

    with config_context(enable_metadata_routing=routing):
        LogisticRegressionCV(alphas=[1], scoring=scorer).fit(X, y, groups=[f"p{each}" for each in patient])
    assert sorted(held_out) == list(range(n_patients))


def test_groups_that_cannot_be_honoured_are_refused():
    X, y = make_data()
    with pytest.raises(ValueError, match="cv ignores groups: fold 0"):
        LogisticRegressionCV(cv=list(KFold(2).split(X))).fit(X, y, groups=np.arange(200) % 7)
    with pytest.raises(ValueError, match="groups has a missing value in row 199"):
        LogisticRegressionCV().fit(X, y, groups=[*range(199), np.nan])


def test_scorers_see_the_users_labels():
    X, y = make_data()
    labels = np.array(["ham", "spam"], object)[y]

    def scores(y, scoring):
        return LogisticRegressionCV(alphas=ALPHAS, scoring=scoring).fit(X, y).scores_

    assert_allclose(scores(labels, "f1"), scores(y, "f1"))
    assert_allclose(scores(labels, make_scorer(f1_score, pos_label="ham")), scores(1 - y, "f1"))
    assert_allclose(scores(labels, lambda model, X, y: np.mean(model.predict(X) == y)), scores(y, "accuracy"))


def test_a_metric_of_labels_leaves_out_an_absent_class():
    X, y = np.repeat([[0.0], [10], [20]], 10, axis=0), np.repeat([0, 1, 2], 10)
    model = LogisticRegressionCV(alphas=[1], cv=[(np.arange(30), np.arange(20))], scoring="f1_macro").fit(X, y)
    assert model.scores_.item() == model.score(X[:20], y[:20]) == 1


def test_a_scorer_that_takes_no_weights_warns():
    X, y = make_data()
    with pytest.warns(UserWarning, match="not weighted"):
        LogisticRegressionCV(2, scoring=lambda model, X, y: 0.5).fit(X, y, np.ones(200))


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc"])
@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table, sp.coo_matrix, list])
def test_any_kind_of_x(kind, scoring):
    X, y = make_data(n_columns=2)
    levels = (X[:, 1] > 0).astype(int)
    levels[0] = 2  # one fold never trains on it
    matrix = np.column_stack([X[:, 0], np.eye(3)[levels]])
    table = {"x": X[:, 0], "level": [f"l{level}" for level in levels]}
    held, expected = (
        LogisticRegressionCV(alphas=ALPHAS, cv=ShuffleSplit(3, test_size=0.5, random_state=0), scoring=scoring).fit(
            X, y
        )
        for X in (kind(matrix if kind in (sp.coo_matrix, list) else table), matrix)
    )
    assert_allclose(held.scores_, expected.scores_, rtol=1e-5)
    assert_allclose(held.coef_, expected.coef_, atol=1e-4)


@pytest.mark.parametrize("options", [{"solver": "liblinear"}, {"multi_class": "ovr"}, {"solver": "sgd"}])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_folds_are_fitted_as_the_plain_estimator_would(options, l1_ratio):
    X, y = make_data(300, 4, 3)
    options = options | {"random_state": 0, "max_iter": 1000}
    model = LogisticRegressionCV(alphas=[10, 3], l1_ratios=[l1_ratio], cv=KFold(2), **options).fit(X, y)
    expected = LogisticRegression(alpha=3, l1_ratio=l1_ratio, **options).fit(X[150:], y[150:])
    assert_allclose(model.coefs_paths_[0, 0, 1], stacked(expected).T, atol=0.1 if model.solver_ == "sgd" else 1e-3)


def test_failures_in_folds_warn_and_show():
    with pytest.warns(ConvergenceWarning) as caught:
        model = LogisticRegressionCV(max_iter=0, refit=False).fit(*make_data(n_classes=3))
    assert [warning.filename for warning in caught] == [__file__]
    assert not model.converged_


def test_progress_bar(capsys):
    LogisticRegressionCV(3, l1_ratios=[0, 1], verbose=1).fit(*make_data())
    assert "30/30" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": 3, "alphas": 4}, "not both"),
        ({"Cs": 0}, "Cs"),
        ({"Cs": [1, 0]}, "Cs"),
        ({"Cs": 1.0}, "Cs"),
        ({"Cs": None, "alphas": [-1]}, "alphas must"),
        ({"Cs": 10**12}, "limit"),
        ({"l1_ratios": [2]}, "l1_ratios"),
        ({"l1_ratios": None, "penalty": "elasticnet"}, "l1_ratios"),
        ({"penalty": None}, "needs a penalty"),
        ({"scoring": "luck"}, "scoring"),
        ({"scoring": lambda *_: np.nan}, "No fold has a score"),
        ({"cv": "leave-one-out"}, "'loo'"),
        ({"cv": []}, "no splits"),
        ({"cv": [([0, 200], [1])]}, "200 rows"),
        ({"cv": [([], [1])]}, "Fold 0"),
    ],
)
def test_bad_parameters_leave_the_fitted_model_alone(options, message):
    model = LogisticRegressionCV(2).fit(*make_data(n_columns=3))
    fitted = {name: value for name, value in vars(model).items() if name.endswith("_")}
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(*make_data())
    assert all(getattr(model, name) is value for name, value in fitted.items())


def test_bad_data():
    X, y = make_data()
    with pytest.raises(ValueError, match="only one class"):
        LogisticRegressionCV().fit(X, np.ones(200))
    X[3, 2] = np.nan
    for l1_ratio in (0, 1):
        with pytest.raises(ValueError, match="NaN in row 3, column 2"):
            LogisticRegressionCV(l1_ratios=[l1_ratio]).fit(X, y)
