"""Proportional odds, against R's polr and the likelihood written out."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from statsmodels.tools.numdiff import approx_fprime
from study import STUDY, from_r

from fastlogit import SeparationWarning, infer

pytestmark = pytest.mark.filterwarnings("error")
X, y = np.c_[STUDY.dose, STUDY.age / 10], STUDY.grade.cat.codes.to_numpy()


def chances(coef, X=X):
    return np.diff(expit(coef[2:] - (X @ coef[:2])[:, None]), prepend=0, append=1)


def jacobian(function, coef):
    return approx_fprime(coef, function, centered=True)


def test_estimates_with_weights_and_an_offset_are_polr_s():
    result = infer("grade ~ I(age / 10) + dose + arm", data=STUDY, sample_weight="copies", offset="shift", ordinal=True)
    expected = from_r("ordinal")
    assert result.names[-3:] == ["none|mild", "mild|bad", "bad|worst"]
    assert_allclose([result.coef, result.std_err], [expected["coef"], expected["std_err"]], rtol=1e-4)
    assert_allclose(result.aic, expected["aic"])
    assert "none < mild < bad < worst, from 480 observations" in repr(result)


def test_tests_profiles_and_probabilities_are_polr_s():
    result, expected = infer(STUDY[["dose", "arm"]], STUDY.grade, ordinal=True), from_r("plain_ordinal")
    assert_allclose(result.term_tests().statistic, expected["drop_statistic"], rtol=1e-7)
    assert_allclose(result.conf_int(method="profile")[:3].ravel(), expected["limits"], atol=1e-4)
    probability = pickle.loads(pickle.dumps(result)).predict(STUDY[["dose", "arm"]][:3]).probability
    assert_allclose(probability.ravel(), expected["probability"], rtol=1e-5)
    assert result.lr_test.df == 3
    assert_allclose(result.null_log_likelihood, np.bincount(y) @ np.log(np.bincount(y) / len(y)))


def test_intervals_effects_and_robust_errors_follow_from_the_probabilities():
    result = infer(X, y, ordinal=True)
    slopes = jacobian(lambda coef: logit(chances(coef)[0]), result.coef)
    upper = expit(logit(chances(result.coef)[0]) + 1.959964 * np.sqrt(np.diag(slopes @ result.cov @ slopes.T)))
    assert_allclose(result.predict(X).upper[0], upper, rtol=1e-6)
    assert_allclose(result.residuals("response"), np.eye(4)[y] - chances(result.coef))
    assert_allclose((result.residuals() ** 2).sum(), result.deviance)

    def effects(coef):
        changes = [chances(coef, X + step) - chances(coef, X - step) for step in 1e-4 * np.eye(2)]
        return np.mean(changes, axis=1).T.ravel() / 2e-4

    found, slopes = result.marginal_effects(), jacobian(effects, result.coef)
    assert_allclose(
        [found.effect, found.std_err**2], [effects(result.coef), np.diag(slopes @ result.cov @ slopes.T)], 1e-4
    )
    by_variable = infer("grade ~ dose + I(age / 10)", data=STUDY, ordinal=True).marginal_effects(by="variable")
    assert_allclose(by_variable.z, found.z, rtol=1e-5)

    scores = jacobian(lambda coef: np.log(chances(coef)[np.arange(240), y]), result.coef)
    sandwich = result.cov @ scores.T @ scores @ result.cov
    assert_allclose(infer(X, y, ordinal=True, cov_type="HC0").cov, sandwich, rtol=1e-6)
    sums = scores.reshape(40, 6, -1).sum(axis=1) @ result.cov
    clustered = infer(sp.csr_array(X), y, ordinal=True, groups=np.arange(240) // 6)
    assert_allclose(clustered.cov, sums.T @ sums * 40 / 39 * 239 / 235, rtol=1e-6)


def test_weights_are_frequencies_and_a_class_without_any_is_gone():
    copies = np.where(y == 1, 0, STUDY.copies)
    weighted = infer(X, y, sample_weight=copies, weight_type="frequency", ordinal=True, cov_type="HC1")
    repeated = infer(X.repeat(copies, axis=0), y.repeat(copies), ordinal=True, cov_type="HC1")
    pd.testing.assert_frame_equal(weighted.to_frame(), repeated.to_frame())


def test_two_classes_give_the_binary_model():
    ordinal, binary = infer(X, y > 1, ordinal=True), infer(X, y > 1)
    assert_allclose(ordinal.coef, np.roll(binary.coef, -1) * [1, 1, -1])
    assert_allclose(ordinal.predict(X), binary.predict(X))
    assert_allclose(ordinal.marginal_effects().to_frame(), binary.marginal_effects().to_frame(), rtol=1e-6)


def test_timestamps_and_aliased_columns():
    plain, result = infer(X, y, ordinal=True), infer(np.c_[X + np.array([1e6, 0]), 3 - X[:, 1]], y, ordinal=True)
    assert result.aliased == ["x2"]
    assert_allclose(result.coef, [*plain.coef[:2], np.nan, *(plain.coef[2:] + 1e6 * plain.coef[0])], rtol=1e-7)


@pytest.mark.parametrize("cov_type", ["model", "HC0"])
def test_nearly_collinear_columns_have_the_covariance_of_their_sources(cov_type):
    plain = infer(X, y, ordinal=True, cov_type=cov_type)
    mixing = np.eye(len(plain.coef))
    mixing[:2, 1] = 1, 1e-4
    mixed = infer(X @ mixing[:2, :2], y, ordinal=True, cov_type=cov_type)
    assert_allclose(mixing @ mixed.cov @ mixing.T, plain.cov, rtol=1e-5)


def test_the_order_is_the_declared_one():
    labels, expected = STUDY.grade.astype(str).tolist(), infer(X, y, ordinal=True).coef
    declared = pl.Series(labels, dtype=pl.Enum(list(STUDY.grade.cat.categories)))
    assert_allclose(infer(X, declared, ordinal=True).coef, expected)
    backwards = infer("C(y, levels=[3, 2, 1, 0]) ~ dose + I(age / 10)", data=STUDY.assign(y=y), ordinal=True)
    assert_allclose(backwards.coef, -expected[[0, 1, 4, 3, 2]])
    with pytest.raises(ValueError, match=r"alphabet's: \['bad', 'mild'"):
        infer(X, labels, ordinal=True)


def test_a_rare_class_has_profile_limits_that_keep_the_thresholds_in_order():
    rare = np.where(np.arange(240) == 0, 1, 2 * (y > 1))
    result = infer(X, rare, ordinal=True)
    assert_allclose(result.conf_int(0.999, method="profile"), result.conf_int(0.999), atol=0.3)


def test_separation_names_its_column():
    with pytest.warns(SeparationWarning, match=r"Complete.*columns 'x2' predict.*errors\.$"):
        infer(np.c_[X, y + X[:, 1] / 100], y, ordinal=True)
    with pytest.warns(SeparationWarning, match="Quasi-complete.*columns 'x2' predict"):
        infer(np.c_[X, (y == 3) & (X[:, 1] > 5)], y, ordinal=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"firth": True}, "choose one"),
        ({"strata": y}, "choose one"),
        ({"baseline": 1}, "no baseline"),
        ({"trials": 3}, "no trials"),
        ({"fit_intercept": False}, "thresholds"),
        ({"offset": np.zeros((240, 4))}, r"shape \(240,\)"),
    ],
)
def test_what_has_no_meaning_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        infer(X, y, ordinal=True, **options)


@pytest.mark.parametrize("cov_type", ["model", "HC1"])
def test_memory_does_not_grow_with_rows_times_classes(cov_type):
    X = np.random.default_rng(0).normal(size=(100_000, 2))
    y = (X[:, 0] + 3 * np.cos(np.arange(100_000))).argsort().argsort() // 1000
    tracemalloc.start()
    try:
        infer(X, y, ordinal=True, cov_type=cov_type)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.7 * 8 * len(y) * 100
