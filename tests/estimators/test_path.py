import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from group_oracle import assert_optimal as assert_groups_optimal
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import PROMISED_GAP, Problem, fit_quietly, make_data, stacked
from sklearn.exceptions import ConvergenceWarning

from fastlogit import LogisticRegression, SeparationWarning, logistic_path
from fastlogit._solvers.paths import path as paths
from fastlogit._solvers.paths import stretches

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def in_stretches(monkeypatch):
    """Small data goes the way of large, on sets that often lack a column."""
    monkeypatch.setattr(paths, "LEAST_STRETCHED_PASS", 0)
    monkeypatch.setattr(stretches, "LEAST_GROWTH", 1)


def stacked_at(path, at):
    return np.vstack([path.coefs[at].T, path.intercepts[at]])


def assert_optimal(path, X, y, sample_weight=None, offset=None, l1_ratio=1.0, every=1, **options):
    assert path.converged.all()
    for at in range(len(path.alphas) - 1, -1, -every):
        C = 1 / path.alphas[at] if path.alphas[at] else np.inf
        problem = Problem(X, y, sample_weight, offset, C=C, l1_ratio=l1_ratio, **options)
        assert problem.gap(stacked_at(path, at)) < PROMISED_GAP, f"at strength {at}"


@st.composite
def problems(draw):
    seed, n_classes, n_columns = draw(st.integers(0, 999)), draw(st.sampled_from([2, 2, 3])), draw(st.integers(3, 40))
    rng = np.random.default_rng(seed)
    X, y = make_data(120, n_columns, n_classes, seed, density=draw(st.sampled_from([None, None, 0.4])))
    if not sp.issparse(X):
        X = X * 10 ** rng.uniform(-1, 1, n_columns) + rng.normal(size=n_columns)
        X = np.asarray(X, draw(st.sampled_from([np.float64, np.float32])), order=draw(st.sampled_from("CF")))
    weights = rng.integers(0, 4, 120).astype(float)
    weights[:n_classes] = 1
    choices = {
        "sample_weight": weights,
        "offset": rng.normal(size=120 if n_classes == 2 else (120, n_classes)),
        "fit_intercept": False,
        "standardize": True,
        "penalty_factor": np.append(0, rng.uniform(0.2, 3, n_columns - 1)),
        "lower_bounds": np.append(rng.choice([-np.inf, 0, -0.05, 0.01], n_columns - 1), -np.inf),
        "upper_bounds": np.append(rng.choice([np.inf, 0.05], n_columns - 1), np.inf),
    }
    options = {name: value for name, value in choices.items() if draw(st.booleans())}
    return X, y, options | {"l1_ratio": draw(st.sampled_from([1.0, 0.5]))}


@settings(max_examples=25)
@given(problems(), st.sampled_from([1.0, 0.0]))
def test_every_point_is_optimal(problem, ridge_or_not):
    X, y, options = problem
    options["l1_ratio"] *= ridge_or_not
    assert_optimal(logistic_path(X, y, n_alphas=12, alpha_min_ratio=0.02, **options), X, y, **options)


@pytest.mark.usefixtures("in_stretches")
@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(problems(), st.booleans())
def test_every_point_of_a_fine_path_is_optimal(problem, is_grouped):
    X, y, options = problem
    if is_grouped:
        options = {name: value for name, value in options.items() if "bounds" not in name}
        options["penalty_groups"] = np.append(-1, np.arange(X.shape[1] - 1) % 7) + 1
    path = logistic_path(X, y, n_alphas=20, alpha_min_ratio=0.03, **options)
    if not is_grouped:
        return assert_optimal(path, X, y, every=3, **options)
    rows = options.pop("sample_weight", None), options.pop("offset", None)
    assert_groups_optimal(X, y, *rows, fits=[stacked_at(path, -4)], alpha=path.alphas[-4], **options)


@pytest.mark.usefixtures("in_stretches")
def test_a_fine_path_may_begin_far_from_the_null_model_repeat_itself_and_end_at_zero():
    X, y = make_data(300, 40)
    assert_optimal(logistic_path(X, y, alphas=[*np.geomspace(2, 1, 6).repeat(2), 0]), X, y)


@settings(max_examples=20)
@given(problems())
def test_the_first_strength_is_where_a_column_enters(problem):
    X, y, options = problem
    path = logistic_path(X, y, n_alphas=1, **options)
    penalised = np.broadcast_to(options.get("penalty_factor", 1), X.shape[1]) > 0
    nearest = np.clip(np.zeros(X.shape[1]), options.get("lower_bounds", -1), options.get("upper_bounds", 1))
    assert (path.coefs[0] == nearest)[:, penalised].all()
    at_entry, below = (Problem(X, y, C=1 / (path.alphas[0] * share), **options) for share in (1, 0.999))
    assert at_entry.violation(stacked_at(path, 0)) < 1e-8 < below.violation(stacked_at(path, 0))


