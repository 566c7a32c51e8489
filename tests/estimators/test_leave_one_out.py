import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from oracle import PROMISED_GAP, Problem, make_data, stacked
from sklearn import config_context, linear_model
from sklearn.metrics import log_loss, roc_auc_score

from fastlogit import LogisticRegression, LogisticRegressionCV, load
from fastlogit._estimators import leave_one_out
from fastlogit._solvers import left_out

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def one_step(monkeypatch):
    monkeypatch.setattr(leave_one_out, "REFIT_BUDGET", 0)


def refitted(X, y, weights=None, offset=None, **options):
    """Each row's probabilities by a fit of the others."""
    chances = []
    for row in range(len(y)):
        rest = np.arange(len(y)) != row
        given = [None if each is None else each[rest] for each in (X, y, weights, offset)]
        model = LogisticRegression(**options).fit(*given)
        chances.append(model.predict_proba(X[[row]], offset=None if offset is None else offset[[row]])[0])
    return np.array(chances)


def left_out_model(X, y, weights=None, offset=None, *, alpha, l1_ratio=0, **options):
    return LogisticRegressionCV(alphas=[alpha], l1_ratios=[l1_ratio], cv="loo", **options).fit(X, y, weights, offset)


@pytest.mark.parametrize(
    ("shape", "density", "options"),
    [
        ((150, 8, 2), None, {"alpha": 0}),
        ((60, 200, 2), None, {"alpha": 10}),
        ((60, 200, 2), None, {"alpha": 1, "l1_ratio": 1}),
        ((80, 50, 2), None, {"alpha": 0.1, "standardize": True}),
        ((60, 150, 3), None, {"alpha": 1, "l1_ratio": 0.5}),
        ((100, 6, 4), None, {"alpha": 0.5, "l1_ratio": 1}),
        ((80, 300, 2), 0.03, {"alpha": 0.3, "l1_ratio": 1}),
        ((90, 6, 3), None, {"alpha": 1, "multi_class": "ovr", "lower_bounds": 0}),
    ],
)
def test_the_loss_is_within_a_percent_of_real_refits(shape, density, options):
    X, y = make_data(*shape, density=density)
    weights = np.random.default_rng(0).uniform(0.2, 2, len(y))
    model, expected = left_out_model(X, y, weights, **options), refitted(X, y, weights, **options)
    assert -model.scores_.item() == pytest.approx(log_loss(y, expected, sample_weight=weights), rel=0.01)
    assert -model.scores_.item() == pytest.approx(log_loss(y, model.loo_proba_, sample_weight=weights))
    assert abs(model.loo_proba_ - expected).mean() < 0.005


def test_it_agrees_with_scikit_learns_refits():
    X, y = make_data(40, 60, 3)
    peer = linear_model.LogisticRegression(C=0.2, solver="newton-cg", tol=1e-8)
    expected = [peer.fit(np.delete(X, i, 0), np.delete(y, i)).predict_proba(X[[i]])[0] for i in range(40)]
    assert_allclose(left_out_model(X, y, alpha=5).loo_proba_, expected, atol=0.01)


@pytest.mark.usefixtures("one_step")
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("n_columns", "l1_ratio"), [(5, 0), (12, 1), (40, 0), (50, 0.002)])
def test_each_row_takes_newtons_step_on_the_others_objective(n_classes, n_columns, l1_ratio):
    X, y = make_data(30, n_columns, n_classes)
    rng, n_margins = np.random.default_rng(0), 1 if n_classes == 2 else 3
    X[:, 1] *= 1 if l1_ratio else 1e5
    weights, offset, factors = rng.integers(0, 3, 30), rng.normal(size=(30, n_margins)), rng.uniform(1, 2, n_columns)
    factors[0], offset = 0.0 if n_columns > 12 else 1.0, offset.squeeze()
    model = left_out_model(X, y, weights, offset, alpha=1, l1_ratio=l1_ratio, penalty_factor=factors, tol=1e-9)
    coef, chances = stacked(model).T.ravel(), model.predict_proba(X, offset=offset)[:, -n_margins:]
    is_free, ridge = np.tile(np.append(factors, 0) == 0, n_margins), np.tile(np.append(factors, 0), n_margins)
    members = is_free | (coef != 0)
    rows = [np.kron(np.eye(n_margins), np.append(x, 1))[:, members] for x in X]
    terms = [w * x.T @ (np.diag(p) - np.outer(p, p)) @ x for w, x, p in zip(weights, rows, chances, strict=True)]
    hessian = sum(terms) + (1 - l1_ratio) * np.diag(ridge[members])
    scales, residuals = hessian.diagonal() ** -0.5, chances - np.eye(n_classes)[y][:, -n_margins:]
    shifts = [
        w * (x * scales) @ np.linalg.pinv((hessian - term) * np.outer(scales, scales), 1e-11, True) @ (x * scales).T @ r
        for w, x, term, r in zip(weights, rows, terms, residuals, strict=True)
    ]
    assert_allclose(model.loo_proba_, model.predict_proba(X, offset=offset + np.squeeze(shifts)), atol=1e-6)


