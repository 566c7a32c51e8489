"""infer on awkward data: wild scales, aliased columns, separation, and Firth's remedy for it."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog, minimize
from scipy.special import expit, log_softmax
from scipy.stats import chi2
from sklearn.datasets import load_breast_cancer, load_iris

from fastlogit import SeparationWarning, infer
from fastlogit._inference import firth

pytestmark = pytest.mark.filterwarnings("error")


def problem(n_rows=500, n_columns=3, n_classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.integers(-1000, 1000, (n_rows, n_columns)) / 512  # exact under shifts and sums
    return X, (X @ rng.normal(size=(n_columns, n_classes)) / 2 + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)


def assert_reparametrised(result, plain, change):
    """`change` turns each class's coefficients in `plain` into those in `result`."""
    change = np.kron(np.eye(len(plain.classes) - 1), change)
    assert not result.aliased
    assert_allclose(result.coef, change @ plain.coef, rtol=1e-6)
    assert_allclose(result.cov, change @ plain.cov @ change.T, rtol=1e-6)
    assert_allclose(result.std_err**2, np.diag(result.cov))


OPTIONS = [{}, {"cov_type": "HC0"}, {"groups": np.arange(500) // 5}, {"firth": True}]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("hold", [np.asarray, sp.csr_array])
def test_timestamps_and_wild_units(options, n_classes, hold):
    X, y = problem(n_classes=n_classes)
    scale, shift = np.array([2.0**-60, 2.0**30, 1]), np.array([0, 2.0**61, 1.7e9])
    result, plain = infer(hold(X * scale + shift), y, **options), infer(X, y, **options)
    change = np.diag(np.append(1, 1 / scale))
    change[0, 1:] = -shift / scale
    assert_reparametrised(result, plain, change)
    assert_allclose(result.predict(hold(X * scale + shift)), plain.predict(X), rtol=1e-6)
    assert_allclose(result.marginal_effects().z, plain.marginal_effects().z, rtol=1e-6)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_nearly_collinear_columns_keep_their_digits(options, n_classes):
    X, y = problem(n_classes=n_classes)
    mixing = np.array([[1, 1, 0], [0, 2.0**-21, 0], [0, 0, 1]])
    change = np.eye(4)
    change[1:, 1:] = np.linalg.inv(mixing)
    assert_reparametrised(infer(X @ mixing, y, **options), infer(X, y, **options), change)


def test_a_cubic_in_years():
    rng = np.random.default_rng(0)
    year = rng.integers(1990, 2021, 20_000).astype(float)
    y = rng.random(len(year)) < expit((year - 2005) ** 3 / 3000)
    raw, centred = (infer(np.c_[t, t**2, t**3], y) for t in (year, year - 2005))
    assert_allclose(
        [raw.coef[3], raw.std_err[3], raw.deviance], [centred.coef[3], centred.std_err[3], centred.deviance], rtol=1e-6
    )


def test_unscaled_real_data():
    X, y = load_breast_cancer(return_X_y=True)
    result, expected = infer(X[:, :10], y), sm.Logit(y, sm.add_constant(X[:, :10])).fit(disp=False, tol=1e-11)
    assert_allclose([result.coef, result.std_err], [expected.params, expected.bse], rtol=1e-6)


def test_an_absurd_value_is_not_separation():
    X, y = problem()
    plain = infer(X[1:], y[1:])
    X[0, 0] = 1e9 * np.sign(plain.coef[1]) * (2 * y[0] - 1)
    assert_allclose(infer(X, y).to_frame(), plain.to_frame(), rtol=1e-6)


@pytest.mark.parametrize("n_rows", [300, 20_000])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("hold", [np.asarray, sp.csr_array])
def test_the_later_of_dependent_columns_is_aliased(n_rows, n_classes, hold):
    X, y = problem(n_rows, n_classes=n_classes)
    a, b, c = X.T
    wide = hold(np.c_[a, 0 * a, b, 0.1 * a - 0.7 * b + 3, 0 * a + 0.1, c, c])
    result, plain = infer(wide, y), infer(X, y)
    assert result.aliased == ["x1", "x3", "x4", "x6"]
    assert_allclose(result.to_frame().dropna(how="all"), plain.to_frame(), rtol=1e-6, atol=1e-30)
    assert np.isnan(result.cov[2]).all()
    assert_allclose([result.aic, *result.lr_test], [plain.aic, *plain.lr_test])
    assert_allclose(result.predict(wide), plain.predict(X), rtol=1e-6)
    assert_allclose(result.marginal_effects().to_frame().dropna(), plain.marginal_effects().to_frame(), rtol=1e-6)
    assert result.wald_tests().df.tolist() == [(n_classes - 1) * kept for kept in (1, 0, 1, 0, 0, 1, 0)]
    assert "Aliased, so not estimated: 'x1', 'x3', 'x4', 'x6'" in repr(result)


def test_a_duration_is_aliased_with_its_two_timestamps():
    rng = np.random.default_rng(0)
    start, seconds = rng.integers(1.6e9, 1.7e9, 2000), rng.integers(0, 600, 2000)
    frame = pd.DataFrame({"start": start, "end": start + seconds, "seconds": seconds, "hours": start / 3600})
    assert infer(frame, rng.random(2000) < 0.4).aliased == ["seconds", "hours"]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10_000))
