"""The conditional likelihood, against R's clogit, closed forms and enumeration."""

import signal
from itertools import combinations

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.special import expit, logit, softmax
from scipy.stats.contingency import odds_ratio
from statsmodels.tools.numdiff import approx_fprime
from study import STUDY, from_r

from fastlogit import SeparationWarning, _native, infer

pytestmark = pytest.mark.filterwarnings("error")
X, y, STRATA = np.c_[STUDY.dose, STUDY.age / 10], STUDY.ill.to_numpy(), np.arange(240) % 48


def rivals(X, y, strata):
    """For each stratum, the sum of X over every choice of as many cases, less that over its own."""
    members = [np.flatnonzero(strata == label) for label in np.unique(strata)]
    return [
        np.array([X[list(cases)].sum(axis=0) for cases in combinations(rows, y[rows].sum())]) - y[rows] @ X[rows]
        for rows in members
    ]


def test_estimates_and_tests_are_clogit_s():
    result, expected = infer("ill ~ age + dose + arm", data=STUDY, strata="stratum", offset="shift"), from_r("matched")
    assert result.names == ["age", "dose", "arm[T.b]", "arm[T.c]"]
    assert_allclose([result.coef, result.std_err], [expected["coef"], expected["std_err"]], rtol=1e-7)
    assert_allclose([result.null_log_likelihood, result.log_likelihood], expected["log_likelihoods"])
    assert_allclose(result.term_tests().statistic, expected["drop_statistic"])
    table = infer(STUDY[["age", "dose", "arm"]], STUDY.ill, strata=STUDY.stratum.astype(str), offset=STUDY["shift"])
    assert_allclose(table.to_frame(), result.to_frame())


def test_weighted_pairs_give_mcnemar_s_ratio():
    exposed = np.array([[1, 0, 0, 1, 1, 1]]).T
    result = infer(exposed, [1, 0] * 3, strata=[0, 0, 1, 1, 2, 2], sample_weight=np.repeat([30, 12, 7], 2))
    assert_allclose([result.coef[0], result.std_err[0] ** 2], [np.log(30 / 12), 1 / 30 + 1 / 12])
    assert "49 strata" in repr(result)
    binomial = infer([[1]], [30], trials=42, fit_intercept=False)
    assert_allclose(result.conf_int(method="profile"), binomial.conf_int(method="profile"), rtol=1e-6)


def test_one_large_stratum_of_counts_gives_the_conditional_odds_ratio():
    result = infer([[1], [0]], [400, 250], trials=[700, 800], strata=[0, 0])
    assert_allclose(np.exp(result.coef), odds_ratio([[400, 300], [250, 550]]).statistic, rtol=1e-8)
    assert_allclose(result.residuals("response"), 0, atol=1e-10)


