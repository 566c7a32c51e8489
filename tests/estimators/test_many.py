"""Each of `fit_many`'s models is the one that a loop over the keys gives."""

import datetime
import pickle
import pickletools
import uuid
from pathlib import Path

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
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from fastlogit import LogisticRegression, LogisticRegressionCV, SeparationWarning, fit_many, load, save
from fastlogit._estimators import many

pytestmark = pytest.mark.filterwarnings("error")
STORED = Path(__file__).parents[1] / "data" / "by_key"


def shops(n_classes=2):
    """Shop 0 lacks a level and the last class, shop 1 has no gaps, and each has its own means."""
    rng, shop = np.random.default_rng(0), np.arange(300) % 5
    X, y = make_data(300, 3, n_classes)
    table = pd.DataFrame(X + shop[:, None], columns=["a", "b", "c"]).assign(area=1e4 * shop)
    table.insert(1, "plan", np.array(list("xyz"))[rng.integers(0, 3 - (shop == 0))])
    table.loc[(rng.random(300) < 0.1) & (shop != 1), "b"] = np.nan
    return table, np.where((shop == 0) & (y == 2), 1, y), shop


def assert_equals_a_loop(estimator, X, y, by, weights=None):
    models = fit_many(estimator, X, y, by, weights)
    chances, labels = models.predict_proba(X, by), models.predict(X, by)
    assert_array_equal(models.keys_, np.unique(by))
    for key in models:
        rows, found = by == key, models[key]
        own = clone(estimator).fit(X[rows], y[rows], None if weights is None else weights[rows])
        assert_array_equal(found.coef_names_, own.coef_names_)
        assert_array_equal(found.classes_, own.classes_)
        assert_allclose(found.predict_proba(X), own.predict_proba(X), atol=1e-5)
        assert_allclose(found.contributions(X[rows]), own.contributions(X[rows]), atol=1e-4)
        assert_allclose(chances[rows][:, np.isin(models.classes_, own.classes_)], own.predict_proba(X[rows]), atol=1e-5)
        assert_array_equal(labels[rows], found.predict(X[rows]))
    return models


@settings(max_examples=25)
@given(st.data())
def test_every_model_is_optimal(data):
    seed, n_classes = data.draw(st.integers(0, 999)), data.draw(st.sampled_from([2, 3]))
    X, y = make_data(240, 6, n_classes, seed, density=data.draw(st.sampled_from([None, 0.5, 0.02])))
    rng = np.random.default_rng(seed)
    by, weights = rng.permutation(240) % 3, rng.integers(0, 3, 240) if data.draw(st.booleans()) else None
    choices = {"fit_intercept": False, "standardize": True, "penalty_factor": np.arange(1, 7), "lower_bounds": 0.1}
    options = {name: value for name, value in choices.items() if data.draw(st.booleans())}
    options |= {"C": data.draw(st.sampled_from([0.1, 100])), "l1_ratio": data.draw(st.sampled_from([0, 0.5, 1]))}
    models = fit_many(LogisticRegression(**options), X, y, by, weights)
    assert (models.gap_ <= PROMISED_GAP).all()
    for key in range(3):
        rows = by == key
        problem = Problem(X[rows], y[rows], None if weights is None else weights[rows], **options)
        assert problem.gap(stacked(models[key])) < PROMISED_GAP
        assert_array_equal(models.coef_[key], models[key].coef_)


def test_it_agrees_with_scikit_learn():
    X, y = make_data(300, 4)
    by = np.array(list("cab") * 100)
    models = fit_many(LogisticRegression(C=0.5), np.asfortranarray(X, np.float32), np.array(["no", "yes"])[y], by)
    for at, key in enumerate("abc"):
        peer = linear_model.LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-10).fit(
            X[by == key], y[by == key]
        )
        assert_allclose(models.coef_[at], peer.coef_, atol=1e-5)
        assert_allclose(models.decision_function(X, by)[by == key], peer.decision_function(X[by == key]), atol=1e-5)


@pytest.mark.parametrize("most_work", [many.MOST_WORK, 0])
@pytest.mark.parametrize(
    ("n_classes", "options"),
    [
        (2, {"class_weight": "balanced", "standardize": True, "l1_ratio": 0.5}),
        (2, {"lower_bounds": {"plan": 0.3}, "class_weight": {1: 3}}),
        (2, {"penalty_factor": {"area": 0, "a": np.inf}}),
        (3, {"class_weight": "balanced"}),
        (3, {"penalty_groups": "columns", "l1_ratio": 0.9, "standardize": True}),
        (3, {"solver": "liblinear", "intercept_scaling": 3}),
    ],
)
def test_each_key_has_its_own_levels_classes_and_means(n_classes, options, most_work, monkeypatch):
    monkeypatch.setattr(many, "MOST_WORK", most_work)
    X, y, shop = shops(n_classes)
    weights = np.where((shop == 3) & (X.plan == "y") | (shop == 4) & (y == 2), 0, np.arange(300) % 3 + 0.5)
    if options.get("solver"):
        weights[shop == 4] = 1
    assert_equals_a_loop(LogisticRegression(handle_missing="indicator", tol=1e-7, **options), X, y, shop, weights)


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
def test_gaps_in_a_matrix(kind):
    table, y, shop = shops()
    X = kind(table[["a", "b", "c"]].clip(lower=0).to_numpy())
    assert_equals_a_loop(LogisticRegression(handle_missing="indicator", tol=1e-7), X, y, shop)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_soft_labels(n_classes):
    X, shares = make_data(90, 3)[0], np.random.default_rng(0).dirichlet(np.ones(n_classes), 90)
    assert_equals_a_loop(LogisticRegression(labels="soft", class_weight={0: 2}), X, shares, np.arange(90) % 3)


