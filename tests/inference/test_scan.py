"""A scan gives what a loop of fits would."""

from types import SimpleNamespace

import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from fastlogit import SeparationWarning, _threads, infer
from fastlogit._inference import scan

pytestmark = pytest.mark.filterwarnings("error")
rng = np.random.default_rng(0)
X, G = rng.normal(size=(301, 3)), rng.binomial(2, rng.uniform(0.05, 0.5, 75), (301, 75)).astype(np.int8)
y = rng.random(301) < expit(X[:, 0] + 2 * G[:, 0] - 1)
WEIGHTS, TRIALS = rng.integers(0, 4, 301), rng.integers(1, 4, 301)


def looped(columns, X=X, y=y, **options):
    fits = [infer(np.c_[X, column], y, **options) for column in columns.T]
    return np.array([[fit.coef[-1], fit.std_err[-1], fit.p_value[-1]] for fit in fits])


def figures(found):
    return np.c_[found.coef, found.std_err, found.p_value]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sample_weight": WEIGHTS, "offset": X[:, 1] ** 2, "weight_type": "frequency", "cov_type": "HC1"},
        {"fit_intercept": False, "groups": np.arange(301) // 4},
        {"y": y * TRIALS // 2, "trials": TRIALS, "sample_weight": WEIGHTS, "weight_type": "sampling"},
    ],
)
def test_wald_tests(options, monkeypatch):
    monkeypatch.delattr(scan._Scanner, "_fit_in_general")  # ordinary columns must not need it
    columns = np.c_[G[:, :2], 1e-20 * G[:, 2], X[:, 0] + 1e-5 * G[:, 3]]
    found = infer(X, **{"y": y} | options).scan(columns)
    assert_allclose(figures(found), looped(columns, **options), rtol=2e-5)


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.integers(1, 9), st.sampled_from([0, 0.3, 3]))
def test_weak_and_strong_columns_that_the_model_partly_explains(seed, n_columns, effect):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(int(rng.integers(400, 900)), n_columns))
    columns = rng.standard_t(4, (len(X), 3)) + X[:, :1] * [0, 1, 100]
    y = X[:, 0] + effect * (columns[:, 1] - X[:, 0]) > rng.logistic(size=len(X))
    fits = [sm.Logit(y, sm.add_constant(np.c_[X, column])).fit(disp=False) for column in columns.T]
    found = infer(X, y).scan(columns)
    assert_allclose(np.c_[found.coef, found.std_err], [[fit.params[-1], fit.bse[-1]] for fit in fits], 1e-6, 1e-10)


def test_score_tests_are_statsmodels():
    base = sm.GLM(y, sm.add_constant(X), sm.families.Binomial()).fit(tol=1e-13)
    expected = [base.score_test(exog_extra=column[:, None].astype(float))[1].item() for column in G.T[:5]]
    assert_allclose(infer(X, y).scan(G[:, :5] + 1.7e9, "score").p_value, expected, rtol=1e-7)

    ones, weights = sm.add_constant(X), base.mu * (1 - base.mu)
    left = G - ones @ np.linalg.solve(ones.T * weights @ ones, ones.T * weights @ G)
    scores = left * base.resid_response[:, None]
    assert_allclose(infer(X, y, cov_type="HC0").scan(G, "score").z, scores.sum(axis=0) / np.linalg.norm(scores, axis=0))


def test_firth_s_tests_are_finite_under_separation():
    columns = np.c_[G[:, :2], y & (np.arange(301) < 9)]
    expected = looped(columns, firth=True)
    assert_allclose(figures(infer(X, y).scan(columns, "firth")), expected, rtol=1e-5)
    with pytest.warns(SeparationWarning):
        separated = infer(np.c_[X, columns[:, 2]], y)
    assert_allclose(
        figures(separated.scan(G[:, :1], "firth")), looped(G[:, :1], np.c_[X, columns[:, 2]], firth=True), rtol=1e-5
    )
    with pytest.raises(ValueError, match="use test='firth'"):
        separated.scan(G)


def test_a_column_without_an_estimate_gets_a_reason_and_spares_the_rest():
    outlier = np.where(np.arange(301) == y.argmax(), 1e9, G[:, 0])
    columns = np.c_[G[:, 0], 0 * y + 7, 2 * X[:, 1] - 3, y & (X[:, 2] > 1), y + 5 * X[:, 1], outlier]
    found = infer(X, y).scan(columns)
    assert found.reason.tolist() == ["", "constant", "aliased", "separating", "separating", ""]
    assert np.isnan(figures(found)[1:5]).all()
    assert_allclose(figures(found)[[0, 5]], looped(columns[:, [0, 5]]), rtol=1e-5)
    assert "Not estimated: 1 constant, 1 aliased, 2 separating" in repr(found)
    assert infer(X, y).scan(columns[:, :4], "score").reason.tolist() == found.reason[:4].tolist()


