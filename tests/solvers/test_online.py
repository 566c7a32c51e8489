"""FTRL against its paper, and what online learning owes to rare features and wide models."""

import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import make_data, stacked
from scipy.special import expit, softmax

import fastlogit
from fastlogit import LogisticRegression, LogisticRegressionCV
from fastlogit._inputs.vocabulary import Vocabulary

any_method = pytest.mark.parametrize("solver", ["sgd", "ftrl"])


def algorithm_1(X, y, weights, offset, rate, l1, l2):
    """McMahan and others (2013), with a last column of ones that has no penalty."""
    X, penalised = np.c_[X, np.ones(len(X))], (np.arange(X.shape[1] + 1) < X.shape[1])[:, None]
    z, n = np.zeros((2, X.shape[1], offset.shape[1]))
    losses = []

    def coef():
        return -np.sign(z) * np.maximum(abs(z) - l1 * penalised, 0) / ((1 + np.sqrt(n)) / rate + l2 * penalised)

    for x, label, weight, known in zip(X, y, weights, offset, strict=True):
        margins = x @ coef() + known
        chances = softmax(margins) if len(margins) > 1 else expit([-margins[0], margins[0]])
        losses.append(-np.log(chances[label]))
        gradient = weight * np.outer(x, (chances - np.eye(len(chances))[label])[-len(margins) :])
        z += gradient - (np.sqrt(n + gradient**2) - np.sqrt(n)) / rate * coef()
        n += gradient**2
    return coef(), np.average(losses, weights=weights)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("store", [sp.csr_array.toarray, sp.csr_array])
def test_ftrl_is_the_papers(n_classes, store):
    X, y = make_data(300, 20, n_classes, density=0.2)
    rng = np.random.default_rng(0)
    weights, offset = rng.integers(0, 3, 300), rng.normal(size=(300, 1 if n_classes == 2 else 3))
    coef, loss = algorithm_1(X.toarray(), y, weights, offset, 0.3, 3, 1)
    model = LogisticRegression(solver="ftrl", learning_rate=0.3, alpha=4, l1_ratio=0.75)
    batches = [(store(X[at : at + 70]), *(v[at : at + 70] for v in (y, weights, offset))) for at in range(0, 300, 70)]
    for fitted in copy.copy(model).fit(store(X), y, weights, offset), model.fit_batches(batches):
        assert_allclose(stacked(fitted), coef, atol=1e-12)
        assert_array_equal(stacked(fitted) == 0, coef == 0)
        assert (fitted.solver_, fitted.progressive_loss_) == ("ftrl", pytest.approx(loss))
    assert 0 < np.count_nonzero(coef) < coef.size


@pytest.mark.parametrize(
    "options", [{}, {"multi_class": "ovr"}, {"lower_bounds": 0}, {"fit_intercept": False}, {"class_weight": "balanced"}]
)
def test_ftrl_needs_no_scaling_and_keeps_to_the_options(options):
    X, y = make_data(20_000, 5, 3)
    X = X * [1e-4, 1, 1e4, 1, 1]
    model, best = (LogisticRegression(C=np.inf, solver=each, **options).fit(X, y) for each in ("ftrl", "newton"))
    assert np.abs(model.predict_proba(X) - best.predict_proba(X)).mean() < 0.03
    assert model.coef_.min() >= options.get("lower_bounds", -np.inf)
    assert model.intercept_.any() == model.fit_intercept


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
def test_ftrl_learns_from_sorted_rows_and_columns_far_from_zero(n_classes, store):
    X, y = make_data(10_000, 5, n_classes)
    X = store(X + np.array([50, 50, 2000, 0, 1.7e6]))
    best, model = LogisticRegression().fit(X, y).predict_proba(X), LogisticRegression(solver="ftrl")
    for rows in y.argsort(), np.arange(10_000):
        assert np.abs(model.fit(X[rows], y[rows]).predict_proba(X) - best).mean() < 0.03
    batches = [(X[at : at + 700], y[at : at + 700]) for at in range(0, 10_000, 700)]
    assert_array_equal(copy.copy(model).fit_batches(batches).coef_, model.coef_)


def test_a_timestamp_does_not_make_a_class_look_absent():
    X, y = make_data(10_000, 5, 3)
    X, model = X + np.array([1.7e6, 0, 0, 0, 0]), LogisticRegression(random_state=0)
    for at in range(0, 10_000, 500):
        model.partial_fit(X[at : at + 500], y[at : at + 500], [0, 1, 2])
    assert np.abs(model.predict_proba(X) - LogisticRegression().fit(X, y).predict_proba(X)).mean() < 0.03


def test_what_ftrl_cannot_do_is_said(capsys):
    X, y = make_data()
    with pytest.raises(ValueError, match="solver"):
        LogisticRegressionCV(solver="ftrl").fit(X, y)
    LogisticRegression(solver="ftrl", verbose=1).fit_batches([(X, y)] * 3)
    assert "progressive loss 0." in capsys.readouterr().err


