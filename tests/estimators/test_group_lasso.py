"""The group lasso, against its optimality conditions in NumPy."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from group_oracle import assert_optimal
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import draw_labels, fit_quietly, make_data, stacked

import fastlogit
from fastlogit import LogisticRegression, LogisticRegressionCV, SeparationWarning, logistic_path

pytestmark = pytest.mark.filterwarnings("error")


@settings(max_examples=40)
@given(st.data())
def test_the_optimum_is_reached(data):
    seed, n_classes, n_columns = (data.draw(st.integers(*ends)) for ends in [(0, 999), (2, 4), (2, 60)])
    (X, y), rng = make_data(90, n_columns, n_classes, seed), np.random.default_rng(seed)
    X += data.draw(st.sampled_from([0, 3])) * rng.normal(size=(90, 1))
    if data.draw(st.booleans()):
        X = X * 10.0 ** rng.integers(-2, 3, n_columns) + 50 * (rng.random(n_columns) < 0.2)
    options = {
        "penalty_groups": rng.integers(0, data.draw(st.integers(1, n_columns)), n_columns),
        "alpha": data.draw(st.sampled_from([0.03, 1, 5])),
        "l1_ratio": data.draw(st.sampled_from([1, 1, 0.5])),
        "fit_intercept": data.draw(st.booleans()),
        "standardize": data.draw(st.booleans()),
        "penalty_factor": data.draw(st.sampled_from([1, np.arange(n_columns) / n_columns])),
    }
    offset, weights = rng.normal(size=90 if n_classes == 2 else (90, n_classes)), rng.random(90) * (np.arange(90) < 80)
    assert_optimal(X, y, *((weights, offset) if data.draw(st.booleans()) else ()), **options)


def test_a_group_leaves_along_a_valley_of_far_columns():
    (X, y), rng = make_data(90, 49, 2, 728), np.random.default_rng(728)
    rng.normal(size=90)
    X = X * 10.0 ** rng.integers(-2, 3, 49) + 50 * (rng.random(49) < 0.2)
    assert_optimal(X, y, penalty_groups=rng.integers(0, 19, 49), alpha=0.03, l1_ratio=1, fit_intercept=False)


def test_a_group_larger_than_any_first_working_set_enters():
    rng = np.random.default_rng(0)
    levels = rng.integers(2000, size=20_000)
    X = sp.hstack([sp.csr_array((np.ones(20_000), (np.arange(20_000), levels))), rng.normal(size=(20_000, 3))], "csr")
    y = rng.logistic(size=20_000) < 2 * rng.normal(size=2000)[levels]
    model = fit_quietly(X, y, l1_ratio=1, penalty_groups=np.r_[np.zeros(2000, int), 1, 2, 3], tol=1e-8)
    slopes, group = X.T[:2000] @ (y - model.predict_proba(X)[:, 1]), model.coef_[0, :2000]
    assert_allclose(slopes, np.sqrt(2000) * group / np.linalg.norm(group), atol=1e-5)


@pytest.mark.parametrize("density", [None, 0.1])
@pytest.mark.parametrize("n_classes", [2, 6])
def test_large_groups_of_correlated_columns(n_classes, density):
    X, y = make_data(200, 900, n_classes, density=density)
    X = X + 2 * X[:, np.arange(900) // 30]
    assert_optimal(X, y, penalty_groups=np.arange(900) // 30, alpha=0.3)


@pytest.mark.parametrize(("shape", "alpha"), [((100, 1500, 2), 2), ((80, 600, 3), 1), ((1500, 900, 2, 0, 0.01), 1)])
def test_wide_data(shape, alpha):
    X, y = make_data(*shape)
    assert_optimal(X, y, penalty_groups=np.arange(X.shape[1]) % (X.shape[1] // 6), alpha=alpha)


@pytest.mark.parametrize("quirk", ["duplicate", "constant", "timestamp", "outlier", "tiny"])
def test_awkward_columns(quirk):
    X, y = make_data(300, 9)
    X[:, 1] = {"duplicate": X[:, 0], "constant": 7, "timestamp": X[:, 1] + 1e7, "tiny": 1e-60 * X[:, 1]}.get(
        quirk, X[:, 1]
    )
    X[5, 1] = 1e6 if quirk == "outlier" else X[5, 1]
    assert_optimal(X, y, penalty_groups=np.arange(9) // 3)


def test_groups_of_one_are_the_lasso():
    X, y = make_data(100, 30)
    lasso = fit_quietly(X, y, l1_ratio=0.8, alpha=3, tol=1e-8)
    assert_allclose(
        stacked(fit_quietly(X, y, l1_ratio=0.8, alpha=3, tol=1e-8, penalty_groups="columns")), stacked(lasso), atol=1e-7
    )


def table(n_rows=600, n_levels=8, n_classes=2):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: pd.Categorical(rng.integers(0, n_levels, n_rows)) for name in ("city", "noise")})
    frame = frame.assign(x=rng.normal(size=n_rows), z=rng.normal(size=n_rows))
    matrix = pd.get_dummies(frame, dtype=float)
    matrix = matrix[[*matrix.columns[2:], "x", "z"]].to_numpy()
    y = draw_labels(matrix[:, [*range(n_levels), -2]], n_classes, rng, 3)
    return frame, matrix, y, np.repeat(range(4), [n_levels, n_levels, 1, 1])


@pytest.mark.parametrize(("shape", "alpha"), [((600, 8, 2), 8), ((600, 8, 3), 5), ((6000, 150, 2), 4)])
def test_a_categorical_column_enters_whole(shape, alpha):
    frame, matrix, y, groups = table(*shape)
    model = fit_quietly(frame, y, l1_ratio=1, alpha=alpha, penalty_groups="columns")
    assert model.coef_[:, groups == 0].all()
    assert not model.coef_[:, groups == 1].any()
    assert_optimal(matrix, y, fits=[stacked(model)], alpha=alpha, penalty_groups=groups)


def test_groups_go_by_position_or_by_name(tmp_path):
    frame, _, y, groups = table()
    expected = fit_quietly(frame, y, l1_ratio=1, penalty_groups=np.minimum(groups, 2)).coef_
    by_name = {"z": "numbers", "x": "numbers"}
    for given_groups in ["a", 7, "c", "c"], np.array([5, 3, 1, 1]), by_name, pd.Series(by_name):
        model = fit_quietly(frame, y, l1_ratio=1, penalty_groups=given_groups)
        assert_allclose(model.coef_, expected, atol=1e-4)
    model.set_params(penalty_groups=by_name).save(tmp_path / "model")
    for copy in fastlogit.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert (copy.penalty_groups, copy.gap_) == (by_name, model.gap_)
        assert_array_equal(copy.fit(frame, y).coef_, model.coef_)


@pytest.mark.parametrize("shape", [(150, 40, 2), (150, 12, 3), (60, 1500, 2)])
def test_a_path_starts_where_the_first_group_enters(shape):
    X, y = make_data(*shape)
    groups = np.arange(X.shape[1]) // 4
    path = logistic_path(X, y, penalty_groups=groups, n_alphas=30, alpha_min_ratio=0.05)
    assert not path.coefs[0].any()
    assert fit_quietly(X, y, l1_ratio=1, alpha=0.999 * path.alphas[0], penalty_groups=groups, tol=1e-7).coef_.any()
    for at in (1, 11, 29):
        coef = np.vstack([path.coefs[at].T, path.intercepts[at]])
        assert_optimal(X, y, fits=[coef], alpha=path.alphas[at], penalty_groups=groups)


def test_every_fold_is_optimal():
    frame, matrix, y, groups = table()
    rows, alphas = np.arange(len(y)), [30, 3, 0.3]
    model = LogisticRegressionCV(
        alphas=alphas, l1_ratios=[0, 1], penalty_groups="columns", cv=[(rows[200:], rows[:200])]
    )
    for coef, alpha in zip(model.fit(frame, y).coefs_paths_[0, 1], alphas, strict=True):
        assert_optimal(matrix[200:], y[200:], fits=[coef.T], alpha=alpha, penalty_groups=groups)


def test_other_sources_and_labels():
    X, y = make_data(200, 12, 3)
    options = {"l1_ratio": 1, "alpha": 4, "penalty_groups": np.arange(12) // 3}
    fits = [
        LogisticRegression(**options).fit_batches([(X[:90], y[:90]), (X[90:], y[90:])]),
        fit_quietly(da.from_array(X, (100, -1)), y, **options),
        fit_quietly(X, np.eye(3)[y], labels="soft", **options),
    ]
    assert_optimal(X, y, fits=map(stacked, fits), **options)
    fits = fit_quietly(X, np.eye(3)[y], labels="multilabel", **options), fit_quietly(X, y, multi_class="ovr", **options)
    assert_optimal(X, (y == 1) * 1, fits=[stacked(fit)[:, [1]] for fit in fits], **options)


def test_threads_change_no_bit():
    X, y = make_data(300, 1500)
    one, two = (logistic_path(X, y, penalty_groups=np.arange(1500) // 3, n_alphas=20, n_jobs=n) for n in (1, 2))
    assert_array_equal(one.coefs, two.coefs)


def test_a_free_column_that_separates_warns():
    X, y = make_data(100, 6)
    X[:, 0] = (y == 1) & (np.arange(100) < 30)
    with pytest.warns(SeparationWarning, match="'x0'"):
        LogisticRegression(l1_ratio=1, penalty_groups=[0, 0, 0, 1, 1, 1], penalty_factor={"x0": 0}).fit(X, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty_groups": "rows"}, "must be 'columns'"),
        ({"penalty_groups": [0, 1]}, "has 2 labels, but X has 4 columns"),
        ({"penalty_groups": [0, 1, None, 2]}, "one is None"),
        ({"penalty_groups": np.array([0, 1, np.nan, 2])}, "one is .*nan"),
        ({"penalty_groups": [[0], [1], [2], [3]]}, r"one is \[0\]"),
        ({"penalty_groups": {"town": 1}}, "names 'town'"),
        ({"lower_bounds": 0}, "cannot be combined"),
        ({"hash_bits": 8}, "cannot be used with hash_bits"),
        ({"solver": "sgd"}, "needs Newton's method"),
        ({"solver": "ftrl"}, "needs Newton's method"),
    ],
)
def test_what_has_no_meaning_is_refused(options, message):
    frame, _, y, _ = table()
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**{"l1_ratio": 1, "penalty_groups": "columns"} | options).fit(frame, y)


def test_online_learning_refuses():
    X, y = make_data()
    model = LogisticRegression(l1_ratio=1, penalty_groups="columns")
    with pytest.raises(ValueError, match="needs Newton's method"):
        model.partial_fit(X, y, [0, 1])


@pytest.mark.parametrize("estimator", [LogisticRegression, LogisticRegressionCV])
def test_groups_without_an_l1_term_are_refused(estimator):
    with pytest.raises(ValueError, match="l1_ratio is 0"):
        estimator(penalty_groups="columns").fit(*make_data())


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "options",
    [{}, {"penalty": None}, {"l1_ratio": 1, "standardize": True}, {"l1_ratio": 0.5, "penalty_groups": "aabbc"}],
)
def test_an_infinite_factor_leaves_its_column_out(n_classes, options):
    (X, y), kept, factors = make_data(n_classes=n_classes), [1, 2, 3, 4], [np.inf, 1, 1, 0, 1]

    def fitted(columns):
        groups = {"penalty_groups": np.array([*"aabbc"])[columns]} if "penalty_groups" in options else {}
        return LogisticRegression(penalty_factor=np.take(factors, columns), tol=1e-8, **options | groups).fit(
            X[:, columns], y
        )

    model = fitted([0, *kept])
    assert model.converged_
    assert not model.coef_[:, 0].any()
    assert_allclose(model.predict_proba(X), fitted(kept).predict_proba(X[:, kept]), atol=1e-6)


@pytest.mark.parametrize("groups", [None, "columns"])
def test_an_infinite_factor_along_a_path(groups):
    (X, y), options = make_data(), {"penalty_groups": groups, "penalty_factor": [np.inf, 1, 1, 1, 1], "tol": 1e-8}
    path, expected = logistic_path(X, y, n_alphas=5, **options), logistic_path(X[:, 1:], y, n_alphas=5, tol=1e-8)
    assert_allclose(path.coefs, np.insert(expected.coefs, 0, 0, axis=2), atol=1e-6)
    search = LogisticRegressionCV(l1_ratios=[0, 1], **options).fit(X, y)
    assert_allclose(search.scores_, LogisticRegressionCV(l1_ratios=[0, 1], tol=1e-8).fit(X[:, 1:], y).scores_, 1e-6)