def test_keys_of_very_unequal_size_give_the_same_result_on_any_threads_and_in_any_company(monkeypatch):
    monkeypatch.setattr(many, "MOST_SIDE_BY_SIDE_ENTRIES", 5e5)
    X, y = make_data(31_200, 30)
    by = np.r_[np.arange(200) // 2, [100] * 1000, [101] * 10_000, [102] * 20_000]
    y[:200] = np.arange(200) % 2
    for l1_ratio in 0.5, 0:
        one, three = (
            fit_many(LogisticRegression(l1_ratio=l1_ratio, n_jobs=n), X, y, by * sign) for n, sign in [(1, 1), (3, -1)]
        )
        assert_array_equal(one.coef_, three.coef_[::-1])
    for key in 0, 100, 101, 102:
        assert Problem(X[by == key], y[by == key]).gap(stacked(one[key])) < PROMISED_GAP


def test_keys_without_an_optimum_are_marked():
    x = np.tile([1.0, 2, 3, 3], 5)[:, None]
    y, by = np.ravel([[0, 1, 0, 1], [1, 1, 1, 1], [0, 0, 1, 1], [0, 0, 0, 1], [0, 0, 0, 0]]), np.arange(20) // 4
    with pytest.warns(SeparationWarning, match="2 'one class', 2 'separated'. The first is 1"):
        models = fit_many(LogisticRegression(penalty=None), x, y, by)
    assert models.status_.tolist() == ["converged", "one class", "separated", "separated", "one class"]
    assert models.converged_.tolist() == [models[key].converged_ for key in models] == [True] + [False] * 4
    assert_allclose(models.coef_[0], LogisticRegression(penalty=None).fit(x[:4], y[:4]).coef_)
    assert models.predict_proba(x[:2], [1, 4]).tolist() == [[0, 1], [1, 0]]
    with pytest.warns(ConvergenceWarning, match="2 'not converged', 1 'one class'"):
        models = fit_many(LogisticRegression(max_iter=0), x[:12], [0, 1, 2, 2, 1, 1, 1, 1, 0, 0, 2, 2], by[:12])
    assert models[1].predict_proba([[7]]).tolist() == [[0, 1, 0]]


DAYS = [datetime.datetime(2020, 1, day) for day in (3, 1, 2)]


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ([10**15, -4, 0], np.array),
        ([0.5, -0.0, 0.25], pd.Series),
        (["b" * 9, "a", "b"], np.array),
        (["c", "a", "b"], lambda keys: np.array(keys, np.dtypes.StringDType())),
        (["c", "a", "b"], lambda keys: pd.Categorical(keys, list("dcba"))),
        (["c", "a", "b"], pl.Series),
        (["c", "a", "b"], pa.array),
        (["1", 1, 2], list),
        ([(2, "a"), (1, "a"), (1, "b")], list),
        ([uuid.UUID(int=number) for number in (3, 1, 2)], pd.Series),
        (DAYS, pd.Series),
        (DAYS, lambda keys: pd.Series(keys).dt.tz_localize("UTC")),
        (np.array([3, 1, 2], "M8[ns]"), np.array),
    ],
)
def test_any_type_of_key(keys, kind, tmp_path):
    X, y = make_data(60, 2)
    by, expected = kind(list(keys) * 20), fit_many(LogisticRegression(), X, y, [2, 0, 1] * 20)
    fit_many(LogisticRegression(), X, y, by).save(tmp_path / "models")
    models = load(tmp_path / "models")
    assert_array_equal(models.coef_, expected.coef_)
    listed = by.to_pylist() if kind is pa.array else list(by)
    assert_array_equal(models[listed[0]].coef_, expected.coef_[2])
    for each in by, listed:
        assert_array_equal(models.predict_proba(X, each), expected.predict_proba(X, [2, 0, 1] * 20))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.table])
