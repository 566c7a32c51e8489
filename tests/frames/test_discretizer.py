"""Discretizer, against pandas.cut, KBinsDiscretizer and its own labels read back as intervals."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastlogit import Discretizer, LogisticRegression
from fastlogit._frames import Encoding
from fastlogit._persistence import discretizer_from_state, discretizer_to_state

each_library = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
PEOPLE = {"age": [10, 18, 70, None], "city": ["Oslo", "Rome", None, "Oslo"], "member": [True, False, True, True]}


def cells(frame, name):
    column = frame[name]
    return column.to_list() if hasattr(column, "to_list") else column.to_pylist()


def codes(binned):
    return Encoding.learn(binned)[1].codes


def lower_end(label):
    return float(label[1:].split(",")[0])


class NumericDiscretizer(Discretizer):
    """scikit-learn's checks compare outputs as numbers, so they get each label's lower end."""

    def transform(self, X):
        read = np.vectorize(lambda label: -1e9 if label[0] in "(<" else lower_end(label), otypes=[float])
        return read(np.asarray(super().transform(X)))


@parametrize_with_checks([NumericDiscretizer(), NumericDiscretizer(3, strategy="uniform")])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_bins", [2, 10, 100])
@pytest.mark.parametrize("n_rows", [200, 5000])
def test_quantile_bins_share_the_rows_equally_by_rank(n_bins, n_rows):
    X = np.random.default_rng(0).lognormal(size=(n_rows, 2))
    assert_array_equal(codes(Discretizer(n_bins).fit_transform(X)), X.argsort(0).argsort(0) * n_bins // n_rows)


def test_uniform_edges_equal_scikit_learns_to_a_thousandth_of_a_bin():
    X = np.random.default_rng(0).normal(size=(500, 1))
    expected = KBinsDiscretizer(7, strategy="uniform").fit(X).bin_edges_[0][1:-1]
    assert_allclose(Discretizer(7, strategy="uniform").fit(X).edges_["x0"], expected, atol=np.ptp(X) / 7000, rtol=0)
    assert Discretizer(5, strategy="uniform").fit([[0], [1]]).edges_["x0"].tolist() == [0.2, 0.4, 0.6, 0.8]


@pytest.mark.parametrize("n_rows", [50, 5000])
def test_given_edges_equal_pandas_cut(n_rows):
    frame = pd.DataFrame({"x": np.random.default_rng(0).integers(-3, 9, n_rows)})
    edges = [-np.inf, 0, 2.5, 5, np.inf]
    binned = Discretizer(edges={"x": edges}).fit_transform(frame)["x"]
    assert_array_equal(binned.cat.codes, pd.cut(frame["x"], edges, right=False).cat.codes)
    assert binned.cat.categories.tolist() == ["(-inf, 0)", "[0, 2.5)", "[2.5, 5)", "[5, inf)", "<missing>"]


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.lists(st.floats(), min_size=1), st.integers(2, 12), st.sampled_from(["quantile", "uniform"]))
def test_every_value_lies_in_the_interval_of_its_label(values, n_bins, strategy):
    discretizer = Discretizer(n_bins, strategy=strategy)
    labels = discretizer.fit_transform(np.array(values)[:, None])[:, 0]
    edges = discretizer.edges_["x0"]
    assert len(edges) < n_bins
    assert (edges[1:] > edges[:-1]).all()
    for value, label in zip(values, labels, strict=True):
        if np.isnan(value):
            assert label == "<missing>"
        else:
            low, high = map(float, label[1:-1].split(", "))
            assert low <= value < high or value == high == np.inf


@pytest.mark.parametrize(
    ("values", "edges"),
    [
        ([0] * 99 + [1], [0.5]),
        ([1] * 96 + [0, 2, 3], [0.5, 1.5, 2.5]),
        ([0] * 95 + [1, 2, 3, 4, 5], [0.5]),
        ([7, 7], []),
        ([np.nan], []),
        ([1, np.nextafter(1, 2)], [np.nextafter(1, 2)]),
    ],
)
def test_ties_leave_fewer_bins_but_keep_rare_values_apart(values, edges):
    assert Discretizer(4).fit(np.array(values)[:, None]).edges_["x0"].tolist() == edges


@each_library
def test_tables_come_back_in_their_library(make):
    frame = make(PEOPLE)
    discretizer = Discretizer(edges={"age": [18, 65]}, crosses=[("age", "city"), ("city", 2)])
    binned = discretizer.fit_transform(frame)
    assert type(binned) is type(frame)
    assert cells(binned, "age") == ["(-inf, 18)", "[18, 65)", "[65, inf)", "<missing>"]
    assert cells(binned, "age:city") == [
        "(-inf, 18) & Oslo",
        "[18, 65) & Rome",
        "[65, inf) & <missing>",
        "<missing> & Oslo",
    ]
    assert cells(binned, "city:member") == ["Oslo & True", "Rome & False", "<missing> & True", "Oslo & True"]
    assert binned["city"].equals(frame["city"])
    assert binned["member"].equals(frame["member"])
    assert discretizer.get_feature_names_out().tolist() == ["age", "city", "member", "age:city", "city:member"]
    assert Encoding.learn(binned)[0].levels[0] == ("(-inf, 18)", "[18, 65)", "[65, inf)", "<missing>")
    assert len(discretizer.transform(frame[:0])) == 0

    later = discretizer.transform(make({"member": [1], "city": ["Bern"], "age": [None]}))
    assert cells(later, "age:city") + cells(later, "city:member") == ["<missing> & <unseen>", "<unseen> & True"]


def test_pandas_index_is_kept_and_the_input_is_left_alone():
    frame = pd.DataFrame(PEOPLE, index=[5, 5, 3, 1])
    before = frame.copy()
    binned = Discretizer(2).fit_transform(frame)
    pd.testing.assert_series_equal(binned["city"], frame["city"])
    binned.iloc[0, 2] = False
    pd.testing.assert_frame_equal(frame, before)


def test_a_dict_of_counts_leaves_other_columns_numeric():
    X = np.arange(18.0).reshape(6, 3)
    discretizer = Discretizer({"x0": 2}, edges={2: [4]}).fit(X)
    encoding, table = Encoding.learn(discretizer.transform(X))
    assert encoding.coef_names == ["x0[(-inf, 8)]", "x0[[8, inf)]", "x1", "x2[(-inf, 4)]", "x2[[4, inf)]"]
    assert_array_equal(table.numbers[:, 0], X[:, 1])


def test_a_huge_cross_lists_only_the_cells_that_occur():
    X = np.random.default_rng(0).normal(size=(1000, 8))
    binned = Discretizer(1000, crosses=[tuple(range(8))]).fit_transform(pd.DataFrame(X))
    assert binned.iloc[:, -1].tolist() == [" & ".join(row) for row in binned.iloc[:, :8].to_numpy()]
    assert len(binned.iloc[:, -1].cat.categories) == 1000


def test_crossed_labels_cannot_collide():
    frame = pd.DataFrame({"a": ["p & q", "p", "<unseen>"], "b": ["r", "q & r", "r"]})
    assert Discretizer(crosses=[("a", "b")]).fit_transform(frame)["a:b"].nunique() == 3


def test_array_output_picks_rows_like_an_array():
    binned = Discretizer(2).fit_transform(np.arange(8).reshape(4, 2))
    labels = np.asarray(binned)
    for key in (1, slice(1, 3), [3, 0], np.array([True, False, True, False]), (slice(None), 1), (2, 0), ([1], ...)):
        assert_array_equal(np.asarray(binned[key]), labels[key])


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("make", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_set_output(library, make):
    X = make(np.arange(24.0).reshape(12, 2))
    binned = Discretizer({0: 3}).set_output(transform=library).fit_transform(X)
    assert type(binned).__module__.startswith(library)
    encoding, table = Encoding.learn(binned)
    labels = [encoding.levels[0][code] for code in table.codes[:, 0]]
    assert labels == ["(-inf, 7)"] * 4 + ["[7, 15)"] * 4 + ["[15, inf)"] * 4
    assert_array_equal(table.numbers[:, 0], np.arange(1, 24, 2))


def test_in_a_column_transformer():
    columns = make_column_transformer((Discretizer(2), ["age"]), remainder="passthrough").set_output(transform="pandas")
    assert columns.fit_transform(pd.DataFrame(PEOPLE))["discretizer__age"].dtype == "category"


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        *[({"n_bins": bad}, "n_bins must") for bad in (1, 2.5, True, 10**9, [3], {"age": 0})],
        ({"n_bins": {"height": 3}}, "n_bins lists 'height'"),
        ({"n_bins": {"city": 3}}, "'city' must hold numbers"),
        ({"strategy": "kmeans"}, "strategy must"),
        ({"edges": [1, 2]}, "edges must be a dict"),
        *[({"edges": {"age": bad}}, "edges for column 'age'") for bad in ([2, 1], [1, 1], [np.nan], ["a"], 3)],
        *[({"crosses": bad}, "crosses must") for bad in (("age", "city"), [("age",)], "age", 2)],
        ({"crosses": [("age", 3)]}, "crosses lists 3"),
        ({"crosses": [("age", "city")] * 2}, "duplicated:\n- age:city"),
        ({"crosses": [("age", "city")], "n_bins": {}}, "'age' cannot be crossed"),
    ],
)
def test_a_bad_parameter_is_named_and_leaves_the_fit_alone(parameters, words):
    frame = pd.DataFrame(PEOPLE)
    discretizer = Discretizer(2).fit(frame)
    before = discretizer.transform(frame)
    with pytest.raises(ValueError, match=words):
        discretizer.set_params(**parameters).fit(frame)
    pd.testing.assert_frame_equal(discretizer.transform(frame), before)


def test_bad_tables():
    frame = pd.DataFrame(PEOPLE)
    discretizer = Discretizer().fit(frame)
    with pytest.raises(ValueError, match="now missing:\n- age"):
        discretizer.transform(frame.drop(columns="age"))
    with pytest.raises(ValueError, match="'age' must hold numbers"):
        discretizer.transform(frame.assign(age="old"))
    with pytest.raises(ValueError, match="must have rows"):
        discretizer.fit(frame[:0])
    with pytest.raises(TypeError, match=r"[Ss]parse"):
        discretizer.fit(sparse.eye(3, format="csr"))


def fitted_with_everything():
    edges = {np.int64(0): np.array([-np.inf, 18, 65])}
    return Discretizer({"age": np.int32(3)}, edges=edges, crosses=[("age", "city", 2)]).fit(pd.DataFrame(PEOPLE))


def test_state_pickle_and_clone_give_the_same_output():
    frame, discretizer = pd.DataFrame(PEOPLE), fitted_with_everything()
    loaded = discretizer_from_state(json.loads(json.dumps(discretizer_to_state(discretizer), allow_nan=False)))
    assert loaded.feature_names_in_.tolist() == list(PEOPLE)
    for other in (loaded, clone(loaded).fit(frame), pickle.loads(pickle.dumps(discretizer))):
        pd.testing.assert_frame_equal(other.transform(frame), discretizer.transform(frame))


def test_state_of_an_array_fit():
    X = np.random.default_rng(0).normal(size=(40, 2))
    discretizer = Discretizer(crosses=[(0, 1)]).fit(X)
    loaded = discretizer_from_state(json.loads(json.dumps(discretizer_to_state(discretizer))))
    assert loaded.get_params() == discretizer.get_params()
    assert not hasattr(loaded, "feature_names_in_")
    assert_array_equal(np.asarray(loaded.transform(X)), np.asarray(discretizer.transform(X)))


@pytest.mark.parametrize(
    "damage",
    [
        *[{part: None} for part in ("parameters", "names", "edges", "categories", "crosses", "any_order")],
        {"names": ["age", "age", "member"]},
        {"names": [1, 2, 3]},
        {"edges": [[0, [2.0, 1.0]]]},
        {"edges": [[0, list(range(20_000))]]},
        {"edges": [[0, [10**400]]]},
        {"edges": [[0, [1.0]], [3, [1.0]]]},
        {"parameters": {"n_bins": 2, "strategy": "uniform", "edges": None, "crosses": [["age", ["city"]]]}},
        {"parameters": {"n_bins": [[None, 2]], "strategy": "uniform", "edges": None, "crosses": None}},
        {"categories": []},
        {"crosses": [[0, 1, -1]]},
        {"crosses": [[0, 1, 2] * 3]},
    ],
    ids=lambda damage: str(damage)[:30],
)
def test_damaged_state(damage):
    with pytest.raises(ValueError, match="saved Discretizer is invalid"):
        discretizer_from_state(discretizer_to_state(fitted_with_everything()) | damage)


@pytest.mark.parametrize("make", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_learns_a_ring(make):
    X = np.random.default_rng(0).uniform(-1, 1, (6000, 2))
    y = np.abs(np.hypot(*X.T) - 0.65) < 0.25
    binned = make_pipeline(Discretizer(16, crosses=[(0, 1)]), LogisticRegression())
    assert cross_val_score(binned, make(X), y, cv=3).min() > 0.9
    assert cross_val_score(LogisticRegression(), X, y, cv=3).max() < 0.6


def test_one_absurd_value_barely_moves_the_fit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 1))
    y = rng.logistic(size=4000) < 2 * X[:, 0]
    spoilt = X.copy()
    spoilt[y.argmin()] = 1e9

    def movement(model):
        return np.abs(model.fit(spoilt, y).predict_proba(X) - model.fit(X, y).predict_proba(X)).mean()

    assert movement(make_pipeline(Discretizer(), LogisticRegression())) < 0.002
    assert movement(LogisticRegression()) > 0.2


def test_the_missing_bin_gets_its_own_probability():
    X, y = np.array([[np.nan]] * 10 + [[1.0]] * 10), [1] * 9 + [0] * 9 + [1] * 2
    model = make_pipeline(Discretizer(), LogisticRegression(C=1e6)).fit(X, y)
    assert_allclose(model.predict_proba([[np.nan], [5.0]])[:, 1], [0.9, 0.2], atol=1e-3)


def test_an_arrow_table_can_come_out_as_pandas():
    table = pa.table({"age": [1.0, 2.0, 30.0], "city": ["Oslo", None, "Rome"]})
    binned = Discretizer(edges={"age": [10]}).set_output(transform="pandas").fit_transform(table)
    assert binned["age"].cat.ordered
    assert binned["age"].tolist() == ["(-inf, 10)", "(-inf, 10)", "[10, inf)"]