@pytest.mark.parametrize(
    ("n_classes", "density", "order"), [(2, None, "C"), (2, None, "F"), (2, 0.05, None), (3, None, "C")]
)
def test_wide_data_is_screened_without_loss(n_classes, density, order):
    X, y = make_data(150, 4000, n_classes, density=density)
    X = X if density else np.asarray(X, order=order)
    path = logistic_path(X, y, n_alphas=40)
    assert_allclose(path.alphas[-1] / path.alphas[0], 0.01)
    assert np.count_nonzero(path.coefs[-1]) > 80
    assert_optimal(path, X, y, every=8)


@pytest.mark.parametrize("n_alphas", [4, 30])
def test_a_wide_elastic_net_with_every_option(n_alphas):
    (X, y), rng = make_data(100, 1500), np.random.default_rng(0)
    X[:, 1] += 1e9
    options = {"sample_weight": rng.integers(0, 3, 100), "offset": rng.normal(size=100), "l1_ratio": 0.7}
    options |= {"penalty_factor": np.arange(1500) > 0, "lower_bounds": -0.02, "standardize": True}
    assert_optimal(logistic_path(X, y, n_alphas=n_alphas, alpha_min_ratio=0.1, **options), X, y, every=3, **options)


@pytest.mark.usefixtures("in_stretches")
def test_a_column_that_screening_leaves_out_is_found():
    """Column 1 says nothing alone, but cancels the noise of column 0."""
    rng = np.random.default_rng(0)
    X, y = 0.3 * rng.normal(size=(200, 600)), np.arange(200) % 2
    noise = np.repeat(3 * rng.normal(size=100), 2)
    X[:, 0], X[:, 1] = y + noise + 0.3 * rng.normal(size=200), noise
    path = logistic_path(X, y, n_alphas=30, alpha_min_ratio=0.1)
    assert path.coefs[-1, 0, 1] < 0
    assert_optimal(path, X, y)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3, 0.0])
@pytest.mark.parametrize("quirk", ["duplicate", "constant", "timestamp", "outlier"])
def test_awkward_columns(quirk, l1_ratio):
    X, y = make_data(300, 8)
    X[:, 1] = {"duplicate": X[:, 0], "constant": 7.0, "timestamp": X[:, 1] + 1.7e9, "outlier": X[:, 1]}[quirk]
    if quirk == "outlier":
        X[5, 1], X[9, 2] = 1e7, -999999
    path = logistic_path(X, y, l1_ratio=l1_ratio, alphas=np.geomspace(1e3, 1e-2, 25))
    assert_optimal(path, X, y, l1_ratio=l1_ratio)


def test_given_strengths_keep_their_order_and_may_be_zero_or_repeated():
    X, y = make_data()
    alphas = np.array([1.0, 0.0, 1e6, 5.0, 1.0])
    path = logistic_path(X, y, alphas=alphas)
    assert_array_equal(path.alphas, alphas)
    assert not np.shares_memory(path.alphas, alphas)
    assert_optimal(path, X, y)


@pytest.mark.parametrize("has_offset", [False, True])
def test_deviance_explained_matches_statsmodels(has_offset):
    X, y = make_data()
    offset = np.sin(np.arange(len(y))) if has_offset else None
    path = logistic_path(X, y, alphas=[1e6, 0], offset=offset)
    fit = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), offset=offset).fit()
    assert_allclose(path.deviance_explained, [0, 1 - fit.deviance / fit.null_deviance], atol=1e-8)


def test_multinomial_deviance_and_symmetric_intercepts():
    X, y = make_data(n_classes=4)
    path = logistic_path(X, y, alphas=[3, 0])
    assert path.coefs.shape == (2, 4, 5)
    assert_allclose(path.intercepts.sum(axis=1), 0, atol=1e-10)
    assert_allclose(path.deviance_explained[1], sm.MNLogit(y, sm.add_constant(X)).fit(disp=0).prsquared, atol=1e-6)


def test_weights_equal_repeated_rows():
    X, y = make_data()
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    options = {"n_alphas": 10, "standardize": True, "class_weight": "balanced", "tol": 1e-7}
    weighted = logistic_path(X, y, sample_weight=counts, **options)
    repeated = logistic_path(X.repeat(counts, axis=0), y.repeat(counts), **options)
    for name in ("alphas", "coefs", "intercepts", "deviance_explained"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-6, atol=1e-8)


def test_a_class_without_weight():
    X, y = make_data(n_classes=4)
    path = logistic_path(X, y, sample_weight=y != 1, n_alphas=5, l1_ratio=0.5, tol=1e-7)
    without = logistic_path(X[y != 1], y[y != 1], n_alphas=5, l1_ratio=0.5, tol=1e-7)
    assert_allclose(path.alphas, without.alphas)
    assert_allclose(path.coefs[:, [0, 2, 3]], without.coefs, atol=1e-6)


def test_a_table_gives_names_and_the_path_of_its_matrix():
    X, y = make_data(n_columns=2)
    table = pd.DataFrame({"a": X[:, 0], "side": np.where(X[:, 1] > 0, "up", "down")})
    path = logistic_path(table, np.array(["no", "yes"])[y], n_alphas=6, l1_ratio=0.5, penalty_factor={"a": 2})
    assert path.names.tolist() == ["a", "side[down]", "side[up]"]
    assert path.classes.tolist() == ["no", "yes"]
    matrix = np.column_stack([X[:, 0], X[:, 1] <= 0, X[:, 1] > 0])
    assert_optimal(path, matrix, y, l1_ratio=0.5, penalty_factor=[2, 1, 1])
    assert_array_equal(pickle.loads(pickle.dumps(path)).coefs, path.coefs)