def test_aliased_levels_are_those_that_add_no_rank(seed):
    rng = np.random.default_rng(seed)
    town = rng.integers(12, size=30)
    frame = pd.DataFrame({"county": town // 3, "town": town, "other": rng.integers(15, size=30)}).astype("category")
    frame["size"] = np.sqrt(town)
    dummies = np.c_[np.ones(30), pd.get_dummies(frame, drop_first=True, dtype=float).iloc[:, 1:], frame["size"]]
    ranks = [np.linalg.matrix_rank(dummies[:, : j + 1]) for j in range(dummies.shape[1])]
    result = infer(frame, np.full(30, 2), trials=rng.integers(3, 9, 30))
    assert np.isnan(result.coef).tolist() == (np.diff(ranks, prepend=0) == 0).tolist()


@pytest.mark.parametrize("n_rows", [60, 30_000])
@pytest.mark.parametrize("offset", [None, 0.5])
def test_complete_separation_names_only_its_column(n_rows, offset):
    X, _ = problem(n_rows, 5)
    with pytest.warns(SeparationWarning, match=r"Complete.*columns 'x2' predict.*firth=True") as caught:
        result = infer(X, X[:, 2] > 0.3, offset=offset)
    assert caught[0].filename == __file__
    assert (result.separated, result.converged) == (["x2"], False)


@pytest.mark.parametrize("n_rows", [200, 30_000])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_quasi_separation_names_its_levels_and_spares_the_rest(n_rows, n_classes):
    X, y = problem(n_rows, n_classes=n_classes)
    frame = pd.DataFrame(X, columns=list("abc")).assign(site=np.resize(["k", "l"], n_rows))
    frame.loc[np.flatnonzero(y == 1)[:3], "site"] = "m"
    frame.loc[np.flatnonzero(y == 0)[:1], "site"] = "n"
    with pytest.warns(SeparationWarning, match="Quasi-complete"):
        result = infer(frame, y)
    assert sorted(result.separated) == ["site[m]", "site[n]"]
    rest = infer(frame[frame.site < "m"], y[frame.site < "m"]).to_frame()
    assert_allclose(result.to_frame().loc[rest.index, ["coef", "std_err"]], rest[["coef", "std_err"]], rtol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_rare_classes_separated_by_a_column_that_is_nearly_constant(n_classes):
    y, column = np.ones(300, int), np.ones((300, 1))
    y[:2], column[2:4] = [0, n_classes - 1], 0
    with pytest.warns(SeparationWarning, match="'x0'"):
        infer(column, y)


def test_one_separated_class_of_three():
    with pytest.warns(SeparationWarning):
        assert infer(*load_iris(return_X_y=True)).separated
    assert infer(*load_iris(return_X_y=True), firth=True).converged


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 100_000), st.integers(4, 25), st.integers(1, 4))
def test_separation_agrees_with_a_linear_programme(seed, n_rows, n_columns):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 3, (n_rows, n_columns)).astype(float)
    y = np.append([False, True], rng.random(n_rows - 2) < expit(2 * X[2:, 0] - 2))
    signed = np.c_[np.ones(n_rows), X] * (2 * y[:, None] - 1)
    if linprog(-signed.sum(axis=0), -signed, np.zeros(n_rows), bounds=(-1, 1)).fun < -1e-7:
        with pytest.warns(SeparationWarning):
            assert infer(X, y).separated
    else:
        assert infer(X, y).converged
    assert infer(X, y, firth=True).converged


@pytest.mark.parametrize("cells", [(5, 3, 2, 7), (10, 0, 0, 10), (4, 6, 0, 9), (1, 0, 0, 1), (90_000, 3, 500, 0)])
def test_firth_adds_a_half_to_each_cell_of_a_two_by_two_table(cells):
    a, b, c, d = np.array(cells) + 0.5
    by_rows = infer(np.repeat([0, 0, 1, 1], cells)[:, None], np.repeat([0, 1, 0, 1], cells), firth=True)
    for result in by_rows, infer([[0], [1]], np.reshape(cells, (2, 2))[:, ::-1], firth=True):
        assert_allclose(result.coef, np.log([b / a, a * d / (b * c)]), rtol=1e-8)
        variances = [(u + v) ** 2 / (u * v * (u + v - 1)) for u, v in [(a, b), (c, d)]]
        assert_allclose(result.std_err**2, np.cumsum(variances), rtol=1e-7)

    def least_loss(slope):
        def loss(intercept):
            return sum(np.logaddexp(0, [1, -1, 1, -1] * (intercept + np.array([0, 0, slope, slope]))) * [a, b, c, d])

        return minimize(loss, [result.coef[0]], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-12}).fun

    rises = [2 * (least_loss(slope) - least_loss(result.coef[1])) for slope in [*result.conf_int()[1], 0]]
    assert_allclose(rises, [chi2.ppf(0.95, 1), chi2.ppf(0.95, 1), result.lr_test.statistic], rtol=1e-6)
    assert_allclose(result.p_value[1], chi2.sf(rises[2], 1), rtol=1e-6)