def test_a_named_column_holds_the_keys_and_is_no_feature(kind):
    table, y, shop = shops()
    table = table.drop(columns="b")
    X, expected = kind(table.assign(shop=shop)), fit_many(LogisticRegression(), table, y, shop)
    models = fit_many(LogisticRegression(), X, y, "shop")
    assert_array_equal(models.coef_names_, expected.coef_names_)
    for arguments in [X], [X, "shop"], [X, shop], [kind(table), shop]:
        assert_array_equal(models.predict_proba(*arguments), expected.predict_proba(table, shop))


def test_thousands_of_keys():
    by = np.random.default_rng(0).permutation(12_000) // 3
    y = np.argsort(np.argsort(by, kind="stable")) % 3 <= by % 2
    models = fit_many(LogisticRegression(), np.zeros((12_000, 1)), y, by.astype(str))
    assert_allclose(models.intercept_[:, 0], np.log(2) * np.where(models.keys_.astype(int) % 2, 1, -1))


def test_unknown_keys_levels_and_gaps():
    X, y, shop = shops()
    models = fit_many(LogisticRegression(handle_missing="indicator", handle_unknown="error"), X, y, shop)
    assert models.predict(X, shop).shape == (300,)
    for key, row in (0, (X.plan == "z").argmax()), (1, X.b.isna().argmax()):
        with pytest.raises(ValueError, match=f"Row {row} .* key {key} lacked"):
            models.predict(X, [key] * 300)
    with pytest.raises(ValueError, match="unknown key 5 of row 4"):
        models.predict(X, shop + 1)
    with pytest.raises(KeyError, match="key 5"):
        models[5]
    with pytest.raises(ValueError, match="infinity in row 0, column 'a'"):
        models.predict(X.assign(a=np.inf), shop)


def test_saving_and_pickling(tmp_path):
    X, y, shop = shops(3)
    models = fit_many(LogisticRegression(handle_missing="indicator", multi_class="ovr"), X.assign(shop=shop), y, "shop")
    save(models, tmp_path / "models")
    pickled = pickle.dumps(models, 2)
    named = {name for code, name, _ in pickletools.genops(pickled) if code.name == "GLOBAL" and "fastlogit" in name}
    assert named == {"fastlogit ModelsByKey", "fastlogit LogisticRegression"}
    for other in load(tmp_path / "models"), pickle.loads(pickled):
        assert repr(other) == repr(models)
        assert_array_equal(other.predict_proba(X, shop), models.predict_proba(X, shop))
        assert_array_equal(other[0].contributions(X), models[0].contributions(X))
    models[0].save(tmp_path / "one")
    assert_array_equal(load(tmp_path / "one").predict_proba(X), models[0].predict_proba(X))


def test_stored_models_keep_their_predictions():
    X = pd.DataFrame({"x": [1, np.nan, 2], "plan": ["b", "a", "b"], "shop": ["north", "north", "south"]})
    for models in load(STORED / "models.fastlogit"), pickle.loads((STORED / "models.pickle").read_bytes()):
        assert_allclose(models.predict_proba(X), np.load(STORED / "chances.npy"), rtol=1e-12)
        assert models["south"].classes_.tolist() == ["mid", "top"]


def test_progress_bar(capsys):
    X, y = make_data(60, 2)
    shown, quiet = (fit_many(LogisticRegression(verbose=each), X, y, [0, 1, 2] * 20) for each in (1, 0))
    assert "3/3" in capsys.readouterr().err
    assert_array_equal(shown.coef_, quiet.coef_)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(
            ({"estimator": LogisticRegression(**{name: value})}, name)
            for name, value in {
                "solver": "sgd",
                "labels": "multilabel",
                "hash_bits": 4,
                "device": "cpu",
                "C": -1,
            }.items()
        ),
        ({"estimator": LogisticRegressionCV()}, "takes fastlogit's LogisticRegression"),
        ({"by": [0, 0, 1]}, "by has 3"),
        ({"by": np.zeros((4, 2))}, "shape"),
        ({"by": "shop"}, "no table"),
        ({"by": "shop", "X": pd.DataFrame({"x": range(4)})}, "names 0"),
        ({"by": ["a", "a", np.nan, "b"]}, "missing value.* row 2"),
        ({"by": np.array([0, 0, np.nan, 1])}, "missing value.* row 2"),
        ({"by": pl.Series(["a", "a", None, "b"])}, "missing value.* row 2"),
        ({"by": pd.Series([0, 0, 1, 1])[::-1], "y": pd.Series([0, 1, 0, 1])}, "different orders"),
        ({"sample_weight": [1, 1, 0, 0]}, "key 1 have no weight"),
        ({"X": [[0], [1], [2], [np.nan]]}, "NaN in row 3, column 0"),
        ({"X": sp.csr_array((4, 2**27))}, "limit"),
    ],
)
def test_bad_input(change, message):
    arguments = {"estimator": LogisticRegression(), "X": [[0], [1], [2], [3]], "y": [0, 1, 0, 1], "by": [0, 0, 1, 1]}
    with pytest.raises((ValueError, TypeError), match=message):
        fit_many(**arguments | change)