def test_a_ridge_path_starts_at_a_thousand_times_the_lassos():
    X, y = make_data()
    path = logistic_path(X, y, l1_ratio=0, n_alphas=3)
    assert_allclose(path.alphas, 1000 * np.abs(X.T @ (y - y.mean())).max() * np.array([1, 1e-2, 1e-4]))
    assert_allclose(path.coefs[0], LogisticRegression(alpha=path.alphas[0]).fit(X, y).coef_, rtol=1e-5)


def test_no_column_ever_enters():
    path = logistic_path(np.zeros((6, 2)), [0, 1, 1, 0, 1, 1], n_alphas=3)
    assert (path.alphas > 0).all()
    assert not path.coefs.any()
    assert_allclose(path.intercepts, np.log(2))


def test_separable_centred_data_down_to_a_tiny_strength():
    X = np.random.default_rng(0).normal(size=(60, 3))
    X -= X.mean(axis=0)
    y = (X[:, 0] > 0).astype(int)
    assert_optimal(logistic_path(X, y, n_alphas=20, alpha_min_ratio=1e-10), X, y)
    with pytest.warns(SeparationWarning, match="x0"):
        assert logistic_path(X, y, alphas=[1, 0]).converged.tolist() == [True, False]


@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
@pytest.mark.parametrize("n_rows_separated", [200, 20])
@pytest.mark.usefixtures("in_stretches")
def test_a_free_column_that_separates_warns_at_every_strength(n_rows_separated, l1_ratio):
    X, y = make_data()
    X[:, 0] = (2 * y - 1) * (np.arange(200) < n_rows_separated)
    with pytest.warns(SeparationWarning, match="x0"):
        path = logistic_path(X, y, n_alphas=30, l1_ratio=l1_ratio, penalty_factor=[0, 1, 1, 1, 1])
    assert not path.converged.any()


@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.usefixtures("in_stretches")
def test_outliers_on_a_fine_path(seed, l1_ratio):
    X, y = make_data(300, 6, 2 + seed % 2, seed)
    X[[5, 9, 11], [0, 1, 2]] = np.random.default_rng(seed).choice([-1, 1], 3) * [1e5, 1e7, 1e9]
    path = logistic_path(X, y, l1_ratio=l1_ratio, alphas=np.geomspace(300, 0.3, 50))
    if seed % 2 == 0:
        return assert_optimal(path, X, y, l1_ratio=l1_ratio, every=2)
    for at in range(0, 50, 7):  # where classes tie on an outlier, the oracle's float64 finds no dual point
        options = {"C": 1 / path.alphas[at], "l1_ratio": l1_ratio}
        rival = stacked(fit_quietly(X, y, **options))
        assert Problem(X, y, **options).shortfall(stacked_at(path, at), [rival]) < PROMISED_GAP


def test_a_series_of_factors_goes_by_name():
    X, y = make_data(n_columns=3)
    factors = pd.Series({"c": 0, "b": 1, "a": 1})
    path = logistic_path(pd.DataFrame(X, columns=list("abc")), y, n_alphas=1, penalty_factor=factors)
    assert path.names[path.coefs[0, 0] != 0].tolist() == ["c"]


@pytest.mark.usefixtures("in_stretches")
def test_too_few_iterations_warn_once():
    with warnings.catch_warnings(record=True, action="always") as caught:
        path = logistic_path(*make_data(), n_alphas=30, max_iter=0)
    assert [(warning.category, warning.filename) for warning in caught] == [(ConvergenceWarning, __file__)]
    assert not path.converged[1:].any()


def test_the_result_does_not_depend_on_threads():
    X, y = make_data(300, 3000)
    one, three = (logistic_path(X, y, n_alphas=10, alpha_min_ratio=0.3, n_jobs=n_jobs) for n_jobs in (1, 3))
    assert_array_equal(one.coefs, three.coefs)


def test_progress_bar(capsys):
    logistic_path(*make_data(), n_alphas=7)
    assert capsys.readouterr().err == ""
    logistic_path(*make_data(), n_alphas=7, verbose=1)
    assert "7/7" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alphas": []}, "alphas"),
        ({"alphas": [1, -1]}, "alphas"),
        ({"alphas": [np.nan]}, "alphas"),
        ({"alphas": 10}, "alphas"),
        ({"n_alphas": 0}, "n_alphas"),
        ({"n_alphas": 10**12}, "limit"),
        ({"alpha_min_ratio": 0}, "alpha_min_ratio"),
        ({"l1_ratio": None}, "l1_ratio"),
        ({"y": np.ones(200)}, "only one class"),
        ({"X": pd.DataFrame({"a": np.r_[np.inf, np.ones(199)]})}, "row 0.*'a'|'a'.*row 0"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        logistic_path(**dict(zip("Xy", make_data(), strict=True)) | options)