@pytest.mark.usefixtures("one_step")
def test_a_lassos_column_that_one_row_has_leaves_with_it():
    X, y = make_data(200, 3)
    X = sp.csr_array(np.column_stack([X, 5 * np.eye(200)[:, :10]]))
    model = left_out_model(X, y, alpha=0.5, l1_ratio=1)
    assert model.coef_[0, 3:].any()
    assert_allclose(model.loo_proba_[:10], refitted(X, y, alpha=0.5, l1_ratio=1)[:10], atol=0.02)


@pytest.mark.usefixtures("one_step")
def test_shifted_repeated_and_sparse_columns_change_nothing():
    X, y = make_data(80, 4)
    expected = left_out_model(X, y, alpha=0).loo_proba_
    for other in X + 1e7, np.hstack([X, X[:, :1], 0 * X]), sp.csr_array(X):
        assert_allclose(left_out_model(other, y, alpha=0).loo_proba_, expected, atol=1e-4)


def test_several_labels_are_each_left_out_alone():
    X, y = make_data(80, 4, 3)
    labels = np.eye(3, dtype=int)[y]
    expected = np.column_stack([refitted(X, label, alpha=2)[:, 1] for label in labels.T])
    assert_allclose(left_out_model(X, labels, alpha=2, labels="multilabel").loo_proba_, expected, atol=0.01)


@pytest.mark.parametrize(("shape", "l1_ratios"), [((200, 40), [0]), ((60, 200), [0]), ((300, 20, 3), [0, 1])])
def test_the_default_strengths_find_the_least_loss(shape, l1_ratios):
    X, y = make_data(*shape)
    model = LogisticRegressionCV(cv="loo", l1_ratios=l1_ratios).fit(X, y)
    fine = LogisticRegressionCV(alphas=model.alpha_ * np.geomspace(30, 1 / 30, 15), cv="loo", l1_ratios=l1_ratios)
    assert model.scores_.shape == (1, len(l1_ratios), len(model.alphas_))
    assert model.scores_.max() > 1.005 * fine.fit(X, y).scores_.max()
    assert model.scores_.max() == pytest.approx(-log_loss(y, model.loo_proba_))
    assert Problem(X, y, C=model.C_, l1_ratio=model.l1_ratio_).gap(stacked(model)) < PROMISED_GAP


def test_a_scorer_gets_all_the_left_out_rows_at_once():
    X, y = make_data()
    with config_context(enable_metadata_routing=True):
        model = LogisticRegressionCV(4, cv="loo", scoring="roc_auc").fit(X, y)
    assert model.scores_.max() == pytest.approx(roc_auc_score(y, model.loo_proba_[:, 1]))


def test_the_standard_error_is_that_of_the_rows():
    X, y = make_data(200, 30)
    best, simple = (LogisticRegressionCV(30, cv="loo", one_standard_error=rule).fit(X, y) for rule in (False, True))
    scores = np.log(best.loo_proba_[np.arange(200), y])
    within = simple.scores_[0, 0] >= scores.mean() - scores.std() / np.sqrt(200)
    assert simple.alpha_ == simple.alphas_[within].max() > best.alpha_
    assert simple.scores_[0, 0, within.argmax()] == pytest.approx(-log_loss(y, simple.loo_proba_))


def test_the_probabilities_are_stored_and_go_with_the_next_fit(tmp_path, capsys):
    X, y = make_data(90, 2, 3)
    table = pd.DataFrame({"x": X[:, 0], "level": np.where(X[:, 1] > 0, "a", "b")})
    model = LogisticRegressionCV(3, cv="loo", verbose=1).fit(table, np.array(["c", "a", "b"])[y])
    assert "3/3" in capsys.readouterr().err
    model.save(tmp_path / "model")
    for stored in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert stored.cv == "loo"
        assert_array_equal(stored.loo_proba_, model.loo_proba_)
    assert not hasattr(model.set_params(cv=2).fit(table, y), "loo_proba_")


def test_what_it_cannot_do_is_refused_and_names_the_folds(monkeypatch):
    with pytest.raises(ValueError, match=r"6,000 rows, and the limit is 5,000.*cv=5"):
        LogisticRegressionCV(cv="loo").fit(sp.eye_array(6000, format="csr"), np.arange(6000) % 2)
    X, y = make_data(60, 30)
    for options, groups in [({"solver": "sgd"}, None), ({"penalty_groups": np.arange(30) // 2}, None), ({}, y)]:
        with pytest.raises(ValueError, match="cv=5"):
            LogisticRegressionCV(cv="loo", l1_ratios=[1], **options).fit(X, y, groups=groups)
    monkeypatch.setattr(left_out, "MOST_MEMBERS", 10)
    with pytest.raises(ValueError, match="the limit is 10"):
        left_out_model(X, y, alpha=0.01, l1_ratio=1)