def test_a_ridge_leaves_rare_features_their_due():
    X, y = sp.eye_array(2000), np.arange(2000) % 10 == 0
    expected = LogisticRegression().fit(X, y).coef_[0, y].mean()
    online = LogisticRegression(random_state=0).partial_fit(X, y, [False, True])
    for model in online, LogisticRegression(solver="sgd", tol=0, max_iter=20, random_state=0).fit(X, y):
        assert model.coef_[0, y].mean() == pytest.approx(expected, abs=0.1)


def test_the_progressive_loss_of_sgd_is_that_of_rows_not_yet_learnt():
    X, y = make_data(30)
    model, losses = LogisticRegression().partial_fit(X[:1], y[:1], [0, 1]), [np.log(2)]
    for row in range(1, 30):
        losses.append(-model.predict_log_proba(X[[row]])[0, y[row]])
        model.partial_fit(X[[row]], y[[row]])
    assert model.progressive_loss_ == pytest.approx(np.mean(losses))
    assert not hasattr(model.fit(X, y), "progressive_loss_")


@any_method
def test_a_wide_model_costs_only_the_columns_seen(solver, tmp_path):
    narrow, y = make_data(200, 50, density=0.1)
    wide = sp.csr_array((narrow.data, narrow.indices * 80_000, narrow.indptr), (200, 2**22))
    small, large = (LogisticRegression(solver=solver, l1_ratio=0.1, random_state=0) for _ in range(2))
    small.partial_fit(narrow[:100], y[:100], [0, 1]).partial_fit(narrow[100:], y[100:])
    large.partial_fit(wide[:100], y[:100], [0, 1]).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 8000
    for model in large, fastlogit.load(tmp_path / "model"):
        tracemalloc.start()
        model.partial_fit(wide[100:], y[100:])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2**18
        assert_array_equal(model.coef_[:, : 50 * 80_000 : 80_000], small.coef_)


@any_method
def test_coefficients_that_someone_holds_do_not_change(solver):
    X, y = make_data()
    model = LogisticRegression(solver=solver).partial_fit(X, y, [0, 1])
    row, twin, before = model.coef_[0], copy.copy(model), model.coef_.copy()
    assert not np.array_equal(model.partial_fit(X, y).coef_, before)
    assert_array_equal([row, twin.coef_[0]], [before[0]] * 2)


@any_method
def test_new_levels_are_sorted_only_when_someone_looks(solver, monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"user": [f"u{at}" for at in rng.zipf(1.2, 600)], "x": rng.normal(size=600), "pet": "cat"})
    frame.loc[300::7, "pet"], y = None, rng.integers(0, 3, 600)
    lazy, watched = (LogisticRegression(solver=solver, random_state=0) for _ in range(2))
    for at in range(0, 600, 100):
        batch = frame[at : at + 100], y[at : at + 100], [0, 1, 2]
        watched = pickle.loads(pickle.dumps(watched.partial_fit(*batch)))
        with monkeypatch.context() as patch:
            patch.delattr(Vocabulary, "sorted")
            assert_allclose(lazy.partial_fit(*batch).predict_proba(frame), watched.predict_proba(frame))
    with pytest.raises(ValueError, match="infinity in row 0, column 'x'"):
        lazy.partial_fit(frame.assign(user="new", x=np.inf), y)
    assert_array_equal(lazy.coef_, watched.coef_)
    assert_array_equal(lazy.coef_names_, LogisticRegression().fit(frame, y).coef_names_)


def test_a_column_that_has_not_shown_keeps_to_its_bounds():
    model = LogisticRegression(solver="ftrl", lower_bounds=0.5).partial_fit(sp.eye_array(2, 5), [0, 1], [0, 1])
    assert model.coef_.min() == 0.5


def test_a_model_may_come_to_allow_gaps_but_not_to_hash():
    frame, y = pd.DataFrame({"a": list("pq"), "x": [1.0, 2.0]}), [0, 1]
    model = LogisticRegression().fit(frame, y).set_params(handle_missing="indicator")
    assert "x[<missing>]" not in model.partial_fit(frame.assign(x=np.nan), y, sample_weight=0).coef_names_
    assert np.isfinite(model.predict_proba(frame.assign(x=np.nan))).all()
    assert "x[<missing>]" in model.partial_fit(frame.assign(x=np.nan), y).coef_names_
    with pytest.raises(ValueError, match="must stay as they were"):
        model.set_params(hash_bits=8).partial_fit(frame, y)


def test_new_levels_get_their_columns_penalty():
    frame, y = pd.DataFrame({"a": list("pqrs"), "b": list("pqrs")}), np.array([0, 1, 0, 1])
    model = (
        LogisticRegression(upper_bounds={"a": 0}).partial_fit(frame[:2], y[:2], [0, 1]).partial_fit(frame[2:], y[2:])
    )
    assert model.coef_[0, 3] == 0 < model.coef_[0, 7]


@pytest.mark.parametrize("solvers", [("newton", "ftrl"), ("sgd", "ftrl"), ("ftrl", "sgd")])
def test_one_method_goes_on_from_another(solvers):
    X, y = make_data(10_000)
    model = LogisticRegression(solver=solvers[0], random_state=0, tol=1e-3).fit(X[:9000], y[:9000])
    model.set_params(solver=solvers[1]).partial_fit(X[9000:], y[9000:])
    assert np.abs(model.predict_proba(X) - LogisticRegression().fit(X, y).predict_proba(X)).mean() < 0.025
