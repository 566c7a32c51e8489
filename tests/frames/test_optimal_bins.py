"""Optimal bins, against a search of every partition."""

import itertools
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.special import xlogy
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from fastlogit import Discretizer, LogisticRegression
from fastlogit._persistence import discretizer_from_state, discretizer_to_state

WAYS = {None: [0], "increasing": [1], "decreasing": [-1], "auto": [1, -1]}


def counts_of_classes(most_values):
    pairs = st.tuples(st.integers(0, 9), st.integers(0, 9)).filter(any)
    return (
        st.lists(pairs, min_size=1, max_size=most_values).map(np.array).filter(lambda counts: np.sum(counts, 0).all())
    )


def optimal(*args, **parameters):
    return Discretizer(*args, strategy="optimal", **parameters)


def likelihood(totals):
    return xlogy(totals, totals / totals.sum(axis=1, keepdims=True)).sum()


def is_allowed(totals, n_bins, min_share, monotone):
    steps = np.diff(totals[:, 1] / totals.sum(axis=1))
    is_heavy = totals.sum(axis=1).min() >= min_share * totals.sum() - 1e-9
    return len(totals) <= n_bins and is_heavy and any((way * steps >= 0).all() for way in WAYS[monotone])


def rows_of(counts):
    """A row for each count, with it as the weight."""
    return np.repeat(np.arange(len(counts)), 2), np.tile([0, 1], len(counts)), counts.ravel()


@settings(max_examples=150, database=None)
@given(
    counts_of_classes(8),
    st.integers(2, 6),
    st.sampled_from([0, 0.1, 0.25]),
    st.sampled_from(list(WAYS)),
)
def test_no_partition_is_likelier(counts, n_bins, min_share, monotone):
    x, y, weights = rows_of(counts)
    edges = optimal(n_bins, monotone=monotone, min_share=min_share).fit(x[:, None], y, weights).edges_["x0"]
    found = np.add.reduceat(counts, [0, *np.ceil(edges).astype(int)])
    assert is_allowed(found, n_bins, min_share, monotone)
    every = (
        np.add.reduceat(counts, [0, *starts])
        for n_cuts in range(n_bins)
        for starts in itertools.combinations(range(1, len(counts)), n_cuts)
    )
    scores = [(likelihood(each), len(each)) for each in every if is_allowed(each, n_bins, min_share, monotone)]
    assert likelihood(found) == pytest.approx(max(scores)[0], abs=1e-9)
    assert len(found) == min(size for score, size in scores if score > max(scores)[0] - 1e-9)


@settings(max_examples=25, database=None)
@given(counts_of_classes(6), st.integers(2, 3))
def test_no_grouping_of_levels_is_likelier(counts, n_bins):
    x, y, weights = rows_of(counts)
    groups = optimal(n_bins, min_share=0).fit(pd.DataFrame({"x": pd.Categorical(x)}), y, weights).groups_["x"]
    every = map(np.array, itertools.product(range(n_bins), repeat=len(counts)))
    best = max(likelihood(np.array([counts[each == k].sum(0) for k in set(each)])) for each in every)
    assert likelihood(np.array([counts[group].sum(0) for group in groups])) == pytest.approx(best, abs=1e-9)


def test_steps_are_found_among_many_values_on_any_number_of_threads(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.random((60_000, 2))
    y = rng.random(len(X)) < np.array([0.1, 0.6, 0.3])[np.searchsorted([0.3, 0.8], X[:, 0])]
    free = optimal(3).fit(X, y).edges_
    assert free["x0"] == pytest.approx([0.3, 0.8], abs=0.01)
    assert optimal(2, monotone={0: "increasing"}).fit(X, y).edges_["x0"] == pytest.approx([0.3], abs=0.01)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert_array_equal(optimal(3).fit(X, y).edges_["x1"], free["x1"])


@pytest.mark.parametrize("strategy", ["quantile", "uniform", "optimal"])
def test_special_codes_have_their_own_bins_and_move_no_edge(strategy):
    x = np.array([-9.0] * 30 + [-8] * 2 + [np.nan] * 8 + [0, 1, 2, 3] * 10)
    y = (x > 1) | (x == -9)
    discretizer = Discretizer(2, strategy=strategy, special=[-9, -8]).fit(x[:, None], y)
    labels = discretizer.transform([[-9], [-8], [-8.5], [2], [np.nan]])[:, 0]
    assert labels.tolist() == ["-9", "-8", "(-inf, 1.5)", "[1.5, inf)", "<missing>"]


@pytest.mark.parametrize("strategy", ["quantile", "uniform", "optimal"])
def test_a_weight_counts_as_copies(strategy):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=400), "city": rng.choice(list("abcdefgh"), 400)})
    y, weights = rng.logistic(size=400) < frame["x"], rng.integers(0, 4, 400)
    copies = np.repeat(np.arange(400), weights)
    repeated = Discretizer(strategy=strategy).fit(frame.iloc[copies], y.iloc[copies])
    for scale in 1, 2.0**1020:
        weighted = Discretizer(strategy=strategy).fit(frame, y, weights * scale)
        assert_array_equal(weighted.edges_["x"], repeated.edges_["x"])
        assert weighted.groups_ == repeated.groups_