def test_robust_errors_add_the_scores_of_strata():
    result, choices = infer(X, y, strata=STRATA), rivals(X, y, STRATA)
    pulls = np.array([softmax(sums @ result.coef) @ sums for sums in choices]) @ result.cov
    assert_allclose(infer(sp.csr_array(X), y, strata=STRATA, cov_type="HC0").cov, pulls.T @ pulls)
    sums = pulls.reshape(12, 4, 2).sum(axis=1)
    assert_allclose(infer(X, y, strata=STRATA, groups=STRATA // 4).cov, sums.T @ sums * 12 / 11 * 47 / 46)
    twice = infer(np.r_[X, X], np.r_[y, y], strata=np.r_[STRATA, STRATA + 48], cov_type="HC1")
    assert_allclose(infer(X, y, strata=STRATA, sample_weight=2, weight_type="frequency", cov_type="HC1").cov, twice.cov)


def test_what_is_constant_in_strata_changes_nothing():
    level, plain = np.sqrt(STRATA) * 1e6, infer(X, y, strata=STRATA)
    result = infer(np.c_[level, X + level[:, None]], y, strata=STRATA, offset=level)
    assert result.aliased == ["x0"]
    assert_allclose(result.to_frame()[1:], plain.to_frame(), rtol=1e-6)


@pytest.mark.parametrize("cov_type", ["model", "HC0"])
def test_nearly_collinear_columns_have_the_covariance_of_their_sources(cov_type):
    mixing = np.array([[1, 1], [0, 1e-4]])
    plain, mixed = (infer(columns, y, strata=STRATA, cov_type=cov_type) for columns in (X, X @ mixing))
    assert_allclose(mixing @ mixed.cov @ mixing.T, plain.cov, rtol=1e-5)


def test_an_absurd_value_is_not_separation():
    wild, row = X.copy(), np.flatnonzero((STRATA[y.argmax()] == STRATA) & (y == 0))[0]
    wild[row, 0] = -1e9
    without = infer(X, y, strata=STRATA, sample_weight=np.arange(240) != row)
    assert_allclose(infer(wild, y, strata=STRATA).to_frame(), without.to_frame(), rtol=1e-6)


def test_predictions_share_one_case_in_each_stratum():
    result, strata = infer(X, y, strata=STRATA), ["b", "a", "b", "b"]
    found = result.predict(X[:4], strata=strata)

    def log_odds(coef):
        return logit(softmax(X[[0, 2, 3]] @ coef))

    slopes = approx_fprime(result.coef, log_odds, centered=True)
    margin = np.outer([0, -1.959964, 1.959964], np.sqrt(np.diag(slopes @ result.cov @ slopes.T)))
    assert_allclose(found, np.insert(expit(log_odds(result.coef) + margin), 1, 1, axis=1), rtol=1e-6)
    for call in lambda: result.predict(X), result.marginal_effects, result.influence, result.residuals:
        with pytest.raises(ValueError, match=r"conditional|strata"):
            call()


@settings(max_examples=40)
@given(st.integers(0, 10_000))
@example(6803)  # the information vanishes along a sum of columns
def test_the_optimum_or_separation_agrees_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    X, strata = rng.integers(0, 3, (16, 2)).astype(float), np.append([0, 0], rng.integers(4, size=14))
    X[:2], y = np.eye(2), np.append([0, 1], rng.random(14) < expit(2 * X[2:, 0] - 2))
    choices = rivals(X, y, strata)
    if (
        linprog(
            np.vstack(choices).sum(axis=0), np.vstack(choices), np.zeros(sum(map(len, choices))), bounds=(-1, 1)
        ).fun
        < -1e-7
    ):
        with pytest.warns(SeparationWarning):
            assert infer(X, y, strata=strata).separated
    else:
        coef = np.nan_to_num(infer(X, y, strata=strata).coef)
        assert_allclose(sum(softmax(sums @ coef) @ sums for sums in choices), 0, atol=1e-9)


def test_complete_separation_names_only_its_column():
    with pytest.warns(SeparationWarning, match=r"Complete.*columns 'x2' predict"):
        infer(np.c_[X, y + STRATA], y, strata=STRATA)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strata": y}, "No stratum has rows of both"),
        ({"strata": STRATA[1:]}, "strata has 239"),
        ({"strata": np.where(STRATA == 5, np.nan, STRATA)}, "strata has a missing label in row 5"),
        ({"y": STRATA % 3}, "two classes"),
        ({"X": STRATA[:, None]}, "varies in a stratum"),
        ({"X": np.where(X[7, 1] == X, np.nan, X)}, "NaN in row .*'x1'"),
        ({"sample_weight": np.arange(240) + 1}, "counts whole strata"),
        ({"groups": np.arange(240) // 2}, "within one group"),
        ({"y": 5000 * y, "trials": 10_000}, "limit is 33,554,432"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        infer(**{"X": X, "y": y, "strata": STRATA} | options)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer of processor time")
def test_ctrl_c_ends_even_the_first_pass_over_one_large_set(monkeypatch):
    kernel, passes = _native.conditional_terms, []

    def interrupted(*arguments):
        passes.append(residuals := arguments[-2])
        residuals[:] = np.nan
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        kernel(*arguments)

    monkeypatch.setattr(_native, "conditional_terms", interrupted)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            infer(np.cos(np.arange(8000))[:, None], np.arange(8000) % 2, strata=np.zeros(8000))
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert len(passes) == 1
    assert np.isnan(passes[0]).any()