def test_any_form_and_thread_count_gives_the_same_bits(tmp_path, capsys):
    result = infer(X, y)
    with _threads.using(1):
        expected = figures(result.scan(G))
    np.save(tmp_path / "G.npy", G)
    forms = [np.load(tmp_path / "G.npy", mmap_mode="r"), np.asfortranarray(G, np.float32), G.astype(">i8"), G.tolist()]
    for form in [*forms, sp.csr_matrix(G), sp.coo_array(G), G[::-1].copy()[::-1], pd.DataFrame(G).add_prefix("g")]:
        assert_array_equal(figures(found := result.scan(form)), expected)
    assert found.to_frame().index[1] == "g1"
    assert not capsys.readouterr().err
    assert len(result.scan(G[:, :0]).coef) == 0
    result.scan(G, verbose=True)
    assert "75/75" in capsys.readouterr().err


HOLED = np.where(np.random.default_rng(1).random((301, 3)) < [0.02, 0.5, 0], np.nan, G[:, :3])
HOLED[0, :2] = np.nan


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize("options", [{}, {"firth": True}, {"groups": np.arange(301) // 2}, {"cov_type": "HC1"}])
def test_a_column_is_tested_on_the_rows_that_have_it(options, is_compiled, monkeypatch):
    if is_compiled:
        monkeypatch.delattr(scan._Scanner, "_fit_in_general")
    else:
        monkeypatch.setattr(scan._native, "Scan", lambda *_: SimpleNamespace(run=lambda *given: given[2].fill(1)))
    result = infer(X, y, **options)
    found = result.scan(HOLED)
    assert_allclose(figures(found), looped(HOLED, missing="drop", **options), rtol=2e-5)
    assert_array_equal(found.n_obs, np.isfinite(HOLED).sum(axis=0))
    for form in np.ma.masked_invalid(HOLED), pd.DataFrame(HOLED).astype("Int8"):
        assert_array_equal(figures(result.scan(form)), figures(found))
    if "firth" not in options:
        rows, scores = np.isfinite(HOLED[:, 1]), figures(result.scan(HOLED, "score"))
        monkeypatch.undo()
        own = {name: value[rows] if name == "groups" else value for name, value in options.items()}
        assert_allclose(scores[1:2], figures(infer(X[rows], y[rows], **own).scan(HOLED[rows, 1:2], "score")), rtol=2e-5)


@pytest.mark.parametrize("test", ["wald", "score"])
def test_missing_entries_that_leave_nothing_to_test(test):
    columns = np.where(np.c_[y | True, G[:, 0] != 1, y, G[:, 0] != 2 * y], np.nan, G[:, :1])
    assert infer(X, y).scan(columns, test).reason.tolist() == ["constant", "constant", "separating", "separating"]


@pytest.mark.parametrize("n_groups", [None, 3000])
def test_the_logarithm_of_a_p_value_that_underflows(n_groups):
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(30_000, 2))
    groups = n_groups and np.arange(30_000) % n_groups
    found = infer(columns[:, :1] ** 2, rng.logistic(size=30_000) < 2 * columns[:, 1], groups=groups).scan(columns)
    assert found.p_value[1] == 0
    for z, logarithm in zip(found.z, found.log_p_value, strict=True):
        df = n_groups and n_groups - 1
        p = mpmath.betainc(df / 2, 0.5, 0, df / (df + z**2), True) if df else mpmath.erfc(abs(z) / mpmath.sqrt(2))
        assert_allclose(logarithm, float(mpmath.log(p)), rtol=1e-6)


def test_dropped_rows_are_dropped_from_the_candidates():
    holed, columns = np.where(np.arange(301)[:, None] == 4, np.nan, [X, G[:, :3]])
    result, expected = infer(holed, y, missing="drop"), infer(np.delete(X, 4, 0), np.delete(y, 4))
    for candidates in columns, np.delete(columns, 4, 0):
        assert_array_equal(result.scan(candidates).coef, expected.scan(np.delete(columns, 4, 0)).coef)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, (sp.csc_array(np.c_[X, np.full(301, np.inf)]),), "infinity in row 0, column 'x3'"),
        ({}, (G[1:],), "301 rows, but candidates has 300"),
        ({}, (G[:, 0],), "must be a matrix"),
        ({}, (pd.DataFrame({"arm": ["a"] * 301}),), "'arm' must hold numbers"),
        ({}, (G, "lr"), "test must be"),
        ({"cov_type": "HC0"}, (G, "firth"), "no robust form"),
        ({"ordinal": True}, (G,), "two classes"),
        ({"y": G[:, 0]}, (G,), "two classes"),
    ],
)
def test_bad_arguments(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        infer(X, **{"y": y} | options).scan(*arguments)