def cities():
    """Two safe levels, two risky ones, a code, gaps, and ten rare levels that are half and half."""
    names = ["Oslo", "Bern", "Rome, IT", "A & B", "unknown", None]
    city = [name for name in names for _ in range(200)] + [f"town {k}" for k in range(10) for _ in range(10)]
    rates = [20, 20, 180, 180, 20, 100]
    return city, [row < rate for rate in rates for row in range(200)] + [True] * 50 + [False] * 50


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_rare_levels_are_pooled_and_the_others_merged_by_rate(make):
    city, y = cities()
    discretizer = optimal(special=["unknown", -9]).fit(make({"city": city}), y)
    towns = [f"town {k}" for k in range(10)]
    assert discretizer.groups_ == {"city": [["Bern", "Oslo"], towns, ["A & B", "Rome, IT"], ["unknown"]]}
    later = discretizer.transform(make({"city": ["Oslo", "town 3", "A & B", "unknown", None, "Lima"]}))
    expected = ["Bern, Oslo", "<rare>", "'A & B', 'Rome, IT'", "unknown", "<missing>", "<unseen>"]
    assert np.asarray(later["city"]).tolist() == expected


def test_columns_with_nothing_to_cut():
    frame = pd.DataFrame({"same": 1.0, "empty": np.nan, "none": None, "id": list("abcd"), "far": [np.inf, -np.inf] * 2})
    discretizer = optimal(min_share=0.5).fit(frame, [0, 1, 0, 1])
    assert [len(edges) for edges in discretizer.edges_.values()] == [0, 0, 0]
    assert discretizer.groups_ == {"none": [], "id": [["a", "c"], ["b", "d"]]}


def test_state_pickle_and_clone_keep_groups_and_codes():
    city, y = cities()
    frame = pd.DataFrame({"city": city, "x": np.arange(len(y)) % 400 - 9, "flag": np.arange(len(y)) > 400})
    special = {"x": [-9, -8.5], 0: ["unknown"]}
    discretizer = optimal(monotone={"x": "auto"}, min_share=0.04, special=special, crosses=[(0, 1)]).fit(frame, y)
    loaded = discretizer_from_state(json.loads(json.dumps(discretizer_to_state(discretizer), allow_nan=False)))
    assert loaded.get_params() == discretizer.get_params()
    for other in (loaded, clone(loaded).fit(frame, y), pickle.loads(pickle.dumps(discretizer))):
        pd.testing.assert_frame_equal(other.transform(frame), discretizer.transform(frame))


@pytest.mark.parametrize(
    ("parameters", "y", "words"),
    [
        ({}, None, "requires y"),
        ({}, [0, 1, 2, 0], "Only binary"),
        ({}, [1, 1, 1, 1], "one class"),
        ({"monotone": "up"}, None, "monotone must"),
        ({"monotone": "auto", "strategy": "quantile"}, None, "needs strategy='optimal'"),
        ({"monotone": {"city": "auto"}}, None, "monotone lists 'city'"),
        *[({"min_share": bad}, None, "min_share must") for bad in (-0.1, 5, np.nan, "0.1")],
        *[({"special": bad}, None, "special must") for bad in (-9, "NA", [np.inf], [[1]], {"x": 3})],
        ({"special": {"x": ["NA"]}}, None, "text for 'x'"),
        ({"special": {"x": [1]}, "n_bins": {"city": 2}}, None, "special lists 'x'"),
    ],
)
def test_bad_input_is_named(parameters, y, words):
    with pytest.raises(ValueError, match=words):
        optimal().set_params(**parameters).fit(pd.DataFrame({"x": [1, 2, 3, 4], "city": list("abab")}), y)


def test_numbers_read_as_text_are_not_pooled_in_silence():
    with pytest.raises(ValueError, match="'x' is text"):
        optimal().fit(pd.DataFrame({"x": [*map(str, range(99)), "#DIV/0!"]}), np.arange(100) % 2)


def test_a_pipeline_may_route_weights_to_its_estimator_alone():
    X, y = np.arange(8.0)[:, None], np.arange(8) % 2
    with sklearn.config_context(enable_metadata_routing=True):
        steps = make_pipeline(Discretizer(2), LogisticRegression().set_fit_request(sample_weight=True))
        assert steps.fit(X, y, sample_weight=np.arange(8) ** 2)[0].edges_["x0"].tolist() == [3.5]