@pytest.mark.parametrize(("n_classes", "separated"), [(2, False), (2, True), (3, False)])
def test_firth_and_its_profiles_against_a_direct_optimisation(n_classes, separated):
    X, y = problem(40, 2, n_classes)
    y = (X[:, 0] > 0).astype(int) if separated else y
    X[:, 1] += 40  # far enough to be centred, which the intercept's profile has to undo
    result, ones = infer(X, y, firth=True), np.c_[np.ones(40), X]

    def loss(coef):
        logs = log_softmax(np.c_[np.zeros(40), ones @ coef.reshape(-1, 3).T], axis=1)
        chances = np.exp(logs[:, 1:])
        variances = chances[:, :, None] * (np.eye(n_classes - 1) - chances[:, None])
        information = np.einsum("ikl,ia,ib->kalb", variances, ones, ones).reshape(len(coef), -1)
        return -logs[np.arange(40), y].sum() - np.linalg.slogdet(information)[1] / 2

    def least(j, value):
        start = result.coef + result.cov[j] / result.cov[j, j] * (value - result.coef[j])
        left = np.delete(np.delete(result.cov - np.outer(result.cov[j], result.cov[j]) / result.cov[j, j], j, 0), j, 1)
        basis = np.insert(np.linalg.cholesky(left), j, 0, axis=0)
        return minimize(lambda u: loss(start + basis @ u), np.zeros(len(left)), jac="3-point").fun

    steps = 1e-4 * np.linalg.cholesky(result.cov).T
    assert max(abs(loss(result.coef + step) - loss(result.coef - step)) for step in steps) < 2e-10
    for j, limits in enumerate(result.conf_int(0.9)[:3]):
        assert limits[0] < result.coef[j] < limits[1]
        assert_allclose([2 * (least(j, limit) - loss(result.coef)) for limit in limits], chi2.ppf(0.9, 1), rtol=1e-5)


def test_firth_s_limit_is_that_of_the_best_local_maximum():
    rng = np.random.default_rng(100)
    X = rng.normal(size=(70, 20))
    y = X @ rng.normal(size=20) + 0.3 * rng.logistic(size=70) > 0
    result, ones = infer(X, y, firth=True), np.c_[np.ones(70), X]
    limit = result._profile.limit(np.eye(21)[11], chi2.ppf(0.95, 1) ** 0.5)  # conf_int would take all 42

    def loss_and_gradient(others, held):
        z = ones @ np.insert(others, 11, held)
        q, r = np.linalg.qr(ones * np.sqrt(expit(z) * expit(-z))[:, None])
        residuals = expit(z) - y + (q**2).sum(axis=1) * (expit(z) - 0.5)
        loss = np.logaddexp(0, z).sum() - z[y].sum() - np.log(np.abs(r.diagonal())).sum()
        return loss, np.delete(residuals @ ones, 11)

    centre, errors = np.delete([result.coef, result.std_err], 11, axis=1)
    starts = centre * rng.uniform(1, 3, (12, 1)) + errors * rng.normal(size=(12, 20))
    minima = np.array([minimize(loss_and_gradient, start, limit, "L-BFGS-B", True).fun for start in starts])
    rises = 2 * (minima - loss_and_gradient(centre, result.coef[11])[0])
    assert rises.min() == pytest.approx(chi2.ppf(0.95, 1), abs=1e-4)
    assert rises.max() > rises.min() + 0.1  # so there are others to stop at


def test_firth_gives_wald_s_intervals_only_when_asked(monkeypatch):
    expected = infer(*problem(), firth=True)
    monkeypatch.setattr(firth, "MOST_PROFILE_WORK", 100)
    result = infer(*problem(), firth=True)
    for call in result.conf_int, result.odds_ratios:
        with pytest.raises(ValueError, match="too large for Firth's profile"):
            call()
    assert result.to_frame().isna().all().tolist() == [False] * 3 + [True] * 3
    assert "too large for Firth's profile" in repr(result)
    for method in "wald", "profile":
        assert_allclose(result.conf_int(method=method), expected.conf_int(method=method))


def test_a_separated_reference_level_is_named():
    X = pd.DataFrame({"city": np.repeat(["Bern", "Oslo", "Rome"], 10)})
    y = np.r_[np.ones(10), np.tile([0, 1], 10)]
    with pytest.warns(SeparationWarning, match=r"may be the reference level 'city\[Bern\]'\.$"):
        infer(X, y)
    with pytest.warns(SeparationWarning, match=r"columns 'city\[Bern\]' predict.*finite ones\.$"):
        infer(X, y, reference={"city": "Oslo"})
